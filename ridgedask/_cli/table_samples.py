"""Which columns of a table are the inputs and the outputs, and their values."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ridgedask._api.categories import Categories, indicators, levels_of
from ridgedask._cli.table import (
    Table,
    called,
    find_column,
    find_columns,
    listing,
    open_table,
    with_numbers,
)
from ridgedask._cli.table_cells import WORDS, BadCells
from ridgedask._cli.table_csv import UNNAMED
from ridgedask._cli.table_pairs import INDEX_NAMES, UNNAMED_INDEX, check_rows, repeated_columns
from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._methods.fit.ridge_count import MOST_UNKNOWNS
from ridgedask._report.progress import say


@dataclass(frozen=True)
class Dataset:
    x: Array
    y: Array  # (n, p)
    input_names: list[str]
    output_names: list[str]
    categories: Categories


def _is_index(table: Table, name: str, values: Array, option: str) -> bool:
    """A column of row numbers would be fitted like any other, and drift with time is no ridge."""
    if name.casefold() in INDEX_NAMES:
        values = values[~np.isnan(values)]
        return bool((values == np.round(values)).all() and len(np.unique(values)) == len(values))
    if len(values) > 2 and values[0] in (0, 1) and (np.diff(values) == 1).all():
        raise UsageError(
            f"Column {name!r} of {table.path} counts the rows, and may be an index or data. Name "
            f"the columns to use with {option}."
        )
    return False


def _candidates(table: Table, taken: Collection[int] = ()) -> list[int]:
    """The columns of numbers, but for an index as pandas and R write it."""
    columns = [j for j in range(len(table.names)) if j not in taken]
    if 0 in columns and table.has_header and table.names[0] in UNNAMED_INDEX:
        say("Left out the first column, which has no name, as an index.")
        columns.remove(0)
    return with_numbers(table, columns)


def _check_columns(table: Table, columns: list[int], option: str) -> None:
    if not columns:
        role = option.strip("-s")
        raise UsageError(f"{table.path} has no column left for an {role}. {listing(table)}")
    for j in columns:
        name, content = table.names[j], table.contents.get(j)
        if not name:
            raise UsageError(
                f"Column {j + 1} of {table.path} has no name. Give it one, or use {option}."
            )
        if content and (content, option) != (WORDS, "--inputs"):
            raise UsageError(
                f"Column {name!r} of {table.path} holds {content}, so {option} cannot take it."
            )
    names = Counter(table.names)
    for name in (table.names[j] for j in columns if names[table.names[j]] > 1):
        find_column(table, name)  # refuses a name that stands twice


def _numbers(table: Table, chosen: dict[str, list[int]], gaps: bool) -> dict[int, Array]:
    """``chosen`` has the columns of each option."""
    numeric = [j for columns in chosen.values() for j in columns if j not in table.contents]
    try:
        return dict(zip(numeric, table.read(numeric, gaps).T, strict=True)) if numeric else {}
    except BadCells as error:
        lines = [str(error)]
        for option, columns in chosen.items():
            if error.columns < {repr(table.names[j]) for j in columns}:
                lines.append(f"To do without such a column, name the others with {option}.")
        if error.only_gaps:
            lines.append("--on-failure skip leaves out the rows that lack a value.")
        raise UsageError("\n".join(lines)) from error


def _without_indices(
    table: Table, columns: list[int], numbers: dict[int, Array], option: str
) -> list[int]:
    kept = []
    for j in columns:
        if len(columns) > 1 and _is_index(table, table.names[j], numbers[j], option):
            say(f"Left out column {table.names[j]!r} as an index; {option} overrides that.")
        else:
            kept.append(j)
    _check_columns(table, kept, option)
    return kept


def _categories(table: Table, j: int, gaps: bool) -> tuple[list[str], dict[str, Array]]:
    name, words = table.names[j], table.words(j)
    if "" in words and not gaps:
        raise UsageError(
            f"Column {name!r} of {table.path} has an empty cell. Fill it, or leave out its row "
            "with --on-failure skip."
        )
    return (levels := levels_of(name, words)), indicators(name, levels, words)


def read_samples(
    table: Table,
    output: str | None,
    inputs: str | None,
    gaps: bool = False,
    results: Table | None = None,
) -> Dataset:
    """The outputs are in ``results``, if there is such a second table. Columns that are not named
    are all others of numbers, but for indices. With ``gaps``, a cell that holds no value is NaN."""
    source, repeated = results or table, repeated_columns(table, results) if results else {}
    outputs = _candidates(source, repeated) if output is None else find_columns(source, output)
    for j in repeated.keys() - set(outputs):
        say(f"Column {source.names[j] or 1!r} is the same in both tables, so it is no output.")
    taken = [repeated[j] for j in outputs if j in repeated] if results else outputs
    columns = _candidates(table, taken) if inputs is None else find_columns(table, inputs, taken)
    if both := set(columns) & set(taken):
        raise UsageError(f"{table.names[min(both)]!r} cannot be both the output and an input.")
    if len(columns) > MOST_UNKNOWNS:
        raise UsageError(
            f"{table.path} has {len(columns):,} inputs, and fit takes at most {MOST_UNKNOWNS:,} "
            "unknowns. Choose fewer with --inputs."
        )
    _check_columns(source, outputs, "--output")
    _check_columns(table, columns, "--inputs")
    numbers = _numbers(table, {"--inputs": columns, "--output": taken}, gaps)
    values = _numbers(results, {"--output": outputs}, gaps) if results else numbers
    if inputs is None:
        columns = _without_indices(table, columns, numbers, "--inputs")
    if output is None:
        outputs = _without_indices(source, outputs, values, "--output")
    x: dict[str, Array] = {}
    categories = {}
    for j in columns:
        if j in numbers:
            x[table.names[j]] = numbers[j]
        else:
            categories[table.names[j]], more = _categories(table, j, gaps)
            x |= more
    y, names = np.column_stack([values[j] for j in outputs]), [source.names[j] for j in outputs]
    if results:
        check_rows(table, len(next(iter(x.values()))), results, len(y))
    return Dataset(_side_by_side(table, [*x.values()], len(y)), y, list(x), names, categories)


def read_runs(
    path: Path,
    encoding: str,
    decimal: str | None,
    inputs: list[str] | int,
    outputs: list[str] | None,
) -> tuple[tuple[Array, Array], list[str] | None]:
    """x and y, and the outputs' names. Columns go by name where both sides have names, and are
    else the inputs and then the outputs. A run without a value has failed."""
    names, dim = ([], inputs) if isinstance(inputs, int) else (inputs, len(inputs))
    table = open_table(path, names, encoding, decimal)
    columns = _candidates(table)
    numbers = _numbers(table, {"": columns}, gaps=True)
    ins = [find_column(table, name) for name in names] if table.has_header else []
    outs = [find_column(table, name) for name in outputs or ()] if table.has_header else []
    rest = [
        j for j in columns if j not in ins + outs and table.names[j].casefold() not in INDEX_NAMES
    ]
    if outs and not ins and len(rest) != dim:
        raise UsageError(
            f"{path} has {len(rest)} further columns for {dim} inputs. Give --input-names."
        )
    ins, rest = (ins, rest) if ins else (rest[:dim], rest[dim:])
    if not (outs := outs or rest) or len(ins) < dim or not numbers.keys() >= {*ins, *outs}:
        raise UsageError(
            f"{path} must have numbers for f's {dim} inputs and for its outputs. {listing(table)}"
        )
    x, y = (np.column_stack([numbers[j] for j in some]) for some in (ins, outs))
    return (x, y), outputs or ([table.names[j] for j in outs] if table.has_header else None)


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
        columns = list(range(len(table.names))) if categories else _candidates(table)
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
