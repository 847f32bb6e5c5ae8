"""What a method of `identify` is: it gets a problem, and makes claims for the verdict to judge."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from ridgedask._errors import RidgeCountError, Unidentifiable
from ridgedask._linalg import Array
from ridgedask._probe.facts import Facts
from ridgedask._probe.lines import Shape
from ridgedask._runtime.run import Run
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings
from ridgedask._targets.target import Target
from ridgedask._verdict.claim import Claim

# A method whose claim is not verified is sent the verdict's points, and may then make a better one.
Claims = Generator[Claim, Array, None]

# Without n_ridges, sampling gives up at this many ridges for each input.
WIDEST_UNASKED = 8
USE_KINKS = 'method="kinks" (--method kinks)'


@dataclass(frozen=True)
class Problem:
    target: Target  # for differences: where f is not saturated, and with even noise
    whole: Target  # as it is judged: in all of the domain
    settings: Settings
    facts: Facts
    widest: int = WIDEST_UNASKED

    @property
    def probe(self) -> Probe:
        """For a method that needs smooth profiles."""
        if self.facts.probe is not None:
            return self.facts.probe
        seen = "bends too little above its noise for any derivative to be measured"
        if self.facts.shape is Shape.KINKED:
            seen = f"bends, but is not smoothly curved. Kinks like a ReLU's need {USE_KINKS}"
        raise Unidentifiable(f"No curvature: along the lines tried, f {seen}.")


@dataclass(frozen=True)
class Method:
    name: str  # that users know it by
    claims: Callable[[Run, Problem], Claims]
    check: Callable[[Settings], None]  # refuses what is beyond the method's limits


def check_count(given: int | None, found: int, evidence: str) -> None:
    if given is not None and given != found:
        raise RidgeCountError(
            f"n_ridges = {given}, but {evidence} {found} ridges. Leave n_ridges out or correct "
            "it, and run again on the same store: its samples are kept."
        )
