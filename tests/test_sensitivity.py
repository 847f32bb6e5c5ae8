"""Sobol indices against closed forms, and reports that show what the inputs do."""

import html
import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ridgedask
from ridgedask._errors import UsageError
from tests.cli_support import invoke


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def inside(values, intervals):
    return ((intervals[..., 0] <= values) & (values <= intervals[..., 1])).all()


def text_of(store):
    page = invoke("report", store, "-o", "-").stdout
    return " ".join(
        html.unescape(re.sub("<style.*</style>|<[^>]+>", " ", page, flags=re.S)).split()
    )


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "error"), [(200, 0.02), (30, 1)])
def test_ishigami(budget, error):
    alone, joint = np.array([(1 + np.pi**4 / 50) ** 2 / 2, 49 / 8, 0]), 0.08 * np.pi**8 / 225
    first, total = np.array([alone, alone + joint * np.array([1, 0, 1])]) / (alone.sum() + joint)
    found = ridgedask.approximate(ishigami, 3, budget, (-np.pi, np.pi)).sensitivity()
    assert np.abs([found.first - first, found.total - total]).max() < error
    assert inside(first, found.first_interval)
    assert inside(total, found.total_interval)


def test_a_ball_needs_bounds_or_a_table():
    result = ridgedask.identify(lambda x: np.sin(x[:, 0] + x[:, 1]), 3, radius=2)
    with pytest.raises(UsageError, match="Give bounds"):
        result.sensitivity()
    assert result.sensitivity(bounds=(-0.1, 0.1)).total == pytest.approx([0.5, 0.5, 0], abs=0.01)
    x = np.random.default_rng(0).standard_normal((5000, 3)) * [0.02, 0.01, 0.1]
    assert result.sensitivity(x).first == pytest.approx([0.8, 0.2, 0], abs=0.03)


CORRELATION = np.array([[1, 0.6, 0], [0.6, 1, -0.4], [0, -0.4, 1]])


def linear_indices(weights, correlation):
    """First, total and Shapley, of a linear function of standard normal inputs."""

    def explained(known):
        rows = correlation[list(known)] @ weights
        return rows @ np.linalg.solve(correlation[np.ix_(known, known)], rows) if known else 0

    every = list(range(len(weights)))
    whole, orders = explained(every), list(itertools.permutations(every))
    first = [explained([i]) for i in every]
    total = [whole - explained(every[:i] + every[i + 1 :]) for i in every]
    shapley = [
        np.mean([explained(o[: o.index(i) + 1]) - explained(o[: o.index(i)]) for o in orders])
        for i in every
    ]
    return np.array([first, total, shapley]) / whole


def all_inside(truth, found):
    return inside(
        truth, np.array([found.first_interval, found.total_interval, found.shapley_interval])
    )


@pytest.mark.parametrize("dim", [3, 6])
def test_correlated_distributions_have_the_indices_of_the_closed_form(dim):
    weights, correlation = np.arange(1.0, dim + 1)[::-1], np.eye(dim)
    correlation[:3, :3] = CORRELATION
    inputs = {"distributions": [stats.norm(1, 2)] * dim, "correlation": correlation}
    result = ridgedask.approximate(lambda x: x @ weights, dim, 20, **inputs)
    found, truth = result.sensitivity(), linear_indices(weights, correlation)
    np.testing.assert_allclose([found.first, found.total, found.shapley], truth, atol=0.02)
    assert all_inside(truth, found)
    assert found.shapley.sum() == pytest.approx(1)
    plain = weights**2 / (weights @ weights)
    assert result.sensitivity(independent=True).total == pytest.approx(plain, abs=0.01)
    grouped = result.sensitivity(groups={"both": ["x1", 2]}, independent=True)
    assert grouped.input_names[:2] == ["both", "x0"]
    assert grouped.first[:2] == pytest.approx([plain[1] + plain[2], plain[0]], abs=0.01)
    for groups, words in (({"a": ["x9"]}, "holds 'x9'"), ({"a": [0], "b": ["x0"]}, "twice")):
        with pytest.raises(UsageError, match=words):
            result.sensitivity(groups=groups)


def test_the_intervals_hold_the_error_of_a_tables_correlation():
    truth, held = linear_indices(np.ones(3), CORRELATION), []
    for seed in range(8):
        x = np.random.default_rng(seed).multivariate_normal(np.zeros(3), CORRELATION, 100)
        found = ridgedask.fit(x, x.sum(axis=1)).sensitivity()
        held.append(all_inside(truth, found))
        assert np.abs(found.first - truth[0]).max() < 0.2
    assert sum(held) >= 7


