"""Refuse at the start a run with ``n_ridges`` that a later stage would have to refuse.

Only lower bounds refuse. A forecast is none: it takes the ridges to span all that they can.
"""

import logging
import math

import numpy as np
from dask.utils import format_bytes

from ridgedask._errors import ResourceError
from ridgedask._methods.forecast import Outlook
from ridgedask._methods.method import Method
from ridgedask._runtime.run import Run
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings

# The leanest PCA holds 11 arrays of n × n in one task, for n ≥ 1.1 m matrices: this many of m × m.
_PCA_SQUARES = 13


def least_task_memory(settings: Settings) -> int:
    return 8 * _PCA_SQUARES * (settings.n_ridges or 0) ** 2 * (settings.method == "subspace")


def least_disk(settings: Settings) -> int:
    """The model's directions, and m² samples: m matrices of m entries, or a pencil's two."""
    m = settings.n_ridges or 0
    return m * (8 * settings.dim + m * np.dtype(settings.storage).itemsize)


def _room(run: Run) -> int:
    return run.store.free_bytes() + run.store.sample_bytes()


def require_room(run: Run, settings: Settings) -> None:
    run.limits.require_memory(task=least_task_memory(settings))
    if (needed := least_disk(settings)) > (room := _room(run)):
        raise ResourceError(
            f"{settings.n_ridges:,} ridges need at least {format_bytes(needed)} of disk, and "
            f"{run.store.path} has room for {format_bytes(room)}. Make room or move the store. "
            "`ridgedask plan` shows all that the run would need."
        )


def warn_of_disk(run: Run, method: Method, settings: Settings) -> None:
    """For one output, once the noise is known. The gradients will settle it."""
    if settings.n_ridges is None or (probe := run.steps.recall("probe", Probe)) is None:
        return
    outlook = Outlook(settings, settings.n_ridges, probe)
    entries = max(math.prod(work.y_shape) for work in method.forecast(outlook).values())
    if (needed := entries * np.dtype(settings.storage).itemsize) > (room := _room(run)):
        logging.getLogger(__name__).warning(
            f"If the ridges span {outlook.k:,} dimensions, the Hessians need "
            f"{format_bytes(needed)} of disk, and the run will be refused after the gradients: "
            f"{run.store.path} has room for {format_bytes(room)}."
        )
