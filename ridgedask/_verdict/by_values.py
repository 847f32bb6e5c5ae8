"""The verdict on a jointly refined model: fresh values must agree with it down to the noise."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import values_at
from ridgedask._targets.target import Target
from ridgedask._verdict import limits
from ridgedask._verdict.fresh_queries import LEAST_NOISE, n_outer, outer_points
from ridgedask._verdict.judge import LARGEST_ERROR, LARGEST_MISFIT, UNEXPLAINED, count_strays

_N_UNIFORM, _N_NOISE = 1000, 64
# The share of f's nonlinear part that is put down to the approximation by splines.
_SPLINE_ERROR = 5e-8
# Standard errors take the residual for noise. Where it is not, they fall short by about this.
_CAUTION = 4.0
_SHOWN = 4000


@dataclass(frozen=True)
class Claim:
    """What a refinement says of its model. Sizes are those of one output."""

    model: RidgeSum
    errors: Array  # (m,) standard errors of each term's worst vector
    noise: float  # as it was measured beforehand
    jitter: float  # the size of a step that draws the noise afresh
    own: float  # by how much the model may miss f, although it has all of f's terms
    remarks: tuple[str, ...] = ()  # what was seen, in case f is not explained
    doubts: tuple[str, ...] = ()  # which rule out a verified result


def cost(m: int) -> int:
    return _N_UNIFORM + 2 * _N_NOISE + n_outer(m)


def _twins(model: RidgeSum, errors: Array) -> int:
    """Terms along one direction can trade their profiles, unless an activation ties them."""
    cosines = np.abs(model.directions @ model.directions.T) - np.eye(len(errors))
    close = 2 - 2 * cosines.max(axis=1) < np.maximum(errors, 1e-6) ** 2
    return 0 if model.activation else int(close.sum())


def _unexplained(rows: Array, allowed: float, noise: float, nonlinear: float) -> str:
    misfit = float(rms(rows[:_N_UNIFORM]))
    where = f"by {misfit / nonlinear:.1e}"
    if misfit <= allowed or np.median(rows[:_N_UNIFORM]) < misfit / 10:
        where = f"at a few of {len(rows):,} points, by up to {rows.max() / nonlinear:.1e}"
    return (
        f"Not a sum of these ridges: on fresh queries the model misses f {where} of its "
        f"nonlinear part, where the noise is {noise / nonlinear:.1e} of it. A ridge is missing or "
        "not smooth, or f is of another kind, such as a normalised or deeper network."
    )


def judge_values(run: Run, target: Target, claim: Claim) -> Verdict:
    """The verdict's sizes are in f's own units."""
    model, domain, rng = claim.model, target.domain, run.rng("verdict")
    uniform = domain.sample(rng, _N_UNIFORM)
    # The residual is smooth where the model is right, so short steps leave only its noise.
    jitter = np.clip(claim.jitter, 1e-7, 0.01) * domain.sample(rng, _N_NOISE)
    pairs = 0.99 * uniform[:_N_NOISE] + np.multiply.outer([-1, 1], jitter)
    points = np.vstack([uniform, outer_points(domain, rng, model.directions), *pairs])
    with run.stage("verdict"):
        observed = values_at(run, f"verdict-{digest(points)}", target, points)
        observed = observed.reshape(len(points), -1)
        predicted = model.predict(points).reshape(observed.shape)
        bends = limits.Bends.of(model, uniform)
    residual, inner = observed - predicted, slice(_N_UNIFORM)
    measured = float(rms(np.subtract(*np.split(residual[-2 * _N_NOISE :], 2)))) / 2**0.5
    noise = float(np.clip(measured, claim.noise, 4 * claim.noise))
    x = np.column_stack([uniform, np.ones(_N_UNIFORM)])
    bent = predicted[inner] - x @ np.linalg.lstsq(x, predicted[inner], rcond=None)[0]
    nonlinear = max(float(rms(bent)), bends.nonlinear / observed.shape[1] ** 0.5 / 10, 1e-100)
    rows, size = rms(residual, axis=1), rms(observed, axis=1)
    own = claim.own + (0 if model.activation else _SPLINE_ERROR * nonlinear)
    allowed = UNEXPLAINED * np.hypot(max(noise, LEAST_NOISE * float(rms(size[inner]))), own)
    misfit = float(rms(rows[inner]))

    units = np.ones(1) if target.units is None else target.units
    shares = units / units.max()
    cautious = np.maximum(_CAUTION * claim.errors, 1e-15)
    errors = limits.in_user_coordinates(cautious, model.directions, domain.scale)
    if model.outer is not None:
        stretch = np.maximum(1, rms(shares) / np.linalg.norm(model.outer * shares, axis=1))
        errors = np.maximum(errors, np.minimum(cautious * stretch, limits.WORST_ERROR))
    causes = list(claim.doubts)
    strays = count_strays(rows, size, _N_UNIFORM, allowed, domain.dim)
    if not causes and (strays or misfit > min(allowed, LARGEST_MISFIT * nonlinear + 2 * noise)):
        causes.append(_unexplained(rows, allowed, noise, nonlinear))
    if errors.max() > LARGEST_ERROR:
        causes.append(
            f"{np.sum(errors > LARGEST_ERROR)} of {len(errors)} ridges are not pinned down "
            f"(estimated error up to {errors.max():.1e}): they are too weak, too close to each "
            f"other or too nearly quadratic for a misfit of {misfit / nonlinear:.1e} of f's "
            "nonlinear part."
        )
    elif count := _twins(model, errors):
        causes.append(f"{count} terms share their direction with another, and are not unique.")
    passed = (
        f"Fresh queries agree with the model to {misfit / nonlinear:.1e} of f's nonlinear part, "
        f"and no vector is estimated to be off by more than {errors.max():.1e}. A neuron that is "
        "dead, or never switches within the domain, cannot be seen: it is part of the affine term."
    )
    # A ridge's size is its length over all the outputs.
    root, unit = len(units) ** 0.5, float(units.max() * rms(shares))
    drift = bends.drift(cautious) / root
    floor = limits.detection_floor(noise, rows[inner], rows[_N_UNIFORM:], drift)
    angles = bends.angles(2 * allowed * root)
    shown = np.sort(rng.choice(residual.size, min(_SHOWN, residual.size), replace=False))
    return Verdict(
        verified=not causes,
        reason=" ".join([*causes, *claim.remarks] if causes else [passed]),
        direction_errors=errors,
        noise=noise * unit,
        misfit=float(units.max() * rms(residual[inner] * shares)),
        detection_floor=max(floor, 2 * allowed) * unit * root,
        observed=(observed * units).ravel()[shown],
        predicted=(predicted * units).ravel()[shown],
        unseen_share=limits.unseen_share(_N_UNIFORM),
        resolution_angle=limits.in_user_coordinates(angles, model.directions, domain.scale).max(),
    )
