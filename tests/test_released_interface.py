"""A program written against release 0.1.0: every name, argument, command, flag and JSON key.

It uses public names only. Add to it, but never change what it asks: later releases must pass it.
"""

import inspect
import json
import shlex
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose

import ridgedask
from ridgedask import RidgeDaskError, direction_errors, identify, random_network

pytestmark = pytest.mark.xdist_group("released interface")

NET = random_network(3, 4, epsilon=0.5, activation="tanh", seed=1)
NAMES = ["a", "b", "c", "d"]
POINTS = np.random.default_rng(0).uniform(-0.4, 0.4, (20, 4))
RIDGE = np.array([0.6, 0.8])
X = np.random.default_rng(1).standard_normal((120, 2))
Y = np.tanh(X @ RIDGE) + 0.01 * np.random.default_rng(2).standard_normal(120)

MODEL = """
import numpy as np
import ridgedask

f = ridgedask.random_network(3, 4, epsilon=0.5, seed=1)
gradient = f.gradient

def pair(point):
    assert point.shape == (4,) and (abs(point) <= 1).all()
    return np.array([0, f(point)])

def ridge(x):
    return np.tanh(x @ [0.6, 0.8])

def flat(x):
    return x.sum(axis=1)

def broken(x):
    raise RuntimeError("the solver diverged")
"""
# With their defaults. Those after "*" are keywords, whose order is free.
SIGNATURES = {
    "identify": "f dim n_ridges=None gradient=None radius=1.0 bounds=None method='auto' "
    "store=None client=None seed=0 * vectorized=True refine=True svd='auto' starts='auto' "
    "gamma=None storage='float64' curvature_bound=None output=None input_names=None "
    "max_queries=None threads=None memory_limit=None chunk_size=None progress=False",
    "fit": "x y n_ridges=None * density='estimate' polish=True search_rows=10000 input_names=None "
    "store=None client=None seed=0 progress=False",
    "active_subspace": "gradients rank=None * n_resamples=200 input_names=None client=None seed=0",
    "random_network": "n_ridges dim=None * epsilon=1.0 activation='tanh' seed=0",
    "RidgeSumRegressor": "n_ridges=None * density='estimate' polish=True search_rows=10000 "
    "random_state=0",
    "direction_errors": "found true *",
    "load": "store *",
}
STAGE_KEYS = "seconds driver_memory worker_memory queries gradient_queries done total"
# Every option of `identify` but --radius, --curvature-bound and those of workers.
OPTIONS = (
    "model.py:pair --dim 4 --output 1 --pointwise --n-ridges 3 --bounds -1 1,1,1,1 --seed 2 "
    "--method subspace --no-refine --svd compressed --starts random --gamma 2 --storage float32 "
    "--input-names a,b,c,d --max-queries 100000 --threads 1 --memory-limit 4GiB --chunk-size 1MiB"
)


def error(result, true=NET.directions):
    assert len(result.directions) == len(true)
    return direction_errors(result.directions, true).max()


def has(fields, keys):
    return set(keys.split()) <= set(fields)


def run(line, code=0):
    (script,) = entry_points(group="console_scripts", name="ridgedask")
    outcome = CliRunner().invoke(script.load(), shlex.split(line), catch_exceptions=False)
    assert outcome.exit_code == code, outcome.stderr
    return outcome


def report(line, code=0):
    return json.loads(run(f"{line} --json", code).stdout)


def check_summary(summary, result):
    same = "verified reason n_queries n_gradient_queries noise detection_floor stages"
    for key in same.split():
        assert summary[key] == getattr(result, key)
    assert (summary["n_ridges"], summary["dim"]) == result.directions.shape
    assert summary["error_estimates"] == result.error_estimates.tolist()
    assert summary["worst_error_estimate"] == result.error_estimates.max()
    assert summary["seconds"] > 0


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)


@pytest.fixture(scope="module")
def client():
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    loopback["host"] = "127.0.0.1"
    with Client(n_workers=1, threads_per_worker=1, set_as_default=False, **loopback) as client:
        yield client


@pytest.fixture(scope="module")
def result():
    return identify(NET, 4, radius=2, input_names=NAMES)


