"""The commands that work on tables: `fit` and `predict`."""

import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

from ridgedask._api.fit import execute
from ridgedask._api.result import load
from ridgedask._cli.printing import print_table
from ridgedask._cli.request import check_local_workers
from ridgedask._cli.summary import print_summary
from ridgedask._cli.table import items, open_table
from ridgedask._cli.table_samples import read_points, read_samples
from ridgedask._cluster.connect import connect
from ridgedask._methods.fit.request import FitRequest
from ridgedask._report.progress import progress_bars, say
from ridgedask._report.stored import StoredModel
from ridgedask._sampling.rows import Rows
from ridgedask._settings import Resources


def _print_directions(model: StoredModel) -> None:
    """One row for each input, and one column for each ridge."""
    weights = ([f"{weight:z.3f}" for weight in row] for row in model.effects.T)
    rows = list(zip(model.labels, weights, strict=True))
    print_table("input", [f"ridge {i + 1}" for i in range(len(model.ridges))], rows)
    click.echo("Each weight is times its input's range. --json has them in the inputs' own units.")


def fit(
    data: Path,
    results: Path | None,
    output: str | None,
    inputs: str | None,
    store: str | None,
    on_failure: str,
    encoding: str,
    decimal: str | None,
    workers: int | None,
    as_json: bool,
    **choices: Any,
) -> None:
    check_local_workers(workers)
    if output is None and results is None:
        raise click.UsageError("Name the output's column with --output, or give a second table.")
    output_names, input_names = ([text, *items(text)] if text else [] for text in (output, inputs))
    table = open_table(data, input_names if results else output_names, encoding, decimal)
    second = open_table(results, output_names, encoding, decimal) if results else None
    samples = read_samples(table, output, inputs, on_failure == "skip", second)
    rows = Rows.of(samples.x, samples.y)
    request = FitRequest(rows, input_names=samples.input_names, **choices).checked(on_failure)
    notes = {"output_names": samples.output_names, "categories": samples.categories}
    with connect(workers) as client, progress_bars() as observer:
        result = execute(request, Resources(client=client), store, observer, notes)
    more = {"n_rows": request.rows.count, "input_names": result.input_names}
    print_summary(result, as_json, **more | {"directions": result.directions} if as_json else {})
    if len(result.directions) and not as_json:
        _print_directions(result._stored)


def predict(store: str, points: Path, std: bool, encoding: str, decimal: str | None) -> None:
    model = load(store)._stored
    names = model.groups()[1]
    table = open_table(points, names, encoding, decimal)
    x = read_points(table, names, bool(model.snapshot.status.get("input_names")), model.categories)
    columns = {"prediction": (mean := model.predict(x))}
    if std:
        columns["std"] = model.deviations(x, mean)
    for warning in model.doubts(x):
        say(f"Warning: {warning}")
    suffixes = [""] if mean.ndim == 1 else range(mean.shape[1])
    click.echo(",".join(f"{name}{suffix}" for name in columns for suffix in suffixes))
    for row in np.column_stack(list(columns.values())):
        sys.stdout.write(",".join(map(repr, row.tolist())) + "\n")
