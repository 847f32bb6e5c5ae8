"""A good fit is not verified unless its directions are identified, and the verdict says why."""

import numpy as np
import pytest

import ridgedask
from tests.fit_support import planted

RNG = np.random.default_rng(0)
X, NOISE = RNG.standard_normal((300, 3)), RNG.standard_normal(300)
A, B, C = X.T
CASES = {
    "constant": (X, np.full(300, 0.1), None, "y is constant"),
    "linear": (X, A - 2 * B, 1, "linear function"),
    "noisy line": (X, A + 0.01 * NOISE, 1, "stands clear of the noise"),
    "noise": (X, NOISE, None, "may be random"),
    "parabolas": (X, A**2 + 2 * B**2 + 0.02 * NOISE, 2, "parabolas"),
    "product": (X, A**2 * B + 0.02 * NOISE, 2, "imitate a product"),
    "too few ridges": (X, np.tanh(2 * A) + 0.3 * np.sin(2 * B) + 0.01 * NOISE, 1, "Too few ridges"),
    "no ridges": (X[:, :2], np.exp(-(A**2) - B**2), 2, "Too few ridges|still depend"),
    "loud noise": (X, np.tanh(A) + 0.2 * NOISE, 1, "not stable|stands clear"),
    "collinear": (np.c_[A, B, A + B], np.tanh(A - B), 1, "linear combinations"),
    "few rows": (X[:12], np.tanh(A[:12]), None, "Too few rows"),
    "corners": (np.sign(X), np.sign(A) * np.sign(B), 2, "not unique|stands clear"),
}


@pytest.mark.parametrize("case", CASES)
def test_not_verified(case):
    x, y, n_ridges, cause = CASES[case]
    result = ridgedask.fit(x, y, n_ridges)
    assert not result.verified
    assert any(words in result.reason for words in cause.split("|")), result.reason
    assert np.isfinite(result.predict(x)).all()


def test_noise_has_no_held_out_r2_even_if_rows_are_repeated():
    result = ridgedask.fit(np.tile(X[:40], (8, 1)), np.tile(NOISE[:40], 8), 1)
    assert result.r2 < 0.1
    assert not result.verified


def test_a_single_parabola_is_identified():
    result = ridgedask.fit(X, (A + B) ** 2 + 0.05 * NOISE)
    assert result.verified, result.reason
    assert ridgedask.direction_errors(result.directions, [[1, 1, 0]]) < 0.01


def test_a_plane_through_any_rows_is_not_called_a_perfect_fit():
    x = np.random.default_rng(0).standard_normal((7, 6))
    result = ridgedask.fit(x, np.tanh(x[:, 0]))
    assert result.r2 == pytest.approx(0)
    assert "cannot test even a linear model" in result.reason


def test_few_rows_do_not_understate_a_directions_error():
    ratios = []
    for seed in range(8):
        x, y, directions = planted(25, 4, 1, seed=seed)
        result = ridgedask.fit(x, y, 1)
        errors = ridgedask.direction_errors(result.directions, directions)
        ratios += [*errors / result.error_estimates]
    assert np.median(ratios) < 1
    assert max(ratios) < 3
