"""Strong and weak scaling in the number of workers.

Sampling, the PCA and the searches all take about m⁴ operations, so weak scaling grows m as the
fourth root of the workers. Terms of lower order, such as writing Y's m³ bytes, then shrink for each
worker, and can lift the weak efficiency above 1.
"""

from pathlib import Path

import click
import pandas as pd
from matplotlib.figure import Figure

from workflows._common import COUNTS, ListOf, Table, new_figure, resource_key, show, workflow
from workflows._timing import ORACLES, Case, scratch_option, sketch_option

_STUDIES = ["strong", "weak"]


def efficiencies(frame: pd.DataFrame) -> pd.DataFrame:
    """Medians for each study and number of workers, relative to the study's fewest workers."""
    columns = ["m", "seconds", "dgemm_gflops"]
    summary = frame.groupby(["study", "workers"], as_index=False)[columns].median()
    first = summary.groupby("study").transform("first")
    summary["speedup"] = first.seconds / summary.seconds * (summary.m / first.m) ** 4
    summary["efficiency"] = summary.speedup * first.workers / summary.workers
    summary["dgemm_speedup"] = summary.dgemm_gflops / first.dgemm_gflops  # what the cores allow
    return summary


def _plot(summary: pd.DataFrame) -> Figure:
    panels = summary.groupby("study")
    figure, all_axes = new_figure(len(panels))
    for axes, (study, rows) in zip(all_axes, panels, strict=True):
        axes.plot(rows.workers, rows.speedup, "o-", label="ridgedask")
        axes.plot(rows.workers, rows.dgemm_speedup, "s:", label="DGEMM")
        axes.plot(rows.workers, rows.workers / rows.workers.min(), "k--", label="ideal")
        axes.set(xlabel="workers", xticks=rows.workers, ylabel="work a second, relative")
        axes.set_title(f"{study.capitalize()} scaling from m = {rows.m.min():g}")
        axes.legend()
    return figure


@workflow
@click.option("--workers", "counts", type=COUNTS, default="1,2", help="Numbers of workers.")
@click.option("--size", type=click.IntRange(min=2), help="m for one worker.  [default: 500]")
@click.option("--studies", type=ListOf(click.Choice(_STUDIES)), default=",".join(_STUDIES))
@click.option("--repeats", type=click.IntRange(min=1), default=1, help="Medians are reported.")
@click.option("--oracle", type=ORACLES, default="gradient")
@click.option("--memory-limit", metavar="SIZE", help="For each worker, such as 1GiB.")
@click.option("--cluster", type=click.Path(exists=True, dir_okay=False), help="A cluster config.")
@sketch_option
@scratch_option
def main(
    quick: bool,
    out: Path,
    counts: list[int],
    size: int | None,
    studies: list[str],
    repeats: int,
    oracle: str,
    sketch: bool,
    memory_limit: str | None,
    cluster: str | None,
    scratch: Path | None,
) -> None:
    """Speed against the number of workers, at a fixed m and at fixed work for each worker."""
    size = size or (12 if quick else 500)
    setup = {"size": size, "oracle": oracle, "sketch": sketch} | resource_key(memory_limit, cluster)
    table = Table(out, "scaling_workers", quick, [*setup, "study", "workers", "repeat"])
    for repeat in range(repeats):  # outermost, so that a drift in speed touches every count
        for workers in counts:
            measured = {}  # with one worker, both studies are the same run
            for study in studies:
                key = setup | {"study": study, "workers": workers, "repeat": repeat}
                m = size if study == "strong" else round(size * workers**0.25)
                if table.has(**key):
                    continue
                if m not in measured:
                    measured[m] = Case(
                        m,
                        oracle,
                        scratch or out,
                        "tsqr",
                        workers,
                        memory_limit,
                        cluster,
                        quick,
                        sketch,
                    ).measure()[0]
                table.add(key | {"m": m} | measured[m])

    summary = efficiencies(table.frame(**setup))
    show(summary.set_index(["study", "workers"]))
    table.save_plot(_plot(summary))


if __name__ == "__main__":
    main()
