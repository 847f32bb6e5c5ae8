"""Keeps standard output for results."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

_STDOUT, _STDERR = 1, 2


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send whatever f, its libraries or its workers print to standard error."""
    sys.stdout.flush()
    with ExitStack() as stack:
        original = os.dup(_STDOUT)
        stack.callback(os.close, original)
        stack.callback(os.dup2, original, _STDOUT)
        stack.callback(sys.stdout.flush)
        os.dup2(_STDERR, _STDOUT)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield
