"""Each study of the papers and of scaling at its quick size, and the parts that they share."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ridgedask
from workflows import baseline, overview
from workflows._common import Table
from workflows._trials import sampled_space, settled_search
from workflows.bootstrap_whitening import perturbed_space
from workflows.scaling_workers import efficiencies


def invoke(name, out, *options):
    main = import_module(f"workflows.{name}").main
    return CliRunner().invoke(main, ["--quick", "--out", out, *options], catch_exceptions=False)


def run(name, out, *options):
    """The table of a quick run, which must draw its plot and leave no store behind."""
    result = invoke(name, out, *options)
    assert result.exit_code == 0, result.output
    assert {path.name for path in out.iterdir()} == {f"{name}-quick.csv", f"{name}-quick.png"}
    assert (out / f"{name}-quick.png").read_bytes().startswith(b"\x89PNG")
    return pd.read_csv(out / f"{name}-quick.csv")


def test_baseline_finds_the_weights_with_the_papers_queries():
    network, counts = ridgedask.random_network(8), []

    def f(x):
        counts.append(len(x))
        return network(x)

    found = baseline.identify(f, 8, np.random.default_rng(0), n_hessians=10, n_starts=80)
    assert ridgedask.direction_errors(found, network.directions).max() < 0.01
    assert sum(counts) == 10 * 9 * 10 // 2


def test_the_shortened_search_ends_where_the_literal_one_does():
    rng = np.random.default_rng(0)
    space = sampled_space(ridgedask.random_network(10, epsilon=2.0), 12, rng)
    starts = baseline.sphere_points(rng, 40, 10)
    distances = baseline.distances(settled_search(space, starts), baseline.search(space, starts))
    assert np.diag(distances).max() < baseline.DELTA / 50


def test_a_perturbed_space_is_eta_away():
    a = ridgedask.random_network(6).directions
    exact = np.linalg.svd([np.outer(row, row).ravel() for row in a], full_matrices=False)[2]
    space = perturbed_space(a, 0.1, np.random.default_rng(0))
    assert np.linalg.norm(exact.T @ exact - space.T @ space, 2) == pytest.approx(0.1)


def test_a_table_resumes_and_replaces_by_key(tmp_path):
    first = Table(tmp_path, "t", False, ["name", "x"])
    first.add({"name": "a", "x": 0.1 + 0.2, "y": 1}, {"name": "None", "x": 2, "y": 2})
    again = Table(tmp_path, "t", False, ["name", "x"])
    assert again.has(name="a", x=0.1 + 0.2)
    assert not again.has(name="a", x=2)
    again.add({"name": "None", "x": 2, "y": 3})
    assert again.frame().y.tolist() == [1, 3]
    assert not Table(tmp_path, "t", True, ["name", "x"]).has(name="a")


def test_a_foreign_table_is_left_alone(tmp_path):
    (table := tmp_path / "starts-quick.csv").write_text("mine\n1\n")
    result = invoke("starts", tmp_path)
    assert result.exit_code == 1
    assert "left untouched" in result.output
    assert table.read_text() == "mine\n1\n"


def test_bootstrap_whitening(tmp_path):
    s = run("bootstrap_whitening", tmp_path).pivot_table("s", ["start", "trial"], "round")
    assert (s[3] < s[0] / 2).all()


def test_phase_transition_and_its_resuming(tmp_path):
    table = run("phase_transition", tmp_path)
    found = (table.worst_error <= baseline.DELTA).groupby(table.hessians).mean()
    assert found.to_dict() == {0: 1, 3: 0, 8: 1}
    # A rerun keeps the rows that are there, and computes the same ones for those that are not.
    table.loc[0, "spurious"] = -1
    table[table.hessians != 8].to_csv(tmp_path / "phase_transition-quick.csv", index=False)
    resumed = run("phase_transition", tmp_path)
    order = ["hessians", "trial"]
    pd.testing.assert_frame_equal(*(t.set_index(order).sort_index() for t in (resumed, table)))


def test_starts(tmp_path):
    table = run("starts", tmp_path)
    assert table.method.nunique() == 3
    assert table.found.all()
    assert (table.starts >= table.m).all()


def test_gradient_descent(tmp_path):
    table = run("gradient_descent", tmp_path).sort_values("samples")
    errors = table.groupby("method").frobenius.last()
    assert errors["ridgedask"] < errors["paper"] < 0.05 < errors["descent, same points"]
    assert table.set_index("method").mse["descent, random points"] < 0.01  # the descent descends


@pytest.mark.slow
def test_dantzig_queries(tmp_path):
    table = run("dantzig_queries", tmp_path)
    assert len(table) == 8
    assert (table.alignment >= 0.999).all()
    queries = table.pivot_table("queries", ["case", "method"], "d")
    assert (queries[24] > queries[8]).all()


@pytest.mark.slow
def test_scaling_size(tmp_path):
    table = run("scaling_size", tmp_path)
    totals = table[table.stage == "total"].set_index("case").sort_index()
    stages = table[table.stage != "total"].groupby("case")
    assert list(totals.index) == ["compressed", "full", "outputs", "sketch"]
    assert (totals.worst_error < 1e-4).all()
    assert (stages.size() > 3).all()
    assert (stages.seconds.sum() <= totals.seconds).all()
    assert (totals.y_bytes <= stages.bytes_read.sum()).all()
    assert (stages.bytes_read.sum() <= totals.bytes_read).all()
    assert totals.y_rows["sketch"] < totals.y_rows["full"] == 21 * 40
    assert (table.driver_mib > 10).all()


@pytest.mark.slow
def test_scaling_workers_on_real_workers(tmp_path):
    options = ["--workers", "2", "--studies", "weak", "--cases", "full", "--size", "12"]
    table = run("scaling_workers", tmp_path, *options)
    stages, total = table.iloc[:-1], table.iloc[-1]
    assert total[["workers", "m", "verified"]].tolist() == [2, 14, True]
    assert total.dgemm_gflops > 0
    assert (stages[["bytes_sent", "tasks", "path_driver", "task_seconds"]] > 0).all(axis=None)
    # A short task may end before the driver waits for it, so a stage may have none on the path.
    assert 0 < stages.path_tasks.sum() <= total.path_tasks + 1e-9 <= total.task_seconds


@pytest.mark.slow
def test_a_killed_run_gets_the_same_answer(tmp_path):
    assert invoke("kills", tmp_path).exit_code == 0
    (row,) = pd.read_csv(tmp_path / "kills-quick.csv").itertuples()
    assert row.apart < 1e-7
    assert row.more_queries < row.queries / 2


def test_the_overview_is_drawn_from_both_studies(tmp_path):
    rows = [("outputs", "strong", "total", n, 64, 8 / n, 40 * n) for n in (1, 2)]
    columns = ["case", "study", "stage", "workers", "m", "seconds", "dgemm_gflops"]
    pd.DataFrame(rows, columns=columns).to_csv(table := tmp_path / "table.csv")
    paths = [str(table), str(table), str(picture := tmp_path / "scaling.png")]
    assert CliRunner().invoke(overview.main, paths, catch_exceptions=False).exit_code == 0
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_efficiency_counts_work_as_each_cases_power_of_m():
    rows = [
        ("full", "strong", 1, 100, 8),
        ("full", "strong", 16, 100, 1),
        ("full", "weak", 1, 100, 8),
        ("full", "weak", 16, 200, 10),
        ("sketch", "weak", 1, 100, 6),
        ("sketch", "weak", 8, 200, 10),
    ]
    frame = pd.DataFrame(rows, columns=["case", "study", "workers", "m", "seconds"])
    efficiency = efficiencies(frame.assign(dgemm_gflops=1)).efficiency
    assert efficiency.tolist() == pytest.approx([1, 0.5, 1, 0.8, 1, 0.6])


@pytest.mark.slow
def test_peers(tmp_path):
    table = run("peers", tmp_path, "--threads", "1").set_index(["oracle", "contender"])
    assert len(table) == 8
    assert (table.drop(["baseline", "parafac"], level="contender").worst_error < 0.01).all()
    assert (table.median_error < baseline.DELTA).all()
    values = table.loc["values"]
    np.testing.assert_allclose(values.over_subspace, values.seconds / values.seconds["subspace"])
