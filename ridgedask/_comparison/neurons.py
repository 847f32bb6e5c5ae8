"""The changes of single neurons. Each is found by regressing what a port lacks on what they do."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from ridgedask._comparison.evidence import Evidence
from ridgedask._comparison.port import Change, Finding, Port
from ridgedask._decomposition.terms import gram_factor
from ridgedask._linalg import Array, blocked, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._linalg.formats import FORMATS
from ridgedask._model.layer import Layer, with_ones
from ridgedask._model.norms import Norm

_ENTRIES = 2**24  # of the table of hidden values
_SIGNIFICANT, _ROUNDS = 6.0, 12
_LOWER_QUARTILE = 0.319  # of the size of a standard normal variable
_MOST = 0.8  # of the neurons: a port that lacks more has some other fault
_NAMED = 8


def _centred(table: Array) -> Array:
    return table - table.mean(axis=0)


def _hidden(layer: Layer, x: Array) -> Array:
    return _centred(layer.hidden(x))


@dataclass(frozen=True)
class View:
    """Of a port's layer, with the outputs in units of their noise."""

    evidence: Evidence
    port: Port
    rows: slice
    x: Array  # (n, d + 1)
    hidden: Array  # (n, m), centred
    outer: Array  # (m, p)
    noise: Array  # (p,)
    lacking: Array  # (n, p), centred
    mean: Array  # (p,) which was taken off it

    @classmethod
    def of(cls, evidence: Evidence, port: Port) -> Self:
        layer = port.layer
        rows = slice(min(evidence.long.stop, max(1000, _ENTRIES // len(layer))))
        z, lacking, noise = evidence.inside(port, rows)
        crew = evidence.crew(flops := 2.0 * len(z) * layer.inner.size)
        x, cuts = with_ones(z), crew.split(len(layer), flops, 256)
        bare, sent = Layer.of(layer.inner, layer.outer[:, :0], layer.curves), crew.send(x)
        hidden = np.hstack(crew.get(*(crew.do(_hidden, bare[some], sent) for some in cuts)))
        outer = port.back.centred(layer.outer) if isinstance(port.back, Norm) else layer.outer
        lacking, mean = _centred(lacking) / noise, lacking.mean(axis=0) / noise
        return cls(evidence, port, rows, x, hidden, outer / noise, noise, lacking, mean)

    def left_by(self, port: Port) -> Array:
        return _centred(self.evidence.inside(port, self.rows)[1]) / self.noise

    def solver(self, features: Array, outer: Array) -> blocked.Factor:
        """For the multiples of the terms featureᵢ⊗outerᵢ."""
        crew = self.evidence.crew(len(outer) ** 2 * (len(features) + outer.shape[1]))
        factor = gram_factor(crew, crew.send(outer), crew.send(features.T), len(outer), 1e-12)
        return crew.get(factor)[0]


def _pulls(features: Array, outer: Array, table: Array) -> Array:
    return np.vecdot(features.T, outer @ table.T)


def finding(neurons: Array, m: int, state: str) -> Finding:
    first, size = neurons[0], len(neurons)
    if size == 1:
        sentence = f"Neuron {first} is {state}"
    elif size == np.ptp(neurons) + 1:
        sentence = f"Neurons {first} to {neurons[-1]} are {state}"
        if not (m % size or first % size) and 3 < size < m:
            sentence += f": shard {first // size + 1} of {m // size} equal ones, counted from 1"
    else:
        more = f" and {size - _NAMED:,} more" * (size > _NAMED)
        sentence = f"Neurons {', '.join(map(str, neurons[:_NAMED]))}{more} are {state}"
    return Finding("neurons", f"{sentence}.", neurons.tolist())


def _scaled(gains: Array, port: Port) -> Port:
    return port.with_layer(outer=port.layer.outer * gains[:, None])


def _gains(view: View) -> tuple[Array, Array]:
    """(m,) each, with their standard errors. Those that do not stand out are exactly 1.

    The set of suspects grows by the strongest scores, and sheds those that the others explain.
    """
    hidden, outer, m = view.hidden, view.outer, len(view.outer)
    sizes = np.linalg.norm(hidden, axis=0) * np.linalg.norm(outer, axis=1) + 1e-300
    # Rounding biases an activation by about one roundoff of its argument.
    arguments = np.linalg.norm(view.port.layer.inner * rms(view.x, axis=0), axis=2)
    bias = np.maximum(arguments[0], 1) * arguments[1:].prod(axis=0)
    least = (
        view.evidence.allowed
        * 0.6
        * FORMATS[view.evidence.precision]
        * bias
        / (rms(hidden, axis=0) + 1e-300)
    )
    changes, errors, left, chosen = np.zeros(m), np.zeros(m), view.lacking, np.empty(0, int)
    for _ in range(_ROUNDS):
        scores = np.abs(_pulls(hidden, outer, left)) / sizes
        others = np.delete(scores, chosen)
        scatter = max(
            float(rms(left)),
            float(np.quantile(others, 0.25)) / _LOWER_QUARTILE if others.size else 0.0,
        )
        new = (scores > max(_SIGNIFICANT * scatter, scores.max() / 10)) & (scores / sizes > least)
        if not (new.any() or (len(chosen) and view.port.back and scores[chosen].max() > scatter)):
            break
        chosen = np.union1d(chosen, np.flatnonzero(new))
        factor = view.solver(hidden[:, chosen], outer[chosen])
        changes[chosen] += factor.solve(_pulls(hidden[:, chosen], outer[chosen], left)[:, None])[
            :, 0
        ]
        left = view.left_by(_scaled(1 + changes, view.port))
        errors[chosen] = min(scatter, 2 * float(rms(left))) * np.sqrt(
            np.diag(factor.solve(np.eye(len(chosen))))
        )
    stands = np.abs(changes) > np.maximum(_SIGNIFICANT * errors, least)
    return 1 + changes * stands, np.maximum(errors, least / _SIGNIFICANT)


def gains(view: View) -> Iterator[Change]:
    """Neurons that are missing or scaled; or all of them scaled alike."""
    m, total, common = len(view.outer), view.hidden @ view.outer, 1.0
    for _ in range(_ROUNDS if view.port.back else 1):
        left = view.left_by(_scaled(np.full(m, common), view.port)) if common != 1 else view.lacking
        common += (step := np.vdot(total, left) / (np.vdot(total, total) + 1e-300))
        if abs(step) * rms(total) < rms(left) / 3:
            break
    if abs(common - 1) * rms(total) > 1:
        state = f"scaled by {common:.6g}" if abs(common) > 1e-3 else "missing"
        yield Change(
            "neurons", partial(_scaled, np.full(m, common)), (finding(np.arange(m), m, state),)
        )
    found, errors = _gains(view)
    missing = (np.abs(found) < _SIGNIFICANT * errors) & (found != 1)
    if missing.any():  # a gap in a run may be a neuron that never fires
        first, last = np.flatnonzero(missing)[[0, -1]]
        unseen = rms(view.hidden, axis=0) * np.linalg.norm(view.outer, axis=1) * len(view.x) ** 0.5
        unseen = (unseen < 2 * _SIGNIFICANT * max(1, float(rms(view.lacking)) / 100)) | (
            errors > 1 / _SIGNIFICANT
        )
        if missing.sum() > _NAMED and (missing | unseen)[first:last].all():
            missing[first:last] = True
    found[missing], scaled = 0, (found != 1) & ~missing
    findings = [finding(np.flatnonzero(missing), m, "missing")] if missing.any() else []
    if scaled.any():
        low, high = found[scaled].min(), found[scaled].max()
        alike = high - low < 2 * _SIGNIFICANT * errors[scaled].max()
        by = f"{np.median(found[scaled]):.4g}" if alike else f"{low:.4g} to {high:.4g}"
        findings.append(finding(np.flatnonzero(scaled), m, f"scaled by {by}"))
    if findings and np.mean(found != 1) < _MOST:
        yield Change("neurons", partial(_scaled, found), tuple(findings))
    if len(lost := np.flatnonzero(np.abs(found) < 0.6)) > 1:
        yield from _paired(view, lost)


def _with_outer(neurons: Array, rows: Array, port: Port) -> Port:
    outer = port.layer.outer.copy()
    outer[neurons] = rows
    return port.with_layer(outer=outer)


def _bent(view: View, table: Array) -> Array:
    """Without what is linear in x, which all neurons share."""
    if len(view.x) < 2 * view.x.shape[1]:
        return table
    return table - view.x @ np.linalg.lstsq(view.x, table, 1e-8)[0]


def _paired(view: View, lost: Array) -> Iterator[Change]:
    """Those that seem missing may have each other's outer weights."""
    hidden, outer = view.hidden[:, lost], view.outer[lost]
    theirs = view.lacking + hidden @ outer
    few = 2 * len(lost) < len(hidden)
    seen = np.linalg.lstsq(hidden, theirs, 1e-8)[0] if few else _bent(view, hidden).T @ theirs
    cosines = unit_rows(seen + 1e-100) @ unit_rows(outer + 1e-100).T
    partners = lost[linear_sum_assignment(cosines, maximize=True)[1]]
    if len(moved := lost[partners != lost]):
        state = "paired with the outer weights of other neurons"
        apply = partial(_with_outer, lost, view.port.layer.outer[partners])
        yield Change("neurons", apply, (finding(moved, len(view.outer), state),))


def outer_weights(view: View) -> Iterator[Change]:
    """Of a few neurons, which are then fitted freely."""
    (n, m), port, left, chosen = view.hidden.shape, view.port, view.lacking, np.empty(0, int)
    lengths, ways = (
        np.linalg.norm(view.hidden, axis=0) + 1e-300,
        unit_rows(_bent(view, view.hidden).T + 1e-100),
    )
    for _ in range(_ROUNDS):
        scores = rms(ways @ left, axis=1)
        chosen = np.union1d(
            chosen, np.flatnonzero(scores > max(2 * np.quantile(scores, 0.25), scores.max() / 2))
        )
        if not 0 < len(chosen) < min(n / 3, m / 2):
            return
        changes = np.linalg.lstsq(view.hidden[:, chosen], left, 1e-10)[0] * view.noise
        port, before = _with_outer(chosen, port.layer.outer[chosen] + changes, port), rms(left)
        if rms(left := view.left_by(port)) > 0.8 * before:
            return
        if rms(left) < view.evidence.allowed:
            changes = (port.layer.outer - view.port.layer.outer)[chosen] / view.noise
            spreads = np.linalg.norm(
                np.linalg.pinv(view.hidden[:, chosen] / lengths[chosen]), axis=1
            )
            changed = chosen[
                rms(changes, axis=1) * lengths[chosen] > 3 * spreads * max(1, rms(left))
            ]
            if len(changed):
                apply = partial(_with_outer, chosen, port.layer.outer[chosen])
                yield Change("neurons", apply, (finding(changed, m, "changed in the last matrix"),))
            return


def inner_biases(view: View) -> Iterator[Change]:
    """All of them at once, by Gauss–Newton."""
    port, left, m = view.port, view.lacking, len(view.outer)
    outer = np.tile(view.outer, (len(port.layer.inner), 1))
    for _ in range(_ROUNDS if len(outer) < len(view.x) * 2 else 0):
        slopes = _centred(port.layer.with_slopes(view.x)[1])
        steps = (
            view.solver(slopes, outer).solve(_pulls(slopes, outer, left)[:, None]).reshape(-1, m)
        )
        port = port.with_inner(np.s_[..., -1], port.layer.inner[..., -1] + steps.clip(-1, 1))
        before, left = rms(left), view.left_by(port)
        if rms(left) > 0.7 * before:
            break
    if rms(left) < view.evidence.allowed and port is not view.port:
        biases = port.layer.inner[..., -1]
        moves = np.abs(biases - view.port.layer.inner[..., -1]).max(axis=0)
        apply = partial(Port.with_inner, place=np.s_[..., -1], values=biases)
        if len(moved := np.flatnonzero(moves > moves.max() / 10)) < m / 4:
            yield Change("neurons", apply, (finding(moved, m, "changed in the first bias"),))
        else:
            sentence = f"f adds another bias to its first matrix, off by {rms(moves):.2g} (RMS)."
            yield Change.of("bias", "first", sentence, apply)


def _rescaled(view: View) -> Array:
    """A norm behind hides each row's scale, which is best read where the layer is right."""
    if not isinstance(view.port.back, Norm):
        return view.lacking
    free = view.evidence.normalised(view.port, view.rows) / view.noise
    lacking = view.lacking + view.mean
    for _ in range(5 * _ROUNDS):
        squares, ways = np.linalg.eigh(lacking.T @ lacking)
        ways = ways[:, squares > squares[-1] / 30]
        rest = free - free @ ways @ ways.T
        shares = np.vecdot(rest, lacking) / (np.vecdot(rest, rest) + 1e-300)
        lacking = lacking - (step := shares[:, None] * free)
        if rms(step) < max(0.1, rms(lacking - lacking @ ways @ ways.T) / 100):
            break
    return _centred(lacking)


def inner_weights(view: View) -> Finding | None:
    """A neuron with other inner weights errs only along its outer ones, and one that is wholly
    another only in their plane with the new ones. f fits in all other directions."""
    (n, p), allowed = view.lacking.shape, view.evidence.allowed
    _, sizes, ways = np.linalg.svd(_rescaled(view), full_matrices=False)
    rests = np.sqrt(np.cumsum(sizes[::-1] ** 2)[::-1] / (n * p))
    if not (possible := np.flatnonzero(rests[: min(n, p) * 2 // 3] < allowed)).size:
        return None
    rank = max(possible[0], int(np.sum(sizes > 3 * sizes[len(sizes) * 2 // 3] + allowed * n**0.5)))
    within = np.linalg.norm(unit_rows(view.outer + 1e-100) @ ways[:rank].T, axis=1)
    changed = np.flatnonzero(within > 0.98)
    if not rank or not rank / 2 <= len(changed) <= rank:
        return None
    return finding(changed, len(view.outer), "changed")
