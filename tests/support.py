"""Spies on f, and independent oracles for the tests of `identify`."""

import threading
from contextlib import suppress
from unittest import mock

import numpy as np

import ridgedask
from ridgedask._linalg import packing
from ridgedask._store.run_log import RunLog


class Spy:
    """Wraps f and keeps every batch. With ``stop_after``, raises ``stop`` past that many points."""

    def __init__(self, f, stop_after=np.inf, stop=KeyboardInterrupt):
        self.f, self.stop_after, self.stop = f, stop_after, stop
        self.batches, self.count, self._lock = [], 0, threading.Lock()

    def __call__(self, x):
        with self._lock:
            if self.count >= self.stop_after:
                raise self.stop
            self.batches.append(x.copy())
            self.count += len(x)
        return self.f(x)

    @property
    def points(self):
        return np.vstack(self.batches)


def worst_error(result, network):
    assert result.directions.shape == network.directions.shape, result.reason
    return ridgedask.direction_errors(result.directions, network.directions).max()


def rim_points(network, radius=1.0):
    """Where each neuron's input is largest and smallest, and random points of the sphere."""
    a = network.directions
    x = np.vstack([a, -a, np.random.default_rng(0).standard_normal((200, a.shape[1]))])
    return radius * x / np.linalg.norm(x, axis=1, keepdims=True)


def rank_ones(directions):
    return np.einsum("ij,ik->ijk", directions, directions)


def exact_basis(directions):
    """An orthonormal basis of the span of the aᵢ⊗aᵢ, packed."""
    return np.linalg.qr(packing.pack(rank_ones(directions)))[0]


def tanh_hessians(network, x):
    t = np.tanh(x @ network.weights.T + network.biases)
    return np.tensordot(-2 * t * (1 - t * t) * network.outer, rank_ones(network.weights), 1)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def only_runs(f, budget, store, **options):
    """Those of `approximate` in two inputs, without the time that a surrogate takes."""
    no_fit = mock.patch("ridgedask._api.approximate.survey_rows", side_effect=EOFError)
    with no_fit, suppress(EOFError):
        ridgedask.approximate(f, 2, budget, (0, 1), store=store, **options)
    return list(RunLog(store / "live/runs").runs().values())
