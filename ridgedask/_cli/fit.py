"""`ridgedask fit`: a sum of ridges from a table of past runs."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ridgedask._cli import options
from ridgedask._cli.summary import print_summary
from ridgedask._report.progress import progress_bars

if TYPE_CHECKING:
    from ridgedask._api.result import Result

TABLE = click.Path(exists=True, dir_okay=False, path_type=Path)


def table_options(command: options.Command) -> options.Command:
    encoding = click.option("--encoding", default="utf-8", show_default=True, help="Of a CSV file.")
    decimal = click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="The decimal mark, where the numbers leave it open.",
    )
    return encoding(decimal(command))


def _print_directions(result: "Result") -> None:
    """One row for each input, and one column for each ridge."""
    labels = ["input", *result.input_names, "(error)"]
    rows = [
        [f"ridge {i + 1}" for i in range(len(result.directions))],
        *([f"{weight:.4g}" for weight in weights] for weights in result.directions.T),
        [f"{error:.2g}" for error in result.error_estimates],
    ]
    width = max(map(len, labels))
    click.echo()
    for label, row in zip(labels, rows, strict=True):
        click.echo(label.ljust(width) + "".join(cell.rjust(12) for cell in row))


@click.command("fit")
@click.argument("data", type=TABLE)
@click.option("--output", required=True, metavar="COLUMN", help="The column to explain.")
@click.option(
    "--inputs",
    metavar="COLUMNS",
    help="Names or patterns with commas, such as 'mach,x*'. Default: all other columns.",
)
@click.option("--store", type=click.Path(), help="The run's Zarr store; resumed if it exists.")
@click.option("--n-ridges", type=click.IntRange(min=1), help="Default: by held-out error.")
@click.option(
    "--density",
    type=click.Choice(["estimate", "gaussian", "ball", "box"], case_sensitive=False),
    default="estimate",
    show_default=True,
    help="Of the inputs, for the weak derivatives.",
)
@click.option("--polish/--no-polish", default=True, help="Polish the paper's plain directions.")
@click.option(
    "--search-rows",
    type=click.IntRange(min=1),
    default=10_000,
    show_default=True,
    help="Rows for the count, the starts and the resampling.",
)
@options.seed
@table_options
@options.workers
@options.as_json
def command(
    data: Path,
    output: str,
    inputs: str | None,
    store: str | None,
    n_ridges: int | None,
    density: str,
    polish: bool,
    search_rows: int,
    seed: int,
    encoding: str,
    decimal: str | None,
    workers: int | None,
    as_json: bool,
) -> None:
    """Fit a sum of ridges to the samples in DATA, a CSV or .npz file.

    The exit code is 0 even if the directions are not verified: on real data, a useful model often
    is not.
    """
    from ridgedask._api.fit import execute
    from ridgedask._cli.request import check_local_workers
    from ridgedask._cli.table import open_table, read_samples
    from ridgedask._cluster.connect import connect
    from ridgedask._methods.fit.request import FitRequest
    from ridgedask._settings import Resources

    check_local_workers(workers)
    x, y, names = read_samples(open_table(data, [output], encoding, decimal), output, inputs)
    request = FitRequest.checked(x, y, n_ridges, density, polish, search_rows, names, seed)
    with connect(workers) as client, progress_bars() as observer:
        result = execute(request, Resources(client=client), store, observer)
    if as_json:
        directions = result.directions.tolist()
        print_summary(result, True, n_rows=len(y), input_names=names, directions=directions)
        return
    print_summary(result, False, rows=f"{len(y):,}")
    if len(result.directions):
        _print_directions(result)
