"""The hosts of `.ci/local-nodes`: a laptop, a login node, and node1 to node4."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

LOCAL_NODES = Path(__file__).parents[1] / ".ci" / "local-nodes"
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "unshare", "ip", "ss", "ssh", "sshd")


@dataclass
class Nodes:
    folder: Path

    @property
    def scratch(self):
        return self.folder / "scratch"

    def command(self, host, *words):
        return list(map(str, [LOCAL_NODES, "on", self.folder, host, *words]))

    def attempt(self, host, *words):
        return subprocess.run(
            self.command(host, *words), capture_output=True, text=True, timeout=300
        )

    def run(self, host, *words):
        done = self.attempt(host, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ridgedask(self, *arguments):
        """What the command prints on the login node."""
        return json.loads(
            self.run("login", sys.executable, "-m", "ridgedask", *arguments, "--json")
        )

    def python(self, host, source, *arguments):
        return self.attempt(host, sys.executable, "-c", source, *arguments)

    def link(self, host, state):
        subprocess.run([LOCAL_NODES, "link", self.folder, host, state], check=True)

    def set_state(self, node, state):
        """SLURM itself sets a silent node down after SlurmdTimeout, which is five minutes."""
        self.run("login", "scontrol", "update", f"NodeName={node}", f"State={state}", "Reason=test")

    def queue(self, *filters):
        """Each job's node, or why it waits."""
        return self.run("login", "squeue", "--noheader", "--format=%R", *filters).splitlines()


def _obstacle():
    path = os.environ["PATH"] + ":/usr/sbin"
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=path)]:
        return f"there is no {', '.join(missing)}"
    trial = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    return trial.returncode and f"namespaces need root ({trial.stderr.strip()})"


@contextmanager
def running_nodes():
    """They end when the pipe closes, so also if this process is killed."""
    if obstacle := _obstacle():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"SLURM cannot run on several nodes: {obstacle}")
    # munged wants a short path that everyone may traverse, which tmp_path is not.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([LOCAL_NODES, "run", folder], **pipes) as switch:
            assert switch.stdout.readline() == b"ready\n"
            try:
                yield Nodes(Path(folder))
            finally:  # pytest shows them if the test has failed
                for log in sorted(Path(folder).glob("*/*/live/*.log")):
                    print(log, *log.read_text().splitlines()[-20:], sep="\n")
