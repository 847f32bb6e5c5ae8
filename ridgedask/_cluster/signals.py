"""Signals as exceptions in the main thread, so that every ``finally`` runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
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


@dataclass
class _Stopping:
    signals: list[int] = field(default_factory=list)  # those that have come
    impatient: bool = False


_stopping = _Stopping()


@contextmanager
def stoppable() -> Iterator[None]:
    """The first signal raises `Stopped`. Only another Ctrl-C may cut the cleaning up short, or any
    signal the part of it that is `until_next_signal`."""

    def stop(number: int, _: Any) -> None:
        _stopping.signals.append(number)
        if len(_stopping.signals) == 1 or number == signal.SIGINT or _stopping.impatient:
            raise Stopped(number)

    with ExitStack() as stack:
        stack.callback(_stopping.signals.clear)
        for name in _STOPS:
            stack.enter_context(handling(name, stop))
        yield


@contextmanager
def until_next_signal() -> Iterator[None]:
    """For a wait that may never end. A second signal ends it, even one that came just before."""
    _stopping.impatient = True
    try:
        if len(_stopping.signals) > 1:
            raise Stopped(_stopping.signals[-1])
        yield
    finally:
        _stopping.impatient = False
