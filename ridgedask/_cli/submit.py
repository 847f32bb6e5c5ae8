"""`ridgedask submit`"""

import shlex
from typing import Any

import click

from ridgedask._cli import approximate, identify
from ridgedask._cli.options import as_arguments, run_options, study_options
from ridgedask._cli.running import request_of


def _refuse_foreign_options(queued: click.Command, name: str) -> None:
    context, own = click.get_current_context(), {"dry_run", *(p.name for p in queued.params)}
    for option in context.command.params:
        source = context.get_parameter_source(str(option.name))
        if option.name not in own and source is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(
                f"`{name}` takes no {option.opts[0]}. With --budget, `submit` queues "
                "`approximate`, and without it `identify`."
            )


@click.command()
@run_options
@study_options
@click.option("--dry-run", is_flag=True, help="Print the job scripts, and change nothing.")
def command(dry_run: bool, **options: Any) -> None:
    """Queue `identify` on SLURM, driver and all, and return.

    With --budget it queues `approximate`. Follow the run with `ridgedask status STORE`. The same
    command resumes a run that was stopped.
    """
    from ridgedask._cli.request import require
    from ridgedask._cli.streams import stdout_reserved
    from ridgedask._cli.summary import print_json, print_rows
    from ridgedask._cluster import sbatch, scripts, slurm
    from ridgedask._cluster.jobs import make_directory
    from ridgedask._cluster.launch import Launch
    from ridgedask._cluster.state import cancel_leftovers, refuse_if_launched

    surrogate = options["budget"] is not None
    name, queued = ("approximate", approximate) if surrogate else ("identify", identify)
    _refuse_foreign_options(queued.command, name)
    require(options, "cluster", "a config file; `ridgedask config` lists examples")
    require(options, "store", "a folder that the compute nodes share")
    with stdout_reserved():
        request = request_of(options, surrogate)
    request.check_worker_memory()
    assert request.cluster is not None
    config, store = request.cluster, request.store
    logs = config.logs(store.live)
    driver_name, worker_name = (scripts.unique_name(config, role) for role in ("driver", "worker"))
    arguments = as_arguments(
        queued.command, options | {"store": store.path, "cluster": config.path}
    )
    driver = scripts.driver_script(config, driver_name, logs, [name, *arguments])
    worker = scripts.worker_script(config, worker_name, logs)
    if dry_run and options["as_json"]:
        print_json({"driver": driver, "worker": worker, "worker_jobs": config.n_jobs})
        return
    if dry_run:
        click.echo(
            f"# The driver's job\n{driver}\n# Each of {config.n_jobs} worker jobs\n{worker}",
            nl=False,
        )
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
