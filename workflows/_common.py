"""What the workflows share: options, a resumable table, plots, workers and a yardstick for time.

A workflow reads::

    @workflow
    def main(quick, out):
        '''What it measures.'''
        table = Table(out, "name", quick, keys=["m"])
        frame = table.filled([{"m": m} for m in sizes], measure)
        figure, (axes,) = new_figure()
        table.save_plot(figure)
"""

import functools
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from ridgedask import RidgeDaskError
from ridgedask._cluster.connect import connect

Command = Callable[..., Any]
Row = dict[str, Any]


def workflow(function: Command) -> click.Command:
    """Make ``function(quick, out, ...)`` a command. Its docstring is the help."""

    @click.command(context_settings={"show_default": True})
    @click.option("--quick", is_flag=True, help="A small size, which takes seconds.")
    @click.option(
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        default="results",
        help="Folder for the table and the plot.",
    )
    @functools.wraps(function)
    def command(**options: Any) -> None:
        try:
            function(**options)
        except RidgeDaskError as error:
            raise click.ClickException(str(error)) from error

    return command


def cluster_options(function: Command) -> Command:
    """Add ``workers``, ``memory_limit`` and ``cluster``, the arguments of `workers_client`."""
    for option in (
        click.option(
            "--cluster",
            type=click.Path(exists=True, dir_okay=False),
            help="A cluster config: run the workers as SLURM jobs.",
        ),
        click.option("--memory-limit", metavar="SIZE", help="For each worker, such as 1GiB."),
        click.option(
            "--workers", type=click.IntRange(min=1), help="Worker processes. Default: threads."
        ),
    ):
        function = option(function)
    return function


class ListOf(click.ParamType):
    """An option's values with commas between them, such as ``--sizes 100,300``."""

    name = "a,b,..."

    def __init__(self, kind: click.ParamType) -> None:
        self._kind = kind

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        items = value.split(",") if isinstance(value, str) else value
        return [self._kind.convert(item, param, ctx) for item in items]


COUNTS = ListOf(click.IntRange(min=1))


@contextmanager
def workers_client(
    workers: int | None,
    memory_limit: str | None = None,
    cluster: str | None = None,
    out: Path = Path("results"),
) -> Iterator[Any]:
    """A client of local or SLURM workers for ``identify(client=...)``, or None for threads.

    SLURM's logs go under ``out``. Every worker that was asked for by number is up.
    """
    with connect(workers, memory_limit, cluster, folder=out / "slurm-logs") as client:
        if workers is not None:
            client.wait_for_workers(workers)
        yield client


def dgemm_gflops(client: Any = None, *, threads: int | None = None, size: int = 2000) -> float:
    """GFLOP/s of a matrix product: of all the client's workers at once, or else of this process.

    Seconds times this rate is a cost that can be compared between machines and days.
    """

    # Nested, so that it travels by value: workers need not be able to import this module.
    def rate(threads: int | None) -> float:
        a = np.random.default_rng(0).standard_normal((size, size))
        product, seconds = np.empty_like(a), []
        with threadpool_limits(threads, user_api="blas"):
            for _ in range(4):
                start = time.perf_counter()
                np.matmul(a, a, out=product)
                seconds.append(time.perf_counter() - start)
        return 2e-9 * size**3 / float(np.median(seconds[1:]))  # the first pays for page faults

    if client is None:
        return rate(threads)
    workers = client.scheduler_info(n_workers=-1)["workers"]
    futures = [
        client.submit(rate, worker["nthreads"], workers=[address], pure=False)
        for address, worker in workers.items()
    ]
    return float(sum(client.gather(futures)))


def _comparable(value: Any) -> Any:
    """A float may lose its last digit on the way through a CSV file."""
    return float(f"{value:.12g}") if isinstance(value, float) else value


