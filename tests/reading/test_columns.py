import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from reading_helpers import kinds, levels, patients, read_column, read_saved, read_with, said

import whycheck as wc
from whycheck.reading.table import learnable_column


@pytest.fixture
def column(tmp_path):
    return partial(read_column, tmp_path)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ("None|Na|nil|no", "nominal", ["Na", "nil", "no", "None"]),
        ("02|01|10", "ordered", ["01", "02", "10"]),
        ("3|10|2|NA|N/A|?||nan", "ordered", [2, 3, 10]),
        ("2.0|1.0|3.0", "ordered", [1, 2, 3]),
        ("1000003|1000001|1000002", "ordered", [1000001, 1000002, 1000003]),
        ("a10|a2|a1", "nominal", ["a1", "a2", "a10"]),
        ("yes|no|?", "boolean", ["no", "yes"]),
        ("TRUE|FALSE", "boolean", ["FALSE", "TRUE"]),
        ("1|-1", "boolean", [-1, 1]),
        ("10-14|5-9|0-4", "ordered", ["0-4", "5-9", "10-14"]),
        ("65+|<18|18-64", "ordered", ["<18", "18-64", "65+"]),
        ("(5, 10]|(10, inf]|(-inf, 5]", "ordered", ["(-inf, 5]", "(5, 10]", "(10, inf]"]),
        ("1-5|3-9|10-12", "nominal", ["1-5", "3-9", "10-12"]),
        ("High|Low|Medium", "ordered", ["Low", "Medium", "High"]),
        ("agree|strongly_agree|disagree", "ordered", ["disagree", "agree", "strongly_agree"]),
        ("s|m|l", "nominal", ["l", "m", "s"]),
        ("₹500+|₹20-₹500|<₹20", "ordered", ["<₹20", "₹20-₹500", "₹500+"]),
        ("(2)|(1)|(3)", "nominal", ["(1)", "(2)", "(3)"]),
        ("(1)|(2)|(3)|(4)|other", "nominal", ["(1)", "(2)", "(3)", "(4)", "other"]),
        ("CAD-2|CAD-1", "nominal", ["CAD-1", "CAD-2"]),
        ("AUD2|AUD1", "nominal", ["AUD1", "AUD2"]),
        ("12(3)|(5) 123", "nominal", ["12(3)", "(5) 123"]),
        ("2-|1|2", "nominal", ["1", "2", "2-"]),
        ("$5|€7|$9", "nominal", ["$5", "$9", "€7"]),
        ("$1-$5|€6-€7|$8+", "nominal", ["$1-$5", "$8+", "€6-€7"]),
        ("5%|0.07|9%", "nominal", ["0.07", "5%", "9%"]),
        ("1|2|3|4|other", "nominal", ["1", "2", "3", "4", "other"]),
        ("2 years|6 months|1 yr", "ordered", ["6 months", "1 yr", "2 years"]),
        ("1-2 km|5-9 cm|20-30 mm", "ordered", ["20-30 mm", "5-9 cm", "1-2 km"]),
        ("0-5|10+ years|5-10", "ordered", ["0-5", "5-10", "10+ years"]),
        ("1 kg|2 km|3 days", "nominal", ["1 kg", "2 km", "3 days"]),
        ("15-19|14-Oct|0-4", "ordered", ["0-4", "14-Oct", "15-19"]),
        (
            "15-19|2024-10-14|0-4|2024-05-09",
            "ordered",
            ["0-4", "2024-05-09", "2024-10-14", "15-19"],
        ),
    ],
)
def test_levels_are_kept_as_written_and_in_their_own_order(column, cells, kind, expected):
    reading = column(cells)
    assert (kinds(reading)["a"], levels(reading, "a")) == (kind, expected)
    assert reading.frame["a"].cat.ordered == (kind == "ordered")
    assert not reading.notices


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("1,5|-2,25|NA", {}, [1.5, -2.25, np.nan]),
        ("1.234,5|2.000|7", {}, [1234.5, 2000, 7]),
        ("1,234.5|1e3|.5", {}, [1234.5, 1000, 0.5]),
        ("1,250|3,500", {"decimal": ","}, [1.25, 3.5]),
        ("1,250|3,500", {"decimal": "."}, [1250, 3500]),
        ("12%|0|7.5%", {}, [12, 0, 7.5]),
        ("1.5|null|NULL|.|\\N", {}, [1.5, np.nan, np.nan, np.nan, np.nan]),
        ("(1,200.50)|2.5", {}, [-1200.5, 2.5]),
        ("1.234,50-|2,5", {}, [-1234.5, 2.5]),
        ("-1.5|2.5|2.50", {}, [-1.5, 2.5, 2.5]),
        ("9007199254740993|5", {}, [9007199254740993, 5]),
        ("01|02", {"numeric": "a"}, [1, 2]),
        ("-999.0|2.5|-", {"na": [-999, "-"]}, [np.nan, 2.5, np.nan]),
    ],
)
def test_numbers_are_read_however_they_are_written(column, cells, options, expected):
    np.testing.assert_array_equal(column(cells, 1, **options).frame["a"].to_numpy(), expected)


