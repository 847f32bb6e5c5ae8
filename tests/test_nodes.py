"""Against a real SLURM of several nodes, each with its own network, name and scratch."""

import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ridgedask
from tests.cli_support import Project, reference, wait_for
from tests.nodes_support import running_nodes

pytestmark = pytest.mark.slow

ETH0 = {f"node{n}": f"192.0.2.1{n}" for n in range(1, 5)}
GATES = Path(__file__).with_name("stage_gates.py")
# In these stages the node is lost with results that it has not handed over; in others, at work.
LOST_WITH_RESULTS = ("gradients", "pca", "whitening", "profiles")
# After this one SLURM gives the node up. After the others its link is back before SLURM notices.
GIVEN_UP = "hessians"

# As a browser does: the page, and then its plots through a websocket.
BROWSE = """
import sys, urllib.request
from bokeh.client import pull_session
urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1], timeout=60)
with pull_session(url=sys.argv[1]) as session:
    print(session.document.title)
"""
ASK_SCHEDULER = """
import json, sys
from distributed import Client, Security
address, keys, identity = sys.argv[1:]
security = None
if identity != "none":
    own = Security.temporary()
    cert, key = own.tls_client_cert, own.tls_client_key
    if identity == "ours":
        cert, key = f"{keys}/cert.pem", f"{keys}/key.pem"
    security = Security(tls_ca_file=f"{keys}/cert.pem", tls_client_cert=cert, tls_client_key=key)
with Client(address, security=security, timeout=60 if identity == "ours" else 3) as client:
    print(json.dumps(list(client.nthreads())))
"""


@pytest.fixture
def nodes(monkeypatch):
    # The least that Dask takes. Its defaults are 30 s, for each of the cuts.
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP", "11s")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "11s")
    with running_nodes() as nodes:
        yield nodes


@pytest.fixture
def project(nodes):
    return Project(nodes.folder / "project")


def submit(nodes, project, own=None, **slurm):
    network = {"scheduler_options": None, "interface": "eth0", "worker_extra_args": []}
    config = project.config(own, local_directory="$TMPDIR", **network | slurm)
    return nodes.ridgedask("submit", *project.arguments(), "--cluster", config)


def final_status(nodes, project):
    wait_for(lambda: not nodes.queue())
    return nodes.ridgedask("status", project.store)


def assert_same_answer_and_no_job_left(nodes, project):
    status = final_status(nodes, project)
    assert (status["state"], status["verified"]) == ("done", True), status["error"]
    result = ridgedask.load(project.store)
    np.testing.assert_allclose(result.directions, reference().directions, atol=1e-9, rtol=0)
    assert result.n_queries == reference().n_queries


@pytest.mark.xdist_group("nodes")
class TestARunInProgress:
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls):
        with running_nodes() as nodes:
            project = Project(nodes.folder / "project")
            project.hold_after(0)
            submit(nodes, project)
            project.wait_until_held()
            logs = project.store.glob
            wait_for(lambda: sum("Registered" in f.read_text() for f in logs("live/work*")) == 2)
            yield nodes, project, nodes.ridgedask("status", project.store)

    @staticmethod
    def hosts(status, role):
        return [job["where"] for job in status["jobs"] if job["role"] == role]

    @staticmethod
    def listeners(nodes, host):
        """Those of Python, as (address, port)."""
        lines = nodes.run(host, "ss", "--no-header", "-ltnp").splitlines()
        return [line.split()[3].rsplit(":", 1) for line in lines if "python" in line]

    def test_it_spans_three_nodes_and_listens_on_the_chosen_interface(self, run):
        nodes, _, status = run
        assert self.hosts(status, "driver") == [status["host"]]
        hosts = {status["host"], *self.hosts(status, "worker")}
        assert len(hosts) == 3
        for host in hosts:
            addresses = {address for address, _ in self.listeners(nodes, host)}
            assert addresses - {"127.0.0.1"} == {ETH0[host]}

    def test_the_scheduler_admits_only_the_key_of_its_launch(self, run):
        nodes, project, status = run
        (keys,) = project.store.glob("live/tls-*")
        host = ETH0[status["host"]]
        (port,) = (port for at, port in self.listeners(nodes, status["host"]) if at == host)

        def ask(protocol, identity):
            address = f"{protocol}://{host}:{port}"
            return nodes.python("login", ASK_SCHEDULER, address, keys, identity)

        workers = sorted(w.rpartition(":")[0] for w in json.loads(ask("tls", "ours").stdout))
        assert workers == sorted(f"tls://{ETH0[node]}" for node in self.hosts(status, "worker"))
        for refused in (ask("tls", "another"), ask("tcp", "none")):
            assert (refused.returncode, refused.stdout) == (1, "")
            assert "distributed/comm" in refused.stderr

    def test_each_worker_keeps_its_files_on_its_own_node(self, run):
        nodes, _, status = run
        scratch = nodes.scratch / "dask-scratch-space"
        for host in self.hosts(status, "worker"):
            found = nodes.run(host, "find", scratch, "-type", "d", "-name", "worker-*")
            assert len(found.splitlines()) == 1
        assert not nodes.run("login", "ls", nodes.scratch)

    def test_the_printed_tunnel_is_the_way_to_the_dashboard(self, run):
        nodes, _, status = run
        link = status["dashboard"]
        direct = nodes.python("login", BROWSE, link.replace("127.0.0.1", status["host"]))
        assert "Connection refused" in direct.stderr
        assert "Connection refused" in nodes.python("laptop", BROWSE, link).stderr

        tunnel = subprocess.Popen(nodes.command("laptop", *shlex.split(status["tunnel"])))
        try:
            wait_for(lambda: tunnel.poll() is not None or nodes.run("laptop", "ss", "-Hltn"))
            page = nodes.python("laptop", BROWSE, link)
        finally:
            tunnel.kill()  # ssh itself ends with the laptop
            tunnel.wait()
        assert page.stdout == "Dask: Status\n", page.stderr


