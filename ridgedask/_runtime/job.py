"""A job: a matrix to compute tile by tile, and how to group its tiles into blocks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask._linalg import Array

Kernel = Callable[[slice, slice], Array]

# With at least this many blocks, a crash loses about a twentieth of a job's queries or less.
MIN_TILES = 24
# A block costs milliseconds to schedule and write, and must end well within a worker's lifetime.
_SHORTEST_BLOCK_SECONDS, _LONGEST_BLOCK_SECONDS = 0.1, 20.0
_FLOPS_PER_SECOND = 2e10
# For which a worker stands still between two blocks, on a busy scheduler and file system.
_PAUSE_SECONDS = 0.1


def slow_call(dim: int, n_outputs: int) -> float:
    """Seconds from which a call is slow: beyond the time to read a dense layer of d² weights, or
    for several outputs the two layers of a transformer's block."""
    return 2e-3 + 1e-8 * dim * (dim + 8 * (n_outputs - 1))


@dataclass(frozen=True)
class Pace:
    """How long f takes."""

    slow: bool = False  # then any query is worth a block's overhead
    per_query: float = 0.0  # seconds; overheads only add to a timing, so the least seen is kept

    def reconsidered(self, dim: int, n_outputs: int) -> "Pace":
        """After a job, f also counts as slow by its cost for each point."""
        return Pace(self.slow or self.per_query > slow_call(dim, n_outputs) / 10, self.per_query)


@dataclass(frozen=True)
class Job:
    """``kernel(rows, columns)`` returns one tile of the matrix, with no NaN in it.

    Tiles that query f depend on the problem alone. Blocks, the unit of scheduling and storage,
    are whole tiles and depend on the resources. So f sees the same batches, and rounds the same
    way, with any number of workers and any chunk size.
    """

    name: str  # unique in a run
    inputs: tuple[Any, ...]  # the arrays and plain values on which the kernel's answer depends
    shape: tuple[int, int]
    tile: tuple[int, int]
    kernel: Kernel
    queries: int = 0
    gradient_queries: int = 0
    flops: float = 0.0  # arithmetic other than f's
    dtype: str = "float64"

    @property
    def cost(self) -> int:
        return self.queries + self.gradient_queries

    def chunks(self, slots: int, max_bytes: int, pace: Pace) -> tuple[int, int]:
        """The shape of a block, for ``slots`` tasks at a time."""
        in_f = self.cost * pace.per_query
        seconds = in_f + self.flops / _FLOPS_PER_SECOND
        plenty = max(MIN_TILES, (2 if self.cost else 4) * slots)
        wanted = max(
            plenty if self.cost and pace.slow else min(plenty, seconds / _SHORTEST_BLOCK_SECONDS),
            seconds / _LONGEST_BLOCK_SECONDS,
            # A worker pauses after each of its blocks, and waits half a block's time for the
            # job's last one. Twice this many make the sum least, and rounding adds some.
            min(math.sqrt(slots * in_f / (2 * _PAUSE_SECONDS)) / 2, in_f / _SHORTEST_BLOCK_SECONDS),
        )
        down, across = self._counts(self.tile)
        tile_bytes = math.prod(self.tile) * np.dtype(self.dtype).itemsize
        most = max(1, min(int(down * across / max(1, wanted)), max_bytes // tile_bytes))
        if most < across:
            shapes = [(self.tile[0], n * self.tile[1]) for n in range(most, most // 2, -1)]
        else:
            heights = range(most // across, most // across // 2, -1)
            shapes = [(min(n * self.tile[0], self.shape[0]), self.shape[1]) for n in heights]

        def duration(shape: tuple[int, int]) -> float:
            """Somewhat smaller blocks may fill the last wave, which larger ones leave ragged."""
            waves = math.ceil(math.prod(self._counts(shape)) / slots)
            return waves * (in_f * math.prod(shape) / math.prod(self.shape) + _PAUSE_SECONDS)

        return min(shapes, key=duration) if in_f > _SHORTEST_BLOCK_SECONDS else shapes[0]

    def _counts(self, piece: tuple[int, int]) -> tuple[int, int]:
        """Of such pieces, down and across."""
        return math.ceil(self.shape[0] / piece[0]), math.ceil(self.shape[1] / piece[1])


def tile_shape(rows: int, columns: int, batch: int, each: int = 1) -> tuple[int, int]:
    """For a table of cells that cost ``each`` queries, with at most ``batch`` to a tile.

    Every tile pays the overhead of a call of f, and the last one keeps the other workers waiting.
    With √n tiles for n queries, both losses vanish beside the job as it grows.
    """
    tiles = max(MIN_TILES, math.sqrt(rows * columns * each))
    cells = max(1, min(int(rows * columns / tiles), batch // each))
    if cells >= columns:
        return cells // columns, columns
    return 1, math.ceil(columns / math.ceil(columns / cells))
