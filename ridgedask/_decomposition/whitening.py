"""Find a positive definite matrix in the Hessian space, and whiten by it (FVD §8.3, §8.4)."""

import numpy as np

from ridgedask._decomposition.definite import Definite, most_definite
from ridgedask._decomposition.space import HessianSpace
from ridgedask._linalg import Array
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.hessians import Hessians

# Each step is two passes over Y. The projection of the identity, the first step, usually does.
_MAX_STEPS = 15
# Whitening is worth new samples if it changes the steps' proportions by this factor.
_SKEWED = 3.0


def whiten(run: Run, name: str, space: HessianSpace) -> Definite:
    """Any definite matrix whitens, so this stops at the first. ``found`` says if there is one."""

    def project(matrix: Array) -> Array:
        return space.elements(run, space.coefficients(run, matrix[None]))[0]

    with run.stage("whitening"):
        return run.remember(
            f"{name}-whitening",
            Definite,
            lambda: most_definite(project, space.k, _MAX_STEPS, accuracy=1),
        )


def bootstrap(run: Run, hessians: Hessians, shape: Frame, metric: Array) -> Frame | None:
    """The step of Algorithm 8.1: the shape of a frame that whitens ``metric``, to sample in next.

    None if it is too much like ``shape``, in which ``hessians`` were taken, to do any better.
    """
    whitened = run.remember(
        f"{hessians.label}-frame", Frame, lambda: hessians.frame.whitening(metric)
    )
    change = np.sort(whitened.lengths) / np.sort(shape.lengths)
    return whitened if change.max() > _SKEWED * change.min() else None
