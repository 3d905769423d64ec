"""The grammar of numbers: either decimal mark, thousands separators, and a unit sign."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from math import isfinite, nan
from typing import Any

from whycheck._errors import shortened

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
_SIMPLE = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_IP_ADDRESS = re.compile(r"\d{1,3}(\.\d{3}){3}")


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
        return float(text) if simple[1] else int(text)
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


def column_mark(
    texts: Collection[str], elsewhere: Collection[str], refuse: Callable[[str, str], Exception]
) -> str:
    """A column's decimal mark, given the marks that other columns show.

    Where either mark could give a wrong number, it raises `refuse(text, problem)`.
    """
    shown = marks_shown(texts)
    if len(shown) == 2:
        raise refuse(
            shown[","],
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
        raise refuse(
            doubtful,
            "may have a decimal mark or a thousands separator. Save the file with decimal points "
            "and no thousands separators, or name the decimal mark with --decimal '.' or "
            "--decimal ','. For text, add --nominal.",
        )
    return "."
