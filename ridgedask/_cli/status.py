"""`ridgedask status` and `ridgedask report`: how a run stands."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from dask.utils import format_bytes

from ridgedask._cli.printing import print_json, print_rows
from ridgedask._cluster.state import run_state
from ridgedask._errors import RidgeDaskError, UsageError
from ridgedask._report.progress import stage_line
from ridgedask._report.words import duration, query_counts, verdict_text
from ridgedask._store.outcome import outcome_folder
from ridgedask._store.records import read_record
from ridgedask._store.snapshot import Snapshot, current_status
from ridgedask._store.store import Store

_PLAIN_FIELDS = ("state", "waiting", "jobs", "log", "stages")
_LIVE_FIELDS = ("stage", "host", "pid", "dashboard", "tunnel")


def _read(path: str) -> dict[str, Any]:
    store = Store.at(path)
    status = run_state(store)
    stages = status["stages"].values()
    live = status["state"] == current_status(store)["state"] == "running"
    verdict = read_record(outcome_folder(store) / "verdict") if status["state"] == "done" else None
    return {
        **{name: status[name] for name in _PLAIN_FIELDS},
        **{name: status.get(name) if live else None for name in _LIVE_FIELDS},
        "error": status.get("error") if status["state"] in ("failed", "done") else None,
        "seconds": status.get("seconds", 0.0),
        "n_queries": sum(stage["queries"] for stage in stages),
        "n_gradient_queries": sum(stage["gradient_queries"] for stage in stages),
        "n_ridges": verdict and len(verdict["direction_errors"]),
        "verified": verdict and verdict["verified"],
        "reason": verdict and verdict["reason"],
    }


def _rows(status: dict[str, Any]) -> dict[str, str | None]:
    stages = [
        f"{stage_line(name, books['done'], books['total'])} {duration(books['seconds']):>9}"
        f" {format_bytes(max(books['driver_memory'], books['worker_memory'])):>11}"
        for name, books in status["stages"].items()
    ]
    jobs = [
        "{id} {role} {state} {where}".format(**job)
        + (f" on cluster {job['cluster']}" if "cluster" in job else "")
        for job in status["jobs"]
    ]
    queries = status["n_queries"], status["n_gradient_queries"]
    done = status["verified"] is not None
    return {
        "State": status["state"],
        "Waiting for": status["waiting"],
        "Error": status["error"],
        "Driver": status["pid"] and f"pid {status['pid']} on {status['host']}",
        "Jobs": "\n".join(jobs),
        "Dashboard": status["dashboard"],
        "Tunnel": status["tunnel"],
        "Log": status["log"],
        "Stages": "\n".join(stages),
        "Queries": query_counts(*queries) if any(queries) else None,
        "Time": duration(status["seconds"]) if stages else None,
        "Ridges": str(status["n_ridges"]) if done else None,
        "Verdict": verdict_text(status["verified"], status["reason"]) if done else None,
        "Next": "The same command resumes it." if status["state"] == "interrupted" else None,
    }


def status(store: str, as_json: bool) -> None:
    if as_json:
        print_json(_read(store))
    else:
        print_rows(_rows(_read(store)))


def report(store: str, output: str) -> None:
    from ridgedask._report.page import page_html  # Matplotlib is slow to import

    source = Store.at(store)
    if output != "-" and Path(output).resolve().is_relative_to(source.path):
        raise UsageError(f"{output} is inside the store. Write the report elsewhere, with -o.")
    if not (folder := Path(output).absolute().parent).is_dir():
        raise UsageError(f"Cannot write {output}: there is no folder {folder}.")
    # The state first, so that a run seen as done has its outcome. SLURM knows of queued runs.
    state = run_state(source)
    snapshot = replace(Snapshot.read(source.path), status=state)
    page = page_html(snapshot, source.path.name).encode("utf-8", errors="replace")
    try:
        with click.open_file(output, "wb") as file:
            file.write(page)
    except OSError as error:
        raise RidgeDaskError(f"Cannot write {output}: {error.strerror}.") from error
    if output != "-":
        click.echo(output)
