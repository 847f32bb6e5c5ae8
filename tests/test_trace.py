"""Bytes read and sent, and the critical path, on graphs whose figures are known by structure."""

import os
from collections import Counter

import dask
import numpy as np
import pytest
from distributed import SchedulerPlugin, as_completed, wait

from ridgedask._cluster.connect import connect
from ridgedask._store.blocks import Blocks, bytes_read
from workflows._critical_path import CriticalPath
from workflows._trace import Trace


class Stated(SchedulerPlugin):
    """The task ``name-7`` took 7 seconds, whatever its worker measured."""

    def transition(self, key, start, finish, *_, startstops=(), **details):
        for span in startstops:
            if span["action"] == "compute" and (seconds := str(key).split("-")[-1]).isdigit():
                span |= {"start": 0, "stop": int(seconds)}


@pytest.fixture(scope="module")
def client():
    with connect(2) as client:
        client.wait_for_workers(2)
        client.cluster.scheduler.add_plugin(Stated())
        yield client


def task(name, *inputs):
    return dask.delayed(len)([0, *inputs], dask_key_name=name)


def test_the_path_is_the_longest_chain_and_the_drivers_work(client):
    now = [0]
    path = CriticalPath(lambda: now[0])

    async def slow_network():
        now[0] += 1000

    with path.following(client):
        path.enter("diamond")
        now[0] += 1
        client.sync(slow_network)
        root = task("root-2")
        end = task("end-1", *(task(f"side{i}-3", root) for i in range(8)), task("long-5", root))
        client.compute(end).result()
        path.enter("fan")
        for _ in as_completed(client.compute([task(f"fan-{i}") for i in (4, 6, 5)])):
            pass
        now[0] += 10
    assert path.chain == Counter(
        {
            ("diamond", "driver"): 1,
            ("diamond", "tasks"): 8,
            ("fan", "tasks"): 6,
            ("fan", "driver"): 10,
        }
    )
    figures = [path.totals["diamond", name] for name in ("task_seconds", "tasks", "graphs")]
    assert figures == [32, 11, 1]


@pytest.mark.parametrize(("work", "driver", "tasks"), [(5, 0, 20 + 2 + 2), (30, 30, 2 + 2)])
def test_a_persisted_array_overlaps_with_the_driver_and_counts_once(client, work, driver, tasks):
    now = [0]
    path = CriticalPath(lambda: now[0])
    with path.following(client):
        held = client.persist(task(f"held{work}-20"))
        unawaited = client.persist(task(f"unawaited{work}-100"))
        now[0] += work
        for step in range(2):
            client.gather(client.compute([task(f"step{work}{step}-2", held)]))
        assert (path.chain["", "driver"], path.chain["", "tasks"]) == (driver, tasks)
        wait(unawaited)
    assert path.chain == Counter({("", "tasks"): 100})
    assert path.totals["", "task_seconds"] == 124


@pytest.fixture
def blocks(tmp_path):
    blocks = Blocks.create(tmp_path / "y", (1000, 500), (250, 500))
    for index in blocks.indices():
        blocks.write(index, np.random.default_rng(index).standard_normal((250, 500)))
    return blocks


def test_reads_count_whole_chunks_and_every_pass_over_a_mapped_one(blocks):
    before, read = bytes_read(), blocks.band_reader()
    blocks.read(slice(249, 251))
    assert bytes_read() - before == blocks.nbytes / 2
    for rows in 3 * blocks.bands():
        read(rows)
    assert bytes_read() - before == 3.5 * blocks.nbytes


def test_every_process_counts_what_it_reads_and_sends(client, blocks):
    first, second = client.nthreads()
    client.submit(blocks.read, pure=False).result()  # before the trace, so not in it
    with (trace := Trace(client)).recording():
        blocks.read()
        y = client.submit(blocks.read, workers=[first], pure=False)
        client.submit(np.negative, y, workers=[second]).result()
    figures = trace.figures()
    assert figures["bytes_read"] == 2 * blocks.nbytes
    # From one worker to the other, from there to the scheduler, and on to the driver.
    assert figures["bytes_sent"] == pytest.approx(3 * blocks.nbytes, rel=0.1)
    assert figures["bytes_sent_by_workers"] == pytest.approx(2 * blocks.nbytes, rel=0.1)


def test_what_a_worker_spills_is_counted(client):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    wait(held := client.submit(os.urandom, 4_000_000))
    with (trace := Trace(client)).recording():
        client.run(spill)
    assert 4e6 <= trace.bytes_spilled < 4.4e6
    with trace.recording():
        assert len(held.result()) == 4e6
    assert trace.bytes_spilled == 0
