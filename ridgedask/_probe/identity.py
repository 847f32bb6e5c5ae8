"""Tie a store to its function, by its values at a few fixed points and at the verdict's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

import numpy as np

from ridgedask._errors import OtherFunctionError, StoreError, TargetError, TargetRaisedError
from ridgedask._linalg import Array, rms
from ridgedask._probe.ladder import Ladder
from ridgedask._runtime.job import Pace, slow_call
from ridgedask._runtime.run import Run
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target

# Several calls, which are timed too: the first may have to wake f up.
# The points are part of the store's format: other ones could not recognise f.
_CALLS, N_POINTS = 3, 9
# Two draws of the noise differ by √2 deviations; this leaves room for a poor estimate of it.
_DEVIATIONS = 10.0
# Another machine's BLAS rounds differently.
_ROUNDING = 1e-12
# Far beyond any stored value in its unit, and its square is still finite.
_HUGE = 1e150


@dataclass(frozen=True)
class Fingerprint:
    values: Array


def _take(run: Run, query: Callable[..., Array], points: Array) -> Array:
    def timed() -> tuple[Array, float]:
        values, seconds = [], []
        for batch in np.array_split(points, _CALLS):
            start = perf_counter()
            values.append(query(batch))
            seconds.append(perf_counter() - start)
        width = max(batch.shape[1] for batch in values)
        for i, batch in enumerate(np.array_split(points, _CALLS)):
            if values[i].shape[1] < width:  # a failure, which shows only now
                values[i] = query(batch, width)
        return np.concatenate(values), min(seconds)

    values, seconds = run.scheduler.call(timed, "probe")
    slow = seconds > slow_call(points.shape[1], values.shape[1])
    run.steps.pace = Pace(
        slow or run.steps.pace.slow, max(seconds * _CALLS / N_POINTS, run.steps.pace.per_query)
    )
    return values


def _queries(target: Target) -> dict[str, Callable[..., Array]]:
    if target.gradient is None:
        return {"function": target.first_values}
    return {"function": target.first_values, "gradient": target.gradients}


def _points(run: Run, target: Target) -> Array:
    return target.domain.sample(run.rng("fingerprint"), N_POINTS)


def record(run: Run, target: Target, what: str) -> Array:
    """Store the fingerprint of the "function" or of the "gradient", unless there is one.

    Returns its values, (n, p).
    """

    def compute() -> Fingerprint:
        run.limits.require_queries(N_POINTS)
        try:
            values = _take(run, _queries(target)[what], _points(run, target))
        except TargetRaisedError as error:
            hint = (
                f"This was its first call. Is dim = {target.domain.dim} right? If it takes one "
                "point at a time, pass vectorized=False (--pointwise)."
            )
            raise TargetError(f"{error}\n{hint}") from error.__cause__
        is_f = what == "function"
        run.journal.book(f"{what}-fingerprint", N_POINTS * is_f, N_POINTS * (not is_f))
        return Fingerprint(values)

    fingerprint = run.steps.remember(f"{what}-fingerprint", Fingerprint, compute)
    return fingerprint.values.reshape(N_POINTS, -1)


def _compare(run: Run, before: Array, values: Array, ask: Callable[[], Array]) -> None:
    """Keep another function from replacing a finished result. One that slips through here is
    still judged on its own values."""
    known = run.steps.recall("ladder", Ladder) or run.steps.recall("probe", Probe)
    difference, noise = float(rms(values - before)), known.noise if known else 0.0
    if difference <= max(_DEVIATIONS * noise, _ROUNDING * float(rms(before))):
        return
    if difference > _DEVIATIONS * float(rms(values - ask())):  # f may be noisier out here
        raise OtherFunctionError(
            f"{run.store.path} was made with another function, and keeps its result: at the "
            f"verdict's points f now differs by {difference / (float(rms(before)) or 1):.1e} of "
            "its size (RMS), which its noise does not explain. Choose another store."
        )


def check(run: Run, target: Target, size_for: Callable[[Run, Array], float]) -> None:
    """Refuse a store that was made with another function, now or at the verdict. Writes nothing.

    ``size_for`` gives, from f's fingerprint, the unit in which the store holds f's noise.
    """
    run.limits.recognition = N_POINTS * len(_queries(target))
    if run.steps.has("function-fingerprint"):
        run.limits.require_resumable()
    if run.journal.has_result:
        run.steps.compare = partial(_compare, run)
    probe, points = run.steps.recall("probe", Probe), _points(run, target)
    ladder, size = run.steps.recall("ladder", Ladder), 1.0
    for what in _queries(target):
        if (stored := run.steps.recall(f"{what}-fingerprint", Fingerprint)) is None:
            continue
        query = _queries(replace(target, size=size))[what]
        values, before = _take(run, query, points), stored.values.reshape(N_POINTS, -1)
        if values.shape != before.shape:
            raise StoreError(
                f"{run.store.path} was made with another {what}, and was left untouched: it had "
                f"{before.shape[1]} outputs, and now has {values.shape[1]}. Choose another store."
            )
        unit = 1.0
        if what == "function":  # its fingerprint alone is stored undivided
            unit = size = size_for(run, before)
        with np.errstate(over="ignore"):
            values, before = np.clip(values / unit, -_HUGE, _HUGE), before / unit
        if ladder is not None:
            values, before, noise = values / ladder.units, before / ladder.units, ladder.noise
        elif probe is not None:
            noise = probe.noise if what == "function" else probe.gradient_noise or 0.0
        elif np.array_equal(values, before):
            continue
        else:
            noise = float(rms(values - _take(run, query, points) / unit))
            if np.array_equal(before, before.astype("f4")):  # which rounds otherwise elsewhere
                noise = max(noise, float(np.finfo("f4").eps * rms(before)))
        difference = float(rms(values - before))
        if difference > max(_DEVIATIONS * noise, _ROUNDING * float(rms(before))):
            raise StoreError(
                f"{run.store.path} was made with another {what}, and was left untouched: at "
                f"{N_POINTS} stored points it now differs by {difference * size:.3g} (RMS), where "
                f"its noise is {noise * size:.3g}. Choose another store."
            )
