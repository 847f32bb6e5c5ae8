"""`identify`: from a function that can be queried to a model and a verdict."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from ridgedask._api.recovery import Recovery, recover
from ridgedask._api.result import Result
from ridgedask._api.scaling import size_for
from ridgedask._errors import DamagedChunkError
from ridgedask._methods.attempts import check_settings
from ridgedask._model.verdict import Verdict
from ridgedask._probe import identity
from ridgedask._report.progress import progress_bars
from ridgedask._runtime.journal import Observer
from ridgedask._runtime.run import Run, open_run
from ridgedask._sampling import skipping
from ridgedask._sampling.format1 import samples_as_format_1
from ridgedask._sampling.single_runs import failure_fields, outliving_workers
from ridgedask._settings import Resources, Settings, checked_names, default_names, skips_failures
from ridgedask._store.run_log import RunLog
from ridgedask._store.snapshot import Snapshot
from ridgedask._store.store import CHOSEN
from ridgedask._targets.domain import Domain
from ridgedask._targets.loaders import functions_of
from ridgedask._targets.target import Function, Target
from ridgedask._targets.torch_module import is_module

# A chunk that is damaged while the run goes on is sampled again, this many times at the most.
_REPAIRS = 2


def _repairing(run: Run, target: Target, settings: Settings) -> Recovery:
    for _ in range(_REPAIRS):
        with suppress(DamagedChunkError):
            return recover(run, target, settings)
        run.journal.replay()
    return recover(run, target, settings)


def _skipping(run: Run, target: skipping.Skipping, settings: Settings) -> Recovery:
    while True:
        try:
            return outliving_workers(run, target.log, partial(_repairing, run, target, settings))
        except skipping.FailingRegionError as error:
            cut = partial(skipping.cut_back, run, target, settings.domain, error)
            target = outliving_workers(run, target.log, cut)
            run.journal.replay()


def _with_failures(
    run: Run, log: RunLog, settings: Settings, domain: Domain, verdict: Verdict
) -> Verdict:
    """Publishes the failed runs. What was cut off the domain for them counts as unseen."""
    if records := list(log.records().values()):
        points = np.array([record["x"] for record in records])
        run.outcome.publish("failures", failure_fields(points, [r["error"] for r in records]))
        with run.stage("replacements"):
            run.journal.book("replacements", sum(record["spare"] for record in records), 0)
    names = run.journal.noted("input_names") or default_names(settings.dim)
    failures = skipping.remark(len(records), domain, settings.domain, names)
    kept, unseen = float(np.prod(domain.scale / settings.domain.scale)), verdict.unseen_share
    unseen = unseen and unseen + (1 - kept) * (1 - unseen)
    return replace(verdict, reason=f"{verdict.reason} {failures}".rstrip(), unseen_share=unseen)


def execute(
    target: Target,
    settings: Settings,
    resources: Resources,
    store: str | PathLike[str] | None,
    *,
    observer: Observer | None = None,
    input_names: Any = None,
    notes: dict[str, Any] | None = None,
) -> Result:
    """Run or resume. ``notes`` are plain values for the status, such as the dashboard's link."""
    check_settings(settings)
    notes = dict(notes or {})
    if input_names is not None:
        notes["input_names"] = checked_names(input_names, settings.dim)
    with open_run(store, settings.to_json(), resources, observer) as run:
        stored, open_ = run.store.settings(), [n for n in CHOSEN if getattr(settings, n) == "auto"]
        settings = replace(settings, **{name: stored[name] for name in open_})
        log, target = RunLog(run.store.live / "failures"), skipping.as_cut(run, run.asking(target))
        if resources.skips_failures:
            target = skipping.Skipping(**vars(target), log=log)
            target.forget_open_failures()
        identity.check(run, target, size_for)
        run.journal.note(**notes)
        run.steps.trusts_untagged = samples_as_format_1()
        with run.working():
            if isinstance(target, skipping.Skipping):
                found = _skipping(run, target, settings)
            else:
                found = _repairing(run, target, settings)
            domain = skipping.as_cut(run, target).domain
            verdict = _with_failures(run, log, settings, domain, found.verdict)
            run.journal.note(choice=found.choice)
            run.outcome.publish("choice", found.choice)
            run.outcome.publish(
                "model", found.model.layer.to_fields() | found.model.ends_as_fields()
            )
            run.outcome.publish("verdict", vars(verdict))
        return Result(Snapshot.read(run.store.path, run.outcome.records))


