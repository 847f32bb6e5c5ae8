"""With few outputs, each gives a Hessian from the same queries, weighted by the ridges' w."""

from ridgedask._errors import Unidentifiable
from ridgedask._methods.hessian_sketch import check_rank, doubts, sketch_hessians
from ridgedask._methods.method import Claims, Problem
from ridgedask._methods.several_outputs.finishing import finish
from ridgedask._probe.facts import mixed
from ridgedask._runtime.run import Run
from ridgedask._sampling.gradients import find_active_subspace
from ridgedask._sampling.sketch import random_steps


def claims(run: Run, problem: Problem) -> Claims:
    assert problem.facts.ladder is not None
    active = find_active_subspace(run, mixed(run, problem.target), problem.probe)
    if not len(span := problem.facts.ladder.span):
        raise Unidentifiable(
            "Too much noise: f bends too little above it for any Hessian to be measured."
        )
    mixes = random_steps(run.rng("channels"), span, len(span), len(span))
    spectrum, ridges = sketch_hessians(run, problem, active, mixes)
    check_rank(problem, spectrum, active.rank)
    found = 0 if ridges is None else len(ridges.outer)
    seen = doubts(spectrum, active.rank, found)
    if ridges is None or spectrum.rank < active.rank - 1:  # one faint dimension may be an error
        raise Unidentifiable(" ".join(seen))
    yield from finish(run, problem, ridges, max(spectrum.rank - found, 0))
