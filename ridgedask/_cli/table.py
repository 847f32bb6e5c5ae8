"""Tables from CSV and .npz files, and their columns by name."""

import csv
import fnmatch
from collections.abc import Collection, Sequence
from pathlib import Path

from ridgedask._cli.table_csv import CsvTable
from ridgedask._cli.table_npz import NpzTable
from ridgedask._errors import UsageError
from ridgedask._report.progress import say

_SHOWN_NAMES = 30

# Both have `path`, `names` ("" for a column without one), `has_header`, `contents` (what each
# column without numbers holds), `read`, `row_numbers` and `words`.
Table = CsvTable | NpzTable


def open_table(path: Path, expected: Sequence[str], encoding: str, decimal: str | None) -> Table:
    is_npz = path.suffix.lower() == ".npz"
    return NpzTable(path) if is_npz else CsvTable(path, expected, encoding, decimal)


def listing(table: Table) -> str:
    if not table.has_header:
        return f"It has no header row, so its columns go by their numbers, 1 to {len(table.names)}."
    names = [repr(name) for name in table.names if name]
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return f"Its columns are {', '.join(names[:_SHOWN_NAMES])}{more}."


def called(table: Table, name: str) -> list[int]:
    """Letter case counts only where it tells two columns apart."""
    if not table.has_header and name.isdecimal():
        return [int(name) - 1] if 1 <= int(name) <= len(table.names) else []
    exact = [j for j, own in enumerate(table.names) if own == name]
    return exact or [j for j, own in enumerate(table.names) if own.casefold() == name.casefold()]


def find_column(table: Table, name: str) -> int:
    found = called(table, name) if name else []
    if not found:
        raise UsageError(f"{table.path} has no column {name!r}. {listing(table)}")
    if len(found) > 1:
        raise UsageError(
            f"{table.path} has {len(found)} columns called {name!r}: numbers "
            f"{', '.join(str(j + 1) for j in found)}. Rename all but one."
        )
    return found[0]


def items(text: str) -> list[str]:
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), [])]


def with_numbers(table: Table, columns: Sequence[int]) -> list[int]:
    for j in columns:
        if j in table.contents:
            say(f"Left out column {table.names[j] or j + 1!r}, which holds {table.contents[j]}.")
    return [j for j in columns if j not in table.contents]


def find_columns(table: Table, text: str, taken: Collection[int] = ()) -> list[int]:
    """From names and patterns with commas. A pattern takes only numbers that are not ``taken``."""
    columns = []
    for item in [text] if called(table, text) and text else items(text):
        matches = [
            j
            for j, name in enumerate(table.names)
            if name and j not in taken and fnmatch.fnmatchcase(name.casefold(), item.casefold())
        ]
        matches = [] if called(table, item) else with_numbers(table, matches)
        columns += matches or [find_column(table, item)]
    return list(dict.fromkeys(columns))
