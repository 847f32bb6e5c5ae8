"""What `compare` says of right ports and of ports with a planted fault, beside `allclose`."""

import resource
import time
from collections.abc import Iterator
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import ridgedask
from ridgedask._linalg import Array, rms
from ridgedask._targets.torch_module import is_module, run_module
from workflows._blocks import Block, planted_block, read_block, with_planted_norm
from workflows._common import Row, Table, dgemm_gflops, workflow
from workflows._faults import faults, shuffled

_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": 6,
    "google/flan-t5-small": 8,
    "openai-community/gpt2": 12,
}
_RUNTIMES = ("float32", "float16", "bfloat16", "onnxruntime")
_POINTS = 256


def _block(model: str, layer: int, norm: bool) -> Block:
    if model != "planted":
        return read_block(model, layer, norm)
    block = planted_block(64, 24, 24, gated=bool(layer % 2), seed=layer)
    return with_planted_norm(block, "front", "rms") if norm else block


def _values(f: Any, x: Array) -> Array:
    return run_module(f, x) if is_module(f) else f(x)


def _trial(block: Block, port: Block, runtime: str, seed: int) -> Row:
    from workflows._served import TorchBlock, served

    f, reference = served(port, runtime), TorchBlock(block)
    start = time.perf_counter()
    comparison = ridgedask.compare(f, reference, seed=seed)
    seconds = time.perf_counter() - start
    x = np.random.default_rng(seed).standard_normal((_POINTS, block.dim))
    exact = block.function()(x)
    return {
        "findings": " ".join(sorted({finding.kind for finding in comparison.findings})),
        "words": str(comparison),
        "size": rms(port.function()(x) - exact) / rms(exact),
        "floor": comparison.detection_floor,
        "largest_difference": np.abs(_values(f, x) - exact).max() / rms(exact),
        "queries": comparison.n_queries,
        "seconds": seconds,
    }


def _cases(models: dict[str, int], count: int) -> Iterator[Row]:
    kinds = list(product((False, True), _RUNTIMES, models))
    every = cycle(kinds[i] for i in np.random.default_rng(0).permutation(len(kinds)))
    for seed, (norm, runtime, model) in enumerate(islice(every, count)):
        layer = int(np.random.default_rng(seed).integers(models[model]))
        yield {"model": model, "layer": layer, "norm": norm, "runtime": runtime, "seed": seed}


def _summary(frame: pd.DataFrame) -> None:
    frame = frame.fillna({"findings": ""})
    right, wrong = frame[frame.kind == "right"], frame[frame.kind != "right"]
    click.echo(f"False alarms: {(right.findings != '').sum()} in {len(right)} right ports.")
    click.echo(right.groupby("model")[["seconds", "tflop", "queries"]].median().to_string())
    groups = ["model", "norm", "runtime"]
    tolerances = right.groupby(groups).largest_difference.max().rename("tolerance")
    wrong = wrong.join(tolerances, on=groups).assign(
        named=wrong.findings == wrong.kind, unexplained=wrong.findings == "unexplained"
    )
    wrong["allclose"] = wrong.largest_difference > wrong.tolerance
    wrong["allclose_for_all"] = wrong.largest_difference > right.largest_difference.max()
    wrong["above_floor"] = wrong["size"] > wrong.floor
    wrong["planted"], wrong["passed"] = 1, wrong.findings == ""
    columns = ["planted", "named", "unexplained", "passed", "allclose", "allclose_for_all"]
    click.echo(wrong.groupby(["above_floor", "kind"])[columns].sum().to_string())


def _large(quick: bool) -> None:
    """The port is the reference's own matrices in float32."""
    block = planted_block(*((64, 24, 24) if quick else (14336, 4096, 4096)), "silu", gated=True)
    block = Block("silu", *(a.astype("f4") for a in list(vars(block).values())[1:7]))
    rate, start = dgemm_gflops(size=300 if quick else 2000), time.perf_counter()
    comparison = ridgedask.compare(block.function(), block.network())
    tflop = (time.perf_counter() - start) * rate / 1e3
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    click.echo(f"{comparison}\n{tflop:.1f} TFLOP, and {peak:.1f} GiB with the port's weights.")


@workflow
@click.option("--right", type=click.IntRange(min=1), default=200, help="How many right ports.")
@click.option("--wrong", type=click.IntRange(min=0), default=24, help="Blocks to plant faults in.")
@click.option("--large", is_flag=True, help="Only a planted gated block of 14,336 × 4,096.")
def main(quick: bool, out: Path, right: int, wrong: int, large: bool) -> None:
    """Blocks of MiniLM, flan-t5-small and gpt2, served by PyTorch and onnxruntime."""
    if large:
        _large(quick)
        return
    models, right, wrong = ({"planted": 2}, 8, 1) if quick else (_MODELS, right, wrong)
    table = Table(out, "ports", quick, ["model", "layer", "norm", "runtime", "seed", "fault"])
    rate = dgemm_gflops(size=300 if quick else 2000)
    for case in _cases(models, max(right, wrong)):
        block = _block(case["model"], case["layer"], case["norm"])
        rng = np.random.default_rng(seed := case["seed"])
        ports = [("right", "none", shuffled(block, rng))]
        for kind, fault, port in [*ports, *(faults(block, rng) if seed < wrong else ())]:
            if not table.has(**case, fault=fault):
                row = _trial(block, port, case["runtime"], seed)
                row["tflop"] = row["seconds"] * rate / 1e3
                table.add(case | {"fault": fault, "kind": kind} | row)
    _summary(table.frame())


if __name__ == "__main__":
    main()
