"""Exact blocks with many outputs are corrected from their sketch, with no joint fit."""

from dataclasses import replace

import numpy as np
import pytest
from block_support import random_block
from support import Spy

from ridgedask import direction_errors, identify
from ridgedask._linalg.directions import unit_rows
from ridgedask._methods.several_outputs.correction import Correction
from ridgedask._methods.several_outputs.lift import choose_points
from ridgedask._refinement.linearisation import Linearisation
from ridgedask._store.pieces import Piece
from workflows._block_scores import score
from workflows._blocks import planted_block, with_planted_norm

DIM = 64


def run(f, **options):
    return identify(f, DIM, radius=DIM**0.5, **options)


@pytest.mark.parametrize(("activation", "m", "gated"), [("gelu", 256, False), ("silu", 144, True)])
def test_it_takes_no_further_values(activation, m, gated):
    block = random_block(activation, m, DIM, DIM, skip=1.0, gated=gated)
    result = run(block)
    assert (result.verified, result.activation) == (True, activation)
    assert result.stages["refine"]["queries"] == 0
    assert direction_errors(result.directions, block.weights).max() < 1e-7
    assert direction_errors(result.outer, block.outer).max() < 1e-7
    errors = direction_errors(block.weights, result.directions)
    assert np.all(errors < 3 * result.error_estimates)
    x = np.random.default_rng(0).standard_normal((50, DIM))
    np.testing.assert_allclose(result.to_network().predict(x), block(x), atol=1e-6)


@pytest.mark.slow
def test_a_faint_term_of_another_kind_is_not_verified():
    block, way = random_block("gelu", 256, DIM, DIM), np.ones(DIM) / DIM**0.5

    def f(x):
        return block(x) + 1e-4 * np.outer(np.sin(x[:, 0] * x[:, 1]), way)

    assert not run(f).verified


