"""From a stage's work to its time, critical path, bytes and memory.

workflows/projection.py checks this model against recorded runs, stage by stage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dask.system import CPU_COUNT

from ridgedask._api.calibration import QueryCost, Rates
from ridgedask._api.forecast import Outlook, Work
from ridgedask._decomposition.search import batch_length
from ridgedask._runtime.crews import WORTH_SHARING
from ridgedask._runtime.job import MIN_TILES
from ridgedask._runtime.resident import place_for
from ridgedask._runtime.scheduler import BASE_MEMORY, Capacity
from ridgedask._targets.target import batch_size

# A stage runs about so many graphs in turn, and each takes this long on threads and on workers.
_GRAPHS, _GRAPH_SECONDS, _DISTRIBUTED_GRAPH_SECONDS = 5, 0.02, 0.08
# Flops that take as long as building one coordinate of a point.
_COORDINATE = 200
# Beside its arrays a process holds Dask's worker or scheduler with the dashboard, and each thread
# holds freed memory that the allocator keeps.
_DISTRIBUTED_MEMORY, _RETAINED_MEMORY = 100 * 2**20, 64 * 2**20
# Copies of a batch or a block that a task keeps alive at once.
_TEMPORARIES = 4

Costs = Sequence[QueryCost]  # of f and of its gradient


@dataclass(frozen=True)
class Team:
    """The processes that run the tasks: workers, or else the driver itself."""

    workers: int
    threads: int  # of each process
    memory: int
    local: bool = True  # they share this machine's cores

    @property
    def slots(self) -> int:
        return self.threads * max(1, self.workers)

    @property
    def cores(self) -> int:
        return min(self.slots, CPU_COUNT) if self.local else self.slots

    def capacity(self, chunk_size: int | None = None) -> Capacity:
        task_memory = (self.memory - BASE_MEMORY) // self.threads
        return Capacity(self.slots, task_memory, 0, chunk_size, max(1, self.workers))


@dataclass(frozen=True)
class Cost:
    """Of a stage. The critical path is its time on unboundedly many workers, with its tasks cut as
    they are for this team and a network that costs nothing."""

    task_seconds: float  # that the workers share
    path_tasks: float  # the part of those that lies on the critical path
    path_driver: float  # in which one process works, and the others wait
    bytes_read: float
    bytes_sent: float

    def seconds(self, cores: int) -> float:
        return self.path_driver + max(self.path_tasks, self.task_seconds / cores)


def seconds_in_f(work: Work, costs: Costs) -> float:
    return work.values * costs[0].seconds + work.gradients * costs[1].seconds


def stage_cost(outlook: Outlook, work: Work, costs: Costs, rates: Rates, team: Team) -> Cost:
    queries, place = work.values + work.gradients, place_for(work.basis, team.capacity())
    batches = math.ceil(outlook.m / batch_length(outlook.m, team.slots, place))
    streamed = work.basis * work.passes * batches * (place == "store")
    copied = work.basis * (place == "whole") * max(0, team.workers - 1)
    # Each graph that queries f carries it.
    carried = _GRAPHS * costs[0].size * bool(queries)
    sent = copied + team.workers * (carried + work.broadcast * (work.flops > WORTH_SHARING))
    shared = (
        seconds_in_f(work, costs) + (work.flops + _COORDINATE * outlook.d * queries) * rates.flop
    )
    shared += (work.written + work.read + sent) * rates.byte
    waiting = _GRAPHS * (_DISTRIBUTED_GRAPH_SECONDS if team.workers else _GRAPH_SECONDS)
    longest = shared / max(MIN_TILES, team.slots)
    return Cost(shared, longest, work.serial * rates.flop + waiting, work.read + streamed, sent)


def peak_memory(
    outlook: Outlook, work: Work, costs: Costs, team: Team, base: int = BASE_MEMORY
) -> tuple[int, int]:
    """Upper bounds for a worker, if any, and the driver. Each holds ``base`` before any data."""
    capacity, batch = team.capacity(), 8 * batch_size(outlook.d) * max(outlook.d, outlook.m)
    task = (
        work.task_memory + max(_TEMPORARIES * batch, *(c.memory for c in costs)) + _RETAINED_MEMORY
    )
    task += _TEMPORARIES * min(capacity.chunk_bytes, work.written)
    copies = {"whole": 1.5, "parts": 1.5 / capacity.workers, "store": 0}
    tasks = team.threads * task + work.held / capacity.workers
    tasks += work.basis * copies[place_for(work.basis, capacity)]
    if not team.workers:
        return 0, int(base + work.driver_memory + tasks)
    driver = work.driver_memory + _RETAINED_MEMORY + work.held * (work.flops <= WORTH_SHARING)
    return int(base + _DISTRIBUTED_MEMORY + tasks), int(base + _DISTRIBUTED_MEMORY + driver)
