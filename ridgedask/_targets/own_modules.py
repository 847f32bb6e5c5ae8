"""The user's own modules, which Python would keep as they were when it first imported them."""

import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path

from ridgedask._errors import TargetError

_NEVER = ("__main__", "__mp_main__", "ridgedask")
_INSTALLED = {"site-packages", "dist-packages"}

# The packages and top-level modules that targets have imported, and the time of that loading.
_BROUGHT: dict[str, int] = {}
# When the files of those with compiled code were last changed.
_COMPILED: dict[Path, int] = {}


def _own() -> dict[str, dict[str, Path]]:
    """By package, the files of the imported modules that are neither installed nor Python's."""
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    standard = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))
    for name, module in sys.modules.copy().items():
        file, package = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if not isinstance(file, str) or package in _NEVER or package in sys.stdlib_module_names:
            continue
        if not (file.startswith(standard) or _INSTALLED & set(Path(file).parts)):
            found[package][name] = Path(file)
    return found


def _is_compiled(files: dict[str, Path]) -> bool:
    """Such a package cannot be imported twice, so it must not have changed."""
    if all(file.suffix == ".py" for file in files.values()):
        return False
    for file in filter(Path.is_file, files.values()):
        if _COMPILED.setdefault(file, changed := file.stat().st_mtime_ns) != changed:
            raise TargetError(
                f"{file} has changed, and Python cannot load a package with compiled code again. "
                "Start a new process, and new workers."
            )
    return True


def forget(loading: int, beside: Path | None = None) -> None:
    """Those that targets imported before this ``loading``, and any that ``beside`` provides."""
    invalidate_caches()
    for package, files in _own().items():
        near = beside and PathFinder.find_spec(package, [str(beside)])
        if _BROUGHT.get(package, 0 if near else loading) >= loading or _is_compiled(files):
            continue
        names = [name for name in sys.modules.copy() if name.partition(".")[0] == package]
        specs = (getattr(sys.modules[name], "__spec__", None) for name in names)
        if any(getattr(spec, "_initializing", False) for spec in specs):
            continue  # this call comes from its import
        for name in names:
            del sys.modules[name]
        for file in files.values():  # cached bytecode misses an edit made within the same second
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()


@contextmanager
def noted(loading: int, sources: list[Path]) -> Iterator[None]:
    """Adds to ``sources`` those that are imported inside."""
    before = _own().keys()
    try:
        yield
    finally:
        for package, files in _own().items():
            if package not in before:
                _BROUGHT[package] = loading
                sources += () if _is_compiled(files) else filter(Path.is_file, files.values())
