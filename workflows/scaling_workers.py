"""Strong and weak scaling in the number of workers.

The full Y takes about m⁴ operations, and the sketch and several outputs m³, so weak scaling grows m
as that root of the workers. Terms of lower order then shrink for each worker, and can lift the weak
efficiency above 1.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import click
import pandas as pd
from matplotlib.figure import Figure

from workflows._cases import KINDS, Case, case_options, figures
from workflows._common import COUNTS, ListOf, Table, new_figure, show, show_markdown, workflow
from workflows._timing import Place, scratch_option

_STUDIES = ["strong", "weak"]


def efficiencies(totals: pd.DataFrame) -> pd.DataFrame:
    """Medians for each case, study and number of workers, relative to the fewest workers."""
    summary = totals.groupby(["case", "study", "workers"], as_index=False).median(numeric_only=True)
    first = summary.groupby(["case", "study"]).transform("first")
    work = (summary.m / first.m) ** summary.case.map(lambda kind: KINDS[kind].power)
    summary["speedup"] = first.seconds / summary.seconds * work
    summary["efficiency"] = summary.speedup * first.workers / summary.workers
    summary["dgemm_speedup"] = summary.dgemm_gflops / first.dgemm_gflops  # what the cores allow
    return summary


def _plot(summary: pd.DataFrame) -> Figure:
    panels = summary.groupby(["case", "study"])
    figure, all_axes = new_figure(summary.study.nunique(), summary.case.nunique())
    for axes, ((case, study), rows) in zip(all_axes, panels, strict=False):
        axes.plot(rows.workers, rows.speedup, "o-", label="ridgedask")
        axes.plot(rows.workers, rows.dgemm_speedup, "s:", label="DGEMM")
        axes.plot(rows.workers, rows.workers / rows.workers.min(), "k--", label="ideal")
        axes.set(xlabel="workers", xticks=rows.workers, ylabel="work a second, relative")
        axes.set_title(f"{case}: {study} scaling from m = {rows.m.min():g}")
        axes.legend()
    return figure


@workflow
@click.option("--workers", "counts", type=COUNTS, default="1,2", help="Numbers of workers.")
@click.option("--size", type=click.IntRange(min=2), help="m for one worker.  [default: by case]")
@click.option("--studies", type=ListOf(click.Choice(_STUDIES)), default=",".join(_STUDIES))
@click.option("--repeats", type=click.IntRange(min=1), default=1, help="Medians are reported.")
@click.option("--memory-limit", metavar="SIZE", help="For each worker, such as 1GiB.")
@click.option("--cluster", type=click.Path(exists=True, dir_okay=False), help="A cluster config.")
@case_options("full", "sketch", "outputs")
@scratch_option
def main(
    quick: bool,
    out: Path,
    counts: list[int],
    size: int | None,
    studies: list[str],
    repeats: int,
    cases: list[str],
    oracle: str,
    starts: str,
    memory_limit: str | None,
    cluster: str | None,
    scratch: Path | None,
) -> None:
    """Speed, bytes and critical path against the number of workers, at a fixed m and at fixed
    work for each worker."""
    setup = {"size": size or 0, "oracle": oracle, "starts": starts}
    place = Place(scratch or out, None, memory_limit, cluster)
    setup |= {name: place.key[name] for name in ("memory_limit", "cluster")}
    keys = ["repeat", "workers", "case", "study"]
    table, measured = Table(out, "scaling_workers", quick, [*setup, *keys, "stage"]), {}
    # Repeats are outermost, so that a drift in speed touches every count.
    for values in product(range(repeats), counts, cases, studies):
        repeat, workers, kind, study = values
        if not table.has(**(key := setup | dict(zip(keys, values, strict=True)))):
            m = size or (40 if quick else KINDS[kind].size)
            m = m if study == "strong" else round(m * workers ** (1 / KINDS[kind].power))
            case = Case(kind, m, oracle, starts, replace(place, workers=workers), quick)
            if (repeat, case) not in measured:  # with one worker, both studies are the same run
                measured[repeat, case] = case.measure()
            table.add(*(key | {"m": m} | row for row in measured[repeat, case]))

    totals = table.frame(**setup, stage="total")
    show(totals.set_index(keys)[["worst_error", "verified"]])
    summary = efficiencies(totals)
    rows = summary.set_index(["case", "study", "workers", "m"])
    rows = rows.rename_axis(["Case", "Study", "Workers", "m"])
    show_markdown(figures(rows).assign(Efficiency=rows.efficiency))
    table.save_plot(_plot(summary))


if __name__ == "__main__":
    main()
