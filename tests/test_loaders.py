"""Targets named as file.py:name and package.module:name."""

import os
import pickle
import py_compile
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from model_support import Served, Server, write_network

import ridgedask
from ridgedask._errors import TargetError, UsageError
from ridgedask._targets import loading
from ridgedask._targets.loaders import load_target

X = np.arange(6.0).reshape(2, 3)

MODEL = """
from __future__ import annotations
import os, threading, time
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from {sibling} import FACTOR

with Path(__file__).with_name("imports").open("a") as log:
    log.write(f"{{os.getpid()}}\\n")
print("loading")
time.sleep(0.05)

@dataclass
class Model:
    lock: object  # which no pickle can hold

    def predict(self, x):
        return FACTOR * x.sum(axis=-1)

model = Model(threading.Lock())
columns = lambda x: x
gradient = lambda x: np.full_like(x, FACTOR)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with user_model.py. What it adds to Python's tables goes afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("user_constants.py").write_text("FACTOR = 2.0")
    Path("user_model.py").write_text(MODEL.format(sibling="user_constants"))
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


def test_file_with_a_sibling_a_dotted_name_and_a_gradient(folder, capsys):
    target = load_target("user_model.py:model.predict", gradient="user_model.py:gradient", dim=3)
    assert target.function(X).tolist() == [6, 24]
    assert target.gradient(X).tolist() == [[2, 2, 2]] * 2
    assert len(Path("imports").read_text().split()) == 1
    assert capsys.readouterr() == ("", "loading\n")


def test_module_in_the_working_folder_with_a_relative_import(folder):
    Path("user_package").mkdir()
    Path("user_package/constants.py").write_text("FACTOR = 3.0")
    Path("user_package/core.py").write_text(MODEL.format(sibling=".constants"))
    with pytest.raises(TargetError, match=r"package\.module:name"):
        load_target("user_package/core.py:model.predict", dim=3)
    assert load_target("user_package.core:model.predict", dim=3).function(X).tolist() == [9, 36]


def test_threads_of_a_new_process_import_once(folder, monkeypatch):
    payload = pickle.dumps(load_target("user_model.py:model.predict", dim=3))
    monkeypatch.setattr(loading, "_LOADED", {})
    Path("imports").unlink()
    target = pickle.loads(payload)
    assert not Path("imports").exists()
    with ThreadPoolExecutor(8) as pool:
        assert {values[1] for values in pool.map(target.function, [X] * 8)} == {24}
    assert len(Path("imports").read_text().split()) == 1


def test_a_late_worker_refuses_a_file_that_changed_or_is_gone(folder, monkeypatch):
    target = load_target("user_model.py:model.predict", dim=3)
    monkeypatch.setattr(loading, "_LOADED", {})
    for name in ("user_constants.py", "user_model.py"):
        Path(name).write_text("f = FACTOR = 1")
        with pytest.raises(TargetError, match="has changed"):
            target.function(X)
    Path("user_model.py").unlink()
    with pytest.raises(TargetError, match="every worker share"):
        target.function(X)


@pytest.mark.parametrize("spec", ["user_edited.py:f", "user_edited:f"])
def test_an_edit_of_any_source_is_seen_by_the_next_load(folder, spec):
    Path("far").mkdir()
    sys.path.append(str(folder / "far"))
    for near, far, own in ((1, 1, 1), (2, 1, 1), (2, 3, 1), (2, 3, 5)):
        Path("user_near.py").write_text(f"A = {near}")
        Path("far/user_far.py").write_text(f"B = {far}")
        source = "from user_near import A\nfrom user_far import B\nf = lambda x: A * B * "
        Path("user_edited.py").write_text(source + str(own))
        assert load_target(spec, dim=3).function(X) == near * far * own


def test_a_file_gets_its_own_neighbours_and_reads_its_data_again(folder):
    for value, name in enumerate("abab"):
        Path(name).mkdir(exist_ok=True)
        Path(name, "value").write_text(str(value))
        Path(name, "user_part.py").write_text(f"V = open('{name}/value').read()")
        Path(name, "user_main.py").write_text("def f(x):\n import user_part\n return user_part.V")
        assert load_target(f"{name}/user_main.py:f", dim=3).function(X) == str(value)


def test_compiled_code_that_has_changed_is_refused(folder):
    Path("user_solver.py").write_text("")
    py_compile.compile("user_solver.py", "user_compiled.pyc")
    Path("user_main.py").write_text("import user_compiled\nf = abs")
    load_target("user_main.py:f", dim=3)
    os.utime("user_compiled.pyc", (0, 0))
    with pytest.raises(TargetError, match="Start a new process"):
        load_target("user_main.py:f", dim=3)


@pytest.mark.parametrize("name", ["json.py", "my model:v1.2.py"])
def test_awkward_file_names_replace_no_module(folder, name):
    import json

    Path(name).write_text("f = lambda x: 7")
    assert load_target(f"{name}:f", dim=3).function(X) == 7
    assert sys.modules["json"] is json


def test_output_picks_a_column(folder):
    function = load_target("user_model.py:columns", output="1", dim=3).function
    assert function(X).tolist() == [1, 4]
    assert function(X[1]) == 4
    with pytest.raises(TargetError, match=r"--output is 3.*\(2, 3\)"):
        load_target("user_model.py:columns", output=3, dim=3).function(X)
    with pytest.raises(TargetError, match="--output is 1"):
        load_target("user_model.py:model.predict", output=1, dim=3).function(X)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("user_model.py", r"user_model\.py:f"),
        ("user_model.py:", "A target is"),
        ("weights.pt", "A target is"),
        ("absent.py:f", r"absent\.py: No such file"),
        ("absent.onnx", r"absent\.onnx: No such file"),
        ("user_absent.core:f", "no module 'user_absent'"),
        ("user_model.py:model.forward", "model has no attribute 'forward'. It has: lock, predict"),
        ("user_model.py:model", r"not a function\. Try .*model\.predict"),
        ("user_model.py:model.predict", "Give --dim"),
    ],
)
def test_wrong_names(folder, spec, message):
    with pytest.raises(UsageError, match=message):
        load_target(spec)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0", r"ZeroDivisionError.*line 2 of .*user_bad\.py"),
        ("def f(:", "SyntaxError.*line 1"),
        ("import user_absent", "No module named 'user_absent'"),
        ("raise SystemExit(2)", "__main__"),
    ],
)
@pytest.mark.parametrize("spec", ["user_bad.py:f", "user_bad:f"])
def test_code_that_cannot_be_imported(folder, spec, source, message):
    Path("user_bad.py").write_text(source)
    with pytest.raises(TargetError, match=message):
        load_target(spec, dim=3)


@pytest.mark.parametrize(
    ("module", "spec", "extra"),
    [("onnxruntime", "model.onnx", "onnx"), ("umbridge", None, "umbridge")],
)
def test_a_missing_extra_is_named(folder, monkeypatch, module, spec, extra):
    network = ridgedask.random_network(2)
    write_network("model.onnx", network)
    with Server(Served(network)) as server:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(TargetError, match=rf"\[{extra}\].*pip install {module}"):
            load_target(spec or server.url)


@pytest.mark.slow
def test_every_kind_of_target_on_a_worker_process(folder):
    network = ridgedask.random_network(2, 3)
    source = MODEL.format(sibling="user_constants")
    source += "import ridgedask\nmodel.network = ridgedask.random_network(2, 3)"
    Path("elsewhere").mkdir()
    Path("user_constants.py").rename("elsewhere/user_constants.py")
    Path("elsewhere/user_network.py").write_text(source)
    Path("user_module.py").write_text("import ridgedask\nf = ridgedask.random_network(2, 3)")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        Client(cluster) as client,
        Server(Served(network, gradient=True)) as server,
    ):
        remote = load_target(server.url)
        assert client.submit(remote.gradient, X).result() == pytest.approx(network.gradient(X))
        for spec in ("elsewhere/user_network.py:model.network", "user_module:f", server.url):
            futures = client.map(load_target(spec, dim=3).function, [X] * 4, pure=False)
            assert np.array(client.gather(futures)) == pytest.approx(np.tile(network(X), (4, 1)))
        importers = Path("elsewhere/imports").read_text().split()
        Path("elsewhere/user_constants.py").write_text("FACTOR = 5.0")
        edited = load_target("elsewhere/user_network.py:gradient", dim=3).function
        assert (client.submit(edited, X).result() == 5).all()
        result = ridgedask.identify(write_network("model.onnx", network), 3, client=client)
    assert result.verified, result.reason
    assert ridgedask.direction_errors(result.directions, network.weights).max() < 1e-3
    assert len(importers) == len(set(importers)) == 2  # the driver and the worker, once each
