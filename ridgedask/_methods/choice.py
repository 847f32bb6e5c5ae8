"""The one place where a method's name becomes a method, and where "auto" is decided."""

from dataclasses import dataclass, replace
from functools import partial

from ridgedask._linalg import Array
from ridgedask._methods.dantzig import DANTZIG
from ridgedask._methods.kinks import KINKS
from ridgedask._methods.method import Method
from ridgedask._methods.pencil import PENCIL
from ridgedask._methods.several_outputs import SEVERAL_OUTPUTS
from ridgedask._methods.sketching import ROOM
from ridgedask._methods.subspace import SUBSPACE
from ridgedask._methods.width import WIDEST_UNASKED
from ridgedask._runtime.run import Run
from ridgedask._sampling.ladder import climb_ladder
from ridgedask._sampling.probe import kinkedness, mixed
from ridgedask._settings import Settings
from ridgedask._targets.link import are_probabilities
from ridgedask._targets.target import Target

# Jacobians have room for p·d/ROOM ridges. They are tried on a block, which has no fewer outputs
# than inputs, unless it is tiny; and wherever that is room for the widest network looked for.
_TINY, _MANY_OUTPUTS = 8, ROOM * WIDEST_UNASKED
_ROUNDING = 1e-6
_METHODS = {"subspace": SUBSPACE, "kinks": KINKS, "pencil": PENCIL, "dantzig": DANTZIG}


@dataclass(frozen=True)
class Choice:
    method: str
    why: str | None = None  # unless the user has said


def choose_method(settings: Settings, n_outputs: int = 1, name: str | None = None) -> Method:
    """Refuses settings that are beyond that method's limits. Until "auto" has chosen a ``name``,
    it is taken for the subspace method, less the limits that the kinks do not have."""
    name = name or settings.method
    method = _METHODS["subspace" if name == "auto" else name]
    method = method if n_outputs == 1 or name == "kinks" else SEVERAL_OUTPUTS
    if name != "auto" or method is SEVERAL_OUTPUTS or _asks_for_matrices(settings):
        method.check(settings)
    return method


def _asks_for_matrices(settings: Settings) -> bool:
    return settings.as_in_the_paper or settings.sketch not in ("auto", False)


def _kinkedness(run: Run, target: Target) -> int:
    if target.n_outputs == 1:
        return kinkedness(run, target)
    if (ladder := climb_ladder(run, target)).smooth:
        return -1
    return kinkedness(run, mixed(run, replace(target, units=ladder.units)))


def _from_the_probe(run: Run, target: Target, settings: Settings, confined: bool) -> Choice:
    if _asks_for_matrices(settings):
        return Choice("subspace", "the other options ask for it")
    if target.n_outputs >= min(max(_TINY, settings.dim), _MANY_OUTPUTS):
        return Choice("subspace", "f has many outputs")
    if (kinked := _kinkedness(run, target)) > 0:
        return Choice("kinks", "the probe found f piecewise linear, and it has few outputs")
    if confined and not kinked:
        return Choice("kinks", "the probe found no curvature where f is not saturated")
    return Choice("subspace", "the probe found no kinks")


def choice_for(run: Run, target: Target, settings: Settings, confined: bool = False) -> Choice:
    """A store keeps what it has chosen once. A probe that is ``confined`` to a part of the domain
    may lie between two kinks."""
    if settings.method != "auto":
        return Choice(settings.method)
    return run.steps.remember(
        "choice", Choice, partial(_from_the_probe, run, target, settings, confined)
    )


def second_choice(run: Run, target: Target, settings: Settings) -> Choice | None:
    """After the Jacobians have turned out to lack room."""
    if settings.method != "auto" or _asks_for_matrices(settings) or _kinkedness(run, target) <= 0:
        return None
    return Choice("kinks", "f is piecewise linear, with more neurons than its Jacobians can show")


def links_to_try(settings: Settings, values: Array) -> list[str]:
    """In their order, from some of f's values (n, p). σ(a·x + b) is a ridge as it stands."""
    if settings.link != "auto":
        return [settings.link]
    if settings.gradient or settings.method == "dantzig":
        return ["identity"]
    # A small f is within rounding of 0 as a probability, whatever its signs.
    if values.min() < -_ROUNDING * values.max() or not are_probabilities("logistic", values):
        return ["identity"]
    if are_probabilities("softmax", values):
        return ["softmax", "identity"]
    return ["identity", "logistic"]
