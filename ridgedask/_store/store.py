"""A run's store, opened for writing by one process at a time."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import zarr
from filelock import FileLock, Timeout

from ridgedask._errors import DamagedChunkError, RidgeCountError, StoreError, UsageError
from ridgedask._store.blocks import writing
from ridgedask._store.records import Fields, read_attributes

FORMAT = 2
_PACKAGES = ("ridgedask", "numpy", "scipy", "dask", "distributed", "zarr")
_EARLIER: Fields = {"sketch": False}
_GROUPS = ("samples", "work", "outcome")
# `status` holds the lock for an instant to see whether it is free.
_LOCK_SECONDS = 1.0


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
        header = read_attributes(self.path)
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

    def read_status(self) -> Fields:
        try:
            return read_attributes(self.live)
        except DamagedChunkError:
            return {}

    def write_status(self, status: Fields) -> None:
        with writing(self.live):
            try:
                zarr.open_array(self.live, mode="r+", zarr_format=3).attrs.put(status)
            except (FileNotFoundError, ValueError):
                (self.live / "zarr.json").unlink(missing_ok=True)
                zarr.create_array(self.live, shape=(0,), dtype="uint8", attributes=status)

    def is_locked(self) -> bool:
        lock = FileLock(self.live / "lock", timeout=0)
        try:
            with lock:
                return False
        except Timeout:
            return True
        except OSError:  # someone else's store, or a read-only one
            return False

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    @contextmanager
    def claim(self, settings: Fields) -> Iterator[None]:
        """Create the store, or check that it is this run's, and keep others out meanwhile."""
        if not self._is_blank():
            settings = self._adopted(settings)
            self._check(settings)
        lock = FileLock(self.live / "lock", timeout=_LOCK_SECONDS, thread_local=False)
        with writing(self.path):
            self.live.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                status = self.read_status()
                raise StoreError(
                    f"{self.path} is in use by another process (pid {status.get('pid')} on "
                    f"{status.get('host')}). Wait for it to end, or choose another store."
                ) from None
        try:
            self._bind(settings)
            yield
        finally:
            lock.release()

    def _is_blank(self) -> bool:
        """Absent, empty, or killed before its header was written."""
        if not self.path.is_dir():
            return not self.path.exists()
        names = {entry.name for entry in self.path.iterdir() if entry.suffix != ".partial"}
        if names == {"live"} and self.live.is_dir():
            return {entry.name for entry in self.live.iterdir()} <= {"lock"}
        return not names

    def settings(self) -> Fields:
        """A store from before a setting existed has the value that its release behaved like."""
        return _EARLIER | self.header()["settings"]

    def _adopted(self, settings: Fields) -> Fields:
        stored = settings if self._is_unused() else self.settings()
        return settings | {name: stored[name] for name in _EARLIER if settings.get(name) == "auto"}

    def _is_unused(self) -> bool:
        """It failed before its first sample, as with a wrong dim: nothing can be lost."""
        self.header()
        return self.read_status().get("state") == "failed" and not any(
            self.path.glob("*/*/zarr.json")
        )

    def _check(self, settings: Fields) -> None:
        stored = self.settings()
        changed = [name for name in stored if name in settings and stored[name] != settings[name]]
        status = self.read_status()
        if changed == ["n_ridges"] and status.get("cause") == RidgeCountError.__name__:
            return
        if changed and not self._is_unused():
            differences = "; ".join(
                f"{name} was {stored[name]!r:.60}, now {settings[name]!r:.60}" for name in changed
            )
            raise StoreError(
                f"{self.path} holds a run with other settings ({differences}), and was left "
                "untouched. Repeat those settings to resume, or choose another store."
            )

    def _bind(self, settings: Fields) -> None:
        if self._is_blank():
            header: Fields = {"ridgedask_format": FORMAT, "settings": settings}
            self._put(header | {"versions": {name: version(name) for name in _PACKAGES}})
        else:
            self._check(settings)  # again, now that nobody else can write
            if _EARLIER | settings != self.settings():
                self._put(self.header() | {"settings": settings})

    def _put(self, header: Fields) -> None:
        with writing(self.path):
            zarr.open_group(self.path, mode="a", attributes=dict(header)).attrs.put(header)

    def upgrade(self) -> None:
        """Before the first write. Format 2 only adds to format 1, but an earlier release would
        take its stale steps for current."""
        if (header := self.header())["ridgedask_format"] != FORMAT:
            self._put(header | {"ridgedask_format": FORMAT})
        with writing(self.path):
            for name in _GROUPS:
                if name != "outcome" or not (self.path / "work" / name).exists():
                    zarr.open_group(self.path / name, mode="a")
