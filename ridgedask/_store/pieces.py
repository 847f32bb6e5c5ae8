"""What a long step has finished so far. Tasks write the pieces, and the step's end deletes them."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ridgedask._errors import DamagedChunkError
from ridgedask._store.blocks import Blocks
from ridgedask._store.records import read_memo, write_memo


@dataclass(frozen=True)
class Piece:
    """An array, or a tuple of them."""

    path: Path
    inputs: str  # the tag of what it depends on

    def is_whole(self) -> bool:
        with suppress(DamagedChunkError):
            stored = Blocks.open(self.path)
            current = stored.attributes.get("inputs") == self.inputs
            return current and all(map(stored.is_intact, stored.indices()))
        return False

    def save(self, value: Any) -> Any:
        arrays = value if isinstance(value, tuple) else (value,)
        fields = {str(i): array for i, array in enumerate(arrays)}
        write_memo(self.path, fields | {"types": [a.dtype.name for a in arrays]}, self.inputs)
        return value

    def load(self, kind: Callable[..., Any] | None) -> Any:
        fields = read_memo(Blocks.open(self.path))
        arrays = [fields[str(i)].astype(name) for i, name in enumerate(fields["types"])]
        return arrays[0] if kind is None else kind(*arrays)


@dataclass(frozen=True)
class Pieces:
    stem: Path
    inputs: str
    slots: int  # that the step was first cut for
    _numbers: Iterator[int] = field(default_factory=count)

    def next(self) -> Piece:
        return Piece(Path(f"{self.stem}-{next(self._numbers)}"), self.inputs)

    def delete(self) -> None:
        for path in self.stem.parent.glob(f"{self.stem.name}*"):
            shutil.rmtree(path, ignore_errors=True)
