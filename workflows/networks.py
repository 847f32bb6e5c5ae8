"""Small networks as people train and export them: ReLU regressors and classifiers.

Each is identified from values alone, in the ball of radius √d, with default settings. A ReLU neuron
counts if |b| ≤ 2‖a‖: the others hardly ever switch there.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn import datasets
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ridgedask
from ridgedask._model.network import RecoveredNetwork
from workflows._common import ListOf, Row, Table, show_markdown, workflow
from workflows._targets import Function, trained
from workflows.baseline import Array, sphere_points


@dataclass(frozen=True)
class Case:
    f: Function
    weights: Array  # (m, d), in the units of f's inputs
    biases: Array
    outer: Array  # (m, p)
    activation: str = "relu"
    export: Callable[[Path], None] | None = None  # then that file is identified, from the shell


def _of(model: Any, f: Function, **more: Any) -> Case:
    return Case(
        f, model.coefs_[0].T, model.intercepts_[0], model.coefs_[1], model.activation, **more
    )


def _exporter(model: Any) -> Callable[[Path], None]:
    from skl2onnx import to_onnx

    proto = to_onnx(model, np.zeros((1, model.n_features_in_), "f4"))
    return lambda path: path.write_bytes(proto.SerializeToString())


def _regressor(load: Any, seed: int, onnx: bool = False) -> Case:
    model = trained(load, 100, "relu", seed, MLPRegressor)
    return _of(model, model.predict, export=_exporter(model) if onnx else None)


def _friedman(return_X_y: bool) -> tuple[Array, Array]:
    """Most inputs are idle, which leaves some neurons a thousand times weaker than the rest."""
    return datasets.make_friedman1(1500, 48, random_state=0)


def _classifier(load: Any, activation: str, seed: int) -> Case:
    model = trained(load, 100, activation, seed, MLPClassifier)
    return _of(model, model.predict_proba)


def _random(dim: int, m: int, seed: int, onnx: bool = False) -> Case:
    normal, none = np.random.default_rng(seed).standard_normal, np.zeros(m)
    layers = normal((m, dim)) / dim**0.5, normal(m) / 2, normal(m) / m**0.5
    net = RecoveredNetwork(*layers, 0.0, np.zeros(dim), "relu", none, none, True, "")

    def f(x: Array) -> Array:
        return np.maximum(x @ net.weights.T + net.biases, 0) @ net.outer

    export = (lambda path: net.save(path, "float32")) if onnx else None
    return Case(f, net.weights, net.biases, net.outer[:, None], export=export)


def _pipeline(x: Array, y: Array, seed: int) -> Case:
    model = make_pipeline(StandardScaler(), MLPClassifier(max_iter=2000, random_state=seed)).fit(
        x, y
    )
    scaler, net = model
    weights = net.coefs_[0].T / scaler.scale_
    biases = net.intercepts_[0] - weights @ scaler.mean_
    return Case(model.predict_proba, weights, biases, net.coefs_[1], export=_exporter(model))


def _two_classes(seed: int) -> Case:
    x, y = datasets.make_classification(1000, 20, n_informative=10, random_state=seed)
    return _pipeline(x, y, seed)


def _even_digits(seed: int) -> Case:
    x, y = datasets.load_digits(return_X_y=True)
    return _pipeline(x, y % 2, seed)


def _raw_cancer(seed: int) -> Case:
    """The ball lies far from these data, and the probabilities saturate in most of it."""
    return _pipeline(*datasets.load_breast_cancer(return_X_y=True), seed)


CASES: dict[str, Callable[[int], Case]] = {
    "digits": lambda seed: _regressor(datasets.load_digits, seed),
    "digits-onnx": lambda seed: _regressor(datasets.load_digits, seed, onnx=True),
    "784": lambda seed: _random(784, 128, seed),
    "784-onnx": lambda seed: _random(784, 128, seed, onnx=True),
    "digits-classes": lambda seed: _classifier(datasets.load_digits, "relu", seed),
    "digits-classes-tanh": lambda seed: _classifier(datasets.load_digits, "tanh", seed),
    "pipeline": _two_classes,
    "pipeline-digits": _even_digits,
    "pipeline-cancer": _raw_cancer,
    "friedman": lambda seed: _regressor(_friedman, seed),
    "friedman-onnx": lambda seed: _regressor(_friedman, seed, onnx=True),
    "diabetes": lambda seed: _regressor(datasets.load_diabetes, seed),
    "wine-classes": lambda seed: _classifier(datasets.load_wine, "relu", seed),
    "cancer-classes": lambda seed: _classifier(datasets.load_breast_cancer, "relu", seed),
    "small": lambda seed: _random(12, 9, seed),
}


def _identified(case: Case, seed: int, in_f: list[float]) -> ridgedask.Result:
    def timed(x: Array) -> Array:
        start = time.perf_counter()
        values = case.f(x)
        in_f.append(time.perf_counter() - start)
        return values

    dim = case.weights.shape[1]
    if case.export is None:
        return ridgedask.identify(timed, dim, radius=dim**0.5, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        case.export(model := Path(folder, "model.onnx"))
        flags = f"--radius={dim**0.5}", f"--seed={seed}", f"--store={model.with_suffix('.zarr')}"
        command = [sys.executable, "-m", "ridgedask", "identify", str(model), *flags]
        end = subprocess.run(command, capture_output=True, text=True, check=False)
        if end.returncode not in (0, 3):
            raise click.ClickException(end.stderr)
        return ridgedask.load(model.with_suffix(".zarr"))


def _errors(case: Case, result: ridgedask.Result) -> Array:
    """Of each neuron that counts: the worse of its direction and its centred outer weights."""
    counts = np.abs(case.biases) <= 2 * np.linalg.norm(case.weights, axis=1)
    counts |= case.activation != "relu"
    if not len(result.directions):
        return np.full(counts.sum(), np.inf)
    errors = ridgedask.direction_errors(result.directions, case.weights[counts])
    if case.outer.shape[1] > 1:
        centred = case.outer - case.outer.mean(axis=1, keepdims=True)
        errors = np.maximum(errors, ridgedask.direction_errors(result.outer, centred[counts]))
    return errors


def measure(name: str, seed: int) -> Row:
    case, in_f = CASES[name](seed), []
    start = time.perf_counter()
    result = _identified(case, seed, in_f)
    seconds, errors = time.perf_counter() - start, _errors(case, result)
    (m, dim), p = case.weights.shape, case.outer.shape[1]
    x, network = (
        dim**0.5 * sphere_points(np.random.default_rng(0), 2000, dim),
        result.to_network(case.activation),
    )
    return {
        "shape": f"{dim}-{m}-{p}",
        "method": result.method,
        "link": result.link,
        "counted": len(errors),
        "within_1e-3": np.mean(errors <= 1e-3),
        "worst": errors.max(),
        "verified": result.verified,
        "queries_a_parameter": result.n_queries / (m * (dim + 1 + p) + p),
        "network_misses": np.abs(network.predict(x) - case.f(x)).max(),
        "seconds": seconds,
        "seconds_in_f": sum(in_f) if in_f else np.nan,
        "reason": result.reason,
    }


@workflow
@click.option("--cases", type=ListOf(click.Choice(list(CASES))), help="[default: all]")
@click.option("--seeds", type=click.IntRange(min=1), default=3)
def main(quick: bool, out: Path, cases: list[str] | None, seeds: int) -> None:
    """Errors, verdicts, queries and time. The summary has the worst of each over the seeds."""
    table = Table(out, "networks", quick, ["case", "seed"])
    for seed in range(1 if quick else seeds):
        for name in cases or (["small"] if quick else list(CASES)[:-1]):
            if not table.has(case=name, seed=seed):
                table.add({"case": name, "seed": seed} | measure(name, seed))
    worst = dict.fromkeys(["worst", "queries_a_parameter", "network_misses", "seconds"], "max")
    summary = {"within_1e-3": "min", "verified": "sum", **worst, "seconds_in_f": "max"}
    show_markdown(table.frame().groupby(["case", "shape", "method"], sort=False).agg(summary))


if __name__ == "__main__":
    main()
