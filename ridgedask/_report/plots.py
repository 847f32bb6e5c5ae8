"""The report's pictures by name, as Matplotlib figures that pyplot knows nothing of."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ridgedask._errors import UsageError
from ridgedask._report import evidence, facts, ridges, simulator
from ridgedask._report.sensitivity import Indices, is_shown, shown_indices
from ridgedask._report.stored import StoredModel
from ridgedask._report.style import new_figure
from ridgedask._store.snapshot import Snapshot

Panel = Callable[[Axes], None]

_SPECTRA = {
    "gradient_spectrum": "Gradients",
    "hessian_spectrum": "Hessians",
    "jacobian_spectrum": "Jacobians",
}
UNDER_THE_LAW: dict[str, Callable[[StoredModel, Indices], Figure]] = {
    "effects": simulator.main_effects,
    "distribution": simulator.distribution,
}
_ROW_HEIGHT = 3.2  # inches


def _spectrum_panels(snapshot: Snapshot) -> list[Panel]:
    """That of the matrices which were searched comes last."""
    searched = f"{facts.searched_matrix(snapshot).lower()}_spectrum"
    return [
        partial(evidence.spectrum, fields=snapshot.outcome[name], of=_SPECTRA[name])
        for name in sorted(_SPECTRA, key=lambda name: name == searched)
        if name in snapshot.outcome
    ]


def _row(panels: list[Panel]) -> Figure:
    figure = new_figure(_ROW_HEIGHT)
    for number, draw in enumerate(panels, start=1):
        draw(figure.add_subplot(1, len(panels), number))
    return figure


def _searches(snapshot: Snapshot) -> Figure:
    searches, figure = snapshot.outcome["searches"], new_figure(_ROW_HEIGHT)
    left, middle, right = figure.subplots(1, 3, width_ratios=[4, 3.4, 2.6])
    evidence.scores(left, searches)
    matrix = facts.searched_matrix(snapshot)
    spectrum = snapshot.outcome.get(f"{matrix.lower()}_spectrum", {})
    evidence.discoveries(middle, searches, spectrum.get("rank"), matrix)
    evidence.cluster_sizes(right, searches)
    return figure


def _rows(name: str, noun: str, snapshot: Snapshot) -> Figure:
    model = StoredModel(snapshot)
    rows = model.effects if name == "directions" else snapshot.outcome["model"][name]
    return ridges.rows_figure(rows, model.output_labels if name == "outer" else model.labels, noun)


def _is_of_runs(snapshot: Snapshot) -> bool:
    return snapshot.outcome.get("verdict", {}).get("r2") is not None


def _under_the_law(name: str, snapshot: Snapshot) -> Figure:
    if isinstance(found := shown_indices(model := StoredModel(snapshot)), str):
        raise UsageError(found)
    return UNDER_THE_LAW[name](model, found)


def _predictions(snapshot: Snapshot) -> Figure:
    if "outer" in snapshot.outcome.get("model", ()) and _is_of_runs(snapshot):
        model = StoredModel(snapshot)
        if len(snapshot.outcome["verdict"]["observed"]) >= model.ridges.n_outputs:
            return simulator.predictions(model)
    draws = evidence.predictions, evidence.residuals
    return _row([partial(draw, verdict=snapshot.outcome["verdict"]) for draw in draws])


def _stages(snapshot: Snapshot) -> Figure:
    stages = snapshot.status["stages"]
    figure = new_figure(0.6 + 0.3 * len(stages))
    evidence.costs(list(figure.subplots(1, 3)), stages)
    return figure


def _overview(snapshot: Snapshot) -> Figure:
    """The last spectrum, the directions and the profiles, or what the run has in their place."""
    names, panels = available(snapshot), _spectrum_panels(snapshot)
    if "directions" in names:
        model = StoredModel(snapshot)
        panels = [
            *panels[-1:],
            lambda axes: ridges.heat_map(axes, model.effects, model.labels, 0.25),
            lambda axes: ridges.all_profiles(axes, ridges.Curves.of(model.ridges)),
        ]
    if "predictions" in names and len(panels) < 3:
        panels.append(partial(evidence.predictions, verdict=snapshot.outcome["verdict"]))
    return _row(panels)


_PLOTS: dict[str, Callable[[Snapshot], Figure]] = {
    "overview": _overview,
    **{name: partial(_under_the_law, name) for name in UNDER_THE_LAW},
    "spectra": lambda snapshot: _row(_spectrum_panels(snapshot)),
    "searches": _searches,
    "directions": partial(_rows, "directions", "direction"),
    "outer": partial(_rows, "outer", "outer vector"),
    "multipliers": partial(_rows, "multipliers", "multiplier"),
    "profiles": lambda snapshot: ridges.profiles_figure(StoredModel(snapshot).ridges),
    "predictions": _predictions,
    "failures": evidence.failures_figure,
    "stages": _stages,
}


def available(snapshot: Snapshot) -> list[str]:
    """The names of the pictures for which the run has something to show."""
    outcome = snapshot.outcome

    def holds(name: str, array: str) -> bool:
        return name in outcome and len(outcome[name].get(array, ())) > 0

    has = {
        "spectra": any(name in outcome for name in _SPECTRA),
        "searches": holds("searches", "scores"),
        "directions": holds("model", "directions"),
        "outer": holds("model", "outer"),
        "multipliers": holds("model", "multipliers"),
        "profiles": holds("model", "directions"),
        "predictions": holds("verdict", "observed"),
        "failures": holds("failures", "points"),
        "stages": bool(snapshot.status["stages"]),
    }
    has |= dict.fromkeys(UNDER_THE_LAW, _is_of_runs(snapshot) and is_shown(StoredModel(snapshot)))
    has["overview"] = has["spectra"] or has["directions"] or has["predictions"]
    return [name for name in _PLOTS if has[name]]


def plot(snapshot: Snapshot, name: str) -> Figure:
    if not isinstance(name, str) or name not in _PLOTS:
        raise UsageError(f"There is no plot {name!r}. The plots are {', '.join(_PLOTS)}.")
    if name not in (names := available(snapshot)):
        raise UsageError(
            f"This run has nothing to show for {name!r}. It has {', '.join(names) or 'no plots'}."
        )
    return _PLOTS[name](snapshot)
