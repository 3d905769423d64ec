"""Checks the attributes and levels that a user names, and turns them into positions and codes."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from operator import ge, le
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from whycheck._arrays import Codes, Floats
from whycheck._errors import InputError, shortened, suggestion
from whycheck.explaining.labels import exact_names
from whycheck.explaining.prepared import Coding
from whycheck.proofs.ladders import Limits, scale_of
from whycheck.tables.intervals import Intervals
from whycheck.tables.table import MISSING, Attribute, Table

_DIRECTIONS = {"up": 1, "down": -1}
_STEP = re.compile(r"(\+-?|\+/-|±)\s*[\d.]|-0$")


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


def checked_limits(
    coding: Coding, offered: Codes, fixed: Iterable[str], only: Mapping[str, Any]
) -> tuple[set[int], Limits]:
    """Return the attributes that are fixed, and the limits on the others.

    `offered` is rows whose levels a change may take, though proofs do not range over them.
    """
    table = coding.given.user.table
    held = {position_of(table, name, "fixed") for name in fixed}
    if len(held) == len(table.attributes):
        raise InputError("`fixed` names every attribute, which leaves nothing to change.")
    directions, levels, numbers = {}, {}, {}
    for name, allowed in only.items():
        attribute = table.attributes[position := position_of(table, name, "only")]
        if position in held:
            raise InputError(f"`{name}` is in both `fixed` and `only`. Leave it out of one.")
        is_direction = isinstance(allowed, str) and allowed.lower() in _DIRECTIONS
        if is_direction and scale_of(attribute) is not None:
            directions[position] = _DIRECTIONS[allowed.lower()]
        elif is_direction and allowed not in attribute.level_names():
            raise InputError(
                f"`{name}` cannot go only {allowed}, since its levels have no order. "
                "List the levels that it may take instead."
            )
        elif intervals := coding.discretizer.intervals.get(position):
            levels[position], numbers[position] = _numbers(attribute, intervals, allowed)
        else:
            known = np.union1d(coding.prover.levels[position], offered[:, position])
            levels[position] = _codes(attribute, known, allowed)
    return held, Limits(directions, levels, numbers)


def range_of(name: str, allowed: Any) -> tuple[float, float] | None:
    """Read `low..high` as numbers, with infinity for an end that is left out."""
    if not (isinstance(allowed, str) and allowed.count("..") == 1):
        return None
    low, high = map(str.strip, allowed.split(".."))
    return _number(name, low) if low else -np.inf, _number(name, high) if high else np.inf


def _numbers(attribute: Attribute, intervals: Intervals, allowed: Any) -> tuple[Codes, Floats]:
    """Find the missing level, if that is allowed, and the numbers that are. Any number will do."""
    if ends := range_of(attribute.name, allowed):
        if not len(numbers := intervals.destinations(*map(float, ends))):
            raise _empty_range(attribute, allowed, "no number that it can take")
        return np.zeros(0, np.int32), numbers
    values = _listed(attribute, allowed)
    is_gap = np.array(
        [value == MISSING if isinstance(value, str) else pd.isna(value) is True for value in values]
    )
    given = np.array([_number(attribute.name, str(value)) for value in values], np.float64)
    with np.errstate(all="ignore"):
        numbers = given.astype(intervals.dtype).astype(np.float64)
    gaps = np.flatnonzero(np.isnan(attribute.numbers()[:, 0])).astype(np.int32)
    is_taken = (intervals.locate(numbers) >= 0) & (
        (intervals.dtype.kind == "f") | (numbers == given)
    )
    for value, is_right in zip(values, np.where(is_gap, len(gaps) > 0, is_taken), strict=True):
        if not is_right:
            raise InputError(
                f"`only` allows `{attribute.name}` to be `{shortened(str(value))}`, which it "
                "cannot be. Give `up` or `down` alone, a range as `low..high`, or numbers."
            )
    return gaps[: int(is_gap.any())], numbers[~is_gap]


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
            remedy = "Give `up` or `down` alone, a range as `low..high`, or values that it has."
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
            "the row's own value. `only` takes the values themselves, such as `30..35`, or a "
            "direction, `up` or `down`."
        )
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return np.nan
