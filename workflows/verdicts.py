"""How often ordinary networks are verified under default settings, and whether rightly.

Each is identified from values alone, in the ball of radius √d. The studies:

classifiers  scikit-learn's MLPClassifier, trained on its bundled data sets.
blocks       random float32 blocks of 16 to 32 inputs, twice as many neurons and each activation,
             gated and not; and a Llama block as it is initialised, with weights of deviation 0.02.
served       such blocks in PyTorch, with a norm in front, behind or nowhere, in three precisions.
             Two in three have a weak neuron, or a product of inputs added.
"""

import time
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.neural_network import MLPClassifier

import ridgedask
from ridgedask._linalg import Array, rms
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._targets.torch_module import run_module
from workflows._block_scores import score
from workflows._blocks import Block, planted_block, with_planted_norm
from workflows._common import COUNTS, Row, Table, show_markdown, show_verdicts, workflow
from workflows._planted import draw_domain
from workflows._targets import in_float32, trained
from workflows.sweep import MISSED, WRONG

DATA = ["wine", "iris", "breast_cancer", "digits"]
BLOCKS = [*ACTIVATIONS, *(f"gated {name}" for name in ACTIVATIONS), "llama"]
_SERVED = ("bare", "front", "back"), ("float32", "float16", "bfloat16"), ("none", "weak", "product")
SERVED = list(map(" ".join, product(*_SERVED)))
# A point is saturated if one class leaves the others less than this.
_LEFT = 1e-9
_NEARLY_ALL = 0.9  # of the domain
_LLAMA_DEVIATION = 0.02


def _identified(f: object, dim: int, seed: int) -> tuple[ridgedask.Result, Row]:
    """On one thread, and timed by the processor: other programs change that least."""
    start = time.process_time()
    result = ridgedask.identify(f, dim, radius=dim**0.5, seed=seed, threads=1)
    row = {"cpu_seconds": time.process_time() - start, "queries": result.n_queries}
    return result, row | {"verified": result.verified, "reason": result.reason}


def measure_classifier(case: str, hidden: int, seed: int) -> Row:
    data, activation, solver = case.split()
    load = getattr(datasets, f"load_{data}")
    model = trained(load, hidden, activation, seed, MLPClassifier, solver=solver)
    result, row = _identified(model.predict_proba, model.n_features_in_, seed)
    _, x = draw_domain("radius √d", model.n_features_in_, np.random.default_rng(seed))
    true = model.predict_proba(x)
    return row | {
        "found": len(result.directions),
        "saturated": np.mean(true.max(axis=1) > 1 - _LEFT),
        "wrong_class": np.mean(result.predict(x).argmax(axis=1) != true.argmax(axis=1)),
    }


def _block(case: str, seed: int) -> Block:
    """All the cases of one seed have the same size."""
    dim = int(np.random.default_rng(seed).integers(16, 33))
    m = 2 * dim
    if case != "llama":
        return planted_block(m, dim, dim, case.split()[-1], case.startswith("gated"), seed)
    weights, outer, gates = np.random.default_rng([seed, 1]).normal(
        0, _LLAMA_DEVIATION, (3, m, dim)
    )
    return Block("silu", weights, np.zeros(m), outer, np.zeros(dim), gates, np.zeros(m))


def measure_block(case: str, seed: int) -> Row:
    block = _block(case, seed)
    result, row = _identified(in_float32(block).function(), block.dim, seed)
    return {"inputs": block.dim} | row | score(block, result)


def measure_served(case: str, seed: int) -> Row:
    from workflows._served import TorchBlock

    side, dtype, flaw = case.split()
    rng = np.random.default_rng([seed, SERVED.index(case)])
    block = _block(rng.choice(["gelu", "relu", "gated silu"]), int(rng.integers(10**6)))
    if side != "bare":
        block = with_planted_norm(block, side, rng.choice(["layer", "rms"]), seed)
    size = 10 ** rng.uniform(-3, -1)
    block.outer[0] *= size if flaw == "weak" else 1
    module, exact = TorchBlock(block := block.rounded(dtype), dtype), block.function()

    def added(x: Array) -> Array:
        return size * (flaw == "product") * x[:, :1] * x[:, 1:2] * x[:, 2:3]

    f = (lambda x: run_module(module, x) + added(x)) if flaw == "product" else module
    result, row = _identified(f, block.dim, seed)
    _, x = draw_domain("radius √d", block.dim, rng)
    errors = (
        ridgedask.direction_errors(block.as_seen().weights, result.directions)
        if result.verified
        else np.zeros(1)
    )
    missed = rms(result.predict(x) - exact(x) - added(x)) / result.detection_floor
    return row | {"activation": block.activation, "worst_error": errors.max(), "over_floor": missed}


