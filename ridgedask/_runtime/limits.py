"""The budget of queries, the disk and the memory, checked before a stage spends them."""

from dataclasses import dataclass

from dask.utils import format_bytes

from ridgedask._errors import ResourceError
from ridgedask._runtime.journal import Journal
from ridgedask._runtime.scheduler import BASE_MEMORY, Scheduler
from ridgedask._store.store import Store


@dataclass
class Limits:
    max_queries: int | None
    store: Store
    scheduler: Scheduler
    journal: Journal
    recognition: int = 0  # queries with which a resumed run begins

    def can_afford(self, queries: int) -> bool:
        return self.max_queries is None or self.journal.spent + queries <= self.max_queries

    def to_resume(self, queries: int) -> int:
        """The max_queries with which a later call can recognise f, make ``queries`` new ones, and
        ask the verdict's again."""
        verdict = self.journal.noted("verdict_queries")
        if verdict is None:
            verdict = self.journal.noted("stages").get("verdict", {}).get("queries", 0)
        return self.journal.spent + self.recognition + queries + verdict

    def require_resumable(self) -> None:
        """Before a store's first query in this call, and its first write."""
        needed = self.to_resume(self.journal.noted("refused_queries") or 0)
        if self.max_queries is not None and needed > self.max_queries:
            result = " `ridgedask.load` gives its result." * self.journal.has_result
            raise ResourceError(
                f"{self.journal.spent:,} of max_queries = {self.max_queries:,} are spent on "
                f"{self.store.path}, and none was added.{result} Resume with max_queries of at "
                f"least {needed:,}."
            )

    def require_queries(self, queries: int) -> None:
        if queries and not self.can_afford(queries):
            self.journal.note(refused_queries=queries)
            raise ResourceError(
                f"Stage '{self.journal.stage_name}' needs {queries:,} more queries; "
                f"{self.journal.spent:,} of max_queries = {self.max_queries:,} are "
                f"spent. Resume with max_queries of at least {self.to_resume(queries):,}; "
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
