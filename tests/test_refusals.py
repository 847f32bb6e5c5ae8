"""What cannot work ends soon, in one message."""

import signal

import numpy as np
import pytest
from cli_support import Project, invoke, started, wait_for
from support import Spy

import ridgedask
from ridgedask import RidgeDaskError, identify, random_network
from ridgedask._api.feasibility import least_disk, least_task_memory
from ridgedask._runtime.limits import Limits
from ridgedask._settings import Settings
from ridgedask._store.store import Store

GIB = 2**30


def additive(x):
    return np.tanh(x).sum(axis=1)


@pytest.mark.parametrize("f", [additive, np.tanh])
@pytest.mark.parametrize(
    ("disk", "memory", "lacking"), [(GIB // 10, 64 * GIB, "disk"), (50 * GIB, GIB, "memory")]
)
def test_a_hopeless_job_is_refused_at_once(f, disk, memory, lacking, tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "free_bytes", lambda _: disk)
    with pytest.raises(RidgeDaskError, match=f"iB of {lacking}"):
        identify(Spy(f, stop_after=0), 3000, 3000, store=tmp_path, threads=1, memory_limit=memory)
    assert identify(random_network(1, 2), 2, store=tmp_path).verified  # it is free for others


def test_hessians_that_cannot_fit_are_refused_before_the_gradients(tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "free_bytes", lambda _: 60 * GIB)
    f, options = Spy(additive, stop_after=9), {"threads": 1, "memory_limit": 512 * GIB}
    with pytest.raises(RidgeDaskError, match=r"20,000 ridges .* need 32\.\d+ TiB of disk"):
        identify(f, 20_000, 20_000, sketch=False, store=tmp_path, **options)
    assert identify(random_network(1, 2), 2, store=tmp_path).verified  # it is free for others


def test_noise_that_makes_a_job_hopeless_ends_it_after_the_probe(tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "free_bytes", lambda _: 20 * GIB)
    rng = np.random.default_rng(0)
    f = Spy(lambda x: additive(x + 0.3) + 1e-3 * rng.standard_normal(len(x)), stop_after=2000)
    for _ in range(2):
        with pytest.raises(RidgeDaskError, match=r"2,000 ridges .* GiB of disk"):
            identify(f, 2000, 2000, store=tmp_path, threads=1, memory_limit=64 * GIB)
    with pytest.raises(RidgeDaskError, match="another function"):
        identify(lambda x: 2 + f(x), 2000, 2000, store=tmp_path, threads=1)


@pytest.mark.slow
def test_ridges_that_span_less_than_forecast_run_without_their_count(tmp_path, monkeypatch):
    monkeypatch.setattr(Store, "free_bytes", lambda _: 900_000)
    flat, options = random_network(60, 20), {"radius": 3, "sketch": False, "store": tmp_path}
    with pytest.raises(RidgeDaskError, match="leave out n_ridges"):
        identify(lambda x: flat(x[:, :20]), 60, 60, **options)
    assert identify(lambda x: flat(x[:, :20]), 60, **options).verified


@pytest.mark.parametrize(
    ("m", "dim", "p", "options"),
    [
        (12, 12, 1, {"sketch": False}),
        (12, 12, 1, {"sketch": 8}),
        (12, 12, 1, {"method": "pencil"}),
        (12, 8, 1, {}),
        (12, 8, 6, {}),
        (12, 12, 300, {}),
        (12, 8, 2, {}),
    ],
)
def test_no_run_needs_less_than_it_would_be_refused_for(m, dim, p, options, tmp_path, monkeypatch):
    network, tasks = random_network(m, dim), []
    outer = np.random.default_rng(0).standard_normal((m, p))
    monkeypatch.setattr(Limits, "require_memory", lambda _, task=0, *__, **___: tasks.append(task))
    result = identify(
        lambda x: np.tanh(x @ network.weights.T + network.biases) @ outer,
        *(dim, m),
        radius=2,
        store=tmp_path,
        **options,
    )
    assert result.verified
    settings = Settings(dim, m, **options)
    tasks.remove(least_task_memory(settings))
    assert least_task_memory(settings) <= max(tasks)
    assert least_disk(settings) < Store.at(tmp_path).sample_bytes()


def test_workers_that_a_job_cannot_fit_are_not_started(tmp_path):
    project = Project(tmp_path)
    size = "--dim", 4000, "--n-ridges", 4000, "--workers", 1, "--memory-limit", "1GiB"
    outcome = invoke("identify", *project.arguments(), *size)
    assert (outcome.exit_code, "for a task" in outcome.stderr) == (1, True)
    assert not project.store.exists()


@pytest.mark.parametrize("command", ["identify", "plan"])
def test_an_absurd_dim(command, tmp_path):
    outcome = invoke(command, *Project(tmp_path).arguments(), "--dim", 10**9)
    assert (outcome.exit_code, "limit of 1,000,000 inputs" in outcome.stderr) == (2, True)


def test_absurd_sizes_in_python():
    with pytest.raises(RidgeDaskError, match="limit of 1,000,000 inputs"):
        identify(additive, 10**12, bounds=(0, 1))
    with pytest.raises(RidgeDaskError, match="limit of 1,000,000,000 weights"):
        ridgedask.random_network(10**6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "1.5," * 2_000_000, "Line 1 of"),
        (lambda: "x,y\n" + "1.5," * 250_000 + "\n", "250,000 columns"),
        (lambda: "".join(f"x{j}," for j in range(9999)) + "y\n" + "1," * 9999 + "1", "9,999 inp"),
    ],
)
def test_an_absurd_table(text, cause, tmp_path):
    (tmp_path / "runs.csv").write_text(text())
    outcome = invoke("fit", tmp_path / "runs.csv", "--output", "y")
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True)


def test_tables_beyond_the_memory_or_the_columns(tmp_path):
    with (tmp_path / "sparse.csv").open("wb") as file:
        file.truncate(2**43)
    np.savez_compressed(tmp_path / "wide.npz", x=np.zeros((2, 10**6), "u1"), y=np.zeros(2))
    for name, cause in (("sparse.csv", "8.00 TiB"), ("wide.npz", "1,000,000 columns")):
        outcome = invoke("fit", tmp_path / name, "--output", "y")
        assert (outcome.exit_code, cause in outcome.stderr) == (2, True)


@pytest.mark.parametrize(
    "stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_a_second_signal_ends_a_run_whose_f_hangs(stop, tmp_path):
    project = Project(tmp_path)
    project.hold_after(300)
    with started("identify", *project.arguments(), "--threads", 2) as process:
        project.wait_until_held()
        process.send_signal(stop)
        assert any("Waiting for f" in line for line in process.stderr)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + stop
    assert project.status()["state"] == "interrupted"
    project.release()
    assert invoke("identify", *project.arguments()).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("stops", [[signal.SIGTERM], [signal.SIGINT] * 2], ids=["one", "two"])
def test_workers_whose_f_hangs_end_with_their_run(stops, tmp_path):
    project = Project(tmp_path)
    project.hold_after(300)
    with started("identify", *project.arguments(), "--workers", 1) as process:
        project.wait_until_held()
        for stop in stops:
            process.send_signal(stop)
            wait_for(lambda: project.status()["state"] == "interrupted")
        process.communicate(timeout=60)  # the workers hold its pipes
    assert process.returncode == 128 + stops[0]
