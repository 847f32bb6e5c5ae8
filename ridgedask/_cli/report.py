"""`ridgedask report`"""

from dataclasses import replace
from pathlib import Path

import click

from ridgedask._errors import RidgeDaskError, UsageError


@click.command()
@click.argument("store", type=click.Path())
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="report.html",
    show_default=True,
    help="The page to write, or - for standard output.",
)
def command(store: str, output: str) -> None:
    """Write one HTML page about the run in STORE.

    The page opens offline. It also shows how far a failed or unfinished run has come.
    """
    from ridgedask._cluster.state import run_state
    from ridgedask._report.page import page_html
    from ridgedask._store.snapshot import Snapshot
    from ridgedask._store.store import Store

    source = Store.at(store)
    if output != "-" and Path(output).resolve().is_relative_to(source.path):
        raise UsageError(f"{output} is inside the store. Write the report elsewhere, with -o.")
    if not (folder := Path(output).absolute().parent).is_dir():
        raise UsageError(f"Cannot write {output}: there is no folder {folder}.")
    # The state first, so that a run seen as done has its outcome. SLURM knows of queued runs.
    status = run_state(source)
    snapshot = replace(Snapshot.read(source.path), status=status)
    page = page_html(snapshot, source.path.name).encode("utf-8", errors="replace")
    try:
        with click.open_file(output, "wb") as file:
            file.write(page)
    except OSError as error:
        raise RidgeDaskError(f"Cannot write {output}: {error.strerror}.") from error
    if output != "-":
        click.echo(output)
