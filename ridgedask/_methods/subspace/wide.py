"""From a wide network's directions to a claim. With no dual basis, all ridges are fitted jointly.

A small one is fitted to values, and a large one to gradients. The profiles are an activation if one
explains f, and otherwise splines from lines through the centre.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._methods.continuation import CAUTION, continued, fitted_claims
from ridgedask._methods.method import Claims, Problem
from ridgedask._methods.narrow import Candidates
from ridgedask._methods.subspace import wide_refinement
from ridgedask._methods.subspace.wide_refinement import Gradients
from ridgedask._model.layer import Layer
from ridgedask._profiles.activation import Ridges, rough_layers
from ridgedask._profiles.affine import N_OFFSET, with_affine_part
from ridgedask._profiles.lines import Lines
from ridgedask._refinement import values
from ridgedask._refinement.repairs import complete, grown
from ridgedask._refinement.small_layer import is_small
from ridgedask._refinement.value_fit import ValueFit
from ridgedask._runtime.run import Run
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._verdict import judge
from ridgedask._verdict.claim import Claim

# The profiles are resolved to this share of their size. What is cut off comes back some hundred
# times larger in the slopes.
_TOLERANCE = 1e-14
# Three directions that are this close to a plane lie in it.
_FLAT = 0.01
_IN_ONE_PLANE = (
    "Three or more of the directions lie in one plane, where the Hessians cannot tell them from "
    "any others of that plane."
)


def _coplanar(directions: Array) -> Array:
    """(m,) which lie in a plane with two others. Their aᵢ⊗aᵢ span every symmetric matrix of that
    plane, so a search may end anywhere in it."""
    cosines, found = directions @ directions.T, np.zeros(len(directions), bool)
    for i, row in enumerate(cosines):
        sines = np.sqrt(np.maximum(1 - row**2, 0))
        # One of the three angles between any three lines of a plane is at most 60°.
        others = np.flatnonzero(sines > _FLAT)
        near = others[row[others] ** 2 > 0.24]
        turned = cosines[np.ix_(near, others)] - np.outer(row[near], row[others])
        turned *= (near[:, None] != others) / np.outer(sines[near], sines[others])
        for j, k in np.argwhere(np.abs(turned) > 1 - _FLAT**2 / 2):
            found[[i, near[j], others[k]]] = True
    return found


def _as_neurons(
    run: Run, problem: Problem, active: ActiveSubspace, layers: Iterable[tuple[Layer, Array]]
) -> Claims | None:
    """If one of these layers comes to explain f."""
    for layer, _ in layers:
        if is_small(values.n_points(len(layer), 1, layer.dim, 1), layer):
            fit = ValueFit(run, problem.target, problem.facts, layer)
            best = complete(fit, layer)
            # Directions in one plane may be anywhere in it, so their neurons start afresh.
            retry = fit.cheap and not fit.explains(best)
            if retry and 0 < (flat := _coplanar(layer.directions)).sum() < len(flat):
                best = grown(fit, layer[~flat])
            if fit.explains(best):
                return fitted_claims(run, problem, fit, best)
        elif claim := Gradients(run, problem, active, layer.directions).with_activation(layer):
            return continued(run, problem, claim)
    return None


def claims(run: Run, problem: Problem, active: ActiveSubspace, found: Candidates) -> Claims:
    target, settings, (m, dim) = problem.target, problem.settings, found.directions.shape
    reserve = 2 * dim + N_OFFSET + judge.cost(m)

    def needed(degree: int) -> int:
        return reserve + sum(wide_refinement.cost(m, active.rank, dim, degree, settings.gradient))

    def affordable(degree: int) -> bool:
        begun = run.steps.names("refine-*") or run.steps.names("values")
        return bool(begun) or run.limits.can_afford(needed(degree))

    @cache
    def along_lines() -> tuple[Lines, Layer]:
        with run.stage("profiles"):
            noise = problem.probe.noise
            lines = Lines.sample(run, target, noise, found.directions, None, _TOLERANCE, reserve)
            return lines, Layer.of_splines(found.directions, lines.profiles(run, found.directions))

    if settings.refine:
        layers = rough_layers(run, found.ridges or Ridges.of_splines(along_lines()[1]))
        if affordable(2 * dim) and (named := _as_neurons(run, problem, active, layers)):
            yield from named
            return
    lines, plain = along_lines()
    if affordable(lines.degree):
        claim = wide_refinement.with_splines(run, problem, active, lines, found.directions)
        claim = replace(claim, errors=CAUTION * claim.errors)
    else:
        enough = run.limits.to_resume(needed(lines.degree) + reserve)
        doubt = (
            "The query budget ran out before the refinement, which alone can measure a wide "
            f"network's errors; it needs max_queries of at least {enough:,}."
        )
        claim = Claim(plain, np.full(m, np.inf), None, (doubt,))
    if claim.layer is plain or not settings.refine:  # with the errors that the refinement has shown
        with run.stage("profiles"):
            plain = with_affine_part(run, target, plain)
        points = target.domain.sample(run.rng("plain"), judge.N_UNIFORM)
        turns = np.linalg.norm(found.directions - claim.layer.inner[0, :, :-1], axis=1)
        slack = claim.slack and claim.slack + float(rms(plain(points) - claim.layer(points)))
        claim = replace(claim, layer=plain, errors=claim.errors + CAUTION * turns, slack=slack)
    remarks = found.doubts + (_IN_ONE_PLANE,) * bool(_coplanar(found.directions).any())
    yield from continued(run, problem, replace(claim, remarks=remarks))
