"""The user's function, called in batches and checked."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ridgedask._errors import (
    FailedRunError,
    NotFiniteError,
    ResourceError,
    RidgeDaskError,
    TargetRaisedError,
)
from ridgedask._linalg import Array
from ridgedask._linalg.formats import rounded
from ridgedask._targets.domain import Domain, Sphere
from ridgedask._targets.link import Link
from ridgedask._targets.torch_module import from_tensor

Function = Callable[[Array], Any]

# Bounds on one call of f: large enough for its GEMMs, small enough for its temporaries.
_BATCH_ENTRIES = 2**20
_BATCH_POINTS = 4096
# Calls of f that may be spent on finding the point of a batch that makes it raise.
_BISECTIONS = 12


class Caller(NamedTuple):
    """The run on whose behalf f is called, for a target that makes requests of its own."""

    charge: Callable[[int], None] = lambda _: None  # counts points before f gets them, or refuses
    folder: Path | None = None  # which all processes of the run share


_NOBODY = Caller()
CALLER = ContextVar("caller", default=_NOBODY)


def batch_size(dim: int) -> int:
    return max(16, min(_BATCH_POINTS, _BATCH_ENTRIES // dim))


@dataclass(frozen=True)
class Target:
    """f and its gradient as functions of the scaled coordinates z of ``domain``."""

    function: Function
    gradient: Function | None
    domain: Domain
    vectorized: bool = True
    n_outputs: int = 1
    units: Array | None = None  # (p,) by which several outputs are divided
    mix: Array | None = None  # (p,) that makes them one
    size: float = 1.0  # a power of two by which f and its gradient are divided first
    link: Link | None = None  # which turns f's probabilities into the values
    skip: str | None = None  # the format in which f adds x, if that is to be taken off
    # Of a norm behind. It is taken off, which leaves the layer's values over an unknown scale.
    bias: Array | None = None
    source: dict[str, str | None] = field(default_factory=dict)  # what a store binds of its name
    caller: Caller = _NOBODY

    @property
    def inputs(self) -> tuple[Array, ...]:
        """What stored values depend on, beside f and the points."""
        return tuple(array for array in (self.units, self.mix, self.bias) if array is not None)

    @property
    def normed(self) -> bool:
        return self.bias is not None or isinstance(self.domain, Sphere)

    @property
    def width(self) -> int:
        return self.n_outputs if self.mix is None else 1

    def values(self, z: Array) -> Array:
        """(..., d) -> (...), or (..., p) for several outputs."""
        values = self._query(self.function, "f", z, self.n_outputs)
        if self.link is not None:
            values = self.link.logits(values)
        if self.skip:
            values -= rounded(self.domain.to_user(z), self.skip).reshape(values.shape) / self.size
        if self.bias is not None:
            values -= self.bias
        if self.units is not None:
            values /= self.units
        values = values if self.mix is None else values @ self.mix
        return values.reshape(z.shape[:-1] + (self.width,) * (self.width > 1))

    def blur(self, values: Array) -> Array:
        """(n, p) -> (n,) the errors that rounded probabilities leave in such values."""
        if self.link is None:
            return np.zeros(len(values))
        units = np.ones(1) if self.units is None else self.units
        return self.link.blur(values * units) / units.min()

    def as_seen(self, values: Array) -> Array:
        """(n, p) a model's values, saturated where f would be."""
        if self.link is None:
            return values
        units = 1 if self.units is None else self.units
        return self.link.clipped(values * units) / units

    def table(self, z: Array) -> Array:
        """(n, d) -> (n, p), also for one output."""
        return self.values(z).reshape(len(z), -1)

    def first_values(self, z: Array, width: int | None = None) -> Array:
        """(n, d) -> (n, p), while the number of outputs may not be known. f is called only once."""
        first = z if self.vectorized else z[:1]
        values = self._batch(self.function, "f", first, width)
        return np.vstack(
            [values, self._query(self.function, "f", z[len(first) :], values.shape[1])]
        )

    def values_at_sums(self, points: Array, steps: Array) -> Array:
        """(n, d), (s, d) -> (n, s, ...): f at every point plus every step, a batch at a time."""
        n_batches = -(-len(points) * len(steps) // batch_size(self.domain.dim))
        batches = np.array_split(points, max(1, min(n_batches, len(points))))
        return np.vstack([self.values(batch[:, None] + steps) for batch in batches])

    def gradients(self, z: Array) -> Array:
        """(..., d) -> (..., d)"""
        assert self.gradient is not None
        gradients = self._query(self.gradient, "The gradient", z, self.domain.dim)
        gradients *= self.domain.scale
        return gradients.reshape(z.shape)

    def _query(self, function: Function, name: str, z: Array, width: int) -> Array:
        z = z.reshape(-1, self.domain.dim)
        out = np.empty((len(z), width))
        n_calls = -(-len(z) // batch_size(self.domain.dim)) if self.vectorized else len(z)
        for call in range(n_calls):
            rows = slice(call * len(z) // n_calls, (call + 1) * len(z) // n_calls)
            out[rows] = self._batch(function, name, z[rows], width)
        return out if self.size == 1 else out / self.size

    def _where(self, z: Array) -> str:
        x = self.domain.to_user(z[None])[0]
        return "x = " + np.array2string(
            x, separator=", ", threshold=64, edgeitems=8, floatmode="unique", max_line_width=10**6
        )

    def _batch(self, function: Function, name: str, z: Array, width: int | None) -> Array:
        values = self._shaped(self._call(function, name, z), name, z, width)
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise NotFiniteError(
                f"{name} returned {values[row, column]} at {self._where(z[row])}. Shrink the "
                'domain (radius or bounds), mend the function, or pass on_failure="skip"; finished '
                "blocks stay in the store."
            )
        return values

    def _apply(self, function: Function, z: Array) -> Any:
        x = self.domain.to_user(z)
        self.caller.charge(len(z))
        token = CALLER.set(self.caller)
        try:
            return function(x if self.vectorized else x[0])
        finally:
            CALLER.reset(token)

    def _call(self, function: Function, name: str, z: Array) -> Any:
        try:
            return self._apply(function, z)
        except RidgeDaskError:
            raise
        except (Exception, SystemExit) as error:
            raise TargetRaisedError(
                f"{name} raised {type(error).__name__}: {error}\n{self._blame(function, z)}"
            ) from error

    def _blame(self, function: Function, z: Array) -> str:
        """Halve a failing batch down to a point that fails by itself, if there is one."""

        def fails(points: Array) -> bool:
            try:
                self._apply(function, points)
            except ResourceError:
                raise
            except (Exception, SystemExit):
                return True
            return False

        suspects = z
        with suppress(ResourceError):  # f's error matters more than the end of the budget
            for _ in range(_BISECTIONS):
                if len(suspects) > 1:
                    first, second = np.array_split(suspects, 2)
                    suspects = first if fails(first) else second
            if len(z) == 1 or fails(suspects):
                return f"The point was {self._where(suspects[0])}."
        return (
            f"It was called on {len(z)} points of {self.domain.dim} coordinates, the first being "
            f"{self._where(z[0])}."
        )

    def _shaped(self, output: Any, name: str, z: Array, width: int | None) -> Array:
        try:
            values = np.asarray(from_tensor(output))
        except (ValueError, TypeError, RuntimeError):
            values = np.asarray(None)
        if values.dtype.kind not in "fiub":
            raise FailedRunError(
                f"{name} must return an array of real numbers, but returned {output!r:.80}. "
                f"The point was {self._where(z[0])}."
            )
        n = len(z)
        rows = values.shape[:-1] == (n,) or (not self.vectorized and values.ndim == 1)
        given = max(1, values.shape[-1]) if rows else 1
        width = width or given
        allowed = [(n, width), (n,)] if width == 1 else [(n, width)]
        if not self.vectorized:
            allowed += [shape[1:] for shape in allowed]
        if values.shape not in allowed:
            changed = name == "f" and given != width
            advice = " The number of its outputs must be the same in every call." if changed else ""
            raise FailedRunError(
                f"{name} returned shape {values.shape} for {n} points of dim = {self.domain.dim}; "
                f"expected {allowed[-1]}.{advice} The point was {self._where(z[0])}."
            )
        return np.where(np.ma.getmask(output), np.nan, values).reshape(n, width)
