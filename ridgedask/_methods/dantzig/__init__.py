"""The method of Tyagi and Cevher: one ridge, by low-rank recovery of its gradients."""

from ridgedask._methods import narrow
from ridgedask._methods.dantzig import recovery
from ridgedask._methods.method import Claims, Method, Problem
from ridgedask._runtime.run import Run


def _claims(run: Run, problem: Problem) -> Claims:
    found = narrow.Candidates(recovery.find(run, problem), 0.0)
    return narrow.claims(run, problem, found, refines=False)


DANTZIG = Method("dantzig", _claims, recovery.check)
