"""Recover a transformer's feed-forward block from forward queries.

The block's inputs come from a layer norm, so the domain is the ball of radius √d. Nothing else is
told: not the number of neurons, the activation, nor whether there is a gate. The true weights serve
only to score the answer.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click

import ridgedask
from ridgedask._cli.stopping import NOT_VERIFIED
from ridgedask._linalg.formats import FORMATS
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._targets.torch_module import run_module
from workflows import large
from workflows._block_scores import score
from workflows._blocks import Block, planted_block, read_block, with_planted_norm
from workflows._common import COUNTS, Row, Table, dgemm_gflops, workflow
from workflows._timing import Place, place_options, report, stage_rows, warm_up
from workflows._trace import Trace

_QUICK_NEURONS, _QUICK_INPUTS = 36, 16
_PLANTED = "planted:"

Load = Callable[[], Block]
Workers = Callable[[], AbstractContextManager[Any]]
# With its seconds, the GFLOP/s of its cores, and its trace if it ran in this process.
Run = tuple[ridgedask.Result, float, float, Trace | None]


def _yardstick(client: Any, quick: bool) -> float:
    return dgemm_gflops(client, size=300 if quick else 2000)


def _function(block: Block, dtype: str | None, folder: Path | None = None) -> Any:
    if dtype is None:
        return block.function(folder)
    from workflows._served import TorchBlock

    return TorchBlock(block, dtype)


def _peer_rows(block: Block, dtype: str | None, total: Row, factor: float) -> Iterator[Row]:
    from workflows._block_peers import by_adam, by_tensorly

    f = _function(block, dtype)
    f = partial(run_module, f) if dtype else f
    budget = int(total["queries"]), factor * total["seconds"]
    yield {"stage": f"peer: Adam, time × {factor:g}"} | by_adam(block, f, *budget)
    if dtype is None and block.multipliers is None:
        yield {"stage": f"peer: TensorLy, time × {factor:g}"} | by_tensorly(block, f, *budget)


def from_python(
    load: Load,
    folder: Path,
    workers: Workers,
    quick: bool,
    progress: bool = False,
    dtype: str | None = None,
) -> Run:
    """Starting the workers and importing are not timed. The driver holds no weights meanwhile."""
    block = load()
    f, dim, radius = _function(block, dtype, folder), block.dim, block.radius
    del block
    with workers() as client:
        if not quick:
            warm_up(folder, client=client)
        before, start = _yardstick(client, quick), time.perf_counter()
        options = {"client": client, "store": folder / "run.zarr", "progress": progress}
        with (trace := Trace(client)).recording():
            result = ridgedask.identify(f, dim, radius=radius, **options)
        seconds = time.perf_counter() - start
        return result, seconds, (before + _yardstick(client, quick)) / 2, trace


@contextmanager
def _cut_for(slots: int) -> Iterator[None]:
    """Tasks as small as that many workers would get. The real workers run them one at a time, so
    each is timed on a core of its own."""
    real = Scheduler.capacity
    with patch.object(
        Scheduler, "capacity", lambda self: replace(real(self), slots=slots, workers=slots)
    ):
        yield


def from_onnx(load: Load, folder: Path, workers: Workers, quick: bool, flags: list[str]) -> Run:
    """The whole command is timed, its start too."""
    block, model, store = load(), folder / "block.onnx", folder / "run.zarr"
    model.write_bytes(block.float32_onnx())
    command = [sys.executable, "-m", "ridgedask", "identify", model, "--store", store]
    with workers() as client:
        before = _yardstick(client, quick)
    start = time.perf_counter()
    done = subprocess.run([*command, f"--radius={block.radius}", *flags], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    if done.returncode not in (0, NOT_VERIFIED):
        raise click.ClickException(f"ridgedask identify exited with {done.returncode}.")
    with workers() as client:
        return ridgedask.load(store), seconds, (before + _yardstick(client, quick)) / 2, None


def measure(
    load: Load, scratch: Path, workers: Workers, quick: bool, run: Callable[..., Run] = from_python
) -> list[Row]:
    """A row for each stage, and the total."""
    with tempfile.TemporaryDirectory(prefix="store-", dir=scratch) as folder:
        result, *measured = run(load, Path(folder), workers, quick)
    block, (*rows, total) = load(), stage_rows(result, *measured)
    return [*rows, total | score(block, result, block.radius)]


def _block(
    model: str,
    layer: int,
    skip: bool,
    norm: bool,
    dtype: str | None,
    neurons: int | None,
    quick: bool,
) -> Block:
    if model.startswith(_PLANTED):
        block = _planted(model, skip or norm)
        block = with_planted_norm(block, "front", "layer") if norm else block
    else:
        block = replace(read_block(model, layer, norm), skip=skip or norm)
        block = block.corner(_QUICK_NEURONS, _QUICK_INPUTS) if quick else block
    block = block.corner(neurons, block.dim) if neurons else block
    return block.rounded(dtype) if dtype else block


def _planted(model: str, skip: bool) -> Block:
    sizes = COUNTS.convert(model.removeprefix(_PLANTED), None, None)
    if len(sizes) != 3 or sizes[2] < 2 or (skip and sizes[1] != sizes[2]):
        raise click.UsageError(f"Give {_PLANTED}M,D,P with P ≥ 2, and with D = P for --skip.")
    return replace(planted_block(*sizes), skip=skip)


@workflow
@click.argument("model")
@click.option("--layer", type=click.IntRange(min=0), default=0, help="Counted from 0.")
@click.option("--skip", is_flag=True, help="Add the skip connection.")
@click.option("--norm", is_flag=True, help="Add the model's norm, and the skip connection.")
@click.option("--dtype", type=click.Choice(list(FORMATS)), help="Serve it by PyTorch, in this.")
@click.option("--neurons", type=click.IntRange(min=1), help="Take only the first so many.")
@click.option(
    "--peers",
    type=click.FloatRange(min=0, min_open=True),
    is_flag=False,
    flag_value=1,
    help="Give Adam and TensorLy the same queries, and the same time or this multiple of it.",
)
@click.option("--float32-onnx", is_flag=True, help="Run the command line on a float32 ONNX file.")
@click.option("--mix", is_flag=True, help="One fixed random mix of the outputs, with its gradient.")
@click.option("--cut-for", type=click.IntRange(min=1), help="Cut the work as for N workers.")
@place_options
def main(
    quick: bool,
    out: Path,
    model: str,
    layer: int,
    skip: bool,
    norm: bool,
    dtype: str | None,
    neurons: int | None,
    peers: float | None,
    float32_onnx: bool,
    mix: bool,
    cut_for: int | None,
    place: Place,
) -> None:
    """A feed-forward block of MODEL, from queries alone, against its true weights.

    MODEL is a name on Hugging Face or a folder, of whose weights --quick takes a corner. Or it is
    planted:M,D,P for M random GELU neurons with D inputs and P outputs.
    """
    if mix + float32_onnx + bool(dtype) > 1:
        raise click.UsageError("Give only one of --mix, --float32-onnx and --dtype.")
    if peers and (mix or skip or norm):
        raise click.UsageError("--peers takes a bare block.")
    oracle = "mix" if mix else "float32 onnx" if float32_onnx else dtype or "values"
    key = {"model": model, "layer": layer, "skip": skip, "norm": norm, "oracle": oracle}
    key["model"] = f"{model}, {neurons} neurons" if neurons else model
    if cut_for and (mix or float32_onnx):
        raise click.UsageError("--cut-for goes with neither --mix nor --float32-onnx.")
    cut = [f"--cut-for={cut_for}"] if cut_for else []
    key |= {"resources": " ".join(place.flags + cut) or "threads"}
    table = Table(out, "block", quick, [*key, "stage"])
    load = partial(_block, model, layer, skip, norm, dtype, neurons, quick)
    if not table.has(**key):
        scratch, workers = place.scratch, place.client
        if mix:
            block = load()
            network, options = block.mixed(), {"radius": block.radius, "progress": not quick}
            with workers() as client:
                rows = large.measure(network, "gradient", scratch, client, quick, **options)
        else:
            run = partial(from_python, progress=not quick, dtype=dtype)
            run = partial(from_onnx, flags=place.flags) if float32_onnx else run
            with _cut_for(cut_for) if cut_for else nullcontext():
                rows = measure(load, scratch, workers, quick, run)
        table.add(*(key | row for row in rows))
    frame = table.frame(**key)
    report(table, frame[~frame.stage.str.startswith("peer")])
    if peers and not table.has(**key, stage=f"peer: Adam, time × {peers:g}"):
        total = frame[frame.stage == "total"].iloc[0].to_dict()
        table.add(*(key | row for row in _peer_rows(load(), dtype, total, peers)))
    if peers:
        frame = table.frame(**key).dropna(subset="median")
        click.echo(
            frame[["stage", "median", "percentile_99", "worst_error"]].to_string(index=False)
        )


if __name__ == "__main__":
    main()
