"""`identify` with an f that fails at some points.

Differences need f at points that are given, so a failed point is replaced by two others a hair's
breadth away, from which its value follows to about rounding. Where those fail too, f fails in a
whole region. Then the domain is cut back until it avoids that region, and the run starts again.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import TypeVar

import numpy as np

from ridgedask._errors import FailedRunError, TargetError
from ridgedask._linalg import Array
from ridgedask._runtime.run import Run
from ridgedask._sampling.single_runs import try_once
from ridgedask._store.run_log import RunLog, key_of
from ridgedask._targets.domain import Ball, Box, Domain
from ridgedask._targets.target import Function, Target

AnyTarget = TypeVar("AnyTarget", bound=Target)

# In the domain's norm. Along each, the neighbours are at these many multiples.
_HAIRS, _MULTIPLES = (1e-8, 1e-6), 8
_BISECTIONS = 7
# A cut keeps this share of the way to the last point that worked, and no axis may lose more than
# the second share of its length.
_MARGIN, _MOST_LOST = 0.97, 0.75
_MOST_CUTS, _SCOUTS = 40, 128


class FailingRegionError(TargetError):
    """Its arguments are f's error, and a point in the region."""


@dataclass(frozen=True)
class Skipping(Target):
    log: RunLog = field(kw_only=True)

    def _blame(self, function: Function, z: Array) -> str:
        return "The point was recorded."

    def _key(self, name: str, z: Array) -> str:
        return f"{name[0]}{key_of(self.domain.to_user(z))}"

    def _alone(self, function: Function, name: str, z: Array, width: int | None) -> Array | str:
        """The values at one point, or what went wrong. A point never fails twice."""
        if known := self.log.read(key := self._key(name, z)):
            return str(known["error"])
        x = self.domain.to_user(z)
        values, error = try_once(
            self.log, x, partial(Target._batch, self, function, name, z[None], width)
        )
        if values is None:
            self.log.write(key, {"x": x.tolist(), "error": error, "spare": 0})
        return str(error) if values is None else values[0]

    def _from_neighbours(self, function: Function, name: str, z: Array, width: int | None) -> Array:
        inward = np.cos(np.arange(1, len(z) + 1.0))
        inward = 0.1 * inward / self.domain.norm(inward) - z
        record, found = self.log.read(self._key(name, z)), {}
        for count, (hair, multiple) in enumerate(product(_HAIRS, range(1, _MULTIPLES + 1)), 1):
            value = self._alone(function, name, z + hair * multiple * inward, width)
            if not isinstance(value, str):
                found[hair * multiple] = value
            if len(found) == 2:
                self.log.write(self._key(name, z), record | {"spare": count})
                (s, near), (t, far) = found.items()
                return near + (near - far) * s / (t - s)
        self.log.write(self._key(name, z), record | {"spare": count})
        raise FailingRegionError(record["error"], z)

    def _together(
        self, function: Function, name: str, z: Array, width: int | None
    ) -> list[Array | str]:
        """A call that raises or crashes does not say at which point, so each is tried alone."""
        with self.log.begun(key_of(z)) as crashed:
            try:
                if len(z) > 1 and not crashed:
                    table = self._shaped(self._call(function, name, z), name, z, width)
                    return [
                        row if np.isfinite(row).all() else self._noted(name, p, row)
                        for p, row in zip(z, table, strict=True)
                    ]
            except FailedRunError:
                pass
            return [self._alone(function, name, point, width) for point in z]

    def _noted(self, name: str, z: Array, row: Array) -> str:
        error = f"{name} returned {row[~np.isfinite(row)][0]}."
        self.log.write(
            self._key(name, z), {"x": self.domain.to_user(z).tolist(), "error": error, "spare": 0}
        )
        return error

    def _batch(self, function: Function, name: str, z: Array, width: int | None) -> Array:
        known = self.log.keys()
        fresh = [i for i in range(len(z)) if not (known and self._key(name, z[i]) in known)]
        rows = dict(zip(fresh, self._together(function, name, z[fresh], width), strict=True))
        for i in range(len(z)):
            if isinstance(rows.get(i, ""), str):
                rows[i] = self._from_neighbours(function, name, z[i], width)
        return np.array([rows[i] for i in range(len(z))])


