import csv
import io
import re
import warnings
from decimal import Decimal
from functools import partial

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report_helpers import HOSTILE, Reading

import whycheck as wc
from whycheck.explainers.registry import METHODS
from whycheck.report.document import Number, Sheet
from whycheck.report.drawing import Look, assign_looks
from whycheck.report.export import as_csv, as_latex, as_markdown
from whycheck.report.figures import FIGURE_FORMATS, figure_bytes
from whycheck.report.plots import Mark, bar_plot

NAMES = [*HOSTILE, "a|b", "*c* `d` &amp;", "\\input{e}--~"]
SHEET = Sheet(
    "<b>", "50%", ["=name", "score"], [[[name, Number(-1234.5, ",.1f", 0.5)] for name in NAMES]]
)


def bars(*names):
    return partial(bar_plot, [Mark(name, Look("k", "o"), 1) for name in names], "size")


def test_csv_keeps_names_from_running_and_numbers_as_numbers():
    header, *rows = csv.reader(io.StringIO(as_csv(SHEET).decode()))
    assert header == ["'=name", "score", "score ±"]
    assert rows == [["'" * name.startswith("=") + name, "-1234.5", "0.5"] for name in NAMES]


def test_markdown_renders_names_as_they_are_written():
    read = Reading(MarkdownIt("commonmark").enable("table").render(as_markdown(SHEET).decode()))
    assert [row[0] for row in read.rows[1:]] == NAMES
    assert not read.tags & {"script", "b", "em", "code"}


def test_latex_escapes_every_special_character():
    lines = as_latex(SHEET, "tab:b").decode().splitlines()
    assert r"\caption{\textless{}b\textgreater{}. 50\%}" in lines
    assert [line.partition(" & ")[0] for line in lines if "234" in line] == [
        r"\textless{}script\textgreater{}",
        "=1+1",
        r"\$x\textasciicircum{}\$",
        r"a\_b\%",
        "{[}red{]}",
        r"a\textbar{}b",
        r"{*}c{*} \textasciigrave{}d\textasciigrave{} \&amp;",
        r"\textbackslash{}input\{e\}-{-}\textasciitilde{}",
    ]


@pytest.mark.parametrize("suffix", FIGURE_FORMATS)
def test_a_figure_is_the_same_each_time_whatever_the_users_style(suffix):
    first = figure_bytes(bars(*NAMES), suffix)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert figure_bytes(bars(*NAMES), suffix) == first


def test_a_character_that_no_font_has_is_named():
    with pytest.warns(wc.Notice, match="No installed font has \U0010fffd"):
        figure_bytes(bars("\U0010fffd"), "png")
    with warnings.catch_warnings(action="error"):
        figure_bytes(bars("\U0010fffd", "血圧"), "svg")


def test_no_two_methods_of_a_run_look_alike_and_a_curve_is_one_method():
    others = [f"shapiq.method{n}" for n in range(40)]
    curves = {"lime": ["lime(samples=5)", "lime(samples=9)"]}
    looks = assign_looks([*METHODS.keys() - {"lime"}, *others, *curves["lime"]], curves)
    assert len({look[:2] for look in looks.values()}) == len(METHODS) + len(others)
    assert looks["lime(samples=5)"] == looks["lime(samples=9)"]
    assert looks["kernel_shap"] == assign_looks(["kernel_shap"])["kernel_shap"]
    assert len({look.color for look in assign_looks(others[:7]).values()}) == 7


@given(st.floats(0, 1), st.floats(0, 2))
def test_no_margin_runs_past_the_range_of_a_percent(share, reach):
    cell = Number.percent(share, reach)
    mean, sign, margin = re.fullmatch(r"(\S+) (.)(\S+)", str(cell)).groups()
    low = Decimal(0) if sign == "+" else Decimal(mean) - Decimal(margin)
    high = Decimal(100) if sign == "-" else Decimal(mean) + Decimal(margin)
    assert 0 <= low <= max(0, 100 * (share - reach)) + 0.15
    assert 100 >= high >= min(100, 100 * (share + reach)) - 0.15
    [row] = csv.DictReader(io.StringIO(as_csv(Sheet("", "", ["x"], [[[cell]]], 0)).decode()))
    assert (Decimal(row["x low"]), Decimal(row["x high"])) == (low, high)


def test_a_csv_column_of_numbers_holds_only_numbers():
    cells = [
        Number(61.04, ".1f", 5.6, aside="3 of 5"),
        Number(0.5, interval=(0.25, 0.75)),
        "skipped",
        None,
        Number(12_345, ",.0f"),
    ]
    sheet = Sheet("", "", ["name", "score", "outcome"], [[["a", cell, "right"] for cell in cells]])
    assert as_csv(sheet).decode().splitlines() == [
        "name,score,score ±,score low,score high,score note,outcome",
        "a,61.0,5.6,,,3 of 5,right",
        "a,0.5,,0.25,0.75,,right",
        "a,,,,,skipped,right",
        "a,,,,,,right",
        "a,12345.0,,,,,right",
    ]
