"""Functions that return probabilities."""

import json

import numpy as np
import onnxruntime
import pytest
from block_support import random_block
from cli_support import invoke
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, softmax
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import Spy

import ridgedask
from ridgedask import RidgeDaskError, direction_errors, identify
from ridgedask._targets.link import Link

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DIM, RADIUS = 6, 6**0.5
POINTS = np.random.default_rng(0).uniform(-0.9, 0.9, (200, DIM))
RELU = random_block("relu", 5, DIM, 3)
TANH = random_block("tanh", 4, DIM, 3)


def error(result, weights):
    assert result.verified, result.reason
    assert len(result.directions) == len(weights)
    return direction_errors(result.directions, weights).max()


def two_classes(logit):
    return np.column_stack([1 - expit(logit), expit(logit)])


LOGITS = 12 * np.random.default_rng(0).normal(size=(2000, 3))
LOGITS -= LOGITS.mean(axis=1, keepdims=True)
PAIRS = np.outer(LOGITS[:, 0], [-0.5, 0.5])


@pytest.mark.parametrize(
    ("name", "values", "exact", "rounding", "usable"),
    [
        ("softmax", softmax(LOGITS, axis=1), LOGITS, 1e-13, 1),
        ("softmax", softmax(4 * LOGITS, axis=1).astype("f4"), 4 * LOGITS, 1e-7, 0.4),
        ("softmax", softmax(LOGITS, axis=1).round(7), LOGITS, 1e-7, 0.1),
        ("softmax", softmax(LOGITS, axis=1).clip(1e-9), LOGITS, 1e-13, 0.4),
        ("softmax", two_classes(LOGITS[:, 0]), PAIRS, 1e-13, 0.99),
        ("logistic", expit(LOGITS).astype("f4"), LOGITS, 1e-7, 0.4),
    ],
)
def test_the_blur_bounds_the_error_of_a_logit(name, values, exact, rounding, usable):
    link = Link.of(name, values[:128].astype(float))
    logits = link.logits(values.astype(float))
    blur, misses = link.blur(logits), np.abs(logits - exact).max(axis=1)
    assert np.all((misses < 4 * blur + rounding) | (blur > 0.1))
    assert np.mean(blur < 1e-3) >= usable


@pytest.mark.parametrize(("net", "method"), [(RELU, "kinks"), (TANH, "subspace")])
def test_a_softmax_is_recognised_and_exported(net, method, tmp_path):
    def f(x):
        return softmax(net(x), axis=1)

    result = identify(f, DIM, radius=RADIUS, store=tmp_path / "run")
    assert (result.method, result.link) == (method, "softmax")
    assert error(result, net.weights) < 1e-8
    assert direction_errors(result.outer, net.outer - net.outer.mean(1, keepdims=True)).max() < 1e-8
    assert_allclose(ridgedask.load(tmp_path / "run").predict(POINTS), f(POINTS), atol=1e-9)
    network = result.to_network(net.activation)
    network.save(tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    for values in (network.predict(POINTS), session.run(None, {"x": POINTS})[0]):
        assert_allclose(values, f(POINTS), atol=1e-7)
    assert "before its softmax" in invoke("report", tmp_path / "run", "-o", "-").stdout


def test_one_probability_of_a_classifier(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 8))
    model = MLPClassifier((5,), activation="tanh", random_state=0).fit(x, x[:, 0] > x[:, 1] ** 2)

    def f(x):
        return model.predict_proba(x)[:, 1]

    result = identify(f, 8, radius=3, store=tmp_path)
    assert result.link == "logistic"
    assert error(result, model.coefs_[0].T) < 1e-8
    assert_allclose(result.to_network("tanh").predict(x), f(x), atol=1e-7)
    again = identify(spy := Spy(f), 8, radius=3, store=tmp_path, link="logistic")
    assert_array_equal(again.directions, result.directions)
    assert again.n_queries == result.n_queries
    assert spy.count < result.stages["verdict"]["queries"] + 20


