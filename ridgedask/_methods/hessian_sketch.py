"""The directions from H·S, for a few random steps S: far fewer entries than whole Hessians have.

The left factors of the terms gᵢ″ aᵢ⊗(Sᵀaᵢ) are the directions themselves, so nothing is lifted.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask._decomposition.terms import Terms, find_terms
from ridgedask._decomposition.two_sided import TOLERANCE
from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array
from ridgedask._linalg.rank import Spectrum
from ridgedask._methods.method import Problem, check_count
from ridgedask._methods.sketching import EXACT, NOISY, Plan, sketch_to_gap
from ridgedask._methods.width import most_ridges, too_wide
from ridgedask._profiles.activation import Ridges
from ridgedask._runtime.run import Run
from ridgedask._sampling.frame import Frame
from ridgedask._sampling.gradients import ActiveSubspace
from ridgedask._sampling.sketch import Field, Sketch, random_steps
from ridgedask._sampling.stencil import base_points, fitted
from ridgedask._sampling.steps import LONGEST_STEP


@dataclass(frozen=True)
class _Step:
    length: float
    error: float


def check_rank(problem: Problem, spectrum: Spectrum, k: int) -> None:
    given = problem.settings.n_ridges
    if spectrum.rank > (limit := most_ridges(k, given, problem.widest)):
        raise too_wide(limit, k)
    if spectrum.is_certain and spectrum.rank >= k:
        check_count(given, spectrum.rank, "the Hessians' spectrum shows")


def doubts(spectrum: Spectrum, k: int, n_found: int) -> tuple[str, ...]:
    if spectrum.rank < k:
        return (
            f"Directions not unique: the gradients span {k} dimensions but the Hessians only "
            f"{spectrum.rank}, so several profiles are quadratic, or too nearly so for f's noise.",
        )
    no_gap = "The Hessians' spectrum has no clear gap, so the number of ridges is uncertain."
    seen = [f"The searches found {n_found} of {spectrum.rank} directions."] * (
        n_found < spectrum.rank
    )
    return (*seen, *[no_gap] * (bool(seen or spectrum.rank > k) and not spectrum.has_gap))


def _curvatures(terms: Terms, steps: Array, frame: Frame) -> tuple[Array, Array]:
    directions = frame.lift(terms.down)
    sizes = np.vecdot(terms.across, directions @ steps[: terms.across.shape[1]].T)
    return directions, terms.weights / (sizes * np.vecdot(terms.down, directions @ frame.steps().T))


def sketch_hessians(
    run: Run, problem: Problem, active: ActiveSubspace, mixes: Array
) -> tuple[Spectrum, Ridges | None]:
    """``mixes`` (channels, p) of the outputs each give a Hessian."""
    target, settings, domain = problem.target, problem.settings, problem.target.domain
    k, probe = active.rank, problem.probe.within(active.rank, domain.dim)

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

    def draw(piece: str, n: int) -> Array:
        room = 1 - 2 * min(LONGEST_STEP, step.length)
        return room * base_points(domain, problem.probe, run.rng(piece), n, active.basis)

    steps = fitted(domain, axes, step.length).steps()
    sketch = Sketch("hessian-sketch", field, steps, True, draw, storage=settings.storage)
    limit = most_ridges(k, settings.n_ridges, problem.widest)
    expected, fixed = settings.n_ridges or k, most * (settings.sketch != "auto")
    plan = Plan(
        "hessians",
        error,
        NOISY if probe.rough else EXACT,
        False,
        limit,
        expected,
        fixed,
        settings.svd,
    )
    if (found := sketch_to_gap(run, sketch, plan)) is None:
        raise too_wide(limit, k)
    run.outcome.publish("hessian_spectrum", vars(spectrum := found.spectrum))
    if not spectrum.rank:
        raise Unidentifiable(
            "Too much noise: the sketched Hessians do not rise above their errors."
        )
    found.require_room(plan, k)
    terms = find_terms(run, found.strategy(run, plan), found.y, TOLERANCE)
    if not len(terms.down):
        return spectrum, None
    directions, values = _curvatures(terms, found.sketch.steps, frame)
    n = len(values) // field.channels
    by_ridge = values[: n * field.channels].reshape(n, field.channels, -1).transpose(2, 0, 1)
    left, sizes, right = np.linalg.svd(by_ridge, full_matrices=False)
    curvatures, points = (left[:, :, 0] * sizes[:, :1]).T[..., None], np.vstack(found.sketch.points)
    return spectrum, Ridges.of(directions[:, None], right[:, 0] @ mixes, points[:n], curvatures, 2)
