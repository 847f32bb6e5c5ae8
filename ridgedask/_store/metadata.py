"""A store's zarr.json files, each with a checksum of itself among its attributes."""

import json
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zarr

from ridgedask._errors import DamagedChunkError, StoreError
from ridgedask._store.lease import fence

Fields = dict[str, Any]

_KEY = "ridgedask_checksum"
# Format 1 has no checksums. Either the key or the value gives a later file away, and no one fault
# spoils both.
_MARKS = re.compile(rb'"ridgedask_checksum":|: "crc32:[0-9a-f]{8}"')


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        fence(path)
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror or error}. Finished blocks stay; free some "
            "disk space or mend the permissions, and run the same command again."
        ) from error


def require_shared(folder: Path) -> None:
    if not folder.is_dir():
        raise StoreError(
            f"{folder} cannot be seen from this process. The store must be on a file system that "
            "the driver and every worker share."
        )


def _checksum(document: Fields) -> str:
    """Of the content and not the layout, so that Zarr may rewrite or consolidate a file."""
    content = {key: value for key, value in document.items() if key != "consolidated_metadata"}
    return f"crc32:{zlib.crc32(json.dumps(content, sort_keys=True).encode()):08x}"


def array_metadata(**options: Any) -> Fields:
    """What Zarr would write for such an array."""
    files: dict[str, Any] = {}
    zarr.create_array(files, zarr_format=3, **options)
    return json.loads(files["zarr.json"].to_bytes())


def write_metadata(file: Path, node: Fields, attributes: Fields) -> None:
    """In one step, so that no reader sees the file without its checksum."""
    checksum = _checksum(json.loads(json.dumps(node | {"attributes": attributes})))  # as it is read
    text = json.dumps(node | {"attributes": attributes | {_KEY: checksum}}, indent=2)
    partial = file.with_suffix(f".{uuid.uuid4().hex}.partial")
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, encoding="ascii")
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def write_group(path: Path, attributes: Fields) -> None:
    write_metadata(path / "zarr.json", {"zarr_format": 3, "node_type": "group"}, attributes)


def read_attributes(path: Path, name: str = "zarr.json") -> Fields:
    """The attributes of the group or array at ``path``; nothing if there is none."""
    file = path / name
    try:
        text = file.read_bytes()
        document = json.loads(text)
        stored = document.setdefault("attributes", {}).pop(_KEY, None)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise DamagedChunkError(f"{file} cannot be read: {error.strerror or error}.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedChunkError(f"{file} is damaged: {error}.") from error
    if _MARKS.search(text) and stored != _checksum(document):
        raise DamagedChunkError(f"{file} is damaged: it does not match its checksum.")
    return document["attributes"]
