"""What the page says in words and tables. All of it is plain text, which the templates escape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask._linalg import Array
from ridgedask._report.ridges import Curves
from ridgedask._report.stored import StoredModel
from ridgedask._report.words import count, memory, quantity, r_squared, seconds
from ridgedask._store.snapshot import Snapshot

_LEADING_INPUTS = 4
_NEGLIGIBLE = 0.005  # of a unit vector: rounds to 0.00
_LONGEST_SETTING = 200
# A table of more ridges than these two together is cut down to them.
STRONGEST, _LEAST_CERTAIN = 150, 50


@dataclass(frozen=True)
class Headline:
    tone: str  # good, doubtful, bad or open
    title: str
    text: str
    error: str | None = None


def headline(snapshot: Snapshot) -> Headline:
    status, state = snapshot.status, snapshot.status["state"]
    where = f" in stage “{status['stage']}”" if status.get("stage") else ""
    if state == "done" and (verdict := snapshot.outcome.get("verdict")):
        if "surrogate" in snapshot.outcome:
            directions = "identified" if verdict["verified"] else "not identified"
            title = f"A surrogate, with directions that are {directions}"
            return Headline("good" if verdict["verified"] else "open", title, verdict["reason"])
        if verdict["verified"]:
            return Headline("good", "Verified", verdict["reason"])
        return Headline("doubtful", "Not verified", verdict["reason"])
    if state == "failed":
        text = "There is no result. Once the cause is mended, the run resumes from its store."
        return Headline("bad", f"Failed{where}", text, status.get("error"))
    if state == "running":
        return Headline("open", f"Still running{where}", "This is what the run has found so far.")
    if state == "queued":
        return Headline("open", "Queued", f"Waiting for: {status.get('waiting') or 'its start'}.")
    text = "There is no result yet. The same command resumes the run from its finished blocks."
    return Headline("doubtful", f"Interrupted{where}", text)


def searched_matrix(snapshot: Snapshot) -> str:
    """What the searches ran among. Hessians serve where Jacobians were not tried, or did not do."""
    outcome = snapshot.outcome
    only_jacobians = "jacobian_spectrum" in outcome and "hessian_spectrum" not in outcome
    return "Jacobian" if only_jacobians else "Hessian"


def key_figures(snapshot: Snapshot) -> dict[str, str]:
    outcome, stages = snapshot.outcome, snapshot.status["stages"].values()
    figures = {}
    if "model" in outcome:
        figures["Ridges"] = f"{len(outcome['model']['directions']):,}"
    figures["Inputs"] = f"{snapshot.settings['dim']:,}"
    model = outcome.get("model", {})
    if "outer" in model:
        figures["Outputs"] = f"{model['outer'].shape[1]:,}"
    if "activation" in model:
        figures["Activation"] = model["activation"] + (", gated" if "multipliers" in model else "")
    if verdict := outcome.get("verdict"):
        if verdict.get("r2") is not None:
            figures["Held-out R²"] = r_squared(verdict["r2"])
        if verdict["verified"] and len(verdict["direction_errors"]):
            figures["Direction error"] = quantity(verdict["direction_errors"].max())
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
    for label, key in (("Values of f", "queries"), ("Gradients", "gradient_queries")):
        if total := sum(stage[key] for stage in stages):
            done = snapshot.status["state"] == "done"
            figures[label if done else f"{label}, made or planned"] = f"{total:,}"
    if stages:
        figures["Time"] = seconds(snapshot.status.get("seconds", 0.0))
    return figures


def _leading_terms(direction: Array, names: list[str]) -> list[tuple[str, str]]:
    order = np.argsort(-np.abs(direction), kind="stable")[:_LEADING_INPUTS]
    order = order[(np.abs(direction[order]) >= _NEGLIGIBLE) | (order == order[0])]
    return [(f"{direction[j]:+.2f}".replace("-", "−"), names[j]) for j in order]


def ridge_rows(model: StoredModel | None) -> list[dict[str, Any]]:
    """A row for each ridge, strongest first. Of very many: the strongest and the least certain."""
    if model is None or not len(model.ridges):
        return []
    strengths, verdict = (
        Curves.of(model.ridges).strengths,
        model.snapshot.outcome.get("verdict", {}),
    )
    errors = verdict.get("direction_errors", ())
    order, known = np.argsort(-strengths, kind="stable"), len(errors) == len(strengths)
    if len(order) > STRONGEST + _LEAST_CERTAIN:
        rest = order[STRONGEST:][::-1]  # among equal errors, the weakest
        rest = rest[np.argsort(-errors[rest], kind="stable")] if known else rest
        order = np.concatenate([order[:STRONGEST], rest[:_LEAST_CERTAIN]])
    return [
        {
            "index": i + 1,
            "terms": _leading_terms(model.effects[i], model.labels),
            "more": np.sum(np.abs(model.effects[i]) >= _NEGLIGIBLE) > _LEADING_INPUTS,
            "strength": quantity(strengths[i]),
            "error": quantity(errors[i]) if known and verdict["verified"] else "unknown",
        }
        for i in order
    ]


def stage_rows(snapshot: Snapshot) -> list[dict[str, Any]]:
    stages = snapshot.status["stages"]
    longest = max((books["seconds"] for books in stages.values()), default=0) or 1
    return [
        {
            "name": name,
            "unfinished": books["done"] < books["total"],
            "blocks": f"{books['done']:,} / {books['total']:,}",
            "time": seconds(books["seconds"]),
            "percent": round(100 * books["seconds"] / longest),
            "cells": [
                *(
                    memory(n) if n else "–"
                    for n in (books["driver_memory"], books["worker_memory"])
                ),
                *(f"{n:,}" if n else "–" for n in (books["queries"], books["gradient_queries"])),
            ],
        }
        for name, books in stages.items()
    ]


def subtitle(snapshot: Snapshot) -> str:
    settings = snapshot.settings
    if settings["method"] == "fit":
        names = snapshot.status.get("output_names") or ["y"]
        shown = ", ".join(names if len(names) <= _LEADING_INPUTS else [names[0], "…", names[-1]])
        return f"A model of {shown}, fitted to fixed samples of {count(settings['dim'], 'input')}"
    if settings["method"] == "approximate":
        return f"A model of f, from runs in a box of {count(settings['dim'], 'input')}"
    domain = "a box" if settings.get("bounds") else f"a ball of radius {settings['radius']:g}"
    source = "values and gradients" if settings.get("gradient") else "values"
    method, link, why = (snapshot.choice[name] for name in ("method", "link", "why"))
    subject = "f" if link in ("auto", "identity") else f"the logits of f ({link})"
    text = f"Method “{method}”, from {source} of {subject} in {domain}"
    return f"{text}. It was chosen since {why}." if why else text


def settings_rows(snapshot: Snapshot) -> dict[str, str]:
    texts = {name: str(value) for name, value in snapshot.settings.items() if value is not None}
    return {
        name: text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}…"
        for name, text in texts.items()
    }
