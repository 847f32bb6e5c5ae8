"""The method of Fornasier, Vybíral and Daubechies: Hessians, PCA, whitening, rank-1 searches."""

from ridgedask._methods import narrow
from ridgedask._methods.method import Claims, Method, Problem
from ridgedask._methods.subspace import directions, wide
from ridgedask._methods.width import check_width
from ridgedask._runtime.run import Run


def _claims(run: Run, problem: Problem) -> Claims:
    active, found = narrow.from_hessians(run, problem, directions.find)
    if found.rank > active.rank:
        return wide.claims(run, problem, active, found)
    return narrow.claims(run, problem, found, problem.settings.refine)


SUBSPACE = Method("subspace", _claims, check_width)
