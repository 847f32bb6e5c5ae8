"""A UM-Bridge server: the options in its URL, and requests that are tried again.

The umbridge client drops the server's own account of some errors, and cannot read the NaN that its
own server sends. So requests about a model are posted from here.
"""

import hashlib
import json
import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit
from weakref import WeakValueDictionary

from ridgedask._errors import (
    FailedRunError,
    RidgeDaskError,
    TargetError,
    TimedOutError,
    UsageError,
)
from ridgedask._targets.loading import import_extra
from ridgedask._targets.target import CALLER
from ridgedask._targets.umbridge_request import Request

# A server that is up accepts a connection at once, however long its answer takes.
_CONNECT_SECONDS = 10.0
# After this long the user hears of the wait: for a model's description, and for a point.
_SILENT_SECONDS, _POINT_SECONDS = 10.0, 600.0
# Pauses between attempts double from the first to the longest.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30.0
_SHOWN_CHARACTERS = 4000
# The Python server prints its outputs as Python does.
_NOT_JSON = {"nan": "NaN", "inf": "Infinity", "None": "null"}
# Statuses with which a model answers or fails. Any other comes from the way to it.
_OF_THE_MODEL = (200, 400, 422, 500)

# A point that is asked again waits for the request that it still has in flight.
_IN_FLIGHT: WeakValueDictionary[str, Request] = WeakValueDictionary()
_SENDING = threading.Lock()


class _Refusal(Exception):
    """An error reply of the protocol."""


class _Crash(OSError):
    """The reply of a server whose model has raised an error, or of some other kind of server."""


class _Away(OSError):
    """A reply that is not the model's, such as a gateway's."""


def _shown(text: str) -> str:
    """Both ends of a long text: a solver's log has the cause at its end."""
    half = _SHOWN_CHARACTERS // 2
    text = text if len(text) <= 2 * half else f"{text[:half]} ... {text[-half:]}"
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text).strip()


def _field(response: Any, key: str) -> Any:
    text, reply = response.content.decode(errors="replace"), None
    if text.startswith('{"output"'):
        text = re.sub("|".join(_NOT_JSON), lambda word: _NOT_JSON[word[0]], text)
    with suppress(ValueError):
        reply = json.loads(text)
    if response.status_code not in _OF_THE_MODEL:
        raise _Away(f"{response.status_code} {text}")
    if isinstance(reply, dict) and (error := reply.get("error")):
        parts = error.values() if isinstance(error, dict) else [error]
        raise _Refusal(": ".join(map(str, parts)))
    if isinstance(reply, dict) and key in reply:
        return reply[key]
    # The C++ server, and so the load balancer, puts an exception's text into this header.
    raise _Crash(f"{response.status_code} {response.headers.get('EXCEPTION_WHAT') or text}")


