"""The pencil method: for m ≤ d, a handful of Hessians determine the directions."""

from ridgedask._methods import narrow
from ridgedask._methods.method import Claims, Method, Problem
from ridgedask._methods.pencil import directions
from ridgedask._runtime.run import Run


def _claims(run: Run, problem: Problem) -> Claims:
    found = narrow.from_hessians(run, problem, directions.find)[1]
    return narrow.claims(run, problem, found, problem.settings.refine)


PENCIL = Method("pencil", _claims, directions.check)