class _Cutter:
    """Runs in one task, and counts its queries."""

    def __init__(self, target: Skipping) -> None:
        self.target, self.queries = target, 0

    def works(self, z: Array) -> bool:
        self.queries += 1
        try:
            self.target.first_values(z[None])
        except FailingRegionError:
            return False
        return True

    def cut(self, z: Array) -> Domain | None:
        """Along the one axis that leads out of the region, or else toward the centre."""
        domain, axes = self.target.domain, np.argsort(-np.abs(z))[:_MOST_CUTS]
        moves = (np.arange(len(z)) == j for j in axes if isinstance(domain, Box))
        moved = next((m for m in (*moves, np.ones(len(z), bool)) if self.works(z * ~m)), None)
        if moved is None:
            return None
        good, bad = 0.0, 1.0
        for _ in range(_BISECTIONS):
            share = (good + bad) / 2
            good, bad = (share, bad) if self.works(np.where(moved, share * z, z)) else (good, share)
        reach = _MARGIN * good * domain.norm(z * moved)
        if not isinstance(domain, Box):
            return Ball(domain.center, domain.scale * reach)
        ends = (
            domain.to_user(np.where(moved & (side * z > 0), side * reach, side)) for side in (-1, 1)
        )
        return Box.between(*ends)

    def clear_of(
        self, z: Array, whole: Domain, rng: np.random.Generator
    ) -> tuple[Domain | None, int]:
        for _ in range(_MOST_CUTS):
            if (domain := self.cut(z)) is None or (
                domain.scale < (1 - _MOST_LOST) * whole.scale
            ).any():
                break
            self.target = replace(self.target, domain=domain)
            scouts = domain.sample(rng, _SCOUTS)
            scouts[::2] = domain.extreme(scouts[::2] / np.linalg.norm(scouts[::2], axis=1)[:, None])
            if (
                failing := next((point for point in scouts if not self.works(point)), None)
            ) is None:
                return domain, self.queries
            z = failing
        return None, self.queries


@dataclass(frozen=True)
class _Cut:
    ends: Array  # (2, d) of a box, or of a ball's axes
    count: int


def as_cut(run: Run, target: AnyTarget) -> AnyTarget:
    """With the domain that the store's samples lie in."""
    if (cut := run.steps.recall("domain", _Cut)) is None:
        return target
    box = Box.between(*cut.ends)
    return replace(
        target, domain=box if isinstance(target.domain, Box) else Ball(box.center, box.scale)
    )


def cut_back(run: Run, target: Skipping, whole: Domain, error: FailingRegionError) -> Skipping:
    """Forgets all that the run has sampled so far."""
    message, z = error.args
    earlier = run.steps.recall("domain", _Cut)
    count, rng = 1 + (earlier.count if earlier else 0), run.rng("cut")
    with run.stage("probe"):
        domain, queries = run.scheduler.call(
            lambda: _Cutter(target).clear_of(z, whole, rng), "probe"
        )
        run.journal.book(f"cut{count}", queries, 0)
    if domain is None or count > _MOST_CUTS:
        target.log.clear()  # so that the same command serves once f is mended
        raise TargetError(
            f"f fails in too much of the domain to be identified. {message}\nThe point was x = "
            f"{target.domain.to_user(z).tolist()}. Mend f, choose a domain in which it works, or "
            "use `approximate`, which needs no point in particular."
        ) from None
    ends = (
        (domain.lower, domain.upper) if isinstance(domain, Box) else (-domain.scale, domain.scale)
    )
    run.steps.start_afresh()
    run.steps.remember("domain", _Cut, lambda: _Cut(np.array(ends), count))
    return as_cut(run, target)


def remark(n_failed: int, domain: Domain, whole: Domain, names: list[str]) -> str:
    """For the verdict."""
    text = f"f failed at {n_failed:,} points, which were replaced." if n_failed else ""
    if np.array_equal(domain.scale, whole.scale):
        return text
    where = f"the ball of radius {domain.scale[0]:.4g}"
    if isinstance(domain, Box):
        cut = np.flatnonzero(domain.scale != whole.scale)
        where = ", ".join(
            f"{domain.lower[j]:.4g} ≤ {names[j]} ≤ {domain.upper[j]:.4g}" for j in cut
        )
    return f"{text} It fails in a whole region, so all this holds only within {where}.".strip()
