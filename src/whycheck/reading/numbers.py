"""The grammar of numbers, with either decimal mark, thousands separators and a unit sign.

A number that could be read in two ways is refused, with the options that choose.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from math import isfinite, nan
from typing import Any

from whycheck._errors import listed, shortened

Number = int | float
MOST_CODES = 10
"""Whole numbers with more distinct values are quantities."""

CURRENCY_SIGN = "[{}]".format(
    "".join(each for each in map(chr, range(2**16)) if unicodedata.category(each) == "Sc")
)
_CURRENCY = (
    rf"[A-Z]{{0,2}}{CURRENCY_SIGN}|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|BRL|MXN|SEK|NOK|DKK|PLN"
    r"|CZK|HUF|RUB|ZAR|KRW|SGD|HKD|Rs\.?|kr\.?|zł|Kč|[元円원]"
)
_UNIT = re.compile(f"{_CURRENCY}|%")
_PARENTHESES = re.compile(r"([^\d.,()+-]*)\(([^()+-]*)\)([^\d.,()+-]*)")
_LATE_MINUS = re.compile(r"\d++(?:[.,]\d++)++-")
_DASH = re.compile(rf"(?:{_CURRENCY})\s*-|-\s*(?:{_CURRENCY})")
_WORD = re.compile(r"^[^\W\d]++\.?|(?<=[\d\s])[^\W\d]++$")
_TRUTH_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SIMPLE = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?(e[+-]?[0-9]{1,2})?")
"""Most numbers are written as programs print them, and need none of the grammar."""
_IP_ADDRESS = re.compile(r"\d{1,3}(\.\d{3}){3}")
TIME_OR_MONTH = re.compile(r"(?!0\.)\d\d?\.([0-5]\d|(19|20)\d\d)")
"""As in 8.30 and 01.2024, which are written with a point even where it separates thousands."""
_MAY_BE_THOUSANDS = re.compile(r"(?<!\d)[1-9]\d{0,2}\.\d{3}(?!\d|[eE][+\-\d])")
_MEASURE = re.compile(
    r"[<>≤≥~]?=? ?(.*\d) ?(-|[mk]?g|lbs?|oz|[mck]?m|mi|ft|ml|°[CF]|[KMGT]B|secs?|mins?|hours?|days?"
    r"|weeks?|months?|years?|yrs?)?"
)
"""A number with a unit or a bound, such as `71 kg` or `<0.5`."""


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands} '\u00a0\u202f\u2019][0-9]{{3}})++"
    if thousands == ",":
        grouped += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # As in India: 1,23,456.
    return re.compile(
        rf"(?P<sign>[+-]?)(?P<before>(?:{_CURRENCY})?\s*+)(?P<late_sign>-?)(?=[{decimal}]?[0-9])"
        rf"(?P<whole>(?P<grouped>{grouped})|[0-9]++)?(?:[{decimal}](?P<fraction>[0-9]*+))?"
        rf"(?P<power>[eE][+-]?[0-9]{{1,3}})?(?P<after>\s?(?:{_UNIT.pattern})?)"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def parse(text: str, decimal: str, *, bare: bool = False) -> Number | None:
    """The finite number that a text spells with this decimal mark, or None.

    Whole numbers are exact. A `bare` number has no unit and no thousands separator.
    """
    if (simple := _SIMPLE.fullmatch(text)) and (decimal == "." or not simple[1]):
        return float(text) if simple.lastindex else int(text)
    if len(text) >= 400 or _IP_ADDRESS.fullmatch(text):
        return None
    # Accountants write a negative amount in parentheses or as 1.50-, and nothing as a dash.
    if not bare and (negative := _PARENTHESES.fullmatch(text)):
        text = "-" + "".join(negative.groups())
    elif not bare and _LATE_MINUS.fullmatch(text):
        text = "-" + text[:-1]
    elif not bare and _DASH.fullmatch(text):
        return 0
    found = _GRAMMARS[decimal].fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    # Without a space, AUD1 and CAD-101 are codes.
    if not found or (found["sign"] and found["late_sign"]) or found["before"].isalpha():
        return None
    if bare and any(found.group("before", "grouped", "after")):
        return None
    digits = found["sign"] + found["late_sign"] + re.sub(r"\D", "", found["whole"] or "0")
    if found["fraction"] is None and not found["power"] and len(digits.lstrip("+")) < 19:
        return int(digits)
    number = float(f"{digits}.{found['fraction'] or 0}{found['power'] or ''}")
    return number if isfinite(number) else None


def parse_number(text: str) -> float:
    """A bare number with either decimal mark, or a truth word as 0 or 1. NaN for anything else."""
    number = parse(text, "," if "," in text else ".", bare=True)
    return _TRUTH_WORDS.get(text.casefold(), nan) if number is None else float(number)


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return bool(_SIMPLE.fullmatch(text)) or any(parse(text, mark) is not None for mark in ".,")


def has_amounts(numbers: Collection[str]) -> bool:
    """Tell whether any of these is surely an amount. (1), (2) and (3) are labels, not debts."""
    return any(not re.fullmatch(r"\([\d.,]*\)", text) for text in numbers)


def are_codes(values: Collection[Any], rows: int) -> bool:
    """Tell whether these distinct numbers are whole, few and repeated."""
    if len(values) > MOST_CODES or any(value % 1 or abs(value) > 2**53 for value in values):
        return False
    return 2 * len(values) <= rows or set(values) in ({0, 1}, {-1, 1})


def units(texts: Iterable[str]) -> set[str]:
    """The unit signs of these numbers, with "" for none. Zero is the same in any unit."""
    # Without their outer digits, a column's texts are few, and quick to search.
    around = {text.strip("0123456789+-") for text in texts if text != "0"}
    return {"".join(_UNIT.findall(text)) for text in around}


def shared_word(texts: Iterable[str]) -> str:
    """The one word that stands before or after all of these numbers, such as `kg`, or else ""."""
    words = {"".join(_WORD.findall(text)) for text in texts if text != "0"}
    return words.pop() if len(words) == 1 else ""


def marks_shown(texts: Iterable[str]) -> dict[str, str]:
    """Each decimal mark that some number can only be read with, and one such number."""
    shown: dict[str, str] = {}
    for text in texts:
        if "," in text or ("." in text and "." not in shown):
            fitting = [mark for mark in ".," if parse(text, mark) is not None]
            if len(fitting) == 1:
                shown.setdefault(fitting[0], text)
    return shown


class CellFault(Exception):
    """A cell's text, and the rest of a sentence that says why it cannot be read."""


