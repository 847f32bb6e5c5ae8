"""Pictures of the model: its directions and its profiles."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from ridgedask._linalg import Array, rms
from ridgedask._model.layer import Layer
from ridgedask._report import style
from ridgedask._report.style import BLUE, GREY, INK, SMALL, VERBATIM, dots, dress
from ridgedask._report.words import count

_POSITIONS = np.linspace(-1, 1, 161)
# Cells to a side of the heat map that still get a few pixels each.
_MOST_CELLS = 200
_MOST_NAMES = 64
_MOST_NUMBERS = 12  # to a side, for writing the entries into their cells
_PANELS, _PANELS_ACROSS = 12, 4


@dataclass(frozen=True)
class Curves:
    """Each profile over the range on which it was measured."""

    t: Array  # (m, points)
    values: Array
    strengths: Array  # (m,) the RMS of the values without their best straight line

    @classmethod
    def of(cls, model: Layer) -> Self:
        t = np.linspace(model.supports[:, 0], model.supports[:, 1], len(_POSITIONS)).T
        values = model.profiles(t.T).T
        slopes = values @ _POSITIONS / (_POSITIONS @ _POSITIONS)
        bends = values - values.mean(axis=1, keepdims=True) - np.outer(slopes, _POSITIONS)
        return cls(t, values, rms(bends, 1))


def pooled(matrix: Array, most: int) -> tuple[Array, int, int]:
    """At most ``most`` cells to a side, and the rows and columns that each stands for. A cell
    keeps its entry of largest size: an average would wash out all but the densest directions."""
    down, across = (math.ceil(n / most) for n in matrix.shape)
    padded = np.pad(matrix, ((0, -matrix.shape[0] % down), (0, -matrix.shape[1] % across)))
    cells = padded.reshape(len(padded) // down, down, -1, across)
    high, low = cells.max(axis=(1, 3)), cells.min(axis=(1, 3))
    return np.where(high >= -low, high, low), down, across


def heat_map(
    axes: Axes, directions: Array, names: list[str], share: float = 1.0, noun: str = "direction"
) -> None:
    """``share`` is the part of the figure's width that ``axes`` has."""
    m, dim = directions.shape
    cells, down, across = pooled(directions, _MOST_CELLS)
    limit = np.abs(cells).max()
    image = axes.imshow(
        cells,
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, cells.shape[1] * across - 0.5, cells.shape[0] * down + 0.5, 0.5),
    )
    pooling = f" (largest of each {down} × {across})" if down * across > 1 else ""
    dress(axes, f"{count(m, noun)}{pooling}", "", "ridge", "y")
    axes.set(xlim=(-0.5, dim - 0.5), ylim=(m + 0.5, 0.5))
    axes.grid(False)
    axes.spines[:].set(visible=True, color=GREY)
    if m <= _MOST_NUMBERS:
        axes.set_yticks(range(1, m + 1))
    room = _MOST_NAMES * share
    rounded = MaxNLocator(int(room / 3), integer=True, steps=[1, 2, 5, 10]).tick_values(0, dim - 1)
    named = range(0, dim, 1 if dim <= room else int(rounded[1] - rounded[0]))
    labels = [style.label_text(names[j]) for j in named]
    upright = len(labels) * (max(map(len, labels)) + 2) <= 2 * room
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    turn = {} if upright else slanted if 2 * len(labels) <= room else {"rotation": 90}
    axes.set_xticks(named, labels, **turn, **VERBATIM)
    if m <= _MOST_NUMBERS * share and dim <= 1.5 * _MOST_NUMBERS * share:
        for (i, j), entry in np.ndenumerate(directions):
            color = "white" if abs(entry) > 0.6 * limit else INK
            text = f"{entry:z.2f}".replace("-", "−")
            axes.text(j, i + 1, text, ha="center", va="center", fontsize=SMALL - 1, color=color)
    bar = axes.figure.colorbar(image, ax=axes, pad=0.015, fraction=0.04, aspect=25)
    bar.ax.tick_params(labelsize=SMALL - 1, color=GREY, labelcolor=INK)
    bar.ax.spines[:].set_visible(False)


def rows_figure(rows: Array, names: list[str], noun: str) -> Figure:
    """A heat map with a row for each ridge and a column for each name."""
    longest = max(len(style.label_text(name)) for name in names)
    figure = style.new_figure(min(1.2 + 0.3 * len(rows), 5.2) + 0.065 * longest)
    heat_map(figure.subplots(), rows, names, noun=noun)
    return figure


def all_profiles(axes: Axes, curves: Curves) -> None:
    m = len(curves.t)
    lines = LineCollection(
        list(np.stack([curves.t, curves.values], axis=-1)),
        colors=BLUE,
        linewidths=1.3 if m <= _PANELS else 0.8,
        alpha=float(np.clip(3 / np.sqrt(m), 0.08, 0.9)),
        rasterized=m > 50,
    )
    axes.add_collection(lines)
    axes.autoscale_view()
    dress(axes, count(m, "profile"), "t = a·x", "g(t)")


def _strengths(axes: Axes, strengths: Array) -> None:
    ranked = np.sort(strengths[strengths > 0])[::-1]
    dots(axes, np.arange(1, len(ranked) + 1), ranked, BLUE, len(ranked))
    if len(ranked) and ranked[0] > 100 * ranked[-1]:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    dress(axes, "Strengths", "ridges, strongest first", "RMS of the nonlinear part", "x")


def _panels(parent: FigureBase, curves: Curves, titles: dict[int, str]) -> None:
    down = math.ceil(len(titles) / _PANELS_ACROSS)
    for number, (i, title) in enumerate(titles.items(), start=1):
        axes = parent.add_subplot(down, math.ceil(len(titles) / down), number)
        axes.plot(curves.t[i], curves.values[i], color=BLUE, linewidth=1.6)
        dress(axes, "")
        axes.set_title(title, loc="right", fontsize=SMALL, color=INK)
        axes.locator_params(nbins=4)


def profiles_figure(model: Layer) -> Figure:
    """A panel for each profile. Of many: all in one panel, and a range of them by strength."""
    curves, m = Curves.of(model), len(model)
    if m <= _PANELS:
        figure = style.new_figure(2.1 * math.ceil(m / _PANELS_ACROSS) + (1.0 if m < 3 else 0.3))
        _panels(figure, curves, {i: f"ridge {i + 1}" for i in range(m)})
        return figure
    figure = style.new_figure(6.8)
    halves = figure.add_gridspec(2, 1, height_ratios=[3, 3.8])
    left, right = figure.add_subfigure(halves[0]).subplots(1, 2)
    all_profiles(left, curves)
    _strengths(right, curves.strengths)
    ranks = np.linspace(0, m - 1, 2 * _PANELS_ACROSS).round().astype(int)
    shown = np.argsort(-curves.strengths)[ranks]
    titles = {i: f"ridge {i + 1}" for i in shown}
    titles[shown[0]] += " (strongest)"
    titles[shown[-1]] += " (weakest)"
    _panels(figure.add_subfigure(halves[1]), curves, titles)
    return figure
