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
from whycheck.proofs.ladders import Limits, scale_of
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
    table: Table, seen: list[Codes], fixed: Iterable[str], only: Mapping[str, Any]
) -> tuple[set[int], Limits]:
    """The attributes that are fixed, and the limits on the others."""
    held = {position_of(table, name, "fixed") for name in fixed}
    if len(held) == len(table.attributes):
        raise InputError("`fixed` names every attribute, which leaves nothing to change.")
    directions, levels = {}, {}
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
        else:
            levels[position] = _codes(attribute, seen[position], allowed)
    return held, Limits(directions, levels)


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

    if isinstance(allowed, str) and allowed not in by_name:
        if scale is not None and allowed.count("..") == 1:
            return _in_range(attribute, seen, allowed, scale, code_of)
        allowed = [each.strip() for each in allowed.split(",")]
    if isinstance(allowed, tuple) and len(allowed) == 2 and scale is not None:
        low, high = allowed
        raise InputError(
            f"`only` gives `{attribute.name}` a pair, which is ambiguous. Write "
            f'"{low}..{high}" for the range, or a list for just those two values.'
        )
    codes = list(map(code_of, allowed if pd.api.types.is_list_like(allowed) else [allowed]))
    if not codes:
        raise InputError(f"`only` allows `{attribute.name}` no level. Put it in `fixed` instead.")
    return np.array(codes, dtype=np.int32)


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
        raise InputError(
            f"`only` allows `{attribute.name}` the range `{shortened(text)}`, which holds none of "
            "its values in the background."
        )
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
