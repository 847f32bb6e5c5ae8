"""The noise and the best step for a function that may have several outputs, and kinks.

Steps of every length, each half the one before, are taken both ways from a few points. That shows
the error of a difference directly, with no model of f's derivatives.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._probe.noise import Noise
from ridgedask._runtime.run import Run
from ridgedask._sampling.stencil import values_at
from ridgedask._sampling.steps import LONGEST_STEP
from ridgedask._targets.target import Target

# Domain norms of the points. The last two see ridges that saturate in a wide domain.
_RADII = np.array([0.6] * 7 + [0.1, 0.01])
_LENGTHS = 0.4 * 2.0 ** -np.arange(32)
N_QUERIES = len(_RADII) * (2 * len(_LENGTHS) + 1)
# Forward differences cost half, and serve while their relative error is below the first figure.
# Their steps are no longer than the second asks for, so that hardly any crosses a kink.
_FORWARD_LIMIT, _FORWARD_ENOUGH = 1e-6, 2e-8
_SHORTER = 4  # halvings
# With this many outputs, a smooth block is corrected from its own differences. That takes out their
# truncation error and leaves their rounding, so the step is doubled so many times, which costs the
# spectrum's gap as much. No gap depends on the lift's step, which is longer still.
CORRECTED, _LONGER, _LIFT_FACTOR = 64, 5, 8.0
# A norm's bias turns some neurons all but off, and they must stand above the truncation.
_LONGER_BEHIND_A_NORM = 2
# A second difference this far above the noise is a bend.
_BENT = 10.0
# What is left of a bend beyond a parabola falls as the step to the power 4 if f is smooth, 2.5 past
# jumps of the curvature, and 1.5 past kinks.
_ROUGH_POWER = 3.2
_CENTRAL_ENOUGH = 1e-5  # a relative error that is not worth a longer step, which may meet a kink
_BELOW_NOISE = 0.7
# Kinks are too many to step between if that multiplies the noise's share of a difference by this.
_CROWDED = 4.0


@dataclass(frozen=True)
class Ladder:
    units: Array  # (p,) in which the outputs have like sizes and like noise
    noise: float  # of one output, in those units, as are the rest
    smooth: bool  # or else it bends only at kinks
    central: bool
    length: float
    error: float  # of one difference
    span: Array  # (q, p) orthonormal rows that span the bends that were seen, if any
    cornered: bool = False  # it has kinks, and is curved in between, as a gated ReLU is
    lift_factor: float = 1.0  # how much longer a step may be if no gap depends on it
    coarse: bool = False  # a spectrum of these differences may sink into their errors with no gap

    @property
    def kinked(self) -> bool:
        return self.cornered or not self.smooth

    @property
    def corrected(self) -> bool:
        """Whether the steps are so long that a correction has to take out their truncation."""
        return self.lift_factor > 1


def _noise(bends: Array, moving: Array) -> Array:
    """(p,) from second differences (points, lengths, p), at the shortest steps that move f."""
    counts = moving.sum(axis=1)
    # A point at which f moves only over far longer steps than elsewhere lies where f is flat.
    usable = np.flatnonzero((counts > 0) & (counts >= counts.max() - _SHORTER))
    levels = [rms(bends[i, np.flatnonzero(moving[i])[-6:]], axis=0) for i in usable]
    return np.median(levels, axis=0) / 6**0.5 if levels else np.zeros(bends.shape[2])


def _between_kinks(bends: Array, noise: float, normed: bool) -> tuple[bool, float]:
    """Whether a curved f also has kinks, and the longest step that crosses few. Short steps from a
    few points meet none, so that is extrapolated from the long ones."""
    far, near = (float(rms(bends[:, i] - 4 * bends[:, i + 1])) for i in (2, 4))
    saturates = not normed and rms(bends[:, 0]) < 3 * rms(bends[:, 1])
    if saturates or near < _BENT**2 * noise or (power := np.log2(far / near) / 2) > _ROUGH_POWER:
        return False, LONGEST_STEP
    return True, _LENGTHS[4] * (_BENT * noise / near) ** (1 / max(power, 1.5))


def _across_kinks(bends: Array, noise: float) -> float:
    """The step at which kinks spoil a central difference twice as much as noise does. What they
    add falls as the step to the power 1.5, and is extrapolated from steps that meet many."""
    rate = np.max(rms(bends[:, 3:8], axis=0) / _LENGTHS[3:8] ** 1.5)
    return float((8**0.5 * noise / rate) ** (2 / 3))


def read_ladder(
    middle: Array, ahead: Array, behind: Array, known: Noise | None = None, normed: bool = False
) -> Ladder:
    """From f at the points (points, 1, p), and after the steps (points, lengths, p). Its noise may
    be ``known``. A ``normed`` f is curved by its norm, and has no wide domain."""
    units = np.abs(np.concatenate([ahead[:, 0], behind[:, 0]])).max(axis=0)
    units = np.where(units > 0, units, units.max() or 1.0)
    middle, ahead, behind = middle / units, ahead / units, behind / units
    # Rounded output stands still over short steps, which then say nothing about its noise.
    varies = np.any(ahead[:, 0] != behind[:, 0], axis=0)
    moving = np.sum(ahead != middle, axis=2) > 0.9 * varies.sum()
    noises = np.maximum(_noise(ahead - 2 * middle + behind, moving), np.finfo(float).eps / 8)
    noisier = np.maximum(1, noises / (3 * np.median(noises)))
    middle, ahead, behind = middle / noisier, ahead / noisier, behind / noisier
    second = ahead - 2 * middle + behind
    noise, bends = float(rms(noises / noisier)), rms(second, axis=2)
    by_length = rms(bends, axis=0)
    # f moves longest where it is smallest, as near a centre at which it vanishes. So is its noise.
    levels = by_length[moving.mean(axis=0) > 0.5] / 6**0.5
    noise = float(levels.min()) if levels.size and levels.min() > 3 * noise else noise

    noise, coarse = (noise, False) if known is None else (known.level, known.is_coarse)
    bent = bends > _BENT * noise * 6**0.5
    if not bent.any():
        none = np.empty((0, len(units)))
        return Ladder(units * noisier, noise, False, False, _LENGTHS[-1], noise, none)
    # Where f is smooth, half the step gives a quarter of the bend. Past kinks it gives more.
    quartered = bent[:, 1:] & (np.abs(bends[:, :-1] - 4 * bends[:, 1:]) < 0.2 * bends[:, 1:])
    steady = (quartered[:, :-2] & quartered[:, 1:-1] & quartered[:, 2:]).any(axis=1)
    # In half precision no step is short enough to miss kinks, so they are blurred by long ones.
    smooth = coarse or bool(2 * steady.sum() > bent.any(axis=1).sum())

    # By how much slopes vary. Over the shortest steps, rounding would pass for a great deal.
    plain = (by_length > _BENT**3 * noise) | (np.arange(len(_LENGTHS)) < 6)
    signal = np.max((by_length / _LENGTHS)[plain])
    forward = np.maximum(by_length / 2, noise * 2**0.5)
    allowed = max(noise * 2**0.5 / (_FORWARD_ENOUGH * signal), _LENGTHS[-1]) >= _LENGTHS
    best = int(np.argmin(np.where(allowed, forward / _LENGTHS, np.inf)))
    if not smooth:  # where no line here met a kink, many of a Jacobian's steps still would
        best = min(max(best, int(np.argmin(forward / _LENGTHS)) + _SHORTER), len(_LENGTHS) - 1)
    central = coarse or bool(forward[best] > _FORWARD_LIMIT * signal * _LENGTHS[best])
    cornered, longest = _between_kinks(second, noise, normed)
    cornered, longest = (False, LONGEST_STEP) if coarse else (cornered and smooth, longest)
    errors, factor = forward, 1.0
    if smooth and not (central or cornered) and len(units) >= CORRECTED:
        longer = _LONGER_BEHIND_A_NORM if normed else _LONGER
        best, factor = max(best - longer, 0), _LIFT_FACTOR * 2.0 ** (_LONGER - longer)
    if central and smooth:
        longest = min(longest, noise / (_CENTRAL_ENOUGH * signal))
        halves = (ahead - behind) / 2
        truncation = rms(halves[:, :-2] - 4 * halves[:, 2:], axis=(0, 2))
        errors = np.sqrt(np.maximum(truncation**2 - 8.5 * noise**2, 0) + noise**2 / 2)
        # Truncation falls at least as h², which is also so where noise hides it.
        errors = np.minimum.accumulate(errors)
        lengths = _LENGTHS[:-2]
        best = int(np.argmin(np.where(lengths <= longest, errors / lengths, np.inf)))
    long = second[:, :8].reshape(-1, len(units))
    _, sizes, span = np.linalg.svd(long, full_matrices=False)
    span = span[: max(1, np.sum(sizes > _BENT * noise * np.sqrt(6 * sum(long.shape))))]
    length, error = _LENGTHS[best], errors[best]
    if coarse:  # truncation gives each neuron a second term, which must stay below the noise
        error = noise / 2**0.5
        length *= min(
            1, (_BELOW_NOISE * error / np.sqrt(errors[best] ** 2 - error**2 + 1e-30)) ** (1 / 3)
        )
    elif central and not smooth and (blurred := _across_kinks(bends, noise)) > _CROWDED * length:
        length, error, coarse = blurred, noise / 2**0.5, True
    # Of the many neurons of a wide block, some are always as faint as its noise.
    units, coarse = units * noisier, coarse or (central and len(units) >= CORRECTED)
    return Ladder(units, noise, smooth, central, length, error, span, cornered, factor, coarse)


def climb_ladder(run: Run, target: Target, known: Noise | None = None) -> Ladder:
    def compute() -> Ladder:
        domain, rng = target.domain, run.rng("ladder")
        centers, vectors = np.vsplit(domain.sample(rng, 2 * len(_RADII)), 2)
        amounts = np.concatenate([[0], _LENGTHS, -_LENGTHS])
        moves = amounts[:, None] * unit_rows(vectors)[:, None]
        points = domain.onto(_RADII[:, None] * centers)[:, None] + moves
        values = values_at(run, "ladder", target, points.reshape(-1, domain.dim))
        table = values.reshape(len(_RADII), len(amounts), -1)
        middle, ahead, behind = np.split(table, [1, 1 + len(_LENGTHS)], axis=1)
        return read_ladder(middle, ahead, behind, known, target.normed)

    return run.steps.remember("ladder" + "-again" * bool(known), Ladder, compute)
