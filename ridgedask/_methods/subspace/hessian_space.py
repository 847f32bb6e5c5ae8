"""The directions from the span of the whole Hessians, as in FVD §4, §6 and §8."""

import math
from dataclasses import replace

import numpy as np

from ridgedask._decomposition.pca import Components, principal_components, principal_space
from ridgedask._decomposition.search import LARGEST_BATCH, find_directions
from ridgedask._decomposition.space import MATRIX_BYTES
from ridgedask._decomposition.strategy import Starts, Strategy
from ridgedask._decomposition.whitening import Whitened
from ridgedask._linalg import packing
from ridgedask._linalg.rank import SPARE, Spectrum, gap_at, read_rank
from ridgedask._methods.hessian_sketch import check_rank, doubts
from ridgedask._methods.method import Problem
from ridgedask._methods.narrow import Candidates
from ridgedask._methods.width import most_ridges, strategy_for
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._sampling.hessians import Hessians

# Of the count of Hessians, until the gap shows. Each step repeats the PCA.
_GROWTH = 1.35
# Samplings of Y at the most, the first included.
_ATTEMPTS = 4
# A space this accurate needs no bootstrap.
_GOOD_ENOUGH = 0.02
# Tolerances of the searches: where refinement takes over, and where rounding does.
_BEFORE_REFINEMENT, _FINEST = 1e-4, 1e-10


def n_hessians(m: int, rough: bool) -> int:
    """m Hessians are the least, but badly conditioned: 3e6 at m = 1000, against 1e4 with these."""
    return math.ceil(1.5 * m) + 10 if rough else math.ceil(1.1 * m) + 5


def memory(k: int, dim: int, n: int) -> tuple[int, int]:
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
    run: Run, problem: Problem, hessians: Hessians
) -> tuple[Hessians, Components, Spectrum]:
    """Take more central Hessians, keeping those paid for, while the spectrum points beyond k
    ridges. Forward ones stop at the first batch: a wide network's searches need the accurate
    kind."""
    settings, k = problem.settings, hessians.frame.size
    count = n_hessians(k, hessians.central)
    limit = most_ridges(k, settings.n_ridges, problem.widest)
    while True:
        with run.stage("hessians"):
            run.limits.require_memory(*memory(k, settings.dim, count))
        hessians = hessians.extended(run, problem.target, problem.probe, count, settings.storage)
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


def _settle_rank(problem: Problem, spectrum: Spectrum, k: int) -> Spectrum:
    check_rank(problem, spectrum, k)
    if spectrum.has_gap:
        return spectrum
    given = problem.settings.n_ridges  # the user knows the count best
    rank = min(given or max(spectrum.rank, k), len(spectrum.values))
    return replace(spectrum, rank=rank, gap=gap_at(spectrum.values, rank))


def _search(
    run: Run, problem: Problem, hessians: Hessians, pca: Components, spectrum: Spectrum
) -> tuple[Candidates, Strategy]:
    settings, k, m = problem.settings, hessians.frame.size, spectrum.rank
    starts = Starts(settings.starts, settings.gamma)
    space = principal_space(run, hessians.label, hessians.y, pca, m, spectrum.error)
    strategy, tolerance = strategy_for(run, space, starts), _BEFORE_REFINEMENT
    if not (settings.refine and m == k):
        tolerance = min(max(space.error / 100, _FINEST), tolerance)
    found = hessians.frame.lift(find_directions(run, strategy, starts, tolerance))
    reasons = doubts(spectrum, k, len(found))
    return Candidates(found, space.error, len(found) == m >= k, reasons, m), strategy


def find(run: Run, problem: Problem, active: ActiveSubspace) -> Candidates:
    """Forward differences in an orthonormal frame come first. If they fall short, Y is sampled
    again with central ones, in a frame that whitens what was seen (FVD Algorithm 8.1)."""
    target, probe, k = problem.target, problem.probe, active.rank
    shape, central = Frame(active.basis, np.ones(k)), probe.within(k, target.domain.dim).rough
    tried: list[Candidates] = []
    for attempt in range(_ATTEMPTS):
        hessians = Hessians.none_yet(run, f"hessians{attempt}", target, probe, shape, central)
        cost = hessians.queries_left(run, target, n_hessians(k, central))
        if tried and not run.limits.can_afford(2 * cost):
            break
        hessians, pca, spectrum = _sample_to_gap(run, problem, hessians)
        if central or spectrum.rank == k or (spectrum.rank < k and not spectrum.has_gap):
            spectrum = _settle_rank(problem, spectrum, k)
            found, strategy = _search(run, problem, hessians, pca, spectrum)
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
