"""The verdict on a refined layer: fresh values must agree with it down to the noise."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.domain import Domain
from ridgedask._targets.link import USABLE
from ridgedask._targets.target import Target
from ridgedask._verdict import limits
from ridgedask._verdict.fresh_queries import LEAST_NOISE, n_outer, outer_points
from ridgedask._verdict.judge import (
    LARGEST_ERROR,
    LARGEST_MISFIT,
    SPLINE_ERROR,
    UNEXPLAINED,
    count_strays,
)

_N_UNIFORM, _N_NOISE, _FEWEST_CLEAR = 1000, 64, 100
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


def _unexplained(rows: Array, inner: Array, allowed: float, noise: float, nonlinear: float) -> str:
    misfit = float(rms(rows[inner]))
    where = f"by {misfit / nonlinear:.1e}"
    if misfit <= allowed or np.median(rows[inner]) < misfit / 10:
        where = f"at a few of {len(rows):,} points, by up to {rows.max() / nonlinear:.1e}"
    return (
        f"Not a sum of these ridges: on fresh queries the model misses f {where} of its "
        f"nonlinear part, where the noise is {noise / nonlinear:.1e} of it. A ridge is missing or "
        "not smooth, or f is of another kind, such as a normalised or deeper network."
    )


def fresh_points(
    domain: Domain, rng: np.random.Generator, claim: Claim, more: Array | None = None
) -> Array:
    """Uniform ones, any ``more`` of their size, some far along the ridges, and close pairs."""
    uniform = domain.sample(rng, _N_UNIFORM)
    # The residual is smooth where the model is right, so short steps leave only its noise.
    jitter = np.clip(claim.jitter, 1e-7, 0.01) * domain.sample(rng, _N_NOISE)
    pairs = 0.99 * uniform[:_N_NOISE] + np.multiply.outer([-1, 1], jitter)
    outer = outer_points(domain, rng, claim.model.directions)
    return np.vstack([uniform, uniform[:0] if more is None else more, outer, *pairs])


def judge_values(run: Run, target: Target, claim: Claim) -> Verdict:
    rng = run.rng("verdict")
    return judge_at(run, target, claim, fresh_points(target.domain, rng, claim), rng)


def judge_at(
    run: Run, target: Target, claim: Claim, points: Array, rng: np.random.Generator
) -> Verdict:
    """At `fresh_points`. The verdict's sizes are in f's own units, or in those of its logits."""
    model, domain = claim.model, target.domain
    with run.stage("verdict"):
        observed = table_at(run, f"verdict-{digest(points)}", target, points)
        predicted = target.as_seen(model.predict(points).reshape(observed.shape))
        bends = limits.Bends.of(model, points[:_N_UNIFORM])
    # Where f saturates, all that can be asked is that the model does too.
    blur = np.minimum(target.blur(observed), target.blur(predicted)) / max(claim.noise, 1e-300)
    residual, clear = (observed - predicted) / np.hypot(1, blur)[:, None], blur <= USABLE
    inner = np.flatnonzero(clear[:_N_UNIFORM])
    causes, n_saturated = list(claim.doubts), _N_UNIFORM - len(inner)
    saturated = f"f's probabilities are saturated in {n_saturated / _N_UNIFORM:.1%} of the domain"
    if len(inner) < _FEWEST_CLEAR:
        causes.append(f"{saturated}, and too few fresh points are left to test the model.")
        inner, clear[:_N_UNIFORM] = np.arange(_N_UNIFORM), True
    measured = float(rms(np.subtract(*np.split(residual[-2 * _N_NOISE :], 2)))) / 2**0.5
    noise = float(np.clip(measured, claim.noise, 4 * claim.noise))
    x = np.column_stack([points[inner], np.ones(len(inner))])
    bent = predicted[inner] - x @ np.linalg.lstsq(x, predicted[inner], rcond=None)[0]
    nonlinear = max(float(rms(bent)), bends.nonlinear / observed.shape[1] ** 0.5 / 10, 1e-100)
    rows, size = rms(residual, axis=1), rms(observed, axis=1)
    own = claim.own + (0 if model.activation else SPLINE_ERROR * nonlinear)
    least = max(noise, LEAST_NOISE * float(rms(size[inner])))
    allowed = UNEXPLAINED * np.hypot(least, own)
    misfit = float(rms(rows[inner]))

    units = np.ones(1) if target.units is None else target.units
    shares = units / units.max()
    cautious = np.maximum(_CAUTION * claim.errors, 1e-15)
    errors = limits.in_user_coordinates(cautious, model.directions, domain.scale)
    if model.outer is not None:
        stretch = np.maximum(1, rms(shares) / np.linalg.norm(model.outer * shares, axis=1))
        errors = np.maximum(errors, np.minimum(cautious * stretch, limits.WORST_ERROR))
    n_near = len(points) - n_outer(len(errors)) - 2 * _N_NOISE
    strays = count_strays(rows, size, n_near, allowed, domain.dim)
    if not causes and (strays or misfit > min(allowed, LARGEST_MISFIT * nonlinear + 2 * noise)):
        causes.append(_unexplained(rows, inner, allowed, noise, nonlinear))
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
    ) + f" {saturated}, which shows no more than that the model's are too." * bool(n_saturated)
    # A ridge's size is its length over all the outputs.
    root, unit = len(units) ** 0.5, float(units.max() * rms(shares))
    drift = bends.drift(cautious) / root
    floor = limits.detection_floor(noise, rows[inner], rows[n_near:], drift)
    angles = bends.angles(2 * UNEXPLAINED * max(misfit, least) * root)
    observed, predicted = observed[clear], predicted[clear]
    shown = np.sort(rng.choice(observed.size, min(_SHOWN, observed.size), replace=False))
    return Verdict(
        verified=not causes,
        reason=" ".join([*causes, *claim.remarks] if causes else [passed]),
        direction_errors=errors,
        noise=noise * unit,
        misfit=float(units.max() * rms(residual[inner] * shares)),
        detection_floor=max(floor, 2 * allowed) * unit * root,
        observed=(observed * units).ravel()[shown],
        predicted=(predicted * units).ravel()[shown],
        unseen_share=limits.unseen_share(_N_UNIFORM) + n_saturated / _N_UNIFORM,
        resolution_angle=limits.in_user_coordinates(angles, model.directions, domain.scale).max(),
    )
