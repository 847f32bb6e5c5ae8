"""A few hundred queries before the Dantzig selector's 18 d: where to measure, and how well.

TC draws its points blindly and bounds the error of a difference by C₂. Here each of a few
candidates steps both ways along the same few sign vectors. That shows where f is steep, what
error a forward difference has there, and whether the gradients are parallel at all.
"""

import math
from dataclasses import dataclass

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import grid_job
from ridgedask._targets.target import Target

N_POINTS = 6  # m_X
_N_CANDIDATES, _N_STEPS = 16, 8
PILOT_QUERIES = _N_CANDIDATES * (2 * _N_STEPS + 1)
# Errors of this RMS leave singular values of about √16 + √8 times as much, and never 4 times that.
_SECOND_RIDGE = 4 * (math.sqrt(_N_CANDIDATES) + math.sqrt(_N_STEPS))


@dataclass(frozen=True)
class Pilot:
    points: Array  # (m_X, d), the steepest candidates
    signal: float  # estimate of ‖X‖ at these points
    error: float  # estimate of ‖ε‖ in (3)


def run_pilot(run: Run, target: Target, step: float, noise: float) -> Pilot:
    rng, domain = run.rng("dantzig pilot"), target.domain
    forward = step * rng.choice([-1.0, 1.0], (_N_STEPS, domain.dim))
    steps = np.vstack([forward, -forward, np.zeros(domain.dim)])
    candidates = (1 - domain.norm(forward[0])) * domain.sample(rng, _N_CANDIDATES)

    def kernel(rows: slice, columns: slice) -> Array:
        return target.values(candidates[rows, None] + steps[columns])

    name = f"dantzig-pilot-{digest(candidates, steps)}"
    job = grid_job(name, target, (candidates, steps), (_N_CANDIDATES, len(steps)), kernel)
    values = run.steps.fill(job).read()
    ahead, behind = np.hsplit((values[:, :-1] - values[:, -1:]) / step, 2)
    slopes, errors = (ahead - behind) / 2, (ahead + behind) / 2
    # Rounded output may stand still over a step, and hide its noise from the differences.
    variances = np.maximum(errors.var(axis=1, ddof=1), 2 * (noise / step) ** 2)
    biases = errors.mean(axis=1)

    first, second = np.linalg.svd(slopes, compute_uv=False)[:2]
    if second > _SECOND_RIDGE * np.sqrt(np.max(biases**2 + variances)):
        raise Unidentifiable(
            f"f is not a single ridge: its gradients are not parallel (their second singular value "
            f"is {second / first:.2g} of the first). The dantzig method finds one ridge, with no "
            "linear term beside it; use the subspace method."
        )
    steepness = np.mean(slopes**2, axis=1)
    chosen = np.argsort(-steepness, kind="stable")[:N_POINTS]
    error = math.sqrt(biases[chosen].sum() ** 2 + variances[chosen].sum())
    return Pilot(candidates[chosen], math.sqrt(steepness[chosen].sum()), error)
