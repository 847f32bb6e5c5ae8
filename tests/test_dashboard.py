"""A live run on local workers, seen through its dashboard."""

import json
import os
import re
import subprocess
import urllib.request

import psutil
import pytest

from ridgedask._cluster.local import local_client
from tests.cli_support import Project, reference, started, wait_for


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=60) as response:
        return response.read().decode()


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_other_users_of_the_machine_get_no_page_and_no_worker():
    def answer(port, user):
        ask = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /health HTTP/1.0\\r\\n\\r\\n' >&3"
        command = ["bash", "-c", f"{ask}; cat <&3"]
        return subprocess.run(command, user=user, cwd="/", capture_output=True).stdout

    with local_client(1, None) as client:
        assert client.cluster.scheduler_address.startswith("tls://")
        (worker,) = client.run(lambda dask_worker: dask_worker.http_server.port).values()
        for port in (client.cluster.scheduler.http_server.port, worker):
            assert b"200 OK" in answer(port, 0)
            assert answer(port, 65534) == b""


@pytest.mark.slow
def test_the_dashboard_shows_the_stages_of_a_live_run(tmp_path):
    project, report = Project(tmp_path), tmp_path / "report [1].html"
    project.hold_after(reference().n_queries // 2)
    options = ["--workers", 2, "--memory-limit", "1GiB", "--performance-report", report, "--json"]
    with started("identify", *project.arguments(), *options) as process:
        project.wait_until_held()
        link = project.status()["dashboard"]
        root = link.removesuffix("/status")

        assert "bokeh" in fetch(link).lower()
        overview = fetch(f"{root}/info/main/workers.html")
        pages = set(re.findall(r"worker/[^\"]+\.html", overview))
        assert len(pages) == overview.count("1.00 GiB") == 2

        def stage_has_tasks():
            stage = project.status()["stage"]
            return any(f"{stage}-" in fetch(f"{root}/info/{page}") for page in pages)

        wait_for(stage_has_tasks, seconds=30)

        driver = psutil.Process(process.pid)
        sockets = [s for p in [driver, *driver.children(True)] for s in p.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

        project.release()
        stdout, stderr = process.communicate(timeout=120)
    assert (process.returncode, json.loads(stdout)["verified"]) == (0, True)
    assert f"Dashboard: {link}" in stderr
    assert "Traceback" not in stderr
    assert project.status()["dashboard"] is None
    page = report.read_text()
    assert all(f'"{stage}"' in page for stage in ("hessians", "search"))
