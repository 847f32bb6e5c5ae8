"""The largest tables that are read. Anything beyond is refused before it takes time or memory."""

from pathlib import Path

import psutil
from dask.utils import format_bytes

from ridgedask._errors import UsageError

MOST_COLUMNS = 100_000
# That many numbers with all their digits, and room to spare.
LONGEST_LINE = 40 * MOST_COLUMNS
# While a table is read, it is held at least twice.
_COPIES = 2


def check_columns(path: Path, count: int) -> None:
    if count > MOST_COLUMNS:
        raise UsageError(
            f"{path} has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Each sample must "
            "be a row."
        )


def check_bytes(path: Path, count: int) -> None:
    if _COPIES * count > (memory := psutil.virtual_memory().total):
        raise UsageError(
            f"{path} holds {format_bytes(count)}, and the limit is half of this machine's "
            f"{format_bytes(memory)} of memory. In Python, `fit` reads Zarr and Dask arrays of "
            "any length."
        )
