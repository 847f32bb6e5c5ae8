"""Scatter independent rank-1 searches over the workers, and gather them by clustering.

Searches go in rounds. The first starts next to every direction, if the strategy knows how. Later
ones start in the part of the space that the directions found so far do not span, which ends the
coupon collecting of FVD §9.2.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask._decomposition.rank_one import amplify_leading, ascend
from ridgedask._decomposition.strategy import Ends, Starts, Strategy
from ridgedask._linalg import Array
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run, random_stream
from ridgedask._store.records import Fields

# A step reads all of Y for however few searches, so the slowest are left to later rounds.
_STEPS, _STEPS_WHEN_STUCK = 40, 200
_AMPLIFYING_STEPS = 100  # as in FVD §9.1
# Rounds in a row without a new direction before the search gives up. Each doubles its starts.
_FRUITLESS_ROUNDS, _FEWEST_STARTS = 4, 8
LARGEST_BATCH = 512


def batch_length(n_starts: int, slots: int) -> int:
    """Equal batches, as few as keep every worker busy: each batch reads Y for itself."""
    return math.ceil(n_starts / (slots * math.ceil(n_starts / (slots * LARGEST_BATCH))))


@dataclass(frozen=True)
class _Round:
    """The kernel of a round."""

    strategy: Strategy
    seed: int
    number: int
    tolerance: float
    gamma: float | None
    stuck: bool  # the last round found nothing new
    given: Array | None  # starts

    def _random_starts(self, opened: Any, indices: range) -> tuple[Array, Array]:
        """Vectors from random matrices of the unexplored space, and the projections spent."""
        streams = (random_stream(self.seed, "start", self.number, index) for index in indices)
        start = self.strategy.space.random_coefficients(*streams)
        if (unexplored := self.strategy.unexplored) is not None:
            start = unexplored @ (unexplored.T @ start)
        steps = np.zeros(len(indices))
        if self.gamma is not None:
            start, steps = amplify_leading(
                opened, start, self.gamma, _AMPLIFYING_STEPS, self.tolerance
            )
        return self.strategy.vectors_near(opened, start), steps

    def __call__(self, rows: slice, _: slice) -> Array:
        opened, indices = self.strategy.open(), range(rows.start, rows.stop)
        unexplored, length = self.strategy.unexplored, self.strategy.length
        if self.given is not None:
            vectors, spent = self.given[rows], np.zeros(len(indices))
        else:
            held = self.strategy.space.matrices_held
            groups = (indices[i : i + held] for i in range(0, len(indices), held))
            starts = [self._random_starts(opened, group) for group in groups]
            vectors, spent = map(np.concatenate, zip(*starts, strict=True))
            if self.gamma is None:
                vectors, spent = self.strategy.approach(opened, vectors)
        if self.stuck and unexplored is not None:  # a small space gives few starts
            streams = [random_stream(self.seed, "push", self.number, index) for index in indices]
            pushes = [rng.uniform(0, 2) * rng.standard_normal(length) for rng in streams]
            vectors = vectors + np.array(pushes) / math.sqrt(length)
        end = ascend(opened, vectors, _STEPS_WHEN_STUCK if self.stuck else _STEPS, self.tolerance)
        scores, spent = np.linalg.norm(end.coefficients, axis=1), spent + end.projections
        return Ends(end.vectors, scores, spent, end.converged, end.coefficients).table()


def _rounds(
    run: Run, name: str, fresh: Strategy, starts: Starts, tolerance: float, first: Array | None
) -> tuple[Array, Fields]:
    """The leaders' vectors, best score first, and the record of all the searches."""
    space, m = fresh.space, fresh.space.rank
    # The sine of the angle between a⊗a and the space is about the space's own error.
    threshold = math.sqrt(1 - np.clip(5 * fresh.error, 1e-3, 0.7) ** 2)
    width = fresh.length + 3 + m
    ends, rounds = Ends.from_table(np.empty((0, width)), fresh.length), np.empty(0)
    leaders, labels, fruitless = np.empty(0, dtype=int), np.empty(0), 0
    strategy = fresh
    for number in range(10 * m):
        given = None if number else first
        n_starts = max(fresh.n_starts(m - len(leaders)), _FEWEST_STARTS << fruitless)
        if given is not None:
            n_starts = len(given)
        elif starts.kind == "random":
            n_starts = max(m, _FEWEST_STARTS) << fruitless
        elif len(leaders):
            strategy = fresh.away_from(ends[leaders], fruitless > 0, strategy)
        kernel = _Round(strategy, run.seed, number, tolerance, starts.gamma, fruitless > 0, given)
        tile = (batch_length(n_starts, run.scheduler.capacity().slots), width)
        inputs = (space.tag, fresh.error, tolerance, starts, leaders, given)
        job = Job(f"{name}{number}", inputs, (n_starts, width), tile, kernel)
        table = np.vstack([ends.table(), run.steps.fill(job, chunks=tile).read()])
        ends = Ends.from_table(table, fresh.length)
        rounds = np.append(rounds, np.full(n_starts, number))

        known, good = len(leaders), np.flatnonzero((ends.scores >= threshold) & ends.converged)
        radius = max(20 * tolerance, 1e-4)
        best, members = strategy.gather(ends[good], radius, np.searchsorted(good, leaders))
        leaders, labels = good[best[:m]], np.full(len(table), -1.0)
        labels[good] = np.where(members < m, members, -1)
        fruitless = 0 if len(leaders) > known else fruitless + 1
        if len(leaders) == m or fruitless == _FRUITLESS_ROUNDS:
            break
    record = {"scores": ends.scores.copy(), "clusters": labels, "rounds": rounds}
    totals = {"threshold": threshold, "projections": int(ends.projections.sum())}
    return ends.vectors[leaders], record | totals


def find_directions(run: Run, strategy: Strategy, starts: Starts, tolerance: float = 1e-4) -> Array:
    """(≤ m, length): as many as the space has dimensions, unless no new ones turn up."""
    name = strategy.space.label
    with run.stage("search"):
        first = strategy.first_starts(run, name) if starts == Starts() else None
        vectors, record = _rounds(run, f"{name}-search", strategy, starts, tolerance, first)
        run.outcome.publish("searches", record)
    return strategy.restore(vectors)


def scout_directions(run: Run, strategy: Strategy, tolerance: float) -> Array | None:
    """Starts for `find_directions`, from searches that stop early. The slowest search of a round
    holds up all of it, and this way only one round waits for the last digits."""
    name = f"{strategy.space.label}-scouts"
    vectors = _rounds(run, name, strategy, Starts(), tolerance, None)[0]
    return vectors if len(vectors) else None


def polish_directions(run: Run, strategy: Strategy, vectors: Array, tolerance: float) -> Array:
    """The same searches, taken further."""
    space, n = strategy.space, len(vectors)
    tile = (batch_length(n, run.scheduler.capacity().slots), strategy.length + 3 + space.rank)
    kernel = _Round(strategy, run.seed, 0, tolerance, None, False, vectors)
    job = Job(f"{space.name}-polish", (space.tag, vectors, tolerance), (n, tile[1]), tile, kernel)
    with run.stage("search"):
        return Ends.from_table(run.steps.fill(job, chunks=tile).read(), strategy.length).vectors
