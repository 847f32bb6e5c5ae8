"""However `approximate` is interrupted, it ends with the runs of an undisturbed call."""

import gc
import itertools
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress

import numpy as np
import psutil
import pytest
from aiohttp import web
from cli_support import press_ctrl_c, started, wait_for
from model_support import Served, Server
from support import only_runs

import ridgedask
from ridgedask._cluster.local import local_client
from ridgedask._errors import TargetError
from ridgedask._targets import umbridge_request, umbridge_server

# It does not look at its program's exit status, and so cannot say that a signal came.
MODEL = """
import math, os, subprocess, tempfile
from pathlib import Path

HERE = Path(__file__).parent
PROGRAM = '''
echo "$PPID $$" >> calls
if [ -e hold ] && [ $(wc -l < calls) -ge $(cat hold) ] && mv hold held 2> /dev/null; then
    echo "$PPID $$" > victim; exec sleep 60
fi
[ -e outage ] || echo $1 > $0
'''

def f(point):
    with tempfile.TemporaryDirectory(dir=HERE) as folder:
        value = math.sqrt(0.9 - point[0]) + math.sin(point[1])
        subprocess.run(["sh", "-c", PROGRAM, f"{folder}/out", repr(value)], cwd=HERE)
        return float(Path(folder, "out").read_text())
"""
THREADS, WORKERS = ("--threads", 3), ("--workers", 1)


def table(runs):
    return [(run["x"], run["y"]) for run in runs]


def end_job(process, program):
    """As SLURM does at a time limit, to every process of a job. Its signals take some time."""
    os.kill(program, signal.SIGTERM)
    time.sleep(0.05)
    os.kill(process, signal.SIGTERM)


def kill(process, program):
    os.kill(process, signal.SIGKILL)
    os.kill(program, signal.SIGKILL)


