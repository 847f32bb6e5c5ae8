"""Runs that raise, give NaN or kill their worker are recorded, counted and never repeated."""

import base64
import os
import re

import dask.array as da
import numpy as np
import pytest

import ridgedask
from ridgedask._cluster.local import local_client
from ridgedask._errors import TargetError, UsageError
from ridgedask._targets.loaders import load_target
from tests.cli_support import invoke
from tests.fit_support import planted
from tests.model_support import Served, Server
from tests.support import Spy

WEIGHTS = np.array([1, 2, 0, 0.5])


def wave(x):
    return np.sin(x @ WEIGHTS)


def with_nan(x):
    return np.where(x[:, 0] > 0.98, np.nan, wave(x))


def raising(x):
    if (x[..., 0] > 0.98).any():
        raise RuntimeError("<b>solver</b> diverged")
    return wave(x)


def test_approximate_goes_on_without_them(tmp_path):
    def f(x):
        return np.where(x[:, 1] < 0.05, np.inf, raising(x))

    spy, store = Spy(f), tmp_path / "run.zarr"
    for budget in (50, 60):
        result = ridgedask.approximate(spy, 4, budget, (0, 1), store=store)
    x, y = result.runs
    assert spy.count == len(np.unique(spy.points, axis=0)) == 60
    assert np.array_equal(np.isnan(y), (x[:, 0] > 0.98) | (x[:, 1] < 0.05))
    assert f"{result.n_failed} of 60 runs failed" in result.reason
    assert result.n_failed == np.isnan(y).sum() > 3
    assert result.r2 > 0.999

    axes = result.plot("failures").axes[0]
    assert axes.get_xlabel() == "x1"  # along which most of them lie
    assert len(axes.lines[1].get_xdata()) == result.n_failed
    page = invoke("report", store, "-o", "-").stdout
    assert "&lt;b&gt;solver&lt;/b&gt; diverged" in page
    pictures = map(base64.b64decode, re.findall('base64,([^"]*)"', page))
    assert any(b">failed<" in picture for picture in pictures)

    (table := tmp_path / "runs.csv").write_text(invoke("runs", store).stdout)
    assert "--on-failure skip" in invoke("fit", table, "--output", "y").stderr
    summary = invoke("fit", table, "--output", "y", "--on-failure", "skip").stdout
    assert re.search(rf"Failed runs +{result.n_failed}\n", summary)


def test_if_all_fail_it_stops_early_with_their_error_and_can_be_mended(tmp_path):
    spy = Spy(lambda x: raising(x + 1))
    with pytest.raises(TargetError, match="diverged"):
        ridgedask.approximate(spy, 4, 500, (0, 1), store=tmp_path, threads=1)
    assert spy.count < 30
    assert ridgedask.approximate(wave, 4, 10, (0, 1), store=tmp_path).n_failed == 0


@pytest.mark.slow
def test_a_run_that_kills_its_worker(tmp_path):
    calls = tmp_path / "calls"

    def f(x):
        with calls.open("a") as file:
            file.write(f"{x.tolist()}\n")
        if x[0, 0] > 0.95:
            os._exit(1)
        return np.sin(x.sum(axis=1))

    with local_client(2, None) as client:
        x, y = ridgedask.approximate(f, 2, 30, (0, 1), client=client).runs
    assert np.isnan(y).any()
    assert np.array_equal(np.isnan(y), x[:, 0] > 0.95)
    lines = calls.read_text().splitlines()
    assert len(lines) == len(set(lines)) == 30


def test_a_served_model_may_fail_but_its_server_may_not():
    with Server(Served(lambda x: raising(x / [0.9, 1, 1, 1]), inputs=(4,))) as server:
        x, y = ridgedask.approximate(f"{server.url}?retries=0", 4, 20, (0, 1)).runs
        assert np.isnan(y).any()
        assert np.array_equal(np.isnan(y), x[:, 0] / 0.9 > 0.98)
        f = load_target(f"{server.url}?retries=0").function
        server.stop()
        with pytest.raises(TargetError, match=r"^The UM-Bridge server .* cannot be reached"):
            ridgedask.approximate(f, 4, 20, (0, 1))


@pytest.mark.parametrize(("f", "vectorized"), [(with_nan, True), (raising, False)])
def test_identify_avoids_a_region_in_which_f_fails(f, vectorized):
    options = {"bounds": (0, 1), "vectorized": vectorized}
    with pytest.raises(TargetError):
        ridgedask.identify(f, 4, **options)
    result = ridgedask.identify(f, 4, on_failure="skip", **options)
    assert result.verified
    assert ridgedask.direction_errors(result.directions, [WEIGHTS]) < 1e-8
    assert result.n_failed
    assert re.search(r"holds only within 0 ≤ x0 ≤ 0\.9", result.reason)


def test_identify_replaces_scattered_failures_and_never_repeats_one(tmp_path):
    network, failed = ridgedask.random_network(2, 3), []

    def f(x):
        fails = np.sin(1e12 * x.sum(axis=1)) > 0.999
        failed.extend(map(tuple, x[fails]))
        return np.where(fails, np.nan, network(x))

    for _ in range(2):
        result = ridgedask.identify(f, 3, on_failure="skip", store=tmp_path, threads=1)
    assert result.verified
    assert ridgedask.direction_errors(result.directions, network.directions).max() < 1e-8
    assert result.n_failed == len(failed) == len(set(failed)) > 3


def test_identify_gives_up_on_an_f_that_nearly_always_fails():
    with pytest.raises(TargetError, match=r"too much of the domain.*diverged"):
        ridgedask.identify(lambda x: raising(x + 0.97), 4, bounds=(0, 1), on_failure="skip")


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
def test_tables_can_drop_their_rows(kind):
    x, y, _ = planted(150, 3, 1)
    whole = ridgedask.fit(x[2:], y[2:], 1)
    x[0, 1], y[1] = np.inf, np.nan
    with pytest.raises(UsageError, match='on_failure="skip"'):
        ridgedask.fit(kind(x), kind(y), 1)
    result = ridgedask.fit(kind(x), kind(y), 1, on_failure="skip")
    assert result.n_failed == 2
    assert np.array_equal(result.directions, whole.directions)
    active = ridgedask.active_subspace(kind(x), on_failure="skip")
    assert active.n_failed == 1
    assert active.eigenvalues == pytest.approx(ridgedask.active_subspace(x[1:]).eigenvalues)
