"""A store holds one function, and a verdict is about that of the run that gives it."""

import shutil

import numpy as np
import onnx
import pytest
from model_support import Served, Server, write_network
from support import Spy, contents, only_runs, worst_error

import ridgedask
from ridgedask import RidgeDaskError, identify, random_network
from ridgedask._runtime.run import random_stream
from ridgedask._targets import loading
from ridgedask._targets.domain import Ball
from ridgedask._targets.loaders import load_target

NET = random_network(3, 5)
KINDS = {
    "subspace": (NET, {}),
    "pencil": (NET, {"method": "pencil"}),
    "wide": (random_network(7, 5), {}),
    "outputs": (lambda x: np.tanh(x @ NET.weights.T + NET.biases) @ NET.weights, {}),
}


def go(f, store, **options):
    return identify(f, 5, radius=2, store=store, threads=1, **options)


def depth_in_cap():
    """A tenth of the ball that holds none of the nine points that recognise f."""
    ball, rng = Ball.around_origin(5, 2), np.random.default_rng(0)
    nine = ball.to_user(ball.sample(random_stream(0, "fingerprint"), 9))
    edge = np.quantile(ball.to_user(ball.sample(rng, 10_000))[:, 0], 0.9)
    axis = next(a for a in np.vstack([np.eye(5), -np.eye(5)]) if (nine @ a).max() < edge)
    return lambda x: np.maximum(x @ axis - edge, 0)


def changed_on_a_tenth(f):
    depth = depth_in_cap()
    return lambda x: (f(x).T + depth(x) ** 4).T


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_store_refuses_another_function_and_stays_as_it_was(kind, tmp_path):
    f, options = KINDS[kind]
    first, before, same = go(f, tmp_path, **options), contents(tmp_path), Spy(f)
    assert first.verified
    with pytest.raises(RidgeDaskError, match=r"another function.*verdict's points"):
        go(changed_on_a_tenth(f), tmp_path, **options)
    assert contents(tmp_path) == before
    again = go(same, tmp_path, **options)
    assert (again.verified, again.n_queries) == (True, first.n_queries)
    assert same.count == 9 + first.stages["verdict"]["queries"]


