"""A picture of where f failed, among the runs that worked."""

import numpy as np
from matplotlib.figure import Figure

from ridgedask._linalg import Array
from ridgedask._report.style import (
    GREY,
    ORANGE,
    VERBATIM,
    dots,
    dress,
    label_text,
    legend,
    new_figure,
)
from ridgedask._store.snapshot import Snapshot

_PANELS, _MOST_POINTS = 3, 2000


def _telling_inputs(failed: Array, worked: Array) -> Array:
    """First those along which the failures lie most unlike the other runs: by Kolmogorov's
    distance, or if no others are known, by how far to one side they are."""
    if not len(worked):
        return np.argsort(-np.abs(failed.mean(axis=0)) / (failed.std(axis=0) + 1e-100))
    levels = np.quantile(worked, np.linspace(0, 1, 21), axis=0)[:, None]
    gaps = (failed <= levels).mean(axis=1) - (worked <= levels).mean(axis=1)
    return np.argsort(-np.abs(gaps).max(axis=0), kind="stable")


def failures_figure(snapshot: Snapshot) -> Figure:
    """The most telling input against each of the next few."""
    failed = snapshot.outcome["failures"]["points"][:_MOST_POINTS]
    worked = snapshot.outcome.get("inputs", {}).get("sample", failed[:0])[:_MOST_POINTS]
    first, *others = _telling_inputs(failed, worked)[: _PANELS + 1]
    figure, settings = new_figure(3.2), snapshot.settings
    for axes, second in zip(
        figure.subplots(1, len(others) or 1, squeeze=False)[0], others or [first], strict=True
    ):
        for points, color, label in ((worked, GREY, "worked"), (failed, ORANGE, "failed")):
            if len(points):
                dots(axes, points[:, first], points[:, second], color, len(points), label)
        dress(axes, "")
        for letter, axis, j in (("x", axes.xaxis, first), ("y", axes.yaxis, second)):
            axis.set_label_text(label_text(snapshot.input_names[j]), **VERBATIM)
            if j in settings.get("log", ()):
                axes.set(**{f"{letter}scale": "log"})
            elif bounds := settings.get("bounds"):
                margin = 0.03 * (bounds[1][j] - bounds[0][j])
                axes.set(**{f"{letter}lim": (bounds[0][j] - margin, bounds[1][j] + margin)})
    legend(figure.axes[0])
    return figure
