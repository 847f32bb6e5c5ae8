"""The directions from the span of the whole Hessians, as in FVD §4, §6 and §8."""

import math
from dataclasses import replace

import numpy as np

from ridgedask._decomposition.pca import (
    Components,
    principal_components,
    principal_space,
)
from ridgedask._decomposition.search import LARGEST_BATCH, find_directions
from ridgedask._decomposition.space import MATRIX_BYTES
from ridgedask._decomposition.strategy import Starts, Strategy
from ridgedask._decomposition.whitening import Whitened
from ridgedask._linalg import packing
from ridgedask._linalg.rank import SPARE, Spectrum, gap_at, read_rank
from ridgedask._methods.forecast import EIGH, JOINT, QR, SVD, Outlook, Work
from ridgedask._methods.method import Candidates, State, check_count
from ridgedask._methods.shared_work import searches
from ridgedask._methods.stages import hessians_work
from ridgedask._methods.width import WIDE, most_ridges, too_wide, width_of
from ridgedask._runtime.resident import place_for
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.hessians import Hessians
from ridgedask._sampling.steps import Probe

# Of the count of Hessians, until the gap shows. Each step repeats the PCA.
_GROWTH = 1.35
# Samplings of Y at the most, the first included.
_ATTEMPTS = 4
# A space this accurate needs no bootstrap.
_GOOD_ENOUGH = 0.02
# Tolerances of the searches: where refinement takes over, and where rounding does.
_BEFORE_REFINEMENT, _FINEST = 1e-4, 1e-10
# A spectrum contradicts the user's n_ridges only with a gap this wide.
_CERTAIN_GAP = 10.0


def n_hessians(m: int, rough: bool) -> int:
    """m Hessians are the least, but badly conditioned: 3e6 at m = 1000, against 1e4 with these."""
    return math.ceil(1.5 * m) + 10 if rough else math.ceil(1.1 * m) + 5


def _memory(k: int, dim: int, n: int) -> tuple[int, int]:
    """Bytes for a task and for the driver with n Hessians, beside Python's own and f's."""
    band = max(30 * 2**20, 8 * packing.width(k) * n) * math.ceil(n / n_hessians(k, rough=True))
    band = min(band, 8 * packing.packed_length(k) * n)
    sampling, svd = 8 * 10 * n * dim + 4 * band, 8 * 18 * n * n
    searching = 8 * (6 * n * n + 32 * min(n, LARGEST_BATCH) * k) + 3 * band
    searching += min(MATRIX_BYTES, 8 * n * k * k)
    return max(sampling, svd, searching), 8 * (40 * k * k + 4 * n * n + 6 * n * dim)


