"""What a norm hides of a sketch, and how to get it back.

In front, a step's part along its point is lost, so matrix n lacks a term (Sᵀxₙ)⊗v. With many inputs
the points are chosen to have no such part. Behind, a change along the value itself is lost, so it
lacks a term v⊗yₙ, and is divided by an unknown scale.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._decomposition.completion import completed
from ridgedask._decomposition.terms import Terms
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.run import Run
from ridgedask._sampling.sketch import Differences, Sketch
from ridgedask._targets.domain import Sphere
from ridgedask._targets.target import Target

# Steps that the points keep clear of, if that leaves them half of the inputs. It is enough for the
# widest block that is looked for. With fewer inputs the second number is taken, and completed.
RESERVED, COMPLETED_STEPS = 64, 32
_DEGREE, _GATED_DEGREE, _ROUNDS = 9, 4, 30


@dataclass(frozen=True)
class _Missing:
    factors: Array


def has_room_beside(target: Target) -> bool:
    return isinstance(target.domain, Sphere) and target.domain.dim >= 2 * RESERVED


def needs_completion(target: Target) -> bool:
    return target.normed and not has_room_beside(target)


def placed(target: Target, steps: Array, central: bool, points: Array) -> Array:
    """Near these, the points of a sketch. Where there is room beside the orthogonal ``steps``,
    every one of those ends on the sphere."""
    if not has_room_beside(target):
        return target.domain.onto(points)
    axes, middle = unit_rows(steps), (not central) * steps.sum(axis=0) / 2
    radius = np.sqrt(1 - (steps[0] @ steps[0] if central else middle @ middle))
    return radius * unit_rows(points - points @ axes.T @ axes) - middle


def _part(y: Differences, steps: slice, behind: bool) -> Array:
    """(a, b, n) with the axis of the known factor in the middle."""
    stack = y.read(slice(steps.start * y.q, steps.stop * y.q)).reshape(-1, y.q, y.count)
    return stack if behind else np.ascontiguousarray(stack.swapaxes(0, 1))


def complete(run: Run, target: Target, sketch: Sketch) -> Sketch:
    k, n, q, behind = sketch.k, sketch.count, sketch.field.size, target.bias is not None
    known = sketch.at_points(run) if behind else np.vstack(sketch.points) @ sketch.steps[:k].T
    name, known, flops = f"{sketch.name}-missing{k}x{n}", unit_rows(known), 3.0 * k * q * n * n

    def compute() -> _Missing:
        with run.resumable(name, 20 * flops, sketch.tag) as crew:
            # Each part returns a Gram matrix, so they are few. In front, the stack is small.
            cuts = crew.split(k, flops / 8, -(-n // (2 * q))) if behind else [slice(0, k)]
            y = sketch.differences(crew, n)
            parts = crew.deal(*(crew.do(_part, y, steps, behind) for steps in cuts))
            return _Missing(completed(crew, parts, cuts if behind else [slice(0, q)], known))

    with run.stage("pca"):
        found = run.steps.remember(name, _Missing, compute, sketch.tag).factors
    return replace(sketch, added=(found, known) if behind else (known, found))


def _by_smoothness(weights: Array, t: Array) -> Array:
    """The scales with which each neuron's ``weights`` (m, n, K) are nearest to polynomials in its
    own arguments ``t`` (m, n, K)."""
    t, vander = np.tanh(t / (3 * t.std(axis=1, keepdims=True))), np.polynomial.chebyshev
    if t.shape[2] == 1:
        table = vander.chebvander(t[..., 0], _DEGREE)
    else:
        table = vander.chebvander2d(t[..., 0], t[..., 1], [_GATED_DEGREE] * 2)
    basis, scales = np.linalg.qr(table)[0], np.ones(t.shape[1])
    weights = weights / weights.std(axis=(1, 2), keepdims=True)
    for _ in range(_ROUNDS):
        smooth = basis @ (basis.mT @ (scales[:, None] * weights))
        scales = np.sum(smooth * weights, axis=(0, 2)) / np.sum(weights**2, axis=(0, 2))
        scales /= scales.mean()
    return scales


def row_scales(terms: Terms, groups: Array, arguments: Array) -> tuple[Array, int]:
    """(n,) by which a norm behind has divided the matrices, with a mean of 1; and how many of the
    lost terms that explains. ``arguments`` (n, m) are those of the terms.

    A skip connection is a term that no search finds, with the weights 1/scale.
    """
    lost = terms.lost
    if lost.shape[1] == 1 and abs(np.sign(lost).sum()) == len(lost):
        return 1 / lost[:, 0] / np.mean(1 / lost), 1
    some = groups[:: 1 + len(groups) // 256]
    weights, t = (table[:, some].swapaxes(0, 1) for table in (terms.weights, arguments))
    return _by_smoothness(weights, t), 0
