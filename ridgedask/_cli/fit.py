"""`ridgedask fit`: a sum of ridges from a table of past runs."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ridgedask._cli import options
from ridgedask._cli.summary import print_summary, print_table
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
    model = result._stored
    weights = ([f"{weight:z.3f}" for weight in row] for row in model.effects.T)
    rows = list(zip(model.labels, weights, strict=True))
    print_table("input", [f"ridge {i + 1}" for i in range(len(result.directions))], rows)
    click.echo("Each weight is times its input's range. --json has them in the inputs' own units.")


@click.command("fit")
@click.argument("data", type=TABLE)
@click.argument("results", type=TABLE, required=False)
@click.option(
    "--output",
    metavar="COLUMNS",
    help="The column to explain, or several as for --inputs. Without a header, its number from 1. "
    "Default: all columns of RESULTS.",
)
@click.option(
    "--inputs",
    metavar="COLUMNS",
    help="Names or patterns with commas, such as 'mach,x*'. Default: all other columns.",
)
@click.option("--store", type=click.Path(), help="The run's Zarr store; resumed if it exists.")
@click.option("--surrogate", is_flag=True, help="Add logarithms and Gaussian processes.")
@options.on_failure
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
    results: Path | None,
    output: str | None,
    inputs: str | None,
    store: str | None,
    surrogate: bool,
    on_failure: str,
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

    If the outputs are in a second table, RESULTS, its rows are the same runs in the same order.

    The exit code is 0 even if the directions are not verified: on real data, a useful model often
    is not.
    """
    from ridgedask._api.fit import execute
    from ridgedask._cli.request import check_local_workers
    from ridgedask._cli.table import items, open_table
    from ridgedask._cli.table_samples import read_samples
    from ridgedask._cluster.connect import connect
    from ridgedask._methods.fit.request import FitRequest
    from ridgedask._sampling.rows import Rows
    from ridgedask._settings import Resources

    check_local_workers(workers)
    if output is None and results is None:
        raise click.UsageError("Name the output's column with --output, or give a second table.")
    output_names, input_names = ([text, *items(text)] if text else [] for text in (output, inputs))
    table = open_table(data, input_names if results else output_names, encoding, decimal)
    second = open_table(results, output_names, encoding, decimal) if results else None
    samples = read_samples(table, output, inputs, on_failure == "skip", second)
    choices = n_ridges, density, polish, search_rows, samples.input_names, seed, surrogate
    request = FitRequest(Rows.of(samples.x, samples.y), *choices).checked(on_failure)
    notes = {"output_names": samples.output_names, "categories": samples.categories}
    with connect(workers) as client, progress_bars() as observer:
        result = execute(request, Resources(client=client), store, observer, notes)
    if as_json:
        names, directions = result.input_names, result.directions.tolist()
        n_rows = request.rows.count
        print_summary(result, True, n_rows=n_rows, input_names=names, directions=directions)
        return
    print_summary(result, False, rows=f"{request.rows.count:,}")
    if len(result.directions):
        _print_directions(result)
