"""A run in progress: what stages use to compute, store and resume.

Resuming is replaying. The pipeline starts from the top every time; ``fill`` computes only the
blocks that are not intact, and ``remember`` only the records that are not there.
"""

import hashlib
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.utils import format_bytes

from ridgedask._errors import DamagedChunkError, ResourceError
from ridgedask._linalg import Array
from ridgedask._runtime import tasks
from ridgedask._runtime.job import Job, Pace
from ridgedask._runtime.journal import Journal, Observer
from ridgedask._runtime.scheduler import BASE_MEMORY, Scheduler
from ridgedask._settings import Resources
from ridgedask._store.blocks import Blocks, Index
from ridgedask._store.records import Fields, read_memo, write_memo, write_record
from ridgedask._store.snapshot import Snapshot
from ridgedask._store.store import Store

Record = TypeVar("Record")

# glibc maps larger arrays afresh each time, and pays their page faults again.
_LARGEST_CHUNK = 30 * 2**20
# A task holds several copies of a chunk while it encodes or factorises it.
_CHUNKS_PER_TASK = 24


def random_stream(seed: int, *key: str | int) -> np.random.Generator:
    """Randomness from the seed and from what it is for, never from a worker or an order."""
    numbers = (zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in key)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(numbers)))


def digest(*arrays: Array) -> str:
    """A short tag for the name of a job whose inputs may differ when the run resumes."""
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:8]


