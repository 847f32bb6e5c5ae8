"""Spend a budget of runs on the workers. Each point is a call of f, a task and a file."""

import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ridgedask._errors import FailedRunError, KilledRunError, TargetError
from ridgedask._linalg import Array
from ridgedask._runtime.interruptions import await_abandoned_tasks
from ridgedask._runtime.run import Run
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._sampling import outages
from ridgedask._sampling.repeats import repeat
from ridgedask._sampling.single_runs import failure_record, outliving_workers, try_once
from ridgedask._store.metadata import Fields
from ridgedask._store.run_log import RunLog
from ridgedask._targets.target import Target


class _StreakError(Exception):
    """Stops the runs, to look at their failures."""


def _one_run(log: RunLog, target: Target, point: tuple[str, Array]) -> tuple[str, Fields]:
    """Its record, or nothing if it was interrupted."""
    key, x = point
    if stored := log.read(key):  # its worker was lost after the run
        return key, stored
    began = time.time()

    def call() -> Array:
        nonlocal began
        began = time.time()
        return target.first_values(x[None])[0]

    try:
        found = try_once(log, x, call)
    except KilledRunError:
        return key, {}
    if isinstance(found, FailedRunError):
        record = failure_record(x, found)
    else:
        record = {"x": x.tolist(), "y": found.tolist(), "error": None}
    log.write(key, record := record | {"began": began, "ended": time.time()})
    return key, record


def _failures(runs: dict[str, Fields]) -> list[str]:
    return [key for key, record in runs.items() if record["error"]]


@dataclass
class Campaign:
    """The runs of one call. A streak of failures is put to the test by a run that has worked. If
    that fails too, there is an outage. If not, it may have passed, so the streak is made again."""

    run: Run
    scheduler: Scheduler  # on which f runs
    target: Target
    log: RunLog
    _points: dict[str, Array] = field(default_factory=dict)
    _repeated: set[str] = field(default_factory=set)  # once they were in a streak
    _retried: set[str] = field(default_factory=set)  # at the user's wish
    _expected: set[str] = field(default_factory=set)  # whose failure would be no surprise

    def _gave_up(self, runs: dict[str, Fields], keys: list[str], what: str) -> TargetError:
        """These failures are forgotten, so that the same command serves once f is mended."""
        error = Counter(runs[key]["error"] for key in keys).most_common(1)[0][0]
        point = next(runs[key]["x"] for key in keys if runs[key]["error"] == error)
        self.log.forget(*keys)
        self.run.journal.book("runs", len(runs) - len(keys), 0)
        hint = " If f takes one point at a time, pass vectorized=False (--pointwise)."
        return TargetError(
            f"{len(keys):,} {what}, so no more were made. {error}\nThe point was x = {point}. Once "
            "f works, run this again: it makes those runs, and keeps the ones that worked. "
            "Narrower bounds need a new store."
            + hint
            * (self.target.vectorized and len(_failures(runs)) == len(runs))
        )

    def _review(self) -> dict[str, Fields]:
        """The runs that stand, while none is going."""
        runs = self.log.runs()
        unexpected = {key: record for key, record in runs.items() if key not in self._expected}
        if not (suspects := outages.suspect_failures(unexpected)):
            return runs
        if (control := next((r for r in runs.values() if not r["error"]), None)) is None:
            raise self._gave_up(runs, list(runs), f"of {len(runs):,} runs failed")
        try:
            repeat(self.run, self.target, control)
        except FailedRunError:
            keys = list({*suspects, *outages.last_failures(unexpected)})
            what = "runs failed in a row, and then one that had worked"
            raise self._gave_up(runs, keys, what) from None
        new = {key: record for key, record in runs.items() if key not in self._retried}
        lasting = outages.suspect_failures(new, outages.HOPELESS)
        if self._repeated.intersection(lasting):
            raise self._gave_up(runs, lasting, "runs failed in a row")
        self.log.forget_deaths()
        self._expected |= self._repeated.intersection(suspects)
        self.log.forget(*set(suspects) - self._repeated)
        self._repeated.update(suspects)
        return self.log.runs()

    def _make(self, runs: dict[str, Fields]) -> None:
        """Those that ``runs`` lacks, or as many as end before a streak."""
        alarm = outages.StreakAlarm(runs.values(), self.scheduler.capacity().slots)
        journal, ended = self.run.journal, set(runs)

        def see(result: tuple[str, Fields]) -> None:
            key, record = result
            ended.update([key] if record else [])
            journal.reach(len(ended))
            journal.book("runs", len(ended), 0)
            if record and key not in self._expected and alarm.is_set_off_by(record):
                raise _StreakError

        missing = [point for point in self._points.items() if point[0] not in runs]
        try:
            self.scheduler.map(partial(_one_run, self.log, self.target), missing, "runs", see)
        except _StreakError:
            await_abandoned_tasks(self.scheduler.client)

    def _complete(self) -> dict[str, Fields]:
        while len(runs := self._review()) < len(self._points):
            self._make(runs)
        return runs

    def take(self, points: Array, fewest: int, retry_failed: bool) -> tuple[Array, Array]:
        """x and y of the runs at ``points``, and of all that the store has beyond them. y is NaN
        where they failed, and ``fewest`` must work."""
        stored = self.log.runs()
        self._points = {str(i): x for i, x in enumerate(points)}
        self._points |= {key: np.array(record["x"]) for key, record in stored.items()}
        self._retried = set(_failures(stored) if retry_failed else ())
        self._expected = set(self._retried)
        self.log.forget(*self._retried, *outages.last_failures(stored))
        with self.run.stage("runs"):
            self.run.journal.advance(done=len(self.log.keys()), total=len(self._points))
            runs = outliving_workers(self.run, self.log, self._complete)
            self.run.journal.reach(len(runs))
            self.run.journal.book("runs", len(runs), 0)
            if len(runs) - len(failed := _failures(runs)) < min(fewest, len(runs)):
                raise self._gave_up(runs, failed, f"of {len(runs):,} runs failed")
        for key in failed:
            self.log.settle(key)
        blank = [np.nan] * max(len(record["y"] or ()) for record in runs.values())
        x = np.array([record["x"] for record in runs.values()])
        return x, np.array([record["y"] or blank for record in runs.values()])
