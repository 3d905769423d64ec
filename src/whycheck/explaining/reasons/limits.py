"""Checks the attributes and levels that a user names, and turns them into positions and codes."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import ge, le
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from whycheck._arrays import Codes, Floats
from whycheck._errors import InputError, listed, shortened, suggestion
from whycheck.explaining.labels import exact_names
from whycheck.explaining.prepared import Coding
from whycheck.explaining.reasons.settings import DIRECTIONS, ChangeSettings
from whycheck.explaining.units import find_class
from whycheck.models.model import Outputs
from whycheck.proofs.limits import Limit, Limits, Step
from whycheck.proofs.plausible import AttributeLinks
from whycheck.rules.requirement import Requirement
from whycheck.rules.rule import Rule
from whycheck.tables.intervals import Intervals, is_narrow, number_dtype
from whycheck.tables.scales import Member, holds_times, scale_of
from whycheck.tables.table import MISSING, Attribute, Table

_STEP = re.compile(r"(\+-?|\+/-|±)\s*[\d.]|-0$")
_THOUSANDS = re.compile(r"(?<!\d)(?<!\d[.,])-?\d{1,3}(,\d{3})+(?!\d)")
_NO_LEVELS: Codes = np.zeros(0, np.int32)
_Place = tuple[int, int | None]
"""An attribute, and one of its members unless the whole is meant."""


def position_of(table: Table, name: str, setting: str) -> int:
    if name in table.names:
        return table.names.index(name)
    group = next((each.name for each in table.attributes if name in each.columns), None)
    remedy = f"Name its group, `{group}`." if group else suggestion(name, table.names)
    if "," in name or sum(each.startswith(f"{name}_") for each in table.names) > 1:
        remedy = "To make several columns one attribute, use `groups` (--group)."
    raise InputError(
        f"`{setting}` names `{shortened(name)}`, which is not an attribute of the model. {remedy}"
    )


def checked_limits(coding: Coding, offered: Codes, settings: ChangeSettings) -> Limits:
    """Return the limits by position and code.

    `offered` is rows whose levels a change may take, though proofs do not range over them.
    """
    table, members = coding.given.user.table, coding.ladders.members
    fixed = {_find(coding, name, "fixed") for name in settings.fixed}
    if sum(member is None for _, member in fixed) == len(table.attributes):
        raise InputError("`fixed` names every attribute, which leaves nothing to change.")
    limits = {place: Limit(levels=_NO_LEVELS) for place in fixed if place[1] is not None}
    for setting in ("only", "by"):
        for name, given in getattr(settings, setting).items():
            position, _ = place = _find(coding, name, setting)
            if fixed & {place, (position, None)}:
                raise InputError(
                    f"`{name}` is in both `fixed` and `{setting}`. Leave it out of one."
                )
            found = (
                _only(coding, offered, place, given)
                if setting == "only"
                else _by(members[position], place, name, given)
            )
            for place, more in found:
                limits[place] = limits.get(place, Limit())._replace(**more)
                _require_a_way(name, limits[place])
    rules = [f"({rule})" if settings.require[1:] else rule for rule in settings.require]
    wholes = {place[0]: limit for place, limit in limits.items() if place[1] is None}
    return Limits(
        {position for position, member in fixed if member is None},
        wholes,
        {(n, member): limit for (n, member), limit in limits.items() if member is not None},
        links=coding.links if settings.plausible else AttributeLinks(),
        requirement=Requirement(Rule(" and ".join(rules)), table) if rules else None,
        toward=wanted_class(coding.given.user.outputs, settings.toward),
        wants_room=settings.room,
    )


def wanted_class(outputs: Outputs, toward: Any) -> int | None:
    return None if toward is None else find_class(outputs, toward, "`toward`")


def _find(coding: Coding, name: str, setting: str) -> _Place:
    table = coding.given.user.table
    for position, members in enumerate(() if name in table.names else coding.ladders.members):
        if len(members) > 1 and name in table.attributes[position].columns:
            return position, table.attributes[position].columns.index(name)
    return position_of(table, name, setting), None


def _ordered(members: list[Member], place: _Place) -> list[_Place]:
    """List the columns that have an order, of those that a name stands for."""
    position, member = place
    if member is not None or len(members) == 1:
        return [place] * members[member or 0].is_ordered
    return [(position, n) for n, each in enumerate(members) if each.is_ordered]


def _only(
    coding: Coding, offered: Codes, place: _Place, allowed: Any
) -> Iterator[tuple[_Place, dict[str, Any]]]:
    (position, member), members = place, coding.ladders.members[place[0]]
    attribute = coding.given.user.table.attributes[position]
    known = np.union1d(coding.prover.levels[position], offered[:, position])
    if member is not None:
        attribute, known = members[member].attribute, np.unique(members[member].codes[known])
    if attribute.holds_numbers and isinstance(allowed, str):
        _require_no_thousands(attribute, allowed)
    direction, rest = split_direction(attribute, allowed)
    if direction and not _ordered(members, place):
        raise InputError(
            f"`{attribute.name}` cannot go only {direction}, since its levels have no order. "
            "List the levels that it may take instead."
        )
    for ordered in _ordered(members, place) if direction else ():
        yield ordered, {"direction": DIRECTIONS[direction]}
    if direction and rest is None:
        return
    if attribute.holds_numbers and (ends := range_of(attribute.name, rest)):
        _require_room_in_dtype(attribute, ends)
    if intervals := coding.discretizer.intervals.get(position):
        yield place, _numbers(attribute, intervals, rest)
    else:
        span = range_of(attribute.name, rest) if attribute.holds_numbers else None
        yield place, {"levels": _codes(attribute, known, rest), "span": span}


def _require_room_in_dtype(attribute: Attribute, ends: tuple[float, float]) -> None:
    """Refuse a range that runs past its column's integers, since only those are searched."""
    if (dtype := number_dtype(attribute.arrays[0].dtype)) is None or not is_narrow(dtype):
        return
    limits = np.iinfo(dtype)
    if any(not limits.min <= end <= limits.max for end in ends if abs(end) < np.inf):
        raise InputError(
            f"`only` gives `{attribute.name}` a range that its dtype, {dtype}, cannot hold. Keep "
            f"it within {limits.min}..{limits.max}, or give the column a wider dtype."
        )


