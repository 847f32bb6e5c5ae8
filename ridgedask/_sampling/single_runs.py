"""Runs of f that may fail, by raising, by a value that is not finite, or by killing a worker."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ridgedask._errors import FailedRunError, KilledWorkersError, NotFiniteError
from ridgedask._linalg import Array
from ridgedask._store.metadata import Fields
from ridgedask._store.run_log import RunLog, key_of

Value = TypeVar("Value")

CRASHED = "f killed its process, or the process was killed while f ran."
_LONGEST_MESSAGE, _KINDS_KEPT = 2000, 5
_STORED_ENTRIES = 2**20


def try_once(log: RunLog, x: Array, call: Callable[[], Array]) -> tuple[Array | None, str | None]:
    """The values at the one point ``x``, or else what went wrong."""
    with log.begun(key_of(x)) as crashed:
        try:
            return (None, CRASHED) if crashed else (call(), None)
        except FailedRunError as error:
            return None, str(error).partition("\nThe point was")[0][:_LONGEST_MESSAGE]
        except NotFiniteError as error:
            return None, str(error).partition(" at x = ")[0] + "."


def outliving_workers(log: RunLog, work: Callable[[], Value]) -> Value:
    """Dask gives up on a task that was on several dying workers, innocent as it may be."""
    seen = None
    while True:
        try:
            return work()
        except KilledWorkersError:
            if seen == (seen := (len(log.keys()), log.n_marks())) or not any(seen):
                raise


def failure_fields(points: Array, errors: list[str], count: int | None = None) -> Fields:
    """What a store says of failed runs: how many, where, and the commonest errors."""
    points = points[np.isfinite(points).all(axis=1)]
    return {
        "count": len(errors) if count is None else count,
        "points": points[: _STORED_ENTRIES // points.shape[1]],
        "errors": [list(pair) for pair in Counter(errors).most_common(_KINDS_KEPT)],
    }
