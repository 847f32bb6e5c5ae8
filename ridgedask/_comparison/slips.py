"""The changes that need no fitting: what goes wrong when a block is written down again."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask._comparison.port import Change, Port
from ridgedask._comparison.rounding import holds, with_rounded_weights
from ridgedask._linalg import Array
from ridgedask._linalg.formats import FORMATS
from ridgedask._model.activations import ACTIVATIONS, Activation
from ridgedask._model.norms import KINDS, Norm

_FORMS = {"gelu": "GELU's erf form", "gelu_tanh": "GELU's tanh form"}
SIDES = {"front": "in front", "back": "behind"}


def _activations(reference: Port) -> Iterator[Change]:
    own = reference.layer.curves.name
    for name, g in {**ACTIVATIONS, "no activation": Activation(None, _itself)}.items():
        theirs, ours = (_FORMS.get(str(word), word) for word in (name, own))
        if name != own:
            sentence = f"f uses {theirs}; the reference uses {ours}."
            yield Change.of("activation", "", sentence, partial(Port.with_layer, curves=g))


def _itself(t: Array) -> Iterator[Array]:
    yield t
    yield np.ones_like(t)


def with_norm(side: str, port: Port, **members: Any) -> Port:
    norm = getattr(port, side)
    ends: dict[str, Any] = {side: replace(norm, **members)} if isinstance(norm, Norm) else {}
    return replace(port, **ends)


def _norms(reference: Port, side: str) -> Iterator[Change]:
    norm, where = getattr(reference, side), SIDES[side]

    def change(slot: str, sentence: str, finding: str = "norm", **members: Any) -> Change:
        return Change.of(finding, f"{side} {slot}", sentence, partial(with_norm, side, **members))

    def replaced(sentence: str, **ends: Any) -> Change:
        return Change.of("norm", f"{side} kind", sentence, partial(replace, **ends))

    if not isinstance(norm, Norm):
        for kind, name in KINDS.items() if norm is None else ():
            sentence = f"f has a {name} {where}; the reference has none."
            yield replaced(sentence.replace("a RMS", "an RMS"), **{side: Norm(kind, 1e-5)})
        return
    own, (other,) = KINDS[norm.kind], set(KINDS) - {norm.kind}
    yield replaced(f"f lacks the {own} {where}.", **{side: None})
    yield change("kind", f"f uses {KINDS[other]} {where}; the reference uses {own}.", kind=other)
    if reference.layer.dim == reference.layer.n_outputs and None in (
        reference.front,
        reference.back,
    ):
        ends = {"front": reference.back, "back": reference.front}
        yield replaced(f"f has the {own} on the other side; the reference has it {where}.", **ends)
    if norm.gain is None or norm.bias is None:
        return
    for form, gain in (
        ("1 + gain", 1 + norm.gain),
        ("gain − 1", norm.gain - 1),
        ("1", norm.gain**0),
    ):
        yield change("gain", f"f uses the gain of the {own} {where} as {form}.", gain=gain)
    yield change("bias", f"f lacks the bias of the {own} {where}.", "bias", bias=0 * norm.bias)


def _with_normed_skip(port: Port) -> Port:
    affine = port.layer.affine + np.eye(*port.layer.affine.shape)
    return replace(port.with_layer(affine=affine), skip=0)


def _skips(reference: Port) -> Iterator[Change]:
    if reference.layer.dim != reference.layer.n_outputs:
        return
    for more, sentence in (
        (1, "f has a skip connection too many."),
        (-1, "f lacks the skip connection."),
    ):
        yield Change.of("skip", "", sentence, partial(replace, skip=reference.skip + more))
    if reference.skip and reference.front is not None:
        sentence = "f's skip connection starts after the norm; the reference's starts before it."
        yield Change.of("skip", "", sentence, _with_normed_skip)


def _biases(reference: Port) -> Iterator[Change]:
    layer = reference.layer
    names = ["gate", "up"] if layer.gated else ["first"]
    for times, words in (
        (0, "f lacks the bias of the {} matrix."),
        (2, "f adds the bias of the {} matrix twice."),
    ):
        for i, name in enumerate(names):
            if (biases := layer.inner[i, :, -1]).any():
                apply = partial(Port.with_inner, place=np.s_[i, :, -1], values=times * biases)
                yield Change.of("bias", name, words.format(name), apply)
        if layer.gated and layer.inner[..., -1].any(axis=1).all():
            apply = partial(
                Port.with_inner, place=np.s_[..., -1], values=times * layer.inner[..., -1]
            )
            yield Change.of("bias", "gate", words.format("gate and of the up"), apply)
        if layer.affine[-1].any():
            apply = partial(Port.with_offset, offset=times * layer.affine[-1])
            yield Change.of("bias", "last", words.format("last"), apply)


def _transposed(matrix: Array, way: int) -> Array:
    """Its transpose's numbers in its own shape, or its own numbers read as its transpose."""
    return matrix.T.reshape(matrix.shape) if way else matrix.reshape(matrix.shape[::-1]).T


def _with_transposed(i: int, way: int, port: Port) -> Port:
    if i < 0:
        return port.with_layer(outer=_transposed(port.layer.outer, way))
    return port.with_inner(np.s_[i, :, :-1], _transposed(port.layer.inner[i, :, :-1], way))


def _interleaved(way: int, port: Port) -> Port:
    inner = port.layer.inner
    if way:  # stacked, and read in turns
        return port.with_layer(inner=inner.reshape(-1, 2, inner.shape[2]).swapaxes(0, 1).copy())
    return port.with_layer(inner=inner.swapaxes(0, 1).reshape(inner.shape))


def _layouts(reference: Port) -> Iterator[Change]:
    gated = reference.layer.gated
    names = {0: "gate", 1: "up", -1: "down"} if gated else {0: "first", -1: "last"}
    for way in (0, 1):
        for i, name in names.items():
            sentence = f"f has the {name} matrix transposed."
            yield Change.of("layout", name, sentence, partial(_with_transposed, i, way))
        if gated:
            stored, read = ("in two halves", "interleaved")[:: 1 if way else -1]
            sentence = f"f reads the rows of gate and up as {read}, but they are stored {stored}."
            yield Change.of("layout", "rows", sentence, partial(_interleaved, way))


def _swapped(port: Port) -> Port:
    return port.with_layer(inner=port.layer.inner[::-1])


def slips(reference: Port, precision: str) -> Iterator[Change]:
    yield from _activations(reference)
    for side in SIDES:
        yield from _norms(reference, side)
    yield from _skips(reference)
    yield from _biases(reference)
    yield from _layouts(reference)
    if reference.layer.gated:
        yield Change.of("gate", "", "f has gate and up swapped.", _swapped)
    for name, unit in FORMATS.items():
        if unit > FORMATS[precision] and not holds(name, reference):
            sentence = f"f's weights are rounded to {name}, which moves them by up to {unit:.1e}."
            yield Change.of("weights", "", sentence, partial(with_rounded_weights, name=name))
