"""From the neurons to a model and its verdict."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import distance_up_to_sign, unit_rows
from ridgedask._methods.kinks.neurons import Neurons
from ridgedask._methods.kinks.pool import Fit
from ridgedask._methods.kinks.rounds import JITTER, Rounds
from ridgedask._model.profile import Arc, evaluate
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._targets.domain import Domain
from ridgedask._verdict import by_values, limits

_DEVIATIONS = 4.0
# A verdict that finds a rare neuron sends the search on, and is given anew, so many times in all.
_VERDICTS = 4
N_ON_EACH = 2  # of the verdict's points on a hyperplane
# There, two kinks at an angle θ miss one by θ·gain·spread/4, which this many floors cannot hide.
_RESOLVED = 40.0


def _as_model(domain: Domain, fit: Fit) -> RidgeSum:
    """|u|/2 is ReLU(u) − u/2."""
    found = fit.neurons
    affine = fit.affine - np.column_stack([found.normals, found.shifts]).T @ found.gains / 2
    several = found.gains.shape[1] > 1
    rows = zip(found.sizes if several else found.gains[:, 0], found.shifts, strict=True)
    arcs = tuple(
        Arc("relu", float(gain), 1.0, float(shift), -float(reach), float(reach))
        for (gain, shift), reach in zip(rows, domain.reach(found.normals), strict=True)
    )
    if several:
        return RidgeSum(found.normals, arcs, affine[:-1].T, affine[-1], unit_rows(found.gains))
    return RidgeSum(found.normals, arcs, affine[:-1, 0], float(affine[-1, 0]))


def _ridges(found: Neurons) -> Array:
    """(m,) for each kink, the best known one that has its direction and its outer weights."""
    leaders, ways = np.full(len(found), -1), unit_rows(found.gains)
    doubts = found.gain_errors * ways.shape[1] ** 0.5 / found.sizes
    for i in np.argsort(found.errors, kind="stable"):
        if leaders[i] < 0:
            turns = distance_up_to_sign(found.normals, found.normals[i])
            same = turns <= _DEVIATIONS * (found.errors + found.errors[i])
            same &= distance_up_to_sign(ways, ways[i]) <= _DEVIATIONS * (doubts + doubts[i])
            leaders[same & (leaders < 0)] = i
    return leaders


def _tied(found: Neurons, leaders: Array) -> Neurons:
    """The kinks of one ridge, exactly parallel. Each turns about its anchor."""
    signs = np.sign(np.vecdot(found.normals, found.normals[leaders]))
    turns = found.normals[leaders] - signs[:, None] * found.normals
    shifts = signs * found.shifts - np.vecdot(turns, found.anchors)
    errors = np.maximum(found.errors, np.linalg.norm(turns, axis=1) / 2)
    offsets = found.offsets * errors / found.errors
    return replace(
        found, normals=found.normals[leaders], shifts=shifts, errors=errors, offsets=offsets
    )


def _gathered(model: RidgeSum, verdict: Verdict, leaders: Array) -> tuple[RidgeSum, Verdict]:
    """With one broken line for all the kinks of a ridge, if any has several."""
    if len(heads := np.unique(leaders)) == len(leaders):
        return model, verdict
    outer, profiles = model.outer, []
    shares = np.ones(len(leaders)) if outer is None else np.vecdot(outer, outer[leaders])
    for head in heads:
        arcs = [(shares[i], model.profiles[i]) for i in np.flatnonzero(leaders == head)]
        ends = model.profiles[head].lower, model.profiles[head].upper
        t = np.unique(np.clip([*ends, *(-arc.shift for _, arc in arcs)], *ends))
        profiles.append(make_interp_spline(t, sum(s * evaluate(arc, t) for s, arc in arcs), k=1))
    errors = np.array([verdict.direction_errors[leaders == head].max() for head in heads])
    model = replace(model, directions=model.directions[heads], profiles=tuple(profiles))
    model = replace(model, outer=None if outer is None else outer[heads])
    return model, replace(verdict, direction_errors=errors)


def _on_hyperplanes(domain: Domain, rng: np.random.Generator, found: Neurons) -> Array:
    """Two kinks that pass for one differ from it only between their hyperplanes."""
    normals, shifts = np.tile(found.normals, (N_ON_EACH, 1)), np.tile(found.shifts, N_ON_EACH)
    feet = np.clip(-shifts / domain.reach(normals), -1, 1)[:, None] * domain.extreme(normals)
    steps = domain.sample(rng, len(feet))
    steps -= np.vecdot(steps, normals)[:, None] * normals
    return feet + np.minimum(1, domain.room(feet, steps + 1e-100))[:, None] * steps


def _what_was_seen(rounds: Rounds) -> str:
    tally = rounds.tally
    if rounds.fit.explains and not rounds.stands_still:
        return (
            "No curvature and no kinks: f is constant or linear to within its noise. It shows no "
            "ridge directions."
        )
    if rounds.stands_still and not tally.confirmed:
        if not np.ptp(rounds.pool.values, axis=0).any():
            return (
                "No curvature and no kinks: f is constant or linear. It shows no ridge directions."
            )
        count = len(np.unique(rounds.pool.values, axis=0))
        return (
            "Not a sum of ridges: f is constant between jumps, as a decision tree or a class label "
            f"is, and takes {count:,} values at {len(rounds.pool):,} points. Give a classifier's "
            "probabilities or logits instead of its labels."
        )
    if 2 * tally.confirmed < tally.lifted:
        return (
            f"Not a sum of ridges: of {tally.lifted:,} kinks that were followed, "
            f"{tally.lifted - tally.confirmed:,} change or vanish further along their hyperplanes, "
            "as in a ReLU network with more than one hidden layer."
        )
    return (
        "The last lines met no further kink that could be followed. What is left of f is curved, "
        "has jumps, or has kinks too weak or too close for its noise."
    )


def conclude(rounds: Rounds, noise: float) -> tuple[RidgeSum, Verdict]:
    """``noise`` is the ladder's."""
    run, domain = rounds.run, rounds.domain
    for attempt in range(_VERDICTS):
        if not len(rounds.measured):
            raise Unidentifiable(_what_was_seen(rounds))
        leaders = _ridges(rounds.fit.neurons)
        fit = rounds.pool.fit(replace(rounds.blank, neurons=_tied(rounds.measured, leaders)))
        found, rng = fit.neurons, run.rng("verdict", attempt)
        model = _as_model(domain, fit)
        errors = found.errors
        if model.outer is not None:
            errors = np.maximum(errors, found.gain_errors * model.n_outputs**0.5 / found.sizes)
        remarks = () if rounds.fit.explains else (_what_was_seen(rounds),)
        claim = by_values.Claim(
            model,
            errors,
            max(noise, rounds.blank.noise / 2),
            JITTER,
            found.blur(rounds.spread),
            remarks,
        )
        points = by_values.fresh_points(domain, rng, claim, _on_hyperplanes(domain, rng, found))
        verdict = by_values.judge_at(run, rounds.target, claim, points, rng)
        if verdict.verified or remarks or attempt == _VERDICTS - 1:
            break
        rounds.look_at(points)
        rounds.go_on()
        if len(rounds.measured) == len(found):
            break
    if remarks and verdict.verified:
        verdict = replace(
            verdict, verified=False, reason=f"Not a sum of these ridges. {remarks[0]}"
        )
    angles = _RESOLVED * verdict.detection_floor / rms(rounds.target.units) / found.sizes
    angles = limits.in_user_coordinates(
        angles * found.errors / found.offsets, found.normals, domain.scale
    )
    reason = " ".join([verdict.reason, *rounds.notes])
    return _gathered(model, replace(verdict, reason=reason, resolution_angle=angles.max()), leaders)
