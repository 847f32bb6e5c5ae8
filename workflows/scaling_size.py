"""FVD Figures 4 to 7: the time and peak memory of each stage against m, for each SVD."""

from pathlib import Path

import click
import pandas as pd
from matplotlib.figure import Figure

from workflows._common import (
    COUNTS,
    ListOf,
    Row,
    Table,
    cluster_options,
    mark_sizes,
    new_figure,
    resource_key,
    show,
    workflow,
)
from workflows._timing import ORACLES, Case, scratch_option, sketch_option

_SVDS = ["tsqr", "compressed"]
_MIB = 2**20


def stage_rows(total: Row, stages: dict[str, Row]) -> list[Row]:
    rows = [
        {
            "stage": name,
            "seconds": books["seconds"],
            "driver_mib": books["driver_memory"] / _MIB,
            "worker_mib": books["worker_memory"] / _MIB,
            "queries": books["queries"] + books["gradient_queries"],
        }
        for name, books in stages.items()
    ]
    peaks = {name: max(row[name] for row in rows) for name in ("driver_mib", "worker_mib")}
    queries = sum(row["queries"] for row in rows)
    return [*rows, {"stage": "total", **peaks, "queries": queries, **total}]


def _plot(frame: pd.DataFrame) -> Figure:
    panels = frame.sort_values("m", kind="stable").groupby("svd")
    figure, all_axes = new_figure(2, len(panels))
    colours = {stage: f"C{i}" for i, stage in enumerate(frame.stage.unique())} | {"total": "k"}
    for i, (svd, panel) in enumerate(panels):
        time_axes, memory_axes = all_axes[2 * i : 2 * i + 2]
        for stage, rows in panel.groupby("stage", sort=False):
            style = {"marker": "o", "color": colours[stage], "label": stage}
            time_axes.loglog(rows.m, rows.seconds, **style)
            memory_axes.semilogx(rows.m, rows[["driver_mib", "worker_mib"]].max(axis=1), **style)
        time_axes.set(xlabel="m", ylabel="seconds", title=f"Time, svd = {svd}")
        memory_axes.set(xlabel="m", ylabel="MiB", title=f"Largest process, svd = {svd}")
        memory_axes.set_ylim(0, 1.1 * frame[["driver_mib", "worker_mib"]].max(axis=None))
        mark_sizes(time_axes, panel.m)
        mark_sizes(memory_axes, panel.m)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


@workflow
@click.option("--sizes", type=COUNTS, help="Values of m.  [default: 50,100,200,300,500]")
@click.option("--svds", type=ListOf(click.Choice(_SVDS)), default=",".join(_SVDS))
@click.option("--oracle", type=ORACLES, default="gradient")
@sketch_option
@scratch_option
@cluster_options
def main(
    quick: bool,
    out: Path,
    sizes: list[int] | None,
    svds: list[str],
    oracle: str,
    sketch: bool,
    scratch: Path | None,
    workers: int | None,
    memory_limit: str | None,
    cluster: str | None,
) -> None:
    """Time and peak memory by stage against m. Each run has a new driver and new workers."""
    setup = {"oracle": oracle, "sketch": sketch, "workers": workers or 0}
    setup |= resource_key(memory_limit, cluster)
    table = Table(out, "scaling_size", quick, [*setup, "svd", "m", "stage"])
    for m in sizes or ([8, 16] if quick else [50, 100, 200, 300, 500]):
        for svd in svds:
            key = setup | {"svd": svd, "m": m}
            if not table.has(**key):
                case = Case(
                    m, oracle, scratch or out, svd, workers, memory_limit, cluster, quick, sketch
                )
                table.add(*(key | row for row in stage_rows(*case.measure_afresh())))

    frame = table.frame(**setup)
    show(frame.pivot_table("seconds", ["svd", "m"], "stage", sort=False))
    totals = frame[frame.stage == "total"].set_index(["svd", "m"])
    show(totals[["dgemm_tflop", "driver_mib", "worker_mib", "worst_error", "verified"]])
    table.save_plot(_plot(frame))


if __name__ == "__main__":
    main()
