"""Tables of samples, from CSV and .npz files, and the choice of their columns."""

import csv
import fnmatch
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ridgedask._cli.table_csv import CsvTable
from ridgedask._cli.table_npz import NpzTable
from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._methods.fit.ridge_count import MOST_UNKNOWNS
from ridgedask._report.progress import say

_INDEX_NAMES = {"#", "case", "id", "idx", "index", "no", "no.", "nr", "row", "run", "sample"}
_SHOWN_NAMES = 30

# Both have `path`, `names` ("" for a column without one), `has_header`, `wordy` (the columns of
# words, such as labels or remarks) and `read`.
Table = CsvTable | NpzTable


def open_table(path: Path, expected: Sequence[str], encoding: str, decimal: str | None) -> Table:
    is_npz = path.suffix.lower() == ".npz"
    return NpzTable(path) if is_npz else CsvTable(path, expected, encoding, decimal)


def _listing(table: Table) -> str:
    if not table.has_header:
        return "It has no header row that names its columns."
    names = [repr(name) for name in table.names if name]
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return f"Its columns are {', '.join(names[:_SHOWN_NAMES])}{more}."


def _called(table: Table, name: str) -> list[int]:
    """Letter case counts only where it tells two columns apart."""
    exact = [j for j, own in enumerate(table.names) if own == name]
    return exact or [j for j, own in enumerate(table.names) if own.casefold() == name.casefold()]


def find_column(table: Table, name: str) -> int:
    found = _called(table, name) if name else []
    if not found:
        raise UsageError(f"{table.path} has no column {name!r}. {_listing(table)}")
    if len(found) > 1:
        raise UsageError(
            f"{table.path} has {len(found)} columns called {name!r}: numbers "
            f"{', '.join(str(j + 1) for j in found)}. Rename all but one."
        )
    return found[0]


def _chosen(table: Table, inputs: str, output: int) -> list[int]:
    columns = []
    for item in map(str.strip, next(csv.reader([inputs], skipinitialspace=True), [])):
        matches = [
            j
            for j, name in enumerate(table.names)
            if name and j != output and fnmatch.fnmatchcase(name.casefold(), item.casefold())
        ]
        columns += matches if matches and not _called(table, item) else [find_column(table, item)]
    if output in columns:
        raise UsageError(f"{table.names[output]!r} cannot be both the output and an input.")
    return list(dict.fromkeys(columns))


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


def read_samples(table: Table, output: str, inputs: str | None) -> tuple[Array, Array, list[str]]:
    """x, y and the inputs' names. Without ``inputs``, all other columns but words and indices."""
    target = find_column(table, output)
    if inputs is not None:
        columns = _chosen(table, inputs, target)
    else:
        columns = [j for j in _candidates(table) if j != target]
    if len(columns) > MOST_UNKNOWNS:
        raise UsageError(
            f"{table.path} has {len(columns):,} inputs, and fit takes at most {MOST_UNKNOWNS:,} "
            "unknowns. Choose fewer with --inputs."
        )
    for j in columns:
        if not table.names[j]:
            raise UsageError(
                f"Column {j + 1} of {table.path} has no name. Give it one, or use --inputs."
            )
        find_column(table, table.names[j])  # refuses a name that stands twice
    values = table.read([*columns, target])
    kept = list(range(len(columns)))
    if inputs is None and len(columns) > 1:
        for i, j in enumerate(columns):
            if _is_index(table, table.names[j], values[:, i]):
                say(f"Left out column {table.names[j]!r} as an index; --inputs overrides that.")
                kept.remove(i)
    if not kept:
        raise UsageError(f"{table.path} has no input beside {output!r}. {_listing(table)}")
    return values[:, kept], values[:, -1], [table.names[columns[i]] for i in kept]


def read_points(table: Table, names: Sequence[str], named: bool) -> Array:
    """The model's inputs: by name if both sides have names, and else in the table's order."""
    if table.has_header and (named or all(_called(table, name) for name in names)):
        return table.read([find_column(table, name) for name in names])
    columns = list(_candidates(table))
    if len(columns) != len(names):
        raise UsageError(
            f"The model has {len(names)} inputs, and {table.path} has {len(columns)} columns, "
            f"which cannot be matched by name. {_listing(table)}"
        )
    return table.read(columns)
