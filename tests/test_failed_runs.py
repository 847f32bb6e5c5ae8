"""Runs that raise, give NaN or kill their worker are recorded. Those of an outage are not."""

import base64
import itertools
import os
import re
import threading
import time
from itertools import product

import dask.array as da
import numpy as np
import pytest

import ridgedask
from ridgedask._cluster.local import local_client
from ridgedask._errors import TargetError, UsageError
from ridgedask._store.run_log import RunLog
from ridgedask._targets.loaders import load_target
from tests.cli_support import invoke
from tests.fit_support import planted
from tests.model_support import Served, Server
from tests.support import Spy, only_runs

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
    assert spy.count - 1 == len(np.unique(spy.points, axis=0)) == 60  # one recognised f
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


@pytest.mark.parametrize("share", [0.1, 0.7])
@pytest.mark.parametrize(
    "bad", [None, [], [1.0], 2.0, "diverged", [1j, 1, 1], [1, None, 1], np.ma.log([1, -1, 1])]
)
def test_a_run_without_all_its_values_has_failed(bad, share, tmp_path):
    spy = Spy(lambda x: bad if x[0] < share else x[[0, 1, 1]])
    runs = only_runs(spy, 30, tmp_path, vectorized=False)
    assert [run["y"] is None for run in runs] == [run["x"][0] < share for run in runs]
    assert len(spy.batches) == 30


def test_a_store_that_holds_runs_of_several_widths_resumes(tmp_path):
    only_runs(lambda x: x, 12, tmp_path)
    log = RunLog(tmp_path / "live/runs")
    for key, y in (("3", [0.5]), ("7", [0.5] * 3)):
        log.write(key, {"x": log.read(key)["x"], "y": y, "error": None})
    result = ridgedask.approximate(lambda x: x, 2, 12, (0, 1), store=tmp_path)
    assert np.flatnonzero(np.isnan(result.runs[1][:, 0])).tolist() == [3, 7]


def test_retry_failed_repeats_the_failures_alone(tmp_path):
    def failing_below(edge):
        return Spy(lambda x: np.where(x[:, 0] < edge, np.nan, x.sum(axis=1)))

    failed = sum(not run["y"] for run in only_runs(failing_below(0.5), 40, tmp_path))
    for edge in (0.5, 0.2):
        runs = only_runs(f := failing_below(edge), 40, tmp_path, retry_failed=True)
        assert f.count == 1 + failed
        assert [not run["y"] for run in runs] == [run["x"][0] < edge for run in runs]
    (tmp_path / "mended.py").write_text("f = lambda x: x.sum(axis=1)")
    words = f"{tmp_path}/mended.py:f", "--dim", 2, "--budget", 5, "--bounds", 0, 1
    invoke("approximate", *words, "--store", tmp_path, "--retry-failed")
    assert ridgedask.load(tmp_path).n_failed == 0


def away(f, first, last, how):
    """f, but for those calls."""
    calls = itertools.count(1)

    def flaky(x):
        if first <= next(calls) <= last:
            return how(x)
        return f(x)

    return flaky


def error_of(call, *arguments, **options):
    """A short outage may have passed before it could stop the call."""
    try:
        call(*arguments, **options)
    except TargetError as error:
        return str(error)
    return None


def no_licence(x):
    raise ConnectionError("no licence")


@pytest.mark.parametrize(
    ("calls", "threads"),
    # Runs that go side by side may overtake each other, and split a streak no longer than they are.
    [*product([(1, 10), (30, 42), (30, 99)], [1, 8]), ((53, 99), 1), ((46, 99), 8)],
)
def test_an_outage_burns_no_run(calls, threads, tmp_path):
    def healthy(x):
        return np.where(x[:, 0] > 0.97, np.nan, x.sum(axis=1))

    said = error_of(only_runs, away(healthy, *calls, no_licence), 60, tmp_path, threads=threads)
    assert "no licence" in said if said else calls[1] < 60
    runs = only_runs(healthy, 60, tmp_path)
    assert [not run["y"] for run in runs] == [run["x"][0] > 0.97 for run in runs]


def test_a_cache_of_old_runs_hides_no_outage(tmp_path):
    cache = {}

    def cached(x):
        if x.tobytes() not in cache and len(cache) == 12:
            no_licence(x)
        return cache.setdefault(x.tobytes(), x.sum(axis=1))

    with pytest.raises(TargetError, match="no licence"):
        only_runs(spy := Spy(cached), 200, tmp_path)
    assert spy.count < 100
    assert all(run["y"] for run in only_runs(lambda x: x.sum(axis=1), 200, tmp_path))


def test_a_slow_run_that_ends_in_an_outage_is_part_of_it(tmp_path):
    calls, down = itertools.count(1), threading.Event()

    def f(x):
        call = next(calls)
        if call == 5:
            down.wait(30)
        elif call == 30:
            down.set()
        return no_licence(x) if down.is_set() else x.sum(axis=1)

    with pytest.raises(TargetError, match="no licence"):
        only_runs(f, 60, tmp_path, threads=2)
    assert all(run["y"] for run in only_runs(lambda x: x.sum(axis=1), 60, tmp_path))


def test_quick_failures_among_slow_runs_are_no_outage(tmp_path):
    spy = Spy(lambda x: None if x[0, 0] < 0.6 else time.sleep(0.2) or x.sum(axis=1))
    assert len(only_runs(spy, 60, tmp_path, threads=16)) == spy.count == 60


def test_f_is_not_taken_for_thread_safe(tmp_path):
    def through_a_file(x):
        np.save(tmp_path / "input.npy", x)
        time.sleep(0.01)
        return np.load(tmp_path / "input.npy")

    assert all(run["y"] == run["x"] for run in only_runs(through_a_file, 10, tmp_path / "store"))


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
        x, y = ridgedask.approximate(f, 2, 12, (0, 1), client=client).runs
    assert np.isnan(y).any()
    assert np.array_equal(np.isnan(y), x[:, 0] > 0.95)
    lines = calls.read_text().splitlines()
    assert len(set(lines)) == 12
    assert len(lines) == 12 + 3 * np.isnan(y).sum()  # each had four workers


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


@pytest.mark.parametrize("how", [no_licence, lambda x: np.full(len(x), np.nan)])
@pytest.mark.parametrize("calls", [6, 25, 10**6])
def test_identify_neither_cuts_its_domain_for_an_outage_nor_records_it(calls, how, tmp_path):
    options = {"bounds": (0, 1), "on_failure": "skip", "store": tmp_path, "threads": 1}
    said = error_of(ridgedask.identify, away(wave, 30, 30 + calls, how), 4, **options)
    assert re.search("no licence|returned nan", said) if said else calls == 6
    result = ridgedask.identify(wave, 4, **options)
    assert (result.verified, result.n_failed) == (True, 0)
    assert "holds only within" not in result.reason


@pytest.mark.slow
@pytest.mark.parametrize("vectorized", [True, False])
def test_identify_skips_runs_that_stop_early(vectorized):
    def series(x):
        y = wave(x)[..., None] * [1, 2, 3]
        return y[..., :1] if (x[..., 1] > 0.9).any() else y

    result = ridgedask.identify(series, 4, bounds=(0, 1), on_failure="skip", vectorized=vectorized)
    assert (result.verified, result.outer.shape) == (True, (1, 3))
    assert re.search(r"holds only within 0 ≤ x1 ≤ 0\.8", result.reason)
    assert 0.1 < result.unseen_share < 0.21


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
