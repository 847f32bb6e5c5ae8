"""Pictures of what a model's inputs do to its outputs, and of how well it predicts each."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ridgedask._model.law import scores_of
from ridgedask._report import evidence
from ridgedask._report.effects import shown_outputs
from ridgedask._report.sensitivity import Indices
from ridgedask._report.stored import StoredModel
from ridgedask._report.style import (
    BLUE,
    INK,
    ORANGE,
    SMALL,
    VERBATIM,
    dress,
    label_text,
    new_figure,
)

_OUTPUTS, _INPUTS, _HEIGHT = 4, 4, 2.4
_LEVELS, _DRAWS, _MANY_DRAWS = np.linspace(0.01, 0.99, 17), 128, 4096


def _named(axes: Axes, **labels: str) -> None:
    for axis, name in labels.items():
        getattr(axes, f"set_{axis}label")(label_text(name), fontsize=SMALL, color=INK, **VERBATIM)


def main_effects(model: StoredModel, found: Indices) -> Figure:
    """E[y | xᵢ], for the inputs with the largest first indices."""
    law, (inputs, names), outputs = found.law, model.groups(), shown_outputs(model, _OUTPUTS)
    first, width = found.values.first.reshape(len(names), -1), min(_INPUTS, len(names))
    figure, draws = new_figure(_HEIGHT * len(outputs)), law.drawn(_DRAWS)
    grid = figure.subplots(len(outputs), width, sharey="row", squeeze=False)
    for k, row in zip(outputs, grid, strict=True):
        for i, axes in zip(np.argsort(-first[:, k], kind="stable"), row, strict=False):
            known = np.arange(len(names)) == i
            x = [law.points(law.given(known, z, draws)) for z in scores_of(_LEVELS)]
            means = model.predict(np.vstack(x)).reshape(len(x), _DRAWS, -1)[..., k].mean(axis=1)
            places = np.array(x)[:, 0, inputs == i]
            if levels := model.categories.get(names[i]):
                axes.plot(places @ np.arange(1, len(levels)), means, "o", color=BLUE)
                axes.set_xticks(range(len(levels)), list(map(label_text, levels)), **VERBATIM)
            else:
                axes.plot(places[:, 0], means, color=BLUE)
            dress(axes, "")
            _named(axes, x=names[i])
        _named(row[0], y=model.output_names[k])
    return figure


def distribution(model: StoredModel, found: Indices) -> Figure:
    y = model.predict(found.law.points(found.law.drawn(_MANY_DRAWS))).reshape(_MANY_DRAWS, -1)
    outputs, figure = shown_outputs(model, _OUTPUTS), new_figure(_HEIGHT)
    for k, axes in zip(outputs, figure.subplots(1, len(outputs), squeeze=False)[0], strict=True):
        low, *marks, high = np.quantile(y[:, k], [0.001, 0.05, 0.5, 0.95, 0.999])
        slack = 1e-9 * max(abs(low), abs(high)) or 1.0
        axes.hist(y[:, k], 50, range=(low - slack, high + slack), color=BLUE)
        for mark in marks:
            axes.axvline(mark, color=ORANGE, linewidth=1)
        dress(axes, ", ".join(f"{mark:.3g}" for mark in marks))
        axes.set_yticks([])
        _named(axes, x=model.output_names[k])
    return figure


def predictions(model: StoredModel) -> Figure:
    """Of several outputs, each in its own units."""
    verdict, p = model.snapshot.outcome["verdict"], model.ridges.n_outputs
    outputs, figure = shown_outputs(model, _OUTPUTS), new_figure(_HEIGHT + 0.4)
    for k, axes in zip(outputs, figure.subplots(1, len(outputs)), strict=True):
        evidence.predictions(
            axes, {name: verdict[name][k::p] for name in ("observed", "predicted")}
        )
        axes.set_title(
            label_text(model.output_names[k]), loc="left", fontsize=SMALL + 1.5, **VERBATIM
        )
    return figure
