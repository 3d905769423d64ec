"""A table as CSV, Markdown or LaTeX, in which users' text stays text."""

import re
from collections.abc import Callable, Sequence

import pandas as pd

from whycheck.report.terminal import printable
from whycheck.report.view import Sheet
from whycheck.tables.export import csv_bytes

_NUMBER = re.compile(r"(-?\d[\d,]*(?:\.\d+)?)(?: ±([\d.]+))?")
_LATEX = str.maketrans(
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


def as_csv(sheet: Sheet) -> bytes:
    """Numbers are numbers, and a margin has a column of its own."""
    rows, columns = [row for section in sheet.sections for row in section], []
    for position, name in enumerate(sheet.header):
        cells = [row[position] for row in rows]
        if position < sheet.text_columns:
            columns.append(pd.Series(cells, name=name, dtype=object))
            continue
        values, margins = zip(*map(_parsed, cells), strict=True) if cells else ((), ())
        columns.append(pd.Series(values, name=name, dtype=object))
        if any(margin is not None for margin in margins):
            columns.append(pd.Series(margins, name=f"{name} ±", dtype=float))
    return csv_bytes(pd.concat(columns, axis=1))


def _parsed(cell: str) -> tuple[str | float, float | None]:
    if not (found := _NUMBER.fullmatch(cell)):
        return "" if cell == "-" else cell, None
    digits = found[1].replace(",", "")
    return float(digits) if "." in digits else int(digits), float(found[2]) if found[2] else None


def as_markdown(sheet: Sheet) -> bytes:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$~&#])", r"\\\1", _one_line(cell))

    def line(row: Sequence[str]) -> str:
        return f"| {' | '.join(map(text, row))} |"

    sides = [":--" if n < sheet.text_columns else "--:" for n in range(len(sheet.header))]
    rows = [line(row) for section in sheet.sections for row in section]
    table = "\n".join([line(sheet.header), line(sides), *rows])
    blocks = [f"**{text(sheet.title)}**", text(_legend(sheet)), table]
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()


def as_latex(sheet: Sheet) -> bytes:
    def text(cell: str) -> str:
        # Only a run of hyphens needs breaking up, which would become a dash.
        return re.sub(r"(?<!\{-\})\{-\}", "-", _one_line(cell).translate(_LATEX))

    def line(row: Sequence[str]) -> str:
        return " & ".join(map(text, row)) + r" \\"

    sides = "l" * sheet.text_columns + "r" * (len(sheet.header) - sheet.text_columns)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{text(f'{sheet.title}. {_legend(sheet)}'.strip())}}}",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        line(sheet.header),
        *(each for section in sheet.sections for each in (r"\midrule", *map(line, section))),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return ("\n".join(lines) + "\n").encode()


def _legend(sheet: Sheet) -> str:
    return " ".join([sheet.caption, *(f"{term}: {text}" for term, text in sheet.terms.items())])


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


TABLE_FORMATS: dict[str, Callable[[Sheet], bytes]] = {
    "csv": as_csv,
    "md": as_markdown,
    "tex": as_latex,
}
