"""Recover the neurons of one feed-forward block of sentence-transformers/all-MiniLM-L6-v2.

The block maps 384 inputs through 1,536 GELU neurons to 384 outputs. One fixed random mix of the
outputs is the black box, with a gradient oracle. Its inputs come from a layer norm, so the domain
is the ball of radius √384. The true weights serve only to score the answer.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import ridgedask
from workflows._common import Table, cluster_options, workers_client, workflow
from workflows._timing import scratch_option
from workflows.large import measure, report

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_QUICK_NEURONS, _QUICK_INPUTS = 36, 16


def feed_forward_block(layer: int, quick: bool) -> Any:
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as tensors:
        weights, biases, output = (
            tensors.get_tensor(f"encoder.layer.{layer}.{name}").astype(float)
            for name in (
                "intermediate.dense.weight",
                "intermediate.dense.bias",
                "output.dense.weight",
            )
        )
    outer = np.random.default_rng(0).standard_normal(len(output)) @ output
    neurons, inputs = (slice(_QUICK_NEURONS), slice(_QUICK_INPUTS)) if quick else (slice(None),) * 2
    return replace(
        ridgedask.random_network(1, activation="gelu"),
        weights=weights[neurons, inputs],
        biases=biases[neurons],
        outer=outer[neurons],
    )


@workflow
@click.option("--layer", type=click.IntRange(0, 5), default=2)
@scratch_option
@cluster_options
def main(
    quick: bool,
    out: Path,
    layer: int,
    scratch: Path | None,
    workers: int | None,
    memory_limit: str | None,
    cluster: str | None,
) -> None:
    """A transformer's neurons, from queries. --quick takes a corner of the weight matrix."""
    key = {"layer": layer, "workers": workers or 0, "cluster": cluster or "local"}
    table = Table(out, "minilm", quick, [*key, "stage"])
    if not table.has(**key):
        network = feed_forward_block(layer, quick)
        radius = network.weights.shape[1] ** 0.5
        with workers_client(workers, memory_limit, cluster, scratch or out) as client:
            options = {"radius": radius, "progress": not quick}
            rows = measure(network, "gradient", scratch or out, client, quick, **options)
        table.add(*(key | row for row in rows))
    report(table, table.frame(**key))


if __name__ == "__main__":
    main()