def parse_column(
    cells: list[str], word: str, decimal: str | None, elsewhere: Collection[str]
) -> dict[str, Number]:
    """Return each cell's number, read without a `word` such as `kg`.

    Unless `decimal` or the column shows the decimal mark, those that are shown `elsewhere` decide.
    """
    texts = [cell.replace(word, "").strip() for cell in cells] if word else cells
    mark, number_of = decimal or _choose_decimal_mark(cells, texts, elsewhere), {}
    for cell, text in zip(cells, texts, strict=True):
        if (number := parse(text, mark)) is None:
            remedy = "Correct it, or list it in --na if it stands for a missing value."
            if is_number(cell):
                remedy = f"The decimal mark is taken to be `{mark}`; --decimal changes it."
            raise CellFault(cell, f"is not a finite number. {remedy}")
        number_of[cell] = number
    return number_of


def _choose_decimal_mark(cells: list[str], texts: list[str], elsewhere: Collection[str]) -> str:
    shown = marks_shown(texts)
    if len(shown) == 2:
        raise CellFault(
            cells[texts.index(shown[","])],
            f"needs a decimal comma, while `{shortened(shown['.'])}` needs a decimal point. "
            "Use one decimal mark in the column. For text, add --nominal.",
        )
    if shown:
        return next(iter(shown))
    with_comma = next((text for text in texts if "," in text), None)
    with_point = next((text for text in texts if "." in text), None)
    if with_comma and not with_point and len(elsewhere) == 1:
        return next(iter(elsewhere))
    if doubtful := with_comma or (with_point if "," in elsewhere else None):
        raise CellFault(
            cells[texts.index(doubtful)],
            "may have a decimal mark or a thousands separator. Save the file with decimal points "
            "and no thousands separators, or name the decimal mark with --decimal '.' or "
            "--decimal ','. For text, add --nominal.",
        )
    return "."


