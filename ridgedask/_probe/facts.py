"""The one record of what f is like. Every choice and every reason is worded from it."""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._probe.ladder import Ladder, climb_ladder
from ridgedask._probe.lines import Shape, survey_lines
from ridgedask._probe.noise import measure_noise
from ridgedask._runtime.run import Run
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target

# Rounding errors vary over the domain, so noise is never taken to be less than this share of f.
LEAST_NOISE = 1e-13
_MISSED = 4.0  # the ratio of two measurements of noise that is no chance


@dataclass(frozen=True)
class Facts:
    """Sizes are those of one output, in the target's units."""

    shape: Shape
    noise: float
    size: float  # the RMS of f
    precision: str
    probe: Probe | None  # the sizes of the derivatives, wherever f is smoothly curved
    ladder: Ladder | None  # the best differences, if f has several outputs
    paid: tuple[Array, Array] | None = None  # uniform points and the values there, for any fit

    @property
    def noisy(self) -> bool:
        return self.noise > LEAST_NOISE * self.size

    @property
    def smooth_probe(self) -> Probe | None:
        """Kinks would pass for a short length scale, and draw all samples to the centre."""
        return None if self.ladder is not None and self.ladder.kinked else self.probe

    @property
    def step(self) -> float:
        """The length of a step for a first derivative."""
        if self.ladder is not None:
            return self.ladder.length
        assert self.probe is not None
        return self.probe.gradient_step(central=True).length


def mixed(run: Run, target: Target) -> Target:
    """With one output, a random mix of f's if it has several."""
    if target.n_outputs == 1:
        return target
    return replace(target, mix=unit_rows(run.rng("mix").standard_normal(target.n_outputs)))


def measure(run: Run, target: Target, given: Array) -> tuple[Target, Facts]:
    """With the target in units in which its outputs are alike. ``given`` are some values as f
    returned them."""
    with run.stage("probe"):
        ladder = climb_ladder(run, plain := target) if target.n_outputs > 1 else None
        target = replace(target, units=None if ladder is None else ladder.units)
        noise = measure_noise(run, target, given)
        # The shortest steps that move f are too long to show the rounding of half precision, and
        # too short if only a part of f is rounded.
        if ladder is not None and noise.precision != "float64" and not noise.stepped:
            missed = noise.is_coarse or noise.level > _MISSED * ladder.noise
            ladder = climb_ladder(run, plain, noise) if missed else ladder
        shape, probe = Shape.STEPPED, None
        if not noise.stepped:
            shape, probe = survey_lines(run, mixed(run, target), noise.level)
    if ladder is not None and ladder.smooth:  # all outputs together show more than their mix
        shape = Shape.SMOOTH
    elif ladder is not None and len(ladder.span) and shape is Shape.FLAT:
        shape = Shape.UNCLEAR
    run.steps.pace = run.steps.pace.reconsidered(target.domain.dim, target.n_outputs)
    size = float(np.hypot(noise.size, 1e-300))
    return target, Facts(shape, noise.level, size, noise.precision, probe, ladder)
