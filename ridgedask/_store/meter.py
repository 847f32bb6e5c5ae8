"""The count of all points that f has been asked for one store, by any process, and its ceiling.

Points are counted before f sees them, so no kill loses any. The count is the name of an empty
folder, and to add is to rename it. That fails if another process was first, on any file system.
"""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ridgedask._errors import ResourceError, StoreError
from ridgedask._store.metadata import require_shared, writing

# A process that was not first pauses for a random share of these, which double.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1e-3, 1.0
# Longer than NFS shows an old listing.
_PATIENCE_SECONDS = 90.0

_jitter = random.SystemRandom()  # leaves alone the generator that f may have seeded


class _Credit(threading.local):
    """What this thread has counted and not yet asked."""

    points = 0


_credit = _Credit()


@dataclass(frozen=True)
class Meter:
    folder: Path
    ceiling: int | None

    def _counts(self) -> list[int]:
        require_shared(self.folder)
        return sorted(int(entry.name) for entry in self.folder.iterdir() if entry.name.isdecimal())

    def start(self, known: int) -> None:
        """At ``known`` if the store has no count. One that was copied over itself has several."""
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            *older, latest = self._counts() or [known]
            (self.folder / str(latest)).mkdir(exist_ok=True)
            for count in older:
                (self.folder / str(count)).rmdir()

    def add(self, points: int) -> int:
        """Returns the new count. Adds nothing if that would pass the ceiling."""
        pause, deadline = _FIRST_PAUSE_SECONDS, time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with writing(self.folder), suppress(FileNotFoundError):
                for count in self._counts()[-1:]:  # a listing may miss what is being renamed
                    self._require(count, points)
                    if points:
                        (self.folder / str(count)).rename(self.folder / str(count + points))
                    return count + points
            time.sleep(_jitter.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        raise StoreError(f"{self.folder} has lost its count of queries. Run this again.")

    def _require(self, count: int, points: int) -> None:
        if self.ceiling is not None and points > 0 and count + points > self.ceiling:
            raise ResourceError(
                f"{count:,} of max_queries = {self.ceiling:,} are spent, with those that were made "
                f"again after a failure or a lost worker, and f needs {points:,} more. Resume with "
                "a larger max_queries."
            )

    def charge(self, points: int) -> None:
        """Before f is asked."""
        if points > _credit.points:
            self.add(points - _credit.points)
        _credit.points = max(0, _credit.points - points)

    @contextmanager
    def prepaid(self, points: int) -> Iterator[None]:
        """Count a block's points at once, which spares its calls the file system. Those that it
        does not ask are taken off again."""
        if points:
            self.add(points)
        _credit.points = points
        try:
            yield
        finally:
            left, _credit.points = _credit.points, 0
            if left:
                self.add(-left)