def _report_served(frame: pd.DataFrame) -> None:
    frame = frame.join(
        frame.case.str.split(expand=True).set_axis(["norm", "dtype", "flaw"], axis=1)
    )
    show_markdown(frame[frame.flaw == "none"].pivot_table("verified", "norm", "dtype", "sum"))
    wrong = (frame.worst_error > WRONG) | (frame.over_floor > 1)
    show_verdicts(frame, frame.verified, wrong, frame.flaw == "none", "blocks without a flaw")


def _report_classifiers(frame: pd.DataFrame) -> None:
    summary = {"verified": "sum", "saturated": "max", "wrong_class": "max", "queries": "max"}
    show_markdown(frame.groupby(["case", "hidden"], sort=False).agg(summary))
    wrong, clear = frame.wrong_class > MISSED, frame.saturated < _NEARLY_ALL
    show_verdicts(frame, frame.verified, wrong, clear, "that are not saturated nearly everywhere")


def _report_blocks(frame: pd.DataFrame) -> None:
    gelu = frame[frame.case == "gelu"].set_index("seed").cpu_seconds
    frame = frame.assign(time_over_gelu=frame.cpu_seconds / frame.seed.map(gelu))
    summary = dict.fromkeys(["worst_error", "queries", "time_over_gelu"], "max")
    show_markdown(frame.groupby("case", sort=False).agg({"verified": "sum", **summary}))
    wrong = (frame.worst_error > WRONG) | (frame.found != frame.neurons)
    named = ["case", "seed", "neurons", "found", "worst_error", "time_over_gelu", "reason"]
    show_verdicts(frame[named], frame.verified, wrong, frame.seed.notna(), "blocks")


@workflow
@click.argument("study", type=click.Choice(["classifiers", "blocks", "served"]))
@click.option("--only", multiple=True, help="The cases with this word in their name, such as elu.")
@click.option("--hidden", type=COUNTS, default="8,32", help="The classifiers' widths.")
@click.option("--seeds", type=click.IntRange(min=1), default=2)
@click.option("--first", type=click.IntRange(min=0), default=0, help="The first seed.")
def main(
    quick: bool,
    out: Path,
    study: str,
    only: tuple[str, ...],
    hidden: list[int],
    seeds: int,
    first: int,
) -> None:
    """The verdicts on one family of networks. A summary has the worst of each figure."""
    blocks = study == "blocks"
    classifiers = map(" ".join, product(DATA, ["tanh", "logistic"], ["adam", "lbfgs"]))
    names = {"blocks": BLOCKS, "served": SERVED}.get(study) or list(classifiers)
    cases = [name for name in names if not only or set(only) & set(name.split())]
    if not cases:
        raise click.UsageError(f"--only matches none of the cases: {', '.join(names)}.")
    if quick:
        cases, hidden, seeds = cases[:1], hidden[:1], 1
    levels = {"seed": range(first, first + seeds)}
    levels |= {"hidden": hidden} if study == "classifiers" else {}
    levels |= {"case": dict.fromkeys(["gelu"] * blocks + cases)}  # GELU is the yardstick of time
    keys = [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]
    table = Table(out, f"verdicts_{study}", quick, list(levels))
    if study == "served":
        return _report_served(table.filled(keys, measure_served))
    if not blocks:
        return _report_classifiers(table.filled(keys, measure_classifier))
    if not quick:  # imports are paid for before anything is timed
        _identified(planted_block(8, 8, 8).function(), 8, 0)
    return _report_blocks(table.filled(keys, measure_block))


if __name__ == "__main__":
    main()
