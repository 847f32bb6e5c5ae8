"""Damage to any file of a store is healed, or refused with that file's name."""

import json
import shutil
import zlib

import numpy as np
import pytest
import zarr

import ridgedask
from ridgedask import RidgeDaskError
from ridgedask._store.metadata import read_attributes

NET = ridgedask.random_network(2, 3)
X = np.random.default_rng(0).uniform(-0.5, 0.5, (80, 3))


def outputs(x):
    return np.tanh(x @ NET.weights.T + NET.biases) @ NET.weights


RUNS = {
    "identify": lambda store: ridgedask.identify(NET, 3, store=store, threads=1),
    "outputs": lambda store: ridgedask.identify(outputs, 3, store=store, threads=1),
    "fit": lambda store: ridgedask.fit(X, np.tanh(X @ [2, 1, 0]), 1, store=store),
}
SHARES = 4


def facts(result):
    arrays = result.directions, result.predict(X), result.error_estimates
    figures = (
        result.noise,
        result.detection_floor,
        result.n_queries,
        sorted(result._snapshot.outcome),
    )
    return [a.tolist() for a in arrays], figures, result.verified, result.reason, result.input_names


def flipped(data, position, bit):
    return data[:position] + bytes([data[position] ^ (1 << bit)]) + data[position + 1 :]


def with_a_flipped_bit(file):
    """In JSON the lowest bit of a digit, which leaves it well-formed."""
    data = file.read_bytes()
    digits = [i for i, byte in enumerate(data) if chr(byte).isdigit() or file.suffix != ".json"]
    return flipped(data, digits[zlib.crc32(str(file.parts[-3:]).encode()) % len(digits)], 0)


def same_or_named(action, store, file, expected):
    try:
        return facts(action(store)) == expected
    except RidgeDaskError as error:
        return str(file) in str(error)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    store = tmp_path_factory.mktemp("finished")
    return store, facts(RUNS["identify"](store))


def files(store):
    return sorted(file for file in store.rglob("*") if file.is_file() and file.stat().st_size)


@pytest.mark.parametrize("fault", ["flipped", "missing"])
def test_load_with_a_fault_in_each_file(fault, finished, tmp_path):
    store = shutil.copytree(finished[0], tmp_path / "run")
    for file in files(store):
        intact = file.read_bytes()
        if fault == "missing":
            file.unlink()
        else:
            file.write_bytes(with_a_flipped_bit(file))
        assert same_or_named(ridgedask.load, store, file, finished[1]), file
        file.write_bytes(intact)


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("kind", ["outputs", "fit"])
def test_a_rerun_with_a_flipped_bit_in_each_file(kind, share, tmp_path):
    intact, store = tmp_path / "intact", tmp_path / "run"
    expected = facts(RUNS[kind](intact))
    for name in files(intact)[share::SHARES]:
        shutil.rmtree(store, ignore_errors=True)
        file = shutil.copytree(intact, store) / name.relative_to(intact)
        file.write_bytes(with_a_flipped_bit(file))
        for action in (ridgedask.load, RUNS[kind], ridgedask.load):
            assert same_or_named(action, store, file, expected), file


@pytest.mark.slow
@pytest.mark.parametrize("node", [".", "outcome/model", "outcome/model/directions"])
def test_no_bit_of_a_metadata_file_changes_it_unnoticed(node, finished, tmp_path):
    """Not even one that makes its checksum look absent, as it is in format 1."""
    data, file = (finished[0] / node / "zarr.json").read_bytes(), tmp_path / "zarr.json"
    for position in range(len(data)):
        for bit in range(8):
            file.write_bytes(flipped(data, position, bit))
            try:
                read_attributes(tmp_path)
            except RidgeDaskError:
                continue
            assert json.loads(file.read_bytes()) == json.loads(data)


def test_a_rerun_heals_all_but_the_header(finished, tmp_path):
    store = shutil.copytree(finished[0], tmp_path / "run")
    for node in ("samples", "work", "outcome", "live", "work/probe", "outcome/verdict"):
        file = store / node / "zarr.json"
        file.write_bytes(file.read_bytes()[:30])
    assert facts(RUNS["identify"](store)) == facts(ridgedask.load(store)) == finished[1]
    assert len(zarr.open_group(store, mode="r").members(max_depth=None)) > 20
    (store / "zarr.json").write_text("{")
    with pytest.raises(RidgeDaskError, match=r"run/zarr\.json is damaged"):
        RUNS["identify"](store)


def test_a_status_without_an_intact_copy_is_refused_and_can_be_dropped(finished, tmp_path):
    store = shutil.copytree(finished[0], tmp_path / "run")
    for file in store.glob("live/*.json"):
        file.write_bytes(b"")
    for action in (ridgedask.load, RUNS["identify"]):
        with pytest.raises(RidgeDaskError, match=r"live/zarr\.json is damaged.*Delete"):
            action(store)
    for file in store.glob("live/*.json"):
        file.unlink()
    assert facts(RUNS["identify"](store))[0] == finished[1][0]
