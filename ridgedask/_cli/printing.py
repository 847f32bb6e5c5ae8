"""Standard output, which holds results and nothing else."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

import click

_STDOUT, _STDERR = 1, 2


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send whatever f, its libraries or its workers print to standard error."""
    sys.stdout.flush()
    with ExitStack() as stack:
        original = os.dup(_STDOUT)
        stack.callback(os.close, original)
        stack.callback(os.dup2, original, _STDOUT)
        stack.callback(sys.stdout.flush)
        os.dup2(_STDERR, _STDOUT)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield


def print_rows(rows: Mapping[str, str | None]) -> None:
    """Labels and their texts in two columns, without the rows that have no text."""
    width = 2 + max(map(len, rows))
    for label, text in rows.items():
        if text:
            click.echo(f"{label:<{width}}" + text.replace("\n", "\n" + " " * width))


def print_table(corner: str, headings: list[str], rows: list[tuple[str, Any]]) -> None:
    """After an empty line. Each row is a label and its cells."""
    rows = [(corner, headings), *rows]
    first = max(len(label) for label, _ in rows)
    width = 3 + max(len(cell) for _, cells in rows for cell in cells)
    click.echo()
    for label, cells in rows:
        click.echo(label.ljust(first) + "".join(cell.rjust(width) for cell in cells))


def print_json(fields: dict[str, Any]) -> None:
    """Strict JSON: a figure that is not finite becomes null."""
    text = json.dumps(fields, default=lambda array: array.tolist())
    click.echo(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))
