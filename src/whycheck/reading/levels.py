"""The levels of a categorical column: their spellings, their order, and the column's kind."""

import re
import unicodedata
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Any

from whycheck._errors import InputError, listed, shortened, suggestion
from whycheck.reading.grid import GIVEN
from whycheck.reading.numbers import CURRENCY_SIGN, has_amounts, is_number, units
from whycheck.reading.options import Kind

MISSING = ("?", "nan", "NaN", "NAN", "<NA>")
_WRITTEN_BY_PROGRAMS = {"#N/A", "#NA", "NULL", "[NULL]", "#NULL!", "\\N"}
MAY_MEAN_MISSING = {"NA", "N/A", "n/a", "null", *_WRITTEN_BY_PROGRAMS}
MISSING_AMONG_NUMBERS = {"na", ".", *MAY_MEAN_MISSING}
_PLACE_CODE = re.compile(r"[A-Z]{2}|EMEA|APAC|LATAM")
"""Beside these, NA may be North America or Namibia."""
_FALSE_AND_TRUE = [
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("off", "on"),
    ("absent", "present"),
    ("negative", "positive"),
]
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")

# Each scale runs from low to high, and `|` joins words of one rank.
_SCALES = [
    "none|no|zero, very low|vlow, low|lo, medium|med|mid|middle|moderate|normal|average, "
    "high|hi, very high|vhigh",
    "tiny|very small, small, medium|med|mid, big|large, very big|very large|huge",
    "very short, short, medium|average, long|tall, very long|very tall",
    "very bad|very poor, bad|poor, fair|average|ok|neutral, good, very good|vgood, excellent",
    "unacc, acc, good, vgood",
    "none|absent|no, minimal, mild|slight, moderate, severe, very severe|critical|extreme",
    "never|no, rarely|seldom, occasionally, sometimes, often|frequently, "
    "usually|very often, always",
    "never, yearly, monthly, weekly, daily",
    "strongly disagree, disagree, somewhat disagree, neutral|neither agree nor disagree, "
    "somewhat agree, agree, strongly agree",
    "very dissatisfied, dissatisfied, neutral, satisfied, very satisfied",
    "cold, cool, mild, warm, hot",
    "young, middle aged|middle, old|senior|elderly",
    "first, second, third, fourth, fifth",
    "monday|mon, tuesday|tue, wednesday|wed, thursday|thu, friday|fri, saturday|sat, sunday|sun",
    "january|jan, february|feb, march|mar, april|apr, may, june|jun, july|jul, august|aug, "
    "september|sep, october|oct, november|nov, december|dec",
]
_RANKS = [
    {word: rank for rank, words in enumerate(scale.split(", ")) for word in words.split("|")}
    for scale in _SCALES
]
_N = CURRENCY_SIGN + r"?(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?k?|-?inf)"
_UNIT_SIZES = [
    {"min": 1, "hour": 60, "day": 1440, "week": 10_080, "month": 43_830, "year": 525_960},
    {"mm": 1, "cm": 10, "km": 10**6},
]
_UNIT_NAME = re.compile(r"%|year|yr|month|week|day|hour|min|mm|cm|km|kg")
_UNIT = rf"(?: ?(?:{_UNIT_NAME.pattern})s?)?"
_RANGE = re.compile(rf"[\[(]?{_N} ?(?:-|\u2013|to|\.\.|, |,(?=.*[\])]$)) ?{_N}[\])]?{_UNIT}")
_BELOW = re.compile(rf"(?:<=?|≤|lt|le|under|below|less than|up to) ?{_N}{_UNIT}")
_ABOVE = re.compile(rf"(?:>=?|≥|gt|ge|over|above|more than) ?{_N}{_UNIT}")
_UPWARD = re.compile(rf"{_N} ?(?:\+|-?more|plus|(?:or|and) (?:more|over|above|older)){_UNIT}")
_SINGLE = re.compile(rf"{_N}(?:st|nd|rd|th)?{_UNIT}")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)}|mär|mrz|mai|okt|dez|ene|abr|ago|dic)[a-z]*\.?"
_DATE = re.compile(
    rf"\d\d?[-. /]+{_MONTH}([-. /]\d+)?|{_MONTH}[- ]\d\d?"
    r"|\d{4}-\d\d-\d\d( 00:00:00)?|\d\d?[/.]\d\d?[/.]\d{2,4}|[34]\d{4}"
)


