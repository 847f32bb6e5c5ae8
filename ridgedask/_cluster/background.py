"""A thread that lasts as long as a ``with`` block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run ``work(stop)``. Leaving the block sets ``stop``, and waits for it to return."""
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def every(seconds: float, action: Callable[[], object]) -> AbstractContextManager[None]:
    def repeat(stop: threading.Event) -> None:
        while not stop.wait(seconds):
            action()

    return in_background(repeat)
