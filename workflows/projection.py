"""Check the model of a run's costs against recorded runs, and project a block that is not run.

The model is `plan`'s, corrected by a straight line for each kind of run, stage and figure. The
lines are fitted to the runs of the scaling study, and to no others.
"""

from collections import defaultdict
from dataclasses import fields
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from dask.utils import format_bytes
from matplotlib.figure import Figure
from scipy.optimize import nnls

from ridgedask._api.calibration import Rates, machine_rates
from ridgedask._api.cost_model import Cost, Team
from ridgedask._linalg import Array
from ridgedask._report.words import duration
from ridgedask._settings import Settings, byte_size
from workflows._common import COUNTS, Row, Table, new_figure, show, show_markdown, workflow
from workflows._recorded import Problem, Recorded, read_runs

_FITTED = ["task_seconds", "path_tasks", "path_driver", "bytes_read", "bytes_sent"]
_PEAKS = ["driver_mib", "worker_mib"]
_HEADINGS = {
    "seconds": "Seconds",
    "task_seconds": "Work in tasks",
    "path_seconds": "Critical path",
    "path_driver": "Of it the driver",
    "bytes_read": "Read",
    "bytes_sent": "Sent",
    "driver_mib": "Driver's memory",
    "worker_mib": "Worker's memory",
}
_TABLE = click.Path(exists=True, dir_okay=False, path_type=Path)

# The scatter of a measurement, as a share of it, and how far a slope may be expected to be from 1.
_SCATTER, _SLOPE_SPREAD = 0.15, 0.5

Lines = dict[tuple[str, str, str], Array]  # an overhead and a slope, by kind, stage and figure


def fit_line(planned: Array, measured: Array) -> Array:
    """By least squares, with neither below 0. Where overheads are all that the runs show, the
    slope stays at 1."""
    weights = 1 / (_SCATTER * np.maximum(measured, planned).clip(1e-9))
    rows = np.column_stack([weights, weights * planned])
    wanted = np.append(weights * measured, 1 / _SLOPE_SPREAD)
    return nnls(np.vstack([rows, [0, 1 / _SLOPE_SPREAD]]), wanted)[0]


def fit_lines(study: list[Recorded], machine: Rates) -> Lines:
    pairs = defaultdict(list)
    for run in study:
        planned = run.problem.forecast(machine)
        for cell in product(planned.index.intersection(run.stages.index), _FITTED):
            pairs[run.problem.kind, *cell].append((planned.loc[cell], run.stages.loc[cell]))
    return {key: fit_line(*np.transpose(points)) for key, points in pairs.items()}


def modelled(problem: Problem, machine: Rates, lines: Lines) -> pd.DataFrame:
    """A row for each stage, and the total."""
    stages = problem.forecast(machine)
    for cell in product(stages.index, _FITTED):
        stages.loc[cell] = np.dot(lines.get((problem.kind, *cell), (0, 1)), (1, stages.loc[cell]))
    costs = stages[[field.name for field in fields(Cost)]].to_dict("records")
    stages["seconds"] = [Cost(**cost).seconds(problem.team.slots) for cost in costs]
    stages["path_seconds"] = stages.path_driver + stages.path_tasks
    stages.loc["total"] = {**stages.sum(), **stages[_PEAKS].max()}
    return stages


def _compared(run: Recorded, machine: Rates, lines: Lines) -> list[Row]:
    measured = pd.concat([run.stages, run.total.to_frame("total").T])
    planned, model = (modelled(run.problem, machine, some) for some in ({}, lines))
    return [
        {"run": str(run.problem), "stage": stage, "figure": figure}
        | {"measured": measured[figure].get(stage), "planned": planned[figure][stage]}
        | {"model": model[figure][stage]}
        for stage in model.index
        for figure in _HEADINGS
    ]


def _in_words(stages: pd.DataFrame) -> pd.DataFrame:
    def words(column: pd.Series) -> pd.Series:
        if column.name == "task_seconds":
            return (column / 3600).map("{:,.1f} core-hours".format)
        if column.name in _PEAKS:
            return (column * 2**20).astype(int).map(format_bytes)
        return (
            column.astype(int).map(format_bytes) if "bytes" in column.name else column.map(duration)
        )

    table = stages[list(_HEADINGS)].apply(words).rename(columns=_HEADINGS | {"seconds": "Time"})
    return table.rename_axis("Projected")


