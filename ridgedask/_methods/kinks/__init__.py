"""The method for piecewise linear profiles, whose kinks lie on hyperplanes aᵢ·x + bᵢ = 0."""

from dataclasses import dataclass, field, replace

from ridgedask._methods.kinks import forecast, verdict
from ridgedask._methods.kinks.rounds import Rounds
from ridgedask._methods.method import Method, Stage, State, check_count
from ridgedask._runtime.run import Run
from ridgedask._sampling.ladder import Ladder, climb_ladder


@dataclass(repr=False)
class KinksState(State):
    ladder: Ladder = field(init=False)
    rounds: Rounds = field(init=False)


def _probe(run: Run, state: KinksState) -> None:
    with run.stage("probe"):
        run.limits.require_memory(driver=forecast.driver_memory(state.settings.dim, 1))
    state.ladder = climb_ladder(run, state.target)


def _search(run: Run, state: KinksState) -> None:
    link = state.target.link and replace(state.target.link, step=None)  # each value has its weight
    target = replace(state.target, domain=state.whole, units=state.ladder.units, link=link)
    state.rounds = Rounds(run, target, state.ladder.noise, state.settings.refine)
    state.rounds.go_on()


def _verdict(run: Run, state: KinksState) -> None:
    model, state.verdict = verdict.conclude(state.rounds, state.ladder)
    if state.verdict.verified:
        check_count(state.settings.n_ridges, len(model.profiles), "fresh queries confirm")
    state.target, state.model = state.rounds.target, model.times(state.ladder.units)


KINKS = Method(
    (
        Stage(_probe, forecast.probe),
        Stage(_search, forecast.search),
        Stage(_verdict, forecast.judgement),
    ),
    forecast.check,
    state=KinksState,
)
