"""`identify`: from a function that can be queried to a model and a verdict."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from ridgedask._api.result import Result
from ridgedask._errors import DamagedChunkError, Unidentifiable, UsageError
from ridgedask._linalg.directions import are_independent
from ridgedask._methods.candidates import Candidates, check_count
from ridgedask._methods.dantzig.recovery import check_dantzig, dantzig_direction
from ridgedask._methods.pencil.directions import pencil_directions
from ridgedask._methods.sizes import least_memory, most_ridges
from ridgedask._methods.subspace.hessian_space import subspace_directions
from ridgedask._model.ridge_sum import RidgeSum
from ridgedask._model.verdict import Verdict
from ridgedask._profiles import dual_steps as profiles
from ridgedask._profiles.lines import find_wide_profiles
from ridgedask._refinement.newton import Refinement, refine
from ridgedask._runtime.journal import Observer
from ridgedask._runtime.run import Run, open_run
from ridgedask._sampling import identity
from ridgedask._sampling.gradients import find_active_subspace
from ridgedask._sampling.probe import probe_target
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Resources, Settings, checked_names
from ridgedask._targets.loaders import load_target
from ridgedask._targets.target import Function, Target
from ridgedask._verdict import fresh_queries
from ridgedask._verdict import judge as verdict

# A chunk that is damaged while the run goes on is sampled again, this many times at the most.
_REPAIRS = 2


def _directions(run: Run, target: Target, settings: Settings, probe: Probe) -> Candidates:
    if settings.method == "dantzig":
        return Candidates(dantzig_direction(run, target, settings, probe), 0.0, refinable=False)
    active = find_active_subspace(run, target, probe)
    given, k = settings.n_ridges, active.rank
    if given is not None and not k <= given <= most_ridges(k, given):
        check_count(given, k, f"the gradients span {k} dimensions, which points to")
    if k == 1:
        return Candidates(np.ones((1, 1)) if active.basis is None else active.basis, 1 / active.gap)
    method = pencil_directions if settings.method == "pencil" else subspace_directions
    return method(run, target, settings, probe, active)


def _recover(run: Run, target: Target, settings: Settings) -> tuple[RidgeSum, Verdict]:
    """The stages in order, in the domain's scaled coordinates."""
    with run.stage("probe"):
        run.require_memory(*least_memory(settings.dim))
    try:
        probe = probe_target(run, target)
        found = _directions(run, target, settings, probe)
        if not len(found.directions):
            raise Unidentifiable(" ".join(found.doubts))
    except Unidentifiable as reason:
        model = profiles.affine_model(run, target)
        return model, verdict.without_ridges(run, target, model, str(reason))

    m, dim = found.directions.shape
    last, refined = fresh_queries.cost(m, probe), Refinement(found.directions, None)
    if settings.refine and found.refinable and dim > 1 and are_independent(found.directions):
        reserve = profiles.expected_cost(target.domain, probe, m) + last
        refined = refine(run, target, probe, found.directions, reserve)
    accuracy = (
        min(found.error / 100, 1e-4) if refined.floor is None else np.median(refined.floor) / 2
    )
    independent = are_independent(refined.directions)
    find = profiles.find_profiles if independent else find_wide_profiles
    fitted = find(run, target, probe, refined.directions, accuracy, last)
    return fitted.model, verdict.judge(run, target, probe, fitted, refined, found.doubts)


def check_limits(settings: Settings) -> None:
    if settings.method == "dantzig":
        check_dantzig(settings)
    given, dim = settings.n_ridges, settings.dim
    if given is not None and given > (limit := most_ridges(dim, given)):
        raise UsageError(
            f"n_ridges = {given} is beyond the limit of {limit} for dim = {dim}. The matrices "
            "aᵢ⊗aᵢ may span at most half of the symmetric matrices; in a larger space, searches "
            "cannot tell them from other matrices of nearly rank 1."
        )
    if given is not None and given > dim and settings.method == "pencil":
        raise UsageError(
            f'method="pencil" needs n_ridges ≤ dim, not {given} > {dim}. Use method="subspace".'
        )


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
    check_limits(settings)
    notes = dict(notes or {})
    if input_names is not None:
        notes["input_names"] = checked_names(input_names, settings.dim)
    with open_run(store, settings.to_json(), resources, observer) as run:
        identity.check(run, target)
        run.journal.note(**notes)
        with run.journal.running():
            for _ in range(_REPAIRS):
                with suppress(DamagedChunkError):
                    model, judged = _recover(run, target, settings)
                    break
                run.journal.replay()
            else:
                model, judged = _recover(run, target, settings)
            model, order = model.unscaled(target.domain.center, target.domain.scale).canonical()
            judged = replace(judged, direction_errors=judged.direction_errors[order])
            run.publish("model", model.to_fields())
            run.publish("verdict", vars(judged))
        return Result(run.snapshot())


