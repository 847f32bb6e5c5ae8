"""Recognise the activation of a layer, and turn its ridges into neurons."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.activations import DETECTED, Activation
from ridgedask._model.layer import Layer
from ridgedask._model.neuron_fit import Fit, Samples, fit_neurons
from ridgedask._model.neurons import Neurons, leverage
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest

# So many of the strongest neurons choose the activation. Its rivals are those within the factor.
_JUDGES, _RIVAL = 5, 2.0
_TIE = 1.05  # which goes to SiLU, the commonest in blocks whose weights are that small
# Only those within this factor of the best after so many steps of their fits take more.
_CONTENDER, _FIRST_STEPS = 10.0, 4
# It may leave this many times the samples' own scatter, and never more than this share of them.
_SCATTERS, _WORST_FIT = 10.0, 0.5
_SHARE = 256  # neurons of one task
# An arc whose scale or bias is less certain than this could be a piece of many activations.
_DETERMINED = 0.05


@dataclass(frozen=True)
class Ridges:
    """Terms before their profiles are known."""

    planes: Array  # (m, K, d) rows that give the samples' y; K is 2 with a gate and else 1
    outer: Array  # (m, p) unit rows
    samples: Samples

    @classmethod
    def of(cls, axes: Array, outer: Array, points: Array, derivatives: Array, order: int) -> Self:
        """From ``derivatives`` (n, m, K) of that order, along ``axes`` (m, K, d), at the points."""
        q, r = np.linalg.qr(axes.mT)
        y = (q.mT.reshape(-1, points.shape[1]) @ points.T).reshape(len(axes), -1, len(points)).mT
        y /= (spread := rms(y, axis=(1, 2))[:, None, None])
        observed = derivatives.transpose(1, 0, 2) @ ((r * spread) ** order).mT
        return cls(q.mT / spread, outer, Samples(y, observed, order, 2 - order))

    @classmethod
    def of_splines(cls, layer: Layer) -> Self:
        ends = np.abs(layer.supports).max(axis=1)
        t = np.linspace(layer.supports[:, 0], layer.supports[:, 1], 129)
        samples = Samples((t / ends).T[..., None], layer.profiles(t).T[..., None], 0, 2)
        return cls((layer.directions / ends[:, None])[:, None], layer.outer_directions, samples)

    def layer(self, g: Activation, fit: Fit) -> Layer:
        def rows(weights: Array) -> Array:
            return np.column_stack([(weights[:, None, :-1] @ self.planes)[:, 0], weights[:, -1]])

        if self.planes.shape[1] == 1:
            return Layer.of(rows(fit.inner)[None], fit.linear * self.outer, g)
        gates = fit.linear + 1e-100  # a neuron that never fires has none
        gains = np.linalg.norm(gates, axis=1, keepdims=True)
        return Layer.of(np.stack([rows(fit.inner), rows(gates / gains)]), gains * self.outer, g)


def _scatter(samples: Samples) -> float:
    """How far samples of one variable are from the line through their neighbours, as a share."""
    if samples.y.shape[2] > 1 or not samples.order:
        return np.inf
    order = samples.y[..., 0].argsort(axis=1)
    t, values = (np.take_along_axis(a[..., 0], order, 1) for a in (samples.y, samples.observed))
    share = (t[:, 1:-1] - t[:, :-2]) / (t[:, 2:] - t[:, :-2] + 1e-30)
    misses = values[:, 1:-1] - (1 - share) * values[:, :-2] - share * values[:, 2:]
    return float(np.max(rms(misses, axis=1) / (values.std(axis=1) + 1e-300)))


def likely_activations(samples: Samples) -> list[Activation]:
    """Those that the strongest neurons allow, best first."""
    strengths = (
        samples.without_free(samples.observed[:, :256]) if samples.order else samples.observed
    )
    judges = samples[np.argsort(-strengths.std(axis=1).sum(axis=1))[:_JUDGES]]

    def misfit(g: Activation, *steps: int) -> float:
        """Any sharp activation rivals a step."""
        return float(np.median(fit_neurons(g, judges, *steps).misfit)) / _RIVAL ** (
            2 * (g.degree == 1)
        )

    # A step has no curvature, and no spline is as sharp.
    misfits = {g: misfit(g, _FIRST_STEPS) for g in DETECTED if g.degree != 1 or samples.order == 1}
    bar = _CONTENDER * min(misfits.values())
    misfits = {g: misfit(g) for g in misfits if misfits[g] <= bar}
    worst = min(_WORST_FIT, _SCATTERS * _scatter(judges), _RIVAL * min(misfits.values()))
    tied = _TIE * min(misfits.values())  # short arcs of many activations fit equally well
    ranks = {g: (max(misfits[g], tied), g.name != "silu") for g in misfits if misfits[g] <= worst}
    return sorted(ranks, key=ranks.__getitem__)[:2]


def _shares(m: int) -> list[slice]:
    return [slice(i[0], i[-1] + 1) for i in np.array_split(np.arange(m), -(-m // _SHARE))]


def _fitted(run: Run, g: Activation, samples: Samples) -> Fit:
    few = samples if g.degree == 1 else samples.thinned()
    fits = run.map(partial(fit_neurons, g), [few[share] for share in _shares(len(few))])
    return Fit(*map(np.concatenate, zip(*(vars(fit).values() for fit in fits), strict=True)))


def rough_layers(run: Run, ridges: Ridges) -> Iterator[tuple[Layer, Array]]:
    """Without their affine terms, the likeliest first. With the share (m,) of its samples that each
    neuron misses, which a wrong direction raises to its own error."""
    with run.stage("profiles"):
        likely, first = likely_activations(ridges.samples), ridges.samples.observed[:, 0].copy()
        if all(g.degree != 1 for g in likely):  # which frees the rest
            ridges = replace(ridges, samples=ridges.samples.thinned())
    for g in likely:
        with run.stage("profiles"):
            name = f"arcs-{g.name}-{digest(ridges.planes)}"
            fit = run.steps.remember(name, Fit, partial(_fitted, run, g, ridges.samples), first)
        yield ridges.layer(g, fit), fit.misfit


def as_neurons(run: Run, layer: Layer, error: float) -> Layer | None:
    """The same function with an activation in place of its splines, if just one fits them to within
    that RMS ``error``. With an infinite one, the likeliest is taken."""
    likely = likely_activations(Ridges.of_splines(layer).samples)
    if not likely or (len(likely) > 1 and error < np.inf):
        return None
    bare = replace(layer, affine=0 * layer.affine)
    parts = run.map(
        partial(Neurons.of, g=likely[0]), [bare[share] for share in _shares(len(layer))]
    )
    neurons = replace(parts[0].layer, affine=layer.affine + sum(p.layer.affine for p in parts))
    for part in parts[1:]:
        neurons = neurons.joined(part.layer)
    judges = parts[0].layer[:_JUDGES]
    if error < np.inf and np.median(leverage(judges)) * error / len(layer) ** 0.5 > _DETERMINED:
        return None
    return neurons
