"""Directions by variable projection (Golub and Pereyra).

The profiles are linear unknowns, and are solved for exactly at every trial. The directions take
damped Gauss–Newton steps on what remains; its normal matrix is a Schur complement.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.fit.penalised_splines import JITTER, SplineModel, smooth, solve, with_knots

# A step that lowers the sum of squares by a share s of one row's variance is √s standard errors
# long, so shorter ones change nothing that the data can tell.
_NEGLIGIBLE_GAIN = 0.5
_STEPS_PER_ROUND = 5  # between two choices of knots and smoothing
_FIRST_DAMPING, _MAX_DAMPING = 1e-3, 1e3


def normal_matrix(
    model: SplineModel, z: Array, y: Array, design: Array | None = None, gram: Array | None = None
) -> Array:
    """The Gram matrix of the columns [design, ∂model/∂directions, residual], for each output.

    The ``design`` and its own ``gram`` matrix are computed unless they are at hand.
    """
    design = model.design(z) if design is None else design
    k = z.shape[1]
    rest = np.empty((*y.shape[:-1], model.directions.size + 1, len(z)))
    for i, (basis, a) in enumerate(zip(model.bases, model.directions, strict=True)):
        slopes = basis.slopes(model.coefficients[..., model.columns(i)], z @ a)
        np.multiply(z.T, slopes[..., None, :], out=rest[..., i * k : (i + 1) * k, :])
    rest[..., -1, :] = y - model.coefficients @ design.T
    cross, gram = rest @ design, design.T @ design if gram is None else gram
    gram = np.broadcast_to(gram, (*y.shape[:-1], *gram.shape))
    return np.block([[gram, cross.mT], [cross, rest @ rest.mT]])


@dataclass(frozen=True)
class ReducedProblem:
    """The least-squares problem near a model, with the linear unknowns eliminated."""

    model: SplineModel
    objective: float  # squared residuals plus penalty
    variance: float  # of one row's residual
    tangents: Array  # (m·k, m·(k − 1)) the moves that keep each direction's length
    curvature: Array  # of the objective along the tangents, halved
    descent: Array
    response: Array  # of the coefficients: to each tangent, and last to the present residual

    @classmethod
    def at(cls, model: SplineModel, normal: Array) -> "ReducedProblem":
        beta, penalty = np.atleast_2d(model.coefficients), model.penalty
        (q, p), normal = beta.shape, normal.reshape(-1, *normal.shape[-2:])
        tangents = block_diag(*(np.linalg.svd(a[None])[2][1:].T for a in model.directions))
        coupling = normal[:, :p, p:-1] @ tangents
        right = np.dstack([coupling, normal[:, :p, -1] - penalty * beta])
        response = np.stack(
            np.hsplit(solve(normal[0, :p, :p] + np.diag(penalty), np.hstack([*right])), q)
        )
        total, taken = normal.sum(axis=0), np.sum(coupling.mT @ response, axis=0)
        curvature = tangents.T @ total[p:-1, p:-1] @ tangents - taken[:, :-1]
        descent = total[-1, p:-1] @ tangents - taken[:, -1]
        spare = max(q * (normal[0, 0, 0] - model.freedom) - len(descent), 1)
        variance = max(total[-1, -1] / spare, JITTER)
        objective = total[-1, -1] + np.sum(penalty * beta**2)
        response = response.reshape(*model.coefficients.shape, -1)
        return cls(model, objective, variance, tangents, curvature, descent, response)

    def _floor(self) -> float:
        """A turn by a radian costs at least one row's variance, however flat the profile."""
        return self.variance + JITTER * np.abs(self.curvature).max(initial=0)

    def step(self, damping: float = 0.0) -> tuple[SplineModel, float]:
        """The model after one step, and the gain that it promises, in rows' variances."""
        m = len(self.model.directions)
        stiffness = np.abs(np.diag(self.curvature)).reshape(m, -1).mean(axis=1)
        ridge = np.repeat(damping * stiffness + self._floor(), len(self.descent) // m)
        move = np.linalg.solve(self.curvature + np.diag(ridge), self.descent)
        moved = replace(
            self.model,
            directions=unit_rows(self.model.directions + (self.tangents @ move).reshape(m, -1)),
            coefficients=self.model.coefficients + self.response @ np.r_[-move, 1.0],
        )
        return moved, float(move @ self.descent / self.variance)

    def refitted(self) -> SplineModel:
        """The model with the best coefficients for its present directions."""
        return replace(self.model, coefficients=self.model.coefficients + self.response[..., -1])

    def covariances(self) -> Array:
        """(m, k, k) of each direction, if the model is right and the noise is even."""
        m, k = self.model.directions.shape
        values, vectors = np.linalg.eigh(self.curvature)
        spread = np.sqrt(self.variance / (np.maximum(values, 0) + self._floor()))
        root = (self.tangents @ vectors * spread).reshape(m, k, -1)
        return root @ root.transpose(0, 2, 1)


def _descend(
    model: SplineModel, z: Array, y: Array, damping: float
) -> tuple[SplineModel, float, bool]:
    """A round of steps at fixed knots and smoothing: the model, the damping, and if it is over."""
    design, gram = model.design(z), None
    for _ in range(_STEPS_PER_ROUND):
        here = ReducedProblem.at(model, normal_matrix(model, z, y, design, gram))
        while True:
            trial, gain = here.step(damping)
            if gain < _NEGLIGIBLE_GAIN or damping > _MAX_DAMPING:
                return model, _FIRST_DAMPING, True
            design = trial.design(z)
            gram = design.T @ design
            trial = trial.solved(gram, y @ design)
            residual = y - trial.coefficients @ design.T
            if np.sum(residual**2) + np.sum(trial.penalty * trial.coefficients**2) < here.objective:
                break
            damping = max(8 * damping, _FIRST_DAMPING)
        model, damping = trial, damping / 5
    return model, damping, False


def optimise(z: Array, y: Array, directions: Array, max_rounds: int) -> SplineModel:
    """The nearest minimum to ``directions`` (m, k), or where ``max_rounds`` rounds end."""
    model, damping = smooth(z, y, directions), _FIRST_DAMPING
    if not len(directions) or z.shape[1] == 1:
        return model
    for _ in range(max_rounds):
        moved, damping, converged = _descend(model, z, y, damping)
        if moved is model:
            break
        before = model.smoothing
        model = with_knots(z, y, moved.directions, model.n_intervals, before)
        if converged and np.array_equal(before, model.smoothing):
            break
    return model
