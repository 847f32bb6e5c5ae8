"""What `load`, `status` and `report` read. A finished result stays until a new one is whole."""

import shutil
from pathlib import Path

from ridgedask._store.metadata import write_group, writing
from ridgedask._store.records import Fields, write_record
from ridgedask._store.store import Store


def outcome_folder(store: Store) -> Path:
    """The new outcome, if a run died between removing the old one and renaming the new."""
    path, new = store.path / "outcome", store.path / "work" / "outcome"
    return new if new.exists() and not path.exists() else path


class Outcome:
    def __init__(self, store: Store, replacing: bool) -> None:
        self._store, self._replacing = store, replacing
        self.records: dict[str, Fields] = {}

    def publish(self, name: str, fields: Fields) -> None:
        """A first run shows each record at once, for reports on its progress."""
        self.records[name] = fields
        if not self._replacing:
            write_record(self._store.path / "outcome" / name, fields)

    def withdraw(self) -> dict[str, Fields]:
        """Take back, and return, all that this run has published."""
        records, self.records = self.records, {}
        for name in records if not self._replacing else ():
            with writing(path := self._store.path / "outcome" / name):
                (path / "zarr.json").unlink()
                shutil.rmtree(path)
        return records

    def commit(self) -> None:
        if not self._replacing:
            return
        path, work = self._store.path / "outcome", self._store.path / "work"
        with writing(path):
            if (current := outcome_folder(self._store)) != path:
                current.rename(path)
            for leftover in ("replaced", "outcome"):
                shutil.rmtree(work / leftover, ignore_errors=True)
            write_group(work / "outcome", {})
            for name, fields in self.records.items():
                write_record(work / "outcome" / name, fields)
            if path.exists():
                path.rename(work / "replaced")
            (work / "outcome").rename(path)
        shutil.rmtree(work / "replaced", ignore_errors=True)
