"""The directions and outer weights: from sketched Jacobians, or with few outputs from Hessians."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ridgedask._decomposition.terms import Terms, find_terms
from ridgedask._decomposition.two_sided import TOLERANCE, TwoSided
from ridgedask._errors import TooFewOutputs, Unidentifiable
from ridgedask._linalg import Array, rms
from ridgedask._methods.forecast import Outlook, Work
from ridgedask._methods.hessian_sketch import sketch_hessians
from ridgedask._methods.method import check_count
from ridgedask._methods.several_outputs import lift
from ridgedask._methods.several_outputs.state import OutputsState, Ridges
from ridgedask._methods.shared_work import blocked_cholesky, by_crew
from ridgedask._methods.sketch_work import sketch_work
from ridgedask._methods.sketching import ROOM, Plan, Sketched, has_room, sketch_to_gap
from ridgedask._methods.stages import GRADIENTS, PROBE
from ridgedask._methods.width import WIDEST_UNASKED
from ridgedask._profiles.arcs import Samples
from ridgedask._runtime.run import Run
from ridgedask._sampling import ladder
from ridgedask._sampling.gradients import find_active_subspace
from ridgedask._sampling.probe import measure_lines, mixed
from ridgedask._sampling.sketch import Field, Sketch, random_steps
from ridgedask._sampling.stencil import base_points

# Two terms share their w if those are this close, or as close as the space's error allows.
_SHARED, _SHARED_AT_MOST = 3e-3, 0.03
# What the lift leaves of the searches' accuracy.
_UNREFINED = 1e-3
# A spectrum contradicts the user's n_ridges only with a gap this wide.
_CERTAIN_GAP = 10.0


def probe(run: Run, state: OutputsState) -> None:
    state.ladder, state.curved = ladder.climb_ladder(run, state.target), False
    if not len(state.ladder.span):
        raise Unidentifiable(
            "No curvature: along the lines tried, every output of f is constant or linear to "
            "within its noise. It shows no ridge directions."
        )
    state.target = replace(state.target, units=state.ladder.units)
    if state.ladder.smooth:
        with suppress(Unidentifiable):
            state.probe, state.curved = measure_lines(run, mixed(run, state.target)), True


def probe_work(outlook: Outlook) -> dict[str, Work]:
    work = PROBE.forecast(outlook)["probe"]
    return {"probe": replace(work, values=work.values + ladder.N_QUERIES)}


def draw_points(run: Run, state: OutputsState, name: str, n: int) -> Array:
    domain, rng = state.target.domain, run.rng(name)
    return base_points(domain, state.probe, rng, n) if state.curved else domain.sample(rng, n)


def _ridges(
    axes: Array, outer: Array, points: Array, derivatives: Array, order: int
) -> tuple[Array, Array, Samples]:
    """Planes and samples, from ``derivatives`` (n, m, K) along ``axes`` (m, K, d)."""
    q, r = np.linalg.qr(axes.mT)
    y = (points @ q.transpose(1, 0, 2).reshape(points.shape[1], -1)).reshape(derivatives.shape)
    spread = rms(y, axis=(0, 2))[:, None, None]
    observed = derivatives.transpose(1, 0, 2) @ ((r * spread) ** order).mT
    y = (y.transpose(1, 0, 2) / spread).astype("f4")
    return q.mT / spread, outer, Samples(y, observed.astype("f4"), order)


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
    squares = (terms.weights[kept] - np.median(terms.weights[kept], axis=0)) ** 2
    real = squares.max(axis=0) < 0.9 * squares.sum(axis=0)
    if not real.any():
        return terms, kept
    rest = Terms(terms.across[real], terms.down[real], terms.weights[:, real], terms.lost)
    return rest, np.delete(kept, squares.argmax(axis=0)[~real])


def _sketch_jacobians(run: Run, state: OutputsState) -> tuple[Sketched, TwoSided] | None:
    """None if the outputs are too few for the number of terms."""
    target, settings, step = state.target, state.settings, state.ladder
    dim, p, given = settings.dim, target.n_outputs, settings.n_ridges or 0
    most_steps = dim if settings.sketch in ("auto", False) else min(dim, settings.sketch)
    steps = step.length * random_steps(run.rng("sketch"), None, dim, most_steps)

    def draw(name: str, n: int) -> Array:
        return (1 - step.length) * draw_points(run, state, name, n)

    sketch = Sketch("jacobians", Field.of_outputs(target), steps, step.central, draw)
    widest, q = max(WIDEST_UNASKED * max(dim, p), 2 * given), p
    while True:
        most = min(widest, max(min(q, dim), q * dim // ROOM))
        fixed = 0 if settings.sketch == "auto" else most_steps
        plan = Plan(
            "jacobians",
            step.error,
            step.central,
            True,
            most,
            min(given, most),
            fixed,
            settings.svd,
            q,
        )
        if (found := sketch_to_gap(run, sketch, plan)) is None:
            if most < widest:
                return None
            raise Unidentifiable(
                f"Not a sum of few enough ridges: the Jacobians span more than {most:,} "
                "dimensions, with no gap in their spectrum. That is what a normalisation such as "
                "LayerNorm, or a second block, does to them. For a block that is this wide, give "
                "n_ridges."
            )
        run.outcome.publish("jacobian_spectrum", vars(found.spectrum))
        if not found.spectrum.rank:
            raise Unidentifiable("Too much noise: the Jacobians vary less than their errors.")
        strategy = found.strategy(run, without_lone=not step.smooth)
        sketch, across, down = found.sketch, len(strategy.sides.across), len(strategy.sides.down)
        if has_room(strategy.space.rank, across, down):
            return found, strategy
        if down >= q or fixed or across < found.y.k or found.y.k == dim:
            if most_steps < dim:
                found.require_room(plan, down)
            return None
        q = down  # the wᵢ span fewer dimensions than there are outputs, so take more steps


def _from_jacobians(run: Run, state: OutputsState) -> Ridges | None:
    if (sketched := _sketch_jacobians(run, state)) is None:
        return None
    (found, strategy), error = sketched, sketched[0].spectrum.error
    terms = find_terms(run, strategy, found.y, TOLERANCE)
    if not len(terms.down):
        raise Unidentifiable(
            f"Not a sum of ridges: the Jacobians span {found.spectrum.rank} dimensions, and the "
            "searches found no matrix of rank 1 among them. f may be a deeper network."
        )
    kept = np.flatnonzero(strategy.kept)
    if not state.ladder.smooth:
        terms, kept = _without_crossings(terms, kept)
    terms = replace(terms, weights=terms.weights[kept], lost=terms.lost[kept])
    points, (pairs, shared) = np.vstack(found.sketch.points)[kept], _paired(terms, error)
    gated = 2 * len(pairs) > 0.8 * len(shared)
    if shared.any() and not gated:
        if state.curved and shared.mean() > 0.05:
            return None  # ridges that share their w span a space of mixtures
        state.remarks.append(f"{shared.sum()} terms share their outer weights with another.")
    with run.stage("lift"):
        axes = lift.lift(
            run, found.sketch, terms, points, state.ladder.length, len(strategy.sides.down)
        )
    groups = pairs if gated else np.arange(len(axes))[:, None]
    outer = terms.down[groups[:, 0]]
    signs = np.sign(np.vecdot(terms.down[groups], outer[:, None]))
    n_lost = -(-(terms.lost.shape[1] + len(axes) - groups.size) // groups.shape[1])
    if (
        found.spectrum.gap >= _CERTAIN_GAP
        and not n_lost
        and len(kept) == found.y.shape[1]
        and not gated
    ):
        check_count(state.settings.n_ridges, len(groups), "the Jacobians show")
    error = max(3 * error, 1e-6 if n_lost else _UNREFINED)
    return Ridges(
        *_ridges(axes[groups], outer, points, terms.weights[:, groups] * signs, 1), error, n_lost
    )


def from_hessians(run: Run, state: OutputsState) -> Ridges:
    """Each set of queries gives a Hessian for every output. A ridge's are multiples of its w."""
    if not state.curved:
        raise TooFewOutputs(
            "The outputs are too few for the Jacobians to tell this many ridges apart, and f bends "
            "only at kinks, as a ReLU network does, so its Hessians do not show them either. "
            'Pass method="kinks".'
        )
    state.active = find_active_subspace(run, mixed(run, state.target), state.probe)
    span = state.ladder.span
    mixes = random_steps(run.rng("channels"), span, len(span), len(span))
    found = sketch_hessians(run, state, mixes, None)
    spectrum, m = found.spectrum, len(found.directions)
    if spectrum.rank < state.active.rank:
        raise Unidentifiable(
            f"Directions not unique: the gradients span {state.active.rank} dimensions but the "
            f"Hessians only {spectrum.rank}, so several profiles are quadratic."
        )
    if not m:
        raise Unidentifiable(
            "Not a sum of ridges: the searches found no direction in the Hessians."
        )
    if spectrum.gap >= _CERTAIN_GAP:
        check_count(state.settings.n_ridges, spectrum.rank, "the Hessians' spectrum shows")
    left, sizes, right = np.linalg.svd(found.values.transpose(2, 0, 1), full_matrices=False)
    curvatures = (left[:, :, 0] * sizes[:, :1]).T[..., None]
    ridges = _ridges(found.directions[:, None], right[:, 0] @ mixes, found.points, curvatures, 2)
    return Ridges(*ridges, max(3 * spectrum.error, _UNREFINED), spectrum.rank - m)


