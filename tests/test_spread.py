"""Work that is spread over real workers gives the answer of one process, and spares the store."""

import os
import pickle
import signal
from functools import partial

import numpy as np
import pytest

from ridgedask import direction_errors, identify, random_network
from ridgedask._cluster.local import local_client
from ridgedask._decomposition import search
from ridgedask._linalg import blocked
from ridgedask._methods import sketching
from ridgedask._model.layer import Layer
from ridgedask._refinement import data, small_layer
from ridgedask._runtime import crews, resident, run
from ridgedask._runtime.scheduler import Capacity
from ridgedask._store.blocks import bytes_read
from tests.block_support import random_block

pytestmark = pytest.mark.xdist_group("spread")

GIB = 2**30


@pytest.fixture(scope="module")
def client():
    with local_client(3, None) as client:
        yield client


@pytest.fixture
def as_if_large(monkeypatch):
    """Small problems take the paths of large ones."""
    monkeypatch.setattr(run, "WORTH_SHARING", 0)
    monkeypatch.setattr(crews, "_TASK_FLOPS", 1e6)
    monkeypatch.setattr(crews, "_PIECES", 4)
    monkeypatch.setattr(blocked, "PANEL", 16)
    monkeypatch.setattr(blocked, "TILE", 16)
    monkeypatch.setattr(data, "_FEWEST_ROWS", 100)
    monkeypatch.setattr(small_layer, "_AFFORDABLE", 0)
    monkeypatch.setattr(sketching, "DENSE_COLUMNS", 10)


def keep_in(monkeypatch, place):
    monkeypatch.setattr(resident, "place_for", lambda *_: place)


def kill_a_worker(client):
    """The one that holds most: one that has just replaced another may hold nothing."""
    address, held = max(client.has_what().items(), key=lambda item: len(item[1]))
    os.kill(client.run(os.getpid)[address], signal.SIGKILL)
    return held


@pytest.mark.parametrize(
    ("size", "workers", "place"),
    [(0.2, 8, "whole"), (1, 8, "parts"), (4, 8, "parts"), (5, 8, "store"), (4, 1, "whole")],
)
def test_a_basis_stays_as_near_as_memory_allows(size, workers, place):
    assert resident.place_for(size * GIB, Capacity(8, GIB, GIB, workers=workers)) == place


@pytest.mark.parametrize("place", ["whole", "parts", "store"])
@pytest.mark.slow
def test_the_searches_read_the_store_only_if_the_workers_cannot_hold_it(client, place, monkeypatch):
    keep_in(monkeypatch, place)
    network, read = random_network(24, 24), {}

    def note(stage):
        read[stage] = sum(client.run(bytes_read).values())

    original = run.Run.stage

    def stage(self, name):
        if name in ("pca", "refine") and name not in read:
            note(name)
        return original(self, name)

    monkeypatch.setattr(run.Run, "stage", stage)
    options = {"sketch": False, "starts": "deflated", "gradient": network.gradient}
    result = identify(network, 24, client=client, chunk_size=20_000, **options)
    assert result.verified
    assert direction_errors(result.directions, network.weights).max() < 1e-8
    passes = (read["refine"] - read["pca"]) / (8 * 24 * 13 * 32)
    assert passes > 20 if place == "store" else passes < 3


@pytest.mark.parametrize(
    ("activation", "gated", "place"),
    [("gelu", False, "parts"), ("relu", False, "whole"), ("silu", True, "store")],
)
@pytest.mark.slow
def test_a_block_in_many_parts(activation, gated, place, as_if_large, monkeypatch, tmp_path):
    keep_in(monkeypatch, place)
    block = random_block(activation, m=24 if gated else 60, d=20, p=20, gated=gated)
    result = identify(block, 20, radius=20**0.5, threads=2, store=tmp_path / "run")
    assert result.verified
    assert direction_errors(result.directions, block.weights).max() < 1e-8
    assert list((tmp_path / "run" / "work").glob("*-tail"))
    assert not list((tmp_path / "run" / "work").glob("*-pca"))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["whole", "parts"])
def test_what_a_lost_worker_held_is_made_again(client, place, as_if_large, monkeypatch):
    keep_in(monkeypatch, place)
    block, lost = random_block("gelu", m=60, d=20, p=20), []
    alone = identify(block, 20, radius=20**0.5, threads=1)

    def killing(owner, name):
        original, calls = getattr(owner, name), []

        def method(*arguments):
            if len(calls) == 1:
                client.wait_for_workers(3, 60)
                lost.append(kill_a_worker(client))
            calls.append(None)
            return original(*arguments)

        monkeypatch.setattr(owner, name, method)

    killing(search, "_search")
    killing(data.Data, "residual")
    result = identify(block, 20, radius=20**0.5, client=client, chunk_size=20_000)
    assert len(lost) == 2
    assert all(lost)
    assert result.verified
    np.testing.assert_allclose(result.directions, alone.directions, atol=1e-8)


def as_from_a_message(value):
    buffers = []
    header = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    messages = [memoryview(bytearray(1) + buffer.raw())[1:] for buffer in buffers]
    assert not np.frombuffer(messages[0]).flags.aligned
    return pickle.loads(header, buffers=messages)


@pytest.mark.parametrize("kind", [blocked.Factor, partial(Layer, curves=max, affine=None)])
def test_arrays_within_an_argument_from_another_worker_are_aligned(kind):
    array = np.asfortranarray(np.arange(12.0).reshape(4, 3))
    given = crews._apply(lambda value: value, {}, as_from_a_message(kind(array, array + 1)))
    first, second, *_ = given if isinstance(given, tuple) else vars(given).values()
    assert type(given) is type(kind(array, array))
    assert first.flags.aligned & second.flags.aligned & first.flags.f_contiguous
    assert np.array_equal([first, second], [array, array + 1])


def test_a_part_from_another_worker_is_aligned():
    band = np.arange(12.0).reshape(4, 3)
    ((rows, arrived),) = as_from_a_message(resident._in_memory([(slice(0, 4), band)]))
    assert arrived.flags.aligned
    assert np.array_equal(arrived, band[rows])
