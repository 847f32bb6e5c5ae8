"""A wrong answer must never look right."""

from dataclasses import replace

import numpy as np
import pytest
from block_support import exact_model, random_block
from support import worst_error

from ridgedask import direction_errors, identify, random_network
from ridgedask._methods.subspace import hessian_space
from ridgedask._verdict.judge import _twins
from workflows import sweep
from workflows._targets import with_noise
from workflows.sweep import WRONG, run_trial

NET = random_network(5, 8)
W, MIX = NET.weights, np.random.default_rng(0).standard_normal((5, 5))

NO_ANSWER = {
    "constant": (lambda x: np.full(len(x), 2.0), "constant or linear"),
    "zero": (lambda x: np.zeros(len(x)), "constant or linear"),
    "linear": (lambda x: x @ W[0], "constant or linear"),
    "quadratic": (lambda x: (x @ W.T) ** 2 @ NET.outer, "not unique"),
    "two quadratic": (
        lambda x: ((x @ W[:2].T) ** 2).sum(1) + np.tanh(x @ W[2:].T + 0.3).sum(1),
        "not unique",
    ),
    "relu": (lambda x: np.maximum(x @ W.T + NET.biases, 0) @ NET.outer, "ReLU"),
    "deep": (lambda x: np.tanh(np.tanh(x @ W.T + NET.biases) @ MIX) @ NET.outer, "ot a sum of"),
    "swamped": (with_noise(NET, 0.05), "noise"),
}


@pytest.mark.parametrize("method", ["subspace", "pencil"])
@pytest.mark.parametrize("kind", NO_ANSWER)
def test_functions_without_an_answer_are_not_verified(kind, method):
    f, cause = NO_ANSWER[kind]
    result = identify(f, 8, method=method)
    assert not result.verified
    assert cause in result.reason


@pytest.mark.parametrize("seed", range(1, 5))
def test_the_wiggles_of_two_parabolas_splines_do_not_pin_their_directions_down(seed):
    result = identify(NO_ANSWER["two quadratic"][0], 8, method="pencil", seed=seed)
    assert np.sort(result.error_estimates)[-2] > 1
    assert np.sort(result.error_estimates)[-3] < 1e-5


def test_a_linear_function_is_still_predicted():
    result = identify(lambda x: 3 + x @ W[0], 8, bounds=(1, 2))
    assert result.directions.shape == (0, 8)
    np.testing.assert_allclose(result.predict(1 + W**2), 3 + (1 + W**2) @ W[0])


def test_one_quadratic_ridge_is_identifiable():
    result = identify(lambda x: (x @ W[0]) ** 2 + np.tanh(x @ W[1:].T + 0.3).sum(1), 8)
    assert result.verified
    assert worst_error(result, NET) < 1e-9


def test_the_pencil_sends_a_wide_network_to_the_subspace_method():
    result = identify(random_network(12, 8), 8, method="pencil")
    assert not result.verified
    assert 'method="subspace"' in result.reason


def test_a_network_beyond_the_limit_is_explained():
    result = identify(random_network(14, 6), 6, radius=2)
    assert not result.verified
    assert "at most 10 ridges" in result.reason


def test_a_neuron_too_weak_for_the_hessians_is_noticed():
    network = random_network(7, 6)
    result = identify(replace(network, outer=network.outer * [1e-9, *[1] * 6]), 6, radius=2)
    assert len(result.directions) == 6
    assert not result.verified
    assert "ridge is missing" in result.reason


@pytest.mark.parametrize(("turn", "verified"), [(1e-4, True), (0.06, False)])
def test_the_verdict_measures_an_error_that_the_method_knows_nothing_of(
    monkeypatch, turn, verified
):
    honest = hessian_space.Candidates

    def spoiled(directions, *rest):
        directions[0] += turn * np.linalg.svd(W)[2][-1]
        directions[0] /= np.linalg.norm(directions[0])
        return honest(directions, *rest)

    monkeypatch.setattr(hessian_space, "Candidates", spoiled)
    result = identify(NET, 8, radius=2, refine=False)
    worst = direction_errors(NET.directions, result.directions).argmax()
    assert result.verified == verified
    assert turn / 2 < result.error_estimates[worst] < 10 * turn


def test_refinement_does_not_spoil_a_function_that_is_nearly_a_sum_of_ridges():
    def f(x):
        return NET(x) + 1e-9 * np.sin(9 * x @ W[0]) * np.sin(9 * x @ W[1])

    plain, refined = (identify(f, 8, refine=refine, method="pencil") for refine in (False, True))
    assert worst_error(refined, NET) <= worst_error(plain, NET)
    assert not refined.verified


@pytest.mark.slow
@pytest.mark.parametrize("trial", range(12))
def test_the_start_of_the_sweep(trial):
    row = run_trial(trial)
    if row["verified"]:
        assert row["error"] <= WRONG
        assert row["error_over_estimate"] <= 10
        assert row["missing_over_floor"] <= 1
    # Noise at float32's level is no excuse: only a flaw or a stronger noise may cost the verdict.
    assert row["verified"] or row["noise"] > 1e-7 or row["flaw"] != "none"


@pytest.mark.parametrize(
    ("trial", "form"),
    [(92141, "gated"), (93096, "gated"), (92095, "plain"), (93113, "log_softmax")],
    ids=["weak tanh gate", "weak softplus gate", "ridge at the rim", "rim behind a link"],
)
def test_an_exact_function_with_one_awkward_ridge_is_verified(trial, form):
    row = sweep.run_trial(trial, form=form)
    assert row["verified"], row["reason"]
    assert row["error"] < 1e-6


def test_a_saturated_neuron_is_no_ridge():
    """This trial's fit gains a ninth neuron, which is constant in the whole domain."""
    row = sweep.run_trial(12000)
    assert (row["verified"], row["all_found"]) == (True, True)


def test_several_neurons_that_imitate_one_ridge_are_not_verified():
    """Under noise, parallel GELUs may fit this trial's one ridge at the rim."""
    assert not sweep.run_trial(9005)["verified"]
    layer = exact_model(random_block("gelu", 3))[0]
    errors, shifted = (
        np.full(4, 1e-8),
        replace(layer[:1], inner=layer.inner[:, :1] + np.eye(13)[-1]),
    )
    x = np.random.default_rng(0).standard_normal((200, layer.dim))
    assert _twins(layer.joined(shifted), errors, x) == 2
    assert _twins(layer.joined(replace(shifted, outer=layer.outer[1:2])), errors, x) == 0


@pytest.mark.parametrize(("sign", "count"), [(-1, 2), (1, 0)])
def test_near_neurons_are_doubted_only_if_they_cancel(sign, count):
    layer, rng = exact_model(random_block("softplus", 3, 8, 8))[0], np.random.default_rng(0)
    near = layer[:1].inner + 1e-3 * rng.standard_normal(9)
    pair = layer.joined(replace(layer[:1], inner=near, outer=sign * layer.outer[:1]))
    assert _twins(pair, np.full(4, 1e-8), rng.standard_normal((200, 8))) == count


def test_a_classifier_whose_bends_drown_in_noise_gets_a_reason():
    row = run_trial(90128, form="log_softmax")
    assert not row["verified"]
    assert "noise" in row["reason"]


def test_pairs_of_softplus_neurons_do_not_pass_for_logistic_gates():
    row = run_trial(91196, form="gated")
    assert not row["verified"]
    assert "not unique" in row["reason"]
