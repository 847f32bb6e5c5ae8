"""From the facts about f to the flat list of what is worth trying, best first."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from ridgedask._errors import (
    NotProbabilityError,
    SaturatedError,
    TooFewOutputs,
    TooWide,
    Unidentifiable,
    UsageError,
)
from ridgedask._linalg import Array
from ridgedask._linalg.formats import format_of
from ridgedask._methods import growth, several_outputs
from ridgedask._methods.dantzig import DANTZIG
from ridgedask._methods.kinks import KINKS
from ridgedask._methods.method import WIDEST_UNASKED, Method, Problem
from ridgedask._methods.pencil import PENCIL
from ridgedask._methods.several_outputs import through_norms
from ridgedask._methods.sketching import ROOM
from ridgedask._methods.subspace import SUBSPACE
from ridgedask._probe import norms
from ridgedask._probe.facts import measure
from ridgedask._probe.lines import Shape
from ridgedask._probe.saturation import with_link
from ridgedask._runtime.run import Run
from ridgedask._settings import Settings
from ridgedask._targets.domain import Sphere
from ridgedask._targets.link import are_probabilities
from ridgedask._targets.target import Target

# Jacobians have room for p·d/ROOM ridges. They are tried on a block, which has no fewer outputs
# than inputs, unless it is tiny; and wherever that is room for the widest network looked for.
_TINY, _MANY_OUTPUTS = 8, ROOM * WIDEST_UNASKED
_ROUNDING = 1e-6
# A method that meets a saturated value starts again in a smaller domain, so many times at the most.
_RETREATS = 4
_NO_NORM = {
    "before": "f changes along rays through 0, or the domain is no ball or cube about 0",
    "after": "f's outputs do not lie on an ellipsoid",
}
_METHODS = {method.name: method for method in (SUBSPACE, KINKS, PENCIL, DANTZIG)}


@dataclass(frozen=True)
class View:
    """f as it is, or through a link or a norm. The names of its steps start with ``scope``."""

    link: str
    scope: str
    problem: Problem
    norm: str = "none"

    def __str__(self) -> str:
        return f'link="{self.link}"' if self.norm == "none" else f'norm="{self.norm}"'


@dataclass(frozen=True)
class Attempt:
    view: View
    method: Method
    why: str | None = None  # unless the user has named the method
    # It is made only if the last attempt, through the same link if there was one, has ended so.
    only_after: type[Exception] | None = None
    widest: int = WIDEST_UNASKED
    # For differences through a link: how often the part of the domain in which f does not saturate
    # has been made smaller. The view is then measured anew.
    retreat: int | None = None


def check_settings(settings: Settings, n_outputs: int = 1) -> None:
    """Refuses what is beyond the limits of the method, or for "auto" of all that it may choose."""
    if settings.norm in ("before", "after") and (
        settings.method not in ("auto", "subspace") or settings.link not in ("auto", "identity")
    ):
        raise UsageError(f'norm="{settings.norm}" takes no link, and no method but "subspace".')
    if n_outputs > 1 and settings.method != "kinks":
        several_outputs.check(settings)
    elif settings.method != "auto" or _asks_for_matrices(settings):
        _METHODS.get(settings.method, SUBSPACE).check(settings)


def _asks_for_matrices(settings: Settings) -> bool:
    return settings.as_in_the_paper or settings.sketch not in ("auto", False)


def _links(settings: Settings, values: Array) -> list[str]:
    """Those that some of f's values (n, p) allow."""
    if settings.link != "auto":
        return [settings.link]
    if settings.gradient or settings.method == "dantzig" or settings.norm in ("before", "after"):
        return ["identity"]
    # A small f is within rounding of 0 as a probability, whatever its signs.
    positive = values.min() >= -_ROUNDING * values.max()
    names = ["softmax", "logistic"] if positive else ["log_softmax"]
    return [*[name for name in names if are_probabilities(name, values)][:1], "identity"]


def look(
    run: Run,
    target: Target,
    settings: Settings,
    given: Array,
    link: str,
    retreat: int | None = None,
) -> View:
    """``given`` are some values as f returned them. With a ``retreat`` the logits get even noise,
    as differences need it."""
    whole, scope = target, "" if link == "identity" else f"{link}-"
    if link != "identity":
        with run.apart(scope):
            whole, clearing = with_link(run, target, link)
        for _ in range(retreat or 0):
            clearing = clearing.smaller()
        target = clearing.of(whole) if retreat is None else clearing.with_even_noise(whole)
        scope = scope if retreat is None else f"{link}{retreat}-"
    with run.apart(scope):
        target, facts = measure(run, target, given)
    return View(link, scope, Problem(target, replace(whole, units=target.units), settings, facts))


def _kinked(view: View) -> bool:
    """A probe that is confined to a part of the domain may lie between two kinks."""
    problem, shape = view.problem, view.problem.facts.shape
    confined = problem.target.domain is not problem.whole.domain
    return shape is Shape.KINKED or (confined and shape in (Shape.FLAT, Shape.UNCLEAR))


def _is_block(target: Target) -> bool:
    return target.n_outputs >= min(max(_TINY, target.domain.dim), _MANY_OUTPUTS)


