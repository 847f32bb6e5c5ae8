"""The directions and outer weights, from sketched Jacobians."""

from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask._decomposition.terms import Terms, find_terms
from ridgedask._decomposition.two_sided import ROUGH, TOLERANCE, TwoSided
from ridgedask._errors import TooFewOutputs, TooWide, Unidentifiable
from ridgedask._linalg import Array
from ridgedask._linalg.formats import is_half
from ridgedask._methods.method import USE_KINKS, Claims, Problem, check_count
from ridgedask._methods.several_outputs import blind_spots
from ridgedask._methods.several_outputs.corrected import Correct
from ridgedask._methods.several_outputs.correction import corrected
from ridgedask._methods.several_outputs.faint_terms import with_aimed_points
from ridgedask._methods.several_outputs.finishing import finish
from ridgedask._methods.several_outputs.lift import Lift
from ridgedask._methods.several_outputs.switches import switched
from ridgedask._methods.sketching import (
    COARSE,
    COMPLETED,
    EXACT,
    NOISY,
    ROOM,
    Plan,
    Sketched,
    analyse,
    has_room,
    sketch_to_gap,
)
from ridgedask._probe.ladder import CORRECTED
from ridgedask._profiles.activation import Ridges
from ridgedask._runtime.run import Run
from ridgedask._sampling.sketch import Field, Sketch, random_steps
from ridgedask._sampling.stencil import base_points
from ridgedask._targets.domain import Sphere
from ridgedask._verdict.reasons import PARABOLIC

# Two terms share their w if those are this close, or as close as the space's error allows.
_SHARED, _SHARED_AT_MOST = 3e-3, 0.1
_NO_ROOM = (
    "The outputs are too few for the Jacobians to tell this many ridges apart. If f is piecewise "
    f"linear, {USE_KINKS} can."
)


def _paired(terms: Terms, error: float) -> tuple[Array, Array]:
    """(n, 2) the pairs of terms that share their w, and which terms share theirs with any."""
    cosines = np.abs(terms.down @ terms.down.T)
    shared = cosines > 1 - np.clip(3 * error, _SHARED, _SHARED_AT_MOST) ** 2 / 2
    np.fill_diagonal(cosines, 0)
    nearest, own = cosines.argmax(axis=1), np.arange(len(cosines))
    mutual = (nearest[nearest] == own) & (own < nearest) & shared[own, nearest]
    return np.column_stack([own, nearest])[mutual], shared.sum(axis=1) > 1


def _without_crossings(terms: Terms, kept: Array) -> tuple[Terms, Array]:
    """A difference across a kink looks like a term that only its own Jacobian has."""
    squares = terms.slopes[kept] ** 2
    real = squares.max(axis=0) < 0.9 * squares.sum(axis=0)
    if not real.any():
        return terms, kept
    rest = Terms(terms.across[real], terms.down[real], terms.weights[:, real], terms.lost)
    return rest, np.delete(kept, squares.argmax(axis=0)[~real])


def _parabolas(terms: Terms, points: Array) -> int:
    """In how many directions the slopes of the terms that were not found are linear in x."""
    if not terms.lost.size:
        return 0
    slopes, inputs = (np.linalg.qr(a - a.mean(axis=0))[0] for a in (terms.lost, points))
    cosines = np.linalg.svd(slopes.T @ inputs, compute_uv=False)
    by_chance = max(0, slopes.shape[1] + inputs.shape[1] + 1 - len(points))
    return int(np.sum(cosines > 1 - PARABOLIC)) - by_chance


