import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading_helpers import read_with

import whycheck as wc
from whycheck.reading import sources
from whycheck.reading.gold import load_gold
from whycheck.reading.options import ReadOptions
from whycheck.tables.encoding import signed_encoding

CLEAN = """\
f1,größe,f3,y,explanation
1,0.25,0,1,['f1']
0,0.5,1,0,"['f1', 'größe']"
1,0.75,1,1,['f3']
0,0.125,0,0,[]
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "gold.csv"

    def read(content, groups=None):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_gold(path, ReadOptions(), groups or {})[1]

    return read


def assert_is_clean(gold):
    assert gold.table.names == ["f1", "größe", "f3"]
    np.testing.assert_array_equal(gold.table.to_frame(), FRAME.iloc[:, :3])
    assert gold.labels.tolist() == [1, 0, 1, 0]
    assert gold.relevant.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0]]


def as_bytes(write):
    buffer = io.BytesIO()
    write(buffer, index=False)
    return buffer.getvalue()


SAVED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "xlsx": as_bytes(FRAME.to_excel),
    "parquet": as_bytes(FRAME.to_parquet),
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "title and blank rows": "Rows, y and explanation\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "excel's separator line": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "saved index": FRAME.to_csv(),
    "index saved twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "r's row names": FRAME.to_csv(index_label=False, sep=" "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("1,0.75", CLEAN.splitlines()[0] + "\n1,0.75"),
    "label first": FRAME[["y", "explanation", "f1", "größe", "f3"]].to_csv(index=False),
    "capitals": CLEAN.replace("y,explanation", "Y,Explanation").replace("'f1'", "'F1'"),
    "truth words": FRAME.astype({"f1": bool, "y": bool}).to_csv(index=False),
    "r's vectors": FRAME.assign(
        explanation=["f1", 'c("f1", "größe")', '"f3"', "character(0)"]
    ).to_csv(index=False),
    "numpy's strings": CLEAN.replace("'f1'", "np.str_('f1')"),
    "header as a comment": "# " + CLEAN,
    "floats": FRAME.astype({"f1": float, "y": float}).to_csv(index=False),
    "typed lists": FRAME.assign(explanation=["f1", "f1; größe", "(f3)", "[]"]).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, form):
    assert_is_clean(read(SAVED[form]))


@pytest.mark.parametrize("name", ["# of visits", "# visits"])
def test_a_number_sign_in_a_name_is_not_a_comment_mark(read, name):
    gold = read(CLEAN.replace("f1", name))
    assert gold.table.names[0] == name
    assert gold.relevant[:, 0].tolist() == [1, 1, 0, 0]


def test_a_given_decimal_mark_settles_thousands(tmp_path):
    (tmp_path / "gold.csv").write_text("a;b;y;explanation\n1;1,250;1;[]")
    for mark, value in ((".", 1250), (",", 1.25)):
        _, gold = load_gold(tmp_path / "gold.csv", ReadOptions.of({"decimal": mark}), {})
        assert gold.table.to_frame()["b"].tolist() == [value]


def test_shuffled_attributions_in_parquet_are_not_scored_in_order(cli, tmp_path):
    (tmp_path / "gold.csv").write_text(CLEAN, encoding="utf-8")
    FRAME.iloc[:, :3].to_parquet(tmp_path / "found.parquet")
    assert cli("score", "gold.csv", "found.parquet").status == 0
    FRAME.iloc[::-1, :3].to_parquet(tmp_path / "found.parquet")
    assert "not in counting order" in cli("score", "gold.csv", "found.parquet").err


def test_a_frame_with_real_lists_reads_like_the_file():
    frame = FRAME.assign(explanation=[["f1"], ["f1", "größe"], np.array(["f3"]), []])
    assert_is_clean(load_gold(frame, ReadOptions(), {})[1])


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "a header but no rows"),
        (CLEAN.split("\n", 1)[1], "no header with the columns `y` and `explanation`"),
        (CLEAN.replace(",y,", ",label,"), "no `y` column"),
        (CLEAN.replace("explanation", "why"), "no `explanation` column"),
        (CLEAN.replace("f3,", "f1,"), "2 columns named `f1`"),
        (CLEAN.replace("1,0.75,", "1,"), "line 4 has 4 cells, but the header has 5"),
        (CLEAN.replace('"', ""), "line 3 has 6 cells"),
        (CLEAN[: CLEAN.index("größe']")], "line 3: a quotation mark"),
        (CLEAN[:-2], "line 5: the explanation `.` lacks a bracket"),
        (CLEAN.replace("0.75", '"0,75"'), "needs a decimal comma, while `0.25` needs"),
        ("a;b;y;explanation\n1;1,250;1;[]", "decimal mark or a thousands separator"),
        (CLEAN.replace("1,['f3']", ",['f3']"), "line 4: the label `y` is empty"),
        (CLEAN.replace("1,['f3']", "NA,['f3']"), "line 4: the label `y` is `NA`"),
        (CLEAN.replace("['f3']", "['f33']"), "line 4: .* `f33`.* Did you mean `f3`"),
        (CLEAN.replace("['f3']", ""), "line 4: the explanation is empty"),
        (b"PK\x03\x04", "spreadsheet or zip archive"),
        (bytes(range(256)), "not text"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, says):
    with pytest.raises(wc.InputError, match=says):
        read(content)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 50)
    with pytest.raises(wc.InputError, match="larger than the limit"):
        read(CLEAN)


@given(st.integers(0, len(CLEAN)), st.integers(0, 40), st.text("\n,;\"'[]\\ y1.\0", max_size=4))
def test_any_damage_gives_a_table_or_our_own_error(read, start, length, insert):
    try:
        gold = read(CLEAN[:start] + insert + CLEAN[start + length :])
    except wc.InputError:
        return
    assert gold.relevant.shape == gold.table.codes.shape


def test_a_group_is_relevant_if_any_of_its_columns_is(read):
    gold = read(CLEAN, {"both": ["f3", "f1"]})
    assert gold.table.names == ["both", "größe"]
    assert gold.relevant.tolist() == [[1, 0], [1, 1], [1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("groups", "says"),
    [
        ({"g": ["f1", "f33"]}, "Did you mean `f3`"),
        ({"g": ["f1", "y"]}, "`y`, which is not a feature column"),
        ({"g": ["f1"], "h": ["f1"]}, "in group `g` and again in group `h`"),
        ({"f3": ["f1"]}, "name of a column outside it"),
    ],
)
def test_a_faulty_group_is_refused(read, groups, says):
    with pytest.raises(wc.InputError, match=says):
        read(CLEAN, groups)


def test_an_ungrouped_one_hot_block_gets_a_notice(read):
    content = "n,a,b,c,y,explanation\n1,1,0,0,1,[a]\n1,0,1,0,0,[b]\n0,0,0,1,0,[c]\n"
    [notice] = read(content).notices
    assert notice.endswith("--group NAME=a,b,c")
    assert not read(content, {"g": ["a", "b", "c"]}).notices


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (1, 2), (0.25, 0.5)])
def test_any_two_values_are_a_flag(read, low, high):
    table = read(FRAME.assign(f1=np.where(FRAME["f1"], high, low)).to_csv(index=False)).table
    assert not table.attributes[0].numeric
    assert signed_encoding(table, table.codes).transform(table.codes)[:, 0].tolist() == [
        1,
        -1,
        1,
        -1,
    ]


def test_typed_lists_may_hold_names_with_spaces(read):
    gold = read('petal length,b,c,y,explanation\n1,0,1,1,"petal length, b"\n0,1,0,0,b c\n')
    assert gold.relevant.tolist() == [[1, 1, 0], [0, 1, 1]]


def test_flags_become_signs_and_wide_numbers_are_scaled_on_training_rows_only(read):
    table = read("on,share,age,y,explanation\n1,.2,20,1,[]\n0,.4,60,0,[]\n1,.9,80,1,[]\n").table
    inputs = signed_encoding(table, table.codes[:2]).transform(table.codes)
    np.testing.assert_allclose(inputs, [[1, 0.2, 0], [-1, 0.4, 1], [1, 0.9, 1.5]])


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (CLEAN.replace("0.75", ""), "missing cells among the numbers of größe"),
        (FRAME.assign(y=["Ill", "well", "ill", "well"]).to_csv(), "labels Ill, well, ill are read"),
        (CLEAN.encode("cp1252"), "--charset"),
    ],
)
def test_a_doubtful_cell_gets_a_notice(read, content, says):
    [notice] = read(content).notices
    assert says in notice


@pytest.mark.parametrize("cell", ["big", "1e999"])
def test_a_stray_word_in_a_feature_is_refused_unless_only_names_are_needed(tmp_path, cell):
    (path := tmp_path / "gold.csv").write_text(CLEAN.replace("0.75", cell), encoding="utf-8")
    with pytest.raises(wc.InputError, match=f"line 4, column `größe`: `{cell}`"):
        load_gold(path, ReadOptions(), {})
    assert "größe" in load_gold(path, ReadOptions(), {}, may_be_text=True)[1].table.columns


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        ("0.5;big", "line 2, column `größe`: `big` is not a finite number"),
        ("0.5;", "column `größe`: an empty cell"),
        ("0.5;1,5", "has a comma, while `0.5` has a point"),
        ("1;1,250", "decimal comma or a thousands separator"),
    ],
)
def test_attributions_must_be_plain_numbers(cli, tmp_path, cells, says):
    (tmp_path / "gold.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "found.csv").write_text("f1;größe;f3\n" + f"{cells};0\n" * 4, encoding="utf-8")
    assert says in " ".join(cli("score", "gold.csv", "found.csv").err.split())


@pytest.mark.parametrize(
    ("cells", "numeric", "names"),
    [
        ([1, 2, 3, 4] * 6, False, ["1", "2", "3", "4"]),
        ([0, 1] * 12, False, ["0", "1"]),
        (["no", "yes"] * 12, False, ["no", "yes"]),
        ([0.5, 1.5, 2, None] * 6, True, ["0.5", "1.5", "2", "(missing)"]),
        (range(24), True, [str(n) for n in range(24)]),
    ],
)
def test_a_feature_is_read_one_way_whatever_stands_beside_it(read, cells, numeric, names):
    frame = pd.DataFrame({"a": cells, "b": [0, 0, 1] * 8, "y": [0, 1] * 12, "explanation": "['a']"})
    alone, beside_text = (
        read(each.to_csv(index=False)).table.attributes[0]
        for each in (frame, frame.assign(city=["Bonn", "Köln", "Ulm"] * 8))
    )
    pd.testing.assert_frame_equal(alone.levels, beside_text.levels)
    assert (alone.numeric, beside_text.numeric, alone.level_names()) == (numeric, numeric, names)


def test_a_relevant_feature_cannot_be_dropped():
    with pytest.raises(wc.InputError, match="name `f3`, so it cannot be left out"):
        load_gold(FRAME, ReadOptions.of({"drop": "f3"}), {})


@pytest.mark.parametrize(
    "levels",
    [
        ["+", "-", "-10 to 0"],
        ["=1+1", "'=1+1", "@home"],
        ["'a'", "b'", "'c"],
        ["2", "3", "5more"],
        ["a", "b\r=1+1", "c"],
        ["a", '5" , wide', '5", wide'],
    ],
)
def test_what_generate_writes_reads_back_the_same_and_holds_no_formula(cli, tmp_path, levels):
    frame = pd.DataFrame({"sign": levels * 8, "n": [-1.5, 2.5, None, 4] * 6})
    frame.to_csv(tmp_path / "table.csv", index=False, quoting=1)
    rule = ["--rule", f'sign == "{levels[0]}"']
    assert cli("generate", "--data", "table.csv", *rule, "--out", "once.csv").status == 0
    assert cli("generate", "--data", "once.csv", *rule, "--out", "twice.csv").status == 0
    assert (tmp_path / "once.csv").read_bytes() == (tmp_path / "twice.csv").read_bytes()
    assert not pd.read_csv("once.csv")["sign"].str.startswith(tuple("=+-@")).any()
    _, gold = load_gold("once.csv", ReadOptions(), {})
    pd.testing.assert_frame_equal(gold.table.to_frame().astype({"sign": str}), frame)
    assert read_with("once.csv").frame["sign"].tolist() == levels * 8


@pytest.mark.parametrize(
    ("name", "cells"),
    [("age", range(20, 44)), ("user_id", range(0, 888, 37)), ("c", [f"{n:03}" for n in range(24)])],
)
def test_numbers_in_a_gold_file_are_never_guessed_to_be_ids(read, name, cells):
    frame = pd.DataFrame({"a": [0, 1] * 12, "b": [0, 0, 1] * 8, name: cells})
    frame = frame.assign(who=[f"p{n}" for n in range(24)], y=frame["a"], explanation="['a']")
    assert list(read(frame.to_csv(index=False)).table.columns) == ["a", "b", name]
    assert list(load_gold(frame, ReadOptions(), {})[1].table.columns) == ["a", "b", name]
    assert list(load_gold(frame, ReadOptions.of({"id": name}), {})[1].table.columns) == ["a", "b"]


@pytest.mark.parametrize(
    "cells", [["true", "false"], ["TRUE", "FALSE", ""], [0, 1], [0, 1, ""], range(100, 124)]
)
def test_generating_from_a_generated_file_changes_no_spelling(cli, tmp_path, cells):
    frame = pd.DataFrame(
        {"v": ([*cells] * 12)[:24], "g": list("aabbbccc") * 3, "h": list("pq") * 12}
    )
    frame.to_csv(tmp_path / "0.csv", index=False)
    for n, more in enumerate([["--numeric", "v"] if len(cells) > 3 else [], []]):
        rule = ["--rule", 'g == "a" and h == "p"', *more]
        assert cli("generate", "--data", f"{n}.csv", *rule, "--out", f"{n + 1}.csv").status == 0
    assert (tmp_path / "1.csv").read_text() == (tmp_path / "2.csv").read_text()


@pytest.mark.parametrize("level", ["' x'", "'?'", "'nan'"])
def test_generate_refuses_a_level_that_would_not_be_read_back(cli, tmp_path, level):
    rows = "".join(f"{v},{g},p\n" for v in (level, "x", "z") for g in "abc")
    header = f"@attribute v {{{level},x,z}}\n@attribute g {{a,b,c}}\n@attribute c {{p,q}}\n@data\n"
    (tmp_path / "t.arff").write_text(header + rows)
    done = cli("generate", "--data", "t.arff", "--rule", 'g == "a"', "--out", "1.csv")
    assert f"`v` has the level {level}" in " ".join(done.err.split())
    assert not (tmp_path / "1.csv").exists()
