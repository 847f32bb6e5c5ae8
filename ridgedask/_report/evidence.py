"""Pictures of the evidence: spectra, searches, predictions, failures, and each stage's cost."""

import numpy as np
from dask.utils import format_bytes
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ridgedask._linalg import Array
from ridgedask._report import style
from ridgedask._report.style import BLUE, GREY, INK, ORANGE, SMALL, VERBATIM, dots, dress
from ridgedask._report.words import count, duration, quantity
from ridgedask._store.records import Fields
from ridgedask._store.snapshot import Snapshot

_EPSILON = np.finfo(float).eps
_MOST_RUNS, _FAILURE_PANELS = 2000, 3


def spectrum(axes: Axes, fields: Fields, of: str) -> None:
    values, rank, floor, gap = (fields[key] for key in ("values", "rank", "floor", "gap"))
    has_gap = 0 < rank < len(values) and gap > 1
    finding = f"gap ×{quantity(gap)}" if has_gap else "no gap"
    # A logarithmic axis has no place for an exact zero, which is drawn at the level of rounding.
    shown = np.maximum(values, (values.max(initial=0) or 1.0) * _EPSILON / 10)
    index = np.arange(1, len(values) + 1)
    axes.set_yscale("log")
    if has_gap:
        axes.axhspan(shown[rank], shown[rank - 1], color=BLUE, alpha=0.07, linewidth=0)
    for part, color, label in ((index <= rank, BLUE, "kept"), (index > rank, GREY, "dropped")):
        if part.any():
            dots(axes, index[part], shown[part], color, len(values), label)
    if floor > 0:
        axes.axhline(floor, color=ORANGE, linestyle="--", linewidth=1, label="error level")
    dress(axes, f"{of}: rank {rank:,}, {finding}", "index", "singular value", "x")
    if len(values):
        style.legend(axes, "center left" if has_gap and 3 * rank > len(values) else "upper right")


def scores(axes: Axes, fields: Fields) -> None:
    shortfall = np.maximum(1 - fields["scores"], _EPSILON)
    index, kept = np.arange(1, len(shortfall) + 1), fields["clusters"] >= 0
    axes.set_yscale("log")
    for part, color, label in ((kept, BLUE, "accepted"), (~kept, ORANGE, "rejected")):
        if part.any():
            dots(axes, index[part], shortfall[part], color, len(index), label)
    limit = max(1 - fields["threshold"], _EPSILON)
    axes.axhline(limit, color=GREY, linestyle="--", linewidth=1, label="threshold")
    dress(axes, f"{kept.sum():,} of {len(index):,} searches accepted", "search", "1 − score", "x")
    style.legend(axes)


def discoveries(axes: Axes, fields: Fields, wanted: int | None, of: str) -> None:
    clusters = fields["clusters"]
    labels, first = np.unique(clusters, return_index=True)
    first = np.sort(first[labels >= 0]) + 1
    found = np.arange(len(first) + 1)
    if wanted:
        axes.axhline(wanted, color=GREY, linestyle="--", linewidth=1, label=f"{of} rank")
    steps = np.r_[0, first, len(clusters)], np.r_[found, len(first)]
    axes.step(*steps, where="post", color=BLUE, linewidth=1.5, label="found")
    rounds = count(len(np.unique(fields["rounds"])), "round")
    dress(axes, f"{count(len(first), 'cluster')} in {rounds}", "searches made", "clusters", "xy")
    axes.set_ylim(0, 1.08 * max(len(first), wanted or 0, 1))
    style.legend(axes, "lower right")


def cluster_sizes(axes: Axes, fields: Fields) -> None:
    clusters = fields["clusters"]
    members = np.unique(clusters[clusters >= 0], return_counts=True)[1]
    axes.bar(*np.unique(members, return_counts=True), color=BLUE, width=0.7)
    dress(axes, "Cluster sizes", "searches in the cluster", "clusters", "xy")
    axes.set_xlim(0.2, max(members.max(initial=0), 3) + 0.8)


