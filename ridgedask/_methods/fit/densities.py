"""The density p of the samples, as the base of the test functions (FVD Remark 4(ii)).

Test functions are φ = ψ·q·p. The window q falls to zero, with its slope, at the edge of p's
support, so that integration by parts leaves no boundary term. A density is thus known through q
and the derivatives of log(q·p). All are functions of the white coordinates z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Protocol, Self

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from ridgedask._errors import UsageError
from ridgedask._linalg import Array

# In deviations of the inputs. Second differences of a log density are then good to about 1e-7.
_STEP = 1e-3
_MAX_COMPONENTS = 6
_ROWS_PER_PARAMETER = 5
# No component gets narrower than this share of the data's variance: one would otherwise shrink
# onto repeated values, at infinite likelihood.
_VARIANCE_FLOOR = 1e-3
_EM_STEPS = 40
_EM_GAIN = 1e-3  # in log likelihood for each row


@dataclass(frozen=True)
class Weight:
    """What the test functions need of q·p, at some rows."""

    window: Array  # (n,) q
    score: Array  # (n, k) first derivatives of log(q·p) along the rows of a basis
    curvature: Array | float  # (n, k, k) or (k, k) second derivatives; may be 0 unless asked for


class Density(Protocol):
    def weight(self, z: Array, basis: Array, second: bool) -> Weight: ...


def _inverse(slack: Array) -> Array:
    """1/slack inside the support. Outside, the window is zero, and any finite number will do."""
    return 1 / np.where(slack > 0, slack, 1)


@dataclass(frozen=True)
class UniformBall:
    """Uniform on |z| ≤ radius, which is any ellipsoid in x, with q = (1 − |z|²/radius²)²."""

    radius: float

    @classmethod
    def around(cls, z: Array) -> Self:
        return cls(float(np.linalg.norm(z, axis=1).max()))

    def log_volume(self, k: int) -> float:
        return k * np.log(np.sqrt(np.pi) * self.radius) - gammaln(k / 2 + 1)

    def weight(self, z: Array, basis: Array, second: bool) -> Weight:
        slack = self.radius**2 - np.sum(z**2, axis=1)
        pull = -4 * _inverse(slack)[:, None]
        score = pull * (z @ basis.T)
        window = (np.maximum(slack, 0) / self.radius**2) ** 2
        if not second:
            return Weight(window, score, 0.0)
        outer = score[:, :, None] * score[:, None, :]
        return Weight(window, score, pull[:, None] * (basis @ basis.T) - outer / 2)


@dataclass(frozen=True)
class UniformBox:
    """Uniform where every entry of u = z @ matrix + shift is within ±1, with q = Π (1 − uⱼᵖ)².

    The power p grows with the dimension: at p = 2 the window would keep only a share of 0.7ᵈ of
    the rows.
    """

    matrix: Array  # (k, d)
    shift: Array  # (d,)

    @classmethod
    def around(cls, z: Array, colouring: Array) -> Self:
        """The smallest box with sides along the columns of ``z @ colouring`` that vary."""
        x = z @ colouring
        half, middle = np.ptp(x, axis=0) / 2, (x.max(axis=0) + x.min(axis=0)) / 2
        varies = half > 0
        return cls(colouring[:, varies] / half[varies], -middle[varies] / half[varies])

    def log_volume(self) -> float:
        return len(self.matrix) * np.log(2) - np.linalg.slogdet(self.matrix @ self.matrix.T)[1] / 2

    def weight(self, z: Array, basis: Array, second: bool) -> Weight:
        u = np.clip(z @ self.matrix + self.shift, -1, 1)
        half_power = max(1, len(self.shift) // 4)
        power, lower = 2 * half_power, (u * u) ** (half_power - 1)
        slack = 1 - lower * u * u
        inverse, edges = _inverse(slack), basis @ self.matrix
        first = -2 * power * lower * u * inverse
        window = np.prod(slack, axis=1) ** 2
        if not second:
            return Weight(window, first @ edges.T, 0.0)
        bend = -2 * power * (power - 1) * lower * inverse - first**2 / 2
        curvature = np.tensordot(bend, edges.T[:, :, None] * edges.T[:, None, :], axes=1)
        return Weight(window, first @ edges.T, curvature)


@dataclass(frozen=True)
class Supplied:
    """The user's log density of x = center + z @ colouring, by central differences."""

    log_density: Callable[[Array], Array]
    center: Array
    colouring: Array
    box: UniformBox | None = None  # its window, for a density that ends abruptly

    def values(self, z: Array) -> Array:
        try:
            values = np.asarray(self.log_density(self.center + z @ self.colouring), dtype=float)
        except Exception as error:
            raise UsageError(f"density raised {type(error).__name__}: {error}") from error
        if values.size != len(z) or np.isnan(values).any() or (values == np.inf).any():
            raise UsageError(
                f"density must return one log density for each of {len(z)} rows, with -inf "
                f"outside its support and no NaN; it returned {values!r:.80} of shape "
                f"{values.shape}."
            )
        return values.ravel()

    def weight(self, z: Array, basis: Array, second: bool) -> Weight:
        steps, k = _STEP * basis, len(basis)
        curvature = np.zeros((len(z), k, k) if second else (len(z), 1, 1))
        here = self.values(z)
        with np.errstate(invalid="ignore"):  # ∞ − ∞, within a step of the support's edge
            score = np.column_stack([self.values(z + h) - self.values(z - h) for h in steps])
            score /= 2 * _STEP
            for i, j in combinations_with_replacement(range(k if second else 0), 2):
                h, g = steps[i] + steps[j], steps[i] - steps[j]
                across = 2 * here if i == j else self.values(z + g) + self.values(z - g)
                difference = self.values(z + h) + self.values(z - h) - across
                curvature[:, i, j] = curvature[:, j, i] = difference / (2 * _STEP) ** 2
        inside = np.isfinite(score).all(axis=1) & np.isfinite(curvature).all(axis=(1, 2))
        score[~inside] = curvature[~inside] = 0
        edge = Weight(np.ones(len(z)), np.zeros(k), 0.0)
        if self.box is not None:
            edge = self.box.weight(z, basis, second)
        return Weight(inside * edge.window, score + edge.score, curvature + edge.curvature)


