"""`approximate`: its budget, its inputs, its store, and the surrogate that it returns."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import ridgedask
from ridgedask._errors import StoreError, UsageError
from tests.cli_support import Project, invoke
from tests.support import Spy

BOUNDS = np.array([[0.05, 100, 1], [0.15, 5000, 2]])
X = np.random.default_rng(0).uniform(*BOUNDS, (500, 3))


def law(x):
    """Nearly a power law, whose inputs have very different ranges."""
    return x[:, 0] ** 2 * x[:, 1] ** 0.3 / (1 + x[:, 2])


def r2(result, f, x):
    return 1 - np.mean((result.predict(x) - f(x)) ** 2) / f(x).var()


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    f, store = Spy(law), tmp_path_factory.mktemp("approximate") / "run.zarr"
    names = ["radius", "=head", "length"]
    return ridgedask.approximate(f, 3, 50, BOUNDS, input_names=names, store=store), f, store


def test_it_spends_its_budget_in_the_box_and_keeps_the_runs(done):
    result, f, _ = done
    x, y = result.runs
    assert f.count == result.n_queries == len(np.unique(x, axis=0)) == 50
    assert ((BOUNDS[0] <= x) & (x <= BOUNDS[1])).all()
    np.testing.assert_allclose(y, law(x), rtol=1e-14)


def test_a_physical_law_gets_logarithms_and_intervals(done):
    result = done[0]
    assert result.transforms == {"inputs": ["log"] * 3, "outputs": ["log"]}
    mean, std = result.predict(X, return_std=True)
    assert np.abs(mean / law(X) - 1).max() < 1e-4
    assert np.mean(np.abs(mean - law(X)) < 1.96 * std) > 0.8
    assert (std < 1e-3 * mean).all()
    assert "Predictions:" in result.reason
    assert "Directions:" in result.reason


def test_it_warns_outside_its_data_even_where_it_took_a_logarithm(done):
    with pytest.warns(UserWarning, match="1 of 1 points lie outside.*length is 3"):
        done[0].predict([[0.1, 200, 3]])
    with pytest.warns(UserWarning, match="radius is -1"):
        done[0].predict([[-1, 200, 1]])


def test_the_store_gives_the_same_model_and_a_table(done):
    result, _, store = done
    assert np.array_equal(ridgedask.load(store).predict(X, True), result.predict(X, True))
    table = pd.read_csv(io.StringIO(invoke("runs", store).stdout), dtype=object)
    assert list(table) == ["radius", "'=head", "length", "y", "status"]
    assert np.array_equal(table.iloc[:, :4].map(float), np.column_stack(result.runs))
    with pytest.raises(StoreError, match=r"\(upper bounds\[2\] was 2.0, now 2.5\)"):
        ridgedask.approximate(law, 3, 50, BOUNDS + np.outer([0, 1], [0, 0, 0.5]), store=store)


def test_an_interrupted_run_and_a_larger_budget_repeat_one_run_each(tmp_path, done):
    f = Spy(law, stop_after=12)
    with pytest.raises(KeyboardInterrupt):
        ridgedask.approximate(f, 3, 30, BOUNDS, store=tmp_path, threads=1)
    assert len(invoke("runs", tmp_path).stdout.splitlines()) == 1 + 12
    f.stop_after = np.inf
    for resumes, budget in enumerate((30, 50), 1):
        result = ridgedask.approximate(f, 3, budget, BOUNDS, store=tmp_path)
        assert f.count - resumes == result.n_queries == budget
    np.testing.assert_allclose(result.predict(X), done[0].predict(X), rtol=1e-9)


def rates(x):
    u = np.log10(x)
    return np.tanh((u[:, 0] + 12) / 2 + (u[:, 1] + 3) / 3) + np.sin(u[:, 2] - 2 - (u[:, 1] + 3) / 2)


@pytest.mark.slow
def test_rates_over_decades():
    powers = np.array([[-15, -5, 1], [-9, -1, 3]])
    result = ridgedask.approximate(rates, 3, 100, 10.0**powers, log=[0, 1, "x2"])
    assert np.abs(np.median(np.log10(result.runs[0]), axis=0) - powers.mean(axis=0)).max() < 0.3
    assert r2(result, rates, 10 ** np.random.default_rng(0).uniform(*powers, (500, 3))) > 0.99


@pytest.mark.slow
def test_whole_numbers_and_a_product_of_inputs():
    def f(x):
        assert (x[:, 2] == np.round(x[:, 2])).all()
        return np.sin(2 * x[:, 0] * x[:, 1]) + np.exp(x[:, 1] - x[:, 2] / 5)

    result = ridgedask.approximate(f, 3, 100, ([-1, -1, 1], [1, 1, 5]), integer=[2])
    assert np.unique(result.runs[0][:, 2], return_counts=True)[1] == pytest.approx([20] * 5, abs=3)
    x = np.random.default_rng(0).uniform([-1, -1, 1], [1, 1, 5], (500, 3))
    assert r2(result, f, np.c_[x[:, :2], x[:, 2].round()]) > 0.99
    assert not result.verified


@pytest.mark.parametrize(
    ("f", "dim", "budget"),
    [
        (lambda x: 0 * x[:, 0] + 3, 2, 12),
        (lambda x: x @ [1.0, -2.0], 2, 12),
        (lambda x: np.sin(x[:, 0]), 1, 12),
        (lambda x: 0.01 * x[:, 0] + 3, 10, 5),
    ],
)
def test_there_is_always_a_model(f, dim, budget):
    result, x = ridgedask.approximate(f, dim, budget, (0, 1)), np.full((1, dim), 0.4)
    mean, std = result.predict(x, return_std=True)
    assert mean == pytest.approx(f(x), abs=0.01)
    assert np.isfinite([*std, *result.sensitivity().total]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": None}, "Give bounds"),
        ({"budget": 2}, "budget"),
        ({"budget": 10**7}, "limit of 100,000"),
        ({"dim": 101}, "at most 100 inputs"),
        ({"log": [0]}, "x0 is log-uniform"),
        ({"log": [2]}, "from 0 to 1"),
        ({"integer": ["x1"], "bounds": (0, 2.5)}, "x1 takes whole numbers"),
    ],
)
def test_wrong_arguments_cost_no_run(options, message):
    f = Spy(law)
    with pytest.raises(UsageError, match=message):
        ridgedask.approximate(f, **{"dim": 2, "budget": 20, "bounds": (0, 1)} | options)
    assert f.count == 0


def test_the_commands(tmp_path):
    project = Project(tmp_path)
    words = ["approximate", *project.arguments(), "--budget", 30, "--bounds", 0, 1]
    summary = json.loads(invoke(*words, "--json").stdout)
    result = ridgedask.load(project.store)
    assert summary["sensitivity"]["total"] == result.sensitivity().total.tolist()
    assert project.status()["n_queries"] == project.queries() == 30

    np.savetxt(points := tmp_path / "points.csv", x := np.full((2, 6), [[0.5], [2]]))
    printed = invoke("predict", project.store, points, "--std")
    first = pd.read_csv(io.StringIO(printed.stdout)).iloc[0]
    assert [first.prediction, first["std"]] == pytest.approx(np.ravel(result.predict(x[:1], True)))
    assert "1 of 2 points lie outside" in printed.stderr

    words = ["submit", *words[1:], "--cluster", project.config(), "--dry-run"]
    assert " approximate " in invoke(*words).stdout
    refused = invoke(*words, "--method", "pencil")
    assert (refused.exit_code, "takes no --method" in refused.stderr) == (2, True)
