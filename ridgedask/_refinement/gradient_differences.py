"""One round of refinement from the gradient oracle: O(m) queries, where values need O(m·d).

Over a long step hᵢb̂ᵢ the gradient changes by Δgᵢ′ aᵢ + Σⱼ Eⱼᵢ hᵢ gⱼ″ aⱼ + O(E²). Its product with
b̂ⱼ is Eᵢⱼ Δgᵢ′ + Eⱼᵢ hᵢ gⱼ″, and its part outside the span is Δgᵢ′ times that of aᵢ.
"""

import math

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.pairs import PairEquations
from ridgedask._refinement.mixed_differences import Correction, LongSteps
from ridgedask._runtime.job import Job, tile_shape
from ridgedask._runtime.run import Run
from ridgedask._sampling.steps import LONGEST_STEP, Probe
from ridgedask._targets.target import Target, batch_size


def _n_bases(rough: bool) -> int:
    return 12 if rough else 4


def gradients_cost(m: int, rough: bool) -> int:
    return _n_bases(rough) * (m + 3)


def correct_from_gradients(
    run: Run, name: str, rng: np.random.Generator, target: Target, probe: Probe, directions: Array
) -> Correction:
    assert probe.gradient_noise is not None
    (m, dim), rough = directions.shape, probe.within(*directions.shape).rough
    n = _n_bases(rough)
    steps = LongSteps.draw(rng, target, probe, directions, n)
    dual = steps.axes.given
    # One central difference along all the dual vectors at once gives every gⱼ″.
    along_all = dual.sum(axis=0)
    eta = min(
        probe.hessian_step(central=True).length / math.sqrt(dim),
        LONGEST_STEP / float(target.domain.norm(along_all)),
    )
    amounts = np.hstack([steps.sizes, np.tile([eta, -eta, 0], (n, 1))])
    vectors = np.vstack([dual, [along_all] * 3])

    def kernel(rows: slice, _: slice) -> Array:
        base, move = np.divmod(np.arange(rows.start, rows.stop), m + 3)
        return target.gradients(steps.bases[base] + amounts[base, move, None] * vectors[move])

    tile = (tile_shape(amounts.size, 1, batch_size(dim))[0], dim)
    job = Job(name, (steps.bases, amounts), (amounts.size, dim), tile, kernel, 0, amounts.size)
    blocks = run.steps.fill(job)

    noise, lengths = math.sqrt(2) * probe.gradient_noise, np.linalg.norm(dual, axis=1)
    equations, weight, right = PairEquations(m), *np.zeros((2, m, dim - m))
    for base in range(n):
        gradients = blocks.read(slice(base * (m + 3), (base + 1) * (m + 3)))
        differences = (gradients[:m] - gradients[-1]) / noise
        products = differences @ dual.T
        curvatures = dual @ (gradients[m] - gradients[m + 1]) / (2 * eta * noise)
        changes = np.diag(products)[:, None]
        coupling = np.outer(steps.sizes[base], curvatures)
        equations.add(changes / lengths, coupling / lengths, products / lengths)
        weight += changes**2
        right += changes * steps.axes.outside(differences)
    return steps.correction(equations, weight, right, rough)