@pytest.mark.parametrize("name", SIGNATURES)
def test_names_orders_and_defaults(name):
    assert name in ridgedask.__all__ or name == "RidgeSumRegressor"
    parameters = inspect.signature(getattr(ridgedask, name)).parameters.values()
    words = {p.name + ("" if p.default is p.empty else f"={p.default!r}"): p for p in parameters}
    ordered, keywords = map(str.split, SIGNATURES[name].split("*"))
    by_position = [word for word, p in words.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert by_position[: len(ordered)] == ordered
    assert set(keywords) <= set(words)
    assert [word for word in words if "=" not in word] == [w for w in ordered if "=" not in w]


@pytest.mark.parametrize("activation", ["tanh", "logistic", "softplus", "gelu", "silu"])
def test_a_known_answer(activation):
    network = random_network(3, epsilon=0, activation=activation, seed=4)
    assert_allclose(network.weights @ network.directions.T, np.eye(3), atol=1e-9)
    assert network.biases.shape == network.outer.shape == (3,)
    x, step = POINTS[:, :3], np.array([1e-5, 0, 0])
    slopes = (network(x + step) - network(x - step)) / 2e-5
    assert_allclose(network.gradient(x)[:, 0], slopes, atol=1e-8)
    errors = direction_errors(-2 * network.directions[1:], network.directions)
    assert_allclose(errors, [np.inf, 0, 0], atol=1e-12)
    assert random_network(5, 2, epsilon=None).directions.shape == (5, 2)


def test_the_members_of_a_result(result):
    assert isinstance(result, ridgedask.Result)
    assert result.verified
    assert result.reason in repr(result)
    assert error(result) < 1e-9
    assert result.error_estimates.shape == (3,)
    assert 0 <= result.noise < 1e-12
    assert 0 < result.detection_floor < 1e-6
    assert (result.r2, result.input_names, result.n_gradient_queries) == (None, NAMES, 0)
    assert result.n_queries == sum(stage["queries"] for stage in result.stages.values()) > 0
    assert all(has(stage, STAGE_KEYS) for stage in result.stages.values())
    ridges = sum(result.profile(i=i, t=POINTS @ a) for i, a in enumerate(result.directions))
    assert_allclose(result.offset + POINTS @ result.linear + ridges, NET(POINTS), atol=1e-7)
    assert result.profile(0, [0.0, 0.1]).shape == (2,)
    frame = pd.DataFrame(POINTS, columns=NAMES)[NAMES[::-1]]
    assert_allclose(result.predict(x=frame), NET(POINTS), atol=1e-7)
    assert "<table" in result._repr_html_()


@pytest.mark.parametrize(
    "name", ["overview", "spectra", "searches", "directions", "profiles", "predictions", "stages"]
)
def test_plots(result, name):
    assert any(axes.has_data() for axes in result.plot(name=name).axes)


def test_the_members_of_a_network(result):
    network = result.to_network(activation="tanh")
    assert (network.verified, network.activation) == (True, "tanh")
    assert max(network.misfit.max(), network.error_estimates.max()) < 1e-4
    hidden = np.tanh(POINTS @ network.weights.T + network.biases)
    by_hand = network.offset + POINTS @ network.linear + hidden @ network.outer
    assert_allclose([by_hand, network.predict(x=POINTS)], [NET(POINTS)] * 2, atol=1e-7)
    assert_allclose(result.to_network(np.tanh).weights, network.weights, atol=1e-6)

    network.save("network.npz", "float32")
    with np.load("network.npz") as saved:
        assert has(saved, "biases outer offset linear misfit error_estimates verified activation")
        assert saved["reason"] == network.reason
        assert saved["weights"].tobytes() == network.weights.astype("float32").tobytes()
    network.save(path="network.onnx", dtype="float64")
    (y,) = onnxruntime.InferenceSession("network.onnx").run(["y"], {"x": POINTS})
    assert_allclose(y, NET(POINTS), atol=1e-7)
    assert report("plan network.onnx --output y")["dim"] == 4


def test_identify_by_position(client):
    with get_task_stream(client) as stream:
        found = identify(NET, 4, 3, NET.gradient, 1.0, (-1, 1), "pencil", "run.zarr", client, 5)
    assert stream.data
    assert error(found) < 1e-9
    assert found.n_gradient_queries > 0
    assert_allclose(ridgedask.load("run.zarr").directions, found.directions, rtol=0)
    with pytest.raises(RidgeDaskError, match="seed"):
        identify(NET, 4, 3, NET.gradient, 1.0, (-1, 1), "pencil", "run.zarr", client, 6)


def test_identify_by_keyword_resumes_on_the_command_line(tmp_path, capsys):
    found = identify(
        f="model.py:pair",
        dim=4,
        n_ridges=3,
        bounds=(-1, [1] * 4),
        store=tmp_path / "run.zarr",
        seed=2,
        vectorized=False,
        refine=False,
        svd="compressed",
        starts="random",
        gamma=2,
        storage="float32",
        output=1,
        input_names=NAMES,
        max_queries=100_000,
        threads=1,
        memory_limit="4GiB",
        chunk_size=2**20,
        progress=True,
    )
    assert error(found) < 1e-3
    assert "refine" not in found.stages
    assert "hessians" in capsys.readouterr().err
    # A store refuses other settings, so each flag means what its argument does.
    summary = report(f"identify {OPTIONS} --store run.zarr")
    check_summary(summary, ridgedask.load("run.zarr"))
    assert (summary["method"], summary["n_queries"]) == ("subspace", found.n_queries)
    assert summary["store"] == str(tmp_path / "run.zarr")
    assert "hint" in summary
    with pytest.raises(RidgeDaskError, match="max_queries"):
        identify(NET, 4, max_queries=5)


def test_dantzig():
    found = identify("model.py:ridge", 2, method="dantzig", curvature_bound=1, store="run.zarr")
    assert error(found, [RIDGE]) < 1e-3
    line = "identify model.py:ridge --dim 2 --method dantzig --curvature-bound 1 --store run.zarr"
    assert report(line)["n_queries"] == found.n_queries


def test_fit(client, capsys):
    options = {"density": "gaussian", "search_rows": 100, "input_names": ["p", "q"], "seed": 3}
    found = ridgedask.fit(X, Y, 1, store="run.zarr", client=client, progress=True, **options)
    assert "polish" in capsys.readouterr().err
    assert error(found, [RIDGE]) < 0.02
    assert found.input_names == ["p", "q"]
    assert ridgedask.load(store="run.zarr").r2 == found.r2 > 0.99
    plain = ridgedask.fit(x=X, y=Y, n_ridges=1, density=lambda x: -(x**2).sum(1) / 2, polish=False)
    assert error(found, [RIDGE]) < error(plain, [RIDGE]) < 1


@pytest.mark.parametrize("density", ["estimate", "ball"])
def test_the_regressor(density):
    options = {"density": density, "polish": True, "search_rows": 100, "random_state": 1}
    model = ridgedask.RidgeSumRegressor(1, **options).fit(X, Y)
    assert model.score(X, Y) > 0.99
    assert_allclose(model.directions_, [RIDGE], atol=0.02)
    assert (model.n_ridges_, model.n_features_in_) == (1, 2)
    assert_allclose(model.predict(X), model.result_.predict(X))


def test_active_subspace(client):
    gradients = np.outer(1 - Y**2, RIDGE) + 0.01 * X
    active = ridgedask.active_subspace(
        gradients, 1, n_resamples=50, input_names=["p", "q"], client=client, seed=1
    )
    assert_allclose(active.eigenvalues, np.linalg.svdvals(gradients) ** 2 / len(X))
    assert_allclose(active.basis, [RIDGE], atol=0.01)
    assert_allclose(active.activity_scores, active.eigenvalues[0] * active.basis[0] ** 2)
    assert (np.diff(np.insert(active.eigenvalue_intervals, 1, active.eigenvalues, 1)) > 0).all()
    assert (np.diff(np.insert(active.activity_intervals, 1, active.activity_scores, 1)) > 0).all()
    assert 0 < active.subspace_error < 0.05
    assert active.input_names == ["p", "q"]


def test_help_and_version():
    printed = subprocess.check_output([sys.executable, "-m", "ridgedask", "--help"], text=True)
    assert has(printed.split(), "demo identify plan submit status config fit predict report")
    assert "Commands" in run("-h").stdout
    assert "version" in run("--version").stdout


@pytest.mark.slow
def test_demo_status_and_report(tmp_path):
    summary = report("demo --store run.zarr --seed 1 --workers 1")
    check_summary(summary, ridgedask.load("run.zarr"))
    assert summary["planted_ridges"] == summary["n_ridges"] == 12
    assert max(summary["direction_error"], summary["prediction_error"]) < 1e-6

    status = report("status run.zarr")
    for key in ("n_ridges", "verified", "reason", "n_queries", "n_gradient_queries", "seconds"):
        assert status[key] == summary[key]
    assert (status["state"], status["jobs"]) == ("done", [])
    assert status["stages"] == summary["stages"]
    for key in ("waiting", "log", "error", "stage", "host", "pid", "dashboard", "tunnel"):
        assert status[key] is None
    assert "done" in run("status run.zarr").stdout

    assert run("report run.zarr -o page.html").stdout == "page.html\n"
    assert "Directions" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_identify_on_workers(tmp_path):
    printed = run(
        "identify model.py:f --dim 4 --gradient model.py:gradient --radius 2 --vectorized --refine "
        "--starts deflated --svd tsqr --storage float64 --workers 1 --store run.zarr "
        "--performance-report dask.html"
    )
    assert has(printed.stdout.split(), "Ridges Queries Time Verdict verified. Store")
    found = ridgedask.load("run.zarr")
    assert error(found) < 1e-9
    assert found.n_gradient_queries > 0
    assert "Dask Performance Report" in (tmp_path / "dask.html").read_text(encoding="utf-8")


def test_exit_codes():
    assert not report("identify model.py:flat --dim 2 --store flat.zarr", code=3)["verified"]
    assert "--store" in run("identify model.py:f --dim 4", code=2).stderr
    assert "diverged" in run("identify model.py:broken --dim 2 --store bad.zarr", code=1).stderr
    status = report("status bad.zarr")
    assert (status["state"], "diverged" in status["error"]) == ("failed", True)
    assert "diverged" in run("report bad.zarr --output -").stdout
    with pytest.raises(RidgeDaskError):
        ridgedask.load("bad.zarr")


def test_config_plan_and_submit(tmp_path):
    assert has(run("config").stdout.split(), "slurm-local slurm-typical slurm-large")
    (tmp_path / "cluster.yaml").write_text(run("config slurm-local").stdout)
    options = OPTIONS.replace("--threads 1", "--cluster cluster.yaml --workers 3 --store run.zarr")

    plan = report(f"plan {options}")
    assert (plan["method"], plan["dim"], plan["n_ridges"]) == ("subspace", 4, 3)
    assert (plan["workers"], plan["threads"], plan["n_gradient_queries"]) == (3, 1, 0)
    assert plan["n_queries"] == sum(stage["queries"] for stage in plan["stages"].values()) > 0
    assert all(has(stage, "seconds gradient_queries") for stage in plan["stages"].values())
    assert 0 < plan["y_bytes"] == 4 * np.prod(plan["y_shape"]) <= plan["disk_bytes"]
    assert 0 < plan["chunk_bytes"] <= 2**20
    for key in ("search_batch", "worker_memory", "driver_memory", "seconds"):
        assert plan[key] > 0
    measured = "seconds_per_query noisy dgemm_gflops n_queries n_gradient_queries"
    assert has(plan["calibration"], measured)
    assert has(plan, "assumptions warnings hint")

    jobs = report(f"submit {options} --dry-run")
    assert jobs["worker_jobs"] == 3
    assert has(jobs["driver"].split(), "#SBATCH identify --pointwise --gamma=2.0 model.py:pair")
    assert "--memory-limit 4.00GiB" in jobs["worker"]
    assert not (tmp_path / "run.zarr").exists()


def test_fit_and_predict_on_tables():
    frame = pd.DataFrame({"Höhe": X[:, 0], "x1": X[:, 1], "spare": 1.5, "lift": Y})
    frame.to_csv("runs.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    table = "runs.csv --encoding cp1252 --decimal ,"
    line = f"fit {table} --output lift --inputs Höhe,x* --n-ridges 1 --density box --seed 1"
    summary = report(f"{line} --search-rows 100 --polish --workers 1 --store run.zarr")
    found = ridgedask.load("run.zarr")
    check_summary(summary, found)
    assert (summary["method"], summary["n_rows"], summary["r2"]) == ("fit", len(X), found.r2)
    assert summary["input_names"] == ["Höhe", "x1"]
    assert_allclose(summary["directions"], [RIDGE], atol=0.02)
    assert report(f"{line} --search-rows 100 --no-polish")["directions"] != summary["directions"]

    np.savez("points.npz", x=X)
    for points in (table, "points.npz"):
        header, *values = run(f"predict run.zarr {points}").stdout.split()
        assert header == "prediction"
        assert_allclose(np.array(values, dtype=float), found.predict(X))
