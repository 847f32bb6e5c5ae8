"""Runs the command line as a user would, on a target that a test can hold in mid-run."""

import functools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import yaml
from click.testing import CliRunner

import ridgedask
from ridgedask._cli import main

N_RIDGES, DIM = 4, 6
NETWORK = ridgedask.random_network(N_RIDGES, DIM, seed=1)

_SOURCE = f"""
import time
from pathlib import Path

import ridgedask

HERE = Path(__file__).parent
network = ridgedask.random_network({N_RIDGES}, {DIM}, seed=1)
gradient = network.gradient


def f(x):
    with (HERE / "calls").open("a") as calls:
        calls.write(f"{{len(x)}}\\n")
    spent = sum(map(int, (HERE / "calls").read_text().split()))
    try:
        while spent > int((HERE / "hold").read_text()):
            (HERE / "held").touch()
            time.sleep(0.05)
    except FileNotFoundError:
        pass
    return network(x)


def chatty(x):
    print("a line from f")
    return network(x)


def flat(x):
    return x.sum(axis=1)


def broken(x):
    raise RuntimeError("the solver diverged")
"""


@functools.cache
def reference():
    """The undisturbed run."""
    return ridgedask.identify(NETWORK, DIM)


class Project:
    """A user's folder, with model.py and a store."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.store = folder, folder / "run.zarr"
        (folder / "model.py").write_text(_SOURCE)

    def arguments(self, name="f"):
        return [f"{self.folder / 'model.py'}:{name}", "--dim", DIM, "--store", self.store]

    def hold_after(self, queries):
        (self.folder / "held").unlink(missing_ok=True)
        (self.folder / "hold").write_text(str(queries))

    def wait_until_held(self):
        wait_for((self.folder / "held").exists)

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)

    def queries(self):
        calls = self.folder / "calls"
        return sum(map(int, calls.read_text().split())) if calls.exists() else 0

    def status(self):
        """Empty until there is a store."""
        outcome = invoke("status", self.store, "--json")
        return json.loads(outcome.stdout) if outcome.exit_code == 0 else {}

    def wait_for_state(self, *states):
        return wait_for(lambda: (status := self.status()).get("state") in states and status)

    def config(self, own=None, **slurm):
        """slurm-local.yaml with some keys changed."""
        config = yaml.safe_load(invoke("config", "slurm-local").stdout)
        config["jobqueue"]["slurm"] |= {key.replace("_", "-"): v for key, v in slurm.items()}
        config["ridgedask"] |= own or {}
        (self.folder / "cluster.yaml").write_text(yaml.safe_dump(config))
        return self.folder / "cluster.yaml"


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@contextmanager
def started(*arguments):
    """A process group of its own, as a shell would make."""
    process = subprocess.Popen(
        [sys.executable, "-m", "ridgedask", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test suite run in the background ignores SIGINT, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def wait_for(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.25)
    return value