@pytest.mark.slow
def test_a_round_that_is_stored_is_not_made_again(tmp_path, monkeypatch):
    block, rounds, real = random_block("gelu", 256, DIM, DIM), [], Correction._round

    def interrupted_once(self, layer):
        rounds.append(layer)
        if len(rounds) == 2:
            raise KeyboardInterrupt
        return real(self, layer)

    monkeypatch.setattr(Correction, "_round", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(block, store=tmp_path)
    result = run(spy := Spy(block), store=tmp_path)
    assert result.verified
    np.testing.assert_array_equal(rounds[2].inner, rounds[1].inner)
    assert spy.count < result.stages["verdict"]["queries"] + 3 * DIM + 50


@pytest.mark.slow
def test_the_joint_fit_goes_on_from_its_last_round(tmp_path, monkeypatch):
    """Noise leaves this block to the joint fit."""
    block, misfits, real = random_block("gelu", 192, DIM, DIM), [], Linearisation.solve

    def interrupted_once(self, residual, *arguments):
        misfits.append(residual.misfit)
        if len(misfits) == 2:
            raise KeyboardInterrupt
        return real(self, residual, *arguments)

    def f(x):
        return block(x).astype("f4")

    monkeypatch.setattr(Linearisation, "solve", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(f, store=tmp_path)
    assert run(f, store=tmp_path).verified
    assert misfits[1] < misfits[0] / 2
    assert misfits[2] == pytest.approx(misfits[1], rel=1e-6)


def test_a_relu_block_takes_no_further_values():
    block = random_block("relu", 256, DIM, DIM, skip=1.0)
    result = run(block)
    assert (result.verified, result.activation) == (True, "relu")
    assert result.stages["refine"]["queries"] == 0
    assert direction_errors(result.directions, block.weights).max() < 1e-6
    assert direction_errors(result.outer, block.outer).max() < 1e-6
    x = np.random.default_rng(0).standard_normal((50, DIM))
    np.testing.assert_allclose(result.to_network().predict(x), block(x), atol=1e-5)


@pytest.mark.slow
def test_long_steps_go_on_from_their_pieces_with_other_threads(tmp_path, monkeypatch):
    """The run is cut off after every few pieces, and none is made twice."""
    monkeypatch.setattr("ridgedask._runtime.run.WORTH_KEEPING", 1e8)
    monkeypatch.setattr("ridgedask._methods.sketching.DENSE_COLUMNS", 10)
    block, saved, real, attempts = random_block("gelu", 256, DIM, DIM), [], Piece.save, 0

    def save(piece, value):
        if len(saved) >= 4 * (attempts + 1):
            raise KeyboardInterrupt
        saved.append((piece.path.name, piece.inputs))
        return real(piece, value)

    monkeypatch.setattr(Piece, "save", save)
    while True:
        try:
            result = run(block, store=tmp_path, threads=1 if attempts else 2)
            break
        except KeyboardInterrupt:
            attempts += 1
    assert len(saved) == len(set(saved))
    assert {"sides", "tail", "linearised", "corrected"} <= {n.split("-")[-3] for n, _ in saved}
    assert result.verified
    assert direction_errors(result.directions, block.weights).max() < 1e-7
    assert not list(tmp_path.glob("work/*-piece*"))


def with_neurons_turned_off(m, dim):
    """A tenth of them, by up to five deviations, and along a direction that they share."""
    block, rng = planted_block(m, dim, dim), np.random.default_rng(1)
    off = np.linspace(2, 5, m // 10)
    block.weights[: len(off)] += 0.5 * unit_rows(rng.standard_normal(dim))
    block.biases[: len(off)] = -off * np.linalg.norm(block.weights[: len(off)], axis=1)
    return block


@pytest.mark.parametrize(
    ("dtype", "error"), [("f8", 1e-6), pytest.param("f4", 1e-3, marks=pytest.mark.slow)]
)
def test_neurons_that_are_all_but_off_get_points_of_their_own(dtype, error):
    block = with_neurons_turned_off(256, 128)
    f = with_planted_norm(block, "front", "rms")
    f = replace(f, front=replace(f.front, gain=np.ones(128)))
    exact = f.function()
    result = identify(
        lambda x: exact(x.astype(dtype).astype(float)).astype(dtype), 128, radius=128**0.5
    )
    assert result.verified, result.reason
    assert score(f, result)["worst_error"] < error
    assert dtype == "f4" or result.stages["refine"]["queries"] == 0


@pytest.mark.slow
def test_kinks_that_nearly_coincide_are_told_apart_in_float32():
    block, rng = planted_block(320, 96, 96, "relu"), np.random.default_rng(0)
    for rows, angle in ((block.weights, 0.06), (block.outer, 0.03)):
        rows[:3] = 5 * (rows[0] + angle * rows[0].std() * rng.standard_normal((3, 96)))
    block.biases[:3] = 0
    arrays = {name: a.astype("f4") for name, a in vars(block).items() if isinstance(a, np.ndarray)}
    result = identify(replace(block, **arrays).function(), 96, radius=96**0.5)
    assert result.verified, result.reason
    assert score(block, result)["worst_error"] < 1e-4


def test_a_term_that_shows_at_one_point_does_not_take_all_the_points():
    weights = np.random.default_rng(0).standard_normal((500, 40))
    weights[:, 0] = 1e-9 * weights[:, 0] + (np.arange(500) == 7)
    assert len(choose_points(weights, 8, spare=True, least=1)) < 30


@pytest.mark.slow
def test_a_rare_neurons_gain_is_taken_from_its_far_end(monkeypatch, tmp_path):
    block, real = with_neurons_turned_off(256, 128), Correction.result

    def a_little_off(self):
        layer, errors = real(self)
        rarest = np.argmax(np.abs(layer.inner[0, :, -1]) / np.linalg.norm(layer.inner[0], axis=1))
        layer.outer[rarest] *= 1 + 3e-4
        return layer, errors

    monkeypatch.setattr(Correction, "result", a_little_off)
    result = identify(f := block.function(), 128, radius=128**0.5, store=tmp_path)
    assert result.verified
    assert list(tmp_path.glob("samples/ends-*"))
    assert not list(tmp_path.glob("work/joint-*"))
    ends = 128**0.5 * unit_rows(block.weights)
    np.testing.assert_allclose(result.predict(ends), f(ends), atol=1e-5)
