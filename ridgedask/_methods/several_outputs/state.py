"""What the stages hand on, and what the method refuses."""

from dataclasses import dataclass, field

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._methods.method import State
from ridgedask._profiles.arcs import Samples
from ridgedask._sampling.ladder import Ladder
from ridgedask._settings import Settings


@dataclass(frozen=True)
class Ridges:
    """The terms before their profiles are known."""

    planes: Array  # (m, K, d) rows that give the samples' y; K is 2 with a gate and else 1
    outer: Array  # (m, p) unit rows
    samples: Samples
    error: float  # what the decomposition expects of each vector
    n_lost: int  # terms that the spectrum shows and the searches did not find


@dataclass(repr=False)
class OutputsState(State):
    """The target's outputs are in the ladder's units, until the verdict has been given."""

    ladder: Ladder = field(init=False)
    curved: bool = field(init=False)  # whether there is a `probe`
    ridges: Ridges = field(init=False)
    goal: float = field(init=False)  # the misfit at which the refinement was content
    errors: Array = field(init=False)  # (m,) the refinement's estimates
    remarks: list[str] = field(default_factory=list)  # what was seen, in case f is not explained


def check(settings: Settings) -> None:
    advice = "Choose one output, as in lambda x: f(x)[:, 0] or with --output"
    if settings.gradient:
        raise UsageError(
            f"f has several outputs, and a gradient is for one. {advice}, or leave it out."
        )
    if settings.method in ("pencil", "dantzig"):
        raise UsageError(
            f'f has several outputs, and method="{settings.method}" takes one. {advice}, or leave '
            "the method out."
        )
    if settings.as_in_the_paper:
        raise UsageError(
            'f has several outputs, but refine=False, gamma and starts="random" ask for the '
            f"paper's method, which takes one. {advice}, or leave those out."
        )
