"""Tie a store to its function, by the function's values at a few fixed points."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from ridgedask._errors import StoreError, TargetError, TargetRaisedError
from ridgedask._linalg import Array, rms
from ridgedask._runtime.job import Pace
from ridgedask._runtime.run import Run
from ridgedask._sampling.steps import Probe
from ridgedask._targets.target import Target

# Several calls, which are timed too: the first may have to wake f up.
# The points are part of the store's format: other ones could not recognise f.
_CALLS, N_POINTS = 3, 9
# f is slow if a call takes this long, beyond the time to read a dense layer of d² weights.
_SLOW_SECONDS, _LAYER_SECONDS = 5e-4, 1e-8
# Two draws of the noise differ by √2 deviations; this leaves room for a poor estimate of it.
_DEVIATIONS = 10.0
# Another machine's BLAS rounds differently.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Fingerprint:
    values: Array


def _take(run: Run, query: Callable[[Array], Array], points: Array) -> Array:
    def timed() -> tuple[Array, float]:
        values, seconds = [], []
        for batch in np.array_split(points, _CALLS):
            start = perf_counter()
            values.append(query(batch))
            seconds.append(perf_counter() - start)
        return np.concatenate(values), min(seconds)

    values, seconds = run.scheduler.call(timed, "probe")
    slow = seconds > _SLOW_SECONDS + _LAYER_SECONDS * points.shape[1] ** 2
    run.steps.pace = Pace(
        slow or run.steps.pace.slow, max(seconds * _CALLS / N_POINTS, run.steps.pace.per_query)
    )
    return values


def reconsider_pace(run: Run, dim: int) -> None:
    """After a job, f also counts as slow by its cost for each point."""
    if run.steps.pace.per_query > (_SLOW_SECONDS + _LAYER_SECONDS * dim**2) / 10:
        run.steps.pace = replace(run.steps.pace, slow=True)


def _queries(target: Target) -> dict[str, Callable[[Array], Array]]:
    if target.gradient is None:
        return {"function": target.values}
    return {"function": target.values, "gradient": target.gradients}


def _points(run: Run, target: Target) -> Array:
    return target.domain.sample(run.rng("fingerprint"), N_POINTS)


def record(run: Run, target: Target, what: str) -> None:
    """Store the fingerprint of the "function" or of the "gradient", unless there is one."""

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

    run.steps.remember(f"{what}-fingerprint", Fingerprint, compute)


def check(run: Run, target: Target) -> None:
    """Refuse a store that was made with another function. Writes nothing."""
    probe, points = run.steps.recall("probe", Probe), _points(run, target)
    for what, query in _queries(target).items():
        if (stored := run.steps.recall(f"{what}-fingerprint", Fingerprint)) is None:
            continue
        values = _take(run, query, points)
        if probe is not None:
            noise = probe.noise if what == "function" else probe.gradient_noise or 0.0
        else:
            noise = float(rms(values - _take(run, query, points)))
        difference = float(rms(values - stored.values))
        if difference > max(_DEVIATIONS * noise, _ROUNDING * float(rms(stored.values))):
            raise StoreError(
                f"{run.store.path} was made with another {what}, and was left untouched: at "
                f"{N_POINTS} stored points it now differs by {difference:.3g} (RMS), where its "
                f"noise is {noise:.3g}. Choose another store."
            )
