"""The report: its pictures, its page in a real browser, and the summary for Jupyter."""

import base64
import html
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from cli_support import invoke
from scipy.interpolate import make_interp_spline

import ridgedask
from ridgedask._errors import TargetError, UsageError
from ridgedask._model.layer import Layer
from ridgedask._report.page import page_html, summary_html
from ridgedask._report.plots import available, plot
from ridgedask._report.ridges import pooled
from ridgedask._store.snapshot import Snapshot

NETWORK = ridgedask.random_network(3, 6)
SCRIPT = "<script>document.title='ran'</script>"
NAMES = [SCRIPT, r"$\nosuch{$", "<b>a&amp;b", "温度", "{{ 7 * 7 }}\x01", "$x_1$"]
ALL = ["overview", "spectra", "searches", "directions", "profiles", "predictions", "stages"]

# Stands in for the page's policy, which would block this probe and also hide an injected script.
PROBE = """<script>addEventListener("load", () => {
  document.body.textContent = JSON.stringify({
    title: document.title,
    text: document.body.innerText,
    scripts: document.scripts.length - 1,
    bold: document.querySelectorAll("b").length,
    widths: [...document.images].map(image => image.naturalWidth),
    fetched: performance.getEntriesByType("resource").length,
    height: document.documentElement.scrollHeight,
    overflow: document.documentElement.scrollWidth - innerWidth,
  });
})</script>"""


def browse(page, folder, width):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None and os.environ.get("CI") != "true":
        pytest.skip("chromium is not on the PATH")
    assert chromium, "CI must install chromium"
    path = folder / "probed.html"
    path.write_text(re.sub('<meta http-equiv="Content-Security.*>', PROBE, page), encoding="utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        f"--disable-component-update --disable-sync --dump-dom --window-size={width},800"
    ).split()
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    done = subprocess.run(
        [chromium, *flags, path.as_uri()], capture_output=True, timeout=120, check=True
    )
    return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout.decode())[1]))


def sections(page):
    return re.findall(r'<section id="(\w+)"', page)


def picture_texts(page):
    images = map(base64.b64decode, re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page))
    return [text for image in images for text in ElementTree.fromstring(image).itertext()]


def report(store):
    outcome = invoke("report", store, "-o", "-")
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "run.zarr"
    ridgedask.identify(NETWORK, 6, radius=2, store=path, input_names=NAMES)
    return path


@pytest.fixture(scope="module")
def page(store):
    path = store.with_name("page.html")
    assert invoke("report", store, "-o", path).stdout == f"{path}\n"
    return path.read_text(encoding="utf-8")


def test_the_page_in_a_browser(store, page, tmp_path):
    result, seen = ridgedask.load(store), browse(page, tmp_path, width=500)
    assert seen["title"].startswith("run.zarr: Verified")
    assert (seen["scripts"], seen["bold"], seen["fetched"]) == (0, 0, 0)
    assert len(seen["widths"]) == 5
    assert min(seen["widths"]) > 0
    assert seen["overflow"] <= 0
    for text in (result.reason, f"{result.n_queries:,}", *result.stages):
        assert text in seen["text"]
    for j in np.abs(result.directions).argsort(axis=1)[:, -4:].ravel():
        assert NAMES[j] in seen["text"]


def test_the_page_refers_to_nothing_outside(page):
    assert not re.search(r'<script|<link|href=|url\(|@import|src="(?!data:)', page)


def test_names_stay_text_in_pictures(page):
    assert {r"$\nosuch{$", "<b>a&amp;b", "温度", "$x_1$"} <= set(picture_texts(page))


def test_the_summary_for_jupyter(store):
    result = ridgedask.load(store)
    summary = result._repr_html_()
    assert result.reason in html.unescape(summary)
    assert SCRIPT in html.unescape(summary)
    assert not re.search("<script|<style", summary)


def test_the_pictures_show_the_result(store):
    result = ridgedask.load(store)
    assert available(result._snapshot) == ALL
    shown = result.plot("directions").axes[0].images[0].get_array()
    assert np.array_equal(shown, result.directions)
    for i, axes in enumerate(result.plot("profiles").axes):
        t, values = axes.lines[0].get_data()
        assert values == pytest.approx(result.profile(i, t))
    for axes in result.plot("spectra").axes:
        assert "rank 3, gap" in axes.get_title("left")
        assert len(axes.lines[0].get_xdata()) == 3
    bars = result.plot("stages").axes[2].patches
    assert sum(bar.get_width() for bar in bars) == result.n_queries
    assert result.plot("searches")._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(UsageError, match=r"The plots are overview, .*spectra"):
        result.plot("spectrum")


def test_plotting_leaves_pyplot_and_the_settings_alone(store):
    code = (
        "import sys, matplotlib, ridgedask; before = matplotlib.rcParams.copy();"
        "ridgedask.load(sys.argv[1]).plot('overview');"
        "assert 'matplotlib.pyplot' not in sys.modules;"
        "assert dict.__eq__(before, matplotlib.rcParams)"
    )
    subprocess.run([sys.executable, "-c", code, store], check=True)


def test_a_failed_run_shows_its_error_and_how_far_it_came(store, tmp_path):
    stages = ridgedask.load(store).stages
    budget = [
        sum(stage["queries"] for stage in stages.values()) - stages["verdict"]["queries"] // 2
    ]

    def failing(x):
        budget[0] -= len(x)
        if budget[0] < 0:
            raise RuntimeError(f"diverged {SCRIPT}")
        return NETWORK(x)

    with pytest.raises(TargetError):
        ridgedask.identify(failing, 6, radius=2, store=tmp_path)
    page = report(tmp_path)
    assert sections(page) == ["verdict", "spectra", "searches", "stages", "settings"]
    assert "Failed in stage “verdict”" in page
    assert "verdict (unfinished)" in page
    assert f"diverged {SCRIPT}" in html.unescape(page)
    assert "<script" not in page


