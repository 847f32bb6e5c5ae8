"""An f that holds the GIL or starts processes, and a client without workers."""

from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from cli_support import Project, invoke, wait_for
from distributed import Client
from simulator_support import IMPATIENT, SIMULATOR

from ridgedask import RidgeDaskError, identify, random_network
from ridgedask._cluster.local import local_client
from ridgedask._runtime import waiting

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}


@pytest.fixture
def simulator(tmp_path):
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    return tmp_path / "simulator.py"


@pytest.mark.slow
def test_our_workers_bear_a_call_that_holds_the_gil_or_uses_multiprocessing(simulator):
    with dask.config.set(IMPATIENT), local_client(2, None) as client:
        workers = client.nthreads()
        assert identify(f"{simulator}:compiled", 3, client=client, chunk_size=400).verified
        assert client.nthreads() == workers
    with local_client(1, None) as client:
        assert identify(f"{simulator}:pooled", 3, client=client).verified
    assert dask.config.get("distributed.worker.daemon")


@pytest.mark.slow
def test_a_callers_client_is_told_which_setting_it_needs(simulator):
    settings = IMPATIENT | {"distributed.scheduler.allowed-failures": 0}
    with dask.config.set(settings), Client(n_workers=1, **LOOPBACK) as client:
        with pytest.raises(RidgeDaskError, match=r"set distributed\.worker\.daemon to False"):
            identify(f"{simulator}:pooled", 3, client=client)
        simulator.write_text(SIMULATOR.replace("sleep(9)", "sleep(60)"))
        with pytest.raises(RidgeDaskError, match=r"distributed\.scheduler\.worker-ttl"):
            identify(f"{simulator}:compiled", 3, client=client)


def test_worker_jobs_are_no_daemons(tmp_path):
    project = Project(tmp_path)
    scripts = invoke("submit", *project.arguments(), "--cluster", project.config(), "--dry-run")
    assert "export DASK_DISTRIBUTED__WORKER__DAEMON=False\n" in scripts.stdout


def test_a_client_without_workers_waits_visibly_and_not_for_ever(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0.05)
    project, network = Project(tmp_path), random_network(1, 2)
    options = LOOPBACK | {"processes": False, "protocol": "tcp://", "set_as_default": False}
    with Client(n_workers=0, **options) as client:
        with (
            dask.config.set({"ridgedask.worker-wait": "300ms"}),
            pytest.raises(RidgeDaskError, match=r"no workers for 0\.3 s.*ridgedask\.worker-wait"),
        ):
            identify(network, 2, client=client, store=project.store)
        assert "Waiting for workers" in caplog.text
        assert (project.status()["state"], project.status()["waiting"]) == ("failed", None)

        with ThreadPoolExecutor() as pool:
            run = pool.submit(identify, network, 2, client=client, store=project.store)
            try:
                assert "for up to 300 s" in wait_for(lambda: project.status()["waiting"], 30)
            finally:
                client.cluster.scale(1)
            assert run.result().verified
    assert project.status()["waiting"] is None