def test_na_replaces_the_list(column):
    assert levels(column("?|none|x|", na="none"), "a") == ["?", "x"]


def test_whole_numbers_are_codes_when_few_with_an_override_either_way(column):
    few, many = "1|2|3", "|".join(map(str, range(0, 33, 3)))
    assert column(few, numeric="a").frame["a"].dtype == column(many).frame["a"].dtype == np.int64
    assert levels(column(many, nominal="a"), "a") == list(range(0, 33, 3))
    assert wc.Rule("a < 3 and a != 1").evaluate(column(few).frame).tolist()[:3] == [0, 1, 0]


def test_spellings_are_one_level_unless_case_may_mean_something(column):
    merged = column("Yes|yes| yes |no")
    assert merged.frame["a"].value_counts().to_dict() == {"yes": 12, "no": 4}
    assert "yes / Yes" in said(merged)
    assert levels(column("Yes|yes|no", keep_case=True), "a") == ["no", "Yes", "yes"]
    assert levels(column("M|m|M|F|f|F"), "a") == ["F", "M"]
    assert levels(column(">50K|>50K.|>50K|<=50K"), "a") == ["<=50K", ">50K"]
    assert len(levels(column(">50K|>50K.|<=50K", keep_case=True), "a")) == 3


def test_a_constant_column_is_named(column):
    assert re.search("Constant or empty in .*: `a`", said(column("same")))


def test_ids_are_left_out_but_quantities_that_never_repeat_are_not(tmp_path):
    frame = patients().assign(name=[f"p{n}" for n in range(40)], n=range(40, 0, -1))
    frame["patient_id"] = frame["income"] * 7
    for source in (tmp_path / "table.csv", frame):
        frame.to_csv(tmp_path / "table.csv", index=False)
        reading = read_with(source)
        assert_frame_equal(reading.frame, patients())
        assert "ids: `name`, `n`, `patient_id`" in said(reading)
    kept = read_with(frame, nominal="name", numeric="n", id="city", drop="age")
    assert {"name", "n", "city", "age"} & set(kept.frame) == {"name", "n"}


def test_a_given_order_may_hold_levels_that_do_not_occur(column):
    assert levels(column("b|c|a", ordered={"a": ["c", "x", "a", "b"]}), "a") == list("cxab")
    assert levels(column("1|3", ordered={"a": [3, 2, 1]}), "a") == [3, 2, 1]
    assert levels(column("high|low", ordered="a"), "a") == ["low", "high"]


@pytest.mark.parametrize(
    ("cells", "options", "says"),
    [
        ("1,250|3,500", {}, "line 2, column `a`: `1,250` may have .* --decimal"),
        ("1,5|2.5", {}, "`1,5` needs a decimal comma, while `2.5`"),
        ("1|two", {"numeric": "a"}, "line 3, column `a`: `two` is not a finite number"),
        ("x|y|z", {"boolean": "a"}, "needs two levels and has 3"),
        ("thin|thick", {"ordered": {"a": ["thin", "thikc"]}}, "Did you mean `thick`"),
        ("x|y|z", {"ordered": {"a": ["x", "y"]}}, "lacks z"),
        ("x|y", {"ordered": {"a": ["x", "y", "x"]}}, "a level twice"),
        ("x|y", {"target": "A"}, "--target names `A`.* Did you mean `a`"),
        ("x|y", {"drop": "zz"}, "--drop names `zz`.* Choose from: a, b"),
        ("x|y", {"nominal": "a", "id": "a"}, "as nominal and as id"),
        ("x|y", {"target": "a", "drop": "a"}, "cannot be left out"),
        ("x|y", {"drop": "a,b"}, "no columns left"),
    ],
)
def test_what_cannot_be_read_as_asked_is_refused(column, cells, options, says):
    with pytest.raises(wc.InputError, match=says):
        column(cells, **options)


