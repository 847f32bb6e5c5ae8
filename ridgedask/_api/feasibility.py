"""Refuse at the start a run that a later stage would have to refuse."""

import math

import numpy as np
from dask.utils import format_bytes

from ridgedask._api.forecast import Outlook
from ridgedask._errors import ResourceError
from ridgedask._probe.facts import Facts
from ridgedask._refinement import values
from ridgedask._report.words import count
from ridgedask._runtime.run import Run
from ridgedask._settings import Settings
from ridgedask._verdict.judge import N_UNIFORM

# The leanest PCA holds 11 arrays of n × n in one task, for n ≥ 1.1 m matrices: this many of m × m.
_PCA_SQUARES = 13


def least_memory(dim: int) -> tuple[int, int]:
    """Bytes for a task and for the driver in any run. Both hold the verdict's points, and the
    driver copies them as it draws, tags and sends them."""
    points = 8 * N_UNIFORM * dim
    return points, 4 * points


def least_task_memory(settings: Settings) -> int:
    has_pca = settings.method in ("auto", "subspace")
    return 8 * _PCA_SQUARES * (settings.n_ridges or 0) ** 2 * has_pca


def least_disk(settings: Settings) -> int:
    """The model's directions, and m² samples: m matrices of m entries, or a pencil's two."""
    m = settings.n_ridges or 0
    return m * (8 * settings.dim + m * np.dtype(settings.storage).itemsize)


def require_budget(run: Run, settings: Settings) -> None:
    """Before the first query: what the leanest run would spend, if it had nothing to refine."""
    if run.limits.max_queries is None or run.journal.spent:
        return
    m = settings.n_ridges or 1
    stages = Outlook(settings, m).forecast(settings.method)
    needed = int(stages["probe"].values + stages["probe"].gradients + stages["verdict"].values)
    if not run.limits.can_afford(needed):
        raise ResourceError(
            f"max_queries = {run.limits.max_queries:,} is too few, and none was spent: to find and "
            f"verify {count(m, 'ridge')} in {settings.dim:,} dimensions takes at least {needed:,}, "
            "and usually several times that. `approximate` makes the best of a fixed budget."
        )


def _require_disk(run: Run, needed: int, what: str, advice: str = "") -> None:
    if needed > (room := run.store.free_bytes() + run.store.sample_bytes()):
        raise ResourceError(
            f"{what} {format_bytes(needed)} of disk, and {run.store.path} has room for "
            f"{format_bytes(room)}. Make room or move the store. {advice}`ridgedask plan` shows "
            "all that the run would need."
        )


def require_room(run: Run, settings: Settings) -> None:
    run.limits.require_memory(*least_memory(settings.dim))
    run.limits.require_memory(task=least_task_memory(settings))
    _require_disk(run, least_disk(settings), f"{settings.n_ridges or 0:,} ridges need at least")


def require_room_for(run: Run, settings: Settings, p: int, facts: Facts | None = None) -> None:
    """With p outputs. The disk is that for the matrices alone, and for an exact f until its noise
    is known. Once the gradients have shown the ridges' span, each stage checks for itself."""
    m, dim = settings.n_ridges, settings.dim
    if p > 1:  # a task of the lift holds a step along every axis, and there are more values still
        driver = values.memory(values.n_points(1, 1, dim, 1), 1, 1, dim, p)
        run.limits.require_memory(task=8 * dim * dim, driver=driver)
    kinked = settings.method == "kinks" or (facts is not None and facts.probe is None)
    if kinked or not m or run.journal.has_result or run.steps.has("active-subspace"):
        return
    outlook = Outlook(settings, m, p, facts.probe if facts else None)
    entries = max(math.prod(work.y_shape) for work in outlook.forecast(settings.method).values())
    what = f"The samples of {m:,} ridges in {outlook.k:,} dimensions need"
    advice = "If the ridges span fewer dimensions, leave out n_ridges. "
    _require_disk(run, entries * outlook.entry_bytes, what, advice)
