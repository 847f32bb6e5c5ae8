"""The directions from H·S, for a few random steps S: far fewer entries than whole Hessians have.

The left factors of the terms gᵢ″ aᵢ⊗(Sᵀaᵢ) are the directions themselves, so nothing is lifted.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask._decomposition.terms import Terms, find_terms
from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array
from ridgedask._linalg.rank import Spectrum
from ridgedask._methods.method import State
from ridgedask._methods.sketching import Plan, sketch_to_gap
from ridgedask._methods.width import MANY, Width, most_ridges, too_wide, width_of
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.sketch import Field, Sketch, random_steps
from ridgedask._sampling.stencil import base_points, fitted
from ridgedask._sampling.steps import LONGEST_STEP


@dataclass(frozen=True)
class Curvatures:
    directions: Array  # (m, d) unit rows
    points: Array  # (n, d)
    values: Array  # (n, channels, m) each ridge's second derivative there
    spectrum: Spectrum
    width: Width


@dataclass(frozen=True)
class _Step:
    length: float
    error: float


def _curvatures(terms: Terms, steps: Array, frame: Frame) -> tuple[Array, Array]:
    directions = frame.lift(terms.down)
    sizes = np.vecdot(terms.across, directions @ steps[: terms.across.shape[1]].T)
    return directions, terms.weights / (sizes * np.vecdot(terms.down, directions @ frame.steps().T))


def most_of_second_order(k: int, oracle: bool, rough: bool) -> int | None:
    """Beyond this many ridges nothing may refine the directions, so an exact oracle's differences
    are of the fourth order. Otherwise the weakest ridges would be a digit worse."""
    return max(k, MANY) if oracle and not rough else None


def sketch_hessians(run: Run, state: State, mixes: Array, refined: Width | None) -> Curvatures:
    """``mixes`` (channels, p) of the outputs each give a Hessian. The searches stop early if the
    width turns out to be ``refined``, or in any case if that is None."""
    target, settings, active, domain = (
        state.target,
        state.settings,
        state.active,
        state.target.domain,
    )
    k, probe = active.rank, state.probe.within(active.rank, domain.dim)

    def choose() -> _Step:
        step = probe.hessian_step(central=True)
        return _Step(step.length, step.error)

    step = run.steps.remember("hessian-sketch-step", _Step, choose, active.basis)
    shape = Frame(active.basis, np.ones(k))
    most = min(k, settings.sketch if settings.sketch not in ("auto", False) else k)
    axes = Frame(random_steps(run.rng("sketch"), active.basis, k, most), np.ones(most))
    if target.gradient is not None:
        frame, error = shape, step.error / step.length
        field = Field.of_oracle(target, active.basis)
    else:
        frame, error = fitted(domain, shape.turned(run.rng("turn")), step.length), step.error
        field = Field.of_differences(target, frame, mixes)

    def sketch(name: str, length: float, extrapolated: bool) -> Sketch:
        def draw(piece: str, n: int) -> Array:
            room = 1 - 2 * min(LONGEST_STEP, length)
            return room * base_points(domain, state.probe, run.rng(piece), n, active.basis)

        return Sketch(name, field, fitted(domain, axes, length).steps(), True, draw, extrapolated)

    limit, given = most_ridges(k, settings.n_ridges), settings.n_ridges
    fixed = 0 if settings.sketch == "auto" else most
    plan = Plan("hessians", error, probe.rough, False, limit, given or k, fixed, settings.svd)
    few, found = min(limit, most_of_second_order(k, settings.gradient, probe.rough) or limit), None
    if plan.expected <= few:
        plain = sketch("hessian-sketch", step.length, False)
        found = sketch_to_gap(run, plain, replace(plan, most=few))
    if found is None and few < limit:
        # Rounding balances truncation at the fifth root of the noise, in place of the third. The
        # half is for the ridges that are sharper than most.
        length = step.length**0.6 * probe.length_scale**0.4 / 2
        finer = sketch("hessian-sketch4", min(LONGEST_STEP, length), True)
        found = sketch_to_gap(run, finer, replace(plan, error=3 * error))
    if found is None:
        raise too_wide(limit + 1, k, given)
    run.outcome.publish("hessian_spectrum", vars(spectrum := found.spectrum))
    if not spectrum.rank:
        raise Unidentifiable(
            "Too much noise: the sketched Hessians do not rise above their errors."
        )
    found.require_room(plan, k)
    width = width_of(spectrum.rank, k)
    tolerance = 1.0 if refined in (None, width) else max(spectrum.error / 100, 1e-10)
    terms = find_terms(run, found.strategy(run), found.y, tolerance)
    directions, values = _curvatures(terms, found.sketch.steps, frame)
    n = len(values) // field.channels
    values = values[: n * field.channels].reshape(n, field.channels, -1 if values.size else 0)
    return Curvatures(directions, np.vstack(found.sketch.points)[:n], values, spectrum, width)