@pytest.mark.slow
def test_signals_and_outages_at_random(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    target, store, budget = f"{tmp_path}/model.py:f", tmp_path / "run.zarr", 150
    undisturbed = table(only_runs(target, budget, tmp_path / "whole", vectorized=False))
    assert 0 < sum(y is None for _, y in undisturbed) < budget / 4

    def hold():
        """Stops a run at random. Returns its process and its program."""
        (tmp_path / "victim").unlink(missing_ok=True)
        calls = len((tmp_path / "calls").read_text().splitlines())
        (tmp_path / "next").write_text(str(calls + rng.integers(2, 9)))
        (tmp_path / "next").rename(tmp_path / "hold")

    def victim():
        wait_for(lambda: (tmp_path / "victim").exists() and (tmp_path / "victim").read_text())
        time.sleep(0.3)
        return map(int, (tmp_path / "victim").read_text().split())

    rng = np.random.default_rng(0)
    ways = [
        *itertools.product([THREADS, WORKERS], ["ctrl-c", "driver killed", "time limit"]),
        (WORKERS, "worker killed"),
        (THREADS, "outage"),
    ]
    words = target, "--dim", 2, "--pointwise", "--bounds", 0, 1, "--store", store
    for stage, i in enumerate(rng.permutation(len(ways)), 1):
        resources, way = ways[i]
        hold()
        with started("approximate", *words, "--budget", 18 * stage, *resources) as driver:
            process, program = victim()
            if way == "ctrl-c":
                press_ctrl_c(driver)
            elif way == "driver killed":
                os.killpg(driver.pid, signal.SIGKILL)
            elif way == "outage":
                press_ctrl_c(driver)
                driver.wait(60)
                (tmp_path / "outage").touch()
                with pytest.raises(TargetError, match="FileNotFoundError"):
                    only_runs(target, budget, store, vectorized=False)
                (tmp_path / "outage").unlink()
            else:
                (end_job if way == "time limit" else kill)(process, program)
            goes_on = resources is WORKERS and way in ("time limit", "worker killed")
            assert (driver.wait(120) == 0) == goes_on
    assert table(only_runs(target, budget, store, vectorized=False)) == undisturbed


def test_a_program_that_is_killed_alone_runs_again_unless_that_keeps_happening(tmp_path):
    calls = Counter()

    def f(x):
        calls[x[0]] += 1
        if x[0] > 0.8 or (x[0] < 0.3 and calls[x[0]] == 1):
            subprocess.run("kill -KILL $$", shell=True, check=True)
        return x.sum()

    runs = only_runs(f, 10, tmp_path, vectorized=False)
    assert [not run["y"] for run in runs] == [run["x"][0] > 0.8 for run in runs]
    assert min(calls[x] for x in calls if x > 0.8) >= 4


class Slow(Served):
    """Takes ``seconds`` where x0 lies in ``where``, and counts the requests in flight."""

    def __init__(self, where, seconds, usual=0.06):
        super().__init__(self._run, inputs=(2,))
        self.where, self.seconds, self.usual, self.seen = where, seconds, usual, Counter()
        self.released = threading.Event()

    def _run(self, x):
        self.seen[tuple(x)] += 1
        self.released.wait(self.seconds if self.where[0] < x[0] < self.where[1] else self.usual)
        return float(x.sum())


@pytest.fixture
def one_slow_point(tmp_path_factory):
    runs = only_runs(lambda x: x.sum(axis=1), 16, tmp_path_factory.mktemp("design"))
    x0 = runs[9]["x"][0]
    gc.disable()  # the server is in this process, and a full collection outlasts its time-out
    yield (x0 - 1e-9, x0 + 1e-9), [(x, None if x[0] == x0 else y) for x, y in table(runs)]
    gc.enable()


@pytest.mark.parametrize("threads", [1, 8, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_gateways_and_queues_at_random(threads, one_slow_point, tmp_path, monkeypatch):
    """The server makes one run at a time, so eight of them take longer than the time-out."""
    monkeypatch.setattr(umbridge_server, "_FIRST_PAUSE_SECONDS", 0.001)
    rng, (where, expected) = np.random.default_rng(threads or 0), one_slow_point
    statuses = [None] * 3 + [
        status
        for code in rng.permutation([502, 503, 504]).tolist()
        for status in [None] * rng.integers(1, 4) + [code] * rng.integers(2, 5)
    ]

    @web.middleware
    async def gateway(request, handler):
        if request.path == "/Evaluate" and statuses and (status := statuses.pop(0)):
            return web.Response(status=status, text="No server is available")
        return await handler(request)

    model, stops = Slow(where, 6, 0.3), 0
    with (
        Server(model, middleware=gateway, slots=1) as server,
        nullcontext() if threads else local_client(2, None) as client,
    ):
        url = f"{server.url}?timeout=2&retries=0"
        while True:
            with suppress(TargetError):
                runs = only_runs(url, 16, tmp_path, threads=threads, client=client)
                break
            assert (stops := stops + 1) < 15
    assert stops
    if threads != 1 and runs[9]["y"]:  # it overtook another request, so its time is not known
        expected[9] = (runs[9]["x"], [sum(runs[9]["x"])])
    assert table(runs) == expected


def test_of_requests_that_are_sent_together_only_the_slow_one_times_out(tmp_path):
    def behind(request):
        return lambda: request.answer.result() or "quick"

    slow = umbridge_request.Request(lambda: time.sleep(1), tmp_path)
    quick = umbridge_request.Request(behind(slow), tmp_path)
    with ThreadPoolExecutor(2) as pool:
        first, second = (pool.submit(sent.result, 0.3, 60, "") for sent in (slow, quick))
    assert isinstance(first.exception(), TimeoutError)
    assert second.result() == "quick"


@pytest.mark.parametrize("overtaken", ["slow", "quick"])
def test_a_request_that_overtakes_another_makes_no_healthy_one_time_out(
    overtaken, tmp_path, monkeypatch
):
    def served(seconds, after=None):
        return lambda: (after and after.result(), time.sleep(seconds), "done")[-1]

    monkeypatch.setattr(umbridge_request, "_DOUBT_SECONDS", 60)
    turn, slow = Future(), overtaken == "slow"
    first = umbridge_request.Request(served(slow, turn), tmp_path)
    second = umbridge_request.Request(served(not slow), tmp_path)
    second.answer.add_done_callback(turn.set_result)
    if slow:
        second.answer.result()
    healthy = umbridge_request.Request(served(0, first.answer), tmp_path) if slow else first
    assert healthy.result(0.4, 60, "") == "done"


def test_a_run_that_hangs_holds_up_no_other_and_is_not_sent_twice(one_slow_point, tmp_path):
    where, expected = one_slow_point
    with Server(model := Slow(where, 60), slots=2) as server:
        for retry in (False, True):
            runs = only_runs(f"{server.url}?timeout=1.5", 16, tmp_path, retry_failed=retry)
            assert table(runs) == expected
        assert [model.seen[tuple(x)] for x, y in expected if y is None] == [1]
        model.released.set()


def test_the_next_call_waits_for_a_run_that_the_server_goes_on_with(tmp_path):
    last = only_runs(lambda x: x.sum(axis=1), 6, tmp_path / "design")
    with Server(model := Slow((0, 0), 8), slots=1) as server:
        url = f"{server.url}?timeout=1.5"
        only_runs(url, 5, tmp_path / "run")
        model.where = (last[5]["x"][0] - 1e-9, last[5]["x"][0] + 1e-9)
        for budget in (6, 8):
            runs = only_runs(url, budget, tmp_path / "run")
            assert [i for i, run in enumerate(runs) if not run["y"]] == [5]


def test_a_server_that_is_stuck_is_named_and_its_run_is_not_sent_again(
    one_slow_point, tmp_path, monkeypatch
):
    monkeypatch.setattr(umbridge_request, "_STUCK_SECONDS", 0)
    monkeypatch.setattr(umbridge_request, "_STUCK_TIMEOUTS", 2)
    where, expected = one_slow_point
    with Server(model := Slow(where, 60), slots=1) as server:
        with pytest.raises(TargetError, match="Restart it"):
            only_runs(f"{server.url}?timeout=1.5", 16, tmp_path, threads=1)
        model.released.set()
        assert table(only_runs(f"{server.url}?timeout=1.5", 16, tmp_path)) == expected


@pytest.mark.slow
def test_identify_skips_no_run_whose_worker_was_killed_and_keeps_its_budget(tmp_path):
    network, calls = ridgedask.random_network(2, 3), tmp_path / "calls"

    def f(x):
        with calls.open("a") as file:
            file.write(f"{len(x)}\n")
        if len(calls.read_text().split()) in (20, 21, 70):
            psutil.Process().kill()
        return network(x)

    def asked():
        return sum(map(int, calls.read_text().split()))

    options = {"on_failure": "skip", "store": tmp_path / "run"}
    budget = ridgedask.identify(network, 3).n_queries * 3 // 4
    with local_client(2, None) as client:
        with pytest.raises(ridgedask.RidgeDaskError, match="max_queries"):
            ridgedask.identify(f, 3, client=client, max_queries=budget, **options)
        assert asked() <= budget
        result = ridgedask.identify(f, 3, client=client, **options)
    assert (result.verified, result.n_failed) == (True, 0)
    (counted,) = tmp_path.glob("run/live/asked/*")
    assert result.n_queries < asked() <= int(counted.name)
