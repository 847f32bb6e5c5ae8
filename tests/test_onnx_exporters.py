"""Files as skl2onnx and PyTorch write them by default."""

import json

import numpy as np
import pandas as pd
import pytest
from cli_support import invoke
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ridgedask
from ridgedask._errors import UsageError
from ridgedask._targets.loaders import load_target

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NAMES = list("hgfedcba")
X = (np.random.default_rng(0).normal(size=(300, 8)) * np.linspace(0.5, 2, 8) + 0.3).astype("f4")
FRAME = pd.DataFrame(X, columns=NAMES)
SMALL = {"hidden_layer_sizes": (5,), "activation": "tanh", "max_iter": 20, "random_state": 0}


@pytest.fixture
def export(tmp_path):
    def write(model, x):
        (path := tmp_path / "model.onnx").write_bytes(to_onnx(model, x[:1]).SerializeToString())
        return str(path)

    return write


def on_columns(frame):
    scaler = ColumnTransformer([("scaled", StandardScaler(), list(frame))])
    return make_pipeline(scaler, MLPRegressor(**SMALL)).fit(frame, np.tanh(X[:, 0] + X[:, 1]))


def test_flattened_outputs(export):
    model = MLPRegressor(**SMALL).fit(X, X[:, :3])
    path, expected = export(model, X), model.predict(X)
    assert load_target(path).function(X) == pytest.approx(expected, abs=1e-5)
    assert load_target(path, output=1).function(X) == pytest.approx(expected[:, 1], abs=1e-5)


@pytest.mark.parametrize("classes", [[False, True], [10, 2, -1], ["é", "b", "10", "Z", "9"]])
def test_probabilities_in_a_zipmap(export, classes):
    labels = np.resize(classes, len(X))
    model = make_pipeline(StandardScaler(), MLPClassifier(**SMALL)).fit(X, labels)
    path, expected = export(model, X), model.predict_proba(X)
    assert load_target(path).function(X) == pytest.approx(expected, abs=1e-5)
    assert load_target(path, output=1).function(X[0]) == pytest.approx(expected[0, 1], abs=1e-5)


def test_an_input_for_each_column(export):
    model = on_columns(FRAME)
    result = ridgedask.identify(export(model, FRAME), 8, radius=3)
    weights = model[-1].coefs_[0].T / model[0]["scaled"].scale_
    assert result.verified
    assert result.input_names == NAMES
    assert ridgedask.direction_errors(result.directions, weights).max() < 1e-3


def test_columns_are_named_in_the_shell_unless_the_user_names_them(export, tmp_path):
    command = ["approximate", export(on_columns(FRAME), FRAME), "--budget", 12, "--bounds", 1, 2]
    for names, flags in (NAMES, []), (list("abcdwxyz"), ["--input-names", "a,b,c,d,w,x,y,z"]):
        store = tmp_path / f"{names[0]}.zarr"
        outcome = invoke(*command, "--store", store, "--log", names[-1], "--json", *flags)
        assert json.loads(outcome.stdout)["n_queries"] == 12
        assert ridgedask.load(store).input_names == names


def test_a_column_of_whole_numbers_is_named(export):
    frame = FRAME.astype({"c": "int64"})
    with pytest.raises(UsageError, match=r"not floating-point: 'c' \(tensor\(int64\)"):
        load_target(export(on_columns(frame), frame))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("shape", [(1, 8), (4, 8), (2, 3, 8)])
@pytest.mark.parametrize("free", [False, True])
def test_pytorch(tmp_path, shape, free):
    pytest.importorskip("onnxscript")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 200), torch.nn.GELU(), torch.nn.Linear(200, 3)
    model, path = torch.nn.Sequential(*layers).eval(), tmp_path / "model.onnx"
    axes = ({0: torch.export.Dim.AUTO},) if free else None
    torch.onnx.export(model, (torch.zeros(shape),), path, dynamic_shapes=axes)
    expected = model(torch.from_numpy(X)).detach().numpy()
    assert path.with_suffix(".onnx.data").stat().st_size
    assert load_target(str(path)).function(X) == pytest.approx(expected, abs=1e-5)
