"""From a stage's forecast of its work to its time, critical path, bytes and memory.

workflows/projection.py checks this model against recorded runs, stage by stage.
"""

import math
from dataclasses import dataclass

from dask.system import CPU_COUNT

from ridgedask._api.calibration import QueryCost, Rates
from ridgedask._api.forecast import Outlook, Work
from ridgedask._decomposition.search import batch_length
from ridgedask._runtime.job import MIN_TILES
from ridgedask._runtime.resident import place_for
from ridgedask._runtime.scheduler import BASE_MEMORY, Capacity
from ridgedask._targets.target import batch_size

# The round trip of a graph with its bookkeeping, on threads and on workers.
_GRAPH_SECONDS, _DISTRIBUTED_GRAPH_SECONDS = 0.03, 0.06
# Flops that take as long as building one coordinate of a point.
_COORDINATE = 60
# Beside its arrays a process holds Dask's worker or scheduler with the dashboard, and each thread
# holds freed memory that the allocator keeps.
DISTRIBUTED_MEMORY, _RETAINED_MEMORY = 100 * 2**20, 64 * 2**20
# Arrays of a batch's size that a network keeps alive at once, each as wide as f's hidden layer.
_TEMPORARIES = 4

Costs = tuple[QueryCost, QueryCost]  # of f and of its gradient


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

    def capacity(self, driver_memory: int = 0, chunk_size: int | None = None) -> Capacity:
        task_memory = (self.memory - BASE_MEMORY) // self.threads
        return Capacity(self.slots, task_memory, driver_memory, chunk_size, max(1, self.workers))


@dataclass(frozen=True)
class Cost:
    """Of a stage. The critical path is its time on unboundedly many workers, with its tasks cut as
    they are for this team and a network that costs nothing."""

    task_seconds: float  # that the workers share
    path_tasks: float  # the part of those that lies on the critical path
    path_driver: float  # in which one process works, and the others wait
    bytes_read: float
    bytes_sent: float

    @property
    def path_seconds(self) -> float:
        return self.path_driver + self.path_tasks

    def seconds(self, cores: float) -> float:
        return self.path_driver + max(self.path_tasks, self.task_seconds / cores)


def seconds_in_f(work: Work, costs: Costs) -> float:
    return work.values * costs[0].seconds + work.gradients * costs[1].seconds


def stage_cost(outlook: Outlook, work: Work, costs: Costs, rates: Rates, team: Team) -> Cost:
    queries, place = work.values + work.gradients, place_for(work.basis, team.capacity())
    batches = math.ceil(outlook.m / batch_length(outlook.m, team.slots, place))
    read = work.read + work.basis * (max(1, work.passes * batches) if place == "store" else 1)
    copied = work.basis * (place == "whole") * (team.workers - 1) / max(1, team.workers)
    # Each graph that queries f carries it.
    sent = team.workers * (copied + work.broadcast + work.graphs * costs[0].size * bool(queries))
    shared = seconds_in_f(work, costs) + (work.written + sent) * rates.written
    shared += (work.flops + _COORDINATE * outlook.settings.dim * queries) * rates.flop
    shared += (work.read + work.basis) * rates.read  # further passes go through a mapping
    serial = work.serial * rates.flop
    serial += work.graphs * (_DISTRIBUTED_GRAPH_SECONDS if team.workers else _GRAPH_SECONDS)
    return Cost(shared, shared / max(MIN_TILES, team.slots), serial, read, sent)


def peak_memory(
    outlook: Outlook, work: Work, costs: Costs, team: Team, base: int
) -> tuple[int, int]:
    """Upper bounds for a worker, if any, and the driver. Each holds ``base`` before any data."""
    dim, capacity = outlook.settings.dim, team.capacity()
    batch = 8 * _TEMPORARIES * batch_size(dim) * max(dim, outlook.m)
    task = work.task_memory + max(batch, *(cost.memory for cost in costs)) + _RETAINED_MEMORY
    task += _TEMPORARIES * min(capacity.chunk_bytes, int(work.written))
    share = {"whole": 1.5, "parts": 1.5 / capacity.workers, "store": 0}
    tasks = team.threads * task + int(work.basis * share[place_for(work.basis, capacity)])
    if team.workers:
        return base + tasks, base + work.driver_memory + _RETAINED_MEMORY
    return 0, base + work.driver_memory + tasks
