"""Stored steps, each with a tag of what it depends on.

Resuming is replaying. A method starts from the top every time, and a step that is stored with the
same tag is not computed again. One with another tag is stale, and is replaced.
"""

import hashlib
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from ridgedask._errors import DamagedChunkError
from ridgedask._linalg import Array
from ridgedask._linalg.crew import cut
from ridgedask._runtime import tasks
from ridgedask._runtime.job import Job, Pace
from ridgedask._runtime.journal import Journal
from ridgedask._runtime.limits import Limits
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._store.blocks import Blocks, Index
from ridgedask._store.pieces import Pieces
from ridgedask._store.records import read_memo, write_memo
from ridgedask._store.store import Store

Record = TypeVar("Record")
# Gets stored values, those of the present f, and a way to ask it once more. Raises if they differ.
Comparison = Callable[[Array, Array, Callable[[], Array]], None]

# Jobs whose names start like this are never resumed: a verdict is about the f of this very run.
_ALWAYS_ASKED, _AGAIN = "verdict", "asked-again"
_HASHED_AT_ONCE = 2**16  # entries, which stay in the cache
_CHECKED_HERE = 2**25  # bytes, which the driver reads sooner than it could ask the workers to


def digest(*arrays: Array) -> str:
    """For the name of a step whose inputs must be the same to the last bit."""
    state = hashlib.sha256()
    for array in arrays:
        state.update(np.ascontiguousarray(array).data)
    return state.hexdigest()[:8]


def tag(*inputs: Any) -> str:
    """Of arrays and plain values, to seven digits: another machine rounds the rest differently."""
    state = hashlib.sha256()
    for item in inputs:
        if isinstance(item, np.ndarray | float):
            flat, exponents = np.ravel(item), []
            for start in range(0, len(flat), _HASHED_AT_ONCE):
                mantissas, powers = np.frexp(flat[start : start + _HASHED_AT_ONCE].astype(float))
                state.update(mantissas.astype("<f4").tobytes())
                exponents.append(powers.astype("<i2").tobytes())
            state.update(b"".join(exponents))
        else:
            state.update(f"{item};".encode())
    return state.hexdigest()[:16]


def _damaged(blocks: Blocks, indices: list[Index]) -> list[Index]:
    return [index for index in indices if not blocks.is_intact(index)]


@dataclass(frozen=True)
class _Cut:
    slots: int


