"""The look that all pictures share. Nothing here touches pyplot or Matplotlib's settings."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, NullLocator

from ridgedask._linalg import Array

# Blue and orange stay apart under the common kinds of colour blindness.
BLUE, ORANGE, GREY, INK, FAINT = "#1f63b5", "#d9730d", "#98a2b0", "#2b3440", "#e8ecf1"
WIDTH = 10.0  # inches
SMALL = 9  # points
# Matplotlib would typeset what stands between dollar signs, or hand it to TeX.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST_LABEL = 24


class NotebookFigure(Figure):
    """Jupyter shows a plain Figure only after pyplot has been loaded."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_figure(height: float) -> Figure:
    layout = ConstrainedLayoutEngine(wspace=0.05, hspace=0.04)
    return NotebookFigure(figsize=(WIDTH, height), layout=layout, facecolor="white")


def dress(axes: Axes, title: str, xlabel: str = "", ylabel: str = "", counts: str = "") -> None:
    """``counts`` has "x" and "y" for the axes that take only whole numbers."""
    axes.set_title(title, loc="left", fontsize=SMALL + 1.5, color=INK)
    axes.set_xlabel(xlabel, fontsize=SMALL, color=INK)
    axes.set_ylabel(ylabel, fontsize=SMALL, color=INK)
    axes.tick_params(which="both", labelsize=SMALL - 1, color=GREY, labelcolor=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(SMALL - 1)
        axis.set_minor_locator(NullLocator())
    if axes.get_yscale() == "log":  # less than two decades might hold no labelled tick
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, high / 100), high)
    for letter in counts:
        whole = MaxNLocator(nbins=6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        getattr(axes, f"{letter}axis").set_major_locator(whole)
    axes.set_axisbelow(True)
    axes.grid(color=FAINT, linewidth=0.7)


def legend(axes: Axes, where: Any = "best") -> None:
    axes.legend(loc=where, fontsize=SMALL - 1, labelcolor=INK, edgecolor=GREY, framealpha=0.9)


def dots(axes: Axes, x: Array, y: Array, color: str, among: int, label: str | None = None) -> None:
    """Markers sized for a plot of ``among`` points. Very many go into a page as pixels."""
    size = float(np.clip(40 / np.sqrt(max(among, 1)), 2.2, 5.5))
    axes.plot(x, y, "o", ms=size, mew=0, color=color, label=label, rasterized=among > 1500)


def label_text(name: str) -> str:
    """A user's name on one short line. SVG cannot hold control characters."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
