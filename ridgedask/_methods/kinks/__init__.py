"""The method for piecewise linear profiles, whose kinks lie on hyperplanes aᵢ·x + bᵢ = 0."""

from ridgedask._errors import UsageError
from ridgedask._methods.kinks.claims import claims
from ridgedask._methods.method import Method
from ridgedask._settings import Settings


def _check(settings: Settings) -> None:
    if settings.gamma is not None or settings.starts == "random":
        raise UsageError('gamma and starts="random" are for method="subspace".')


KINKS = Method("kinks", claims, _check)
