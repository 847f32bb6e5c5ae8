"""One writer a store, on file systems whose flock fails or stays within a node."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Barrier

import pytest

from ridgedask._cluster.launch import Launch
from ridgedask._errors import StoreError
from ridgedask._store import lease
from ridgedask._store.snapshot import current_status
from ridgedask._store.store import Store

HOLDER = """
import fcntl, socket, sys

fcntl.flock = lambda *_: None
if sys.argv[2]:
    socket.gethostname = lambda: sys.argv[2]

from ridgedask._store import lease
from ridgedask._store.store import Store

lease._BEAT_SECONDS = 0.05
store = Store.at(sys.argv[1])
with store.claim({}):
    store.write_status({"state": "running", "by": "first"})
    print(flush=True)
    input()
    store.write_status({"state": "running", "by": "first, again"})
"""


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.05)
    fail_flock(monkeypatch, errno.ENOSYS)
    return Store.at(tmp_path / "run.zarr")


def fail_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@contextmanager
def holder(store, host=""):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", HOLDER, store.path, host]
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def refusal(store):
    with pytest.raises(StoreError, match="in use") as caught, store.claim({}):
        pass
    return str(caught.value)


def test_a_live_holder_is_named_and_a_killed_one_frees_the_store(store, monkeypatch, tmp_path):
    with holder(store) as process:
        with monkeypatch.context() as patch:
            patch.setattr(lease, "_SILENCE_SECONDS", 0.2)
            process.send_signal(signal.SIGSTOP)  # on its own machine, silence is no death
            for number in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                fail_flock(patch, number)
                assert f"pid {process.pid} on" in refusal(store)
                assert current_status(store)["state"] == "running"
            with Store(shutil.copytree(store.path, tmp_path / "copy")).claim({}):
                pass
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
        monkeypatch.setattr(lease, "_SILENCE_SECONDS", float("inf"))
        assert current_status(store)["state"] == "interrupted"
        with store.claim({}):
            assert store.is_locked()
    assert not store.is_locked()


def test_a_holder_on_another_node_keeps_the_store_until_it_falls_silent(store, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # as if it held within each node only
    with holder(store, "node7") as process:
        assert f"pid {process.pid} on node7" in refusal(store)
        assert store.is_locked()

        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        monkeypatch.setattr(lease, "_SILENCE_SECONDS", 1.0)
        with store.claim({}):
            store.write_status({"by": "second"})
            process.send_signal(signal.SIGCONT)
            _, stderr = process.communicate("\n")
            assert "has lost the lock" in stderr
            assert store.read_status() == {"by": "second"}
            assert store.is_locked()


def test_a_stale_listing_lets_nobody_in(store, monkeypatch):
    with holder(store, "node7") as process:
        folder, listing = store.live / "lock.holder", Path.iterdir
        old = lease.Holder(folder / "an-earlier-name", 0.0, {})
        monkeypatch.setattr(lease, "_SILENCE_SECONDS", 0.2)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "iterdir", lambda p: iter(()) if p == folder else listing(p))
            refusal(store)
        views, current = [old] * 3, lease.Holder.of
        monkeypatch.setattr(lease.Holder, "of", lambda f: views.pop() if views else current(f))
        assert f"pid {process.pid} on node7" in refusal(store)
        process.communicate("\n")
        assert process.returncode == 0


def test_of_many_that_find_a_dead_lock_one_gets_it(store):
    (dead := store.live / "lock.holder" / "damaged").parent.mkdir(parents=True)
    dead.write_bytes(b"\xff")
    os.utime(dead, (0, 0))
    (store.live / "lock").write_text("1\nnode7\n")  # as earlier releases left it without flock
    start, end = Barrier(6, timeout=60), Barrier(6, timeout=60)

    def contend(_):
        start.wait()
        with suppress(StoreError), store.claim({}):
            end.wait()
            return 1
        end.wait()
        return 0

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(contend, range(6))) == 1


def test_a_driver_that_was_taken_over_leaves_its_successors_record_alone(store):
    store.live.mkdir(parents=True)
    (stalled := Launch("first")).begin(store)
    with stalled.kept(store):
        Launch("second").begin(store)
    assert (Launch.read(store).worker_name, Launch.read(store).ended) == ("second", False)


def test_the_flock_of_an_earlier_release_is_honoured(tmp_path):
    store = Store.at(tmp_path)
    store.live.mkdir()
    with (store.live / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        refusal(store)
        assert store.is_locked()