def test_a_dependence_that_is_no_copula_is_refused(tmp_path):
    x = np.random.default_rng(0).standard_normal((200, 3))
    x[:, 2] = x[:, 0] ** 2 + x[:, 2] / 4
    result = ridgedask.fit(x, x @ [1, 2, 3], store=tmp_path)
    with pytest.raises(UsageError, match=r"x0 and x2 depend.*independent=True"):
        result.sensitivity()
    assert result.sensitivity(independent=True).total.argmax() == 2
    assert "a Gaussian copula does not describe" in (page := text_of(tmp_path))
    assert "First order" not in page


def test_the_shell_and_the_page_agree_whatever_the_units(tmp_path):
    u = np.random.default_rng(0).uniform(-1, 1, (300, 4))
    y = np.tanh(2 * u[:, 0] + 2 * u[:, 1]) + np.sin(3 * u[:, 2]) + 0.5 * u[:, 3]
    frame = pd.DataFrame(u * [1e-3, 1e3, 1, 50], columns=["gap", "load", "angle", "heat"])
    frame.assign(wear=y).to_csv(data := tmp_path / "data.csv", index=False)
    store = tmp_path / "run.zarr"
    shell = invoke("fit", data, "--output", "wear", "--store", store).stdout
    assert re.search(r"ridge 1 +ridge 2\ngap +0\.70\d +0\.000\nload +0\.70\d", shell)
    assert "Sobol indices" in shell
    page = text_of(store)
    assert re.search(r" 1 \+0\.7\d (gap|load) \+0\.7\d (gap|load) ", page)
    assert " 2 +1.00 angle " in page
    assert "A model of wear" in page
    assert "Rows 300" in page
    assert re.search(r"Change in wear heat (0\.99|1\.00)", page)
    titles = [axes.get_title("right") for axes in ridgedask.load(store).plot("profiles").axes]
    assert titles == ["ridge 1", "ridge 2"]

    frame[:2].assign(heat=500).to_csv(data, index=False)
    assert "heat is 500" in invoke("predict", store, data).stderr


def test_no_error_of_a_direction_is_shown_beside_a_verdict_that_denies_it(tmp_path):
    x = np.random.default_rng(0).standard_normal((400, 3))
    result = ridgedask.fit(x, np.tanh(3 * x[:, 0]) + 0.05 * x[:, 1] * x[:, 2], 1, store=tmp_path)
    assert not result.verified
    assert "Error estimate</dt>" not in invoke("report", tmp_path, "-o", "-").stdout


def test_a_category_is_one_input(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.uniform(-1, 1, 90), "metal": ["tin", "lead", "zinc"] * 30})
    y = frame["size"] + frame.metal.map({"tin": 1, "lead": 0, "zinc": -1})
    frame.assign(y=y).to_csv(data := tmp_path / "data.csv", index=False)
    store = tmp_path / "run.zarr"
    words = ["fit", data, "--output", "y", "--inputs", "size,metal", "--store", store, "--json"]
    found = json.loads(invoke(*words).stdout)["sensitivity"]
    assert found["input_names"] == ["size", "metal"]
    assert found["total"][1] == pytest.approx(2 / 3 / (2 / 3 + frame["size"].var()), abs=0.02)
    assert ridgedask.load(store).predict(frame) == pytest.approx(y, abs=1e-9)
    printed = invoke("predict", store, data).stdout.split()[1:]
    assert list(map(float, printed)) == pytest.approx(y, abs=1e-9)
    frame.replace("tin", "gold").to_csv(data, index=False)
    assert "the value 'gold'" in invoke("predict", store, data).stderr


def test_a_short_table_shows_the_inputs_distributions_only_roughly():
    held = []
    for seed in range(8):
        x = np.random.default_rng(seed).uniform(-1, 1, (12, 3))
        lower, upper = ridgedask.fit(x, x @ [1, 2, 3]).sensitivity().total_interval.T
        held += [*(lower < (true := np.array([1, 4, 9]) / 14)) & (true < upper)]
    assert np.mean(held) >= 0.9


def test_a_small_output_of_noise_does_not_hide_behind_a_large_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (14, 3))
    y = np.column_stack([1e6 * x @ [1, 2, 3], rng.standard_normal(14)])
    widths = np.diff(ridgedask.fit(x, y).sensitivity(bounds=(-0.5, 0.5)).total_interval)[..., 0]
    assert widths[:, 0].max() < 0.02
    assert widths[:, 1].min() > 0.9