def test_a_store_that_stopped_in_its_verdict_judges_the_present_function(tmp_path):
    total = go(NET, None).n_queries
    with pytest.raises(KeyboardInterrupt):
        go(Spy(NET, stop_after=total - 30), tmp_path / "a")
    assert list(tmp_path.glob("a/samples/verdict*/c"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert not go(changed_on_a_tenth(NET), tmp_path / "a").verified
    result = go(NET, tmp_path / "b")
    assert (result.verified, result.n_queries) == (True, total)


def test_a_store_of_format_1_gives_another_function_no_verified_result(tmp_path, request):
    shutil.unpack_archive(request.path.parent / "stores/format-1.zip", tmp_path)
    assert not go(changed_on_a_tenth(NET), tmp_path).verified


def test_noise_that_grows_far_out_is_no_other_function(tmp_path):
    rng, depth = np.random.default_rng(0), depth_in_cap()

    def f(x):
        return NET(x) + (1e-9 + 1e-6 * depth(x) ** 4) * rng.standard_normal(len(x))

    first, again = go(f, tmp_path), Spy(f)
    assert go(again, tmp_path).n_queries == first.n_queries
    assert again.count > 9 + first.stages["verdict"]["queries"]  # it had to measure that noise


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_a_function_of_extreme_size_is_recognised(size, tmp_path):
    first = go(lambda x: size * NET(x), tmp_path)
    for factor in (1.001 * size, 1 / size):
        with pytest.raises(RidgeDaskError, match="9 stored points"):
            go(lambda x, factor=factor: factor * NET(x), tmp_path)
    (tmp_path / "work/size/zarr.json").write_text("{")
    again = go(lambda x: size * NET(x), tmp_path)
    assert (again.verified, again.noise) == (True, first.noise)


def plane(x):
    return x @ [1.0, 2.0]


RNG = np.random.default_rng(0)
SIMULATORS = {
    "exact": plane,
    "printed": lambda x: plane(x).round(3),
    "noisy": lambda x: plane(x) + 1e-4 * RNG.standard_normal(1),
    "mixed": lambda x: np.c_[plane(x), RNG.standard_normal((1, 50))],
}


@pytest.mark.parametrize("kind", SIMULATORS)
def test_approximate_refuses_a_changed_simulator(kind, tmp_path):
    f = SIMULATORS[kind]
    only_runs(f, 10, tmp_path)
    before = contents(tmp_path)
    for other in (lambda x: 1.03 * f(x), lambda x: np.c_[f(x), x]):
        with pytest.raises(RidgeDaskError, match=r"[Aa]nother function"):
            only_runs(other, 12, tmp_path)
    assert contents(tmp_path) == before
    assert len(only_runs(lambda x: f(x) * (1 + 1e-13), 12, tmp_path)) == 12


@pytest.mark.parametrize(
    "f",
    [
        lambda x: plane(x) + RNG.standard_normal(1),
        lambda x: RNG.poisson(plane(x)),
        lambda x: RNG.random((1, 20)) < x[0, 0],
        lambda x: RNG.binomial(30, x[:, 0]) / 30,
        lambda x: plane(x) if RNG.random() < 0.9 else None,
    ],
)
def test_a_stochastic_simulator_resumes(f, tmp_path):
    for budget in range(10, 20):
        assert len(only_runs(f, budget, tmp_path)) == budget


def test_a_store_is_bound_to_the_output_the_model_and_the_config_and_not_the_address(tmp_path):
    models = [Served(plane, name, inputs=(2,), outputs=(2,)) for name in "ab"]
    query = '?model=a&config={"key":"swordfish","level":1000}'
    with Server(*models) as server, Server(*models) as moved:
        only_runs(server.url + query, 6, tmp_path, output=1)
        for name, url, output in (
            ("output", query, 0),
            ("model", query.replace("=a", "=b"), 1),
            ("config", query.replace("1000", "1001"), 1),
        ):
            with pytest.raises(RidgeDaskError, match=f"another {name}"):
                only_runs(server.url + url, 8, tmp_path, output=output)
        assert sum(model.calls for model in models) == 6
        same = '?model=a&config={"level":1e3,"key":"swordfish"}'
        assert len(only_runs(moved.url + same, 8, tmp_path, output="output0[1]")) == 8
    assert not any(b"swordfish" in data for data in contents(tmp_path).values())


def export(path, network):
    model = onnx.load(write_network(path, network, dtype="float64"))
    path.with_suffix(".data").unlink(missing_ok=True)
    name = path.with_suffix(".data").name
    onnx.save(model, path, save_as_external_data=True, location=name, size_threshold=0)
    return str(path)


def test_new_external_weights_are_another_function(tmp_path):
    other, path = random_network(3, 5, seed=1), tmp_path / "m.onnx"
    assert worst_error(go(export(path, NET), tmp_path / "run"), NET) < 1e-9
    graph, pinned = path.read_bytes(), load_target(str(path)).function
    assert worst_error(go(export(path, other), None), other) < 1e-9
    assert path.read_bytes() == graph
    with pytest.raises(RidgeDaskError, match="another function"):
        go(str(path), tmp_path / "run")
    loading._LOADED.clear()  # as on a worker that joins late
    with pytest.raises(RidgeDaskError, match="or a file of its weights has changed"):
        pinned(np.zeros((1, 5)))
    path.with_suffix(".data").unlink()
    with pytest.raises(RidgeDaskError, match=r"m\.data, and there is no such file"):
        ridgedask.identify(str(path), 5)


def test_external_weights_behind_links(tmp_path):
    """A hub's cache, in which two revisions share one graph; and a link to a graph alone."""
    x, blobs = np.random.default_rng(0).uniform(-1, 1, (4, 5)), tmp_path / "blobs"
    blobs.mkdir()
    for seed in (0, 1):
        network, snapshot = random_network(3, 5, seed=seed), tmp_path / f"snapshot{seed}"
        export(tmp_path / "m.onnx", network)
        snapshot.mkdir()
        for name, blob in (("m.onnx", "graph"), ("m.data", f"weights{seed}")):
            (tmp_path / name).replace(blobs / blob)
            (snapshot / name).symlink_to(f"../blobs/{blob}")
        (tmp_path / f"link{seed}.onnx").symlink_to(snapshot / "m.onnx")
        for path in (snapshot / "m.onnx", tmp_path / f"link{seed}.onnx"):
            assert load_target(str(path)).function(x) == pytest.approx(network(x), abs=1e-12)
