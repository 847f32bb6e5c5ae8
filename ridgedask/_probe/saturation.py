"""Find out how fine f's probabilities are, and a part of the domain where they do not saturate."""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._errors import SaturatedError
from ridgedask._linalg import Array
from ridgedask._runtime.run import Run
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.link import Link
from ridgedask._targets.target import Target

N_SCOUTS = 128
_CALM = 10.0  # a clearing's centre has this many times less blur than it may have elsewhere
_SHRINKING, _MOST_SHRINKS, _BISECTIONS = 0.6, 20, 12
_SATURATED = (
    "f's probabilities are too near 0 or 1 to show their logits in any part of the domain that was "
    "tried. Choose a domain in which f is less certain, or give its logits."
)


@dataclass(frozen=True)
class Clearing:
    """A part of the domain, of the same shape."""

    center: Array
    factor: float
    blur: float  # the most that was seen in it

    def of(self, target: Target) -> Target:
        if self.factor == 1:
            return target
        return replace(target, domain=target.domain.part(self.center, self.factor))

    def with_even_noise(self, target: Target) -> Target:
        """For a method that takes all values to have the same noise."""
        assert target.link is not None
        return replace(self.of(target), link=target.link.with_even_noise(self.blur))

    def smaller(self) -> "Clearing":
        return replace(self, factor=_SHRINKING * self.factor)


def _winners(logits: Array) -> Array:
    return logits.argmax(axis=1) if logits.shape[1] > 1 else logits[:, 0] > 0


def toward_ties(
    run: Run, name: str, target: Target, points: Array, logits: Array, limit: float
) -> tuple[Array, Array]:
    """Points with a blur below ``limit``, and f there, between those of different classes."""
    winners, found = _winners(logits), [(points[:0], logits[:0])]
    commonest = np.bincount(winners).argmax()
    ours, others = np.flatnonzero(winners == commonest), np.flatnonzero(winners != commonest)
    count = max(len(ours), len(others)) if len(others) else 0
    near, far = points[np.resize(ours, count)], points[np.resize(others, count)]
    for step in range(_BISECTIONS):
        if not len(middle := (near + far) / 2):
            break
        values = table_at(run, f"{name}-{step}", target, middle)
        clear, same = target.blur(values) < limit, (_winners(values) == commonest)[:, None]
        found.append((middle[clear], values[clear]))
        near, far = np.where(same, middle, near)[~clear], np.where(same, far, middle)[~clear]
    places, values = map(np.vstack, zip(*found, strict=True))
    return places, values


def with_link(run: Run, target: Target, name: str) -> tuple[Target, Clearing]:
    """f's logits. The clearing is the whole domain if it can be."""
    domain, raw = target.domain, replace(target, size=1.0)
    scouts = domain.sample(run.rng("scouts"), N_SCOUTS)
    scouts[0] = 0
    with run.stage("probe"):
        values = table_at(run, "scouts", raw, scouts)
        target = replace(raw, link=(link := Link.of(name, values)))
        if (blurs := target.blur(link.logits(values))).max() < link.limit:
            return target, Clearing(scouts[0], 1.0, float(blurs.max()))
        center, calm = scouts[0], link.limit / _CALM
        if blurs[0] > calm:
            logits = table_at(run, "scouts-inner", target, inner := 0.8 * scouts)
            ties = toward_ties(run, "scouts-ties", target, inner, logits, calm)
            places, blurs = np.vstack([inner, ties[0]]), target.blur(np.vstack([logits, ties[1]]))
            if blurs.min() > link.limit:
                raise SaturatedError(_SATURATED)
            center = places[blurs.argmin()]
        clearing = Clearing(center, 1 - float(domain.norm(center)), 1.0)
        for step in range(_MOST_SHRINKS):
            clearing = clearing.smaller()
            values = table_at(run, f"scouts-{step}", clearing.of(target), scouts[: N_SCOUTS // 2])
            if (blur := float(target.blur(values).max())) < link.limit:
                return target, replace(clearing, blur=blur)
    raise SaturatedError(_SATURATED)
