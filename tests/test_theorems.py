"""The error bounds of Fornasier, Vybíral and Daubechies, on the samples that the stages take.

In Theorems 2.2 and 4.2, α(1 − s) stands for σₘ(X)²/m_X of the exact derivatives X, which is known
here. So the bounds must hold surely, not just with high probability.
"""

import numpy as np
import pytest
from support import exact_basis, rank_ones, tanh_hessians

from ridgedask import random_network
from ridgedask._decomposition.definite import most_definite, whitening_matrix
from ridgedask._decomposition.pca import principal_components, principal_space
from ridgedask._linalg import packing
from ridgedask._linalg.directions import near_orthonormality, unit_rows
from ridgedask._runtime.run import open_run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.hessians import Hessians
from ridgedask._sampling.stencil import axis_job, base_points
from ridgedask._sampling.steps import Probe, Step
from ridgedask._settings import Resources
from ridgedask._targets.domain import Ball
from ridgedask._targets.target import Target

TANH_SECOND, TANH_THIRD = 4 / 27**0.5, 2.0  # the largest |tanh″| and |tanh‴|
PROBE = Probe(1e-16, None, 1.0, 1.0, 1.0, 1.0, 1.0)


@pytest.fixture
def run():
    with open_run(None, {"seed": 0}, Resources(chunk_size=2000)) as run:
        yield run


def unit_ball(network, gradient=None):
    dim = network.weights.shape[1]
    return Target(network, gradient, Ball(np.zeros(dim), np.ones(dim)))


def sample(run, network, n, step, central=False, gradient=None):
    """Stored Hessians, and the exact ones at the same points."""
    m, target = len(network.weights), unit_ball(network, gradient)
    hessians = Hessians("h", Frame(None, np.full(m, step)), central, Step(step, 0.0))
    hessians = hessians.extended(run, target, PROBE, n, "float64")
    points = base_points(target.domain, PROBE, run.rng(f"h-0-{n}"), n) * (1 - 2 * step)
    return hessians, tanh_hessians(network, points)


@pytest.mark.parametrize("step", [1e-3, 1e-5])
def test_theorem_2_2(run, step):
    m, dim, n = 4, 12, 30
    network = random_network(m, dim)
    points = 0.99 * unit_rows(run.rng("points").standard_normal((n, dim)))
    job = axis_job("g", unit_ball(network), Frame(None, np.full(dim, step)), points, central=False)
    with run.stage("gradients"):
        table = run.steps.fill(job).read()
    found = np.linalg.svd(table[:, :-1] - table[:, -1:])[2][:m]
    true = np.linalg.qr(network.weights.T)[0]
    root_alpha = np.linalg.svd(network.gradient(points), compute_uv=False)[m - 1] / n**0.5
    drift = TANH_SECOND * network.outer.max() * step * m
    bound = 2 * drift / (root_alpha - drift)
    assert np.linalg.norm(true @ true.T - found.T @ found) <= bound < 0.5


@pytest.mark.parametrize("step", [1e-3, 1e-4])
def test_theorem_4_2(run, step):
    m, n = 5, 30
    network = random_network(m, epsilon=0.5)
    hessians, exact = sample(run, network, n, step)
    space = principal_space(run, "h", hessians.y, principal_components(run, "h", hessians.y), m, 0)
    found, true = space.open().elements(np.eye(m)), exact_basis(network.directions)
    root_alpha = np.linalg.svd(exact.reshape(n, -1), compute_uv=False)[m - 1] / n**0.5
    drift = 2 * TANH_THIRD * network.outer.max() * step * m
    bound = 2 * drift / (root_alpha - drift)
    assert np.linalg.norm(true @ true.T - found @ found.T, 2) <= bound < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_theorem_8_3(seed):
    m, rng = 8, np.random.default_rng(seed)
    a = random_network(m, epsilon=1.2, seed=seed).directions
    noise = 1e-4 * rng.standard_normal((m, m, m))
    basis = np.linalg.qr(packing.pack(rank_ones(a) + noise + noise.transpose(0, 2, 1)))[0]
    true = exact_basis(a)
    eta = np.linalg.norm(true @ true.T - basis @ basis.T, 2)
    definite = most_definite(
        lambda x: packing.unpack(basis @ basis.T @ packing.pack(x[None]), m)[0], m
    )
    whitened = unit_rows(a @ whitening_matrix(definite.matrix).T)
    assert near_orthonormality(whitened) <= 2**0.5 * eta / definite.smallest < 0.5


@pytest.mark.parametrize("m", [4, 5])
@pytest.mark.parametrize("central", [False, True])
@pytest.mark.parametrize("oracle", [False, True])
def test_every_stencil_gives_the_analytic_hessian(run, m, central, oracle):
    network = random_network(m)
    hessians, exact = sample(run, network, 9, 1e-3, central, network.gradient if oracle else None)
    lemma_4_1 = 2 * TANH_THIRD * network.outer.max() * m * 1e-3
    errors = np.linalg.norm(packing.unpack(hessians.y.read(), m) / 1e-6 - exact, axis=(1, 2))
    assert errors.max() < (1e-3 * lemma_4_1 if central else lemma_4_1)
