"""`compare`: is f the block that a reference describes, and if not, what is wrong?"""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ridgedask._comparison.evidence import Evidence, probe_points
from ridgedask._comparison.port import Finding, Port
from ridgedask._comparison.search import Search
from ridgedask._errors import TargetError, UsageError
from ridgedask._linalg import Array
from ridgedask._linalg.formats import format_of
from ridgedask._model.model import Model
from ridgedask._model.network import RecoveredNetwork
from ridgedask._runtime.run import random_stream
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._settings import Resources, number_above, whole_number
from ridgedask._targets.checkpoint import read_checkpoint
from ridgedask._targets.domain import Ball
from ridgedask._targets.loaders import functions_of, named_object
from ridgedask._targets.target import Function, Target
from ridgedask._targets.torch_module import from_tensor, is_module

_OVERFLOWED = 1e308  # stands for NaN and infinity
_FEWEST_FINITE = 400
# The RMS of the shortest input, which shows an epsilon from 1e-9. Below it float16 has no digits.
_SHORTEST = 1e-4
_BATCHES = 8


@dataclass(frozen=True)
class Comparison:
    findings: list[Finding]
    detection_floor: float  # the RMS of the smallest fault that is sure to show, over the output's
    precision: str
    n_queries: int

    @property
    def same(self) -> bool:
        """No changed reference fits f clearly better, and f is as near as its rounding allows."""
        return not self.findings

    def __str__(self) -> str:
        return " ".join(map(str, self.findings)) or (
            f"f is the reference, in {self.precision}. Any fault above "
            f"{self.detection_floor:.1e} of the output would have shown."
        )

    def __repr__(self) -> str:
        return f"<ridgedask.Comparison: {'same' if self.same else 'not the same'}. {self}>"


def _model_of(reference: Any, layer: int | None, with_norm: bool) -> Model:
    if isinstance(reference, str | os.PathLike):
        path = Path(reference := os.fspath(reference))
        if path.suffix.lower() in (".npz", ".safetensors"):
            reference = RecoveredNetwork.load(path)
        elif ":" in reference and not path.exists():
            reference = named_object(reference)
        elif path.is_file():
            raise UsageError(f"As a reference, a file must end in .npz or .safetensors: {path}.")
        elif layer is None:
            raise UsageError(f"Give layer (--layer): which block of {reference}, counted from 0.")
        else:
            return read_checkpoint(reference, whole_number("layer", layer, 0), with_norm)
    if layer is not None or with_norm:
        raise UsageError("layer and with_norm are for a checkpoint, and the reference is none.")
    if isinstance(reference, RecoveredNetwork):
        return reference.to_model()
    if not is_module(reference):
        raise UsageError(
            "The reference must be a PyTorch module, a network or its file, or a Hugging Face "
            f"folder or name, not {reference!r:.80}."
        )
    from ridgedask._targets.torch_reader import read_module

    return read_module(reference)


def _bounded(f: Function, x: Array) -> Any:
    values = np.asarray(from_tensor(f(x)))
    if values.dtype.kind not in "fV":
        return values
    values = values.astype(float)
    return np.where(np.isfinite(values), values, _OVERFLOWED)


def _ask(f: Any, model: Model, x: Array, scheduler: Scheduler, **options: Any) -> Array:
    dim, p = model.layer.dim, model.layer.n_outputs
    widths = f"The reference has {dim:,} inputs and {p:,} outputs"
    try:
        loaded, _ = functions_of(f, None, dim, options["output"], None)
        whole = Ball(np.zeros(dim), np.ones(dim))
        target = Target(partial(_bounded, loaded.function), None, whole, options["vectorized"], p)
        first = scheduler.call(partial(target.first_values, x[:2]), "compare")
    except (UsageError, TargetError) as error:
        raise type(error)(f"{error}\n{widths}.") from error.__cause__
    if first.shape[1] != p:
        raise UsageError(f"{widths}, but f has {first.shape[1]:,} outputs.")
    return np.vstack(
        [first, *scheduler.map(target.table, np.array_split(x[2:], _BATCHES), "compare")]
    )


def compare(
    f: Function | str,
    reference: Any,
    layer: int | None = None,
    with_norm: bool = False,
    radius: float | None = None,
    *,
    output: str | int | None = None,
    vectorized: bool = True,
    client: Any = None,
    threads: int | None = None,
    seed: int = 0,
) -> Comparison:
    """Say whether f is the block that ``reference`` describes, and if not, how it differs.

    Parameters
    ----------
    f : anything that `identify` takes. It is only queried.
    reference : a ``torch.nn.Module``; a network from `Result.to_network`, or its saved file; or a
        Hugging Face folder or name.
    layer, with_norm : of a checkpoint: which block, counted from 0, and whether with its norm and
        its skip connection.
    radius : f is only queried in this ball. By default √dim, the length of a norm's output.
    output, vectorized, client, threads, seed : as for `identify`.
    """
    scheduler = Scheduler(Resources.checked(client, threads, None, None, None))
    radius = radius if radius is None else number_above("radius", radius)
    rng = random_stream(whole_number("seed", seed, 0), "compare")
    port = Port(**vars(_model_of(reference, layer, with_norm)))
    x = probe_points(rng, dim := port.layer.dim, radius or dim**0.5, _SHORTEST)
    y = _ask(f, port, x, scheduler, output=output, vectorized=vectorized)
    findings, finite = [], np.all(y != _OVERFLOWED, axis=1)
    if not finite.all():
        lengths = np.linalg.norm(x[~finite], axis=1)
        sentence = (
            f"f gives NaN or infinity at {len(lengths):,} of {len(x):,} points, whose lengths are "
            f"{lengths.min():.3g} to {lengths.max():.3g}."
        )
        findings.append(Finding("overflow", sentence))
    if finite.sum() < _FEWEST_FINITE:
        return Comparison(findings, np.inf, format_of(y[y != _OVERFLOWED]), len(x))
    search = Search(evidence := Evidence(scheduler, x, y, finite), port)
    del port
    findings += search.findings(rng)
    return Comparison(findings, search.detection_floor, evidence.precision, len(x))
