"""A run's store, opened for writing by one process at a time."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ridgedask._errors import DamagedChunkError, RidgeCountError, StoreError, UsageError
from ridgedask._store import lock
from ridgedask._store.metadata import (
    Fields,
    array_metadata,
    read_attributes,
    write_group,
    write_metadata,
)

FORMAT = 5
_PACKAGES = ("ridgedask", "numpy", "scipy", "dask", "distributed", "zarr")
_EARLIER: Fields = {"sketch": False, "surrogate": False, "link": "identity", "norm": "none"}
_EARLIER |= {"distributions": None, "correlation": None}
CHOSEN = ("method", "link", "sketch", "norm")  # by a run, if they are "auto"
_GROUPS = ("samples", "work", "outcome")
# Nothing could rebuild the books, and a crash is likeliest to hit the file that is written most.
_STATUS_FILES = ("zarr.json", "spare.json")
_DIFFERENCES_SHOWN = 8


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    """Entry by entry, since a long list would be cut off before the one that differs."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for i, pair in enumerate(zip(old, new, strict=True)):
            part = f"{('lower', 'upper')[i]} bounds" if name == "bounds" else f"{name}[{i}]"
            yield from _differences(part, *pair)
    elif old != new:
        yield f"{name} was {old!r:.400}, now {new!r:.400}"


@dataclass(frozen=True)
class Store:
    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Store":
        if not isinstance(path, str | os.PathLike) or "://" in str(path) or not str(path):
            raise UsageError(f"store must be the path of a folder, not {path!r}.")
        return cls(Path(path).expanduser().resolve())

    @property
    def live(self) -> Path:
        """An empty array: its attributes are the status, and its folder holds the lock, job
        scripts and logs, where Zarr's readers do not stumble over them."""
        return self.path / "live"

    def header(self) -> Fields:
        """Format, settings and package versions. Refuses whatever is not a store."""
        if not self.path.exists():
            raise StoreError(f"There is no store at {self.path}.")
        try:
            header = read_attributes(self.path)
        except DamagedChunkError as error:
            raise StoreError(f"{error} {self._header_advice()}") from error
        if not header and (self.live / _STATUS_FILES[-1]).exists():
            raise StoreError(f"{self.path / 'zarr.json'} is missing. {self._header_advice()}")
        if "ridgedask_format" not in header:
            raise StoreError(
                f"{self.path} is not a ridgedask store, and was left untouched. A new store "
                "needs a new or empty folder."
            )
        if header["ridgedask_format"] not in range(1, FORMAT + 1):
            raise StoreError(
                f"{self.path} has store format {header['ridgedask_format']}, and this release "
                f"reads formats up to {FORMAT}. Upgrade ridgedask."
            )
        return header

    def _header_advice(self) -> str:
        """A later format may have another kind of checksum."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            header = json.loads((self.path / "zarr.json").read_bytes())["attributes"]
            if (stated := header["ridgedask_format"]) > FORMAT:
                return f"Or it has store format {stated}, as it says. Upgrade ridgedask if so."
        return "The store was left untouched. Restore that file, or choose another store."

    def read_status(self) -> Fields:
        """From the first of its two copies that is intact."""
        faults = []
        for name in _STATUS_FILES:
            try:
                if status := read_attributes(self.live, name):
                    return status
            except DamagedChunkError as error:
                faults.append(str(error))
        if faults:
            raise StoreError(
                f"{' '.join(faults)} Delete what is damaged and run the same command again: the "
                "samples will stay, but the counts of queries will be too low."
            )
        return {}

    def write_status(self, status: Fields) -> None:
        node = array_metadata(shape=(0,), chunks=(1,), dtype="uint8")
        for name in reversed(_STATUS_FILES):
            write_metadata(self.live / name, node, status)

    def is_locked(self) -> bool:
        return lock.is_locked(self.live)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def sample_bytes(self) -> int:
        return sum(file.stat().st_size for file in (self.path / "samples").rglob("*"))

    @contextmanager
    def claim(self, settings: Fields) -> Iterator[None]:
        """Create the store, or check that it is this run's, and keep others out meanwhile."""
        if not self._is_blank():
            settings = self._adopted(settings)
            self._check(settings)
        with lock.locked(self.path, self.live):
            self._bind(settings)
            yield

    def _is_blank(self) -> bool:
        """Absent, empty, or killed before its header was written."""
        if not self.path.is_dir():
            return not self.path.exists()
        names = {entry.name for entry in self.path.iterdir() if entry.suffix != ".partial"}
        if names == {"live"} and self.live.is_dir():
            return all(entry.name.startswith(lock.NAME) for entry in self.live.iterdir())
        return not names

    def settings(self) -> Fields:
        """A store from before a setting existed has the value that its release behaved like."""
        return _EARLIER | self.header()["settings"]

    def _adopted(self, settings: Fields) -> Fields:
        """A setting takes the store's value if it is "auto", or what the store's run chose."""
        if self._is_unused():
            return settings
        stored, chosen = self.settings(), self.read_status().get("choice") or {}
        if stored.get("method") in ("fit", "approximate"):  # which `identify` cannot go on with
            return settings
        same = (n for n in CHOSEN if n in settings and settings[n] in ("auto", chosen.get(n)))
        return settings | {name: stored[name] for name in same}

    def holds_values(self) -> bool:
        return any(chain(self.path.glob("*/*/zarr.json"), self.live.glob("runs/*.json")))

    def _is_unused(self) -> bool:
        """It failed before its first sample, as with a wrong dim: nothing can be lost."""
        self.header()
        return self.read_status().get("state") == "failed" and not self.holds_values()

    def _changed(self, settings: Fields) -> list[str]:
        """The SVDs "auto" and "tsqr" differ only in speed, so either resumes the other."""
        pairs = {n: [old, settings[n]] for n, old in self.settings().items() if n in settings}
        if "compressed" not in pairs.get("svd", ["compressed"]):
            del pairs["svd"]
        return [name for name, (old, new) in pairs.items() if old != new]

    def _check(self, settings: Fields) -> None:
        stored = self.settings()
        changed, status = self._changed(settings), self.read_status()
        refused = status.get("cause") in (RidgeCountError.__name__, UsageError.__name__)
        if changed == ["n_ridges"] and refused:
            return
        if changed and not self._is_unused():
            found = (text for n in changed for text in _differences(n, stored[n], settings[n]))
            differences = "; ".join(islice(found, _DIFFERENCES_SHOWN))
            raise StoreError(
                f"{self.path} holds a run with other settings ({differences}), and was left "
                "untouched. Repeat those settings to resume, or choose another store."
            )

    def _bind(self, settings: Fields) -> None:
        if self._is_blank():
            header: Fields = {"ridgedask_format": FORMAT, "settings": settings}
            write_group(
                self.path, header | {"versions": {name: version(name) for name in _PACKAGES}}
            )
        else:
            self._check(settings)  # again, now that nobody else can write
            if self._changed(settings) or self._is_unused():
                write_group(self.path, self.header() | {"settings": settings})

    def upgrade(self) -> None:
        """Before the first write. Each format only adds to the one before, but an earlier release
        would take stale steps for current, or the ridges inside a surrogate or a link for f."""
        if (header := self.header())["ridgedask_format"] != FORMAT:
            if header["settings"].get("svd") == "tsqr":  # which was the default, and did as "auto"
                header["settings"]["svd"] = "auto"
            write_group(self.path, header | {"ridgedask_format": FORMAT})
        for name in _GROUPS:  # they hold nothing, so writing them heals them
            if name != "outcome" or not (self.path / "work" / name).exists():
                write_group(self.path / name, {})
