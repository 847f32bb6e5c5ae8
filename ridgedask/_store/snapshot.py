"""Everything that a store says about its run, read without changing it or running any code."""

import os
import socket
import time
from dataclasses import dataclass

from ridgedask._errors import StoreError
from ridgedask._settings import default_names
from ridgedask._store.outcome import outcome_folder
from ridgedask._store.records import Fields, read_record
from ridgedask._store.store import Store

OUTCOMES = (
    "gradient_spectrum",
    "hessian_spectrum",
    "jacobian_spectrum",
    "searches",
    "inputs",
    "runs",
    "failures",
    "surrogate",
    "choice",
    "model",
    "verdict",
)
# A driver rewrites its status every second or two. File locks do not cross nodes on every file
# system, so a driver on another host counts as alive while its status is younger than this.
_HEARTBEAT_SECONDS = 30.0


def current_status(store: Store) -> Fields:
    """The stored status, with a run that died without a word shown as interrupted."""
    store.header()
    status: Fields = {"state": "interrupted", "stages": {}, "ledger": {}} | store.read_status()
    if status["state"] == "running" and not store.is_locked():
        status |= store.read_status()  # it may have ended between the two looks
        elsewhere = status.get("host") != socket.gethostname()
        recent = time.time() - status.get("updated", 0) < _HEARTBEAT_SECONDS
        if status["state"] == "running" and not (elsewhere and recent):
            status["state"] = "interrupted"
    return status


@dataclass(frozen=True)
class Snapshot:
    settings: Fields
    versions: Fields
    status: Fields
    outcome: dict[str, Fields]  # those of OUTCOMES that the run has reached

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], known: dict[str, Fields] | None = None
    ) -> "Snapshot":
        store = Store.at(path)
        header = store.header()
        records = {
            name: (known or {}).get(name) or read_record(outcome_folder(store) / name)
            for name in OUTCOMES
        }
        outcome = {name: fields for name, fields in records.items() if fields is not None}
        return cls(header["settings"], header["versions"], current_status(store), outcome)

    def require_whole(self, path: str | os.PathLike[str]) -> None:
        """Of a finished run, in which no record is on its way."""
        folder, needed = outcome_folder(Store.at(path)), ["model", "verdict"]
        needed += ["surrogate"] * bool(self.settings.get("surrogate"))
        needed += ["surrogate", "runs"] * (self.settings["method"] == "approximate")
        needed += ["choice"] * (self.settings.get("link", "identity") != "identity")
        for name in OUTCOMES:
            expected = name in needed or (folder / name).exists()
            if expected and name not in self.outcome:
                raise StoreError(
                    f"{folder / name / 'zarr.json'} is missing. Run the same command again to "
                    "rebuild it."
                )

    @property
    def choice(self) -> Fields:
        """The method and the link, and `why` if the run chose the method itself."""
        asked = {
            "method": self.settings.get("method"),
            "link": self.settings.get("link", "identity"),
        }
        made = self.outcome.get("choice") or self.status.get("choice") or {}
        return asked | {"why": None} | made

    @property
    def input_names(self) -> list[str]:
        names = self.status.get("input_names")
        return names or default_names(self.settings["dim"])

    def output_names(self, count: int) -> list[str]:
        plain = [f"y{k}" for k in range(count)] if count > 1 else ["y"]
        return self.status.get("output_names") or plain
