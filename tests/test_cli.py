"""`demo`, `identify` and `status`, as a user meets them."""

import io
import json
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import ridgedask
from ridgedask._report.progress import progress_bars
from tests.cli_support import (
    DIM,
    N_RIDGES,
    NETWORK,
    Project,
    invoke,
    press_ctrl_c,
    reference,
    started,
)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_demo_finds_the_planted_network():
    outcome = invoke("demo", "--json")
    summary = json.loads(outcome.stdout)
    assert (outcome.exit_code, summary["verified"]) == (0, True)
    assert summary["n_ridges"] == summary["planted_ridges"]
    assert 0 < summary["direction_error"] < 1e-6
    assert 0 < summary["prediction_error"] < 1e-6


def test_identify_keeps_stdout_for_the_result(project):
    outcome = invoke("identify", *project.arguments("chatty"), "--json")

    summary, result = json.loads(outcome.stdout), ridgedask.load(project.store)
    assert (outcome.exit_code, summary["n_ridges"], summary["verified"]) == (0, N_RIDGES, True)
    assert summary["n_queries"] == reference().n_queries
    assert summary["worst_error_estimate"] == result.error_estimates.max()
    np.testing.assert_allclose(result.directions, reference().directions, atol=1e-6)
    assert "a line from f" in outcome.stderr
    for stage in result.stages:
        assert any(
            line.startswith(stage) and "[###" in line for line in outcome.stderr.splitlines()
        )

    status = project.status()
    assert (status["state"], status["n_ridges"], status["verified"]) == ("done", N_RIDGES, True)
    assert status["n_queries"] == reference().n_queries
    assert result.reason in invoke("status", project.store).stdout


def test_the_options_reach_the_run(project):
    names = list("abcdef")
    outcome = invoke(
        "identify",
        *project.arguments(),
        *("--gradient", f"{project.folder / 'model.py'}:gradient", "--method", "pencil"),
        *("--bounds", "-1", "1,1,1,2,2,2", "--input-names", ",".join(names), "--seed", 2),
    )
    result = ridgedask.load(project.store)
    bounds = (-1, [1, 1, 1, 2, 2, 2])
    same = ridgedask.identify(
        NETWORK, DIM, gradient=NETWORK.gradient, bounds=bounds, method="pencil", seed=2
    )
    np.testing.assert_array_equal(result.directions, same.directions)
    assert result.input_names == names
    assert f"{result.n_queries:,} values, {result.n_gradient_queries:,} gradients" in outcome.stdout
    for label in ("Ridges", "Time", "Error estimate", "Detection floor", "Verdict"):
        assert label in outcome.stdout


def test_an_unverified_result_exits_with_3(project):
    outcome = invoke("identify", *project.arguments("flat"), "--json")
    assert (outcome.exit_code, json.loads(outcome.stdout)["verified"]) == (3, False)
    assert "NOT verified" in invoke("identify", *project.arguments("flat")).stdout
    assert project.status()["state"] == "done"


def test_a_failure_exits_with_1_and_stays_in_the_status(project):
    outcome = invoke("identify", *project.arguments("broken"))
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert "the solver diverged" in outcome.stderr
    status = project.status()
    assert status["state"] == "failed"
    assert "the solver diverged" in status["error"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--memory-limit", "lots"], "not a size"),
        (["--memory-limit", "0"], "not a size"),
        (["--chunk-size", "GiB"], "not a size"),
        (["--radius", "-1"], "radius"),
        (["--input-names", "a,b"], f"{DIM} different names"),
        (["--workers", "2", "--threads", "2"], "--threads"),
        (["--performance-report", "report.html"], "needs --workers"),
        (["--workers", "1", "--performance-report", "absent/report.html"], "no writable folder"),
    ],
)
def test_wrong_usage_exits_with_2_before_any_query(project, more, message):
    outcome = invoke("identify", *project.arguments(), *more)
    assert outcome.exit_code == 2
    assert message in outcome.stderr
    assert (project.queries(), project.store.exists()) == (0, False)


@pytest.mark.parametrize("more", [["--workers", 2, "--memory-limit", "50MB"], ["--workers", 10**7]])
def test_workers_without_room_for_python_are_not_started(project, more):
    outcome = invoke("identify", *project.arguments(), *more)
    assert (outcome.exit_code, "Python itself" in outcome.stderr) == (1, True)


def test_status_leaves_other_folders_alone(project):
    before = sorted(project.folder.iterdir())
    outcome = invoke("status", project.folder)
    assert (outcome.exit_code, "not a ridgedask store" in outcome.stderr) == (1, True)
    assert sorted(project.folder.iterdir()) == before


@pytest.mark.slow
def test_ctrl_c_with_workers_is_clean_and_the_run_resumes(project):
    project.hold_after(reference().n_queries // 2)
    with started("identify", *project.arguments(), "--workers", 1) as process:
        project.wait_until_held()
        assert project.status()["state"] == "running"
        children = psutil.Process(process.pid).children(recursive=True)
        press_ctrl_c(process)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (130, "")
    assert "the same command resumes" in stderr
    assert "Traceback" not in stderr
    _, survivors = psutil.wait_procs(children, timeout=3)
    assert [child for child in survivors if child.status() != psutil.STATUS_ZOMBIE] == []
    assert project.status()["state"] == "interrupted"

    project.release()
    assert invoke("identify", *project.arguments()).exit_code == 0
    resumed = ridgedask.load(project.store)
    np.testing.assert_allclose(resumed.directions, reference().directions, atol=1e-6)


def test_status_tells_a_killed_run_from_a_live_one(project):
    project.hold_after(reference().n_queries // 2)
    with started("identify", *project.arguments()) as process:
        project.wait_until_held()
        status = project.status()
        assert (status["state"], status["pid"]) == ("running", process.pid)
        process.send_signal(signal.SIGKILL)
        process.wait()
    status = project.status()
    assert (status["state"], status["pid"]) == ("interrupted", None)


def test_ctrl_c_ends_a_fit_with_130(tmp_path, monkeypatch):
    np.savetxt(data := tmp_path / "data.txt", np.random.default_rng(0).random((9, 3)))
    monkeypatch.setattr(
        "ridgedask._api.fit.fit_stages", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    outcome = invoke("fit", data, "--output", 3)
    signal.signal(signal.SIGINT, before)
    assert (outcome.exit_code, "Stopped by SIGINT" in outcome.stderr) == (130, True)


def test_a_terminal_gets_live_bars(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress_bars() as observer:
        observer("hessians", 3, 7)
    assert "hessians" in terminal.getvalue()
    assert "3/7" in terminal.getvalue()
    assert terminal.getvalue().count("\x1b[?25h") == 1  # the cursor is back


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from ridgedask._cli import main; main(['--help'], standalone_mode=False); "
        "sys.exit(bool({'dask', 'scipy', 'zarr'} & sys.modules.keys()))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "identify" in done.stdout) == (0, True)
