"""Where a run stands, from its own status, its launch record and SLURM's queue."""

from contextlib import suppress
from pathlib import Path

from ridgedask._cluster import slurm
from ridgedask._cluster.commands import NoSlurm
from ridgedask._cluster.launch import Launch, log_tail, refresh
from ridgedask._errors import ClusterError, StoreError
from ridgedask._store.records import Fields
from ridgedask._store.snapshot import current_status
from ridgedask._store.store import Store

LIVE_STATES = ("queued", "running")


def _jobs(launch: Launch) -> dict[str, list[slurm.QueueEntry]]:
    names = {"driver": launch.driver_name, "worker": launch.worker_name}
    clusters = [launch.driver_cluster] if launch.driver_name else []
    if launch.host is not None:  # else no worker has been submitted
        clusters += launch.worker_clusters
    entries = slurm.queue(clusters, launch.user)
    return {
        role: [entry for entry in entries if name and entry.belongs_to(name)]
        for role, name in names.items()
    }


def _job_fields(role: str, entry: slurm.QueueEntry) -> Fields:
    job = {"role": role, "id": entry.job.number, "state": entry.state, "where": entry.where}
    return job | ({"cluster": entry.job.cluster} if slurm.on(entry.job.cluster) else {})


def _live_state(launch: Launch, status: Fields, driver: slurm.QueueEntry | None) -> Fields:
    if driver is not None and driver.waiting:
        return {"state": "queued", "waiting": f"driver job: {driver.state} {driver.where}"}
    if launch.host is None:
        return {"state": "queued", "waiting": "the driver has not started yet"}
    if launch.waiting and status.get("updated", 0) < launch.began:
        return {"state": "queued", "waiting": launch.waiting}
    # Until the jobs are gone, so that whoever sees the end may start again.
    return {"state": "running", "waiting": launch.waiting}


def _final_state(launch: Launch, status: Fields, driver: slurm.QueueEntry | None) -> Fields:
    error = launch.error
    stopped = driver is not None and (driver.stopped_from_outside or driver.state == "TIMEOUT")
    if launch.host is None and launch.driver_log is not None and not stopped:
        log = Path(launch.driver_log)
        refresh(log.parent)
        if log.is_file():
            error = f"The driver ended before its run began. The end of {log}:\n{log_tail(log)}"
        elif driver is not None:
            error = f"The driver wrote no log: the compute nodes probably cannot see {log.parent}."
    if status["state"] == "done":  # a refused launch takes no result away
        return {"error": error}
    if error:
        return {"state": "failed", "error": error}
    if status["state"] == "failed" and status.get("updated", 0) >= launch.began:
        return {}
    return {"state": "interrupted"}


def run_state(store: Store) -> Fields:
    """The stored status, with "state" made current, and with "jobs", "waiting", "log" and
    "slurm_error"."""
    store.header()
    # The queue first: what a job wrote before it left the queue is then sure to be seen.
    launch, jobs, trouble = Launch.read(store), None, None
    try:
        jobs = launch and _jobs(launch)
    except NoSlurm:  # such as on a laptop that mounts the store
        pass
    except ClusterError as error:
        trouble = str(error)
    launch = Launch.read(store)
    status: Fields = {"waiting": None} | current_status(store) | {"jobs": [], "log": None}
    status["slurm_error"] = trouble
    if status["state"] != "running":
        status["waiting"] = None
    if launch is None:
        return status
    for role, entries in (jobs or {}).items():
        status["jobs"] += [_job_fields(role, entry) for entry in entries if not entry.ended]
    driver = next(iter(jobs["driver"]), None) if jobs else None
    if launch.driver_id is None:
        alive = launch.process_is_alive
    elif jobs is None:
        alive = launch.host is None or launch.process_is_alive
    else:  # a site may hide other users' jobs
        alive = launch.process_is_alive if driver is None else not driver.ended
    if alive:
        return status | {"log": launch.driver_log} | _live_state(launch, status, driver)
    same_process = (status.get("host"), status.get("pid")) == (launch.host, launch.pid)
    if not same_process and status.get("updated", 0) > launch.updated:
        return status  # resumed without SLURM since
    return status | {"log": launch.driver_log} | _final_state(launch, status, driver)


def refuse_if_launched(store: Store) -> None:
    """A launch that waits in the queue holds no lock, and yet the store is taken."""
    launch = Launch.read(store)
    if launch is None or launch.is_this_job:
        return
    state = run_state(store)
    job = f"SLURM job {launch.driver_id}"
    if slurm.on(launch.driver_cluster):
        job += f" on cluster {launch.driver_cluster}"
    if any(job["role"] == "driver" for job in state["jobs"]):
        who = job
    elif launch.process_is_alive and state["state"] in LIVE_STATES:
        who = f"pid {launch.pid} on {launch.host}"
    elif launch.host is None and state["slurm_error"]:
        raise StoreError(
            f"{store.path} was given to {job}, which may still be queued. Try again later or, if "
            f"that job is gone, delete {store.live / 'launch.json'}. {state['slurm_error']}"
        )
    else:
        return
    raise StoreError(
        f"{store.path} is in use by another run ({who}), which is {state['state']}. Wait for it "
        "to end, stop it, or choose another store."
    )


def cancel_leftovers(store: Store) -> None:
    """A driver that was killed outright could not cancel its workers."""
    if (launch := Launch.read(store)) is not None and not launch.ended and launch.host:
        with suppress(ClusterError):
            launch.workers.cancel_and_wait()
