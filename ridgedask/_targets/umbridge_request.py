"""A request to a UM-Bridge server, whose time-out leaves out the wait in the server's queue.

A server may run one request at a time, and goes on with one that its client has given up. It says
nothing of its queue, but it takes requests in order. So a request has surely begun once all earlier
ones are answered, or a later one is. Each request of a run, from whichever process, keeps a file
named by the time of its sending, until it or a clearly later one is answered.

Of requests that were sent together and arrived out of order, nobody can say which was the slow one.
Then all answers are kept: a late value does no harm, and a healthy run must not fail. The one that
was overtaken may still hold up the queue, so its file stays, and is marked by a length of 1.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from ridgedask._errors import StuckServerError

# Requests that are sent within this many seconds may arrive in either order.
_DOUBT_SECONDS = 0.25
_LOOKS_A_TIMEOUT = 10
# A queue that does not move for so many time-outs, and at least so many seconds, is stuck.
_STUCK_TIMEOUTS, _STUCK_SECONDS = 10, 60.0
_STUCK = (
    "The UM-Bridge server answers nothing since a run was given up. Restart it if it is stuck on "
    "that run, and run the same command again."
)


class Request:
    """``send()`` on a thread that can be left behind. Without a ``folder`` it knows no others."""

    def __init__(self, send: Callable[[], Any], folder: Path | None = None) -> None:
        self.answer: Future[Any] = Future()
        self._folder, self._was_first = folder, False
        self._sent = time.time_ns()
        if folder is not None:
            folder.mkdir(exist_ok=True)
            (folder / str(self._sent)).touch()
        threading.Thread(None, self._work, "ridgedask-umbridge", [send], daemon=True).start()

    def _waiting(self) -> list[int]:
        with suppress(OSError):
            return sorted(int(file.name) for file in self._folder.iterdir()) if self._folder else []
        return []

    def _work(self, send: Callable[[], Any]) -> None:
        try:
            value = send()
        except Exception as error:
            self._strike_off([self._sent])  # a gateway may have answered, out of turn
            self.answer.set_exception(error)
        else:
            self._book_answer()
            self.answer.set_result(value)

    def _book_answer(self) -> None:
        if self._folder is None:
            return
        earlier = [sent for sent in self._waiting() if sent < self._sent]
        with suppress(OSError):
            self._was_first = not (earlier or (self._folder / str(self._sent)).stat().st_size)
        together = [sent for sent in earlier if self._sent - sent < 1e9 * _DOUBT_SECONDS]
        for sent in together:
            with suppress(OSError):
                os.truncate(self._folder / str(sent), 1)
        self._strike_off({self._sent, *earlier}.difference(together))

    def _strike_off(self, requests: Iterable[int]) -> None:
        if self._folder is not None:
            for sent in requests:
                with suppress(OSError):
                    (self._folder / str(sent)).unlink()

    def result(self, timeout: float, silence: float, remark: str) -> Any:
        """Raises TimeoutError once the server has spent ``timeout`` seconds on this request.
        After ``silence`` seconds the user gets the ``remark``."""
        pause = min(timeout / _LOOKS_A_TIMEOUT, silence)
        start = surely_begun = likely_begun = moved = time.monotonic()
        oldest = None
        while not self.answer.done():
            now, others = time.monotonic(), [sent for sent in self._waiting() if sent != self._sent]
            lead = (self._sent - others[0]) / 1e9 if others else -_DOUBT_SECONDS
            surely_begun = now + pause if lead > -_DOUBT_SECONDS else surely_begun
            likely_begun = now + pause if lead > 0 else likely_begun
            if others[:1] != oldest:
                oldest, moved = others[:1], now
            if now - surely_begun > timeout:
                raise TimeoutError
            if now - moved > max(_STUCK_TIMEOUTS * timeout, _STUCK_SECONDS):
                raise StuckServerError(_STUCK) if lead > 0 else TimeoutError
            if remark and now - start >= silence:
                logging.getLogger(__name__).warning(remark)
                remark = ""
            wait([self.answer], pause)
        # It was sent first and answered first, so the others were waiting for it.
        if self._was_first and time.monotonic() - likely_begun > timeout:
            raise TimeoutError
        return self.answer.result()
