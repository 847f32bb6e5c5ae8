"""Scatter independent rank-1 searches over the workers, and gather them by clustering.

Searches go in rounds. The first starts next to every direction, if the strategy knows how. Later
ones start in the part of the space that the directions found so far do not span, which ends the
coupon collecting of FVD §9.2.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask._decomposition.rank_one import amplify_leading, ascend
from ridgedask._decomposition.strategy import Ends, Starts, Strategy
from ridgedask._linalg import Array
from ridgedask._runtime.job import Job
from ridgedask._runtime.resident import Place
from ridgedask._runtime.run import Run, blas_threads_for, random_stream
from ridgedask._store.blocks import Blocks

# A step passes over all of Y for however few searches, so the slowest are left to later rounds.
_STEPS, _STEPS_WHEN_STUCK = 40, 200
_AMPLIFYING_STEPS = 100  # as in FVD §9.1
# Rounds in a row without a new direction before the search gives up. Each doubles its starts.
_FRUITLESS_ROUNDS, _FEWEST_STARTS = 4, 8
# Enough for fast matrix products, and a small share of a round to lose to a kill.
LARGEST_BATCH = 256


def batch_length(n_starts: int, slots: int, place: Place = "whole") -> int:
    """Equal batches, as few as keep every worker busy: each passes over the basis for itself.
    Where it is in parts, one batch gives all workers a task."""
    slots = math.ceil(math.sqrt(slots)) if place == "parts" else slots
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
    given: Blocks | None = None  # starts

    def _random_starts(self, opened: Any, indices: range) -> tuple[Array, Array]:
        """Vectors from random matrices of the unexplored space, and the projections spent."""
        streams = (random_stream(self.seed, "start", self.number, index) for index in indices)
        start, steps = self.strategy.random_elements(streams), np.zeros(len(indices))
        if self.gamma is not None:
            start, steps = amplify_leading(
                opened, start, self.gamma, _AMPLIFYING_STEPS, self.tolerance
            )
        return self.strategy.vectors_near(opened, start), steps

    def __call__(self, rows: slice, _: slice) -> Array:
        opened, indices = self.strategy.open(), range(rows.start, rows.stop)
        unexplored, length = self.strategy.unexplored, self.strategy.length
        if self.given is not None:
            vectors, spent = self.given.read(rows), np.zeros(len(indices))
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


def _search(
    run: Run, name: str, inputs: tuple[Any, ...], kernel: _Round, n_starts: int, given: Array | None
) -> Ends:
    strategy, space = kernel.strategy, kernel.strategy.space
    done = run.steps.whole(name, *inputs)
    if done is not None and done.shape == (n_starts, strategy.length + 3 + space.rank):
        return Ends.from_table(done.read(), strategy.length)
    batch = batch_length(n_starts, run.scheduler.capacity().slots, space.resident.place)
    starts = None if given is None else run.steps.put(f"{name}-starts", given, batch)
    kernel = replace(kernel, strategy=(strategy := strategy.for_tasks(run)), given=starts)
    tile = (batch, strategy.length + 3 + space.rank)
    job = Job(name, inputs, (n_starts, tile[1]), tile, kernel)
    return Ends.from_table(run.steps.fill(job, tile, strategy.needs).read(), strategy.length)


@dataclass(frozen=True)
class _Found:
    """The leaders' vectors, and the record of all the searches."""

    vectors: Array
    scores: Array
    clusters: Array
    rounds: Array
    threshold: float
    projections: int


def _rounds(run: Run, name: str, fresh: Strategy, starts: Starts, tolerance: float) -> _Found:
    first = fresh.first_starts(run, name) if starts == Starts() else None
    space, m, radius = fresh.space, fresh.space.rank, max(20 * tolerance, 1e-4)
    # The sine of the angle between a⊗a and the space is about the space's own error.
    threshold = math.sqrt(1 - np.clip(5 * fresh.error, 1e-3, 0.7) ** 2)
    ends, rounds = Ends.from_table(np.empty((0, fresh.length + 3 + m)), fresh.length), np.empty(0)
    leaders, fruitless, strategy = np.empty(0, dtype=int), 0, fresh
    for number in range(10 * m):
        given = None if number else first
        n_starts = max(fresh.n_starts(m - len(leaders)), _FEWEST_STARTS << fruitless)
        if given is not None:
            n_starts = len(given)
        elif starts.kind == "random":
            n_starts = max(m, _FEWEST_STARTS) << fruitless
        elif len(leaders):
            strategy = fresh.away_from(ends[leaders], fruitless > 0, strategy)
        kernel = _Round(strategy, run.seed, number, tolerance, starts.gamma, fruitless > 0)
        inputs = (space.tag, fresh.error, tolerance, starts, leaders, given)
        ends = ends.joined(_search(run, f"{name}-search{number}", inputs, kernel, n_starts, given))
        rounds = np.append(rounds, np.full(n_starts, number))

        known, good = len(leaders), np.flatnonzero((ends.scores >= threshold) & ends.converged)
        leaders = strategy.gather(ends, good, radius, leaders)[:m]
        fruitless = 0 if len(leaders) > known else fruitless + 1
        if len(leaders) == m or fruitless == _FRUITLESS_ROUNDS:
            break
    members, labels = fresh.labels(ends, good, radius, leaders), np.full(len(rounds), -1.0)
    labels[good] = np.where(members < m, members, -1)
    spent = int(ends.projections.sum())
    return _Found(ends.vectors[leaders], ends.scores, labels, rounds, threshold, spent)


def find_directions(run: Run, strategy: Strategy, starts: Starts, tolerance: float = 1e-4) -> Array:
    """(≤ m, length): as many as the space has dimensions, unless no new ones turn up."""
    name, inputs = strategy.space.label, (strategy.space.tag, strategy.error, tolerance, starts)
    with run.stage("search"), blas_threads_for(2.0 * strategy.space.rank**3):
        compute = partial(_rounds, run, name, strategy, starts, tolerance)
        record = vars(run.steps.remember(f"{name}-found", _Found, compute, *inputs)).copy()
        vectors = record.pop("vectors")
        run.outcome.publish("searches", record)
    return strategy.restore(vectors)


def polish_directions(run: Run, strategy: Strategy, vectors: Array, tolerance: float) -> Array:
    """The same searches, taken further."""
    space, kernel = strategy.space, _Round(strategy, run.seed, 0, tolerance, None, False)
    inputs = (space.tag, vectors, tolerance)
    return _search(run, f"{space.name}-polish", inputs, kernel, len(vectors), vectors).vectors
