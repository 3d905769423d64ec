"""Takes a table's values out of messages, so that they can be stored and passed around."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse, groupby
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck.tables.table import Attribute, Table

HIDDEN = "(hidden)"
_MANY_ROWS, _SHORT, _LEAST_DIGITS = 10, 3, 3
_START = 15
"""The characters of a value that even the shortest quotation keeps."""
_QUOTED_LINE = re.compile(r"(\b(?:line|row)s? \d[^`]*: )`.*`")
_NUMBER = re.compile(
    r"(?<![\w.])(?<!line )(?<!row )(\d+)(?:\.(\d+))?(?:e([-+]?\d\d?))?(?!\w| rows)"
)


class Redactor:
    """Replaces each of a table's values in a text by `HIDDEN`.

    Some values cannot be told from the text's own words: numbers of one or two digits, and words
    that are very short or that many rows share. Those are replaced only where they look like data.
    """

    def __init__(self, table: Table, public: Iterable[object] = ()) -> None:
        """`public` names what is no secret, such as the classes. Nor are the columns' names."""
        self._table = table
        self._public = {_lower(str(name)) for name in (*public, *table.names, *table.columns)}
        self._redacted: dict[str, str] = {}

    def __call__(self, text: str) -> str:
        if text and text not in self._redacted:
            # A line that the reader left out is in no table.
            redacted = _QUOTED_LINE.sub(rf"\1{HIDDEN}", text)
            self._redacted[text] = _NUMBER.sub(self._redact_number, self._redact_levels(redacted))
        return self._redacted.get(text, text)

    def _redact_levels(self, text: str) -> str:
        lowered, is_hidden = _lower(text), np.zeros(len(text), dtype=bool)
        for level in (level for level in self._rows_by_level if level[:_START] in lowered):
            is_ordinary = len(level) <= _SHORT or (
                level.isalpha() and self._rows_by_level[level] >= _MANY_ROWS
            )
            end = "" if level[_START:] else r"(?![^\W_])"
            for match in re.finditer(rf"(?<![^\W_]){re.escape(level[:_START])}{end}", lowered):
                if not is_ordinary or _looks_like_data(match):
                    # Messages cut a long value short, anywhere after its start.
                    quoted = commonprefix([level, lowered[match.start() :]])  # noqa: RUF071
                    is_hidden[match.start() : match.start() + len(quoted)] = True
        pieces = groupby(range(len(text)), key=is_hidden.__getitem__)
        return "".join(
            HIDDEN if hides else "".join(text[n] for n in positions) for hides, positions in pieces
        )

    def _redact_number(self, match: re.Match[str]) -> str:
        whole, decimals, exponent = match.groups("")
        if len((whole + decimals).strip("0")) < _LEAST_DIGITS and not _looks_like_data(match):
            return match[0]
        number = float(match[0])
        rounding = 0.5 * 10.0 ** (int(exponent or 0) - len(decimals)) if decimals else 0
        # A model may have been given the value in single precision.
        is_near = np.abs(self._magnitudes - number) <= rounding + 1e-7 * number
        return HIDDEN if is_near.any() else match[0]

    @cached_property
    def _rows_by_level(self) -> Counter[str]:
        """The number of rows with each text, in lower case."""
        counts = Counter[str]()
        for attribute, codes in zip(self._table.attributes, self._table.codes.T, strict=True):
            rows = np.bincount(codes, minlength=len(attribute.levels)).tolist()
            for column in filterfalse(_holds_numbers, _columns(attribute)):
                for level, count, is_known in zip(column, rows, column.notna(), strict=True):
                    text = _lower(str(level).strip().removesuffix(" 00:00:00"))
                    if is_known and text and text not in self._public:
                        counts[text] += count
        return counts

    @cached_property
    def _magnitudes(self) -> Floats:
        numbers = [
            column.to_numpy(np.float64, na_value=np.nan)
            for attribute in self._table.attributes
            for column in filter(_holds_numbers, _columns(attribute))
        ]
        return np.asarray(np.abs(np.concatenate([np.empty(0), *numbers])))


def _columns(attribute: Attribute) -> "list[pd.Series[Any]]":
    return [column for _, column in attribute.levels.items()]


def _holds_numbers(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iuf"


def _looks_like_data(match: re.Match[str]) -> bool:
    """Tell whether it is quoted, follows `=`, or stands in a list or a dictionary."""
    before = match.string[: match.start()]
    depth = sum(map(before.count, "[{")) - sum(map(before.count, "]}"))
    return depth > 0 or bool(re.search(r"(=-?|(?<!\w)['\"])$", before))


def _lower(text: str) -> str:
    # The one letter whose lower case is two characters would shift every later position.
    return text.replace("İ", "i").lower()
