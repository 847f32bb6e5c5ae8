"""What each stage of a run will do, if it finds m ridges and its first attempt succeeds.

Counts of queries come from the functions by which the stages size themselves. Arithmetic is counted
as the DGEMM flops that take as long, with factors from runs of up to 1,000 ridges.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask._decomposition.tail import DENSE_COLUMNS
from ridgedask._linalg.packing import packed_length
from ridgedask._methods import sketching
from ridgedask._methods.dantzig import pilot, recovery
from ridgedask._methods.kinks import pool
from ridgedask._methods.pencil import directions as pencil
from ridgedask._methods.several_outputs import lift
from ridgedask._methods.subspace import hessian_space, wide_refinement
from ridgedask._methods.subspace.directions import is_sketched
from ridgedask._model.activations import ACTIVATIONS
from ridgedask._model.layer import Layer
from ridgedask._probe import identity, ladder, lines, noise
from ridgedask._profiles.affine import N_OFFSET
from ridgedask._profiles.dual_steps import expected_cost
from ridgedask._refinement import direction_errors, values
from ridgedask._refinement.data import step_flops
from ridgedask._refinement.newton import round_cost
from ridgedask._refinement.small_layer import is_small
from ridgedask._refinement.value_fit import CHEAP_STEP, COARSE_VALUES
from ridgedask._sampling.gradients import most_gradients
from ridgedask._sampling.hessians import hessian_cost
from ridgedask._sampling.stencil import n_outer
from ridgedask._sampling.steps import Probe
from ridgedask._settings import Settings
from ridgedask._verdict import judge

# Flops for an entry of an activation, and for one ridge's profile; and for each n³, of an SVD and
# of a joint diagonalisation.
ENTRY, _PROFILE, _SVD, _JOINT = 400, 6e7, 40, 400
# Passes over a sketch's basis for each term that is found, and steps of a joint fit.
_PASSES, _STEPS = 36, 60
_COMPLETION = 60  # flops for each entry of a Gram matrix and each row, in all its rounds


@dataclass(frozen=True)
class Work:
    values: float = 0
    gradients: float = 0
    flops: float = 0  # that the workers share
    serial: float = 0  # flops that one process does while the others wait
    written: float = 0  # bytes, from here on
    read: float = 0
    broadcast: float = 0  # to each worker
    basis: int = 0  # which stays on the workers if it fits, and is otherwise read in each pass
    passes: float = 0
    held: float = 0  # in the memory of all the workers together
    task_memory: float = 0
    driver_memory: float = 0
    y_shape: tuple[int, int] = (0, 0)  # of the matrices that it samples


Forecast = dict[str, Work]


def assumed_probe(settings: Settings) -> Probe:
    """A smooth f, exact in float64, whose ridges bend once across the domain."""
    rounding, scale = float(np.finfo(float).eps), math.sqrt(settings.dim)
    gradient_noise = rounding if settings.gradient else None
    return Probe(rounding, gradient_noise, 1.0, 1.0, 1 / scale, 1 / scale**2, 1.0)


class Outlook:
    """For m ridges in d inputs, of which they span k, and p outputs."""

    def __init__(self, settings: Settings, m: int, p: int = 1, probe: Probe | None = None) -> None:
        self.settings, self.probe = settings, probe or assumed_probe(settings)
        self.m, self.d, self.k, self.p = m, settings.dim, min(m, settings.dim), p
        self.oracle, self.entry_bytes = settings.gradient, np.dtype(settings.storage).itemsize
        self.rough = bool(self.probe.within(self.k, self.d).rough)  # for second differences
        self.noisy = bool(self.probe.noise > 1e-12 * self.probe.magnitude)
        # What a probe may have shown: half precision, and a norm for which the sketch is completed.
        self.coarse = self.completed = False

    def _queries(self, count: float) -> tuple[float, float]:
        """Values and gradients, of a stage that asks the oracle if there is one."""
        return (0, count) if self.oracle else (count, 0)

    def forecast(self, method: str, saturates: bool = False) -> Forecast:
        m, d, p = self.m, self.d, self.p
        both = identity.N_POINTS + lines.N_QUERIES
        probe, tests = both + noise.N_QUERIES + ladder.N_QUERIES * (p > 1), 0
        if method == "kinks":
            probe, stages, tests = probe + 2 * d + lines.N_QUERIES, self._kinks(), 2 * m
        elif p > 1:
            stages = self._several_outputs()
        else:
            stages = self._directions(method) | (self._wide() if m > d else self._narrow(method))
            tests = direction_errors.cost(m) * (m <= d)
            if saturates:  # the neurons are then fitted to values of the whole domain
                n = values.n_points(m, 1, d, 1)
                stages["refine"] = self._joint_fit(
                    n, 1, (n + stages.get("refine", Work()).values, 0)
                )
        n = judge.cost(m)
        verdict = Work(
            n + tests,
            flops=n * m * (2 * (d + p) + ENTRY),
            serial=_SVD * self.k**2 * d * (p == 1),
            written=8 * (n + tests) * p,
            broadcast=8 * (n + 3 * m) * (d + p),
            task_memory=16 * n * (d + p),
            driver_memory=8 * (10 * n + 6 * m) * (d + p),
        )
        return {"probe": Work(probe, both * self.oracle), **stages, "verdict": verdict}

    def _kinks(self) -> Forecast:
        m, d, noisy = self.m, self.d, self.noisy
        n = max(pool.N_FIRST, 2 * (d + m) + pool.N_SPARE) + 2 * m
        fitting = Work(serial=7 * n * (d + m) ** 2, driver_memory=pool.memory(n, d, m))
        counts = {
            "lines": n + m * (120 if noisy else 46),
            "normals": m * (24 + (d + 1) * (2 if noisy else 1.5)),
            "refine": m * (24 + 4 * d) * (1.1 if noisy else 0.04) * self.settings.refine,
        }
        return {name: replace(fitting, values=count) for name, count in counts.items()}

    def _gradients(self) -> Forecast:
        d, k = self.d, self.k
        n = min(most_gradients(d, self.rough), 1.2 * (k + 4) * (1 + self.rough))
        each = 1 if self.oracle else 2 * d * (1 + (k < d)) if self.probe.rough else d + 1
        work = Work(*self._queries(n * each), serial=_SVD * n * n * d)
        return {"gradients": replace(work, driver_memory=8 * n * (12 * d + 4 * n))}

    def _directions(self, method: str) -> Forecast:
        d, k = self.d, self.k
        if method == "dantzig":
            count = pilot.PILOT_QUERIES + pilot.N_POINTS * (recovery.measurement_count(d) + 1)
            solving = Work(serial=2e5 * d * d, driver_memory=7 * d * d)
            return {"measurements": Work(count), "selector": solving}
        if k == 1:
            return self._gradients()
        if method != "pencil" and is_sketched(self.settings, k, self.rough):
            return self._gradients() | self._sketch("hessians", self.m)
        return self._gradients() | self._whole_hessians(method == "pencil")

    def _whole_hessians(self, few: bool) -> Forecast:
        settings, m, k, rough, wide = self.settings, self.m, self.k, self.rough, self.m > self.k
        n, rows = hessian_space.n_hessians(m, rough), packed_length(k)
        if few:
            n = pencil.ROUGH_HESSIANS if rough else pencil.PENCIL_HESSIANS
        count = n * hessian_cost(k, self.oracle, rough or wide)
        count += wide * k * hessian_cost(k, self.oracle, False)  # which show that it is wide
        size = rows * n * self.entry_bytes
        sampling = Work(*self._queries(count), 160 * rows * n, written=size, y_shape=(rows, n))
        if few:
            task, driver = pencil.memory(k, self.d, pencil.MOST_HESSIANS)
            solving = Work(serial=_JOINT * k**3, read=size, task_memory=task, driver_memory=driver)
            return {"hessians": sampling, "pencil": solving}
        task, driver = hessian_space.memory(k, self.d, hessian_space.n_hessians(m, rough=True))
        by_pencil = settings.starts == "auto" and not (wide or settings.gamma)
        rounds = 1 + math.log(m) * settings.as_in_the_paper  # random starts collect coupons
        passes = 1 if by_pencil else 70 if wide else 12 * rounds
        return {
            "hessians": sampling,
            "pca": Work(flops=6 * rows * n * n, serial=_SVD * n**3, read=2 * size),
            "whitening": Work(flops=4 * rows * n * m * wide, serial=15 * m**3),
            "search": Work(
                flops=passes * m * rows * (2 * n + 60) + 15 * m * k**3 * (not by_pencil),
                serial=_JOINT * k**3 * by_pencil,
                basis=8 * rows * n,
                passes=2 + passes,
                task_memory=task,
                driver_memory=driver,
            ),
        }

    def _sketch(self, stage: str, m: int) -> Forecast:
        """Of "jacobians" or "hessians", which have q rows and are taken along k steps."""
        hessians, given = stage == "hessians", self.settings.sketch
        q, most = (self.k, self.k) if hessians else (self.p, self.d)
        surplus = sketching.NOISY if (self.rough if hessians else self.noisy) else sketching.EXACT
        surplus = max(surplus, sketching.COARSE * self.coarse, sketching.COMPLETED * self.completed)
        n = sketching.n_matrices(m, surplus)
        k = sketching.n_steps(n, q, most, sketching.room_for(surplus))
        k = k if given in ("auto", False) else min(most, given)
        each = 2 * k if hessians or self.noisy else k + 1
        each *= 2 * q / self.p if hessians and not self.oracle else 1
        rows, dense = k * q, n <= DENSE_COLUMNS or self.settings.svd != "auto"
        y, stored, square = 8 * rows * n, self.entry_bytes * rows * n, 8 * n * n
        # The allocator hands on to the next of these stages what the one before has held.
        task = max((11 if dense else 4) * square, 4 * square + 2**13 * (rows + m))
        algebra = partial(Work, held=3 * y, task_memory=task, driver_memory=4 * square)
        svd, searches = (_SVD if dense else 3) * n**3, _PASSES * m * rows * (m + 700)
        svd += _COMPLETION * n * n * (rows + 3 * n) * self.completed
        search = algebra(flops=searches, serial=4 * m**3, basis=4 * rows * m, passes=_PASSES)
        sampling = Work(*self._queries(n * each), written=stored, y_shape=(rows, n))
        pca = algebra(flops=y * n, serial=svd, written=stored + square)
        whitening = algebra(flops=1.5 * y * m, serial=80 * q**3, written=y)
        return {
            stage: sampling,
            "pca": replace(pca, read=4 * stored, broadcast=6 * square),
            "whitening": replace(whitening, read=stored, broadcast=4 * square),
            "search": replace(search, written=4 * square, read=2 * y, broadcast=3 * square),
        }

    def _narrow(self, method: str) -> Forecast:
        m, d, rounds = self.m, self.d, 2
        profiles = Work(expected_cost(self.settings.domain, self.probe, m), flops=_PROFILE * m)
        if not self.settings.refine or d == 1 or method == "dantzig":
            return {"profiles": profiles}
        count = rounds * round_cost(m, d, self.oracle, self.rough)
        answers = 8 * count * (d if self.oracle else 1)
        newton = Work(*self._queries(count), serial=rounds * _SVD * m * m * d, written=answers)
        newton = replace(newton, read=2 * answers, driver_memory=8 * m * (36 * m + 12 * d))
        return {"refine": newton, "profiles": profiles}

    def _is_small(self, n: int) -> bool:
        inner = np.broadcast_to(0.0, (1, self.m, self.d + 1))
        return is_small(n, Layer.of(inner, inner[0, :, :1], ACTIVATIONS["tanh"]))

    def _joint_fit(self, n: int, p: int, queries: tuple[float, float]) -> Work:
        """To n values of p outputs."""
        m, d = self.m, self.d
        unknowns, table = m * (d + 1), 8 * n * (d + p)
        fit = Work(*queries, written=table, read=2 * table)
        if self._is_small(n):
            memory = 8 * unknowns * (5 * unknowns + 3 * n)
            return replace(fit, serial=40 * unknowns**2 * (n + unknowns / 3), driver_memory=memory)
        return replace(
            fit,
            flops=_STEPS * step_flops(n, m, 1, d, p) / 2 + 8 * n * m * (m + ENTRY),
            serial=4 * m**3 + 200 * _STEPS * m * (d + p),
            broadcast=12 * _STEPS * m * (d + p),
            held=2 * values.memory(n, m, 1, d, p),
            task_memory=12 * m * (m + d + p),
            driver_memory=8 * (8 * m * (d + p) + 4 * p * p + 3 * n * d),
        )

    def _wide(self) -> Forecast:
        """A small layer is fitted to values, and a large one to gradients."""
        m, d, n = self.m, self.d, values.n_points(self.m, 1, self.d, 1)
        if self._is_small(n):
            fit = self._joint_fit(n, 1, (n, 0))
        else:
            n = values.n_points(m, 1, d, d) // 2 + n_outer(m)
            fit = self._joint_fit(n, d, self._queries(n if self.oracle else 2 * d * n))
        # If no activation fits, the profiles are polynomials of some degree.
        memory = max(wide_refinement.memory(m, d, d, degree) for degree in range(2, 513))
        along_lines = 130 * m * (not is_sketched(self.settings, d, self.rough))
        profiles = Work(along_lines, flops=_PROFILE * m, driver_memory=memory)
        return {"profiles": profiles, "refine": fit}

    def _several_outputs(self) -> Forecast:
        m, d, p, q = self.m, self.d, self.p, min(self.m, self.p)
        if sketching.has_room(m, self.k, q):
            count = lift.n_points(m, q) * (2 * d if self.noisy else d + 1)
            table, task = 8 * count * p, 24 * d * d + 16 * m * m
            work = Work(count, flops=2 * m * (count * p + m * (d + p)), written=table, read=table)
            work = replace(
                work, held=table, task_memory=task, driver_memory=32 * m * (2 * m + d + p)
            )
            stages = self._sketch("jacobians", m) | {"lift": work}
        else:  # the Jacobians are taken until they show that
            tried = self._sketch("jacobians", p * d // sketching.ROOM)["jacobians"]
            stages = {"jacobians": tried} | self._gradients() | self._sketch("hessians", m)
        n = values.n_points(m, 1, d, q) * (COARSE_VALUES if self.coarse else 1)
        fit, affine = self._joint_fit(n, p, (n, 0)), 0
        exact = (
            not (self.noisy or self.completed) and self.entry_bytes == 8 and p >= ladder.CORRECTED
        )
        if exact and "lift" in stages and step_flops(n, m, 1, d, p) >= CHEAP_STEP:
            fit, affine = self._correction(*stages["jacobians"].y_shape), 2 * d + N_OFFSET
        return stages | {"profiles": Work(affine, flops=_PROFILE * m / 3), "refine": fit}

    def _correction(self, rows: int, n: int) -> Work:
        """In two rounds."""
        m, d, p = self.m, self.d, self.p
        return Work(
            flops=n * m * (8 * rows + 16 * ENTRY) + 45 * m**3,
            serial=m**3,
            read=16 * rows * n,
            broadcast=110 * m * m,
            held=64 * n * m,
            task_memory=32 * m * m,
            driver_memory=32 * n * m + 64 * m * (d + p),
        )
