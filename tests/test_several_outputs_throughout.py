"""A block with several outputs on workers, in `plan` and as an ONNX file."""

import json

import numpy as np
import pytest
from block_support import random_block
from cli_support import invoke

import ridgedask
from ridgedask._api.plan import make_plan
from ridgedask._cluster.local import local_client
from ridgedask._settings import Resources, Settings
from ridgedask._targets.target import Target
from workflows._blocks import Block

RADIUS = 12**0.5


def test_a_float32_file_with_a_sequence_axis_from_the_command_line(tmp_path):
    block, model, store = random_block("gelu"), tmp_path / "block.onnx", tmp_path / "run.zarr"
    parts = {name: value for name, value in vars(block).items() if name != "linear"}
    model.write_bytes(Block(**parts, skip=True).float32_onnx())

    outcome = invoke("identify", model, "--radius", RADIUS, "--store", store, "--json")

    assert outcome.exit_code == 0, outcome.output
    assert json.loads(outcome.stdout)["n_outputs"] == 12
    result = ridgedask.load(store)
    assert ridgedask.direction_errors(result.directions, block.weights).max() < 1e-4
    assert ridgedask.direction_errors(result.outer, block.outer).max() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("m", "dim", "p"), [(160, 40, 40), (40, 16, 2)])
def test_the_plan_matches_a_real_run(tmp_path, m, dim, p):
    block, store = random_block("gelu", m, dim, p), tmp_path / "run"
    settings = Settings(dim, n_ridges=m, radius=dim**0.5)
    plan = make_plan(Target(block, None, settings.domain), settings, Resources(threads=1))

    result = ridgedask.identify(block, dim, m, radius=dim**0.5, store=store)

    assert result.verified
    assert result.n_queries / 2 < plan.n_queries < 2 * result.n_queries
    stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    assert plan.y_bytes <= stored <= plan.disk_bytes


@pytest.mark.xdist_group("workers")
@pytest.mark.slow
def test_workers_and_small_chunks_give_the_same_block():
    weights, biases, outer = (
        getattr(random_block("relu"), n) for n in ("weights", "biases", "outer")
    )

    def f(x):
        return np.maximum(x @ weights.T + biases, 0) @ outer

    alone = ridgedask.identify(f, 12, radius=RADIUS, threads=1)
    with local_client(2, None) as client:
        spread = ridgedask.identify(f, 12, radius=RADIUS, client=client, chunk_size=20_000)
    assert spread.verified
    assert spread.stages["search"]["worker_memory"] > 0
    np.testing.assert_allclose(spread.directions, alone.directions, atol=1e-9)
    np.testing.assert_allclose(spread.outer, alone.outer, atol=1e-9)
