"""A model behind a UM-Bridge server, as a function of points."""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from ridgedask._errors import TargetError, UsageError
from ridgedask._linalg import Array
from ridgedask._targets.loading import agreed_dim, choose_output, import_extra, listing

# Describing a model takes no simulation, so a server that is silent this long is not there.
_GREETING_SECONDS = 10.0
# Pauses between attempts double from the first to the longest.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30.0


def _within(seconds: float, request: Callable[[], Any]) -> Any:
    """The umbridge client has no time-out, so a request gets a thread that can be left behind."""
    answer: Future[Any] = Future()

    def work() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, name="ridgedask-umbridge", daemon=True).start()
    return answer.result(seconds)


@dataclass(frozen=True)
class Server:
    """A URL, and the options in its query string."""

    url: str
    model: str | None = None
    timeout: float = 600.0  # seconds for one point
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
        pairs = parse_qsl(query, keep_blank_values=True)
        return cls(url.rstrip("/"), **{name: _option(name, text) for name, text in pairs})

    def __str__(self) -> str:
        """Without the password: errors are kept in the store and shown in reports."""
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def ask(self, request: Callable[[], Any], what: Callable[[], str]) -> Any:
        """``request()``, tried again after failures of transport but not after a refusal."""
        pause = _FIRST_PAUSE_SECONDS
        for attempt in range(self.retries + 1):
            if attempt:
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            try:
                return _within(self.timeout, request)
            except TimeoutError:
                problem = (
                    f"gave no answer within {self.timeout:g} s (for a slower model, add "
                    "?timeout=SECONDS to the URL)"
                )
            except OSError as error:  # the base of all that `requests` raises
                problem = _transport_problem(error)
            except Exception as error:  # the client raises a bare Exception for a refusal
                raise TargetError(
                    f"The UM-Bridge server at {self} failed {what()}: {error!r:.300}"
                ) from error
        raise TargetError(
            f"The UM-Bridge server at {self} {problem}. Attempts {what()}: {self.retries + 1}. "
            "Finished blocks stay in the store: once the server works, run the same command again."
        )


def _option(name: str, text: str) -> Any:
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
    try:
        if is_valid(value := read(text)):
            return value
    except ValueError:
        pass
    raise UsageError(f"The URL's option {name} must be {expected}, not {text!r}.")


def _transport_problem(error: BaseException) -> str:
    if isinstance(error, json.JSONDecodeError):
        return (
            f"answered {error.doc!r:.120}, which is not JSON: the model raised an error or "
            "returned NaN (see the server's log), or this is no UM-Bridge server"
        )
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return f"cannot be reached ({error})"


@dataclass(frozen=True)
class RemoteModel:
    """Several input vectors count as one, end to end, and so do several output vectors."""

    server: Server
    client: Any  # a umbridge.HTTPModel, which holds no connection and can be pickled
    input_sizes: tuple[int, ...]
    output_sizes: tuple[int, ...]

    @classmethod
    def open(cls, spec: str, dim: int | None) -> "RemoteModel":
        server = Server.parse(spec)
        umbridge = import_extra("umbridge", "umbridge")
        greeter = replace(server, timeout=min(server.timeout, _GREETING_SECONDS))

        def ask(request: Callable[[], Any]) -> Any:
            return greeter.ask(request, lambda: "to describe its models")

        names = ask(lambda: [str(name) for name in umbridge.supported_models(server.url)])
        name = names[0] if server.model is None and len(names) == 1 else server.model
        if name not in names:
            problem = f"has {len(names)} models" if name is None else f"has no model {name!r}"
            raise UsageError(
                f"The UM-Bridge server at {server} {problem}. Pick one with {server}?model=NAME "
                f"from: {listing(names)}."
            )
        client = ask(lambda: umbridge.HTTPModel(server.url, name))
        model = cls(
            server,
            client,
            ask(lambda: tuple(map(int, client.get_input_sizes(server.config)))),
            ask(lambda: tuple(map(int, client.get_output_sizes(server.config)))),
        )
        if not (client.supports_evaluate() and model.dim and sum(model.output_sizes)):
            raise UsageError(
                f"Model {name!r} at {server} does not map vectors to numbers: it must support "
                "Evaluate, and have inputs and outputs."
            )
        agreed_dim(f"Model {name!r} at {server}", model.dim, dim)
        return model

    @property
    def dim(self) -> int:
        return sum(self.input_sizes)

    @property
    def has_gradient(self) -> bool:
        return self.server.gradient and bool(self.client.supports_gradient())

    def entry(self, output: str | None) -> tuple[int, int]:
        """Which output vector, and which of its entries."""
        entries = [(i, j) for i, size in enumerate(self.output_sizes) for j in range(size)]
        labels = [f"output{i}[{j}]" for i, j in entries]
        return entries[choose_output(f"The model at {self.server}", labels, output)]

    def values(self, entry: tuple[int, int], x: Array) -> Array:
        i, j = entry
        return self._map(lambda inputs: self.client(inputs, self.server.config)[i][j], x)

    def gradients(self, entry: tuple[int, int], x: Array) -> Array:
        i, j = entry
        sensitivity = [float(k == j) for k in range(self.output_sizes[i])]

        def gradient(inputs: list[list[float]]) -> Array:
            return np.concatenate(
                [
                    self.client.gradient(i, k, inputs, sensitivity, self.server.config)
                    for k in range(len(inputs))
                ]
            )

        return self._map(gradient, x)

    def vectors(self, x: Array) -> Array:
        """All outputs, end to end."""
        return self._map(lambda inputs: np.concatenate(self.client(inputs, self.server.config)), x)

    def _map(self, request: Callable[[list[list[float]]], Any], x: Array) -> Array:
        """The protocol takes one point at a time."""
        cuts = np.cumsum(self.input_sizes)[:-1]

        def at(point: Array) -> Any:
            inputs = [part.tolist() for part in np.split(point, cuts)]
            return self.server.ask(
                lambda: request(inputs), lambda: f"at x = {point.tolist()!r:.400}"
            )

        return np.array([at(point) for point in x] if np.ndim(x) == 2 else at(x))
