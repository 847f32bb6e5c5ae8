"""Forecasts of the work that crews share out, and of searches over a resident basis."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ridgedask._decomposition.search import batch_length
from ridgedask._linalg import blocked
from ridgedask._methods.forecast import QR, Outlook, Work
from ridgedask._runtime.crews import WORTH_SHARING, Everywhere
from ridgedask._runtime.resident import place_for


class Planned(Everywhere):
    """Cuts work as a run's crew would, and does none."""

    def __init__(self, outlook: Outlook) -> None:
        self._slots = outlook.slots


def by_crew(flops: float, work: Work, fetched: float = 0.0) -> Work:
    """``work``, if `Run.crew` would share that many flops out. Otherwise the driver does it all,
    and first gathers the ``fetched`` bytes."""
    if flops > WORTH_SHARING:
        return work
    return Work(
        read=work.read,
        driver_flops=work.driver_flops + work.flops + work.lone_flops,
        driver_entries=work.driver_entries + work.entries,
        driver_written=work.driver_written + work.written,
        graphs=int(fetched > 0),
        gathered=fetched,
        driver_memory=work.driver_memory + work.held + work.copied,
    )


def side_by_side(flops: float, pieces: int) -> Work:
    """One of the pieces is on the critical path."""
    return Work(flops=flops * (1 - 1 / pieces), lone_flops=flops / pieces, graphs=0)


def blocked_qr(outlook: Outlook, rows: int, n: int) -> Work:
    """Each panel is factorised in turn, and goes to the workers that hold later ones."""
    panels, size = len(blocked.panels(Planned(outlook), rows, n)), 8 * rows * n
    each = 4.0 * rows * (n / panels) ** 2  # to take one panel out of another
    return Work(
        flops=each * (panels - 1) * (panels - 2) / 2,
        lone_flops=each * (QR * panels + panels - 1),
        entries=rows * n * (3 + panels / 2),
        graphs=1,
        exchanged=size * (1 + min(outlook.capacity.workers, panels / 2)),
        held=2 * size,
        task_memory=4 * size // panels,
    )


def blocked_cholesky(outlook: Outlook, m: int) -> Work:
    """Its tiles are joined into one factor, of which every worker takes a copy."""
    strips, workers = len(blocked.strips(Planned(outlook), m)), outlook.capacity.workers
    return Work(
        flops=m**3 / 3,
        lone_flops=4 * m**3 / strips**2,
        graphs=0,
        exchanged=8 * m * m * (workers + min(workers, strips) / 4),
        copied=12 * m * m,
    )


def searches(
    outlook: Outlook, rounds: Sequence[int], basis: int, passes: float, flops: float, message: int
) -> Work:
    """In each round that many searches make ``passes`` over a basis of that many bytes, and take
    ``flops`` each. Where the basis is in parts, a search sends ``message`` bytes in each pass."""
    place, workers = place_for(basis, outlook.capacity), outlook.capacity.workers
    lengths = [batch_length(n, outlook.slots, place) for n in rounds]
    batches = [math.ceil(n / length) for n, length in zip(rounds, lengths, strict=True)]
    work = Work(graphs=len(rounds), search_batch=max(lengths))
    for n, count in zip(rounds, batches, strict=True):
        work += side_by_side(n * flops, max(count, outlook.slots * (place == "parts")))
    if place == "whole":
        return replace(work, exchanged=basis * workers, copied=basis)
    if place == "parts":
        return replace(work, exchanged=sum(rounds) * passes * message, held=basis)
    return replace(work, read=basis * sum(batches), mapped=basis * sum(batches) * (passes - 1))
