"""The one verdict: fresh values must agree with a claim, all over the domain and down to the noise.

In a ball of many dimensions nearly any smooth function is nearly affine at random points, so a
small prediction error proves little. Misfits are therefore measured against f's nonlinear part, at
uniform points and out to both ends of every ridge.
"""

import math

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._model.layer import Layer, with_ones
from ridgedask._model.model import Model
from ridgedask._model.verdict import Verdict
from ridgedask._probe.facts import LEAST_NOISE, Facts
from ridgedask._runtime.run import Run
from ridgedask._runtime.steps import digest
from ridgedask._sampling.stencil import n_outer, outer_points, table_at
from ridgedask._targets.link import USABLE
from ridgedask._targets.target import Target
from ridgedask._verdict import limits, reasons
from ridgedask._verdict.claim import Claim

# Fresh points: of a test, that must not be saturated, of a model that has failed already, and kept.
N_UNIFORM, _FEWEST_CLEAR, _N_REFUSED, _SHOWN = 1000, 100, 400, 4000
# No vector of a verified model is estimated to be further off than this.
LARGEST_ERROR = 0.03
# Nor may it miss more than this share of f's nonlinear part.
_LARGEST_MISFIT = 0.05
# After refinement, nothing may be left beyond this multiple of what the noise explains.
UNEXPLAINED = 2.5
# The share of f's nonlinear part that is put down to the approximation by splines.
SPLINE_ERROR = 5e-8
# A single point's misfit may be this many times the RMS, beyond what the size of f there explains.
_PEAK = 6.0
_FEWEST_SHARED = 512  # points, which take about as long as it takes to send the model
_CANCELLED = 0.1  # the share of a term that its twin leaves, and their angle


def cost(m: int) -> int:
    return N_UNIFORM + n_outer(m)


def _cancel(pair: Layer, points: Array) -> bool:
    """Whether the bends of two terms all but cancel."""
    x, hidden = with_ones(points), pair.hidden(with_ones(points))
    lines = np.column_stack([x @ pair.inner.reshape(-1, x.shape[1]).T, x[:, -1]])
    bent = hidden - lines @ np.linalg.lstsq(lines, hidden)[0]
    return bool(rms(bent @ pair.outer) < _CANCELLED * rms(bent[:, :1] @ pair.outer[:1]))


def _twins(layer: Layer, errors: Array, points: Array) -> int:
    """Terms along one direction can trade their profiles. Neurons cannot, but several with the
    same outer weights too may only be imitating one ridge with another profile. And the difference
    of two that are near each other imitates a gate, however well each is pinned down."""
    if not len(layer):
        return 0
    np.abs(cosines := layer.directions @ layer.directions.T, out=cosines)
    np.fill_diagonal(cosines, 0)
    if layer.curves.name:
        outer = layer.outer_directions.astype("f4")
        cosines *= np.abs(outer @ outer.T) > 0.999
    nearest, squares = cosines.argmax(axis=1), 2 - 2 * cosines.max(axis=1)
    alike = squares < np.maximum(errors, 1e-6) ** 2
    for i in np.flatnonzero(~alike & (squares < _CANCELLED**2)):
        alike[i] = _cancel(layer[np.array([i, nearest[i]])], points)
    return int(alike.sum())


def _errors(target: Target, claim: Claim) -> Array:
    """(m,) in the user's coordinates and units."""
    layer, errors = claim.layer, np.maximum(claim.errors, 1e-15)
    found = limits.in_user_coordinates(errors, layer.directions, target.domain.scale)
    if target.units is None:
        return found
    shares = target.units / target.units.max()
    stretch = np.maximum(1, rms(shares) / np.linalg.norm(layer.outer_directions * shares, axis=1))
    return np.maximum(found, np.minimum(errors * stretch, limits.WORST_ERROR))


def predictions(run: Run, target: Target, model: Model, points: Array) -> Array:
    """(n, p) what f would return if it were this model, in the target's terms."""
    layer = model.layer
    crew = run.crew(flops := 3.0 * len(points) * (layer.inner.size + layer.outer.size))
    sent, shares = crew.send(model), crew.split(len(points), flops, _FEWEST_SHARED)
    values = crew.get(*(crew.do(Model.__call__, sent, points[rows]) for rows in shares))
    return target.as_seen(np.vstack(values))


