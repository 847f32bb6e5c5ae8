"""The one place where a method's name becomes a method."""

from ridgedask._methods.dantzig import DANTZIG
from ridgedask._methods.method import Method
from ridgedask._methods.pencil import PENCIL
from ridgedask._methods.several_outputs import SEVERAL_OUTPUTS
from ridgedask._methods.subspace import SUBSPACE
from ridgedask._settings import Settings


def choose_method(settings: Settings, n_outputs: int = 1) -> Method:
    """Refuses settings that are beyond that method's limits."""
    method = {"subspace": SUBSPACE, "pencil": PENCIL, "dantzig": DANTZIG}[settings.method]
    method = method if n_outputs == 1 else SEVERAL_OUTPUTS
    method.check(settings)
    return method
