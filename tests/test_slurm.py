"""Against a real one-node SLURM, which this module starts on loopback."""

import os
import signal
import socket
import stat
from pathlib import Path

import dask
import pytest

import ridgedask
from ridgedask._cluster.connect import connect
from ridgedask._cluster.examples import example_configs
from ridgedask._cluster.slurm import queue, requeue
from ridgedask._errors import ClusterError
from tests.cli_support import (
    Project,
    invoke,
    press_ctrl_c,
    reference,
    started,
    wait_for,
)
from tests.simulator_support import IMPATIENT, SIMULATOR
from tests.slurm_support import assert_same_answer, job_ids, local_slurm, queued_jobs, run, submit

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

ONE_WORKER = {"workers": 1}


@pytest.fixture(scope="module")
def slurm():
    with local_slurm() as folder:
        yield folder


@pytest.fixture(autouse=True)
def no_job_is_left(slurm):
    yield
    if left := queued_jobs():
        run("scancel", *left)
        wait_for(lambda: not queued_jobs())
    assert not left


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_submitted_run_outlives_its_workers_and_its_driver(tmp_path, monkeypatch):
    project = Project(tmp_path / 'it\'s "a" $(touch gotcha) $HOME; 100%j #')
    monkeypatch.chdir(project.folder)
    config = example_configs()["slurm-local"]
    project.hold_after(reference().n_queries // 2)
    driver = submit(project, config)
    project.wait_until_held()

    status = project.status()
    assert status["state"] == "running"
    assert sorted(job["role"] for job in status["jobs"]) == ["driver", "worker", "worker"]
    assert status["dashboard"].startswith("http://127.0.0.1:")
    assert status["tunnel"] in Path(driver["log"]).read_text()
    again = invoke("submit", *project.arguments(), "--cluster", config)
    assert (again.exit_code, "in use" in again.stderr) == (1, True)

    run("scancel", driver["job_id"])
    assert project.wait_for_state("interrupted", "failed", "done")["state"] == "interrupted"
    assert not queued_jobs()
    assert project.status()["dashboard"] is None

    project.hold_after(project.queries() + reference().n_queries // 4)
    submit(project, config)
    project.wait_until_held()
    lost = job_ids(project, "worker")
    run("scancel", *lost)
    wait_for(lambda: len(set(job_ids(project, "worker")) - set(lost)) == 2)
    project.release()

    assert_same_answer(project)
    assert project.queries() < 1.45 * reference().n_queries  # starting over would take 1.5
    assert not list(tmp_path.rglob("gotcha"))


def test_a_budget_queues_a_surrogate(project):
    options = ["--budget", 40, "--bounds", 1, 5, "--integer", "0,2", "--log", "x1"]
    config = project.config(ONE_WORKER)
    assert invoke("submit", *project.arguments(), *options, "--cluster", config).exit_code == 0
    status = project.wait_for_state("done", "failed", "interrupted")
    assert status["state"] == "done", status["error"]
    x, _ = ridgedask.load(project.store).runs
    assert len(x) == project.queries() == 40
    assert set(x[:, 2]) == {1, 2, 3, 4, 5}
    wait_for(lambda: not queued_jobs())


def test_a_driver_at_its_time_limit_queues_itself_again(project):
    project.hold_after(reference().n_queries // 2)
    driver = submit(project, project.config(ONE_WORKER | {"requeue": 1}))
    project.wait_until_held()
    # SLURM's own warning comes at its next round, within half a minute.
    run("scontrol", "update", f"JobId={driver['job_id']}", "TimeLimit=1")

    status = project.wait_for_state("queued", "interrupted", "failed")
    assert status["state"] == "queued"
    assert queued_jobs() == [driver["job_id"]]
    assert "Stopped before the time limit" in Path(driver["log"]).read_text()

    project.release()
    # Not at once: SLURM kills a job that starts within the second in which it was requeued.
    run("scontrol", "update", f"JobId={driver['job_id']}", "TimeLimit=30", "StartTime=now+2")
    assert_same_answer(project)


def test_a_signalled_job_is_running_and_a_cancelled_one_stays_cancelled(slurm, tmp_path):
    script = "trap '' TERM; touch begun; until [ -e end ]; do sleep 0.1; done"
    number = run("sbatch", "--parsable", f"--chdir={tmp_path}", "--wrap", script).strip()
    wait_for((tmp_path / "begun").exists)

    def entry():
        return next(e for e in queue([""], os.getuid()) if e.job.number == number)

    node = int((slurm / "slurmd.pid").read_text())
    os.kill(node, signal.SIGSTOP)  # so that the signal stays on its way
    try:
        run("scancel", "--full", "--signal=CONT", number)  # as before the warning of a time limit
        signalled = entry()
    finally:
        os.kill(node, signal.SIGCONT)
    assert (signalled.state, signalled.waiting) == ("SIGNALING", False)

    wait_for(lambda: entry().state == "RUNNING")
    run("scancel", number)
    assert not requeue(signalled.job)
    (tmp_path / "end").touch()
    assert wait_for(lambda: entry().ended and entry()).state == "CANCELLED"


def test_a_wait_is_no_error_and_no_stop_leaves_jobs(project):
    arguments = [*project.arguments(), "--cluster", project.config(job_extra_directives=["--hold"])]

    def waits():
        return "JobHeld" in (project.status().get("waiting") or "")

    with started("identify", *arguments) as process:
        wait_for(waits)
        assert project.status()["state"] == "queued"
        rival = invoke("identify", *project.arguments())
        assert (rival.exit_code, "in use" in rival.stderr) == (1, True)
        process.send_signal(signal.SIGKILL)
    orphans = job_ids(project, "worker")
    assert (project.status()["state"], len(orphans)) == ("interrupted", 2)

    with started("identify", *arguments) as process:
        wait_for(waits)
        assert not set(orphans) & set(queued_jobs())
        press_ctrl_c(process)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 130, stderr
    assert "Waiting for worker jobs: 2 PENDING" in stderr
    assert "Traceback" not in stderr
    assert project.status()["state"] == "interrupted"


def test_tls_and_jobs_of_several_workers(tmp_path):
    project = Project(tmp_path / "a $HOME b")
    config = project.config(cores=2, processes=2)
    with connect(config=config, folder=project.folder) as client:
        client.wait_for_workers(2, timeout=60)
        assert all(address.startswith("tls://127.0.0.1") for address in client.nthreads())
        assert client.submit(abs, -3).result() == 3
        assert len(queued_jobs()) == 1
        (keys,) = project.folder.glob("tls-*")
        assert stat.S_IMODE(keys.stat().st_mode) == 0o700
    assert not keys.exists()


@pytest.mark.parametrize("command", ["identify", "submit"])
def test_a_rejected_job_comes_with_slurms_reason(project, command):
    outcome = invoke(command, *project.arguments(), "--cluster", project.config(queue="no such"))
    assert outcome.exit_code == 1
    assert "invalid partition specified: no such" in outcome.stderr
    assert not project.store.exists()


def test_workers_that_never_connect(project):
    with socket.socket() as closed:  # bound and not listening, so it refuses connections
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        options = {"host": "127.0.0.1", "contact-address": address}
        config = project.config(ONE_WORKER, scheduler_options=options, death_timeout=1)
        outcome = invoke("identify", *project.arguments(), "--cluster", config)
    assert outcome.exit_code == 1
    assert "never connected" in outcome.stderr
    assert "`interface`" in outcome.stderr
    assert project.status()["state"] == "failed"


def test_a_folder_that_the_nodes_cannot_see(project):
    config, folder = (
        project.config(ONE_WORKER, job_extra_directives=["--hold"]),
        project.folder / "x",
    )

    def hide_and_release(_):
        if folder.exists():
            folder.rename(project.folder / "hidden")
            run("scontrol", "release", *queued_jobs())

    with (
        pytest.raises(ClusterError, match="cannot see"),
        connect(config=config, folder=folder, on_wait=hide_and_release),
    ):
        pass


def test_a_target_that_the_workers_cannot_see(project):
    prologue = [f"rm -f {project.folder / 'model.py'}"]
    config = project.config(ONE_WORKER, job_script_prologue=prologue)
    outcome = invoke("identify", *project.arguments(), "--cluster", config)
    assert outcome.exit_code == 1
    assert "model.py" in outcome.stderr
    assert "worker" in outcome.stderr.rpartition("Error:")[2]
    assert project.status()["state"] == "failed"


def test_replacements_that_cannot_start_end_the_run(project):
    broken = project.folder / "broken"
    prologue = [f"if [ -e {broken} ]; then echo 'module: not found'; exit 1; fi"]
    config = project.config(ONE_WORKER, job_script_prologue=prologue)

    def lose_the_worker():
        with connect(config=config, folder=project.folder) as client:
            broken.touch()
            run("scancel", *queued_jobs())
            wait_for(lambda: not client.nthreads())
            client.submit(abs, -3).result(timeout=100)

    with pytest.raises(ClusterError, match="module: not found"):
        lose_the_worker()


def test_a_driver_that_cannot_start_shows_its_log(project):
    submit(project, project.config(job_script_prologue=["echo 'module: not found'; exit 1"]))
    status = project.wait_for_state("failed", "interrupted")
    assert status["state"] == "failed"
    assert "module: not found" in status["error"]


def test_worker_jobs_bear_a_call_that_holds_the_gil_or_uses_multiprocessing(project):
    (source := project.folder / "simulator.py").write_text(SIMULATOR)
    config = project.config(ONE_WORKER)
    with dask.config.set(IMPATIENT), connect(config=config, folder=project.folder) as client:
        workers = client.nthreads()
        assert ridgedask.identify(f"{source}:compiled", 3, client=client).verified
        assert client.nthreads() == workers
        source.write_text(SIMULATOR + "\n")  # a changed file is loaded afresh, and counts anew
        assert ridgedask.identify(f"{source}:pooled", 3, client=client).verified
