"""Passes over fixed samples. The first checks and fingerprints them, and draws the working sample.

Starts, the number of ridges and resampling need many small fits, so they use a random sample of
the rows that fits in memory. Weak derivatives and the final polish use every row.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._methods.fit.sample_frame import Moments, SampleFrame
from ridgedask._runtime.run import Run
from ridgedask._sampling.rows import Rows, draw_rows

N_FOLDS = 5
# Squares of spreads beyond this, or below its inverse, leave the range of float64.
_WIDEST = 1e140
# Tables that are much wider than x, such as a design matrix, are built this many rows at a time.
_TILE_ROWS = 2048


@dataclass(frozen=True)
class _Tally:
    """What one run of rows contributes."""

    moments: Moments
    hashes: bytes
    drawn: tuple[Array, ...]
    bad_cells: int
    first_bad: tuple[int, int, float] | None  # row, column and value

    def __add__(self, other: Self) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):  # reported from the columns' ranges
            moments = self.moments + other.moments
        return type(self)(
            moments,
            self.hashes + other.hashes,
            self.drawn + other.drawn,
            self.bad_cells + other.bad_cells,
            self.first_bad or other.first_bad,
        )


def _inspect(seed: int, wanted: int, n_rows: int, start: int, x: Array, y: Array) -> _Tally:
    table = np.column_stack([x, y])
    bad = np.argwhere(~np.isfinite(table))
    first = (start + int(bad[0, 0]), int(bad[0, 1]), table[tuple(bad[0])]) if len(bad) else None
    drawn = draw_rows(table, start, n_rows, wanted, seed)
    with np.errstate(over="ignore", invalid="ignore"):
        moments = Moments.of(table)
    return _Tally(moments, hashlib.sha256(table.data).digest(), (drawn,), len(bad), first)


@dataclass(frozen=True)
class Survey:
    fingerprint: str
    n_rows: int
    frame: SampleFrame
    constant_inputs: list[str]
    constant_output: bool
    ranges: Array  # (2, d + p) the least and the largest of each input and output
    # The working sample, in random order:
    x: Array  # (n, d) as given
    z: Array  # (n, k)
    y: Array  # (n,) or (n, p), as given
    remainder: Array  # (n,) or (q, n): y less its linear fit, with RMS 1; zeros if y is linear
    folds: Array  # (n,) rows with equal inputs share a fold, so none is tested on its twin


def _check(total: _Tally, labels: list[str], dim: int) -> None:
    if total.first_bad is not None:
        row, column, value = total.first_bad
        raise UsageError(
            f"{labels[column]} is {value} in row {row:,}, counting from 0. Cells that are NaN or "
            f"infinite: {total.bad_cells:,}. Mend those rows, or leave them out with "
            'on_failure="skip".'
        )
    moments = total.moments
    size = moments.size
    if (extreme := np.flatnonzero((size > _WIDEST) | ((size > 0) & (size < 1 / _WIDEST)))).size:
        raise UsageError(
            f"{labels[extreme[0]]} reaches {size[extreme[0]]:.1e}, whose square is out of the "
            "range of float64. Give it in other units."
        )
    if not moments.varies[:dim].any():
        raise UsageError("Every input is constant: there is nothing to fit y to.")


def take_survey(run: Run, rows: Rows, names: list[str], search_rows: int) -> Survey:
    with run.stage("survey"):
        total = rows.total(run, partial(_inspect, run.seed, search_rows, rows.count))
        dim, several = rows.dim, rows.n_outputs > 1
        outputs = [f"Column {k} of y" for k in range(rows.n_outputs)] if several else ["y"]
        _check(total, [*(f"Input {name!r}" for name in names), *outputs], dim)
        rng = run.rng("folds")
        table = rng.permutation(np.vstack(total.drawn))
        x, y = table[:, :dim], table[:, dim:] if several else table[:, dim]
        varies = total.moments.varies
        _, first, groups = np.unique(x, axis=0, return_index=True, return_inverse=True)
        if len(first) < N_FOLDS:
            raise UsageError(
                f"Too few rows: only {len(first)} have different inputs, and cross-validation "
                f"needs {N_FOLDS}."
            )
        frame = SampleFrame.of(total.moments, dim).with_unit(x, y)
        z = frame.inputs(x)
        remainder = replace(frame, unit=frame.unit or 1.0).remainder(z, y)
        return Survey(
            fingerprint=hashlib.sha256(total.hashes).hexdigest(),
            n_rows=rows.count,
            frame=frame,
            constant_inputs=[names[j] for j in np.flatnonzero(~varies[:dim])],
            constant_output=not varies[dim:].any(),
            ranges=np.stack([total.moments.lower, total.moments.upper]),
            x=x,
            z=z,
            y=y,
            remainder=remainder if frame.unit else np.zeros_like(remainder),
            folds=np.argsort(np.argsort(first))[groups] % N_FOLDS,
        )


@dataclass(frozen=True)
class _Stored:
    values: Array


def stored(run: Run, name: str, compute: Callable[[], Array], *inputs: Array) -> Array:
    return run.steps.remember(name, _Stored, lambda: _Stored(compute()), *inputs).values


def summed(run: Run, rows: Rows, frame: SampleFrame, kernel: Callable[..., Array]) -> Array:
    """Σ kernel(z, remainder of y) over all rows."""

    def block(_: int, x: Array, y: Array) -> Array:
        z = frame.inputs(x)
        remainder = frame.remainder(z, y)
        tiles = (slice(start, start + _TILE_ROWS) for start in range(0, len(x), _TILE_ROWS))
        return np.asarray(sum(kernel(z[tile], remainder[..., tile]) for tile in tiles))

    return rows.total(run, block)
