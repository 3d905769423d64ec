"""Reads the cells of one sheet of an .xlsx workbook, as text."""

import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from whycheck._errors import InputError, listed, suggestion
from whycheck.reading.grid import MAX_ROWS, Decision, check_size, reason_for
from whycheck.reading.layout import Lines
from whycheck.reading.options import ReadOptions


def read_sheet(content: bytes, source: str, options: ReadOptions) -> Lines:
    """The rows of the sheet that `--sheet` names, or of the first that holds a table."""
    from openpyxl.reader.excel import ExcelReader

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            parts = [name for name in archive.namelist() if name.startswith("xl/workbook")]
            settings = b"".join(map(archive.read, parts))
        if "xl/workbook.bin" in parts or b"purl.oclc.org/ooxml/spreadsheetml" in settings:
            kind = "binary (.xlsb)" if "xl/workbook.bin" in parts else "Strict Open XML"
            raise InputError(f"{source} is a {kind} workbook. Save it as a plain .xlsx or as CSV.")
        stale = bool(re.search(rb"fullCalcOnLoad=.(1|true)", settings))
        with warnings.catch_warnings():
            # openpyxl warns of the styles and extensions that it drops.
            warnings.simplefilter("ignore")
            reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
            reader.read()
            with closing(reader.wb):
                return _read_sheet(reader, source, options, stale)
    except InputError:
        raise
    except Exception as error:  # A damaged workbook raises whatever its first bad part does.
        raise InputError(
            f"{source} cannot be read as an .xlsx workbook. Save it again, or as CSV."
        ) from error


def _read_sheet(reader: Any, source: str, options: ReadOptions, stale: bool) -> Lines:
    wanted, sheets = options.sheet, {sheet.title: sheet for sheet in reader.wb.worksheets}
    if wanted is not None and wanted not in sheets:
        raise InputError(f"{source} has no sheet `{wanted}`. {suggestion(wanted, sheets)}")
    filled = [wanted] if wanted is not None else _filled(sheets)
    if not filled:
        raise InputError(f"{source} is empty.")
    name, *others = filled
    values = dict(_rows(sheets[name], source))
    width = max(map(len, values.values()), default=0)
    rows = {
        number: [_text(value, options.decimal) for value in row] + [""] * (width - len(row))
        for number, row in values.items()
    }
    parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    with reader.archive.open(parts[name]) as xml:
        merges, faults = _merges_and_faults(xml, source, stale)
    notice = f"Read the sheet `{name}` of {source}. Choose another with --sheet: {listed(others)}."
    reason = reason_for(wanted, "the first that holds a table")
    return Lines(
        source,
        "row",
        [(n, row) for n, row in rows.items() if any(row) and n > (options.skip or 0)],
        options,
        decisions=[Decision("sheet", name, reason, "--sheet")],
        notices=[notice] if others else [],
        has_floats=any(isinstance(value, float) for row in values.values() for value in row),
        merges=merges,
        faults=faults,
    )


def _merges_and_faults(
    xml: IO[bytes], source: str, stale: bool
) -> tuple[list[Any], dict[int, str]]:
    """The bounds of the merged ranges, and an error for each row with an uncalculated formula.

    Libraries that write formulas save no value, or save 0 and mark the workbook as `stale`.
    openpyxl's streaming reader shows none of this, so the sheet's XML is read again.
    """
    from openpyxl.utils import range_boundaries

    merges, zeros, calculated = [], dict[int, str](), not stale
    for _, element in iterparse(xml):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            merges.append(range_boundaries(element.attrib["ref"]))
        elif tag == "c" and element.find("{*}f") is not None:
            cell, value = element.get("r", ""), element.findtext("{*}v")
            fault = (
                f"{source}, cell {cell} holds a formula with no saved value, or a placeholder "
                "of 0. Open the file in a spreadsheet, recalculate it, and save it."
            )
            if not value and element.get("t", "n") == "n":
                raise InputError(fault)
            calculated = calculated or value != "0"
            zeros.setdefault(int(re.sub(r"\D", "", cell) or 0), fault)
        elif tag == "row":
            element.clear()
    return merges, {} if calculated else zeros


def _filled(sheets: dict[str, Any]) -> list[str]:
    """The visible sheets that hold anything. Cover pages, with one cell a row, come last."""
    starts = {
        name: [len(row) - row.count(None) for _, row in islice(_rows(sheet, name), 100)]
        for name, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    filled = [name for name, widths in starts.items() if widths]
    return sorted(filled, key=lambda name: sum(width > 1 for width in starts[name]) < 2)


def _rows(sheet: Any, source: str) -> Iterator[tuple[int, list[Any]]]:
    # Some programs record a wrong size, which would cut the sheet short or pad it without end.
    sheet.reset_dimensions()
    count = width = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        row = list(values)
        while row and row[-1] is None:
            row.pop()
        count, width = count + bool(row), max(width, len(row))
        check_size(source, number if number > MAX_ROWS else count, width)
        if row:
            yield number, row


def _text(value: Any, decimal: str | None) -> str:
    if isinstance(value, float):
        return str(value).replace(".", decimal or ".")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    # The format writes a control character, such as a carriage return, as _x000D_.
    text = re.sub("_x(00[01][0-9A-F])_", lambda found: chr(int(found[1], 16)), str(value))
    return "" if value is None else unicodedata.normalize("NFC", text).strip()
