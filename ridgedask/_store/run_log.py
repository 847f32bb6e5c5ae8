"""Single runs of f, each in a file of its own, which the process that made the run writes.

A run that kills its process cannot say so. It leaves the mark that it set when it began, which
names every process that has died with it.

A failure is *open* while its record says when it `began`: it may yet turn out to be part of an
outage. Then it is forgotten, and otherwise settled.
"""

import hashlib
import math
import os
import socket
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ridgedask._errors import DamagedChunkError, KilledRunError
from ridgedask._linalg import Array
from ridgedask._store.metadata import (
    Fields,
    read_attributes,
    require_shared,
    write_metadata,
    writing,
)

# Fewer runs than this share, or a single one, do not set the number of outputs.
_STRAY = 0.1


def key_of(x: Array) -> str:
    return hashlib.sha256(x.astype("<f8").tobytes()).hexdigest()[:24]


def full_width(widths: Counter[int]) -> int:
    """The number of f's outputs, from how many runs gave each. A solver that gives up returns
    fewer, and may do so more often than not."""
    enough = min(max(2, math.ceil(_STRAY * widths.total())), max(widths.values(), default=0))
    return max((width for width, count in widths.items() if count >= enough), default=0)


def with_width(record: Fields, width: int) -> Fields:
    """As a failure, if it has another number of outputs."""
    if record["error"] or len(record["y"]) == width:
        return record
    error = f"f returned {len(record['y'])} outputs, where other runs have {width}."
    return record | {"y": None, "error": error}


def _lines(file: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return file.read_text("utf-8", "replace").splitlines()
    return []


@dataclass(frozen=True)
class RunLog:
    folder: Path
    driver: str = field(default_factory=lambda: uuid.uuid4().hex)

    def keys(self) -> set[str]:
        return {file.stem for file in self.folder.glob("*.json")}

    def write(self, key: str, record: Fields) -> None:
        require_shared(self.folder.parent)
        write_metadata(self.folder / f"{key}.json", {}, record)

    def read(self, key: str) -> Fields:
        """Nothing if it is absent or damaged, so that its run is made again."""
        with suppress(DamagedChunkError):
            return read_attributes(self.folder, f"{key}.json")
        return {}

    def records(self) -> dict[str, Fields]:
        return {key: record for key in sorted(self.keys()) if (record := self.read(key))}

    def runs(self) -> dict[str, Fields]:
        """Of `approximate`, whose keys are their numbers: in order, and all of one width."""
        records = self.records()
        width = full_width(Counter(len(r["y"]) for r in records.values() if not r["error"]))
        return {key: with_width(records[key], width) for key in sorted(records, key=int)}

    def settle(self, key: str, **more: int) -> None:
        if "began" in (record := self.read(key)):
            del record["began"]
            self.write(key, record | more)

    def forget(self, *keys: str) -> None:
        with writing(self.folder):
            for key in keys:
                (self.folder / f"{key}.json").unlink(missing_ok=True)

    def _mark(self, x: Array) -> Path:
        return self.folder / f"{key_of(x)}.begun"

    @property
    def _me(self) -> str:
        return f"{self.driver} {socket.gethostname()} {os.getpid()}"

    def deaths(self, x: Array) -> list[str]:
        """The processes that ended while they ran ``x``."""
        return [line for line in _lines(self._mark(x)) if line != self._me]

    def all_deaths(self, ending: str = "begun") -> list[str]:
        """Once no run is going. Or those that their runs have "outlived"."""
        return [line for file in self.folder.glob(f"*.{ending}") for line in _lines(file)]

    def forget_deaths(self) -> None:
        for file in (*self.folder.glob("*.begun"), *self.folder.glob("*.outlived")):
            with suppress(OSError):  # it must not hide the error that ends the run
                file.unlink()

    @contextmanager
    def begun(self, x: Array) -> Iterator[None]:
        """Around a run."""
        mark, dead = self._mark(x), self.deaths(x)

        def note(file: Path, lines: list[str]) -> None:
            with writing(file):
                self.folder.mkdir(exist_ok=True)
                file.write_text("".join(f"{line}\n" for line in lines), "utf-8")

        require_shared(self.folder.parent)
        note(mark, [*dead, self._me])
        try:
            yield
        except KilledRunError:
            note(mark, [*dead, f"program {uuid.uuid4().hex}"])
            raise
        except BaseException:
            note(mark, dead)
            raise
        if dead:
            note(mark.with_suffix(".outlived"), dead)
        mark.unlink(missing_ok=True)
