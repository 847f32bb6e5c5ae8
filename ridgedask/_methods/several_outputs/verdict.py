"""Test the model of several outputs on fresh queries, and give it the outputs' own units."""

from dataclasses import replace

from ridgedask._methods.forecast import Outlook, Work
from ridgedask._methods.method import check_count
from ridgedask._methods.several_outputs.state import OutputsState
from ridgedask._runtime.run import Run
from ridgedask._verdict import by_values


def forecast(outlook: Outlook) -> dict[str, Work]:
    count, p = by_values.cost(outlook.m), outlook.n_outputs
    flops = 2.0 * count * outlook.m * (outlook.settings.dim + p)
    table, points = 8 * count * p, 8 * count * outlook.settings.dim
    work = Work(count, written=table, driver_read=table, driver_flops=flops, broadcast=points)
    held = 4 * (table + points) + 8 * outlook.m * (4 * (outlook.settings.dim + p) + 2 * outlook.m)
    return {"verdict": replace(work, driver_entries=10 * count * outlook.m, driver_memory=held)}


def judge(run: Run, state: OutputsState) -> None:
    ladder, remarks = state.ladder, tuple(state.remarks)
    claim = by_values.Claim(
        state.model, state.errors, ladder.noise, ladder.length / 100, 4 * state.goal, remarks
    )
    state.verdict = by_values.judge_values(run, state.target, claim)
    if state.verdict.verified:
        check_count(state.settings.n_ridges, len(state.errors), "fresh queries confirm")
    state.model = state.model.times(ladder.units)
