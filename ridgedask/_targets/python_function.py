"""A function named as ``file.py:name`` or ``package.module:name``."""

import hashlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

from ridgedask._errors import FailedRunError, TargetError, UsageError
from ridgedask._linalg import Array
from ridgedask._targets import own_modules
from ridgedask._targets.batching import Batching
from ridgedask._targets.loading import PinnedFile, digest_of, listing
from ridgedask._targets.torch_module import TorchFunction, batching_of, from_tensor, is_module

_IMPORT_LOCK = threading.RLock()


class _Import(NamedTuple):
    module: ModuleType
    sources: list[Path]  # of the user's own modules that it brought in
    digest: str
    loading: int  # the last time at which it was up to date


_IMPORTED: dict[str, _Import] = {}


@contextmanager
def _importing(source: str, folder: Path) -> Iterator[None]:
    """Run the user's code with ``folder`` importable, and its prints kept out of our results."""
    # For good: f may import when it is called.
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{source}.".startswith(f"{missing}."):
            raise UsageError(
                f"There is no module {missing!r} in {folder} or among the packages of "
                f"{sys.executable}. For a file, write file.py:name."
            ) from error
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f" (line {own[0].lineno} of {own[0].filename})" if own else ""
        advice = ""
        if isinstance(error, SystemExit):
            advice = ' Put the script\'s own work under `if __name__ == "__main__":`.'
        elif isinstance(error, ImportError) and "relative import" in str(error):
            advice = " Name a file inside a package as package.module:name."
        raise TargetError(
            f"Importing {source} raised {type(error).__name__}: {error}{where}.{advice}"
        ) from error


def _module_name(path: Path) -> str:
    """The name that its siblings would import it by, unless that means another module."""
    stem = path.stem
    if stem.isidentifier():
        if stem in sys.modules:
            origin = getattr(sys.modules[stem], "__file__", None)
        else:
            origin = getattr(find_spec(stem), "origin", str(path))
        if origin == str(path):
            return stem
    return f"_ridgedask_target_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def _run_file(loading: int, sources: list[Path], path: Path) -> ModuleType:
    own_modules.forget(loading, beside=path.parent)
    with _importing(str(path), path.parent), own_modules.noted(loading, sources):
        name = _module_name(path)
        spec = spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = module_from_spec(spec)
        try:
            # From the source: cached bytecode misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            sys.modules.pop(name, None)
            raise
    return module


def _import(name: str, folder: Path, loading: int) -> ModuleType:
    """Again only if a source has changed: the user may have imported it too, and set it up."""
    with _IMPORT_LOCK:
        known = _IMPORTED.get(name)
        if known is not None and known.loading < loading:
            if all(map(Path.is_file, known.sources)) and digest_of(*known.sources) == known.digest:
                known = known._replace(loading=loading)
            else:
                own_modules.forget(loading)
                known = None
        if known is None:
            sources: list[Path] = []
            with _importing(name, folder), own_modules.noted(loading, sources):
                module = import_module(name)
            known = _Import(module, sources, digest_of(*sources), loading)
        _IMPORTED[name] = known
        return known.module


def _pinned(name: str, loading: int) -> PinnedFile:
    """Loaded afresh, and pinned with the modules that it imports."""
    sources: list[Path] = []
    file = replace(PinnedFile.at(name), time=loading)
    return file.first_loaded(partial(_run_file, loading, sources), sources)


@dataclass(frozen=True)
class PythonFunction:
    """Travels to workers as names, and imports the function where it is first called."""

    source: PinnedFile | str
    attribute: str  # may have dots, as in model.predict
    folder: Path  # the driver's working folder, where a module is looked for first
    loading: int  # the time at which the driver loaded it
    column: int | None = None
    batching: Batching | None = None  # if it is a PyTorch module

    @classmethod
    def open(cls, source: str, attribute: str, loading: int, output: str | None = None) -> Self:
        if output is not None and not output.isdecimal():
            raise UsageError(
                f"For a Python function, --output is a column's number from 0, not {output!r}."
            )
        function = cls(
            _pinned(source, loading) if source.endswith(".py") else source,
            attribute,
            Path.cwd(),
            loading,
            None if output is None else int(output),
        )
        function.resolve()
        return function

    def for_inputs(self, dim: int) -> Self:
        found = self.resolve()
        return replace(self, batching=batching_of(found, dim)) if is_module(found) else self

    def resolve(self) -> Callable[[Array], Any]:
        found: Any
        if isinstance(self.source, PinnedFile):
            found = self.source.loaded(partial(_run_file, self.loading, []))
            name = f"{self.source.path}:"
        else:
            found, name = _import(self.source, self.folder, self.loading), f"{self.source}:"
        for part in self.attribute.split("."):
            if not hasattr(found, part):
                public = [other for other in dir(found) if not other.startswith("_")]
                raise UsageError(
                    f"{name[:-1]} has no attribute {part!r}. It has: {listing(public) or 'none'}."
                )
            found, name = getattr(found, part), f"{name}{part}."
        if not callable(found):
            advice = f" Try {name}predict." if hasattr(found, "predict") else ""
            raise UsageError(f"{name[:-1]} is a {type(found).__name__}, not a function.{advice}")
        return found

    def __call__(self, x: Array) -> Any:
        found = self.resolve()
        values = from_tensor((TorchFunction(found, self.batching) if self.batching else found)(x))
        if self.column is None:
            return values
        values = np.asarray(values)
        if values.ndim == x.ndim - 1:
            values = values[..., None]
        if values.ndim != x.ndim or self.column >= values.shape[-1]:
            raise FailedRunError(
                f"--output is {self.column}, but {self.attribute} returned shape {values.shape} "
                f"for points of shape {x.shape}. Columns count from 0."
            )
        return values[..., self.column]
