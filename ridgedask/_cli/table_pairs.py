"""Inputs and outputs in two tables, whose rows must be the same runs in the same order."""

from contextlib import suppress
from typing import Any

import numpy as np

from ridgedask._cli.table import Table, called
from ridgedask._errors import UsageError

INDEX_NAMES = {"#", "case", "id", "idx", "index", "no", "no.", "nr", "row", "run", "sample"}
UNNAMED_INDEX = ("", "Unnamed: 0")  # as pandas and R write it


def _cells(table: Table, column: int) -> list[Any]:
    words = table.words(column)
    with suppress(ValueError):
        return [repr(float(word)) for word in words]
    return words


def repeated_columns(table: Table, results: Table) -> dict[int, int]:
    """Those of ``results`` that ``table`` has too, and where. They show if the rows match."""
    repeated = {}
    for j, name in enumerate(results.names if table.has_header and results.has_header else []):
        if (j and not name) or not (twins := called(table, name)) or (not name and twins[0]):
            continue
        ours, theirs = _cells(table, twins[0]), _cells(results, j)
        is_key = len(set(ours)) == len(ours) == len(theirs)
        is_index = name.casefold() in INDEX_NAMES or name in UNNAMED_INDEX
        if ours == theirs:
            repeated[j] = twins[0]
        elif is_key and (is_index or set(ours) == set(theirs)):
            row = next(i for i in range(len(ours)) if ours[i] != theirs[i])
            raise UsageError(
                f"Rows are paired in order, but in sample {row + 1} column {name or 1!r} is "
                f"{table.words(twins[0])[row]!r} in {table.path} and {results.words(j)[row]!r} in "
                f"{results.path}. Sort both alike or, if they are, remove that column from one."
            )
    return repeated


def _empty_rows(table: Table) -> list[int]:
    """Those between its samples, counted from the first sample."""
    return (np.flatnonzero(np.diff(table.row_numbers) > 1) + 1).tolist()


def check_rows(table: Table, n_inputs: int, results: Table, n_outputs: int) -> None:
    """An empty row may be a spacer, or a run without a value, which would shift all the rest."""
    ours, theirs = _empty_rows(table), _empty_rows(results)
    if n_inputs == n_outputs and (ours == theirs or not ours or not theirs):
        return
    message = f"{table.path} has {n_inputs:,} rows of data, and {results.path} has {n_outputs:,}."
    for one, places in (table, ours), (results, theirs):
        if places and ours != theirs:
            message += (
                f" Row {one.row_numbers[places[0] - 1] + 1} of {one.path} is empty: fill it if "
                "it is a run, and else remove it."
            )
    longer = table if n_inputs > n_outputs else results
    if abs(n_inputs - n_outputs) == 1 and not longer.has_header:
        message += f" If {longer.path} has a header, let its names start with letters."
    raise UsageError(f"{message} Each run must be one row of both, with NaN for a missing value.")
