import gzip
import inspect
import io
import json
import pickle
import re
import sys
import tarfile
import zipfile
from pathlib import Path
from urllib.error import URLError

import joblib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from reading_helpers import kinds, levels, patients, read_saved, read_with, said
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import Bunch

import whycheck as wc
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import open_source
from whycheck.tables.embedded import EMBEDDED

FRAME = patients()
ARFF = """\
% A comment, with a quote's start
@RELATION demo
@attribute 'the colour' {red, 'dark, green', "it's", größe}
@attribute size {high,low,mid}
@attribute stage {z,a,m} % as declared
@attribute n NUMERIC
@attribute result {yes,no}
@data
'dark, green',low,a,1.5,no
'it\\'s', high, z, ?, yes % a remark
{1 mid, 3 7}
{}
"""


def test_arff_has_dense_and_sparse_rows_and_declared_orders(tmp_path):
    reading = read_saved(tmp_path, ARFF)
    assert reading.frame.astype(object).fillna("?").to_numpy().tolist() == [
        ["dark, green", "low", "a", 1.5, "no"],
        ["it's", "high", "z", "?", "yes"],
        ["red", "mid", "z", 7, "yes"],
        ["red", "high", "z", 0, "yes"],
    ]
    assert levels(reading, "the colour") == ["red", "dark, green", "it's", "größe"]
    assert levels(reading, "size") == ["low", "mid", "high"]
    assert levels(reading, "stage") == ["z", "a", "m"]
    assert (reading.target, levels(reading, "result")) == ("result", ["no", "yes"])


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        (",low,a", ",lwo,a", "line 9, column `size`: `lwo` is not a declared level"),
        ("1.5,", "", "line 9 has 4 cells, but the header declares 5"),
        ("1.5", "big", "line 9, column `n`: `big` is not a finite number"),
        ("3 7", "9 7", "line 11 sets attribute 9"),
        ("3 7}", "3 7", "line 11 lacks its closing brace"),
        ("green',low", "green,low", "line 9 cannot be read"),
        ("NUMERIC", "relational", "line 6 gives `n` the type `relational`"),
        ("@data\n", "", "line 8 should be an @attribute or @data line"),
    ],
)
def test_a_broken_arff_file_is_refused_with_its_line(tmp_path, old, new, says):
    with pytest.raises(wc.InputError, match=says):
        read_saved(tmp_path, ARFF.replace(old, new))


@settings(max_examples=100)
@given(st.integers(0, len(ARFF)), st.integers(0, 30), st.text("\n,{}'\"%? 1\\\t", max_size=4))
def test_any_damage_to_arff_gives_a_table_or_our_own_error(tmp_path_factory, start, length, insert):
    try:
        reading = read_saved(
            tmp_path_factory.getbasetemp(), ARFF[:start] + insert + ARFF[start + length :]
        )
    except wc.InputError:
        return
    assert len(reading.frame)


def test_orange_declares_kinds_and_the_target(tmp_path):
    content = "who\tn\tstage\tok\nstring\tc\tz a\td\nmeta\t\t\tclass\n" + "x\t2\ta\t5\nx\t3\tz\t6\n"
    reading = read_saved(tmp_path, content)
    assert kinds(reading) == {"who": "id", "n": "numeric", "stage": "nominal", "ok": "nominal"}
    assert (reading.target, levels(reading, "stage"), len(reading.frame)) == ("ok", ["z", "a"], 2)


