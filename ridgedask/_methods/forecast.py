"""What each stage of a run will do, counted without doing it.

Queries come from the stages' own sizing functions. The arithmetic is counted in DGEMM flops, with
factors for how far each routine falls short of DGEMM; workflows/plan_accuracy.py checks them.
"""

import math
from dataclasses import dataclass

import numpy as np

from ridgedask._decomposition.search import LARGEST_BATCH
from ridgedask._linalg import packing
from ridgedask._linalg.rank import SPARE
from ridgedask._methods import sizes
from ridgedask._methods.dantzig import pilot as dantzig_pilot
from ridgedask._methods.dantzig import recovery as dantzig
from ridgedask._profiles import dual_steps as profiles
from ridgedask._refinement.newton import round_cost
from ridgedask._sampling import identity, probe
from ridgedask._sampling.gradients import most_gradients
from ridgedask._sampling.hessians import hessian_cost
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings
from ridgedask._verdict import fresh_queries

# Gradients are taken in growing batches, which overshoot by this much on average.
_OVERSHOOT = 1.2
_REFINE_ROUNDS, _ROUGH_REFINE_ROUNDS = 2, 3
# Projections for each direction, by how searches start. Random ones also collect coupons,
# and a pencil's need only the first of a projection's two passes.
_PROJECTIONS = {"auto": 0.5, "deflated": 6, "random": 4, "wide": 35}
_AMPLIFYING_STEPS = 30
# DGEMM flops that take as long as: a flop of QR; an SVD, a symmetric eigendecomposition and a
# joint diagonalisation, for each n³; the spline fit of one profile.
_QR, _SVD, _EIGH, _JOINT, _PROFILE_FIT = 2, 40, 15, 400, 8e7
# Elementwise passes over an entry of Y while it is sampled, and over a packed u⊗u in a projection.
_SAMPLING_PASSES, _PROJECTION_PASSES = 8, 6
_SELECTOR_PASSES = 150 * 9  # the solver's steps, times its table look-ups for each d²


@dataclass(frozen=True)
class Work:
    values: int = 0
    gradients: int = 0
    flops: float = 0.0  # shared among the workers, as are the next three
    entries: float = 0.0  # of elementwise operations
    written: float = 0.0  # bytes
    read: float = 0.0
    driver_flops: float = 0.0
    driver_entries: float = 0.0


