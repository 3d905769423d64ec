"""Finds the cells that could be read in two ways. A column that has one is refused."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from whycheck._errors import listed, shortened
from whycheck.reading.levels import MAY_MEAN_MISSING, Scale, dates_among_ranges, natural_order
from whycheck.reading.numbers import (
    Number,
    are_codes,
    has_amounts,
    is_number,
    marks_shown,
    parse,
    units,
)

TIME_OR_MONTH = re.compile(r"(?!0\.)\d\d?\.([0-5]\d|(19|20)\d\d)")
"""As in 8.30 and 01.2024, which are written with a point even where it separates thousands."""
_MAY_BE_THOUSANDS = re.compile(r"(?<!\d)[1-9]\d{0,2}\.\d{3}(?!\d|[eE][+\-\d])")
_MEASURE = re.compile(
    r"[<>≤≥~]?=? ?(.*\d) ?(-|[mk]?g|lbs?|oz|[mck]?m|mi|ft|ml|°[CF]|[KMGT]B|secs?|mins?|hours?|days?"
    r"|weeks?|months?|years?|yrs?)?"
)
"""A number with a unit or a bound, such as `71 kg` or `<0.5`."""


class Ambiguity(NamedTuple):
    """A cell, and the rest of a sentence that gives its readings and the options that choose."""

    text: str
    problem: str


def find_thousands(texts: Collection[str], marks: Mapping[str, str]) -> Iterator[Ambiguity]:
    """Find a number such as 1.250, unless the examples in `marks` show what a point means."""
    if all(map(TIME_OR_MONTH.fullmatch, marks.values())) and not marks_shown(texts):
        for text in filter(_MAY_BE_THOUSANDS.search, texts):
            yield Ambiguity(
                text,
                "may have a decimal point or a thousands separator. Name the decimal mark with "
                "--decimal '.' or --decimal ','. For text, add --nominal.",
            )


def find_mixed_units(texts: Collection[str]) -> Iterator[Ambiguity]:
    """Find a number whose currency or percent sign differs from another's."""
    if len(signs := sorted(units(texts))) > 1:
        yield Ambiguity(
            next(text for text in texts if units([text]) == {signs[0]}),
            f"is among numbers in different units ({listed(sign or 'none' for sign in signs)}). "
            "Convert them to one, or read the column as text with --nominal.",
        )


def find_labels_among_numbers(
    numbers: Mapping[str, Number], rows: int, *, has_gaps: bool
) -> Iterator[Ambiguity]:
    """Find a sign that these numbers are labels, which reading them as numbers would garble."""
    values, remedy = set(numbers.values()), "Add --numeric for quantities, or --nominal for labels."
    # Amounts with a unit, and flags, are neither labels nor codes.
    if any(units(numbers)) or values == {0, 1}:
        return
    has_minus = any(number < 0 and text[0] != "(" for text, number in numbers.items())
    # Accountants write no minus sign, and their amounts are not a few small codes.
    if has_minus or are_codes(values, rows):
        for text in (text for text in numbers if text[0] == "("):
            yield Ambiguity(text, f"may be a negative number or a label. {remedy}")
    if any(value < 0 for value in values):
        return  # No code is negative.
    first: dict[Number, str] = {}
    for text, number in numbers.items():
        # Missing cells make a column one of floats, which hold only about 16 digits.
        twin = first.setdefault(float(number) if has_gaps else number, text)
        if twin != text and number and re.sub(r"\D", "", twin) != re.sub(r"\D", "", text):
            yield Ambiguity(
                text, f"and `{shortened(twin)}` are one number, but may be two codes. {remedy}"
            )


def find_numbers_among_text(counts: Mapping[str, int]) -> Iterator[Ambiguity]:
    """Find what keeps a column of quantities from being read as one. `counts` has its texts."""
    rows, words = sum(counts.values()), [text for text in counts if not is_number(text)]
    numbers = counts.keys() - words
    # A few repeated texts, such as 1, 2 and `more`, or `36 months` and `60 months`, are labels.
    are_few = are_codes(range(len(counts)), rows)
    if words and 2 * len(counts) <= rows and natural_order(list(counts)):
        return
    if not words:
        yield from () if are_few else find_mixed_units(counts)
    elif not are_few and all(map(_is_measure, words)):
        yield Ambiguity(
            words[0],
            "is a number with a unit or a sign. Add --numeric if all the cells have one unit. "
            "Otherwise correct them, or read them as text with --nominal.",
        )
    elif has_amounts(numbers):
        values = {parse(text, ".") or parse(text, ",") or 0 for text in numbers}
        are_rare = 10 * sum(counts[word] for word in words) <= rows
        if are_rare or (len(words) <= min(3, len(numbers) - 2) and not are_codes(values, rows)):
            yield Ambiguity(
                words[0],
                f"is among numbers. Correct the text ({listed(words, 5)}), list it in --na if it "
                "means missing, or read the column as text with --nominal.",
            )


def _is_measure(text: str) -> bool:
    match = _MEASURE.fullmatch(text)
    return bool(match and is_number(match[1]))


def find_missing_words(texts: Collection[str]) -> Iterator[Ambiguity]:
    """Find a word such as NA that was not settled as missing."""
    for text in filter(MAY_MEAN_MISSING.__contains__, texts):
        yield Ambiguity(
            text,
            "may mean missing, or be a level. List all that means missing in --na, "
            "or keep it as a level with --nominal.",
        )


def find_lost_ranges(scale: Scale) -> Iterator[Ambiguity]:
    """Find a range that a spreadsheet has turned into a date, if its place is no longer known."""
    for text in dates_among_ranges(scale.levels) if scale.kind == "nominal" else ():
        yield Ambiguity(
            text,
            "is a date among ranges, which a spreadsheet has probably changed. Give the levels' "
            "order with --ordered COL=LOW,..., or do without one with --nominal.",
        )
