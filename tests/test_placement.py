"""Tasks go to the parts of a matrix, and parts do not travel."""

from collections import Counter

import dask
import numpy as np
import pytest
from distributed import Client, wait
from numpy.testing import assert_allclose

from ridgedask._linalg import blocked
from ridgedask._runtime import crews
from ridgedask._runtime.crews import DaskCrew
from ridgedask._runtime.placement import homes
from ridgedask._runtime.scheduler import Scheduler
from ridgedask._settings import Resources


def test_a_task_follows_its_own_part_and_not_what_all_share():
    needs = {("use", i): ["shared", f"part{i}"] for i in range(4)}
    needs |= {("save", i): [("use", i)] for i in range(4)} | {("sum", 0): list(needs)}
    known = {"shared": "A", "part0": "B", "part1": "B", "part2": "A", "part3": "A"}
    found = homes(needs, known, "AB")
    assert [found[kind, i] for kind in ("use", "save") for i in range(4)] == list("BBAABBAA")
    assert ("sum", 0) not in found


def test_tasks_with_the_same_inputs_go_to_all_workers():
    found = homes({("solve", i): ["factor"] for i in range(9)}, {"factor": "A"}, "ABC")
    assert Counter(found["solve", i] for i in range(9)) == dict.fromkeys("ABC", 3)


def test_workers_without_a_part_get_work_if_parts_are_few():
    needs = {("strip", i): [f"part{i % 2}"] for i in range(32)}
    found = homes(needs, {"part0": "A", "part1": "B"}, "ABCDEFGH")
    loads = Counter(found[key] for key in needs)
    assert len(loads) == 8
    assert max(loads.values()) == loads["A"] == loads["B"] == 6


@pytest.fixture
def client():
    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        Client(n_workers=2, **options) as client,
    ):
        yield client


@pytest.mark.parametrize("n_parts", [2, 4, 18])
def test_a_gram_matrix_copies_no_part(client, n_parts, monkeypatch):
    monkeypatch.setattr(blocked, "TILE", 4)
    monkeypatch.setattr(crews, "_TASK_FLOPS", 1)
    y, crew = (
        np.random.default_rng(0).normal(size=(360, 24)),
        DaskCrew(Scheduler(Resources(client=client)), "test"),
    )
    parts = crew.deal(*np.vsplit(y, n_parts))
    wait([part.future for part in parts])
    strips = crew.get(*blocked.gram(crew, parts, 24))

    assert len(strips) == 6
    for strip, rows in zip(strips, blocked.strips(crew, 24), strict=True):
        assert_allclose(strip, (y.T @ y)[rows, : rows.stop], atol=1e-10)
    holders = client.who_has([part.future for part in parts])
    assert [list(holders[part.future.key]) for part in parts] == [[part.home] for part in parts]
    assert len({part.home for part in parts}) == 2
