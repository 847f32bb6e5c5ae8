"""`ridgedask predict`: a stored model's values at the rows of a table."""

from pathlib import Path

import click

from ridgedask._cli.fit import TABLE, table_options


@click.command("predict")
@click.argument("store", type=click.Path())
@click.argument("points", type=TABLE)
@table_options
def command(store: str, points: Path, encoding: str, decimal: str | None) -> None:
    """Print the model's value for each row of POINTS, a CSV or .npz file.

    STORE comes from `fit` or `identify`. Columns are taken by name if both the model and the table
    have names, and else in order. The output is CSV with the column `prediction`, or for
    several outputs `prediction0`, `prediction1` and so on.
    """
    from ridgedask._api.result import load
    from ridgedask._cli.table import open_table, read_points

    result = load(store)
    table = open_table(points, result.input_names, encoding, decimal)
    named = bool(result._snapshot.status.get("input_names"))
    values = result.predict(read_points(table, result.input_names, named))
    if values.ndim == 1:
        click.echo("\n".join(["prediction", *map(repr, values.tolist())]))
        return
    click.echo(",".join(f"prediction{k}" for k in range(values.shape[1])))
    for row in values:
        click.echo(",".join(map(repr, row.tolist())))
