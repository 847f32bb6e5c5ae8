"""`fit`: check the arguments, and run the method."""

import os
from collections.abc import Sequence
from typing import Any

from ridgedask._api.result import Result
from ridgedask._methods.fit import fit_stages, survey_rows
from ridgedask._methods.fit.passive import LogDensity
from ridgedask._methods.fit.request import FitRequest
from ridgedask._report.progress import progress_bars
from ridgedask._runtime.journal import Observer
from ridgedask._runtime.run import open_run
from ridgedask._sampling.rows import Rows
from ridgedask._settings import Resources
from ridgedask._store.metadata import read_attributes
from ridgedask._store.snapshot import Snapshot


def fit(
    x: Any,
    y: Any,
    n_ridges: int | None = None,
    *,
    surrogate: bool = False,
    on_failure: str = "stop",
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
    y : (n,), or (n, p) for several outputs that share their directions; likewise.
    n_ridges : None to choose it by held-out error.
    surrogate : True for the best predictions, with intervals: logarithms where they help, and
        Gaussian processes for what the ridges leave. The directions then act on `transforms`.
    on_failure : "skip" to leave out the rows that hold NaN or infinity.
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
    choices = n_ridges, density, polish, search_rows, input_names, seed, surrogate
    request = FitRequest(Rows.of(x, y), *choices).checked(on_failure, client, x)
    is_series = hasattr(y, "iloc") and y.ndim == 1
    names = [y.name] if is_series else getattr(y, "columns", [])
    notes = {"output_names": list(names) if all(isinstance(name, str) for name in names) else None}
    with progress_bars(progress) as observer:
        return execute(request, Resources(client=client), store, observer, notes)


def execute(
    request: FitRequest,
    resources: Resources,
    store: str | os.PathLike[str] | None,
    observer: Observer | None = None,
    notes: dict[str, Any] | None = None,
) -> Result:
    with open_run(store, request.settings, resources, observer) as run:
        # A store that has its data keeps its status if these turn out to be other data.
        bound = read_attributes(run.store.path / "work" / "origin")
        survey = survey_rows(run, request) if bound else None
        with run.working():
            run.journal.note(
                input_names=request.input_names, n_rows=request.rows.count, **notes or {}
            )
            fit_stages(run, request, survey or survey_rows(run, request))
        return Result(Snapshot.read(run.store.path))
