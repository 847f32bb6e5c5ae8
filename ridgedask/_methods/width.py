"""Whether a network has more ridges than active inputs, and all that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass

from ridgedask._decomposition.space import Space
from ridgedask._decomposition.strategy import Starts, Strategy
from ridgedask._decomposition.warp import spread
from ridgedask._decomposition.whitening import whiten
from ridgedask._errors import Unidentifiable, UsageError
from ridgedask._runtime.run import Run
from ridgedask._settings import Settings

# Without n_ridges, sampling gives up at this many ridges for each active input.
WIDEST_UNASKED = 8
# From this many ridges on, every digit of a wide network's profiles takes seconds. They are then
# resolved less finely, and may be too coarse to refine the directions with.
MANY = 500


@dataclass(frozen=True)
class Width:
    strategy: Callable[[Run, Space, Starts], Strategy]


NARROW, WIDE = Width(whiten), Width(spread)


def width_of(m: int, k: int) -> Width:
    return WIDE if m > k else NARROW


def most_ridges(k: int, given: int | None = None) -> int:
    """The widest network in k active inputs. Beyond half of the symmetric matrices' dimension,
    the space holds so many nearly rank-1 matrices that searches rarely end at a direction."""
    return max(k, min(k * (k + 1) // 4, max(WIDEST_UNASKED * k, given or 0)))


def check_width(settings: Settings) -> None:
    given, dim = settings.n_ridges, settings.dim
    if given is not None and given > (limit := most_ridges(dim, given)):
        raise UsageError(
            f"n_ridges = {given} is beyond the limit of {limit} for dim = {dim}. The matrices "
            "aᵢ⊗aᵢ may span at most half of the symmetric matrices; in a larger space, searches "
            "cannot tell them from other matrices of nearly rank 1."
        )


def too_wide(rank: int, k: int, given: int | None) -> Unidentifiable:
    return Unidentifiable(
        f"Not a sum of few enough ridges: the Hessians span at least {rank} dimensions, "
        f"and {k} active inputs let this method identify at most {most_ridges(k, given)} ridges. "
        "Either f is of another kind, such as a deeper network, or it is too wide. With n_ridges "
        f"given, the limit is {most_ridges(k, k * k)}."
    )