def test_a_workbook_reads_like_text_and_its_sheet_can_be_chosen(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Our clinic"]}).to_excel(book, sheet_name="cover", index=False)
        FRAME.to_excel(book, sheet_name="all", index=False, startrow=3, startcol=2)
        FRAME[:20].to_excel(book, sheet_name="some", index=False)
    assert_frame_equal(read_with(path).frame, FRAME)
    assert_frame_equal(read_with(path, decimal=",").frame, FRAME)
    assert "--sheet: some, cover" in said(read_with(path))
    assert len(read_with(path, sheet="some").frame) == 20
    with pytest.raises(wc.InputError, match="Did you mean `some`"):
        read_with(path, sheet="sone")


def test_a_formula_with_no_saved_value_is_not_taken_for_missing(tmp_path):
    FRAME.assign(twice="=1+1").to_excel(tmp_path / "book.xlsx", index=False)
    with pytest.raises(wc.InputError, match="cell I2 holds a formula"):
        read_with(tmp_path / "book.xlsx")


def test_parquet_keeps_its_types_and_names_its_extra(tmp_path, monkeypatch):
    frame = FRAME.drop(columns="grade").assign(flag=[True, False] * 20)
    frame.set_index("city").to_parquet(tmp_path / "t.parquet")
    assert_frame_equal(read_with(tmp_path / "t.parquet").frame, frame)
    with pytest.raises(wc.InputError, match="damaged Parquet"):
        read_saved(tmp_path, (tmp_path / "t.parquet").read_bytes()[:-20])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(wc.InputError, match="pip install pyarrow"):
        read_with(tmp_path / "t.parquet")


def test_an_archive_must_hold_one_file(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv.zip", index=False)
    reading = read_with(tmp_path / "t.csv.zip")
    assert_frame_equal(reading.frame, FRAME)
    assert reading.name == "t"
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "a") as archive:
        archive.writestr("notes.txt", "")
    with pytest.raises(wc.InputError, match=r"holds t\.csv, notes\.txt"):
        read_with(tmp_path / "t.csv.zip")


def test_openml_is_read_through_scikit_learn(monkeypatch):
    def fetch_openml(*, data_id, as_frame):
        if data_id != 13:
            raise URLError("no route")
        frame = FRAME.astype({"size": object, "age": object, "grade": str}).astype(
            dict.fromkeys(["size", "age", "grade"], "category")
        )
        return Bunch(frame=frame, target_names=["smoker"], details={"name": "patients"})

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch_openml)
    reading = read_with(Path("openml:13"))
    assert_frame_equal(reading.frame, FRAME)
    assert (reading.name, reading.target) == ("patients", "smoker")
    for source, says in (("openml:14", "cannot fetch openml:14"), ("openml:iris", "number")):
        with pytest.raises(wc.InputError, match=says):
            read_with(source)


@pytest.mark.parametrize("name", EMBEDDED)
def test_an_embedded_table_is_read_as_it_is_typed(name):
    reading, embedded = read_with(Path(name)), EMBEDDED[name]
    assert_frame_equal(reading.frame, embedded.load())
    assert (reading.name, reading.target) == (name, embedded.target)
    assert set(embedded.notices) <= set(reading.notices)


