"""Dask's dashboard, which has no password and so binds loopback, and its performance report."""

import getpass
import logging
import os
import shlex
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"


def _port(client: Any) -> int:
    return client.cluster.scheduler.http_server.port


def dashboard_link(client: Any) -> str:
    """Dask's own link names the scheduler's address, where the dashboard does not listen."""
    return f"http://{LOOPBACK}:{_port(client)}/status"


def tunnel_command(client: Any) -> str:
    """Makes the link work on the user's own computer, through the login node if need be."""
    user, host, port = getpass.getuser(), socket.gethostname(), _port(client)
    login = os.environ.get("SLURM_SUBMIT_HOST", host)
    jump = [] if login.partition(".")[0] == host.partition(".")[0] else ["-J", f"{user}@{login}"]
    return shlex.join(["ssh", "-N", "-L", f"{port}:{LOOPBACK}:{port}", *jump, f"{user}@{host}"])


@contextmanager
def performance_report(path: Path) -> Iterator[None]:
    """Dask's report of what the default client does inside, as one page that works offline."""
    import distributed

    # Dask would read the user's path as a URL and a pattern.
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        report = distributed.performance_report(str(page), mode="inline")
        report.__enter__()
        try:
            yield
        finally:
            try:
                report.__exit__(None, None, None)
                shutil.copyfile(page, path)
            except Exception as error:  # the run's own outcome matters more
                logging.getLogger(__name__).warning("Cannot write %s: %s", path, error)
