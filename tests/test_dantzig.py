"""``method="dantzig"``, as a user calls it."""

import numpy as np
import pytest

import ridgedask
from ridgedask import RidgeDaskError
from ridgedask._methods.dantzig.pilot import N_POINTS, PILOT_QUERIES
from ridgedask._methods.dantzig.recovery import MAX_DIM, measurement_count


class Ridge:
    """g(a·x) with a dense unit a, which keeps the points that it is asked for."""

    def __init__(self, dim, profile=lambda t: np.tanh(t + 0.3)):
        a = np.random.default_rng(dim).standard_normal(dim)
        self.a, self.profile, self.asked = a / np.linalg.norm(a), profile, []
        self.keep, self.count = dim <= 100, 0

    def __call__(self, x):
        self.count += len(x)
        if self.keep:
            self.asked.append(x.copy())
        return self.profile(x @ self.a)

    def error(self, result):
        return ridgedask.direction_errors(result.directions, self.a[None])[0]


def identify(f, dim, **options):
    return ridgedask.identify(f, dim, method="dantzig", threads=1, **options)


@pytest.mark.parametrize(("dim", "profile"), [(1000, np.tanh), (200, np.cos), (2, np.exp)])
@pytest.mark.slow
def test_finds_a_dense_direction(dim, profile):
    f = Ridge(dim, profile)
    result = identify(f, dim)
    assert f.error(result) < 1e-4  # |a·â| = 0.999 is an error of 0.045
    assert result.verified
    assert result.n_queries == f.count
    scheme = N_POINTS * (measurement_count(dim) + 1)
    assert result.stages["measurements"]["queries"] == PILOT_QUERIES + scheme
    x = np.linspace(-1, 1, 21)[:, None] * f.a
    np.testing.assert_allclose(result.predict(x), f(x), atol=1e-5)


@pytest.mark.parametrize("curvature_bound", [None, 1.0])
def test_stays_in_a_box_with_unequal_sides(curvature_bound):
    f = Ridge(12)
    lower = np.linspace(-1, 0.5, 12)
    upper = lower + np.geomspace(0.1, 3, 12)
    result = identify(f, 12, bounds=(lower, upper), curvature_bound=curvature_bound)
    assert f.error(result) < 1e-4
    assert result.verified
    asked = np.vstack(f.asked)
    assert ((lower <= asked) & (asked <= upper)).all()


@pytest.mark.parametrize(("scale", "radius"), [(1e-6, 1e3), (1e6, 1e-3)])
def test_units_do_not_matter_to_the_curvature_bound(scale, radius):
    f = Ridge(20, lambda t: scale * np.cos(t / radius))
    result = identify(f, 20, radius=radius, curvature_bound=scale / radius**2)
    assert f.error(result) < 1e-4
    assert np.linalg.norm(np.vstack(f.asked), axis=1).max() <= radius


def test_noise_costs_accuracy_and_steps_stay_in_the_ball():
    rng = np.random.default_rng(0)
    f = Ridge(20, lambda t: np.tanh(t + 0.3) + 1e-4 * rng.standard_normal(t.shape))
    assert f.error(identify(f, 20)) < 0.045
    assert np.linalg.norm(np.vstack(f.asked), axis=1).max() <= 1


def test_finds_the_steep_part_of_a_mostly_flat_function():
    f = Ridge(10, np.tanh)
    assert f.error(identify(f, 10, radius=40.0)) < 1e-4


def test_a_loose_curvature_bound_is_named():
    result = identify(Ridge(20), 20, curvature_bound=1e16)
    assert not result.verified
    assert "curvature_bound" in result.reason


@pytest.mark.parametrize(
    "f",
    [ridgedask.random_network(2, 30), lambda x: np.tanh(x[:, 0]) + 0.01 * x[:, 1]],
    ids=["two ridges", "a linear term"],
)
def test_more_than_one_ridge_is_named_before_the_main_sampling(f):
    result = identify(f, 30)
    assert not result.verified
    assert "not a single ridge" in result.reason
    assert result.stages["measurements"]["queries"] == PILOT_QUERIES


@pytest.mark.parametrize("profile", [np.ones_like, lambda t: np.sin(1e12 * t)])
def test_nothing_to_recover(profile):
    result = identify(Ridge(10, profile), 10)
    assert not result.verified
    assert len(result.directions) == 0


@pytest.mark.parametrize(
    ("dim", "options", "cause"), [(5, {"n_ridges": 2}, "one ridge"), (MAX_DIM + 1, {}, "at most")]
)
def test_refuses_without_a_query(dim, options, cause):
    f = Ridge(dim)
    with pytest.raises(RidgeDaskError, match=cause):
        identify(f, dim, **options)
    assert f.count == 0


def test_keeps_the_budget_and_resumes_to_the_same_answer(tmp_path, monkeypatch):
    # This budget would be refused at the start. Here the method's own stages must keep it.
    monkeypatch.setattr("ridgedask._api.recovery.require_budget", lambda *_: None)
    whole = identify(Ridge(30), 30)
    f, short = Ridge(30), whole.stages["probe"]["queries"] + PILOT_QUERIES + 100
    with pytest.raises(RidgeDaskError, match="max_queries"):
        identify(f, 30, store=tmp_path, max_queries=short)
    assert PILOT_QUERIES < f.count <= short
    resumed = identify(f, 30, store=tmp_path, chunk_size=1024)
    np.testing.assert_array_equal(resumed.directions, whole.directions)
    assert resumed.n_queries == whole.n_queries
    assert f.count < whole.n_queries + PILOT_QUERIES
