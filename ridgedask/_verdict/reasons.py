"""The verdict in words. A reason says what was seen, and names a cause only if a test shows it."""

from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import Array, rms
from ridgedask._linalg.formats import is_half
from ridgedask._probe.facts import LEAST_NOISE, Facts
from ridgedask._probe.lines import Shape

# A model that misses f by less than this share of its nonlinear part is all but right.
_CLOSE = 1e-3
# Curvature that varies by less than this share over the domain is that of a parabola.
PARABOLIC = 1e-3
QUANTISED = (
    "f moves in many small jumps, as it does if its activations are quantised to int8 or the like, "
    "and that precision hides its neurons. If it can compute in floating point, let it."
)
FLAT = "No curvature: along the lines tried, f is constant or linear to within its noise."


def without_ridges(facts: Facts, ending: str, chords: Array, misfit: float) -> str:
    """``ending`` is what ended the method. ``chords`` (4, n, p) hold f at evenly spaced points
    across the domain, which an affine model misses by ``misfit``."""
    observed, noise = np.concatenate(chords), max(facts.noise, LEAST_NOISE * facts.size)
    n, n_values = len(observed), len(np.unique(observed, axis=0))
    second, third = (rms(np.diff(chords, order, axis=0)) for order in (2, 3))
    if facts.shape is Shape.STEPPED or (facts.shape is Shape.FLAT and 1 < n_values < n / 100):
        return (
            "Not a sum of ridges: f is constant between jumps, as a decision tree or a class label "
            f"is, and takes {n_values:,} values at {n:,} points. If it gives a network's labels, "
            "give its probabilities or logits instead."
        )
    if second > 100 * noise and third < PARABOLIC * second + 10 * noise:
        return (
            "Directions not unique: along the lines tried f is quadratic, and many sums of ridges "
            "give the same quadratic. A larger domain may show more of the profiles."
        )
    if ending == FLAT and misfit > 100 * noise:
        ending += (
            f" But at a few of {n:,} fresh points it is not. "
            'Kinks in a small part of the domain need method="kinks" (--method kinks).'
        )
    return " ".join([ending, *precision_as_obstacle(facts)])


def _saturation(share: float) -> str:
    return f"f's probabilities are saturated in {share:.1%} of the domain"


def saturated_everywhere(share: float) -> str:
    return f"{_saturation(share)}, and too few fresh points are left to test the model."


def precision_as_obstacle(facts: Facts) -> list[str]:
    if not is_half(facts.precision):
        return []
    return [
        f"f rounds as coarsely as {facts.precision} or a quantised model does, by "
        f"{facts.noise / facts.size:.0e} of its size, and that precision limits what can be seen. "
        "If f can compute in float32, let it."
    ]


@dataclass(frozen=True)
class Seen:
    """Sizes are shares of f's nonlinear part."""

    misses: Array  # at each fresh point
    uniform: Array  # which of those are uniform, and not saturated
    noise: float
    errors: Array
    loose: Array  # which of the errors are too large
    quadratic: Array  # and which of the profiles are parabolas
    facts: Facts

    @property
    def misfit(self) -> float:
        return float(rms(self.misses[self.uniform]))

    def passed(self, saturated: float) -> str:
        return (
            f"Fresh queries agree with the model to {self.misfit:.1e} of f's nonlinear part, and "
            f"no vector is estimated to be off by more than {self.errors.max():.1e}. A neuron that "
            "is dead, or never switches within the domain, cannot be seen: it is part of the "
            "affine term."
        ) + f" {_saturation(saturated)}, and so are the model's." * bool(saturated)

    def unexplained(self, everywhere: bool) -> str:
        where = f"by {self.misfit:.1e}"
        if not everywhere or np.median(self.misses[self.uniform]) < self.misfit / 10:
            where = f"at a few of {len(self.misses):,} points, by up to {self.misses.max():.1e}"
        seen = (
            f"on fresh queries the model misses f {where} of its nonlinear part, where the noise "
            f"is {self.noise:.1e} of it."
        )
        if is_half(self.facts.precision):  # which may well be all that is wrong
            obstacle = precision_as_obstacle(self.facts) * (not self.loose.any())
            return " ".join([f"The fit stops above the noise: {seen}", *obstacle])
        if self.loose.any() or self.misfit > _CLOSE:
            return f"Not a sum of these ridges: {seen}"
        return (
            f"The directions are estimated to be good to {self.errors.max():.1e}, but the fit "
            f"stops above the noise: {seen} So f is not shown to be a sum of these ridges alone."
        )

    def not_pinned_down(self) -> str:
        seen = (
            f"{self.loose.sum():,} of {len(self.errors):,} ridges are not pinned down: their "
            f"errors are estimated at up to {self.errors.max():.1e}, with a misfit of "
            f"{self.misfit:.1e} and noise of {self.noise:.1e} of f's nonlinear part."
        )
        if (count := np.sum(self.loose & self.quadratic)) > 1:
            seen += f" {count:,} of them are quadratic, and such directions are not unique."
        elif not self.loose.all():
            seen += f" The median estimate is {np.median(self.errors):.1e}."
        return " ".join([seen, *precision_as_obstacle(self.facts)])
