"""Test the model of several outputs on fresh queries, and give it the outputs' own units."""

from ridgedask._methods.method import check_count
from ridgedask._methods.several_outputs.state import OutputsState
from ridgedask._runtime.run import Run
from ridgedask._verdict import by_values


def judge(run: Run, state: OutputsState) -> None:
    ladder, remarks = state.ladder, tuple(state.remarks)
    claim = by_values.Claim(
        state.model, state.errors, ladder.noise, ladder.length / 100, 4 * state.goal, remarks
    )
    state.verdict = by_values.judge_values(run, state.target, claim)
    if state.verdict.verified:
        check_count(state.settings.n_ridges, len(state.errors), "fresh queries confirm")
    state.model = state.model.times(ladder.units)