def test_a_default_route_that_leads_to_no_other_node(nodes, project):
    submit(nodes, project, {"workers": 1}, interface=None, death_timeout=2)
    status = final_status(nodes, project)
    assert status["state"] == "failed"
    assert "never connected to tls://198.51.100.11:" in status["error"]
    assert "`interface`" in status["error"]
    assert "has eth0 (192.0.2.11), mgmt0 (198.51.100.11)." in status["error"]


def test_a_store_on_the_scratch_of_the_login_node(nodes, project):
    project.store = nodes.scratch / "run.zarr"
    submit(nodes, project)
    status = final_status(nodes, project)
    assert status["state"] == "failed"
    assert f"cannot see {project.store}" in status["error"]


def test_a_node_is_cut_off_in_each_stage_in_turn(nodes, project, monkeypatch):
    (gates := project.folder / "gates").mkdir()
    monkeypatch.setenv("STAGE_GATES", str(gates))
    stages = list(reference().stages)
    for stage in stages:
        (gates / f"{stage}.{'result' if stage in LOST_WITH_RESULTS else 'task'}").touch()
    driver = submit(nodes, project, worker_extra_args=["--preload", str(GATES)])

    def reach(file):
        wait_for(lambda: file.exists() or not nodes.queue(f"--jobs={driver['job_id']}"))
        assert file.exists(), nodes.ridgedask("status", project.store)

    for stage, following in zip(stages, [*stages[1:], None], strict=True):
        reach(held := gates / f"{stage}.held")
        nodes.link(node := held.read_text(), "down")
        held.unlink()
        if following is None:
            break
        reach(gates / f"{following}.held")  # without that node
        if stage == GIVEN_UP:
            nodes.set_state(node, "down")
            wait_for(lambda: len(nodes.queue("--states=running")) == 3)
            assert "Restarts=1" not in nodes.run("login", "scontrol", "show", "jobs")  # a new job
        nodes.link(node, "up")
        if stage == GIVEN_UP:
            nodes.set_state(node, "resume")

    # The last one never returns, and its job cannot leave the queue until SLURM gives it up.
    wait_for(lambda: nodes.queue("--states=completing") == [node])
    nodes.set_state(node, "down")
    assert_same_answer_and_no_job_left(nodes, project)


def test_the_drivers_node_is_cut_off(nodes, project):
    project.hold_after(0)
    job = submit(nodes, project, {"workers": 1})["job_id"]
    project.wait_until_held()
    (node,) = nodes.queue(f"--jobs={job}")
    nodes.link(node, "down")
    project.release()
    nodes.set_state(node, "down")

    # A requeued job waits two minutes, unless it is told otherwise.
    wait_for(lambda: nodes.queue(f"--jobs={job}", "--states=pending"))
    nodes.run("login", "scontrol", "update", f"JobId={job}", "StartTime=now+2")
    assert_same_answer_and_no_job_left(nodes, project)
    assert "python" not in nodes.run(node, "ss", "-ltnp")  # the first driver has gone