@dataclass(frozen=True)
class Scale:
    """A categorical column's kind and its levels in order, with the reason for them."""

    kind: Kind
    levels: list[Any]
    reason: str


def missing_markers(
    texts: Collection[str], na: Sequence[str] | None, declared: Sequence[str], *, keeps_words: bool
) -> list[str]:
    """Find the texts of a column that surely stand for a missing value.

    `declared` are levels that the source lists. With `keeps_words`, NA among text is a level.
    """
    if na is not None:
        # -999 must also match the -999.0 that a column of floats is saved with.
        missing = {"", *na, *(f"{text}.0" for text in na)}
        if declared and "?" not in declared:
            missing.add("?")
        return [text for text in texts if text in missing]
    missing = {"", *MISSING} - set(declared)
    rest = [text for text in texts if text not in missing and text not in MISSING_AMONG_NUMBERS]
    if not declared and len(rest) < len(texts):
        if has_amounts(rest) and all(map(is_number, rest)):
            missing |= MISSING_AMONG_NUMBERS
        elif not keeps_words:
            missing |= _WRITTEN_BY_PROGRAMS
            has_other_marker = not missing.isdisjoint(texts)
            has_places = any(map(_PLACE_CODE.fullmatch, rest)) and not false_then_true(rest)
            # Beside empty cells, N/A may be an answer. Alone, its rows stay apart either way.
            if not (has_other_marker or (has_places and "NA" in texts)):
                missing |= MAY_MEAN_MISSING
    return [text for text in texts if text in missing]


def guessed_scale(levels: Sequence[Any], otherwise: str) -> Scale:
    """The scale that levels suggest by themselves. `otherwise` is the reason if they do not."""
    if pair := false_then_true(levels):
        return Scale("boolean", pair, "a false and a true value")
    natural = natural_order(levels)
    if natural and len(levels) > 2:
        ordered, what = natural
        reason = otherwise if what == "numbers" else f"its levels are {what}"
        return Scale("ordered", ordered, reason)
    return Scale("nominal", natural[0] if natural else _alphabetical(levels), otherwise)


def declared_scale(levels: Sequence[Any], by: str) -> Scale:
    """The scale of levels that a source declares.

    Their declared order stands, unless it is only the alphabet's and they have their own.
    """
    guess, reason = guessed_scale(levels, ""), f"declared by {by}"
    if guess.kind == "boolean" or (guess.kind == "ordered" and guess.levels == list(levels)):
        return Scale(guess.kind, guess.levels, reason)
    if guess.kind == "ordered" and list(levels) == sorted(levels, key=str):
        return Scale("ordered", guess.levels, "their own order; the declared one is alphabetical")
    if guess.kind == "ordered":
        # As an ordered column, it would turn the meaning of `<` in a rule around.
        reason += ", and not from low to high"
    return Scale("nominal", list(levels), reason)


def given_scale(
    name: str, levels: Sequence[Any], kind: Kind, order: Sequence[str], occurring: Container[Any]
) -> Scale:
    """The scale of the kind and order that the user asked for.

    `levels` come in the order that they would otherwise have.
    """
    used = [level for level in levels if level in occurring]
    if kind == "boolean":
        two = levels if len(levels) == 2 else used
        if len(two) != 2:
            raise InputError(
                f"`{name}` cannot be Boolean, since it needs two levels and has {len(used):,}: "
                f"{listed(used, 8)}."
            )
        return Scale(kind, false_then_true(two) or list(two), GIVEN)
    if kind == "ordered" and order:
        return Scale(kind, _in_order(name, levels, order, used), GIVEN)
    natural = natural_order(levels) if kind == "ordered" else None
    return Scale(kind, natural[0] if natural else list(levels), GIVEN)


