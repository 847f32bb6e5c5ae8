"""With few ridges and one output, no array has d² entries."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from support import Spy, worst_error
from test_workflows import run

from ridgedask import RidgeDaskError, direction_errors, identify, random_network
from ridgedask._linalg import basis
from ridgedask._linalg.basis import Basis
from ridgedask._targets import target

DIM = 3000
SQUARE = 8 * DIM**2
NET = random_network(2, DIM)
SLOPES = np.random.default_rng(0).standard_normal(DIM) / DIM**0.5


def sloped(x):
    return NET(x) + x @ SLOPES


@pytest.mark.parametrize(
    "given",
    [
        np.random.default_rng(0).standard_normal((4, 9)),
        np.eye(9)[[0, 5]],  # the first needs no reflection
        np.empty((0, 9)),
        np.random.default_rng(0).standard_normal((9, 9)),
    ],
)
def test_a_basis_is_that_of_the_whole_qr_factorisation(given, monkeypatch):
    monkeypatch.setattr(basis, "_BATCH_ENTRIES", 20)
    m, completed = len(given), Basis.completing(given)
    rest = scipy.linalg.qr(given.T)[0].T[m:] if m else np.eye(9)
    whole, x = np.vstack([given, rest]), np.random.default_rng(1).standard_normal((3, 9))
    indices = np.array([8, 0, 6, 6, 3, 7])
    np.testing.assert_allclose(completed.rows(indices), whole[indices], atol=1e-14)
    np.testing.assert_allclose(completed.map(lambda _, rows: rows.T, 0, 9), whole.T, atol=1e-14)
    np.testing.assert_allclose(completed.outside(x), x @ rest.T, atol=1e-14)
    np.testing.assert_allclose(completed.from_outside(x[:, m:]), x[:, m:] @ rest, atol=1e-14)


@pytest.fixture
def peak(monkeypatch):
    """Of NumPy's arrays. Batches are small, so that they cannot pass for a square array."""
    monkeypatch.setattr(target, "_BATCH_ENTRIES", 2**18)
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("options", [{}, {"method": "pencil", "bounds": (-0.05, 0.05)}])
@pytest.mark.slow
def test_an_oracle_run_and_its_network(options, peak):
    result = identify(sloped, DIM, gradient=lambda x: NET.gradient(x) + SLOPES, **options)
    network = result.to_network("tanh")
    assert peak() < SQUARE
    assert result.verified, result.reason
    assert worst_error(result, NET) < 1e-9
    np.testing.assert_allclose(network.linear, SLOPES, atol=1e-6)


@pytest.mark.slow
def test_values_that_need_a_second_look_at_the_gradients(peak, tmp_path):
    result = identify(lambda x: np.round(sloped(x), 12), DIM, radius=3, store=tmp_path)
    assert peak() < SQUARE
    assert list(tmp_path.glob("samples/gradients-long-*"))
    assert result.verified, result.reason
    assert worst_error(result, NET) < 1e-6


@pytest.mark.slow
def test_more_ridges_than_their_span_has_dimensions(peak):
    flat, dim = random_network(7, 5), 8000  # its verdict holds over a thousand points
    span = np.linalg.qr(np.random.default_rng(0).standard_normal((dim, 5)))[0].T
    network = replace(flat, weights=flat.weights @ span)
    result = identify(network, dim, gradient=network.gradient, radius=2)
    assert peak() < 8 * dim**2
    assert result.verified, result.reason
    assert worst_error(result, network) < 1e-6


def test_a_function_without_ridges(peak):
    result = identify(lambda x: 2 + x @ SLOPES, DIM)
    assert peak() < SQUARE
    np.testing.assert_allclose(result.linear, SLOPES, atol=1e-12)


def test_several_outputs_that_lack_their_memory_are_refused_at_once(peak):
    f = Spy(lambda x: np.tanh(x[:, :3]), stop_after=9)
    with pytest.raises(RidgeDaskError, match=r"the driver needs .* of memory"):
        identify(f, DIM, threads=1, memory_limit="1GiB")
    assert peak() < SQUARE


def test_the_workflow(tmp_path):
    total = run("many_inputs", tmp_path).set_index("stage").loc["total"]
    assert total.verified
    assert 50 < total.driver_mib < 50_000


@pytest.mark.slow
def test_ridges_that_bend_in_a_hundredth_of_their_range():
    dim = 12_000
    network = random_network(4, dim, seed=1)
    result = identify(network, dim, gradient=network.gradient, radius=dim**0.5)
    assert result.verified, result.reason
    assert direction_errors(result.directions, network.weights).max() < 1e-10
