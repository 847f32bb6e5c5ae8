"""The README's plot, from the tables of the two scaling studies."""

from pathlib import Path

import click
import pandas as pd

from workflows._common import mark_sizes, new_figure
from workflows.scaling_workers import efficiencies

_NAMES = {"sketch": "one output, gradients", "outputs": "a block, values"}
_TABLE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("sizes", type=_TABLE)
@click.argument("workers", type=_TABLE)
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path))
def main(sizes: Path, workers: Path, picture: Path) -> None:
    """Draw time against m from SIZES, a table of scaling_size, and speed-up from WORKERS."""
    by_size, by_workers = (pd.read_csv(path).query("stage == 'total'") for path in (sizes, workers))
    figure, (times, gains) = new_figure(2)
    for case, rows in by_size.sort_values("m").groupby("case"):
        times.loglog(rows.m, rows.seconds, "o-", label=_NAMES.get(case, case))
    for (case, m), rows in efficiencies(by_workers.query("study == 'strong'")).groupby(
        ["case", "m"]
    ):
        gains.plot(
            rows.workers, rows.speedup, "o-", label=f"{_NAMES.get(case, case)}, m = {m:,.0f}"
        )
    gains.plot(rows.workers, rows.dgemm_speedup, "k:", label="DGEMM on the same cores")
    times.set(xlabel="m", ylabel="seconds")
    gains.set(xlabel="workers", ylabel="speed-up", xticks=rows.workers)
    mark_sizes(times, by_size.m)
    times.legend()
    gains.legend()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()
