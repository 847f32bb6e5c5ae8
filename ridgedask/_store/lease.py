"""A lock that needs no ``flock``: a folder with one file in it, which its holder keeps renaming.

The file server decides each step, so a client's stale view can delay one but never falsify it:

- To take it, rename a folder onto it. That fails unless it is absent or empty.
- To renew it, give the file a new name. That fails once it has been broken.
- To break it, delete the file by name. That fails if it has been renewed since.

filelock's leases let a holder that was only stalled go on writing. This one stops it: see `fence`.
"""

import errno
import json
import logging
import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ridgedask._errors import StoreError

_BEAT_SECONDS = 2.0
# A holder whose process cannot be looked up counts as dead after this much silence.
_SILENCE_SECONDS = 30.0
_POLL_SECONDS = 0.1
# Start times are counted from the boot, which some systems report to the second.
_START_SLACK_SECONDS = 2.0
_OCCUPIED = (errno.ENOTEMPTY, errno.EEXIST)

_held: set["_Lease"] = set()


def _place(folder: Path) -> list[str]:
    """Equal for processes that can look each other up by pid, and that mean the same folder."""
    place = [socket.gethostname(), str(folder)]
    with suppress(OSError):
        place.append(Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii"))
        place += [str(Path("/proc/self/ns/pid").readlink()), str(os.getuid())]
    return place


def _start(process: psutil.Process) -> float:
    """Tells a process from a later one with its pid, even if the clock is set in between."""
    boot = psutil.boot_time()
    return process.create_time() - boot


@dataclass(frozen=True)
class Holder:
    file: Path
    renewed: float
    record: dict[str, Any]  # empty if it is damaged

    @classmethod
    def of(cls, folder: Path) -> "Holder | None":
        for _ in range(2):  # it may be renewed between the listing and the reading
            with suppress(FileNotFoundError):
                for file in folder.iterdir():
                    record = {}
                    with suppress(ValueError, TypeError, PermissionError):
                        record = dict(json.loads(file.read_bytes()))
                    return cls(file, file.stat().st_mtime, record)
        return None

    def __str__(self) -> str:
        if not {"pid", "host"} <= self.record.keys():
            return "another process"
        return "another process (pid {pid} on {host})".format(**self.record)

    def runs(self) -> bool | None:
        """None if only its heartbeat can tell."""
        if self.record.get("place") != _place(self.file.parent):
            return None
        try:
            process = psutil.Process(self.record["pid"])
            same = abs(_start(process) - self.record["start"]) < _START_SLACK_SECONDS
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except (psutil.Error, KeyError):
            return None

    def seems_alive(self) -> bool:
        runs = self.runs()
        return time.time() - self.renewed < _SILENCE_SECONDS if runs is None else runs


def in_use(store: Path, holder: Holder | None) -> StoreError:
    return StoreError(
        f"{store} is in use by {holder or 'another process'}. Wait for it to end, or choose "
        "another store."
    )


def _remove(file: Path) -> None:
    file.unlink(missing_ok=True)
    with suppress(OSError):  # somebody has moved in already
        file.parent.rmdir()


def _rename(source: Path, target: Path, proof: Path) -> None:
    """NFS may repeat a request whose answer was lost, and report the failure of the repeat."""
    try:
        source.rename(target)
    except OSError:
        if not proof.exists():
            raise


class _Lease:
    def __init__(self, store: Path, folder: Path) -> None:
        self.store, self.pid, self._folder = store, os.getpid(), folder
        self._file, self._renewed = folder / uuid.uuid4().hex, 0.0
        self._guard = threading.Lock()

    def take(self) -> None:
        offer = self._folder.with_name(f"{self._folder.name}.{self._file.name}.partial")
        record = {"host": socket.gethostname(), "pid": self.pid, "place": _place(self._folder)}
        record["start"] = _start(psutil.Process())
        offer.mkdir()
        try:
            file = offer / self._file.name
            file.write_text(json.dumps(record), encoding="ascii")
            self._contend(file)
        finally:
            shutil.rmtree(offer, ignore_errors=True)

    def _contend(self, offered: Path) -> None:
        watched, began, warned = None, time.monotonic(), False
        while True:
            os.utime(offered)
            try:
                _rename(offered.parent, self._folder, self._file)
                return
            except OSError as error:
                if error.errno not in _OCCUPIED:
                    raise
            holder, waited = Holder.of(self._folder), time.monotonic() - began
            if holder is None:  # just released, or NFS does not show it yet
                if waited > 2 * _SILENCE_SECONDS:
                    raise in_use(self.store, None)
                with suppress(OSError):
                    self._folder.rmdir()
            else:
                watched, runs = watched or holder.file, holder.runs()
                # Both times are the file server's, so the nodes' clocks need not agree.
                silence = max(waited, offered.stat().st_mtime - holder.renewed)
                if runs is False or (
                    not runs and holder.file == watched and silence > _SILENCE_SECONDS
                ):
                    _remove(holder.file)
                elif waited > _BEAT_SECONDS / 2 and (runs or holder.file != watched):
                    raise in_use(self.store, holder)
                elif silence > 2 * _BEAT_SECONDS and not (runs or warned):
                    warned = True
                    logging.getLogger(__name__).warning(
                        "%s is locked by %s, which has been silent for %.0f s. It counts as dead "
                        "after %.0f s.",
                        self.store,
                        holder,
                        silence,
                        _SILENCE_SECONDS,
                    )
            time.sleep(_POLL_SECONDS)

    def renew(self, unless_within: float = 0.0) -> None:
        with self._guard:
            now = time.time()  # which, unlike the monotonic clock, goes on while a machine sleeps
            if 0 <= now - self._renewed < unless_within:
                return
            file = self._file.with_name(uuid.uuid4().hex)
            try:
                os.utime(self._file)
                _rename(self._file, file, file)
            except FileNotFoundError:
                raise StoreError(
                    f"This process has lost the lock of {self.store}, and writes no more. Either "
                    f"it was silent for {_SILENCE_SECONDS:g} s and another run took over, or "
                    f"{self._folder} was deleted. See `ridgedask status`."
                ) from None
            self._file, self._renewed = file, now

    def beat(self, stop: threading.Event) -> None:
        while not stop.wait(_BEAT_SECONDS):
            with suppress(OSError, StoreError):  # the next write reports it
                self.renew()

    def release(self) -> None:
        with self._guard, suppress(OSError):  # it then lapses
            _remove(self._file)


@contextmanager
def leased(store: Path, folder: Path) -> Iterator[None]:
    lease, stop = _Lease(store, folder), threading.Event()
    try:
        lease.take()
        _held.add(lease)
        threading.Thread(target=lease.beat, args=(stop,), daemon=True).start()
        yield
    finally:
        stop.set()
        _held.discard(lease)
        lease.release()


def fence(path: Path) -> None:
    """Before a write. Raises if this process has lost the store that ``path`` lies in."""
    for lease in tuple(_held):
        if lease.pid == os.getpid() and path.is_relative_to(lease.store):
            lease.renew(unless_within=2 * _BEAT_SECONDS)
