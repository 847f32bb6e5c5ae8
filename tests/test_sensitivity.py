"""Sobol indices against closed forms, and reports that show what the inputs do."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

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


def test_columns_that_depend_on_each_other_get_a_warning():
    x = np.random.default_rng(0).standard_normal((200, 3))
    x[:, 2] += x[:, 0]
    with pytest.warns(UserWarning, match="x0 and x2 have a rank correlation"):
        ridgedask.fit(x, x @ [1, 2, 3]).sensitivity()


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