@pytest.mark.parametrize(
    ("names", "target"),
    [
        ("a,Label", "Label"),
        ("y,class", "class"),
        ("a,y", "y"),
        ("x,y", None),
        ("class,label", None),
    ],
)
def test_a_target_is_taken_from_a_name_only_where_that_is_evident(column, names, target):
    assert column("u|v", names=names).target == target


def test_a_copy_of_the_target_is_named_under_any_labels():
    frame = patients().assign(code=lambda table: (table["class"] == "ill") * 1)
    assert said(read_with(frame)).startswith("`code` is a copy of the target `class`")


@pytest.mark.parametrize(
    ("frame", "target", "says"),
    [
        (patients().rename(columns={"class": "state"}), None, "--target. Likely: state, city"),
        (patients().query("`class` == 'ill'"), None, "only one class, `ill`"),
        (patients(), "weight", "`weight` is missing or infinite in 1 row"),
        (patients(), "city", "missing in 1 row, first in the DataFrame, row 3"),
        (pd.DataFrame({"a": 1, "y": [f"c{n}" for n in range(101)]}), None, "101 classes"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(frame, target, says):
    with pytest.raises(wc.InputError, match=says):
        learnable_column(read_with(frame, target=target))


def test_a_frames_dtypes_are_declarations():
    frame = pd.DataFrame(
        {
            "count": [1, 2, 3, 3] * 5,
            "zip": ["10115", "20095"] * 10,
            "flag": [True, False] * 10,
            "maybe": pd.array([True, None, False, True] * 5),
            "bit": [1, 1, 1, 0] * 5,
            "grade": pd.Categorical(["b", "a"] * 10, ["c", "b", "a"], ordered=True),
            "size": pd.Categorical(["low", "high"] * 10, ["medium", "low", "high"]),
            "share": np.float32([0.1, 0.2] * 10),
            "y": [0, 1, 2, 2] * 5,
        }
    )
    before, reading = frame.copy(), read_with(frame)
    assert "".join(kind[:3] + " " for kind in kinds(reading).values()) == (
        "num nom boo boo boo ord nom num ord "
    )
    assert_frame_equal(reading.frame[["flag", "grade", "size"]], frame[["flag", "grade", "size"]])
    assert reading.frame["share"][0] == 0.1
    assert learnable_column(reading) == ("y", False)
    assert read_with(frame, numeric="flag").frame["flag"].sum() == 10
    assert "only a few whole values: `count`" in said(reading)
    assert_frame_equal(frame, before)
    assert not frame.attrs


def test_the_frame_from_read_table_reads_the_same_again_even_when_filtered(tmp_path):
    patients().assign(bit=[0, 1] * 20, n=range(40)).to_csv(tmp_path / "t.csv", index=False)
    options = {"nominal": "smoker,size", "numeric": "grade,bit,n", "boolean": "class"}
    options |= {"target": "smoker", "ordered": {"city": ["Zürich", "Köln", "São Paulo"]}}
    table = wc.read_table(tmp_path / "t.csv", **options)
    for rows in (table, table[table["class"] == "ill"], table.head(2)):
        again = read_with(rows)
        assert_frame_equal(again.frame, rows.reset_index(drop=True))
        assert (again.target, kinds(again)) == (
            "smoker",
            kinds(read_with(tmp_path / "t.csv", **options)),
        )


def test_read_table_gives_its_notices_as_warnings():
    with pytest.warns(wc.Notice, match="Constant"):
        wc.read_table(patients().assign(same=1))


def test_read_table_keeps_a_frames_index():
    assert_frame_equal(wc.read_table(patients()[::-1]), patients()[::-1])


@pytest.mark.parametrize(
    "cells",
    [
        *("1|1.0|0", "0.0|-0.0|2.5", "1,000.5|1000.5|+7|7", "1.250e+03|2.000e+00"),
        *("$1.5|$1.50|$2", "5%|5.0%|7.5%", "5.123|4.30"),
    ],
)
def test_ordinary_numbers_raise_no_doubt(column, cells):
    assert not column(cells).notices


@pytest.mark.parametrize("separator", ["\t", ",", "|", " ", None])
@pytest.mark.parametrize("cells", [["3.744", "508", "2.282"], ["1.000", "2.000", "3.000"]])
def test_a_point_that_may_separate_thousands_is_refused_in_any_source(tmp_path, separator, cells):
    frame, path = pd.DataFrame({"x": cells * 4, "k": list("pq") * 6}), tmp_path / "table"
    if separator:
        frame.to_csv(path, index=False, sep=separator)
    else:
        frame.to_excel(path := tmp_path / "book.xlsx", index=False)
    with pytest.raises(wc.InputError, match=f"`{cells[0]}` .* --decimal"):
        read_with(path)
    assert read_with(path, decimal=".").frame["x"][:3].tolist() == list(map(float, cells))
    settled = read_with(path, decimal=",")
    assert settled.frame["x"][:3].tolist() == [int(cell.replace(".", "")) for cell in cells]
    assert not settled.notices


def test_a_workbooks_fractions_are_not_taken_for_thousands(tmp_path):
    frame = pd.DataFrame({"x": [3.744, 508, 2.282] * 4, "k": list("pq") * 6})
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    assert not read_with(tmp_path / "book.xlsx").notices


@pytest.mark.parametrize("numeric", [None, "a"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("($5,944.90)|$2,213.74|$ (7.00)|$ -", [-5944.9, 2213.74, -7, 0]),
        ("₹52936|₹35716|₹1,23,456", [52936, 35716, 123456]),
        ("R$ 1.234,50|-R$ 7,00", [1234.5, -7]),
        ("1 200,50 zł|(3,00 zł)", [1200.5, -3]),
        ("CHF 1'200.50|CHF -3", [1200.5, -3]),
        ("Rs 500|Rs 75", [500, 75]),
        ("5000₫|12.5₫", [5000, 12.5]),
    ],
)
def test_money_is_a_number_in_any_currency(column, cells, expected, numeric):
    reading = column(cells, 1, numeric=numeric)
    assert (reading.frame["a"].tolist(), reading.notices) == (expected, ())


def test_numeric_drops_any_word_that_all_the_numbers_share(column):
    assert column("XOF 500|XOF 12.5|0", 1, numeric="a").frame["a"].tolist() == [500, 12.5, 0]
    assert column("71,5 kg|80kg", 1, numeric="a").frame["a"].tolist() == [71.5, 80]
    with pytest.raises(wc.InputError, match="`71 kg` is not a finite number"):
        column("71 kg|80 lb", numeric="a")


@pytest.mark.parametrize("word", ["NA", "N/A", "null", "NULL", "[NULL]", "#NULL!", "#N/A", "\\N"])
@pytest.mark.parametrize(
    ("others", "kind"),
    [("female|male", "nominal"), ("NO|YES", "boolean"), ("lo|mid|hi", "ordered")],
)
def test_what_programs_write_for_missing_is_missing_among_text(column, word, others, kind):
    reading = column(f"{others}|{word}")
    assert (levels(reading, "a"), kinds(reading)["a"]) == (others.split("|"), kind)
    assert reading.frame["a"].isna().sum() == 4
    for options in (
        {"na": "?"},
        {"keep_case": True},
        {"ordered": {"a": [*others.split("|"), word]}},
    ):
        assert (column(f"{others}|{word}", **options).frame["a"] == word).sum() == 4


def test_na_in_a_frame_is_a_level_since_a_frame_marks_its_own_gaps():
    frame = pd.DataFrame({"a": ["EU", "NA", None] * 3, "b": list("pqq") * 3})
    assert levels(read_with(frame), "a") == ["EU", "NA"]


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize(
    ("other", "settles"),
    [("0{}.2024", False), ("{}.30", False), ("{}.5", True), ("0.1{}", True), ("4.{}0", True)],
)
def test_another_column_settles_what_a_point_means_unless_it_may_hold_times_or_months(
    tmp_path, separator, other, settles
):
    rows = [("people", "other"), *((f"{n}.10{n}", other.format(n)) for n in range(1, 10))]
    content = "\n".join(map(separator.join, rows))
    if settles:
        assert read_saved(tmp_path, content).frame["people"][0] == 1.101
    else:
        with pytest.raises(wc.InputError, match=r"`1\.101` .* --decimal"):
            read_saved(tmp_path, content)


def test_na_does_not_make_labels_in_parentheses_numbers(column):
    assert levels(column("(1)|(2)|NA"), "a") == ["(1)", "(2)"]
