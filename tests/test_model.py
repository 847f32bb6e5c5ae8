"""The recovered model with several outputs, arcs and gates."""

import numpy as np
import pytest
from block_support import exact_model, random_block, with_splines
from numpy.testing import assert_allclose
from scipy.special import erf

from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer
from ridgedask._store.records import read_record, write_record

X = np.random.default_rng(1).standard_normal((50, 12)) / 2
FORMULAS = {
    "relu": lambda t: (t + abs(t)) / 2,
    "gelu": lambda t: t * (1 + erf(t / 2**0.5)) / 2,
    "gelu_tanh": lambda t: t * (1 + np.tanh((2 / np.pi) ** 0.5 * (t + 0.044715 * t**3))) / 2,
    "silu": lambda t: t / (1 + np.exp(-t)),
    "quick_gelu": lambda t: t / (1 + np.exp(-1.702 * t)),
    "elu": lambda t: np.where(t > 0, t, np.exp(t) - 1),
    "hardswish": lambda t: t * np.clip(t + 3, 0, 6) / 6,
    "relu2": lambda t: t * t * (t > 0),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activations_follow_their_formulas_in_both_precisions(name):
    t, formula = np.linspace(-30, 30, 600), FORMULAS[name]
    slopes = (formula(t + 1e-5) - formula(t - 1e-5)) / 2e-5
    for order, expected in enumerate([formula(t), slopes]):
        assert_allclose(ACTIVATIONS[name](t, order), expected, atol=1e-8)
        narrow = ACTIVATIONS[name](t.astype(np.float32), order)
        assert narrow.dtype == np.float32
        assert_allclose(narrow, expected, atol=1e-5, rtol=3e-7)
    assert_allclose(ACTIVATIONS[name](t), formula(t), rtol=0, atol=1e-14)


def test_an_activation_is_exact_beyond_its_support():
    inner, covered = np.array([[[-3.0, 0.5]]]), np.array([[-0.1, 0.8]])
    layer = Layer(inner, np.array([[2.0]]), ACTIVATIONS["tanh"], np.zeros((2, 1)), covered)
    t = np.linspace(-2, 2, 9)[:, None]
    assert_allclose(layer.supports, [[-0.1, 0.2]])
    assert_allclose(layer.profiles(t), 2 * np.tanh(0.5 - 3 * t))
    assert_allclose(layer.profiles(t, 1), -6 / np.cosh(0.5 - 3 * t) ** 2)


@pytest.mark.parametrize(("gated", "splines"), [(False, False), (True, False), (False, True)])
def test_a_model_keeps_its_values_when_rescaled_reordered_and_stored(gated, splines, tmp_path):
    block = random_block("silu", p=5, skip=1.0, gated=gated)
    model = exact_model(block)[0]
    if splines:  # which never have gates
        model = with_splines(model, lambda a, b: np.linspace(a, b, 400), 5)
    assert_allclose(model(X), block(X), atol=1e-10)
    center, scale = X[0], np.geomspace(0.1, 10, 12)
    write_record(tmp_path / "model", model.unscaled(center, scale).to_fields())
    fields = read_record(tmp_path / "model")
    stored = Layer.from_fields(fields)
    assert_allclose(stored(center + scale * X), block(X), atol=1e-10)
    assert stored.curves.name == (None if splines else "silu")
    for rows in map(fields.get, ["directions", "outer"] + gated * ["multipliers"]):
        assert_allclose(np.linalg.norm(rows, axis=1), 1)
        assert np.all(rows.max(axis=1) > -0.999 * rows.min(axis=1))


def test_an_affine_model_has_several_outputs_and_no_ridges(tmp_path):
    write_record(tmp_path / "model", Layer.flat(np.vstack([X[:3].T, np.arange(3.0)])).to_fields())
    stored = Layer.from_fields(read_record(tmp_path / "model"))
    assert stored.outer.shape == (0, 3)
    assert_allclose(stored(X), X @ X[:3].T + np.arange(3))
