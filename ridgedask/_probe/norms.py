"""Whether f has a norm in front or behind."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ridgedask._linalg import Array, rms
from ridgedask._linalg.directions import unit_rows
from ridgedask._runtime.run import Run
from ridgedask._sampling.stencil import table_at
from ridgedask._targets.domain import Domain
from ridgedask._targets.target import Target

# Rays, and the lengths on each. The second length shows the noise.
_N_RAYS, _LENGTHS = 4, np.array([1.0, 0.98, 0.7, 0.5])
# Through a norm, f changes along a ray by less than this share of its change across rays.
_STILL = 0.1
# Values that lie on an ellipsoid leave less than this share of what others would.
_ROUND = 0.1
# Points beyond the ellipsoid's 2p unknowns that test it; and points for each output that fit it.
_SPARE, FOR_EACH_OUTPUT = 40, 6


@dataclass(frozen=True)
class Front:
    kind: str
    skip: int


@dataclass(frozen=True)
class Ellipsoid:
    kind: str  # "layer" if the values lie in the hyperplane that goes with it
    center: Array  # (p,)
    misfit: float  # as a share of what a sphere leaves. 1 if the best quadric is no ellipsoid


def is_round(domain: Domain) -> bool:
    """Whether scaled coordinates keep the angles of x."""
    return not (domain.center.any() or np.ptp(domain.scale))


def norm_in_front(run: Run, target: Target) -> Front | None:
    """Without its skip connection, f then changes along a ray only through epsilon, and so as
    1/length². A LayerNorm also ignores what all the inputs share."""
    dim = target.domain.dim
    ends = unit_rows(run.rng("rays").standard_normal((_N_RAYS, dim)))
    ends = unit_rows(ends - ends.mean(axis=1, keepdims=True))
    points = np.vstack([*np.multiply.outer(_LENGTHS, ends), _LENGTHS[2] * ends + 0.5 / dim**0.5])
    values = table_at(run, "rays", target, points)
    for skip in range(1 + (target.n_outputs == dim)):
        rest = values - target.domain.to_user(points) / target.size if skip else values
        far, near, middle, short, shifted = np.vsplit(rest, len(_LENGTHS) + 1)
        across, along = float(rms(far - far.mean(axis=0))), short - far
        law = (_LENGTHS**-2 - 1) / (_LENGTHS[-1] ** -2 - 1)
        noise = max(float(rms(near - far - law[1] * along)), 1e-7 * across)
        allowed = 3 * noise + rms(along) ** 2 / (across + 1e-300)
        if rms(along) < _STILL * across and rms(middle - far - law[2] * along) <= allowed:
            return Front("layer" if rms(shifted - middle) <= 3 * noise else "rms", skip)
    return None


def n_spread(p: int) -> int:
    return 2 * p + _SPARE


def spread_values(run: Run, target: Target, closely: bool = False) -> tuple[Array, Array]:
    """Uniform points and f there: enough to test an ellipsoid, or to fit it ``closely``."""
    counts = [n_spread(p := target.n_outputs), *[(FOR_EACH_OUTPUT - 2) * p] * closely]
    points = [target.domain.sample(run.rng("spread values", i), n) for i, n in enumerate(counts)]
    values = [table_at(run, f"spread-{i}", target, some) for i, some in enumerate(points)]
    return np.vstack(points), np.vstack(values)


def ellipsoid(values: Array, scales: Array | None = None) -> Ellipsoid:
    """The one along the axes on which a norm's outputs (n, p) lie. Its epsilon draws each inward by
    1/scale², which is allowed for if the ``scales`` (n,) that it has divided by are known."""
    (n, p), mean, spread = values.shape, values.mean(axis=0), values.std(axis=0) + 1e-300
    u = (values - mean) / spread
    squares, inward = u * u, [] if scales is None else [scales**-2]
    # Σ c u² + b·u = const, for c with a mean of 1.
    table = np.column_stack([squares[:, 1:] - squares[:, :1], u, np.ones(n), *inward])
    sphere = -squares.sum(axis=1)
    found = scipy.linalg.lstsq(table, sphere, 1e-13, lapack_driver="gelsy")[0]
    c, b = 1 + np.append(-found[: p - 1].sum(), found[: p - 1]), found[p - 1 : 2 * p - 1]
    if np.mean(c > 0) < 0.95 or not sphere.std():
        return Ellipsoid("rms", mean, 1.0)
    misfit = rms(table @ found - sphere) * (n / (n - 2 * p)) ** 0.5 / sphere.std()
    center, normal = -b / (2 * c), scipy.linalg.eigh(u.T @ u, subset_by_index=[0, 0])[1][:, 0]
    # A LayerNorm's hyperplane has the normal 1/gain, and leaves the centre free along it.
    if flat := np.linalg.norm(np.abs(normal) - unit_rows(np.sqrt(np.abs(c)))) < 2 * _ROUND:
        center -= normal / c * (normal @ center) / (normal @ (normal / c))
    return Ellipsoid("layer" if flat else "rms", mean + spread * center, float(misfit))


def norm_behind(run: Run, target: Target) -> Ellipsoid | None:
    def compute() -> Ellipsoid:
        found = ellipsoid(spread_values(run, target)[1])
        return found if found.misfit >= _ROUND else ellipsoid(spread_values(run, target, True)[1])

    found = run.steps.remember("ellipsoid", Ellipsoid, compute)
    return found if found.misfit < _ROUND else None
