"""A run in progress, as the stages see it."""

import math
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import dask
import numpy as np

from ridgedask._errors import StoreError, StuckServerError
from ridgedask._linalg.crew import Crew
from ridgedask._runtime.crews import WORTH_KEEPING, WORTH_SHARING, DaskCrew
from ridgedask._runtime.journal import Journal, Observer
from ridgedask._runtime.limits import Limits
from ridgedask._runtime.process import task_with_one_blas_thread
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._runtime.steps import Steps
from ridgedask._settings import Resources
from ridgedask._store.meter import Meter
from ridgedask._store.outcome import Outcome
from ridgedask._store.store import Store
from ridgedask._store.temporary import temporary_store
from ridgedask._targets.target import Caller, Target


def random_stream(seed: int, *key: str | int) -> np.random.Generator:
    """Randomness from the seed and from what it is for, never from a worker or an order."""
    numbers = (zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in key)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(numbers)))


def blas_threads_for(flops: float) -> AbstractContextManager[None]:
    """On small matrices, the threads of NumPy's and SciPy's BLAS only wait for each other."""
    return nullcontext() if flops > WORTH_SHARING else task_with_one_blas_thread()


class Run:
    def __init__(
        self, store: Store, seed: int, resources: Resources, observer: Observer | None = None
    ) -> None:
        self.store, self.seed, self.rng = store, seed, partial(random_stream, seed)
        self.journal = Journal(store, Meter(store.live / "asked", resources.max_queries), observer)
        self.scheduler = Scheduler(resources, lambda reason: self.journal.note(waiting=reason))
        self.limits = Limits(resources.max_queries, store, self.scheduler, self.journal)
        self.steps = Steps(store, self.scheduler, self.journal, self.limits)
        self.outcome = Outcome(store, replacing=self.journal.has_result)

    def asking(self, target: Target) -> Target:
        """``target``, with every query counted. Refuses another output, model or config."""
        known = (self.store.holds_values() and self.journal.noted("source")) or {}
        for name, value in target.source.items():
            if known.get(name, value) != value:
                shown = "" if name == "config" else f" ({known[name]!r}, now {value!r})"
                raise StoreError(
                    f"{self.store.path} was made with another {name}{shown}, and was left "
                    "untouched. Repeat that one to resume, or choose another store."
                )
        self.journal.note(source=known | target.source)
        requests = self.store.live / "requests"  # a server goes on with those of an earlier call
        if self.journal.noted("cause") == StuckServerError.__name__:  # but not once it is restarted
            shutil.rmtree(requests, ignore_errors=True)
        return replace(target, caller=Caller(self.journal.meter.charge, requests))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Book what happens inside to stage ``name``."""
        with self.journal.stage(name), self.scheduler.watched(self.steps.note_memory):
            yield

    @contextmanager
    def apart(self, scope: str) -> Iterator[None]:
        """The steps inside are stored under names that start with ``scope``."""
        outer, self.journal.scope = self.journal.scope, scope
        try:
            yield
        finally:
            self.journal.scope = outer

    @contextmanager
    def working(self) -> Iterator[None]:
        """Until this begins, a store is left as it was. Its result changes only at a good end."""
        self.store.upgrade()
        with self.journal.running():
            yield
            self.outcome.commit()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """``function`` of each item, as Dask tasks. Nothing is stored: not for queries."""
        return self.scheduler.map(function, items, self.journal.label)

    def crew(self, flops: float = math.inf) -> Crew:
        """For work of that size, in the present stage."""
        return DaskCrew(self.scheduler, self.journal.label) if flops > WORTH_SHARING else Crew()

    @contextmanager
    def resumable(self, name: str, flops: float, *inputs: Any) -> Iterator[Crew]:
        """A `crew` for the step ``name``. If that is long, what it keeps outlives a kill."""
        if flops < WORTH_KEEPING:
            with blas_threads_for(flops):
                yield self.crew(flops)
            return
        pieces = self.steps.pieces(name, *inputs)
        yield DaskCrew(self.scheduler, self.journal.label, pieces)
        pieces.delete()

    def compute(self, *collections: Any) -> list[Any]:
        """Dask's own collections."""
        with dask.config.set({"optimization.fuse.active": False}):  # chains keep their names
            return self.scheduler.compute(collections)


@contextmanager
def open_run(
    path: str | PathLike[str] | None,
    settings: dict[str, Any],
    resources: Resources,
    observer: Observer | None = None,
) -> Iterator[Run]:
    """Claim the store at ``path``, or a temporary one, for a run with these plain settings.

    Check that the store belongs to this function or data, and then work in ``run.working()``.
    """
    with (
        temporary_store() if path is None else nullcontext(path) as folder,
        (store := Store.at(folder)).claim(settings),
    ):
        yield Run(store, settings["seed"], resources, observer)
