"""The commands that run f: `demo`, `identify` and `approximate`."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

import ridgedask
from ridgedask._api.approximate import execute as run_study
from ridgedask._api.identify import execute as run_identification
from ridgedask._api.plan import pencil_hint
from ridgedask._api.result import Result
from ridgedask._cli.printing import stdout_reserved
from ridgedask._cli.request import Request, read_request, require
from ridgedask._cli.stopping import NOT_VERIFIED, stopping_cleanly
from ridgedask._cli.summary import print_summary
from ridgedask._cluster import dashboard
from ridgedask._cluster.connect import connect
from ridgedask._cluster.launch import is_submitted
from ridgedask._cluster.state import cancel_leftovers, refuse_if_launched
from ridgedask._report.progress import progress_bars, say
from ridgedask._settings import Resources, Settings
from ridgedask._study import Study
from ridgedask._targets.target import Target

_N_RIDGES, _DIM = 12, 30
_TEST_POINTS = 2000


def _drive(request: Request) -> Result:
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
            from ridgedask._cluster.driver import launched_client  # dask-jobqueue is slow to import

            store, settings = request.store, request.settings.to_json()
            client = stack.enter_context(launched_client(store, settings, request.cluster, say))
            notes["tunnel"] = dashboard.tunnel_command(client)
        if client is not None:
            notes["dashboard"] = dashboard.dashboard_link(client)
            say(f"Dashboard: {notes['dashboard']}")
        if notes["tunnel"]:
            say(f"To reach it from your own computer: {notes['tunnel']}")
        if request.performance_report is not None:
            stack.enter_context(dashboard.performance_report(request.performance_report))
        execute: Any = run_study if isinstance(request.settings, Study) else run_identification
        return execute(
            request.target,
            request.settings,
            replace(resources, client=client),
            request.path,
            observer=stack.enter_context(progress_bars()),
            input_names=request.input_names,
            notes=notes,
        )


def _run(options: dict[str, Any], is_study: bool) -> tuple[Result, str]:
    """The result, and the path of its store."""
    requeues = 0
    advice = "Finished blocks stay in the store, and the same command resumes."
    require(options, "store", "the folder that keeps the run and its result")
    with stopping_cleanly(advice, lambda: requeues), stdout_reserved():
        request = read_request(options, is_study)
        if (config := request.cluster) is not None and is_submitted(request.store):
            resources = replace(request.resources, memory_limit=config.driver_memory)
            request, requeues = replace(request, resources=resources), config.requeue
        return _drive(request), str(request.store.path)


def approximate(as_json: bool, **options: Any) -> None:
    result, store = _run(options, is_study=True)
    print_summary(result, as_json, store=store)


def identify(as_json: bool, **options: Any) -> None:
    result, store = _run(options, is_study=False)
    m, gradients = len(result.directions), result._snapshot.outcome.get("gradient_spectrum")
    independent = gradients is not None and m == gradients["rank"]
    hint = pencil_hint(m, result.stages) if result.verified and independent else None
    print_summary(result, as_json, store=store, hint=hint)
    if not result.verified:
        raise SystemExit(NOT_VERIFIED)


def demo(store: str | None, seed: int, workers: int | None, as_json: bool) -> None:
    say(f"A tanh network with {_N_RIDGES} hidden neurons and {_DIM} inputs, as a black box.")
    network = ridgedask.random_network(_N_RIDGES, _DIM, seed=seed)
    settings = Settings(_DIM, seed=seed)
    target = Target(network, None, settings.domain)
    result = _drive(Request(target, settings, Resources(), store, workers=workers))
    x = settings.domain.to_user(settings.domain.sample(np.random.default_rng(seed), _TEST_POINTS))
    errors = ridgedask.direction_errors(result.directions, network.directions)
    print_summary(
        result,
        as_json,
        planted_ridges=_N_RIDGES,
        direction_error=float(errors.max()),
        prediction_error=float(np.abs(result.predict(x) - network(x)).max()),
    )
    if not result.verified:
        raise SystemExit(NOT_VERIFIED)
