"""Writes a report, and its figures and tables as files of their own."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from whycheck._errors import InputError, suggestion
from whycheck.report.figures.diagrams import heat_map
from whycheck.report.figures.saving import FIGURE_FORMATS, figure_bytes
from whycheck.report.pages.html import SIGNATURE, document
from whycheck.report.pages.page import Chart, Page
from whycheck.report.table_formats import TABLE_FORMATS
from whycheck.report.view import Sheet
from whycheck.tables.export import write_atomically

_FORMATS = (*FIGURE_FORMATS, *TABLE_FORMATS)
_OTHER_NAMES = {"markdown": "md", "latex": "tex"}


def write_report(page: Page, out: Path, export: str | Iterable[str], *, force: bool) -> list[Path]:
    """`out` is an HTML file or a folder. The report comes first. A refusal writes nothing."""
    formats = _formats(export)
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
        files = {path: document(page).encode()} | exports
        for other, content in files.items():
            other.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(other, content)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.") from None
    return list(files)


def _formats(export: str | Iterable[str]) -> list[str]:
    given = export if isinstance(export, str) else ",".join(export)
    names = [_OTHER_NAMES.get(name, name) for name in given.lower().replace(",", " ").split()]
    for name in names:
        if name not in _FORMATS:
            raise InputError(f"cannot export `{name}`. {suggestion(name, _FORMATS)}")
    return list(dict.fromkeys(names))


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(200)


def _exports(page: Page, formats: Collection[str]) -> Iterator[tuple[str, bytes]]:
    sheets = [_spelled_out(sheet) for section in page.sections for sheet in section.sheets]
    charts = [chart for section in page.sections for chart in section.charts]
    charts += [Chart(sheet.title, partial(heat_map, sheet)) for sheet in sheets if sheet.shades]
    for suffix in formats:
        if suffix in TABLE_FORMATS:
            for stem, sheet in zip(_stems(each.title for each in sheets), sheets, strict=True):
                yield f"tables/{stem}.{suffix}", TABLE_FORMATS[suffix](sheet)
        else:
            for stem, chart in zip(_stems(each.title for each in charts), charts, strict=True):
                yield f"figures/{stem}.{suffix}", figure_bytes(chart.draw, suffix)


def _spelled_out(sheet: Sheet) -> Sheet:
    """Headers that are letters would mean nothing in a file that has no room for their key."""
    key = {term: text for term, text in sheet.terms.items() if len(term) == 1}
    terms = {term: text for term, text in sheet.terms.items() if term not in key}
    return replace(sheet, header=[key.get(name, name) for name in sheet.header], terms=terms)


def _stems(titles: Iterable[str]) -> Iterator[str]:
    """Names that are safe on any file system, and all different."""
    taken: set[str] = set()
    for title in titles:
        stem = base = re.sub("[^a-z0-9]+", "-", title.lower().replace("'", ""))[:80].strip("-")
        number = 1
        while stem in taken:
            number += 1
            stem = f"{base}-{number}"
        taken.add(stem)
        yield stem
