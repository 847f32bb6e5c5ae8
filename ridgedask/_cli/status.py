"""`ridgedask status`"""

from typing import Any

import click

from ridgedask._cli import options

_PLAIN_FIELDS = ("state", "waiting", "jobs", "log", "stages")
_LIVE_FIELDS = ("stage", "host", "pid", "dashboard", "tunnel")


def _read(path: str) -> dict[str, Any]:
    from ridgedask._cluster.state import run_state
    from ridgedask._store.outcome import outcome_folder
    from ridgedask._store.records import read_record
    from ridgedask._store.snapshot import current_status
    from ridgedask._store.store import Store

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
    from dask.utils import format_bytes

    from ridgedask._cli.summary import duration, query_counts, verdict_text
    from ridgedask._report.progress import stage_line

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


@click.command()
@click.argument("store", type=click.Path())
@options.as_json
def command(store: str, as_json: bool) -> None:
    """Show how the run in STORE stands.

    Its state is queued, running, interrupted, failed or done.
    """
    from ridgedask._cli.summary import print_json, print_rows

    status = _read(store)
    if as_json:
        print_json(status)
    else:
        print_rows(_rows(status))
