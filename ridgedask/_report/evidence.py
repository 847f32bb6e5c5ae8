"""Pictures of the evidence: spectra, searches, predictions, and what each stage cost."""

import numpy as np
from matplotlib.axes import Axes

from ridgedask._report.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    SMALL,
    VERBATIM,
    dots,
    dress,
    label_text,
    legend,
    whole_numbers,
)
from ridgedask._report.words import count, memory, quantity, seconds
from ridgedask._store.records import Fields

_EPSILON = np.finfo(float).eps
_MOST_POINTS = 4000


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
    dress(axes, f"{of}: rank {rank:,}, {finding}", "index", "singular value")
    axes.xaxis.set_major_locator(whole_numbers())
    if len(values):
        legend(axes, "center left" if has_gap and 3 * rank > len(values) else "upper right")


def scores(axes: Axes, fields: Fields) -> None:
    shortfall = np.maximum(1 - fields["scores"], _EPSILON)
    index, kept = np.arange(1, len(shortfall) + 1), fields["clusters"] >= 0
    axes.set_yscale("log")
    for part, color, label in ((kept, BLUE, "accepted"), (~kept, ORANGE, "rejected")):
        if part.any():
            dots(axes, index[part], shortfall[part], color, len(index), label)
    limit = max(1 - fields["threshold"], _EPSILON)
    axes.axhline(limit, color=GREY, linestyle="--", linewidth=1, label="threshold")
    dress(axes, f"{kept.sum():,} of {len(index):,} searches accepted", "search", "1 − score")
    axes.xaxis.set_major_locator(whole_numbers())
    legend(axes)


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
    dress(axes, f"{count(len(first), 'cluster')} in {rounds}", "searches made", "clusters")
    axes.set_ylim(0, 1.08 * max(len(first), wanted or 0, 1))
    axes.xaxis.set_major_locator(whole_numbers())
    axes.yaxis.set_major_locator(whole_numbers())
    legend(axes, "lower right")


def cluster_sizes(axes: Axes, fields: Fields) -> None:
    clusters = fields["clusters"]
    members = np.unique(clusters[clusters >= 0], return_counts=True)[1]
    axes.bar(*np.unique(members, return_counts=True), color=BLUE, width=0.7)
    dress(axes, "Cluster sizes", "searches in the cluster", "clusters")
    axes.set_xlim(0.2, max(members.max(initial=0), 3) + 0.8)
    axes.xaxis.set_major_locator(whole_numbers())
    axes.yaxis.set_major_locator(whole_numbers())


def _checked_points(verdict: Fields) -> tuple[np.ndarray, np.ndarray]:
    step = -(-len(verdict["observed"]) // _MOST_POINTS)
    return verdict["observed"][::step], verdict["predicted"][::step]


def predictions(axes: Axes, verdict: Fields) -> None:
    observed, predicted = _checked_points(verdict)
    ends = observed.min(), observed.max()
    axes.plot(ends, ends, color=GREY, linewidth=1)
    dots(axes, observed, predicted, BLUE, len(observed))
    dress(axes, "Predicted against true values", "true", "predicted")


def residuals(axes: Axes, verdict: Fields) -> None:
    observed, predicted = _checked_points(verdict)
    errors = predicted - observed
    if (noise := verdict["noise"]) > 0:
        axes.axhspan(-2 * noise, 2 * noise, color=ORANGE, alpha=0.18, lw=0, label="±2 × noise")
        legend(axes, "upper right")
    axes.axhline(0, color=GREY, linewidth=1)
    dots(axes, observed, errors, BLUE, len(observed))
    title = f"Largest error: {quantity(np.abs(errors).max())}"
    dress(axes, "", "true", "predicted − true")
    # On the right, clear of the axis's power of ten.
    axes.set_title(title, loc="right", fontsize=SMALL + 1.5, color=INK)


def costs(panels: list[Axes], stages: dict[str, Fields]) -> None:
    books = stages.values()
    columns = (
        ("Time", [stage["seconds"] for stage in books], seconds),
        ("Peak memory", [max(s["driver_memory"], s["worker_memory"]) for s in books], memory),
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
    panels[0].set_yticks(rows, [label_text(name) for name in stages], **VERBATIM)