def _require_no_thousands(attribute: Attribute, text: str) -> None:
    """Refuse a comma that may stand between thousands, since commas part a list."""
    for match in _THOUSANDS.finditer(text):
        number, largest = match[0].replace(",", ""), np.nanmax(abs(attribute.numbers()), initial=0)
        if ".." in text or ",0" in match[0] or abs(int(number)) <= 10 * largest:
            raise InputError(
                f"`only` gives `{attribute.name}` `{shortened(match[0])}`, which is ambiguous. "
                f"Write `{shortened(number)}` for one number, or "
                f"`{shortened(match[0].replace(',', ', '))}` for a list."
            )


def split_direction(attribute: Attribute, allowed: Any) -> tuple[str, Any]:
    """Take `up` or `down` out of a limit. What is left may be None."""
    is_text, has_order = isinstance(allowed, str), scale_of(attribute) is not None
    if not (is_text or pd.api.types.is_list_like(allowed)):
        return "", allowed
    items = re.split(r",|(?i:(?<=^up)|(?<=^down))\s", allowed.strip()) if is_text else [*allowed]
    words = [each for each in items if isinstance(each, str) and each.strip().lower() in DIRECTIONS]
    # A level may be called `up`.
    is_level = bool(words) and words[0].strip() in attribute.level_names()
    if len(words) == 1 and not (is_level and (items[1:] or not is_text or not has_order)):
        items = [each for each in items if each is not words[0]]
    elif has_order and len(items) == 1 and ".." in str(items[0]):
        words = [""]
    else:
        return "", allowed
    is_whole = len(items) == 1 and (".." in str(items[0]) or pd.api.types.is_list_like(items[0]))
    rest = ",".join(items) if is_text else items[0] if is_whole else items
    return words[0].strip().lower(), rest if items else None


