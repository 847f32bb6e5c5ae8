"""The least-squares problem near a layer, and conjugate gradients for it.

The model is Y = H(X) W + an affine part. Both W and that part enter linearly, and are projected
out (Golub and Pereyra). The tables of all points are in float32, in parts that never move. A step
sends the weights to them, and sums what they return.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, starmap
from operator import getitem
from typing import NamedTuple, Self

import numpy as np

from ridgedask._linalg import Array, blocked
from ridgedask._linalg.crew import Promise
from ridgedask._model.layer import Layer
from ridgedask._refinement.data import Data, Residual, centred
from ridgedask._refinement.preconditioner import Preconditioner, Tables

_UNSAVED_SECONDS = 4.0
_ABOVE, _BELOW = 24, 64  # powers of two that squared slopes are counted at
# The descent has stalled if so many steps leave this share of the squared residual.
WINDOW, _STALL = 5, 0.96


def _tables(x: Array, layer: Layer) -> Tables:
    (n, length), (size, m, _) = x.shape, layer.inner.shape
    tables = Tables(np.empty((n, length + m), "f4"), np.empty((n, size * m), "f4"), length)
    tables.x[:] = x
    for rows in layer.passes(n):
        tables.hidden[rows], tables.slopes[rows] = layer.with_slopes(tables.x[rows])
    return tables


def _moments(tables: Tables) -> Array:
    return (tables.x.T @ tables.hidden).astype(float)


def _slope_sums(tables: Tables) -> Array:
    return tables.slopes.sum(axis=0, dtype=float)


def _affine(solver: Array, moments: Array) -> Array:
    return (solver @ moments).astype("f4")


def _centred(raw: Tables, affine: Array, slope_sums: Array, n: int) -> Tables:
    """H less its affine part, and the slopes less their means, which only move that part."""
    tables = Tables(raw.linear.copy(), raw.slopes - (slope_sums / n).astype("f4"), raw.length)
    tables.hidden[:] -= raw.x @ affine
    return tables


def _hidden_strip(tables: Tables, rows: slice) -> Array:
    return blocked.gram_strip(tables.hidden[:, : rows.stop].astype(float), rows)


def _target(residual: Array, metric: Array | None, unit: float) -> Array:
    scaled = (residual / unit).astype("f4")
    return scaled if metric is None else scaled @ metric.astype("f4")


class _Loose(NamedTuple):
    """Values whose scales are unknown too. Those follow the inner weights, in further rows."""

    values: Array
    rows: slice  # of this part
    n_rows: int  # that all the scales fill

    @classmethod
    def of(cls, y: Array, metric: Array | None, rows: slice, n_rows: int) -> Self:
        return cls(_target(y, metric, 1.0), rows, n_rows)

    def squares(self) -> Array:
        return np.vecdot(self.values, self.values)


def _change(tables: Tables, outer: Array, direction: Array, loose: _Loose | None) -> Array:
    """(K·m, d + 1) -> (n, p)"""
    inner, scales = np.vsplit(direction, [tables.slopes.shape[1]])
    moved, m = tables.x @ inner.T, len(outer)
    moved *= tables.slopes
    change = (moved if len(inner) == m else moved[:, :m] + moved[:, m:]) @ outer
    return change if loose is None else change - scales.ravel()[loose.rows, None] * loose.values


def _against_linear(tables: Tables, table: Array) -> Array:
    return tables.linear.T @ table


def _fit_columns(solver: Array, regression: blocked.Factor, sums: Array, columns: slice) -> Array:
    affine, rest = np.vsplit(sums[:, columns], [len(solver)])
    return np.vstack([solver @ affine, regression.solve(rest)], dtype="f4")


def _gradient(
    tables: Tables, outer: Array, table: Array, fitted: Array, loose: _Loose | None
) -> Array:
    """(n, p) -> (K·m, d + 1), after the linear unknowns have taken what they can."""
    rest = table - tables.linear @ fitted
    back = (rest @ outer.T)[:, None] * tables.slopes.reshape(len(rest), -1, len(outer))
    gradient = back.reshape(len(back), -1).T @ tables.x
    if loose is None:
        return gradient
    scales = np.zeros((loose.n_rows, tables.length), "f4")
    scales.ravel()[loose.rows] = -np.vecdot(rest, loose.values)
    return np.vstack([gradient, scales])


def _with_scales(inner: Array, gradient: Array, squares: Array) -> Array:
    """The preconditioned step, whose scales keep their mean."""
    scales, n = np.zeros_like(pull := gradient[len(inner) :]), len(squares)
    scales.ravel()[:n] = centred(centred(pull.ravel()[:n]) / squares)
    return np.vstack([inner, scales])


class _State(NamedTuple):
    """Of conjugate gradients."""

    step: Array
    fitted: Array  # the linear unknowns' best answer to that step
    left: Array  # the gradient
    direction: Array
    energy: float  # what is left to explain; 0 if rounding has ended the descent
    squares: float  # the sum of those of the residual that the step would leave


def _unfitted(tables: Tables, table: Array, fitted: Array) -> float:
    return float(np.sum((table - tables.linear @ fitted) ** 2, dtype=float))


def _start(gradient: Array, fitted: Array, squares: float) -> _State:
    still = np.zeros_like(gradient)
    return _State(still, fitted, gradient, still, np.inf, squares)


def _advanced(state: _State, image: Array, fitted: Array) -> _State:
    if not (curvature := float(np.vdot(state.direction, image))) > 0:
        return state._replace(energy=0.0)
    length = state.energy / curvature
    return state._replace(
        step=state.step + length * state.direction,
        fitted=state.fitted - length * fitted,
        left=state.left - length * image,
        squares=state.squares - length * state.energy,
    )


def _turned(state: _State, preconditioned: Array) -> _State:
    if not state.energy:
        return state
    energy = float(np.vdot(state.left, preconditioned))
    direction = preconditioned + energy / state.energy * state.direction
    return state._replace(direction=direction, energy=energy)


def _levels(tables: Tables) -> Array:
    """(K·m, levels) at how many points each squared slope is nearest to each power of 1/2."""
    columns = tables.slopes.shape[1]
    levels = np.rint(-np.log2(tables.slopes**2 + 1e-30)).astype("i4").clip(-_ABOVE, _BELOW - 1)
    levels += _ABOVE + (_ABOVE + _BELOW) * np.arange(columns, dtype="i4")
    return np.bincount(levels.ravel(), minlength=columns * (_ABOVE + _BELOW)).reshape(columns, -1)


def _field(state: _State, name: str) -> Array:
    return getattr(state, name)


class Linearisation:
    """It serves for as long as the layer moves little. Its residuals are measured after they are
    multiplied by ``metric``, if there is one."""

    def __init__(self, data: Data, layer: Layer, metric: Array | None) -> None:
        crew, do, (m, self.n_outputs) = data.crew, data.crew.do, layer.outer.shape
        self.crew, self.solver, self.shape, self.metric = (
            crew,
            data.solver,
            layer.inner.shape,
            metric,
        )
        layer = layer if metric is None else replace(layer, outer=layer.outer @ metric)
        self.outer = crew.send(layer.outer.astype("f4"))
        single = crew.send(Layer.of(layer.inner.astype("f4"), np.empty((m, 0)), layer.curves))
        raw = [do(_tables, x, single) for x in data.x]
        affine = do(_affine, data.solver, crew.total([do(_moments, part) for part in raw]))
        sums = crew.total([do(_slope_sums, part) for part in raw])
        self.tables = crew.hold(*(do(_centred, part, affine, sums, len(data)) for part in raw))
        del raw
        gram = blocked.gram(crew, self.tables, m, _hidden_strip)
        (self.regression,) = crew.hold(blocked.cholesky(crew, gram, m, 1e-12, "float64"))
        self.preconditioner = Preconditioner(crew, self.tables, layer, self.outer, self._fitted)
        self.loose, self.squares = [None] * len(data.x), None
        if data.loose:
            tops, n_rows = np.cumsum([0, *data.heights]), -(-len(data) // self.shape[2])
            parts, sent = (
                zip(data.y, starmap(slice, pairwise(tops)), strict=True),
                crew.send(metric),
            )
            self.loose = crew.hold(*(do(_Loose.of, y, sent, rows, n_rows) for y, rows in parts))
            self.squares = np.concatenate(crew.get(*(do(_Loose.squares, y) for y in self.loose)))

    def _fitted(self, table: list[Promise], width: int) -> tuple[Promise, Promise]:
        """A table's products with the columns of X and H, and its regression on them."""
        crew, pairs = self.crew, zip(self.tables, table, strict=True)
        sums = crew.total([crew.do(_against_linear, *pair) for pair in pairs])
        cuts = crew.split(width, 8.0 * self.shape[1] ** 2 * width, blocked.PANEL // 2)
        columns = (crew.do(_fit_columns, self.solver, self.regression, sums, c) for c in cuts)
        return sums, crew.do(blocked.side_by_side, *columns)

    def _gradient(self, table: list[Promise]) -> tuple[Promise, Promise]:
        fitted, do = self._fitted(table, self.n_outputs)[1], self.crew.do
        parts = zip(self.tables, table, self.loose, strict=True)
        shares = [do(_gradient, part, self.outer, rows, fitted, y) for part, rows, y in parts]
        return self.crew.total(shares), fitted

    def _turn(self, state: Promise) -> tuple[Promise, float, float]:
        crew, left = self.crew, self.crew.do(_field, state, "left")
        if self.squares is None:
            preconditioned = self.preconditioner(left)
        else:
            inner = self.preconditioner(crew.do(getitem, left, slice(math.prod(self.shape[:2]))))
            preconditioned = crew.do(_with_scales, inner, left, self.squares)
        (state,) = crew.hold(crew.do(_turned, state, preconditioned))
        energy, squares = crew.get(*(crew.do(_field, state, n) for n in ("energy", "squares")))
        return state, energy, squares

    def least_turns(self, layer: Layer, misfit: float) -> Array:
        """(m,) Standard errors if all other neurons were known. A slope may lie in a few points,
        which fix only as many entries of a row. Conjugate gradients are slow to notice that."""
        crew, (_, m, length) = self.crew, self.shape
        (counts,) = crew.get(crew.total([crew.do(_levels, part) for part in self.tables]))
        lighter = (counts.cumsum(axis=1) - length).clip(0, counts)
        squares = (lighter @ 0.5 ** np.arange(-_ABOVE, _BELOW)).reshape(-1, m)
        sizes = np.linalg.norm(layer.inner[..., :-1], axis=2) * np.linalg.norm(layer.outer, axis=1)
        return misfit * np.sqrt(length / (squares * sizes**2 + 1e-200)).max(axis=0)

    def _steps(self, state: Promise, unit: float) -> tuple[Array, Array]:
        crew = self.crew
        step, fitted = crew.get(crew.do(_field, state, "step"), crew.do(_field, state, "fitted"))
        outer = unit * fitted[self.shape[2] :].astype(float)
        if self.metric is not None:
            outer = outer @ np.linalg.inv(self.metric)
        return unit * step[: math.prod(self.shape[:2])].astype(float).reshape(self.shape), outer

    def solve(
        self,
        residual: Residual,
        gain: float,
        steps: tuple[int, int],
        so_far: Callable[[tuple[Array, Array]], None] | None = None,
    ) -> tuple[Array, Array]:
        """The steps of the inner and of the outer weights that explain most of ``residual``.
        Ends when what is left to explain has fallen by the factor ``gain``. Between the two
        numbers of ``steps`` it also ends once the residual hardly falls. Every few seconds,
        ``so_far`` gets the steps as they stand."""
        crew, do, unit = self.crew, self.crew.do, residual.misfit or 1.0
        metric = crew.send(self.metric)
        table = crew.hold(*(do(_target, part, metric, unit) for part in residual.parts))
        gradient, fitted = self._gradient(table)
        pairs = zip(self.tables, table, strict=True)
        squares = crew.total([do(_unfitted, *pair, fitted) for pair in pairs])
        state, energy, *history = self._turn(do(_start, gradient, fitted, squares))
        del table, gradient, fitted, pairs, squares
        enough, told = gain**2 * energy, time.monotonic()
        for number in range(steps[1]):
            stalls = number >= steps[0] and history[-1] > _STALL * history[-1 - WINDOW] > 0
            if stalls or not energy > enough:
                break
            if so_far is not None and time.monotonic() > told + _UNSAVED_SECONDS:
                so_far(self._steps(state, unit))
                told = time.monotonic()
            direction = do(_field, state, "direction")
            parts = zip(self.tables, self.loose, strict=True)
            image = self._gradient([do(_change, t, self.outer, direction, y) for t, y in parts])
            state, energy, squares = self._turn(do(_advanced, state, *image))
            history.append(squares)
        return self._steps(state, unit)
