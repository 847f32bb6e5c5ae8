"""A column of categories, as an indicator "name=value" for each of its values but the first."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any
from unicodedata import normalize

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array

Categories = dict[str, list[str]]

# Every value is an input of its own. A column with more is likelier to hold labels.
_MOST_LEVELS = 50


def _folded(word: str) -> str:
    return normalize("NFKC", word).casefold()


def _stem(word: str) -> str:
    return _folded(word).rstrip(".")


def levels_of(name: str, words: Iterable[str]) -> list[str]:
    levels = sorted({normalize("NFKC", word) for word in set(words)} - {""})
    if not 2 <= len(levels) <= _MOST_LEVELS:
        raise UsageError(
            f"A column of categories takes 2 to {_MOST_LEVELS} different values, and {name!r} has "
            f"{len(levels):,}. Leave it out of --inputs."
        )
    for one, other in pairwise(sorted(levels, key=_stem)):
        if _stem(one) == _stem(other):
            raise UsageError(
                f"Column {name!r} has both {one!r} and {other!r}. Spell them alike if they are one "
                "category, and else rename one."
            )
    return levels


def indicators(name: str, levels: list[str], cells: Iterable[Any]) -> dict[str, Array]:
    """An empty cell gives NaN."""
    words = np.array([_folded(str(cell).strip()) for cell in cells], str)
    if unknown := sorted(set(words.tolist()) - {*map(_folded, levels), ""}):
        raise UsageError(
            f"Column {name!r} has the value {unknown[0]!r}, and the model knows only "
            f"{', '.join(map(repr, levels))}."
        )
    return {
        f"{name}={level}": np.where(words == "", np.nan, words == _folded(level))
        for level in levels[1:]
    }


def with_indicators(frame: Any, categories: Categories) -> Any:
    for name, levels in categories.items():
        if name in frame.columns:
            frame = frame.assign(**indicators(name, levels, frame[name]))
    return frame
