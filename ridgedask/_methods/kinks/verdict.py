"""Test the neurons on fresh queries, or say what was seen instead of them."""

from dataclasses import replace

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array, rms
from ridgedask._methods.kinks import ridges
from ridgedask._methods.kinks.gains import Fit
from ridgedask._methods.kinks.neurons import Neurons
from ridgedask._methods.kinks.pool import JITTER
from ridgedask._methods.kinks.rounds import Rounds
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._sampling.ladder import Ladder
from ridgedask._targets.domain import Domain
from ridgedask._verdict import by_values, limits

# A verdict that meets a rare neuron sends the search on, and is given anew, so many times in all.
_VERDICTS = 4
N_ON_EACH = 2  # of the verdict's points on a hyperplane
# There, two kinks at an angle θ miss one by θ·gain·spread/4, which this many floors cannot hide.
_RESOLVED = 40.0


def _on_hyperplanes(domain: Domain, rng: np.random.Generator, found: Neurons) -> Array:
    """Two kinks that pass for one differ from it only between their hyperplanes."""
    normals, shifts = np.tile(found.normals, (N_ON_EACH, 1)), np.tile(found.shifts, N_ON_EACH)
    feet = np.clip(-shifts / domain.reach(normals), -1, 1)[:, None] * domain.extreme(normals)
    steps = domain.sample(rng, len(feet))
    steps -= np.vecdot(steps, normals)[:, None] * normals
    return feet + np.minimum(1, domain.room(feet, steps + 1e-100))[:, None] * steps


def _what_was_seen(rounds: Rounds) -> str:
    pool, n_lost = rounds.pool, rounds.n_lifted - rounds.n_confirmed
    n_values = len(np.unique(pool.values, axis=0))
    if pool.stands_still and n_values > 1 and not rounds.n_confirmed:
        return (
            "Not a sum of ridges: f is constant between jumps, as a decision tree or a class label "
            f"is, and takes {n_values:,} values at {len(pool.values):,} points. If it gives a "
            "network's labels, give its probabilities or logits instead."
        )
    if rounds.fit.explains:
        return (
            "No curvature and no kinks: f is constant or linear to within its noise. It shows no "
            "ridge directions."
        )
    if rounds.deeper or n_lost > 2 * rounds.n_confirmed:
        return (
            f"Not a sum of ridges: of {rounds.n_lifted:,} kinks that were followed, {n_lost:,} "
            "change or vanish further along their hyperplanes, as in a ReLU network with more than "
            "one hidden layer, or where two are too close for the noise."
        )
    return (
        "The last lines met no kink that could be followed. What is left of f is curved, has "
        "jumps, or has kinks too weak or too close for its noise."
    )


def _judge(
    rounds: Rounds, fit: Fit, ladder: Ladder, attempt: int
) -> tuple[RidgeSum, Verdict, Array]:
    """With the points at which it was tested."""
    found, domain, pool = fit.neurons, rounds.domain, rounds.pool
    model, errors = ridges.as_model(domain, fit), found.errors
    if model.outer is not None:
        errors = np.maximum(errors, found.gain_errors * model.n_outputs**0.5 / found.sizes)
    doubts = () if rounds.fit.explains else (_what_was_seen(rounds),)
    noise, rng = max(ladder.noise, pool.noise / 2), rounds.run.rng("verdict", attempt)
    claim = by_values.Claim(model, errors, noise, JITTER, found.blur(pool.spread), (), doubts)
    points = by_values.fresh_points(domain, rng, claim, _on_hyperplanes(domain, rng, found))
    verdict = by_values.judge_at(rounds.run, rounds.target, claim, points, rng)
    arms = found.sizes * rms(ladder.units) * found.offsets / found.errors
    angles = _RESOLVED * verdict.detection_floor / arms
    angle = limits.in_user_coordinates(angles, found.normals, domain.scale).max()
    return model, replace(verdict, resolution_angle=angle), points


def conclude(rounds: Rounds, ladder: Ladder) -> tuple[RidgeSum, Verdict]:
    """The model is in the ladder's units."""
    if not len(rounds.measured):
        raise Unidentifiable(_what_was_seen(rounds))
    for attempt in range(_VERDICTS):
        with rounds.run.stage("refine"):
            heads = ridges.heads(rounds.fit.neurons)
            tied = len(np.unique(heads)) < len(heads)
            fit = rounds.pool.fit(ridges.tied(rounds.measured, heads)) if tied else rounds.fit
        model, verdict, points = _judge(rounds, fit, ladder, attempt)
        if verdict.verified or not rounds.fit.explains or attempt == _VERDICTS - 1:
            break
        rounds.look_at(points)
        rounds.go_on()
        if len(rounds.measured) == len(heads):
            break
    if rounds.short_of_budget:
        note = "The budget ended the refinement early; a larger one resumes it."
        verdict = replace(verdict, reason=f"{verdict.reason} {note}")
    return ridges.gathered(model, verdict, heads) if tied else (model, verdict)
