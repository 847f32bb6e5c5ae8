"""The studies of `fit`, at their quick sizes."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from workflows import fit_targets, passive_rate, simulators, sobol_runs
from workflows._simulators import LeanProcess


def run(main, out, name, *options):
    result = CliRunner().invoke(main, ["--quick", "--out", out, *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return pd.read_csv(out / f"{name}-quick.csv")


@pytest.mark.slow
def test_weak_derivatives_converge_as_the_root_of_the_samples(tmp_path):
    table = run(passive_rate.main, tmp_path, "passive_rate")
    for space in ("active_subspace", "matrix_space"):
        assert -0.7 < np.polyfit(np.log(table.n), np.log(table[space]), 1)[0] < -0.3
    assert table.polished.max() < table.plain.max() / 10
    assert (tmp_path / "passive_rate-quick.png").exists()


@pytest.mark.slow
def test_fit_is_closer_than_projection_pursuit(tmp_path):
    (row,) = run(fit_targets.main, tmp_path, "fit_planted", "--only", "planted").itertuples()
    assert row.fit <= 0.02
    assert row.fit < row.projection_pursuit


@pytest.mark.slow
def test_a_surrogate_beats_the_plain_process_on_a_circuit(tmp_path):
    error = run(simulators.main, tmp_path, "simulators").set_index("model").error
    assert max(error.approximate, error.failing) < min(error.matern, error["log-matern"]) < 0.1


@pytest.mark.slow
def test_sobol_indices_take_fewer_runs_than_by_sampling(tmp_path):
    ((_, error, runs),) = run(sobol_runs.main, tmp_path, "sobol_runs").to_numpy()
    assert error < 0.02
    assert runs > 200


def test_the_lean_baseline_has_the_likelihood_of_scikit_learn():
    x, kernel = np.random.default_rng(0).random((20, 3)), Matern(np.ones(3), nu=2.5)
    theirs = GaussianProcessRegressor(ConstantKernel() * kernel + WhiteKernel(), optimizer=None)
    theirs, ours = theirs.fit(x, np.sin(x.sum(axis=1))), LeanProcess()
    vars(ours).update(vars(theirs))
    theta = np.random.default_rng(0).normal(size=len(theirs.kernel_.theta))
    got, wanted = (np.hstack(p.log_marginal_likelihood(theta, True)) for p in (ours, theirs))
    np.testing.assert_allclose(got, wanted, rtol=1e-8)
