"""The stages that several methods share, each beside its forecast."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import packing
from ridgedask._linalg.directions import independent_rows
from ridgedask._linalg.rank import SPARE
from ridgedask._methods.forecast import SVD, Outlook, Work
from ridgedask._methods.method import Candidates, Stage, State, check_count
from ridgedask._methods.width import most_ridges
from ridgedask._profiles.dual_steps import expected_cost, find_profiles
from ridgedask._refinement.newton import Refinement, refine, round_cost
from ridgedask._runtime.run import Run
from ridgedask._sampling import identity, probe
from ridgedask._sampling.gradients import find_active_subspace, most_gradients
from ridgedask._sampling.hessians import hessian_cost
from ridgedask._verdict import by_values, fresh_queries
from ridgedask._verdict.judge import judge


def least_memory(dim: int) -> tuple[int, int]:
    """Bytes for a task and for the driver in any run. Both hold the verdict's points, and the
    driver copies them as it draws, tags and sends them."""
    points = 8 * fresh_queries.N_UNIFORM * dim
    return points, 4 * points


def _probe(run: Run, state: State) -> None:
    state.probe = probe.measure_lines(run, state.target)


def _probe_work(outlook: Outlook) -> dict[str, Work]:
    count, (task, driver) = probe.N_QUERIES + identity.N_POINTS, least_memory(outlook.settings.dim)
    gradients = count * outlook.settings.gradient
    return {"probe": Work(count, gradients, task_memory=task, driver_memory=driver)}


def _gradients(run: Run, state: State) -> None:
    state.active = find_active_subspace(run, state.target, state.probe)
    given, k = state.settings.n_ridges, state.active.rank
    if given is not None and not k <= given <= most_ridges(k, given):
        check_count(given, k, f"the gradients span {k} dimensions, which points to")


def _gradients_work(outlook: Outlook) -> dict[str, Work]:
    dim, k, noisy = outlook.settings.dim, outlook.k, outlook.probe.rough
    wanted = 2 * k + 10 if outlook.rough else k + SPARE + 1
    n = min(most_gradients(dim, outlook.rough), math.ceil(1.2 * wanted))  # batches overshoot
    looks = 2 if noisy and k < dim else 1
    each = 1 if outlook.settings.gradient else 2 * dim * looks if noisy else dim + 1
    return {"gradients": outlook.queries(n * each, driver_flops=SVD * n * n * dim)}


def from_hessians(
    find: Callable[[Run, State], Candidates], forecast: Callable[[Outlook], dict[str, Work]]
) -> Stage:
    """A stage that finds the directions within the active subspace, unless that is a line."""

    def stage(run: Run, state: State) -> None:
        if state.active.rank > 1:
            state.found = find(run, state)
        else:
            line = np.ones((1, 1)) if state.active.basis is None else state.active.basis
            state.found = Candidates(line, 1 / state.active.gap)
        if not len(state.found.directions):
            raise Unidentifiable(" ".join(state.found.doubts))

    return Stage(stage, lambda outlook: forecast(outlook) if outlook.k > 1 else {})


def hessians_work(outlook: Outlook, n: int, central: bool) -> Work:
    settings, rows = outlook.settings, packing.packed_length(outlook.k)
    return outlook.queries(
        n * hessian_cost(outlook.k, settings.gradient, central),
        flops=2.0 * rows * n * settings.dim * (settings.gradient and outlook.k < settings.dim),
        entries=8 * rows * n,
        written=rows * n * np.dtype(settings.storage).itemsize,
        y_shape=(rows, n),
    )


def _refine(run: Run, state: State) -> None:
    found, (m, dim) = state.found, state.found.directions.shape
    state.refined = Refinement(found.directions, None)
    if len(kept := independent_rows(found.directions)) < m:  # the verdict will miss the others
        state.refined = Refinement(found.directions[kept], None)
    elif state.settings.refine and found.complete and dim > 1:
        reserve = expected_cost(state.target.domain, state.probe, m)
        reserve += fresh_queries.cost(m, state.probe)
        state.refined = refine(run, state.target, state.probe, found.directions, reserve)


def _refine_work(outlook: Outlook) -> dict[str, Work]:
    settings, m, rounds = outlook.settings, outlook.m, 3 if outlook.rough else 2
    if not (settings.refine and settings.dim > 1):
        return {}
    count = rounds * round_cost(m, settings.dim, settings.gradient, outlook.rough)
    memory = 8 * 36 * m * m + 8 * 12 * m * settings.dim
    flops = rounds * SVD * m * m * settings.dim
    # Each of four base points reads the whole blocks that hold its gradients.
    table = 8 * count * (4 * settings.dim if settings.gradient else 1)
    work = {"driver_flops": flops, "driver_memory": memory, "driver_read": table}
    return {"refine": outlook.queries(count, **work)}


def _profiles(run: Run, state: State) -> None:
    directions, floor = state.refined.directions, state.refined.floor
    accuracy = min(state.found.error / 100, 1e-4) if floor is None else np.median(floor) / 2
    reserve = fresh_queries.cost(len(directions), state.probe)
    state.profiles = find_profiles(run, state.target, state.probe, directions, accuracy, reserve)
    state.model = state.profiles.model


def _profiles_work(outlook: Outlook) -> dict[str, Work]:
    count = expected_cost(outlook.settings.domain, outlook.probe, outlook.m)
    return {"profiles": Work(count, flops=8e7 * outlook.m)}  # the spline fit of each


def _verdict(run: Run, state: State) -> None:
    doubts = state.found.doubts
    state.verdict = judge(run, state.target, state.probe, state.profiles, state.refined, doubts)


def _verdict_work(outlook: Outlook) -> dict[str, Work]:
    flops = SVD * outlook.k**2 * outlook.settings.dim
    points = 8 * (fresh_queries.N_UNIFORM + fresh_queries.n_outer(outlook.m)) * outlook.settings.dim
    cost = fresh_queries.cost(outlook.m, outlook.probe)
    return {
        "verdict": Work(cost, driver_flops=flops, task_memory=4 * points, driver_memory=8 * points)
    }


def values_verdict_work(outlook: Outlook) -> dict[str, Work]:
    count, p = by_values.cost(outlook.m), outlook.n_outputs
    flops = 2.0 * count * outlook.m * (outlook.settings.dim + p)
    table, points = 8 * count * p, 8 * count * outlook.settings.dim
    work = Work(count, written=table, driver_read=table, driver_flops=flops, broadcast=points)
    held = 4 * (table + points) + 8 * outlook.m * (4 * (outlook.settings.dim + p) + 2 * outlook.m)
    return {"verdict": replace(work, driver_entries=10 * count * outlook.m, driver_memory=held)}


PROBE = Stage(_probe, _probe_work)
GRADIENTS = Stage(_gradients, _gradients_work)
REFINE = Stage(_refine, _refine_work)
PROFILES = Stage(_profiles, _profiles_work)
VERDICT = Stage(_verdict, _verdict_work)
