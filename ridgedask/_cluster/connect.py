"""One way in to every kind of cluster."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes


@contextmanager
def connect(
    workers: int | None = None,
    memory_limit: int | str | None = None,
    config: str | os.PathLike[str] | None = None,
    *,
    folder: str | os.PathLike[str] = "slurm-logs",
    on_wait: Callable[[str | None], None] = lambda reason: None,
) -> Iterator[Any]:
    """A client with workers ready, or None when neither ``workers`` nor a ``config`` is given.

    With a config the workers are SLURM jobs, which are replaced when lost and cancelled at the
    end; call from the main thread. Their logs and keys go to ``folder``, which they must see.
    ``on_wait`` hears why no worker is up, and None when one is.
    """
    limit = None if memory_limit is None else parse_bytes(memory_limit)
    if config is not None:
        from ridgedask._cluster.config import read_config
        from ridgedask._cluster.jobs import checked_jobs, slurm_client

        checked, folder = read_config(config, workers, limit), Path(folder).absolute()
        with slurm_client(checked, checked_jobs(checked, folder), folder, on_wait) as client:
            yield client
    elif workers is not None:
        from ridgedask._cluster.local import local_client

        with local_client(workers, limit) as client:
            yield client
    else:
        yield None