class Table:
    """OUT/NAME.csv, or OUT/NAME-quick.csv: one row for each value of the columns ``keys``.

    Every setting that changes a row belongs in ``keys``, or a rerun would keep a stale row.
    """

    def __init__(self, out: Path, name: str, quick: bool, keys: Sequence[str]) -> None:
        self.path = Path(out) / f"{name}{'-quick' if quick else ''}.csv"
        self._keys = list(keys)
        self._rows: dict[tuple[Any, ...], Row] = {}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self.path.exists():
                stored = pd.read_csv(self.path, keep_default_na=False, na_values=[""])
                self._rows = {self._key(row): row for row in stored.to_dict("records")}
        except OSError as error:
            raise click.ClickException(f"Cannot use {self.path}: {error}") from error
        except (KeyError, ValueError) as error:
            raise click.ClickException(
                f"{self.path} is not a table with the columns {', '.join(keys)}, and was left "
                "untouched. Move it, or choose another --out."
            ) from error

    def _key(self, row: Row) -> tuple[Any, ...]:
        return tuple(_comparable(row[name]) for name in self._keys)

    def _matching(self, key: Row) -> list[Row]:
        return [
            row
            for row in self._rows.values()
            if all(_comparable(row[name]) == _comparable(value) for name, value in key.items())
        ]

    def has(self, **key: Any) -> bool:
        """Whether some row has these values, for all of the keys or some of them."""
        return bool(self._matching(key))

    def add(self, *rows: Row) -> None:
        """Store ``rows``, all or none, in place of any with the same keys."""
        self._rows |= {self._key(row): row for row in rows}
        partial = self.path.with_suffix(".partial")
        self.frame().to_csv(partial, index=False)
        partial.replace(self.path)
        click.echo(f"{self.path}: {len(self._rows)} rows", err=True)

    def filled(self, keys: Sequence[Row], measure: Callable[..., Row]) -> pd.DataFrame:
        """A row for each key, from ``measure(**key)`` unless it is stored. One that raises does not
        hold up the rest: it is reported and left out, and the command fails at its end."""
        failed = []
        for key in keys:
            if not self.has(**key):
                try:
                    row = measure(**key)
                except Exception:
                    click.echo(f"{key}: {traceback.format_exc()}", err=True)
                    failed.append(key)
                else:
                    self.add(key | row)

        def fail() -> None:
            raise click.ClickException(f"{len(failed)} raised, and are not counted: {failed}")

        if len(failed) == len(keys):
            fail()
        if failed:
            click.get_current_context().call_on_close(fail)
        return pd.DataFrame([self._rows[self._key(key)] for key in keys if key not in failed])

    def frame(self, **key: Any) -> pd.DataFrame:
        """The rows so far; only those with these values, if any are given."""
        return pd.DataFrame(self._matching(key))

    def save_plot(self, figure: Figure) -> None:
        """Write ``figure`` beside the table, and say where both are."""
        figure.savefig(self.path.with_suffix(".png"), dpi=130)
        click.echo(f"Wrote {self.path} and {self.path.with_suffix('.png')}", err=True)


def new_figure(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure that needs no display, and its panels row by row."""
    figure = Figure(figsize=(4.8 * columns, 3.8 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def mark_sizes(axes: Axes, sizes: pd.Series) -> None:
    """Tick a logarithmic x axis at the sizes measured, in place of powers of ten."""
    axes.set_xticks(sizes.unique(), [f"{size:g}" for size in sizes.unique()])
    axes.set_xticks([], minor=True)


def show(frame: pd.DataFrame) -> None:
    """Print a summary to standard output."""
    click.echo(frame.to_string(float_format="{:.3g}".format))


def show_verdicts(
    cases: pd.DataFrame,
    verified: pd.Series,
    wrong: pd.Series,
    right: pd.Series,
    what: str = "right answers",
) -> None:
    """List each case with a false verdict, and then count them. ``right`` should be verified."""
    false, refused = verified & wrong, right & ~verified
    for heading, which in [("Wrongly verified", false), ("Not verified", refused)]:
        for case in cases[which].to_dict("records"):
            click.echo(f"{heading}: " + ", ".join(f"{k}={_cell(v)}" for k, v in case.items()))
    passed = (right & verified).sum()
    click.echo(f"Wrongly verified: {false.sum()} of {len(cases)}.")
    click.echo(f"Verified: {passed} of {right.sum()} {what} ({passed / max(1, right.sum()):.1%}).")


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, str | bool | np.bool_):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show_markdown(frame: pd.DataFrame) -> None:
    """Print a table of the manual, with the index as its first columns."""
    frame = frame.reset_index()
    heading, *rows = ([*map(_cell, row)] for row in [frame.columns, *frame.itertuples(index=False)])
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, *rows)]
    click.echo("\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:], ""]))
