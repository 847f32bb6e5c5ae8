"""Cells of text as numbers, with a decimal point or a decimal comma, but never by a guess."""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ridgedask._errors import UsageError
from ridgedask._linalg import Array

_SHOWN_CELLS = 10
# Fortran writes 1.5D+02, and typeset tables have a minus sign of their own.
_SPELLINGS = str.maketrans({"D": "e", "d": "e", "E": "e", "\N{MINUS SIGN}": "-"})
_PLAIN = re.compile(r"[+-]?(?:\d+(?P<mark>[.,])?\d*|(?P<first>[.,])\d+)(?:e[+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[.,'’ \xa0\u202f])\d{3}(?:(?P=group)\d{3})*"
    r"(?:(?!(?P=group))(?P<mark>[.,])\d+)?",
    re.ASCII,
)
_OTHER_MARK = {".": ",", ",": "."}
# Nothing, a dash, a question mark, a word such as NaN or FAILED, or a spreadsheet's #N/A.
_GAP = re.compile(r"[+-]*([^\W\d]|[#?]|$)")
# A number with a currency, a bound or a unit, such as $12, <0.5 or 3 kg/m3, but no date or time.
_QUANTITY = re.compile(
    r"[<>≤≥~≈($€£¥'=+\-−. ]*\d+(?:[.,'’ ]\d{3})*+(?:[.,]\d+)?+(?:[eE][+-]?\d+)?+"
    r"(?![-/:.,\d])(?!.*\d\d).*"
)
NO_VALUE = {"", "-", "?", "#n/a", "inf", "-inf", "n/a", "na", "nan", "none", "null"}
# What a column without numbers holds. Only words can be categories.
NOTHING, WORDS, TEXT = "no values", "words and not numbers", "dates or remarks and not numbers"
_FOREIGN = re.compile(r"[^-+.\deE ]", re.ASCII)


def is_number(cell: str) -> bool:
    text = cell.strip().translate(_SPELLINGS)
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def content(cells: Counter[str]) -> str | None:
    """What a column holds, unless that is numbers. Those with units are numbers gone wrong, of
    which the user must hear."""
    filled = [cell for cell in cells if cell.lower() not in NO_VALUE]
    quantities = sum(cells[cell] for cell in filled if _QUANTITY.fullmatch(cell))
    if any(map(is_number, filled)) or 2 * quantities > cells.total():
        return None
    if not filled:
        return NOTHING
    return WORDS if all(cell[0].isalpha() for cell in filled) else TEXT


class BadCells(UsageError):
    def __init__(self, message: str, columns: set[str], only_gaps: bool) -> None:
        super().__init__(message)
        self.columns = columns  # the reprs of their names; "" for what stands beyond them
        self.only_gaps = only_gaps  # so that leaving out their rows would do


@dataclass
class Cells:
    """Converts a file's cells, and keeps what it needs to complain at the end.

    A cell such as 1,234 could have a decimal mark or a thousands separator. It is read as the
    first, which `check` accepts if another cell, such as 0,5, proves that mark: one of the same
    column, or of any column if the file has no other mark.
    """

    decimal: str | None  # the user's word on the mark
    point_is_usual: bool  # in this kind of file, so that it needs no proof
    gaps: bool = False  # whether a cell may hold no value
    _problems: list[tuple[int, str]] = field(default_factory=list)
    _count: int = 0
    _gap_count: int = 0
    _bad_columns: set[str] = field(default_factory=set)
    _examples: dict[tuple[str, str], str] = field(default_factory=dict)  # by column and mark
    _proven: set[tuple[str, str]] = field(default_factory=set)

    def complain(self, row: int, text: str, name: str = "") -> None:
        self._count += 1
        self._bad_columns.add(name)
        text = f"column {name}: {text}" if name else text
        self._problems = sorted([*self._problems, (row, text)], key=lambda p: p[0])[:_SHOWN_CELLS]

    def _number(self, cell: str, row: int, name: str) -> float:
        text = cell.strip().translate(_SPELLINGS)
        plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
        mark = plain and (plain["mark"] or plain["first"])
        if grouped and (not plain or self.decimal not in (None, mark)):
            mark = grouped["mark"] or _OTHER_MARK.get(grouped["group"])
            text, plain = text.replace(grouped["group"], ""), None
        elif not plain:
            what = f"{cell.strip()!r:.40} is not a number" if text else "the cell is empty"
            is_gap = bool(_GAP.match(text))
            if not (self.gaps and is_gap):
                self._gap_count += is_gap
                self.complain(row, what, name)
            return math.nan
        if mark and self.decimal not in (None, mark):
            self.complain(row, f"{cell!r:.40} goes against --decimal {self.decimal!r}", name)
        elif mark:
            if (name, mark) not in self._examples:
                self._examples[name, mark] = f"{cell.strip()!r:.40} in row {row}, column {name}"
            if not (plain and grouped):
                self._proven.add((name, mark))
        if not math.isfinite(value := float(text.replace(",", "."))):
            self.complain(row, f"{cell!r:.40} is too large", name)
        return value

    def convert(self, column: pd.Series, name: str) -> Array:
        """``column`` is indexed by the file's rows."""
        text = "".join(cells := column.to_numpy())
        if ((name, ".") in self._proven or "." not in text) and not _FOREIGN.search(text):
            with suppress(ValueError):  # the usual case, at the speed of C
                if np.isfinite(values := cells.astype(float)).all():
                    return values
        return np.array([self._number(cell, row, name) for row, cell in column.items()])

    def check(self, source: str) -> None:
        if self._count:
            lines = [f"  row {row}, {text}" for row, text in self._problems]
            if self._count > len(lines):
                lines.append(f"  and {self._count - len(lines):,} more")
            head = f"{source} has cells that cannot be used. Mend them, or remove their rows:"
            only_gaps = self._gap_count == self._count
            raise BadCells("\n".join([head, *lines]), self._bad_columns, only_gaps)
        marks = {mark for _, mark in self._examples}
        proven = {mark for _, mark in self._proven} | ({"."} if self.point_is_usual else set())
        for (name, mark), example in self._examples.items():
            if other := self._examples.get((name, _OTHER_MARK[mark])):
                raise UsageError(
                    f"{source} mixes decimal points and decimal commas: {example}, but {other}. If "
                    "one mark separates thousands, name the other with --decimal."
                )
            if not (self.decimal or (name, mark) in self._proven or (marks == {mark} <= proven)):
                raise UsageError(
                    f"In {source}, {mark!r} may be a decimal mark or a thousands separator, as in "
                    f"{example}. Name the decimal mark with --decimal."
                )
