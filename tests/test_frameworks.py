"""PyTorch and JAX, each in a process of its own: the manual's examples, and whole modules."""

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


@pytest.mark.slow
def test_modules_of_pytorch_and_transformers():
    if find_spec("transformers") is None or find_spec("torch") is None:
        pytest.skip("PyTorch or transformers is not installed")
    cases = Path(__file__).with_name("torch_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", cases]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_pytorch_is_not_imported_unless_it_is_used():
    code = (
        "import sys, ridgedask; ridgedask.identify(ridgedask.random_network(2), 2).to_network(); "
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
