"""Recorded runs, and what `plan`'s model says of each of their stages."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import click
import pandas as pd

from ridgedask._api.calibration import QueryCost, Rates
from ridgedask._api.cost_model import Costs, Team, peak_memory, stage_cost
from ridgedask._api.forecast import ENTRY, Outlook
from ridgedask._settings import Settings


@dataclass(frozen=True)
class Problem:
    """A network of m neurons, and the workers that recover it."""

    settings: Settings
    m: int
    n_outputs: int
    team: Team
    cores: int
    flop: float  # seconds, on one of the cores while all of them work
    driver_speedup: float = 1.0  # of its dense algebra, over the recorded runs' driver

    @property
    def kind(self) -> str:
        """Runs of one kind go through the same code."""
        if self.n_outputs > 1:
            return "outputs"
        settings, method = self.settings, self.settings.method.replace("auto", "subspace")
        return f"{method} {settings.sketch} {settings.svd} {settings.starts}"

    def __str__(self) -> str:
        sizes = f"m = {self.m:,}, d = {self.settings.dim:,}"
        if self.n_outputs > 1:
            return f"{sizes}, p = {self.n_outputs:,}; {self.team.workers:,} workers"
        starts = "" if self.settings.starts == "auto" else f", {self.settings.starts}"
        y = "sketched" if self.settings.sketch else "full Y"
        return f"{sizes}, {y}{starts}; {self.team.workers:,} workers"

    def _query_costs(self, rates: Rates) -> Costs:
        """From the network's arithmetic: a product on the way in, and one on the way out."""
        dim = self.settings.dim
        value, gradient = (
            QueryCost(self.m * (2 * (dim + out) + ENTRY) * rates.flop)
            for out in (self.n_outputs, dim)
        )
        # A block's matrices stay in files.
        return replace(value, size=8 * self.m * dim * (self.n_outputs == 1)), gradient

    def forecast(self, machine: Rates) -> pd.DataFrame:
        """A row for each stage. The other rates keep their ratios to DGEMM's on ``machine``."""
        # Workers that share a core take longer over each task.
        slowdown = self.flop / machine.flop * self.team.slots / self.cores
        rates = Rates(**{name: slowdown * rate for name, rate in asdict(machine).items()})
        driver, settings = replace(rates, flop=self.flop / self.driver_speedup), self.settings
        outlook = Outlook(settings, self.m, self.n_outputs)
        costs, rows = self._query_costs(rates), {}
        for stage, work in outlook.forecast(settings.method).items():
            cost, unshared = (
                stage_cost(outlook, work, costs, r, self.team) for r in (rates, driver)
            )
            peaks = peak_memory(outlook, work, costs, self.team)
            rows[stage] = asdict(replace(cost, path_driver=unshared.path_driver))
            rows[stage] |= {"worker_mib": peaks[0] / 2**20, "driver_mib": peaks[1] / 2**20}
        return pd.DataFrame(rows).T


@dataclass(frozen=True)
class Recorded:
    problem: Problem
    stages: pd.DataFrame
    total: pd.Series


def read_runs(path: Path) -> Iterator[Recorded]:
    """Those on workers, from a table of `block`, `large` or a scaling study."""
    try:
        frame = pd.read_csv(path)
        ends = frame.stage == "total"
        runs = [rows for _, rows in frame.groupby(ends.shift(fill_value=False).cumsum())]
        runs = [rows for rows in runs if pd.notna(rows.path_seconds.iloc[-1])]
        described = [json.loads(rows.run.iloc[-1]) for rows in runs]
    except (AttributeError, TypeError, ValueError) as error:
        raise click.ClickException(
            f"{path} is not a table of traced runs ({error}). Make one with workflows.block, "
            "workflows.large or a scaling study, and give --workers."
        ) from error
    for rows, run in zip(runs, described, strict=True):
        team, total = Team(run["workers"], run["threads"], run["memory"]), rows.iloc[-1]
        cores = run.get("cores", team.cores)
        flop = 1e-9 * cores / total.dgemm_gflops
        problem = Problem(
            Settings(**run["settings"]), run["m"], run["n_outputs"], team, cores, flop
        )
        yield Recorded(problem, rows.iloc[:-1].set_index("stage"), total)
