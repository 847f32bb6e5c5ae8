"""A run survives interruptions and damaged chunks, and gives the same answer."""

import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr
from support import Spy

import ridgedask
from ridgedask import RidgeDaskError, identify, random_network
from ridgedask._store.blocks import Blocks
from ridgedask._store.snapshot import Snapshot

NET = random_network(10, 12)
CHECK = 9  # queries that a resumed run spends on recognising f, beside the verdict's

SCRIPT = """
import os, signal, sys, time, ridgedask
from ridgedask._runtime import journal
journal._FLUSH_SECONDS = 60  # the kill comes between two heartbeats
network, count = ridgedask.random_network(10, 12), 0
def f(x):
    global count
    time.sleep(0.003)
    count += len(x)
    if count >= int(sys.argv[2]):
        os.kill(os.getpid(), int(sys.argv[3]))
        count = -10**9
    return network(x)
signal.signal(signal.SIGINT, signal.default_int_handler)
ridgedask.identify(f, 12, store=sys.argv[1], threads=1)
"""


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    store = tmp_path_factory.mktemp("whole")
    return store, identify(NET, 12, store=store, chunk_size=2000)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "share"), [(signal.SIGKILL, 0.3), (signal.SIGINT, 0.55)])
def test_a_killed_run_repeats_only_the_block_in_flight(stop, share, tmp_path, whole):
    total = whole[1].n_queries
    spent = int(share * total)
    command = [sys.executable, "-c", SCRIPT, tmp_path, str(spent), str(stop.value)]
    assert subprocess.run(command, capture_output=True).returncode == -stop
    assert Snapshot.read(tmp_path).status["state"] == "interrupted"
    f = Spy(NET)
    result = identify(f, 12, store=tmp_path)
    assert f.count <= total - spent + CHECK + total / 50
    assert result.n_queries == total
    np.testing.assert_allclose(result.directions, whole[1].directions, atol=1e-10)


@pytest.mark.slow
def test_a_run_interrupted_again_and_again_gets_there(tmp_path, whole):
    enough = whole[1].stages["verdict"]["queries"] + CHECK  # which one run must ask
    for stop in [700] * 11 + [enough]:
        try:
            result = identify(Spy(NET, stop_after=stop), 12, store=tmp_path, chunk_size=1000)
            break
        except KeyboardInterrupt:
            assert Snapshot.read(tmp_path).status["state"] == "interrupted"
    np.testing.assert_allclose(result.directions, whole[1].directions, atol=1e-10)


def test_a_run_killed_before_its_header_starts_afresh(tmp_path):
    (tmp_path / "live").mkdir()
    (tmp_path / "live/lock").touch()
    (tmp_path / "zarr.1234.partial").touch()
    assert identify(random_network(1, 2), 2, store=tmp_path).verified


def damage(chunk, how):
    if how == "missing":
        chunk.unlink()
    else:
        data = chunk.read_bytes()
        chunk.write_bytes(
            data[:50] if how == "cut" else data[:9] + bytes([data[9] ^ 1]) + data[10:]
        )


@pytest.mark.parametrize("how", ["missing", "cut", "flipped"])
def test_a_damaged_chunk_is_sampled_again(how, tmp_path, whole):
    store = shutil.copytree(whole[0], tmp_path / "copy")
    y = store / "samples/hessians0-0-16"
    before, f = zarr.open_array(y), Spy(NET)
    values = before[:]
    damage(y / "c/1/0", how)
    result = identify(f, 12, store=store)
    assert f.count - result.stages["verdict"]["queries"] == CHECK + np.prod(before.chunks)
    assert CHECK + np.prod(before.chunks) < values.size
    assert (zarr.open_array(y)[:] == values).all()
    assert (result.directions == whole[1].directions).all()


@pytest.mark.parametrize(("dtype", "width"), [("float64", 3), ("float32", 3), ("float64", 2)])
@pytest.mark.parametrize("how", ["missing", "cut", "flipped"])
def test_bands_read_again_are_the_same_and_the_first_read_is_checked(how, dtype, width, tmp_path):
    values, blocks = (
        np.arange(39.0).reshape(13, 3),
        Blocks.create(tmp_path, (13, 3), (5, width), dtype),
    )
    for index in blocks.indices():
        blocks.write(index, values[blocks.region(index)])
    read, bands = blocks.band_reader(), blocks.bands()
    for _ in range(2):
        assert (np.vstack([read(rows) for rows in bands]) == values).all()
    damage(tmp_path / "c/1/0", how)
    with pytest.raises(RidgeDaskError, match="A chunk of"):
        blocks.band_reader()(bands[1])


def test_a_chunk_lost_while_the_run_goes_on_is_sampled_again(tmp_path, whole):
    lost = []

    def f(x):
        chunk = tmp_path / "samples/hessians0-0-16/c/0/0"
        if chunk.exists() and not lost:
            lost.append(chunk.unlink())
        return NET(x)

    result = identify(f, 12, store=tmp_path, chunk_size=1000, threads=1)
    assert lost
    np.testing.assert_allclose(result.directions, whole[1].directions, atol=1e-10)


def test_a_damaged_model_is_refused_by_load_and_rebuilt_by_a_rerun(tmp_path, whole):
    store = shutil.copytree(whole[0], tmp_path / "copy")
    damage(store / "outcome/model/directions/c/0/0", "missing")
    with pytest.raises(RidgeDaskError, match="missing"):
        ridgedask.load(store)
    assert (
        identify(NET, 12, store=store).predict(NET.weights) == whole[1].predict(NET.weights)
    ).all()


def test_with_a_slow_function_no_block_holds_more_than_a_twentieth(tmp_path):
    network = random_network(3)

    def slow(x):
        time.sleep(0.003)
        return network(x)

    result = identify(slow, 3, store=tmp_path)
    ledger = Snapshot.read(tmp_path).status["ledger"]
    shares = {}
    for name, array in zarr.open_group(tmp_path / "samples").arrays():
        if name in ledger:
            shares[name] = np.prod(array.chunks) / array.size
            assert shares[name] * ledger[name][1] <= result.n_queries / 20
    assert shares["hessians0-0-9"] <= 1 / 20