@dataclass(frozen=True)
class Forecast:
    """A run that finds ``m`` ridges and whose first attempt at each stage succeeds."""

    settings: Settings
    m: int
    probe: Probe

    @property
    def k(self) -> int:
        return min(self.m, self.settings.dim)

    @property
    def wide(self) -> bool:
        return self.m > self.k

    @property
    def rough(self) -> bool:
        return bool(self.probe.within(self.k, self.settings.dim).rough)

    @property
    def y_shape(self) -> tuple[int, int]:
        if self.k == 1 or self.settings.method == "dantzig":
            return 0, 0
        count = sizes.n_hessians(self.m, self.rough)
        if self.settings.method == "pencil":
            count = sizes.ROUGH_HESSIANS if self.rough else sizes.PENCIL_HESSIANS
        return packing.packed_length(self.k), count

    @property
    def y_bytes(self) -> int:
        return math.prod(self.y_shape) * np.dtype(self.settings.storage).itemsize

    def search_batch(self, slots: int) -> int:
        return math.ceil(self.m / (slots * math.ceil(self.m / (slots * LARGEST_BATCH))))

    def memory(self) -> tuple[int, int]:
        """Bytes for a task and for the driver, if the run has to take the most samples it can."""
        dim, method = self.settings.dim, self.settings.method
        # Refinement works on d×d matrices as a pencil does, whatever the method.
        count = sizes.MOST_HESSIANS if method == "pencil" else sizes.PENCIL_HESSIANS
        task, driver = sizes.pencil_memory(self.k, dim, count)
        if method == "subspace":
            most = sizes.subspace_memory(self.k, dim, sizes.n_hessians(self.m, rough=True))
            return max(task, most[0]), max(driver, most[1])
        return task, driver

    def _queries(self, count: int, **work: float) -> Work:
        """Of the oracle if there is one."""
        return Work(0, count, **work) if self.settings.gradient else Work(count, 0, **work)

    def _gradients(self) -> Work:
        dim = self.settings.dim
        wanted = 2 * self.k + 10 if self.rough else self.k + SPARE + 1
        n = min(most_gradients(dim, self.rough), math.ceil(_OVERSHOOT * wanted))
        looks = 2 if self.probe.rough and self.k < dim else 1
        each = 1 if self.settings.gradient else 2 * dim * looks if self.probe.rough else dim + 1
        return self._queries(n * each, driver_flops=_SVD * n * n * dim)

    def _hessians(self) -> Work:
        oracle, (rows, n) = self.settings.gradient, self.y_shape
        count = n * hessian_cost(self.k, oracle, self.rough or self.wide)
        if self.wide and not self.rough:  # forward differences show that it is wide
            count += sizes.n_hessians(self.k, False) * hessian_cost(self.k, oracle, False)
        reduction = oracle and self.k < self.settings.dim
        return self._queries(
            count,
            flops=2.0 * rows * n * self.settings.dim * reduction,
            entries=_SAMPLING_PASSES * rows * n,
            written=self.y_bytes,
        )

    def _search(self, slots: int) -> Work:
        (rows, n), starts, gamma = self.y_shape, self.settings.starts, self.settings.gamma
        kind = "wide" if self.wide else "deflated" if starts == "auto" and gamma else starts
        each = _PROJECTIONS[kind] * (1 + math.log(self.m) if starts == "random" else 1)
        each *= 3 if self.rough else 1
        eigendecompositions = 0 if kind == "auto" else each / _PROJECTIONS[kind]
        if gamma is not None:
            each += _AMPLIFYING_STEPS * eigendecompositions
            eigendecompositions *= _AMPLIFYING_STEPS
        batches = max(slots, self.m / self.search_batch(slots))  # each reads all of Y
        return Work(
            flops=self.m * (4.0 * rows * n * each + _EIGH * self.k**3 * eigendecompositions),
            entries=_PROJECTION_PASSES * rows * self.m * each,
            read=self.y_bytes * (1 + 2 * batches * each),
            driver_flops=_JOINT * self.k**3 * (kind == "auto"),
        )

    def _directions(self, slots: int) -> dict[str, Work]:
        dim, (rows, n) = self.settings.dim, self.y_shape
        if self.settings.method == "dantzig":
            count = dantzig_pilot.N_POINTS * (dantzig.measurement_count(dim) + 1)
            return {
                "measurements": Work(dantzig_pilot.PILOT_QUERIES + count),
                "selector": Work(driver_entries=_SELECTOR_PASSES * dim * dim),
            }
        stages = {"gradients": self._gradients()}
        if self.k == 1:
            return stages
        stages["hessians"] = self._hessians()
        if self.settings.method == "pencil":
            return stages | {"pencil": Work(driver_flops=_JOINT * self.k**3)}
        qr = _QR * 2.0 * rows * n * n
        stages["pca"] = Work(flops=qr, read=self.y_bytes, driver_flops=_SVD * n**3)
        warping = self.m * (4.0 * rows * n + 8.0 * self.k**3) * self.wide
        stages["whitening"] = Work(
            flops=warping, read=2 * self.y_bytes, driver_flops=_EIGH * self.m**3
        )
        return stages | {"search": self._search(slots)}

    def stages(self, slots: int) -> dict[str, Work]:
        settings, m, dim = self.settings, self.m, self.settings.dim
        first = probe.N_QUERIES + identity.N_POINTS
        stages = {"probe": Work(first, first * settings.gradient)} | self._directions(slots)
        if settings.refine and not self.wide and dim > 1 and settings.method != "dantzig":
            rounds = _ROUGH_REFINE_ROUNDS if self.rough else _REFINE_ROUNDS
            count = rounds * round_cost(m, dim, settings.gradient, self.rough)
            stages["refine"] = self._queries(count, driver_flops=rounds * _SVD * m * dim * dim)
        count = profiles.expected_cost(settings.domain, self.probe, m)
        stages["profiles"] = Work(count, flops=_PROFILE_FIT * m)
        stages["verdict"] = Work(
            fresh_queries.cost(m, self.probe), driver_flops=_SVD * self.k**2 * dim
        )
        return stages
