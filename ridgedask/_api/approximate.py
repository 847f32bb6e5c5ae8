"""`approximate`: the best model of any f that a fixed number of runs allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from ridgedask._api.result import Result
from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._methods.fit import fit_stages, survey_rows
from ridgedask._methods.fit.request import SEARCH_ROWS, FitRequest
from ridgedask._methods.fit.survey import N_FOLDS
from ridgedask._report.progress import progress_bars
from ridgedask._runtime.journal import Observer
from ridgedask._runtime.run import Run, open_run
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._runtime.steps import digest
from ridgedask._sampling.budgeted import Campaign
from ridgedask._sampling.repeats import recognise
from ridgedask._sampling.rows import Rows
from ridgedask._sampling.single_runs import failure_fields
from ridgedask._settings import Resources, checked_names
from ridgedask._store.run_log import RunLog
from ridgedask._store.snapshot import Snapshot
from ridgedask._study import Study, named_as
from ridgedask._targets.loaders import functions_of
from ridgedask._targets.target import Function, Target


@dataclass(frozen=True)
class _Table:
    digest: str


def _scheduler_of_runs(run: Run, target: Target, resources: Resources) -> Scheduler:
    """Runs that share a file or a buffer would get each other's values, and nothing would show it.
    So only a server is asked from several threads, unless the user says otherwise."""
    if resources.client is None and resources.threads is None and "model" not in target.source:
        return Scheduler(replace(resources, threads=1))
    return run.scheduler


def _worked(
    campaign: Campaign, study: Study, made: dict[int, Array], retry_failed: bool
) -> tuple[Array, Array]:
    """Publishes the given runs and then the new ones. Returns x and y of those that worked."""
    run, given = campaign.run, study.runs
    known = given[0] if given else np.empty((0, study.dim))
    points = study.design.points(run.rng("design"), study.budget, known, made)
    fewest = max(1, N_FOLDS - int(np.isfinite(given[1]).all(axis=1).sum())) if given else N_FOLDS
    x, y = campaign.take(points, fewest, retry_failed) if len(points) or not given else given
    widths = {"output_names has": study.output_names, "the given runs have": given and given[1][0]}
    for what, row in widths.items():
        if row is not None and len(row) != y.shape[1]:
            run.journal.note(output_names=None)
            raise UsageError(f"f has {y.shape[1]:,} outputs, and {what} {len(row):,}.")
    if given and len(points):
        x, y = np.vstack([given[0], x]), np.vstack([given[1], y])
        # The store's own runs may be among them, and would then be tested on their twins.
        once = np.sort(np.unique(np.nan_to_num(np.hstack([x, y])), axis=0, return_index=True)[1])
        x, y = x[once], y[once]
    bad = np.any(~np.isfinite(y), axis=1)
    errors = [record["error"] for record in campaign.log.runs().values() if record["error"]]
    run.outcome.publish("runs", {"x": x, "y": np.where(bad[:, None], 0, y), "failed": 1.0 * bad})
    run.outcome.publish("failures", failure_fields(x[bad], errors, int(bad.sum())))
    return x[~bad], y[~bad]


def execute(
    target: Target,
    study: Study,
    resources: Resources,
    store: str | PathLike[str] | None,
    *,
    observer: Observer | None = None,
    input_names: list[str] | None = None,
    notes: dict[str, Any] | None = None,
) -> Result:
    """Run or resume. ``notes`` are plain values for the status, such as the dashboard's link."""
    notes = (notes or {}) | ({"input_names": input_names} if input_names else {})
    notes |= {"output_names": study.output_names} if study.output_names else {}
    with open_run(store, study.to_json(), resources, observer) as run:
        log, target = RunLog(run.store.live / "runs"), run.asking(target)
        stored = log.runs()
        made = {int(key): np.array(record["x"]) for key, record in stored.items()}
        if worked := [record for record in stored.values() if not record["error"]]:
            recognise(run, target, worked)
        run.journal.note(**notes)
        with run.working():
            campaign = Campaign(run, _scheduler_of_runs(run, target, resources), target, log)
            x, y = _worked(campaign, study, made, resources.retries_failures)
            if run.steps.recall("table", _Table) != (table := _Table(digest(x, y))):
                run.steps.start_afresh(keeping="runs")
                run.steps.remember("table", _Table, lambda: table)
            request = FitRequest(
                Rows.of(x, y), None, "estimate", True, SEARCH_ROWS, input_names, study.seed, True
            )
            request = replace(request, design=replace(study.design, alone=study.runs is None))
            fit_stages(run, request, survey_rows(run, request))
        return Result(Snapshot.read(run.store.path, run.outcome.records))


