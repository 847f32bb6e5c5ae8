"""Estimate each direction's error from the fresh queries, and say whether to trust the model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._profiles.dual_steps import TOLERANCE, Profiles
from ridgedask._refinement.newton import Refinement
from ridgedask._runtime.run import Run
from ridgedask._sampling.ladder import Ladder
from ridgedask._sampling.stencil import values_at
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target
from ridgedask._verdict import fresh_queries, limits
from ridgedask._verdict.fresh_queries import LEAST_NOISE, N_UNIFORM, Evidence
from ridgedask._verdict.limits import Bends

# No direction of a verified model is estimated to be further off than this.
LARGEST_ERROR = 0.03
# Nor may it miss more than this share of f's nonlinear part.
LARGEST_MISFIT = 0.05
# After refinement, nothing may be left beyond this multiple of what the noise explains.
UNEXPLAINED = 2.5
# The share of f's nonlinear part that is put down to the approximation by splines.
SPLINE_ERROR = 5e-8
# The ratio of two RMS values of 64 draws of the same noise passes this about once in a million.
_BENT = 1.85
# Noise below this share of the nonlinear part is not what went wrong.
_NOISELESS = 1e-9
# A single point's misfit may be this many times the RMS, beyond what the size of f there explains.
_PEAK = 6.0
# The mixed differences' steps are short, and see a close pair this much less than the domain does.
_SHORTER = 50.0
# At a few points, a profile may seem this many times further from a parabola than f does.
_BORNE_OUT = 10.0


def _slope_changes(model: RidgeSum, evidence: Evidence, noise: float) -> Array:
    """(m, p) Δgᵢ′ over the step along each ridge: the model's, as far as f bears them out.

    The profile of a wrong direction is fitted to inconsistent data. Its wiggles would pass for
    curvature, and make the direction look well determined.
    """
    steps = zip(model.profiles, evidence.start, evidence.along, strict=True)
    slopes = np.array([g([start, start + along], nu=1) for g, start, along in steps])
    changes = slopes[:, 1] - slopes[:, 0]
    # A second difference is about step · Δg′, and its noise has the variance 6σ².
    measured = np.sqrt(np.maximum(np.mean(evidence.second**2, axis=1) - 2 * 6 * noise**2, 0))
    claimed = np.maximum(rms(changes * evidence.along, axis=1), 1e-300)
    return changes * np.minimum(1, 2 * measured / claimed)[:, None]


def _beyond(table: Array, shapes: Array) -> Array:
    """(m,) the mean square of each row, less its best multiple of that row of ``shapes``."""
    multiples = np.vecdot(table, shapes) / np.vecdot(shapes, shapes)
    return np.mean((table - multiples[:, None] * shapes) ** 2, axis=1)


def _direction_errors(evidence: Evidence, changes: Array, noise: float) -> Array:
    """(m,) from mixed ≈ Δgᵢ′·(aᵢ·v), for a v that points anywhere across the ridge."""
    scale = float(rms(changes)) or 1.0
    changes, steps = changes / scale, evidence.along
    total = np.mean(changes**2, axis=1) + 1e-100
    # A parabola's spline has wiggles of its own, so f must bear out what is not quadratic.
    shown = _beyond(evidence.second / (scale * steps), steps)
    beyond = np.minimum(_beyond(changes, steps), _BORNE_OUT**2 * shown) + 1e-100
    # An error along âⱼ can hide behind one of âⱼ along âᵢ as far as both profiles are quadratic:
    # two quadratic ridges can be turned without changing f. So against ridge j, the rest counts.
    pairs = 1 / (beyond[:, None] + np.outer(total - beyond, beyond / total).clip(0))
    np.fill_diagonal(pairs, 0)
    softness = pairs.sum(axis=1) + (evidence.points.shape[1] - len(total)) / total
    left = np.maximum(rms(evidence.mixed, axis=1), 2 * noise) / scale
    return left * np.sqrt(softness) / np.maximum(rms(evidence.across, axis=1), 1e-100)


def count_strays(misses: Array, sizes: Array, n_uniform: int, allowed: float, dim: int) -> int:
    """Points at which the model is further from f than an RMS misfit of ``allowed`` explains.

    Far along a ridge, its error counts for √d times as much, and so may f's rounding."""
    far = np.maximum(1, sizes / max(float(rms(sizes[:n_uniform])), 1e-300))
    far[n_uniform:] *= math.sqrt(dim)
    return int(np.sum(misses > _PEAK * allowed * far))


def _expected(
    evidence: Evidence, changes: Array, bends: Bends, floor: Array, noise: float
) -> tuple[float, float]:
    """The mixed differences and the misfit that noise leaves, by itself and through direction
    errors of size ``floor``."""
    leak = floor[:, None] * changes * evidence.across / np.sqrt(evidence.points.shape[1])
    drift = bends.drift(floor)
    return math.sqrt(4 * noise**2 + 2 * np.mean(leak**2)), math.hypot(noise, drift)


