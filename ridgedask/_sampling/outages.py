"""Tell an outage, such as of a licence server or a disk, from failures that are the points' own."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from scipy.special import betaln

from ridgedask._store.metadata import Fields
from ridgedask._store.run_log import full_width, with_width

# The chance that any streak in a study of independent failures passes for an outage.
_FALSE_ALARM = 1e-3
# So many failures in a row are too many while no run has worked, and there is no rate. If they are
# unlikely, they are an outage even though an old run works again, as it would from a cache.
HOPELESS = 20


class _Streak(NamedTuple):
    length: int
    since: float  # when the run before it began, which worked
    until: float  # when the run after it ended


def is_unlikely(streak: int, worked: int, failed: int) -> bool:
    """Whether so many failures in a row are far above the rate of the other runs. With a uniform
    prior on the rate, their chance is B(failed + 1 + streak, worked + 1) / B(failed + 1, …)."""
    if streak <= 0 or not worked:
        return streak >= HOPELESS
    chance = betaln(failed + 1 + streak, worked + 1) - betaln(failed + 1, worked + 1)
    return bool(chance < math.log(_FALSE_ALARM / (worked + failed + 1)))


def _streaks(runs: dict[str, Fields]) -> Iterator[_Streak]:
    """Of open failures, in the order in which the runs began. Quick failures would crowd together
    in the order in which they end."""
    ordered = sorted((r for r in runs.values() if "began" in r), key=lambda r: r["began"])
    successes = [i for i, record in enumerate(ordered) if record["y"]]
    for before, after in pairwise([-1, *successes, len(ordered)]):
        if after > before + 1:
            since = ordered[before]["began"] if before >= 0 else -math.inf
            until = ordered[after]["ended"] if after < len(ordered) else math.inf
            yield _Streak(after - before - 1, since, until)


def _during(streak: _Streak, runs: dict[str, Fields]) -> list[str]:
    """Its failures, and those of runs that were going beside them."""
    failures = ((key, r) for key, r in runs.items() if "began" in r and not r["y"])
    return [key for key, r in failures if r["ended"] > streak.since and r["began"] < streak.until]


def suspect_failures(runs: dict[str, Fields], shortest: int = 1) -> list[str]:
    """The keys of those in an unlikely streak."""
    worked = sum(not record["error"] for record in runs.values())
    return [
        key
        for streak in _streaks(runs)
        if streak.length >= shortest
        and is_unlikely(streak.length, worked, len(runs) - worked - streak.length)
        for key in _during(streak, runs)
    ]


def last_failures(runs: dict[str, Fields]) -> list[str]:
    """Of a study that was cut short: those after which f never worked, as an outage may have been
    beginning. A time-out stays, or a run that blocks its server would come first for ever."""
    since = max((r.get("began", 0) for r in runs.values() if r["y"]), default=0)
    keys = _during(_Streak(0, since, math.inf), runs)
    return [key for key in keys if not runs[key].get("timed_out")]


class StreakAlarm:
    """Sees the runs as they end. ``slots`` of them are going at a time, and may yet work."""

    def __init__(self, earlier: Iterable[Fields], slots: int) -> None:
        self._widths: Counter[int] = Counter()
        self._slots, self._ended, self._streak = slots, 0, 0
        for record in earlier:
            self._count(record)

    def _count(self, record: Fields) -> None:
        self._ended += 1
        if not record["error"]:
            self._widths[len(record["y"])] += 1

    def is_set_off_by(self, record: Fields) -> bool:
        self._count(record)
        width = full_width(self._widths)
        self._streak = self._streak + 1 if with_width(record, width)["error"] else 0
        worked = self._widths.get(width, 0)
        failed = self._ended - worked - self._streak
        return is_unlikely(self._streak - self._slots + 1, worked, failed)