@pytest.mark.parametrize("make", [expit, two_classes])
def test_a_logistic_regression_stays_one_ridge(make):
    result = identify(lambda x: make(x @ RELU.weights[0] + 0.3), DIM, radius=RADIUS)
    assert result.link == "identity"
    assert error(result, RELU.weights[:1]) < 1e-9


def test_a_small_function_of_both_signs_is_no_probability():
    def f(x):
        return 1e-6 * np.sin(3 * x[:, 0] * x[:, 1])

    auto, plain = (identify(f, 2, link=link) for link in ("auto", "identity"))
    assert (auto.verified, auto.n_queries) == (False, plain.n_queries)


def test_the_link_can_be_named():
    def f(x):
        return expit(RELU(x)[:, 0])

    assert error(identify(f, DIM, radius=RADIUS, link="logistic"), RELU.weights) < 1e-9
    assert not identify(f, DIM, radius=RADIUS, link="identity").verified
    for link in ("softmax", "logistic"):
        with pytest.raises(RidgeDaskError, match="needs values between 0 and 1"):
            identify(RELU, DIM, link=link)
    with pytest.raises(RidgeDaskError, match="too near 0 or 1"):
        identify(lambda x: x[:, 0] > 0, DIM, link="logistic")


@pytest.mark.slow
def test_where_no_link_helps_the_first_result_stands(tmp_path):
    def f(x):
        return 0.5 + 0.2 * np.sin(
            x[:, 0] * x[:, 1] + x[:, 2] * x[:, 0] ** 2 + x[:, 3] * x[:, 4] ** 3
        )

    plain, auto = (identify(f, 5, link=k, store=tmp_path / k) for k in ("identity", "auto"))
    assert auto.link == "identity"
    assert 'With link="logistic" it is not verified either' in auto.reason
    assert_array_equal(auto.predict(POINTS[:, :5]), plain.predict(POINTS[:, :5]))
    kept = [
        sorted(p.name for p in (tmp_path / k / "outcome").iterdir()) for k in ("identity", "auto")
    ]
    assert kept[0] == kept[1]
    probes = auto.stages["probe"]["queries"] - plain.stages["probe"]["queries"]  # of the logits
    tight = identify(f, 5, max_queries=plain.n_queries + probes)
    assert "max_queries" in tight.reason
    assert_array_equal(tight.directions, plain.directions)


@pytest.mark.parametrize(("dtype", "gain", "within"), [("f8", 60, 1e-8), ("f4", 20, 1e-4)])
def test_kinks_are_found_between_the_saturated_parts(dtype, gain, within):
    def f(x):
        return two_classes(gain * (RELU(x)[:, 0] - RELU(POINTS)[:, 0].mean())).astype(dtype)

    result = identify(f, DIM, radius=RADIUS)
    assert error(result, RELU.weights) < within
    assert "saturated in" in result.reason
    assert 0.1 < result.unseen_share < 0.9
    assert_allclose(result.predict(POINTS), f(POINTS), atol=within)


def test_a_logistic_regression_that_saturates_is_one_ridge_too():
    result = identify(lambda x: two_classes(20 * x @ RELU.weights[0]), DIM, radius=RADIUS)
    assert result.link == "identity"
    assert error(result, RELU.weights[:1]) < 1e-6


def test_a_smooth_network_retreats_from_saturation():
    def f(x):
        return expit(80 * (TANH(x)[:, 0] - TANH(np.full((1, DIM), 0.5))[0, 0]))

    result = identify(f, DIM, radius=RADIUS, link="logistic")
    assert error(result, TANH.weights) < 1e-5
    assert_allclose(result.predict(POINTS), f(POINTS), atol=1e-7)
    assert 0.1 < result.unseen_share < 0.5  # where f is saturated


