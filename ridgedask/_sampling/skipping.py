"""`identify` with an f that fails at some points.

Differences need f at points that are given, so a failed point is replaced by two others a hair's
breadth away, from which its value follows to about rounding. Where those fail too, f fails in a
whole region. Then the domain is cut back until it avoids that region, and the run starts again.

A failure stays open until f has worked after it, so that none is left of an outage.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.ndimage import binary_opening

from ridgedask._errors import FailedRunError, TargetError
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.run import Run
from ridgedask._sampling.outages import last_failures
from ridgedask._sampling.single_runs import SUSPECT, failure_record, try_once
from ridgedask._store.run_log import RunLog, key_of
from ridgedask._targets.domain import Ball, Box, Domain
from ridgedask._targets.target import Function, Target

AnyTarget = TypeVar("AnyTarget", bound=Target)

# In the domain's norm. Along each, the neighbours are at these many multiples.
_HAIRS, _MULTIPLES = (1e-8, 1e-6), 8
# So many failures in a row may be an outage.
_STREAK = 4
_BISECTIONS = 7
# A cut keeps this share of the way to the last point that worked, and no axis may lose more than
# the second share of its length.
_MARGIN, _MOST_LOST = 0.97, 0.75
_MOST_CUTS, _SCOUTS = 40, 128
_HOPELESS = "has stopped working, or fails in too much of the domain to be identified"


class _Asked(NamedTuple):
    name: str  # of f or of the gradient
    width: int | None  # of its values, if that is known


class FailingRegionError(TargetError):
    """Its arguments are the error, a point x in the region, and what was `_Asked` there."""

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True)
class Skipping(Target):
    log: RunLog = field(kw_only=True)

    def forget_open_failures(self) -> None:
        self.log.forget(*last_failures(self.log.records()))

    def _blame(self, function: Function, z: Array) -> str:
        return "The point was recorded."

    def _key(self, name: str, z: Array) -> str:
        return f"{name[0]}{key_of(self.domain.to_user(z))}"

    def _noted(self, name: str, z: Array, error: FailedRunError) -> None:
        record = failure_record(self.domain.to_user(z), error)
        self.log.write(self._key(name, z), record | {"spare": 0})

    def _alone(
        self, function: Function, name: str, z: Array, width: int | None, **deaths: int
    ) -> Array | None:
        """The values at one point. One that is known to fail is not asked."""
        if self.log.read(self._key(name, z)):
            return None
        call = partial(Target._batch, self, function, name, z[None], width)
        found = try_once(self.log, self.domain.to_user(z), call, **deaths)
        if isinstance(found, FailedRunError):
            self._noted(name, z, found)
            return None
        return found[0]

    def _inward(self, z: Array) -> Array:
        aside = np.cos(np.arange(1, len(z) + 1.0))
        return 0.1 * aside / self.domain.norm(aside) - z

    def works(self, z: Array, asked: _Asked, beside: bool = False) -> bool:
        """There or at its neighbours. ``beside`` tries only a new point among those."""
        function = self.gradient if asked.name != "f" and self.gradient else self.function
        if beside:
            point = z + 1.5 * _HAIRS[0] * self._inward(z)
            return self._alone(function, asked.name, point, asked.width, deaths=1) is not None
        try:
            self._batch(function, asked.name, z[None], asked.width)
        except FailingRegionError:
            return False
        return True

    def _from_neighbours(self, function: Function, name: str, z: Array, width: int | None) -> Array:
        key, found, failed = self._key(name, z), {}, []
        for step in np.outer(_HAIRS, range(1, _MULTIPLES + 1)).flat:
            point = z + step * self._inward(z)
            if (value := self._alone(function, name, point, width, deaths=1)) is None:
                failed.append(self._key(name, point))
            else:
                found[step], width = value, len(value)
            if len(found) == 2:
                break
        record = self.log.read(key)
        if len(found) < 2:
            raise FailingRegionError(
                record.get("error", f"{name} failed."), self.domain.to_user(z), _Asked(name, width)
            )
        if len(failed) + 1 >= _STREAK and "began" in record:
            self.log.forget(key)
            if (value := self._alone(function, name, z, width)) is not None:  # an outage has passed
                self.log.forget(*failed)
                return value
        for neighbour in failed:
            self.log.settle(neighbour)
        self.log.settle(key, spare=len(failed) + 2)
        (s, near), (t, far) = found.items()
        return near + (near - far) * s / (t - s)

    def _together(
        self, function: Function, name: str, z: Array, width: int | None
    ) -> dict[int, Array]:
        """The rows that one call gives. If it raises or crashes, it does not say at which point."""

        def call() -> Array:
            return self._shaped(self._call(function, name, z), name, z, width)

        if len(z) < 2 or len(self.log.deaths(z)) >= SUSPECT:
            return {}
        if isinstance(table := try_once(self.log, z, call), FailedRunError):
            return {}
        failed = ~np.isfinite(table).all(axis=1)
        # Those in a streak are asked again, since it may be an outage.
        for i in np.flatnonzero(failed & ~binary_opening(failed, np.ones(_STREAK))):
            bad = table[i][~np.isfinite(table[i])][0]
            self._noted(name, z[i], FailedRunError(f"{name} returned {bad}."))
        return {int(i): table[i] for i in np.flatnonzero(~failed)}

    def _batch(self, function: Function, name: str, z: Array, width: int | None) -> Array:
        known = self.log.keys()
        fresh = [i for i in range(len(z)) if not (known and self._key(name, z[i]) in known)]
        answered = self._together(function, name, z[fresh], width) if self.vectorized else {}
        rows = {fresh[i]: row for i, row in answered.items()}
        for i in range(len(z)):
            if i not in rows:
                row = self._alone(function, name, z[i], width)
                rows[i] = self._from_neighbours(function, name, z[i], width) if row is None else row
        if len(widths := set(map(len, rows.values()))) > 1:  # the short ones have failed
            return self._batch(function, name, z, max(widths))
        return np.array([rows[i] for i in range(len(z))])

    def first_values(self, z: Array, width: int | None = None) -> Array:
        return self._batch(self.function, "f", z, width)


class _Cutter:
    """Runs in one task, and counts its queries."""

    def __init__(self, target: Skipping, asked: _Asked) -> None:
        self.target, self.asked, self.queries = target, asked, 0

    def works(self, z: Array) -> bool:
        self.queries += 1
        return self.target.works(z, self.asked)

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
            domain = self.cut(z)
            if domain is None or (domain.scale < (1 - _MOST_LOST) * whole.scale).any():
                break
            self.target = replace(self.target, domain=domain)
            scouts = domain.sample(rng, _SCOUTS)
            scouts[::2] = domain.extreme(unit_rows(scouts[::2]))
            failing = next((point for point in scouts if not self.works(point)), None)
            if failing is None:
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
    message, x, asked = error.args
    z = (x - target.domain.center) / target.domain.scale
    earlier = run.steps.recall("domain", _Cut)
    count, rng = 1 + (earlier.count if earlier else 0), run.rng("cut")
    with run.stage("probe"):
        domain, queries = run.scheduler.call(
            lambda: _Cutter(target, asked).clear_of(z, whole, rng), "probe"
        )
        run.journal.book(f"cut{count}", queries, 0)
        passed = run.scheduler.call(partial(target.works, z, asked, beside=True), "probe")
    if passed or domain is None or count > _MOST_CUTS:
        target.forget_open_failures()  # so that the same command serves once f works
        what = "failed for a while" if passed else _HOPELESS
        raise TargetError(
            f"f {what}. {message}\nThe point was x = {x.tolist()}. Once f "
            "works, run this again. Or choose a domain in which it does, or use `approximate`, "
            "which needs no point in particular."
        ) from None
    for key in target.log.records():
        target.log.settle(key)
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
