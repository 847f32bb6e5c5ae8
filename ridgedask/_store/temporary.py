"""The store of a call that names none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from tempfile import mkdtemp

from ridgedask._errors import RidgeDaskError
from ridgedask._store.store import Store


@contextmanager
def given_or_temporary(path: str | PathLike[str] | None) -> Iterator[str | PathLike[str]]:
    """A temporary store is for its owner alone. It outlives an error if it holds values of f."""
    if path is not None:
        yield path
        return
    folder = mkdtemp(prefix="ridgedask-")
    try:
        yield folder
    except BaseException as error:
        if not Store.at(folder).holds_values():
            shutil.rmtree(folder, ignore_errors=True)
            raise
        advice = (
            f"What f has answered is kept in the temporary store {folder}. To resume, call this "
            f"again with store={folder!r}. Otherwise delete that folder."
        )
        if isinstance(error, RidgeDaskError):
            error.args = (f"{error}\n{advice}", *error.args[1:])
        else:
            error.add_note(advice)
        raise
    shutil.rmtree(folder, ignore_errors=True)
