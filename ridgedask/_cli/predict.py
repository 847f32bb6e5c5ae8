"""`ridgedask predict`: a stored model's values at the rows of a table."""

import sys
from pathlib import Path

import click

from ridgedask._cli.fit import TABLE, table_options


@click.command("predict")
@click.argument("store", type=click.Path())
@click.argument("points", type=TABLE)
@click.option("--std", is_flag=True, help="Also print a surrogate's standard deviations.")
@table_options
def command(store: str, points: Path, std: bool, encoding: str, decimal: str | None) -> None:
    """Print the model's value for each row of POINTS, a CSV or .npz file.

    STORE comes from `fit`, `approximate` or `identify`. Columns are taken by name if both the model
    and the table have names, and else in order. The output is CSV with the column `prediction`, or
    for several outputs `prediction0`, `prediction1` and so on.
    """
    import numpy as np

    from ridgedask._api.result import load
    from ridgedask._cli.table import open_table
    from ridgedask._cli.table_samples import read_points
    from ridgedask._report.progress import say

    model = load(store)._stored
    names = model.groups()[1]
    table = open_table(points, names, encoding, decimal)
    x = read_points(table, names, bool(model.snapshot.status.get("input_names")), model.categories)
    columns = {"prediction": (mean := model.predict(x))}
    if std:
        columns["std"] = model.deviations(x, mean)
    if warning := model.outside(x):
        say(f"Warning: {warning}")
    suffixes = [""] if mean.ndim == 1 else range(mean.shape[1])
    click.echo(",".join(f"{name}{suffix}" for name in columns for suffix in suffixes))
    for row in np.column_stack(list(columns.values())):
        sys.stdout.write(",".join(map(repr, row.tolist())) + "\n")
