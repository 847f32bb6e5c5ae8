"""One round of refinement from values of f.

In the true dual coordinates f is exactly additive, so its mixed differences vanish for steps of
any size. With long steps hᵢb̂ᵢ and hⱼb̂ⱼ the mixed difference is Eᵢⱼ hⱼ Δgᵢ′ + Eⱼᵢ hᵢ Δgⱼ′ + O(E²),
where Δgᵢ′ is the change of slope i over step i. There is no truncation error, and noise δ costs
O(δ). A step orthogonal to all directions is the case Δgⱼ′ = 0, and corrects the active subspace.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array
from ridgedask._linalg.basis import Basis
from ridgedask._linalg.directions import dual_basis
from ridgedask._linalg.pairs import PairEquations, clear_part, trusted
from ridgedask._runtime.run import Run
from ridgedask._sampling.stencil import grid_job
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target

# Domain norm of the base points. The rest of the domain is left to the steps.
_BASE = 0.5
# A central difference around each end of a step.
_SLOPE_POINTS = 4


@dataclass(frozen=True)
class Correction:
    delta: Array  # (m, d), to add to the directions
    clear: Array  # (m, d) a part of it that is known to be no noise
    noise: Array  # (m,) the length that noise alone would give each row of delta
    excess: float  # the equations' residual over that noise, or 1 if it is no larger or unknown


@dataclass(frozen=True)
class LongSteps:
    """Base points, and at each a long step along every dual and every inactive direction."""

    directions: Array  # (m, d)
    axes: Basis  # the dual basis, then an orthonormal basis of the rest
    bases: Array  # (n, d)
    sizes: Array  # (n, d) signed multiples of the axes, or (n, m) with an oracle

    @classmethod
    def draw(
        cls, rng: np.random.Generator, target: Target, probe: Probe, directions: Array, n: int
    ) -> "LongSteps":
        """An oracle shows the inactive directions without steps along them."""
        domain, (m, dim) = target.domain, directions.shape
        axes = Basis.completing(dual_basis(directions), directions)
        span = scipy.linalg.qr(directions.T, mode="economic")[0].T if m < dim else None
        shrink = probe.shrink(rng, n, domain.gain(span))
        bases = _BASE * shrink * domain.sample(rng, n, span)
        signs = rng.choice([-1.0, 1.0], (n, dim))

        def rooms(indices: Array, rows: Array) -> Array:
            ways = zip(bases, signs[:, indices, None], strict=True)
            return np.array([domain.room(z, way * rows) for z, way in ways])

        count = dim if target.gradient is None else m
        # The domain is convex, so two steps fit if each one fits twice.
        sizes = (signs * rng.uniform(0.3, 0.5, (n, dim)))[:, :count] * axes.map(rooms, 0, count)
        sizes[:, :m] *= shrink
        return cls(directions, axes, bases, sizes)

    def correction(
        self, equations: PairEquations, weight: Array, right: Array, rough: bool
    ) -> Correction:
        """Solve equations that are scaled to unit noise. Outside the span, each component of the
        correction (m, d − m) has the normal equation weight · component = right."""
        mixing, variances = equations.solve(1.0)
        outside = right / (weight + 1)  # the 1 is the prior: no direction is off by more
        excess, step = max(1.0, equations.residual(mixing) or 1.0), trusted(mixing)
        delta = step @ self.directions + self.axes.from_outside(outside)
        clear = clear_part(step, excess**2 * variances, self.directions) if rough else 0 * delta
        noise = np.sqrt(variances.sum(axis=1) + np.sum(1 / (weight + 1), axis=1))
        return Correction(delta, clear, noise, excess)


def _partners(m: int, dim: int) -> Array:
    """(m, n) the axes that each ridge is paired with: half of the others, and all inactive ones."""
    others = (np.arange(m)[:, None] + np.arange(1, m // 2 + 1)) % m
    return np.hstack([others, np.tile(np.arange(m, dim), (m, 1))])


def _n_bases(rough: bool) -> int:
    return 16 if rough else 8


def _n_draws(m: int, rough: bool) -> int:
    """Values to average at each base and after each single step. One of those enters m equations,
    so its noise would turn all the directions the same way, which the predictions feel m-fold."""
    return 1 + 2 * (m // 16) if rough else 1


def values_cost(m: int, dim: int, rough: bool) -> int:
    pairs = m * (m // 2 + dim - m)
    n = _n_bases(rough)
    lines = _SLOPE_POINTS * m + _n_draws(m, rough) * (dim + 1)
    return n * lines + pairs * (n if rough else 2)


def _lines(
    run: Run, name: str, target: Target, steps: LongSteps, short: float
) -> tuple[Array, ...]:
    """f at the bases (n,) and after each step (n, d), and the changes of slope Δg′ (n, d)."""
    (n, dim), m = steps.sizes.shape, len(steps.directions)
    long = steps.sizes[:, :m]
    eta = np.minimum(short, np.abs(long) / 2)
    amounts = np.hstack([steps.sizes, long + eta, long - eta, eta, -eta, np.zeros((n, 1))])
    axis = np.concatenate([np.arange(dim), *[np.arange(m)] * 4, [0]])

    def kernel(rows: slice, columns: slice) -> Array:
        moves = amounts[rows, columns, None] * steps.axes.rows(axis[columns])
        return target.values(steps.bases[rows, None] + moves)

    job = grid_job(name, target, (steps.bases, amounts), amounts.shape, kernel)
    table = run.steps.fill(job).read()
    far_ahead, far_behind, ahead, behind = np.hsplit(table[:, dim:-1], 4)
    changes = np.zeros((n, dim))
    changes[:, :m] = ((far_ahead - far_behind) - (ahead - behind)) / (2 * eta)
    return table[:, -1], table[:, :dim], changes


def _jittered(run: Run, name: str, target: Target, steps: LongSteps, jitters: Array) -> Array:
    """(n, d + 1) the sums of f over ± ``jitters`` (r, d), after each step and then at the bases."""
    n, dim = steps.sizes.shape
    sizes = np.hstack([steps.sizes, np.zeros((n, 1))])
    axis, shifts = np.append(np.arange(dim), 0), np.vstack([jitters, -jitters])

    def kernel(rows: slice, columns: slice) -> Array:
        moves = sizes[rows, columns, None] * steps.axes.rows(axis[columns])
        return target.values((steps.bases[rows, None] + moves)[:, :, None] + shifts).sum(axis=2)

    job = grid_job(name, target, (steps.bases, sizes, shifts), (n, dim + 1), kernel, len(shifts))
    return run.steps.fill(job).read()


def _best_two(steps: LongSteps, changes: Array, partners: Array) -> Array:
    """(m, partners, 2) for each pair, the two bases whose equations are the most independent."""
    chosen = np.empty((*partners.shape, 2), dtype=np.int8)
    changes, columns = changes / (np.abs(changes).max() or 1), np.arange(partners.shape[1])
    for i, js in enumerate(partners):
        p, q = changes[:, i, None] * steps.sizes[:, js], changes[:, js] * steps.sizes[:, i, None]
        first = np.argmax(np.abs(p) + np.abs(q), axis=0)
        gain = np.abs(p * q[first, columns] - q * p[first, columns])
        gain = np.where(js < len(partners), gain, np.abs(p))
        gain[first, columns] = -1
        chosen[i] = np.column_stack([first, gain.argmax(axis=0)])
    return chosen


def correct_from_values(
    run: Run, name: str, rng: np.random.Generator, target: Target, probe: Probe, directions: Array
) -> Correction:
    """Without noise, two equations settle a pair; with it, all the bases are averaged."""
    (m, dim), rough = directions.shape, probe.within(*directions.shape).rough
    n = _n_bases(rough)
    steps = LongSteps.draw(rng, target, probe, directions, n)
    short = 2 * probe.gradient_step(central=True).length / math.sqrt(dim)
    at_base, after_step, changes = _lines(run, f"{name}-lines", target, steps, short)
    if (draws := _n_draws(m, rough)) > 1:
        jitters = probe.jitter * target.domain.sample(rng, draws // 2)
        sums = _jittered(run, f"{name}-jittered", target, steps, jitters)
        at_base, after_step = (at_base + sums[:, -1]) / draws, (after_step + sums[:, :-1]) / draws
    partners = _partners(m, dim)
    if rough:
        chosen = np.broadcast_to(np.arange(n, dtype=np.int8), (*partners.shape, n))
    else:
        chosen = _best_two(steps, changes, partners)
    base_of = chosen.reshape(m, -1)
    repeats = chosen.shape[2]

    def kernel(rows: slice, columns: slice) -> Array:
        tile = []
        for i in range(rows.start, rows.stop):
            base, offset = base_of[i, columns], np.arange(columns.start, columns.stop) // repeats
            j = np.where(offset < m // 2, (i + 1 + offset) % m, m + offset - m // 2)
            points = steps.axes.rows(j)
            points *= steps.sizes[base, j, None]
            points += (steps.bases + steps.sizes[:, i, None] * steps.axes.given[i])[base]
            tile.append(target.values(points) - after_step[base, j] - after_step[base, i])
        return np.array(tile) + at_base[base_of[rows, columns]]

    job = grid_job(name, target, (steps.bases, base_of, after_step), base_of.shape, kernel)
    mixed = run.steps.fill(job).read()

    noise = probe.noise * math.sqrt(1 + 3 / draws)
    rows, inside = np.arange(m)[:, None], slice(m // 2)
    equations = PairEquations(m)
    weight, right = np.zeros((2, m, dim - m))
    for repeat in range(repeats):
        base, measured = chosen[:, :, repeat], mixed[:, repeat::repeats] / noise
        p = changes[base, rows] * steps.sizes[base, partners] / noise
        q = changes[base, partners] * steps.sizes[base, rows] / noise
        square = np.zeros((3, m, m))
        square[:, rows, partners[:, inside]] = p[:, inside], q[:, inside], measured[:, inside]
        equations.add(*square)
        weight += p[:, m // 2 :] ** 2
        right += (p * measured)[:, m // 2 :]
    return steps.correction(equations, weight, right, rough)