def identify(
    f: Function | str,
    dim: int,
    n_ridges: int | None = None,
    gradient: Function | str | None = None,
    radius: float = 1.0,
    bounds: Any = None,
    method: str = "auto",
    store: str | PathLike[str] | None = None,
    client: Any = None,
    seed: int = 0,
    *,
    sketch: int | str = "auto",
    link: str = "auto",
    norm: str = "auto",
    on_failure: str = "stop",
    vectorized: bool = True,
    refine: bool = True,
    svd: str = "auto",
    starts: str = "auto",
    gamma: float | None = None,
    storage: str = "float64",
    curvature_bound: float | None = None,
    output: str | int | None = None,
    input_names: Any = None,
    max_queries: int | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    chunk_size: int | str | None = None,
    progress: bool = False,
) -> Result:
    """Recover the directions and profiles of f(x) = Σ wᵢ gᵢ(aᵢ·x) by querying f.

    Parameters
    ----------
    f : (n, dim) array -> (n,), or (n, p) for several outputs. Or a ``torch.nn.Module``, which is
        called in its own dtype and on its own device. Or a target by its name:
        "file.py:name", "package.module:name", "model.onnx" or a UM-Bridge URL.
    dim : the number of inputs.
    n_ridges : None to detect it. A count that the samples contradict is an error.
    gradient : optional, (n, dim) -> (n, dim). It saves a factor of about dim/2 in queries.
    radius, bounds : f is only ever queried in this ball, or else in the box (lower, upper).
    method : "subspace" (smooth profiles, or many outputs), "kinks" (piecewise linear profiles),
        "pencil" (n_ridges ≤ dim, far fewer queries) or "dantzig" (one ridge). "auto" chooses one
        of the first two from the probe.
    store : folder of the run's Zarr store, resumed if it exists. None for a temporary one, which
        is kept after an error.
    client : a ``distributed.Client``. None runs on threads in this process.
    seed : the same seed gives the same answer on any number of workers.
    sketch : how many input directions to take derivatives along. "auto" finds that out, and for
        one output sketches only where it is cheaper. False takes the paper's whole matrices.
    link : "softmax", "log_softmax" or "logistic" if f returns probabilities, whose logits are the
        sum of ridges; otherwise "identity". "auto" finds that out.
    norm : "before" or "after" if a block has a LayerNorm or an RMSNorm there; otherwise "none".
        "auto" finds that out.
    on_failure : "skip" to record and replace a point at which f raises, gives NaN or crashes its
        worker. If f fails in a whole region, the domain is cut back to avoid it.
    vectorized : False if f and gradient take one point (dim,) at a time.
    refine : False to stop at the papers' plain result.
    svd : "tsqr" or "compressed", Dask's SVD for the PCA. "auto" is "tsqr", but for sketches of
        thousands of matrices, where a blocked QR is faster.
    starts : "auto" (a pencil, then deflated), "deflated", or "random" as in the paper.
    gamma : run Algorithm 6.2 with this γ > 1. None is its limit γ → ∞.
    storage : "float64" or "float32", for the samples of the Hessians or Jacobians.
    curvature_bound : C₂ of the dantzig method.
    output : which output of an ONNX model or a UM-Bridge server with several.
    input_names : ``dim`` names for reports and data frames.
    max_queries : the most values and gradients that f is asked for this store, in all calls.
    threads : without a client, how many threads call f. Give 1 if f is not thread-safe.
    memory_limit : of this process, in bytes or as "4GiB". Workers have their own.
    chunk_size : the largest block of the store, likewise.
    progress : show a progress bar for each stage on standard error.
    """
    if is_module(f):  # which is tried on points at once
        dim = Settings(dim).dim
    loaded, input_names = functions_of(f, gradient, dim, output, input_names)
    settings = Settings(
        dim=dim,
        n_ridges=n_ridges,
        gradient=loaded.gradient is not None,
        radius=radius,
        bounds=bounds,
        method=method,
        seed=seed,
        refine=refine,
        svd=svd,
        starts=starts,
        gamma=gamma,
        storage=storage,
        curvature_bound=curvature_bound,
        sketch=sketch,
        link=link,
        norm=norm,
    )
    resources = Resources.checked(client, threads, memory_limit, chunk_size, max_queries)
    resources = replace(resources, skips_failures=skips_failures(on_failure))
    target = loaded.on(settings.domain, vectorized)
    with progress_bars(progress) as observer:
        return execute(
            target, settings, resources, store, observer=observer, input_names=input_names
        )
