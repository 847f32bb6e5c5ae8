"""A result on standard output, for people or as JSON."""

import json
import math
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ridgedask._api.result import Result


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def query_counts(values: int, gradients: int) -> str:
    return f"{values:,} values" + (f", {gradients:,} gradients" if gradients else "")


def verdict_text(verified: bool, reason: str) -> str:
    return f"{'verified' if verified else 'NOT verified'}. {reason}"


def print_rows(rows: Mapping[str, str | None]) -> None:
    """Labels and their texts in two columns, without the rows that have no text."""
    width = 2 + max(map(len, rows))
    for label, text in rows.items():
        if text:
            click.echo(f"{label:<{width}}" + text.replace("\n", "\n" + " " * width))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(fields: dict[str, Any]) -> None:
    """Strict JSON: a figure that is not finite becomes null."""
    click.echo(json.dumps(_plain(fields), indent=2, allow_nan=False))


def summary_fields(result: "Result") -> dict[str, Any]:
    n_ridges, dim = result.directions.shape
    fields = {
        "method": result.method,
        "method_reason": result._snapshot.choice["why"],
        "link": result.link,
        "dim": dim,
        "n_outputs": result._stored.ridges.n_outputs,
        "n_ridges": n_ridges,
        "activation": result.activation,
        "gated": result._stored.ridges.gated,
        "verified": bool(result.verified),
        "reason": result.reason,
        "n_queries": result.n_queries,
        "n_gradient_queries": result.n_gradient_queries,
        "seconds": result._snapshot.status["seconds"],
        "worst_error_estimate": float(result.error_estimates.max()) if n_ridges else None,
        "error_estimates": result.error_estimates.tolist(),
        "noise": result.noise,
        "detection_floor": result.detection_floor,
        "unseen_share": result.unseen_share,
        "resolution_angle": result.resolution_angle,
        "n_failed": result.n_failed,
        "stages": result.stages,
    }
    if result._stored.is_surrogate:
        fields["transforms"] = result.transforms
    return fields if result.r2 is None else fields | {"r2": result.r2}


def _figure(value: float | None, meaning: str) -> str | None:
    if value is None:
        return None
    return f"{value:.1e} ({meaning})" if math.isfinite(value) else "unknown"


def print_table(corner: str, headings: list[str], rows: list[tuple[str, list[str]]]) -> None:
    """After an empty line. Each row is a label and its cells."""
    rows = [(corner, headings), *rows]
    first = max(len(label) for label, _ in rows)
    width = 3 + max(len(cell) for _, cells in rows for cell in cells)
    click.echo()
    for label, cells in rows:
        click.echo(label.ljust(first) + "".join(cell.rjust(width) for cell in cells))


def _sensitivity_fields(result: "Result") -> dict[str, Any] | None:
    if (shown := result._stored.shown_sensitivity) is None:
        return None
    indices = {
        name: value if isinstance(value, list) else value.tolist()
        for name, value in vars(shown[0]).items()
    }
    return indices | {"warnings": shown[1]}


def _print_sensitivity(result: "Result") -> None:
    from ridgedask._report.effects import sobol_table

    if table := sobol_table(result._stored):
        rows = [(row.name, [row.first, row.total]) for row in table.rows]
        print_table("Sobol indices", ["first order", "total"], rows)
        for note in table.notes:
            click.echo(note)


def print_summary(result: "Result", as_json: bool, **extra: Any) -> None:
    """``extra`` adds fields to the JSON, and rows to the text."""
    fields = summary_fields(result)
    if as_json:
        print_json(fields | {"sensitivity": _sensitivity_fields(result)} | extra)
        return
    from ridgedask._report.words import r_squared

    worst = fields["worst_error_estimate"] if result.verified else None
    queries = query_counts(result.n_queries, result.n_gradient_queries)
    rows = {
        "Ridges": f"{fields['n_ridges']} in {fields['dim']} dimensions",
        "Method": fields["method_reason"] and f"{result.method}, since {fields['method_reason']}",
        "Link": None if result.link == "identity" else f"{result.link}: the ridges give the logits",
        "Outputs": str(fields["n_outputs"]) if fields["n_outputs"] > 1 else None,
        "Activation": ", ".join(filter(None, (fields["activation"], fields["gated"] and "gated"))),
        "Queries": None if fields["method"] == "fit" else queries,
        "Failed runs": f"{result.n_failed:,}" if result.n_failed else None,
        "Logarithms": ", ".join(result._stored.logarithms),
        "Time": duration(fields["seconds"]),
        "Held-out R2": None if result.r2 is None else r_squared(result.r2),
        "Error estimate": _figure(worst, "worst direction"),
        "Detection floor": _figure(result.detection_floor, "a weaker ridge may be missing"),
        "Unseen share": _figure(
            result.unseen_share, "a feature in less of the domain may be missing"
        ),
        "Resolution angle": _figure(result.resolution_angle, "closer ridges may pass for one"),
        "Verdict": verdict_text(result.verified, result.reason),
    }
    for name, value in extra.items():
        rows[name.replace("_", " ").capitalize()] = (
            f"{value:.1e}" if isinstance(value, float) else value and str(value)
        )
    print_rows(rows)
    _print_sensitivity(result)
