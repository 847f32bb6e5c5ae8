"""Crews that turn an algorithm on blocks into Dask graphs."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from dask.delayed import Delayed

from ridgedask._linalg.crew import FAN_IN, Crew, Promise, add, cut
from ridgedask._runtime.alignment import aligned
from ridgedask._runtime.placement import homes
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
    home: str | None = None  # the worker that it was meant for

    def as_delayed(self) -> Delayed:
        return Delayed(self.future.key, {self.future.key: self.future})


def _apply(function: Callable[..., Any], plain: dict[int, Any], *results: Any) -> Any:
    rest = map(aligned, results)
    arguments = [plain[i] if i in plain else next(rest) for i in range(len(plain) + len(results))]
    with task_with_one_blas_thread():
        return function(*arguments)


def _same(value: Any) -> Any:
    return value


def _call(promise: Promise) -> _Call:
    return promise if isinstance(promise, _Call) else _Call(_same, (promise,))


def _added_up(terms: Sequence[Promise]) -> Promise:
    """In one task, so that the terms never wait in memory."""
    calls = list(map(_call, terms))
    functions, sizes = [call.function for call in calls], [len(call.arguments) for call in calls]

    def total(*arguments: Any) -> Any:
        rest = iter(arguments)
        return add(f(*islice(rest, size)) for f, size in zip(functions, sizes, strict=True))

    total.__name__ = getattr(functions[0], "__name__", "task")
    return _Call(total, tuple(argument for call in calls for argument in call.arguments))


class _Graph:
    """Plain arguments are kept from Dask, which would look for keys and tasks inside them."""

    def __init__(self, label: str, promises: Sequence[Promise]) -> None:
        self.tasks: dict[Any, Any] = {}
        self.needs: dict[Any, list[Any]] = {}
        self.homes: dict[Any, str] = {}
        self._keys: dict[_Call, Any] = {}
        self._label, self._token = label, uuid.uuid4().hex
        self.roots = [self._key(_call(promise)) for promise in promises]

    def _key(self, promise: _Call | Held) -> Any:
        if isinstance(promise, Held):
            if promise.home is not None:
                self.homes[promise.future] = promise.home
            return promise.future
        if promise not in self._keys:
            arguments = dict(enumerate(promise.arguments))
            plain = {i: a for i, a in arguments.items() if not isinstance(a, _Call | Held)}
            needs = [self._key(a) for i, a in arguments.items() if i not in plain]
            name = getattr(promise.function, "__name__", "task").strip("_<>")
            key = self._keys[promise] = (f"{self._label}_{name}-{self._token}", len(self._keys))
            self.tasks[key] = (partial(_apply, promise.function, plain), *needs)
            self.needs[key] = needs
        return self._keys[promise]


class DaskCrew(Crew):
    """The run's threads or workers."""

    def __init__(self, scheduler: Scheduler, label: str, pieces: Pieces | None = None) -> None:
        """What it keeps goes to ``pieces``, which fix how the work is cut."""
        self._scheduler, self._label, self._pieces = scheduler, label, pieces
        self._slots = scheduler.capacity().slots if pieces is None else pieces.slots

    def keep(self, promise: Promise, kind: Callable[..., Any] | None = None) -> Promise:
        if self._pieces is None:
            return promise
        if (piece := self._pieces.next()).is_whole():
            return _Call(piece.load, (kind,))
        return _Call(piece.save, (promise,))

    def split(self, n: int, flops: float, shortest: int = 1) -> list[slice]:
        pieces = min(flops / _TASK_FLOPS, max(_PIECES, 4 * self._slots))
        most = n // shortest
        most -= most % self._slots * (most > self._slots)  # so that all workers get as many
        return cut(n, min(self._slots * math.ceil(pieces / self._slots), most))

    def do(self, function: Callable[..., Any], *arguments: Any) -> Promise:
        return _Call(function, arguments)

    def total(self, terms: Sequence[Promise]) -> Promise:
        """Each worker first adds up the terms of the parts that it was dealt."""
        sums = []
        for share in (terms[some] for some in cut(len(terms), self._slots)):
            groups = (share[some] for some in cut(len(share), math.ceil(len(share) / FAN_IN)))
            sums.append(super().total([_added_up(g) if len(g) > 1 else g[0] for g in groups]))
        return super().total(sums)

    def send(self, value: Any) -> Promise:
        return value if self._scheduler.client is None else self.hold(value)[0]

    def _started(self, promises: Sequence[Promise], dealt: bool = False) -> list[Held]:
        graph, workers = _Graph(self._label, promises), self._scheduler.addresses()
        shares = zip(cut(len(promises), len(workers)), workers * dealt, strict=False)
        known = graph.homes | {key: name for some, name in shares for key in graph.roots[some]}
        found = homes(graph.needs, known, workers) if len(workers) > 1 else {}
        wishes = {key: found[key] for key in graph.tasks if key in found}
        futures = self._scheduler.persist(graph.tasks, graph.roots, wishes)
        return list(map(Held, futures, map(found.get, graph.roots)))

    def get(self, *promises: Promise) -> list[Any]:
        if self._scheduler.client is None:
            graph = _Graph(self._label, promises)
            return self._scheduler.compute([Delayed(key, graph.tasks) for key in graph.roots])
        return self._scheduler.gather([held.future for held in self._started(promises)])

    def hold(self, *promises: Promise) -> list[Promise]:
        return self.get(*promises) if self._scheduler.client is None else self._started(promises)

    def deal(self, *promises: Promise) -> list[Promise]:
        if self._scheduler.client is None:
            return self.get(*promises)
        return self._started(promises, dealt=True)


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
        graph = _Graph(self._label, promises)
        return list(self._client.get(graph.tasks, graph.roots, direct=True))
