"""A column with two readings is refused, and each option that the message names gives one."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading_helpers import read_column, read_saved

import whycheck as wc
from whycheck.reading.options import ReadOptions

NOMINAL, NUMERIC = {"nominal": "a"}, {"numeric": "a"}
AS_WRITTEN = object()
DOZEN = range(11, 23)


def dozen(form, *more):
    return "|".join([*(form.format(n) for n in DOZEN), *more])


CASES = [
    ("250.1|401.9|250.10", NOMINAL, AS_WRITTEN),
    ("250.1|401.9|250.10", NUMERIC, [250.1, 401.9, 250.1]),
    ("428|401|428.0", NOMINAL, AS_WRITTEN),
    ("1,1|1,10|2,5", NOMINAL, AS_WRITTEN),
    (
        "12345678901234567|12345678901234569|5|",
        NOMINAL,
        [12345678901234567, 12345678901234569, 5, None],
    ),
    (dozen("${}", "€7"), NOMINAL, AS_WRITTEN),
    (dozen("{}%", "0.07"), NOMINAL, AS_WRITTEN),
    (dozen("{} kg", "80 lb"), NOMINAL, AS_WRITTEN),
    (dozen("{}.5", "<5", "<7", "<9", ">20"), NOMINAL, AS_WRITTEN),
    (dozen("{} lb"), NUMERIC, list(DOZEN)),
    ("1.250|950|3.500", {"decimal": ","}, [1250, 950, 3500]),
    ("1.250|950|3.500", {"decimal": "."}, [1.25, 950, 3.5]),
    ("(1)|2|3", NUMERIC, [-1, 2, 3]),
    ("(1.5)|-2.5|3.5", NOMINAL, AS_WRITTEN),
    ("1.5|2.5|3.5|-", {"na": "-"}, [1.5, 2.5, 3.5, None]),
    (dozen("{}", "V45"), NOMINAL, AS_WRITTEN),
    ("0|1|" * 6 + "l", {"na": "l"}, [0, 1] * 6 + [None]),
    ("EU|NA|AS", NOMINAL, AS_WRITTEN),
    ("EU|NA|AS", {"na": "NA"}, ["EU", None, "AS"]),
    ("yes|no|N/A|", NOMINAL, ["yes", "no", "N/A", None]),
    ("a|A|b", {"keep_case": True}, AS_WRITTEN),
    ("a|A|A|b", {"keep_case": False}, ["A", "A", "A", "b"]),
    ("Aa|" * 20 + "aa", {"keep_case": True}, AS_WRITTEN),
    ("15-19|45579|0-4", NOMINAL, AS_WRITTEN),
    ("15-19|14. Okt|0-4", {"ordered": {"a": ["0-4", "14. Okt", "15-19"]}}, AS_WRITTEN),
]


@pytest.mark.parametrize(("cells", "options", "expected"), CASES)
def test_the_option_that_is_named_settles_it(cli, tmp_path, cells, options, expected):
    flags = ReadOptions.of(options).flags()
    with pytest.raises(wc.InputError, match=flags[0].partition("=")[0]):
        read_column(tmp_path, cells)
    expected = cells.split("|") if expected is AS_WRITTEN else expected
    column = read_column(tmp_path, cells, **options).frame["a"]
    assert [None if pd.isna(cell) else cell for cell in column.astype(object)] == expected * 4

    assert cli("inspect", "table.csv", "--header").status == 2
    shown = json.loads(cli("inspect", "table.csv", "--header", "--json", *flags).out)["columns"][0]
    known = set(expected) - {None}
    if shown["kind"] == "numeric":
        assert (shown["min"], shown["max"]) == (min(known), max(known))
    else:
        assert set(shown["levels"]) == known


@pytest.mark.parametrize("cells", ["$5|€7", "$5|7", "5%|0.07", "71 kg|80 lb"])
def test_numbers_in_different_units_are_never_one_quantity(tmp_path, cells):
    with pytest.raises(wc.InputError):
        read_column(tmp_path, cells, numeric="a")
    rows = "".join(f"'{cell}',p\n" for cell in cells.split("|"))
    with pytest.raises(wc.InputError):
        read_saved(tmp_path, f"@relation r\n@attribute a real\n@attribute y {{p}}\n@data\n{rows}")


@pytest.mark.parametrize("form", ["{} kg", "${}"])
def test_quantities_that_never_repeat_are_not_lost_as_ids(tmp_path, form):
    cells = "|".join([*(form.format(n + 0.5) for n in range(40)), "€7" if "$" in form else "7 kg"])
    with pytest.raises(wc.InputError):
        read_column(tmp_path, cells, 1)


CODES = st.builds("{}{}".format, st.integers(1, 3), st.sampled_from(["", ".0", ".1", ".10", ".2"]))


@given(st.lists(CODES, min_size=2, max_size=5, unique=True))
def test_codes_are_never_merged_unasked(tmp_path_factory, codes):
    if len(set(map(float, codes))) == len(codes):
        reading = read_column(tmp_path_factory.getbasetemp(), "|".join(codes))
    else:
        with pytest.raises(wc.InputError):
            read_column(tmp_path_factory.getbasetemp(), "|".join(codes))
        reading = read_column(tmp_path_factory.getbasetemp(), "|".join(codes), nominal="a")
    assert reading.frame["a"].nunique() == len(codes)
