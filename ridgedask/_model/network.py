"""The parameters of a recovered network, as users see them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ridgedask._errors import RidgeDaskError, UsageError
from ridgedask._linalg import Array
from ridgedask._model.activations import activation_from
from ridgedask._model.layer import Layer
from ridgedask._model.links import LINKS
from ridgedask._model.model import Model, checked_points
from ridgedask._model.network_files import as_archive, as_safetensors, read_fields
from ridgedask._model.network_onnx import serialize
from ridgedask._model.norms import Norm

if TYPE_CHECKING:
    import torch

_WRITERS: dict[str, Callable[[Any, np.dtype], bytes]] = {
    ".npz": as_archive,
    ".safetensors": as_safetensors,
    ".onnx": serialize,
}


@dataclass(frozen=True, eq=False, repr=False)
class RecoveredNetwork:
    """f(x) = offset + linear·x + outer·g(weights x + biases). Row i belongs to direction i.

    In a gated block, each hidden value is multiplied by (multipliers x + multiplier_biases).
    With norms, f(x) = norm_after(skip·x + that sum at norm_before(x)).
    """

    weights: Array  # (m, dim)
    biases: Array  # (m,)
    outer: Array  # (m,), or (m, p) for several outputs
    offset: Any  # a float, or (p,)
    linear: Array  # (dim,) or (p, dim): a skip connection, or else zero but for the errors
    activation: str | Callable[[Array], Array]
    misfit: Array  # (m,) RMS of profile − neuron, as a share of the profile's nonlinear part
    error_estimates: Array  # (m,) relative for weights and outer weights, absolute for biases
    verified: bool
    reason: str
    multipliers: Array | None = None  # (m, dim) unit rows; None unless gated
    multiplier_biases: Array | None = None  # (m,)
    slope: float | None = None  # of a leaky ReLU below 0
    link: str = "identity"  # or the one that turns the sum into probabilities
    norm_before: Norm | None = None
    norm_after: Norm | None = None
    skip: int = 0  # 1 if x is added past the norm in front

    def __post_init__(self) -> None:
        if self.link not in ("identity", *LINKS):
            raise UsageError(f"The network has a link {self.link!r} that this release lacks.")

    @classmethod
    def of(cls, layer: Layer, **members: Any) -> Self:
        output = slice(None) if layer.n_outputs > 1 else 0
        if layer.gated:
            gates = layer.inner[1]
            members |= {"multipliers": gates[:, :-1], "multiplier_biases": gates[:, -1]}
        return cls(
            weights=layer.inner[0, :, :-1].copy(),
            biases=layer.inner[0, :, -1].copy(),
            outer=layer.outer[:, output].copy(),
            offset=layer.affine[-1, output].copy(),
            linear=layer.affine[:-1, output].T.copy(),
            **members,
        )

    def to_model(self) -> Model:
        inner = [np.column_stack([self.weights, self.biases])]
        if self.multipliers is not None:
            inner.append(np.column_stack([self.multipliers, np.asarray(self.multiplier_biases)]))
        affine = np.vstack([np.atleast_2d(self.linear).T, self.offset])
        outer = self.outer.reshape(len(self.outer), affine.shape[1])
        layer = Layer(np.array(inner), outer, activation_from(self.activation, self.slope), affine)
        return Model(layer, self.norm_before, self.norm_after or LINKS.get(self.link), self.skip)

    def predict(self, x: ArrayLike) -> Array:
        """(n, dim) -> (n,), or (n, p)"""
        return self.to_model().predict(checked_points(x, self.weights.shape[1]))

    def to_torch(self) -> "torch.nn.Module":
        """With parameters of the same names, in float64. It answers in the dtype of its input."""
        if not isinstance(self.activation, str):
            raise UsageError("PyTorch cannot hold a NumPy function. Name the activation.")
        try:
            from ridgedask._model.network_torch import TorchNetwork
        except ImportError as error:
            raise RidgeDaskError(f"to_torch needs PyTorch, which fails to load: {error}") from error
        return TorchNetwork(self)

    def save(self, path: str | os.PathLike[str], dtype: DTypeLike = "float64") -> None:
        """In the format that ``path`` ends in: .npz, .safetensors or .onnx."""
        path = Path(path).expanduser()
        if dtype not in ("float32", "float64", np.float32, np.float64):
            raise UsageError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
        if path.suffix.lower() not in _WRITERS:
            raise UsageError(
                f"The file's name must end in .npz, .safetensors or .onnx, unlike {path.name!r}."
            )
        content = _WRITERS[path.suffix.lower()](self, np.dtype(dtype))
        try:
            path.write_bytes(content)
        except OSError as error:
            raise RidgeDaskError(f"Cannot write {path}: {error.strerror}.") from error

    def to_fields(self) -> dict[str, Any]:
        """Numbers, and words as strings. A norm's members follow its name."""
        fields = {k: v for k, v in vars(self).items() if v is not None and not isinstance(v, Norm)}
        fields["activation"] = self.activation if isinstance(self.activation, str) else ""
        return fields | self.to_model().ends_as_fields()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """What `save` wrote as .npz or .safetensors."""
        try:
            fields = read_fields(Path(path).expanduser())
            norms = {name: Norm.from_fields(fields, name) for name in ("norm_before", "norm_after")}
            members = {k: v for k, v in fields.items() if not k.startswith("norm_")}
            members.update(norms, skip=int(fields.get("skip", 0)))
            return cls(**members)
        except TypeError:
            raise UsageError(f"{path} holds no network that ridgedask has saved.") from None

    def __repr__(self) -> str:
        m, dim = self.weights.shape
        state = "verified" if self.verified else "not verified"
        outputs = f" with {len(self.linear)} outputs" if self.linear.ndim == 2 else ""
        return f"<RecoveredNetwork: {m} neurons on {dim} inputs{outputs}, {state}. {self.reason}>"
