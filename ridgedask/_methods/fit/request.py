"""The arguments of `fit`, checked before a store is made or a row is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._methods.fit.passive import LogDensity
from ridgedask._methods.fit.ridge_count import MOST_UNKNOWNS, rows_needed, unknowns
from ridgedask._methods.fit.survey import N_FOLDS, Survey, take_survey
from ridgedask._runtime.run import Run
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._sampling.rows import Rows, failed_rows
from ridgedask._sampling.single_runs import failure_fields
from ridgedask._settings import (
    Resources,
    checked_names,
    default_names,
    skips_failures,
    whole_number,
)
from ridgedask._store.metadata import Fields
from ridgedask._study import within_surrogate_limit
from ridgedask._targets.design import Design

DENSITIES = ("estimate", "gaussian", "ball", "box")
SEARCH_ROWS = 10_000
_SHOWN_FAILURES = 4096


def column_names(table: Any, names: Sequence[str] | None, dim: int) -> list[str] | None:
    """The names given, or else a data frame's, unless those are only its column numbers."""
    found = list(getattr(table, "columns", range(dim)))
    if names is None and found == list(range(dim)):
        return None
    return checked_names([str(name) for name in found] if names is None else names, dim)


def _check_size(n_rows: int, search_rows: int, dim: int, n_ridges: int | None) -> None:
    if unknowns(dim, n_ridges or 1) > MOST_UNKNOWNS:
        raise UsageError(
            f"{n_ridges or 1} ridges in {dim:,} inputs have {unknowns(dim, n_ridges or 1):,} "
            f"unknowns, and fit takes at most {MOST_UNKNOWNS:,}. Use fewer inputs or ridges."
        )
    if dim == 1 and (n_ridges or 1) > 1:
        raise UsageError(f"One input has one direction, so n_ridges cannot be {n_ridges}.")
    needed = rows_needed(dim, n_ridges) if n_ridges else max(N_FOLDS, dim + 1)
    model = f"n_ridges = {n_ridges}" if n_ridges else "even a linear model"
    if n_rows < needed:
        raise UsageError(
            f"Too few rows: with {dim} inputs, {model} takes {needed:,} rows, and there are only "
            f"{n_rows:,} samples."
        )
    if search_rows < needed:
        raise UsageError(
            f"With {dim} inputs, {model} takes search_rows of at least {needed:,}, not "
            f"{search_rows:,}."
        )


def _without_failures(rows: Rows, client: Any) -> tuple[Rows, Fields]:
    scheduler = Scheduler(Resources(client=client))
    failed = failed_rows(scheduler, rows.x, rows.y)
    if len(failed) and failed.all():
        raise UsageError(f"All {len(failed):,} rows hold NaN or infinity, so none is left to fit.")
    points = rows.x[np.flatnonzero(failed)[:_SHOWN_FAILURES]]
    points = points if isinstance(points, np.ndarray) else scheduler.compute([points])[0]
    fields = failure_fields(points.astype(float), [], int(failed.sum()))
    return (Rows(rows.x[~failed], rows.y[~failed]) if failed.any() else rows), fields


@dataclass(frozen=True)
class FitRequest:
    rows: Rows
    n_ridges: int | None
    density: str | LogDensity
    polish: bool
    search_rows: int
    input_names: Any  # a list or None, once checked
    seed: int
    surrogate: bool = False
    failures: Fields | None = None  # of the rows that were left out
    design: Design | None = None  # which chose the rows

    def checked(self, on_failure: str, client: Any = None, table: Any = None) -> Self:
        """With plain values, and without the rows to skip. ``table`` may name the inputs."""
        rows, density, failures = self.rows, self.density, None
        if not (callable(density) or (isinstance(density, str) and density in DENSITIES)):
            raise UsageError(
                f"density must be one of {', '.join(DENSITIES)}, or a function that returns the "
                f"log density, not {density!r:.80}."
            )
        if self.surrogate:
            within_surrogate_limit(rows.dim)
            if not self.polish or callable(density):
                raise UsageError(
                    "A surrogate transforms its inputs and polishes its ridges, so it takes "
                    "neither a function as the density nor polish=False."
                )
        if skips_failures(on_failure):
            rows, failures = _without_failures(rows, client)
        n_ridges = None if self.n_ridges is None else whole_number("n_ridges", self.n_ridges)
        search_rows = whole_number("search_rows", self.search_rows)
        _check_size(rows.count, search_rows, rows.dim, n_ridges)
        names = column_names(table, self.input_names, rows.dim)
        seed, polish = whole_number("seed", self.seed, 0), bool(self.polish)
        choices = n_ridges, density, polish, search_rows, names, seed, bool(self.surrogate)
        return type(self)(rows, *choices, failures)

    def survey(self, run: Run) -> Survey:
        labels = self.input_names or default_names(self.rows.dim)
        return take_survey(run, self.rows, labels, self.search_rows)

    @property
    def settings(self) -> dict[str, Any]:
        """What a store is bound to, beside the samples themselves."""
        return {
            "method": "fit",
            "dim": self.rows.dim,
            "n_ridges": self.n_ridges,
            "density": "supplied" if callable(self.density) else self.density,
            "polish": self.polish,
            "search_rows": self.search_rows,
            "seed": self.seed,
            "surrogate": self.surrogate,
        }