def find(run: Run, state: OutputsState) -> None:
    state.ridges = _from_jacobians(run, state) or from_hessians(run, state)


def forecast(outlook: Outlook) -> dict[str, Work]:
    m, dim, p, noisy = outlook.m, outlook.settings.dim, outlook.n_outputs, outlook.rough
    if not has_room(m, outlook.k, min(m, p)):
        first = sketch_work(outlook, "jacobians", p * dim // ROOM, p, dim, 1 + noisy, noisy)
        work = sketch_work(outlook, "hessians", m, outlook.k, outlook.k, 4 * outlook.k / p, noisy)
        return {"jacobians": first["jacobians"]} | GRADIENTS.forecast(outlook) | work
    work = sketch_work(outlook, "jacobians", m, p, dim, 1 + noisy, noisy)
    count = lift.n_points(m, min(m, p)) * (dim + 1) * (1 + noisy)
    tables = 8 * count * p
    solving = blocked_cholesky(outlook, m) + Work(
        flops=2.0 * count * p * m + 1.0 * m * m * (p + 2 * dim),
        read=tables,
        gathered=8 * m * (dim + p),
        exchanged=2 * tables,
        held=2 * tables,
    )
    sampling = Work(
        count,
        written=tables,
        # The driver looks for pairs, and projects the points on each direction.
        driver_flops=2.0 * m * m * (p + 2 * dim),
        driver_entries=40 * m * m,
        broadcast=8 * dim * dim,
        task_memory=8 * 3 * dim * dim,
        driver_memory=8 * m * (8 * m + 4 * (dim + p)),
    )
    return work | {"lift": sampling + by_crew(2.0 * count * p * m + m**3, solving, tables)}
