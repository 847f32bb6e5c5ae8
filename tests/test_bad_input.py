"""Bad input gets an error that names the cause, and nothing is lost."""

import errno
import re

import numpy as np
import pytest
import zarr
from support import Spy, contents, worst_error

import ridgedask
from ridgedask import RidgeDaskError, identify, random_network
from ridgedask._store.store import Store

NET = random_network(5, 8)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    store = tmp_path_factory.mktemp("finished")
    return store, identify(NET, 8, store=store)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim": 0}, "dim must be a whole number"),
        ({"dim": 8.5}, "dim must be a whole number"),
        ({"dim": 10**6, "memory_limit": "8GiB"}, "GiB of memory"),
        ({"n_ridges": -1}, "n_ridges must be"),
        ({"n_ridges": 19, "method": "subspace"}, "limit of 18"),
        ({"n_ridges": 9, "method": "pencil"}, 'Use method="subspace"'),
        ({"radius": float("nan")}, "radius must be"),
        ({"radius": 2, "bounds": (0, 1)}, "not both"),
        ({"bounds": (1, 0)}, "lower < upper"),
        ({"bounds": ([0, 0], [1, 1])}, "dim = 8 numbers"),
        ({"method": "magic"}, "subspace, pencil, dantzig"),
        ({"link": "probit"}, "identity, softmax, log_softmax, logistic"),
        ({"link": "logistic", "gradient": NET.gradient}, "values alone"),
        ({"method": "kinks", "sketch": 4}, 'for method="subspace"'),
        ({"method": "kinks", "gamma": 2}, 'for method="subspace"'),
        ({"gamma": 1}, "gamma must be"),
        ({"gradient": 3}, "must be functions"),
        ({"client": "scheduler"}, "distributed.Client"),
        ({"chunk_size": "big"}, "such as 1GiB"),
        ({"input_names": ["a"]}, "8 different names"),
        ({"store": "s3://bucket/run"}, "path of a folder"),
    ],
)
def test_wrong_arguments_are_refused_before_any_query(options, cause):
    f = Spy(NET)
    with pytest.raises(RidgeDaskError, match=re.escape(cause)):
        identify(f, **{"dim": 8} | options)
    assert f.count == 0


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: x[:2], r"shape \(2, 8\)"),
        (lambda x: 1.0, r"shape \(\)"),
        (lambda x: None, "real numbers"),
        (lambda x: 1j * NET(x), "real numbers"),
    ],
)
def test_wrong_output(f, cause):
    with pytest.raises(RidgeDaskError, match=cause + r".*x = \["):
        identify(f, 8)


@pytest.mark.parametrize("failure", ["raise", np.nan, np.inf])
def test_a_failing_point_is_shown_and_the_mended_function_resumes(failure, tmp_path, finished):
    def broken(x):
        bad = x @ NET.directions[0] > 0.97
        if failure == "raise" and bad.any():
            raise ZeroDivisionError("mesh collapsed")
        return np.where(bad, 0 if failure == "raise" else failure, NET(x))

    with pytest.raises(RidgeDaskError, match=f"mesh collapsed|returned {failure}") as caught:
        identify(broken, 8, store=tmp_path)
    point = re.search(r"x = \[(.*?)\]", str(caught.value))[1]
    assert np.array(point.split(","), dtype=float) @ NET.directions[0] > 0.97
    with pytest.raises(RidgeDaskError, match="it is failed"):
        ridgedask.load(tmp_path)
    f = Spy(NET)
    result = identify(f, 8, store=tmp_path)
    assert f.count <= 9 + sum(result.stages[name]["queries"] for name in ("profiles", "verdict"))
    assert (result.directions == finished[1].directions).all()


def test_a_wrong_dim_is_named_and_does_not_spoil_the_store(tmp_path):
    with pytest.raises(RidgeDaskError, match="Is dim = 7 right"):
        identify(NET, 7, store=tmp_path)
    assert identify(NET, 8, store=tmp_path).verified


@pytest.mark.parametrize(("given", "method"), [(3, "subspace"), (6, "subspace"), (6, "pencil")])
def test_a_wrong_count_is_named_and_its_samples_are_kept(given, method, tmp_path):
    first, second = Spy(NET), Spy(NET)
    with pytest.raises(RidgeDaskError, match=f"n_ridges = {given}, but .* 5 ridges"):
        identify(first, 8, given, method=method, store=tmp_path)
    result = identify(second, 8, 5, method=method, store=tmp_path)
    assert result.verified
    assert first.count + second.count == result.n_queries + 9


