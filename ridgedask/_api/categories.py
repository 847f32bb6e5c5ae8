"""A column of categories, as an indicator "name=value" for each of its values but the first."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array


def indicators(name: str, levels: list[str], cells: Iterable[Any]) -> dict[str, Array]:
    """An empty cell gives NaN."""
    words = np.array([str(cell).strip() for cell in cells])
    if unknown := sorted(set(words.tolist()) - {*levels, ""}):
        raise UsageError(
            f"Column {name!r} has the value {unknown[0]!r}, and the model knows only "
            f"{', '.join(map(repr, levels))}."
        )
    return {
        f"{name}={level}": np.where(words == "", np.nan, words == level) for level in levels[1:]
    }


def with_indicators(frame: Any, categories: dict[str, list[str]]) -> Any:
    for name, levels in categories.items():
        if name in frame.columns:
            frame = frame.assign(**indicators(name, levels, frame[name]))
    return frame
