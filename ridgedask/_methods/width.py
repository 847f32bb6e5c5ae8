"""How many ridges Hessians can tell apart, and the strategy for each width."""

from ridgedask._decomposition.space import Space
from ridgedask._decomposition.strategy import Starts, Strategy
from ridgedask._decomposition.warp import spread
from ridgedask._decomposition.whitening import whiten
from ridgedask._errors import TooWide, UsageError
from ridgedask._methods.method import WIDEST_UNASKED
from ridgedask._runtime.run import Run
from ridgedask._settings import Settings


def strategy_for(run: Run, space: Space, starts: Starts) -> Strategy:
    return (spread if space.rank > space.k else whiten)(run, space, starts)


def most_ridges(k: int, given: int | None = None, widest: int = WIDEST_UNASKED) -> int:
    """The widest network in k active inputs. Beyond half of the symmetric matrices' dimension,
    the space holds so many nearly rank-1 matrices that searches rarely end at a direction."""
    return max(k, min(k * (k + 1) // 4, max(widest * k, given or 0)))


def check_width(settings: Settings) -> None:
    given, dim = settings.n_ridges, settings.dim
    if given is not None and given > (limit := most_ridges(dim, given)):
        raise UsageError(
            f"n_ridges = {given} is beyond the limit of {limit} for dim = {dim}. The matrices "
            "aᵢ⊗aᵢ may span at most half of the symmetric matrices; in a larger space, searches "
            "cannot tell them from other matrices of nearly rank 1."
        )


def too_wide(limit: int, k: int) -> TooWide:
    most = most_ridges(k, k * k)
    further = f" With n_ridges (--n-ridges) it goes on to {most:,}." * (most > limit)
    return TooWide(
        f"Not a sum of few enough ridges: the Hessians span more than {limit:,} dimensions, and "
        f"this method looks for at most {limit:,} ridges in {k:,} active inputs.{further}"
    )
