"""Places an attribute's levels on a line, column by column, where they have an order."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_integer_dtype, is_numeric_dtype

from whycheck._arrays import Floats, Indices, Mask
from whycheck.tables.intervals import number_dtype, shortest_decimal
from whycheck.tables.table import Attribute, code_levels

_SCALES: WeakKeyDictionary[Attribute, Floats | None] = WeakKeyDictionary()


class Member(NamedTuple):
    """A column of a group; or a whole attribute, if that is one column or a one-hot block."""

    attribute: Attribute
    """The member by itself."""
    codes: Indices
    """Its code at each level of the whole attribute, as are the rest."""
    scale: Floats
    """NaN throughout, unless it is ordered."""
    is_missing: Mask
    is_ordered: bool

    def as_written(self, number: float) -> float:
        """Return the shortest decimal that is this number in the column's dtype."""
        is_single = number_dtype(self.attribute.arrays[0].dtype) == np.float32
        return shortest_decimal(number) if is_single else float(number)

    def inward(self, ends: Floats) -> Floats:
        """Return the first and the last number of the column's dtype in a range."""
        dtype = number_dtype(self.attribute.arrays[0].dtype) or np.dtype(float)
        if dtype.kind != "f":
            return np.array([np.ceil(ends[0]), np.floor(ends[1])])
        with np.errstate(over="ignore"):
            return ends.astype(dtype).astype(np.float64)


def members_of(attribute: Attribute) -> list[Member]:
    if len(attribute.columns) == 1 or attribute.level_names()[0] in attribute.columns:
        return [_member(attribute, np.arange(len(attribute.levels)))]
    members = []
    for column in attribute.columns:
        levels, codes = code_levels(attribute.levels[[column]])
        is_quantity = attribute.numeric and is_numeric_dtype(levels[column])
        order = {column: attribute.orders[column]} if column in attribute.orders else {}
        members.append(_member(Attribute(column, levels, is_quantity, order), codes))
    return members


def holds_plain_numbers(attribute: Attribute) -> bool:
    return len(attribute.columns) == 1 and number_dtype(attribute.arrays[0].dtype) is not None


def holds_times(attribute: Attribute) -> bool:
    return infer_dtype(attribute.levels.iloc[:, 0]).startswith(("date", "timedelta"))


def _member(attribute: Attribute, codes: Indices) -> Member:
    scale, is_missing = scale_of(attribute), attribute.levels.isna().any(axis=1).to_numpy()
    places = np.full(len(codes), np.nan) if scale is None else scale[codes]
    return Member(attribute, codes, places, is_missing[codes], scale is not None)


def scale_of(attribute: Attribute) -> Floats | None:
    """Place each level on a line, with NaN for a missing one. Give None if they have no order."""
    if len(attribute.columns) > 1:
        return None
    if attribute not in _SCALES:
        _SCALES[attribute] = _scale(attribute)
    return _SCALES[attribute]


def _scale(attribute: Attribute) -> Floats | None:
    levels = attribute.ranked.iloc[:, 0]
    if is_integer_dtype(levels) and np.nanmax(np.abs(attribute.numbers()), initial=0) >= 2**53:
        # From the least, since as floats such neighbours would be one number.
        least = int(levels.min())
        return np.array([np.nan if pd.isna(n) else int(n) - least for n in levels], np.float64)
    if attribute.numeric or is_numeric_dtype(levels):
        return attribute.numbers()[:, 0]
    held = infer_dtype(levels)
    if held in ("decimal", "integer", "floating", "mixed-integer-float"):
        return pd.to_numeric(levels).to_numpy(np.float64, na_value=np.nan)
    if held in ("date", "datetime", "datetime64", "timedelta64"):
        times = levels if held == "timedelta64" else pd.to_datetime(levels, utc=True)
        return np.asarray((times - times.min()).dt.total_seconds())
    if attribute.ordered:
        return np.where(levels.isna(), np.nan, levels.cat.codes)
    return None
