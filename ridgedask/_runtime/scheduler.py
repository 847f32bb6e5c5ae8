"""One Dask graph, on threads in this process or on a ``distributed`` cluster."""

import threading
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.threaded
import psutil
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from ridgedask._cluster.simulators import DAEMON_ADVICE, DAEMON_ERROR, GIL_ADVICE
from ridgedask._errors import KilledWorkersError, TargetError
from ridgedask._runtime import tasks
from ridgedask._runtime.process import one_blas_thread
from ridgedask._runtime.threads import Threads
from ridgedask._runtime.waiting import needing_workers
from ridgedask._settings import Resources

# Python with NumPy, SciPy, Dask and Zarr loaded, before any data.
BASE_MEMORY = 260 * 2**20


@dataclass(frozen=True)
class Capacity:
    slots: int  # tasks at a time
    task_memory: int  # bytes that one task may use
    driver_memory: int
    largest_block: int | None = None  # bytes, if the user has said
    workers: int = 1  # processes

    @property
    def worker_memory(self) -> int:
        """Bytes for all the tasks of one process."""
        return self.task_memory * max(1, self.slots // self.workers)

    @property
    def chunk_bytes(self) -> int:
        """A task holds several copies of a chunk while it encodes or factorises it. Above 30 MiB
        glibc maps an array afresh each time, and pays its page faults again."""
        return self.largest_block or max(2**20, min(30 * 2**20, self.task_memory // 24))


class Scheduler:
    def __init__(
        self, resources: Resources, on_wait: Callable[[str | None], None] = lambda reason: None
    ) -> None:
        """``on_wait`` hears what keeps all tasks from running, and None when nothing does."""
        self.client, self._on_wait = resources.client, on_wait
        self._threads = resources.threads or CPU_COUNT
        self._workers: dict[str, Any] = {}
        self._watching: list[bool] = []  # for each open `watched`, whether it has begun
        self._chunk_size = resources.chunk_size
        self._memory = resources.memory_limit or psutil.virtual_memory().total

    def capacity(self) -> Capacity:
        spare = self._memory - BASE_MEMORY
        if self.client is None:
            return Capacity(self._threads, spare // self._threads, spare, self._chunk_size)
        # Workers come and go, and an adaptive cluster has none until there are tasks.
        self._workers = self.client.scheduler_info(n_workers=-1)["workers"] or self._workers
        workers = self._workers.values() or [{"memory_limit": None, "nthreads": 1}]
        task_memory = min(
            ((worker["memory_limit"] or self._memory) - BASE_MEMORY) // worker["nthreads"]
            for worker in workers
        )
        slots = sum(worker["nthreads"] for worker in workers)
        return Capacity(slots, int(task_memory), spare, self._chunk_size, len(workers))

    def addresses(self) -> list[str]:
        """Of the workers that `capacity` saw last."""
        return sorted(self._workers)

    @contextmanager
    def watched(self, note: Callable[[int], None]) -> Iterator[None]:
        """``note`` gets the workers' peak memory during the ``with`` block, from its first graph
        on. A block without one, as most are in a replay, costs no message."""
        self._watching.append(False)
        try:
            yield
        finally:
            if self._watching.pop():
                peaks = self.client.run(tasks.stop_watching, on_error="ignore")
                note(max(peaks.values(), default=0))

    @contextmanager
    def _submitting(self) -> Iterator[None]:
        """Large graphs are the price of inputs that outlive the workers: scattered data would die
        with them."""
        if self._watching and not self._watching[-1]:
            self._watching[-1] = True
            self.client.run(tasks.start_watching, on_error="ignore")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            yield

    @contextmanager
    def as_default(self) -> Iterator[None]:
        """For those of Dask's functions that persist their arrays by themselves."""
        with ExitStack() as stack:
            if self.client is None:
                stack.enter_context(one_blas_thread())
                stack.enter_context(dask.config.set(scheduler="threads", num_workers=self._threads))
            else:
                stack.enter_context(self.client.as_current())
                # Dask would take the owner of a bound method for a client.
                stack.enter_context(dask.config.set(scheduler=partial(self._persisted)))
            yield

    def _persisted(self, graph: Any, keys: Any, **_: Any) -> list[Any]:
        from distributed import futures_of, wait

        futures = self.persist(graph, keys)
        with needing_workers(self.client, futures_of(futures), self._on_wait):
            wait(futures)
        return futures

    def share(self, function: Callable[..., Any], label: str, n_tasks: int) -> Delayed | bytes:
        """A graph node that carries ``function`` to each worker once. Unlike scattered data, it
        outlives the workers that hold it.

        Dask spreads tasks evenly only if there are more than two for each thread. It would send
        fewer all to the worker that has the node, so those carry the function themselves.
        """
        payload: Any = function
        if self.client is not None:
            try:
                payload = cloudpickle.dumps(function)
            except Exception as error:
                raise TargetError(
                    f"The target cannot be sent to workers: {type(error).__name__}: {error}. "
                    "Make it a function of an importable module, or run without workers."
                ) from error
            if n_tasks <= 2 * self.capacity().slots:
                return payload
        return dask.delayed(payload, name=f"{label}_inputs-{uuid.uuid4().hex}", traverse=False)

    def call(self, function: Callable[[], Any], label: str) -> Any:
        """``function()``, run where tasks run."""
        return self.map(lambda _: function(), [None], label)[0]

    def map(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        label: str,
        on_result: Callable[[Any], None] | None = None,
    ) -> list[Any]:
        shared, token = self.share(function, label, len(items)), uuid.uuid4().hex
        call = dask.delayed(tasks.call, name=f"call-{token}")
        return self.compute(
            [
                call(shared, item, dask_key_name=(f"{label}-{token}", i))
                for i, item in enumerate(items)
            ],
            on_result,
        )

    def persist(
        self, graph: dict[Any, Any], keys: Any, homes: dict[Any, str] | None = None
    ) -> list[Any]:
        """Futures of these keys. A task with a home is computed there, while that worker lives."""
        wishes: dict[str, Any] = {}
        if homes and "workers" not in dask.get_annotations():
            lists = defaultdict(list, {key: [name] for key, name in homes.items()})
            wishes = {"workers": lists.__getitem__, "allow_other_workers": True}
        with self._submitting(), dask.annotate(**wishes):
            return list(self.client.get(graph, keys, sync=False))

    def compute(
        self, collections: Sequence[Any], on_result: Callable[[Any], None] | None = None
    ) -> list[Any]:
        """Compute Dask collections, passing the result of each ``Delayed`` on as it arrives."""
        if self.client is None:
            return self._on_threads(collections, on_result or (lambda _: None))
        with self._submitting():
            futures = self.client.compute(list(collections))
        return self.gather(futures, on_result)

    def _on_threads(
        self, collections: Sequence[Any], on_result: Callable[[Any], None]
    ) -> list[Any]:
        wanted = {item.key for item in collections if isinstance(item, Delayed)}
        caller = threading.get_ident()

        def posttask(key: Any, result: Any, *_: Any) -> None:
            if key in wanted and threading.get_ident() == caller:
                on_result(result)

        hooks = Callback(posttask=posttask)._callback
        with one_blas_thread(), Threads(self._threads) as pool:
            return list(
                dask.compute(
                    *collections, scheduler=dask.threaded.get, pool=pool, callbacks=[hooks]
                )
            )

    def gather(
        self, futures: list[Any], on_result: Callable[[Any], None] | None = None
    ) -> list[Any]:
        from distributed import KilledWorker, as_completed

        try:
            with needing_workers(self.client, futures, self._on_wait):
                if on_result is not None:
                    for batch in as_completed(futures, loop=self.client.loop).batches():
                        for result in self.client.gather(batch):
                            on_result(result)
                return self.client.gather(futures)
        except TargetError as error:
            if DAEMON_ERROR in str(error):
                raise TargetError(f"{error}\n{DAEMON_ADVICE}") from error
            raise
        except KilledWorker as error:
            raise KilledWorkersError(
                f"Task {error.task} killed every worker that tried it: f crashes its process, or "
                f"the workers have too little memory. {GIL_ADVICE} Finished blocks stay in the "
                "store."
            ) from error
        finally:
            unfinished = [future for future in futures if not future.done()]
            if unfinished and self.client.status == "running":
                self.client.cancel(unfinished)
