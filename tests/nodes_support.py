"""The hosts of `.ci/local-nodes`: a laptop, a login node, and node1 to node4."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.slurm_support import run, slurm_folder, unavailable

LOCAL_NODES = Path(__file__).parents[1] / ".ci" / "local-nodes"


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
        return run(*self.command(host, *words))

    def ridgedask(self, *arguments):
        """What the command prints on the login node."""
        return json.loads(
            self.run("login", sys.executable, "-m", "ridgedask", *arguments, "--json")
        )

    def python(self, host, source, *arguments):
        return self.attempt(host, sys.executable, "-c", source, *arguments)

    def link(self, host, state):
        run(LOCAL_NODES, "link", self.folder, host, state)

    def set_state(self, node, state):
        """SLURM itself sets a silent node down after SlurmdTimeout, which is five minutes."""
        self.run("login", "scontrol", "update", f"NodeName={node}", f"State={state}", "Reason=test")

    def queue(self, *filters):
        """Each job's node, or why it waits."""
        return self.run("login", "squeue", "--noheader", "--format=%R", *filters).splitlines()


@contextmanager
def running_nodes():
    """They end when the pipe closes, so also if this process is killed."""
    with slurm_folder("unshare", "nsenter", "ip", "ss", "ssh", "sshd") as folder:
        trial = subprocess.run(["unshare", "--net", "true"], capture_output=True, text=True)
        if trial.returncode:
            unavailable(f"Several nodes need root, for their namespaces: {trial.stderr}")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([LOCAL_NODES, "run", folder], **pipes) as switch:
            assert switch.stdout.readline() == b"ready\n"
            try:
                yield Nodes(folder)
            finally:  # pytest shows them if the test has failed
                for log in sorted(folder.glob("*/*/live/*.log")):
                    print(log, *log.read_text().splitlines()[-20:], sep="\n")
