"""Writes a table in LaTeX, for a paper. Users' text stays text."""

import re
from collections.abc import Iterator, Sequence

from whycheck.report.document import Cell, Number, Sheet
from whycheck.report.terminal import one_line

_ESCAPES = str.maketrans(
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
_STANDINGS = {"best": r"\textbf", "tied": r"\underline"}
_KEY = " Bold: the best of those ranked. Underlined: not shown to be clearly behind it."
_LONGEST_LINE = 90


def as_latex(sheet: Sheet, label: str) -> bytes:
    is_marked = any(getattr(cell, "standing", "") for row in sheet.rows for cell in row)
    caption = f"{sheet.title}. {sheet.full_caption}".strip() + _KEY * is_marked
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to fit.",
        r"\begin{table}",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\centering\renewcommand{\arraystretch}{1.2}",
        rf"\caption{{{_write_cell(caption)}}}",
        rf"\label{{{label}}}",
        *(line for columns in sheet.column_pieces() for line in _tabular(sheet, columns)),
        r"\end{table}",
    ]
    return ("\n".join(lines) + "\n").encode()


def _tabular(sheet: Sheet, columns: list[int]) -> Iterator[str]:
    def line(row: Sequence[Cell]) -> str:
        return " & ".join(_write_cell(row[column]) for column in columns) + r" \\"

    def side(column: int) -> str:
        is_long = any(len(one_line(row[column])) > _LONGEST_LINE for row in sheet.rows)
        return "r" if column >= sheet.text_columns else r"p{0.6\linewidth}" if is_long else "l"

    yield r"\par\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield from (rf"\begin{{tabular}}{{{''.join(map(side, columns))}}}", r"\toprule")
    yield line(sheet.header)
    for section in filter(None, sheet.sections):
        yield from (r"\midrule", *map(line, section))
    yield from (r"\bottomrule", r"\end{tabular}}")


def _write_cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        # Only a run of hyphens needs breaking up, which would become a dash.
        return re.sub(r"(?<!\{-\})\{-\}", "-", one_line(cell).translate(_ESCAPES))
    mean, margin = (piece.translate(_ESCAPES) for piece in cell.pieces())
    if cell.standing:
        mean = f"{_STANDINGS[cell.standing]}{{{mean}}}"
    below, above = (format(side, cell.spec) for side in cell.sides())
    if cell.has_margin and below != above:
        margin = re.sub(r"^ \S+", f"$^{{+{above}}}_{{-{below}}}$", margin)
    return (mean + margin).replace("{-}", "$-$")
