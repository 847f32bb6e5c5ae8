"""`ridgedask submit`"""

import shlex
from typing import Any

import click

from ridgedask._cli.commands import approximate, identify
from ridgedask._cli.options import as_arguments
from ridgedask._cli.printing import print_json, print_rows, stdout_reserved
from ridgedask._cli.request import read_request, require
from ridgedask._cluster import sbatch, scripts, slurm
from ridgedask._cluster.jobs import make_directory
from ridgedask._cluster.launch import Launch
from ridgedask._cluster.state import cancel_leftovers, refuse_if_launched


def _refuse_foreign_options(queued: click.Command) -> None:
    context, own = click.get_current_context(), {"dry_run", *(p.name for p in queued.params)}
    for option in context.command.params:
        source = context.get_parameter_source(str(option.name))
        if option.name not in own and source is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(
                f"`{queued.name}` takes no {option.opts[0]}. With --budget, `submit` queues "
                "`approximate`, and without it `identify`."
            )


def submit(dry_run: bool, **options: Any) -> None:
    queued = identify if options["budget"] is None else approximate
    _refuse_foreign_options(queued)
    require(options, "cluster", "a config file; `ridgedask config` lists examples")
    require(options, "store", "a folder that the compute nodes share")
    with stdout_reserved():
        request = read_request(options, is_study=queued is approximate)
    request.check_worker_memory()
    assert request.cluster is not None
    config, store = request.cluster, request.store
    logs = config.logs(store.live)
    driver_name, worker_name = (scripts.unique_name(config, role) for role in ("driver", "worker"))
    arguments = as_arguments(queued, options | {"store": store.path, "cluster": config.path})
    driver = scripts.driver_script(config, driver_name, logs, [str(queued.name), *arguments])
    worker = scripts.worker_script(config, worker_name, logs)
    if dry_run and options["as_json"]:
        print_json({"driver": driver, "worker": worker, "worker_jobs": config.n_jobs})
        return
    if dry_run:
        click.echo(f"# The driver's job\n{driver}\n# Each of {config.n_jobs} worker jobs")
        click.echo(worker, nl=False)
        return

    if note := sbatch.environment_note():
        click.echo(note, err=True)
    sbatch.check(worker, "worker")
    sbatch.check(driver, "driver", bearable=())
    with store.claim(request.settings.to_json()):
        refuse_if_launched(store)
        cancel_leftovers(store)
        make_directory(logs)
        job_id, cluster = sbatch.submit(driver, driver_name, "driver")
        log = str(scripts.log_path(logs, "driver", job_id))
        Launch(worker_name, driver_name, job_id, log, driver_cluster=cluster).write(store)
    if options["as_json"]:
        job = {"job_id": job_id} | ({"cluster": cluster} if slurm.on(cluster) else {})
        print_json({"state": "queued", **job, "store": str(store.path), "log": log})
        return
    print_rows(
        {
            "Submitted": f"job {job_id}, which will start {config.n_workers} workers",
            "Log": log,
            "Follow": shlex.join(["ridgedask", "status", options["store"]]),
            "Stop": shlex.join(["scancel", *slurm.on(cluster), job_id]),
        }
    )
