"""A scheduler in this process, and its workers as SLURM jobs."""

import logging
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
from distributed import Client, Security

from ridgedask._cluster import sbatch, simulators, slurm
from ridgedask._cluster.allocator import Trimming
from ridgedask._cluster.background import in_background
from ridgedask._cluster.commands import AtLimit, Busy
from ridgedask._cluster.config import ClusterConfig
from ridgedask._cluster.fleet import Fleet
from ridgedask._cluster.jobqueue import SLURMCluster
from ridgedask._cluster.privacy import keep_pages_private
from ridgedask._cluster.scripts import WorkerJob, unique_name, worker_options, worker_script
from ridgedask._errors import ClusterError

_ROUND_SECONDS = 0.25
# Blocks are sized for the workers present, so those that start together are worth a short wait.
_STRAGGLER_SECONDS = 5.0
# Dask blames a task for each worker that dies under it, and here time limits kill workers too.
_ALLOWED_FAILURES = 6


def make_directory(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ClusterError(f"Cannot make the directory {path}: {error.strerror}.") from error
    return path


@contextmanager
def _credentials(shared: Path) -> Iterator[Security]:
    """A key for this launch alone, in a directory that only its owner can open."""
    fresh = Security.temporary()
    with tempfile.TemporaryDirectory(prefix="tls-", dir=make_directory(shared)) as private:
        cert, key = Path(private, "cert.pem"), Path(private, "key.pem")
        cert.write_text(fresh.tls_ca_file, encoding="ascii")
        key.write_text(fresh.tls_worker_key, encoding="ascii")
        files = {
            f"tls_{role}_{kind}": str(path)
            for role in ("client", "scheduler", "worker")
            for kind, path in (("cert", cert), ("key", key))
        }
        yield Security(require_encryption=True, tls_ca_file=str(cert), **files)


def _start(
    config: ClusterConfig, job_name: str, logs: Path, security: Security | None
) -> SLURMCluster:
    try:
        return SLURMCluster(
            name="worker",
            job_cls=WorkerJob,  # type: ignore[arg-type]
            security=security,
            scheduler_options={"allowed_failures": _ALLOWED_FAILURES} | config.scheduler,
            silence_logs=logging.CRITICAL,
            **worker_options(config, job_name, logs),
        )
    except (RuntimeError, ValueError, OSError) as error:
        raise ClusterError(
            f"The scheduler did not start: {error}\nCheck `interface` and `scheduler-options` in "
            f"{config.path}: they must suit the node that runs the driver."
        ) from error


def _await_workers(fleet: Fleet) -> None:
    while not fleet.connected:
        fleet.tend()
        time.sleep(_ROUND_SECONDS)
    deadline = time.monotonic() + _STRAGGLER_SECONDS
    while fleet.connected < fleet.config.n_jobs and time.monotonic() < deadline:
        time.sleep(_ROUND_SECONDS)
        fleet.tend()


@contextmanager
def _tended(fleet: Fleet) -> Iterator[None]:
    """The main thread would wait for workers for ever, so a signal raises the fleet's error there,
    even while it waits for Dask."""
    errors: list[Exception] = []

    def raise_error(*_: object) -> None:
        if errors:
            raise errors.pop()

    def tend(stop: threading.Event) -> None:
        try:
            while not stop.wait(_ROUND_SECONDS):
                fleet.tend()
        except Exception as error:
            if not stop.is_set():
                errors.append(error)
                signal.pthread_kill(main, signal.SIGUSR2)

    main, previous = threading.get_ident(), signal.signal(signal.SIGUSR2, raise_error)
    try:
        with in_background(tend):
            yield
    finally:
        signal.signal(signal.SIGUSR2, previous)


def _cancel_and_wait(jobs: slurm.Jobs) -> None:
    """An unreachable controller must hide neither a result nor another error."""
    try:
        jobs.cancel_and_wait()
    except ClusterError as error:
        logging.getLogger(__name__).warning(
            "Worker jobs may be left in the queue, and will end soon after they start. %s", error
        )


def _cancel(jobs: slurm.Jobs) -> None:
    with suppress(ClusterError):
        jobs.cancel()


def checked_jobs(config: ClusterConfig, folder: Path, bearable: type[Busy] = AtLimit) -> slurm.Jobs:
    """A name for worker jobs, and their clusters, once SLURM has said that it would take them."""
    name = unique_name(config, "worker")
    script = worker_script(config, name, config.logs(folder))
    sbatch.check(script, "worker", (bearable,))
    return slurm.Jobs(name, sbatch.clusters(script))


@contextmanager
def slurm_client(
    config: ClusterConfig, jobs: slurm.Jobs, folder: Path, on_wait: Callable[[str | None], None]
) -> Iterator[Client]:
    logs = make_directory(config.logs(folder))
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(simulators.SETTINGS))
        security = None
        if config.tls:
            security = stack.enter_context(_credentials(config.credentials(folder)))
        # Twice: at once, since SIGKILL may be seconds away, and again to see them gone.
        stack.callback(_cancel_and_wait, jobs)
        cluster = stack.enter_context(_start(config, jobs.name, logs, security))
        client = stack.enter_context(Client(cluster))
        stack.callback(_cancel, jobs)
        client.register_plugin(Trimming())
        keep_pages_private(client, cluster.scheduler)
        fleet = Fleet(cluster, config, jobs, logs, on_wait)
        _await_workers(fleet)
        with _tended(fleet):
            yield client
