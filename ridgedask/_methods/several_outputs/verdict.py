"""Test the model of several outputs on fresh queries, and give it the outputs' own units."""

from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.forecast import Outlook, Work
from ridgedask._methods.method import check_count
from ridgedask._methods.several_outputs.state import OutputsState
from ridgedask._model.profile import substitute
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import values_at
from ridgedask._verdict.fresh_queries import LEAST_NOISE, n_outer, outer_points
from ridgedask._verdict.judge import LARGEST_ERROR, UNEXPLAINED, in_user_coordinates

# A feature in 3/n of the domain escapes n uniform points one time in twenty.
_N_UNIFORM, _N_NOISE = 1000, 64
# The share of f's nonlinear part that is put down to the approximation by splines.
_SPLINE_ERROR = 1e-7
# A single point's misfit may be this many times the RMS, beyond what the size of f there explains.
_PEAK = 6.0
# The bootstrap's one draw, of a residual that is not all noise, may fall short by this factor.
_CAUTION = 4.0
_SHOWN = 4000


def forecast(outlook: Outlook) -> dict[str, Work]:
    count, p = _N_UNIFORM + 2 * _N_NOISE + n_outer(outlook.m), outlook.n_outputs
    flops = 2.0 * count * outlook.m * (outlook.settings.dim + p)
    return {"verdict": Work(count, written=8 * count * p, driver_flops=flops)}


def _in_units(model: RidgeSum, units: Array) -> RidgeSum:
    assert model.outer is not None
    largest = units.max()
    outer = model.outer * (units / largest)
    gains = np.linalg.norm(outer, axis=1)
    profiles = tuple(
        substitute(g, 1.0, 0.0, gain * largest)
        for g, gain in zip(model.profiles, gains, strict=True)
    )
    linear, offset = model.linear * units[:, None], model.offset * units
    return replace(model, profiles=profiles, linear=linear, offset=offset, outer=unit_rows(outer))


def _twins(model: RidgeSum, errors: Array) -> int:
    """Terms along one direction can trade their outer weights, unless an activation ties them."""
    cosines = np.abs(model.directions @ model.directions.T) - np.eye(len(errors))
    close = 2 - 2 * cosines.max(axis=1) < np.maximum(10 * errors, 1e-6) ** 2
    return 0 if model.activation else int(close.sum())


def judge(run: Run, state: OutputsState) -> None:
    target, model, domain, rng = state.target, state.model, state.target.domain, run.rng("verdict")
    assert model.outer is not None
    uniform = domain.sample(rng, _N_UNIFORM)
    # The residual is smooth where the model is right, so short steps leave only its noise.
    jitter = max(state.ladder.length / 100, 1e-7) * domain.sample(rng, _N_NOISE)
    twins = 0.99 * uniform[:_N_NOISE] + np.multiply.outer([-1, 1], jitter)
    points = np.vstack([uniform, outer_points(domain, rng, model.directions), *twins])
    with run.stage("verdict"):
        observed = values_at(run, f"verdict-{digest(points)}", target, points)
        predicted = model.predict(points)
    residual, inner = observed - predicted, slice(_N_UNIFORM)
    measured = float(rms(np.subtract(*np.split(residual[-2 * _N_NOISE :], 2)))) / 2**0.5
    noise = float(np.clip(measured, state.ladder.noise, 4 * state.ladder.noise))
    x = np.column_stack([points, np.ones(len(points))])
    bent = predicted - x @ np.linalg.lstsq(x, predicted, rcond=None)[0]
    nonlinear, misfit, rows = (
        float(rms(bent[inner])),
        float(rms(residual[inner])),
        rms(residual, axis=1),
    )
    own = 4 * state.goal + (0 if model.activation else _SPLINE_ERROR * nonlinear)
    allowed = UNEXPLAINED * np.hypot(max(noise, LEAST_NOISE * float(rms(observed[inner]))), own)
    # Far along a ridge, its error counts for √d times as much, and so may f's rounding.
    far = np.maximum(1, rms(observed, axis=1) / rms(observed[inner]))
    far[_N_UNIFORM:] *= np.sqrt(domain.dim)
    strays = int(np.sum(rows > _PEAK * allowed * far))

    units = state.ladder.units
    stretch = np.maximum(
        1, rms(units / units.max()) / np.linalg.norm(model.outer * (units / units.max()), axis=1)
    )
    errors = np.maximum(_CAUTION * state.errors, 1e-15)
    errors = np.maximum(
        in_user_coordinates(errors, model.directions, domain.scale),
        np.minimum(errors * stretch, 2**0.5),
    )
    causes = []
    if misfit > allowed or strays:
        where = f"by {misfit / nonlinear:.1e}"
        if misfit <= allowed or np.median(rows[inner]) < misfit / 10:
            where = f"at a few of {len(rows):,} points, by up to {rows.max() / nonlinear:.1e}"
        causes += [
            f"Not a sum of these ridges: on fresh queries the model misses f {where} of its "
            f"nonlinear part, where the noise is {noise / nonlinear:.1e} of it.",
            *state.remarks,
            "A ridge is missing or not smooth, or f is of another kind, such as a normalised or "
            "deeper network.",
        ]
    if errors.max() > LARGEST_ERROR:
        causes.append(
            f"{np.sum(errors > LARGEST_ERROR)} of {len(errors)} ridges are not pinned down "
            f"(estimated error up to {errors.max():.1e})."
        )
    if count := _twins(model, errors):
        causes.append(
            f"{count} terms share their direction with another, so their outer weights are "
            "not unique."
        )
    if not causes:
        check_count(state.settings.n_ridges, len(errors), "fresh queries confirm")
    passed = (
        f"Fresh queries agree with the model to {misfit / nonlinear:.1e} of f's nonlinear part, "
        f"and no vector is estimated to be off by more than {errors.max():.1e}. A neuron that is "
        "dead, or never switches within the domain, cannot be seen: it is part of the affine term."
    )

    def size(table: Array) -> float:
        return float(units.max() * rms(table * (units / units.max())))

    shown = rng.choice(residual.size, min(_SHOWN, residual.size), replace=False)
    state.model, noise, misfit = (
        _in_units(model, units),
        noise * size(np.ones(1)),
        size(residual[inner]),
    )
    state.verdict = Verdict(
        verified=not causes,
        reason=" ".join(causes or [passed]),
        direction_errors=errors,
        noise=noise,
        misfit=misfit,
        detection_floor=max(10 * noise, 4 * misfit, 2 * allowed * size(np.ones(1)))
        * len(units) ** 0.5,
        observed=(observed * units).ravel()[shown],
        predicted=(predicted * units).ravel()[shown],
        unseen_share=3 / _N_UNIFORM,
    )
