"""Real `distributed` workers give the answer of the caller's threads, even when they die."""

import os
import signal
import threading

import numpy as np
import pytest
from dask.utils import key_split
from distributed import Client, WorkerPlugin, get_task_stream
from threadpoolctl import threadpool_info, threadpool_limits

from ridgedask import RidgeDaskError, identify, random_network
from ridgedask._cluster.local import local_client
from ridgedask._runtime.job import Job
from ridgedask._runtime.run import open_run
from ridgedask._settings import Resources
from tests.cli_support import wait_for

pytestmark = pytest.mark.xdist_group("workers")

NET = random_network(14, 18)
STAGES = [
    "probe",
    "gradients",
    "hessians",
    "pca",
    "whitening",
    "search",
    "refine",
    "profiles",
    "verdict",
]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **options) as client:
        yield client


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (NET, {"refine": False}),
        (NET, {"refine": False, "starts": "random", "svd": "compressed"}),
        (NET, {"method": "pencil", "gradient": NET.gradient}),
        (random_network(14, 9), {"radius": 3}),
    ],
)
def test_the_same_directions_for_any_workers_and_chunks(client, network, options):
    dim = network.weights.shape[1]
    alone = identify(network, dim, threads=1, **options)
    spread = identify(network, dim, client=client, chunk_size=4000, **options)
    assert spread.verified
    assert spread.n_queries == alone.n_queries
    np.testing.assert_allclose(spread.directions, alone.directions, atol=1e-8)
    assert (
        spread.stages["hessians"]["worker_memory"] > alone.stages["hessians"]["worker_memory"] == 0
    )


def test_tasks_carry_their_stages_name(client):
    with get_task_stream(client) as stream:
        identify(NET, 18, client=client)
    assert {key_split(task["key"]).split("_")[0] for task in stream.data} >= set(STAGES)


def test_a_job_of_two_blocks_uses_both_workers(client):
    job = Job("pids", (), (2, 1), (1, 1), lambda *_: np.full((1, 1), os.getpid()))
    with open_run(None, {"seed": 0}, Resources(client=client)) as run, run.stage("pids"):
        pids = run.steps.fill(job, chunks=(1, 1)).read()
    assert set(pids.flat) == set(client.run(os.getpid).values())


def test_errors_cross_from_the_workers(client):
    with pytest.raises(RidgeDaskError, match=r"returned nan at x = \["):
        identify(lambda x: np.full(len(x), np.nan), 3, client=client)
    lock = threading.Lock()
    with pytest.raises(RidgeDaskError, match="cannot be sent to workers"):
        identify(lambda x: lock and NET(x), 18, client=client)


@pytest.mark.slow
def test_workers_whose_nannies_gave_up_are_replaced():
    with local_client(2, None) as client:
        before = set(client.nthreads())
        client.sync(client.cluster.workers[0].close)
        client.sync(client.cluster.workers.pop(1).close)  # as after Dask's lost-worker-timeout
        wait_for(lambda: len(set(client.nthreads()) - before) == 2, seconds=60)
        assert client.submit(abs, -3).result(timeout=60) == 3


@pytest.mark.slow
def test_a_worker_killed_in_each_stage_changes_nothing(tmp_path):
    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            stage = key_split(key).split("_")[0]
            if finish == "executing" and stage in STAGES:
                try:
                    (tmp_path / stage).touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    with local_client(2, None) as client:
        client.register_plugin(Killer(), name="killer")
        result = identify(NET, 18, client=client, chunk_size=4000)
    assert {path.name for path in tmp_path.iterdir()} == set(STAGES)
    assert result.verified
    np.testing.assert_allclose(result.directions, identify(NET, 18).directions, atol=1e-10)


@pytest.mark.slow
def test_a_users_workers_keep_their_blas_threads(client):
    def threads():
        import scipy.linalg  # noqa: F401

        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    def raise_to(n):
        threads()
        setter = threading.Thread(target=threadpool_limits, args=(n, "blas"))
        setter.start()  # a limit from a thread that lives on would be its to lift
        setter.join()

    def f(x):
        assert set(threads()) == {1}
        return NET(x)

    client.run(raise_to, 2)
    before = client.run(threads)
    assert {n for counts in before.values() for n in counts} == {2}
    try:
        assert identify(f, 18, client=client).verified
        assert client.run(threads) == before
    finally:
        client.run(raise_to, 1)


@pytest.mark.parametrize(("svd", "name"), [("tsqr", "tsqr"), ("compressed", "svd_compressed")])
def test_the_dashboard_names_the_svd(client, svd, name):
    with get_task_stream(client) as stream:
        identify(NET, 18, client=client, svd=svd, chunk_size=4000)
    assert sum(f"pca_{name}" in str(task["key"]) for task in stream.data) > 2
