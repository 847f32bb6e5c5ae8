"""One pass of `identify`: make the attempts in turn, until the verdict accepts a claim."""

from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ridgedask._api.feasibility import require_budget, require_room, require_room_for
from ridgedask._api.scaling import restored, size_of
from ridgedask._errors import (
    NotProbabilityError,
    ResourceError,
    RidgeCountError,
    SaturatedError,
    Unidentifiable,
    UsageError,
)
from ridgedask._linalg import Array
from ridgedask._methods.attempts import Attempt, check_settings, list_attempts, look
from ridgedask._methods.method import Problem, check_count
from ridgedask._model.model import Model
from ridgedask._model.verdict import Verdict
from ridgedask._probe import identity
from ridgedask._probe.lines import Shape
from ridgedask._probe.noise import is_quantised
from ridgedask._profiles.affine import affine_model
from ridgedask._runtime.run import Run
from ridgedask._settings import Settings
from ridgedask._store.records import Fields
from ridgedask._study import MOST_SURROGATE_INPUTS
from ridgedask._targets.target import Target
from ridgedask._verdict.judge import judge, without_ridges
from ridgedask._verdict.reasons import FLAT, QUANTISED

# Among attempts that are not verified, a later one is taken if its misfit is this many times less.
_BETTER = 100.0
_SURROGATE = " For a surrogate of any f in a box, use `approximate` (ridgedask approximate)."
_ENDS_AN_ATTEMPT = (Unidentifiable, RidgeCountError, SaturatedError, NotProbabilityError)


@dataclass(frozen=True)
class Recovery:
    model: Model  # without its link, in the user's coordinates, and in canonical order
    verdict: Verdict
    choice: dict[str, Any]  # the method, the link, and why


@dataclass
class _Outcome:
    """Of an attempt: a judged model, or else what ended it."""

    attempt: Attempt
    model: Model | None = None
    verdict: Verdict | None = None
    error: Exception | None = None
    records: dict[str, Fields] = field(default_factory=dict)  # that it published on its way

    @property
    def verified(self) -> bool:
        return self.verdict is not None and self.verdict.verified

    @property
    def missed(self) -> float:
        """The misfit, as a share of how much f or its logits vary."""
        if self.verdict is None:
            return 1.0 if isinstance(self.error, Unidentifiable) else np.inf
        return self.verdict.misfit / (float(np.ptp(self.verdict.observed)) or 1.0)

    @property
    def choice(self) -> dict[str, Any]:
        method, why, view = self.attempt.method, self.attempt.why, self.attempt.view
        return {"method": method.name, "why": why, "link": view.link, "norm": view.norm}


def _checked(run: Run, target: Target, settings: Settings) -> tuple[Target, Array]:
    """With its outputs counted, and its first values."""
    with run.stage("probe"):
        require_room(run, settings)
        require_budget(run, settings)
        first = identity.record(run, target, "function")
        target = replace(target, n_outputs=first.shape[1], size=size_of(run, first))
    try:
        check_settings(settings, target.n_outputs)
        require_room_for(run, settings, target.n_outputs)
    except (UsageError, ResourceError):
        run.steps.forget_if_all("function-fingerprint", "size")  # frees the store for others
        raise
    return target, first


def _make(run: Run, outcome: _Outcome) -> None:
    """Judge the method's claims until one is verified, or it has no more."""
    attempt, view = outcome.attempt, outcome.attempt.view
    problem: Problem = replace(view.problem, widest=attempt.widest)
    run.journal.note(choice=outcome.choice)
    if (shape := problem.facts.shape) is Shape.STEPPED or (
        shape is Shape.FLAT and attempt.method.name != "kinks"
    ):
        raise Unidentifiable(FLAT)
    attempt.method.check(problem.settings)
    require_room_for(run, problem.settings, problem.target.n_outputs, problem.facts)
    with run.apart(view.scope), closing(attempt.method.claims(run, problem)) as claims:
        points, number = None, 0
        with suppress(StopIteration):
            while not outcome.verified:
                claim = claims.send(points)  # type: ignore[arg-type]
                outcome.verdict, points = judge(run, problem.whole, problem.facts, claim, number)
                outcome.model, number = claim.model, number + 1
    if outcome.verified:
        check_count(problem.settings.n_ridges, len(claim.layer), "fresh queries confirm")


