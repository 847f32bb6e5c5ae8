"""The budget of queries, the disk and the memory, checked before a stage spends them."""

from dataclasses import dataclass

from dask.utils import format_bytes

from ridgedask._errors import ResourceError
from ridgedask._runtime.journal import Journal
from ridgedask._runtime.scheduler import BASE_MEMORY, Scheduler
from ridgedask._store.store import Store


@dataclass(frozen=True)
class Limits:
    max_queries: int | None
    store: Store
    scheduler: Scheduler
    journal: Journal

    def can_afford(self, queries: int) -> bool:
        return self.max_queries is None or self.journal.spent + queries <= self.max_queries

    def require_queries(self, queries: int) -> None:
        if queries and not self.can_afford(queries):
            raise ResourceError(
                f"Stage '{self.journal.stage_name}' needs {queries:,} more queries; "
                f"{self.journal.spent:,} of max_queries = {self.max_queries:,} are "
                f"spent. Resume with max_queries of at least {self.journal.spent + queries:,}; "
                "later stages will need more. `approximate` makes the best of a fixed budget."
            )

    def require_disk(self, n_bytes: int) -> None:
        if n_bytes > (free := self.store.free_bytes()):
            raise ResourceError(
                f"Stage '{self.journal.stage_name}' needs {format_bytes(n_bytes)} of disk, and "
                f"{self.store.path} has {format_bytes(free)} free. Make room or move the store, "
                "and resume."
            )

    def require_memory(self, task: int = 0, driver: int = 0, workers: int = 0) -> None:
        """``workers`` is for data that all of them share among themselves."""
        capacity = self.scheduler.capacity()
        for who, needed, spare in (
            ("each task", task, capacity.task_memory),
            ("each worker", workers // capacity.workers, capacity.worker_memory),
            ("the driver", driver, capacity.driver_memory),
        ):
            if needed > spare:
                raise ResourceError(
                    f"From stage '{self.journal.stage_name}' on, {who} needs "
                    f"{format_bytes(needed)} of memory beside {format_bytes(BASE_MEMORY)} for "
                    f"Python itself, and has {format_bytes(max(spare, 0))}. Resume with a higher "
                    "memory limit or fewer threads."
                )
