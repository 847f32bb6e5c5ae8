"""`fit` on planted ridges: accuracy, kinds of arrays, the store, and bad input."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

import ridgedask
from ridgedask._cluster.connect import connect
from ridgedask._errors import StoreError, UsageError
from ridgedask._methods.fit import ridge_count
from ridgedask._sampling import rows
from tests.fit_support import planted


def worst(result, directions):
    return ridgedask.direction_errors(result.directions, directions).max()


def test_three_ridges_are_counted_found_and_verified():
    x, y, directions = planted(1300, 5, 3)
    result = ridgedask.fit(x[:800], y[:800])
    assert len(result.directions) == 3
    assert result.verified, result.reason
    assert worst(result, directions) <= 0.02
    assert 1 / 3 < result.error_estimates.max() / worst(result, directions) < 3
    assert result.noise == pytest.approx(0.01, rel=0.1)
    misfit = result.predict(x[800:]) - y[800:]
    assert np.std(misfit) < 0.012
    assert 1 - result.r2 == pytest.approx(np.mean(misfit**2) / y.var(), rel=0.3)


def test_units_names_constants_and_a_linear_term():
    z, y, directions = planted(300, 3, 1)
    scale, center = np.array([1e-6, 1, 1e6]), np.array([1e-3, -40, 1e9])
    frame = pd.DataFrame(center + scale * z, columns=["gap", "heat", "load"]).assign(fixed=0.1)
    y = 1e-9 * (y + 30 * z[:, 0])
    result = ridgedask.fit(frame, y)
    assert result.verified, result.reason
    assert result.input_names == ["gap", "heat", "load", "fixed"]
    assert "Constant inputs get weight 0: fixed" in result.reason
    assert result.directions[0, 3] == result.linear[3] == 0
    assert ridgedask.direction_errors(result.directions[:, :3] * scale, directions) < 0.02
    assert np.std(result.predict(frame.iloc[:, ::-1]) - y) < 0.011e-9


def test_a_profile_carries_its_own_slope():
    x = np.linspace(-2, 2, 80)[:, None]
    result = ridgedask.fit(x, 3 + np.tanh(x[:, 0]))
    assert result.verified, result.reason
    assert result.offset == pytest.approx(3, abs=1e-3)
    assert result.profile(0, [-1, 1.5]) == pytest.approx(np.tanh([-1, 1.5]), abs=1e-3)


@pytest.mark.slow
def test_every_kind_of_array_and_a_cluster_give_one_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_ENTRIES", 1)  # 2,048 rows a block
    x, y, directions = planted(20_000, 3, 1, noise=0.1)
    options = {"n_ridges": 1, "search_rows": 200}
    reference = ridgedask.fit(x, y, **options)
    assert worst(reference, directions) < 0.006  # 200 rows alone give about 0.03
    assert reference.error_estimates[0] < 0.01

    stored = zarr.create_array(tmp_path / "x", data=x, chunks=(7000, 2))
    lazy = da.from_array(y[:, None], chunks=(900, 1))
    with connect(workers=1) as client:
        other = ridgedask.fit(stored, lazy, client=client, **options)
    np.testing.assert_allclose(other.predict(x), reference.predict(x), atol=1e-9)


def test_the_plain_estimate_is_kept_and_judged():
    x, y, directions = planted(60_000, 4, 2)
    result = ridgedask.fit(x, y, 2, density="gaussian", polish=False, search_rows=300)
    assert 1e-3 < worst(result, directions) < 0.1
    assert result.error_estimates.max() == pytest.approx(worst(result, directions), rel=0.3)
    assert np.std(result.predict(x) - y) < 0.1 * np.std(y)
    assert {"gradients", "hessians", "pca", "whitening", "search"} < result.stages.keys()


def test_a_store_resumes_and_refuses_other_data(tmp_path, monkeypatch):
    x, y, _ = planted(150, 3, 1)
    store = tmp_path / "run.zarr"
    broken = x.copy()
    broken[17, 2] = np.nan
    with pytest.raises(UsageError, match="'x2' is nan in row 17"):
        ridgedask.fit(broken, y, store=store)
    first = ridgedask.fit(x, y, store=store)

    monkeypatch.setattr(ridge_count, "grow", None)  # a resumed run has no need of it
    np.testing.assert_array_equal(ridgedask.fit(x, y, store=store).predict(x), first.predict(x))
    y[-1] = np.nextafter(y[-1], 9)
    with pytest.raises(StoreError, match="other data"):
        ridgedask.fit(x, y, store=store)
    with pytest.raises(StoreError, match="seed was 0"):
        ridgedask.fit(x, y, store=store, seed=1)
    np.testing.assert_array_equal(ridgedask.load(store).predict(x), first.predict(x))


def test_a_supplied_density_with_a_sharp_edge():
    x = np.random.default_rng(0).uniform(-2, 2, (30_000, 3))
    direction = np.array([[0.6, 0, -0.8]])

    def flat(points):
        return np.where(np.abs(points).max(axis=1) <= 2, 0, -np.inf)

    y = np.tanh(x @ direction[0] + 0.5)
    result = ridgedask.fit(x, y, 1, density=flat, polish=False, search_rows=400)
    assert worst(result, direction) < 0.05


X, Y, _ = planted(40, 3, 1)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X[:, 0], Y, {}, r"shape \(rows, inputs\)"),
        (X, Y[:-1], {}, "each of the 40 rows"),
        (X, X[:, :, None], {}, "one row of outputs"),
        (X + 1j, Y, {}, "real numbers"),
        (X.astype(str), Y, {}, "real numbers"),
        (X, np.ma.masked_array(Y, np.arange(40) == 5), {}, "y is nan in row 5"),
        (X * 1e200, Y, {}, "other units"),
        (np.ones_like(X), Y, {}, "Every input is constant"),
        (X[:4], Y[:4], {}, "Too few rows"),
        (X[:0], Y[:0], {}, "Too few rows"),
        (np.tile(X[:4], (10, 1)), Y, {}, "only 4 have different inputs"),
        (X, Y, {"n_ridges": 5}, "Too few rows.* n_ridges = 5"),
        (X, Y, {"n_ridges": 500}, "at most 4,000"),
        (X[:, :1], Y, {"n_ridges": 2}, "one direction"),
        (X, Y, {"search_rows": 3}, "search_rows of at least"),
        (X, Y, {"density": "normal"}, "density must be one of"),
        (X, Y, {"density": lambda x: 1.0}, "one log density for each"),
        (X, Y, {"density": lambda x: np.where(x[:, 0] > 0, 0, -np.inf)}, "not the density"),
        (X, Y, {"input_names": ["a", "a", "b"]}, "different names"),
    ],
)
def test_bad_input_is_named(x, y, options, message):
    with pytest.raises(UsageError, match=message):
        ridgedask.fit(x, y, **options)
