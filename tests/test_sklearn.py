"""The regressor under scikit-learn's own checks."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import ridgedask
from tests.fit_support import planted


@pytest.mark.slow
@parametrize_with_checks([ridgedask.RidgeSumRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_frame_keeps_its_names():
    x, y, directions = planted(200, 3, 1)
    frame = pd.DataFrame(x, columns=["a", "b", "c"])
    model = ridgedask.RidgeSumRegressor(random_state=np.random.RandomState(0)).fit(frame, y)
    assert model.result_.input_names == ["a", "b", "c"]
    assert ridgedask.direction_errors(model.directions_, directions) < 0.02
    assert model.score(frame, y) > 0.99


def test_a_surrogate_gives_deviations_and_survives_a_pickle():
    x, y, _ = planted(60, 2, 1)
    model = ridgedask.RidgeSumRegressor(surrogate=True).fit(x, y)
    mean, std = model.predict(x, return_std=True)
    assert 0.005 < np.median(std) < 0.03  # the noise is 0.01
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(x), mean)


def test_a_plain_fit_does_not_wait_for_scikit_learn_to_load():
    code = "import sys, ridgedask; ridgedask.fit; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
