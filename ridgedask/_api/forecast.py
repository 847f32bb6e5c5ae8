"""What each stage of a run will do, if it finds m ridges and its first attempt succeeds.

Arithmetic is counted as the DGEMM flops that take as long. The factors are those of the stages'
own products, where a flop in float32 counts half.
"""

import math
from dataclasses import dataclass

import numpy as np

from ridgedask._linalg import packing
from ridgedask._methods import sketching
from ridgedask._methods.dantzig import pilot, recovery
from ridgedask._methods.kinks import pool
from ridgedask._methods.pencil import directions as pencil
from ridgedask._methods.several_outputs import lift
from ridgedask._methods.subspace import hessian_space
from ridgedask._methods.subspace.directions import is_sketched
from ridgedask._probe import identity, ladder, lines, noise
from ridgedask._profiles.dual_steps import expected_cost
from ridgedask._refinement import direction_errors, values
from ridgedask._refinement.newton import round_cost
from ridgedask._sampling.gradients import most_gradients
from ridgedask._sampling.hessians import hessian_cost
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings
from ridgedask._verdict import judge

# An entry of an activation with its temporaries; and for each n³, an SVD or a joint diagonalisation.
ENTRY, _SVD, _JOINT = 400, 40, 400
# Passes over the basis of one search, and the searches for each term of a sketch.
_PASSES, _SEARCHES = 26, 1.4
# A fit of one ridge's profile, and rounds of conjugate gradients in all.
_PROFILE, _STEPS = 4e7, 40


@dataclass(frozen=True)
class Work:
    values: int = 0
    gradients: int = 0
    flops: float = 0.0  # that the workers share
    serial: float = 0.0  # flops that one process does while the others wait
    graphs: int = 2  # that the driver waits for, one after another
    written: float = 0.0  # bytes
    read: float = 0.0
    basis: int = (
        0  # bytes that stay on the workers if they fit, and are otherwise read in each pass
    )
    passes: float = 0.0
    broadcast: float = 0.0  # bytes that each worker gets
    task_memory: int = 0  # if the stage has to take the most samples that it can
    driver_memory: int = 0
    y_shape: tuple[int, int] = (0, 0)  # of the matrices that it samples


Forecast = dict[str, Work]


def assumed_probe(settings: Settings) -> Probe:
    """A smooth f, exact in float64, whose ridges bend once across the domain."""
    rounding, scale = float(np.finfo(float).eps), math.sqrt(settings.dim)
    gradient_noise = rounding if settings.gradient else None
    return Probe(rounding, gradient_noise, 1.0, 1.0, 1 / scale, 1 / scale**2, 1.0)


