"""The run on whose behalf f is called, for a target that makes requests of its own."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path


def _free(points: int) -> None:
    """Outside a run nothing is counted."""


@dataclass(frozen=True)
class Caller:
    charge: Callable[[int], None] = _free  # counts points that f is about to be asked, or refuses
    folder: Path | None = None  # which all processes of the run share


NOBODY = Caller()
CALLER = ContextVar("caller", default=NOBODY)
