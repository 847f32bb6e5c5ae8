"""The workers that ridgedask starts keep freed memory, unless the user says otherwise."""

import json
import os
import subprocess
import time

import dask
import numpy as np
import psutil
import pytest

from ridgedask._cluster.local import local_client
from tests.cli_support import Project, invoke, wait_for

TRIM, MMAP = "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"
MIB = 2**20


@pytest.fixture(autouse=True)
def _nothing_left_by_other_nannies(monkeypatch):
    for name in (TRIM, MMAP):
        monkeypatch.delenv(name, raising=False)


def thresholds(client):
    """As they stood when each worker's process began, which is when glibc reads them."""
    environments = [psutil.Process(pid).environ() for pid in client.run(os.getpid).values()]
    return [(int(found[TRIM]), int(found[MMAP])) for found in environments]


@pytest.mark.slow
def test_local_workers_and_their_replacements_get_the_thresholds():
    with local_client(1, None) as client:
        assert thresholds(client) == [(128 * MIB, 32 * MIB)]
        before = set(client.nthreads())
        client.sync(client.cluster.workers[0].close)
        wait_for(lambda: set(client.nthreads()) - before, seconds=60)
        assert thresholds(client) == [(128 * MIB, 32 * MIB)]
    assert not {TRIM, MMAP} & set(os.environ)


@pytest.mark.slow
def test_a_worker_that_is_paused_for_freed_memory_goes_on():
    def leave_holes():
        kept, freed, process = [], [], psutil.Process()
        while process.memory_info().rss < 880 * MIB:
            freed.append(np.ones(MIB))
            kept.append(np.ones(MIB // 64))
        time.sleep(1)  # Dask pauses the worker
        return kept

    with local_client(1, 1024 * MIB) as client:
        kept = client.submit(leave_holes)
        assert client.submit(len, kept).result(timeout=60) > 10


@pytest.mark.slow
def test_the_users_values_reach_local_workers(monkeypatch):
    monkeypatch.setenv(TRIM, "0")
    configured = {"distributed.nanny.pre-spawn-environ": {TRIM: 1, MMAP: MIB}}
    with dask.config.set(configured), local_client(1, None) as client:
        assert thresholds(client) == [(0, MIB)]
    assert (os.environ[TRIM], os.environ.get(MMAP)) == ("0", None)


@pytest.mark.parametrize(
    ("environment", "prologue", "expected"),
    [
        ({}, [], f"{128 * MIB} {32 * MIB}"),
        ({TRIM: "7; echo 8"}, [], f"7; echo 8 {32 * MIB}"),
        ({MMAP: "7"}, [f"export {MMAP}=9"], f"{128 * MIB} 9"),
    ],
)
def test_a_worker_job_gets_the_thresholds(tmp_path, monkeypatch, environment, prologue, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    project, python = Project(tmp_path), tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho "${TRIM} ${MMAP}"\n')
    python.chmod(0o755)
    config = project.config(python=str(python), job_script_prologue=prologue)
    jobs = invoke("submit", *project.arguments(), "--cluster", config, "--dry-run", "--json")
    script = json.loads(jobs.stdout)["worker"]
    printed = subprocess.check_output(["bash", "-c", script], env={"PATH": os.defpath}, text=True)
    assert printed.strip() == expected