def _in_order(
    name: str, levels: Sequence[Any], order: Sequence[str], used: Sequence[Any]
) -> list[Any]:
    known = {folded(str(level)): level for level in levels} | {str(each): each for each in levels}
    found = [known.get(text, known.get(folded(text))) for text in order]
    placed = set(found)
    left = [level for level in used if level not in placed]
    if left and None in placed:
        wrong = order[found.index(None)]
        raise InputError(f"`{wrong}` is not a level of `{name}`. {suggestion(wrong, left)}")
    if left:
        raise InputError(f"the order of `{name}` lacks {listed(left)}. List every level.")
    # A level that this table happens to lack keeps its place on the scale.
    whole = all(isinstance(level, int) for level in levels)
    ordered = [
        (int(text) if whole and text.isdecimal() else text) if level is None else level
        for text, level in zip(order, found, strict=True)
    ]
    if len(set(ordered)) < len(ordered):
        raise InputError(f"the order of `{name}` has a level twice. List each once.")
    return ordered


def as_integers(levels: Sequence[str]) -> list[Any]:
    """Levels as integers if all are written as such. `01` is not."""
    return [*map(int, levels)] if all(map(_WHOLE.fullmatch, levels)) else list(levels)


def false_then_true(levels: Collection[Any]) -> list[Any] | None:
    """The two levels in that order, if they are a pair such as no and yes."""
    by_word = {str(level).casefold().removesuffix(".0"): level for level in levels}
    for pair in _FALSE_AND_TRUE if len(levels) == 2 else ():
        if set(pair) == set(by_word):
            return [by_word[word] for word in pair]
    return None


