"""What `identify`, `approximate`, `fit` and `load` return."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ridgedask._api.categories import with_indicators
from ridgedask._errors import StoreError, UsageError
from ridgedask._linalg import Array
from ridgedask._model.model import checked_points
from ridgedask._model.norms import Norm
from ridgedask._model.sobol import Sensitivity
from ridgedask._model.verdict import Verdict
from ridgedask._report.sensitivity import indices
from ridgedask._report.stored import StoredModel
from ridgedask._store.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ridgedask._model.network import RecoveredNetwork


class Result:
    """The model f(x) = offset + linear·x + Σ gᵢ(aᵢ·x), and whether it can be trusted.

    With p > 1 outputs each term is wᵢ gᵢ(aᵢ·x), and in a gated block wᵢ gᵢ(aᵢ·x)(uᵢ·x + cᵢ).
    With norms it is after(skip·x + that sum at before(x)).
    In a surrogate the sum acts between `transforms`, and Gaussian processes predict beside it.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        """Private: results come from `identify`, `fit` and `load`."""
        self._snapshot = snapshot
        self._stored, self._fields = StoredModel(snapshot), snapshot.outcome["model"]
        self._verdict = Verdict(**snapshot.outcome["verdict"])

    @property
    def directions(self) -> Array:
        """(m, dim) unit rows aᵢ. The largest entry of each is positive, and sets its place."""
        return self._fields["directions"].copy()

    @property
    def outer(self) -> Array | None:
        """(m, p) unit rows wᵢ, each with its largest entry positive; None for one output."""
        return copy(self._fields.get("outer"))

    @property
    def multipliers(self) -> Array | None:
        """(m, dim) unit rows uᵢ of a gated block; otherwise None."""
        return copy(self._fields.get("multipliers"))

    @property
    def multiplier_biases(self) -> Array | None:
        """(m,) the constants cᵢ of a gated block; otherwise None."""
        return copy(self._fields.get("multiplier_biases"))

    @property
    def linear(self) -> Array:
        """(dim,) or (p, dim): the part of f's linear term that the profiles do not carry."""
        return self._fields["linear"].copy()

    @property
    def offset(self) -> Any:
        """A float, or (p,) for several outputs."""
        return copy(self._fields["offset"])

    @property
    def activation(self) -> str | None:
        """The name of the activation that was detected, or None where the profiles are splines."""
        return self._stored.ridges.curves.name

    @property
    def precision(self) -> str | None:
        """The format whose rounding f shows, such as "float32". None unless from `identify`."""
        return self._verdict.precision

    @property
    def norm_before(self) -> Norm | None:
        """The norm of the layer's inputs, with its ``kind`` and ``epsilon``."""
        return deepcopy(self._stored.model.norms["norm_before"])

    @property
    def norm_after(self) -> Norm | None:
        """That of its outputs, with its ``gain`` and ``bias`` too."""
        return deepcopy(self._stored.model.norms["norm_after"])

    @property
    def skip(self) -> int:
        """1 if x is added past a norm in front. Any other skip connection is in `linear`."""
        return self._stored.model.skip

    @property
    def method(self) -> str:
        """The method that found the model."""
        return self._snapshot.choice["method"]

    @property
    def link(self) -> str:
        """What turns the sum of ridges into f's values: "identity", unless it gives logits."""
        return self._snapshot.choice["link"]

    @property
    def verified(self) -> bool:
        return self._verdict.verified

    @property
    def reason(self) -> str:
        """The verdict in words."""
        return self._verdict.reason

    @property
    def error_estimates(self) -> Array:
        """(m,) estimates of min ‖âᵢ ± aᵢ‖, or of the error of wᵢ or uᵢ where that is larger."""
        return self._verdict.direction_errors.copy()

    @property
    def noise(self) -> float:
        """The standard deviation of f's noise, as measured."""
        return self._verdict.noise

    @property
    def detection_floor(self) -> float:
        """A ridge whose nonlinear part has a smaller RMS over the domain may be missing."""
        return self._verdict.detection_floor

    @property
    def unseen_share(self) -> float | None:
        """A feature confined to less of the domain may have escaped. None if not measured."""
        return self._verdict.unseen_share

    @property
    def resolution_angle(self) -> float | None:
        """Two like ridges at a smaller angle, in radians, may pass for one. None if not known."""
        return self._verdict.resolution_angle

    @property
    def r2(self) -> float | None:
        """Held-out R² for `fit` and `approximate`; None for `identify`."""
        return self._verdict.r2

    @property
    def r2_by_output(self) -> Array | None:
        """(p,) likewise. It is 1 for an output that is constant."""
        return copy(self._stored.accuracy.get("r2_by_output"))

    @property
    def output_names(self) -> list[str]:
        return list(self._stored.output_names)

    @property
    def input_names(self) -> list[str]:
        return list(self._snapshot.input_names)

    @property
    def transforms(self) -> dict[str, list[str]]:
        """For "inputs" and "outputs", what the ridges take and give: "identity" or "log" for each.
        The logarithm of a negative output is that of its size."""
        sides = {"inputs": self._stored.inputs, "outputs": self._stored.outputs}
        return {
            name: ["log" if on else "identity" for on in side.taken] for name, side in sides.items()
        }

    @property
    def runs(self) -> tuple[Array, Array] | None:
        """(x, y) of `approximate`, given ones first, with NaN in y where f failed; else None."""
        if (runs := self._snapshot.outcome.get("runs")) is None:
            return None
        y = np.where(runs["failed"][:, None], np.nan, runs["y"])
        return runs["x"].copy(), y if y.shape[1] > 1 else y[:, 0]

    @property
    def n_failed(self) -> int:
        """Runs of f that failed, or rows of a table that were left out."""
        return self._snapshot.outcome.get("failures", {}).get("count", 0)

    @property
    def n_queries(self) -> int:
        """Points at which f was evaluated."""
        return sum(stage["queries"] for stage in self.stages.values())

    @property
    def n_gradient_queries(self) -> int:
        return sum(stage["gradient_queries"] for stage in self.stages.values())

    @property
    def stages(self) -> dict[str, dict[str, Any]]:
        """For each stage: seconds, driver_memory and worker_memory (peak resident bytes),
        queries, gradient_queries, and its blocks as done and total."""
        return {name: dict(books) for name, books in self._snapshot.status["stages"].items()}

    def _points(self, x: Any) -> Array:
        names = self._snapshot.status.get("input_names")
        if names and hasattr(x, "columns"):
            x = with_indicators(x, self._stored.categories)
            columns = {str(column): column for column in x.columns}
            if missing := [name for name in names if name not in columns]:
                raise UsageError(f"x has no column {', '.join(map(repr, missing))}.")
            x = x[[columns[name] for name in names]]
        return checked_points(x, self._stored.dim)

    def predict(self, x: ArrayLike, return_std: bool = False) -> Any:
        """(n, dim) -> (n,), or (n, p) for several outputs. Probabilities, if f gave those.

        A surrogate can also return the standard deviations, as (mean, std): 1.96 of them held 95%
        of the held-out errors. It warns of points outside its data, or among failed runs.
        Outside the domain a profile continues as its activation, if one was detected, and
        otherwise along its tangent.
        The columns of a data frame are taken by name if the inputs have names.
        """
        points, model = self._points(x), self._stored
        mean = model.predict(points)
        for warning in model.doubts(points) if model.is_surrogate else ():
            warnings.warn(warning, stacklevel=2)
        return (mean, model.deviations(points, mean)) if return_std else mean

    def sensitivity(
        self,
        x: ArrayLike | None = None,
        bounds: Any = None,
        *,
        groups: Mapping[str, Sequence[str | int]] | None = None,
        independent: bool = False,
    ) -> Sensitivity:
        """The model's Sobol indices and Shapley effects, with intervals. f is not run.

        They are over the run's box or distributions, or over the law of its table's rows. Give
        another table ``x``, or ``bounds`` (lower, upper), for others, or if the run has neither.
        Each of the ``groups`` counts as one input. ``independent`` ignores any correlation.
        """
        sample = None if x is None else self._points(x)
        found = indices(self._stored, sample, bounds, groups, independent)
        for caveat in found.caveats:
            warnings.warn(caveat, stacklevel=2)
        return found.values

    def profile(self, i: int, t: ArrayLike) -> Array:
        """gᵢ(t), where t stands for ``directions[i] @ x``."""
        t = np.asarray(t, dtype=float)
        return self._stored.ridges[np.array([i])].profiles(t.reshape(-1, 1)).reshape(t.shape)

    def to_network(
        self, activation: str | Callable[[Array], Array] | None = None
    ) -> "RecoveredNetwork":
        """Weights, biases and outer weights of the network with this activation, or else with the
        one that was detected."""
        from ridgedask._model.to_network import to_network

        if "surrogate" in self._snapshot.outcome:
            raise UsageError("A surrogate is more than its ridges, so no network stands for it.")
        network = to_network(self._stored.ridges, activation, self._verdict, self.link)
        ends = {"norm_before": self.norm_before, "norm_after": self.norm_after, "skip": self.skip}
        return replace(network, **ends)  # type: ignore[arg-type]

    def plot(self, name: str) -> "Figure":
        """One of the report's pictures, as a Matplotlib figure."""
        from ridgedask._report.plots import plot

        return plot(self._snapshot, name)

    def _repr_html_(self) -> str:
        from ridgedask._report.page import summary_html

        return summary_html(self._snapshot)

    def __repr__(self) -> str:
        (m, dim), p = self._fields["directions"].shape, self._stored.ridges.n_outputs
        state = "verified" if self.verified else "not verified"
        outputs = f" with {p} outputs" * (p > 1)
        size = f"{m} ridges in {dim} dimensions{outputs}"
        return f"<ridgedask.Result: {size}, {state}. {self.reason}>"


def load(store: str | os.PathLike[str]) -> Result:
    """The result of a finished run. Needs no f, and runs no code from the store."""
    snapshot = Snapshot.read(store)
    if books := snapshot.status.get("finished"):  # a rerun has not yet replaced this result
        snapshot.status.update(books, state="done")
    if snapshot.status["state"] != "done":
        raise StoreError(
            f"The run in {store} has no result yet: it is {snapshot.status['state']}. Unless it "
            "is still going, run the same command again to resume it."
        )
    snapshot.require_whole(store)
    return Result(snapshot)
