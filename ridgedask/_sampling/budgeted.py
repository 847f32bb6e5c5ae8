"""Spend a budget of runs on the workers. Each point is a call of f, a task and a file."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask._errors import TargetError
from ridgedask._linalg import Array
from ridgedask._runtime.run import Run
from ridgedask._sampling.single_runs import outliving_workers, try_once
from ridgedask._store.metadata import Fields
from ridgedask._store.run_log import RunLog
from ridgedask._targets.target import Target

# Once so many runs have ended, this share of failures stops the rest.
_FIRST_LOOK, _HOPELESS = 20, 0.95


@dataclass(frozen=True)
class Runs:
    x: Array  # (n, d)
    y: Array  # (n, p), NaN where f failed
    errors: list[str]  # of the failures

    @property
    def failed(self) -> Array:
        return np.isnan(self.y[:, 0])


class _HopelessError(Exception):
    pass


def _one_run(log: RunLog, target: Target, numbered: tuple[int, Array]) -> Fields:
    number, x = numbered
    if stored := log.read(str(number)):  # its worker was lost after the run
        return stored
    values, error = try_once(log, x, lambda: target.first_values(x[None])[0])
    record = {"x": x.tolist(), "y": None if values is None else values.tolist(), "error": error}
    log.write(str(number), record)
    return record


def _gave_up(log: RunLog, vectorized: bool) -> TargetError:
    """The failures are forgotten, so that the same command serves once f is mended."""
    records = log.records()
    failed = {key: record for key, record in records.items() if record["error"]}
    error = Counter(record["error"] for record in failed.values()).most_common(1)[0][0]
    point = next(record["x"] for record in failed.values() if record["error"] == error)
    for key in failed:
        log.forget(key)
    hint = " If f takes one point at a time, pass vectorized=False (--pointwise)." * vectorized
    return TargetError(
        f"{len(failed):,} of {len(records):,} runs failed, so no more were made. {error}\n"
        f"The point was x = {point}. Mend f and run this again: the runs that worked stay in the "
        f"store. Narrower bounds need a new one.{hint}"
    )


def take_runs(run: Run, target: Target, points: Array, fewest: int) -> Runs:
    """At ``points``, and all that the store has beyond them. ``fewest`` of them must work."""
    log = RunLog(run.store.live / "runs")
    tally: Counter[bool] = Counter()

    def check(record: Fields) -> None:
        tally[bool(record["error"])] += 1
        run.journal.advance(done=1)
        run.journal.book("runs", tally.total(), 0)
        if tally.total() >= _FIRST_LOOK and tally[True] >= _HOPELESS * tally.total():
            raise _HopelessError

    def make_missing() -> None:
        records = log.records()
        tally.clear()
        tally.update(bool(record["error"]) for record in records.values())
        if missing := [(i, x) for i, x in enumerate(points) if str(i) not in records]:
            run.scheduler.map(partial(_one_run, log, target), missing, "runs", check)

    with run.stage("runs"):
        stored = {int(key) for key in log.records()}
        run.journal.advance(done=len(stored), total=len(stored | set(range(len(points)))))
        try:
            outliving_workers(log, make_missing)
        except _HopelessError:
            raise _gave_up(log, target.vectorized) from None
        ordered = log.in_order()
        run.journal.book("runs", len(ordered), 0)
    widths = Counter(len(record["y"]) for record in ordered if not record["error"])
    if widths.total() < min(fewest, len(ordered)):
        raise _gave_up(log, target.vectorized)
    if len(widths) > 1:
        raise TargetError(
            f"f returned {' and '.join(map(str, sorted(widths)))} outputs for a point. The number "
            "of its outputs must be the same in every call."
        )
    y = np.array([record["y"] or [np.nan] * max(widths) for record in ordered])
    errors = [record["error"] for record in ordered if record["error"]]
    return Runs(np.array([record["x"] for record in ordered]), y, errors)