def folded(text: str) -> str:
    """The text without differences of letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def merge_spellings(
    name: str, counts: Mapping[str, int], keep_case: bool | None
) -> tuple[dict[str, str], list[str]]:
    """Map each spelling to its level, which is the most common form, and say what was merged."""
    groups: dict[str, list[str]] = {}
    for text in sorted(counts, key=lambda each: (-counts[each], each)):
        # UCI's test files end each class with a stop.
        groups.setdefault(re.sub(r"(?<=\w[^\W\d])[.,;]$", "", folded(text)), []).append(text)
    varied = [group for group in groups.values() if len(group) > 1]
    if keep_case or not varied:
        return {text: text for text in counts}, []
    shown = listed(" / ".join(shortened(text, 18) for text in group) for group in varied)
    is_evident = false_then_true(groups) or set(groups) == {"f", "m"}
    if keep_case is None and not is_evident and any(_may_differ(g, counts) for g in varied):
        raise InputError(
            f"`{name}` has short codes that differ only in letter case: {shown}. "
            "Add --keep-case if they are different levels, or --merge-case if they are not."
        )
    return {text: group[0] for group in groups.values() for text in group}, [
        f"`{name}` spells a level in several ways, which are read as one: {shown}."
    ]


def _may_differ(spellings: list[str], counts: Mapping[str, int]) -> bool:
    """Tell whether letter case may carry meaning here, as in the genotypes Aa and aa."""
    word, second = spellings[0].casefold(), counts[spellings[1]]
    is_code = sum(map(str.isalpha, word)) <= 2 and word not in ("no", "on", "ok", "ja", "si")
    if not is_code or folded(spellings[0]) != folded(spellings[1]):
        return False
    # A genotype may be as rare as a slip of the hand.
    return word == 2 * word[0] or second >= max(2, counts[spellings[0]] / 10)


def natural_order(levels: Sequence[Any]) -> tuple[list[Any], str] | None:
    """The levels from low to high and what they are, if they say so themselves."""
    if not 2 <= len(levels) <= 200:
        return None
    texts = [str(level).casefold()[:100] for level in levels]
    dates = {date.casefold() for date in dates_among_ranges(levels)}
    spans = [
        (size * span[0], size * span[1])
        for text, size in zip(texts, _unit_sizes(texts), strict=False)
        if (span := _span_before_date(text) if text in dates else _span(text))
    ]
    if len(spans) == len(levels):
        ranked = sorted(range(len(levels)), key=spans.__getitem__)
        steps = pairwise(spans[position] for position in ranked)
        if all(lower[1] <= upper[0] and lower != upper for lower, upper in steps):
            what = "numbers" if all(low == high for low, high in spans) else "ranges"
            return [levels[position] for position in ranked], what
    words = [re.sub(r"[-_ ]+", " ", text) for text in texts]
    for ranks in _RANKS:
        if set(words) <= set(ranks) and len({ranks[word] for word in words}) == len(levels):
            ranked = sorted(range(len(levels)), key=lambda position: ranks[words[position]])
            return [levels[position] for position in ranked], "words of a scale"
    return None


def _alphabetical(levels: Sequence[Any]) -> list[Any]:
    """The levels sorted without regard to letter case, and with `a2` before `a10`."""

    def key(level: Any) -> tuple[list[Any], str]:
        pieces = re.split(r"([0-9]{1,18})", str(level).casefold())
        return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], str(level)

    is_text = any(isinstance(level, str) for level in levels)
    return sorted(levels, key=key) if is_text else sorted(levels)


def dates_among_ranges(levels: Sequence[Any]) -> list[str]:
    """Find the dates among ranges: a spreadsheet turns `10-14` into the 14th of October."""
    texts = [level for level in levels if isinstance(level, str) and len(level) < 30]
    dates = [text for text in texts if _DATE.fullmatch(text.casefold())]
    ranges = [text for text in texts if re.fullmatch(r"\d{1,3} ?- ?\d{1,3}", text)]
    return dates if ranges and 2 * len(dates + ranges) > len(levels) else []


def _span_before_date(text: str) -> tuple[float, float] | None:
    """Recover the range that became `14-oct`, `oct-14` or `2024-10-14`."""
    months = [number for number, month in enumerate(_MONTHS, start=1) if month in text]
    ends = months + [int(digits) for digits in re.findall(r"\d+", text) if len(digits) <= 2]
    if len(ends) != 2 and not (len(ends) == 5 and text.endswith("00:00:00")):
        return None
    return min(ends[:2]), max(ends[:2])


def _unit_sizes(texts: list[str]) -> list[int]:
    """Give the size of each level's unit, so that 6 months come before 1 year.

    The list is empty if the units cannot be compared.
    """
    names = ["".join(_UNIT_NAME.findall(text)).replace("yr", "year") for text in texts]
    signs = units(texts)
    # A range may leave out the sign that its neighbours have, but 0.07 beside 5% may mean 7%.
    if len(set("".join(signs))) > 1 or (len(signs) > 1 and all(map(is_number, texts))):
        return []
    if len(set(names) - {""}) <= 1:
        return [1] * len(texts)
    sizes = next((sizes for sizes in _UNIT_SIZES if set(names) <= set(sizes)), {})
    return [sizes[name] for name in names if sizes]


def _span(text: str) -> tuple[float, float] | None:
    """The lowest and highest number that a level such as `5-9` or `<18` covers."""
    if text == "more":
        return inf, inf
    if (found := _SINGLE.fullmatch(text)) and "inf" not in text:
        return _amount(found[1]), _amount(found[1])
    if found := _RANGE.fullmatch(text):
        low, high = _amount(found[1]), _amount(found[2])
        if found[2].endswith("k") and 1000 * low < high:
            low *= 1000
        return (low, high) if low <= high else None
    if found := _BELOW.fullmatch(text):
        return -inf, _amount(found[1])
    if found := _ABOVE.fullmatch(text) or _UPWARD.fullmatch(text):
        return _amount(found[1]), inf
    return None


def _amount(text: str) -> float:
    return float(text.replace(",", "").removesuffix("k")) * (1000 if text.endswith("k") else 1)