def _sketch_jacobians(run: Run, problem: Problem) -> tuple[Sketched, TwoSided, Plan]:
    target, settings, step = problem.target, problem.settings, problem.facts.ladder
    assert step is not None
    dim, p, given = target.domain.dim, target.n_outputs, settings.n_ridges or 0
    most_steps = dim if settings.sketch in ("auto", False) else min(dim, settings.sketch)
    fixed, surplus = settings.sketch != "auto", NOISY if step.central else EXACT
    surplus = COARSE if is_half(problem.facts.precision) else surplus
    if blind_spots.has_room_beside(target):
        most_steps = min(most_steps, blind_spots.RESERVED)
    elif isinstance(target.domain, Sphere):
        most_steps, fixed, surplus = (
            min(most_steps, blind_spots.COMPLETED_STEPS),
            True,
            max(surplus, NOISY),
        )
    steps = step.length * random_steps(run.rng("sketch"), None, dim, most_steps)

    def draw(name: str, n: int) -> Array:
        points = base_points(target.domain, problem.facts.smooth_probe, run.rng(name), n)
        return blind_spots.placed(target, steps, step.central, (1 - step.length) * points)

    field = Field.of_outputs(target)
    sketch = Sketch("jacobians", field, steps, step.central, draw, storage=settings.storage)
    widest, q = max(problem.widest * max(dim, p), 2 * given), p
    # Over unknown scales, what all the Jacobians share is one more term.
    plan = Plan("jacobians", step.error, surplus, target.bias is None, 0, kinked=step.kinked)
    plan = replace(plan, n_steps=fixed * most_steps, svd=settings.svd, coarse=step.coarse)
    if blind_spots.needs_completion(target):
        complete = partial(blind_spots.complete, run, target)
        plan = replace(plan, surplus=max(surplus, COMPLETED), complete=complete)
    while True:
        most = min(widest, max(min(q, dim), q * dim // ROOM))
        plan = replace(plan, most=most, expected=min(given, most), size=q)
        if (found := sketch_to_gap(run, sketch, plan)) is None:
            if most < widest:
                raise TooFewOutputs(_NO_ROOM)
            raise TooWide(
                f"Not a sum of few enough ridges: the Jacobians span more than {most:,} "
                "dimensions, with no gap in their spectrum. For a block that is wider still, give "
                "n_ridges (--n-ridges)."
            )
        run.outcome.publish("jacobian_spectrum", vars(found.spectrum))
        if not found.spectrum.rank:
            raise Unidentifiable("Too much noise: the Jacobians vary less than their errors.")
        strategy = found.strategy(run, plan)
        sketch, across, down = found.sketch, len(strategy.sides.across), len(strategy.sides.down)
        if has_room(strategy.space.rank, across, down):
            return found, strategy, plan
        if down >= q or fixed or across < found.y.k or found.y.k == dim:
            if most_steps < dim:
                found.require_room(plan, down)
            raise TooFewOutputs(_NO_ROOM)
        q = down  # the wᵢ span fewer dimensions than there are outputs, so take more steps


def _find_terms(run: Run, problem: Problem) -> tuple[Sketched, Terms, Array, int]:
    """With the matrices that span the space, and the dimension of the wᵢ's span. The strategy stays
    here, so that the workers may free its basis."""
    found, strategy, plan = _sketch_jacobians(run, problem)
    wide = problem.target.width >= CORRECTED
    terms = find_terms(run, strategy, found.y, ROUGH if wide else TOLERANCE)
    lacking = terms.lost.size and found.spectrum.is_certain
    if plan.kinked or lacking or found.sketch.added or not (wide and len(terms.down)):
        return found, terms, np.flatnonzero(strategy.kept), len(strategy.sides.down)
    before, (found, terms) = found, with_aimed_points(run, problem, found, terms)
    # The new matrices may show terms that the errors had hidden.
    if found is not before and not found.spectrum.is_certain:
        found = analyse(run, found.sketch, plan, found.y.k, found.sketch.count, len(terms.down))
        strategy = found.strategy(run, plan).near(terms.across, terms.down)
        terms = find_terms(run, strategy, found.y, ROUGH)
    return found, terms, np.arange(len(terms.weights)), len(strategy.sides.down)


def _rough(run: Run, problem: Problem) -> tuple[Ridges, int, tuple[str, ...], Correct | None]:
    """What `finish` takes."""
    found, terms, kept, q = _find_terms(run, problem)
    error, ladder, target, remarks = found.spectrum.error, problem.facts.ladder, problem.target, []
    assert ladder is not None
    points = np.vstack(found.sketch.points)[: len(terms.weights)]
    if (count := _parabolas(terms, points)) > 1:
        seen = (
            f"Directions not unique: where it was sampled, f is quadratic in {count} directions, "
            "which many sums of ridges can give. A larger domain may show more of the profiles."
        )
        if count > len(terms.down):
            raise Unidentifiable(seen)
        remarks.append(seen)
    if not len(terms.down):
        raise Unidentifiable(
            f"Not a sum of ridges: the Jacobians span {found.spectrum.rank} dimensions, and the "
            "searches found no matrix of rank 1 among them."
        )
    if ladder.coarse and not found.spectrum.has_gap:  # the rest is noise
        terms = replace(terms, lost=terms.lost[:, :0])
    if ladder.kinked:
        terms, kept = _without_crossings(terms, kept)
    terms = replace(terms, weights=terms.weights[kept], lost=terms.lost[kept])
    points, (pairs, shared) = points[kept], _paired(terms, error)
    gated = 2 * len(pairs) > 0.8 * len(shared)
    if shared.any() and not gated:
        if problem.facts.smooth_probe and shared.mean() > 0.05:
            raise TooFewOutputs(
                "Many terms share their outer weights, and span a space of mixtures."
            )
        remarks.append(f"{shared.sum()} terms share their outer weights with another.")

    sketch, correct = found.sketch, None
    if found.y.k == points.shape[1]:
        axes = np.linalg.solve(sketch.steps[: found.y.k], terms.across.T).T
    else:
        with run.stage("lift"):
            lift = Lift(run, target, sketch, terms, points, ladder, q)
            axes = lift.first_axes(run, terms)
        exact = not ladder.central and sketch.storage == "float64" and not terms.lost.size
        exact &= shared.sum() == (len(shared) if gated else 0) and sketch.added is None
        if exact and ladder.corrected:
            correct = partial(corrected, run, found, lift)
        elif exact and not (gated or ladder.smooth):
            correct = partial(switched, run, found, lift, terms, kept)
    groups = pairs if gated else np.arange(len(axes))[:, None]
    outer = terms.down[groups[:, 0]]
    signs = np.sign(np.vecdot(terms.down[groups], outer[:, None]))
    if target.bias is not None:
        scales, explained = blind_spots.row_scales(terms, groups, points @ axes.T)
        weights = scales[:, None] * terms.weights
        terms = replace(terms, weights=weights, lost=terms.lost[:, explained:])
    n_lost = -(-(terms.lost.shape[1] + len(axes) - groups.size) // groups.shape[1])
    if found.spectrum.is_certain and not n_lost and len(kept) == found.y.shape[1] and not gated:
        check_count(problem.settings.n_ridges, len(groups), "the Jacobians show")
    ridges = Ridges.of(signs[..., None] * axes[groups], outer, points, terms.weights[:, groups], 1)
    return ridges, n_lost, tuple(remarks), correct


def claims(run: Run, problem: Problem) -> Claims:
    yield from finish(run, problem, *_rough(run, problem))
