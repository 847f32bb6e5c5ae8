"""The regressor under scikit-learn's own checks, and scikit-learn as an option."""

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


def test_fit_needs_no_scikit_learn():
    code = (
        "import sys; sys.modules['sklearn'] = None; import ridgedask; "
        "print(ridgedask.fit.__name__); ridgedask.RidgeSumRegressor"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout == "fit\n"
    assert "ridgedask[sklearn]" in process.stderr
