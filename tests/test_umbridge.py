"""UM-Bridge targets, against the package's own server on loopback."""

import asyncio
import json
import pickle
import threading
from urllib.parse import quote, urlencode

import numpy as np
import pytest
from aiohttp import web
from cli_support import invoke
from model_support import Served, Server

import ridgedask
from ridgedask._errors import TargetError, UsageError
from ridgedask._targets import umbridge_server
from ridgedask._targets.loaders import load_target

NETWORK = ridgedask.random_network(2, 3)
X = np.random.default_rng(0).uniform(-1, 1, (4, 3))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(umbridge_server, "_FIRST_PAUSE_SECONDS", 0.001)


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
    with pytest.raises(UsageError, match=r"takes 3 inputs, but dim \(--dim\) is 2"):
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


@pytest.mark.slow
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


def replying(route, **response):
    """Stands in for another implementation of the protocol on one route."""

    @web.middleware
    async def middleware(request, handler):
        return web.Response(**response) if request.path == route else await handler(request)

    return middleware


@pytest.mark.parametrize("route", ["/Info", "/ModelInfo", "/InputSizes"])
def test_a_load_balancer_is_asked_once_and_waited_for(route, model, monkeypatch, caplog):
    monkeypatch.setattr(umbridge_server, "_SILENT_SECONDS", 0.05)
    monkeypatch.setattr(umbridge_server, "_POINT_SECONDS", 0.05)
    jobs = []

    @web.middleware
    async def queue(request, handler):
        if request.path == route:
            jobs.append(request)
            await asyncio.sleep(0.5)
        return await handler(request)

    with Server(model, middleware=queue) as server:
        assert load_target(server.url).dim == 3
        assert len(jobs) == 1
        assert f"Waiting for the UM-Bridge server at {server.url}" in caplog.text
        with pytest.raises(TargetError, match=r"no answer within 0\.2 s"):
            load_target(server.url + "?timeout=0.2&retries=0")


@pytest.mark.parametrize("route", ["/ModelInfo", "/InputSizes", "/OutputSizes", "/Evaluate"])
@pytest.mark.parametrize("form", ["protocol", "text", "header"])
def test_the_servers_own_words_reach_the_user(route, form, model):
    words = "iteration 7 of 9; " * 40 + "the mesh 'wing.msh' is inverted"
    response = {
        "protocol": {"text": json.dumps({"error": {"type": "InvalidInput", "message": words}})},
        "text": {"text": words},
        "header": {"headers": {"EXCEPTION_WHAT": words}},
    }[form]
    with (
        Server(model, middleware=replying(route, status=500, **response)) as server,
        pytest.raises(TargetError, match=words),
    ):
        load_target(server.url + "?retries=0").function(X)


@pytest.mark.parametrize(
    ("route", "output"),
    [("/Evaluate", "[[null]]"), ("/Evaluate", "[null]"), ("/Gradient", "[1, null, 2]")],
)
def test_null_is_nan(route, output):
    reply = replying(route, text=f'{{"output":{output}}}')
    with (
        Server(Served(NETWORK, gradient=True), middleware=reply) as server,
        pytest.raises(TargetError, match=r"returned nan at x = \["),
    ):
        ridgedask.identify(server.url, 3)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_the_python_servers_nan_is_read_and_not_tried_again(value, server, model):
    model.network = lambda x: value
    np.testing.assert_equal(load_target(server.url).function(X[0]), value)
    assert model.calls == 1


def test_a_config_arrives_as_typed_or_as_escaped(server, model):
    text, seen = '{"factor": 1e+3, "scheme": "a+b c"}', []
    model.get_output_sizes = lambda config: seen.append(config) or [1]
    for query in (f"config={text}", f"config={quote(text)}", urlencode({"config": text})):
        target = load_target(f"{server.url}?timeout=1e+2&{query}")
        assert target.function(X[0]) == pytest.approx(1000 * NETWORK(X[0]))
        assert seen[-1] == {"factor": 1000, "scheme": "a+b c"}
