"""The method of Fornasier, Vybíral and Daubechies: Hessians, PCA, whitening, rank-1 searches."""

import math
from dataclasses import replace

import numpy as np

from ridgedask._decomposition.definite import Definite
from ridgedask._decomposition.pca import Decomposition, decompose, principal_space
from ridgedask._decomposition.search import find_directions
from ridgedask._decomposition.whitening import bootstrap, whiten
from ridgedask._errors import Unidentifiable
from ridgedask._linalg import packing
from ridgedask._linalg.rank import SPARE, Spectrum, gap_at, read_rank
from ridgedask._methods.candidates import Candidates, check_count
from ridgedask._methods.sizes import most_ridges, n_hessians, subspace_memory
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._sampling.hessians import Hessians
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings
from ridgedask._targets.target import Target

_GROWTH = 1.35
# Samplings of Y at the most, the first included.
_ATTEMPTS = 4
# A space this accurate needs no bootstrap.
_GOOD_ENOUGH = 0.02
# Tolerances of the searches: where refinement takes over, and where rounding does.
_BEFORE_REFINEMENT, _FINEST = 1e-4, 1e-10
# A spectrum contradicts the user's n_ridges only with a gap this wide.
_CERTAIN_GAP = 10.0


def _read(hessians: Hessians, pca: Decomposition, storage: str) -> Spectrum:
    k = hessians.frame.size
    values = pca.values[: k * (k + 1) // 2]
    floor = hessians.step.floor(2 * packing.packed_length(k), hessians.count)
    floor += float(np.finfo(storage).eps * np.linalg.norm(values)) / math.sqrt(hessians.count)
    ceiling = hessians.step.error * k * math.sqrt(hessians.count)
    return read_rank(values, floor, k, min(SPARE, k * (k - 1) // 2), ceiling)


def _sample_to_gap(
    run: Run, target: Target, settings: Settings, probe: Probe, hessians: Hessians
) -> tuple[Hessians, Decomposition, Spectrum]:
    """Take more central Hessians, keeping those paid for, while the spectrum points beyond k
    ridges. Forward ones stop at the first batch: nothing refines a wide network's directions, so
    its Hessians must be the accurate kind."""
    k, dim = hessians.frame.size, target.domain.dim
    count, limit = n_hessians(k, hessians.central), most_ridges(k, settings.n_ridges)
    while True:
        with run.stage("hessians"):
            run.require_memory(*subspace_memory(k, dim, count))
        hessians = hessians.extended(run, target, probe, count, settings.storage)
        expected = k if len(hessians.parts) == 1 else None
        pca = decompose(run, hessians.label, hessians.parts, settings.svd, expected)
        spectrum = _read(hessians, pca, settings.storage)
        run.publish("hessian_spectrum", vars(spectrum))
        # A spectrum that was cut short, or is all signal, bounds the rank from below only.
        open_ended = not spectrum.has_gap and spectrum.rank > len(spectrum.values) - SPARE
        wanted = n_hessians(
            min(count if open_ended else spectrum.rank, limit), not spectrum.has_gap
        )
        if spectrum.rank <= k or spectrum.rank > limit or count >= wanted or not hessians.central:
            return hessians, pca, spectrum
        count = min(math.ceil(_GROWTH * count), wanted)


def _too_wide(spectrum: Spectrum, k: int, given: int | None) -> Unidentifiable:
    return Unidentifiable(
        f"Not a sum of few enough ridges: the Hessians span at least {spectrum.rank} dimensions, "
        f"and {k} active inputs let this method identify at most {most_ridges(k, given)} ridges. "
        "Either f is of another kind, such as a deeper network, or it is too wide. With n_ridges "
        f"given, the limit is {most_ridges(k, k * k)}."
    )


def _settle_rank(spectrum: Spectrum, k: int, given: int | None) -> Spectrum:
    if spectrum.rank > most_ridges(k, given):
        raise _too_wide(spectrum, k, given)
    if spectrum.gap >= _CERTAIN_GAP and spectrum.rank >= k:
        check_count(given, spectrum.rank, "the Hessians' spectrum shows")
    if spectrum.has_gap:
        return spectrum
    rank = min(given or max(spectrum.rank, k), len(spectrum.values))  # they know the count best
    return replace(spectrum, rank=rank, gap=gap_at(spectrum.values, rank))


def _search(
    run: Run,
    settings: Settings,
    probe: Probe,
    hessians: Hessians,
    pca: Decomposition,
    spectrum: Spectrum,
) -> tuple[Candidates, Definite | None]:
    name, k, m = hessians.label, hessians.frame.size, spectrum.rank
    space = principal_space(run, name, hessians.parts, k, pca, m, spectrum.error)
    definite = whiten(run, name, space) if m == k else None
    tolerance = _BEFORE_REFINEMENT
    if not (settings.refine and m == k):
        tolerance = min(max(space.error / 100, _FINEST), tolerance)
    found = find_directions(run, name, space, definite, settings.starts, settings.gamma, tolerance)
    doubts = _doubts(spectrum, k, len(found.directions), probe)
    directions = hessians.frame.lift(found.directions)
    return Candidates(directions, space.error, found.complete and m == k, doubts), definite


def subspace_directions(
    run: Run, target: Target, settings: Settings, probe: Probe, active: ActiveSubspace
) -> Candidates:
    """Forward differences in an orthonormal frame come first. If they fall short, Y is sampled
    again with central ones, in a frame that whitens what was seen (FVD Algorithm 8.1)."""
    k, shape = active.rank, Frame(active.basis, np.ones(active.rank))
    central = probe.within(k, target.domain.dim).rough
    tried: list[Candidates] = []
    for attempt in range(_ATTEMPTS):
        hessians = Hessians.none_yet(f"hessians{attempt}", target, probe, shape, central)
        if tried and not run.can_afford(
            2 * hessians.queries_left(run, target, n_hessians(k, central))
        ):
            break
        hessians, pca, spectrum = _sample_to_gap(run, target, settings, probe, hessians)
        if central or spectrum.rank == k or (spectrum.rank < k and not spectrum.has_gap):
            spectrum = _settle_rank(spectrum, k, settings.n_ridges)
            candidates, definite = _search(run, settings, probe, hessians, pca, spectrum)
            tried.append(candidates)
            if definite is None or (candidates.refinable and candidates.error <= _GOOD_ENOUGH):
                break
            whitened = bootstrap(run, hessians, shape, definite.matrix)
            if whitened is None and central:
                break
            shape = whitened or shape
        elif spectrum.rank > k:
            shape = shape.turned(run.rng("turn"))
        central = True
    return min(tried, key=lambda candidates: (-len(candidates.directions), candidates.error))


def _doubts(spectrum: Spectrum, k: int, n_found: int, probe: Probe) -> tuple[str, ...]:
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
