"""Time, critical path, bytes and peak memory of each stage against m, like FVD Figures 4 to 7."""

from pathlib import Path

import click
import pandas as pd
from matplotlib.figure import Figure

from workflows._cases import KINDS, Case, case_options, figures
from workflows._common import COUNTS, Table, mark_sizes, new_figure, show, show_markdown, workflow
from workflows._timing import Place, place_options

_PANELS = {
    "seconds": "seconds",
    "path_seconds": "critical path, seconds",
    "bytes_read": "bytes read",
    "bytes_sent": "bytes sent",
    "largest_mib": "largest process, MiB",
}


def _plot(frame: pd.DataFrame) -> Figure:
    frame = frame.assign(largest_mib=frame[["driver_mib", "worker_mib"]].max(axis=1))
    cases, columns = frame.groupby("case", sort=False), frame.filter(_PANELS).columns
    figure, all_axes = new_figure(len(columns), len(cases))
    colours = {stage: f"C{i}" for i, stage in enumerate(frame.stage.unique())} | {"total": "k"}
    panels, lines = iter(all_axes), {}
    for case, runs in cases:
        for column, axes in zip(columns, panels, strict=False):
            for stage, rows in runs.sort_values("m").groupby("stage"):
                (lines[stage],) = axes.loglog(rows.m, rows[column], "o-", color=colours[stage])
            axes.set(xlabel="m", ylabel=_PANELS[column], title=case)
            mark_sizes(axes, runs.m)
    figure.legend(lines.values(), lines, loc="outside right upper")
    return figure


@workflow
@click.option("--sizes", type=COUNTS, help="Values of m.  [default: three for each case]")
@case_options(*KINDS)
@place_options
def main(
    quick: bool,
    out: Path,
    sizes: list[int] | None,
    cases: list[str],
    oracle: str,
    starts: str,
    place: Place,
) -> None:
    """Each stage against m: for the full Y by either SVD, the sketch, and several outputs.

    The critical path and the bytes sent need --workers or --cluster.
    """
    setup = {"oracle": oracle, "starts": starts} | place.key
    table = Table(out, "scaling_size", quick, [*setup, "case", "m", "stage"])
    for kind in cases:
        for m in sizes or ([40] if quick else KINDS[kind].sizes):
            if not table.has(**(key := setup | {"case": kind, "m": m})):
                rows = Case(kind, m, oracle, starts, place, quick).measure()
                table.add(*(key | row for row in rows))

    frame = table.frame(**setup)
    show(frame.pivot_table("seconds", ["case", "m"], "stage", sort=False))
    totals = frame[frame.stage == "total"].set_index(["case", "m"]).rename_axis(["Case", "m"])
    show(totals[["worst_error", "verified"]])
    show_markdown(figures(totals))
    table.save_plot(_plot(frame))


if __name__ == "__main__":
    main()
