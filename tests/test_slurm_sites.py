"""Against two real clusters with accounting, a hidden partition and limits, on loopback."""

import getpass
import json
import os
import shlex
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from ridgedask._cluster import fleet, jobs, launch, sbatch
from ridgedask._cluster.commands import AtLimit
from ridgedask._cluster.connect import connect
from ridgedask._errors import ClusterError
from tests.cli_support import Project, invoke, reference, wait_for
from tests.slurm_support import assert_same_answer, job_ids, local_slurm, queued_jobs, run, submit

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm-sites")]

OTHER = "--clusters=other"
HELD = "#!/bin/sh\n#SBATCH --hold\n#SBATCH --output=/dev/null\ntrue\n"


@pytest.fixture(scope="module")
def site():
    with local_slurm(accounting=True) as folder:
        yield folder


@pytest.fixture(autouse=True)
def empty_queues(site):
    yield
    for cluster in ("--clusters=local", OTHER):
        if left := queued_jobs(cluster):
            run("scancel", cluster, *left)
    wait_for(lambda: not queued_jobs("--clusters=all"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def shim(tmp_path, monkeypatch):
    """Puts a script before one of SLURM's commands, which it finds in $REAL."""
    (folder := tmp_path / "bin").mkdir()
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{folder}:{path}")

    def write(name, body):
        (folder / name).write_text(f"#!/bin/sh\nREAL={shutil.which(name, path=path)}\n{body}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return write


@pytest.fixture
def clock(monkeypatch):
    """Waiting for workers takes no real time."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, alarm=lambda: None)

    def sleep(seconds):
        clock.now += seconds
        clock.alarm()

    clock.sleep = sleep
    monkeypatch.setattr(fleet, "time", clock)
    monkeypatch.setattr(jobs, "time", clock)
    return clock


def held_job(*options):
    command = "sbatch", "--parsable", "--hold", "--output=/dev/null", *options, "--wrap=true"
    return run(*command).strip().partition(";")[0]


@contextmanager
def limited(entity, name, limit, value):
    run("sacctmgr", "-i", "modify", entity, name, "set", f"{limit}={value}")
    try:
        yield
    finally:
        run("sacctmgr", "-i", "modify", entity, name, "set", f"{limit}=-1")


def assert_taken(project, state):
    assert project.status()["state"] == state
    for command in (["identify"], ["submit", "--cluster", project.folder / "cluster.yaml"]):
        rival = invoke(*command, *project.arguments())
        assert (rival.exit_code, "in use" in rival.stderr) == (1, True), rival.stderr


def test_a_renamed_run_on_another_cluster_minds_its_own_jobs(project):
    last = int(held_job(OTHER))
    run("scancel", OTHER, last)
    while int(held_job("--job-name=mine")) < last + 10:  # namesakes, with the same numbers
        pass
    bystanders = queued_jobs()
    config = project.config({"workers": 1, "requeue": 1}, job_extra_directives=[OTHER, "-J mine"])
    project.hold_after(reference().n_queries // 2)
    driver = submit(project, config)
    assert (driver["cluster"], driver["job_id"] in bystanders) == ("other", True)
    project.wait_until_held()
    assert len(queued_jobs(OTHER, "--name=mine")) == 2
    assert_taken(project, "running")

    (lost,) = job_ids(project, "worker")
    run("scancel", OTHER, lost)
    wait_for(lambda: set(job_ids(project, "worker")) - {lost})
    run("scancel", OTHER, "--batch", "--signal=USR1", driver["job_id"])
    assert project.wait_for_state("queued", "interrupted", "failed")["state"] == "queued"
    assert queued_jobs(OTHER) == [driver["job_id"]]

    project.release()
    run("scontrol", OTHER, "update", f"JobId={driver['job_id']}", "StartTime=now+2")
    assert_same_answer(project)
    assert not queued_jobs(OTHER)
    assert queued_jobs() == bystanders


def test_workers_alone_on_another_cluster(project, monkeypatch):
    for _ in range(int(held_job(OTHER)) + 3 - int(held_job())):
        held_job()
    before = queued_jobs(), queued_jobs(OTHER)
    with monkeypatch.context() as patch:
        patch.setenv("SBATCH_CLUSTERS", "other")
        with connect(1, config=project.config(), folder=project.folder):
            assert len(queued_jobs(OTHER)) == len(before[1]) + 1
    assert (queued_jobs(), queued_jobs(OTHER)) == before


def test_a_queued_driver_is_seen_from_everywhere(project, site, shim, monkeypatch):
    driver = submit(project, project.config(queue="hidden", job_extra_directives=["--hold"]))
    run("scontrol", "update", f"JobId={driver['job_id']}", "JobName=renamed|by hand")
    assert_taken(project, "queued")
    for name, value in (("SLURM_CONF", site / "other/slurm.conf"), ("SLURM_CLUSTERS", "other")):
        with monkeypatch.context() as patch:
            patch.setenv(name, str(value))
            assert_taken(project, "queued")

    silent = shim("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    rival = invoke("identify", *project.arguments())
    assert (rival.exit_code, "may still be queued" in rival.stderr) == (1, True)
    silent.unlink()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can ask SLURM as another user")
def test_a_hidden_partition_hides_no_driver(project, shim):
    submit(project, project.config(queue="hidden", job_extra_directives=["--hold"]))
    # Nothing is hidden from the user that runs SLURM.
    squeue = shim("squeue", 'exec setpriv --reuid=65534 --regid=65534 --clear-groups $REAL "$@"')
    assert not run(squeue, "--noheader")
    assert_taken(project, "queued")


def test_the_record_of_an_earlier_release_still_holds_the_store(project):
    config = project.config(job_extra_directives=["--hold"])
    run("scancel", submit(project, config)["job_id"])
    names = {f"{role}_name": f"ridgedask-{role}-0123abcd" for role in ("driver", "worker")}
    driver = held_job(f"--job-name={names['driver_name']}")
    record = names | {"driver_id": driver, "driver_log": None, "began": 1.0, "updated": 1.0}
    record |= {"host": "node7", "pid": 1, "waiting": None, "ended": False, "error": None}
    (project.store / "live/launch.json").write_text(json.dumps(record))
    assert_taken(project, "queued")

    run("scancel", driver)
    held_job(f"--job-name={names['worker_name']}")
    assert [submit(project, config)["job_id"]] == queued_jobs()


@pytest.mark.parametrize(
    ("entity", "name", "limit"),
    [
        ("qos", "normal", "MaxSubmitJobsPerUser"),
        ("qos", "normal", "MaxSubmitJobsPerAccount"),
        ("qos", "normal", "GrpSubmitJobs"),
        ("user", getpass.getuser(), "MaxSubmitJobs"),
        ("account", "lab", "GrpSubmitJobs"),
    ],
)
def test_each_limit_on_submitted_jobs_is_known_to_pass(entity, name, limit):
    with limited(entity, name, limit, 1):
        held_job()
        sbatch.check(HELD, "worker")
        with pytest.raises(AtLimit) as caught:
            sbatch.submit(HELD, "job", "worker")
    assert caught.value.counts_only_own_jobs == (limit in ("MaxSubmitJobsPerUser", "MaxSubmitJobs"))


def test_a_run_waits_for_room_and_grows_into_it(project, monkeypatch):
    monkeypatch.setattr(fleet, "_LAST_POLL_SECONDS", 1.0)
    others, reasons = [held_job(), held_job()], []

    def make_room(reason):
        reasons.append(reason or "")
        if sum("QOSMaxSubmitJobPerUserLimit" in reason for reason in reasons) == 3 and others[1:]:
            run("scancel", others.pop())

    with limited("qos", "normal", "MaxSubmitJobsPerUser", 2):
        refused = invoke("submit", *project.arguments(), "--cluster", project.config())
        assert (refused.exit_code, "when some have ended" in refused.stderr) == (1, True)
        with connect(config=project.config(), folder=project.folder, on_wait=make_room) as client:
            assert len(client.nthreads()) == 1
            run("scancel", others.pop())
            client.wait_for_workers(2, timeout=150)
    assert not queued_jobs()


def test_a_limit_that_the_driver_itself_fills_ends_the_run(project, clock, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", held_job())
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "local")
    with limited("qos", "normal", "MaxSubmitJobsPerUser", 1):
        outcome = invoke("identify", *project.arguments(), "--cluster", project.config())
    assert (outcome.exit_code, "no other job whose end" in outcome.stderr) == (1, True)


def test_a_long_wait_asks_little_and_outlasts_the_controller(project, shim, clock):
    calls, down = project.folder / "squeue.log", project.folder / "down"
    calls.touch()
    outage = f"[ -e {down} ] && echo 'Socket timed out on send/recv operation' >&2 && exit 1"
    shim("squeue", f'echo "$@" >> {calls}\nexec $REAL "$@"')
    shim("sbatch", f'[ "$1" = --parsable ] && {outage}\nexec $REAL "$@"')
    down.touch()
    counts, reasons = {}, set()

    def alarm():
        counts[clock.now] = len(calls.read_text().splitlines())
        if clock.now == 7:
            down.unlink()
        if clock.now == 600:
            raise TimeoutError

    clock.alarm = alarm
    config = project.config(job_extra_directives=["--hold"])
    with (
        pytest.raises(TimeoutError),
        connect(None, None, config, folder=project.folder, on_wait=reasons.add),
    ):
        pass
    assert any(reason.startswith("worker jobs: 2 PENDING") for reason in reasons)
    assert counts[20] <= 4
    assert counts[600] <= 14
    assert all(f"--user={os.getuid()}" in call for call in calls.read_text().splitlines())


def test_the_config_outranks_the_environment_in_both_jobs(project, monkeypatch):
    variables = {
        "PARTITION": "hidden",
        "TIMELIMIT": "7",
        "MEM_PER_CPU": "7G",
        "JOB_NAME": "shell",
        "OUTPUT": "/dev/null",
        "ERROR": "/dev/null",
        "ARRAY_INX": "1-3",
        "WAIT": "1",
        "NO_REQUEUE": "1",
        "CLUSTERS": "other",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    directives = ["-M local", "--comment='a $b # c'  # why"]
    own = {"workers": 1, "driver": {"queue": "debug", "memory": "2GiB"}}
    config = project.config(own, job_extra_directives=directives)
    project.hold_after(0)
    outcome = invoke("submit", *project.arguments(), "--cluster", config)
    assert "SBATCH_PARTITION" in outcome.stderr
    wait_for(lambda: len(queued_jobs()) == 2)

    expected = {
        "driver": {"Partition=debug", "MinMemoryNode=2G", "Requeue=1"},
        "worker": {"Partition=hidden", "MinMemoryNode=1G"},  # its config names no partition
    }
    for role, fields in expected.items():
        (job,) = job_ids(project, role)
        log, shown = project.store / f"live/{role}-{job}.log", run("scontrol", "show", "job", job)
        assert fields | {"TimeLimit=00:30:00", f"StdOut={log}", f"StdErr={log}"} <= {*shown.split()}
        assert f"JobName=ridgedask-{role}-" in shown
        assert "Comment=a $b # c \n" in shown
        assert "ArrayJobId" not in shown


def test_a_driver_waits_for_a_record_that_shows_late(project, monkeypatch):
    config = project.config({"workers": 1}, job_extra_directives=["--hold"])
    driver, file = submit(project, config), project.store / "live/launch.json"
    script = run("scontrol", "write", "batch_script", driver["job_id"], "-")
    (export,) = (shlex.split(line)[1] for line in script.splitlines() if line.startswith("export"))
    monkeypatch.setenv(*export.split("="))
    monkeypatch.setenv("SLURM_JOB_ID", driver["job_id"])
    late, looks, refresh = file.rename(project.folder / "late"), iter(range(5)), launch.refresh

    def show_late(folder):
        if next(looks, None) == 4:
            late.rename(file)
        refresh(folder)

    def no_workers(*_):
        raise ClusterError("That is far enough.")

    monkeypatch.setattr(launch, "refresh", show_late)
    monkeypatch.setattr(jobs, "slurm_client", no_workers)
    invoke("identify", *project.arguments(), "--cluster", config)
    record = json.loads(file.read_text())
    assert (record["driver_id"], record["error"]) == (driver["job_id"], "That is far enough.")