def refuse_thousands(texts: Collection[str], marks: Mapping[str, str]) -> None:
    """Refuse a number such as 1.250, unless the examples in `marks` show what a point means."""
    if all(map(TIME_OR_MONTH.fullmatch, marks.values())) and not marks_shown(texts):
        for text in filter(_MAY_BE_THOUSANDS.search, texts):
            raise CellFault(
                text,
                "may have a decimal point or a thousands separator. Name the decimal mark with "
                "--decimal '.' or --decimal ','. For text, add --nominal.",
            )


def refuse_mixed_units(texts: Collection[str]) -> None:
    """Refuse a number whose currency or percent sign differs from another's."""
    if len(signs := sorted(units(texts))) > 1:
        raise CellFault(
            next(text for text in texts if units([text]) == {signs[0]}),
            f"is among numbers in different units ({listed(sign or 'none' for sign in signs)}). "
            "Convert them to one, or read the column as text with --nominal.",
        )


def refuse_labels(numbers: Mapping[str, Number], rows: int, *, has_gaps: bool) -> None:
    """Refuse unitless numbers that may be labels, which reading them as numbers would garble."""
    values, remedy = set(numbers.values()), "Add --numeric for quantities, or --nominal for labels."
    if values == {0, 1}:
        return  # Flags are neither labels nor codes.
    bracketed = [text for text in numbers if text[0] == "("]
    has_minus = any(number < 0 and text[0] != "(" for text, number in numbers.items())
    # Accountants write no minus sign, and their amounts are not a few small codes.
    if bracketed and (has_minus or are_codes(values, rows)):
        raise CellFault(bracketed[0], f"may be a negative number or a label. {remedy}")
    if min(values, default=0) < 0:
        return  # No code is negative.
    first: dict[Number, str] = {}
    for text, number in numbers.items():
        # Missing cells make a column one of floats, which hold only about 16 digits.
        twin = first.setdefault(float(number) if has_gaps else number, text)
        if twin != text and number and re.sub(r"\D", "", twin) != re.sub(r"\D", "", text):
            problem = f"and `{shortened(twin)}` are one number, but may be two codes. {remedy}"
            raise CellFault(text, problem)


def refuse_numbers_among_text(counts: Mapping[str, int], *, has_order: bool) -> None:
    """Refuse what keeps a column of quantities from being read as one. `counts` has its texts."""
    rows, words = sum(counts.values()), [text for text in counts if not is_number(text)]
    numbers = counts.keys() - words
    # A few repeated texts, such as 1, 2 and `more`, or `36 months` and `60 months`, are labels.
    are_few = are_codes(range(len(counts)), rows)
    if not (words or are_few):
        refuse_mixed_units(counts)
    if not words or (2 * len(counts) <= rows and has_order):
        return
    if not are_few and all(m and is_number(m[1]) for m in map(_MEASURE.fullmatch, words)):
        raise CellFault(
            words[0],
            "is a number with a unit or a sign. Add --numeric if all the cells have one unit. "
            "Otherwise correct them, or read them as text with --nominal.",
        )
    if has_amounts(numbers):
        values = {parse(text, ".") or parse(text, ",") or 0 for text in numbers}
        are_rare = 10 * sum(counts[word] for word in words) <= rows
        if are_rare or (len(words) <= min(3, len(numbers) - 2) and not are_codes(values, rows)):
            raise CellFault(
                words[0],
                f"is among numbers. Correct the text ({listed(words, 5)}), list it in --na if it "
                "means missing, or read the column as text with --nominal.",
            )
