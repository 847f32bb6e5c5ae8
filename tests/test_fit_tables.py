"""Tables as people save them, and the commands `fit` and `predict`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ridgedask
from ridgedask._cli import main, table_csv
from ridgedask._cli.table import open_table
from ridgedask._cli.table_samples import read_points, read_samples
from ridgedask._errors import UsageError
from tests.fit_support import planted

CLEAN = "a,b,y\n0.5,1200.25,-3\n1.125,7,0.1\n-2e-3,8,5.5\n"
VALUES = [[0.5, 1200.25, -3], [1.125, 7, 0.1], [-2e-3, 8, 5.5]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def prefixed(*cells):
    return "".join(f"{c},{line}\n" for c, line in zip(cells, CLEAN.splitlines(), strict=True))


SAVED = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1200", "1.200"),
    "byte-order mark": "\ufeff" + CLEAN,
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("-3\n", "-3\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "savetxt": "# " + CLEAN.replace(",", "  "),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.upper(),
    "empty rows": "\n" + CLEAN.replace("-3\n", "-3\n\n,,\n  \n") + ",,\n",
    "margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "title": "y, as measured in 2024\n\n" + CLEAN,
    "padded title": "y;;\nExported;2024;\n" + EUROPEAN,
    "pandas index": prefixed("", 0, 1, 2),
    "named index": prefixed("Run", 11, 15, 12),
    "labels": prefixed("case", "one", '"two, again"', "three"),
    "units": CLEAN.replace("y\n", "y\nm,s,N\n"),
    "units in brackets": EUROPEAN.replace("y\n", "y\n[m/s];[-];(°C)\n"),
    "some units": CLEAN.replace("y\n", "y\n1/s,1,%\n"),
    "one unit": CLEAN.replace("y\n", "y\n,,kg\n"),
    "empty column": prefixed("notes", "", "", ""),
    "column of NaN": prefixed("notes", "NaN", "", "#N/A"),
    "remarks": prefixed("notes", "* rerun", "2nd try", ""),
    "dates": prefixed("day", "2024-03-01", "1/3/24", "1.3.2024"),
    "times": prefixed("day", "12:30", "1 Mar 2024", "01-Mar"),
    "Fortran": CLEAN.replace("e-3", "D-03"),
}
BROKEN = {
    "empty cell": (CLEAN.replace(",7,", ",,"), "row 3, column 'b': the cell is empty"),
    "short row": (CLEAN + "1,2\n", "row 5, column 'y': the cell is empty"),
    "word": ("title\n\n" + CLEAN.replace("0.5", "n/a"), "row 4, column 'a': 'n/a' is not"),
    "nan": (CLEAN.replace("5.5", "nan"), "row 4, column 'y': 'nan'"),
    "overflow": (CLEAN.replace("5.5", "1e999"), "row 4, column 'y': '1e999' is too large"),
    "units in cells": (prefixed("c", "3 kg/m3", "$1.5", "50%"), "'3 kg/m3' is not a number"),
    "words for output": ("a,y\n1,yes\n2,no\n", "'y' .* holds words"),
    "underscore": (CLEAN.replace("5.5", "5_5"), "row 4, column 'y'"),
    "units and a value": (CLEAN.replace("y\n", "y\nm,2,N\n"), "row 2, column 'a': 'm'"),
    "empty first row": (CLEAN.replace("y\n", "y\nNA,NA,NA\n"), "row 2, column 'a': 'NA'"),
    "long row": (CLEAN + "1,5,2,3\n", "row 5, '3' stands beyond"),
    "open mark": ("a;y\n1.234;5\n2.500;6\n", "thousands separator.*'1.234' in row 2"),
    "mixed marks": (EUROPEAN.replace("1,125", "1.125"), "mixes decimal points"),
    "counter": (prefixed("t", 1, 2, 3), "'t'.* counts the rows"),
    "twins": (CLEAN.replace("b", "a"), "2 columns called 'a'"),
    "no name": (CLEAN.replace("b", ""), "Column 2 .* has no name"),
    "no output": (CLEAN.replace("y", "z"), "no column 'y'. Its columns are 'a', 'b', 'z'"),
    "no header": (CLEAN.split("\n", 1)[1], "no header row"),
    "open quote": (CLEAN + '1,"2,3\n', "not a regular table"),
    "numbered": (CLEAN.replace("a,b,y", "0,1,2"), "may be a header or data"),
    "empty": ("", "no rows of numbers"),
}


def samples(tmp_path, text, inputs=None, encoding="utf-8", decimal=None, output="y", gaps=False):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    found = read_samples(open_table(path, [output], encoding, decimal), output, inputs, gaps)
    return np.c_[found.x, found.y].tolist(), found.input_names


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(tmp_path, form):
    values, names = samples(tmp_path, SAVED[form])
    assert values == VALUES
    assert [name.lower() for name in names] == ["a", "b"]


@pytest.mark.parametrize("form", BROKEN)
def test_a_broken_or_ambiguous_table_names_the_cause(tmp_path, form):
    text, message = BROKEN[form]
    with pytest.raises(UsageError, match=message):
        samples(tmp_path, text)


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("gap", ["\n", "\r\n", " \n "])
def test_a_line_break_in_a_name_becomes_a_space(tmp_path, separator, gap):
    text = CLEAN.replace(",", separator).replace("a", f'"wing{gap}span"')
    assert samples(tmp_path, text) == (VALUES, ["wing span", "b"])


def test_options_settle_what_is_ambiguous(tmp_path):
    text = BROKEN["open mark"][0]
    assert samples(tmp_path, text, decimal=",")[0] == [[1234, 5], [2500, 6]]
    assert samples(tmp_path, text, decimal=".")[0] == [[1.234, 5], [2.5, 6]]
    assert samples(tmp_path, BROKEN["counter"][0], inputs="T, [ab]")[1] == ["t", "a", "b"]
    latin = CLEAN.replace("b", "°C").encode("cp1252")
    with pytest.raises(UsageError, match="--encoding"):
        samples(tmp_path, latin)
    assert samples(tmp_path, latin, encoding="cp1252") == (VALUES, ["a", "°C"])


@pytest.mark.parametrize("separator", ",;\t ")
def test_a_table_without_a_header_goes_by_numbers(tmp_path, separator):
    text = BROKEN["no header"][0].replace(",", separator)
    assert samples(tmp_path, text, output="3") == (VALUES, ["column1", "column2"])
    assert samples(tmp_path, text, "2", output="1") == ([[b, a] for a, b, _ in VALUES], ["column2"])
    with pytest.raises(UsageError, match="numbers, 1 to 3"):
        samples(tmp_path, text, output="0")


def test_categories_count_only_where_they_are_named(tmp_path):
    text = prefixed("coat", "none", " zinc", "paint")
    for inputs in (None, "*"):
        assert samples(tmp_path, text, inputs) == (VALUES, ["a", "b"])
    values, names = samples(tmp_path, text, "coat,a")
    assert names == ["coat=paint", "coat=zinc", "a"]
    assert [row[:2] for row in values] == [[0, 0], [0, 1], [1, 0]]
    for other, both in ("Zinc", "both 'Zinc' and 'zinc'"), ("zinc.", "both 'zinc' and 'zinc.'"):
        with pytest.raises(UsageError, match=both):
            samples(tmp_path, text.replace("paint", other), "coat,a")


@pytest.mark.parametrize("again", ["e\u0301mail", "\u00e9\uff4d\uff41\uff49\uff4c"])
def test_a_category_is_the_same_however_its_letters_are_encoded(tmp_path, again):
    values, names = samples(tmp_path, prefixed("coat", "none", "\u00e9mail", again), "coat")
    assert names == ["coat=\u00e9mail"]
    assert [row[0] for row in values] == [0, 1, 1]


@pytest.mark.parametrize("cell", ["", "NaN", "-inf", "#N/A", "#DIV/0!", "FAILED", "diverged", "-"])
def test_a_cell_without_a_value_can_be_a_gap(tmp_path, cell):
    values, _ = samples(tmp_path, CLEAN.replace("0.1\n", f"{cell}\n"), gaps=True)
    assert np.argwhere(np.isnan(values)).tolist() == [[1, 2]]


def test_a_number_gone_wrong_is_no_gap(tmp_path):
    with pytest.raises(UsageError, match="'12 mm' is not a number"):
        samples(tmp_path, CLEAN.replace("5.5", "12 mm"), gaps=True)


def test_advice_on_bad_cells_is_given_only_where_it_works(tmp_path):
    for cell, helps in ("?", True), ("12 mm", False):
        with pytest.raises(UsageError, match="--inputs") as error:
            samples(tmp_path, text := CLEAN.replace(",7,", f",{cell},"))
        assert ("--on-failure skip" in str(error.value)) == helps
        assert samples(tmp_path, text, "a")[1] == ["a"]


def test_a_column_whose_numbers_begin_late_is_not_left_out(tmp_path):
    with pytest.raises(UsageError, match="row 2, column 'b': the cell is empty"):
        samples(tmp_path, "a,b,y\n" + "1,,2\n" * 300 + "1,5,2\n")


INPUTS = "id,a,b,day,notes,more\n7,0.5,1200.25,1/2/24,,\n9,1.125,7,2/2/24,,\n8,-2e-3,8,3/2/24,,\n"


def pair(tmp_path, results, inputs=INPUTS, decimal=None):
    tables = []
    for name, text in ("x.csv", inputs), ("y.csv", results):
        (tmp_path / name).write_text(text)
        tables.append(open_table(tmp_path / name, [], "utf-8", decimal))
    found = read_samples(tables[0], None, None, results=tables[1])
    return np.c_[found.x, found.y].tolist(), found.input_names


@pytest.mark.parametrize(
    "results",
    [
        "y\n-3\n0.1\n5.5\n",
        "-3\n0.1\n\n5.5",
        "Tunnel runs\n\ny\nN\n-3\n0.1\n5.5\n",
        "lift force\n-3\n0,1\n5,5\n",
        ",0\n0,-3\n1,0.1\n2,5.5\n",
        "ID,a,y,state\n7.0,0.5,-3,ok\n9.0,1.125,0.1,ok\n8.0,-0.002,5.5,ok\n",
    ],
)
def test_outputs_in_a_second_table(tmp_path, results):
    assert pair(tmp_path, results) == (VALUES, ["a", "b"])


@pytest.mark.parametrize(
    ("results", "inputs", "message"),
    [
        ("y\n-3\n0.1\n", INPUTS, "has 3 rows of data, and .* has 2"),
        ("y\n-3\n\n5.5\n", INPUTS, r"Row 3 of .*y\.csv is empty"),
        ("y\n-3\n\n5.5\n6\n", "a\n1\n4\n\n3\n", r"Row 4 of .*x\.csv is empty"),
        ("id,y\n7,-3\n8,5.5\n9,0.1\n", INPUTS, "sample 2 column 'id' is '9'"),
        ('y\n-3\n""\n5.5\n', INPUTS, "row 3, column 'y': 'NaN'.*\n--on-failure skip"),
        ("-3,0\n0,1\n5,5\n", INPUTS, "one number or two"),
    ],
)
def test_two_tables_that_may_not_match(tmp_path, results, inputs, message):
    with pytest.raises(UsageError, match=message):
        pair(tmp_path, results, inputs)


def test_the_decimal_mark_settles_a_lone_column(tmp_path):
    assert pair(tmp_path, "1,5\n2,5\n", "4\n6\n", ",")[0] == [[4, 1.5], [6, 2.5]]
    assert pair(tmp_path, "1,5\n2,5\n", "4\n6\n", ".")[0] == [[4, 1, 5], [6, 2, 5]]


def test_a_long_table_is_exact_and_checked_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(table_csv, "_CHUNK_CELLS", 300)
    values = np.random.default_rng(0).standard_normal((500, 3))
    text = pd.DataFrame(values, columns=["a", "b", "y"]).to_csv(index=False)
    assert samples(tmp_path, text)[0] == values.tolist()
    for last, message in (("1,nan,2", "row 502, column 'b'"), ("1,2,3,4,5,6", "502")):
        with pytest.raises(UsageError, match=message):
            samples(tmp_path, text + last)


@pytest.mark.parametrize(
    "text", ["1,2\n3,4", "p,q\n1,2\n3,4", "x1,x0\n2,1\n4,3", ",0,1\n0,1,2\n1,3,4"]
)
def test_points_for_a_model_without_names(tmp_path, text):
    (path := tmp_path / "points.csv").write_text(text)
    table = open_table(path, ["x0", "x1"], "utf-8", None)
    assert read_points(table, ["x0", "x1"], named=False, categories={}).tolist() == [[1, 2], [3, 4]]


def test_npz(tmp_path):
    def read(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return read_samples(open_table(tmp_path / "data.npz", [], "utf-8", None), "y", None)

    table = np.array(VALUES)
    found = read(x=table[:, :2], y=table[:, 2:], version=3)
    assert (np.c_[found.x, found.y].tolist(), found.input_names) == (VALUES, ["x0", "x1"])
    with pytest.raises(UsageError, match="'y' has 2 rows"):
        read(x=table, y=[1, 2])
    with pytest.raises(UsageError, match=r"row 1 .* column 'y'"):
        read(x=table, y=[1, np.nan, 2])
    with pytest.raises(UsageError, match="cannot be read"):
        read(x=table, y=np.array([{}, 1, 2]))  # would need pickle


def test_fit_and_predict(tmp_path):
    def invoke(*words):
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    x, y, directions = planted(150, 3, 1)
    frame = pd.DataFrame(x, columns=["mach", "Höhe", "gap size"]).assign(Lift=y)
    data, points, store = tmp_path / "data.csv", tmp_path / "points.csv", tmp_path / "run.zarr"
    frame.to_csv(data, sep=";", decimal=",", encoding="utf-8-sig")
    done = invoke("fit", data, "--output", "lift", "--store", store, "--json")
    summary = json.loads(done.stdout)
    assert summary["verified"]
    assert summary["input_names"] == ["mach", "Höhe", "gap size"]
    assert ridgedask.direction_errors(summary["directions"], directions) < 0.02
    frame.drop(columns="Lift").to_csv(data)
    frame["Lift"].to_csv(points)
    assert "gap size" in invoke("fit", data, points, "--store", store).stdout  # the same samples

    frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(points, index=False)
    printed = io.StringIO(invoke("predict", store, points).stdout)
    predicted = pd.read_csv(printed)["prediction"]
    np.testing.assert_allclose(predicted, ridgedask.load(store).predict(x), atol=1e-14)

    frame.drop(columns="mach").to_csv(points, index=False)
    refused = invoke("predict", store, points)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "no column 'mach'" in refused.stderr

    frame.assign(Lift=x[:, 0]).to_csv(data)
    unverified = invoke("fit", data, "--output", "Lift")
    assert unverified.exit_code == 0
    assert "NOT verified" in unverified.stdout
