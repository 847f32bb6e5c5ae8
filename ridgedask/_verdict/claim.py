"""What a method hands to the verdict."""

from dataclasses import dataclass

from ridgedask._linalg import Array
from ridgedask._model.layer import Layer
from ridgedask._model.model import Model
from ridgedask._model.norms import Norm


@dataclass(frozen=True)
class Claim:
    """In the target's coordinates and units. Sizes are those of one output."""

    layer: Layer
    errors: Array  # (m,) estimates for each term's worst vector
    # By how much the layer may miss f beyond the noise, although it has all of f's terms. None if
    # nothing has refined it, so that no misfit can be said to be too large for its errors.
    slack: float | None
    doubts: tuple[str, ...] = ()  # which rule out a verified result
    remarks: tuple[str, ...] = ()  # what was seen, in case f is not explained
    notes: tuple[str, ...] = ()  # to be said in any case
    points: Array | None = None  # further ones at which the layer is likeliest to be wrong
    # (m,) for kinks: two at the angle θ miss one by θ times this. Smooth ridges miss by θ² times.
    arms: Array | None = None
    front: Norm | None = None
    back: Norm | None = None

    @property
    def model(self) -> Model:
        return Model(self.layer, self.front, self.back)
