"""Writes files whole or not at all, and keeps text from running as a spreadsheet formula."""

import csv
import os
import re
from pathlib import Path

import pandas as pd

from whycheck._errors import InputError

PARTIAL_SUFFIX = ".partial"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
FORMULA = re.compile(f"'*+[{re.escape(''.join(FORMULA_STARTS))}]")
"""Text that is written with a leading `'`. It may have one already, so that reading can undo it."""


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_table(path: Path, frame: pd.DataFrame, *, is_mixed: bool = False) -> None:
    """Write a frame as Parquet if the file is named so, and otherwise as CSV."""
    is_parquet = path.suffix.lower() == ".parquet" and not is_mixed
    content = frame.to_parquet(index=False) if is_parquet else csv_bytes(frame, is_mixed=is_mixed)
    try:
        write_atomically(path.expanduser(), content)
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}.") from None


def csv_bytes(frame: pd.DataFrame, *, is_mixed: bool = False) -> bytes:
    """The frame as CSV in UTF-8, in which a spreadsheet runs no cell.

    If `is_mixed`, a column holds values of several attributes, so whole numbers stay whole.
    """

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    safe = frame.copy()
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            cells = frame.iloc[:, position].astype(object)
            if is_mixed:
                safe.isetitem(position, pd.Series([*map(as_text, cells)], dtype=object).array)
            else:
                safe.isetitem(position, cells.map(as_text).array)
    safe.columns = frame.columns.map(as_text)
    text = safe.to_csv(index=False, lineterminator="\n")
    # Without double quotes, a carriage return would end its row, and 'a' would be read as a.
    if re.search(r"(?m)\r|(^|,)'[^'\n]*'(,|$)", text):
        text = safe.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text.encode(errors="backslashreplace")