class Steps:
    def __init__(self, store: Store, scheduler: Scheduler, journal: Journal, limits: Limits):
        self._samples, self._work = store.path / "samples", store.path / "work"
        self._scheduler, self._journal, self._limits = scheduler, journal, limits
        self.pace = Pace()
        self.trusts_untagged = True  # whether format 1's steps, which have no tag, still serve
        self.compare: Comparison | None = None
        self._asked: dict[Path, int] = {}  # the costs of the verdict's jobs that this run filled

    def _array(self, name: str) -> Path:
        return self._samples / (self._journal.scope + name)

    def _memo(self, name: str) -> Path:
        return self._work / (self._journal.scope + name)

    def _is_current(self, stored: Blocks, wanted: str) -> bool:
        found = stored.attributes.get("inputs")
        return found == wanted or (found is None and self.trusts_untagged)

    def remember(
        self, name: str, kind: type[Record], compute: Callable[[], Record], *inputs: Any
    ) -> Record:
        """The stored dataclass ``name`` if it came from these inputs, or else ``compute()``.

        Fields are plain values or arrays without NaN, which come back as float64. Whatever
        decides where f is queried must be remembered: an SVD may flip its signs on replay.
        """
        if (record := self.recall(name, kind, *inputs)) is None:
            self.keep(name, record := compute(), *inputs)
        return record

    def keep(self, name: str, record: Any, *inputs: Any) -> None:
        """For `recall`, in place of any earlier record of that name."""
        self._journal.flush()  # a resumed run skips what led to it, and would not book its queries
        write_memo(self._memo(name), vars(record), tag(*inputs))

    def recall(self, name: str, kind: Any, *inputs: Any) -> Any:
        """Without inputs, the record is a fact about f, which no release can make stale."""
        with suppress(DamagedChunkError):
            stored = Blocks.open(self._memo(name))
            if not inputs or self._is_current(stored, tag(*inputs)):
                values = read_memo(stored)
                with suppress(TypeError):  # an earlier release's record may have other fields
                    return kind(**values)
        return None

    def pieces(self, name: str, *inputs: Any) -> Pieces:
        """Of the step ``name``. Other workers go on with it as it was cut for the first."""
        name, present = f"{name}-piece", _Cut(self._scheduler.capacity().slots)
        slots = self.remember(name, _Cut, lambda: present, *inputs).slots
        return Pieces(self._memo(name), tag(slots, *inputs), slots)

    def names(self, pattern: str) -> list[str]:
        scope = self._journal.scope
        return sorted(path.name.removeprefix(scope) for path in self._samples.glob(scope + pattern))

    def found(self, pattern: str) -> Blocks | None:
        """An array with such a name, whatever it was made from."""
        with suppress(DamagedChunkError, IndexError):
            return Blocks.open(self._array(self.names(pattern)[0]))
        return None

    def begun(self, name: str, shape: tuple[int, ...], *inputs: Any) -> Blocks | None:
        """The array ``name``, finished or not, unless it is absent or stale."""
        with suppress(DamagedChunkError):
            stored = Blocks.open(self._array(name), writable=True)
            if stored.shape == shape and self._is_current(stored, tag(*inputs)):
                return stored
            self._journal.supersede(name)
        return None

    def queries_left(self, *jobs: Job) -> int:
        """What these jobs would add to the books."""
        for job in jobs:
            self.begun(job.name, job.shape, *job.inputs)
        return sum(job.cost for job in jobs if not self._journal.booked(job.name))

    def has(self, name: str) -> bool:
        """Whether a run has remembered ``name``, even if the record is damaged now."""
        return self._memo(name).exists()

    def forget_if_all(self, *names: str) -> None:
        """Forget these records, unless later steps rest on them."""
        if {file.parent.name for file in self._work.glob("*/zarr.json")} <= set(names):
            for name in names:
                self.forget(name)

    def forget(self, name: str) -> None:
        shutil.rmtree(self._memo(name), ignore_errors=True)

    def start_afresh(self, keeping: str = "") -> None:
        """Forget every step. Their queries stay on the books, and the job ``keeping`` goes on."""
        for path in (*self._samples.glob("*/"), *self._work.glob("*/")):
            if path.name != "outcome":
                shutil.rmtree(path, ignore_errors=True)
        self._journal.supersede_all(keeping)
        self._asked.clear()

    def discard(self, name: str) -> None:
        """Delete samples that are known to be wrong. Their queries stay on the books."""
        shutil.rmtree(self._array(name), ignore_errors=True)

    def note_memory(self, peak: int, done: int = 0) -> None:
        self._journal.advance(done, worker_memory=peak if self._scheduler.client else 0)

    def chunks(self, job: Job) -> tuple[int, int]:
        capacity = self._scheduler.capacity()
        return job.chunks(capacity.slots, capacity.chunk_bytes, self.pace)

    def fill(
        self, job: Job, chunks: tuple[int, int] | None = None, needs: Sequence[Delayed] = ()
    ) -> Blocks:
        """Run ``job`` on Dask into the store, skipping the blocks that are already intact.
        Each task is given ``needs``, which the workers hold."""
        blocks, label = self.begun(job.name, job.shape, *job.inputs), self._journal.label
        if blocks is None:
            self._limits.require_queries(job.cost)

        def samples(blocks: Blocks, missing: list[Index]) -> da.Array:
            self._limits.require_queries(sum(blocks.share(job.cost, index) for index in missing))
            return da.map_blocks(
                tasks.compute_block,
                self._scheduler.share(job.kernel, label, len(missing)),
                blocks,
                self._journal.meter,
                job.cost,
                job.tile,
                "\n".join(str(need.key) for need in needs),  # Dask would replace plain keys
                *needs,
                chunks=da.core.normalize_chunks(blocks.chunks, blocks.shape),
                meta=np.empty((0, 0), blocks.dtype),
                name=f"{label}_samples-{uuid.uuid4().hex}",
            )

        fresh = blocks is None
        blocks = blocks or self.create(
            job.name, job.shape, chunks or self.chunks(job), job.inputs, job.dtype
        )
        if job.cost and job.name != _AGAIN:
            self._journal.book(job.name, job.queries, job.gradient_queries)
        if not fresh and job.name.startswith(_ALWAYS_ASKED) and blocks.path not in self._asked:
            self._ask_again(job, blocks)
        elif (seconds := self._complete(blocks, fresh, samples)) and job.cost:
            self.pace = replace(self.pace, per_query=min(self.pace.per_query, seconds / job.cost))
        if job.name.startswith(_ALWAYS_ASKED):
            self._asked[blocks.path] = job.cost
            self._journal.note(verdict_queries=sum(self._asked.values()))
        return blocks

    def _ask_again(self, job: Job, blocks: Blocks) -> None:
        """Replace an earlier run's values by those of the present f. The books count them once."""
        unbooked = replace(job, name=_AGAIN)

        def ask() -> Array:
            self.discard(unbooked.name)
            try:
                return self.fill(unbooked, self.chunks(job)).read()
            finally:
                self.discard(unbooked.name)

        values = ask()
        if self.compare is not None and "inputs" in blocks.attributes:  # or the points may differ
            with suppress(DamagedChunkError):
                self.compare(blocks.read(), values, ask)
        for index in blocks.indices():
            blocks.write(index, values[blocks.region(index)])

    def store(self, name: str, array: da.Array, *inputs: Any) -> Blocks:
        """Any Dask array with two axes that asks f nothing, likewise. It keeps its chunks."""
        found = self.begun(name, array.shape, *inputs)
        blocks = found or self.create(name, array.shape, array.chunksize, inputs, array.dtype.name)
        self._complete(blocks, found is None, lambda *_: array.rechunk(blocks.chunks))
        return blocks

    def whole(self, name: str, *inputs: Any) -> Blocks | None:
        """The array that `create` began, if it is current and intact."""
        with suppress(DamagedChunkError):
            stored = Blocks.open(self._array(name))
            if self._is_current(stored, tag(*inputs)) and not self._missing(stored):
                return stored
        return None

    def create(
        self, name: str, shape: Any, chunks: Any, inputs: Any, dtype: str = "float64"
    ) -> Blocks:
        """An empty array, for the caller to fill."""
        self._limits.require_disk(shape[0] * shape[1] * np.dtype(dtype).itemsize)
        return Blocks.create(self._array(name), shape, chunks, dtype, {"inputs": tag(*inputs)})

    def put(self, name: str, values: Array, height: int) -> Blocks:
        """An array of the driver's, for tasks that each need only that many of its rows."""
        blocks = self.create(name, values.shape, (height, values.shape[1]), ())
        for index in blocks.indices():
            blocks.write(index, values[blocks.region(index)])
        return blocks

    def _missing(self, blocks: Blocks) -> list[Index]:
        every, label = blocks.indices(), f"{self._journal.label}_check"
        if blocks.nbytes < _CHECKED_HERE:
            return _damaged(blocks, every)
        shares = [every[some] for some in cut(len(every), self._scheduler.capacity().slots)]
        return list(chain(*self._scheduler.map(partial(_damaged, blocks), shares, label)))

    def _complete(
        self, blocks: Blocks, fresh: bool, source: Callable[[Blocks, list[Index]], da.Array]
    ) -> float:
        """Store the blocks that are not intact. Returns the seconds that all would take."""
        label, n_blocks = self._journal.label, len(blocks.indices())
        missing = blocks.indices() if fresh else self._missing(blocks)
        self._journal.advance(done=n_blocks - len(missing), total=n_blocks)
        if not missing:
            return 0.0
        # Dask's chunks are Zarr's, so writers never meet. It fuses all that a block goes through.
        options: Any = {"lock": False, "compute": False, "return_stored": True}
        target: Any = blocks
        stored = da.store(source(blocks, missing), target, load_stored=False, **options)
        costs = stored.map_blocks(
            tasks.read_cost, meta=np.empty((0, 0), object), name=f"{label}-{uuid.uuid4().hex}"
        ).to_delayed()
        reports = self._scheduler.compute(
            [costs[index] for index in missing], lambda cost: self.note_memory(cost.memory, 1)
        )
        return sum(cost.seconds for cost in reports) * n_blocks / len(missing)
