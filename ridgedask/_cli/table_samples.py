"""Which columns of a table are the inputs and the outputs, and their values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ridgedask._api.categories import Categories, indicators, levels_of
from ridgedask._cli.table import Table, called, find_column, find_columns, listing
from ridgedask._cli.table_csv import UNNAMED
from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._methods.fit.ridge_count import MOST_UNKNOWNS
from ridgedask._report.progress import say

_INDEX_NAMES = {"#", "case", "id", "idx", "index", "no", "no.", "nr", "row", "run", "sample"}


@dataclass(frozen=True)
class Samples:
    x: Array
    y: Array  # (n, p)
    input_names: list[str]
    output_names: list[str]
    categories: Categories


def _is_index(table: Table, name: str, values: Array) -> bool:
    """A column of row numbers would be fitted like any input, and drift with time is no ridge."""
    if name.casefold() in _INDEX_NAMES:
        return bool((values == np.round(values)).all() and len(np.unique(values)) == len(values))
    if len(values) > 2 and values[0] in (0, 1) and (np.diff(values) == 1).all():
        raise UsageError(
            f"Column {name!r} of {table.path} counts the rows, and may be an index or an input. "
            "Name the inputs with --inputs."
        )
    return False


def _candidates(table: Table) -> Iterator[int]:
    """All columns but those of words, and an index as pandas and R write it."""
    for j, name in enumerate(table.names):
        if j == 0 and table.has_header and name in ("", "Unnamed: 0"):
            say("Left out the first column, which has no name, as an index.")
        elif j in table.wordy:
            say(f"Left out column {name or j + 1!r}, which holds words and not numbers.")
        else:
            yield j


def _check_inputs(table: Table, columns: list[int], outputs: list[int]) -> None:
    if len(columns) > MOST_UNKNOWNS:
        raise UsageError(
            f"{table.path} has {len(columns):,} inputs, and fit takes at most {MOST_UNKNOWNS:,} "
            "unknowns. Choose fewer with --inputs."
        )
    for j in columns:
        if j in outputs:
            raise UsageError(f"{table.names[j]!r} cannot be both the output and an input.")
        if not table.names[j]:
            raise UsageError(
                f"Column {j + 1} of {table.path} has no name. Give it one, or use --inputs."
            )
        find_column(table, table.names[j])  # refuses a name that stands twice


def read_samples(table: Table, output: str, inputs: str | None, gaps: bool = False) -> Samples:
    """Without ``inputs``, all other columns but words and indices. With ``gaps``, a cell that holds
    no value is NaN."""
    outputs = find_columns(table, output) or [find_column(table, output)]
    if inputs is not None:
        columns = find_columns(table, inputs, outputs)
    else:
        columns = [j for j in _candidates(table) if j not in outputs]
    _check_inputs(table, columns, outputs)
    numeric = [j for j in columns if j not in table.wordy]
    values = table.read([*numeric, *outputs], gaps)
    numbers, categories = dict(zip(numeric, values.T, strict=False)), {}
    x: dict[str, Array] = {}
    for j in columns:
        if j not in numbers:
            name, words = table.names[j], table.words(j)
            categories[name] = levels_of(name, words)
            x |= indicators(name, categories[name], words)
        elif inputs is None and len(columns) > 1 and _is_index(table, table.names[j], numbers[j]):
            say(f"Left out column {table.names[j]!r} as an index; --inputs overrides that.")
        else:
            x[table.names[j]] = numbers[j]
    if not x:
        raise UsageError(f"{table.path} has no input beside {output!r}. {listing(table)}")
    y, names = values[:, len(numeric) :], [table.names[j] for j in outputs]
    return Samples(_side_by_side(table, [*x.values()], len(y)), y, list(x), names, categories)


def _side_by_side(table: Table, columns: list[Array], length: int) -> Array:
    if any(len(column) != length for column in columns):
        raise UsageError(f"The columns of {table.path} differ in length.")
    return np.column_stack(columns)


def read_points(table: Table, names: Sequence[str], named: bool, categories: Categories) -> Array:
    """The model's inputs: by name if both sides have names, and else in the table's order."""
    named = named and not all(re.fullmatch(rf"{UNNAMED}\d+", name) for name in names)
    if table.has_header and (named or all(called(table, name) for name in names)):
        columns = [find_column(table, name) for name in names]
    else:
        columns = list(range(len(table.names)) if categories else _candidates(table))
    if len(columns) != len(names):
        raise UsageError(
            f"The model has {len(names)} inputs, and {table.path} has {len(columns)} columns, "
            f"which cannot be matched by name. {listing(table)}"
        )
    numeric = [j for j, name in zip(columns, names, strict=True) if name not in categories]
    numbers = iter(table.read(numeric).T if numeric else ())
    x: list[Array] = []
    for j, name in zip(columns, names, strict=True):
        if name not in categories:
            x.append(next(numbers))
        elif "" in (words := table.words(j)):
            raise UsageError(f"Column {name!r} of {table.path} has an empty cell.")
        else:
            x += indicators(name, categories[name], words).values()
    return _side_by_side(table, x, len(x[0]))
