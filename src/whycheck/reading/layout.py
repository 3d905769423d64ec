"""Finds the table among the lines of a text file or sheet: its header, its rows, and the rest."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise, takewhile
from math import isclose, log

import pandas as pd

from whycheck._errors import InputError, counted, shortened
from whycheck.reading.grid import (
    GIVEN,
    MAX_ROWS,
    Decision,
    Declared,
    Grid,
    IsHeader,
    Record,
    check_names,
    numbered_names,
    reason_for,
    without_saved_index,
)
from whycheck.reading.levels import MISSING, MISSING_AMONG_NUMBERS
from whycheck.reading.numbers import is_number, parse
from whycheck.reading.options import Kind, ReadOptions

_LINES_SEARCHED = 50
"""How far down a file its header may stand, where it is recognised by its names."""
_SURE = 3.0
"""Log odds of twenty to one."""
_ROWS_COMPARED = 1_000
_is_digits = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][+-]?\d+)?").fullmatch
"""Whether a cell is made of digits and marks, as numbers, dates and addresses are."""
_YEAR = re.compile(r"(19|20)\d\d")
_BLANK = {"", *MISSING, *MISSING_AMONG_NUMBERS}
_Rows = Sequence[Sequence[str]]
TARGET_NAMES = ("class", "target", "label", "outcome")
_MOST_TITLES = 200
_MOST_FOOTNOTES = 10
_COMMENT_MARKS = ("#", "%", "//", "|", "```")
_RESPONSES = {"Response", "Open-Ended Response"}
_HEADER_CELL = re.compile("|".join([r".+\?", *_RESPONSES, r"\{.+\}", "-{3,}"]))
"""A question, SurveyMonkey's word for an answer, Qualtrics' import id, or an underline."""
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt"}
_ORANGE_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("d", "discrete"), "nominal"),
    **dict.fromkeys(("c", "continuous"), "numeric"),
    **dict.fromkeys(("s", "string", "text", "t", "time"), "id"),
}
_ORANGE_TARGET = {"class", "c"}
_ORANGE_WEIGHT = {"weight", "w"}
_ORANGE_LEFT_OUT = {"meta", "m", "ignore", "i"}


def find_header(records: list[Record], options: ReadOptions, is_header: IsHeader) -> Record | None:
    """The widest early line that `is_header` accepts. A title may mention a column too."""
    if options.header is False:
        return None
    accepted = [record for record in records[:_LINES_SEARCHED] if is_header(record[1])]
    return max(accepted, key=lambda record: len(record[1]), default=None)


@dataclass(eq=False)
class Lines:
    """The lines of a text file or the rows of a sheet, which are taken apart from the top down."""

    source: str
    unit: str
    records: list[Record]
    options: ReadOptions
    decisions: list[Decision]
    """Which separator or sheet was chosen, and then each decision about the lines."""
    notices: list[str] = field(default_factory=list)
    spaced: bool = False
    """Whether spaces separate the cells."""
    has_floats: bool = False
    merges: Sequence[tuple[int, int, int, int]] = ()
    """The left, top, right and bottom of each merged cell, counted from 1."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """Errors to raise if these lines turn out to be rows of the table."""
    ambiguities: list[str] = field(default_factory=list, init=False)

    def find_table(self, is_header: IsHeader | None) -> Grid:
        """Return the table, whose header is the line that `is_header` accepts, or a guess."""
        if not self.records:
            raise InputError(
                f"{self.source} is empty{' after --skip' if self.options.skip else ''}."
            )
        # A copy takes the notes, since the same lines may be searched again.
        lines = replace(self, decisions=[*self.decisions], notices=[*self.notices])
        grid = lines.under_known_header(is_header) if is_header else lines.guessed()
        grid = replace(grid, has_floats=self.has_floats, decimal=self.options.decimal)
        return grid.after(*lines.decisions, notices=lines.notices)

    def guessed(self) -> Grid:
        """Return the table without its titles, units, totals and footnotes."""
        records, skip = self.records, self.options.skip
        widths = Counter(map(len, _sample(records)))
        width = max(widths, key=lambda size: (size > 1, widths[size], size))
        if width < 2:
            remedy = "If another mark separates its cells, name it with --separator."
            raise InputError(
                f"{self.source} has only one column, which starts `{_shown(records[0])}`. "
                + (remedy if self.unit == "line" else "A table needs two or more.")
            )
        if skip is None:
            titles = _count_titles(_sample(records), width, spaced=self.spaced)
            self.leave_out(records[:titles], "a title")
            records = records[titles:]
        else:
            self.decisions.append(Decision("skipped", counted(skip, self.unit), GIVEN, "--skip"))
        if self.options.header is not False and _has_orange_header(_sample(records)):
            return self.orange(records)
        if header := self.header(records):
            records = self.without_units(self.under(header, records), records[0][0])
        if skip is None:
            rows = [cells for _, cells in records]
            end = len(rows) - _count_footnotes(rows, width)
            last = end - 1 if end and _is_totals(rows[end - 1], rows[: end - 1]) else end
            self.leave_out(records[last:end], "totals")
            self.leave_out(records[end:], "a footnote")
            records = records[:last]
        # A row that does not fit is the plainer fault, so it is named first.
        grid = self.assembled(header, records)
        if self.ambiguities:
            raise InputError(f"{self.source}, {self.ambiguities[0]}")
        return grid

    def under_known_header(self, is_header: IsHeader) -> Grid:
        """Every line below the header that `is_header` accepts, or with no such header, all."""
        found = find_header(self.records, self.options, is_header)
        if not found:
            return self.assembled(None, self.records)
        start = self.records.index(found)
        self.leave_out(self.records[:start], "a title")
        header = _uncommented(found[1], self.records[start + 1 :], self.spaced)
        return self.assembled(header, self.under(header, self.records[start:]))

    def header(self, records: list[Record]) -> list[str] | None:
        """The first line if it names the columns, and None if it is a row."""
        options, below = self.options, _sample(records[1:])
        line, header = f"{self.unit} {records[0][0]}", records[0][1]
        if self.spaced or all(_is_digits(cell) for row in below for cell in row):
            header = _uncommented(header, records[1:], self.spaced)
        # R's row names shift the rows to the right of their header.
        shift = int(all(len(row) == len(header) + 1 and row[0].isdigit() for row in below))
        odds = _header_odds(header, [row[shift:] for row in below])
        if not options.names and set(options.columns()) & set(header):
            odds += _SURE
        if options.header is None and abs(odds) < _SURE:
            self.ambiguities.append(
                f"{line} could hold the columns' names or be a row: "
                f"`{_shown(records[0])}`. Say which with --header or --no-header."
            )
        is_header = odds > 0 if options.header is None else options.header
        if is_header:
            choice, reason, flag = line, "its cells are unlike the values below", "--no-header"
        else:
            choice, reason, flag = "none", f"{line} is like the rows below", "--header"
        reason = reason_for(options.header, reason)
        self.decisions.append(Decision("header", choice, reason, f"{flag}, --names"))
        if options.header is None and not (is_header or options.names):
            self.notices.append(
                f"{self.source} has no header, so its columns are c1, c2 and so on. "
                "Name them with --names."
            )
        return header if is_header else None

    def under(self, header: list[str], records: list[Record]) -> list[Record]:
        """The lines below the first, without repeats of the header."""
        rows = [record for record in records if record[1] not in (header, records[0][1])]
        if repeats := len(records) - len(rows) - 1:
            self.notices.append(
                f"Left out {counted(repeats, self.unit)} of {self.source} in which the header is "
                "repeated, as it is where files were joined."
            )
        return rows

    def without_units(self, rows: list[Record], header_line: int) -> list[Record]:
        """The rows without the further lines of a header, such as units or survey questions."""
        if not rows or self.options.skip is not None:
            return rows
        count = 0
        while count < 2 and _continues_header(rows[count][1], _sample(rows[count + 1 :])):
            count += 1
        (number, first), remedy = rows[0], f"If it is the header, add --skip {rows[0][0] - 1}."
        if count:
            are_names = len(set(first) - {""}) == len(first)
            self.leave_out(rows[:count], "units or a second header", remedy if are_names else "")
        elif self.options.header is None and _could_be_names(first, _sample(rows[1:])):
            self.ambiguities.append(
                f"{self.unit} {number} is unlike the rows below it: "
                f"`{_shown(rows[0])}`. {remedy} If it is a row, add --skip {header_line - 1}."
            )
        return rows[count:]

    def orange(self, records: list[Record]) -> Grid:
        """The table under Orange's three header lines: names, types and roles."""
        header, types, roles = (cells for _, cells in records[:3])
        # A blank line of roles is not among the records.
        roles, rows = (roles, records[3:]) if _are_roles(roles) else ([], records[2:])
        grid = self.assembled(header, rows)
        declared, targets, by = {}, [], "Orange's header"
        padded = roles + [""] * len(header)
        for name, kind, role in zip(self.options.names or header, types, padded, strict=False):
            words = set(role.lower().split())
            if words & _ORANGE_WEIGHT and name in grid.cells and grid.cells[name].nunique() > 1:
                grid = replace(grid, weights=name)
            elif words & (_ORANGE_LEFT_OUT | _ORANGE_WEIGHT):
                declared[name] = Declared("id", by)
            elif kind.lower() in _ORANGE_KINDS:
                declared[name] = Declared(_ORANGE_KINDS[kind.lower()], by)
            elif kind:
                levels = (level.replace("\\ ", " ") for level in re.split(r"(?<!\\) +", kind))
                declared[name] = Declared("nominal", by, tuple(n for n in levels if n != "?"))
            if words & _ORANGE_TARGET and name in grid.cells:
                targets.append(name)
        lines, why = f"{records[0][0]} to {records[0][0] + 2}", "Orange's names, types and roles"
        self.decisions.append(Decision("header", f"{self.unit}s {lines}", why, "--no-header"))
        return replace(grid, declared=declared, target=targets[0] if len(targets) == 1 else None)

    def assembled(self, header: list[str] | None, records: list[Record]) -> Grid:
        """These rows as a grid. A row that does not fit the header is refused."""
        if not records:
            raise InputError(f"{self.source} has a header but no rows.")
        names = _fitted(header, records) if header else [""] * len(records[0][1])
        width = len(names)
        for line, row in records:
            if line in self.faults:
                raise InputError(self.faults[line])
            if len(row) < width or any(row[width:]):
                above = "the header" if header else "the first row"
                remedy = "Look for a missing cell, or a separator in an unquoted cell."
                if 2 * sum(len(other) == len(row) for _, other in records) > len(records) > 2:
                    remedy = (
                        f"Most rows are like it. Correct {above}, or remove it if it is a title."
                    )
                raise InputError(
                    f"{self.source}, {self.unit} {line} has {counted(len(row), 'cell')}, but "
                    f"{above} has {width}. {remedy}"
                )
        rows = {line: row[:width] for line, row in records}
        used = [n for n, name in enumerate(names) if name or any(row[n] for row in rows.values())]
        self.spread_merged_cells(rows, used)
        cells = pd.DataFrame([*rows.values()], index=[*rows], columns=names, dtype=object)
        # With no header, an empty column between others keeps its place, so that numbers stay true.
        cells = cells.iloc[:, used if header else list(range(used[0], used[-1] + 1))]
        if not header:
            cells.columns = pd.Index(numbered_names(cells.shape[1]))
        saved_index = None
        if len(self.options.names) != cells.shape[1]:
            cells, saved_index = without_saved_index(cells)
        grid = Grid(self.source, cells, self.unit, saved_index, has_header=bool(header))
        if self.options.names:
            return grid.renamed(self.options.names)
        check_names(list(cells.columns), self.source)
        return grid

    def spread_merged_cells(self, rows: dict[int, list[str]], used: list[int]) -> None:
        """Fill the cells that merged ones cover. One across the whole table is not a row."""
        sections = []
        for left, top, right, bottom in self.merges:
            covered = [n for n in used if left <= n + 1 <= right]
            if top not in rows or not covered:
                continue
            if len(covered) == len(used) > 1:
                sections.append((top, rows.pop(top)))
                continue
            for line in filter(rows.__contains__, range(top, min(bottom, MAX_ROWS) + 1)):
                for position in covered:
                    rows[line][position] = rows[top][left - 1]
        if sections:
            self.notices.append(
                f"Left out {counted(len(sections), 'row')} of {self.source} merged across the "
                f"whole table, first row {min(sections)[0]}: `{_shown(min(sections))}`."
            )

    def leave_out(self, records: list[Record], what: str, remedy: str = "") -> None:
        if not records:
            return
        first, last = records[0][0], records[-1][0]
        lines = f"{self.unit} {first}" if first == last else f"{self.unit}s {first} to {last}"
        reason = f"{what}: `{_shown(records[0])}`"
        self.decisions.append(Decision("skipped", lines, reason, "--skip"))
        self.notices.append(
            f"Left out {lines} of {self.source} as {reason}. "
            f"With --skip N, the first N {self.unit}s are left out, and no others. {remedy}".strip()
        )


