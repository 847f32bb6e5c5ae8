"""`method="kinks"`, and how "auto" comes to it."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from block_support import random_block
from cli_support import invoke
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor
from support import Spy

import ridgedask
from ridgedask import RidgeDaskError, direction_errors, identify
from ridgedask._api.plan import make_plan
from ridgedask._cluster.local import local_client
from ridgedask._methods.kinks.trace import Trace
from ridgedask._settings import Resources, Settings
from ridgedask._targets.target import Target
from workflows._targets import with_noise
from workflows.networks import main, measure
from workflows.sweep import WRONG, run_trial

DIM, RADIUS = 8, 8**0.5
POINTS = np.random.default_rng(0).uniform(-0.9, 0.9, (200, DIM))


def network(m=6, d=DIM, p=1, seed=0):
    return random_block("relu", m, d, p, seed=seed)


NET = network()


def arguments(x):
    return x @ NET.weights.T + NET.biases


def outer_of(net):
    return net.outer if net.outer.shape[1] > 1 else net.outer[:, 0]


def errors(result, net=NET):
    assert result.verified, result.reason
    assert len(result.directions) == len(net.weights)
    return direction_errors(net.weights, result.directions)


@pytest.fixture(scope="module")
def result():
    return identify(NET, DIM, radius=RADIUS)


@given(st.lists(st.integers(1, 999), max_size=12, unique=True), st.integers(0, 99))
def test_a_broken_line_is_traced_to_its_corners(places, seed):
    rng = np.random.default_rng(seed)
    corners = (np.sort(places) + rng.uniform(-0.4, 0.4, len(places))) / 1000
    jumps = rng.choice([-1, 1], len(places)) * rng.uniform(0.1, 1, len(places))
    new, guesses = np.linspace(0, 1, 9), np.empty(0)
    trace = Trace(guesses, np.empty((0, 1)), guesses, 0.0, 0.0)
    while len(new):
        values = np.abs(new[:, None] - corners) @ jumps[:, None]
        trace = trace.joined(new, values, np.full(len(new), 1e-15))
        new, guesses = trace.cuts(guesses, 1.0)
    assert_allclose(trace.corners()[1:-1], corners, atol=1e-8)
    assert len(trace.t) < 10 + 25 * len(places)


def test_auto_opens_a_relu_network(result):
    assert (result.method, result.link, result.outer) == ("kinks", "identity", None)
    assert np.all(errors(result) < np.minimum(result.error_estimates, 1e-9))
    assert "never switches within the domain" in result.reason
    assert_allclose(result.predict(POINTS), NET(POINTS)[:, 0], atol=1e-9)
    assert max(result.detection_floor, result.resolution_angle) < 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_default_network_of_scikit_learn():
    x = np.random.default_rng(0).normal(size=(2000, 10))
    model = MLPRegressor(hidden_layer_sizes=(8,), random_state=0, max_iter=30)
    model.fit(x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2])
    found = identify(model.predict, 10, radius=3)
    assert found.verified
    assert direction_errors(found.directions, model.coefs_[0].T).max() < 1e-9


@pytest.mark.parametrize(("m", "d", "p"), [(30, 4, 1), (12, 6, 3), (40, 3, 8)])
def test_wide_networks_and_several_outputs(m, d, p):
    net = network(m, d, p)
    net.biases[:] = 0.6 * np.linalg.norm(net.weights, axis=1) * np.cos(np.arange(m))
    found = identify(net, d, radius=d**0.5)
    assert found.method == "kinks"
    assert errors(found, net).max() < 1e-8
    if p > 1:
        assert direction_errors(found.outer, net.outer).max() < 1e-8


def test_a_box_is_never_left():
    lower, upper, f = -np.linspace(0.5, 4, DIM), 2.0, Spy(with_noise(NET, 1e-8))
    assert errors(identify(f, DIM, bounds=(lower, upper))).max() < 1e-6
    assert np.all((lower <= f.points) & (f.points <= upper))


def test_weak_close_and_rare_neurons_within_the_ball():
    net = network(8, seed=1)
    net.outer[0] *= 1e-5
    net.weights[1], net.biases[1] = net.weights[2] + 1e-3 * net.weights[1], net.biases[2]
    net.biases[3] = -0.8 * RADIUS * np.linalg.norm(net.weights[3])  # in 0.2% of the ball
    found = identify(f := Spy(net), DIM, radius=RADIUS)
    assert errors(found, net).max() < 1e-8
    assert np.linalg.norm(f.points, axis=1).max() <= RADIUS
    assert found.n_queries == f.count > 15 * len(f.batches)


def test_kinks_that_all_pass_through_the_centre():
    net = replace(NET, biases=0 * NET.biases)
    assert errors(identify(net, DIM), net).max() < 1e-9


def test_a_kink_that_the_probe_s_lines_miss():
    found = identify(lambda x: x[:, 1] + np.maximum(x[:, 0] - 0.7, 0), 2)
    assert found.verified
    assert_allclose(found.directions, [[1, 0]], atol=1e-9)


def test_a_neuron_that_is_always_on_is_part_of_the_linear_term():
    net = replace(NET, biases=np.append(20, NET.biases[1:]))
    found = identify(net, DIM, radius=RADIUS)
    assert errors(found, replace(net, weights=net.weights[1:])).max() < 1e-9
    assert_allclose(found.predict(POINTS), net(POINTS)[:, 0], atol=1e-9)


@pytest.mark.parametrize("p", [1, 3])
def test_a_profile_with_several_kinks_is_one_ridge(p, tmp_path):
    def f(x):
        return np.clip(2 * arguments(x), -1, 1) @ outer_of(network(p=p))

    assert errors(identify(f, DIM, radius=RADIUS, store=tmp_path)).max() < 1e-9
    assert_allclose(ridgedask.load(tmp_path).predict(POINTS), f(POINTS), atol=1e-9)


def test_one_input():
    found, x = identify(lambda x: abs(x - 0.3) - 2 * abs(x + 0.5), 1), POINTS[:, :1]
    assert found.verified
    assert_allclose(found.predict(x), (abs(x - 0.3) - 2 * abs(x + 0.5))[:, 0], atol=1e-10)


def in_float32(x):
    return NET(x.astype("f4")).astype("f4")


def test_refinement_in_float32_and_the_estimates_without_it():
    rough, fine = (
        identify(in_float32, DIM, radius=RADIUS, method="kinks", refine=refine)
        for refine in (False, True)
    )
    assert errors(fine).max() < min(1e-4, errors(rough).max())
    assert rough.stages["refine"]["queries"] == 0
    for found in (rough, fine):
        assert np.all(errors(found) < found.error_estimates)


def test_the_weights_come_back(result):
    found = result.to_network("relu")
    order = np.abs(found.weights @ NET.weights.T / np.linalg.norm(NET.weights, axis=1)).argmax(0)
    lengths = np.linalg.norm(NET.weights, axis=1)
    assert (found.verified, found.slope, found.link) == (True, None, "identity")
    assert_allclose(found.weights[order] * lengths[:, None], NET.weights, atol=1e-9)
    assert_allclose(found.biases[order] * lengths, NET.biases, atol=1e-9)
    assert_allclose(found.outer[order] / lengths, NET.outer[:, 0], atol=1e-9)
    assert abs(result.to_network("leaky_relu").slope) < 1e-9


@pytest.mark.parametrize(("m", "p", "slope"), [(6, 1, 0.01), (11, 1, 0.2), (12, 3, 0.3)])
def test_the_slope_of_a_leaky_relu(m, p, slope, tmp_path):
    net = network(m, p=p)

    def f(x):
        u = x @ net.weights.T + net.biases
        return np.where(u > 0, u, slope * u) @ outer_of(net)

    found = identify(f, DIM, radius=RADIUS).to_network("leaky_relu")
    assert found.verified, found.reason
    assert found.slope == pytest.approx(slope, abs=1e-9)
    assert np.abs(found.linear).max() < 1e-8
    for suffix in ("npz", "onnx"):
        found.save(tmp_path / f"net.{suffix}")
    assert np.load(tmp_path / "net.npz")["slope"] == found.slope
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert_allclose(session.run(None, {"x": 9 * POINTS})[0], f(9 * POINTS), atol=1e-7)


def two_layers(x):
    return network(5, 6, seed=1)(np.maximum(arguments(x), 0))


TREE = DecisionTreeRegressor(max_depth=5, random_state=0).fit(POINTS, NET(POINTS))
NO_NETWORK = {
    "two layers": (two_layers, "more than one hidden layer"),
    "two layers in float32": (lambda x: two_layers(x).astype("f4"), "more than one hidden layer"),
    "tree": (TREE.predict, "constant between jumps"),
    "labels": (lambda x: x[:, :3].argmax(axis=1), "takes 3 values"),
    "true or false": (lambda x: arguments(x)[:, 0] > 0, "takes 2 values"),
    "one-hot labels": (lambda x: np.eye(3)[network(p=3)(x).argmax(axis=1)], "class label"),
    "a jump": (lambda x: NET(x)[:, 0] + (x[:, 0] > 0.2), "has jumps"),
}


@pytest.mark.parametrize("kind", NO_NETWORK)
def test_what_is_no_such_network_ends_soon_and_says_what_was_seen(kind):
    f, seen = NO_NETWORK[kind]
    found = identify(f, DIM, radius=RADIUS)
    assert not found.verified
    assert seen in found.reason
    assert found.n_queries < 30_000


@pytest.mark.parametrize(("f", "seen"), [(np.tanh, "curved"), (np.positive, "constant or linear")])
def test_a_function_without_kinks(f, seen):
    found = identify(lambda x: f(arguments(x)).sum(axis=1), DIM, method="kinks")
    assert not found.verified
    assert seen in found.reason


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-3])
def test_a_smooth_function_is_asked_just_what_the_subspace_method_asks(noise):
    f = with_noise(ridgedask.random_network(3, 5), noise)
    auto, named = (identify(f, 5, radius=2, method=method) for method in ("auto", "subspace"))
    assert (auto.method, auto.n_queries) == ("subspace", named.n_queries)
    # Blocks follow f's pace, and so does the rounding of their sums.
    np.testing.assert_allclose(auto.directions, named.directions, rtol=0, atol=1e-13)


def test_a_count_is_checked_and_can_be_corrected(tmp_path):
    with pytest.raises(RidgeDaskError, match="confirm 6 ridges"):
        identify(NET, DIM, 40, radius=RADIUS, store=tmp_path / "kinks")
    assert identify(NET, DIM, 6, radius=RADIUS, store=tmp_path / "kinks").verified
    f = Spy(ridgedask.random_network(2, DIM))
    with pytest.raises(RidgeDaskError, match="limit of 18"):
        identify(f, DIM, 40, store=tmp_path / "smooth")
    corrected = identify(f.f, DIM, 2, store=tmp_path / "smooth")
    assert corrected.verified
    assert f.count == corrected.stages["probe"]["queries"]


def test_a_store_keeps_its_method(tmp_path):
    assert not identify(NET, DIM, method="subspace", store=tmp_path / "named").verified
    assert identify(NET, DIM, store=tmp_path / "named").method == "subspace"
    for method in ("auto", "kinks"):
        assert identify(NET, DIM, method=method, store=tmp_path / "chosen").method == "kinks"
    with pytest.raises(RidgeDaskError, match="other settings"):
        identify(NET, DIM, method="subspace", store=tmp_path / "chosen")


@pytest.mark.parametrize("share", [0.35, 0.55, 0.68])
def test_an_interrupted_run_resumes_to_the_same_answer(result, share, tmp_path):
    f = Spy(NET, stop_after=share * result.n_queries)
    with pytest.raises(KeyboardInterrupt):
        identify(f, DIM, radius=RADIUS, store=tmp_path, threads=1)
    resumed = identify(rest := Spy(NET), DIM, radius=RADIUS, store=tmp_path)
    assert_array_equal(resumed.directions, result.directions)
    assert resumed.n_queries == result.n_queries
    assert f.count + rest.count < 1.2 * result.n_queries


def test_a_budget_is_kept_and_a_larger_one_goes_on(result, tmp_path):
    f, budget = Spy(NET), int(0.65 * result.n_queries)
    with pytest.raises(RidgeDaskError, match="max_queries"):
        identify(f, DIM, radius=RADIUS, store=tmp_path, max_queries=budget)
    assert budget / 2 < f.count <= budget
    enough = result.n_queries + 9  # with those that recognise f
    resumed = identify(NET, DIM, radius=RADIUS, store=tmp_path, max_queries=enough)
    assert_array_equal(resumed.directions, result.directions)


@pytest.mark.slow
@pytest.mark.xdist_group("workers")
def test_workers_give_the_same_answer():
    weights, biases, outer = NET.weights, NET.biases, NET.outer

    def f(x):
        return (np.maximum(x @ weights.T + biases, 0) @ outer).astype("f4")

    alone = identify(f, DIM, radius=RADIUS, threads=1)
    with local_client(2, None) as client:
        spread = identify(f, DIM, radius=RADIUS, client=client, chunk_size=500)
    assert all(spread.stages[name]["worker_memory"] for name in ("lines", "normals"))
    assert_allclose(spread.directions, alone.directions, atol=1e-12)
    assert spread.n_queries == alone.n_queries


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_plan_knows_the_method_and_the_queries(dtype):
    net, settings = network(30, 20), Settings(20, 30, radius=20**0.5)

    def f(x):
        return net(x).astype(dtype)

    plan = make_plan(Target(f, None, settings.domain), settings, Resources())
    assert plan.method == "kinks"
    assert 0.6 < plan.n_queries / identify(f, 20, radius=20**0.5).n_queries < 1.6


def test_the_summary_and_the_report_say_what_was_chosen(tmp_path):
    (tmp_path / "model.py").write_text("def f(x):\n    return abs(x[:, 0] + x[:, 1] - 0.1)\n")
    command = ["identify", f"{tmp_path}/model.py:f", "--dim", 3, "--store", tmp_path / "run"]
    assert "kinks, since the probe found f piecewise linear" in invoke(*command).stdout
    page = invoke("report", tmp_path / "run", "-o", "-").stdout
    assert "“kinks”" in page
    assert "piecewise linear" in page
    summary = json.loads(invoke(*command, "--method", "kinks", "--json").stdout)
    assert (summary["method"], summary["method_reason"]) == ("kinks", None)
    assert (summary["link"], summary["n_ridges"]) == ("identity", 1)


def test_the_benchmark_at_its_quick_size(tmp_path):
    printed = CliRunner().invoke(main, ["--quick", "--out", tmp_path], catch_exceptions=False)
    assert "| small | 12-9-1 | kinks | 1 | 1 |" in printed.stdout


@pytest.mark.slow
@pytest.mark.parametrize("trial", range(20))
def test_the_start_of_the_sweep(trial):
    row = run_trial(trial, relu=True)
    assert row["verified"] or not row["all_found"]
    if row["verified"]:
        assert row["error"] <= WRONG
        assert row["missing_over_floor"] <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "error", "queries"),
    [("digits", 1e-8, 4), ("784", 1e-8, 4), ("digits-onnx", 1e-3, 15), ("digits-classes", 1e-6, 4)],
)
def test_networks_of_full_size(case, error, queries):
    row = measure(case, 0)
    assert row["verified"]
    assert row["worst"] < error
    assert row["queries_a_parameter"] < queries


def test_a_kink_that_is_too_faint_for_the_lines_is_found_from_gradients():
    normal = np.random.default_rng(0).standard_normal
    weights, biases, outer = normal((32, 196)) / 14, normal(32) / 2, normal(32) / 32**0.5
    outer[0] = 5e-5
    up, shifts, down = (part.astype("f4") for part in (weights, biases, outer))
    result = identify(
        lambda x: np.maximum(x.astype("f4") @ up.T + shifts, 0) @ down, 196, radius=14
    )
    assert result.verified, result.reason
    errors = ridgedask.direction_errors(weights, result.directions)
    assert len(errors) == 32
    assert errors.max() < result.error_estimates.max() < 0.03
