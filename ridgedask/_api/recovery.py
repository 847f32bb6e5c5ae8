"""One pass of `identify`: for each link that f may have, choose a method and run its stages."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask._api.feasibility import (
    require_budget,
    require_room,
    require_room_as_forecast,
    require_room_for_outputs,
)
from ridgedask._api.scaling import restored, size_of
from ridgedask._errors import (
    NotProbabilityError,
    ResourceError,
    RidgeCountError,
    SaturatedError,
    TooFewOutputs,
    Unidentifiable,
    UsageError,
)
from ridgedask._methods.choice import Choice, choice_for, choose_method, links_to_try, second_choice
from ridgedask._methods.stages import least_memory
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._profiles.affine import affine_model
from ridgedask._runtime.run import Run
from ridgedask._sampling import identity
from ridgedask._sampling.saturation import with_link
from ridgedask._settings import Settings
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import Target
from ridgedask._verdict.judge import without_ridges

# A method that meets a saturated value starts again in a smaller domain, so many times at the most.
_RETREATS = 4
# Where neither link is verified, the second is taken if its misfit is this many times smaller.
_BETTER = 100.0
_STRAIGHT = 1e-3  # the misfit of an affine model
_SATURATED = (
    "f's probabilities are too near 0 or 1 to show their logits in any part of the domain that was "
    "tried. Choose a domain in which f is less certain, or give its logits."
)


@dataclass(frozen=True)
class Recovery:
    model: RidgeSum  # in the user's coordinates
    verdict: Verdict
    choice: dict[str, Any]  # the method, the link, and why

    @property
    def missed(self) -> float:
        """The misfit, as a share of how much f or its logits vary."""
        return self.verdict.misfit / (float(np.ptp(self.verdict.observed)) or 1.0)

    def remarking(self, text: str) -> "Recovery":
        return replace(self, verdict=replace(self.verdict, reason=f"{self.verdict.reason} {text}"))


def _by_stages(
    run: Run, target: Target, settings: Settings, chosen: Choice, whole: Domain
) -> Recovery:
    """If a stage gives up, and no other method is left, the model is the best affine one."""
    choice = vars(chosen) | {"link": "identity" if target.link is None else target.link.name}
    run.journal.note(choice=choice)
    method = choose_method(settings, target.n_outputs, chosen.method)
    state = method.state(target, settings, whole)
    try:
        for stage in method.stages:
            stage.run(run, state)
            if stage is method.stages[0] and target.n_outputs == 1:  # noise takes more samples
                require_room_as_forecast(run, method, settings, 1)
        model, verdict, domain = state.model, state.verdict, state.target.domain
    except Unidentifiable as reason:
        if isinstance(reason, TooFewOutputs) and (other := second_choice(run, target, settings)):
            run.outcome.withdraw()
            return _by_stages(run, target, settings, other, whole)
        model, domain = affine_model(run, target), target.domain
        verdict = without_ridges(run, target, model, str(reason))
    model, verdict = restored(model, verdict, target.size)
    found = Recovery(model.unscaled(domain.center, domain.scale), verdict, choice)
    if domain is whole:
        return found
    where = np.array2string(domain.center, precision=4, separator=", ", threshold=8)
    return found.remarking(
        "f's probabilities saturate elsewhere, so all this holds only within "
        f"{domain.scale[0] / whole.scale[0]:.2g} times the domain's size, about x = {where}."
    )


def _through(run: Run, target: Target, settings: Settings, link: str) -> Recovery:
    """Each link, and each domain that it is tried in, has steps of its own in the store."""
    if link == "identity":
        return _by_stages(run, target, settings, choice_for(run, target, settings), target.domain)
    with run.apart(f"{link}-"):
        target, clearing = with_link(run, target, link)
        if clearing is None:
            raise SaturatedError(_SATURATED)
        chosen = choice_for(run, clearing.of(target), settings, confined=clearing.factor < 1)
        if chosen.method == "kinks":
            return _by_stages(run, clearing.of(target), settings, chosen, target.domain)
    for retreat in range(_RETREATS):
        with run.apart(f"{link}{retreat}-"), suppress(SaturatedError):
            return _by_stages(run, clearing.evened(target), settings, chosen, target.domain)
        run.outcome.withdraw()
        clearing = clearing.smaller()
    raise SaturatedError(_SATURATED)


def _checked(run: Run, target: Target, settings: Settings) -> tuple[Target, list[str]]:
    """With its outputs counted, and the links to try."""
    with run.stage("probe"):
        run.limits.require_memory(*least_memory(settings.dim))
        require_room(run, settings)
        require_budget(run, settings)
        first = identity.record(run, target, "function")
        target = replace(target, n_outputs=first.shape[1], size=size_of(run, first))
    try:
        method = choose_method(settings, target.n_outputs)
        require_room_for_outputs(run, settings.dim, target.n_outputs)
        require_room_as_forecast(run, method, settings, target.n_outputs)
    except (UsageError, ResourceError):
        run.steps.forget_if_all("function-fingerprint", "size")  # frees the store for others
        raise
    return target, links_to_try(settings, first)


def recover(run: Run, target: Target, settings: Settings) -> Recovery:
    """By the first link, unless that is not verified and the second does better."""
    target, (link, *others) = _checked(run, target, settings)
    if not others:
        return _through(run, target, settings, link)
    try:
        first = _through(run, target, settings, link)
    except (NotProbabilityError, SaturatedError):
        run.outcome.withdraw()
        return _through(run, target, settings, others[0])
    except RidgeCountError:
        run.outcome.withdraw()
        with suppress(NotProbabilityError, SaturatedError):
            if (second := _through(run, target, settings, others[0])).verdict.verified:
                return second
        raise
    # Straight pieces between kinks are no accident. Saturation may look like them, though, and
    # straight logits may be one ridge without the link.
    bent = first.model.profiles or (link == "softmax" and first.missed > _STRAIGHT)
    if first.verdict.verified or (first.choice["method"] == "kinks" and bent):
        return first
    records = run.outcome.withdraw()
    try:
        second = _through(run, target, settings, others[0])
        if second.verdict.verified or second.missed < first.missed / _BETTER:
            return second
        first = first.remarking(f'With link="{others[0]}" it is not verified either.')
    except (RidgeCountError, ResourceError) as error:
        first = first.remarking(f'With link="{others[0]}" the run stopped: {error}')
    except (NotProbabilityError, SaturatedError):
        pass
    run.outcome.withdraw()
    for name, fields in records.items():
        run.outcome.publish(name, fields)
    return first