def _sample(records: list[Record]) -> list[list[str]]:
    return [cells for _, cells in records[:_ROWS_COMPARED]]


def _shown(record: Record) -> str:
    return shortened(" ".join(filter(None, record[1])), 40)


def _uncommented(header: list[str], rows: list[Record], spaced: bool) -> list[str]:
    """The header without the `#` that `numpy.savetxt` puts before it.

    A `#` stays where it seems to stand for "number", as in `# of visits`.
    """
    first = header[0]
    if first == "#" and spaced:
        return header[1:]
    if not first.startswith("# ") or re.match(r"# of\b", first, re.IGNORECASE):
        return header
    in_other_names = any(name.startswith("#") for name in header[1:])
    # An explanation may name the column.
    in_cells = any(first in cell for _, row in rows if row != header for cell in row)
    return header if in_other_names or in_cells else [first[2:], *header[1:]]


def _fitted(header: list[str], records: list[Record]) -> list[str]:
    """The header without empty cells at its end, and with a cell for R's row names."""
    while len(header) > 1 and not header[-1]:
        header = header[:-1]
    # R's write.table gives its row names no cell in the header.
    if all(len(row) == len(header) + 1 for _, row in records) and any(r[-1] for _, r in records):
        row_names = [row[0] for _, row in records]
        if all(name.isdigit() for name in row_names) and len(set(row_names)) == len(records):
            return ["", *header]
    return header


