"""From a stage's forecast of its work to its time, critical path, bytes and memory.

workflows/projection.py checks this model against recorded runs, stage by stage.
"""

from dataclasses import dataclass

from dask.system import CPU_COUNT

from ridgedask._api.calibration import QueryCost, Rates
from ridgedask._methods.forecast import Outlook, Work
from ridgedask._runtime.job import MIN_TILES
from ridgedask._runtime.scheduler import BASE_MEMORY, Capacity
from ridgedask._targets.target import batch_size

# Bookkeeping of a stage in the driver; the round trip of a graph on threads and on workers.
_STAGE_SECONDS, _GRAPH_SECONDS, _DISTRIBUTED_GRAPH_SECONDS = 0.08, 0.02, 0.05
# Elementwise passes over a point's coordinates to build it.
_POINT_PASSES = 3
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

    def capacity(self, driver_memory: int, chunk_size: int | None = None) -> Capacity:
        task_memory = (self.memory - BASE_MEMORY) // self.threads
        return Capacity(self.slots, task_memory, driver_memory, chunk_size, max(1, self.workers))


@dataclass(frozen=True)
class Cost:
    """Of a stage. The critical path is its time on unboundedly many workers, with its tasks cut as
    they are for this team and a network that costs nothing."""

    task_seconds: float
    path_tasks: float
    path_driver: float
    bytes_read: float
    bytes_sent: float
    waiting: float  # seconds of scheduling and sending

    def seconds(self, cores: float) -> float:
        tasks = max(self.path_tasks, self.task_seconds / cores)
        return self.path_driver + self.waiting + tasks


def seconds_in_f(work: Work, costs: Costs) -> float:
    return work.values * costs[0].seconds + work.gradients * costs[1].seconds


def stage_cost(work: Work, costs: Costs, rates: Rates, team: Team, dim: int) -> Cost:
    entries = work.entries + _POINT_PASSES * dim * (work.values + work.gradients)
    shared = seconds_in_f(work, costs) + work.flops * rates.flop + entries * rates.entry
    shared += work.written * rates.written + work.read * rates.read
    pieces, lone = max(MIN_TILES, 4 * team.slots), work.lone_flops * rates.flop
    driver = work.driver_flops * rates.flop + work.driver_entries * rates.entry
    driver += work.driver_written * rates.written + work.driver_read * rates.read
    # The scheduler, in the driver's process, passes on what the driver sends and gathers. Each
    # graph that queries f carries it.
    broadcast = work.broadcast + work.graphs * costs[0].size * bool(work.values + work.gradients)
    relayed = 2 * (work.gathered + broadcast) + (1 + team.slots) * work.carried
    exchanged = (work.exchanged / max(1, team.workers) + broadcast) * (team.workers - 1)
    relayed, exchanged = (relayed, exchanged) if team.workers else (0.0, 0.0)
    waiting = work.graphs * (_DISTRIBUTED_GRAPH_SECONDS if team.workers else _GRAPH_SECONDS)
    return Cost(
        task_seconds=shared + lone,
        path_tasks=shared / pieces + lone,
        path_driver=driver + _STAGE_SECONDS,
        bytes_read=work.read + work.driver_read + work.mapped,
        bytes_sent=relayed + exchanged,
        waiting=waiting + (relayed + exchanged / max(1, team.workers)) * rates.written,
    )


def peak_memory(
    outlook: Outlook, work: Work, costs: Costs, team: Team, base: int
) -> tuple[int, int]:
    """Upper bounds for a worker, if any, and the driver. Each holds ``base`` before any data."""
    dim = outlook.settings.dim
    batch = 8 * _TEMPORARIES * batch_size(dim) * max(dim, outlook.m)
    task = work.task_memory + max(batch, *(cost.memory for cost in costs)) + _RETAINED_MEMORY
    task += _TEMPORARIES * min(outlook.capacity.largest_block or 0, int(work.written))
    tasks = team.threads * task + work.copied + work.held // max(1, team.workers)
    if team.workers:
        return base + tasks, base + work.driver_memory + _RETAINED_MEMORY
    return 0, base + work.driver_memory + tasks
