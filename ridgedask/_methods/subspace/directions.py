"""The directions of one output: from a sketch of the Hessians, or from whole ones."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.hessian_sketch import check_rank, doubts, sketch_hessians
from ridgedask._methods.method import Problem
from ridgedask._methods.narrow import Candidates
from ridgedask._methods.sketching import FEWEST_STEPS
from ridgedask._methods.subspace import hessian_space
from ridgedask._runtime.run import Run
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._sampling.hessians import hessian_cost
from ridgedask._settings import Settings


@dataclass(frozen=True)
class _Choice:
    sketched: bool


def is_sketched(settings: Settings, k: int, rough: bool) -> bool:
    """Unasked, where it saves half of the queries. Not under noise: whole Hessians average more."""
    if settings.sketch != "auto":
        return bool(settings.sketch)
    sketch = 2 * FEWEST_STEPS * (1 if settings.gradient else 2 * k)
    return not rough and 2 * sketch < hessian_cost(k, settings.gradient, central=False)


def find(run: Run, problem: Problem, active: ActiveSubspace) -> Candidates:
    settings, k = problem.settings, active.rank
    choice = _Choice(is_sketched(settings, k, problem.probe.within(k, settings.dim).rough))
    if run.steps.remember("sketch", _Choice, lambda: choice).sketched:
        spectrum, ridges = sketch_hessians(run, problem, active, np.ones((1, 1)))
        check_rank(problem, spectrum, k)
        found = np.empty((0, settings.dim)) if ridges is None else unit_rows(ridges.planes[:, 0])
        if not (seen := doubts(spectrum, k, len(found))) or settings.sketch != "auto":
            return Candidates(found, spectrum.error, not seen, seen, spectrum.rank, ridges)
    return hessian_space.find(run, problem, active)
