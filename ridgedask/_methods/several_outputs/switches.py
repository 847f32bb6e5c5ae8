"""Correct the neurons of an exact ReLU block term by term, from queries that are paid for.

Each slope is 0 or 1, so the searches' rough weights give the table C exactly, and row i of C⁺Y is
the term sᵢ⊗wᵢ itself. The lift then gives the aᵢ. Slopes do not show the biases, but with C known
the sketch's base values are linear in them.
"""

import math
from dataclasses import dataclass

import numpy as np

from ridgedask._decomposition.terms import Terms, gram_factor
from ridgedask._linalg import Array, blocked, rms
from ridgedask._linalg.crew import Crew
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.several_outputs.lift import Lift
from ridgedask._methods.sketching import Sketched
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer, with_ones
from ridgedask._runtime.run import Run
from ridgedask._store.matrices import Matrices


@dataclass(frozen=True)
class _Corrected:
    inner: Array
    outer: Array
    errors: Array


def _sides(
    factor: blocked.Factor, on: Array, y: Matrices, points: slice, s: Array, w: Array
) -> Array:
    """(m, k + p) Some points' share of the products of each row of C⁺Y with its own w and s."""
    dual, k = factor.solve(on.T), s.shape[1]
    sides = np.zeros((len(s), k + w.shape[1]))
    for j, slab in enumerate(np.vsplit(y.columns(points), k)):
        rows = dual @ slab.T
        sides[:, j] = np.vecdot(rows, w)
        sides[:, k:] += s[:, j, None] * rows
    return sides


def _biases(crew: Crew, x: Array, values: Array, on: Array, axes: Array, w: Array) -> Array:
    """(m,) from values = (on∘(x·a + b)) W + an affine term."""
    basis, left = np.linalg.qr(with_ones(x))[0], values - (on * (x @ axes.T)) @ w
    bent = on.T - on.T @ basis @ basis.T
    factor = gram_factor(crew, crew.send(w), crew.send(bent), len(w), 1e-13)
    (biases,) = crew.get(crew.do(blocked.Factor.solve, factor, np.vecdot(bent @ left, w)[:, None]))
    return biases[:, 0]


def switched(
    run: Run, found: Sketched, lift: Lift, terms: Terms, kept: Array, rough: Layer
) -> tuple[Layer, Array] | None:
    """Without an affine term, and with the errors (m,) of the directions; None for no ReLU. The
    ``terms`` have weights for the ``kept`` matrices, whose differences cross no kink."""
    if rough.curves.name != "relu":
        return None
    (rows, n), (m, k), sketch = found.y.shape, terms.across.shape, found.sketch
    on = 1.0 * (2 * terms.weights > terms.weights.min(axis=0) + terms.weights.max(axis=0))
    name, flops = "switched", 2.0 * m * math.prod(found.y.shape)

    def compute() -> _Corrected:
        centred = np.zeros((n, m))
        centred[kept] = on - on.mean(axis=0)
        with run.resumable(name, flops, found.y.tag, terms.down) as crew:
            cuts, w = blocked.panels(crew, rows, n), crew.send(terms.down)
            parts = crew.deal(*(centred[columns] for columns in cuts))
            factor = blocked.cholesky(crew, blocked.gram(crew, parts, m), m, 1e-13, "float64")
            sides = [
                crew.keep(crew.do(_sides, factor, part, found.y, points, terms.across, w))
                for part, points in zip(parts, cuts, strict=True)
            ]
            s, w = np.hsplit(crew.get(crew.total(sides))[0], [k])
        w = unit_rows(w) * np.sign(np.vecdot(w, terms.down))[:, None]
        axes, x = lift.solve(w, on[lift.chosen]), np.vstack(sketch.points)[kept]
        biases = _biases(crew, x, Matrices(1, sketch.bases).read()[:, kept].T, on, axes, w)
        # A neuron whose argument is negative where it is on has been seen from behind.
        signs = np.sign(np.vecdot(axes, on.T @ x) + biases * on.sum(axis=0))[:, None]
        errors = rms(axes @ sketch.steps[:k].T - s, axis=1) / rms(s, axis=1)
        return _Corrected(signs * np.column_stack([axes, biases]), signs * w, errors)

    with run.stage("refine"):
        end = run.steps.remember(name, _Corrected, compute, found.y.tag, terms.down)
    return Layer.of(end.inner[None], end.outer, ACTIVATIONS["relu"]), end.errors
