"""More matrices for the terms that the sketch shows faintly.

A neuron whose bias keeps it all but off has a slope at only a few uniform points. That is enough to
find its term, but not its arc, nor its vectors to more than a few digits. Its direction is unknown
yet, but a mean of the points where it stirs lies further along it than any one of them.
"""

from dataclasses import replace

import numpy as np

from ridgedask._decomposition.terms import Terms, weighed
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.formats import is_half
from ridgedask._methods.method import Problem
from ridgedask._methods.several_outputs.blind_spots import placed
from ridgedask._methods.sketching import Sketched, stacked
from ridgedask._runtime.run import Run

# A term is faint if its slopes vary this many times less than the usual term's, and so little that
# f's rounding is the second share of them.
FAINTER, _WORTH_AIMING = 3.0, 2e-8
# In turn, so many terms share a point. Each gets less of its length, as the root of their number.
_GROUPS = (3, 5, 8, 8, 12, 12)
_PASSES = 2


def _aimed(rng: np.random.Generator, points: Array, slopes: Array) -> Array:
    """Directions in which several of the terms with these (n, r) slopes are on."""
    stirs = np.log1p((slopes / (3 * np.median(np.abs(slopes), axis=0))) ** 2)
    ways, sums = unit_rows((stirs - stirs.mean(axis=0)).T @ points), []
    for size in _GROUPS:
        groups = np.array_split(rng.permutation(ways), -(-len(ways) // size))
        sums += [group.sum(axis=0) for group in groups]
    return unit_rows(np.array(sums)) + 0.3 * unit_rows(rng.permutation(points)[: len(sums)])


def least_size(slopes: Array, noise: float) -> float:
    """The RMS of the slopes below which a term is faint. ``noise`` is the norm of a matrix's."""
    usual = float(np.median(rms(slopes, axis=0)))
    return min(usual / FAINTER, noise / len(slopes) ** 0.5 / _WORTH_AIMING)


def with_aimed_points(
    run: Run, problem: Problem, found: Sketched, terms: Terms
) -> tuple[Sketched, Terms]:
    domain, ladder = problem.target.domain, problem.facts.ladder
    assert ladder is not None
    # In half precision a faint term is too inexact to be weighed where it is strong.
    for number in range(0 if is_half(problem.facts.precision) else _PASSES):
        sketch, slopes = found.sketch, terms.slopes
        points = np.vstack(sketch.points)[: len(slopes)]
        noise = ladder.noise * found.y.shape[0] ** 0.5
        faint = rms(slopes, axis=0) < least_size(slopes, noise)
        if not faint.any():
            break
        ways = _aimed(run.rng("faint", number), points, slopes[:, faint])
        ways *= (domain.norm(points).max() / domain.norm(ways))[:, None]
        aimed = placed(problem.target, sketch.steps, sketch.central, ways)
        with run.stage("jacobians"):
            sketch = sketch.with_points(run, aimed)
        found = replace(found, sketch=sketch, y=stacked(run, sketch, found.y.k, sketch.count, True))
        with run.stage("search"):
            terms = weighed(run, found.y, terms.across, terms.down)
    return found, terms
