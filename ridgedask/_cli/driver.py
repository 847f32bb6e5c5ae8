"""The driver of a run from the command line: its workers, its progress and its launch record."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ridgedask._api import approximate, identify
from ridgedask._api.result import Result
from ridgedask._cli.request import Request
from ridgedask._cluster import dashboard, sbatch, slurm
from ridgedask._cluster.commands import AtLimit, Busy
from ridgedask._cluster.connect import connect
from ridgedask._cluster.launch import Launch, await_record
from ridgedask._cluster.state import cancel_leftovers, refuse_if_launched
from ridgedask._cluster.succession import giving_way, take_over
from ridgedask._report.progress import progress_bars, say
from ridgedask._study import Study

if TYPE_CHECKING:
    from ridgedask._cluster.config import ClusterConfig

# A long wait in the queue is repeated this often, so that it does not look like a hang.
_REMINDER_SECONDS = 300.0


def submitted_launch(request: Request) -> Launch | None:
    """The launch whose driver this process is, if `submit` queued it."""
    if request.cluster is None:
        return None
    await_record(request.store)
    return Launch.of_this_job(request.store)


@contextmanager
def _slurm_workers(request: Request, config: "ClusterConfig") -> Iterator[Any]:
    from ridgedask._cluster.jobs import slurm_client
    from ridgedask._cluster.scripts import unique_name, worker_script

    store, said_at = request.store, 0.0
    name = unique_name(config, "worker")
    script = worker_script(config, name, config.logs(store.live))
    if note := sbatch.environment_note():
        say(note)
    # A driver that has had its wait in the queue outlasts a controller's restart.
    sbatch.check(script, "worker", bearable=(Busy if slurm.this_job() else AtLimit,))
    jobs = slurm.Jobs(name, sbatch.clusters(script))
    take_over(store, say)
    with store.claim(request.settings.to_json()):
        refuse_if_launched(store)
        cancel_leftovers(store)
        launch = submitted_launch(request) or Launch(name)
        launch.worker_name, launch.worker_clusters = name, jobs.clusters
        launch.begin(store)

    def on_wait(reason: str | None) -> None:
        nonlocal said_at
        if reason and (reason != launch.waiting or time.monotonic() - said_at > _REMINDER_SECONDS):
            say(f"Waiting for {reason}")
            said_at = time.monotonic()
        if reason != launch.waiting:
            launch.waiting = reason
            launch.try_write(store)

    say(f"Asking SLURM for {config.n_workers} workers, in jobs named {name}")
    with (
        launch.kept(store),
        giving_way(store, launch, say),
        slurm_client(config, jobs, store.live, on_wait) as client,
    ):
        yield client


def drive(request: Request) -> Result:
    request.check_worker_memory()
    resources = request.resources
    # Always present, so that a resumed run shows no link of an earlier one.
    notes: dict[str, str | None] = {"dashboard": None, "tunnel": None}
    if request.path is not None:
        refuse_if_launched(request.store)
    with ExitStack() as stack:
        if request.cluster is None:
            if request.path is not None:
                cancel_leftovers(request.store)
            client = stack.enter_context(connect(request.workers, resources.memory_limit))
        else:
            client = stack.enter_context(_slurm_workers(request, request.cluster))
            if submitted_launch(request):
                resources = replace(resources, memory_limit=request.cluster.driver_memory)
            notes["tunnel"] = dashboard.tunnel_command(client)
        if client is not None:
            notes["dashboard"] = dashboard.dashboard_link(client)
            say(f"Dashboard: {notes['dashboard']}")
        if notes["tunnel"]:
            say(f"To reach it from your own computer: {notes['tunnel']}")
        if request.performance_report is not None:
            stack.enter_context(dashboard.performance_report(request.performance_report))
        execute: Any = (approximate if isinstance(request.settings, Study) else identify).execute
        return execute(
            request.target,
            request.settings,
            replace(resources, client=client),
            request.path,
            observer=stack.enter_context(progress_bars()),
            input_names=request.input_names,
            notes=notes,
        )