def test_a_file_comes_before_an_embedded_name_and_a_near_name_is_suggested(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("monk1", index=False)
    FRAME.to_csv("patients.csv", index=False)
    assert_frame_equal(read_with("monk1").frame, FRAME)
    for name, says in (("patient.csv", "`patients.csv`"), ("breast_cancer", "`breast-cancer`")):
        with pytest.raises(wc.InputError, match=f"Did you mean {says}"):
            read_with(name)


@pytest.mark.parametrize("source", [np.eye(2), pd.DataFrame(), FRAME.assign(weight=np.inf), "."])
def test_what_is_not_a_table_is_refused(source):
    with pytest.raises(wc.InputError):
        wc.read_table(source)


def test_an_open_source_can_be_asked_for_a_column_and_then_read(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("An explanation, of sorts\n" + FRAME.to_csv(index=False), encoding="utf-8")
    source = open_source(path, ReadOptions())
    path.unlink()
    assert (source.has_column("Smoker"), source.has_column("explanation")) == (True, False)
    assert_frame_equal(read_with(source).frame, FRAME)


def test_every_option_is_a_keyword_and_a_flag(cli):
    shown = cli("inspect", "--help").out
    # `cells` is about a saved model, which `read_table` does not have.
    keywords = [*inspect.signature(wc.read_table).parameters, "cells"][1:]
    assert keywords == list(ReadOptions.annotations())
    for flag in (f"--{name.replace('_', '-')}" for name in ReadOptions.annotations()):
        assert flag in shown


def test_inspect_shows_each_decision_and_keeps_text_as_text(cli, tmp_path):
    frame = FRAME.assign(odd=["[red]x[/red]", "\x1b[2J"] * 20)
    frame.to_csv(tmp_path / "t.csv", index=False, sep=";")
    shown = " ".join(cli("inspect", "t.csv").out.split())
    assert "t.csv: 40 rows, 9 columns" in shown
    assert re.search("separator semicolon it splits [a-z ]* --separator", shown)
    assert "size ordered low < medium < high" in shown
    assert r"\x1b[2J, [red]x[/red]" in shown


def test_inspect_takes_flags_over_the_settings_file(cli, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    settings = '[read]\ntarget = "size"\nkeep-case = true\ndrop = ["city"]\nnumeric = ["grade"]'
    (tmp_path / "s.toml").write_text(settings)
    flags = ["--config", "s.toml", "--target", "smoker", "--ordered", "class=well,ill", "--json"]
    found = json.loads(cli("inspect", "t.csv", *flags).out)
    columns = {column["name"]: column for column in found["columns"]}
    assert (found["target"], "city" in columns) == ("smoker", False)
    assert (columns["class"]["levels"], columns["class"]["counts"]) == (["well", "ill"], [20, 20])
    assert (columns["grade"]["max"], columns["weight"]["missing"]) == (3, 1)
    outcome = cli("inspect", "t.csv", "--target", "clas")
    assert (outcome.status, outcome.out, "Did you mean `class`?" in outcome.err) == (2, "", True)


def arff_cells(tmp_path, kind, cells, **options):
    header = f"@relation r\n@attribute a {kind}\n@attribute y {{p,q}}\n@data\n"
    rows = [f"{cell},p\n{{0 {cell}, 1 q}}\n" for cell in cells]
    column = read_saved(tmp_path, header + "".join(rows), **options).frame["a"]
    assert column[::2].array.equals(column[1::2].array)
    return [None if pd.isna(cell) else cell for cell in column[::2]]


@pytest.mark.parametrize("kind", ["{'?', a, ' a', 'a ', nan}", "string"])
def test_what_arff_quotes_is_a_value_and_only_a_bare_question_mark_is_missing(tmp_path, kind):
    cells = ["'?'", "?", "a", "' a'", '"a "', "nan"]
    for options in ({"keep_case": True}, {"na": "x"}):
        assert arff_cells(tmp_path, kind, cells, **options) == ["?", None, "a", " a", "a ", "nan"]


@pytest.mark.parametrize("kind", ["{1,2}", "{1,2,?}", "numeric"])
def test_a_question_mark_that_cannot_be_a_value_is_missing(tmp_path, kind):
    assert arff_cells(tmp_path, kind, ["'?'", "?", "2"]) == [None, None, 2]


@pytest.mark.parametrize(
    ("kind", "omitted"),
    [("{'',u,v}", None), ('{"", u, v}', None), ("{?,u,v}", None), ("string", None), ("{v,u}", "v")],
)
def test_a_sparse_arff_row_omits_the_first_declared_value_even_if_that_is_missing(
    tmp_path, kind, omitted
):
    header = f"@relation r\n@attribute a {kind}\n@attribute y {{p,q}}\n@data\n"
    column = read_saved(tmp_path, header + "{1 q}\n'',p\nu,p\n").frame["a"]
    assert [None if pd.isna(cell) else cell for cell in column] == [omitted, None, "u"]


HEAD = "@relation r\n@attribute a {u,v}\n@attribute y {p,q}\n@data\n"
WEIGHTED = {
    "dense": HEAD + "u,p,{3}\nv,q\nv,p, {0.5}\n",
    "sparse": HEAD + "{}, {3}\n{0 v, 1 q}\n{0 v} {5e-1}\n",
    "orange": "a\tweight\ty\nd\tc\td\n\tweight\tclass\nu\t3\tp\nv\t1\tq\nv\t0.5\tp\n",
}


@pytest.mark.parametrize("form", WEIGHTED)
def test_row_weights_are_refused_until_they_are_dropped_or_kept(tmp_path, form):
    with pytest.raises(wc.InputError, match=r"`weight`.* --drop .* --numeric"):
        read_saved(tmp_path, WEIGHTED[form])
    dropped = read_saved(tmp_path, WEIGHTED[form], drop="weight")
    assert dropped.frame.to_numpy().tolist() == [["u", "p"], ["v", "q"], ["v", "p"]]
    kept = read_saved(tmp_path, WEIGHTED[form], numeric="weight")
    assert (kept.frame["weight"].tolist(), kept.target) == ([3, 1, 0.5], "y")


def test_equal_row_weights_change_nothing(tmp_path):
    assert read_saved(tmp_path, HEAD + "u,p,{2}\nv,q,{2.0}\n").frame.shape == (2, 2)


def test_explain_weighs_its_background_by_an_arff_files_weights(cli, tmp_path):
    (tmp_path / "t.arff").write_text(HEAD + "u,p,{3}\nv,q\n" * 60)
    rows = pd.DataFrame({"a": ["u", "v"]})
    joblib.dump(make_pipeline(OneHotEncoder(), LinearRegression()).fit(rows, [8, 0]), "m.joblib")
    flags = ["--model", "m.joblib", "--rows", "0", "--weights", "weight", "--csv"]
    explained = pd.read_csv(io.StringIO(cli("explain", "t.arff", *flags).out))
    assert explained["a"].tolist() == pytest.approx([8 - 8 * 3 / 4])


def workbook(rows, merged=(), changes=()):
    """A workbook's bytes, with each (old, new) of `changes` replaced in its XML."""
    book, whole, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(changed, "w") as copy:
        for name in source.namelist():
            text = source.read(name).decode()
            for old, new in changes:
                text = re.sub(old, new, text)
            copy.writestr(name, text)
    return changed.getvalue()


WARDS = [["ward", "before", "after", "n"]] + [
    [ward, "low", "high", 1.5 * n] for n, ward in enumerate("AAABBB")
]


def test_a_merged_cell_gives_its_value_to_every_cell_that_it_covers(tmp_path):
    rows = [["Our wards"], *WARDS, ["Counted in the spring"]]
    merged = ["A1:D1", "A3:A5", "A6:A8", "B4:C5", "A9:D10"]
    reading = read_saved(tmp_path, workbook(rows, merged), "book.xlsx")
    assert reading.frame["ward"].tolist() == list("AAABBB")
    assert reading.frame["after"].tolist() == ["high", "low", "low", "high", "high", "high"]
    assert "row 1 of book.xlsx as a title" in said(reading)
    assert "row 9 of book.xlsx as a footnote" in said(reading)


def test_merged_cells_are_those_of_the_sheet_that_is_read(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx", engine="openpyxl") as book:
        for name in ("plain", "merged"):
            pd.DataFrame(WARDS[1:], columns=WARDS[0]).to_excel(book, sheet_name=name, index=False)
        book.sheets["merged"].merge_cells("A2:A5")
    wards = ["".join(read_with(path, sheet=name).frame["ward"]) for name in ("plain", "merged")]
    assert wards == ["AAABBB", "AAAABB"]


def test_cells_that_are_merged_only_to_be_larger_add_no_row_or_column(tmp_path):
    rows = [each for ward, *_, n in WARDS for each in ([ward, None, n], [])]
    merged = [f"{a}{top}:{b}{top + 1}" for top in range(1, 14, 2) for a, b in ("AB", "CC")]
    frame = read_saved(tmp_path, workbook(rows, merged), "book.xlsx").frame
    assert frame.to_numpy().tolist() == [[ward, n] for ward, *_, n in WARDS[1:]]


def test_a_formulas_placeholder_of_zero_is_not_taken_for_its_value(tmp_path):
    rows = [WARDS[0], *([*row[:3], "=1+1"] for row in WARDS[1:])]
    zeros = (r"<v ?/>|<v></v>", "<v>0</v>")
    with pytest.raises(wc.InputError, match=r"cell D2 holds a formula .* placeholder of 0"):
        read_saved(tmp_path, workbook(rows, changes=[zeros]))
    # A spreadsheet that has calculated the formulas no longer asks for that on loading.
    calculated = workbook(rows, changes=[zeros, ('fullCalcOnLoad="1"', "")])
    assert read_saved(tmp_path, calculated).frame["n"].tolist() == [0] * 6
    given = workbook(rows, changes=[(zeros[0], "<v>2</v>")])
    assert read_saved(tmp_path, given).frame["n"].tolist() == [2] * 6
    totals = workbook([*WARDS, ["Total", None, None, "=SUM(D2:D7)"]], changes=[zeros])
    assert len(read_saved(tmp_path, totals).frame) == 6


def test_a_workbooks_escaped_line_end_does_not_make_another_level(tmp_path):
    content = workbook([*WARDS, ["C", "low_x000D_", "high", 1]])
    assert levels(read_saved(tmp_path, content), "before") == ["low"]


def written(write, **how):
    buffer = io.BytesIO()
    write(buffer, **how)
    return buffer.getvalue()


def tar_of(buffer):
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("table.csv"))


def xlsb(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in ("[Content_Types].xml", "xl/workbook.bin"):
            archive.writestr(name, "")


PLAIN = FRAME[["smoker", "income"]]
STRICT = ("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml")
OTHER_FORMATS = [
    *(
        ("JSON", PLAIN.to_json(orient=orient, indent=indent).encode())
        for orient in ("records", "columns", "split", "values")
        for indent in (0, 2)
    ),
    ("JSON Lines", PLAIN.to_json(orient="records", lines=True).encode()),
    ("JSON Lines", gzip.compress(b"[1, 2]\n[3, 4]\n")),
    ("JSON", PLAIN.to_json().encode("utf-16")),
    *(("Stata", written(PLAIN.to_stata, version=version)) for version in (114, 118)),
    ("Feather", written(PLAIN.to_feather)),
    ("pickle", pickle.dumps(PLAIN)),
    ("HTML", PLAIN.to_html().encode()),
    ("tar archive", written(tar_of)),
    ("Strict Open XML", workbook(WARDS, changes=[STRICT])),
    (".xlsb", written(xlsb)),
]


@pytest.mark.parametrize(
    ("name", "content"), OTHER_FORMATS, ids=[name for name, _ in OTHER_FORMATS]
)
def test_a_format_that_is_not_read_is_refused_by_its_name(tmp_path, name, content):
    with pytest.raises(wc.InputError, match=f"table.csv is .*{name}"):
        read_saved(tmp_path, content)


@pytest.mark.parametrize("name", ["PAR1", "FEA1", "BZh1", "[a]", "{a}", "<5", "ARROW1"])
def test_a_header_that_starts_like_another_format_is_text(tmp_path, name):
    frame = read_saved(tmp_path, f"{name},b\n" + "1.5,[x]\n2.5,[y]\n" * 3).frame
    assert list(frame.columns) == [name, "b"]


def test_a_row_merged_across_the_table_is_left_out(tmp_path):
    rows = [WARDS[0], ["North"], *WARDS[1:4], ["South"], *WARDS[4:]]
    reading = read_saved(tmp_path, workbook(rows, ["A2:D2", "A6:F6"]), "book.xlsx")
    assert reading.frame.to_numpy().tolist() == WARDS[1:]
    assert "2 rows of book.xlsx merged across the whole table, first row 2" in said(reading)


@pytest.mark.parametrize("units", [[None, "cm", "kg", None], [None, "cm", None, None]])
def test_header_cells_that_are_merged_downwards_change_nothing(tmp_path, units):
    rows = [["sex", "height", "weight", "class"], units]
    rows += [["mf"[n % 2], 160 + 3 * n, 70 + 2 * n, "pq"[n % 3 > 0]] for n in range(12)]
    plain, merged = (
        read_saved(tmp_path, workbook(rows, each)) for each in ([], ["A1:A2", "D1:D2"])
    )
    pd.testing.assert_frame_equal(merged.frame, plain.frame)
    assert merged.notices == plain.notices
