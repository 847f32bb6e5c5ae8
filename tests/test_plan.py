"""`plan` against real runs. Its times are checked by workflows/plan_accuracy.py."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy.special import expit

import ridgedask
from ridgedask._api.cost_model import Team
from ridgedask._api.plan import make_plan
from ridgedask._settings import Resources, Settings
from ridgedask._store.blocks import bytes_read
from ridgedask._targets.target import Target, batch_size
from tests.cli_support import DIM, N_RIDGES, Project, invoke
from workflows._blocks import planted_block


def plan_for(f, dim, gradient=None, team=None, store=None, **settings):
    settings = Settings(dim, gradient=gradient is not None, **settings)
    target = Target(f, gradient, settings.domain)
    return make_plan(target, settings, Resources(threads=1), team, store)


@pytest.mark.parametrize(
    ("m", "dim", "oracle", "settings"),
    [
        (20, 20, False, {}),
        (20, 20, True, {"storage": "float32"}),
        (8, 60, False, {"method": "pencil"}),
        (24, 12, False, {"radius": 3.0}),
        (1, 30, False, {"method": "dantzig"}),
        (60, 60, True, {}),
        (60, 60, True, {"storage": "float32"}),
    ],
)
def test_queries_and_disk_match_a_real_run(tmp_path, m, dim, oracle, settings):
    network = ridgedask.random_network(m, dim)
    gradient, store = network.gradient if oracle else None, tmp_path / "run"
    plan = plan_for(network, dim, gradient, store=store, n_ridges=m, **settings)
    assert list(tmp_path.iterdir()) == []

    result = ridgedask.identify(network, dim, m, gradient, store=store, **settings)

    assert list(plan.stages) == list(result.stages)
    real = result.n_queries + result.n_gradient_queries
    assert real / 1.5 < plan.n_queries + plan.n_gradient_queries < 1.5 * real
    assert plan.n_gradient_queries == pytest.approx(result.n_gradient_queries, rel=0.25)
    stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    assert plan.y_bytes <= stored <= plan.disk_bytes


@pytest.mark.parametrize("case", ["full", "sketch", "outputs"])
def test_bytes_read_match_a_real_run(case):
    if case == "outputs":
        m, dim, gradient, settings = 160, 40, None, {"radius": 40**0.5}
        f = planted_block(m, dim, dim).function()
    else:
        m = dim = 60
        f, settings = ridgedask.random_network(m), {"sketch": case == "sketch" and "auto"}
        gradient = f.gradient
    plan, before = plan_for(f, dim, gradient, n_ridges=m, **settings), bytes_read()
    ridgedask.identify(f, dim, m, gradient, threads=1, **settings)
    assert 1 / 1.5 < plan.bytes_read / (bytes_read() - before) < 1.5
    assert plan.bytes_sent == 0


def test_the_plan_knows_where_the_basis_fits():
    network = ridgedask.random_network(400)

    def plan(workers, mib):
        team = Team(workers, 1, mib * 2**20, local=False)
        return plan_for(network, 400, network.gradient, team, sketch=False, starts="deflated")

    whole, parts, streamed = plan(8, 4096), plan(8, 400), plan(2, 400)
    assert whole.bytes_read == parts.bytes_read < 3 * whole.y_bytes < streamed.bytes_read / 10
    assert whole.worker_memory - parts.worker_memory > whole.y_bytes / 2
    assert whole.bytes_sent > 7 * whole.y_bytes > parts.bytes_sent


def test_noise_is_measured_and_raises_the_queries():
    network = ridgedask.random_network(10)
    rng = np.random.default_rng(0)
    exact = plan_for(network, 10)
    noisy = plan_for(lambda x: network(x) + 1e-5 * rng.standard_normal(len(x)), 10)
    assert (exact.calibration["noisy"], noisy.calibration["noisy"]) == (False, True)
    assert noisy.n_queries > 2 * exact.n_queries


def test_a_saturated_probability_is_planned_with_its_fit_to_the_whole_domain():
    network = ridgedask.random_network(36, 40)
    logits, probability = (
        plan_for(f, 40, n_ridges=36, radius=40**0.5)
        for f in (network, lambda x: expit(8 * network(x)))
    )
    assert probability.driver_memory > logits.driver_memory + 8 * 5 * (36 * 41) ** 2
    assert "logistic link" in probability.assumptions[-1]


def test_a_slow_function_is_called_a_few_times_and_more_workers_help():
    points = []

    def slow(x):
        points.append(len(x))
        time.sleep(0.11 * len(x))
        return np.tanh(x).sum(axis=1)

    few, many = (plan_for(slow, 50, team=Team(n, 1, 2**30, local=False)) for n in (2, 200))
    assert sum(points) == few.calibration["n_queries"] + many.calibration["n_queries"] == 4
    assert few.seconds >= 0.11 * few.n_queries / 2
    assert many.seconds < few.seconds
    assert any("noise" in assumption for assumption in few.assumptions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "m", "dim", "least"),
    [
        (
            "lambda x: network(x) * np.ones((len(x), 25_000))[:, 0]",
            20,
            20,
            8 * 25_000 * batch_size(20),
        ),
        (
            "lambda x: np.tanh(x @ network.weights.T + network.biases) @ network.weights",
            96,
            24,
            8 * (96 * 25) ** 2,
        ),
    ],
    ids=["a hungry function", "a dense fit"],
)
def test_memory_covers_a_run(tmp_path, f, m, dim, least):
    (tmp_path / "model.py").write_text(
        f"import numpy as np, ridgedask\nnetwork = ridgedask.random_network({m}, {dim})\nf = {f}\n"
    )

    def ridgedask_json(command):
        arguments = (
            f"model.py:f --dim {dim} --n-ridges {m} --radius 3 --store run --threads 1 --json"
        )
        line = [sys.executable, "-m", "ridgedask", command, *arguments.split()]
        return json.loads(subprocess.run(line, cwd=tmp_path, capture_output=True).stdout)

    plan, run = ridgedask_json("plan"), ridgedask_json("identify")
    peak = max(stage["driver_memory"] for stage in run["stages"].values())
    assert max(peak, least) <= plan["driver_memory"]


@pytest.mark.parametrize(
    ("sizes", "said"),
    [
        (["--dim", 10**6, "--n-ridges", 10**9], "ridges are beyond the limit of 1,000,000"),
        (["--dim", 5, "--threads", 10**400], "threads are beyond the limit of 1,000,000"),
        (["--dim", 5, "--max-queries", 10**400], "5 ridges in 5 dimensions"),
        (["--dim", 10**5, "--n-ridges", 10**6], "The store needs"),
        (["--dim", 10**6, "--starts", "random"], "years"),
    ],
)
def test_an_absurd_size_is_refused_or_warned_of(tmp_path, sizes, said):
    (tmp_path / "f.py").write_text("def f(x):\n    return x[:, 0] ** 3\n")
    outcome = invoke("plan", f"{tmp_path}/f.py:f", "--max-queries=99", *sizes)
    assert said in " ".join(outcome.output.split())
    assert outcome.exit_code == (2 if "limit" in said else 0)


def test_a_plan_for_a_cluster_counts_its_workers_and_warns(tmp_path):
    project = Project(tmp_path)
    config = project.config(cores=4, processes=2, memory="600MiB")
    options = ["--cluster", config, "--workers", 6, "--n-ridges", N_RIDGES, "--max-queries", 100]
    plan = json.loads(invoke("plan", *project.arguments(), *options, "--json").stdout)

    assert (plan["workers"], plan["threads"], plan["dim"]) == (6, 2, DIM)
    assert plan["calibration"]["n_queries"] == project.queries() < 100
    assert not project.store.exists()
    text = invoke("plan", *project.arguments(), *options).stdout
    assert "and has 300.00 MiB" in text
    assert "the budget is 100" in text


@pytest.mark.slow
@pytest.mark.slow
def test_the_pencil_is_advised_only_where_it_saves_most(tmp_path):
    (tmp_path / "nets.py").write_text(
        "from ridgedask import random_network\n"
        "big, small, wide = random_network(30), random_network(3), random_network(30, 12)\n"
    )

    def answer(command, name, dim, m, method="subspace"):
        store = tmp_path / f"{name}-{method}"
        options = ["--dim", dim, "--n-ridges", m, "--method", method, "--store", store, "--json"]
        return json.loads(invoke(command, f"{tmp_path / 'nets.py'}:{name}", *options).stdout)

    for command in ("plan", "identify"):
        subspace, pencil = answer(command, "big", 30, 30), answer(command, "big", 30, 30, "pencil")
        assert "--method pencil" in subspace["hint"]
        assert pencil["n_queries"] < subspace["n_queries"] / 2
        assert pencil["hint"] is None
        assert answer(command, "small", 3, 3)["hint"] is None
        assert answer(command, "wide", 12, 30)["hint"] is None