def chunk_bytes(task_memory: int) -> int:
    return max(2**20, min(_LARGEST_CHUNK, task_memory // _CHUNKS_PER_TASK))


class Run:
    def __init__(
        self, store: Store, seed: int, resources: Resources, observer: Observer | None = None
    ) -> None:
        self.store, self.seed, self.resources = store, seed, resources
        self.scheduler = Scheduler(resources)
        self.journal = Journal(store, observer)
        self.pace = Pace()
        self._outcome: dict[str, Fields] = {}

    def stage(self, name: str) -> AbstractContextManager[None]:
        return self.journal.stage(name)

    def rng(self, *key: str | int) -> np.random.Generator:
        return random_stream(self.seed, *key)

    def remember(self, name: str, kind: type[Record], compute: Callable[[], Record]) -> Record:
        """The stored dataclass ``name``, or else ``compute()``, stored.

        Fields are plain values or arrays without NaN, which come back as float64. Whatever
        decides where f is queried must be remembered: an SVD may flip its signs on replay.
        """
        if (record := self.recall(name, kind)) is None:
            record = compute()
            self.journal.flush()  # a resumed run skips `compute`, and would not book its queries
            write_memo(self.store.path / "work" / name, vars(record))
        return record

    def recall(self, name: str, kind: type[Record]) -> Record | None:
        with suppress(DamagedChunkError):
            return kind(**read_memo(self.store.path / "work" / name))
        return None

    def publish(self, name: str, fields: Fields) -> None:
        """Write one of the outcomes that `load`, `status` and `report` read."""
        write_record(self.store.path / "outcome" / name, fields)
        self._outcome[name] = fields

    def snapshot(self) -> Snapshot:
        """What the store now says, without reading back the outcomes just written."""
        return Snapshot.read(self.store.path, self._outcome)

    def can_afford(self, queries: int) -> bool:
        budget = self.resources.max_queries
        return budget is None or self.journal.spent + queries <= budget

    def queries_left(self, *jobs: Job) -> int:
        return sum(job.cost for job in jobs if not self.journal.booked(job.name))

    def require_queries(self, queries: int) -> None:
        if queries and not self.can_afford(queries):
            raise ResourceError(
                f"Stage '{self.journal.stage_name}' needs {queries:,} more queries; "
                f"{self.journal.spent:,} of max_queries = {self.resources.max_queries:,} are "
                f"spent. Resume with max_queries of at least {self.journal.spent + queries:,}; "
                "later stages will need more."
            )

    def require_disk(self, n_bytes: int) -> None:
        if n_bytes > (free := self.store.free_bytes()):
            raise ResourceError(
                f"Stage '{self.journal.stage_name}' needs {format_bytes(n_bytes)} of disk, and "
                f"{self.store.path} has {format_bytes(free)} free. Make room or move the store, "
                "and resume."
            )

    def require_memory(self, task: int = 0, driver: int = 0) -> None:
        capacity = self.scheduler.capacity()
        for who, needed, spare in (
            ("each task", task, capacity.task_memory),
            ("the driver", driver, capacity.driver_memory),
        ):
            if needed > spare:
                raise ResourceError(
                    f"From stage '{self.journal.stage_name}' on, {who} needs "
                    f"{format_bytes(needed)} of memory beside {format_bytes(BASE_MEMORY)} for "
                    f"Python itself, and has {format_bytes(max(spare, 0))}. Resume with a higher "
                    "memory limit or fewer threads."
                )

    def stored(self, name: str) -> Blocks | None:
        """The array of job ``name``, finished or not, if the job was begun."""
        with suppress(DamagedChunkError):
            return Blocks.open(self.store.path / "samples" / name, writable=True)
        return None

    def chunks(self, job: Job) -> tuple[int, int]:
        capacity = self.scheduler.capacity()
        max_bytes = self.resources.chunk_size or chunk_bytes(capacity.task_memory)
        return job.chunks(capacity.slots, max_bytes, self.pace)

    def fill(self, job: Job, chunks: tuple[int, int] | None = None) -> Blocks:
        """Run ``job`` on Dask into the store, skipping the blocks that are already intact."""
        self.require_queries(self.queries_left(job))
        blocks = self.stored(job.name)
        if blocks is None:
            chunks = chunks or self.chunks(job)
            self.require_disk(job.shape[0] * job.shape[1] * np.dtype(job.dtype).itemsize)
            path = self.store.path / "samples" / job.name
            blocks = Blocks.create(path, job.shape, chunks, job.dtype)
            missing = blocks.indices()
        else:
            missing = self._missing(blocks)
        if job.cost:
            self.journal.book(job.name, job.queries, job.gradient_queries)
        n_blocks = len(blocks.indices())
        self.journal.advance(done=n_blocks - len(missing), total=n_blocks)
        if missing:
            self._compute(job, blocks, missing)
        return blocks

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """``function`` of each item, as Dask tasks. Nothing is stored: not for queries."""
        results = self.scheduler.map(partial(tasks.measured, function), items, self._label())
        self._note_memory(max(peak for _, peak in results))
        return [result for result, _ in results]

    def _note_memory(self, peak: int, done: int = 0) -> None:
        self.journal.advance(done=done, worker_memory=0 if self.scheduler.client is None else peak)

    def compute(self, collections: Sequence[Any]) -> list[Any]:
        """Dask's own collections. Their tasks report no memory, so the workers are watched."""
        if (client := self.scheduler.client) is None:
            return self.scheduler.compute(collections)
        client.run(tasks.start_watching, on_error="ignore")
        try:
            return self.scheduler.compute(collections)
        finally:
            self._note_memory(
                max(client.run(tasks.stop_watching, on_error="ignore").values(), default=0)
            )

    def discard(self, job_name: str) -> None:
        """Delete samples that are known to be wrong. Their queries stay on the books."""
        shutil.rmtree(self.store.path / "samples" / job_name, ignore_errors=True)

    def _label(self) -> str:
        """Task names start with the stage's, which is what the dashboard groups by."""
        return self.journal.stage_name.replace(" ", "_")

    def _missing(self, blocks: Blocks) -> list[Index]:
        indices = blocks.indices()
        intact = self.scheduler.map(blocks.is_intact, indices, f"{self._label()}_check")
        return [index for index, good in zip(indices, intact, strict=True) if not good]

    def _compute(self, job: Job, blocks: Blocks, missing: list[Index]) -> None:
        """Build the job as a Dask array with the store's chunks, and write the missing ones."""
        label, token = self._label(), uuid.uuid4().hex
        samples = da.map_blocks(
            tasks.compute_block,
            self.scheduler.share(job.kernel, label, len(missing)),
            blocks,
            job.tile,
            chunks=da.core.normalize_chunks(blocks.chunks, blocks.shape),
            meta=np.empty((0, 0), blocks.dtype),
            name=f"{label}_samples-{token}",
        )
        stored = samples.map_blocks(
            tasks.store_block,
            blocks,
            chunks=(1, 2),
            meta=np.empty((0, 0)),
            name=f"{label}-{token}",
        ).to_delayed()

        def arrived(report: Array) -> None:
            self._note_memory(int(report[0, 1]), done=1)

        reports = self.scheduler.compute([stored[index] for index in missing], arrived)
        if job.cost:
            seconds = (
                sum(report[0, 0] for report in reports) * stored.size / len(missing) / job.cost
            )
            self.pace = replace(self.pace, per_query=min(self.pace.per_query, seconds))


@contextmanager
def open_run(
    path: str | PathLike[str] | None,
    settings: dict[str, Any],
    resources: Resources,
    observer: Observer | None = None,
) -> Iterator[Run]:
    """Claim the store at ``path``, or a temporary one, for a run with these plain settings.

    Check that the store belongs to this function or data, and then do the work inside
    ``run.journal.running()``: until then the status is left as it was.
    """
    with ExitStack() as stack:
        if path is None:
            folder = tempfile.TemporaryDirectory(prefix="ridgedask-", ignore_cleanup_errors=True)
            path = stack.enter_context(folder)
        store = Store.at(path)
        stack.enter_context(store.claim(settings))
        yield Run(store, settings["seed"], resources, observer)
