"""Signals as exceptions in the main thread, so that every ``finally`` runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# What `sbatch --signal` sends ahead of a driver's time limit.
TIME_LIMIT = "SIGUSR1"
_STOPS = ("SIGINT", "SIGTERM", "SIGHUP", TIME_LIMIT)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextmanager
def handling(name: str, handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Leaves alone a signal that this system lacks or that is ignored, as under nohup."""
    number = getattr(signal, name, None)
    in_main = threading.current_thread() is threading.main_thread()
    if number is None or not in_main or signal.getsignal(number) == signal.SIG_IGN:
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def stoppable() -> Iterator[None]:
    """The first signal raises `Stopped`. Only another Ctrl-C may cut the cleaning up short."""
    stopping = False

    def stop(number: int, _: Any) -> None:
        nonlocal stopping
        if not stopping or number == signal.SIGINT:
            stopping = True
            raise Stopped(number)

    with ExitStack() as stack:
        for name in _STOPS:
            stack.enter_context(handling(name, stop))
        yield


@contextmanager
def alarm() -> Iterator[Callable[[Exception], None]]:
    """A function with which another thread raises an error in the main one, even while that
    waits for Dask. The other thread must have ended before the ``with`` block does."""
    errors: list[Exception] = []

    def handler(*_: Any) -> None:
        if errors:
            raise errors.pop()

    def sound(error: Exception) -> None:
        errors.append(error)
        signal.pthread_kill(main, signal.SIGUSR2)

    main = threading.get_ident()
    previous = signal.signal(signal.SIGUSR2, handler)
    try:
        yield sound
    finally:
        signal.signal(signal.SIGUSR2, previous)
