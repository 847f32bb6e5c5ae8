"""Gaussian mixtures, and the choice of a density that describes the samples."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from ridgedask._linalg import Array
from ridgedask._methods.fit.densities import Density, UniformBall, UniformBox, Weight

_MAX_COMPONENTS = 6
_ROWS_PER_PARAMETER = 5
# No component gets narrower than this share of the data's variance: one would otherwise shrink
# onto repeated values, at infinite likelihood.
_VARIANCE_FLOOR = 1e-3
_EM_STEPS = 40
_EM_GAIN = 1e-3  # in log likelihood for each row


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
