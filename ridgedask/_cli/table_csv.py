"""A CSV file as people save it: find its separator and its header, and let pandas read it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import multimode
from typing import TextIO

import numpy as np
import pandas as pd

from ridgedask._cli.table_cells import NO_VALUE, Cells, content, is_number
from ridgedask._cli.table_limits import LONGEST_LINE, check_bytes, check_columns
from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._report.progress import say

# In order of preference: 1,5;2,5 is two numbers. A space stands for any run of blanks.
_SEPARATORS = ("\t", ";", "|", ",", " ")
# The layout is read from this many lines at the top, or from fewer if they are very long.
_HEAD_LINES, _HEAD_CHARACTERS = 200, LONGEST_LINE
# Cells that are held as Python strings at a time.
_CHUNK_CELLS = 2**18
# With its number, the name of a column in a table without a header.
UNNAMED = "column"

Rows = list[list[str]]


def _head(path: Path, file: TextIO) -> list[str]:
    lines: list[str] = []
    while len(lines) < _HEAD_LINES and sum(map(len, lines)) <= _HEAD_CHARACTERS:
        if not (line := file.readline(LONGEST_LINE + 1)):
            break
        if len(line) > LONGEST_LINE:
            raise UsageError(
                f"Line {len(lines) + 1} of {path} is longer than the limit of {LONGEST_LINE:,} "
                "characters. Each sample must be a line."
            )
        check_columns(path, max(len(line.split()), *map(line.count, _SEPARATORS[:-1])))
        lines.append(line if lines else line.removeprefix("\N{BYTE ORDER MARK}"))
    return lines


def _text(path: Path, encoding: str) -> tuple[list[str], bytes]:
    """The lines at the top, and all of it as UTF-8."""
    try:
        check_bytes(path, path.stat().st_size)
        with path.open(encoding=encoding) as file:
            head = _head(path, file)
            text = "".join([*head, file.read()])
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"{path} cannot be read as {encoding} text ({error}). Save it as CSV in UTF-8, or "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
    if "\0" in text:
        raise UsageError(f"{path} holds NUL bytes: it is no CSV file, or needs --encoding utf-16.")
    # A spreadsheet's line sep=; is no header.
    return [re.sub("^sep=.$", "", line) for line in head], text.encode()


def _split(lines: list[str], separator: str) -> Rows:
    """A line break within quotes, as in a spreadsheet's wrapped header, becomes a space."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a quote that never closes; pandas says where
        return []
    return [[" ".join(filter(None, map(str.strip, c.split("\n")))) for c in row] for row in rows]


def _separator(path: Path, lines: list[str], decimal: str | None, one_column: bool) -> str:
    """The one that leaves most numbers. If there may be ``one_column``, 1,5 may be one number."""
    numbers = {s: sum(is_number(c) for row in _split(lines, s) for c in row) for s in _SEPARATORS}
    best = max(numbers, key=numbers.__getitem__)
    if not numbers[best]:
        raise UsageError(f"{path} has no rows of numbers in its first {_HEAD_LINES} lines.")
    first, *rest = filter(str.strip, lines)
    if best != "," or not all(map(is_number, rest)):
        return best
    if one_column and is_number(first) and decimal is None:
        raise UsageError(
            f"In {path}, {first.strip()!r:.40} may be one number or two. Name the decimal mark "
            "with --decimal."
        )
    is_lone = decimal == "," if is_number(first) else "," not in first
    return ";" if is_lone else best


def _holds_units(row: list[str], below: Rows) -> bool:
    """Words over columns of numbers, and no number but the 1 of a pure one."""
    numeric = {j for other in below for j, cell in enumerate(other) if is_number(cell)}
    cells = [c for j, c in enumerate(row) if j in numeric and c.lower() not in NO_VALUE - {"-"}]
    units = [cell for cell in cells if not is_number(cell) and not re.match(r"#\w", cell)]
    return len(units) + cells.count("1") == len(cells) < 2 * len(units)


def _names(row: list[str], separator: str) -> list[str]:
    """numpy.savetxt writes its header as a comment."""
    if row and row[0].startswith("# "):
        return [row[0][2:].strip(), *row[1:]]
    return row[1:] if separator == " " and row[:1] == ["#"] else row


