"""Grow a sketch until its spectrum shows the gap. Neither m nor the sketch's size is known."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ridgedask._decomposition.pca import Components, principal_components
from ridgedask._decomposition.tail import DENSE_COLUMNS, Tail, trailing_components
from ridgedask._decomposition.two_sided import TwoSided, two_sided
from ridgedask._errors import Unidentifiable
from ridgedask._linalg import Array, blocked
from ridgedask._linalg.rank import SPARE, Spectrum, at_knee, floor_of_tail, read_rank
from ridgedask._runtime.run import Run
from ridgedask._sampling.sketch import Differences, Sketch
from ridgedask._store.blocks import Blocks
from ridgedask._store.matrices import Matrices

# Entries of a matrix for each term: searches need three, and are quickest with four. Any term
# has a part along eight random steps that is not much below its usual size.
ROOM, _TIGHT, _AMPLE, FEWEST_STEPS = 3, 3.1, 4, 8
# Matrices for each term. As many as terms would do, but be badly conditioned. A stack that must be
# completed shows its rank only with more, and with few digits the spectrum sinks into the noise.
EXACT, COMPLETED, NOISY, COARSE = 1.12, 1.25, 2.0, 3.0
# Matrices: the first, and up to how many they are doubled. From there they grow by the factor.
_FIRST, _DOUBLED, _GROWTH = 16, 300, 1.4
# The errors of the samples put a new one at most this many times as far from the others' span.
_AMPLIFIED = 100.0
# What a matrix's leverage lacks of 1, if no other has a part along its own dimension: the square
# of the space's error, within these bounds.
_LONE = 1e-7, 0.01
_NEARLY, _WIDE_GAP = 0.8, 30.0
_ABOVE_TAIL = 2.0  # noise is not quite even, and truncation adds faint terms
_BY_GRAM = 3e-8  # of the largest singular value: what a Gram matrix resolves
# Entries in a band of the stack, and the flops that take as long as a byte of them.
_BAND_ENTRIES, _BYTE_FLOPS = 2**21, 300
_LONELY = 0.3  # where the space's error is not known: a share of what the usual matrix lacks


@dataclass(frozen=True)
class Plan:
    stage: str  # that books the queries
    error: float  # RMS, of an entry
    surplus: float  # matrices for each term
    centred: bool  # which removes what all the matrices share
    most: int  # terms
    expected: int = 0
    n_steps: int = 0  # if the user has chosen them
    svd: str = "auto"
    size: int = 0  # of the span of the wᵢ, if it is known to be smaller than the field
    kinked: bool = False  # a difference across a kink adds a dimension to the span
    complete: Callable[[Sketch], Sketch] = lambda sketch: sketch
    coarse: bool = False  # no gap is to be expected


@dataclass(frozen=True)
class Sketched:
    sketch: Sketch
    y: Matrices
    pca: Components | Tail
    spectrum: Spectrum

    def strategy(self, run: Run, plan: Plan) -> TwoSided:
        """If f has kinks, without the matrices that have a dimension all to themselves."""
        rank, n, error = self.spectrum.rank, self.y.shape[1], self.spectrum.error
        leverages = self.pca.leverages(rank)
        lone = 1 - 1 / n - leverages < np.clip(error**2, *_LONE)
        lone &= plan.kinked and lone.sum() < rank
        span = self.pca.span(rank, np.flatnonzero(lone))
        return two_sided(
            run, self.y.parts[0].path.name, self.y, span, ~lone & (leverages > 0), error
        )

    def require_room(self, plan: Plan, q: int) -> None:
        m, k = self.spectrum.rank, self.y.k
        if plan.n_steps and k < len(self.sketch.steps[0]) and not has_room(m, k, q):
            raise Unidentifiable(
                f"The sketch is too small: its {k} directions leave no room to tell {m:,} or more "
                'terms apart. Choose a larger one, or sketch="auto".'
            )


@dataclass(frozen=True)
class _Distances:
    values: Array


def has_room(m: int, k: int, q: int) -> bool:
    """Whether searches can tell m terms apart whose factors span k and q dimensions."""
    return m <= min(k, q) or ROOM * m <= k * q


def n_matrices(m: int, surplus: float) -> int:
    return math.ceil(surplus * m) + 10


def first_count(expected: int, surplus: float) -> int:
    return max(_FIRST, n_matrices(expected, surplus))


def room_for(surplus: float) -> float:
    """Entries for each matrix, while the terms have not been counted."""
    return min(ROOM, _AMPLE / surplus)


def grown(count: int) -> int:
    return math.ceil(count * (2 if count < _DOUBLED else _GROWTH))


def n_steps(m: int, q: int, most: int, room: float = _AMPLE) -> int:
    return min(most, max(FEWEST_STEPS, math.ceil(room * m / q)))


def _independent(run: Run, sketch: Sketch, plan: Plan) -> Array:
    """(count,) which matrices lie outside the span of those before them, by the diagonal of an R
    factor: a small part of the PCA's work, and taken on no more rows than it needs."""
    n, q = sketch.count, plan.size or sketch.field.size
    k = min(sketch.k, math.ceil(1.2 * n / q) + 1)

    def compute() -> _Distances:
        rows, read = k * sketch.field.size, _from_first if plan.centred else Differences.read
        with run.resumable(name, flops := 3.0 * rows * n * n, sketch.tag) as crew:
            y, cuts = sketch.differences(crew, n), crew.split(rows, flops / 4, n // 4)
            parts = (crew.do(read, y, some) for some in cuts)
            return _Distances(blocked.distances(crew, crew.deal(*parts), n - plan.centred))

    with run.stage("pca"):
        name = f"{sketch.name}-{n}-{k}"
        distances = run.steps.remember(name, _Distances, compute, sketch.tag).values
    level = np.quantile(distances[-max(6, n // 25) :], 0.25)
    floor = plan.error * math.sqrt(k * sketch.field.size)
    if level > _AMPLIFIED * floor:
        return np.ones(n, bool)
    return np.append(True, distances[1:] > 8 * max(level, floor))


def _from_first(y: Differences, rows: slice) -> Array:
    return (block := y.read(rows))[:, 1:] - block[:, :1]


def _assemble(y: Differences, rows: slice, centred: bool, stack: Blocks) -> None:
    block = y.read(rows)
    if centred:
        block -= block.mean(axis=1, keepdims=True)
    stack[rows, slice(None)] = block.astype(stack.dtype, copy=False)


def stacked(run: Run, sketch: Sketch, k: int, count: int, centred: bool) -> Matrices:
    """In chunks that let tasks read it by steps or by `blocked.panels`, so that none is sent."""
    name, q = f"{sketch.name}-{k}x{count}", sketch.field.size
    with run.stage("pca"):
        if (stack := run.steps.whole(name, sketch.tag)) is None:
            height = q * max(1, min(k, _BAND_ENTRIES // (q * count)))
            chunks = height, blocked.panel_width(count)
            stack = run.steps.create(name, (k * q, count), chunks, (sketch.tag,), sketch.storage)
            y = sketch.differences(crew := run.crew(_BYTE_FLOPS * stack.nbytes), count)
            cuts = crew.split(len(stack.bands()), _BYTE_FLOPS * stack.nbytes)
            rows = (slice(c.start * height, min(k * q, c.stop * height)) for c in cuts)
            crew.get(*(crew.do(_assemble, y, some, centred, stack) for some in rows))
    return Matrices(k, (stack,))


def analyse(run: Run, sketch: Sketch, plan: Plan, k: int, count: int, n_new: int = 0) -> Sketched:
    """``n_new`` is about the rank, or less."""
    name, rows = f"{sketch.name}-{k}x{count}", k * sketch.field.size
    y = stacked(run, sketch, k, count, plan.centred)
    floor, ceiling = plan.error * (rows**0.5 + count**0.5), plan.error * (rows * count) ** 0.5

    def read(pca: Components | Tail) -> Sketched:
        values = pca.values[: min(rows, count - plan.centred)]
        values = np.pad(values, (0, SPARE * (rows < count)))
        own = min(floor, _ABOVE_TAIL * floor_of_tail(values, rows)) if plan.coarse else floor
        own = max(own, _BY_GRAM * values[0] * (svd == "gram"))
        spectrum = read_rank(values, own, plan.expected, ceiling=ceiling)
        return Sketched(sketch, y, pca, at_knee(spectrum) if plan.coarse else spectrum)

    # A run that has its SVD keeps it, since its later steps rest on it.
    svd = "gram" if plan.coarse and plan.svd == "auto" else plan.svd
    if count > DENSE_COLUMNS and svd == "auto" and not run.steps.has(f"{name}-pca"):
        found = read(tail := trailing_components(run, name, y, n_new))
        if found.spectrum.has_gap and tail.reaches(found.spectrum.rank):
            return found
    with run.stage("pca"):
        run.limits.require_memory(task=8 * 11 * count**2)
    found = read(pca := principal_components(run, name, y, svd))
    if plan.kinked and not found.spectrum.has_gap and 1.5 * found.spectrum.rank < count:
        # Under noise, differences that just cross a kink have all sizes, and fill the gap.
        lacks = 1 - pca.leverages(found.spectrum.rank)
        fewer = read(pca.of_samples(lacks >= _LONELY * np.median(lacks)))
        return fewer if plan.coarse or fewer.spectrum.has_gap else found
    return found


def _extended(run: Run, sketch: Sketch, plan: Plan, count: int) -> Sketch:
    q, most_steps = plan.size or sketch.field.size, len(sketch.steps)
    with run.stage(plan.stage):
        k = plan.n_steps or n_steps(max(count, sketch.count), q, most_steps, room_for(plan.surplus))
        run.limits.require_memory(task=8 * 2 * count**2)
        sketch = sketch.extended(run, k, count)
    return plan.complete(sketch)


def _into_the_noise(run: Run, sketch: Sketch, plan: Plan) -> Sketched | None:
    """Where no gap is to be expected. The rank creeps up with the matrices, as they show more."""
    count, limit = first_count(plan.expected, plan.surplus), n_matrices(plan.most, plan.surplus)
    q = plan.size or sketch.field.size
    while True:
        sketch = _extended(run, sketch, plan, count)
        found = analyse(run, sketch, plan, sketch.k, count := sketch.count)
        if (rank := found.spectrum.rank) > plan.most:
            return None
        wanted = n_matrices(rank, plan.surplus)
        enough = n_matrices(rank, COMPLETED) if found.spectrum.gap > _WIDE_GAP else _NEARLY * wanted
        if count < min(limit, enough):
            count = min(limit, wanted, grown(count))
        elif sketch.k >= n_steps(rank, q, len(sketch.steps), _TIGHT) or plan.n_steps:
            return found
        else:
            plan = replace(plan, n_steps=n_steps(rank, q, len(sketch.steps)))


def sketch_to_gap(run: Run, sketch: Sketch, plan: Plan) -> Sketched | None:
    """None if the matrices span more than ``plan.most`` dimensions."""
    if plan.coarse:
        return _into_the_noise(run, sketch, plan)
    q, first_look = plan.size or sketch.field.size, True
    count, limit = first_count(plan.expected, plan.surplus), n_matrices(plan.most, plan.surplus)
    while True:
        sketch = _extended(run, sketch, plan, count)
        plan = replace(plan, error=max(plan.error, sketch.rounding))
        count, new = sketch.count, np.flatnonzero(_independent(run, sketch, plan))
        rank = 1 + int(new[-1])
        wanted = n_matrices(rank, plan.surplus)
        if wanted <= 1.03 * count or (count >= limit and rank < count - SPARE):
            whole_points = wanted + -wanted % sketch.field.channels
            columns = min(count, whole_points) if first_look else count
            k = plan.n_steps or min(sketch.k, n_steps(rank, q, len(sketch.steps)))
            found, first_look = analyse(run, sketch, plan, k, columns, len(new)), False
            if columns < count and not found.spectrum.has_gap:
                found = analyse(run, sketch, plan, sketch.k, count, len(new))
            rank = found.spectrum.rank
            if found.spectrum.has_gap or count >= min(limit, 2 * n_matrices(rank, NOISY)):
                return found if rank <= plan.most else None
            wanted = limit
        if count >= limit:
            return None
        more = grown(count)
        count = min(limit, more, max(wanted, count + SPARE) if rank < count - SPARE else more)
