"""Stores of every released format keep opening, whole.

stores/format-1.zip is `identify(random_network(3, 5), 5, radius=2, input_names=list("abcde"))`
as first released. stores/format-1-unfinished.zip holds runs that the same release left unfinished,
each in a folder named for the stage at which it was interrupted. stores/format-2.zip holds
`identify(f, dim, radius=2)` for each f of FORMAT_2. stores/format-3.zip holds
`approximate(simulator, 3, 40, (1, 2))`, and its predictions at CORNERS as they were then.
stores/format-4.zip holds `identify(f, 4, radius=2)` for each f of FORMAT_4.
stores/format-5.zip holds the same for FORMAT_5.
Never write these again: add an archive for each new format.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from block_support import random_block
from click.testing import CliRunner
from scipy import stats
from scipy.special import expit, log_softmax, softmax
from support import Spy, contents, rim_points, worst_error

import ridgedask
from ridgedask._cli import main
from ridgedask._sampling.steps import Probe
from workflows._blocks import planted_block, with_planted_norm

NET = ridgedask.random_network(3, 5)
FORMAT_2 = {"one-output": NET, "gated": random_block("silu", 4, 10, 6, gated=True)}


@pytest.fixture
def store(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-1.zip", tmp_path / "run.zarr")
    return tmp_path / "run.zarr"


def test_format_1_loads_unchanged(store):
    before, result, x = contents(store), ridgedask.load(store), rim_points(NET, 2)
    assert result.verified
    assert result.input_names == list("abcde")
    assert worst_error(result, NET) < 1e-9
    np.testing.assert_allclose(result.predict(x), NET(x), atol=1e-7)
    assert result.stages["hessians"]["queries"] > 0
    assert contents(store) == before


def test_format_1_reports_and_shows_its_status(store, tmp_path):
    for arguments in (["status", store], ["report", store, "-o", tmp_path / "page.html"]):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0


def test_format_1_resumes_without_sampling_its_hessians_again(store):
    hessians, f = contents(store / "samples/hessians0-0-9"), Spy(NET)
    assert ridgedask.identify(f, 5, radius=2, store=store).verified
    assert hessians
    assert contents(store / "samples/hessians0-0-9") == hessians
    assert f.count < ridgedask.load(store).n_queries - 500


@pytest.fixture
def unfinished(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-1-unfinished.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("stage", "network", "spent"),
    [
        ("hessians", ridgedask.random_network(6, 8), 585),
        ("refine", ridgedask.random_network(6, 8), 1185),
        ("wide-hessians", ridgedask.random_network(9, 6), 2090),
    ],
)
def test_an_unfinished_run_of_format_1_goes_on_from_its_samples(unfinished, stage, network, spent):
    """That release had ``spent`` queries when it was interrupted."""
    store, f = unfinished / stage, Spy(network)
    before = contents(store / "samples")
    del before[store / "samples/zarr.json"]  # which gains its checksum
    result = ridgedask.identify(f, network.weights.shape[1], radius=2, store=store)
    assert result.verified
    assert worst_error(result, network) < 1e-6
    fresh = ridgedask.identify(network, f.points.shape[1], radius=2)
    for paid in ("probe", "gradients", "hessians"):
        assert result.stages[paid]["queries"] == fresh.stages[paid]["queries"]
    # Beside what is left to do: recognising f, and the block in flight.
    assert f.count <= result.n_queries - spent + 9 + result.n_queries // 50
    assert before.items() <= contents(store / "samples").items()
    assert ridgedask.load(store).verified


def test_format_1_samples_are_not_mixed_with_those_of_other_steps(unfinished, monkeypatch):
    honest = Probe._balance
    monkeypatch.setattr(Probe, "_balance", lambda *arguments: 1.5 * honest(*arguments))
    network = ridgedask.random_network(6, 8)
    result = ridgedask.identify(network, 8, radius=2, store=unfinished / "hessians")
    assert result.verified
    assert worst_error(result, network) < 1e-9
    assert not list(unfinished.glob("hessians/samples/hessians1*"))  # the first attempt served


def test_format_1_is_left_untouched_by_another_function(unfinished):
    def read():
        return {k: v for k, v in contents(unfinished / "refine").items() if "lock" not in str(k)}

    before = read()
    with pytest.raises(ridgedask.RidgeDaskError, match="another function"):
        ridgedask.identify(ridgedask.random_network(2, 8), 8, radius=2, store=unfinished / "refine")
    assert read() == before


@pytest.fixture
def format_2(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-2.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize(("name", "f"), FORMAT_2.items())
def test_format_2_loads_reports_and_resumes(format_2, name, f):
    dim = f.weights.shape[1]
    store, x = format_2 / name, np.random.default_rng(0).uniform(-0.6, 0.6, (50, dim))
    before, result = contents(store), ridgedask.load(store)
    assert result.verified
    assert result.resolution_angle > 0
    assert (result.multipliers is not None) == (name == "gated")
    np.testing.assert_allclose(result.predict(x), f(x), atol=1e-7)
    for arguments in (["status", store], ["report", store, "-o", format_2 / "page.html"]):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    assert contents(store) == before

    resumed = ridgedask.identify(f, dim, radius=2, store=store)
    assert resumed.verified
    for paid in {"gradients", "hessians", "jacobians", "lift"} & result.stages.keys():
        assert resumed.stages[paid]["queries"] == result.stages[paid]["queries"]
    spy = Spy(f)
    assert ridgedask.identify(spy, dim, radius=2, store=store).verified
    assert spy.count <= resumed.stages["verdict"]["queries"] + 9  # and recognising f


CORNERS = np.array([[1.1, 1.1, 1.9], [1.8, 1.2, 1.1], [1.5, 1.9, 1.5]])


def simulator(x):
    return np.where(x[:, 0] > 1.93, np.nan, x[:, 0] ** 2 / (x[:, 1] + x[:, 2] ** 3))


def test_format_3_predicts_as_it_did_and_goes_on_from_its_runs(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-3.zip", tmp_path)
    store = tmp_path / "surrogate"
    before, result = contents(store), ridgedask.load(store)
    mean, std = result.predict(CORNERS, return_std=True)
    then = np.loadtxt(tmp_path / "predictions.txt")
    np.testing.assert_allclose(mean, then[0], rtol=1e-6)
    np.testing.assert_allclose(std, then[1], rtol=0.1)
    np.testing.assert_allclose(mean, simulator(CORNERS), rtol=1e-3)
    assert result.n_failed == np.isnan(result.runs[1]).sum() > 0
    for arguments in (["runs", store], ["report", store, "-o", tmp_path / "page.html"]):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    assert contents(store) == before

    spy = Spy(simulator)
    assert len(ridgedask.approximate(spy, 3, 45, (1, 2), store=store).runs[0]) == 45
    assert spy.count == 5 + 1  # and recognising f


RELU = random_block("relu", 3, 4, 3)
FORMAT_4 = {
    "softmax": lambda x: softmax(RELU(x), axis=1),
    "logistic": lambda x: expit(RELU(x)[:, 0]),
}


@pytest.mark.parametrize(("link", "f"), FORMAT_4.items())
def test_format_4_keeps_its_method_and_its_link(tmp_path, link, f):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-4.zip", tmp_path)
    store, x = tmp_path / link, np.random.default_rng(0).uniform(-1, 1, (50, 4))
    before, result = contents(store), ridgedask.load(store)
    assert (result.verified, result.method, result.link) == (True, "kinks", link)
    for model in (result, result.to_network("relu")):
        np.testing.assert_allclose(model.predict(x), f(x), atol=1e-9)
    for arguments in (["status", store], ["report", store, "-o", tmp_path / "page.html"]):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    assert contents(store) == before

    resumed = ridgedask.identify(f, 4, radius=2, store=store)
    assert (resumed.verified, resumed.method, resumed.link) == (True, "kinks", link)


FORMAT_5 = {
    ("gelu", "identity"): random_block("gelu", 5, 4, 4),
    ("tanh", "log_softmax"): lambda x: log_softmax(random_block("tanh", 3, 4, 3)(x), axis=1),
}


@pytest.mark.parametrize(("kind", "f"), FORMAT_5.items())
def test_format_5_keeps_its_activation_and_its_link(tmp_path, kind, f):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-5.zip", tmp_path)
    store, x = tmp_path / kind[0], np.random.default_rng(0).uniform(-1, 1, (50, 4))
    before, result = contents(store), ridgedask.load(store)
    assert (result.verified, result.activation, result.link) == (True, *kind)
    for model in (result, result.to_network()):
        np.testing.assert_allclose(model.predict(x), f(x), atol=1e-9)
    assert contents(store) == before
    assert ridgedask.identify(f, 4, radius=2, store=store).verified


NORMED = with_planted_norm(planted_block(12, 12, 12), "back", "layer").function()
LAWS = [stats.lognorm(0.3), stats.uniform(1, 1)]


def two_outputs(x):
    return np.column_stack([x[:, 0] ** 2 / x[:, 1], x[:, 0] - x[:, 1]])


def test_format_5_keeps_a_norm_and_each_outputs_surrogate(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-5.zip", tmp_path)
    block, study = (ridgedask.load(tmp_path / name) for name in ("normed", "study"))
    x = np.random.default_rng(0).uniform(1, 1.5, (20, 12))
    np.testing.assert_allclose(block.predict(x), NORMED(x), atol=1e-7)
    np.testing.assert_allclose(study.predict(x[:, :2]), two_outputs(x), atol=1e-5)
    variances = np.array([law.var() for law in LAWS])
    assert study.sensitivity(independent=True).total[:, 1] == pytest.approx(
        variances / variances.sum(), abs=0.01
    )
