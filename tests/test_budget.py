"""`max_queries` bounds all that f is asked for one store, and what was paid outlives an error."""

import re
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import Spy, contents

import ridgedask
from ridgedask import RidgeDaskError, identify
from ridgedask._errors import ResourceError
from ridgedask._store.meter import Meter
from ridgedask._targets.domain import Ball
from ridgedask._targets.target import Caller, Target

NET = ridgedask.random_network(3, 4)


@pytest.fixture(scope="module")
def cost():
    return identify(NET, 4).n_queries


def counted(store):
    return Meter(store / "live/asked", None).add(0)


def advised(error):
    return int(re.search(r"at least ([\d,]*\d)", str(error))[1].replace(",", ""))


def test_the_count_is_exact_when_many_add_at_once(tmp_path):
    meter = Meter(tmp_path, 1000)
    meter.start(1)

    def add(_):
        try:
            return bool(meter.add(3))
        except ResourceError:
            return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(add, range(400))) == 333
    assert meter.add(0) == 1000


def test_a_rerun_that_cannot_be_afforded_is_refused_unspent(tmp_path, cost):
    f = Spy(NET)
    identify(f, 4, store=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(RidgeDaskError, match="none was added") as caught:
        identify(f, 4, store=tmp_path, max_queries=cost + 20)
    assert (f.count, contents(tmp_path)) == (cost, before)
    assert identify(f, 4, store=tmp_path, max_queries=advised(caught.value)).verified
    assert f.count == advised(caught.value)


def test_the_advised_budget_gets_further_and_a_smaller_one_spends_nothing(tmp_path, cost):
    f, budget = Spy(NET), cost // 2
    for _ in range(10):
        try:
            result = identify(f, 4, store=tmp_path, max_queries=budget)
            break
        except ResourceError as error:
            spent, budget = f.count, advised(error)
        with pytest.raises(ResourceError):
            identify(f, 4, store=tmp_path, max_queries=budget - 1)
        assert f.count == spent
    assert result.verified
    assert f.count == counted(tmp_path) <= budget


@pytest.mark.parametrize(
    ("shape", "options", "share"),
    [((8, 8), {"method": "pencil"}, 0.9), ((8, 6), {}, 0.96)],
    ids=["rounds", "wide"],
)
def test_the_budget_that_a_reason_advises_pays_for_the_refinement(shape, options, share, tmp_path):
    network = ridgedask.random_network(*shape)
    go = partial(identify, network, shape[1], **options)
    short = go(store=tmp_path, max_queries=int(share * go().n_queries))
    assert "budget ran out" in short.reason
    further = go(store=tmp_path, max_queries=advised(short.reason))
    assert further.stages["refine"]["queries"] > short.stages.get("refine", {}).get("queries", 0)


@pytest.mark.parametrize(("on_failure", "cause"), [("stop", "diverged"), ("skip", "max_queries")])
def test_failures_and_the_search_for_their_point_count(on_failure, cause, tmp_path, cost):
    def flaky(x):
        if f.count > 100 and (np.sin(1e9 * x.sum(axis=1)) > 0.9).any():
            raise RuntimeError("diverged")
        return NET(x)

    f = Spy(flaky)
    for _ in range(2):
        with pytest.raises(RidgeDaskError, match=cause):
            identify(f, 4, store=tmp_path, max_queries=cost, on_failure=on_failure, threads=2)
        assert f.count == counted(tmp_path) <= cost


def test_the_search_for_a_failing_point_ends_with_the_budget(tmp_path):
    f, meter = Spy(lambda x: 1 / 0), Meter(tmp_path, 100)
    meter.start(0)
    target = Target(f, None, Ball.around_origin(4, 1), caller=Caller(meter.charge))
    with pytest.raises(RidgeDaskError, match="ZeroDivisionError"):
        target.values(np.zeros((64, 4)))
    assert f.count == 64 + 32


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    mkdtemp = partial(tempfile.mkdtemp, dir=tmp_path)
    monkeypatch.setattr("ridgedask._store.temporary.mkdtemp", mkdtemp)
    return tmp_path


@pytest.mark.parametrize(
    ("call", "stop", "paid"),
    [
        (partial(identify, dim=4), ValueError, 500),
        (partial(ridgedask.approximate, dim=4, budget=8, bounds=(0, 1)), KeyboardInterrupt, 6),
    ],
)
def test_a_temporary_store_outlives_an_error_if_anything_was_paid(call, stop, paid, temporary):
    with pytest.raises((RidgeDaskError, KeyboardInterrupt)):
        call(Spy(NET, 0, stop))
    whole = call(NET).n_queries
    assert not list(temporary.iterdir())

    with pytest.raises((RidgeDaskError, KeyboardInterrupt), match="store=") as caught:
        call(Spy(NET, paid, stop), threads=1)
    said = " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    store = Path(re.search("store='(.*?)'", said)[1])
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    call(rest := Spy(NET), store=store)
    assert rest.count <= whole - paid / 2


def test_a_temporary_store_of_a_table_does_not_outlive_an_error(temporary, monkeypatch):
    monkeypatch.setattr("ridgedask._api.fit.Result", lambda _: 1 / 0)
    x = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(ZeroDivisionError):
        ridgedask.fit(x, np.tanh(x[:, 0]), 1)
    assert not list(temporary.iterdir())
