"""Find a positive definite matrix in the Hessian space (FVD §8.3)."""

from ridgedask._engine.run import Run
from ridgedask._numerics import Array
from ridgedask._numerics.whitening import Definite, most_definite
from ridgedask._stages.space import HessianSpace

# Each step is two passes over Y. The projection of the identity, the first step, usually does.
_MAX_STEPS = 15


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
