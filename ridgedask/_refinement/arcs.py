"""Choose the activation and each neuron's arc of it again, where noise had left them to a guess.

What a layer leaves of f, seen along one neuron's outer weights and against its argument, is what
that neuron's curve lacks. The other neurons only add noise to it.
"""

from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from ridgedask._linalg import Array, rms
from ridgedask._model.activations import DETECTED, Activation
from ridgedask._model.layer import Layer
from ridgedask._model.neuron_fit import Samples, fit_neurons
from ridgedask._refinement.data import Data

_JUDGES, _BINS, _SHARE = 48, 48, 256
_WIDER = 1.3  # the bins' law, against that of a neuron's argument, so that they show its tails
_SIMPLER = 1.1  # any sharp activation rivals a ReLU, which wins unless it is so much worse


def _binned(x: Array, residual: Array, layer: Layer) -> Array:
    """(3, m·bins) sums of the squared gates, times 1, the argument, and what the curve lacks."""
    m, spreads = len(layer), _WIDER * np.linalg.norm(layer.inner[0, :, :-1], axis=1)
    readers, sums = layer.outer.T / np.vecdot(layer.outer, layer.outer), np.zeros((3, m * _BINS))
    for rows in layer.passes(len(x)):
        t = x[rows] @ layer.inner[0].T
        gates = x[rows] @ layer.inner[1].T if layer.gated else np.ones_like(t)
        places = ndtr((t - layer.inner[0, :, -1]) / spreads) * _BINS
        bins = (places.astype(int).clip(0, _BINS - 1) + _BINS * np.arange(m)).ravel()
        for total, table in zip(sums, (gates, gates * t, residual[rows] @ readers), strict=True):
            total += np.bincount(bins, (gates * table).ravel(), len(total))
    return sums


def with_new_arcs(data: Data, layer: Layer) -> Layer:
    """``layer`` acts on the data's inputs, which have unit variance."""
    crew, m, sent = data.crew, len(layer), data.crew.send(layer)
    parts = zip(data.x, data.residual(layer).parts, strict=True)
    (sums,) = crew.get(crew.total([crew.do(_binned, x, part, sent) for x, part in parts]))
    weights, t, lacking = sums.reshape(3, m, _BINS)
    biases, spreads = (
        layer.inner[0, :, -1:],
        np.linalg.norm(layer.inner[0, :, :-1], axis=1)[:, None],
    )
    middles = biases + _WIDER * spreads * ndtri((np.arange(_BINS) + 0.5) / _BINS)
    t, lacking = np.where(weights, t / (weights + 1e-300), middles), lacking / (weights + 1e-300)
    values = (layer.curves(t) + lacking)[..., None]
    samples = Samples(((t - biases) / spreads)[..., None], values, 0, 2 - layer.gated)
    old, sizes = (rms(samples.without_free(a), axis=(1, 2)) for a in (lacking[..., None], values))
    judges = samples[np.argsort(old / sizes)[:_JUDGES]]

    def misfit(g: Activation) -> float:
        return float(np.mean(np.log(fit_neurons(g, judges).misfit / _SIMPLER ** (g.degree == 1))))

    with np.errstate(all="ignore"):  # a wrong activation's arcs may be flat, or overflow
        g = min(DETECTED, key=misfit)
        shares = (samples[top : top + _SHARE] for top in range(0, m, _SHARE))
        fits = crew.get(*(crew.do(partial(fit_neurons, g), share) for share in shares))
    arcs, gains = (np.vstack(a) for a in zip(*((f.inner, f.linear) for f in fits), strict=True))
    inner = layer.inner.copy()
    inner[0] = np.column_stack([inner[0, :, :-1] * arcs[:, :1] / spreads, arcs[:, 1]])
    return Layer.of(inner, gains * layer.outer, g)
