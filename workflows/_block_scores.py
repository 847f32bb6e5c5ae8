"""How close a recovered block is to the true one."""

import numpy as np
from scipy.optimize import linear_sum_assignment

import ridgedask
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import distance_up_to_sign, unit_rows
from workflows._blocks import Block
from workflows._common import Row

_FAR_POINTS = 1000


def _lengths(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=1)


def _worst(errors: Array) -> float:
    return float(errors.max()) if len(errors) else np.inf


def quantiles(errors: Array) -> Row:
    median, high = np.quantile(errors, [0.5, 0.99], method="higher")
    return {"median": float(median), "percentile_99": float(high)}


def score(block: Block, result: ridgedask.Result, radius: float | None = None) -> Row:
    """``worst_error`` and ``within_1e-3`` count a lost neuron; the others are of those found.
    With the ``radius`` of the run, `to_network` is scored too."""
    block = block.as_seen()
    sides = [(block.weights, result.directions), (block.outer, result.outer)]
    if block.multipliers is not None and result.multipliers is not None:
        sides.append((block.multipliers, result.multipliers))
    # A neuron with a row of zeros is no part of the function.
    alive = np.flatnonzero(np.all([true.any(axis=1) for true, _ in sides], axis=0))
    sides = [(unit_rows(true[alive]), found) for true, found in sides]
    likeness = sum(np.abs(true @ found.T) for true, found in sides)
    rows, partners = linear_sum_assignment(likeness, maximize=True)
    errors = np.full(len(alive), np.inf)
    same_kind = (block.multipliers is None) == (result.multipliers is None)
    if same_kind:
        distances = [distance_up_to_sign(true[rows], found[partners]) for true, found in sides]
        errors[rows] = np.max(distances, axis=0)
    estimates = np.maximum(result.error_estimates[partners], np.finfo(float).eps)
    scores = {
        "neurons": len(alive),
        "found": len(result.directions),
        "worst_error": _worst(errors),
        **quantiles(errors),
        "within_1e-3": float(np.mean(errors <= 1e-3)),
        "error_over_estimate": _worst(errors[rows] / estimates) if same_kind else np.inf,
        "within_3_estimates": float(np.mean(errors[rows] <= 3 * estimates)),
        "median_caution": float(np.median(estimates / np.maximum(errors[rows], 1e-16))),
        "epsilon": getattr(result.norm_before or result.norm_after, "epsilon", None),
        "verified": result.verified,
        "reason": result.reason,
    }
    if not (radius and same_kind and len(rows)):
        return scores
    return scores | _network_scores(block, result, radius, alive[rows], partners)


def _network_scores(
    block: Block, result: ridgedask.Result, radius: float, rows: Array, partners: Array
) -> Row:
    """The true parameters take the network's free scales. Only a gate's sign is free."""
    network = result.to_network(block.activation)
    weights, biases, outer = block.weights[rows], block.biases[rows], block.outer[rows]
    if block.activation == "relu":
        lengths = _lengths(weights)
        weights, biases = weights / lengths[:, None], biases / lengths
        outer = outer * lengths[:, None]
    # A bias may be zero, so its error is relative to the weights where they are longer.
    bias_errors = np.abs(network.biases[partners] - biases)
    bias_errors /= np.maximum(np.abs(biases), _lengths(weights))
    weight_errors = _lengths(network.weights[partners] - weights) / _lengths(weights)
    if block.multipliers is not None:
        true, found = block.multipliers[rows], network.multipliers[partners]
        lengths = np.copysign(_lengths(true), np.sum(true * found, axis=1))
        outer, constants = outer * lengths[:, None], block.multiplier_biases[rows] / lengths
        weight_errors = np.maximum(weight_errors, _lengths(found - true / lengths[:, None]))
        misses = np.abs(network.multiplier_biases[partners] - constants)
        bias_errors = np.maximum(bias_errors, misses / np.maximum(np.abs(constants), 1))
    x = np.random.default_rng(0).standard_normal((_FAR_POINTS, weights.shape[1]))
    near = radius * np.geomspace(0.1, 2, len(x))[:, None] * unit_rows(x)
    x = 2 * radius * unit_rows(x)
    y, values = block.function()(x), block.function()(near)
    return {
        "weight_error": _worst(weight_errors),
        "bias_error": _worst(bias_errors),
        "outer_error": _worst(_lengths(network.outer[partners] - outer) / _lengths(outer)),
        "far_value_error": float(np.abs(network.predict(x) - y).max() / np.sqrt(np.mean(y**2))),
        "rms_value_error": float(rms(network.predict(near) - values) / rms(values)),
        "network_verified": network.verified,
        "network_reason": network.reason,
    }
