"""Feed-forward blocks: planted ones, and those of models on Hugging Face, read without torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import click
import numpy as np

import ridgedask
from ridgedask._linalg import Array
from ridgedask._linalg.formats import rounded
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.network import RecoveredNetwork
from ridgedask._model.network_onnx import serialize
from ridgedask._model.norms import Norm
from ridgedask._targets.checkpoint import read_checkpoint

# Points in one pass: enough for a quick GEMM, and few enough for the allocator to reuse its pages.
_PASS_POINTS = 512


@dataclass(frozen=True)
class Block:
    """offset + Σ outerᵢ g(weightsᵢ·x + biasesᵢ), each term times its gate, plus x if skip.

    The skip connection goes round a norm in ``front``, and into one at the ``back``.
    """

    activation: str
    weights: Array  # (m, d)
    biases: Array  # (m,)
    outer: Array  # (m, p)
    offset: Array  # (p,)
    multipliers: Array | None = None  # (m, d); None unless gated
    multiplier_biases: Array | None = None  # (m,)
    skip: bool = False
    front: Norm | None = None
    back: Norm | None = None

    @property
    def dim(self) -> int:
        return self.weights.shape[1]

    @property
    def radius(self) -> float:
        """The length of an input that comes from a layer norm."""
        return self.dim**0.5

    def function(self, folder: Path | None = None) -> Callable[[Array], Array]:
        """The black box, (n, d) -> (n, p) in the precision of the weights. Given a ``folder`` that
        workers see, it maps its matrices from there for each call, so no graph carries them."""
        g, m, gated = (
            ACTIVATIONS[self.activation],
            len(self.biases),
            self.multipliers is not None,
        )
        inner = np.vstack([self.weights, self.multipliers]) if gated else self.weights
        biases = np.append(self.biases, self.multiplier_biases) if gated else self.biases
        offset, skip, biased = self.offset, self.skip, biases.any()
        front, back = self.front, self.back
        matrices: list[Any] = [inner, self.outer]
        if folder is not None:
            matrices = [folder.absolute() / name for name in ("inner.npy", "outer.npy")]
            np.save(matrices[0], inner)
            np.save(matrices[1], self.outer)

        # Nested, so that it travels by value: workers need not be able to import this module.
        def block(x: Array) -> Array:
            inner, outer = (np.load(a, "r") if folder else a for a in matrices)
            x, y = np.asarray(x, inner.dtype), np.empty((len(x), len(offset)), inner.dtype)
            for start in range(0, len(x), _PASS_POINTS):
                rows = slice(start, start + _PASS_POINTS)
                t = (front(x[rows]) if front else x[rows]) @ inner.T
                if biased:
                    t += biases
                hidden = g(t[:, :m])
                if gated:
                    hidden *= t[:, m:]
                np.matmul(hidden, outer, out=y[rows])
            y += offset
            if skip:
                y += x
            return back(y) if back else y

        return block

    def network(self) -> RecoveredNetwork:
        """With the gain and bias of a norm in front as part of the weights."""
        block, zeros = self.as_seen(), np.zeros(len(self.biases))
        own = {k: v for k, v in vars(block).items() if k not in ("skip", "front", "back")}
        own |= {"norm_before": block.front, "norm_after": block.back, "skip": int(self.skip)}
        verdict = {"misfit": zeros, "error_estimates": zeros, "verified": True, "reason": ""}
        return RecoveredNetwork(**own, linear=np.zeros((len(self.offset), self.dim)), **verdict)

    def float32_onnx(self) -> bytes:
        """With an input of shape (batch, sequence, d), as exporters write it."""
        return serialize(self.network(), np.dtype("float32"), ("batch", "sequence"))

    def as_seen(self) -> Self:
        """The same function, with weights that its values determine."""
        block = self
        if (norm := self.front) is not None and norm.gain is not None:
            names = [("weights", "biases"), ("multipliers", "multiplier_biases")]
            for name, bias in names[: 1 + (self.multipliers is not None)]:
                rows, shifts = getattr(self, name), getattr(self, bias)
                folded = {name: norm.centred(rows * norm.gain), bias: shifts + rows @ norm.bias}
                block = replace(block, **folded, front=Norm(norm.kind, norm.epsilon))
        return block if self.back is None else replace(block, outer=self.back.centred(self.outer))

    def rounded(self, name: str) -> Self:
        """With the weights that a floating-point format holds."""

        def cut(part: Any) -> Any:
            if isinstance(part, Block | Norm):
                return replace(part, **{key: cut(value) for key, value in vars(part).items()})
            return rounded(part, name) if isinstance(part, np.ndarray) else part

        return cut(self)

    def corner(self, m: int, d: int) -> Self:
        """The first m neurons on the first d inputs and outputs, lengthened to bend as before."""
        cut = {"biases": self.biases[:m], "outer": self.outer[:m, :d], "offset": self.offset[:d]}
        stretch = (self.dim / d) ** 0.5
        if self.multipliers is not None:
            cut["multipliers"] = stretch * self.multipliers[:m, :d]
            cut["multiplier_biases"] = self.multiplier_biases[:m]
        for side, norm in (("front", self.front), ("back", self.back)):
            cut[side] = norm and replace(norm, gain=norm.gain[:d], bias=norm.bias[:d])
        return replace(self, weights=stretch * self.weights[:m, :d], **cut)

    def mixed(self) -> Any:
        """One fixed random mix of the outputs, as a network that has a gradient."""
        if self.multipliers is not None or self.skip:
            raise click.ClickException("--mix takes a block without a gate, --skip or --norm.")
        mix = np.random.default_rng(0).standard_normal(len(self.offset))
        network = ridgedask.random_network(1, activation=self.activation)
        return replace(network, weights=self.weights, biases=self.biases, outer=self.outer @ mix)


def planted_block(
    m: int, d: int, p: int, activation: str = "gelu", gated: bool = False, seed: int = 0
) -> Block:
    """Gaussian weights. On the ball of radius √d each neuron's argument has about unit variance,
    and its bias half that deviation, so every neuron switches."""
    rng = np.random.default_rng([m, d, p, seed])
    weights, outer = rng.normal(0, d**-0.5, (m, d)), rng.normal(0, m**-0.5, (m, p))
    biases, offset = rng.normal(0, 0.5, m), rng.standard_normal(p)
    gate = (rng.normal(0, d**-0.5, (m, d)), rng.normal(0, 0.5, m)) if gated else ()
    return Block(activation, weights, biases, outer, offset, *gate)


def with_planted_norm(block: Block, side: str, kind: str, seed: int = 0) -> Block:
    """In "front" or at the "back", with the skip connection."""
    rng = np.random.default_rng([block.dim, seed])
    gain, bias = rng.uniform(0.5, 2, block.dim), rng.normal(0, 0.3, block.dim) * (kind == "layer")
    return replace(block, skip=True, **{side: Norm(kind, 1e-5, gain, bias)})


def read_block(name: str, layer: int, with_norm: bool = False) -> Block:
    """Of one layer, counted from 0, of a model on the hub or in a folder."""
    model = read_checkpoint(name, layer, with_norm)
    inner, *gate = ((rows[:, :-1].copy(), rows[:, -1].copy()) for rows in model.layer.inner)
    outer, gate = (model.layer.outer, model.layer.affine[-1]), gate[0] if gate else (None, None)
    return Block(model.layer.curves.name, *inner, *outer, *gate, with_norm, model.front, model.back)
