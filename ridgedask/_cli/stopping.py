"""How a command ends when it is interrupted, cancelled or out of time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from ridgedask._cluster import slurm
from ridgedask._cluster.signals import TIME_LIMIT, Stopped, stoppable

NOT_VERIFIED = 3
# Shells report a process that a signal ended as this plus the signal's number.
_SIGNAL_BASE = 128


@contextmanager
def stopping_cleanly(advice: str = "", requeues: Callable[[], int] = lambda: 0) -> Iterator[None]:
    """``requeues`` says how often this process's SLURM job may go back into the queue."""
    with stoppable():
        try:
            yield
        except Stopped as stop:
            out_of_time = stop.signal.name == TIME_LIMIT
            cause = "before the time limit" if out_of_time else f"by {stop.signal.name}"
            click.echo(f"\nStopped {cause}. {advice}".rstrip(), err=True)
            job, restarts = slurm.this_job(), int(os.environ.get("SLURM_RESTART_COUNT", 0))
            if out_of_time and job and restarts < requeues() and slurm.requeue(job):
                click.echo("Going back into the queue.", err=True)
            raise SystemExit(_SIGNAL_BASE + stop.signal) from None