def _find_header(rows: Rows, expected: Sequence[str]) -> int | None:
    """The row with most of the expected names among those that are about as full as the data."""
    wanted = {name.casefold() for name in expected}
    first = next(i for i, row in enumerate(rows) if any(row))
    numbered = [cell for cell in rows[first] if cell]
    indexed = not rows[first][0] and all(row[0] for row in rows[first + 1 :] if any(row))
    if (len(numbered) > 1 or indexed) and numbered == [*map(str, range(len(numbered)))]:
        # So pandas heads a frame without names, after an empty cell if it writes an index.
        if rows[first][0] and not wanted.intersection(numbered):
            raise UsageError(
                f"Row {first + 1} counts from 0 to {numbered[-1]}, and may be a header or data. "
                "Give the table a header with the columns' names."
            )
        return first
    filled = [sum(map(bool, row)) for row in rows]
    numbers = [sum(map(is_number, row)) for row in rows]
    common = max(multimode(filter(None, numbers)), default=0)
    data = [i for i in range(len(rows)) if numbers[i] >= common]
    usual, width = max(filled[i] for i in data), max(len(rows[i]) for i in data)
    first_full = next((i for i in data if numbers[i] == usual), len(rows))
    named = [len(wanted & {cell.casefold() for cell in row}) for row in rows]

    def merit(i: int) -> tuple[bool, int, int, int]:
        """A header also names the columns that are empty. An empty row parts it from a title."""
        misfit = max(usual - filled[i], filled[i] - width, 0)
        return filled[i] >= usual - 1, named[i], -misfit, filled[: min(i, data[0])].count(0)

    titles = [i for i in range(first_full) if named[i] or (i < data[0] and not numbers[i])]
    best = max((i for i in titles if filled[i]), key=merit, default=None)
    return best if best is not None and (named[best] or merit(best)[0]) else None


def _joined(table: pd.DataFrame) -> pd.Series:
    """The text of each row that has any."""
    text = pd.Series(["".join(row).strip() for row in table.to_numpy()], table.index, dtype=object)
    return text[text != ""]


class CsvTable:
    """The ``expected`` names tell a header from the titles above it."""

    def __init__(self, path: Path, expected: Sequence[str], encoding: str, decimal: str | None):
        self.path, self._decimal = path, decimal
        lines, self._bytes = _text(path, encoding)
        self._separator = separator = _separator(path, lines, decimal, one_column=not expected)
        rows = _split(lines, separator)
        header = _find_header([_names(row, separator) for row in rows], expected)
        if header is None:
            first = next(i for i, row in enumerate(rows) if any(map(is_number, row)))
            names = [""] * len(rows[first])
        else:
            first, names = header + 1, _names(rows[header], separator)
            if rows[first:] and _holds_units(_names(rows[first], separator), rows[first + 1 :]):
                say(f"Passed over row {(first := first + 1)}, as the columns' units.")
        # Columns with neither a name nor a value are a spreadsheet's margins.
        used = {j for row in rows[first:] for j, cell in enumerate(row) if cell}
        self._places = [j for j, name in enumerate(names) if name or j in used]
        self._first_row, self._width = first, max(map(len, rows))
        self.names, self.has_header = [names[j] for j in self._places], header is not None
        if not self.has_header:
            self.names = [f"{UNNAMED}{j + 1}" for j in range(len(self.names))]
        if len(names) == 1:  # so pandas writes a gap in a lone column
            self._bytes = re.sub(b'(?m)^""$', b"NaN", self._bytes)
        self.contents = self._contents(rows[first:])
        self.row_numbers = np.arange(0)  # in the file, of the rows that `read` gave

    def _contents(self, head: Rows) -> dict[int, str]:
        """Of the columns without numbers. A first number may stand far below the ``head``."""
        numeric = {j for row in head for j, cell in enumerate(row) if is_number(cell)}
        cells = {i: Counter[str]() for i, j in enumerate(self._places) if j not in numeric}
        for table in self._bodies() if cells else ():
            for i, counts in cells.items():
                counts.update(map(str.strip, table[self._places[i]].to_numpy()))
        return {i: found for i, counts in cells.items() if (found := content(counts))}

    def _chunks(self) -> Iterator[pd.DataFrame]:
        try:
            yield from pd.read_csv(
                io.BytesIO(self._bytes),
                sep=r"\s+" if self._separator == " " else self._separator,
                names=range(self._width + 1),  # one more, to see a row that runs over
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(1, _CHUNK_CELLS // self._width),
            )
        except pd.errors.ParserError as error:
            raise UsageError(f"{self.path} is not a regular table: {str(error).strip()}") from error

    def _bodies(self) -> Iterator[pd.DataFrame]:
        """Rows are counted as a spreadsheet does. Only wholly empty ones are passed over."""
        for chunk in self._chunks():
            chunk.index += 1
            yield chunk.loc[_joined(chunk.loc[self._first_row + 1 :]).index]

    def words(self, column: int) -> list[str]:
        return [cell.strip() for table in self._bodies() for cell in table[self._places[column]]]

    def read(self, columns: Sequence[int], gaps: bool = False) -> Array:
        cells, parts, rows = Cells(self._decimal, self._separator != ";", gaps), [], []
        labels = {self._places[j]: repr(self.names[j] or j + 1) for j in columns}
        for table in self._bodies():
            for row, rest in _joined(table.drop(columns=self._places)).items():
                cells.complain(row, f"{rest!r:.40} stands beyond the header's columns")
            numbers = {j: cells.convert(table[j], label) for j, label in labels.items()}
            parts.append(np.column_stack([numbers[self._places[j]] for j in columns]))
            rows.append(table.index.to_numpy(int))
        cells.check(str(self.path))
        self.row_numbers = np.concatenate(rows)
        return np.vstack(parts)
