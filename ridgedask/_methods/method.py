"""What a method of `identify` is: a list of stages, each of which can also forecast its work."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ridgedask._errors import RidgeCountError
from ridgedask._linalg import Array
from ridgedask._methods.forecast import Outlook, Work
from ridgedask._methods.width import NARROW, Width
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._profiles.dual_steps import Profiles
from ridgedask._refinement.newton import Refinement
from ridgedask._runtime.run import Run
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import Target


@dataclass(frozen=True)
class Candidates:
    """What a method's own stages hand on to refinement, the profiles and the verdict."""

    directions: Array  # (m, d) unit rows
    error: float  # what the method expects of them
    width: Width = NARROW
    complete: bool = True  # believed to be all there are
    doubts: tuple[str, ...] = ()


@dataclass(repr=False)
class State:
    """What the stages so far have found, in the domain's scaled coordinates."""

    target: Target
    settings: Settings
    whole: Domain  # of which the target's is a part, if f's probabilities saturate in the rest
    probe: Probe = field(init=False)
    active: ActiveSubspace = field(init=False)
    found: Candidates = field(init=False)
    refined: Refinement = field(init=False)
    profiles: Profiles = field(init=False)
    model: RidgeSum = field(init=False)
    verdict: Verdict = field(init=False)


@dataclass(frozen=True)
class Stage:
    run: Callable[[Run, Any], None]  # fills in the method's State
    forecast: Callable[[Outlook], dict[str, Work]]  # by the names under which it keeps its books

    @classmethod
    def of(cls, *stages: "Stage") -> "Stage":
        """One after another."""

        def run_all(run: Run, state: Any) -> None:
            for stage in stages:
                stage.run(run, state)

        def forecast(outlook: Outlook) -> dict[str, Work]:
            return {name: work for s in stages for name, work in s.forecast(outlook).items()}

        return cls(run_all, forecast)


@dataclass(frozen=True)
class Method:
    stages: tuple[Stage, ...]
    check: Callable[[Settings], None]  # refuses what is beyond the method's limits
    n_ridges: int | None = None  # if it is always the same
    state: type[State] = State

    def forecast(self, outlook: Outlook) -> dict[str, Work]:
        return Stage.of(*self.stages).forecast(outlook)


def check_count(given: int | None, found: int, evidence: str) -> None:
    if given is not None and given != found:
        raise RidgeCountError(
            f"n_ridges = {given}, but {evidence} {found} ridges. Leave n_ridges out or correct "
            "it, and run again on the same store: its samples are kept."
        )
