"""Fills the templates. Everything that is not marked as markup here is escaped."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from whycheck.report.document import Cell, Chart, Document, Number, Sheet, text_of
from whycheck.report.drawing import shade
from whycheck.report.figures import inline_svg
from whycheck.report.terminal import printable

SIGNATURE = '<meta name="generator" content="whycheck">'
_CODE = re.compile(r"(?<![\w`])`([^`\s](?:[^`]*[^`\s])?)`(?![\w`])")
_RULE = re.compile(r"(?<= is )`(.*)`(?=[.,])")


class _Laid(NamedTuple):
    """A cell as the template takes it."""

    text: str
    is_text: bool
    margin: str = ""
    colour: str = ""


def html_page(page: Document) -> str:
    return _filled("document.html", page)


def html_fragment(page: Document) -> str:
    """The report for a notebook. Its styles reach nothing outside it."""
    return _filled("report.html", page)


def _filled(template: str, page: Document) -> str:
    numbers = count(1)

    def drawn(chart: Chart) -> tuple[Markup, float]:
        svg, points = inline_svg(chart.draw, f"figure{next(numbers)}")
        return Markup(svg), points

    filled = _ENVIRONMENT.get_template(template)
    return filled.render(page=page, drawn=drawn, pieces=_pieces, signature=Markup(SIGNATURE))


def _prose(text: str) -> Markup:
    """Backticks mark code. Those inside a rule, around its names, are part of it."""
    escaped = escape(printable(text))
    marked = _CODE.sub(r"<code>\1</code>", str(escaped))
    return Markup(_RULE.sub(r"<code>\1</code>", str(escaped)) if "`" in marked else marked)


def _pieces(sheet: Sheet) -> Iterator[tuple[list[_Laid], list[list[list[_Laid]]]]]:
    """Give a table's header and sections in pieces, of as many columns as fit a printed page."""
    left, pieces = sheet.text_columns, sheet.column_pieces()

    def lay(row: Sequence[Cell], column: int, section: int) -> _Laid:
        cell, strength = row[column], sheet.strength(row[column], section)
        mean, margin = cell.pieces() if isinstance(cell, Number) else (text_of(cell), "")
        return _Laid(mean, column < left, margin, "" if strength is None else shade(strength))

    for columns in pieces:
        sections = [
            [
                [lay(row, column, number) for column in columns]
                for row in section
                # A row of references may apply to none of these columns.
                if len(pieces) == 1 or not number or any(row[n] is not None for n in columns[left:])
            ]
            for number, section in enumerate(sheet.sections)
        ]
        yield [_Laid(sheet.header[column], column < left) for column in columns], sections


_ENVIRONMENT = Environment(
    loader=PackageLoader("whycheck.report"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["prose"] = _prose
_ENVIRONMENT.filters["breakable"] = lambda text: Markup("_<wbr>").join(printable(text).split("_"))