def test_a_run_that_is_going_and_then_interrupted(tmp_path):
    pages = []

    def watched(x):
        status = Snapshot.read(tmp_path).status
        if status["state"] == "running":
            pages.append(report(tmp_path))
            raise KeyboardInterrupt
        return NETWORK(x)

    with pytest.raises(KeyboardInterrupt):
        ridgedask.identify(watched, 6, store=tmp_path, threads=1)
    assert "<h2>Still running" in pages[0]
    assert "<h2>Interrupted in stage “probe”" in report(tmp_path)


@pytest.mark.parametrize("state", ["queued", "running", "interrupted"])
def test_an_unfinished_run_is_never_shown_as_verified(store, state):
    snapshot = Snapshot.read(store)
    outcome = {"verdict": snapshot.outcome["verdict"]}
    unfinished = replace(snapshot, status={"state": state, "stages": {}}, outcome=outcome)
    assert "Verified" not in summary_html(unfinished)
    assert sections(page_html(replace(unfinished, outcome={}), "run")) == ["verdict", "settings"]


@pytest.mark.parametrize("f", [lambda x: x.sum(axis=1), lambda x: 0 * x[:, 0]])
def test_a_result_without_ridges(tmp_path, f):
    result = ridgedask.identify(f, 3, store=tmp_path)
    page = report(tmp_path)
    assert "<h2>Not verified" in page
    assert "directions" not in sections(page)
    assert result.reason in html.unescape(result._repr_html_())
    with pytest.raises(UsageError, match="nothing to show for 'profiles'"):
        result.plot("profiles")


def test_a_fit(tmp_path):
    x = np.random.default_rng(0).standard_normal((400, 3))
    result = ridgedask.fit(x, np.tanh(x @ [0.6, 0.8, 0]), n_ridges=1, store=tmp_path)
    page = report(tmp_path)
    assert {"directions", "profiles", "predictions"} <= set(sections(page))
    shown = re.search("Held-out R²</dt><dd>1 - (.*?)<", page)[1]  # and not a perfect 1.0000
    assert float(shown) == pytest.approx(1 - result.r2, rel=0.05)


def test_a_dantzig_run(tmp_path):
    ridgedask.identify(ridgedask.random_network(1, 8), 8, method="dantzig", store=tmp_path)
    assert {"directions", "profiles", "predictions"} <= set(sections(report(tmp_path)))


def thousand_ridges(snapshot):
    """A run of that size takes minutes, so its outcomes are made up."""
    rng, m, t = np.random.default_rng(0), 1000, np.linspace(-3, 3, 30)
    profiles = [make_interp_spline(t, c * np.tanh(t + b)) for b, c in rng.normal(size=(m, 2))]
    directions = rng.standard_normal((m, m)) / m**0.5
    model = Layer.of_splines(directions, profiles)
    values = np.r_[np.geomspace(1, 1e-3, m), np.geomspace(1e-8, 1e-9, 100), 0]
    spectrum = {"values": values, "rank": m, "floor": 1e-8, "gap": 1e5}
    clusters = rng.integers(-m // 10, m, 3 * m).clip(-1)
    scores = 1 - rng.random(3 * m) * np.where(clusters < 0, 0.3, 1e-9)
    searches = {"scores": scores, "clusters": clusters, "rounds": np.arange(3 * m) // m}
    outcome = {
        "model": model.to_fields(),
        "verdict": snapshot.outcome["verdict"] | {"direction_errors": np.full(m, np.inf)},
        "gradient_spectrum": spectrum | {"values": values[:m], "gap": 1.0},
        "hessian_spectrum": spectrum,
        "searches": snapshot.outcome["searches"] | searches,
    }
    status = snapshot.status | {"input_names": None}
    return Snapshot(snapshot.settings | {"dim": m}, snapshot.versions, status, outcome)


@pytest.mark.slow
def test_a_thousand_ridges_stay_readable(store, tmp_path):
    snapshot = thousand_ridges(Snapshot.read(store))
    page = page_html(snapshot, "large")
    assert len(page) < 4e6
    seen = browse(page, tmp_path, width=1200)
    assert seen["height"] < 5000
    assert min(seen["widths"]) > 0
    assert len(summary_html(snapshot)) < 10_000
    figure = plot(snapshot, "directions")
    figure.savefig(io.BytesIO(), format="raw")
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) > 10
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_pooling_keeps_a_lone_entry_of_either_sign():
    matrix = np.zeros((11, 7))
    matrix[10, 6], matrix[0, :2] = 0.5, (0.2, -1)
    cells, down, across = pooled(matrix, most=4)
    assert (down, across, cells[0, 0], cells[3, 3], np.count_nonzero(cells)) == (3, 2, -1, 0.5, 2)


def test_what_cannot_be_read_or_written(store, tmp_path):
    for arguments, code, message in (
        ((tmp_path, "-o", tmp_path.parent / "never.html"), 1, "not a ridgedask store"),
        ((store, "-o", tmp_path / "absent" / "page.html"), 2, "no folder"),
        ((store, "-o", store / "zarr.json"), 2, "inside the store"),
    ):
        outcome = invoke("report", *arguments)
        assert (outcome.exit_code, message in outcome.stderr) == (code, True)
    assert ridgedask.load(store).verified
