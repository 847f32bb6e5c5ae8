"""From directions and profiles to the weights of f(x) = offset + Σ outerᵢ g(wᵢ·x + bᵢ)."""

import io
import os
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ridgedask._errors import RidgeDaskError, UsageError
from ridgedask._linalg import Array
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.links import through
from ridgedask._model.network_fit import AFFINE, NODES, Activation, rms, without
from ridgedask._model.network_layer import Layer, fit_layer
from ridgedask._model.network_leak import LEAKY, leak, leaky_relu
from ridgedask._model.network_onnx import serialize
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict

# Entries of the (points, m) table of hidden values that one pass of `predict` holds.
_BATCH_ENTRIES = 2**22
# Weights that may be off by more than this share are not called recovered.
_DETERMINED = 0.05
# A callable that bends less than this, against its size, is affine up to its rounding.
_STRAIGHT = 1e-6
_NAMES = ", ".join([*ACTIVATIONS, LEAKY])


@dataclass(frozen=True, eq=False, repr=False)
class RecoveredNetwork:
    """f(x) = offset + linear·x + outer·g(weights x + biases). Row i belongs to direction i.

    In a gated block, each hidden value is multiplied by (multipliers x + multiplier_biases).
    """

    weights: Array  # (m, dim)
    biases: Array  # (m,)
    outer: Array  # (m,), or (m, p) for several outputs
    offset: Any  # a float, or (p,)
    linear: Array  # (dim,) or (p, dim): a skip connection, or else zero but for the errors
    activation: str | Activation
    misfit: Array  # (m,) RMS of profile − neuron, as a share of the profile's nonlinear part
    error_estimates: Array  # (m,) relative for weights and outer weights, absolute for biases
    verified: bool
    reason: str
    multipliers: Array | None = None  # (m, dim) unit rows; None unless gated
    multiplier_biases: Array | None = None  # (m,)
    slope: float | None = None  # of a leaky ReLU below 0
    link: str = "identity"  # or "softmax" or "logistic", which turns the sum into probabilities

    def predict(self, x: ArrayLike) -> Array:
        """(n, dim) -> (n,), or (n, p)"""
        try:
            points = np.asarray(x, dtype=float)
        except (TypeError, ValueError) as error:
            raise UsageError(f"x must be an array of numbers: {error}") from error
        dim = self.weights.shape[1]
        if points.ndim != 2 or points.shape[1] != dim:
            raise UsageError(f"x must have shape (n, {dim}), not {points.shape}.")
        g, y = _function(self.activation, self.slope), self.offset + points @ self.linear.T
        batch = _BATCH_ENTRIES // max(1, len(self.outer))
        for start in range(0, len(points), batch):
            rows = slice(start, start + batch)
            hidden = g(points[rows] @ self.weights.T + self.biases)
            if self.multipliers is not None:
                hidden = hidden * (points[rows] @ self.multipliers.T + self.multiplier_biases)
            y[rows] += hidden @ self.outer
        return through(self.link, y)

    def save(self, path: str | os.PathLike[str], dtype: DTypeLike = "float64") -> None:
        """Write a NumPy archive or an ONNX model, as ``path`` ends in .npz or .onnx."""
        path = Path(path).expanduser()
        if dtype not in ("float32", "float64", np.float32, np.float64):
            raise UsageError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
        if path.suffix.lower() == ".npz":
            content = self._archive(np.dtype(dtype))
        elif path.suffix.lower() != ".onnx":
            raise UsageError(f"The file's name must end in .npz or .onnx, unlike {path.name!r}.")
        elif isinstance(self.activation, str):
            content = serialize(self, np.dtype(dtype))
        else:
            raise UsageError(
                "ONNX cannot hold a Python function. Save as .npz, or name the activation: "
                f"{_NAMES}."
            )
        try:
            path.write_bytes(content)
        except OSError as error:
            raise RidgeDaskError(f"Cannot write {path}: {error.strerror}.") from error

    def _archive(self, dtype: np.dtype) -> bytes:
        numbers = ["weights", "biases", "outer", "offset", "linear", "misfit", "error_estimates"]
        if self.multipliers is not None:
            numbers += ["multipliers", "multiplier_biases"]
        numbers += ["slope"] * (self.slope is not None)
        fields = {name: np.asarray(getattr(self, name), dtype) for name in numbers}
        fields |= {
            "activation": np.array(self.activation if isinstance(self.activation, str) else ""),
            "link": np.array(self.link),
            "verified": np.array(self.verified),
            "reason": np.array(self.reason),
        }
        buffer = io.BytesIO()
        np.savez(buffer, **fields)  # type: ignore[arg-type]
        return buffer.getvalue()

    def __repr__(self) -> str:
        m, dim = self.weights.shape
        state = "verified" if self.verified else "not verified"
        outputs = f" with {len(self.linear)} outputs" if self.linear.ndim == 2 else ""
        return f"<RecoveredNetwork: {m} neurons on {dim} inputs{outputs}, {state}. {self.reason}>"