def predictions(axes: Axes, verdict: Fields) -> None:
    observed, predicted = verdict["observed"], verdict["predicted"]
    ends = observed.min(), observed.max()
    axes.plot(ends, ends, color=GREY, linewidth=1)
    dots(axes, observed, predicted, BLUE, len(observed))
    dress(axes, "Predicted against true values", "true", "predicted")


def residuals(axes: Axes, verdict: Fields) -> None:
    observed, errors = verdict["observed"], verdict["predicted"] - verdict["observed"]
    if (noise := verdict["noise"]) > 0:
        axes.axhspan(-2 * noise, 2 * noise, color=ORANGE, alpha=0.18, lw=0, label="±2 × noise")
        style.legend(axes, "upper right")
    axes.axhline(0, color=GREY, linewidth=1)
    dots(axes, observed, errors, BLUE, len(observed))
    title = f"Largest error: {quantity(np.abs(errors).max())}"
    dress(axes, "", "true", "predicted − true")
    # On the right, clear of the axis's power of ten.
    axes.set_title(title, loc="right", fontsize=SMALL + 1.5, color=INK)


def costs(panels: list[Axes], stages: dict[str, Fields]) -> None:
    books = stages.values()
    peaks = [max(stage["driver_memory"], stage["worker_memory"]) for stage in books]
    columns = (
        ("Time", [stage["seconds"] for stage in books], duration),
        ("Peak memory", peaks, format_bytes),
        ("Queries", [s["queries"] + s["gradient_queries"] for s in books], "{:,}".format),
    )
    rows = np.arange(len(stages))
    for axes, (title, values, show) in zip(panels, columns, strict=True):
        bars = axes.barh(rows, values, color=BLUE, height=0.6)
        texts = [show(value) if value else "" for value in values]
        axes.bar_label(bars, texts, padding=4, fontsize=SMALL - 1, color=INK)
        dress(axes, title)
        axes.set(xlim=(0, 1.35 * (max(values) or 1)), ylim=(len(rows) - 0.4, -0.6))
        axes.set(xticks=[], yticks=[])
        axes.grid(False)
        axes.spines["bottom"].set_visible(False)
    panels[0].set_yticks(rows, [style.label_text(name) for name in stages], **VERBATIM)


def _telling_inputs(failed: Array, worked: Array) -> Array:
    """First those along which the failures lie most unlike the other runs: by Kolmogorov's
    distance, or if no others are known, by how far to one side they are."""
    if not len(worked):
        return np.argsort(-np.abs(failed.mean(axis=0)) / (failed.std(axis=0) + 1e-100))
    levels = np.quantile(worked, np.linspace(0, 1, 21), axis=0)[:, None]
    gaps = (failed <= levels).mean(axis=1) - (worked <= levels).mean(axis=1)
    return np.argsort(-np.abs(gaps).max(axis=0), kind="stable")


def failures_figure(snapshot: Snapshot) -> Figure:
    """Where f failed: the most telling input against each of the next few."""
    failed = snapshot.outcome["failures"]["points"][:_MOST_RUNS]
    worked = snapshot.outcome.get("inputs", {}).get("sample", failed[:0])[:_MOST_RUNS]
    first, *others = _telling_inputs(failed, worked)[: _FAILURE_PANELS + 1]
    figure, settings = style.new_figure(3.2), snapshot.settings
    panels = figure.subplots(1, len(others) or 1, squeeze=False)[0]
    for axes, second in zip(panels, others or [first], strict=True):
        for points, color, label in ((worked, GREY, "worked"), (failed, ORANGE, "failed")):
            if len(points):
                dots(axes, points[:, first], points[:, second], color, len(points), label)
        dress(axes, "")
        for letter, axis, j in (("x", axes.xaxis, first), ("y", axes.yaxis, second)):
            axis.set_label_text(style.label_text(snapshot.input_names[j]), **VERBATIM)
            if j in settings.get("log", ()):
                axes.set(**{f"{letter}scale": "log"})
            elif bounds := settings.get("bounds"):
                margin = 0.03 * (bounds[1][j] - bounds[0][j])
                axes.set(**{f"{letter}lim": (bounds[0][j] - margin, bounds[1][j] + margin)})
    style.legend(figure.axes[0])
    return figure