def _through_norm(run: Run, target: Target, settings: Settings, given: Array) -> Attempt | None:
    """If f shows one. A norm behind may hide the inputs' length too, so it is looked for first."""
    domain, asked, back, front = target.domain, settings.norm, None, None
    with run.stage("probe"):
        if asked == "after" or _tests_back(target, settings):
            back = norms.norm_behind(run, target)
        if back is None and asked != "after" and norms.is_round(domain) and domain.dim >= _TINY:
            front = norms.norm_in_front(run, target)
        if back is not None:
            side, inside = "after", replace(target, bias=back.center)
            method, paid = through_norms.behind(back.kind), norms.spread_values(run, target, True)
        elif front is not None:
            side, dim = "before", domain.dim - (front.kind == "layer")
            target = replace(target, skip=format_of(given) if front.skip else None)
            sphere = Sphere(domain.center[:dim], domain.scale[:dim], front.kind == "layer")
            inside, method = replace(target, domain=sphere), through_norms.in_front(front.kind)
        elif asked != "auto":
            raise UsageError(f'norm="{asked}", but {_NO_NORM[asked]}. Leave the norm out (--norm).')
        else:
            return None
    with run.apart(scope := f"{side}-"):
        inside, facts = measure(run, inside, given)
    if back is not None:
        facts = replace(facts, paid=(paid[0], (paid[1] - back.center) / inside.units))
    problem = Problem(inside, replace(target, units=inside.units), settings, facts)
    why = "f is a block with a norm" if settings.method == "auto" else None
    return Attempt(View("identity", scope, problem, side), method, why)


def _tests_back(target: Target, settings: Settings) -> bool:
    """Unasked, only where a later fit has use for the test's queries."""
    return settings.norm == "auto" and 0.75 <= target.n_outputs / target.domain.dim <= 2


def _through(view: View) -> Iterator[Attempt]:
    settings, p = view.problem.settings, view.problem.target.n_outputs
    many, why = _is_block(view.problem.target), None
    free = settings.method == "auto" and not _asks_for_matrices(settings)
    if settings.method == "kinks" or (free and _kinked(view) and not many):
        why = "the probe found f piecewise linear, and it has few outputs"
        yield Attempt(view, KINKS, why if free else None)
        return
    if settings.method == "auto":
        why = "f has many outputs" if many else "the probe found no kinks"
        why = why if free else "the other options ask for it"
    for retreat in [None] if view.link == "identity" else range(_RETREATS):
        first = _METHODS.get(settings.method, SUBSPACE) if p == 1 else several_outputs.JACOBIANS
        yield Attempt(view, first, why, SaturatedError if retreat else None, retreat=retreat)
        if p > 1 and free and _kinked(view):
            seen = "f is piecewise linear, with more neurons than its Jacobians can show"
            yield Attempt(view, KINKS, seen, TooFewOutputs)
        elif p > 1:
            yield Attempt(view, several_outputs.HESSIANS, why, TooFewOutputs, retreat=retreat)
    if free and view.link != "identity" and settings.dim <= growth.MOST_INPUTS:
        yield Attempt(view, growth.GROWTH, "f has more neurons than its Hessians can show", TooWide)


def list_attempts(run: Run, target: Target, settings: Settings, given: Array) -> Iterator[Attempt]:
    """f is measured as it is only once the attempts through a link have failed."""
    *links, last = _links(settings, given)
    linked: list[Attempt] = []
    for link in links:
        with suppress(NotProbabilityError, SaturatedError):
            linked += _through(look(run, target, settings, given, link))
    # Any function may lie between 0 and 1, and σ(a·x + b) is a ridge as it stands. But the
    # probability of a network has Hessians of full rank, so it is first tried as a narrow one only.
    later = bool(linked) and links == ["logistic"] and not _kinked(linked[0].view)
    yield from [] if later else linked
    plain_block = not links and last == "identity" and settings.method in ("auto", "subspace")
    tested = settings.norm != "none" and plain_block and _is_block(target)
    if settings.norm in ("before", "after") and not tested:
        raise UsageError(
            f'norm="{settings.norm}" is for a block, with at least {_TINY} outputs and not far '
            f"fewer than inputs. f has {target.n_outputs}."
        )
    if tested and (normed := _through_norm(run, target, settings, given)):
        yield normed
        if normed.view.norm == "before" or settings.norm == "after":  # sines lie on a sphere too
            return
    view = look(run, target, settings, given, last)
    if tested and _tests_back(target, settings):
        with run.stage("probe"):
            points, values = norms.spread_values(run, target)
        facts = replace(view.problem.facts, paid=(points, values / view.problem.target.units))
        view = replace(view, problem=replace(view.problem, facts=facts))
    plain = list(_through(view))
    if later:
        yield from (replace(attempt, widest=1) for attempt in plain)
        yield from linked
        plain = [replace(plain[-1], only_after=TooWide)]
    elif linked and linked[0].view.problem.facts.shape is Shape.KINKED:
        # Straight pieces between kinks are no accident, and rule out another link if there are any.
        plain[0] = replace(plain[0], only_after=Unidentifiable)
    yield from plain