def _header_odds(first: Sequence[str], below: _Rows) -> float:
    """The log odds that a line names the columns below it, and is not one more row."""
    rows = [row for row in below[:_ROWS_COMPARED] if len(row) >= len(first)]
    others = [row for row in rows if row != first]
    # Files that were joined end to end repeat their header.
    if len(first) > 2 and len(rows) - len(others) <= max(1, len(rows) // 10):
        rows = others
    named = [cell for cell in first if cell]
    if len(named) > 2 and named == [str(number) for number in range(len(named))]:
        # pandas numbers the columns that have no names. A few codes may count up by chance.
        by_chance = len(first) == len(named) < 6 and any("".join(row).isdigit() for row in rows)
        return _SURE / 2 if by_chance else _SURE
    years = [int(cell) for cell in first if _YEAR.fullmatch(cell)]
    has_years = len(years) > 1 and all(abs(a - b) in (1, 5, 10) for a, b in pairwise(years))
    odds = 1.0 if len(set(named)) == len(named) else -1.0
    numbers = sure_names = 0
    for position, cell in enumerate(first):
        column = Counter(row[position].casefold() for row in rows if row[position] not in _BLANK)
        if not cell or not column:
            continue
        size = column.total()
        numeric = sum(count for text, count in column.items() if _is_digits(text)) > 0.7 * size
        if cell in MISSING or (numeric and cell in _BLANK):
            odds -= _SURE
        elif numeric and not _is_digits(cell) and column[cell.casefold()] < 2:
            sure_names += 1
            odds += min(log(4 * size + 4), 5)
        elif has_years and _YEAR.fullmatch(cell) and not all(map(_YEAR.fullmatch, column)):
            odds += _SURE / 2
        elif cell.casefold() in column:
            odds -= _SURE
        elif cell.casefold() in TARGET_NAMES:
            sure_names += 1
            odds += _SURE
        elif numeric or (_shape(cell) in map(_shape, column) and re.search(r"\d", cell)):
            # Names such as years come together, so each further one says less.
            numbers += 1
            odds -= _SURE / numbers
        else:
            # Good-Turing: a row holds a new value about as often as values occur just once.
            odds -= log((sum(count == 1 for count in column.values()) + 1) / (size + 1))
    # A few rows of text cannot show which values a column takes.
    return odds if sure_names or len(rows) >= 5 else min(odds, _SURE / 2)


def _could_be_names(row: Sequence[str], below: _Rows) -> bool:
    """Tell whether a line has only words, which differ and are no values of their columns."""
    names = [cell for cell in row if cell]
    has_numbers = any(_is_digits(name) or is_number(name) for name in names)
    if has_numbers or len(set(names) - _BLANK) < max(2, len(names)):
        return False
    return not _recurs(row, below) and _header_odds(row, below) > _SURE


def _recurs(line: Sequence[str], below: _Rows) -> bool:
    """Tell whether any cell of a line is also a value of its column."""
    return any(cell and cell in row[n : n + 1] for row in below for n, cell in enumerate(line))


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text.casefold())


