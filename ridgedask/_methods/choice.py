"""The one place where a method's name becomes a method."""

from ridgedask._methods.dantzig import DANTZIG
from ridgedask._methods.method import Method
from ridgedask._methods.pencil import PENCIL
from ridgedask._methods.subspace import SUBSPACE
from ridgedask._settings import Settings


def choose_method(settings: Settings) -> Method:
    """Refuses settings that are beyond that method's limits."""
    method = {"subspace": SUBSPACE, "pencil": PENCIL, "dantzig": DANTZIG}[settings.method]
    method.check(settings)
    return method
