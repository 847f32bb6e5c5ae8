"""The recovered model with several outputs, arcs and gates."""

from dataclasses import replace

import numpy as np
import pytest
from block_support import exact_model, random_block
from numpy.testing import assert_allclose
from ridgedask._model.profile import Arc, evaluate, support
from ridgedask._model.ridge_sum import RidgeSum
from scipy.interpolate import make_interp_spline
from scipy.special import erf

from ridgedask._model.activations import ACTIVATIONS
from ridgedask._store.records import read_record, write_record

X = np.random.default_rng(1).standard_normal((50, 12)) / 2
FORMULAS = {
    "relu": lambda t: (t + abs(t)) / 2,
    "gelu": lambda t: t * (1 + erf(t / 2**0.5)) / 2,
    "gelu_tanh": lambda t: t * (1 + np.tanh((2 / np.pi) ** 0.5 * (t + 0.044715 * t**3))) / 2,
    "silu": lambda t: t / (1 + np.exp(-t)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activations_follow_their_formulas_in_both_precisions(name):
    t, formula = np.linspace(-30, 30, 600), FORMULAS[name]
    slopes = (formula(t + 1e-5) - formula(t - 1e-5)) / 2e-5
    for curve, expected in zip(ACTIVATIONS[name], (formula(t), slopes), strict=True):
        assert_allclose(curve(t), expected, atol=1e-8)
        narrow = curve(t.astype(np.float32))
        assert narrow.dtype == np.float32
        assert_allclose(narrow, expected, atol=1e-5)
    assert_allclose(ACTIVATIONS[name](t), formula(t), rtol=0, atol=1e-14)


def test_an_arc_is_exact_beyond_its_support():
    arc, t = Arc("tanh", 2.0, -3.0, 0.5, -0.1, 0.2), np.linspace(-2, 2, 9)
    assert support(arc) == (-0.1, 0.2)
    assert_allclose(evaluate(arc, t), 2 * np.tanh(0.5 - 3 * t))
    assert_allclose(arc(0.3, nu=1), -6 / np.cosh(0.4) ** 2)


@pytest.mark.parametrize("splines", [False, True])
@pytest.mark.parametrize("gated", [False, True])
def test_a_model_keeps_its_values_when_rescaled_reordered_and_stored(gated, splines, tmp_path):
    block = random_block("silu", p=5, skip=1.0, gated=gated)
    model, t = exact_model(block)[0], np.linspace(-4, 4, 400)
    if splines:
        model = replace(
            model, profiles=tuple(make_interp_spline(t, g(t), 5) for g in model.profiles)
        )
    assert_allclose(model.predict(X), block(X), atol=1e-10)
    center, scale = X[0], np.geomspace(0.1, 10, 12)
    write_record(tmp_path / "model", model.unscaled(center, scale).canonical()[0].to_fields())
    stored = RidgeSum.from_fields(read_record(tmp_path / "model"))
    assert_allclose(stored.predict(center + scale * X), block(X), atol=1e-10)
    assert stored.activation == (None if splines else "silu")
    for rows in [stored.directions, stored.outer] + gated * [stored.multipliers]:
        assert_allclose(np.linalg.norm(rows, axis=1), 1)
        assert np.all(rows.max(axis=1) > -0.999 * rows.min(axis=1))


def test_an_affine_model_has_several_outputs_and_no_ridges(tmp_path):
    model = RidgeSum.affine(X[:3], np.arange(3.0)).unscaled(np.zeros(12), np.ones(12))
    write_record(tmp_path / "model", model.canonical()[0].to_fields())
    stored = RidgeSum.from_fields(read_record(tmp_path / "model"))
    assert stored.outer.shape == (0, 3)
    assert_allclose(stored.predict(X), X @ X[:3].T + np.arange(3))
