"""Take the change that helps most, again and again, and report those that make f fit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask._comparison import fitted, neurons
from ridgedask._comparison.evidence import Evidence
from ridgedask._comparison.port import Change, Finding, Port
from ridgedask._comparison.rounding import holds, with_rounded_weights
from ridgedask._comparison.slips import SIDES, slips
from ridgedask._comparison.weights import slightly_off
from ridgedask._linalg import Array, rms
from ridgedask._model.norms import Norm

_MOST_STEPS, _WORTH_GOING_ON = 6, 0.95
_WEIGHTY = 0.8  # of the misfit, which is left by a change that counts though f does not fit


@dataclass(frozen=True)
class _State:
    changes: tuple[Change, ...]
    values: Array

    def but(self, slot: str) -> tuple[Change, ...]:
        return tuple(change for change in self.changes if change.slot != slot)


def _has_no_link(port: Port) -> bool:
    return port.back is None or isinstance(port.back, Norm)


class Search:
    """A state keeps no port, since each may be as large as the reference."""

    def __init__(self, evidence: Evidence, reference: Port) -> None:
        self.evidence, self._given, self._reference = evidence, reference, reference
        self._fitted: set[Change] = set()
        self._start, self._stored_in = _State((), evidence.values(reference)), "float64"
        self._calibrated(self._start)

    def _calibrated(self, state: _State) -> _State:
        """Weights that are rounded to f's format are no fault, and would pass for one's noise. So
        the reference's are rounded too, if that brings it nearer."""
        evidence = self.evidence
        evidence.calibrate(self._port(state.changes), state.values)
        for name in {"float64", evidence.precision} - {self._stored_in}:
            if name == "float64" or not holds(name, self._given):
                before = self._reference
                self._reference = with_rounded_weights(self._given, name)
                other = _State(state.changes, evidence.values(self._port(state.changes)))
                if self._misfit(other) < self._misfit(state):
                    state, self._stored_in = other, name
                    plain = evidence.values(self._reference) if state.changes else other.values
                    self._start = _State((), plain)
                else:
                    self._reference = before
        return state

    def _port(self, changes: Iterable[Change]) -> Port:
        """What was read off f comes last, as it was found."""
        port = self._reference
        for change in sorted(changes, key=self._fitted.__contains__):
            port = change.apply(port)
        return port

    def _state(self, changes: tuple[Change, ...]) -> _State:
        if not changes:
            return self._start
        return _State(changes, self.evidence.values(self._port(changes)))

    def _without(self, state: _State, slot: str) -> _State:
        rest = state.but(slot)
        return state if len(rest) == len(state.changes) else self._state(rest)

    def _misfit(self, state: _State) -> float:
        return float(rms(self.evidence.residual(state.values)))

    def _fits(self, state: _State) -> bool:
        return self.evidence.is_noise(self.evidence.residual(state.values))

    def _is_better(self, state: _State, other: _State) -> bool:
        before, after = self._port(state.changes), self._port(other.changes)
        return self.evidence.is_better(before, state.values, after, other.values)

    def _read_off(self, state: _State) -> Iterator[Iterable[Change]]:
        """In groups, the likeliest first. Each is found with its own slot empty."""
        evidence, port = self.evidence, self._port(state.changes)
        for side in SIDES:
            named = isinstance(getattr(self._reference, side), Norm)
            plain = self._port(state.but(f"norm {side} epsilon"))
            yield fitted.epsilon(evidence, plain, side, named)
        if not _has_no_link(port):
            return
        view = neurons.View.of(evidence, self._port(state.but("neurons")))
        yield neurons.gains(view)
        if not self._fits(state):
            yield fitted.offset(evidence, self._port(state.but("bias last")))
            if rms(evidence.y - state.values) > 0.01 * rms(state.values.std(axis=0)):
                yield fitted.orders(evidence, port, state.values)
            yield neurons.outer_weights(view)
            yield neurons.inner_biases(view)

    def _groups(self, state: _State) -> Iterator[Iterable[Change]]:
        yield slips(self._reference, self.evidence.precision)
        for group in self._read_off(state):
            self._fitted.update(group := list(group))
            yield group

    def _improvements(self, state: _State, changes: Iterable[Change]) -> Iterator[_State]:
        for change in changes:
            others = (*state.but(change.slot), change)
            likely = self.evidence.may_be_better(state.values, self._port(others))
            if likely and self._is_better(state, other := self._state(others)):
                yield other

    def _step(self, state: _State) -> _State | None:
        """The best improvement. The search ends early at one that leaves nothing to explain."""
        best, done = None, self._fits(state)
        for group in self._groups(state):
            for other in self._improvements(state, group):
                best = other if best is None or self._misfit(other) < self._misfit(best) else best
            if best is not None and (done or self._fits(best)):
                break
        return best

    def _pruned(self, state: _State) -> _State:
        for change in state.changes if len(state.changes) > 1 else ():
            if not self._is_better(fewer := self._without(state, change.slot), state):
                state = fewer
        return state

    def _unfitted(self, state: _State, rng: np.random.Generator) -> list[Finding] | None:
        """With a last finding that needs no changed port to show that it fits."""
        # Beside a large misfit, a change may help a little by chance.
        weighty = tuple(
            change
            for change in state.changes
            if self._misfit(state) < _WEIGHTY * self._misfit(self._without(state, change.slot))
        )
        slipped = tuple(change for change in weighty if change not in self._fitted)
        for test in (neurons.inner_weights, partial(slightly_off, rng=rng)):
            for changes in dict.fromkeys([slipped, weighty]):
                port = self._port(changes)
                if _has_no_link(port) and (last := test(neurons.View.of(self.evidence, port))):
                    return [*(f for change in changes for f in change.findings), last]
        return None

    def findings(self, rng: np.random.Generator) -> list[Finding]:
        state, evidence = self._start, self.evidence
        for _ in range(_MOST_STEPS):
            if (better := self._step(state)) is None:
                break
            gained = self._misfit(better) < _WORTH_GOING_ON * self._misfit(state)
            state = self._pruned(self._calibrated(better))
            if not (gained or self._fits(state)):
                break
        if self._fits(state):
            return [finding for change in state.changes for finding in change.findings]
        if found := self._unfitted(state, rng):
            return found
        evidence.calibrate(self._reference, self._start.values)
        share = rms(evidence.y - self._start.values) / (rms(self._start.values) + 1e-300)
        sentence = (
            f"f differs from the reference by {share:.2g} of its output (RMS), which is "
            f"{self._misfit(self._start):.3g} times the rounding of {evidence.precision}, and no "
            "known fault accounts for that."
        )
        return [Finding("unexplained", sentence)]

    @property
    def detection_floor(self) -> float:
        rows, evidence = self.evidence.long, self.evidence
        size = float(rms(self._start.values[rows])) + 1e-300
        return evidence.allowed * float(rms(evidence.noise[rows])) / size
