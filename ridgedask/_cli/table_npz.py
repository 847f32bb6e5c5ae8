"""A .npz file as a table: a vector is a column, and a matrix `x` is the columns x0, x1, …"""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ridgedask._cli.table_cells import NOTHING, TEXT, WORDS, BadCells
from ridgedask._cli.table_limits import check_bytes, check_columns
from ridgedask._errors import UsageError
from ridgedask._linalg import Array


def _content(column: Array) -> str | None:
    if column.dtype.kind == "f" and np.isnan(column).all():
        return NOTHING
    return {"S": WORDS, "U": WORDS, "M": TEXT}.get(column.dtype.kind)


class NpzTable:
    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                entries = zipfile.ZipFile(file).infolist()
                check_bytes(path, sum(entry.file_size for entry in entries))
                arrays = {name: np.asarray(archive[name]) for name in archive.files}
        except UsageError:
            raise
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(f"{path} cannot be read as a .npz file of numbers: {error}") from error
        names, columns = [], []
        for name, array in arrays.items():
            if array.ndim == 1 or array.shape[1:] == (1,):
                names.append(name)
                columns.append(array.ravel())
            elif array.ndim == 2:
                check_columns(path, len(names) + array.shape[1])
                names += [f"{name}{j}" for j in range(array.shape[1])]
                columns += list(array.T)
            elif array.ndim > 2:
                raise UsageError(f"{name!r} in {path} has shape {array.shape}: it is no table.")
        if not columns:
            raise UsageError(f"{path} holds no vector or matrix.")
        self.path, self.names, self.columns = path, names, columns
        self.has_header = len(arrays) > 1 or len(columns) == 1  # a lone matrix names nothing
        self.contents = {j: found for j, c in enumerate(columns) if (found := _content(c))}
        self.row_numbers = np.arange(len(columns[0]))

    def words(self, column: int) -> list[str]:
        return [word.strip() for word in self.columns[column].astype(str).tolist()]

    def read(self, columns: Sequence[int], gaps: bool = False) -> Array:
        first = columns[0]
        for j in columns:
            name, values = self.names[j], self.columns[j]
            if values.dtype.kind not in "biuf":
                raise UsageError(f"{name!r} in {self.path} holds {values.dtype}, not real numbers.")
            if len(values) != len(self.columns[first]):
                raise UsageError(
                    f"In {self.path}, {name!r} has {len(values):,} rows and "
                    f"{self.names[first]!r} has {len(self.columns[first]):,}."
                )
            if not gaps and len(bad := np.flatnonzero(~np.isfinite(values))):
                raise BadCells(
                    f"{self.path}, row {bad[0]} (counting from 0), column {name!r}: "
                    f"{values[bad[0]]} is not a finite number. That column has {len(bad):,} such.",
                    {repr(name)},
                    only_gaps=True,
                )
        return np.column_stack([self.columns[j] for j in columns]).astype(float)