def identify(
    f: Function | str,
    dim: int,
    n_ridges: int | None = None,
    gradient: Function | str | None = None,
    radius: float = 1.0,
    bounds: Any = None,
    method: str = "subspace",
    store: str | PathLike[str] | None = None,
    client: Any = None,
    seed: int = 0,
    *,
    vectorized: bool = True,
    refine: bool = True,
    svd: str = "tsqr",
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
    """Recover the directions and profiles of f(x) = Σ gᵢ(aᵢ·x) by querying f.

    Parameters
    ----------
    f : (n, dim) array -> (n,) or (n, 1). Or a target as the command line names it:
        "file.py:name", "package.module:name", "model.onnx" or a UM-Bridge URL.
    dim : the number of inputs.
    n_ridges : None to detect it. A count that the samples contradict is an error.
    gradient : optional, (n, dim) -> (n, dim). It saves a factor of about dim/2 in queries.
    radius, bounds : f is only ever queried in this ball, or else in the box (lower, upper).
    method : "subspace" (any network), "pencil" (n_ridges ≤ dim, far fewer queries) or
        "dantzig" (one ridge).
    store : folder of the run's Zarr store, resumed if it exists. None for a temporary one.
    client : a ``distributed.Client``. None runs on threads in this process.
    seed : the same seed gives the same answer on any number of workers.
    vectorized : False if f and gradient take one point (dim,) at a time.
    refine : False to stop at the papers' plain result.
    svd : "tsqr" or "compressed", Dask's SVD for the PCA.
    starts : "auto" (a pencil, then deflated), "deflated", or "random" as in the paper.
    gamma : run Algorithm 6.2 with this γ > 1. None is its limit γ → ∞.
    storage : "float64" or "float32", for the Hessian samples.
    curvature_bound : C₂ of the dantzig method.
    output : which output of an ONNX model or a UM-Bridge server with several.
    input_names : ``dim`` names for reports and data frames.
    max_queries : budget of values and gradients together.
    threads : without a client, how many threads call f. Give 1 if f is not thread-safe.
    memory_limit : of this process, in bytes or as "4GiB". Workers have their own.
    chunk_size : the largest block of the store, likewise.
    progress : show a progress bar for each stage on standard error.
    """
    if isinstance(gradient, str) and not isinstance(f, str):
        gradient = load_target(gradient, dim=dim).function
    if isinstance(f, str):
        named = gradient if isinstance(gradient, str) else None
        loaded = load_target(
            f, gradient=named, output=None if output is None else str(output), dim=dim
        )
        f, gradient = loaded.function, gradient if callable(gradient) else loaded.gradient
    elif output is not None:
        raise UsageError("output applies to ONNX and UM-Bridge. Use lambda x: f(x)[:, j] instead.")
    if not callable(f) or not (gradient is None or callable(gradient)):
        raise UsageError(f"f and gradient must be functions, not {f!r:.60} and {gradient!r:.60}.")
    settings = Settings(
        dim=dim,
        n_ridges=n_ridges,
        gradient=gradient is not None,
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
    )
    resources = Resources.checked(client, threads, memory_limit, chunk_size, max_queries)
    target = Target(f, gradient, settings.domain, vectorized)
    with ExitStack() as stack:
        observer = None
        if progress:
            from ridgedask._report.progress import progress_bars

            observer = stack.enter_context(progress_bars())
        return execute(
            target, settings, resources, store, observer=observer, input_names=input_names
        )
