"""Reads delimited text, as people save it, into a grid of text cells."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import pandas as pd

from whycheck._errors import InputError, counted

MAX_BYTES = 200 * 2**20
_SEPARATORS = ",;\t| "
_LINES_SEARCHED_FOR_HEADER = 50
_OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
    b"\x93NUMPY": "a NumPy array",
}

Record = tuple[int, list[str]]
"""A line number and its cells."""


@dataclass(frozen=True, eq=False)
class Grid:
    source: str
    cells: pd.DataFrame
    """Trimmed text, indexed by where each row stands in the source."""
    unit: str = "line"
    saved_index: list[str] | None = None
    """The unnamed first column that pandas and R write."""
    has_header: bool = True

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        header = [str(name) for name in frame.columns]
        _refuse_repeated_names(header, "the DataFrame")
        rows = [[str(cell).strip() for cell in row] for row in frame.itertuples(index=False)]
        cells, saved_index = _without_saved_index(pd.DataFrame(rows, columns=header, dtype=object))
        return cls("the DataFrame", cells, "row", saved_index)

    def place(self, position: int) -> str:
        return f"{self.source}, {self.unit} {self.cells.index[position]}"


def read_grid(path: Path, is_header: Callable[[list[str]], bool]) -> Grid:
    """Read the rows under the first line that `is_header` accepts with some separator.

    Where there is no such line, every line is a row and the columns are numbered.
    """
    text, source = _read_text(path), path.name
    separator, header_line = _find_header(text, is_header)
    try:
        records = [record for record in _records(text, separator) if record[0] >= header_line]
    except _BrokenQuoting as error:
        raise InputError(
            f"{source}, line {error.line}: a quotation mark is misplaced or never closed. "
            "The file may have been cut short."
        ) from None
    if not records:
        raise InputError(f"{source} is empty.")
    if not header_line:
        return _grid(source, [str(n + 1) for n in range(len(records[0][1]))], records, False)
    header = records[0][1]
    # numpy.savetxt writes its header as a comment.
    if header[0].startswith("# "):
        header = [header[0][2:], *header[1:]]
    elif header[0] == "#" and separator == " ":
        header = header[1:]
    # Files that were joined end to end repeat their header.
    rows = [record for record in records[1:] if record[1] != header]
    if not rows:
        raise InputError(f"{source} has a header but no rows.")
    return _grid(source, header, rows, True)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MAX_BYTES >> 20} MB.")
    for signature, kind in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise InputError(f"{path.name} is {kind}, not text. Save it as CSV.")
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise InputError(f"{path.name} is not text in a known encoding. Save it as CSV in UTF-8.")


class _BrokenQuoting(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def _records(text: str, separator: str) -> Iterator[Record]:
    # The csv module's strict mode would refuse harmless spaces after a closing quote.
    text = re.sub(r'" +(?=[,;\t|]|\r?$)', '"', text, flags=re.MULTILINE)
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            trimmed = [cell.strip() for cell in cells]
            if any(trimmed):
                yield line, trimmed
            line = reader.line_num + 1
    except csv.Error:
        raise _BrokenQuoting(line) from None


def _find_header(text: str, is_header: Callable[[list[str]], bool]) -> tuple[str, int]:
    """The separator and the header's line, which is 0 when there is no header."""
    lines = list(islice(io.StringIO(text, newline=""), _LINES_SEARCHED_FOR_HEADER))
    candidates = [
        (len(cells), -number, separator)
        for number, line in enumerate(lines, start=1)
        for separator in _SEPARATORS
        if is_header(cells := _cells_of(line, separator))
    ]
    if candidates:
        # The widest wins, since a title may mention a column; spaces also occur inside cells.
        _, negated_number, separator = max(
            candidates, key=lambda found: (found[2] != " ", found[0], found[1])
        )
        return separator, -negated_number
    first = next((line for line in lines if line.strip()), "")
    # Commas come after the others here, because they also serve as decimal marks.
    return next((separator for separator in ";\t|," if separator in first), " "), 0


def _cells_of(line: str, separator: str) -> list[str]:
    try:
        return next(_records(line, separator), (0, []))[1]
    except _BrokenQuoting:
        return []


def _grid(source: str, header: list[str], records: list[Record], has_header: bool) -> Grid:
    while not header[-1]:
        header = header[:-1]
    # R's write.table gives its row names no cell in the header.
    if has_header and all(len(row) == len(header) + 1 and row[-1] for _, row in records):
        row_names = [row[0] for _, row in records]
        if all(name.isdigit() for name in row_names) and len(set(row_names)) == len(records):
            header = ["", *header]
    for line, row in records:
        if len(row) < len(header) or any(row[len(header) :]):
            above = "the header" if has_header else "the first row"
            raise InputError(
                f"{source}, line {line} has {counted(len(row), 'cell')}, but {above} has "
                f"{len(header)}. Look for a missing cell, or a separator in an unquoted cell."
            )
    rows = [row[: len(header)] for _, row in records]
    cells = pd.DataFrame(rows, index=[line for line, _ in records], columns=header, dtype=object)
    cells = cells.loc[:, [bool(name) or any(cells.iloc[:, n]) for n, name in enumerate(header)]]
    cells, saved_index = _without_saved_index(cells)
    if "" in cells.columns:
        raise InputError(f"{source} has a column with values but no name. Name or remove it.")
    _refuse_repeated_names(list(cells.columns), source)
    return Grid(source, cells, saved_index=saved_index, has_header=has_header)


def _without_saved_index(cells: pd.DataFrame) -> tuple[pd.DataFrame, list[str] | None]:
    """pandas adds another unnamed column each time a file is read and saved; the oldest is last."""
    saved_index = None
    while len(cells.columns) and re.fullmatch(r"(Unnamed: 0(\.\d+)?)?", cells.columns[0]):
        saved_index, cells = list(cells.iloc[:, 0]), cells.iloc[:, 1:]
    return cells, saved_index


def _refuse_repeated_names(header: list[str], source: str) -> None:
    for name, count in Counter(header).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns named `{name}`. Rename or remove one.")
