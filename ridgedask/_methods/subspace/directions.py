"""The directions of one output: from a sketch of the Hessians, or from whole ones."""

from dataclasses import dataclass

import numpy as np

from ridgedask._methods.forecast import Outlook, Work
from ridgedask._methods.hessian_sketch import most_of_second_order, sketch_hessians
from ridgedask._methods.method import Candidates, State
from ridgedask._methods.sketch_work import sketch_work
from ridgedask._methods.sketching import FEWEST_STEPS
from ridgedask._methods.subspace import hessian_space
from ridgedask._methods.width import NARROW
from ridgedask._runtime.run import Run
from ridgedask._sampling.hessians import hessian_cost
from ridgedask._settings import Settings


@dataclass(frozen=True)
class _Choice:
    sketched: bool


def _is_sketched(settings: Settings, k: int, rough: bool) -> bool:
    """Unasked, where it saves half of the queries. Not under noise: whole Hessians average more."""
    if settings.sketch != "auto":
        return bool(settings.sketch)
    sketch = 2 * FEWEST_STEPS * (1 if settings.gradient else 2 * k)
    return not rough and 2 * sketch < hessian_cost(k, settings.gradient, central=False)


def find(run: Run, state: State) -> Candidates:
    settings, k = state.settings, state.active.rank
    choice = _Choice(_is_sketched(settings, k, state.probe.within(k, settings.dim).rough))
    if not run.steps.remember("sketch", _Choice, lambda: choice).sketched:
        return hessian_space.find(run, state)
    sketch = sketch_hessians(run, state, np.ones((1, 1)), NARROW)
    spectrum, n_found = sketch.spectrum, len(sketch.directions)
    hessian_space.check_rank(spectrum, k, settings.n_ridges)
    doubts = hessian_space.doubts(spectrum, k, n_found, state.probe)
    if doubts and settings.sketch == "auto":
        return hessian_space.find(run, state)
    return Candidates(sketch.directions, spectrum.error, sketch.width, not doubts, doubts)


def forecast(outlook: Outlook) -> dict[str, Work]:
    if not _is_sketched(outlook.settings, outlook.k, outlook.rough):
        return hessian_space.forecast(outlook)
    few = most_of_second_order(outlook.k, outlook.settings.gradient, outlook.rough) or outlook.m
    each = (2 if outlook.m <= few else 4) if outlook.settings.gradient else 4 * outlook.k
    return sketch_work(outlook, "hessians", outlook.m, outlook.k, outlook.k, each, outlook.rough)
