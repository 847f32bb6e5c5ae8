"""Newton rounds on long steps, until the directions are as good as the noise allows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.pairs import signal_share
from ridgedask._refinement.gradient_differences import correct_from_gradients, gradients_cost
from ridgedask._refinement.mixed_differences import Correction, correct_from_values, values_cost
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target

_MAX_ROUNDS = 10
# A correction within this factor of its own noise is the last that is worth making.
_AT_FLOOR = 2.0
# Newton's method does far better than this on a sum of ridges.
_STALLED = 0.8
# An error below this is not worth another round.
_EXACT = 1e-14


@dataclass(frozen=True)
class Refinement:
    directions: Array
    floor: Array | None  # (m,) the errors that noise alone would leave; None if it was cut short
    notes: tuple[str, ...] = ()


def round_cost(m: int, dim: int, oracle: bool, rough: bool) -> int:
    return gradients_cost(m, rough) if oracle else values_cost(m, dim, rough)


def _across(delta: Array, directions: Array) -> Array:
    return delta - np.vecdot(delta, directions)[:, None] * directions


def _signal(correction: Correction, directions: Array) -> Array:
    """The clear part, and of the rest the share in each row that is no noise.

    Near the noise, a single row says little; those rows share one estimate.
    """
    rest = _across(correction.delta - correction.clear, directions)
    ratios = np.vecdot(rest, rest) / (np.maximum(correction.noise, 1e-16) * correction.excess) ** 2
    near = ratios < 10
    if near.any():
        ratios[near] = ratios[near].mean()
    return _across(correction.clear, directions) + signal_share(ratios)[:, None] * rest


def refine(run: Run, target: Target, probe: Probe, directions: Array, reserve: int) -> Refinement:
    """``reserve`` queries of the budget are left for the profiles and the verdict.

    A round measures the error of the directions that it is given, so the next round is the judge
    of the last: directions that it finds no better are dropped.
    """
    (m, dim), oracle = directions.shape, target.gradient is not None
    rough = probe.within(m, dim).rough
    correct = correct_from_gradients if oracle else correct_from_values
    cost = round_cost(m, dim, oracle, rough)
    previous, previous_size = directions, np.inf
    with run.stage("refine"):
        for number in range(_MAX_ROUNDS):
            name = f"refine{number}-{digest(directions)}"
            if not (run.journal.booked(name) or run.limits.can_afford(cost + reserve)):
                note = (
                    f"The query budget ran out after {number} rounds of refinement; another round "
                    f"needs max_queries of at least {run.limits.to_resume(cost + 2 * reserve):,}."
                )
                return Refinement(directions, None, (note,))
            compute = partial(
                correct, run, name, run.rng("refine", number), target, probe, directions
            )
            correction = run.steps.remember(name, Correction, compute, directions, rough)
            delta = _across(correction.delta, directions)
            sizes, noise = np.linalg.norm(delta, axis=1), np.maximum(correction.noise, 1e-16)
            floor = noise * min(correction.excess, _AT_FLOOR)
            size, at_floor = float(rms(sizes)), rms(sizes / floor) <= _AT_FLOOR
            if size > _STALLED * previous_size and not at_floor:
                return Refinement(previous if size > previous_size else directions, floor)
            previous = directions
            directions = unit_rows(directions + _signal(correction, directions))
            left = sizes * (size / previous_size if number else 1.0)
            if at_floor or rms(left / np.maximum(floor, _EXACT)) <= 1:
                break
            previous_size = size
    return Refinement(directions, floor)