def _not_pinned_down(errors: Array, noise: float, nonlinear: float) -> str:
    cause = "the directions are not unique, as with quadratic profiles, or a ridge is too weak"
    if noise >= _NOISELESS * nonlinear:
        cause = (
            f"too much noise ({noise:.1e}) for ridges this weak, this close to each other or "
            "this close to quadratic. A larger domain would help"
        )
    return (
        f"{np.sum(errors > LARGEST_ERROR)} of {len(errors)} directions are not pinned down "
        f"(estimated error up to {errors.max():.1e}): {cause}."
    )


def judge(
    run: Run,
    target: Target,
    probe: Probe,
    profiles: Profiles,
    refined: Refinement,
    doubts: Sequence[str],
) -> Verdict:
    """Any of the earlier stages' ``doubts`` rules out a verified result."""
    model, (m, dim) = profiles.model, profiles.model.directions.shape
    with run.stage("verdict"):
        probe = replace(probe, noise=fresh_queries.noise_far_out(run, target, probe))
        evidence = fresh_queries.gather_evidence(run, target, probe, model)
        predicted = model.predict(evidence.points)
        inner, outer = np.split(evidence.observed - predicted, [N_UNIFORM])
        misfit = float(rms(inner))
        changes = _slope_changes(model, evidence, probe.noise)
        errors = _direction_errors(evidence, changes, probe.noise)
        bends = Bends.of(model, evidence.points[:N_UNIFORM])
        outer_bends = Bends.of(model, evidence.points[N_UNIFORM:][:: max(1, m // 24)])
        nonlinear, outer_nonlinear = bends.nonlinear, outer_bends.nonlinear
        noise = max(probe.noise, LEAST_NOISE * max(probe.magnitude, float(rms(evidence.observed))))
        trace = floor = limits.detection_floor(noise, abs(inner), abs(outer), bends.drift(errors))
        errors = limits.in_user_coordinates(errors, model.directions, target.domain.scale)
        excess = bend = 0.0
        if refined.floor is not None:
            mixed, drift = _expected(
                evidence, changes, bends, refined.floor * noise / probe.noise, noise
            )
            fitting = float(np.linalg.norm(profiles.errors)) + 10 * TOLERANCE * nonlinear
            explained, misses = math.hypot(drift, fitting), np.abs(evidence.observed - predicted)
            excess = max(float(rms(evidence.mixed)) / mixed, misfit / explained)
            # A spline's error goes with its whole profile, and is largest at the ends.
            allowed = UNEXPLAINED * max(explained, SPLINE_ERROR * max(nonlinear, outer_nonlinear))
            if count_strays(misses, abs(evidence.observed), N_UNIFORM, allowed, dim):
                excess = max(excess, misses.max() / explained)
            trace = min(trace, _SHORTER * UNEXPLAINED * mixed * math.sqrt(m))
            if m < dim:
                bend = fresh_queries.bend_outside(run, target, model.directions, probe.noise)

    causes = list(doubts)
    if excess > UNEXPLAINED or bend > _BENT:
        causes.append(
            f"Not a sum of these ridges: fresh queries leave {max(excess, bend):.2g} times what "
            f"f's noise of {probe.noise:.1e} explains. A ridge is missing or not smooth, "
            "or f is of another kind, such as a deeper network. The model misses f by "
            f"{misfit:.1e}, against a nonlinear part of {nonlinear:.1e}."
        )
    elif (
        misfit > LARGEST_MISFIT * nonlinear + 2 * noise
        or rms(outer) > LARGEST_MISFIT * outer_nonlinear + 2 * noise
    ):
        causes.append(
            f"The model misses f by {max(misfit, rms(outer)):.1e} on fresh queries, against a "
            f"nonlinear part of {nonlinear:.1e} and noise of {probe.noise:.1e}."
        )
    if errors.max() > LARGEST_ERROR:
        causes.append(_not_pinned_down(errors, probe.noise, nonlinear))
    passed = (
        f"Fresh queries agree with the model to {misfit / (nonlinear or 1):.1e} of f's nonlinear "
        f"part, and no direction is estimated to be off by more than {errors.max():.1e}."
    )
    return Verdict(
        verified=not causes,
        reason=" ".join([*(causes or [passed]), refined.note]).strip(),
        direction_errors=errors,
        noise=probe.noise,
        misfit=misfit,
        detection_floor=floor,
        observed=evidence.observed,
        predicted=predicted,
        unseen_share=limits.unseen_share(N_UNIFORM),
        resolution_angle=limits.in_user_coordinates(
            bends.angles(trace), model.directions, target.domain.scale
        ).max(),
    )


def without_ridges(run: Run, target: Target, model: RidgeSum, reason: str) -> Verdict:
    """The verdict on an affine model, which is all there is when no direction was found."""
    points = target.domain.sample(run.rng("verdict"), N_UNIFORM)
    with run.stage("verdict"):
        observed = values_at(run, "verdict-points", target, points)
    predicted = model.predict(points)
    misfit = float(rms(observed - predicted))
    probe, ladder = run.steps.recall("probe", Probe), run.steps.recall("ladder", Ladder)
    noise = probe.noise if probe and target.width == 1 else 0.0
    noise = ladder.noise * float(rms(ladder.units)) if ladder else noise
    observed, predicted = observed.ravel()[:: target.width], predicted.ravel()[:: target.width]
    return Verdict(False, reason, np.empty(0), noise, misfit, 4 * misfit, observed, predicted)
