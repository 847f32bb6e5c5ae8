"""The accuracy and large-run workflows at their quick size."""

import pandas as pd
import pytest
from click.testing import CliRunner

from workflows import accuracy, block, large, pca, sweep, verdicts
from workflows._common import Table, show_verdicts, workflow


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
    rows = table(sweep, tmp_path, "--first=10")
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


def test_false_verdicts_are_counted_and_listed(capsys):
    cases = pd.DataFrame({"seed": range(4)})
    verified, right = cases.seed < 2, cases.seed % 2 == 0
    show_verdicts(cases, verified, wrong=~right, right=right)
    assert capsys.readouterr().out.splitlines() == [
        "Wrongly verified: seed=1",
        "Not verified: seed=2",
        "Wrongly verified: 1 of 4.",
        "Verified: 1 of 2 right answers (50.0%).",
    ]


def test_a_trial_that_raises_fails_the_study_but_not_the_other_trials(tmp_path):
    @workflow
    def study(quick, out):
        keys = [{"n": n} for n in range(3)]
        print(Table(out, "t", quick, ["n"]).filled(keys, lambda n: {"y": 2 // n}).y.tolist())

    result = CliRunner().invoke(study, ["--out", tmp_path])
    assert (result.exit_code, result.stdout) == (1, "[2, 1]\n")
    assert "1 raised, and are not counted: [{'n': 0}]" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "error"), [("classifiers", "wrong_class"), ("blocks", "worst_error")]
)
def test_verdicts(tmp_path, study, error):
    options = [study, "--quick", "--out", tmp_path, "--only=gelu", "--only=wine"]
    result = CliRunner().invoke(verdicts.main, options, catch_exceptions=False)
    assert "Wrongly verified: 0 of 1.\nVerified: 1 of 1 " in result.stdout
    assert pd.read_csv(next(tmp_path.glob("*.csv")))[error][0] < 1e-3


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
