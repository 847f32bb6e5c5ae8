"""`approximate` with distributions, runs that exist already, and outputs that stand alone."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ridgedask
from ridgedask._errors import StoreError, UsageError
from ridgedask._methods.fit.surrogate.families import parts_of
from ridgedask._study import Study
from ridgedask._targets.design import Design
from ridgedask._targets.marginals import Distributions, InputBox
from tests.cli_support import invoke
from tests.support import Spy
from tests.test_sensitivity import text_of

SQUARE = Design(InputBox.of({"bounds": [[0, 0], [1, 1]]}))


def smooth(x):
    return np.sin(2 * x[:, 0] * x[:, 1]) + x[:, 1] / (1 + x[:, 0] ** 2)


def test_weights_turn_the_design_into_the_law():
    given = [stats.lognorm(0.5), stats.poisson(3), stats.triang(0.2, 0, 3)]
    correlation = [[1, 0, 0.5], [0, 1, 0], [0.5, 0, 1]]
    design = Design(Distributions.checked(given, list("abc")), correlation)
    x = design.points(np.random.default_rng(0), 4096, np.empty((0, 3)), {})
    covariance = np.cov(x.T, aweights=design.weights(x))
    assert np.array_equal(x[:, 1], np.round(x[:, 1]))
    assert covariance.diagonal() == pytest.approx([one.var() for one in given], rel=0.03)
    assert x[:, 0].var() > 1.2 * given[0].var()
    assert 0.4 < covariance[0, 2] / (given[0].std() * given[2].std()) < 0.5


def test_new_runs_fill_the_gaps_and_a_larger_budget_keeps_them():
    given = np.random.default_rng(0).random((32, 2)) * [0.5, 1]
    first = SQUARE.points(np.random.default_rng(1), 20, given, {})
    assert np.mean(first[:, 0] > 0.5) > 0.9
    more = SQUARE.points(np.random.default_rng(1), 40, given, dict(enumerate(first)))
    assert np.array_equal(more[:20], first)
    assert len(np.unique(more, axis=0)) == 40


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"distributions": [stats.norm, stats.norm()]}, "x0 is not frozen"),
        ({"distributions": [stats.norm(), stats.norm(0, -1)]}, "x1 has no finite quantiles"),
        ({"distributions": [stats.norm(), stats.multivariate_normal()]}, "frozen univariate"),
        ({"distributions": [stats.norm()]}, "list of 2"),
        ({"distributions": [stats.norm()] * 2, "bounds": (0, 1)}, "not both"),
        ({"bounds": (0, 1), "correlation": [[1, 1.2], [1.2, 1]]}, "positive definite"),
        ({"bounds": (0, 1), "correlation": [[1, 0.2], [0, 1]]}, "symmetric"),
        ({"bounds": (0, 1), "runs": (np.ones((5, 3)), np.ones(5))}, r"\(n, 2\)"),
        ({"bounds": (0, 1), "runs": (np.ones((5, 2)), np.ones(4))}, "each of the 5 rows"),
    ],
)
def test_bad_inputs_cost_no_run(options, words):
    with pytest.raises(UsageError, match=words):
        ridgedask.approximate(f := Spy(smooth), 2, 10, **options)
    assert f.count == 0


def test_the_shell_takes_distributions_and_old_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "beam.py").write_text("def f(x):\n    return x[:, 0] * x[:, 1]\n")
    (tmp_path / "inputs.yaml").write_text(
        "\ufeffdistributions:\n  load: {lognorm: {s: 0.5, scale: 1e2}}\n"
        "  length: {uniform: [1, 1]}\n",
        "utf-8",
    )
    (tmp_path / "old.csv").write_text("run;bend;length;load\n1;150;1,5;100\n2;;1,25;80\n")
    words = ["approximate", "beam.py:f", "--distributions", "inputs.yaml", "--runs", "old.csv"]
    summary = json.loads(invoke(*words, "--budget", 12, "--store", "s", "--json").stdout)
    assert (summary["n_queries"], summary["n_failed"], summary["output_names"]) == (12, 1, ["bend"])
    load, length = stats.lognorm(0.5, scale=100), stats.uniform(1, 1)
    whole = load.moment(2) * length.moment(2) - (load.mean() * length.mean()) ** 2
    assert summary["sensitivity"]["first"][0] == pytest.approx(
        load.var() * 1.5**2 / whole, abs=0.02
    )
    assert ridgedask.load("s").runs[0][0].tolist() == [100, 1.5]
    with pytest.raises(StoreError, match="distributions"):
        ridgedask.approximate("beam.py:f", 2, 12, distributions=[load, stats.norm()], store="s")


@pytest.mark.slow
def test_each_output_stands_alone(tmp_path):
    def all_three(x):
        jitter = np.sin(1e9 * x[:, 0])
        return np.column_stack([1e5 * jitter, smooth(x), 1 + 2e-16 * jitter])

    names, x = ["noise", "lift", "start"], np.random.default_rng(0).random((50, 2))
    ridgedask.approximate(all_three, 2, 20, (0, 1), output_names=names, store=tmp_path)
    result, alone = ridgedask.load(tmp_path), ridgedask.approximate(smooth, 2, 20, (0, 1))
    together = np.array(result.predict(x, return_std=True))
    np.testing.assert_allclose(together[..., 1], alone.predict(x, return_std=True), rtol=1e-3)
    assert result.r2_by_output[0] < 0.3
    assert result.r2_by_output[1:] == pytest.approx([alone.r2, 1])
    page = text_of(tmp_path)
    places = [page.index(words) for words in ("lift (held-out", "Main effects", "Distribution")]
    assert places == sorted(places)


def test_a_series_has_a_few_parts_and_no_stranger_joins_them():
    rng = np.random.default_rng(0)
    x = rng.random((100, 2))
    series = np.exp(-np.outer(x @ [1, 2], np.linspace(0, 1, 300)))
    parts = parts_of(x, np.column_stack([series, smooth(x), rng.random((100, 20))]))
    assert [0] in parts
    assert [300] in parts
    assert len(parts) < 20
    assert not any(min(part) < 300 < max(part) for part in parts)


def test_predict_warns_among_failed_runs_alone():
    def f(x):
        return np.where(x[:, 0] < 0.25, np.nan, x[:, 0] + x[:, 1])

    result = ridgedask.approximate(f, 2, 30, (0, 1))
    assert result.predict([[0.6, 0.5]]) == pytest.approx(1.1)
    with pytest.warns(UserWarning, match="1 of 2 points lie where most runs failed"):
        result.predict([[0.6, 0.5], [0.02, 0.5]])
    assert 0.1 < result.unseen_share < 0.2


def test_a_chosen_logarithm_takes_zero():
    x = np.random.default_rng(0).random((20, 2))
    result = ridgedask.fit(x, x[:, 0] ** 3 * np.sqrt(x[:, 1]), surrogate=True)
    assert result.transforms["inputs"] == ["log", "log"]
    with pytest.warns(UserWarning, match="outside the data"):
        assert result.predict([[0, 0.5]]) == pytest.approx(0, abs=1e-4)


@pytest.mark.slow
def test_one_outlier_sends_nothing_far_beyond_the_runs():
    x, fresh = np.split(np.random.default_rng(0).random((2060, 2)), [60])
    (y := smooth(x))[0] = 100
    mean, std = ridgedask.fit(x, y, surrogate=True).predict(fresh * 0.9 + 0.05, return_std=True)
    assert -20 < mean.min() < mean.max() < 200
    assert std.max() < 200


@pytest.mark.slow
def test_intervals_follow_uneven_noise():
    rng = np.random.default_rng(0)
    x = rng.random((200, 2))
    result = ridgedask.fit(x, smooth(x) + 0.2 * x[:, 0] * rng.standard_normal(200), surrogate=True)
    std = result.predict([[0.15, 0.5], [0.85, 0.5]], return_std=True)[1]
    assert std == pytest.approx([0.03, 0.17], rel=0.5)


def test_names_decide_and_not_their_order():
    inputs = {"a": stats.norm(), "b": stats.norm(), "c": stats.uniform()}
    frame = pd.DataFrame(np.arange(10.0).reshape(2, 5), columns=[*"abc", "p", "T"])
    options = {"bounds": None, "distributions": inputs, "output_names": ["T", "p"]}
    options |= {"correlation": [[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]], "runs": (frame, frame)}
    study = Study.checked(3, 10, 0, ["c", "a", "b"], **options)
    assert study.design.correlation == [[1, 0, 0], [0, 1, 0.9], [0, 0.9, 1]]
    assert [table[0].tolist() for table in study.runs] == [[2, 0, 1], [4, 3]]


@pytest.mark.slow
def test_runs_that_are_given_twice_or_in_a_corner_flatter_no_score(tmp_path):
    first = ridgedask.approximate(smooth, 2, 12, (0, 1), store=tmp_path)
    again = ridgedask.approximate(smooth, 2, 12, (0, 1), runs=first.runs, store=tmp_path)
    assert (len(again.runs[0]), again.n_queries) == (12, 12)
    x = np.vstack([0.2 * np.random.default_rng(0).random((80, 2)), first.runs[0]])
    assert np.average(x[:, 0], weights=replace(SQUARE, alone=False).weights(x)) > 0.4
