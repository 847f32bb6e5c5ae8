"""What the methods for one smooth output share: the start, and the end if m ≤ d."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array
from ridgedask._linalg.directions import independent_rows
from ridgedask._methods.continuation import bends_of, continued
from ridgedask._methods.method import Claims, Problem, check_count
from ridgedask._methods.width import most_ridges
from ridgedask._probe.facts import LEAST_NOISE
from ridgedask._profiles.activation import Ridges
from ridgedask._profiles.dual_steps import TOLERANCE, expected_cost, find_profiles
from ridgedask._refinement import direction_errors
from ridgedask._refinement.newton import Refinement, refine
from ridgedask._runtime.run import Run
from ridgedask._sampling.gradients import ActiveSubspace, find_active_subspace
from ridgedask._verdict import judge
from ridgedask._verdict.claim import Claim


@dataclass(frozen=True)
class Candidates:
    directions: Array  # (m, d) unit rows
    error: float  # what the method expects of them
    complete: bool = True  # believed to be all there are
    doubts: tuple[str, ...] = ()
    rank: int = 0  # of the Hessians, if it was read
    ridges: Ridges | None = None  # with their curvatures, if those came for free


def from_hessians(
    run: Run, problem: Problem, find: Callable[[Run, Problem, ActiveSubspace], Candidates]
) -> tuple[ActiveSubspace, Candidates]:
    """The active subspace, and the directions that ``find`` finds in it unless it is a line."""
    active = find_active_subspace(run, problem.target, problem.probe)
    given = problem.settings.n_ridges
    if given is not None and not active.rank <= given <= most_ridges(active.rank, given):
        check_count(
            given, active.rank, f"the gradients span {active.rank} dimensions, which points to"
        )
    if active.rank == 1:
        line = np.ones((1, 1)) if active.basis is None else active.basis
        return active, Candidates(line, 1 / active.gap)
    if not len((found := find(run, problem, active)).directions):
        raise Unidentifiable(" ".join(found.doubts))
    return active, found


def claims(run: Run, problem: Problem, found: Candidates, refines: bool) -> Claims:
    """Newton's refinement, the profiles from steps along the dual basis, and the errors."""
    target, probe, noise = problem.target, problem.probe, problem.facts.noise
    kept = independent_rows(found.directions)  # the verdict will miss any others
    refined, m = Refinement(found.directions[kept], None), len(kept)
    reserve = direction_errors.cost(m) + judge.cost(m)
    if refines and found.complete and m == len(found.directions) and target.domain.dim > 1:
        profiles_cost = expected_cost(target.domain, probe, m)
        refined = refine(run, target, probe, found.directions, reserve + profiles_cost)
    floor = refined.floor
    accuracy = min(found.error / 100, 1e-4) if floor is None else np.median(floor) / 2
    profiles = find_profiles(run, target, probe, refined.directions, accuracy, reserve)
    least = max(noise, probe.noise, LEAST_NOISE * problem.facts.size)
    floors = np.ones(m) if floor is None else floor * least / probe.noise
    with run.stage("verdict"):
        errors, excess = direction_errors.measure_errors(
            run, target, probe, least, profiles.layer, floors
        )
    slack, doubts = None, found.doubts
    if floor is not None:  # what noise leaves through the directions, and through the splines
        bends = bends_of(run, target.domain, profiles.layer)
        fitting = float(np.linalg.norm(profiles.errors)) + 10 * TOLERANCE * bends.nonlinear
        slack = math.hypot(bends.drift(floor * max(1, noise / probe.noise)), fitting)
    if excess > judge.UNEXPLAINED and target.domain is problem.whole.domain:
        doubts += (
            f"Not a sum of these ridges: their slopes change across them, by {excess:.2g} times "
            "what the noise explains. A ridge is missing, or f has a term of another kind.",
        )
    claim = Claim(profiles.layer, errors, slack, doubts, (), refined.notes)
    yield from continued(run, problem, claim)
