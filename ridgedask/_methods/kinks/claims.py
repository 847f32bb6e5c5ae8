"""From the rounds to claims, or to what was seen instead of neurons."""

import numpy as np

from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array
from ridgedask._methods.continuation import CAUTION
from ridgedask._methods.kinks import ridges
from ridgedask._methods.kinks.neurons import Neurons
from ridgedask._methods.kinks.rounds import Rounds
from ridgedask._methods.method import Claims, Problem
from ridgedask._runtime.run import Run
from ridgedask._targets.domain import Domain
from ridgedask._verdict.claim import Claim

# A verdict that meets a rare neuron sends the search on, and is given anew, so many times in all.
_VERDICTS = 4
N_ON_EACH = 2  # of the verdict's points on a hyperplane
# There, two kinks at an angle θ miss one by θ·gain·spread/4, which this many floors cannot hide.
_RESOLVED = 40.0


def _on_hyperplanes(domain: Domain, rng: np.random.Generator, found: Neurons) -> Array:
    """Two kinks that pass for one differ from it only between their hyperplanes."""
    normals, shifts = np.tile(found.normals, (N_ON_EACH, 1)), np.tile(found.shifts, N_ON_EACH)
    feet, steps = domain.feet(normals, shifts), domain.sample(rng, len(normals))
    steps -= np.vecdot(steps, normals)[:, None] * normals
    return feet + np.minimum(1, domain.room(feet, steps + 1e-100))[:, None] * steps


def _what_was_seen(rounds: Rounds) -> str:
    n_lost = rounds.n_lifted - rounds.n_confirmed
    if rounds.fit.explains:
        return (
            "No kinks: f is constant or linear to within its noise. It shows no ridge directions."
        )
    if rounds.deeper or n_lost > 2 * rounds.n_confirmed:
        return (
            f"Not a sum of ridges: of {rounds.n_lifted:,} kinks that were followed, {n_lost:,} "
            "change or vanish further along their hyperplanes. A network with more than one hidden "
            "layer does that, and so do kinks that are too close for the noise."
        )
    if rounds.smooth:
        return "No kinks: f is smoothly curved. Leave the method out."
    return (
        "The last lines met no kink that could be followed, and a part of f is not explained: it "
        "is curved, has jumps, or has kinks too weak or too close for the noise."
    )


def _claim(rounds: Rounds, number: int) -> Claim:
    with rounds.run.stage("refine"):
        heads = ridges.heads(rounds.fit.neurons)
        tied = len(np.unique(heads)) < len(heads)
        fit = rounds.pool.fit(ridges.tied(rounds.measured, heads)) if tied else rounds.fit
    found, layer = fit.neurons, ridges.as_layer(fit)
    errors, arms = found.errors, found.sizes * found.offsets / found.errors / _RESOLVED
    if layer.n_outputs > 1:
        errors = np.maximum(errors, found.gain_errors * layer.n_outputs**0.5 / found.sizes)
    if tied:
        layer, groups = (
            ridges.gathered(rounds.domain, layer, heads),
            heads == np.unique(heads)[:, None],
        )
        errors, arms = (errors * groups).max(axis=1), np.where(groups, arms, np.inf).min(axis=1)
    budget = ("The budget ended the refinement early; a larger one resumes it.",)
    return Claim(
        layer,
        CAUTION * errors,
        found.blur(rounds.pool.spread),
        doubts=() if rounds.fit.explains else (_what_was_seen(rounds),),
        notes=budget * rounds.short_of_budget,
        points=_on_hyperplanes(rounds.domain, rounds.run.rng("hyperplanes", number), found),
        arms=arms,
    )


def claims(run: Run, problem: Problem) -> Claims:
    """Each value is weighted by its error, so saturation does not confine this method."""
    rounds = Rounds(run, problem.whole, problem.facts, problem.settings.refine)
    rounds.go_on()
    if not len(rounds.measured):
        raise Unidentifiable(_what_was_seen(rounds))
    for number in range(_VERDICTS):
        known = len(rounds.measured)
        points = yield _claim(rounds, number)
        if not rounds.fit.explains or number == _VERDICTS - 1:
            return
        rounds.look_at(points)
        rounds.go_on()
        if len(rounds.measured) == known:
            return
