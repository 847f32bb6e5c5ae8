"""The choice of batches, on functions of arrays."""

import numpy as np
import pytest

from ridgedask._errors import TargetError
from ridgedask._targets.batching import choose_batching

RNG = np.random.default_rng(1)
UP, DOWN, X = RNG.normal(size=(6, 40)) / 2, RNG.normal(size=(40, 3)), RNG.normal(size=(11, 6))


def net(x):
    return np.tanh(x @ UP) @ DOWN


def with_sequence(x):
    _batch, _length, _dim = x.shape
    return net(x + x.mean(axis=1, keepdims=True)) - net(2 * x) + net(x)


def rounded(values, bits):
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 2**bits), exponent - bits)


@pytest.mark.parametrize(
    ("model", "points_in_a_run"),
    [
        (net, 1000),
        (with_sequence, 1000),
        (lambda x: net(x.reshape(12, 6)), 12),
        (lambda x: net(x + np.zeros((4, 6))), 4),
        (lambda x: net(x.reshape(2, 9, 6)).reshape(*x.shape[:-1], 3), 18),
        (lambda x: net(x) + 1e-9 * (x - x.mean(axis=0))[:, :3], 1),
        (lambda x: net(x) + 1e-3 * np.arange(len(x))[:, None], 1),
        (lambda x: net(x) / len(x), 1),
        (lambda x: net(np.cumsum(x, axis=0)), 1),
        (lambda x: net(x)[0], 1),
    ],
)
def test_a_point_gets_its_own_values_in_as_few_runs_as_can_be(model, points_in_a_run):
    batching = choose_batching(model, 6)
    assert batching.run_size(1000) == points_in_a_run
    np.testing.assert_allclose(batching.values(model, X), net(X), atol=1e-12)


@pytest.mark.parametrize("bits", [8, 11], ids=["bfloat16", "float16"])
def test_rounding_that_depends_on_the_batch_is_no_mixing_and_hides_none(bits):
    def model(x):
        total, hidden = 0, rounded(np.tanh(rounded(x, bits) @ UP), bits)
        for i in np.roll(range(40), len(x)):
            total = rounded(total + hidden[:, [i]] * DOWN[i], bits)
        return total

    assert (model(X)[:1] != model(X[:1])).any()
    assert choose_batching(model, 6).run_size(1000) == 1000
    faint = 2.0**-bits
    assert choose_batching(lambda x: model(x + faint * np.tanh(x).mean()), 6).run_size(1000) == 1


def test_noise_is_no_mixing():
    rng = np.random.default_rng(0)
    batching = choose_batching(lambda x: net(x) + rng.normal(size=(len(x), 3)), 6)
    assert batching.run_size(1000) == 1000


def test_a_model_that_takes_no_batch_gives_its_own_error():
    with pytest.raises(TargetError, match=r"shape \(1, 5\): matmul"):
        choose_batching(net, 5)
