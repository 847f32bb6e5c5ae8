"""`ridgedask runs`"""

import csv
import io

import click

from ridgedask._errors import UsageError
from ridgedask._store.run_log import RunLog
from ridgedask._store.snapshot import Snapshot
from ridgedask._store.store import Store


def _as_text(cell: str) -> str:
    """On one line, and with an apostrophe where a spreadsheet would see a formula."""
    cell = " ".join(cell.split())
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def runs(store: str) -> None:
    snapshot = Snapshot.read(store)
    if (method := snapshot.settings["method"]) != "approximate":
        raise UsageError(f"Only `approximate` keeps single runs, and {store} is of {method!r}.")
    made = RunLog(Store.at(store).live / "runs").runs().values()
    width = max((len(run["y"] or ()) for run in made), default=0) or 1
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow(map(_as_text, [*snapshot.input_names, *snapshot.output_names(width), "status"]))
    for run in made:
        status = _as_text(f"failed: {run['error']}") if run["error"] else "ok"
        table.writerow([*run["x"], *(run["y"] or [""] * width), status])
    click.echo(text.getvalue(), nl=False)