def _plot(checks: pd.DataFrame, projected: pd.DataFrame) -> Figure:
    figure, (check, times) = new_figure(2)
    for name, rows in checks[checks.stage == "total"].groupby("figure", sort=False):
        check.semilogy(np.arange(len(rows)) + 1, rows.ratio, "o", label=_HEADINGS[name])
    check.axhspan(0.5, 2, color="0.92", zorder=0)
    check.set(xlabel="checked run", ylabel="model / measured")
    check.legend(fontsize="small")
    hours = projected.drop("total")[["seconds", "path_driver"]][::-1] / 3600
    hours.set_axis(["all", "the driver"], axis=1).plot.barh(ax=times, xlabel="projected hours")
    return figure


@workflow
@click.argument("study", type=_TABLE)
@click.argument("checks", type=_TABLE, nargs=-1, required=True)
@click.option("--block", type=COUNTS, default="28672,8192,8192", help="M,D,P to project.")
@click.option("--nodes", type=click.IntRange(min=1), default=32)
@click.option("--node-cores", type=click.IntRange(min=1), default=32, help="For tasks.")
@click.option("--node-workers", type=click.IntRange(min=1), default=1, help="Which share those.")
@click.option("--node-memory", metavar="SIZE", default="512GiB")
@click.option("--driver-cores", type=click.IntRange(min=1), default=32, help="For dense algebra.")
def main(
    quick: bool,
    out: Path,
    study: Path,
    checks: tuple[Path, ...],
    block: list[int],
    nodes: int,
    node_cores: int,
    node_workers: int,
    node_memory: str,
    driver_cores: int,
) -> None:
    """Fit the model to STUDY, a table of scaling_size. Check it against the runs in CHECKS, tables
    of block, large or a scaling study. Then project a block on nodes with cores like the study's.
    """
    if len(block) != 3 or block[2] < 2 or node_cores % node_workers:
        raise click.UsageError("Give --block M,D,P with P ≥ 2, and workers that divide the cores.")
    fitted, checked = list(read_runs(study)), [run for path in checks for run in read_runs(path)]
    seen = {(run.problem.settings, run.problem.m, run.problem.n_outputs) for run in fitted}
    for problem in (run.problem for run in checked):
        if (problem.settings, problem.m, problem.n_outputs) in seen:
            raise click.ClickException(f"{problem} is in the study too, so it would check nothing.")
    blocks = [run.problem for run in fitted if run.problem.kind == "outputs"]
    if not (blocks and checked):
        raise click.ClickException(
            f"{study} must hold the case 'outputs', and each table a run with --workers."
        )
    table = Table(out, "projection", quick, ["run", "stage", "figure"])
    machine = machine_rates(1, out)
    lines = fit_lines(fitted, machine)

    table.add(*(rows := [row for run in checked for row in _compared(run, machine, lines)]))
    frame = pd.DataFrame(rows).astype({"measured": float})
    frame["ratio"] = frame.model / frame.measured
    ratios = frame.pivot_table("ratio", ["run", "stage"], "figure", sort=False)
    show(ratios)
    click.echo("\nModel over measured:\n")
    totals = ratios.xs("total", level="stage").rename(columns=_HEADINGS).rename_axis("Run")
    kinds = {run.problem.kind for run in fitted}
    corrected = {str(run.problem): ["no", "yes"][run.problem.kind in kinds] for run in checked}
    show_markdown(totals.assign(Corrected=corrected))

    (m, dim, p), memory = block, byte_size("--node-memory", node_memory) // node_workers
    team = Team(nodes * node_workers, node_cores // node_workers, memory, local=False)
    flop = float(np.median([problem.flop for problem in blocks]))
    speedup = driver_cores / blocks[0].cores
    problem = Problem(Settings(dim, radius=dim**0.5), m, p, team, team.slots, flop, speedup)
    projected = modelled(problem, machine, lines)
    click.echo(
        f"A projection, not a measurement: {problem} on {nodes} nodes, with {team.slots:,} cores "
        f"of {1e-9 / flop:.0f} GFLOP/s, and a driver with {driver_cores}.\n"
    )
    show_markdown(_in_words(projected))
    name = f"projection: {problem}"
    table.add(
        *(
            {"run": name, "stage": stage, "figure": figure, "model": value}
            for (stage, figure), value in projected[list(_HEADINGS)].stack().items()
        )
    )
    table.save_plot(_plot(frame, projected))


if __name__ == "__main__":
    main()
