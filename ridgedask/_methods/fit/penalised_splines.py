"""Least squares for y = c + w·z + Σ gᵢ(aᵢ·z) at fixed directions, with smooth profiles.

The inputs z are white, so every t = a·z has mean 0 and variance 1. Each profile is a cubic spline
with the penalty λᵢ ∫ gᵢ‴², which leaves parabolas free. Everything is solved from Gram matrices,
which add up over blocks of rows. Several outputs stand along a first axis of y and of the
coefficients, and share the directions and the λᵢ.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval
from scipy.interpolate import BSpline
from scipy.linalg import cho_solve, lapack

from ridgedask._linalg import Array
from ridgedask._model.splines import continued

_DEGREE = 3
# Knots are evenly spaced within this many deviations of the mean, and thin out beyond.
_CORE = 2.0
# Added to a Gram matrix's diagonal, as a share of it: well above the rounding of the sums, so
# that equal directions and inputs with few distinct values can still be factorised.
JITTER = 1e-11
# λ for each row, from as good as interpolating to as good as a parabola.
_ROUGHEST, _FIRST, _SMOOTHEST = 1e-12, 1e-5, 1e2
# The fit hardly feels a change of λ by less than this factor.
_SETTLED = 1.2
_MAX_UPDATES = 12
_MOST_INTERVALS = 40
# Below this share of y, a misfit may be the splines' own error, and twice the knots are tried.
_NEARLY_EXACT = 0.03
# The cosine of two ridges, and the correlation of their nonlinear parts. Pairs that imitated
# products in trials were all beyond 0.93 and −0.7.
_CLOSE, _OPPOSED = 0.9, -0.5


def interval_count(n_rows: int) -> int:
    """Enough pieces that the penalty, and not the knots, decides how smooth a profile is."""
    return int(np.clip(2.5 * n_rows ** (1 / 3), 4, _MOST_INTERVALS))


@dataclass(frozen=True)
class SplineBasis:
    """The cubic splines on a range, less the straight lines, with a diagonal penalty."""

    functions: BSpline  # vector-valued; the first is t²
    roughness: Array  # ∫ g‴² of each

    @classmethod
    def covering(cls, t: Array, n_intervals: int) -> Self:
        ends = np.arcsinh(np.array([min(t.min(), -1), max(t.max(), 1)]) / _CORE)
        breaks = _CORE * np.sinh(np.linspace(ends[0], ends[1], n_intervals + 1))
        knots = np.r_[[breaks[0]] * _DEGREE, breaks, [breaks[-1]] * _DEGREE]
        every = BSpline.construct_fast(knots, np.eye(n_intervals + _DEGREE), _DEGREE)
        third = every((breaks[1:] + breaks[:-1]) / 2, nu=3) * np.sqrt(np.diff(breaks))[:, None]
        _, size, wiggles = np.linalg.svd(third, full_matrices=False)
        a, b, c = knots[1:-3], knots[2:-2], knots[3:-1]
        parabola = (a * b + a * c + b * c) / 3  # Marsden's identity
        coefficients = np.ascontiguousarray(np.column_stack([parabola, wiggles.T]))
        return cls(BSpline.construct_fast(knots, coefficients, _DEGREE), np.r_[0.0, size**2])

    def __call__(self, t: Array, nu: int = 0) -> Array:
        """(n,) -> (n, size), continued by tangents as the finished model is."""
        return continued(self.functions, t, nu)

    def profile(self, weights: Array, slope: float | Array = 0.0) -> BSpline:
        """A combination of the functions, plus slope·t."""
        knots = self.functions.t
        line = (knots[1:-3] + knots[2:-2] + knots[3:-1]) / 3
        coefficients = np.ascontiguousarray((weights @ self.functions.c.T + slope * line).T)
        return BSpline.construct_fast(knots, coefficients, _DEGREE)

    def slopes(self, weights: Array, t: Array) -> Array:
        return continued(self.profile(weights), t, 1).T


def factorise(matrix: Array) -> Array:
    """The upper Cholesky factor of a Gram matrix that may be singular."""
    diagonal = np.diag(matrix)
    jitter = JITTER * np.maximum(diagonal, JITTER * diagonal[0])
    while True:
        factor, failed = lapack.dpotrf(matrix + np.diag(jitter), clean=True)
        if not failed:
            return factor
        jitter = 100 * jitter


def solve(matrix: Array, right: Array) -> Array:
    return cho_solve((factorise(matrix), False), right, check_finite=False)


@dataclass(frozen=True)
class SplineModel:
    directions: Array  # (m, k), unit rows
    bases: tuple[SplineBasis, ...]
    smoothing: Array  # (m,) the λᵢ
    coefficients: Array  # c, w, and then each profile's
    freedom: float = 0.0  # effective number of coefficients

    @property
    def n_affine(self) -> int:
        return 1 + self.directions.shape[1]

    def columns(self, i: int) -> slice:
        """Where profile i stands among the coefficients."""
        size = len(self.bases[i].roughness)
        return slice(self.n_affine + i * size, self.n_affine + (i + 1) * size)

    @property
    def n_intervals(self) -> int:
        return len(self.bases[0].roughness) - 1

    @property
    def penalty(self) -> Array:
        """The diagonal of the penalty's matrix."""
        parts = (
            lam * basis.roughness for lam, basis in zip(self.smoothing, self.bases, strict=True)
        )
        return np.concatenate([np.zeros(self.n_affine), *parts])

    def design(self, z: Array) -> Array:
        parts = (basis(t) for basis, t in zip(self.bases, self.directions @ z.T, strict=True))
        return np.hstack([np.ones((len(z), 1)), z, *parts])

    def predict(self, z: Array) -> Array:
        return self.coefficients @ self.design(z).T

    def solved(self, gram: Array, moment: Array) -> Self:
        """With the best coefficients, given XᵀX and Xᵀy of the design X."""
        return replace(self, coefficients=solve(gram + np.diag(self.penalty), moment.T).T)

    def tuned(self, gram: Array, moment: Array, energy: float) -> Self:
        """With the λᵢ of greatest restricted likelihood too; ``energy`` is yᵀy.

        The generalised Fellner–Schall update: λ ← σ² · (the profile's effective number of
        penalised coefficients) / ∫ g‴².
        """
        model, n = self, gram[0, 0]
        for update in range(_MAX_UPDATES + 1):
            penalty = model.penalty
            factor = factorise(gram + np.diag(penalty))
            beta = cho_solve((factor, False), moment.T, check_finite=False).T
            used = 1 - penalty * np.sum(lapack.dtrtri(factor)[0] ** 2, axis=1)
            model = replace(model, coefficients=beta, freedom=float(used.sum()))
            squares = max(energy - np.sum(beta * moment + penalty * beta**2), JITTER * energy)
            variance = squares / max(n - model.freedom - model.directions.size, 1)
            smoothing = np.empty(len(model.bases))
            for i, basis in enumerate(model.bases):
                roughness = np.sum(basis.roughness * beta[..., model.columns(i)] ** 2)
                wiggles = used[model.columns(i)][1:].sum()
                smoothing[i] = variance * wiggles / roughness if roughness > 0 else np.inf
            smoothing = np.clip(smoothing, _ROUGHEST * n, _SMOOTHEST * n)
            change = np.abs(np.log(smoothing / model.smoothing)).max(initial=0)
            if change < np.log(_SETTLED) or update == _MAX_UPDATES:
                break
            model = replace(model, smoothing=smoothing)
        return model


