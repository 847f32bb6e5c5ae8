"""Take Hessians until their joint diagonalisation separates the directions."""

import numpy as np

from ridgedask._errors import Unidentifiable, UsageError
from ridgedask._methods.method import Problem, check_count
from ridgedask._methods.narrow import Candidates
from ridgedask._methods.pencil.solve import Pencil, solve_pencil
from ridgedask._methods.width import check_width
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._sampling.hessians import Hessians
from ridgedask._settings import Settings

# Hessians: the first forward ones, the first central ones, and the most.
PENCIL_HESSIANS, ROUGH_HESSIANS, MOST_HESSIANS = 5, 8, 32
# From an error below this, refinement converges.
_SEPARATED = 0.02
_ATTEMPTS = 4
# A misfit this many times the stencil's error is not the stencil's doing.
_UNEXPLAINED = 100.0
# Hessians that differ by less than this many times their error are all the same.
_CONSTANT = 3.0


def check(settings: Settings) -> None:
    check_width(settings)
    if (given := settings.n_ridges) is not None and given > settings.dim:
        raise UsageError(
            f'method="pencil" needs n_ridges ≤ dim, not {given} > {settings.dim}. Use '
            'method="subspace".'
        )


def memory(k: int, dim: int, n: int) -> tuple[int, int]:
    """Bytes for a task and for the driver with n Hessians, beside Python's own and f's."""
    return 16 * k * dim + min(2**26, 8 * 64 * k * dim), 8 * k * k * (4 * n + 16)


def _sample_until_separated(
    run: Run, problem: Problem, hessians: Hessians, most: int, pencil: Pencil | None
) -> tuple[Hessians, Pencil]:
    target, settings, probe = problem.target, problem.settings, problem.probe
    count = ROUGH_HESSIANS if hessians.central else PENCIL_HESSIANS
    while True:
        with run.stage("hessians"):
            run.limits.require_memory(*memory(hessians.frame.size, target.domain.dim, count))
        hessians = hessians.extended(run, target, probe, count, settings.storage)
        pencil, count = solve_pencil(run, hessians, pencil), 2 * count
        if pencil.variation < _CONSTANT and hessians.central:
            raise Unidentifiable(
                f"Directions not unique: to within its noise of {probe.noise:.1e}, f has the same "
                "Hessian everywhere. A quadratic is a sum of ridges in many ways."
            )
        if pencil.error <= _SEPARATED or count > most or pencil.excess > _UNEXPLAINED:
            return hessians, pencil


def find(run: Run, problem: Problem, active: ActiveSubspace) -> Candidates:
    """If a few Hessians do not separate the directions, take more; then central differences; then
    steps in a frame that whitens the directions so far (FVD Algorithm 8.1)."""
    target, settings, probe = problem.target, problem.settings, problem.probe
    k, shape = active.rank, Frame(active.basis, np.ones(active.rank))
    central, most = probe.within(k, target.domain.dim).rough, 2 * ROUGH_HESSIANS
    tried: list[Pencil] = []
    pencil: Pencil | None = None
    for attempt in range(_ATTEMPTS):
        hessians = Hessians.none_yet(run, f"hessians{attempt}", target, probe, shape, central)
        if tried and not run.limits.can_afford(2 * hessians.queries_left(run, target, most)):
            break
        hessians, pencil = _sample_until_separated(run, problem, hessians, most, pencil)
        tried.append(pencil)
        fits = pencil.excess <= _UNEXPLAINED
        if (fits and pencil.error <= _SEPARATED) or (central and not fits):
            break
        if central:
            whitened = hessians.whitened(run, shape, pencil.metric)
            if whitened is None and most == MOST_HESSIANS:
                break
            shape, most = whitened or shape, MOST_HESSIANS
        central = True

    if not (fitting := [pencil for pencil in tried if pencil.excess <= _UNEXPLAINED]):
        raise Unidentifiable(
            f"No {k} directions diagonalise all the Hessians, so f is not a sum of {k} ridges. If "
            'it has more ridges than active inputs, use method="subspace" (--method subspace).'
        )
    check_count(settings.n_ridges, k, "the gradients and Hessians show")
    best = min(fitting, key=lambda pencil: pencil.error)
    return Candidates(best.directions, best.error)