@pytest.mark.parametrize(
    "wrong", [lambda x: -NET.gradient(x), lambda x: NET.gradient(x) * [1.05, *[1] * 7]]
)
def test_a_wrong_gradient_is_named_and_can_be_mended(wrong, tmp_path):
    with pytest.raises(RidgeDaskError, match="gradient disagrees with f"):
        identify(NET, 8, gradient=wrong, store=tmp_path)
    assert identify(NET, 8, gradient=NET.gradient, store=tmp_path).verified
    with pytest.raises(RidgeDaskError, match="another gradient"):
        identify(NET, 8, gradient=wrong, store=tmp_path)


@pytest.mark.parametrize(
    ("f", "options", "cause"),
    [
        (lambda x: NET(x) + 1e-8 * x[:, 0], {}, "another function"),
        (NET, {"seed": 1}, "seed was 0, now 1"),
        (NET, {"n_ridges": 5}, "n_ridges was None"),
    ],
)
def test_another_runs_store_is_refused_untouched(finished, f, options, cause):
    before = contents(finished[0])
    with pytest.raises(RidgeDaskError, match=cause):
        identify(f, 8, store=finished[0], **options)
    assert contents(finished[0]) == before


def test_a_noisy_function_is_recognised(tmp_path):
    rng = np.random.default_rng(0)

    def noisy(x):
        return NET(x) + 1e-6 * rng.standard_normal(len(x))

    for budget in (20, 300):  # before and after the noise is measured
        with pytest.raises(RidgeDaskError, match="max_queries"):
            identify(noisy, 8, radius=3, store=tmp_path, max_queries=budget, threads=1)
    assert identify(noisy, 8, radius=3, store=tmp_path, threads=1).verified


def test_what_is_not_a_store_is_refused_untouched(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    zarr.open_group(tmp_path / "other.zarr")
    before = contents(tmp_path)
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "other.zarr"):
        with pytest.raises(RidgeDaskError, match="not a ridgedask store"):
            identify(NET, 8, store=path)
        with pytest.raises(RidgeDaskError, match="not a ridgedask store"):
            ridgedask.load(path)
    assert contents(tmp_path) == before


def test_a_store_from_the_future_asks_for_an_upgrade(tmp_path):
    zarr.open_group(tmp_path, attributes={"ridgedask_format": 99})
    with pytest.raises(RidgeDaskError, match="Upgrade"):
        ridgedask.load(tmp_path)


def test_a_store_in_use_is_refused(finished):
    store = Store.at(finished[0])
    with store.claim(store.header()["settings"]), pytest.raises(RidgeDaskError, match="in use"):
        identify(NET, 8, store=finished[0])


def test_a_full_disk_is_named_and_the_run_resumes(tmp_path, monkeypatch, finished):
    write = zarr.Array.__setitem__

    def full(array, *arguments):
        if "refine" in str(array.store_path):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(array, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(zarr.Array, "__setitem__", full)
        with pytest.raises(RidgeDaskError, match="No space left on device"):
            identify(NET, 8, store=tmp_path)
    assert (identify(NET, 8, store=tmp_path).directions == finished[1].directions).all()


@pytest.mark.parametrize("lacking", ["disk", "memory", "queries"])
def test_a_stage_that_cannot_fit_stops_before_its_queries(lacking, tmp_path, monkeypatch):
    network = random_network(40)
    f = Spy(network)
    options = {
        "memory": {"memory_limit": "262MiB", "threads": 2},
        "queries": {"max_queries": 10_000},
    }
    with monkeypatch.context() as patch:
        if lacking == "disk":
            patch.setattr(Store, "free_bytes", lambda _: 100_000)
        with pytest.raises(RidgeDaskError, match=rf"'hessians'.* needs [\d.,]+ .*{lacking}"):
            identify(f, 40, store=tmp_path, **options.get(lacking, {}))
    assert f.count < 2500
    result = identify(f, 40, store=tmp_path)
    assert result.verified
    assert f.count == result.n_queries + 9


def test_a_budget_that_ends_in_refinement_gives_the_best_model_so_far(tmp_path):
    network = random_network(20)
    full = identify(network, 20, method="pencil")
    budget, f = full.n_queries - 500, Spy(network)
    short = identify(f, 20, method="pencil", max_queries=budget, store=tmp_path)
    assert f.count <= budget
    assert "budget ran out" in short.reason
    assert short.verified
    assert (
        worst_error(full, network) < worst_error(short, network) < 10 * short.error_estimates.max()
    )
    resumed = identify(network, 20, method="pencil", store=tmp_path)
    assert (resumed.directions == full.directions).all()


def test_predict_checks_its_points(finished):
    with pytest.raises(RidgeDaskError, match=r"shape \(n, 8\), not \(3, 7\)"):
        finished[1].predict(np.zeros((3, 7)))
