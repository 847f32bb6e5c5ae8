"""A real SLURM on loopback, and runs on it."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import ridgedask
from tests.cli_support import invoke, reference

LOCAL_SLURM = Path(__file__).parents[1] / ".ci" / "local-slurm"


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def queued_jobs(*options):
    words = run("squeue", "--all", "--noheader", "--format=%i", *options).split()
    return [word for word in words if word.isdecimal()]


def free_ports(count):
    """The first of that many in a row."""
    while True:
        with ExitStack() as stack, suppress(OSError, OverflowError):
            first, *rest = (stack.enter_context(socket.socket()) for _ in range(count))
            first.bind(("127.0.0.1", 0))
            for port, other in enumerate(rest, first.getsockname()[1] + 1):
                other.bind(("127.0.0.1", port))
            return first.getsockname()[1]


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@contextmanager
def slurm_folder(*more_programs):
    """munged wants a short path that everyone may traverse, which tmp_path is not."""
    path = os.environ["PATH"] + ":/usr/sbin"
    programs = ["munged", "slurmctld", "slurmd", "sbatch", *more_programs]
    if missing := [name for name in programs if not shutil.which(name, path=path)]:
        unavailable(f"This test of SLURM needs {', '.join(missing)}")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@contextmanager
def local_slurm(accounting=False):
    programs = ["slurmdbd", "mariadbd"] * accounting
    with slurm_folder(*programs) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_SLURM_PORT", str(free_ports(5)))
        patch.setenv("LOCAL_SLURM_ACCOUNTING", "1" if accounting else "")
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        run(LOCAL_SLURM, "start", folder)
        try:
            yield folder
        finally:
            run(LOCAL_SLURM, "stop", folder)


def submit(project, config):
    outcome = invoke("submit", *project.arguments(), "--cluster", config, "--json")
    assert outcome.exit_code == 0, outcome.stderr
    return json.loads(outcome.stdout)


def job_ids(project, role):
    return [job["id"] for job in project.status().get("jobs", []) if job["role"] == role]


def assert_same_answer(project):
    status = project.wait_for_state("done", "failed", "interrupted")
    assert (status["state"], status["verified"]) == ("done", True), status["error"]
    directions = ridgedask.load(project.store).directions
    np.testing.assert_allclose(directions, reference().directions, atol=1e-6, rtol=0)