def to_network(
    model: RidgeSum, activation: str | Activation, verdict: Verdict, link: str = "identity"
) -> RecoveredNetwork:
    """The network with this activation that comes closest to ``model``."""
    slope = leak(model) if isinstance(activation, str) and activation == LEAKY else None
    with np.errstate(all="ignore"):  # starts stray into overflow and flat arcs, and are dropped
        layer = fit_layer(model, _checked(activation, slope), activation, verdict)
    doubts = _doubts(layer, verdict)
    findings = doubts or [
        f"Every neuron fits its profile (largest misfit {layer.misfit.max(initial=0):.1e})."
    ]
    if layer.skips:
        findings.append(
            f"A linear term {_size(layer.linear)} is left beside the neurons; it is in .linear, "
            "and part of the predictions."
        )
    return RecoveredNetwork(
        layer.weights,
        layer.biases,
        layer.outer,
        layer.offset,
        layer.linear,
        activation,
        layer.misfit,
        layer.error_estimates,
        verified=not doubts,
        reason=" ".join(findings),
        multipliers=copy(model.multipliers),
        multiplier_biases=copy(model.multiplier_biases),
        slope=slope,
        link=link,
    )


def _size(linear: Array) -> str:
    length = np.linalg.norm(linear)
    if linear.ndim == 2 and len(linear) == linear.shape[1]:
        factor = np.trace(linear) / len(linear)
        if np.linalg.norm(linear - factor * np.eye(len(linear))) < _DETERMINED * length:
            return f"of about {factor:.3g} times the identity"
    return f"of length {length:.2g}"


def _doubts(layer: Layer, verdict: Verdict) -> list[str]:
    m = len(layer.outer)
    doubts = [] if verdict.verified else [f"The ridges are not verified: {verdict.reason}"]
    if not m:
        return [*doubts, "There are no ridges, and so no neurons."]
    if not layer.fits.all():
        worst = int(np.argmax(np.where(layer.fits, 0, layer.misfit)))
        doubts.append(
            f"{np.sum(~layer.fits)} of {m} profiles are no arcs of this activation (neuron {worst} "
            f"misses by {layer.misfit[worst]:.1e} of its nonlinear part). The activation may be "
            "another, several neurons may share a direction, or noise may blur a weak ridge."
        )
    elif (vague := layer.error_estimates > _DETERMINED).any():
        doubts.append(
            f"The profiles do not determine {vague.sum()} of {m} neurons to within {_DETERMINED} "
            f"(largest error estimate {layer.error_estimates.max():.2g}). Less noise would help, "
            "or a larger domain, which shows more of the activation."
        )
    elif layer.open_signs == m:
        doubts.append(
            "Weights and biases are known only up to each neuron's sign: turning a neuron round "
            "changes the linear term alone, and no choice of signs was found that cancels it."
        )
    if 0 < layer.open_signs < m:
        doubts.append(
            f"The signs of {layer.open_signs} of {m} neurons are open: turning one of them round "
            "changes the linear term by too little to tell from its errors."
        )
    return doubts


def _function(activation: str | Activation, slope: float | None) -> Activation:
    if slope is not None:
        return partial(leaky_relu, slope)
    if callable(activation):
        return partial(_elementwise, activation)
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise UsageError(f"activation must be a function or one of {_NAMES}, not {activation!r}.")
    return ACTIVATIONS[activation][0]


def _elementwise(activation: Activation, u: Array) -> Array:
    try:
        return np.asarray(activation(u.flatten()), dtype=float).reshape(u.shape)
    except Exception as error:
        raise UsageError(
            "The activation must map a NumPy array to one of the same shape, entry by entry, but "
            f"that raised {type(error).__name__}: {error}"
        ) from error


def _checked(activation: str | Activation, slope: float | None) -> Activation:
    g = _function(activation, slope)
    values = g(4 * NODES)
    if not rms(without(AFFINE, values)) > _STRAIGHT * rms(values):
        raise UsageError("The activation must be finite and nonlinear between -4 and 4.")
    return g
