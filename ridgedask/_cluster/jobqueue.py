"""dask-jobqueue, without the side effect of its import: that makes Ctrl-C exit with code 0."""

import signal

_handler = signal.getsignal(signal.SIGINT)
try:
    from dask_jobqueue.slurm import SLURMCluster, SLURMJob
finally:
    if signal.getsignal(signal.SIGINT) is not _handler:
        signal.signal(signal.SIGINT, _handler)

__all__ = ["SLURMCluster", "SLURMJob"]
