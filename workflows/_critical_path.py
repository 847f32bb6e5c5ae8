"""A run's time on unboundedly many workers, with a network that costs nothing.

The run is replayed on a second clock as it goes. A task starts once the driver has submitted it and
its dependencies are done, and takes the compute time that its worker measured. The driver takes
its own time, and where it waits, its clock moves on to the end of what it waits for. So graphs may
overlap, and arrays may be persisted. Dask's scheduler is taken to cost nothing.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from distributed import SchedulerPlugin, as_completed, futures_of

# A moment on the second clock: the chain that leads to it, as seconds by (stage, who worked).
Chain = Counter[tuple[str, str]]


def _latest(chains: Iterable[Chain]) -> Chain:
    return max(chains, key=Counter.total)


class CriticalPath(SchedulerPlugin):
    name = "critical-path"

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.chain: Chain = Counter()  # the driver's, as of `_since`
        self.totals: Counter[tuple[str, str]] = Counter()  # on the path or not, by (stage, figure)
        self._stage, self._clock, self._since = "", clock, clock()
        self._driver, self._waiting = threading.get_ident(), False
        self._graphs: dict[frozenset[Any], tuple[str, Chain]] = {}
        self._submitted: dict[Any, tuple[str, Chain]] = {}
        self._done: dict[Any, Chain] = {}

    def _is_driver_working(self) -> bool:
        return threading.get_ident() == self._driver and not self._waiting

    def _catch_up(self) -> None:
        if self._is_driver_working():
            before, self._since = self._since, self._clock()
            self.chain = self.chain + Counter({(self._stage, "driver"): self._since - before})

    def enter(self, stage: str) -> None:
        self._catch_up()
        self._stage = stage

    @contextmanager
    def waiting(self) -> Iterator[list[Any]]:
        """The driver does not work in here. Add the futures that it waits for to the list."""
        awaited: list[Any] = []
        if not self._is_driver_working():
            yield awaited
            return
        self._catch_up()
        self._waiting = True
        try:
            yield awaited
        finally:
            ends = (self._done[future.key] for future in awaited if future.key in self._done)
            self.chain = _latest([self.chain, *ends])
            self._waiting, self._since = False, self._clock()

    def update_graph(self, scheduler: Any, *, keys: Any, tasks: Any, **_: Any) -> None:
        submission = self._graphs.pop(frozenset(keys), (self._stage, self.chain))
        for key in tasks:
            if scheduler.tasks[key].state == "released":  # or an earlier graph has asked for it
                self._submitted[key] = submission

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        if (start, finish) == ("processing", "memory") and key in self._submitted:
            stage, submitted = self._submitted[key]
            spans = (span for span in details["startstops"] if span["action"] == "compute")
            seconds = sum(span["stop"] - span["start"] for span in spans)
            inputs = (task.key for task in self._scheduler.tasks[key].dependencies)
            ready = _latest([submitted, *(self._done[k] for k in inputs if k in self._done)])
            self._done[key] = ready + Counter({(stage, "tasks"): seconds})
            self.totals.update({(stage, "task_seconds"): seconds, (stage, "tasks"): 1})

    @contextmanager
    def following(self, client: Any) -> Iterator[None]:
        """The client's scheduler must be in this process, as those of `connect` are."""
        send, sync, take = client._send_to_scheduler, client.sync, as_completed.__next__

        def submit(message: dict[str, Any]) -> None:
            if message["op"] == "update-graph":
                self._catch_up()
                self._graphs[frozenset(message["keys"])] = self._stage, self.chain
                self.totals[self._stage, "graphs"] += 1
            send(message)

        def block(function: Any, *arguments: Any, **options: Any) -> Any:
            """Every call of a client that blocks comes through here, but for `as_completed`."""
            with self.waiting() as awaited:
                awaited += futures_of([getattr(function, "__self__", None), *arguments])
                return sync(function, *arguments, **options)

        def next_completed(futures: Any) -> Any:
            with self.waiting() as awaited:
                item = take(futures)
                awaited += futures_of(item)
                return item

        self._scheduler = client.cluster.scheduler
        with ExitStack() as stack:
            self._scheduler.add_plugin(self, name=self.name)
            stack.callback(self._scheduler.remove_plugin, self.name)
            stack.enter_context(patch.object(client, "_send_to_scheduler", submit))
            stack.enter_context(patch.object(client, "sync", block))
            stack.enter_context(patch.object(as_completed, "__next__", next_completed))
            self._since = self._clock()
            yield
            self._catch_up()
