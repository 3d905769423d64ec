import bz2
import gzip
import lzma
import time
import unicodedata

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from reading_helpers import levels, patients, read_saved, read_with, said

import whycheck as wc
from whycheck.reading import grid, sources

FRAME = patients()
CLEAN = FRAME.to_csv(index=False)
HEADER, ROWS = CLEAN.split("\n", 1)
WORDS = FRAME[["size", "smoker", "class"]]


def saved(**how):
    return FRAME.to_csv(**{"index": False} | how)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


SILENT = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": saved(sep="\t").encode("utf-16"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "pipes": saved(sep="|"),
    "spaces": saved(sep=" ", na_rep="?"),
    "aligned": saved(sep=" ", na_rep="?").replace(" 1", "   1").replace("\n", " \n  "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "double quotes": saved(quoting=1),
    "spaces after quotes": saved(quoting=1).replace('",', '" ,').replace("\n", " \n"),
    "single quotes": saved(quoting=1, quotechar="'"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,,,,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "nan": saved(na_rep="nan"),
    "thousands": FRAME.assign(income=FRAME["income"].map("{:,}".format)).to_csv(index=False),
    "currency": FRAME.assign(income=FRAME["income"].map("${}".format)).to_csv(index=False),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    **{f"bzip2 -{level}": bz2.compress(CLEAN.encode(), level) for level in (1, 5, 9)},
    "bzip2 in two streams": bz2.compress(f"{HEADER}\n".encode(), 1) + bz2.compress(ROWS.encode()),
    "gzip in two members": gzip.compress(f"{HEADER}\n".encode()) + gzip.compress(ROWS.encode()),
    "xz in padded streams": b"".join(
        lzma.compress(part.encode()) + bytes(8) for part in (f"{HEADER}\n", ROWS)
    ),
}
NOTICED = {
    "cp1252": (CLEAN.encode("cp1252"), "read as Windows-1252, which gives words such as Zürich"),
    "title": ("Patients, 2024\n\n" + CLEAN, "line 1 of table.csv as a title: `Patients 2024`"),
    "padded title": ("Patients,,,,,,,\nBy,me,,,,,,\n" + CLEAN, "lines 1 to 2"),
    "title over spaces": ("All of our patients\n" + saved(sep=" ", na_rep="?"), "a title"),
    "excel's separator line": ("sep=;\n" + saved(sep=";"), "`sep=`"),
    "comments": ("# made by hand\n" * 70 + CLEAN, "lines 1 to 70"),
    "units": (f"{HEADER}\n,,,,kg,EUR,,\n{ROWS}", "line 2 of table.csv as units"),
    "one unit": (f"{HEADER}\n,,,,kg,,,\n{ROWS}", "line 2 of table.csv as units"),
    "totals": (CLEAN + "Total,,,,1,2,,\n", "line 42 of table.csv as totals"),
    "sums": (CLEAN + f"Alle,,,,,{FRAME['income'].sum()},,\n", "as totals"),
    "footnote": (CLEAN + "\nSource: the clinic's own records\n", "as a footnote"),
    "joined files": (CLEAN + HEADER, "header is repeated"),
    "saved index": (saved(index=True), "saved index"),
    "r's row names": (saved(index=True, index_label=False), "saved index"),
}


@pytest.mark.parametrize("form", SILENT)
def test_a_table_reads_the_same_however_it_was_saved(folder, form):
    reading = read_saved(folder, SILENT[form])
    assert_frame_equal(reading.frame, FRAME)
    assert (reading.target, reading.notices) == ("class", ())


@pytest.mark.parametrize("form", NOTICED)
def test_what_is_not_a_row_is_left_out_with_a_notice(folder, form):
    content, says = NOTICED[form]
    reading = read_saved(folder, content)
    assert_frame_equal(reading.frame, FRAME)
    assert says in said(reading)


def test_skip_leaves_out_those_lines_and_no_others(folder):
    reading = read_saved(folder, f'"Odd" title\n{CLEAN}Total,,,,1,2,,\n', skip=1)
    assert len(reading.frame) == len(FRAME) + 1


@pytest.mark.parametrize("frame", [FRAME, WORDS, FRAME[["weight", "income"]]])
@pytest.mark.parametrize("title", ["", "Our patients\n"])
def test_a_header_is_told_from_a_row(folder, frame, title):
    assert_frame_equal(read_saved(folder, title + frame.to_csv(index=False)).frame, frame)
    bare = read_saved(folder, title + frame.to_csv(index=False, header=False))
    assert_frame_equal(bare.frame, frame.set_axis(bare.frame.columns, axis=1))
    assert (bare.frame.columns[1], bare.target) == ("c2", None)
    assert "no header" in said(bare)


@pytest.mark.parametrize(
    "content",
    [
        "ann,oslo,x\nbob,rome,y\nbob,rome,y\n",
        "0,1,2\n5,6,7\n6,7,9\n",
        "name,2019,2020\na,1,2\nb,3,4\n",
    ],
)
def test_a_doubtful_first_line_is_refused_until_a_switch_settles_it(folder, content):
    with pytest.raises(wc.InputError, match="--header or --no-header"):
        read_saved(folder, content)
    for header in (True, False):
        assert len(read_saved(folder, content, header=header).frame) == 3 - header


@pytest.mark.parametrize(
    "content",
    [
        "age,sex\n31,f\n",
        "colour,class\nred,p\nblue,q\n",
        "0,1,2\n0.5,1.5,2\n1.5,0.5,1\n",
        "town,2019,2020\n" + "".join(f"t{n % 5}x,{7 * n},{9 * n}\n" for n in range(12)),
    ],
)
def test_an_evident_header_needs_no_switch_in_a_small_or_numbered_table(folder, content):
    assert ",".join(read_saved(folder, content).frame.columns) == content.partition("\n")[0]


def test_years_above_years_are_a_row(folder):
    content = "".join(f"{2001 + n},{2002 + n},{'pq'[n % 2]}\n" for n in range(12))
    assert len(read_saved(folder, content).frame) == 12


def test_a_second_line_that_could_be_the_header_is_refused_until_skip_settles_it(folder):
    content = "Us,them,all\n" + WORDS.to_csv(index=False)
    with pytest.raises(wc.InputError, match=r"add --skip 1.* add --skip 0"):
        read_saved(folder, content)
    assert_frame_equal(read_saved(folder, content, skip=1).frame, WORDS)
    assert len(read_saved(folder, content, skip=0).frame) == len(WORDS) + 1


def test_names_replace_a_header_or_stand_in_for_one(folder):
    for content in (CLEAN, ROWS):
        reading = read_saved(folder, content, names="a,b,c,d,e,f,g,label")
        assert_frame_equal(reading.frame, FRAME.set_axis([*"abcdefg", "label"], axis=1))
        assert (reading.target, reading.notices) == ("label", ())


@pytest.mark.parametrize(
    ("first", "row", "name"),
    [("# of visits", "1,2", "# of visits"), ("# kids", "1,x", "# kids"), ("# a", "1,2", "a")],
)
def test_a_number_sign_is_a_comment_mark_only_where_numpy_could_have_written_it(
    folder, first, row, name
):
    assert read_saved(folder, f"{first},b\n" + f"{row}\n" * 9).frame.columns[0] == name


def test_a_given_separator_and_charset_are_used(folder):
    content = "a~b\n" + "Łódź~1\nKraków~2\n" * 3
    reading = read_saved(folder, content.encode("cp1250"), separator="~", charset="cp1250")
    assert levels(reading, "a") == ["Kraków", "Łódź"]


@pytest.mark.parametrize("charset", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("signs", ["± ½", "— §", "ÄÖÜ “q”"])
def test_text_that_is_nothing_like_prose_is_decoded_all_the_same(folder, charset, signs):
    content = "a,b\n" + "".join(f"{sign},{sign}\n" for sign in signs.split() * 9)
    for options in ({}, {"charset": charset}):
        reading = read_saved(folder, content.encode(charset), header=True, **options)
        assert set(levels(reading, "a")) == set(signs.split())


def test_apostrophes_are_not_quotation_marks(folder):
    reading = read_saved(folder, "era,who\n" + "'80s,O'Neil\n'90s,'t Hart\n" * 3)
    assert levels(reading, "who") == ["'t Hart", "O'Neil"]


@pytest.mark.parametrize(
    ("content", "options", "says"),
    [
        ("\n\n", {}, "is empty"),
        (HEADER, {}, "a header but no rows"),
        ("a\n1\n2\n", {}, "only one column"),
        (CLEAN + "Köln,low\n", {}, "line 42 has 2 cells, but the header has 8"),
        (CLEAN + "Kö", {}, "line 42 has 1 cell"),
        (CLEAN.replace("smoker,", ""), {}, "line 2 has 8 cells, but the header has 7"),
        (ROWS.replace(",", ",,", 1), {}, "has 9. Most rows are like it"),
        (CLEAN.replace("smoker", "size"), {}, "2 columns named `size`"),
        (CLEAN.replace("smoker", ""), {}, "no name, at position 4"),
        (CLEAN + '"Köln,', {}, "line 42: a quotation mark"),
        (CLEAN + "\0", {}, "line 42 has a NUL"),
        (CLEAN.encode("utf-16-le"), {}, "--charset"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "damaged, cut short"),
        (b"\xd0\xcf\x11\xe0", {}, "Save it as CSV or .xlsx"),
        (CLEAN, {"names": "a,b"}, "--names gives 2, but table.csv has 8"),
        (CLEAN, {"skip": 10**30}, "empty after --skip"),
        (CLEAN, {"charset": "klingon"}, "not a known text encoding"),
        (CLEAN, {"separator": "::"}, "one character"),
        (CLEAN, {"sheet": "a"}, "--sheet does not apply"),
        (CLEAN, {"seperator": ";"}, "Did you mean `separator`"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_broken_file_or_option_is_refused_with_its_cause(folder, content, options, says):
    with pytest.raises(wc.InputError, match=says):
        read_saved(folder, content, **options)


def test_a_table_past_a_limit_is_refused_at_once(folder, monkeypatch):
    start = time.process_time()
    for content, noun in (("a,b\n" * (grid.MAX_ROWS + 9), "rows"), ("a," * 2001 + "a", "columns")):
        with pytest.raises(wc.InputError, match=f"limit of .* {noun}"):
            read_saved(folder, content)
    assert time.process_time() - start < 1
    monkeypatch.setattr(sources, "MAX_BYTES", 10_000)
    with pytest.raises(wc.InputError, match="once unpacked, is larger than the limit"):
        read_saved(folder, gzip.compress(CLEAN.encode() * 9))


TEXTS = st.text("abÄß ,;|\t'\"<=[#\n", min_size=1, max_size=6).map(lambda text: f"q{text}z")


@settings(max_examples=60)
@given(
    st.lists(st.lists(TEXTS, min_size=2, max_size=3, unique=True), min_size=2, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.booleans(),
)
def test_what_pandas_writes_comes_back_cell_for_cell(folder, columns, separator, charset, header):
    frame = pd.DataFrame({f"name{n}": (texts * 6)[:12] for n, texts in enumerate(columns)})
    content = frame.to_csv(index=False, header=header, sep=separator, quoting=1).encode(charset)
    found = read_saved(folder, content, keep_case=True).frame
    assert found.to_numpy().tolist() == frame.to_numpy().tolist()


@settings(max_examples=150)
@given(st.integers(0, 200), st.integers(0, 2000), st.text("\n\r,;\t \"'#?-1.e\\dc", max_size=12))
def test_any_damage_gives_a_table_or_our_own_error(folder, start, length, insert):
    try:
        reading = read_saved(folder, CLEAN[:start] + insert + CLEAN[start + length : 500])
    except wc.InputError:
        return
    assert_frame_equal(read_with(reading.frame).frame, reading.frame)


@pytest.mark.parametrize(("saved", "named"), [("utf-16-le", "utf-16"), ("utf-7", "utf-7")])
def test_a_named_encoding_is_any_that_python_has(tmp_path, saved, named):
    (path := tmp_path / "t.csv").write_bytes("drink,y\ncafé,1\nthé,0\n".encode(saved))
    assert wc.read_table(path, charset=named)["drink"].tolist() == ["café", "thé"]


@pytest.mark.parametrize(
    ("charset", "city", "garbled"),
    [
        ("cp1251", "Москва", "Ìîñêâà"),
        ("gbk", "上海", "ÉÏº£"),
        ("iso-8859-2", "Łódź", "£ód¼"),
        ("cp1253", "Αθήνα", "ÁèÞíá"),
    ],
)
def test_text_that_windows_1252_would_garble_is_refused(folder, charset, city, garbled):
    content = ("k,city\n" + f"a,{city}\nb,x\n" * 5).encode(charset)
    with pytest.raises(wc.InputError, match=f"{garbled}.* --charset"):
        read_saved(folder, content)
    named = read_saved(folder, content, charset=charset)
    assert (set(levels(named, "city")), named.notices) == ({city, "x"}, ())


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_stray_byte_is_named_by_its_line(folder, line_end):
    content = ("city,k\n" + "Köln,a\nBonn,b\n" * 5).encode() + "Zürich,b\n".encode("cp1252")
    content = content.replace(b"\n", line_end)
    with pytest.raises(wc.InputError, match=r"line 12 is not valid UTF-8.*KÃ¶ln"):
        read_saved(folder, content)
    # Windows-1252 lacks one of the bytes of this name.
    with pytest.raises(wc.InputError, match="line 12 is not valid UTF-8"):
        read_saved(folder, content.replace(b"Bonn", "Минск".encode()))


@pytest.mark.parametrize(
    ("more", "says"),
    [
        (",Response,Response\n", "line 2"),
        ("------------,-------,---\n", "line 2"),
        (
            'Response ID,Do you smoke?,Your age?\n"{""id"":""_r""}","{""id"":""a""}",{}\n',
            "lines 2 to 3",
        ),
    ],
    ids=["SurveyMonkey", "sqlcmd", "Qualtrics"],
)
def test_the_further_header_lines_of_a_survey_are_not_rows(folder, more, says):
    ages = ["18-29", "30-44", "45-60"]
    rows = "".join(f"{3000 + 7 * n},{['Yes', 'No'][n % 2]},{ages[n % 3]}\n" for n in range(60))
    content = f"RespondentID,Smokes?,Age\n{more}{rows}"
    reading = read_saved(folder, content)
    assert (len(reading.frame), levels(reading, "Age")) == (60, ages)
    assert f"{says} of table.csv as units or a second header" in said(reading)
    assert len(read_saved(folder, content, skip=0).frame) == 60 + more.count("\n")


@pytest.mark.parametrize(
    ("second", "rows"),
    [(",Response,Pipe,Vape,Response", 60), (",Response,Pipe,Vape,", 60), (",Why?,Pipe,,a", 61)],
)
def test_a_surveys_checkboxes_do_not_make_its_second_header_a_row(folder, second, rows):
    answers = [
        f"{3000 + 7 * n},{'yn'[n % 2]},{['', 'Pipe'][n % 3 > 0]},{['', 'Vape'][n % 4 > 0]},"
        + "abc"[n % 3]
        for n in range(60)
    ]
    reading = read_saved(folder, "\n".join(["Who,Smokes?,Pipe?,Vape?,Town", second, *answers]))
    assert (len(reading.frame), "a second header" in said(reading)) == (rows, rows == 60)


@pytest.mark.parametrize(
    ("first", "others"),
    [("<LOD,<LOD,1", "{0}.5,{0}.25,{1}"), ("Why me?,odd,x", "Note {2},usual,{1}")],
)
def test_a_first_row_with_a_ticked_box_is_a_row_outside_a_survey(folder, first, others):
    rows = [others.format(n, first[-1] * (n % 2), chr(0x430 + n)) for n in range(30)]
    assert len(read_saved(folder, "\n".join(["a,b,ticked", first, *rows]), na="<LOD").frame) == 31


@pytest.mark.parametrize("first", ["rare,no,odd", "NA,NA,NA", ",,odd", "?,rare,odd", "new,new,odd"])
def test_an_unusual_first_row_is_still_a_row(folder, first):
    header, rows = WORDS.to_csv(index=False).split("\n", 1)
    assert len(read_saved(folder, f"{header}\n{first}\n{rows}").frame) == len(WORDS) + 1


def test_a_first_row_of_rare_levels_is_never_left_out(folder):
    content = WORDS.to_csv(index=False).replace("\n", "\nPrefer not to say,Not sure,Gave up\n", 1)
    with pytest.raises(wc.InputError, match="--skip 0"):
        read_saved(folder, content)
    assert len(read_saved(folder, content, skip=0).frame) == len(WORDS) + 1


def test_questions_above_import_ids_need_no_question_mark(folder):
    header, rows = WORDS.to_csv(index=False).split("\n", 1)
    ids = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(3))
    content = f"{header}\nYour size,Your habit,Your health\n{ids}\n{rows}"
    assert len(read_saved(folder, content).frame) == len(WORDS)
