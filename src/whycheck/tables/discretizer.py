"""Codes new rows by the levels of a table that is already coded."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, compiled
from whycheck.tables.intervals import LARGEST_WHOLE, Intervals, number_dtype
from whycheck.tables.schema import ByColumn, is_same_dtype
from whycheck.tables.table import Attribute, Table


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of codes. Where a code stands for an interval, they also keep the number itself."""

    attributes: tuple[Attribute, ...]
    codes: Codes
    numbers: Floats
    """Rows x attributes, with NaN wherever the code's own level is the value."""

    @classmethod
    def of(cls, table: Table, codes: Codes) -> Self:
        return cls(table.attributes, codes, np.full(codes.shape, np.nan))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(self.attributes, self.codes[chosen], self.numbers[chosen])

    def followed_by(self, codes: Sequence[Codes], numbers: Sequence[Floats]) -> Self:
        """Return these rows and then those."""
        return type(self)(
            self.attributes, np.vstack([self.codes, *codes]), np.vstack([self.numbers, *numbers])
        )

    @cached_property
    def exact(self) -> Table:
        """The rows as a table whose levels are their very values."""
        attributes, codes = list(self.attributes), self.codes.copy()
        for position in np.flatnonzero(~np.isnan(self.numbers).all(axis=0)).tolist():
            attribute, numbers = attributes[position], self.numbers[:, position]
            numbers = np.where(
                np.isnan(numbers), attribute.numbers()[codes[:, position], 0], numbers
            )
            levels, codes[:, position] = np.unique(numbers, return_inverse=True)
            attributes[position] = with_numbers(attribute, levels)
        return Table(tuple(attributes), codes)


def with_numbers(attribute: Attribute, numbers: Floats) -> Attribute:
    """Give a column of numbers these levels: in its own dtype, if that can hold them."""
    dtype = attribute.arrays[0].dtype
    is_gap, plain = np.isnan(numbers), number_dtype(dtype)
    assert plain is not None
    with np.errstate(invalid="ignore", over="ignore"):
        levels: Any = numbers.astype(plain)
    if dtype is not plain and (is_gap | (levels == numbers)).all():
        levels = pd.array(levels, dtype)
        levels[is_gap] = None
    elif not np.array_equal(levels, numbers, equal_nan=True):
        levels = numbers
    numbered = replace(attribute, levels=pd.DataFrame(levels, columns=attribute.levels.columns))
    # Taking these out of the frame again would take longer than making it.
    vars(numbered).update(arrays=[levels], columns=attribute.columns)
    return numbered


@dataclass(frozen=True, eq=False)
class Discretizer:
    """Gives each value the code of a level that the model treats as it does that value."""

    table: Table
    intervals: Mapping[int, Intervals] = field(default_factory=dict)
    """By attribute, where its levels stand for intervals. A missing level follows those."""
    is_single: bool = False
    """Whether the model rounds numbers to single precision before anything else."""

    def encode(self, columns: ByColumn) -> Rows | None:
        """Code the rows. Return None if any value has no level."""
        count = len(columns[self.table.attributes[0].columns[0]])
        codes = np.empty((count, len(self.table.attributes)), dtype=np.int32)
        numbers = np.full(codes.shape, np.nan)
        positions, names, starts, lows, highs, missing = self._numeric
        try:
            for position, lookup in self._lookups:
                codes[:, position] = lookup.find(columns)
            given = _as_numbers([columns[name] for name in names]).reshape(len(names), count)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        if not _locate(
            given, positions, starts, lows, highs, missing, self.is_single, codes, numbers
        ):
            return None
        return Rows(self.table.attributes, codes, numbers)

    def known_codes(self, columns: ByColumn) -> dict[int, Codes]:
        """Code those attributes, other than numbers, of which the rows bring no new level."""
        codes = {}
        for position, lookup in self._lookups:
            with suppress(KeyError, TypeError):
                codes[position] = lookup.find(columns)
        return codes

    @cached_property
    def _numeric(self) -> tuple[Indices, list[str], Indices, Floats, Floats, Indices]:
        """The columns of numbers, by position and name, and their intervals for `_locate`."""
        positions, lows, highs, missing = [], [np.zeros(0)], [np.zeros(0)], []
        for position, attribute in enumerate(self.table.attributes):
            if len(attribute.columns) > 1 or not (dtype := number_dtype(attribute.arrays[0].dtype)):
                continue
            levels = attribute.numbers()[:, 0]
            present = levels[~np.isnan(levels)]
            if dtype.kind == "f" or abs(present).max(initial=0) <= LARGEST_WHOLE:
                intervals = self.intervals.get(position)
                positions.append(position)
                lows.append(intervals.lows if intervals else present)
                highs.append(intervals.highs if intervals else present)
                missing.append(len(present) if len(present) < len(levels) else -1)
        names = [self.table.attributes[position].columns[0] for position in positions]
        starts = np.cumsum([len(ends) for ends in lows])
        bounds = starts, np.concatenate(lows), np.concatenate(highs), np.array(missing, np.int64)
        return np.array(positions, np.int64), names, *bounds

    @cached_property
    def _lookups(self) -> list[tuple[int, "_Lookup"]]:
        others = np.setdiff1d(range(len(self.table.attributes)), self._numeric[0]).tolist()
        return [(position, _Lookup(self.table.attributes[position])) for position in others]


