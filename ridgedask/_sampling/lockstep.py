"""Searches that choose each query by the answers so far, run side by side as one stored job.

A search is a generator. It yields points, is sent their values, and returns a row of numbers.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ridgedask._linalg import Array
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import Run

Found = TypeVar("Found")
Search = Generator[Array, Array, Found]

# Searches share a task until a call of f has this many points, if that leaves so many tasks.
_POINTS_A_CALL, _FEWEST_TILES = 256, 4


@dataclass(frozen=True)
class Searches:
    start: Callable[[int], Search[Array]]  # the i-th of them
    count: int
    width: int  # of a row; shorter ones are filled up with zeros
    allowance: int  # the most queries that one of them makes
    usual_call: int  # points that it asks for at a time


def _in_step(searches: Sequence[Search[Array]], ask: Callable[[Array], Array], width: int) -> Array:
    """Their rows, each with its count of queries at the end."""
    rows = np.zeros((len(searches), width + 1))
    answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while answers:
        wanted = {}
        for i, answer in answers.items():
            try:
                wanted[i] = searches[i].send(answer)
                rows[i, -1] += len(wanted[i])
            except StopIteration as end:
                rows[i, : end.value.size] = end.value.ravel()
        if not wanted:
            break
        parts = list(wanted.values())
        values = ask(parts[0] if len(parts) == 1 else np.vstack(parts))
        answers = dict(zip(wanted, np.split(values, np.cumsum([*map(len, parts)])), strict=False))
    return rows


def run_searches(
    run: Run, name: str, searches: Searches, ask: Callable[[Array], Array], *inputs: Any
) -> tuple[Array, Array]:
    """(count, width) their rows, and (count,) their queries. The budget must allow for the most
    that they may make, and the books get what they did make."""
    count, width = searches.count, searches.width
    if not count:
        return np.empty((0, width)), np.empty(0)

    def kernel(rows: slice, _: slice) -> Array:
        return _in_step([searches.start(i) for i in range(rows.start, rows.stop)], ask, width)

    height = max(1, min(_POINTS_A_CALL // searches.usual_call, count // _FEWEST_TILES))
    shape, most, pace = (count, width + 1), count * searches.allowance, run.steps.pace
    job = Job(name, (searches.allowance, *inputs), shape, (height, width + 1), kernel, most)
    table = run.steps.fill(job).read()
    run.journal.book(name, int(table[:, -1].sum()), 0)
    run.steps.pace = pace  # which the allowance would flatter
    return table[:, :-1], table[:, -1]