def _read(hessians: Hessians, pca: Components, storage: str) -> Spectrum:
    k = hessians.frame.size
    values = pca.values[: k * (k + 1) // 2]
    floor = hessians.step.floor(2 * packing.packed_length(k), hessians.count)
    floor += float(np.finfo(storage).eps * np.linalg.norm(values)) / math.sqrt(hessians.count)
    ceiling = hessians.step.error * k * math.sqrt(hessians.count)
    return read_rank(values, floor, k, min(SPARE, k * (k - 1) // 2), ceiling)


def _sample_to_gap(
    run: Run, state: State, hessians: Hessians
) -> tuple[Hessians, Components, Spectrum]:
    """Take more central Hessians, keeping those paid for, while the spectrum points beyond k
    ridges. Forward ones stop at the first batch: a wide network's searches need the accurate
    kind."""
    settings, k = state.settings, hessians.frame.size
    count, limit = n_hessians(k, hessians.central), most_ridges(k, settings.n_ridges)
    while True:
        with run.stage("hessians"):
            run.limits.require_memory(*_memory(k, settings.dim, count))
        hessians = hessians.extended(run, state.target, state.probe, count, settings.storage)
        count = hessians.count
        expected = k if len(hessians.parts) == 1 else None
        pca = principal_components(run, hessians.label, hessians.y, settings.svd, expected)
        spectrum = _read(hessians, pca, settings.storage)
        run.outcome.publish("hessian_spectrum", vars(spectrum))
        # A spectrum that was cut short, or is all signal, bounds the rank from below only.
        open_ended = not spectrum.has_gap and spectrum.rank > len(spectrum.values) - SPARE
        wanted = n_hessians(
            min(count if open_ended else spectrum.rank, limit), not spectrum.has_gap
        )
        if spectrum.rank <= k or spectrum.rank > limit or count >= wanted or not hessians.central:
            return hessians, pca, spectrum
        count = min(math.ceil(_GROWTH * count), wanted)


def check_rank(spectrum: Spectrum, k: int, given: int | None) -> None:
    if spectrum.rank > most_ridges(k, given):
        raise too_wide(spectrum.rank, k, given)
    if spectrum.gap >= _CERTAIN_GAP and spectrum.rank >= k:
        check_count(given, spectrum.rank, "the Hessians' spectrum shows")


def _settle_rank(spectrum: Spectrum, k: int, given: int | None) -> Spectrum:
    check_rank(spectrum, k, given)
    if spectrum.has_gap:
        return spectrum
    rank = min(given or max(spectrum.rank, k), len(spectrum.values))  # they know the count best
    return replace(spectrum, rank=rank, gap=gap_at(spectrum.values, rank))


def _search(
    run: Run, state: State, hessians: Hessians, pca: Components, spectrum: Spectrum
) -> tuple[Candidates, Strategy]:
    settings, k, m = state.settings, hessians.frame.size, spectrum.rank
    width, starts = width_of(m, k), Starts(settings.starts, settings.gamma)
    space = principal_space(run, hessians.label, hessians.y, pca, m, spectrum.error)
    strategy, tolerance = width.strategy(run, space, starts), _BEFORE_REFINEMENT
    if not (settings.refine and m == k):
        tolerance = min(max(space.error / 100, _FINEST), tolerance)
    found = hessians.frame.lift(find_directions(run, strategy, starts, tolerance))
    reasons = doubts(spectrum, k, len(found), state.probe)
    return Candidates(found, space.error, width, len(found) == m >= k, reasons), strategy


def find(run: Run, state: State) -> Candidates:
    """Forward differences in an orthonormal frame come first. If they fall short, Y is sampled
    again with central ones, in a frame that whitens what was seen (FVD Algorithm 8.1)."""
    target, probe, k = state.target, state.probe, state.active.rank
    shape, central = Frame(state.active.basis, np.ones(k)), probe.within(k, target.domain.dim).rough
    tried: list[Candidates] = []
    for attempt in range(_ATTEMPTS):
        hessians = Hessians.none_yet(run, f"hessians{attempt}", target, probe, shape, central)
        cost = hessians.queries_left(run, target, n_hessians(k, central))
        if tried and not run.limits.can_afford(2 * cost):
            break
        hessians, pca, spectrum = _sample_to_gap(run, state, hessians)
        if central or spectrum.rank == k or (spectrum.rank < k and not spectrum.has_gap):
            spectrum = _settle_rank(spectrum, k, state.settings.n_ridges)
            found, strategy = _search(run, state, hessians, pca, spectrum)
            tried.append(found)
            if not isinstance(strategy, Whitened) or (
                found.complete and found.error <= _GOOD_ENOUGH
            ):
                break
            whitened = hessians.whitened(run, shape, strategy.definite.matrix)
            if whitened is None and central:
                break
            shape = whitened or shape
        elif spectrum.rank > k:
            shape = shape.turned(run.rng("turn"))
        central = True
    return min(tried, key=lambda candidates: (-len(candidates.directions), candidates.error))


def _search_work(outlook: Outlook, y: Work) -> Work:
    (rows, n), m, starts, gamma = (
        y.y_shape,
        outlook.m,
        outlook.settings.starts,
        outlook.settings.gamma,
    )
    kind = "wide" if outlook.width is WIDE else "deflated" if starts == "auto" and gamma else starts
    # Searches for each direction, and the projections of each. A pencil's need half of one.
    tries = (1 + math.log(m) if starts == "random" else 1) * (3 if outlook.rough else 1)
    each = tries * {"auto": 0.5, "deflated": 6, "random": 4, "wide": 35}[kind]
    eigendecompositions = 0 if kind == "auto" else tries * (30 if gamma else 1)
    each += eigendecompositions if gamma else 0
    task, driver = _memory(outlook.k, outlook.settings.dim, n_hessians(m, rough=True))
    shares = [1.0] if kind == "auto" else [0.6, 0.25, 0.1, 0.05]  # of the searches, in each round
    flops = 4.0 * rows * n * each + EIGH * outlook.k**3 * eigendecompositions
    rounds, message = [math.ceil(share * m) for share in shares], 8 * outlook.slots * 3 * n
    return searches(outlook, rounds, 8 * rows * n, 2 * each, flops, message) + Work(
        entries=6 * rows * m * each,
        driver_flops=JOINT * outlook.k**3 * (kind == "auto"),
        graphs=1,
        carried=8 * len(rounds) * (2 * n * m + 3 * outlook.k**2),
        task_memory=task,
        driver_memory=driver,
    )


def forecast(outlook: Outlook) -> dict[str, Work]:
    m, k, wide = outlook.m, outlook.k, outlook.width is WIDE
    y = hessians_work(outlook, n_hessians(m, outlook.rough), outlook.rough or wide)
    (rows, n), size = y.y_shape, y.written
    if wide and not outlook.rough:  # forward differences show that it is wide
        first = hessians_work(outlook, n_hessians(k, False), False)
        y = replace(y, values=y.values + first.values, gradients=y.gradients + first.gradients)
    streamed = place_for(8 * rows * n, outlook.capacity) == "store"
    warping = m * (4.0 * rows * n + 8.0 * k**3) * wide
    return {
        "hessians": y,
        "pca": Work(
            flops=QR * 2.0 * rows * n * n,
            read=size,
            written=2 * size * wide,  # the first Hessians, and the parts merged into a basis
            lone_flops=SVD * n**3,
            gathered=8 * n * n,
            exchanged=8 * n * n * outlook.slots,
        ),
        "whitening": Work(flops=warping, read=size * (1 + streamed), driver_flops=EIGH * m**3),
        "search": _search_work(outlook, y),
    }


def doubts(spectrum: Spectrum, k: int, n_found: int, probe: Probe) -> tuple[str, ...]:
    if spectrum.rank < k:
        return (
            f"Directions not unique: the gradients span {k} dimensions but the Hessians only "
            f"{spectrum.rank}, so several profiles are quadratic, or too nearly so for noise of "
            f"{probe.noise:.1e}.",
        )
    if n_found < spectrum.rank:
        cause = (
            "f is not a sum of smooth ridges, or some are too close to tell apart"
            if spectrum.has_gap
            else f"the spectrum has no clear gap, from too much noise ({probe.noise:.1e}), weak "
            "ridges, or an f that is not a sum of ridges"
        )
        return (f"The searches found {n_found} of {spectrum.rank} directions: {cause}.",)
    if spectrum.rank > k and not spectrum.has_gap:
        return ("The Hessians' spectrum has no clear gap, so the number of ridges is uncertain.",)
    return ()
