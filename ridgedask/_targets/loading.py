"""What the loaders share: loading once in each process, optional extras, choosing an output."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from ridgedask._errors import TargetError, UsageError
from ridgedask._targets.domain import within_limit

# Re-entrant, because a user's file may itself load a target.
_LOCK = threading.RLock()
_LOADED: dict[Path, tuple[Any, Any]] = {}  # each file as it was pinned, and what it holds
_NAMES_SHOWN = 8


def digest_of(*paths: Path) -> str:
    state = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            state.update(hashlib.file_digest(file, "sha256").digest())
    return state.hexdigest()


@dataclass(frozen=True)
class PinnedFile:
    """A file as the driver saw it, so that a late worker cannot sample another function."""

    path: Path
    digest: str  # of the file and its companions
    companions: tuple[Path, ...] = ()
    time: int = 0  # of the driver's loading, if what was loaded before that may be out of date

    @classmethod
    def at(
        cls, name: str, locate: Callable[[Path], Sequence[Path]] = lambda path: [path.resolve()]
    ) -> Self:
        """``locate`` gives the path to load, and then the files that loading it reads."""
        given = Path(name).expanduser().absolute()
        try:
            path, *companions = locate(given)
            return cls(path, digest_of(path, *companions), tuple(companions))
        except OSError as error:
            raise UsageError(
                f"Cannot read the target {error.filename or given}: {error.strerror}."
            ) from error

    def first_loaded(self, load: Callable[[Path], Any], companions: Sequence[Path]) -> Self:
        """With the ``companions`` that show only as ``load`` runs."""
        with _LOCK:
            pinned, found = _LOADED.get(self.path, (None, None))
            if pinned is None or pinned.time != self.time:
                found, others = load(self.path), tuple(set(companions) - {self.path})
                pinned = replace(self, digest=digest_of(self.path, *others), companions=others)
                _LOADED[self.path] = pinned, found
            return pinned

    def loaded(self, load: Callable[[Path], Any]) -> Any:
        """``load(path)``, called once in each process however many threads ask."""
        with _LOCK:
            pinned, found = _LOADED.get(self.path, (None, None))
            if pinned is None or pinned.digest != self.digest or pinned.time < self.time:
                self._check()
                _LOADED[self.path] = self, (found := load(self.path))
            return found

    def _check(self) -> None:
        try:
            unchanged = digest_of(self.path, *self.companions) == self.digest
        except OSError as error:
            raise TargetError(
                f"A worker cannot read the target {error.filename or self.path}: {error.strerror}. "
                "It must be on a file system that the driver and every worker share."
            ) from error
        if not unchanged:
            other = (
                "a module that it imports" if self.path.suffix == ".py" else "a file of its weights"
            )
            what = f"{self.path} or {other}" if self.companions else self.path
            raise TargetError(
                f"{what} has changed since the run started. If it still holds the same "
                "function, run the same command again to resume."
            )


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise TargetError(
            f"This target needs the package {module}, which cannot be imported ({error}). Install "
            f"ridgedask with its extra [{extra}], or run: pip install {module}"
        ) from error


def listing(names: Sequence[str]) -> str:
    if len(names) > _NAMES_SHOWN:
        names = [*names[: _NAMES_SHOWN - 2], "...", names[-1]]
    return ", ".join(names)


def choose_output(
    model: str, labels: Sequence[str], output: str | None, tensors: Sequence[str] = ()
) -> int:
    """The position of ``output``, a label or a number from 0, among a model's scalar outputs.

    ``tensors`` are the names that would have stood for several of them.
    """
    if output is None and len(labels) == 1:
        return 0
    if output in labels:
        return labels.index(output)
    if output is not None and output.isdecimal() and int(output) < len(labels):
        return int(output)
    problem = f"has {len(labels)} outputs" if output is None else f"has no output {output!r}"
    whole = f" Or name a whole tensor: {listing(tensors)}." if tensors else ""
    raise UsageError(
        f"{model} {problem}. Pick one with --output, by its position (0 to {len(labels) - 1}) or "
        f"by its name: {listing(labels)}.{whole}"
    )


def agreed_dim(model: str, declared: int | None, given: int | None) -> int:
    if declared is not None and given is not None and declared != given:
        raise UsageError(f"{model} takes {declared} inputs, but dim (--dim) is {given}.")
    if (dim := declared or given) is None:
        raise UsageError(f"{model} does not say how many inputs it takes. Give --dim.")
    return within_limit(dim)
