"""From a wide network's directions to its model and the verdict."""

import numpy as np

from ridgedask._linalg import Array
from ridgedask._methods.forecast import QR, Outlook, Work
from ridgedask._methods.method import Stage, State
from ridgedask._methods.subspace import wide_refinement
from ridgedask._methods.width import MANY
from ridgedask._profiles.dual_steps import N_OFFSET, TOLERANCE, expected_cost
from ridgedask._profiles.lines import Lines
from ridgedask._runtime.run import Run
from ridgedask._verdict import by_values

# The profiles are resolved to this share of their size, but among MANY ridges only to TOLERANCE.
# What is cut off comes back some hundred times larger in the slopes.
_TOLERANCE = 1e-14
# Three directions that are this close to a plane lie in it.
_FLAT = 0.01


def _coplanar(directions: Array) -> tuple[str, ...]:
    """Their aᵢ⊗aᵢ span every symmetric matrix of the plane, so a search may end anywhere in it."""
    cosines = directions @ directions.T
    for i, row in enumerate(cosines):
        sines = np.sqrt(np.maximum(1 - row**2, 0))
        others = np.flatnonzero(sines[:i] > _FLAT)
        turned = cosines[np.ix_(others, others)] - np.outer(row[others], row[others])
        turned /= np.outer(sines[others], sines[others])
        if (np.abs(np.triu(turned, 1)) > 1 - _FLAT**2 / 2).any():
            return (
                "Three or more of the directions lie in one plane, where the Hessians cannot "
                "tell them from any others of that plane.",
            )
    return ()


def _finish(run: Run, state: State) -> None:
    target, probe, found = state.target, state.probe, state.found
    m, dim = found.directions.shape
    reserve, tolerance = (
        2 * dim + N_OFFSET + by_values.cost(m),
        _TOLERANCE if m < MANY else TOLERANCE,
    )
    with run.stage("profiles"):
        lines = Lines.sample(run, target, probe.noise, found.directions, None, tolerance, reserve)
    needed = reserve + sum(
        wide_refinement.cost(m, state.active.rank, dim, lines.degree, state.settings.gradient)
    )
    doubts: tuple[str, ...] = ()
    if run.steps.names("refine-*") or run.limits.can_afford(needed):
        refined = wide_refinement.refine(run, state, lines)
        if not state.settings.refine:
            plain = wide_refinement.with_profiles(run, state, lines, found.directions)
            points = target.domain.sample(run.rng("plain"), by_values.cost(m))
            refined = wide_refinement.measured_against(refined, plain, points)
    else:
        plain = wide_refinement.with_profiles(run, state, lines, found.directions)
        refined = wide_refinement.Refined(plain, np.full(m, found.error), 0.0)
        doubts = (
            "The query budget ran out before the refinement, which alone can measure a wide "
            f"network's errors; it needs max_queries of at least {run.journal.spent + needed:,}.",
        )
    state.model, remarks = refined.model, found.doubts
    if m < MANY:
        remarks += _coplanar(found.directions)
    claim = by_values.Claim(
        state.model, refined.errors, probe.noise, probe.jitter, refined.own, remarks, doubts
    )
    state.verdict = by_values.judge_values(run, target, claim)


def _forecast(outlook: Outlook) -> dict[str, Work]:
    m, k, dim = outlook.m, outlook.k, outlook.settings.dim
    lines = expected_cost(outlook.settings.domain, outlook.probe, m)
    degree = lines // (3 * m)
    values, gradients = wide_refinement.cost(m, k, dim, degree, outlook.settings.gradient)
    memory = wide_refinement.memory(m, k, dim, degree)
    points = 8 * by_values.cost(m) * dim
    flops = QR * min(10 * (memory / 96) ** 1.5, 1e11) + 2e3 * m * m * dim
    return {
        "profiles": Work(lines, flops=8e7 * m),
        "refine": Work(values, gradients, driver_flops=flops, driver_memory=memory),
        "verdict": Work(by_values.cost(m), task_memory=4 * points, driver_memory=8 * points),
    }


FINISH = Stage(_finish, _forecast)
