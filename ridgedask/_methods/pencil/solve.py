"""Jointly diagonalise a handful of Hessians."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, packing, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.joint_diagonalisation import diagonalise, pencil_start, reweighted
from ridgedask._runtime.run import Run
from ridgedask._sampling.hessians import Hessians

# Starts cost no queries, so there are a few, until the misfit is near the stencil's error.
_STARTS, _PLAUSIBLE = 4, 5.0


@dataclass(frozen=True)
class Pencil:
    directions: Array  # (k, d)
    errors: Array  # (k,) as far as the Hessians' misfit tells
    metric: Array  # (k, k) Σ aᵢ⊗aᵢ in the coordinates of the frame, to whiten by
    excess: float  # the misfit over the error that the stencil should leave
    variation: float  # of the Hessians among themselves, over that error too
    converged: bool

    @property
    def error(self) -> float:
        return float(self.errors.max()) if self.converged else 1.0


def solve_pencil(run: Run, hessians: Hessians, earlier: Pencil | None) -> Pencil:
    """An ``earlier`` solution, from fewer or other Hessians, is one of the starts."""

    def compute() -> Pencil:
        matrices = packing.unpack(hessians.y.read(), hessians.frame.size)
        rng, tries = run.rng(hessians.label), []
        size = np.abs(matrices).max() or 1.0
        matrices /= size
        if earlier is not None:
            reduced = earlier.directions @ hessians.frame.steps().T
            tries.append(diagonalise(matrices, unit_rows(np.linalg.pinv(reduced).T)))
        for _ in range(_STARTS):
            tries.append(diagonalise(matrices, pencil_start(matrices, rng)))
            if tries[-1].converged and tries[-1].misfit * size < _PLAUSIBLE * hessians.step.error:
                break
        best = min(tries, key=lambda attempt: attempt.misfit * (1 if attempt.converged else 2))
        lengths = np.linalg.norm(best.directions / hessians.frame.lengths, axis=1)
        errors = np.sqrt(best.variances @ lengths**2) / lengths
        scaled = best.directions / lengths[:, None]
        excess = float(best.misfit * size / hessians.step.error)
        variation = float(rms(matrices - matrices.mean(axis=0)) * size / hessians.step.error)
        noisy = hessians.central and best.converged and excess < _PLAUSIBLE
        directions = hessians.frame.lift(reweighted(matrices, best) if noisy else best.directions)
        return Pencil(directions, errors, scaled.T @ scaled, excess, variation, best.converged)

    with run.stage("pencil"):
        return run.steps.remember(f"{hessians.label}-pencil", Pencil, compute, hessians.y.tag)