def _by(
    members: list[Member], place: _Place, name: str, given: Any
) -> Iterator[tuple[_Place, dict[str, Any]]]:
    ordered, step = _ordered(members, place), step_of(name, given)
    if len(ordered) > 1:
        columns = listed([members[n or 0].attribute.name for _, n in ordered])
        raise InputError(f"`by` names the group `{name}`. Name one of its members: {columns}.")
    attribute = members[ordered[0][1] or 0].attribute if ordered else None
    if attribute is None or holds_times(attribute):
        raise InputError(
            f"`by` names `{name}`, which is no number and no ordered category. Use `only`."
        )
    levels = attribute.levels.iloc[:, 0]
    if any(step.shares) and isinstance(levels.dtype, pd.CategoricalDtype):
        raise InputError(f"`{name}` moves by whole levels, so `by` cannot give it a percentage.")
    is_whole = infer_dtype(levels) in ("integer", "boolean", "categorical")
    low, high = (np.ceil(step.amounts[0]), np.floor(step.amounts[1])) if is_whole else step.amounts
    is_empty = low > high or low == high == 0
    if any(step.shares):
        is_empty = step.shares[0] > step.shares[1] and not any(step.amounts)
    if is_empty:
        raise InputError(
            f"`by` allows `{name}` no move. Give the least first, or put it in `fixed`."
        )
    yield ordered[0], {"step": step}


def step_of(name: str, given: Any) -> Step:
    """Read a pair, `low..high` or `±most`. An end is a number, a percentage, or left out."""
    ends = list(given) if isinstance(given, list | tuple | np.ndarray) else str(given).split("..")
    if len(ends) == 1 and (both := re.fullmatch(r"\s*(?:±|\+/?-)(.+)", str(ends[0]))):
        ends = [f"-{both[1].strip()}", both[1]]
    texts = ["" if end is None else str(end).strip() for end in ends]
    with suppress(ValueError):
        sizes = [
            float(text.removesuffix("%") if text else usual)
            for text, usual in zip(texts, ("-inf", "inf"), strict=True)
        ]
        is_share = np.array([text.endswith("%") for text in texts])
        if not np.isnan(sizes).any():
            amounts, percentages = np.where(is_share, 0, sizes), np.where(is_share, sizes, 0)
            return Step(tuple(amounts), tuple(percentages / 100))
    raise InputError(
        f"`by` gives `{name}` `{shortened(str(given))}`. Give the least and the most that a change "
        "may add, as in (0, 5), `0..5` or `-10%..10%`."
    )


def _require_a_way(name: str, limit: Limit) -> None:
    if limit.step and limit.direction:
        furthest = np.add(limit.step.amounts, limit.step.shares)[int(limit.direction > 0)]
        if limit.direction * furthest <= 0:
            raise InputError(f"`only` and `by` allow `{name}` opposite directions, and so no move.")


def range_of(name: str, allowed: Any) -> tuple[float, float] | None:
    """Read `low..high` as numbers, with infinity for an end that is left out."""
    if not (isinstance(allowed, str) and allowed.count("..") == 1):
        return None
    low, high = map(str.strip, allowed.split(".."))
    return _number(name, low) if low else -np.inf, _number(name, high) if high else np.inf


def _numbers(attribute: Attribute, intervals: Intervals, allowed: Any) -> dict[str, Any]:
    """Find the missing level, if that is allowed, and the numbers that are. Any number will do."""
    if ends := range_of(attribute.name, allowed):
        if not len(intervals.pieces(*ends)[0]):
            raise _empty_range(attribute, allowed, "no number that it can take")
        return {"levels": _NO_LEVELS, "span": ends}
    values = _listed(attribute, allowed)
    is_gap = np.array(
        [value == MISSING if isinstance(value, str) else pd.isna(value) is True for value in values]
    )
    given = np.array([_number(attribute.name, str(value)) for value in values], np.float64)
    with np.errstate(all="ignore"):
        numbers = given.astype(intervals.dtype).astype(np.float64)
    gaps = np.flatnonzero(np.isnan(attribute.numbers()[:, 0])).astype(np.int32)
    is_exact = (numbers == given) | (intervals.dtype.kind == "f")
    is_taken = is_exact & (intervals.locate(numbers) >= 0)
    for value, is_right in zip(values, np.where(is_gap, len(gaps) > 0, is_taken), strict=True):
        if not is_right:
            raise InputError(
                f"`only` allows `{attribute.name}` to be `{shortened(str(value))}`, which it "
                "cannot be. Give `up` or `down`, a range as `low..high`, or numbers."
            )
    return {"levels": gaps[: int(is_gap.any())], "numbers": numbers[~is_gap]}


