"""Keeps a second process out of a store.

It takes two locks. ``flock`` holds however long its owner stalls, and earlier releases know no
other. But a file system may lack it on some nodes or all, or honour it only within each node, so
the lease is taken as well.
"""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ridgedask._store.lease import Holder, in_use, leased
from ridgedask._store.metadata import writing

NAME = "lock"  # every file of the locks starts with it
_LEASE = f"{NAME}.holder"
# `status` holds the lock for an instant to see whether it is free.
_LOCK_SECONDS = 1.0
# Lustre without its flock option, NFS without a lock daemon, and others. 524 is Linux's ENOTSUPP.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


def _flock(folder: Path, timeout: float) -> BaseFileLock:
    return FileLock(folder / NAME, timeout=timeout, thread_local=False, fallback_to_soft=False)


@contextmanager
def locked(store: Path, folder: Path) -> Iterator[None]:
    """``folder`` is where in the store the locks lie."""
    with ExitStack() as stack:
        with writing(store):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(_flock(folder, _LOCK_SECONDS))
            except Timeout:
                raise in_use(store, Holder.of(folder / _LEASE)) from None
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
            stack.enter_context(leased(store, folder / _LEASE))
        yield


def is_locked(folder: Path) -> bool:
    try:
        with _flock(folder, 0):
            pass
    except Timeout:
        return True
    except OSError:  # no flock, someone else's store, or a read-only one
        pass
    with suppress(OSError):
        return (holder := Holder.of(folder / _LEASE)) is not None and holder.seems_alive()
    return False