@dataclass(frozen=True)
class GaussianMixture:
    shares: Array  # (c,)
    means: Array  # (c, k)
    precisions: Array  # (c, k, k)

    @classmethod
    def standard(cls, k: int) -> Self:
        return cls(np.ones(1), np.zeros((1, k)), np.eye(k)[None])

    @classmethod
    def from_memberships(cls, z: Array, memberships: Array) -> Self:
        """The M step. ``memberships`` (c, n) says how much each row belongs to each component."""
        counts = memberships.sum(axis=1) + np.finfo(float).eps
        means = memberships @ z / counts[:, None]
        centred = z - means[:, None]
        scatter = (memberships[..., None] * centred).transpose(0, 2, 1) @ centred
        covariances = scatter / counts[:, None, None] + _VARIANCE_FLOOR * np.eye(z.shape[1])
        return cls(counts / len(z), means, np.linalg.inv(covariances))

    def parts(self, z: Array) -> tuple[Array, Array]:
        """Each component's weighted log density (c, n), and its gradient (c, n, k)."""
        centred = z - self.means[:, None]
        scores = -centred @ self.precisions
        heights = np.log(self.shares) + np.linalg.slogdet(self.precisions / (2 * np.pi))[1] / 2
        return heights[:, None] + np.einsum("cnk,cnk->cn", scores, centred) / 2, scores

    def weight(self, z: Array, basis: Array, second: bool) -> Weight:
        if len(self.shares) == 1:
            pull = basis @ self.precisions[0]
            return Weight(np.ones(len(z)), (self.means - z) @ pull.T, -pull @ basis.T)
        logs, scores = self.parts(z)
        memberships, scores = softmax(logs, axis=0), scores @ basis.T
        score = np.einsum("cn,cnk->nk", memberships, scores)
        if not second:
            return Weight(np.ones(len(z)), score, 0.0)
        spread = (scores - score).transpose(1, 0, 2)
        curvature = (memberships.T[..., None] * spread).transpose(0, 2, 1) @ spread
        curvature -= np.tensordot(memberships.T, basis @ self.precisions @ basis.T, axes=1)
        return Weight(np.ones(len(z)), score, curvature)


def _mixture(
    z: Array, n_components: int, rng: np.random.Generator
) -> tuple[GaussianMixture, float]:
    """Expectation maximisation, and the mean log likelihood that it reaches.

    It starts from slabs across the best of a few axes. Those of extreme kurtosis are among them,
    because after whitening no distance tells clusters apart.
    """
    kurtosis_axes = np.linalg.eigh((z.T * np.sum(z**2, axis=1)) @ z)[1].T[[0, -1]]
    axes = np.vstack([kurtosis_axes, rng.standard_normal((2, z.shape[1]))])
    slabs = np.argsort(np.argsort(axes @ z.T, axis=1), axis=1) * n_components // len(z)
    cuts = (GaussianMixture.from_memberships(z, np.eye(n_components)[:, cut]) for cut in slabs)
    mixture = max(cuts, key=lambda cut: logsumexp(cut.parts(z)[0], axis=0).sum())
    likelihood = -np.inf
    for _ in range(_EM_STEPS):
        logs = mixture.parts(z)[0]
        before, likelihood = likelihood, float(logsumexp(logs, axis=0).mean())
        if likelihood - before < _EM_GAIN:
            break
        mixture = GaussianMixture.from_memberships(z, softmax(logs, axis=0))
    return mixture, likelihood


def estimate_density(z: Array, colouring: Array, rng: np.random.Generator) -> Density:
    """A Gaussian, a mixture of them, a ball or a box: the best by Schwarz's criterion."""
    n, k = z.shape
    price, each = np.log(n) / (2 * n), k * (k + 3) // 2
    gaussian = GaussianMixture.standard(k)
    ball, box = UniformBall.around(z), UniformBox.around(z, colouring)
    best = float(gaussian.parts(z)[0].mean()) - price * each
    candidates: list[tuple[float, Density]] = [
        (best, gaussian),
        (-ball.log_volume(k) - price * (each + 1), ball),
        (-box.log_volume() - price * 2 * k, box),
    ]
    for count in range(2, min(_MAX_COMPONENTS, n // (_ROWS_PER_PARAMETER * each)) + 1):
        mixture, likelihood = _mixture(z, count, rng)
        merit = likelihood - price * (count * (each + 1) - 1)
        if merit < best:
            break
        candidates.append((best := merit, mixture))
    return max(candidates, key=lambda candidate: candidate[0])[1]
