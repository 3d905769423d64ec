"""Writes a report, and its figures and tables as files in which users' text stays text."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TypeVar

import pandas as pd

from whycheck._errors import InputError, suggestion
from whycheck.report.document import Cell, Chart, Document, Number, Sheet
from whycheck.report.figures import FIGURE_FORMATS, figure_bytes
from whycheck.report.html import SIGNATURE, html_page
from whycheck.report.plots import heat_map
from whycheck.report.terminal import one_line
from whycheck.tables.export import csv_bytes, write_atomically

_Titled = TypeVar("_Titled", Sheet, Chart)
_OTHER_NAMES = {"markdown": "md", "latex": "tex"}
_TABLE_FORMATS = ("csv", "md", "tex")
_FORMATS = (*FIGURE_FORMATS, *_TABLE_FORMATS)
_TEX_ESCAPES = str.maketrans(
    {each: f"\\{each}" for each in "#$%&_{}"}
    # At the start of a row, these would be options of the line break before it.
    | {each: f"{{{each}}}" for each in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "-": "{-}",
        "±": r"$\pm$",
        "²": r"\textsuperscript{2}",
        "✓": r"$\surd$",
    }
)
_TEX_STANDINGS = {"best": r"\textbf", "tied": r"\underline"}
_TEX_KEY = " Bold: the best of those ranked. Underlined: not shown to be clearly behind it."
_LONGEST_LINE = 90


def write_report(
    page: Document, out: Path, export: str | Iterable[str], *, force: bool
) -> list[Path]:
    """Writes the report and its exports, and gives their paths, the report's first.

    `out` is an HTML file or a folder. A refusal writes nothing.
    """
    formats = export_formats(export)
    path = out if out.suffix.lower() in (".html", ".htm") else out / "report.html"
    if path != out and out.suffix[1:].lower() in _FORMATS and not out.is_dir():
        raise InputError(
            f"{out} is not an HTML file or a folder. For figures and tables, use "
            f"--export {out.suffix[1:].lower()}."
        )
    try:
        exports = {path.parent / name: content for name, content in _exports(page, formats)}
        if not force and path.exists() and not _is_a_report(path):
            raise InputError(
                f"{path} exists and is not a whycheck report. Add --force to replace it."
            )
        for other, content in exports.items():
            if not force and other.exists() and other.read_bytes() != content:
                raise InputError(f"{other} exists and differs. Add --force to replace it.")
        files = {path: html_page(page).encode()} | exports
        for other, content in files.items():
            other.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(other, content)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None
    return list(files)


def export_formats(export: str | Iterable[str]) -> list[str]:
    """The suffixes of the formats that are named."""
    given = export if isinstance(export, str) else ",".join(export)
    names = [_OTHER_NAMES.get(name, name) for name in given.lower().replace(",", " ").split()]
    for name in names:
        if name not in _FORMATS:
            raise InputError(f"cannot export `{name}`. {suggestion(name, _FORMATS)}")
    return list(dict.fromkeys(names))


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(200)


def _exports(page: Document, formats: Collection[str]) -> Iterator[tuple[str, bytes]]:
    # Abbreviated headers would mean nothing in a file that has no room for their key.
    sheets = [
        replace(s, header=[s.abbreviations.get(name, name) for name in s.header], abbreviations={})
        for section in page.sections
        for s in section.sheets
    ]
    charts = [chart for section in page.sections for chart in section.charts]
    charts += [Chart(sheet.title, partial(heat_map, sheet)) for sheet in sheets if sheet.full_shade]
    for suffix in formats:
        if suffix in _TABLE_FORMATS:
            for stem, sheet in _by_file_stem(sheets).items():
                yield f"tables/{stem}.{suffix}", _table_bytes(sheet, stem, suffix)
        else:
            for stem, chart in _by_file_stem(charts).items():
                yield f"figures/{stem}.{suffix}", figure_bytes(chart.draw, suffix)


def _table_bytes(sheet: Sheet, stem: str, suffix: str) -> bytes:
    if suffix == "tex":
        return as_latex(sheet, f"tab:{stem}")
    return as_csv(sheet) if suffix == "csv" else as_markdown(sheet)


def _by_file_stem(items: Iterable[_Titled]) -> dict[str, _Titled]:
    """Give them names that are safe on any file system, and all different."""
    named: dict[str, _Titled] = {}
    for item in items:
        title = item.title.lower().replace("'", "").replace("²", "2")
        stem = re.sub("[^a-z0-9]+", "-", title)[:80].strip("-")
        choices = chain([stem], (f"{stem}-{number}" for number in count(2)))
        named[next(name for name in choices if name not in named)] = item
    return named


def as_csv(sheet: Sheet) -> bytes:
    """The table as CSV. A column of numbers holds nothing else, so the rest goes beside it."""
    columns = []
    for position, name in enumerate(sheet.header):
        cells = [row[position] for row in sheet.rows]
        is_numeric = any(isinstance(cell, Number) for cell in cells)
        fields = [_fields(cell, is_numeric) for cell in cells]
        for suffix in ("", " ±", " low", " high", " note"):
            if not suffix or any(suffix in each for each in fields):
                values = [each.get(suffix) for each in fields]
                columns.append(pd.Series(values, name=name + suffix, dtype=object))
    return csv_bytes(pd.concat(columns, axis=1))


def _fields(cell: Cell, among_numbers: bool) -> dict[str, str | float]:
    """What a cell puts in each column, by the suffix of that column's name."""
    if not isinstance(cell, Number):
        return {" note" if among_numbers else "": str(cell)} if cell else {}
    low, high = cell.interval or (math.nan, math.nan)
    if cell.has_margin and cell.span:
        low, high = cell.ends()
    numbers = {"": cell.value, " ±": cell.margin, " low": low, " high": high}
    known = {
        name: round(each) if cell.spec.endswith(".0f") else cell.rounded(each)
        for name, each in numbers.items()
        if not math.isnan(each)
    }
    return {**known, " note": cell.aside} if cell.aside else dict(known)


