"""Crews for the algorithms on blocks: a Dask graph, or this process if the work is small."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
from dask.core import flatten
from dask.delayed import Delayed

from ridgedask._linalg.crew import Crew, Promise, cut
from ridgedask._runtime.alignment import aligned
from ridgedask._runtime.process import task_with_one_blas_thread
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._store.pieces import Pieces

# Less work than this takes longer to schedule than to do.
WORTH_SHARING = 1e10
# And less than this is done again in a few seconds.
WORTH_KEEPING = 2e11
# Work is cut into tasks of this size, and up to so many of them however few the workers are.
_TASK_FLOPS, _PIECES = 1.5e10, 32


@dataclass(frozen=True, eq=False)
class _Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Held:
    """A result that stays on the workers. If it is lost, Dask computes it again."""

    future: Any

    def as_delayed(self) -> Delayed:
        return Delayed(self.future.key, {self.future.key: self.future})


def _apply(function: Callable[..., Any], plain: dict[int, Any], *results: Any) -> Any:
    rest = map(aligned, results)
    arguments = [plain[i] if i in plain else next(rest) for i in range(len(plain) + len(results))]
    with task_with_one_blas_thread():
        return function(*arguments)


def _same(value: Any) -> Any:
    return value


def _graph(label: str, promises: Sequence[Promise]) -> tuple[dict[Any, Any], list[Any]]:
    """Plain arguments are kept from Dask, which would look for keys and tasks inside them."""
    graph: dict[Any, Any] = {}
    keys: dict[_Call, Any] = {}
    token = uuid.uuid4().hex

    def key_of(promise: _Call | Held) -> Any:
        if isinstance(promise, Held):
            return promise.future
        if promise not in keys:
            lazy = [isinstance(argument, _Call | Held) for argument in promise.arguments]
            plain = {i: argument for i, argument in enumerate(promise.arguments) if not lazy[i]}
            needs = [key_of(argument) for i, argument in enumerate(promise.arguments) if lazy[i]]
            name = getattr(promise.function, "__name__", "task").strip("_<>")
            keys[promise] = (f"{label}_{name}-{token}", len(keys))
            graph[keys[promise]] = (partial(_apply, promise.function, plain), *needs)
        return keys[promise]

    roots = [key_of(p if isinstance(p, _Call) else _Call(_same, (p,))) for p in promises]
    key_of = None  # type: ignore[assignment]  # or its cycle would keep the futures alive
    return graph, roots


def _lengths(cuts: Sequence[slice]) -> tuple[int, ...]:
    return tuple(some.stop - some.start for some in cuts)


class LocalCrew(Crew):
    """This process, which also reads Dask's arrays from the store."""

    def __init__(self, scheduler: Scheduler, label: str) -> None:
        self._scheduler, self.label = scheduler, label

    def columns(self, array: da.Array, cuts: Sequence[slice]) -> list[Promise]:
        """The array in blocks of whole columns."""
        return self._blocks(array.rechunk((-1, _lengths(cuts)), method="tasks"))

    def rows(self, array: da.Array, cuts: Sequence[slice]) -> list[Promise]:
        return self._blocks(array.rechunk((_lengths(cuts), -1), method="tasks"))

    def _blocks(self, array: da.Array) -> list[Promise]:
        return list(dask.get(dict(array.__dask_graph__()), list(flatten(array.__dask_keys__()))))


class DaskCrew(LocalCrew):
    """The run's threads or workers."""

    def __init__(self, scheduler: Scheduler, label: str, pieces: Pieces | None = None) -> None:
        """What it keeps goes to ``pieces``, which fix how the work is cut."""
        super().__init__(scheduler, label)
        self._slots, self._pieces = scheduler.capacity().slots, pieces
        self._slots = self._slots if pieces is None else pieces.slots

    def keep(self, promise: Promise, kind: Callable[..., Any] | None = None) -> Promise:
        if self._pieces is None:
            return promise
        if (piece := self._pieces.next()).is_whole():
            return _Call(piece.load, (kind,))
        return _Call(piece.save, (promise,))

    def split(self, n: int, flops: float, shortest: int = 1) -> list[slice]:
        pieces = min(flops / _TASK_FLOPS, max(_PIECES, 4 * self._slots))
        return cut(n, min(self._slots * math.ceil(pieces / self._slots), n // shortest))

    def do(self, function: Callable[..., Any], *arguments: Any) -> Promise:
        return _Call(function, arguments)

    def send(self, value: Any) -> Promise:
        return value if self._scheduler.client is None else self.hold(value)[0]

    def get(self, *promises: Promise) -> list[Any]:
        graph, keys = _graph(self.label, promises)
        return self._scheduler.compute([Delayed(key, graph) for key in keys])

    def hold(self, *promises: Promise, worker: str | None = None) -> list[Promise]:
        if self._scheduler.client is None:
            return self.get(*promises)
        return list(map(Held, self._scheduler.persist(*_graph(self.label, promises), worker)))

    def deal(self, *promises: Promise) -> list[Promise]:
        if not (workers := self._scheduler.addresses()):
            return self.hold(*promises)
        shares = zip(cut(len(promises), len(workers)), workers, strict=False)
        return [held for some, name in shares for held in self.hold(*promises[some], worker=name)]

    def _blocks(self, array: da.Array) -> list[Promise]:
        if self._scheduler.client is None:
            return self._scheduler.compute(list(array.to_delayed().flat))
        keys = list(flatten(array.__dask_keys__()))
        graph = dict(array.__dask_optimize__(array.__dask_graph__(), keys))
        return list(map(Held, self._scheduler.persist(graph, keys)))


class TaskCrew(Crew):
    """The other workers, as a task on a worker sees them. It gives up its thread while it waits."""

    def __init__(self, label: str) -> None:
        from distributed import get_client

        self._client, self._label = get_client(), label

    def held(self, key: Any) -> Held:
        from distributed import Future

        return Held(Future(key, self._client))

    def do(self, function: Callable[..., Any], *arguments: Any) -> Promise:
        return _Call(function, arguments)

    def get(self, *promises: Promise) -> list[Any]:
        return list(self._client.get(*_graph(self._label, promises), direct=True))
