"""What a run is asked to do. ``Settings`` change the answer; ``Resources`` do not."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._targets.domain import Ball, Box, Domain, within_limit

CHOICES = {
    "method": ("auto", "subspace", "pencil", "dantzig", "kinks"),
    "link": ("auto", "identity", "softmax", "log_softmax", "logistic"),
    "norm": ("auto", "none", "before", "after"),
    "svd": ("auto", "tsqr", "compressed"),
    "starts": ("auto", "deflated", "random"),
    "storage": ("float64", "float32"),
}


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def number_above(name: str, value: Any, minimum: float = 0.0) -> float:
    if not isinstance(value, Real) or not minimum < float(value) < math.inf:
        raise UsageError(f"{name} must be a finite number above {minimum:g}, not {value!r}.")
    return float(value)


def default_names(dim: int) -> list[str]:
    return [f"x{j}" for j in range(dim)]


def skips_failures(on_failure: Any) -> bool:
    if not (isinstance(on_failure, str) and on_failure in ("stop", "skip")):
        raise UsageError(f'on_failure must be "stop" or "skip", not {on_failure!r}.')
    return on_failure == "skip"


def byte_size(name: str, value: Any) -> int:
    from dask.utils import parse_bytes

    try:
        return whole_number(name, parse_bytes(value))
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise UsageError(f"{name} must be a size such as 1GiB, not {value!r}.") from None


def checked_names(names: Any, dim: int, of: str = "input") -> list[str]:
    plain = [] if isinstance(names, str) or not np.iterable(names) else list(map(str, names))
    if len(plain) != dim or len(set(plain)) != dim:
        raise UsageError(f"{of}_names must be {dim} different names, not {names!r:.120}.")
    return plain


def checked_bounds(bounds: Any, dim: int) -> list[list[float]]:
    try:
        lower, upper = (np.broadcast_to(np.asarray(side, dtype=float), dim) for side in bounds)
    except (TypeError, ValueError):
        raise UsageError(
            f"bounds must be (lower, upper), each one number or dim = {dim} numbers, "
            f"not {bounds!r:.120}."
        ) from None
    if (wrong := np.flatnonzero(~(np.isfinite(lower) & np.isfinite(upper) & (lower < upper)))).size:
        j = wrong[0]
        raise UsageError(
            f"bounds must be finite with lower < upper, but input {j} has {lower[j]} and "
            f"{upper[j]}."
        )
    return [lower.tolist(), upper.tolist()]


@dataclass(frozen=True)
class Settings:
    """The arguments of ``identify`` that a store is bound to, checked and made plain."""

    dim: int
    n_ridges: int | None = None
    gradient: bool = False
    radius: float = 1.0
    bounds: Any = None
    method: str = "auto"
    seed: int = 0
    refine: bool = True
    svd: str = "auto"
    starts: str = "auto"
    gamma: float | None = None
    storage: str = "float64"
    curvature_bound: float | None = None
    sketch: Any = "auto"  # or a number of directions, or False
    link: str = "auto"
    norm: str = "auto"

    def __post_init__(self) -> None:
        plain: dict[str, Any] = {
            "dim": within_limit(whole_number("dim", self.dim)),
            "radius": number_above("radius", self.radius),
            "seed": whole_number("seed", self.seed, 0),
            "refine": bool(self.refine),
        }
        if self.n_ridges is not None:
            plain["n_ridges"] = whole_number("n_ridges", self.n_ridges)
        if self.gamma is not None:
            infinite = self.gamma == math.inf
            plain["gamma"] = None if infinite else number_above("gamma", self.gamma, 1)
        if self.curvature_bound is not None:
            plain["curvature_bound"] = number_above("curvature_bound", self.curvature_bound)
        if self.bounds is not None:
            if self.radius != 1.0:
                raise UsageError("Give radius or bounds, not both.")
            plain["bounds"] = checked_bounds(self.bounds, plain["dim"])
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise UsageError(
                    f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}."
                )
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "sketch", self._checked_sketch())
        if self.gradient and self.link not in ("auto", "identity"):
            raise UsageError(
                f'link="{self.link}" works on values alone. Leave out the gradient, or give the '
                "logits and their gradient."
            )

    @property
    def as_in_the_paper(self) -> bool:
        return not self.refine or self.gamma is not None or self.starts == "random"

    def _checked_sketch(self) -> Any:
        whole = self.as_in_the_paper or self.method in ("pencil", "dantzig")
        if self.sketch is False or (isinstance(self.sketch, str) and self.sketch == "auto"):
            return False if whole else self.sketch
        if not isinstance(self.sketch, Integral) or int(self.sketch) < 2:
            raise UsageError(
                f'sketch must be "auto", False or a whole number from 2, not {self.sketch!r}.'
            )
        if whole or self.method == "kinks":
            raise UsageError(
                'A sketch is for method="subspace", and not for refine=False, gamma or '
                'starts="random", which ask for the paper\'s whole matrices.'
            )
        return int(self.sketch)

    @property
    def domain(self) -> Domain:
        if self.bounds is None:
            return Ball.around_origin(self.dim, self.radius)
        return Box.between(*np.array(self.bounds))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Resources:
    """What a run may use. Any of these may change when it resumes."""

    client: Any = None  # a distributed.Client
    threads: int | None = None  # without a client; None: one for each core
    memory_limit: int | None = None  # bytes, without a client; None: the machine's
    chunk_size: int | None = None  # bytes; None: from the workers' memory
    max_queries: int | None = None  # values and gradients together
    skips_failures: bool = False
    retries_failures: bool = False  # those that the store has from `approximate`

    @classmethod
    def checked(
        cls, client: Any, threads: Any, memory_limit: Any, chunk_size: Any, max_queries: Any
    ) -> "Resources":
        if client is not None and getattr(client, "status", None) != "running":
            raise UsageError(f"client must be a running distributed.Client, not {client!r}.")
        if isinstance(max_queries, float) and max_queries.is_integer():
            max_queries = int(max_queries)
        return cls(
            client,
            None if threads is None else whole_number("threads", threads),
            None if memory_limit is None else byte_size("memory_limit", memory_limit),
            None if chunk_size is None else byte_size("chunk_size", chunk_size),
            None if max_queries is None else whole_number("max_queries", max_queries),
        )
