"""Dask's web pages have no password, and all users of a machine share its loopback.

They show logs, errors and lines of f. Linux knows who opened a connection, so they answer only
their owner, whose ssh tunnel counts as such.
"""

import os
from pathlib import Path
from typing import Any

from distributed import Client, WorkerPlugin

_SOCKETS = Path("/proc/net/tcp")
_LOCAL, _REMOTE, _USER = 1, 2, 7  # its columns


def _is_owner(port: int, peer_port: int) -> bool:
    lines = _SOCKETS.read_text("ascii").splitlines()[1:] if _SOCKETS.exists() else []
    ends = f"{peer_port:04X}", f"{port:04X}"
    rows = map(str.split, lines)
    users = {int(row[_USER]) for row in rows if (row[_LOCAL][-4:], row[_REMOTE][-4:]) == ends}
    return not lines or users == {os.getuid()}


def _guard(server: Any) -> None:
    serve = server.handle_stream

    def handle_stream(stream: Any, address: tuple[str, int]) -> None:
        if _is_owner(server.port, address[1]):
            serve(stream, address)
        else:
            stream.close()

    server.handle_stream = handle_stream


class _Guard(WorkerPlugin):
    name = "ridgedask-privacy"

    def setup(self, worker: Any) -> None:
        _guard(worker.http_server)


def keep_pages_private(client: Client, scheduler: Any) -> None:
    _guard(scheduler.http_server)
    client.register_plugin(_Guard())
