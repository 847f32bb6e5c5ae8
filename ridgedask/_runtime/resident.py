"""A stored matrix that searches pass over many times, kept as near to them as memory allows.

| It fits in | Then |
|---|---|
| Each worker | It is read once, in parts, and Dask copies the parts to the tasks that need them |
| All workers together | It is read once, each part stays with a worker, and the batches go there |
| Neither | Every task streams it from the store |
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from dask.delayed import Delayed

from ridgedask._linalg import Array
from ridgedask._linalg.bands import Bands, Part
from ridgedask._linalg.crew import Crew, Promise, cut
from ridgedask._runtime import tasks
from ridgedask._runtime.alignment import aligned
from ridgedask._runtime.crews import Held, TaskCrew
from ridgedask._runtime.run import Run
from ridgedask._runtime.scheduler import Capacity
from ridgedask._store.blocks import Blocks

Place = Literal["whole", "parts", "store"]

# Shares of the memory that tasks may use. Searches need room too, and from about 0.6 Dask spills.
_OF_A_WORKER, _OF_ALL_WORKERS = 0.3, 0.55


def place_for(n_bytes: int, capacity: Capacity) -> Place:
    if n_bytes <= _OF_A_WORKER * capacity.worker_memory:
        return "whole"
    if n_bytes > _OF_ALL_WORKERS * capacity.slots * capacity.task_memory:
        return "store"
    return "whole" if capacity.workers == 1 else "parts"


@dataclass(frozen=True)
class _Stream:
    blocks: Blocks
    bands: Sequence[slice]
    dtype: str

    @cached_property
    def _read(self) -> Callable[[slice], Array]:
        return self.blocks.band_reader()

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        return ((rows, self._read(rows).astype(self.dtype, copy=False)) for rows in self.bands)


class _InMemory(list[tuple[slice, Array]]):
    """A part whose copies on other workers are `aligned`, once and for all its passes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_memory, (list(self),)


def _in_memory(part: Part) -> Part:
    return _InMemory((rows, aligned(band)) for rows, band in part)


def _load(stream: _Stream, merged: bool) -> Part:
    if not merged:
        return _in_memory((r, stream.blocks.read(r).astype(stream.dtype)) for r in stream.bands)
    top, bottom = stream.bands[0].start, stream.bands[-1].stop
    band = np.empty((bottom - top, stream.blocks.shape[1]), stream.dtype)
    for rows in stream.bands:
        band[rows.start - top : rows.stop - top] = stream.blocks.read(rows)
    return _in_memory([(slice(top, bottom), band)])


def _times(part: Part, matrix: Array) -> Part:
    return _in_memory((rows, band @ matrix) for rows, band in part)


@dataclass(frozen=True)
class Resident:
    """A handle that travels to tasks. The parts stay for as long as the driver keeps it."""

    place: Place
    rows: Sequence[slice]  # of each part
    parts: Sequence[Promise] = field(repr=False)

    @classmethod
    def of(cls, run: Run, blocks: Blocks, dtype: str = "float64", merged: bool = False) -> Self:
        """Unless they are ``merged``, a part's bands are the store's chunks."""
        capacity, crew, bands = run.scheduler.capacity(), run.crew(), blocks.bands()
        place = place_for(int(np.prod(blocks.shape)) * np.dtype(dtype).itemsize, capacity)
        streams = [_Stream(blocks, bands[some], dtype) for some in cut(len(bands), capacity.slots)]
        rows = [slice(stream.bands[0].start, stream.bands[-1].stop) for stream in streams]
        if place == "store":
            return cls(place, rows, streams)
        parts = crew.deal(*(crew.do(_load, stream, merged) for stream in streams))
        return cls(place, rows, parts)

    def times(self, run: Run, matrix: Array) -> Self:
        """The product, beside the parts that it comes from."""
        sent = (crew := run.crew()).send(matrix)
        return replace(self, parts=crew.hold(*(crew.do(_times, p, sent) for p in self.parts)))

    def shared(self, run: Run) -> Bands:
        """For the driver, whose passes the workers share."""
        return Bands(run.crew(), self.parts, self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = [_Key(part.future.key) if isinstance(part, Held) else part for part in self.parts]
        return type(self), (self.place, self.rows, parts)

    @property
    def needs(self) -> list[Delayed]:
        """What a task that opens it must depend on."""
        held = [part for part in self.parts if isinstance(part, Held) and self.place == "whole"]
        return [part.as_delayed() for part in held]

    def open(self) -> Bands:
        """Within a task."""
        if not isinstance(self.parts[0], _Key):
            return Bands(Crew(), self.parts, self.rows)
        if self.place == "whole":
            return Bands(Crew(), [tasks.given(part.key) for part in self.parts], self.rows)
        crew = TaskCrew("search")
        return Bands(crew, [crew.held(part.key) for part in self.parts], self.rows)


@dataclass(frozen=True)
class _Key:
    key: Any