class _Lookup:
    """Finds the levels of an attribute by their values. One that it lacks raises KeyError."""

    def __init__(self, attribute: Attribute) -> None:
        self._names, self._dtype = attribute.columns, attribute.arrays[0].dtype
        self._keys = [_exact_key if levels.dtype == object else _key for levels in attribute.arrays]
        columns = {name: column.tolist() for name, column in attribute.levels.items()}
        self._codes = {key: code for code, key in enumerate(self._keyed(columns))}

    def find(self, columns: ByColumn) -> Any:
        cells = columns[self._names[0]]
        if not isinstance(cells, pd.Categorical) or len(self._names) > 1:
            return [self._codes[key] for key in self._keyed(columns)]
        codes = (
            self._by_category
            if is_same_dtype(cells.dtype, self._dtype)
            else self._recode(cells.dtype)
        )[cells.codes]
        if codes.min() < 0:
            raise KeyError(self._names[0])
        return codes

    @cached_property
    def _by_category(self) -> Indices:
        return self._recode(self._dtype)

    def _recode(self, dtype: Any) -> Indices:
        """List each category's code, or -1; and last, that of a gap."""
        keys = map(self._keys[0], [*dtype.categories, np.nan])
        return np.array([self._codes.get(key, -1) for key in keys])

    def _keyed(self, columns: Mapping[Any, Sequence[Any]]) -> Iterable[Hashable]:
        if len(self._names) == 1:
            cells: Any = columns[self._names[0]]
            return map(self._keys[0], cells if type(cells) is list else cells.tolist())
        by_column = zip(self._keys, self._names, strict=True)
        return zip(*(map(key, columns[name]) for key, name in by_column), strict=True)


def _key(value: Any) -> Any:
    return value if type(value) is str or pd.isna(value) is not True else None


def _exact_key(value: Any) -> Any:
    """Key a value so that 1, 1.0 and True differ, as None and NaN do, and may to a model."""
    return value if isinstance(value, str) else (str(value), _key(value))


def _as_numbers(columns: list[Sequence[Any]]) -> Floats:
    """Stack columns of numbers and gaps. Anything else, such as text, raises TypeError."""
    numbers = np.array([cells if type(cells) is list else np.asarray(cells) for cells in columns])
    if numbers.dtype == object:
        cells = [
            np.nan if cell is None or cell is pd.NA else cell for cell in numbers.ravel().tolist()
        ]
        numbers = np.array(cells)
    return numbers.astype(np.float64, casting="same_kind", copy=False)


@compiled
def _locate(
    given: Floats,
    positions: Indices,
    starts: Indices,
    lows: Floats,
    highs: Floats,
    missing: Indices,
    is_single: bool,
    codes: Codes,
    numbers: Floats,
) -> bool:
    """Fill in the codes and numbers of these columns x rows. Tell whether each has a code."""
    for column in range(len(given)):
        for row in range(given.shape[1]):
            number = given[column, row]
            seen = np.float64(np.float32(number)) if is_single else number
            for key in (number, seen):
                low, high = starts[column], starts[column + 1]
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if highs[middle] < key else (low, middle)
                is_inside = low < starts[column + 1] and lows[low] <= key
                if is_inside:
                    break
            code = (
                low - starts[column] if is_inside else missing[column] if number != number else -1
            )
            if code < 0:
                return False
            codes[row, positions[column]] = code
            if is_inside and not lows[low] == number == highs[low]:
                numbers[row, positions[column]] = number
    return True
