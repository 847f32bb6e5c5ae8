"""What the page says in words and tables. All of it is plain text, which the templates escape."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.utils import format_bytes

from ridgedask._linalg import Array
from ridgedask._linalg.formats import is_half
from ridgedask._report.ridges import Curves
from ridgedask._report.stored import StoredModel
from ridgedask._report.words import count, duration, quantity
from ridgedask._store.snapshot import Snapshot

_LEADING_INPUTS = 4
_NEGLIGIBLE = 0.005  # of a unit vector: rounds to 0.00
_LONGEST_SETTING = 200
_MEMORIES, _QUERIES = ("driver_memory", "worker_memory"), ("queries", "gradient_queries")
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


def _leading_terms(direction: Array, names: list[str]) -> list[tuple[str, str]]:
    order = np.argsort(-np.abs(direction), kind="stable")[:_LEADING_INPUTS]
    order = order[(np.abs(direction[order]) >= _NEGLIGIBLE) | (order == order[0])]
    return [(f"{direction[j]:+.2f}".replace("-", "−"), names[j]) for j in order]


def ridge_rows(model: StoredModel | None) -> list[dict[str, Any]]:
    """A row for each ridge, strongest first. Of very many: the strongest and the least certain."""
    if model is None or not len(model.ridges):
        return []
    strengths = Curves.of(model.ridges).strengths
    verdict = model.snapshot.outcome.get("verdict", {})
    errors = verdict.get("direction_errors", ())
    order, known = np.argsort(-strengths, kind="stable"), len(errors) == len(strengths)
    holds = verdict.get("verified") or is_half(verdict.get("precision"))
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
            "error": quantity(errors[i]) if known and holds else "unknown",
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
            "time": duration(books["seconds"]),
            "percent": round(100 * books["seconds"] / longest),
            "memory": [books[key] and format_bytes(books[key]) for key in _MEMORIES],
            "queries": [books[key] and f"{books[key]:,}" for key in _QUERIES],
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
        where = "in a box" if settings["bounds"] else "over the distributions"
        return f"A model of f, from runs {where} of {count(settings['dim'], 'input')}"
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
