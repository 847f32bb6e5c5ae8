"""What `save` writes, on the real runtime. CI also runs this on the oldest that is allowed."""

import numpy as np
import onnx
import onnxruntime
import pytest

from ridgedask._model.activations import ACTIVATIONS, LEAKY
from ridgedask._model.links import LINKS
from ridgedask._model.network import RecoveredNetwork


def assert_saved_as_predicted(path, outputs=(), gated=False, **members):
    draw = np.random.default_rng(0).standard_normal
    gates = {"multipliers": draw((4, 5)), "multiplier_biases": draw(4)} if gated else {}
    arrays = draw((4, 5)), draw(4), draw((4, *outputs)), draw(outputs), draw((*outputs, 5))
    verdict = {"misfit": np.zeros(4), "error_estimates": np.zeros(4), "verified": True}
    network = RecoveredNetwork(*arrays, reason="", slope=0.1, **verdict, **gates, **members)
    x = np.vstack([draw((200, 5)), 1000 * draw((20, 5))])  # a plain exponential would overflow
    scale = (1 + np.abs(x).sum(axis=1)) ** (1 + gated + (network.activation == "relu2"))
    precise = 1e-10 if network.activation == "gelu" else 1e-14
    for dtype, tolerance in (("float64", precise), ("float32", 2e-6)):
        network.save(path, dtype)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        (values,) = session.run(None, {"x": x.astype(dtype)})
        assert (values.dtype, values.shape) == (dtype, (len(x), *outputs))
        assert np.all(tolerance * scale > np.abs(values - network.predict(x)).T)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, LEAKY])
@pytest.mark.parametrize(("outputs", "gated"), [((), False), ((3,), False), ((3,), True)])
def test_every_activation(tmp_path, activation, outputs, gated):
    assert_saved_as_predicted(tmp_path / "a.onnx", outputs, gated, activation=activation)


@pytest.mark.parametrize(("link", "outputs"), [("logistic", ()), *((link, (3,)) for link in LINKS)])
def test_every_link(tmp_path, link, outputs):
    assert_saved_as_predicted(tmp_path / "a.onnx", outputs, activation="tanh", link=link)
