"""How many attempts a run needs if it is killed again and again."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import psutil

import ridgedask
from workflows._blocks import planted_block
from workflows._common import Row, Table, show, workflow

_MOST_ATTEMPTS = 15
_TARGET = """
from pathlib import Path

import numpy as np
from scipy.special import ndtr

inner, biases, outer = np.load(Path(__file__).with_name("block.npz")).values()


def f(x):
    t = x @ inner.T + biases
    return t * ndtr(t) @ outer
"""


def _attempt(command: list[str], seconds: float | None) -> float | None:
    """The seconds that it took from its start-up on, unless it was killed after that many."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as driver:
        assert driver.stderr is not None
        if not any(b"Dashboard" in line for line in driver.stderr):
            raise click.ClickException(f"{' '.join(command)} did not start.")
        start = time.perf_counter()
        try:
            said = driver.communicate(timeout=seconds)[1]
        except subprocess.TimeoutExpired:
            for process in [parent := psutil.Process(driver.pid), *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            return None
    if driver.returncode:
        raise click.ClickException(said.decode()[-2000:])
    return time.perf_counter() - start


def measure(m: int, kills: int, workers: int, folder: Path) -> Row:
    block, stores = planted_block(m, m // 4, m // 4), [folder / "whole", folder / "killed"]
    np.savez(folder / "block.npz", block.weights, block.biases, block.outer)
    (folder / "block.py").write_text(_TARGET)
    options = [f"--dim={block.dim}", f"--radius={block.radius}", f"--workers={workers}"]
    command = [sys.executable, "-m", "ridgedask", "identify", f"{folder}/block.py:f", *options]
    seconds = _attempt([*command, f"--store={stores[0]}"], None)
    assert seconds is not None
    for attempts in range(1, _MOST_ATTEMPTS + 1):
        if _attempt([*command, f"--store={stores[1]}"], seconds / kills):
            whole, killed = map(ridgedask.load, stores)
            return {
                "seconds": seconds,
                "attempts": attempts,
                "queries": whole.n_queries,
                "more_queries": killed.n_queries - whole.n_queries,
                "apart": ridgedask.direction_errors(killed.directions, whole.directions).max(),
            }
    raise click.ClickException(f"It has not ended after {_MOST_ATTEMPTS} attempts.")


@workflow
@click.option("--size", type=click.IntRange(min=32), default=2048, help="Neurons.")
@click.option("--kills", type=click.IntRange(min=1), default=5, help="In one whole run's time.")
@click.option("--workers", type=click.IntRange(min=1), default=2)
def main(quick: bool, out: Path, size: int, kills: int, workers: int) -> None:
    """A planted block by the command line: once undisturbed, and once with SIGKILL for all its
    processes each time a share of that time has passed since start-up."""
    key = {"m": 128 if quick else size, "kills": 1 if quick else kills, "workers": workers}
    table = Table(out, "kills", quick, list(key))
    with tempfile.TemporaryDirectory(prefix="store-", dir=out) as folder:
        frame = table.filled([key], lambda **key: measure(**key, folder=Path(folder).absolute()))
    show(frame)


if __name__ == "__main__":
    main()
