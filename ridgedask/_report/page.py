"""A run as HTML: the whole report in one file, and a summary for Jupyter."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from ridgedask._report import effects, facts
from ridgedask._report.plots import UNDER_THE_LAW, available, plot
from ridgedask._report.sensitivity import shown_indices
from ridgedask._report.stored import StoredModel
from ridgedask._report.words import key_figures
from ridgedask._store.snapshot import Snapshot

_DOTS_PER_INCH = 170  # of heat maps and dense clouds; the rest of a picture is vectors
_SUMMARY_RIDGES = 5
_NOT_ON_THE_PAGE = ("overview", "stages")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ridgedask._report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _picture(draw: Callable[[], Figure], name: str) -> str:
    """A data URL for an <img>, inside which a browser runs nothing and fetches nothing."""
    buffer = io.BytesIO()
    # Text stays text, which the browser draws in its own fonts: Matplotlib's lack many scripts.
    settings: Any = {"svg.fonttype": "none", "svg.image_inline": True, "svg.hashsalt": name}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        draw().savefig(buffer, format="svg", dpi=_DOTS_PER_INCH, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode("ascii")


def _render(template: str, snapshot: Snapshot, pictured: Sequence[str] = (), **more: Any) -> str:
    model = StoredModel(snapshot) if "model" in snapshot.outcome else None
    done = snapshot.status["state"] == "done" and "verdict" in snapshot.outcome
    found = shown_indices(model) if model and done else ""
    sobol, notes = effects.sobol_tables(model, found) if model else ([], [])
    draws = {name: partial(plot, snapshot, name) for name in pictured if name not in UNDER_THE_LAW}
    if model and not isinstance(found, str):
        draws |= {
            n: partial(draw, model, found) for n, draw in UNDER_THE_LAW.items() if n in pictured
        }
    return _TEMPLATES.get_template(template).render(
        pictures={name: _picture(draw, name) for name, draw in draws.items()},
        headline=facts.headline(snapshot),
        figures=key_figures(snapshot),
        ridges=facts.ridge_rows(model),
        model=model,
        sobol=sobol,
        sobol_notes=" ".join(notes),
        linear=effects.linear_rows(model) if model else [],
        **more,
    )


def page_html(snapshot: Snapshot, title: str) -> str:
    """The report, with no script and no reference to anything outside it."""
    shown = [name for name in available(snapshot) if name not in _NOT_ON_THE_PAGE]
    return _render(
        "page.html",
        snapshot,
        shown,
        title=title,
        subtitle=facts.subtitle(snapshot),
        is_fit=snapshot.settings["method"] in ("fit", "approximate"),
        errors=snapshot.outcome.get("failures", {}).get("errors", []),
        matrix=facts.searched_matrix(snapshot),
        has_jacobians="jacobian_spectrum" in snapshot.outcome,
        strongest=facts.STRONGEST,
        link=snapshot.choice["link"],
        stages=facts.stage_rows(snapshot),
        settings=facts.settings_rows(snapshot),
        versions=snapshot.versions,
    )


def summary_html(snapshot: Snapshot) -> str:
    """A fragment that takes its colours from the notebook's theme."""
    return _render("summary.html", snapshot, shown=_SUMMARY_RIDGES, plots=available(snapshot))
