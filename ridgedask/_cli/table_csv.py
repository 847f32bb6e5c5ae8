"""A CSV file as people save it: find its separator and its header, and let pandas read it."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ridgedask._cli.table_cells import Cells, is_number
from ridgedask._errors import UsageError
from ridgedask._linalg import Array

# In order of preference: 1,5;2,5 is two numbers. A space stands for any run of blanks.
_SEPARATORS = ("\t", ";", "|", ",", " ")
# The layout is read from this many lines at the top.
_HEAD_LINES = 200
# Cells that are held as Python strings at a time.
_CHUNK_CELLS = 2**18
_NO_VALUE = {"inf", "n/a", "na", "nan", "none", "null"}

Rows = list[list[str]]


def _text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding=encoding)
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"{path} cannot be read as {encoding} text ({error}). Save it as CSV in UTF-8, or "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
    if "\0" in text:
        raise UsageError(f"{path} holds NUL bytes: it is no CSV file, or needs --encoding utf-16.")
    return text.removeprefix("\N{BYTE ORDER MARK}")


def _split(lines: list[str], separator: str) -> Rows:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a quote that never closes; pandas says where
        return []
    return [[cell.strip() for cell in row] for row in rows]


def _is_data(row: list[str]) -> bool:
    return any(row) and all(is_number(cell) for cell in row if cell)


def _holds_words(rows: Rows, column: int) -> bool:
    """12 mm and NaN are not words but numbers gone wrong, of which the user must hear."""
    cells = [row[column] for row in rows if column < len(row) and row[column]]
    return bool(cells) and all(
        cell[0].isalpha() and cell.lower() not in _NO_VALUE for cell in cells
    )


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
    if len(numbered) > 1 and numbered == [*map(str, range(len(numbered)))]:
        # So pandas heads a frame without names, after an empty cell if it writes an index.
        if rows[first][0] and not wanted.intersection(numbered):
            raise UsageError(
                f"Row {first + 1} counts from 0 to {numbered[-1]}, and may be a header or data. "
                "Give the table a header with the columns' names."
            )
        return first
    filled = [sum(map(bool, row)) for row in rows]
    data = [i for i, row in enumerate(rows) if 2 * sum(map(is_number, row)) >= filled[i] > 0]
    usual = max((filled[i] for i in data), default=0)
    first_data = next((i for i in data if _is_data(rows[i]) and filled[i] == usual), len(rows))

    def merit(i: int) -> tuple[bool, int, int]:
        names = {cell.casefold() for cell in rows[i]}
        return filled[i] >= usual - 1, len(wanted & names), -abs(filled[i] - usual)

    titles = [i for i in range(first_data) if filled[i]]
    best = max(titles, key=merit, default=None)
    if best is None or merit(best)[1]:
        return best
    return best if merit(best)[0] and not any(map(is_number, rows[best])) else None


@dataclass(frozen=True)
class CsvTable:
    path: Path
    names: list[str]
    has_header: bool
    wordy: set[int]  # columns of words, such as labels or remarks
    text: str
    separator: str
    first_row: int  # of the data, counting from 0
    places: list[int]  # of the named columns among a row's cells
    width: int  # of the longest row at the top
    decimal: str | None

    @classmethod
    def open(cls, path: Path, expected: Sequence[str], encoding: str, decimal: str | None) -> Self:
        text = _text(path, encoding)
        lines = text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
        splits = {separator: _split(lines, separator) for separator in _SEPARATORS}
        separator = max(splits, key=lambda s: sum(is_number(c) for row in splits[s] for c in row))
        rows = splits[separator]
        if not any(is_number(cell) for row in rows for cell in row):
            raise UsageError(f"{path} has no rows of numbers in its first {_HEAD_LINES} lines.")
        width = max(map(len, rows))
        header = _find_header([_names(row, separator) for row in rows], expected)
        if header is None:
            first = next(i for i, row in enumerate(rows) if any(map(is_number, row)))
            names = [""] * len(rows[first])
        else:
            first, names = header + 1, _names(rows[header], separator)
        # Columns with neither a name nor a value are a spreadsheet's margins.
        used = {j for row in rows[first:] for j, cell in enumerate(row) if cell}
        places = [j for j, name in enumerate(names) if name or j in used]
        names = [names[j] for j in places]
        wordy = {i for i, j in enumerate(places) if _holds_words(rows[first:], j)}
        return cls(
            path, names, header is not None, wordy, text, separator, first, places, width, decimal
        )

    def _chunks(self) -> Iterator[pd.DataFrame]:
        try:
            with pd.read_csv(
                io.BytesIO(self.text.encode()),
                sep=r"\s+" if self.separator == " " else self.separator,
                header=None,
                names=range(self.width + 1),  # one more, to see a row that runs over
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(1, _CHUNK_CELLS // self.width),
            ) as chunks:
                yield from chunks
        except pd.errors.ParserError as error:
            raise UsageError(f"{self.path} is not a regular table: {str(error).strip()}") from error

    def read(self, columns: Sequence[int]) -> Array:
        """Rows are counted as a spreadsheet does. Only wholly empty ones are passed over."""
        cells, parts = Cells(self.decimal, point_is_usual=self.separator != ";"), []
        for chunk in self._chunks():
            table, rows = chunk.to_numpy(), chunk.index.to_numpy() + 1
            filled = np.array([bool("".join(row).strip()) for row in table], dtype=bool)
            kept = filled & (rows > self.first_row)
            table, rows = table[kept], rows[kept]
            for row, rest in zip(rows, np.delete(table, self.places, axis=1), strict=True):
                if "".join(rest).strip():
                    cells.complain(
                        row, f"{''.join(rest).strip()!r:.40} stands beyond the header's columns"
                    )
            numbers = np.empty((len(rows), len(columns)))
            for i, j in enumerate(columns):
                label = repr(self.names[j]) if self.names[j] else str(j + 1)
                numbers[:, i] = cells.convert(table[:, self.places[j]], rows, label)
            parts.append(numbers)
        cells.check(str(self.path))
        return np.vstack(parts)
