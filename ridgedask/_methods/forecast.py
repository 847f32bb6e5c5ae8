"""The terms in which a stage forecasts its work. `cost_model` turns them into seconds."""

from dataclasses import dataclass, fields
from typing import Any

from ridgedask._methods.width import Width, width_of
from ridgedask._runtime.scheduler import Capacity
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings

# DGEMM flops that take as long as: a flop of QR; and for each n³ an SVD, a symmetric
# eigendecomposition and a joint diagonalisation.
QR, SVD, EIGH, JOINT = 2, 40, 15, 400
ELEMENTWISE = 20  # and an entry of an elementwise operation
_SIZES = ("held", "copied", "task_memory", "driver_memory", "y_shape", "search_batch")
_ONE_THREAD = Capacity(1, 2**30, 2**30)


@dataclass(frozen=True)
class Work:
    values: int = 0
    gradients: int = 0
    flops: float = 0.0  # of DGEMM; shared among the workers, as are the next four
    entries: float = 0.0  # of elementwise operations
    written: float = 0.0  # bytes
    read: float = 0.0
    mapped: float = 0.0  # read again through a mapping, which takes no time of its own
    lone_flops: float = 0.0  # in tasks that run one after another
    driver_flops: float = 0.0
    driver_entries: float = 0.0
    driver_written: float = 0.0
    driver_read: float = 0.0
    graphs: int = 2  # that the driver waits for, one after another
    gathered: float = 0.0  # bytes between the driver and one worker or another
    broadcast: float = 0.0  # from the driver to every worker
    carried: float = 0.0  # by each task of a job that has one for every thread
    exchanged: float = 0.0  # between tasks
    held: int = 0  # bytes that stay on the workers, all together
    copied: int = 0  # that stay on each of them
    task_memory: int = 0  # bytes, if the stage has to take the most samples that it can
    driver_memory: int = 0
    y_shape: tuple[int, int] = (0, 0)  # of the matrices that it samples
    search_batch: int = 0

    def __add__(self, later: "Work") -> "Work":
        """One after the other, so sizes take the larger and all else adds up."""
        pairs = {f.name: (getattr(self, f.name), getattr(later, f.name)) for f in fields(self)}
        joined: dict[str, Any] = {k: max(p) if k in _SIZES else sum(p) for k, p in pairs.items()}
        return Work(**joined)


@dataclass(frozen=True)
class Outlook:
    """A run that finds ``m`` ridges and whose first attempt at each stage succeeds."""

    settings: Settings
    m: int
    probe: Probe
    capacity: Capacity = _ONE_THREAD
    n_outputs: int = 1

    @property
    def slots(self) -> int:
        return self.capacity.slots

    @property
    def k(self) -> int:
        return min(self.m, self.settings.dim)

    @property
    def width(self) -> Width:
        return width_of(self.m, self.k)

    @property
    def rough(self) -> bool:
        return bool(self.probe.within(self.k, self.settings.dim).rough)

    def queries(self, count: int, **work: Any) -> Work:
        """Of the oracle if there is one."""
        return Work(0, count, **work) if self.settings.gradient else Work(count, 0, **work)
