"""Finds the table among the lines of a text file or sheet: titles, header, rows and index."""

import re
from collections import Counter
from dataclasses import replace

import pandas as pd

from whycheck._errors import InputError, counted, shortened
from whycheck.tables.reading import orange
from whycheck.tables.reading.grid import (
    Decision,
    Grid,
    Record,
    check_name_count,
    check_names,
    numbered_names,
    reason_for,
    without_saved_index,
)
from whycheck.tables.reading.header import (
    ROWS_COMPARED,
    SURE,
    count_titles,
    header_odds,
    is_number,
)
from whycheck.tables.reading.options import ReadOptions

LINES_SEARCHED_FOR_HEADER = 50


def arrange_under(
    header_line: int,
    records: list[Record],
    source: str,
    unit: str,
    options: ReadOptions,
    *,
    spaced: bool = False,
) -> Grid:
    """The rows under a known header. Where its line is 0, every line is a row."""
    records = [record for record in records if record[0] >= header_line]
    if not records:
        raise InputError(f"{source} is empty.")
    if not header_line:
        return _grid(source, unit, None, records, options)
    header = _uncommented(records[0][1], records[1:], spaced)
    return _grid(source, unit, header, _rows_under(header, records), options)


def arrange(
    records: list[Record], source: str, unit: str, options: ReadOptions, *, spaced: bool = False
) -> Grid:
    """The table, with its titles and header told from its rows by their content."""
    if not records:
        raise InputError(f"{source} is empty{' after --skip' if options.skip else ''}.")
    sample = [cells for _, cells in records[:ROWS_COMPARED]]
    widths = Counter(map(len, sample))
    width = max(widths, key=lambda each: (widths[each] * (each > 1), each))
    if width < 2:
        raise InputError(
            f"{source} has only one column, which starts `{shortened(sample[0][0])}`. "
            "If its cells are separated in an unusual way, name the mark with --separator."
        )
    titles = count_titles(sample, width, spaced=spaced) if options.skip is None else 0
    decisions, notices = [], []
    if titles or options.skip:
        skipped = counted(options.skip or records[titles][0] - 1, unit)
        title = shortened(" ".join(filter(None, sample[0])), 40)
        reason = reason_for(options.skip, f"a title above the table: `{title}`")
        decisions.append(Decision("skipped", skipped, reason, "--skip"))
        if titles:
            notices.append(
                f"Skipped {skipped} of {source} as {reason}. To skip another number, give --skip."
            )
    records, sample = records[titles:], sample[titles:]
    if options.header is not False and orange.has_type_lines(sample):
        grid = _grid(source, unit, sample[0], orange.rows(records), options)
        return orange.declare(grid, records, options).after(*decisions, notices=notices)

    line, first = records[0]
    numbers_only = all(is_number(cell) for row in sample[1:] for cell in row)
    header = _uncommented(first, records[1:], spaced) if numbers_only or spaced else first
    odds = header_odds(header, [row[len(row) - len(header) :] for row in sample[1:]])
    if not options.names and set(options.columns()) & set(header):
        odds += SURE
    if odds > 0 if options.header is None else options.header:
        grid = _grid(source, unit, header, _rows_under(header, records), options)
        choice, reason = f"{unit} {line}", "its cells are unlike the values below them"
        if odds < SURE:
            reason = "a guess: its cells could also be values"
        doubt = f"{unit.title()} {line} of {source} is taken as the header, but could be a row. "
        doubt = (doubt + "Settle it with --header or --no-header.") * (odds < SURE)
        flag = "--no-header, --names"
    else:
        grid = _grid(source, unit, None, records, options)
        choice, reason = "none", f"{unit} {line} is like the rows below it"
        doubt = (
            f"{source} seems to have no header, so its columns are c1 to c{grid.cells.shape[1]}. "
            f"Name them with --names, or add --header if {unit} {line} holds their names."
        )
        if options.names:
            doubt = f"{unit.title()} {line} of {source} is taken as a row, but could be a header. "
            doubt = (doubt + "Settle it with --header or --no-header.") * (odds > -SURE)
        flag = "--header, --names"
    decisions.append(Decision("header", choice, reason_for(options.header, reason), flag))
    notices += [doubt] * bool(doubt and options.header is None)
    return grid.after(*decisions, notices=notices)


def _uncommented(header: list[str], rows: list[Record], spaced: bool) -> list[str]:
    """numpy.savetxt writes its header as a comment, but `#` also stands for "number" in names."""
    first = header[0]
    if first == "#" and spaced:
        return header[1:]
    if not first.startswith("# ") or re.match(r"# of\b", first, re.IGNORECASE):
        return header
    in_other_names = any(name.startswith("#") for name in header[1:])
    # An explanation may name the column.
    in_cells = any(first in cell for _, row in rows if row != header for cell in row)
    return header if in_other_names or in_cells else [first[2:], *header[1:]]


def _rows_under(header: list[str], records: list[Record]) -> list[Record]:
    """Files that were joined end to end repeat their header."""
    return [record for record in records if record[1] not in (header, records[0][1])]


def _grid(
    source: str, unit: str, header: list[str] | None, records: list[Record], options: ReadOptions
) -> Grid:
    if not records:
        raise InputError(f"{source} has a header but no rows.")
    names = _fitted(header, records) if header else [""] * len(records[0][1])
    width = len(names)
    for line, row in records:
        if len(row) < width or any(row[width:]):
            above = "the header" if header else "the first row"
            raise InputError(
                f"{source}, {unit} {line} has {counted(len(row), 'cell')}, but {above} has "
                f"{width}. Look for a missing cell, or a separator in an unquoted cell."
            )
    rows = [row if len(row) == width else row[:width] for _, row in records]
    cells = pd.DataFrame(rows, index=[line for line, _ in records], columns=names, dtype=object)
    used = [n for n, name in enumerate(names) if name or any(cells.iloc[:, n])]
    # With no header, an empty column between others keeps its place, so that numbers stay true.
    cells = cells.iloc[:, used if header else list(range(used[0], used[-1] + 1))]
    if not header:
        cells.columns = pd.Index(numbered_names(cells.shape[1]))
    saved_index = None
    if len(options.names) != cells.shape[1]:
        cells, saved_index = without_saved_index(cells)
    if options.names:
        check_name_count(options.names, cells.shape[1], source)
        cells.columns = pd.Index(options.names)
    check_names(list(cells.columns), source)
    grid = Grid(source, cells, unit, saved_index, has_header=bool(header or options.names))
    return replace(grid, decimal=options.decimal)


def _fitted(header: list[str], records: list[Record]) -> list[str]:
    while len(header) > 1 and not header[-1]:
        header = header[:-1]
    # R's write.table gives its row names no cell in the header.
    if all(len(row) == len(header) + 1 for _, row in records) and any(r[-1] for _, r in records):
        row_names = [row[0] for _, row in records]
        if all(name.isdigit() for name in row_names) and len(set(row_names)) == len(records):
            return ["", *header]
    return header