def as_markdown(sheet: Sheet) -> bytes:
    def text(cell: Cell) -> str:
        return re.sub(r"([\\`*_\[\]<>|$~&#])", r"\\\1", one_line(cell))

    def line(row: Sequence[Cell]) -> str:
        return f"| {' | '.join(map(text, row))} |"

    sides = [":--" if n < sheet.text_columns else "--:" for n in range(len(sheet.header))]
    rows = map(line, sheet.rows)
    table = "\n".join([line(sheet.header), line(sides), *rows])
    blocks = [f"**{text(sheet.title)}**", text(sheet.full_caption), table]
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()


def as_latex(sheet: Sheet, label: str) -> bytes:
    """Write the table in LaTeX, for a paper."""
    is_marked = any(getattr(cell, "standing", "") for row in sheet.rows for cell in row)
    caption = f"{sheet.title}. {sheet.full_caption}".strip() + _TEX_KEY * is_marked
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to fit.",
        r"\begin{table}",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\centering\renewcommand{\arraystretch}{1.2}",
        rf"\caption{{{_latex_cell(caption)}}}",
        rf"\label{{{label}}}",
        *(line for columns in sheet.column_pieces() for line in _tabular(sheet, columns)),
        r"\end{table}",
    ]
    return ("\n".join(lines) + "\n").encode()


def _tabular(sheet: Sheet, columns: list[int]) -> Iterator[str]:
    def line(row: Sequence[Cell]) -> str:
        return " & ".join(_latex_cell(row[column]) for column in columns) + r" \\"

    def side(column: int) -> str:
        is_long = any(len(one_line(row[column])) > _LONGEST_LINE for row in sheet.rows)
        return "r" if column >= sheet.text_columns else r"p{0.6\linewidth}" if is_long else "l"

    yield r"\par\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield from (rf"\begin{{tabular}}{{{''.join(map(side, columns))}}}", r"\toprule")
    yield line(sheet.header)
    for section in filter(None, sheet.sections):
        yield from (r"\midrule", *map(line, section))
    yield from (r"\bottomrule", r"\end{tabular}}")


def _latex_cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        # Only a run of hyphens needs breaking up, which would become a dash.
        return re.sub(r"(?<!\{-\})\{-\}", "-", one_line(cell).translate(_TEX_ESCAPES))
    mean, margin = (piece.translate(_TEX_ESCAPES) for piece in cell.pieces())
    if cell.standing:
        mean = f"{_TEX_STANDINGS[cell.standing]}{{{mean}}}"
    below, above = (format(side, cell.spec) for side in cell.sides())
    if cell.has_margin and below != above:
        margin = re.sub(r"^ \S+", f"$^{{+{above}}}_{{-{below}}}$", margin)
    return (mean + margin).replace("{-}", "$-$")
