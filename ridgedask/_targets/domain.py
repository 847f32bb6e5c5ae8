"""Where f may be queried.

Stages work in scaled coordinates z, with x = center + scale·z, in which the domain is the unit
ball of the *domain norm*: the 2-norm for a ball and the maximum norm for a box. A point plus
steps stays inside as long as their norms add up to at most 1.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ridgedask._errors import UsageError
from ridgedask._linalg import Array
from ridgedask._linalg.directions import unit_rows

# Keeps a point of the unit sphere inside the ball after rounding, in float32 too.
_RIM = 1 - 1e-6
# The verdict's points then take 13 GB, and the linear term two million queries of 8 MB each.
MOST_INPUTS = 10**6


def within_limit(dim: int) -> int:
    if dim > MOST_INPUTS:
        raise UsageError(
            f"dim = {dim:,} is beyond the limit of {MOST_INPUTS:,} inputs. A run asks f "
            "for at least 2 dim points of dim coordinates each."
        )
    return dim


@dataclass(frozen=True)
class Domain(ABC):
    center: Array  # (d,)
    scale: Array  # (d,)

    @property
    def dim(self) -> int:
        return len(self.center)

    @abstractmethod
    def to_user(self, z: Array) -> Array:
        """x as a new array, which f may overwrite."""

    @abstractmethod
    def norm(self, z: Array) -> Array:
        """The domain norm of each row."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, n: int, span: Array | None = None) -> Array:
        """(n, d) uniform points; within the orthonormal rows of ``span`` if they reach further."""

    @abstractmethod
    def extreme(self, directions: Array) -> Array:
        """For each unit row a, the point of the domain that maximises a·z."""

    @abstractmethod
    def room(self, z: Array, step: Array) -> Array:
        """For each row of ``z``, the largest λ ≥ 0 that keeps z + λ·step inside."""

    @abstractmethod
    def part(self, z: Array, factor: float) -> "Domain":
        """The same shape about z, and smaller by ``factor``."""

    def onto(self, z: Array) -> Array:
        """The points at which f is really asked."""
        return z

    def lines(self, z: Array, directions: Array, margin: float, n: int) -> Array:
        """(m, n, d) through each row of ``z``, and along its direction across the domain."""
        ahead, behind = (self.room(z, way) for way in (directions, -directions))
        moves = np.linspace(margin - behind, ahead - margin, n).T
        return z[:, None] + moves[..., None] * directions[:, None]

    def gain(self, span: Array | None) -> float:
        """How much further along the ridges `sample` reaches with ``span`` than without."""
        return 1.0

    def feet(self, normals: Array, shifts: Array) -> Array:
        """The point of each hyperplane normal·z + shift = 0 that lies deepest inside."""
        return np.clip(-shifts / self.reach(normals), -1, 1)[..., None] * self.extreme(normals)

    def reach(self, directions: Array) -> Array:
        """The largest a·z in the domain, for each unit row a."""
        return np.sum(directions * self.extreme(directions), axis=-1)


@dataclass(frozen=True)
class Ball(Domain):
    @classmethod
    def around_origin(cls, dim: int, radius: float) -> "Ball":
        return cls(np.zeros(dim), np.full(dim, radius * _RIM))

    def to_user(self, z: Array) -> Array:
        x = z * self.scale[0]
        return x + self.center if self.center.any() else x

    def part(self, z: Array, factor: float) -> Domain:
        return Ball(self.to_user(z), factor * self.scale)

    def norm(self, z: Array) -> Array:
        return np.sqrt(np.vecdot(z, z))

    def sample(self, rng: np.random.Generator, n: int, span: Array | None = None) -> Array:
        k = self.dim if span is None else len(span)
        # Dropping two coordinates of a point on a sphere leaves a uniform point in the ball.
        z = unit_rows(rng.standard_normal((n, k + 2)))[:, :k]
        return z if span is None else z @ span

    def gain(self, span: Array | None) -> float:
        return 1.0 if span is None else float(np.sqrt(self.dim / len(span)))

    def extreme(self, directions: Array) -> Array:
        return directions

    def room(self, z: Array, step: Array) -> Array:
        along, squared = np.vecdot(z, step), np.vecdot(step, step)
        slack = np.maximum(1 - np.vecdot(z, z), 0)
        return (np.sqrt(along**2 + squared * slack) - along) / squared


@dataclass(frozen=True)
class Sphere(Ball):
    """On it a norm in front is a constant factor, so f is a plain layer. Any other z stands for the
    sphere's point in its direction. If ``centred``, the sphere is that of the x whose mean is 0,
    and z has one entry less than x."""

    centred: bool = False

    def onto(self, z: Array) -> Array:
        return unit_rows(z + 1e-100)

    def embedded(self, z: Array) -> Array:
        """Along the axes of x, by the reflection that swaps the last one with (1, …, 1)/√d."""
        if not self.centred:
            return z
        root, sums = (self.dim + 1) ** 0.5, z.sum(axis=-1, keepdims=True)
        return np.concatenate([z - sums / (root * (root - 1)), sums / root], axis=-1)

    def to_user(self, z: Array) -> Array:
        return self.scale[0] * self.embedded(self.onto(z))

    def sample(self, rng: np.random.Generator, n: int, span: Array | None = None) -> Array:
        return self.onto(super().sample(rng, n, span))

    def lines(self, z: Array, directions: Array, margin: float, n: int) -> Array:
        """Great circles, which stop short of their poles."""
        z, t = z + 1e-6 * np.cos(np.arange(self.dim)), np.linspace(-0.97, 0.97, n)[:, None]
        across = unit_rows(z - np.vecdot(z, directions)[:, None] * directions)
        return t * directions[:, None] + np.sqrt(1 - t * t) * across[:, None]


@dataclass(frozen=True)
class Box(Domain):
    lower: Array
    upper: Array

    @classmethod
    def between(cls, lower: Array, upper: Array) -> "Box":
        return cls((lower + upper) / 2, (upper - lower) / 2, lower, upper)

    def to_user(self, z: Array) -> Array:
        x = z * self.scale
        x += self.center
        return np.clip(x, self.lower, self.upper, out=x)  # rounding may cross a face

    def norm(self, z: Array) -> Array:
        return np.abs(z).max(axis=-1)

    def part(self, z: Array, factor: float) -> Domain:
        return Box.between(self.to_user(z - factor), self.to_user(z + factor))

    def sample(self, rng: np.random.Generator, n: int, span: Array | None = None) -> Array:
        return rng.uniform(-1, 1, (n, self.dim))

    def extreme(self, directions: Array) -> Array:
        # Entries at the level of a direction's error add nothing to a·z, but would pin the point
        # to a face and leave no room to step.
        return np.clip(directions / (1e-6 * np.abs(directions).max(axis=-1, keepdims=True)), -1, 1)

    def room(self, z: Array, step: Array) -> Array:
        slack = np.maximum(1 - np.sign(step) * z, 0)
        return (slack / np.maximum(np.abs(step), 1e-300)).min(axis=-1)
