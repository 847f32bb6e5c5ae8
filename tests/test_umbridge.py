"""UM-Bridge targets, against the package's own server on loopback."""

import json
import pickle
import threading

import numpy as np
import pytest
from cli_support import invoke
from model_support import Served, Server

import ridgedask
from ridgedask._errors import TargetError, UsageError
from ridgedask._targets import umbridge_model
from ridgedask._targets.loaders import load_target

NETWORK = ridgedask.random_network(2, 3)
X = np.random.default_rng(0).uniform(-1, 1, (4, 3))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(umbridge_model, "_FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def model():
    return Served(NETWORK)


@pytest.fixture
def server(model):
    with Server(model) as server:
        yield server


def test_values_arrive_exactly(server):
    target = pickle.loads(pickle.dumps(load_target(server.url + "/")))
    assert (target.dim, target.gradient) == (3, None)
    assert target.function(X).tolist() == [NETWORK(x) for x in X]
    assert target.function(X[1]) == NETWORK(X[1])
    with pytest.raises(UsageError, match="takes 3 inputs, but --dim is 2"):
        load_target(server.url, dim=2)


def test_several_inputs_and_outputs_with_a_gradient_and_a_config():
    with Server(Served(NETWORK, inputs=(1, 2), outputs=(1, 3), gradient=True)) as server:
        whole = pickle.loads(pickle.dumps(load_target(server.url)))
        assert whole.function(X) == pytest.approx(np.outer(NETWORK(X), [1, 2, 3, 4]), abs=1e-12)
        assert whole.gradient is None
        with pytest.raises(UsageError, match=r"no output '4'.*--output.*output1\[2\]"):
            load_target(server.url, output=4)
        for output in ("2", "output1[1]"):
            target = load_target(server.url + '?config={"factor":10}', output=output)
            assert target.function(X) == pytest.approx(30 * NETWORK(X), abs=1e-12)
            assert target.gradient(X) == pytest.approx(30 * NETWORK.gradient(X), abs=1e-12)
        assert load_target(server.url + "?gradient=no", output=0).gradient is None


def test_several_models():
    with Server(Served(NETWORK, "coarse"), Served(NETWORK, "triple", outputs=(3,))) as server:
        with pytest.raises(UsageError, match=r"2 models.*\?model=NAME from: coarse, triple"):
            load_target(server.url)
        with pytest.raises(UsageError, match="no model 'fine'"):
            load_target(server.url + "?model=fine")
        target = load_target(server.url + "?model=coarse", gradient=server.url + "?model=triple")
        assert target.gradient(X) == pytest.approx(np.outer(NETWORK(X), [1, 2, 3]))


@pytest.mark.parametrize(
    "query", ["timeout=0", "timeout=nan", "retries=-1", "gradient=maybe", "config=[1]", "nmae=f"]
)
def test_wrong_options(server, query):
    with pytest.raises(UsageError, match=query.partition("=")[0]):
        load_target(f"{server.url}?{query}")


def test_a_model_that_cannot_evaluate(server, model):
    model.supports_evaluate = lambda: False
    with pytest.raises(UsageError, match="must support Evaluate"):
        load_target(server.url)


def test_a_url_that_is_no_umbridge_server(server):
    with pytest.raises(TargetError, match=r"404.*no UM-Bridge server"):
        load_target(server.url + "/elsewhere")


def test_a_stopped_server_is_named_without_its_password(server):
    server.stop()
    with pytest.raises(TargetError, match=r"cannot be reached.*refused") as caught:
        load_target(server.url.replace("//", "//ada:swordfish@"))
    assert server.url in str(caught.value)
    assert "swordfish" not in str(caught.value)


def test_retries_bridge_a_hiccup_and_are_bounded(server, model):
    def fail_three_times():
        if model.calls <= 3:
            raise RuntimeError("no licence")

    model.on_call = fail_three_times
    with pytest.raises(TargetError, match=r"500.*x = \[0.0, 0.0, 0.0\]"):
        load_target(server.url + "?retries=1").function(np.zeros((5, 3)))
    assert model.calls == 2
    assert load_target(server.url + "?retries=1").function(X[0]) == NETWORK(X[0])
    assert model.calls == 4


def test_a_refusal_is_not_retried(server, model):
    function = load_target(server.url).function
    model.get_output_sizes = lambda config: [2]
    with pytest.raises(TargetError, match="InvalidOutput"):
        function(X)
    assert model.calls == 1


def test_a_silent_server_times_out(server, model):
    release = threading.Event()
    model.on_call = release.wait
    try:
        with pytest.raises(TargetError, match=r"no answer within 0.5 s.*\?timeout="):
            load_target(server.url + "?timeout=0.5&retries=0").function(X)
    finally:
        release.set()


def test_a_run_resumes_after_its_server_went_away(server, model, tmp_path):
    local = ridgedask.identify(NETWORK, 3)
    last_call = local.n_queries * 2 // 3
    model.on_call = lambda: model.calls == last_call and server.stop()
    command = "identify", server.url, "--store", tmp_path, "--threads", 1

    outcome = invoke(*command)
    assert outcome.exit_code == 1
    assert f"{server.url} cannot be reached" in outcome.stderr
    assert json.loads(invoke("status", tmp_path, "--json").stdout)["state"] == "failed"

    server.start()
    assert invoke(*command).exit_code == 0
    result = ridgedask.load(tmp_path)
    assert ridgedask.direction_errors(result.directions, NETWORK.weights).max() < 1e-8
    assert model.calls < result.n_queries + last_call / 2  # most of what was paid for is kept