def _count_titles(rows: _Rows, width: int, *, spaced: bool) -> int:
    """How many of the first lines are titles and comments."""
    full = [n for n, row in enumerate(rows) if len(row) >= width - 1 and 2 * _filled(row) > width]

    @cache
    def odds_of(number: int) -> float:
        size = len(rows[number])
        return _header_odds(rows[number], [rows[n][-size:] for n in full if n > number])

    def is_title(number: int) -> bool:
        row, following = rows[number], next((n for n in full if n > number), None)
        fits = len(row) >= width and not any(row[width:])
        if following is None or (fits and 2 * _filled(row) > width):
            return False
        if odds_of(following) >= _SURE or row[0].startswith(_COMMENT_MARKS):
            # In front of names that are separated by spaces, numpy's `#` is a cell of its own.
            return not (
                spaced and row[0] == "#" and len(row) == width + 1 and odds_of(following) < 0
            )
        # With no sure header to follow, what could be a damaged row or header is not a title.
        if not row[0] or _is_digits(row[0]) or row[0] in (rows[n][0] for n in full if n > number):
            return False
        if spaced:
            return abs(len(row) - width) > 1 or odds_of(following) <= -_SURE
        return _filled(row) == 1 or (not fits and 2 * _filled(row) <= width)

    return len(list(takewhile(is_title, range(min(len(rows), _MOST_TITLES)))))