def approximate(
    f: Function | str,
    dim: int,
    budget: int,
    bounds: Any = None,
    log: Sequence[int | str] = (),
    integer: Sequence[int | str] = (),
    vectorized: bool = True,
    input_names: Sequence[str] | None = None,
    store: str | PathLike[str] | None = None,
    client: Any = None,
    seed: int = 0,
    *,
    distributions: Any = None,
    correlation: Any = None,
    runs: Any = None,
    output_names: Sequence[str] | None = None,
    output: str | int | None = None,
    retry_failed: bool = False,
    threads: int | None = None,
    progress: bool = False,
) -> Result:
    """A surrogate of f, which need not be a sum of ridges, from at most ``budget`` runs.

    A run that raises, gives no usable value or keeps killing its worker is recorded as failed. One
    that is interrupted, or fails in an outage, is made again.

    Parameters
    ----------
    f : (n, dim) array -> (n,), or (n, p) for several outputs. Or a target by its name, as for
        `identify`. It gets one point to a call, so that a failure costs no other run.
    dim : the number of inputs.
    budget : of runs, with those that fail and those that the store already has.
    bounds : the box (lower, upper).
    log : positions or names of inputs that are log-uniform within their bounds.
    integer : likewise, of those that take whole numbers, with both bounds among them.
    vectorized : False if f takes a point as (dim,).
    input_names : ``dim`` names for reports and data frames.
    store : folder that keeps every run as it ends. A larger budget goes on from there, once a
        repeated run has shown that f is the same. None for a temporary one, kept after an error.
    client : a ``distributed.Client``. None runs on threads in this process.
    seed : of the design and of the fit.
    distributions : in place of ``bounds``, a frozen distribution of ``scipy.stats`` for each input:
        a list, or a dict by the inputs' names.
    correlation : (dim, dim), of the inputs' normal scores.
    runs : (x, y) of runs that exist already, with NaN where they failed. They are outside the
        budget, and the new ones fill their gaps.
    output_names : one for each output.
    output : which output of an ONNX model or a UM-Bridge server with several.
    retry_failed : make the runs again that the store has as failed.
    threads : without a client, how many threads call f. By default one, since f may not be
        thread-safe; for a UM-Bridge server, one for each core.
    progress : show a progress bar for each stage on standard error.
    """
    keys = list(distributions) if isinstance(distributions, Mapping) else None
    inputs = {"bounds": bounds, "distributions": distributions, "correlation": correlation}
    Study.checked(dim, budget, seed, keys, **inputs)  # a model may take long to load
    loaded, input_names = functions_of(f, None, dim, output, own := input_names)
    input_names = named_as(keys, input_names) if own is None else input_names
    inputs |= {"log": log, "integer": integer, "runs": runs, "output_names": output_names}
    study = Study.checked(dim, budget, seed, input_names, **inputs)
    names = None if input_names is None else checked_names(input_names, study.dim)
    resources = Resources.checked(client, threads, None, None, None)
    resources = replace(resources, retries_failures=bool(retry_failed))
    target = loaded.on(study.domain, vectorized)
    with progress_bars(progress) as observer:
        return execute(target, study, resources, store, observer=observer, input_names=names)
