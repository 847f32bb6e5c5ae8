"""The scalar functions of uqtestfuns with their inputs' distributions, and peers for them."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import uqtestfuns
from scipy.linalg import LinAlgError, cho_solve, cholesky, lapack
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from workflows.baseline import Array

_QUANTILES = np.array([0.001, 0.999])
_DIMS = range(3, 21)
_CHOSEN_DIM = 6  # for a function that takes any number of inputs
_RESTARTS = 2
_MOST_TERMS, _HIGHEST_DEGREE, _HYPERBOLIC = 1500, 12, 0.75
Predictor = Callable[[Array], Array]  # of levels within the unit cube


@dataclass(frozen=True)
class Simulator:
    f: Any

    @classmethod
    def named(cls, name: str) -> Self:
        try:
            return cls(uqtestfuns.create(name))
        except (TypeError, ValueError):
            return cls(uqtestfuns.create(name, input_dimension=_CHOSEN_DIM))

    @property
    def distributions(self) -> list[Any]:
        return [
            SimpleNamespace(ppf=lambda u, m=m: m.icdf(np.atleast_1d(u)).reshape(np.shape(u)))
            for m in self.f.prob_input.marginals
        ]

    @property
    def dim(self) -> int:
        return len(self.distributions)

    @property
    def bounds(self) -> Array:
        """(2, d)"""
        return self.at(np.outer(_QUANTILES, np.ones(self.dim)))

    def at(self, u: Array) -> Array:
        """The points for those of the unit cube."""
        return np.column_stack([d.ppf(v) for d, v in zip(self.distributions, u.T, strict=True)])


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
    """For the kernel constant · Matérn 5/2 + white: the same likelihood and gradient, without the
    n × n matrix that scikit-learn builds for each length."""

    def log_marginal_likelihood(self, theta=None, eval_gradient=False, clone_kernel=True):
        if not eval_gradient:
            return super().log_marginal_likelihood(theta, False, clone_kernel)
        (size, *lengths, white), y = np.exp(theta), self.y_train_
        x = (self.X_train_ - self.X_train_.mean(axis=0)) / lengths
        decay = size * np.exp(-(r := 5**0.5 * cdist(x, x)))
        smooth = (1 + r + r**2 / 3) * decay
        try:
            factor = cholesky(smooth + (white + self.alpha) * np.eye(len(x)), lower=True)
        except LinAlgError:
            return -np.inf, np.zeros_like(theta)
        weights, lower = cho_solve((factor, True), y), lapack.dpotri(factor, lower=True)[0]
        value = -(y @ weights + len(y) * np.log(2 * np.pi)) / 2 - np.log(np.diag(factor)).sum()
        pull = np.outer(weights, weights) - lower - np.tril(lower, -1).T
        by_white = white * np.trace(pull) / 2
        by_size, pull = np.vdot(pull, smooth) / 2, pull * 5 / 3 * (1 + r) * decay
        by_lengths = pull.sum(axis=0) @ x**2 - np.sum(x * (pull @ x), axis=0)
        return value, np.array([by_size, *by_lengths, by_white])


def matern(simulator: Simulator, u: Array, logarithms: bool = False) -> Iterator[Predictor]:
    """With a length for each input. It may take the logarithms of all that is positive."""
    x = simulator.at(u)
    y = simulator.f(x)
    positive = logarithms & (simulator.at(np.full((1, simulator.dim), 1e-9))[0] > 0)
    logged = logarithms and y.min() > 0

    def taken(x: Array) -> Array:
        return np.where(positive, np.log(np.where(positive, x, 1)), x)

    def scaled(x: Array) -> Array:
        return (taken(x) - t.mean(axis=0)) / np.ptp(t, axis=0)

    t, lengths = taken(x), Matern(np.ones(simulator.dim), (1e-2, 1e3), nu=2.5)
    kernel = ConstantKernel(1.0, (1e-3, 1e5)) * lengths + WhiteKernel(1e-4, (1e-10, 1.0))
    process = LeanProcess(kernel, normalize_y=True, n_restarts_optimizer=_RESTARTS, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a length at its bound
        process.fit(scaled(x), np.log(y) if logged else y)
    yield lambda v: (np.exp if logged else np.asarray)(process.predict(scaled(simulator.at(v))))


def chaos(simulator: Simulator, u: Array) -> Iterator[Predictor]:
    """OpenTURNS's sparse expansions by LARS, one for each even degree: of Legendre's polynomials in
    the uniform inputs, and of Hermite's in the normal scores of the others."""
    import openturns as ot

    flat = np.array([m.distribution == "uniform" for m in simulator.f.prob_input.marginals])
    order = ot.HyperbolicAnisotropicEnumerateFunction(simulator.dim, _HYPERBOLIC)
    families = [ot.LegendreFactory() if uniform else ot.HermiteFactory() for uniform in flat]
    basis, y = ot.OrthogonalProductPolynomialFactory(families, order), simulator.f(simulator.at(u))
    sparse = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())

    def standard(v: Array) -> Array:
        return np.where(flat, 2 * v - 1, ndtri(v))

    for degree in range(2, _HIGHEST_DEGREE + 1, 2):
        if (size := order.getBasisSizeFromTotalDegree(degree)) > _MOST_TERMS:
            return
        terms, strategy = ot.FixedStrategy(basis, size), ot.LeastSquaresStrategy(sparse)
        fit = ot.FunctionalChaosAlgorithm(
            standard(u), y[:, None], basis.getMeasure(), terms, strategy
        )
        fit.run()
        yield lambda v, model=fit.getResult().getMetaModel(): np.ravel(model(standard(v)))  # noqa: B008
