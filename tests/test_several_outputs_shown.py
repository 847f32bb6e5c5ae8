"""What the result, the command line and the report show of a stored block."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from block_support import exact_model, random_block, verdict_on
from cli_support import invoke
from numpy.testing import assert_allclose
from test_report import browse, picture_texts, report, sections

import ridgedask
from ridgedask._cli.summary import print_summary
from ridgedask._report import facts
from ridgedask._report.page import page_html
from ridgedask._report.stored import StoredModel
from ridgedask._store.records import write_record
from ridgedask._store.snapshot import Snapshot

BLOCK = random_block("silu", m=9, d=6, p=4, gated=True)
X = np.random.default_rng(1).standard_normal((5, 6))


def outcomes(block):
    model = exact_model(block)[0]
    m = len(model)
    values = np.r_[np.geomspace(1, 1e-2, m), np.geomspace(1e-8, 1e-9, 1 + m // 5)]
    return {
        "model": model.to_fields(),
        "verdict": vars(replace(verdict_on(model), unseen_share=1e-3)),
        "jacobian_spectrum": {"values": values, "rank": m, "floor": 1e-8, "gap": 1e6},
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A real run's store, with a planted block in place of its outcome."""
    path = tmp_path_factory.mktemp("block") / "run.zarr"
    ridgedask.identify(ridgedask.random_network(3, 6), 6, store=path)
    for name in ("model", "verdict", "gradient_spectrum", "hessian_spectrum"):
        shutil.rmtree(path / "outcome" / name, ignore_errors=True)
    for name, fields in outcomes(BLOCK).items():
        write_record(path / "outcome" / name, fields)
    return path


def test_the_result_holds_the_whole_model(store):
    result = ridgedask.load(store)
    hidden = np.array([result.profile(i, X @ a) for i, a in enumerate(result.directions)]).T
    hidden *= X @ result.multipliers.T + result.multiplier_biases
    assert_allclose(result.offset + X @ result.linear.T + hidden @ result.outer, BLOCK(X))
    result.outer[:] = result.offset[:] = 0  # these are copies
    assert_allclose(result.predict(X), BLOCK(X))
    assert_allclose(result.to_network("silu").predict(X), BLOCK(X))
    assert (result.method, result.unseen_share) == ("subspace", 1e-3)
    assert "9 ridges in 6 dimensions with 4 outputs" in repr(result)


def test_predict_prints_a_column_for_each_output(store, tmp_path):
    pd.DataFrame(X).add_prefix("x").to_csv(tmp_path / "points.csv", index=False)
    table = pd.read_csv(io.StringIO(invoke("predict", store, tmp_path / "points.csv").stdout))
    assert list(table) == [f"prediction{k}" for k in range(4)]
    assert_allclose(table, BLOCK(X), atol=1e-13)


def test_the_summary_and_the_status(store, capsys):
    print_summary(ridgedask.load(store), as_json=True)
    fields = json.loads(capsys.readouterr().out)
    assert (fields["n_outputs"], fields["activation"], fields["gated"]) == (4, "silu", True)
    print_summary(ridgedask.load(store), as_json=False)
    assert "silu, gated" in capsys.readouterr().out
    assert json.loads(invoke("status", store, "--json").stdout)["n_ridges"] == 9


def test_the_report(store):
    result, page = ridgedask.load(store), report(store)
    assert sections(page)[:5] == ["verdict", "directions", "outer", "multipliers", "profiles"]
    assert "Outputs</dt><dd>4<" in page
    assert "Activation</dt><dd>silu, gated<" in page
    assert "Hessians" not in page
    assert {"Jacobian rank", "Jacobians: rank 9, gap ×1.0e6"} <= set(picture_texts(page))
    for name in ("outer", "multipliers"):
        assert np.array_equal(
            result.plot(name).axes[0].images[0].get_array(), getattr(result, name)
        )


def large(store):
    snapshot, outcome = Snapshot.read(store), outcomes(random_block("gelu", 3072, 768, 768))
    settings = snapshot.settings | {"dim": 768}
    return replace(snapshot, settings=settings, outcome=snapshot.outcome | outcome)


@pytest.mark.slow
def test_thousands_of_neurons_stay_readable(store, tmp_path):
    snapshot = large(store)
    middling = facts.ridge_rows(StoredModel(snapshot))[-1]["index"] - 2  # rows count from 1
    snapshot.outcome["verdict"]["direction_errors"][middling] = 0.5
    rows = facts.ridge_rows(StoredModel(snapshot))
    assert len({row["index"] for row in rows}) == 200
    assert [row["index"] for row in rows if row["error"] == "0.500"] == [middling + 1]
    page = page_html(snapshot, "large")
    assert len(page) < 3e6
    seen = browse(page, tmp_path, width=1200)
    assert "150 strongest of 3,072 ridges, then the 50 least certain" in seen["text"]
    assert seen["height"] < 6000
    assert min(seen["widths"]) > 0