def test_a_pipeline_as_skl2onnx_exports_it_from_the_shell(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, DIM)) * np.linspace(0.5, 2, DIM) + 0.3
    model = make_pipeline(StandardScaler(), MLPClassifier((6,), random_state=0))
    model.fit(x, x[:, 0] > x[:, 1] ** 2)
    (path := tmp_path / "model.onnx").write_bytes(
        to_onnx(model, x[:1].astype("f4")).SerializeToString()
    )
    outcome = invoke("identify", path, "--radius", RADIUS, "--store", tmp_path / "run", "--json")
    assert (outcome.exit_code, json.loads(outcome.stdout)["link"]) == (0, "softmax")
    assert error(ridgedask.load(tmp_path / "run"), model[1].coefs_[0].T / model[0].scale_) < 1e-4
    np.savez(tmp_path / "x.npz", x=POINTS)
    printed = invoke("predict", tmp_path / "run", tmp_path / "x.npz").stdout.split()
    assert_allclose(np.loadtxt(printed[1:], delimiter=","), model.predict_proba(POINTS), atol=1e-5)


def uniform_in_ball(n, dim, radius):
    z = np.random.default_rng(5).normal(size=(n, dim + 2))
    return radius * (z / np.linalg.norm(z, axis=1, keepdims=True))[:, :dim]


def test_a_neuron_that_bends_only_where_f_is_certain_is_found():
    net = random_block("tanh", 4, DIM, 1)
    net.outer *= 20
    net.weights[0] *= 10 / np.linalg.norm(net.weights[0])
    net.biases[0], net.outer[0] = -12, -40 * np.sign(net(np.zeros((1, DIM)))[0, 0] + 1e-9)
    net.offset += net.outer[0]

    def f(x):
        return two_classes(net(x)[:, 0])

    result, x = identify(f, DIM, radius=RADIUS), uniform_in_ball(2000, DIM, RADIUS)
    assert error(result, net.weights) < 1e-4
    for model in (result, result.to_network()):
        assert_allclose(model.predict(x), f(x), atol=1e-4)


def test_a_classifier_that_is_right_only_where_it_was_sampled_is_refused():
    def f(x):  # a corner of the domain, far from the border between the classes, is flipped
        logit = 150 * TANH(x)[:, 0] - 150 * TANH(np.zeros((1, DIM)))[0, 0]
        return two_classes(np.where(np.abs(logit) > 20, -logit, logit))

    assert np.mean(np.abs(np.log(f(POINTS) + 1e-300)).max(axis=1) > 20) > 0.05
    assert not identify(f, DIM, radius=RADIUS).verified


@pytest.mark.parametrize("net", [RELU, TANH], ids=["relu", "tanh"])
def test_log_probabilities_are_recognised(net):
    result = identify(lambda x: log_softmax(net(x), axis=1), DIM, radius=RADIUS)
    assert (result.link, result.activation) == ("log_softmax", net.activation)
    assert error(result, net.weights) < 1e-8
    assert_allclose(result.to_network().predict(POINTS), log_softmax(net(POINTS), 1), atol=1e-7)


def test_one_probability_of_a_relu_network_costs_what_the_named_link_does():
    def f(x):
        return expit(RELU(x)[:, 0]).astype("f4")

    auto, named = (identify(f, DIM, radius=RADIUS, link=link) for link in ("auto", "logistic"))
    assert error(auto, RELU.weights) < 1e-4
    assert (auto.link, auto.n_queries) == ("logistic", named.n_queries)


@pytest.mark.slow
def test_most_classifiers_with_more_neurons_than_their_hessians_can_show():
    n_verified = 0
    for seed in range(4):
        block = random_block("tanh", 7, 4, 3, seed=seed)
        result = identify(lambda x, block=block: softmax(block(x), axis=1), 4, radius=2)
        if result.verified:
            n_verified += 1
            assert len(result.directions) == 7
            assert direction_errors(result.directions, block.weights).max() < 1e-6
    assert n_verified >= 3