def mean_square(residual: Array) -> float:
    """Over the rows, of the sum over the outputs."""
    return float(np.sum(residual**2) / residual.shape[-1])


def leading(residual: Array) -> Array:
    """(n,) the mix of the outputs that varies most."""
    if residual.ndim == 1:
        return residual
    return np.linalg.eigh(residual @ residual.T)[1][:, -1] @ residual


def score(model: SplineModel, z: Array, y: Array) -> float:
    """Generalised cross-validation: the mean squared error to expect on new rows."""
    spare = max(1 - (model.freedom + model.directions.size) / len(z), 1 / len(z))
    return mean_square(y - model.predict(z)) / spare**2


def with_knots(
    z: Array, y: Array, directions: Array, n_intervals: int, smoothing: Array | None = None
) -> SplineModel:
    """The model with these ``directions`` (m, k) for rows ``z`` (n, k) and values ``y``."""
    bases = tuple(SplineBasis.covering(t, n_intervals) for t in directions @ z.T)
    if smoothing is None:
        smoothing = np.full(len(directions), _FIRST * len(z))
    model = SplineModel(directions, bases, smoothing, np.empty(0))
    design = model.design(z)
    return model.tuned(design.T @ design, y @ design, float(np.sum(y**2)))


def smooth(z: Array, y: Array, directions: Array) -> SplineModel:
    """Likewise, with as many knots as pay: few rows without noise resolve more than noisy ones."""
    count = interval_count(len(z))
    model = with_knots(z, y, directions, count)
    while len(directions) and count < _MOST_INTERVALS:
        count, misfit = min(2 * count, _MOST_INTERVALS), score(model, z, y)
        if misfit > _NEARLY_EXACT**2 or 2 * count * len(directions) > len(z):
            break
        finer = with_knots(z, y, directions, count, model.smoothing)
        if score(finer, z, y) > misfit / 2:
            break
        model = finer
    return model


def contributions(model: SplineModel, z: Array, y: Array) -> Array:
    """(2, m) how much the penalised sum of squares would rise, the rest being fitted again, if
    one profile were a straight line, and if it were a parabola."""
    design = model.design(z)
    matrix = design.T @ design + np.diag(model.penalty)
    inverse = solve(matrix, np.eye(len(matrix)))
    beta = inverse @ (y @ design).T
    rises = np.empty((2, len(model.bases)))
    for kept, i in np.ndindex(rises.shape):
        dropped = slice(model.columns(i).start + kept, model.columns(i).stop)
        rises[kept, i] = np.sum(beta[dropped] * solve(inverse[dropped, dropped], beta[dropped]))
    return rises


def cancelling(model: SplineModel, z: Array) -> Array:
    """(m,) which ridges have a close neighbour whose profile works against their own.

    A product h(a·x)·(b·x) is no sum of ridges, but is the limit of two whose directions merge
    while their profiles grow and cancel. Every resample stops at about the same point on that
    way, where the penalty begins to bite, so such a pair looks stable.
    """
    curves = np.empty((len(model.bases), model.coefficients[..., 0].size * len(z)))
    for i, t in enumerate(model.directions @ z.T):
        values = model.bases[i](t) @ model.coefficients[..., model.columns(i)].T
        curves[i] = (values.T - polyval(t, polyfit(t, values, 1))).ravel()
    products = curves @ curves.T
    sizes = np.sqrt(np.diag(products))
    close = np.abs(model.directions @ model.directions.T) > _CLOSE
    return (close & (products < _OPPOSED * np.outer(sizes, sizes))).any(axis=1)
