"""Figures as people read them, in the shell and in the report alike."""

import math
from datetime import timedelta

from ridgedask._model.norms import Norm
from ridgedask._store.snapshot import Snapshot


def quantity(value: float) -> str:
    """Two or three significant digits."""
    if not math.isfinite(value):
        return "unknown"
    if value == 0:
        return "0"
    if 1e-2 <= abs(value) < 999.5:
        return f"{value:#.3g}".rstrip(".")
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def r_squared(value: float) -> str:
    """Never rounded up to a perfect fit."""
    return f"1 - {quantity(1 - value)}" if 0.99995 <= value < 1 else f"{value:.4f}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    if (years := seconds / timedelta(days=365).total_seconds()) > 2:
        return f"{years:.2g} years"
    return str(timedelta(seconds=round(seconds)))


def query_counts(values: int, gradients: int) -> str:
    return f"{values:,} values" + (f", {gradients:,} gradients" if gradients else "")


def verdict_text(verified: bool, reason: str) -> str:
    return f"{'verified' if verified else 'NOT verified'}. {reason}"


def key_figures(snapshot: Snapshot) -> dict[str, str]:
    outcome, stages = snapshot.outcome, snapshot.status["stages"].values()
    figures, model = {}, outcome.get("model", {})
    if model:
        figures["Ridges"] = f"{len(model['directions']):,}"
    figures["Inputs"] = f"{snapshot.settings['dim']:,}"
    if "outer" in model:
        figures["Outputs"] = f"{model['outer'].shape[1]:,}"
    if "activation" in model:
        figures["Activation"] = model["activation"] + (", gated" if "multipliers" in model else "")
    for side in ("before", "after"):
        if norm := Norm.from_fields(model, f"norm_{side}"):
            figures[f"Norm {side}"] = f"{norm}{', and a skip connection' * model.get('skip', 0)}"
    if verdict := outcome.get("verdict"):
        if verdict.get("precision") not in (None, "float64"):
            figures["Precision"] = verdict["precision"]
        if verdict.get("r2") is not None:
            figures["Held-out R²"] = r_squared(verdict["r2"])
        if verdict["verified"] and len(verdict["direction_errors"]):
            figures["Error estimate"] = quantity(verdict["direction_errors"].max())
        if len(verdict["observed"]):
            figures["Misfit"] = quantity(verdict["misfit"])
            figures["Noise"] = quantity(verdict["noise"])
            figures["Detection floor"] = quantity(verdict["detection_floor"])
        for limit in ("unseen_share", "resolution_angle"):
            if verdict.get(limit) is not None:
                figures[limit.replace("_", " ").capitalize()] = quantity(verdict[limit])
    if snapshot.settings["method"] == "fit" and (n_rows := snapshot.status.get("n_rows")):
        figures["Rows"] = f"{n_rows:,}"
    if n_failed := outcome.get("failures", {}).get("count"):
        figures["Failed runs"] = f"{n_failed:,}"
    if any(totals := [sum(s[key] for s in stages) for key in ("queries", "gradient_queries")]):
        done = snapshot.status["state"] == "done"
        figures["Queries" if done else "Queries, made or planned"] = query_counts(*totals)
    if stages:
        figures["Time"] = duration(snapshot.status.get("seconds", 0.0))
    return figures
