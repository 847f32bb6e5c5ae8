"""How an algorithm on blocks says what may run side by side, and knows nothing of Dask.

It calls `do` for each piece of work, and passes what that returns to later calls without looking
inside. This crew does the work at once, in one block. The runtime has one that builds a graph.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

# What `do` returns. Its value must not be changed: another task may need it, or need it again.
Promise = Any

FAN_IN = 4


def cut(n: int, pieces: int) -> list[slice]:
    """Nearly equal slices of range(n), at least one."""
    pieces = max(1, min(n, pieces))
    return [slice(a, b) for a, b in pairwise(n * i // pieces for i in range(pieces + 1))]


def add(terms: Iterator[Any]) -> Any:
    """Two or more, one at a time, and without a change to any."""
    return functools.reduce(operator.iadd, terms, next(terms) + next(terms))


def _sum(*terms: Any) -> Any:
    return add(iter(terms))


class Crew:
    def split(self, n: int, flops: float, shortest: int = 1) -> list[slice]:
        """Slices of an axis along which work of that many flops is shared out."""
        return [slice(0, n)]

    def do(self, function: Callable[..., Any], *arguments: Any) -> Promise:
        """Of promises and plain values. Unless it is held, each use of the result repeats it."""
        return function(*arguments)

    def hold(self, *promises: Promise) -> list[Promise]:
        """Compute these together, and keep them where they are."""
        return list(promises)

    def deal(self, *promises: Promise) -> list[Promise]:
        """Like `hold`, in equal shares for all workers. Neighbours stay together."""
        return self.hold(*promises)

    def get(self, *promises: Promise) -> list[Any]:
        return list(promises)

    def send(self, value: Any) -> Promise:
        """A large value that several tasks need, so that it travels to each worker once."""
        return value

    def keep(self, promise: Promise, kind: Callable[..., Any] | None = None) -> Promise:
        """The same, and worth saving: an array, or a tuple of them that ``kind`` puts together.
        A run that resumes makes the same calls, and then needs nothing that led to this one."""
        return promise

    def total(self, terms: Sequence[Promise]) -> Promise:
        while len(terms) > 1:
            groups = [terms[i : i + FAN_IN] for i in range(0, len(terms), FAN_IN)]
            terms = [self.do(_sum, *group) if len(group) > 1 else group[0] for group in groups]
        return terms[0]
