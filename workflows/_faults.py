"""Ports that are wrong in one way each, written without `compare`'s own list of changes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ridgedask._linalg import Array
from workflows._blocks import Block


def _quantised(rows: Array, levels: int) -> Array:
    steps = np.abs(rows).max(axis=1, keepdims=True) / levels + 1e-300
    return steps * np.round(rows / steps)


def shuffled(block: Block, rng: np.random.Generator) -> Block:
    """The same function, with its neurons in another order."""
    order = rng.permutation(len(block.outer))
    names = ["weights", "biases", "outer"]
    names += [] if block.multipliers is None else ["multipliers", "multiplier_biases"]
    return replace(block, **{name: getattr(block, name)[order] for name in names})


def _of_neurons(block: Block, rng: np.random.Generator) -> Iterator[tuple[str, Block]]:
    (m, d), outer = block.weights.shape, block.outer

    def changed(name: str, rows: Array | slice | int, values: Array | float) -> Block:
        (table := getattr(block, name).copy())[rows] = values
        return replace(block, **{name: table})

    live = block.network().to_model()
    x = live.inputs(rng.standard_normal((200, d)))
    sizes = live.layer.hidden(np.column_stack([x, np.ones(200)])).std(axis=0)
    one, other = rng.permutation(np.argsort(-sizes * np.linalg.norm(outer, axis=1))[: m // 2])[:2]
    shard = slice(first := rng.integers(8) * (m // 8), first + m // 8)
    yield "one missing", changed("outer", one, 0)
    yield "one scaled", changed("outer", one, 1.5 * outer[one])
    yield "a shard missing", changed("outer", shard, 0)
    yield "two paired wrongly", changed("outer", [one, other], outer[[other, one]])
    yield "one changed", changed("weights", one, rng.permutation(block.weights[one]))


def faults(block: Block, rng: np.random.Generator) -> Iterator[tuple[str, str, Block]]:
    """The kind of finding that is due, what was done, and the block."""
    d, side = block.dim, "front" if block.front else "back"
    forms = {"gelu": "gelu_tanh", "gelu_tanh": "gelu"}
    if block.activation in forms:
        yield "activation", "GELU's other form", replace(block, activation=forms[block.activation])
    other = "gelu" if block.activation == "silu" else "silu"
    yield "activation", "another", replace(block, activation=other)
    yield "skip", "one more or less", replace(block, skip=not block.skip)
    if norm := getattr(block, side):
        changes = {"1 + gain": replace(norm, gain=1 + norm.gain), "no norm": None}
        if side == "front":
            changes["epsilon times 10"] = replace(norm, epsilon=10 * norm.epsilon)
        if norm.kind == "rms":
            changes["another kind"] = replace(norm, kind="layer")
        for name, changed in changes.items():
            yield "norm", name, replace(block, **{side: changed})
    if block.biases.any():
        yield "bias", "the first lost", replace(block, biases=0 * block.biases)
        yield "bias", "the last twice", replace(block, offset=2 * block.offset)
    if block.multipliers is not None:
        swapped = replace(block, weights=block.multipliers, biases=block.multiplier_biases)
        swapped = replace(swapped, multipliers=block.weights, multiplier_biases=block.biases)
        yield "gate", "swapped", swapped
    for name, changed in _of_neurons(block, rng):
        yield "neurons", name, changed
    yield "layout", "transposed", replace(block, weights=block.weights.T.reshape(-1, d))
    yield "layout", "outputs reordered", replace(block, outer=block.outer[:, rng.permutation(d)])
    rounded = {"weights": _quantised(block.weights, 15), "outer": _quantised(block.outer.T, 15).T}
    yield "weights", "five bits", replace(block, **rounded)