def _answer(run: Run, outcome: _Outcome) -> tuple[Model, Verdict]:
    """Without a claim, f's affine part is all there is."""
    if outcome.model is not None and outcome.verdict is not None:
        return outcome.model, outcome.verdict
    problem = outcome.attempt.view.problem
    with run.apart(outcome.attempt.view.scope):
        layer = affine_model(run, problem.whole)
        verdict = without_ridges(run, problem.whole, problem.facts, layer, str(outcome.error))
    return Model(layer), verdict


def _outcomes(run: Run, target: Target, settings: Settings, first: Array) -> list[_Outcome]:
    """The last for each view that was tried."""
    last: dict[str, _Outcome] = {}
    try:
        for attempt in list_attempts(run, target, settings, first):
            name, awaited = str(attempt.view), attempt.only_after
            if awaited and not isinstance(last.get(name, [*last.values()][-1]).error, awaited):
                continue
            if last and name not in last and run.limits.max_queries is not None:
                _answer(run, [*last.values()][-1])  # now, since the next view may spend the rest
            last[name] = outcome = _Outcome(attempt)
            try:
                if attempt.retreat is not None:
                    view = look(run, target, settings, first, attempt.view.link, attempt.retreat)
                    outcome.attempt = replace(attempt, view=view)
                _make(run, outcome)
            except _ENDS_AN_ATTEMPT as error:
                last[name] = outcome = _Outcome(outcome.attempt, error=error)
            if outcome.verified:
                break
            outcome.records = run.outcome.withdraw()
    except ResourceError as error:  # an earlier claim, or a refusal, is better than no answer
        if not any(earlier.missed < np.inf for earlier in last.values()):
            raise
        outcome.error, outcome.records = error, outcome.records or run.outcome.withdraw()
    return list(last.values())


def _best(outcomes: list[_Outcome]) -> _Outcome:
    if verified := [outcome for outcome in outcomes if outcome.verified]:
        return verified[0]
    best = outcomes[0]
    for outcome in outcomes[1:]:
        if outcome.missed < best.missed / _BETTER and not isinstance(best.error, RidgeCountError):
            best = outcome
    if best.error is not None and best.missed == np.inf:
        raise best.error
    return best


def _remarks(best: _Outcome, outcomes: list[_Outcome]) -> list[str]:
    """On what else was tried in vain."""
    remarks = []
    for outcome in outcomes * (not best.verified):
        view = outcome.attempt.view
        if isinstance(outcome.error, ResourceError | RidgeCountError):
            remarks.append(f"With {view} the run stopped: {outcome.error}")
        elif outcome is not best and outcome.missed < np.inf:
            remarks.append(f"With {view} it is not verified either.")
    return remarks


def recover(run: Run, target: Target, settings: Settings) -> Recovery:
    target, first = _checked(run, target, settings)
    best = _best(outcomes := _outcomes(run, target, settings, first))
    for name, fields in best.records.items():
        run.outcome.publish(name, fields)
    problem = best.attempt.view.problem
    model, verdict = restored(problem.whole, *_answer(run, best))
    order = model.layer.canonical_order
    reason = " ".join([verdict.reason, *_remarks(best, outcomes)])
    if not verdict.verified and is_quantised(run, problem.target, problem.facts.noise):
        reason = f"{QUANTISED} {reason}"
    reason += _SURROGATE * ("Not a sum of" in reason and settings.dim <= MOST_SURROGATE_INPUTS)
    verdict = replace(verdict, reason=reason, direction_errors=verdict.direction_errors[order])
    return Recovery(replace(model, layer=model.layer[order]), verdict, best.choice)
