"""`active_subspace` against NumPy's dense eigenvalues and known spectra."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import ridgedask
from ridgedask._errors import UsageError


def gradients(n, sizes, seed=0):
    return np.random.default_rng(seed).standard_normal((n, len(sizes))) * sizes


def test_eigenpairs_scores_and_names():
    table = gradients(400, [1, 0.1, 9, 8]) @ np.linalg.qr(gradients(4, np.ones(4), 1))[0]
    found = ridgedask.active_subspace(pd.DataFrame(table, columns=list("abcd")), 2)
    values, vectors = np.linalg.eigh(table.T @ table / 400)
    np.testing.assert_allclose(found.eigenvalues, values[::-1])
    assert ridgedask.direction_errors(found.basis, vectors.T[-2:]).max() < 1e-10
    np.testing.assert_allclose(found.activity_scores, vectors[:, -2:] ** 2 @ values[-2:])
    lower, upper = found.activity_intervals.T
    assert ((lower < found.activity_scores) & (found.activity_scores < upper)).all()
    assert found.input_names == list("abcd")


def test_the_rank_is_at_the_widest_gap_even_below_the_reach_of_a_gram_matrix():
    turn = np.linalg.qr(gradients(5, np.ones(5), 1))[0]
    found = ridgedask.active_subspace(gradients(50, [1, 1e-5, 1e-9, 0, 0]) @ turn, n_resamples=2)
    assert found.basis.shape == (3, 5)
    assert found.eigenvalues[2] == pytest.approx(1e-18, rel=0.6, abs=0)


def test_fewer_rows_than_inputs():
    found = ridgedask.active_subspace(gradients(4, np.ones(30)), n_resamples=5)
    assert found.eigenvalue_intervals.shape == (30, 2)
    assert np.count_nonzero(found.eigenvalues) == len(found.basis) == 4
    assert found.subspace_error == 1
    lower, upper = found.eigenvalue_intervals.T
    assert ((lower < 1) & (upper > 1)).all()


@pytest.mark.parametrize(("n", "rank"), [(5, 1), (15, 2), (15, None), (40, 3)])
@pytest.mark.parametrize("sizes", [0.7 ** np.arange(25), np.r_[6, 4, 3, np.ones(37)]])
def test_few_rows_claim_no_more_than_they_show(n, rank, sizes):
    held = []
    for seed in range(10):
        found = ridgedask.active_subspace(gradients(n, sizes, seed), rank, n_resamples=40)
        k, values = len(found.basis), sizes**2
        scores = values * (np.arange(len(sizes)) < k)
        intervals = (found.eigenvalue_intervals, values), (found.activity_intervals, scores)
        shares = [np.mean((ends[:, 0] <= true) & (true <= ends[:, 1])) for ends, true in intervals]
        held.append([*shares, found.subspace_error + 1e-9 >= np.linalg.norm(found.basis[:, k:], 2)])
    assert (np.mean(held, axis=0) >= 0.9).all()


def test_few_rows_do_show_a_subspace_that_holds_them_exactly():
    found = ridgedask.active_subspace(gradients(15, np.r_[2, 1, np.zeros(48)]))
    assert (len(found.basis), found.subspace_error) == (2, pytest.approx(0, abs=1e-7))
    assert found.eigenvalue_intervals[2:].max() < 1e-12


@pytest.mark.parametrize("n", [500, 400_000])
def test_intervals_have_the_width_of_the_sampling_error(n):
    found = ridgedask.active_subspace(da.from_array(gradients(n, [3, 1, 0.5]), (n // 7, 2)))
    # An eigenvalue of Gaussian rows has deviation λ√(2/n), and an angle √(λ₁λ₂/n) / (λ₁ − λ₂).
    widths = np.ptp(found.eigenvalue_intervals, axis=1)
    assert widths == pytest.approx(3.92 * np.array([9, 1, 0.25]) * np.sqrt(2 / n), rel=0.3)
    assert found.subspace_error == pytest.approx(2.1 * 3 / 8 / np.sqrt(n), rel=0.3)


@pytest.mark.parametrize(
    ("table", "rank", "message"),
    [
        (np.ones(5), None, "shape"),
        (np.zeros((5, 2)), None, "zero"),
        (np.ones((5, 2)), 3, "rank 3"),
        ([[1, 2], [3, np.inf]], None, r"gradients\[1, 1\] is inf"),
    ],
)
def test_bad_input_is_named(table, rank, message):
    with pytest.raises(UsageError, match=message):
        ridgedask.active_subspace(table, rank)
