"""The PyTorch and JAX examples of docs/models.md, as they stand there."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs" / "models.md"
CHECK = """
assert result.verified, result.reason
assert result.n_gradient_queries > 0
assert ridgedask.direction_errors(result.directions, {weights}).max() < 1e-8
assert result.to_network({activation!r}).verified
"""


@pytest.mark.parametrize(
    ("framework", "weights", "activation"),
    [("torch", "net[0].weight.detach().numpy()", "tanh"), ("jax", "weights", "softplus")],
)
@pytest.mark.slow
def test_the_example_recovers_the_weights(framework, weights, activation, tmp_path):
    # Never imported here: their threads and memory would stay for the rest of the suite.
    if find_spec(framework) is None:
        pytest.skip(f"{framework} is not installed")
    blocks = re.findall(r"```py\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    [example] = [block for block in blocks if f"import {framework}\n" in block]
    code = example + CHECK.format(weights=weights, activation=activation)
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
