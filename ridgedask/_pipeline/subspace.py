"""The method of Fornasier, Vybíral and Daubechies: Hessians, PCA, whitening, rank-1 searches."""

import math
from dataclasses import replace

import numpy as np

from ridgedask._engine.run import Run
from ridgedask._errors import Unidentifiable
from ridgedask._numerics import packing
from ridgedask._numerics.frame import Frame
from ridgedask._numerics.rank import SPARE, Spectrum, gap_at, read_rank
from ridgedask._numerics.steps import Probe
from ridgedask._pipeline.candidates import Candidates, check_count
from ridgedask._pipeline.sizes import most_ridges, n_hessians, subspace_memory
from ridgedask._settings import Settings
from ridgedask._stages.gradients import ActiveSubspace
from ridgedask._stages.hessians import Hessians
from ridgedask._stages.pca import Decomposition, decompose, principal_space
from ridgedask._stages.search import find_directions
from ridgedask._stages.whitening import whiten
from ridgedask._targets.target import Target

_GROWTH = 1.35
# Samplings of Y at the most, the first included.
_ATTEMPTS = 4
# A space this accurate needs no bootstrap, and nor does one that is this well conditioned.
_GOOD_ENOUGH, _WELL_CONDITIONED = 0.02, 10.0
# A spectrum contradicts the user's n_ridges only with a gap this wide.
_CERTAIN_GAP = 10.0


def _read(hessians: Hessians, pca: Decomposition, storage: str) -> Spectrum:
    k = hessians.frame.size
    values = pca.values[: k * (k + 1) // 2]
    floor = hessians.step.floor(2 * packing.packed_length(k), hessians.count)
    floor += float(np.finfo(storage).eps * np.linalg.norm(values)) / math.sqrt(hessians.count)
    return read_rank(values, floor, expected=k, spare=min(SPARE, k * (k - 1) // 2))


def _sample_to_gap(
    run: Run, target: Target, settings: Settings, probe: Probe, hessians: Hessians, count: int
) -> tuple[Hessians, Decomposition, Spectrum]:
    """Take more Hessians, keeping those paid for, while the spectrum points beyond k ridges."""
    k, dim = hessians.frame.size, target.domain.dim
    limit = most_ridges(k, settings.n_ridges)
    while True:
        with run.stage("hessians"):
            run.require_memory(*subspace_memory(k, dim, count))
        hessians = hessians.extended(run, target, probe, count, settings.storage)
        expected = k if len(hessians.parts) == 1 else None
        pca = decompose(run, hessians.label, hessians.parts, settings.svd, expected)
        spectrum = _read(hessians, pca, settings.storage)
        run.publish("hessian_spectrum", vars(spectrum))
        wanted = n_hessians(min(spectrum.rank, limit), rough=not spectrum.has_gap)
        coarse = not hessians.central and target.gradient is None
        if spectrum.rank <= k or count >= wanted or coarse:
            return hessians, pca, spectrum
        count = (
            wanted if spectrum.has_gap else min(math.ceil(_GROWTH * count), max(wanted, count + 8))
        )


def _too_wide(spectrum: Spectrum, k: int, given: int | None) -> Unidentifiable:
    return Unidentifiable(
        f"Not a sum of few enough ridges: the Hessians span at least {spectrum.rank} dimensions, "
        f"and {k} active inputs let this method identify at most {most_ridges(k, given)} ridges. "
        "Either f is of another kind, such as a deeper network, or it is too wide. With n_ridges "
        f"given, the limit is {most_ridges(k, k * k)}."
    )


def subspace_directions(
    run: Run, target: Target, settings: Settings, probe: Probe, active: ActiveSubspace
) -> Candidates:
    """Forward differences in an orthonormal frame come first. If they fall short, Y is sampled
    again with central ones, in a frame that whitens what was seen (FVD Algorithm 8.1)."""
    k, shape = active.rank, Frame(active.basis, np.ones(active.rank))
    central = probe.within(k, target.domain.dim).rough
    best: Candidates | None = None
    for attempt in range(_ATTEMPTS):
        hessians = Hessians.none_yet(f"hessians{attempt}", target, probe, shape, central)
        count = n_hessians(k, rough=central)
        if best is not None and not run.can_afford(2 * hessians.unpaid(run, target, count)):
            break
        hessians, pca, spectrum = _sample_to_gap(run, target, settings, probe, hessians, count)
        wide = spectrum.rank > k
        if wide and not central and target.gradient is None:
            central = True  # nothing refines a wide network, so its Hessians must be accurate
            continue
        if spectrum.rank > most_ridges(k, settings.n_ridges):
            raise _too_wide(spectrum, k, settings.n_ridges)
        if spectrum.gap >= _CERTAIN_GAP and spectrum.rank >= k:
            check_count(settings.n_ridges, spectrum.rank, "the Hessians' spectrum shows")
        if not spectrum.has_gap:  # then the gradients, or the user, know the count best
            rank = min(settings.n_ridges or max(spectrum.rank, k), len(spectrum.values))
            spectrum = replace(spectrum, rank=rank, gap=gap_at(spectrum.values, rank))

        m = spectrum.rank
        space = principal_space(run, hessians.label, hessians.parts, k, pca, m, spectrum.error)
        definite = whiten(run, hessians.label, space) if m <= k else None
        tolerance = 1e-4 if settings.refine and m == k else np.clip(space.error / 100, 1e-10, 1e-4)
        metric = definite if m == k else None
        found = find_directions(
            run, hessians.label, space, metric, settings.starts, settings.gamma, float(tolerance)
        )
        doubts = _doubts(spectrum, k, len(found.directions), probe)
        directions = hessians.frame.lift(found.directions)
        candidates = Candidates(directions, space.error, found.complete and m == k, doubts)
        best = min(best or candidates, candidates, key=lambda c: (-len(c.directions), c.error))

        if definite is None:
            break
        whitened = run.remember(
            f"{hessians.label}-frame",
            Frame,
            lambda: hessians.frame.whitening(definite.matrix),  # noqa: B023
        )
        skewed = (
            np.ptp(np.log(whitened.lengths / np.sort(shape.lengths)[::-1]))
            > math.log(_WELL_CONDITIONED) / 2
        )
        if candidates.refinable and space.error <= _GOOD_ENOUGH:
            break
        if central and not (skewed and m == k):
            break
        shape, central = whitened if m == k else shape, True
    assert best is not None
    return best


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
