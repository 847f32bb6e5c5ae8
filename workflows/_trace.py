"""What a run reads, sends and computes, by stage."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from dask.system import CPU_COUNT
from distributed import LocalCluster

from ridgedask._runtime.journal import Journal
from ridgedask._store.matrices import Matrices
from workflows._common import Row
from workflows._critical_path import CriticalPath

_BYTES = ("bytes_read", "bytes_sent")
_OF_WORKERS = ("bytes_sent_by_workers", "task_seconds", "tasks", "graphs")


def _meter() -> Callable[[], tuple[str, int, int]]:
    # Nested, so that it travels by value: workers need not be able to import this module.
    def meter() -> tuple[str, int, int]:
        """A name for this process, and the bytes that it has read and sent.

        Dask's own counters leave out graphs and all that the scheduler passes on, so bytes are
        counted where they enter a connection, from the first call on.
        """
        import uuid

        from distributed.comm.tcp import TCP

        from ridgedask._store.blocks import bytes_read

        if not hasattr(TCP, "bytes_sent"):
            write = TCP.write

            async def counted(*arguments: Any, **options: Any) -> int:
                n_bytes = await write(*arguments, **options)
                TCP.bytes_sent += n_bytes
                return n_bytes

            TCP.process, TCP.bytes_sent, TCP.write = uuid.uuid4().hex, 0, counted
        return TCP.process, bytes_read(), TCP.bytes_sent

    return meter


def _spilled(client: Any) -> int:
    """Bytes that the workers have written to disk so far, for lack of memory."""

    def written(dask_worker: Any) -> int:
        return int(
            getattr(dask_worker.data, "cumulative_metrics", {}).get(("disk-write", "bytes"), 0)
        )

    return 0 if client is None else sum(client.run(written, on_error="ignore").values())


class Trace:
    """The figures of what runs inside `recording`. On threads there are only the bytes read."""

    def __init__(self, client: Any) -> None:
        self._client, self._path, self._stage = client, CriticalPath(), ""
        self._graphs = self.bytes_spilled = 0
        self._last: dict[str, tuple[int, int]] = {}
        self._bytes: Counter[tuple[str, str]] = Counter()
        self.y_shape, self.y_bytes = (0, 0), 0  # of the largest stack of matrices
        self.team: Row = {"workers": 0}
        if client is not None:
            first, *others = client.scheduler_info(n_workers=-1)["workers"].values()
            self.team = {"threads": first["nthreads"], "memory": first["memory_limit"]}
            self.team |= {"workers": 1 + len(others)}
            self.team["cores"] = self.team["workers"] * self.team["threads"]
            if isinstance(client.cluster, LocalCluster):
                self.team["cores"] = min(self.team["cores"], CPU_COUNT)

    def _take_readings(self, of_workers: bool = True) -> None:
        """A worker that is lost takes with it what it has read and sent since the last call."""
        readings = [driver := _meter()()]
        if self._client is not None and of_workers:
            readings += self._client.run(_meter(), on_error="ignore").values()
        for process, *now in readings:
            read, sent = self._last.get(process, (0, 0))
            self._bytes[self._stage, "bytes_read"] += now[0] - read
            self._bytes[self._stage, "bytes_sent"] += now[1] - sent
            if process != driver[0]:
                self._bytes[self._stage, "bytes_sent_by_workers"] += now[1] - sent
            self._last[process] = now[0], now[1]

    def _enter(self, stage: str) -> None:
        # Asking the workers takes as long as a small stage, and without a graph they have no news.
        graphs = sum(n for (_, figure), n in self._path.totals.copy().items() if figure == "graphs")
        with self._path.waiting():
            self._take_readings(of_workers=graphs != self._graphs)
        self._graphs = graphs
        self._path.enter(stage)
        self._stage = stage

    @contextmanager
    def recording(self) -> Iterator[None]:
        stage, make_matrices = Journal.stage, Matrices.__init__

        @contextmanager
        def traced_stage(journal: Journal, name: str) -> Iterator[None]:
            outer = self._stage
            self._enter(name)
            try:
                with stage(journal, name):
                    yield
            finally:
                self._enter(outer)

        def traced_matrices(y: Matrices, *arguments: Any, **options: Any) -> None:
            make_matrices(y, *arguments, **options)
            if (n_bytes := sum(part.nbytes for part in y.parts)) > self.y_bytes:
                self.y_shape, self.y_bytes = y.shape, n_bytes

        self._take_readings()
        self._bytes.clear()
        spilled = _spilled(self._client)
        with ExitStack() as stack:
            stack.enter_context(patch.object(Journal, "stage", traced_stage))
            stack.enter_context(patch.object(Matrices, "__init__", traced_matrices))
            if self._client is not None:
                stack.enter_context(self._path.following(self._client))
            yield
        self._take_readings()
        self.bytes_spilled = _spilled(self._client) - spilled

    def figures(self, stage: str | None = None) -> Row:
        """Of one stage, or of the whole run with what lies between its stages."""

        def total(books: Counter[tuple[str, str]], figure: str) -> float:
            return sum(
                n for (at, name), n in books.items() if name == figure and stage in (None, at)
            )

        if self._client is None:
            return {"bytes_read": total(self._bytes, "bytes_read")}
        books = self._bytes + self._path.totals
        row = {figure: total(books, figure) for figure in (*_BYTES, *_OF_WORKERS)}
        path = {f"path_{who}": total(self._path.chain, who) for who in ("driver", "tasks")}
        return row | path | {"path_seconds": sum(path.values())}
