"""Progress on standard error: live bars in a terminal, and whole lines in a log."""

import functools
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from ridgedask._runtime.journal import Observer

_BAR_WIDTH = 24
# Often enough to show that a job is alive, and seldom enough for a log of many hours.
_LOG_SECONDS = 30.0


def say(message: str) -> None:
    click.echo(message, file=sys.stderr)  # while bars are live, this stream prints above them


def stage_line(name: str, done: int, total: int) -> str:
    filled = _BAR_WIDTH * done // max(total, 1)
    return f"{name:<12} [{'#' * filled:.<{_BAR_WIDTH}}] {f'{done}/{total}':>9}"


@contextmanager
def _live_bars(console: Console) -> Iterator["Observer"]:
    name = TextColumn("{task.description:<12}", markup=False)
    columns = name, BarColumn(_BAR_WIDTH), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, refresh_per_second=4) as progress:
        bar_of = functools.cache(progress.add_task)
        yield lambda stage, done, total: progress.update(bar_of(stage), completed=done, total=total)


class _LogLines:
    def __init__(self) -> None:
        self._stage, self._unsaid, self._said_at = "", "", time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage:
            self.close()
        self._stage, self._unsaid = stage, stage_line(stage, done, total)
        if time.monotonic() - self._said_at > _LOG_SECONDS:
            self.close()

    def close(self) -> None:
        if self._unsaid:
            say(self._unsaid)
        self._unsaid, self._said_at = "", time.monotonic()


def progress_bars(wanted: bool = True) -> AbstractContextManager["Observer | None"]:
    """An observer that shows one bar for each stage."""
    if not wanted:
        return nullcontext()
    console = Console(file=sys.stderr)
    return _live_bars(console) if console.is_interactive else closing(_LogLines())
