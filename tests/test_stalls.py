"""No run waits silently on a task that cannot run."""

import threading
import time
from operator import neg

import dask
import dask.array as da
import pytest
from distributed import Client, Status

from ridgedask._errors import ClusterError
from ridgedask._runtime import waiting
from ridgedask._runtime.crews import Held
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._settings import Resources
from tests.cli_support import wait_for


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0.05)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        dask.config.set({"distributed.worker.memory.pause": False, "ridgedask.worker-wait": 10}),
        Client(n_workers=2, threads_per_worker=1, processes=False, **options) as client,
    ):
        yield client


def set_status(client, worker, status):
    client.loop.add_callback(setattr, worker, "status", status)
    wait_for(lambda: client.cluster.scheduler.workers[worker.address].status == status)


def test_a_result_whose_worker_was_lost_while_the_other_was_paused(client):
    scheduler, (lost, other) = Scheduler(Resources(client=client)), client.cluster.workers.values()
    (held,) = scheduler.persist({"held": (abs, -3)}, ["held"], {"held": lost.address})
    held.result()
    set_status(client, other, Status.paused)
    client.sync(lost.close)
    wait_for(lambda: client.cluster.scheduler.unrunnable)
    set_status(client, other, Status.running)
    assert scheduler.compute([dask.delayed(neg)(Held(held).as_delayed())]) == [-3]


def test_a_task_leaves_a_worker_that_stays_paused(client):
    scheduler, worker = Scheduler(Resources(client=client)), client.cluster.workers[0]
    worker.state.running = False  # paused, as the scheduler learns only after it sent the task
    (held,) = scheduler.persist({"held": (abs, -3)}, ["held"], {"held": worker.address})
    wait_for(lambda: worker.state.ready)
    set_status(client, worker, Status.paused)
    assert scheduler.compute([dask.delayed(neg)(Held(held).as_delayed())]) == [-3]


@pytest.mark.parametrize("by_dask", [False, True])
def test_workers_that_all_stay_paused_end_the_run(client, monkeypatch, by_dask):
    monkeypatch.setattr(waiting, "_PAUSED_SECONDS", 0.2)
    reasons = []
    scheduler, array = Scheduler(Resources(client=client), reasons.append), da.ones(3) + 1
    for worker in client.cluster.workers.values():
        set_status(client, worker, Status.paused)
    with (
        dask.config.set({"ridgedask.worker-wait": None}),
        scheduler.as_default(),
        pytest.raises(ClusterError, match="short of memory"),
    ):
        array.persist() if by_dask else scheduler.compute([array])
    assert any("paused" in reason for reason in reasons if reason)


def test_a_long_task_on_a_paused_worker_is_no_stall(client, monkeypatch):
    monkeypatch.setattr(waiting, "_PAUSED_SECONDS", 1)
    for worker in client.cluster.workers.values():
        threading.Timer(0.5, set_status, (client, worker, Status.paused)).start()
    assert Scheduler(Resources(client=client)).compute([dask.delayed(time.sleep)(2.5)]) == [None]


def test_a_resource_that_no_worker_has(client):
    with (
        dask.config.set({"ridgedask.worker-wait": 0.2}),
        dask.annotate(resources={"GPU": 1}),
        pytest.raises(ClusterError, match="no worker has the resources"),
    ):
        Scheduler(Resources(client=client)).call(list, "task")
