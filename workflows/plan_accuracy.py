"""`ridgedask plan` against real runs: time within a factor of 2, and memory never too low."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from workflows._common import COUNTS, Row, Table, new_figure, show, show_markdown, workflow
from workflows._timing import ORACLES, Place, place_options

_MIB = 2**20
_HEADINGS = {
    "seconds": "Time",
    "queries": "Queries",
    "driver_mib": "Driver's memory",
    "worker_mib": "Worker's memory",
}
_TARGET = "import ridgedask\n\nf = ridgedask.random_network({m})\ngradient = f.gradient\n"


def _ridgedask(*arguments: object) -> dict[str, Any]:
    """In a new process, whose memory owes nothing to an earlier case."""
    command = [sys.executable, "-m", "ridgedask", *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if not done.stdout:
        raise click.ClickException(f"ridgedask {arguments[0]} exited with {done.returncode}.")
    return json.loads(done.stdout)


def _compare(m: int, oracle: str, options: list[str], scratch: Path) -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="plan-", dir=scratch) as folder:
        target = Path(folder, "network.py")
        target.write_text(_TARGET.format(m=m), encoding="ascii")
        arguments = [f"{target}:f", "--dim", m, "--store", Path(folder, "run"), *options]
        if oracle == "gradient":
            arguments += ["--gradient", f"{target}:gradient"]
        plan, run = _ridgedask("plan", *arguments), _ridgedask("identify", *arguments)
    stages = run["stages"]
    pairs = {
        "seconds": (plan["seconds"], run["seconds"]),
        "queries": tuple(side["n_queries"] + side["n_gradient_queries"] for side in (plan, run)),
    }
    for who in ("driver", "worker"):
        if (planned := plan[f"{who}_memory"]) is not None:
            peak = max(stage[f"{who}_memory"] for stage in stages.values())
            pairs[f"{who}_mib"] = planned / _MIB, peak / _MIB
    for name in plan["stages"].keys() & stages.keys():
        pairs[f"seconds: {name}"] = plan["stages"][name]["seconds"], stages[name]["seconds"]
    return [
        {"quantity": name, "planned": planned, "real": real, "ratio": planned / real}
        for name, (planned, real) in pairs.items()
    ]


@workflow
@click.option("--sizes", type=COUNTS, help="Values of m.  [default: 300,500,1000]")
@click.option("--oracle", type=ORACLES, default="gradient")
@click.option("--method", type=click.Choice(["subspace", "pencil"]), default="subspace")
@place_options
def main(
    quick: bool, out: Path, sizes: list[int] | None, oracle: str, method: str, place: Place
) -> None:
    """Plan a run and then do it, for each m. A ratio is the planned figure over the real one."""
    options = [*place.flags, f"--method={method}"]
    setup = {"oracle": oracle, "options": " ".join(options)}
    table = Table(out, "plan_accuracy", quick, [*setup, "m", "quantity"])
    for m in sizes or ([12] if quick else [300, 500, 1000]):
        if not table.has(**setup, m=m):
            table.add(
                *(setup | {"m": m} | row for row in _compare(m, oracle, options, place.scratch))
            )

    frame = table.frame(**setup).sort_values("m", kind="stable")
    show(frame.pivot_table(["planned", "real", "ratio"], "quantity", "m"))
    ratios = frame.pivot_table("ratio", "m", "quantity").filter(_HEADINGS)
    show_markdown(ratios.rename(columns=_HEADINGS))
    figure, (axes,) = new_figure()
    for quantity, rows in frame[~frame.quantity.str.contains(":")].groupby("quantity"):
        axes.semilogy(rows.m, rows.ratio, marker="o", label=quantity)
    axes.axhspan(0.5, 2, color="0.92")
    axes.axhline(1, color="0.5", linewidth=0.8)
    axes.set(xlabel="m", ylabel="planned / real", title=f"plan, {method}, from {oracle}")
    axes.legend()
    table.save_plot(figure)


if __name__ == "__main__":
    main()
