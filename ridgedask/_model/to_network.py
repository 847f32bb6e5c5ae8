"""From a model and its verdict to the network with a given activation, and the verdict on that."""

from typing import Any

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._model.activations import LEAKY, Activation, activation_from
from ridgedask._model.layer import Layer
from ridgedask._model.network import RecoveredNetwork
from ridgedask._model.neurons import Neurons, leverage, normalised
from ridgedask._model.signs import MARGIN, leak, oriented
from ridgedask._model.verdict import Verdict

# Weights that may be off by more than this share are not called recovered.
_DETERMINED = 0.05
# The splines' own approximation error, as a share of a profile's nonlinear part, stays below this.
_SPLINE_ERROR = 1e-7
# However noisy a profile is, a neuron that misses this share of its nonlinear part does not fit.
_WORST_FIT = 0.1
_ROUNDING = 1e-14


def _size(linear: Array, skip: Array | None) -> str:
    length = np.linalg.norm(linear)
    if skip is not None:
        factor = np.vdot(linear, skip) / np.vdot(skip, skip)
        if np.linalg.norm(linear - factor * skip) < _DETERMINED * length:
            return f"of about {factor:.3g} times the identity"
    return f"of length {length:.2g}"


def _doubts(fits: Array, misfit: Array, errors: Array, n_open: int) -> list[str]:
    m, doubts = len(fits), []
    if not fits.all():
        worst = int(np.argmax(np.where(fits, 0, misfit)))
        doubts.append(
            f"{np.sum(~fits)} of {m} profiles are no arcs of this activation (neuron {worst} "
            f"misses by {misfit[worst]:.1e} of its nonlinear part). The activation may be "
            "another, several neurons may share a direction, or noise may blur a weak ridge."
        )
    elif (vague := errors > _DETERMINED).any():
        doubts.append(
            f"The profiles do not determine {vague.sum()} of {m} neurons to within {_DETERMINED} "
            f"(largest error estimate {errors.max():.2g}). Less noise would help, or a larger "
            "domain, which shows more of the activation."
        )
    elif n_open == m:
        doubts.append(
            "Weights and biases are known only up to each neuron's sign: turning a neuron round "
            "changes the linear term alone, and no choice of signs was found that cancels it."
        )
    if 0 < n_open < m:
        doubts.append(
            f"The signs of {n_open} of {m} neurons are open: turning one of them round changes "
            "the linear term by too little to tell from its errors."
        )
    return doubts


def _judged(
    layer: Layer, g: Activation, skip: Array | None, verdict: Verdict
) -> tuple[Layer, Array, Array, list[str], float]:
    """The neurons, their misfits and errors, the doubts, and the error of the linear term."""
    neurons = Neurons.of(layer, g)
    bends, residuals, turns = neurons.bends, neurons.residuals, verdict.direction_errors
    # The verdict's misfit is that of one output. A wrong direction bends its profile too.
    measured = max(verdict.misfit, verdict.noise, _ROUNDING * bends.max()) * layer.n_outputs**0.5
    expected = measured + (_SPLINE_ERROR + np.minimum(turns, 1)) * bends
    fits = residuals <= np.minimum(MARGIN * expected, _WORST_FIT * bends)
    # Errors that a neuron can mimic leave no residual, so a lucky fit does not count as exact.
    blurs = np.maximum(residuals, max(np.median(residuals), measured / len(layer) ** 0.5))
    errors = blurs * leverage(neurons.layer) + turns
    halves = np.diff(layer.supports)[:, 0] / 2
    found, n_open = oriented(
        normalised(neurons.layer), skip, errors, float(np.hypot.reduce(blurs / halves))
    )
    misfit = residuals / np.maximum(bends, 1e-300)
    blur = float(np.hypot.reduce((expected + blurs) / halves))
    return found, misfit, errors, _doubts(fits, misfit, errors, n_open), blur


def to_network(
    layer: Layer, activation: Any, verdict: Verdict, link: str = "identity"
) -> RecoveredNetwork:
    """The network that comes closest to ``layer``. Without an activation it has the layer's own."""
    skip = np.eye(layer.dim) if layer.n_outputs == layer.dim > 1 else None  # what one would add
    if activation is None and (activation := layer.curves.name) is None:
        raise UsageError(
            "No activation was detected, so the profiles are splines. To fit neurons to them, name "
            'an activation, as in to_network("tanh") or --activation tanh.'
        )
    slope = leak(layer, skip) if isinstance(activation, str) and activation == LEAKY else None
    g = activation_from(activation, slope)
    misfit = errors = np.empty(0)
    doubts, blur = ["There are no ridges, and so no neurons."], 0.0
    if len(layer):
        with np.errstate(all="ignore"):  # a wrong activation's arcs may be flat, or overflow
            layer, misfit, errors, doubts, blur = _judged(layer, g, skip, verdict)
    if not verdict.verified:
        doubts.insert(0, f"The ridges are not verified: {verdict.reason}")
    findings = doubts.copy() or [
        f"Every neuron fits its profile (largest misfit {misfit.max():.1e})."
    ]
    if np.hypot.reduce((linear := layer.affine[:-1].T).ravel()) > MARGIN * blur:
        findings.append(
            f"A linear term {_size(linear, skip)} is left beside the neurons; it is in .linear, "
            "and part of the predictions."
        )
    return RecoveredNetwork.of(
        layer,
        activation=g.name or activation,
        misfit=misfit,
        error_estimates=errors,
        verified=not doubts,
        reason=" ".join(findings),
        slope=slope,
        link=link,
    )
