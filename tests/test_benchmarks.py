"""The accuracy and large-run workflows at their quick size."""

import pandas as pd
import pytest
from click.testing import CliRunner

from workflows import accuracy, block, large, sweep


def table(workflow, out, *options):
    result = CliRunner().invoke(workflow.main, ["--quick", "--out", out, *options])
    assert result.exit_code == 0, result.output
    assert len(list(out.glob("*.png"))) == 1
    return pd.read_csv(next(out.glob("*.csv")))


def test_accuracy(tmp_path):
    rows = table(accuracy, tmp_path)
    assert list(rows.method) == ["subspace", "pencil"]
    assert (rows.all_found & rows.verified).all()


def test_sweep(tmp_path):
    assert sweep.audit(table(sweep, tmp_path))["trials"] == 4


def test_large(tmp_path):
    total = table(large, tmp_path, "--oracle", "values").iloc[-1]
    assert total.worst_error < 1e-9
    assert total.searches >= total.found == 12


@pytest.mark.skipif("not os.environ.get('CI')", reason="downloads a model; set CI=true")
def test_a_mix_of_a_corner_of_minilm(tmp_path):
    total = table(block, tmp_path, "sentence-transformers/all-MiniLM-L6-v2", "--mix").iloc[-1]
    assert total["within_1e-3"] == total.found == 36
