"""A result on standard output, for people or as JSON."""

from typing import Any

import click

from ridgedask._api.result import Result
from ridgedask._cli.printing import print_json, print_rows, print_table
from ridgedask._report.effects import sobol_tables
from ridgedask._report.sensitivity import shown_indices
from ridgedask._report.words import key_figures, quantity, verdict_text

# Those of `Result` that JSON has under their own names.
_MEMBERS = (
    "method link activation precision skip verified reason n_queries n_gradient_queries "
    "error_estimates noise "
    "detection_floor unseen_share resolution_angle n_failed stages"
)
_MEANINGS = {
    "Error estimate": "worst direction",
    "Detection floor": "a weaker ridge may be missing",
    "Unseen share": "a feature in less of the domain may be missing",
    "Resolution angle": "closer ridges may pass for one",
}


def _fields(result: Result) -> dict[str, Any]:
    model, shown = result._stored, shown_indices(result._stored)
    fields = {name: getattr(result, name) for name in _MEMBERS.split()} | {
        "method_reason": model.snapshot.choice["why"],
        "dim": model.dim,
        "n_outputs": model.ridges.n_outputs,
        "n_ridges": len(model.ridges),
        **{name: norm and vars(norm) for name, norm in model.model.norms.items()},
        "gated": model.ridges.gated,
        "seconds": model.snapshot.status["seconds"],
        "worst_error_estimate": max(result.error_estimates, default=None),
        "sensitivity": None,
    }
    if not isinstance(shown, str):
        fields["sensitivity"] = vars(shown.values) | {"warnings": shown.caveats}
    elif shown:
        fields["sensitivity_refused"] = shown
    if model.is_surrogate:
        fields["transforms"] = result.transforms
    if result.r2 is not None:
        fields |= {name: getattr(result, name) for name in ("r2", "r2_by_output", "output_names")}
    return fields


def print_summary(result: Result, as_json: bool, **extra: Any) -> None:
    """``extra`` adds fields to the JSON, and rows to the text."""
    if as_json:
        print_json(_fields(result) | extra)
        return
    why = result._snapshot.choice["why"]
    rows: dict[str, str | None] = {
        "Method": why and f"{result.method}, since {why}",
        "Link": None if result.link == "identity" else f"{result.link}: the ridges give the logits",
    }
    for label, text in key_figures(result._snapshot).items():
        meaning = f" ({_MEANINGS[label]})" if label in _MEANINGS else ""
        rows[label.replace("²", "2")] = text + meaning  # a console may take nothing but ASCII
    rows["Logarithms"] = ", ".join(result._stored.logarithms)
    rows["Verdict"] = verdict_text(result.verified, result.reason)
    for name, value in extra.items():
        text = quantity(value) if isinstance(value, float) else value and str(value)
        rows[name.replace("_", " ").capitalize()] = text
    print_rows(rows)
    tables, notes = sobol_tables(result._stored, shown_indices(result._stored))
    for table in tables:
        title = f"Sobol indices of {table.title}" if table.title else "Sobol indices"
        print_table(
            title, ["first order", "total", "Shapley"], [(r[0], r[1:4]) for r in table.rows]
        )
    for note in notes:
        click.echo(note)
