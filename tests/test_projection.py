"""The model of a run's costs, and its check against tables whose figures are planted."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from ridgedask._api.calibration import QueryCost, Rates
from ridgedask._api.cost_model import Team, stage_cost
from ridgedask._api.forecast import Outlook, Work
from ridgedask._settings import Settings
from workflows import projection
from workflows._recorded import Problem

MACHINE = Rates(flop=2.5e-11, byte=1e-9)


def cost(work, workers, query=None):
    costs, team = [query or QueryCost(), QueryCost()], Team(workers, 1, 2**30)
    return stage_cost(Outlook(Settings(5), 5), work, costs, MACHINE, team)


def test_more_workers_share_only_the_shared_work_and_receive_more():
    few, many = (cost(Work(flops=8e12, serial=8e11, broadcast=1), n) for n in (2, 100))
    assert (few.task_seconds, few.path_driver) == pytest.approx((200, 20), abs=0.5)
    assert (few.seconds(2), many.seconds(100)) == pytest.approx((120, 22), abs=0.5)
    assert few.seconds(10**6) == few.path_driver + few.path_tasks > few.path_driver
    assert (few.bytes_sent, many.bytes_sent) == (2, 100)


def test_f_is_sent_only_to_workers_that_query_it():
    heavy = QueryCost(seconds=2, size=1000)
    assert cost(Work(values=10), 0, heavy).task_seconds == pytest.approx(20)
    assert cost(Work(values=10), 3, heavy).bytes_sent >= 3000
    assert cost(Work(values=10), 0, heavy).bytes_sent == cost(Work(), 3, heavy).bytes_sent == 0


def test_a_slope_is_fitted_only_where_the_runs_show_it():
    planned = np.array([1.0, 8, 64])
    assert projection.fit_line(planned, 2 + 1.5 * planned) == pytest.approx([2, 1.5], rel=0.05)
    assert projection.fit_line(planned / 1e4, np.array([2, 2.1, 2.2]))[1] == pytest.approx(1, 0.05)


def recorded(path, sizes, factor):
    """A table of blocks that take ``factor`` times the work in tasks that `plan` says."""
    frames = []
    for m in sizes:
        settings, team = Settings(m // 4, radius=m**0.5 / 2), Team(2, 1, 2**32)
        frame = projection.modelled(
            Problem(settings, m, m // 4, team, 2, MACHINE.flop), MACHINE, {}
        )
        run = {"m": m, "n_outputs": m // 4, "cores": 2, "settings": settings.to_json()} | vars(team)
        frame.loc["total", ["run", "dgemm_gflops"]] = json.dumps(run), 80
        frames.append(frame.assign(task_seconds=factor * frame.task_seconds))
    pd.concat(frames).rename_axis("stage").to_csv(path)
    return str(path)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(projection, "machine_rates", lambda *_: MACHINE)
    study = recorded(tmp_path / "study.csv", [256, 512, 1024], 1.5)

    def invoke(*arguments):
        return CliRunner().invoke(projection.main, [study, *arguments, "--out", tmp_path / "out"])

    return invoke


def test_the_model_learns_from_the_study_and_not_from_the_checks(tmp_path, project):
    def totals(factor):
        result = project(recorded(tmp_path / "check.csv", [4096], factor))
        assert "A projection, not a measurement: m = 28,672, d = 8,192" in result.output
        table = pd.read_csv(tmp_path / "out/projection.csv")
        return table.query("stage == 'total' and figure == 'task_seconds'")

    alike, slower = totals(1.5), totals(6)
    assert alike.model.tolist() == slower.model.tolist()
    assert (alike.model / alike.planned).iloc[0] == pytest.approx(1.5, rel=0.05)
    assert (slower.model / slower.measured).iloc[0] == pytest.approx(0.25, rel=0.05)


def test_a_run_of_the_study_and_a_foreign_table_are_no_checks(tmp_path, project):
    assert "in the study too" in project(recorded(tmp_path / "check.csv", [512], 1)).output
    (tmp_path / "mine.csv").write_text("mine\n1\n")
    assert "not a table of traced runs" in project(str(tmp_path / "mine.csv")).output
