"""The store of a call that names none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import mkdtemp

from ridgedask._errors import RidgeDaskError
from ridgedask._store.store import Store


@contextmanager
def temporary_store() -> Iterator[str]:
    """For its owner alone. It outlives an error if it holds values of a user's f."""
    folder = mkdtemp(prefix="ridgedask-")
    try:
        yield folder
    except BaseException as error:
        if not ((store := Store.at(folder)).holds_values() and "source" in store.read_status()):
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
