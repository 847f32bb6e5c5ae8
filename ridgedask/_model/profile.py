"""A ridge's profile g: a spline through measurements, or an arc of a known activation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from ridgedask._errors import StoreError
from ridgedask._linalg import Array
from ridgedask._model.activations import ACTIVATIONS


@dataclass(frozen=True)
class Arc:
    """gain·σ(scale·t + shift), measured on [lower, upper] and exact beyond it too."""

    activation: str  # σ, a name in ACTIVATIONS
    gain: float
    scale: float
    shift: float
    lower: float
    upper: float

    def __call__(self, t: ArrayLike, nu: int = 0) -> Array:
        """The values for nu = 0 and the slopes for nu = 1, as a BSpline gives them."""
        curve = ACTIVATIONS[self.activation][nu]
        values = curve(self.scale * np.atleast_1d(np.asarray(t, dtype=float)) + self.shift)
        return (self.gain * self.scale**nu * values).reshape(np.shape(t))


Profile: TypeAlias = BSpline | Arc


def support(profile: Profile) -> tuple[float, float]:
    """The range of t on which a profile was measured."""
    if isinstance(profile, Arc):
        return float(profile.lower), float(profile.upper)
    return float(profile.t[profile.k]), float(profile.t[-profile.k - 1])


def evaluate(profile: Profile, t: Array) -> Array:
    """g(t). A spline is continued by its tangents: its end pieces run wild outside its range."""
    if isinstance(profile, Arc):
        return profile(t)
    lowest, highest = support(profile)
    inside = t.clip(lowest, highest)
    values = profile(inside)
    beyond = inside != t
    if beyond.any():
        values[beyond] += profile(inside[beyond], nu=1) * (t - inside)[beyond]
    return values


def substitute(profile: Profile, factor: float, shift: float, gain: float = 1.0) -> Profile:
    """``gain`` times the curve, as a function of s = factor·t + shift."""
    if isinstance(profile, Arc):
        lower, upper = sorted(factor * end + shift for end in support(profile))
        scale = profile.scale / factor
        moved = {"scale": scale, "shift": profile.shift - scale * shift}
        return replace(profile, gain=gain * profile.gain, lower=lower, upper=upper, **moved)  # type: ignore[arg-type]
    step = 1 if factor > 0 else -1
    n = len(profile.t) - profile.k - 1
    knots, coefficients = (factor * profile.t + shift)[::step], profile.c[:n][::step]
    return BSpline.construct_fast(knots.copy(), gain * coefficients, profile.k)


@dataclass(frozen=True)
class Splines:
    """All the profiles of a layer as one function of their arguments (n, m)."""

    splines: tuple[Profile, ...]
    order: int = 0  # of the derivative that stands for the profile

    def __call__(self, t: Array, nu: int) -> Array:
        rows = zip(self.splines, t.T, strict=True)
        return np.array([g(row.clip(*support(g)), self.order + nu) for g, row in rows]).T

    def profile(self, i: int, gain: float, scale: float, shift: float, reach: float) -> Profile:
        return substitute(self.splines[i], 1 / scale, -shift / scale, gain)


def activation_of(profiles: Sequence[Profile]) -> str | None:
    """The activation of which all these profiles are arcs; None for splines."""
    return profiles[0].activation if profiles and isinstance(profiles[0], Arc) else None


def arc_table(arcs: Sequence[Profile]) -> Array:
    """(5, m): the gains, scales, shifts, lower ends and upper ends of these arcs."""
    return np.array([(g.gain, g.scale, g.shift, g.lower, g.upper) for g in arcs], dtype=float).T


def profiles_to_fields(profiles: Sequence[Profile]) -> dict[str, Any]:
    """Plain arrays for a store. Splines' knots and coefficients stand end to end."""
    if activation := activation_of(profiles):
        return {"activation": activation, "arcs": arc_table(profiles)}
    splines: Sequence[BSpline] = profiles
    sizes = [len(g.t) - g.k - 1 for g in splines]
    coefficients = [g.c[:n] for g, n in zip(splines, sizes, strict=True)]
    return {
        "degrees": np.array([g.k for g in splines], dtype=float),
        "sizes": np.array(sizes, dtype=float),
        "knots": np.concatenate([[], *(g.t for g in splines)]),
        "coefficients": np.concatenate([[], *coefficients]),
    }


def profiles_from_fields(fields: dict[str, Any]) -> tuple[Profile, ...]:
    if activation := fields.get("activation"):
        if activation not in ACTIVATIONS:
            raise StoreError(
                f"The stored model has the activation {activation!r}, which this release does not "
                "know. Open the store with the release that wrote it."
            )
        return tuple(Arc(activation, *row) for row in fields["arcs"].T.tolist())
    degrees, sizes = fields["degrees"].astype(int), fields["sizes"].astype(int)
    knots = np.split(fields["knots"], np.cumsum(sizes + degrees + 1))
    coefficients = np.split(fields["coefficients"], np.cumsum(sizes))
    return tuple(map(BSpline, knots, coefficients, degrees))
