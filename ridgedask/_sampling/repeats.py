"""Repeat a stored run of `approximate`, to see that f works and is still the same function."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import cycle, islice

import numpy as np

from ridgedask._errors import FailedRunError, StoreError, TargetError
from ridgedask._linalg import Array, rms
from ridgedask._runtime.run import Run
from ridgedask._store.metadata import Fields
from ridgedask._targets.target import Target

# Calls that may fail meanwhile, since some simulators do so at random.
_TRIES = 5
# Another machine rounds differently: by these shares of a value in double and in single precision,
# and by the last of how much the output varies, which no surrogate could see.
_DOUBLE, _SINGLE, _UNSEEN = 1e-12, 1e-6, 1e-7
# Repeats agree far better with each other if the stored value is this many deviations away.
_FAR = 15.0
# A few draws of noise may agree by chance, and many more of an output with few values, such as a
# count. So a refusal takes this many, unless two agree in more digits than a ratio of counts has.
_REPEATS, _REPEATS_WITH_TIES, _LARGEST_COUNT = 4, 12, 10**6


def repeat(run: Run, target: Target, record: Fields) -> Array:
    """Outside the budget. Raises FailedRunError unless the run works as it did."""
    again = partial(target.first_values, np.array([record["x"]]), len(record["y"]))
    return run.scheduler.call(again, "repeat")[0]


def _repeats(run: Run, target: Target, records: list[Fields]) -> Iterator[tuple[Fields, Array]]:
    """Of the first of these runs that works again."""
    for record in islice(cycle(records), _TRIES):
        try:
            values = repeat(run, target, record)
            break
        except FailedRunError as failure:
            error = failure
    else:
        raise TargetError(
            f"f now fails where it has worked for {run.store.path}, which was left untouched. "
            f"{error}\nOnce f works, run this again. Another function needs another store."
        ) from error
    yield record, values
    for _ in range(_TRIES * _REPEATS_WITH_TIES):
        try:
            yield record, repeat(run, target, record)
        except FailedRunError:
            continue


def _has_many_digits(value: float) -> bool:
    return float(Fraction(value).limit_denominator(_LARGEST_COUNT)) != value


def recognise(run: Run, target: Target, records: list[Fields]) -> None:
    """Refuse an f that did not make these runs, which worked. Writes nothing."""
    table, counts = np.array([r["y"] for r in records]), Counter(tuple(r["y"]) for r in records)
    # A value that many runs share, such as a clipped one, says least about f.
    shuffled = (records[i] for i in run.rng("repeat", len(records)).permutation(len(records)))
    candidates = sorted(shuffled, key=lambda record: counts[tuple(record["y"])])
    spread, size = np.ptp(table, axis=0), np.abs(table).max(axis=0)
    with np.errstate(over="ignore"):
        single = (table == table.astype("f4")).all(axis=0)
    ties = (np.diff(np.sort(table, axis=0), axis=0) == 0).any(axis=0)
    repeats = []
    for record, values in _repeats(run, target, candidates):
        repeats.append(values)
        stored = np.array(record["y"])
        rounding = np.where(single, _SINGLE, _DOUBLE) * np.abs(stored) + _UNSEEN * spread
        if not (differs := np.abs(values - stored) > rounding).any():
            return
        if len(repeats) == 1:
            continue
        exact = differs & (np.ptp(repeats, axis=0) <= rounding)
        if any(map(_has_many_digits, values[exact & ~ties].tolist())):
            break
        misses = (repeats - stored) / np.where(spread, spread, np.where(size, size, 1))
        if rms(misses.mean(axis=0)) <= _FAR * rms(misses.std(axis=0, ddof=1)):
            return
        if len(repeats) >= (_REPEATS_WITH_TIES if ties[differs].all() else _REPEATS):
            break
    j = int(np.argmax(np.abs(values - stored) - rounding))
    raise StoreError(
        f"{run.store.path} was made with another function, and was left untouched: at x = "
        f"{record['x']}, output {j} was {stored[j]:.10g}, and is now "
        f"{' and '.join(f'{values[j]:.10g}' for values in repeats[:2])}. Choose another store."
    )
