"""Networks as users have them: trained, in single precision, or noisy."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

Function = Callable[[np.ndarray], np.ndarray]


def in_float32(network: Any) -> Any:
    arrays = {name: a for name, a in vars(network).items() if isinstance(a, np.ndarray)}
    return replace(network, **{name: a.astype("f4") for name, a in arrays.items()})


def with_noise(f: Function, deviation: float, seed: int = 0) -> Function:
    """Gaussian noise that depends on the batch alone, not on the order of the calls."""

    def noisy(x: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([seed, int(x.view(np.uint64).sum(dtype=np.uint64))])
        values = f(x)
        return values + deviation * rng.standard_normal(values.shape)

    return noisy


def trained(
    load: Any, hidden: int, activation: str, seed: int = 0, kind: Any = MLPRegressor, **more: Any
) -> Any:
    """scikit-learn's defaults on one of its data sets, standardised."""
    x, y = load(return_X_y=True)
    model = kind(hidden_layer_sizes=(hidden,), activation=activation, random_state=seed, **more)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(StandardScaler().fit_transform(x), y)
