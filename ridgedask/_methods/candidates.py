"""What a method hands on to refinement, the profiles and the verdict."""

from dataclasses import dataclass

from ridgedask._errors import RidgeCountError
from ridgedask._linalg import Array


@dataclass(frozen=True)
class Candidates:
    directions: Array  # (m, d) unit rows, in scaled coordinates
    error: float  # what the method expects of them
    refinable: bool = True  # independent, and believed to be all there are
    doubts: tuple[str, ...] = ()


def check_count(given: int | None, found: int, evidence: str) -> None:
    if given is not None and given != found:
        raise RidgeCountError(
            f"n_ridges = {given}, but {evidence} {found} ridges. Leave n_ridges out or correct "
            "it, and run again on the same store: its samples are kept."
        )
