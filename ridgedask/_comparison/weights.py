"""Whether all of f's weights are slightly off, as after quantisation.

There are too many to fit. But such a difference lies along what the reference's own neurons do, far
more than along what strangers would, and is spread over the outputs. A reference with random errors
in its weights shows how much of both to expect, and the size of the errors.
"""

import numpy as np

from ridgedask._comparison.neurons import View
from ridgedask._comparison.port import Finding
from ridgedask._linalg import Array, rms
from ridgedask._model.layer import Layer

_TRIED, _LARGEST = 1e-3, 0.3  # errors, as shares of a row's RMS
_N_NEURONS, _LIKE = 128, 0.3


def _without_affine(x: Array, table: Array) -> Array:
    x = x if len(x) > 2 * x.shape[1] else x[:, -1:]
    return table - x @ np.linalg.lstsq(x, table, 1e-8)[0]


def _affinity(layer: Layer, x: Array, outer: Array, table: Array) -> Array:
    """(2,) how much of the ``table`` changes of the outer and of the inner weights could make."""
    hidden, slopes = (_without_affine(x, a) for a in layer.with_slopes(x))
    hidden, slopes = (a / (np.linalg.norm(a, axis=0) + 1e-300) for a in (hidden, slopes))
    along = np.tile(table @ outer.T, len(layer.inner))
    return np.array([np.mean((hidden.T @ table) ** 2), np.mean(((slopes * along).T @ x) ** 2)])


def _spread(table: Array) -> float:
    """Over how many outputs."""
    gram = table @ table.T if len(table) < table.shape[1] else table.T @ table
    return float(np.trace(gram) ** 2 / np.vdot(gram, gram))


def slightly_off(view: View, rng: np.random.Generator) -> Finding | None:
    layer, x = view.port.layer, view.x

    def shaken(rows: Array) -> Array:
        errors = rng.standard_normal(rows.shape, "f4")
        errors *= _TRIED * rms(rows, axis=-1)[..., None]
        return rows + errors

    port = view.port.with_layer(inner=shaken(layer.inner), outer=shaken(layer.outer))
    expected, seen = view.left_by(port) - view.lacking, view.lacking
    if (size := _TRIED * float(rms(seen) / rms(expected))) > _LARGEST:
        return None
    some = np.argsort(-rms(view.hidden, axis=0) * rms(view.outer, axis=1))[:_N_NEURONS]
    own, outer = layer[some], view.outer[some]
    order = np.append(rng.permutation(layer.dim), -1)
    strangers = Layer.of(own.inner[..., order], own.outer, own.curves)
    traits = []
    for table in (_without_affine(x, seen), _without_affine(x, expected)):
        ratios = _affinity(own, x, outer, table) / _affinity(strangers, x, outer, table)
        traits.append([np.log(ratios).max(), _spread(table)])
    if np.any(np.array(traits[0]) < _LIKE * np.array(traits[1])):
        return None
    sentence = (
        f"All of f's weights are off by about {size:.1e} of their size, as after quantisation."
    )
    return Finding("weights", sentence)
