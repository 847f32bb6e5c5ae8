"""Single runs of f, each in a file of its own, which the process that made the run writes.

A run that kills its process cannot say so. It leaves the mark that it set when it began.
"""

import hashlib
import os
import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ridgedask._errors import DamagedChunkError
from ridgedask._linalg import Array
from ridgedask._store.metadata import Fields, read_attributes, write_metadata, writing

# A driver is killed for many reasons, and takes its runs with it. The second time is no chance.
_DEATHS_WITH_DRIVERS = 2


def key_of(x: Array) -> str:
    return hashlib.sha256(x.astype("<f8").tobytes()).hexdigest()[:24]


@dataclass(frozen=True)
class RunLog:
    folder: Path
    driver: str = field(default_factory=lambda: uuid.uuid4().hex)

    def keys(self) -> set[str]:
        return {file.stem for file in self.folder.glob("*.json")}

    def write(self, key: str, record: Fields) -> None:
        write_metadata(self.folder / f"{key}.json", {}, record)

    def read(self, key: str) -> Fields:
        """Nothing if it is absent or damaged, so that its run is made again."""
        with suppress(DamagedChunkError):
            return read_attributes(self.folder, f"{key}.json")
        return {}

    def records(self) -> dict[str, Fields]:
        return {key: record for key in sorted(self.keys()) if (record := self.read(key))}

    def in_order(self) -> list[Fields]:
        """Of runs whose keys are their numbers."""
        records = self.records()
        return [records[key] for key in sorted(records, key=int)]

    def forget(self, key: str) -> None:
        (self.folder / f"{key}.json").unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def n_marks(self) -> int:
        """Once no run is going, each is a process that died."""
        return len(list(self.folder.glob("*.begun")))

    @contextmanager
    def begun(self, key: str) -> Iterator[bool]:
        """Around a run. Yields whether it has killed a process before."""
        mark, me = (
            self.folder / f"{key}.begun",
            f"{self.driver} {socket.gethostname()} {os.getpid()}",
        )
        with writing(mark):
            self.folder.mkdir(parents=True, exist_ok=True)
            with mark.open("a+", encoding="utf-8") as file:
                file.seek(0)
                dead = [line for line in file.read().splitlines() if line != me]
                file.write(f"{me}\n")
        try:
            yield len(dead) >= _DEATHS_WITH_DRIVERS or any(self.driver in line for line in dead)
        finally:
            mark.unlink(missing_ok=True)
