"""A slow function's jobs are cut finely enough to keep many workers busy. Nothing is timed."""

import heapq
import itertools
import math

import pytest
from test_workflows import run

from ridgedask._runtime.job import Job, Pace, tile_shape

SLOW = Pace(True, 5e-3)


@pytest.mark.parametrize("slots", [7, 16, 50])
@pytest.mark.parametrize(
    ("rows", "columns", "each"), [(8, 167, 560), (140, 140, 1), (51, 1001, 1), (30_000, 1, 1)]
)
def test_the_last_wave_of_blocks_wastes_little(rows, columns, each, slots):
    cost, tile = rows * columns * each, tile_shape(rows, columns, 4096, each)
    job = Job("", (), (rows, columns), tile, lambda *_: None, cost)
    height, width = job.chunks(slots, 2**30, SLOW)
    assert height % tile[0] == 0 or height == rows
    assert width % tile[1] == 0 or width == columns
    # Each worker takes the next block as soon as it is free.
    clocks = [0] * slots
    for top, left in itertools.product(range(0, rows, height), range(0, columns, width)):
        queries = min(height, rows - top) * min(width, columns - left) * each
        heapq.heapreplace(clocks, clocks[0] + queries)
    assert cost / max(clocks) >= 13 / 16 * slots


@pytest.mark.parametrize(("rows", "columns", "each"), [(1, 1, 1), (3, 5, 900), (4000, 4000, 2)])
def test_a_tile_fits_a_batch_and_is_no_smaller_than_it_need_be(rows, columns, each):
    queries = math.prod(tile_shape(rows, columns, 1000, each)) * each
    assert min(1000, math.sqrt(rows * columns * each)) / 2 <= queries <= 1000


def test_the_workflow(tmp_path):
    frame = run("busy_workers", tmp_path, "--outputs", 4).set_index("stage")
    assert frame.verified["total"]
    assert frame.queries["total"] == frame.queries.drop("total").sum()
    assert frame.busy["total"] == pytest.approx(
        1e-4 * frame.queries["total"] / frame.seconds["total"]
    )
