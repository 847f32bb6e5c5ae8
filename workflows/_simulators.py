"""The scalar functions of uqtestfuns on boxes, and the Gaussian process that they are tried on."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import uqtestfuns
from scipy.linalg import LinAlgError, cho_solve, cholesky, lapack
from scipy.spatial.distance import cdist
from scipy.stats import qmc
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from workflows.baseline import Array

_QUANTILES = np.array([0.001, 0.999])
_DIMS = range(3, 21)
_CHOSEN_DIM = 6  # for a function that takes any number of inputs
_RESTARTS = 4
_TIMED_RUNS = 200  # up to which the baseline's time is compared, and so is scikit-learn's own


@dataclass(frozen=True)
class Simulator:
    f: Any
    bounds: Array  # (2, d)

    @classmethod
    def named(cls, name: str) -> Self:
        try:
            f = uqtestfuns.create(name)
        except (TypeError, ValueError):
            f = uqtestfuns.create(name, input_dimension=_CHOSEN_DIM)
        return cls(f, np.transpose([m.icdf(_QUANTILES) for m in f.prob_input.marginals]))

    @property
    def dim(self) -> int:
        return self.bounds.shape[1]

    def at(self, u: Array) -> Array:
        """The points of the box for those of the unit cube."""
        return self.bounds[0] + u * np.ptp(self.bounds, axis=0)


def halves() -> dict[str, str]:
    """Every function with 3 to 20 inputs that varies, and its half. In alphabetical order they go
    to the two in turn."""
    names = []
    for name in sorted(uqtestfuns.list_functions(tabulate=False), key=str.lower):
        simulator = Simulator.named(name)
        if simulator.dim in _DIMS:
            y = simulator.f(simulator.at(np.random.default_rng(0).random((20, simulator.dim))))
            if y.ndim == 1 and np.ptp(y) > 0:
                names.append(name)
    return {name: ("development", "held out")[i % 2] for i, name in enumerate(names)}


class LeanProcess(GaussianProcessRegressor):
    """For the kernel constant · RBF + white: the same likelihood and gradient, without the n × n
    matrix that scikit-learn builds for each length."""

    def log_marginal_likelihood(self, theta=None, eval_gradient=False, clone_kernel=True):
        if not eval_gradient:
            return super().log_marginal_likelihood(theta, False, clone_kernel)
        (size, *lengths, white), y = np.exp(theta), self.y_train_
        x = (self.X_train_ - self.X_train_.mean(axis=0)) / lengths
        smooth = size * np.exp(-cdist(x, x, "sqeuclidean") / 2)
        try:
            factor = cholesky(smooth + (white + self.alpha) * np.eye(len(x)), lower=True)
        except LinAlgError:
            return -np.inf, np.zeros_like(theta)
        weights, lower = cho_solve((factor, True), y), lapack.dpotri(factor, lower=True)[0]
        value = -(y @ weights + len(y) * np.log(2 * np.pi)) / 2 - np.log(np.diag(factor)).sum()
        pull = np.outer(weights, weights) - lower - np.tril(lower, -1).T
        by_white = white * np.trace(pull) / 2
        pull *= smooth
        by_lengths = pull.sum(axis=0) @ x**2 - np.sum(x * (pull @ x), axis=0)
        return value, np.array([pull.sum() / 2, *by_lengths, by_white])


def plain_process(simulator: Simulator, budget: int, seed: int) -> GaussianProcessRegressor:
    """On the unit cube, with a length for each input, from a Latin hypercube."""
    u = qmc.LatinHypercube(simulator.dim, seed=seed).random(budget)
    lengths = RBF(np.ones(simulator.dim), (1e-2, 1e3))
    kernel = ConstantKernel(1.0, (1e-3, 1e5)) * lengths + WhiteKernel(1e-4, (1e-10, 1.0))
    kind = GaussianProcessRegressor if budget <= _TIMED_RUNS else LeanProcess
    process = kind(kernel, normalize_y=True, n_restarts_optimizer=_RESTARTS, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a length at its bound
        return process.fit(u, simulator.f(simulator.at(u)))
