"""The factorisations in blocks and the PCA by its tail, against NumPy's dense ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ridgedask._decomposition.pca import Components
from ridgedask._decomposition.tail import smallest
from ridgedask._linalg import blocked
from ridgedask._linalg.crew import Crew, cut


class InPieces(Crew):
    def __init__(self, pieces):
        self.pieces = pieces

    def split(self, n, flops, shortest=1):
        return cut(n, self.pieces)


def with_spectrum(rng, rows, values):
    left, right = (np.linalg.qr(rng.normal(size=(n, len(values))))[0] for n in (rows, len(values)))
    return left * values @ right.T


def factored(crew, y):
    return blocked.triangle(crew, [y[rows] for rows in cut(len(y), crew.pieces)], y.shape[1])


@pytest.mark.parametrize("pieces", [1, 2, 7, 13])
def test_cholesky_in_blocks_solves_badly_scaled_equations(pieces):
    rng, crew = np.random.default_rng(0), InPieces(pieces)
    table = rng.normal(size=(80, 30)) * np.geomspace(1e-6, 1e6, 30)
    gram, truth = table.T @ table, rng.normal(size=(30, 9)) / np.geomspace(1e-6, 1e6, 30)[:, None]
    strips = [gram[rows, : rows.stop] for rows in blocked.strips(crew, 30)]
    factor = blocked.cholesky(crew, strips, 30, 1e-14, "float64")
    assert_allclose(blocked.solve(crew, factor, gram @ truth, truth.shape), truth, rtol=1e-8)


@pytest.mark.parametrize("pieces", [1, 12])
def test_cholesky_of_a_singular_matrix_in_float32_still_solves_what_can_be_solved(pieces):
    rng, crew = np.random.default_rng(1), InPieces(pieces)
    table = rng.normal(size=(10, 24)).astype("f4")
    gram = (table.T @ table).astype(float)
    strips = [gram[rows, : rows.stop] for rows in blocked.strips(crew, 24)]
    factor = blocked.cholesky(crew, strips, 24, 1e-12, "float64")
    assert_allclose(gram @ factor.solve(gram), gram, atol=1e-3 * gram.max())


@pytest.mark.parametrize(("rows", "pieces"), [(90, 1), (90, 10), (25, 1), (25, 3)])
def test_qr_in_blocks_keeps_singular_values_over_twelve_decades(rows, pieces):
    rng, crew = np.random.default_rng(2), InPieces(pieces)
    values = np.geomspace(1, 1e-12, min(rows, 40))
    y = with_spectrum(rng, 90, values) if rows > 40 else with_spectrum(rng, 40, values).T
    found = factored(crew, y)
    r = (found.second.upper * found.second.scale) @ (found.first.upper * found.first.scale)
    assert_allclose(np.linalg.svd(r, compute_uv=False)[: len(values)], values, rtol=1e-3)
    exact = np.abs(np.diagonal(np.linalg.qr(y, "r")))
    distances = blocked.distances(crew, np.array_split(y, pieces), 40)
    assert_allclose(distances[: len(values) - 5], exact[:-5], rtol=1e-2)


def test_a_badly_conditioned_basis_keeps_its_span_and_is_orthonormal_in_three_rounds():
    y = with_spectrum(np.random.default_rng(4), 90, np.geomspace(1, 1e-10, 40))
    parts = np.vsplit(y, 3)
    for _ in range(3):
        parts, _ = blocked.orthonormalised(InPieces(10), parts, 40)
    q = np.vstack(parts)
    assert_allclose(q.T @ q, np.eye(40), atol=1e-12)
    assert_allclose(q @ (q.T @ y), y, atol=1e-13)


@pytest.mark.parametrize("pieces", [1, 3])
@pytest.mark.parametrize("noise", [1e-10, 1e-6])
def test_the_tail_shows_the_gap_and_the_space_of_the_dense_svd(pieces, noise):
    rng, crew, rank = np.random.default_rng(3), InPieces(pieces), 100
    y = with_spectrum(rng, 400, np.append(np.geomspace(1, 1e-3, rank), np.zeros(20)))
    y[:, 17] += 0.01 * rng.normal(size=400)  # a dimension that one sample has to itself
    y += noise * rng.normal(size=y.shape) / 20
    y -= y.mean(axis=1, keepdims=True)
    _, values, right = np.linalg.svd(y, full_matrices=False)
    dense = Components(values, right.T)
    tail = smallest(crew, factored(crew, y), rng.normal(size=(120, 30)))

    assert tail.reaches(rank + 1)
    assert not tail.reaches(90)
    assert_allclose(tail.values[rank + 1 : -1], values[rank + 1 : -1], rtol=1e-3)
    assert_allclose(tail.values[rank], values[rank], rtol=0.2)
    assert_allclose(np.log10(tail.values[:rank]), np.log10(values[:rank]), atol=1)
    assert_allclose(tail.leverages(rank + 1), dense.leverages(rank + 1), atol=1e-6)
    for without in (np.array([], int), np.array([17])):
        expected, span = dense.span(rank + 1, without).combine(y), tail.span(rank + 1, without)
        basis = np.linalg.qr(span.combine(y))[0]
        assert span.rank == basis.shape[1] == rank + 1 - len(without)
        assert np.linalg.norm(basis - expected @ (expected.T @ basis), 2) < 1e-6
