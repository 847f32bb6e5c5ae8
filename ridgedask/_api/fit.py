"""`fit`: a sum of ridges from fixed samples, as a list of stages."""

import functools
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask._api.result import Result
from ridgedask._errors import StoreError
from ridgedask._methods.fit import ridge_count
from ridgedask._methods.fit.passive import (
    LogDensity,
    choose_density,
    plain_directions,
    supplied_tag,
    weak_gradients,
)
from ridgedask._methods.fit.polish import as_ridge_sum, polish
from ridgedask._methods.fit.request import FitRequest
from ridgedask._methods.fit.survey import N_FOLDS, Survey, take_survey
from ridgedask._methods.fit.verdict import for_plain, gather_evidence, judge
from ridgedask._report.progress import progress_bars
from ridgedask._runtime.journal import Observer
from ridgedask._runtime.run import Run, open_run
from ridgedask._settings import Resources
from ridgedask._store.snapshot import Snapshot


def fit(
    x: Any,
    y: Any,
    n_ridges: int | None = None,
    *,
    density: str | LogDensity = "estimate",
    polish: bool = True,
    search_rows: int = 10_000,
    input_names: Sequence[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    seed: int = 0,
    progress: bool = False,
) -> Result:
    """Fit y ≈ offset + linear·x + Σ gᵢ(aᵢ·x) to fixed, noisy samples.

    Parameters
    ----------
    x : (n, dim) NumPy, Dask or Zarr array, or a data frame. It is read by blocks of rows.
    y : (n,) or (n, 1), likewise.
    n_ridges : None to choose it by held-out error.
    density : of the rows of x, for the weak derivatives: "gaussian", "ball" or "box" (uniform),
        a function from (n, dim) to the log density up to a constant, or "estimate".
    polish : False to keep the paper's plain directions, and fit only the profiles.
    search_rows : the count, the starts and the resampling use a random sample of at most this
        many rows. The weak derivatives and the polish use all.
    input_names : ``dim`` names. None for a data frame's own.
    store : folder of the run's Zarr store, resumed if it exists. None for a temporary one.
    client : a ``distributed.Client``. None runs on threads in this process.
    seed : of the folds, the test functions and the starts.
    progress : show a progress bar for each stage on standard error.

    Returns
    -------
    The model, with its held-out ``r2`` and, in ``error_estimates``, how far each direction moves
    under resampling. It is ``verified`` if the misfit looks like noise and the directions are
    identified; a useful model of real data often is not.
    """
    request = FitRequest.checked(x, y, n_ridges, density, polish, search_rows, input_names, seed)
    with progress_bars() if progress else nullcontext() as observer:
        return execute(request, Resources(client=client), store, observer)


@dataclass(frozen=True)
class _Origin:
    fingerprint: str


def _survey(run: Run, request: FitRequest) -> Survey:
    """Also binds the store to these samples, and to a supplied density's values on them."""
    survey = take_survey(run, request.rows, request.labels, request.search_rows)
    fingerprint = survey.fingerprint
    if callable(request.density):
        fingerprint += supplied_tag(request.density, survey)
    if run.remember("origin", _Origin, lambda: _Origin(fingerprint)).fingerprint != fingerprint:
        raise StoreError(
            f"{run.store.path} holds a fit to other data, or with another density, and was left "
            "untouched. Choose another store."
        )
    return survey


def _stages(run: Run, request: FitRequest, survey: Survey) -> None:
    rows, (n, k) = request.rows, survey.z.shape
    wanted = ridge_count.MOST_SEARCHED if request.n_ridges is None else request.n_ridges + 1
    most = ridge_count.most_ridges(n, k, wanted) if survey.frame.unit else 0
    n_ridges = request.n_ridges and min(request.n_ridges, most)

    start = np.empty((0, k))
    if most:
        density = choose_density(run, survey, request.density)
        gradients = weak_gradients(run, rows, survey, density)
        plain_for = functools.partial(plain_directions, run, rows, survey, density, gradients)
        start = plain_for(n_ridges or min(max(gradients.rank, 1), most))

    m, trials = ridge_count.cross_validate(run, survey, start, n_ridges, most)
    directions = pooled = ridge_count.pool(run, survey, trials[m])
    if m and not request.polish:
        directions = start if len(start) == m else plain_for(m)
    model = polish(run, rows, survey, directions, turn=request.polish)

    with run.stage("verdict"):
        evidence, plain = gather_evidence(survey, trials[m], pooled), None
        if m and not request.polish:
            evidence = for_plain(evidence, survey.frame, pooled, directions)
            plain = ridge_count.Trial.of(survey, np.stack([directions] * N_FOLDS))
        verdict = judge(survey, trials, m, evidence, plain)
        ridge_sum, order = as_ridge_sum(model, survey.frame).canonical()
        run.publish("model", ridge_sum.to_fields())
        run.publish(
            "verdict", vars(verdict) | {"direction_errors": verdict.direction_errors[order]}
        )


def execute(
    request: FitRequest,
    resources: Resources,
    store: str | os.PathLike[str] | None,
    observer: Observer | None = None,
) -> Result:
    with open_run(store, request.settings, resources, observer) as run:
        # A store that has its data keeps its status if these turn out to be other data.
        bound = (run.store.path / "work" / "origin" / "zarr.json").exists()
        survey = _survey(run, request) if bound else None
        with run.journal.running():
            run.journal.note(input_names=request.input_names, n_rows=request.rows.count)
            _stages(run, request, survey or _survey(run, request))
        return Result(Snapshot.read(run.store.path))
