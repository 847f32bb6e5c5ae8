"""Stores of every released format keep opening, whole.

stores/format-1.zip is `identify(random_network(3, 5), 5, radius=2, input_names=list("abcde"))`
as first released. Never write it again: add an archive for each new format.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import Spy, contents, rim_points, worst_error

import ridgedask
from ridgedask._cli import main

NET = ridgedask.random_network(3, 5)


@pytest.fixture
def store(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-1.zip", tmp_path / "run.zarr")
    return tmp_path / "run.zarr"


def test_format_1_loads_unchanged(store):
    before, result, x = contents(store), ridgedask.load(store), rim_points(NET, 2)
    assert result.verified
    assert result.input_names == list("abcde")
    assert worst_error(result, NET) < 1e-9
    np.testing.assert_allclose(result.predict(x), NET(x), atol=1e-7)
    assert result.stages["hessians"]["queries"] > 0
    assert contents(store) == before


def test_format_1_reports_and_shows_its_status(store, tmp_path):
    for arguments in (["status", store], ["report", store, "-o", tmp_path / "page.html"]):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0


def test_format_1_resumes_without_sampling_its_hessians_again(store):
    hessians, f = contents(store / "samples/hessians0-0-9"), Spy(NET)
    assert ridgedask.identify(f, 5, radius=2, store=store).verified
    assert hessians
    assert contents(store / "samples/hessians0-0-9") == hessians
    assert f.count < ridgedask.load(store).n_queries - 500