def judge(
    run: Run, target: Target, facts: Facts, claim: Claim, number: int = 0
) -> tuple[Verdict, Array]:
    """With the points of the test. The verdict's sizes are in f's units, or in its logits'."""
    layer, domain, rng = claim.layer, target.domain, run.rng("verdict", number)
    n_uniform = _N_REFUSED if claim.doubts else N_UNIFORM
    more = [] if claim.points is None else [claim.points]
    points = np.vstack(
        [domain.sample(rng, n_uniform), *more, outer_points(domain, rng, layer.directions)]
    )
    n_near, p = len(points) - n_outer(len(layer)), layer.n_outputs
    with run.stage("verdict"):
        observed = table_at(run, f"verdict-{digest(points)}", target, points)
        predicted = predictions(run, target, claim.model, points)
        bends = limits.Bends.of(layer, inputs := claim.model.inputs(points[:n_uniform]))
    # Where f saturates, all that can be asked is that the model does too.
    blur = np.minimum(target.blur(observed), target.blur(predicted)) / facts.noise
    residual, clear = (observed - predicted) / np.hypot(1, blur)[:, None], blur <= USABLE
    inner, causes = np.flatnonzero(clear[:n_uniform]), list(claim.doubts)
    saturated = 1 - len(inner) / n_uniform
    if len(inner) < _FEWEST_CLEAR:
        causes.append(reasons.saturated_everywhere(saturated))
        inner, clear[:n_uniform] = np.arange(n_uniform), True
    nonlinear = max(bends.nonlinear / p**0.5, 1e-100)
    if len(inner) > 2 * domain.dim:  # the ridges' own bends may cancel
        x, some = with_ones(points[inner]), predicted[inner, :: max(1, p // 32)]
        nonlinear = max(float(rms(some - x @ np.linalg.lstsq(x, some)[0])), nonlinear / 10)
    rows, sizes = rms(residual, axis=1), rms(observed, axis=1)
    misfit, usual = float(rms(rows[inner])), max(float(rms(sizes[inner])), 1e-300)
    least, roughly = max(facts.noise, LEAST_NOISE * usual), _LARGEST_MISFIT * nonlinear
    slack = roughly if claim.slack is None else claim.slack
    allowed = UNEXPLAINED * math.hypot(
        least, slack + SPLINE_ERROR * nonlinear * (not layer.curves.name)
    )
    # Far along a ridge, its error counts for √d times as much, and so may f's rounding.
    far = np.maximum(1, sizes / usual) * np.where(np.arange(len(rows)) < n_near, 1, domain.dim**0.5)
    everywhere = misfit > min(allowed, roughly + 2 * facts.noise)
    errors = _errors(target, claim)
    loose = errors > LARGEST_ERROR
    quadratic = bends.twists * bends.spread < reasons.PARABOLIC * bends.swings
    seen = reasons.Seen(
        rows / nonlinear, inner, facts.noise / nonlinear, errors, loose, quadratic, facts
    )
    if everywhere or np.any(rows > _PEAK * allowed * far):
        causes.append(seen.unexplained(everywhere))
    if loose.any():
        causes.append(seen.not_pinned_down())
    elif count := _twins(layer, errors, inputs):
        causes.append(f"{count} terms share their direction with another, and are not unique.")
    said = [*causes, *claim.remarks] if causes else [seen.passed(saturated)]
    # A ridge's size is its length over all the outputs.
    units = np.ones(1) if target.units is None else target.units
    root, largest, shares = p**0.5, float(units.max()), units / units.max()
    drift = bends.drift(claim.errors) / root
    floor = limits.detection_floor(least, rows[inner], rows[n_near:], drift)
    floor = floor if claim.slack is None else max(floor, 2 * allowed)
    angles = bends.angles(2 * UNEXPLAINED * max(misfit, least) * root)
    angles = angles if claim.arms is None else floor * root / claim.arms
    observed, predicted = observed[clear], predicted[clear]
    shown = np.sort(rng.choice(observed.size, min(_SHOWN, observed.size), replace=False))
    verdict = Verdict(
        verified=not causes,
        reason=" ".join([*said, *claim.notes]),
        direction_errors=errors,
        noise=facts.noise * largest * float(rms(shares)),
        misfit=largest * float(rms(residual[inner] * shares)),
        detection_floor=floor * root * largest * float(rms(shares)),
        observed=(observed * units).ravel()[shown],
        predicted=(predicted * units).ravel()[shown],
        unseen_share=limits.unseen_share(n_uniform) + saturated,
        resolution_angle=limits.in_user_coordinates(angles, layer.directions, domain.scale).max(),
        precision=facts.precision,
    )
    return verdict, points


def without_ridges(run: Run, target: Target, facts: Facts, layer: Layer, ending: str) -> Verdict:
    """The verdict on an affine model, which is all there is when no direction was found."""
    first, last = np.vsplit(target.domain.sample(run.rng("verdict"), _N_REFUSED // 2), 2)
    points = np.concatenate(np.linspace(first, last, 4))
    units = np.ones(1) if target.units is None else target.units
    with run.stage("verdict"):
        observed = units * table_at(run, "verdict-points", target, points)
        predicted = units * predictions(run, target, Model(layer), points)
    misfit, noise = float(rms(observed - predicted)), facts.noise * float(rms(units))
    chords = (observed / units).reshape(4, len(first), -1)
    reason = reasons.without_ridges(facts, ending, chords, misfit / float(rms(units)))
    observed, predicted = observed.ravel()[:: len(units)], predicted.ravel()[:: len(units)]
    return Verdict(
        False,
        reason,
        np.empty(0),
        noise,
        misfit,
        4 * misfit,
        observed,
        predicted,
        precision=facts.precision,
    )
