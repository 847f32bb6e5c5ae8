"""The accuracy and large-run workflows at their quick size."""

import pandas as pd
import pytest
from click.testing import CliRunner

from workflows import accuracy, block, large, pca, sweep


def table(workflow, out, *options):
    result = CliRunner().invoke(workflow.main, ["--quick", "--out", out, *options])
    assert result.exit_code == 0, result.output
    assert len(list(out.glob("*.png"))) == 1
    return pd.read_csv(next(out.glob("*.csv")))


def test_accuracy(tmp_path):
    rows = table(accuracy, tmp_path)
    assert list(rows.method) == ["subspace", "pencil"]
    assert (rows.all_found & rows.verified).all()


@pytest.mark.slow
def test_sweep(tmp_path):
    rows = table(sweep, tmp_path)
    good = rows[rows.verified]
    assert list(rows.form) == sweep.FORMS
    assert len(good) > 0
    assert not sweep.is_wrong(good).any()
    assert list(sweep.audit(rows))[:5] == [5, len(good), 0, 0, 0]
    # The audit must see each kind of false verdict, and a needless refusal.
    false = rows.assign(verified=True, error=1, error_over_estimate=11, n_merged=1, n_missing=1)
    false = false.assign(missing_over_floor=2, noise=0, floor_over_f=1, resolution_angle=1)
    audit = list(sweep.audit(false.assign(mispredicted=1)))
    assert audit[:9] == [5, 5, 5, 5, 5, 5, 5, 0, 11]
    assert audit[10:13] == [5, 0, 0]
    assert list(sweep.audit(rows.assign(all_found=True, verified=False)))[-2:] == [5, 0]


def test_large(tmp_path):
    total = table(large, tmp_path, "--oracle", "values").iloc[-1]
    assert total.worst_error < 1e-9
    assert total.searches >= total.found == 12


@pytest.mark.skipif("not os.environ.get('CI')", reason="downloads a model; set CI=true")
def test_a_mix_of_a_corner_of_minilm(tmp_path):
    total = table(block, tmp_path, "sentence-transformers/all-MiniLM-L6-v2", "--mix").iloc[-1]
    assert total["within_1e-3"] == total.found == 36


@pytest.mark.parametrize(("flags", "other"), [([], "compressed"), (["--sketch"], "blocked QR")])
def test_pca(tmp_path, flags, other):
    rows = table(pca, tmp_path, *flags)
    assert list(rows.svd) == ["tsqr", other]
    assert 0 < rows.sine_to_tsqr[1] < 1e-6
    assert rows.times_as_fast[1] == pytest.approx(rows.seconds[0] / rows.seconds[1])