@dataclass(frozen=True)
class Outlook:
    settings: Settings
    m: int
    probe: Probe
    p: int = 1

    @property
    def k(self) -> int:
        return min(self.m, self.settings.dim)

    @property
    def rough(self) -> bool:
        return bool(self.probe.within(self.k, self.settings.dim).rough)

    @property
    def noisy(self) -> bool:
        return self.probe.noise > 1e-12 * self.probe.magnitude

    def queries(self, count: float) -> dict[str, int]:
        """Of the oracle if there is one."""
        return {"gradients" if self.settings.gradient else "values": math.ceil(count)}

    def forecast(self, method: str) -> Forecast:
        (m, p), dim = (self.m, self.p), self.settings.dim
        count = identity.N_POINTS + lines.N_QUERIES
        others = noise.N_QUERIES + ladder.N_QUERIES * (p > 1)
        others += (2 * dim + lines.N_QUERIES) * (method == "kinks")
        stages = {"probe": Work(count + others, count * self.settings.gradient, graphs=6)}
        tests = 0
        if method == "kinks":
            stages, tests = stages | self._kinks(), 2 * m
        elif p > 1:
            stages |= self._several_outputs()
        elif m > dim:
            stages |= self._directions(method) | self._joint_fit(1 if m * dim < 2000 else dim)
        else:
            stages, tests = (
                stages | self._directions(method) | self._narrow(method),
                direction_errors.cost(m),
            )
        count, tables = judge.cost(m) + tests, 8 * judge.cost(m) * (dim + p)
        return stages | {
            "verdict": Work(
                count,
                flops=judge.cost(m) * m * (2.0 * (dim + p) + ENTRY),
                serial=_SVD * self.k**2 * dim * (p == 1),
                written=8 * count * p,
                task_memory=2 * tables,
                driver_memory=6 * tables + 48 * m * (dim + p),
            )
        }

    def _kinks(self) -> Forecast:
        m, dim = self.m, self.settings.dim
        n = max(pool.N_FIRST, 2 * (dim + m) + pool.N_SPARE) + 2 * m
        counts = {
            "lines": n + m * (170 if self.noisy else 56),
            "normals": m * (24 + (dim + 1) * (2 if self.noisy else 1.5)),
            "refine": m * (24 + 4 * dim) * (1.5 if self.noisy else 0.05) * self.settings.refine,
        }
        each, memory = m * (2.0 * (dim + self.p) + ENTRY / 8), pool.memory(n, dim, m)
        serial = 7.0 * n * (dim + m) ** 2  # least squares on the pool
        return {
            name: Work(int(count), 0, count * each, serial, 6, driver_memory=memory)
            for name, count in counts.items()
        }

    def _gradients(self) -> Forecast:
        dim, k, rough = self.settings.dim, self.k, self.probe.rough
        n = min(most_gradients(dim, self.rough), math.ceil(1.2 * (k + 4) * (1 + self.rough)))
        each = 1 if self.settings.gradient else 2 * dim * (1 + (k < dim)) if rough else dim + 1
        serial, memory = _SVD * n * n * dim, 8 * (6 * n * dim + 4 * n * n)
        return {
            "gradients": Work(
                **self.queries(n * each), serial=serial, graphs=5, driver_memory=memory
            )
        }

    def _directions(self, method: str) -> Forecast:
        settings, m, k, dim = self.settings, self.m, self.k, self.settings.dim
        if method == "dantzig":
            count = pilot.PILOT_QUERIES + pilot.N_POINTS * (recovery.measurement_count(dim) + 1)
            solving = Work(serial=3e4 * dim * dim, driver_memory=7 * dim * dim)
            return {"measurements": Work(count), "selector": solving}
        if k == 1:
            return self._gradients()
        if method != "pencil" and is_sketched(settings, k, self.rough):
            return self._gradients() | self._sketch(
                "hessians", k, k, 2 if settings.gradient else 4 * k
            )
        few = pencil.ROUGH_HESSIANS if self.rough else pencil.PENCIL_HESSIANS
        n = few if method == "pencil" else hessian_space.n_hessians(m, self.rough)
        rows, wide = packing.packed_length(k), m > k
        count = n * hessian_cost(k, settings.gradient, self.rough or wide)
        count += wide * k * hessian_cost(k, settings.gradient, False)  # which show that it is wide
        size = rows * n * np.dtype(settings.storage).itemsize
        sampling = Work(
            **self.queries(count), flops=160.0 * rows * n, written=size, y_shape=(rows, n)
        )
        stages = self._gradients() | {"hessians": sampling}
        if method == "pencil":
            task, driver = pencil.memory(k, dim, pencil.MOST_HESSIANS)
            return stages | {
                "pencil": Work(serial=_JOINT * k**3, task_memory=task, driver_memory=driver)
            }
        task, driver = hessian_space.memory(k, dim, hessian_space.n_hessians(m, rough=True))
        by_pencil = settings.starts == "auto" and not (wide or settings.gamma)
        passes = (
            1 if by_pencil else 70 if wide else 12 * (1 + math.log(m) * settings.as_in_the_paper)
        )
        return stages | {
            "pca": Work(flops=4.0 * rows * n * n, serial=_SVD * n**3, read=size),
            "whitening": Work(flops=4.0 * rows * n * m * wide, serial=15 * m**3),
            "search": Work(
                flops=passes * m * rows * (2.0 * n + 60) + 15.0 * m * k**3 * (not by_pencil),
                serial=_JOINT * k**3 * by_pencil,
                basis=8 * rows * n,
                passes=2 + passes,
                task_memory=task,
                driver_memory=driver,
            ),
        }

    def _sketch(self, stage: str, q: int, most_steps: int, each: float) -> Forecast:
        """Of matrices with q rows, if a step at a point costs ``each`` queries."""
        m, given = self.m, self.settings.sketch
        n = sketching.n_matrices(m, self.rough)
        k = min(
            most_steps, sketching.n_steps(m, q, most_steps) if given in ("auto", False) else given
        )
        rows, looks = k * q, 1 + max(0, math.log2(n / max(16, self.settings.n_ridges or q / 4)))
        size, square = 8 * rows * n, 8 * n * n
        sampled = size * np.dtype(self.settings.storage).itemsize / 8
        return {
            stage: Work(
                **self.queries(1.05 * n * (k + 1) * each),
                graphs=int(3 * looks),
                written=sampled,
                y_shape=(rows, n),
            ),
            "pca": Work(
                flops=3.0 * rows * n * n,
                serial=3.0 * n**3,
                graphs=int(2 * looks) + 3,
                written=size + 2 * square,
                read=5 * size,
                task_memory=3 * square + size // 4,
                driver_memory=2 * square,
            ),
            "whitening": Work(
                flops=5.0 * rows * n * m,
                serial=2.0 * m**3 + 30.0 * q**3,
                graphs=8,
                written=2.5 * size,
                read=4 * size,
                task_memory=3 * square,
            ),
            "search": Work(
                flops=_SEARCHES * _PASSES * m * rows * (m + 100.0),
                serial=4.0 * m**3,
                graphs=16,
                read=2 * size,
                basis=4 * rows * m,
                passes=_SEARCHES * _PASSES,
                task_memory=3 * square + 2**13 * (rows + m),
                driver_memory=4 * square,
            ),
        }

    def _narrow(self, method: str) -> Forecast:
        settings, m, dim = self.settings, self.m, self.settings.dim
        profiles = Work(expected_cost(settings.domain, self.probe, m), flops=_PROFILE * m, graphs=6)
        if not settings.refine or dim == 1 or method == "dantzig":
            return {"profiles": profiles}
        rounds = 3 if self.rough else 2
        refine = Work(
            **self.queries(rounds * round_cost(m, dim, settings.gradient, self.rough)),
            serial=rounds * _SVD * m * m * dim,
            driver_memory=8 * m * (36 * m + 12 * dim),
        )
        return {"refine": refine, "profiles": profiles}

    def _joint_fit(self, p: int) -> Forecast:
        """To p outputs. For one output of f, more than one stand for its gradient."""
        m, dim = self.m, self.settings.dim
        n = values.n_points(m, 1, dim, min(m, p))
        count = (
            {"values": n}
            if p == self.p
            else self.queries(n * (1 if self.settings.gradient else 2 * dim))
        )
        refine = Work(
            **count,
            flops=_STEPS * 2.0 * n * m * (dim + 2 * p) + 4.0 * n * m * (m + ENTRY),
            serial=4.0 * m**3 + _STEPS * 200.0 * m * (dim + p),
            graphs=2 * _STEPS,
            written=8 * n * (dim + p),
            basis=values.memory(n, m, 1, dim, p),
            broadcast=3 * _STEPS * 4 * m * (dim + p),
            task_memory=12 * m * (m + dim + p),
            driver_memory=8 * (8 * m * (dim + p) + 4 * p * p + 3 * n * dim),
        )
        lines_cost = 130 * m * (self.p == 1 and not is_sketched(self.settings, self.k, self.rough))
        return {"profiles": Work(lines_cost, flops=_PROFILE * m), "refine": refine}

    def _several_outputs(self) -> Forecast:
        m, dim, p = self.m, self.settings.dim, self.p
        if not sketching.has_room(m, self.k, min(m, p)):
            most = Outlook(self.settings, p * dim // sketching.ROOM + 1, self.probe, p)
            stages = {"jacobians": most._sketch("jacobians", p, dim, 1 + self.noisy)["jacobians"]}
            stages |= self._gradients() | self._sketch("hessians", self.k, self.k, 4 * self.k / p)
            return stages | self._joint_fit(p)
        stages = self._sketch("jacobians", p, dim, 1 + self.noisy)
        count = lift.n_points(m, min(m, p)) * (dim + 1) * (1 + self.noisy)
        stages["lift"] = Work(
            count,
            flops=2.0 * count * p * m + 2.0 * m * m * (dim + p),
            serial=1.0 * m**3,
            graphs=4,
            written=8 * count * p,
            read=8 * count * p,
            task_memory=8 * (3 * dim * dim + 2 * m * m),
            driver_memory=8 * m * (8 * m + 4 * (dim + p)),
        )
        stages |= self._joint_fit(p)
        if self.noisy or m * dim < 2000:
            return stages
        rows, n = stages["jacobians"].y_shape
        corrections = Work(
            2 * dim,
            flops=16.0 * rows * n * m + 36.0 * m**3 + ENTRY * rows * n * m / p,
            serial=8.0 * m**3,
            graphs=24,
            written=24 * rows * n,
            read=64 * rows * n,
            basis=4 * rows * n,
            task_memory=32 * m * n,
            driver_memory=48 * m * n,
        )
        return stages | {"refine": corrections}