def _listed(attribute: Attribute, allowed: Any) -> list[Any]:
    """Take a list of levels in any of its forms."""
    if isinstance(allowed, str):
        return [level.strip() for level in allowed.split(",")]
    if isinstance(allowed, tuple) and len(allowed) == 2 and scale_of(attribute) is not None:
        low, high = allowed
        raise InputError(
            f"`only` gives `{attribute.name}` a pair, which is ambiguous. Write "
            f'"{low}..{high}" for the range, or a list for just those two values.'
        )
    if not (levels := list(allowed) if pd.api.types.is_list_like(allowed) else [allowed]):
        raise InputError(f"`only` allows `{attribute.name}` no level. Put it in `fixed` instead.")
    return levels


def _empty_range(attribute: Attribute, text: str, lack: str) -> InputError:
    return InputError(
        f"`only` allows `{attribute.name}` the range `{shortened(text)}`, which holds {lack}."
    )


def _codes(attribute: Attribute, seen: Codes, allowed: Any) -> Codes:
    """Find the codes of levels given by value or by name. Text may list several, or a range."""
    names, scale = exact_names(attribute, seen), scale_of(attribute)
    by_name: dict[Any, int] = dict(zip(names, seen.tolist(), strict=True))
    if len(attribute.columns) == 1:
        by_name = dict(zip(attribute.levels.iloc[seen, 0], seen.tolist(), strict=True)) | by_name

    def code_of(level: Any) -> int:
        spellings: list[Any] = [str(level)]
        if pd.api.types.is_scalar(level):
            gaps = [MISSING, f"(missing: {level})"]
            spellings = gaps if pd.isna(level) else [level, *spellings]
        if isinstance(level, str) and scale is not None and level not in by_name:
            spellings += [_number(attribute.name, level), f"{level} 00:00:00"]
        if (code := next((by_name[each] for each in spellings if each in by_name), None)) is None:
            remedy = "Give `up` or `down`, a range as `low..high`, or values that it has."
            if not attribute.holds_numbers:
                remedy = suggestion(str(level), names)
            raise InputError(
                f"`only` allows `{attribute.name}` to be `{shortened(str(level))}`, which it never "
                f"is in the background. {remedy}"
            )
        return code

    if isinstance(allowed, str) and allowed in by_name:
        allowed = [allowed]
    if isinstance(allowed, str) and scale is not None and allowed.count("..") == 1:
        return _in_range(attribute, seen, allowed, scale, code_of)
    return np.array(list(map(code_of, _listed(attribute, allowed))), dtype=np.int32)


def _in_range(
    attribute: Attribute, seen: Codes, text: str, scale: Floats, code_of: Callable[[str], int]
) -> Codes:
    """Keep the levels within `low..high`. The ends must be levels, unless they are numbers."""
    levels = attribute.levels.iloc[seen, 0]
    is_number = is_numeric_dtype(levels)
    # Numbers are compared in their own dtype, since a float cannot hold every large integer.
    places = levels if is_number else pd.Series(scale[seen])
    is_inside = places.notna().to_numpy()
    for end, compare in zip(map(str.strip, text.split("..")), (ge, le), strict=True):
        if end:
            bound = _number(attribute.name, end) if is_number else scale[code_of(end)]
            is_inside = is_inside & compare(places, bound).to_numpy(bool, na_value=False)
    if not is_inside.any():
        raise _empty_range(attribute, text, "none of its values in the background")
    return np.asarray(seen[is_inside])


def _number(name: str, text: str) -> float:
    """Read a number exactly, or give NaN. One that is signed like a step is refused."""
    if _STEP.match(text.strip()):
        raise InputError(
            f"`only` gives `{name}` the bound `{shortened(text)}`, which looks like a step from "
            "the row's own value. Give steps in `by` (--by). `only` takes the values themselves, "
            "such as `30..35`."
        )
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return np.nan
