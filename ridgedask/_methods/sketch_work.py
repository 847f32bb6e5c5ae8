"""The forecast of a sketch: its sampling, PCA, whitening and searches."""

import math
from dataclasses import replace

from ridgedask._decomposition.tail import DENSE_COLUMNS
from ridgedask._methods.forecast import EIGH, QR, SVD, Outlook, Work
from ridgedask._methods.shared_work import blocked_cholesky, blocked_qr, by_crew, searches
from ridgedask._methods.sketching import first_count, grown, n_matrices, n_steps
from ridgedask._runtime.resident import place_for

# Searches in each round, as shares of the terms: the scouts, and last one from each of their ends.
_ROUNDS = (0.6, 0.35, 0.2, 0.1, 0.05, 0.03, 1.0)
_PROJECTIONS = 13  # of a search, on average; each passes over the basis twice, in float32
_TAIL_SHARE = 0.15  # of the columns, in the block of the inverse iteration


def _counts(first: int, n: int) -> list[int]:
    """Of matrices, each time that the sketch is looked at."""
    counts = [first]
    while counts[-1] < n / 1.03:
        counts.append(grown(counts[-1]))
    return counts


def _pca(outlook: Outlook, counts: list[int], rows: int, n: int, q: int) -> Work:
    size = 8 * rows * n
    work = Work(read=2 * size, written=size, exchanged=size * (len(counts) > 1))
    for count in counts:
        height = min(rows, q * (math.ceil(1.2 * count / q) + 1))
        look = replace(blocked_qr(outlook, height, count), read=12 * height * count)
        work += by_crew(2.0 * height * count**2, look, 8 * height * count)
    if n <= DENSE_COLUMNS or outlook.settings.svd != "tsqr":
        flops = (SVD + 10) * n**3 + QR * 2.0 * rows * n * n
        return work + Work(lone_flops=flops, graphs=1, gathered=8 * n * n, task_memory=96 * n * n)
    width = math.ceil(_TAIL_SHARE * n)
    work += blocked_qr(outlook, rows, n) + Work(
        flops=6.0 * n * n * width,
        driver_flops=SVD * width**3 + 2.0 * n * width**2,
        gathered=16 * n * width,
        exchanged=8 * n * n * outlook.capacity.workers,
        copied=16 * n * n,
    )
    return sum(3 * [replace(blocked_qr(outlook, n, width), graphs=0)], work)


def _whitening(outlook: Outlook, rows: int, n: int, m: int, q: int) -> Work:
    size, dense = 8 * rows * m, n <= DENSE_COLUMNS
    work = Work(
        flops=2.0 * rows * n * (m if dense else 2 * (n - m)) + 6.0 * rows * m * q,
        read=8 * rows * n,
        written=size,
        driver_flops=2 * EIGH * q**3,
        graphs=5,
        gathered=32 * q * q + 8 * n * (m if dense else n - m),
        exchanged=2 * size,
        driver_memory=48 * q * q + 16 * n * (m if dense else n - m),
    )
    work = sum((2 if dense else 3) * [blocked_qr(outlook, rows, m)], work)
    return by_crew(8.0 * rows * m * m, work, size)


def _search(outlook: Outlook, rows: int, n: int, m: int, q: int) -> Work:
    rounds, basis = [math.ceil(share * m) for share in _ROUNDS], 4 * rows * m
    message, starts = 4 * (rows + m * outlook.slots), sum(rounds)
    work = searches(outlook, rounds, basis, 2 * _PROJECTIONS, _PROJECTIONS * basis / 2, message)
    ends, streamed = 8 * starts * (m + q), place_for(basis, outlook.capacity) == "store"
    # Late rounds pass over the basis of what is unexplored, which is kept beside the whole one.
    work = replace(work, held=3 * work.held // 2, copied=3 * work.copied // 2)
    work += Work(
        entries=4 * _PROJECTIONS * starts * rows,
        read=2 * basis * (not streamed),
        written=ends,
        driver_read=ends,
        driver_flops=3.0 * m**3 + 8.0 * m * q * q,
        driver_entries=2 * ends / 8,
        graphs=len(rounds) - 1,
        gathered=4 * m * m,
        task_memory=16 * work.search_batch * (rows + 4 * (m + q)) + 4 * m * m,
        driver_memory=3 * ends // 2 + 8 * m * m,
    )
    weighing = blocked_cholesky(outlook, m) + Work(
        flops=2.0 * (rows + m) * n * m + 1.0 * m * m * q,
        read=8 * rows * n,
        gathered=8 * m * (n + q),
        exchanged=8 * rows * n,
        held=8 * rows * n,
    )
    return work + by_crew(2.0 * rows * n * m, weighing, 8 * rows * n)


def sketch_work(
    outlook: Outlook, stage: str, terms: int, q: int, most_steps: int, each: float, noisy: bool
) -> dict[str, Work]:
    """If a step at a point costs ``each`` queries."""
    settings, n = outlook.settings, n_matrices(terms, noisy)
    k = n_steps(terms, q, most_steps) if settings.sketch == "auto" else settings.sketch
    rows = min(k or most_steps, most_steps) * q
    expected = settings.n_ridges or (outlook.k if stage == "hessians" else 0)
    counts = _counts(first_count(min(expected, terms), noisy), n)
    taken = math.ceil(1.15 * n)  # growing overshoots
    sampling = outlook.queries(
        math.ceil(taken * (rows // q + 1) * each),
        entries=8 * rows * taken,
        written=1.6 * 8 * rows * n,
        graphs=2 * len(counts) - 1,
        broadcast=8 * settings.dim * (sum(counts) + counts[-1] * (len(counts) > 1)),
        y_shape=(rows, n),
    )
    return {
        stage: sampling,
        "pca": _pca(outlook, counts, rows, n, q),
        "whitening": _whitening(outlook, rows, n, terms, q),
        "search": _search(outlook, rows, n, terms, q),
    }