@dataclass(frozen=True)
class Server:
    """A URL, and the options in its query string."""

    url: str
    model: str | None = None
    timeout: float = math.inf  # seconds that the server may spend on one request
    retries: int = 4
    gradient: bool = True
    config: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, spec: str) -> "Server":
        url, _, query = spec.partition("?")
        try:
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0 or parts.fragment:
                raise ValueError("it is not of the form http://host:port?option=value")
        except ValueError as error:
            raise UsageError(f"The target is not a usable URL: {error}.") from error
        pairs = (pair.partition("=") for pair in query.split("&") if pair)
        options = {unquote_plus(name): text for name, _, text in pairs}
        return cls(url.rstrip("/"), **{name: _option(name, text) for name, text in options.items()})

    def __str__(self) -> str:
        """Without the password: errors are kept in the store and shown in reports."""
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    @property
    def config_digest(self) -> str:
        """Not its text, which may hold a secret. The order of its keys does not count."""
        config = json.loads(json.dumps(self.config), parse_float=Decimal, parse_int=Decimal)
        text = json.dumps(config, sort_keys=True, default=lambda n: [str(n.normalize())])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def post(self, route: str, key: str, **body: Any) -> Any:
        """The field ``key`` of the reply. For use within `describe` or `evaluate`."""
        response = import_extra("requests", "umbridge").post(
            f"{self.url}/{route}", json=body, timeout=(_CONNECT_SECONDS, None)
        )
        return _field(response, key)

    def describe(self, request: Callable[[], Any]) -> Any:
        """A load balancer answers only once a job has left the queue, and queues another job for
        each further attempt. So this waits without a limit, unless the URL gives one."""
        remark = (
            f"Waiting for the UM-Bridge server at {self}. A load balancer answers once its job has "
            "left the queue."
        )
        return self._ask(
            lambda _: Request(request).result(self.timeout, _SILENT_SECONDS, remark),
            lambda: "to describe its models",
        )

    def evaluate(self, request: Callable[[], Any], where: Callable[[], str], name: str) -> Any:
        """Requests with the same ``name`` ask the same."""
        import_extra("requests", "umbridge")  # now, or a later request would overtake this one
        caller, key = CALLER.get(), f"{self.url} {self.config} {name}"
        remark = (
            f"Still waiting for a run of the UM-Bridge server at {self}. With ?timeout=SECONDS in "
            "the URL, one that takes longer counts as failed."
        )

        def attempt(is_retry: bool) -> Any:
            if is_retry:
                caller.charge(1)
            with _SENDING:
                if (sent := _IN_FLIGHT.get(key)) is None or sent.answer.done():
                    folder = caller.folder if self.timeout < math.inf else None
                    sent = _IN_FLIGHT[key] = Request(request, folder)
            return sent.result(self.timeout, _POINT_SECONDS, remark)

        return self._ask(attempt, where, FailedRunError)

    def _ask(
        self,
        attempt: Callable[[bool], Any],
        what: Callable[[], str],
        failure: type[TargetError] = TargetError,
    ) -> Any:
        """``attempt``, again after a crash or a failure of transport. Not after a refusal, nor
        after a time-out, since the server is still at work. ``failure`` is raised if the model is
        at fault, and not the way to it."""
        pause, server = _FIRST_PAUSE_SECONDS, f"The UM-Bridge server at {self}"
        for earlier in range(self.retries + 1):
            if earlier:
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            try:
                return attempt(earlier > 0)
            except TimeoutError:
                raise (TimedOutError if failure is FailedRunError else failure)(
                    f"{server} gave no answer within {self.timeout:g} s {what()}. For a slower "
                    "model, raise ?timeout=SECONDS in the URL."
                ) from None
            except OSError as error:  # the base of all that `requests` raises
                kind = failure if isinstance(error, _Crash) else TargetError
                problem = _transport_problem(error)
            except RidgeDaskError:
                raise
            except Exception as error:
                cause = str(error) if isinstance(error, _Refusal) else repr(error)
                raise failure(f"{server} failed {what()}: {_shown(cause)}") from error
        raise kind(
            f"{server} {problem}. Attempts {what()}: {self.retries + 1}. Finished blocks stay in "
            "the store: once the server works, run the same command again."
        )


def _option(name: str, raw: str) -> Any:
    rules: dict[str, tuple[Callable[[str], Any], Callable[[Any], bool], str]] = {
        "model": (str, bool, "a model's name"),
        "timeout": (float, lambda t: 0 < t < threading.TIMEOUT_MAX, "seconds above 0"),
        "retries": (int, lambda n: n >= 0, "a whole number from 0"),
        "gradient": ({"yes": True, "no": False}.get, lambda on: on is not None, "yes or no"),
        "config": (json.loads, lambda config: isinstance(config, dict), "a JSON object"),
    }
    if name not in rules:
        raise UsageError(f"The URL has an option {name!r}. The options are {', '.join(rules)}.")
    read, is_valid, expected = rules[name]
    # In escaped text + is a space, and in typed text it is itself, as in 1e+3.
    typed = raw.startswith("{") and "%22" not in raw
    for unescape in (unquote, unquote_plus) if typed else (unquote_plus, unquote):
        with suppress(ValueError):
            if is_valid(value := read(unescape(raw))):
                return value
    raise UsageError(f"The URL's option {name} must be {expected}, not {unquote(raw)!r}.")


def _transport_problem(error: BaseException) -> str:
    text = " ".join(_shown(getattr(error, "doc", str(error))).split())
    if isinstance(error, _Away):
        return (
            f'answered "{text}": it is out of service, or this is no UM-Bridge server. If a '
            "gateway gives up on slow runs, a ?timeout=SECONDS below its own makes those fail"
        )
    if isinstance(error, json.JSONDecodeError | _Crash):
        return (
            f'answered "{text}": the model raised an error (see the server\'s log), or this is no '
            "UM-Bridge server"
        )
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return f"cannot be reached ({error})"
