"""One way in to every kind of cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dask.utils import parse_bytes


@contextmanager
def connect(
    workers: int | None = None, memory_limit: int | str | None = None, config: Any = None
) -> Iterator[Any]:
    """A client with its workers ready, or None when neither workers nor a config is given."""
    if workers is None and config is None:
        yield None
        return
    from ridgedask._cluster.local import local_client

    with local_client(workers or 1, parse_bytes(memory_limit) if memory_limit else None) as client:
        yield client
