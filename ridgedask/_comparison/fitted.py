"""The changes that are read off f: an epsilon, an offset, and the order of inputs and outputs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize_scalar

from ridgedask._comparison.evidence import Evidence
from ridgedask._comparison.port import Change, Port
from ridgedask._comparison.slips import SIDES, with_norm
from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._model.norms import KINDS, Norm

_EPSILONS = np.arange(-13.0, 0)  # decimal logarithms
_SAME_EPSILON = 1.2
_FEW_ROWS, _ROUNDS = slice(512), 12
_MATCHED = 0.3  # a cosine


def epsilon(evidence: Evidence, port: Port, side: str, named: bool) -> Iterator[Change]:
    """Unless the reference has that norm ``named``, its epsilon is no finding of its own."""
    if not isinstance(norm := getattr(port, side), Norm):
        return
    rows = np.arange(len(evidence.x))[evidence.short][::12]
    rows = np.append(rows, evidence.screened[-4:])

    def misfit(logarithm: float) -> float:
        values = evidence.values(with_norm(side, port, epsilon=10**logarithm), rows)
        return float(np.sum(evidence.residual(values, rows) ** 2))

    own = norm.epsilon or 1e-30
    if misfit(np.log10(own)) < len(rows) * evidence.y.shape[1]:
        return
    start = min(_EPSILONS, key=misfit)
    bounds, options = (start - 1, start + 1), {"xatol": 1e-9}
    found = minimize_scalar(misfit, bounds=bounds, method="bounded", options=options)
    # A round number, if one fits about as well.
    values = [float(f"{10**found.x:.{digits}g}") for digits in (1, 3, 17)]
    value = next(v for v in values if misfit(np.log10(v)) <= 1.2 * found.fun or v == values[-1])
    if not 1 / _SAME_EPSILON < value / own < _SAME_EPSILON:
        sentence = (
            f"f's {KINDS[norm.kind]} {SIDES[side]} has an epsilon of {value:.2g}; the reference's "
            f"is {norm.epsilon or 0:.2g}."
        )
        change = Change.of(
            "norm", f"{side} epsilon", sentence, partial(with_norm, side, epsilon=value)
        )
        yield change if named else replace(change, findings=())


def offset(evidence: Evidence, port: Port) -> Iterator[Change]:
    shifted = port
    for _ in range(_ROUNDS if port.back else 1):
        _, lacking, noise = evidence.inside(shifted, _FEW_ROWS)
        shifted = shifted.with_offset(shifted.layer.affine[-1] + (mean := lacking.mean(axis=0)))
        if rms(mean) < rms(lacking) / 3:
            break
    own, found = port.layer.affine[-1], shifted.layer.affine[-1]
    if rms((found - own) / noise) > 1:
        times = round(found @ own / (own @ own + 1e-300))
        sentence = f"f adds another bias to its last matrix, off by {rms(found - own):.2g} (RMS)."
        if times > 1 and rms(found - times * own) < rms(own) / 10:
            sentence = (
                f"f adds the bias of the last matrix {times} times, as if once for each shard."
            )
        yield Change.of("bias", "last", sentence, partial(Port.with_offset, offset=found))


def _matched(theirs: Array, ours: Array) -> Array | None:
    """For each of their rows the one of ours that it is like, unless that is the same place."""
    cosines = unit_rows(theirs + 1e-100).astype("f4") @ unit_rows(ours + 1e-100).astype("f4").T
    if np.median(cosines.max(axis=1)) < _MATCHED or np.all(
        cosines.argmax(axis=1) == np.arange(len(ours))
    ):
        return None
    order = linear_sum_assignment(cosines, maximize=True)[1]
    return order if np.any(order != np.arange(len(order))) else None


def _with_columns(order: Array, port: Port) -> Port:
    return port.with_inner(np.s_[..., :-1], port.layer.inner[..., order])


def _with_rows(order: Array, biased: bool, port: Port) -> Port:
    affine = port.layer.affine[:, order] if biased else port.layer.affine
    return port.with_layer(outer=port.layer.outer[:, order], affine=affine)


def orders(evidence: Evidence, port: Port, values: Array) -> Iterator[Change]:
    """Of the whole block, and of its matrices alone. Outputs are matched by their values, and
    inputs by their slopes."""

    def change(side: str, whose: str, order: Array, apply: partial[Port]) -> Change:
        moved = np.flatnonzero(order != np.arange(len(order)))
        sentence = (
            f"f has the {side} of {whose} in another order: {len(moved):,} have moved, and its "
            f"{side[:-1]} {moved[0]} is the reference's {order[moved[0]]}."
        )
        return Change.of("layout", side, sentence, apply)

    x, rows = evidence.x[evidence.long], evidence.long
    z, lacking, _ = evidence.inside(port, rows)
    branch = evidence.of_layer(port.layer, z)
    if port.skip and port.back is not None:  # whose scale is misread where f is this far off
        lacking = lacking - x * np.vdot(x, branch + lacking) / np.vdot(x, x)
    for whole, inputs, pair in (
        (True, x, (evidence.y[rows], values[rows])),
        (False, z, (branch + lacking, branch)),
    ):
        inputs, *tables = (table - table.mean(axis=0) for table in (inputs, *pair))
        whose = "the block" if whole else "its matrices"
        if (order := _matched(*(table.T for table in tables))) is not None:
            ways = (
                [partial(replace, writes=order)]
                if whole
                else [partial(_with_rows, order, on) for on in (True, False)]
            )
            yield from (change("outputs", whose, order, way) for way in ways)
        solver = np.linalg.pinv(inputs, 1e-6) if len(inputs) > 2 * inputs.shape[1] else inputs.T
        if (order := _matched(*(solver @ table for table in tables))) is not None:
            way = (
                partial(replace, reads=np.argsort(order))
                if whole
                else partial(_with_columns, order)
            )
            yield change("inputs", whose, order, way)
