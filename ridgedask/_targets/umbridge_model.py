"""A model behind a UM-Bridge server, as a function of points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._targets.loading import agreed_dim, choose_output, import_extra, listing
from ridgedask._targets.umbridge_server import Server

Inputs = list[list[float]]


def _vector(entries: Any, size: int) -> Array:
    """JSON has no NaN, and the C++ server sends null for it."""
    return np.full(size, np.nan) if entries is None else np.array(entries, float).reshape(size)


@dataclass(frozen=True)
class RemoteModel:
    """Several input vectors count as one, end to end, and so do several output vectors."""

    server: Server
    name: str
    has_gradient: bool
    input_sizes: tuple[int, ...]
    output_sizes: tuple[int, ...]

    @classmethod
    def open(cls, spec: str, dim: int | None) -> "RemoteModel":
        server = Server.parse(spec)
        umbridge = import_extra("umbridge", "umbridge")
        names = server.describe(lambda: list(map(str, umbridge.supported_models(server.url))))
        name = names[0] if server.model is None and len(names) == 1 else server.model
        if name is None or name not in names:
            problem = f"has {len(names)} models" if name is None else f"has no model {name!r}"
            raise UsageError(
                f"The UM-Bridge server at {server} {problem}. Pick one with {server}?model=NAME "
                f"from: {listing(names)}."
            )

        def sizes(route: str, key: str) -> tuple[int, ...]:
            body = {"name": name, "config": server.config}
            return server.describe(lambda: tuple(map(int, server.post(route, key, **body))))

        support = server.describe(lambda: dict(server.post("ModelInfo", "support", name=name)))
        model = cls(
            server,
            name,
            server.gradient and bool(support.get("Gradient")),
            sizes("InputSizes", "inputSizes"),
            sizes("OutputSizes", "outputSizes"),
        )
        if not (support.get("Evaluate") and model.dim and sum(model.output_sizes)):
            raise UsageError(
                f"Model {name!r} at {server} does not map vectors to numbers: it must support "
                "Evaluate, and have inputs and outputs."
            )
        agreed_dim(f"Model {name!r} at {server}", model.dim, dim)
        return model

    @property
    def dim(self) -> int:
        return sum(self.input_sizes)

    def entry(self, output: str | None) -> tuple[int, int]:
        """Which output vector, and which of its entries."""
        entries = [(i, j) for i, size in enumerate(self.output_sizes) for j in range(size)]
        labels = [f"output{i}[{j}]" for i, j in entries]
        return entries[choose_output(f"The model at {self.server}", labels, output)]

    def _post(self, route: str, inputs: Inputs, **more: Any) -> Any:
        config = self.server.config
        return self.server.post(
            route, "output", name=self.name, input=inputs, config=config, **more
        )

    def _outputs(self, inputs: Inputs) -> list[Array]:
        vectors = self._post("Evaluate", inputs) or [None] * len(self.output_sizes)
        return [_vector(*pair) for pair in zip(vectors, self.output_sizes, strict=True)]

    def values(self, entry: tuple[int, int], x: Array) -> Array:
        i, j = entry
        return self.vectors(x)[..., sum(self.output_sizes[:i]) + j]

    def gradients(self, entry: tuple[int, int], x: Array) -> Array:
        i, j = entry
        sensitivity = [float(k == j) for k in range(self.output_sizes[i])]

        def gradient(inputs: Inputs) -> Array:
            parts = [
                _vector(self._post("Gradient", inputs, outWrt=i, inWrt=k, sens=sensitivity), size)
                for k, size in enumerate(self.input_sizes)
            ]
            return np.concatenate(parts)

        return self._map(gradient, x, f"Gradient {entry}")

    def vectors(self, x: Array) -> Array:
        """All outputs, end to end."""
        return self._map(lambda inputs: np.concatenate(self._outputs(inputs)), x, "Evaluate")

    def _map(self, request: Callable[[Inputs], Any], x: Array, kind: str) -> Array:
        """The protocol takes one point at a time."""
        cuts = np.cumsum(self.input_sizes)[:-1]

        def at(point: Array) -> Any:
            inputs = [part.tolist() for part in np.split(point, cuts)]
            return self.server.evaluate(
                lambda: request(inputs),
                lambda: f"at x = {point.tolist()!r:.400}",
                f"{self.name} {kind} {point.tobytes().hex()}",
            )

        return np.array([at(point) for point in x] if np.ndim(x) == 2 else at(x))
