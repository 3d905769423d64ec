"""Splits delimited text into cells, having found its separator and quotation mark."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from whycheck._errors import InputError
from whycheck.reading.grid import Decision, IsHeader, Record, check_size, reason_for
from whycheck.reading.layout import Lines, find_header
from whycheck.reading.options import SEPARATOR_NAMES, ReadOptions
from whycheck.tables.export import FORMULA, FORMULA_STARTS

_LINES_SAMPLED = 200
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]*,\d+([eE][+-]?\d+)?")


@dataclass(frozen=True, eq=False)
class DelimitedText:
    """The text of a CSV file or one of its relatives."""

    text: str
    source: str
    options: ReadOptions

    def lines(self, is_header: IsHeader | None = None, *, only_first: bool = False) -> Lines:
        """Split the text into the evenest rows that give a header which `is_header` accepts."""
        text, skip = self.text, self.options.skip or 0
        # Enough lines to guess from, and few enough that a huge file is refused at once.
        lines = io.StringIO(text[: 2**24], newline="")
        start = min(skip, 2**24)
        sample = "".join(islice(lines, start, start + _LINES_SAMPLED))[: 2**20]
        best, records = (False, 0.0, 1), list[Record]()
        separator, quote = self.options.separator or ",", '"'
        for mark in self.options.separator or "\t;|, ":
            its_quote = _find_quote(sample, mark)
            split, _ = _records(sample, mark, its_quote)
            has_header = bool(is_header and find_header(split, self.options, is_header))
            evenness, width = _measure_evenness(split, mark)
            if evenness and (has_header, evenness, width) > best:
                best = has_header, evenness, width
                separator, quote, records = mark, its_quote, split
        if not only_first:
            check_size(self.source, max(text.count("\n"), text.count("\r")) - skip - 1, best[2])
            records, broken = _records(text, separator, quote, skip)
            if broken:
                raise InputError(
                    f"{self.source}, line {broken}: a quotation mark is misplaced or never closed, "
                    f"or a cell has more than {csv.field_size_limit():,} characters. "
                    "The file may have been cut short."
                )
            if any(f"'{start}" in text for start in FORMULA_STARTS):
                _unescape_formulas(records)
        name = SEPARATOR_NAMES.get(separator, separator)
        if quote == "'":
            name += ", with cells in single quotes"
        reason = reason_for(self.options.separator, "it splits the lines most evenly")
        decision = Decision("separator", name, reason, "--separator")
        return Lines(
            self.source, "line", records, self.options, [decision], spaced=separator == " "
        )


def _measure_evenness(records: list[Record], separator: str) -> tuple[float, int]:
    """Return about how many lines have the most common width above one, and that width."""
    widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    with_comma = [cell for _, cells in records for cell in cells if "," in cell]
    if count and with_comma and all(map(_DECIMAL_COMMA.fullmatch, with_comma)):
        return count + 0.5, width
    # Spaces also occur inside cells, so they must do far better than a real separator.
    return count / (2.5 if separator == " " else 1), width


def _records(text: str, separator: str, quote: str, skip: int = 0) -> tuple[list[Record], int]:
    """Split the lines that are not blank. Also give the line where quoting breaks, or else 0."""
    if separator == " ":
        text = re.sub(r"(?<! ) +(?=[\r\n]|\Z)", "", text)
    reader = csv.reader(
        islice(io.StringIO(text, newline=""), min(skip, len(text)), None),
        delimiter=separator,
        quotechar=quote,
        # Weka, which writes single quotes, escapes with a backslash.
        escapechar="\\" if quote == "'" and "\\'" in text else None,
        skipinitialspace=True,
        strict=True,
    )
    records, line = [], skip + 1
    try:
        for cells in reader:
            trimmed = [*map(str.strip, cells)]
            if any(trimmed):
                records.append((line, trimmed))
            line = skip + reader.line_num + 1
    except csv.Error:
        # Strict mode also refuses harmless spaces after a closing quote.
        text, changes = re.subn(rf"(?m){quote} +(?=[,;\t|]|\r?$)", quote, text)
        return _records(text, separator, quote, skip) if changes else (records, line)
    return records, 0


def _find_quote(sample: str, separator: str) -> str:
    """The single quote if only it encloses cells, and otherwise the double quote."""

    def cells_in(quote: str) -> int:
        edge = f"[{re.escape(separator)}\r\n]"
        pattern = rf"(?:^|{edge}) ?{quote}[^{quote}\r\n]*{quote} ?(?={edge}|$)"
        return len(re.findall(pattern, sample))

    if cells_in('"') or not cells_in("'"):
        return '"'
    single, double = (len(_records(sample, separator, quote)[0]) for quote in "'\"")
    return "'" if single >= double else '"'


def _unescape_formulas(records: list[Record]) -> None:
    """Drop the `'` that keeps a spreadsheet from running a cell, unless that would join levels."""
    held = {each for _, cells in records for each in enumerate(cells) if FORMULA.match(each[1])}
    bare = {
        position
        for position, cell in held
        if not cell.startswith("'") and (position, f"'{cell}") in held
    }
    for _, cells in records:
        for position, cell in enumerate(cells):
            if cell.startswith("'") and position not in bare and FORMULA.match(cell):
                cells[position] = cell[1:]