def _continues_header(row: Sequence[str], below: _Rows) -> bool:
    """Whether a line has nothing like a value, and words above numbers or a header's cells."""
    below = [each for each in below if len(each) == len(row)]
    over_numbers, checkboxes = 0, set()
    for position, column in enumerate(map(set, zip(*below, strict=True))):
        cell, values = row[position], column - _BLANK
        if cell and column == {cell, ""} and _RESPONSES.intersection(row):
            # SurveyMonkey's checkbox has the same text in the header as where it is ticked.
            checkboxes.add(position)
        elif cell in values or _is_digits(cell):
            return False
        else:
            over_numbers += cell not in _BLANK and bool(values) and all(map(_is_digits, values))
    # Qualtrics puts its import ids below the questions, which need not end in a question mark.
    marked = any(_HEADER_CELL.fullmatch(cell) for each in (row, *below[:1]) for cell in each)
    needed = _SURE if checkboxes else 2 * _SURE
    others = ["" if position in checkboxes else cell for position, cell in enumerate(row)]
    unlike_rows = marked and _filled(row) >= 2 and _header_odds(others, below) > needed
    return len(below) >= 3 and (over_numbers >= min(2, _filled(row)) or unlike_rows)


def _count_footnotes(rows: _Rows, width: int) -> int:
    """How many of the last lines are one cell of text that no row could have begun with."""
    single = list(takewhile(lambda row: row[0] and _filled(row) == 1, reversed(rows)))
    starts = {row[0] for row in rows[: len(rows) - len(single)]}
    if width < 3 or len(single) > _MOST_FOOTNOTES or not starts:
        return 0
    spaces = max(start.count(" ") for start in starts)

    def is_footnote(row: Sequence[str]) -> bool:
        return row[0].startswith(_COMMENT_MARKS) or row[0].count(" ") > spaces

    return len(list(takewhile(is_footnote, single)))


def _is_totals(row: Sequence[str], above: _Rows) -> bool:
    """Whether the last line holds only its label and numbers, and says or shows that it sums."""
    words = [cell for cell in row if cell and not _is_digits(cell)]
    if len(words) != 1 or len(above) < 3 or any(len(each) != len(row) for each in above):
        return False
    position = row.index(words[0])
    if any(each[position] == words[0] for each in above):
        return False
    if words[0].casefold().rstrip(":") in _TOTALS:
        return True
    sums = [
        _is_sum(row[n], [each[n] for each in above]) for n in range(len(row)) if _is_digits(row[n])
    ]
    return len(above) >= 10 and bool(sums) and all(sums)


def _is_sum(cell: str, column: list[str]) -> bool:
    total, terms = parse(cell, "."), [parse(text, ".") or 0 for text in column]
    return bool(total and sum(map(bool, terms)) >= 5 and isclose(total, sum(terms), rel_tol=1e-6))


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _has_orange_header(lines: Sequence[Sequence[str]]) -> bool:
    """Whether the second and third lines hold Orange's types and roles.

    A row of single letters could pass for types, so the rest of the file must bear them out.
    """
    if len(lines) < 3:
        return False
    types = [cell.lower() for cell in lines[1]]
    if not all(cell in _ORANGE_KINDS or " " in cell or not cell for cell in types):
        return False
    recurs = _recurs(types, lines[2:])
    if _are_roles(lines[2]):
        return not recurs or any(len(role) > 1 for role in lines[2])
    return not recurs and len(lines) > 10 and all(cell in _ORANGE_KINDS for cell in types)


def _are_roles(cells: Sequence[str]) -> bool:
    words = [word for cell in cells for word in cell.lower().split()]
    return all(
        word in _ORANGE_TARGET | _ORANGE_WEIGHT | _ORANGE_LEFT_OUT or re.fullmatch(r"\w+=\S+", word)
        for word in words
    )
