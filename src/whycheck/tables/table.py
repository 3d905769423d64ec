"""A table is a list of attributes, and rows of small integer codes."""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from whycheck._arrays import Codes, Floats, Indices, digest, look_up
from whycheck._errors import InputError, suggestion

MAX_COLUMNS = 1_000
MAX_CLASSES = 100
MISSING = "(missing)"
_WIDE = 32
_PLAIN_DTYPES = [np.dtype(name) for name in ("?", "u1", "i1", "i2", "i4", "i8", "f4", "f8")]
Groups = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False)
class Attribute:
    """One thing known about a row. It may span columns, as an address or a one-hot block does."""

    name: str
    levels: pd.DataFrame
    """A row for each distinct value, in order, with a missing one last. A code is a position."""
    numeric: bool = False
    orders: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """By column, the order that the user gave its levels. A model's codes may have another."""

    @cached_property
    def columns(self) -> list[str]:
        return list(self.levels.columns)

    @cached_property
    def arrays(self) -> list[Any]:
        """Each column's levels, without a frame's overhead."""
        columns = (column for _, column in self.levels.items())
        return [
            each.to_numpy() if isinstance(each.dtype, np.dtype) else each.array for each in columns
        ]

    @cached_property
    def objects(self) -> NDArray[np.object_]:
        """The first column's levels as Python's own objects."""
        if isinstance(first := self.arrays[0], np.ndarray) and first.dtype.kind in "iuf":
            return first.astype(object)
        return self.levels.iloc[:, 0].to_numpy(object)

    @property
    def ordered(self) -> bool:
        return self.numeric or all(getattr(each, "ordered", False) for each in self.ranked.dtypes)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The levels in the user's own order. One that has no place in it counts as missing."""
        ranked = self.levels.copy() if self.orders else self.levels
        for name, order in self.orders.items():
            places = pd.Index(order).get_indexer(pd.Index(ranked[name].astype(object)))
            ranked[name] = pd.Categorical.from_codes(places, pd.Index(order), ordered=True)
        return ranked

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether the levels are numbers or flags, and not declared to be categories."""
        return self.numeric or (
            all(map(is_numeric_dtype, self.levels.dtypes)) and not self.levels.isna().any(axis=None)
        )

    def numbers(self) -> Floats:
        """Levels x columns, with NaN where a value is missing."""
        return self._numbers

    @cached_property
    def _numbers(self) -> Floats:
        [first, *others] = self.arrays
        if isinstance(first, np.ndarray) and first.dtype.kind in "iuf" and not others:
            return first.astype(np.float64)[:, None] + 0.0
        return _as_numbers(self.levels)

    def level_names(self) -> list[str]:
        """Name each level, no two alike. A one-hot level goes by the column that is set."""
        if len(self.columns) > 1 and all(map(_is_number_like, self.levels.dtypes)):
            flags = as_flags(self.numbers())
            if (flags.sum(axis=1) == 1).all():
                return [self.columns[position] for position in flags.argmax(axis=1)]
        levels = list(self.levels.itertuples(index=False, name=None))
        names = ["/".join(map(_value_name, level)) for level in levels]
        for position in _find_lookalikes(names):
            names[position] = "/".join(map(_precise_name, levels[position]))
        for position in _find_lookalikes(names):
            names[position] += f" #{position + 1}"
        return names

    def names_of(self, codes: Codes) -> NDArray[np.object_]:
        """Name the levels that have these codes."""
        if len(self.columns) > 1 or self.levels.dtypes.iloc[0].kind == "O":
            return np.array(self.level_names(), dtype=object)[codes]
        # Numbers may have very many levels. They are sorted, so only neighbours can print alike.
        near = np.unique(np.r_[codes - 1, codes, codes + 1].clip(0, len(self.levels) - 1))
        names = replace(self, levels=self.levels.iloc[near]).level_names()
        return np.array(names, dtype=object)[np.searchsorted(near, codes)]


@dataclass(frozen=True, eq=False)
class Table:
    attributes: tuple[Attribute, ...]
    codes: Codes

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        groups: Groups | None = None,
        numeric: Container[str] | None = None,
    ) -> Self:
        """Code a frame, keeping its dtypes. A missing value is a level of its own.

        Unless the `numeric` columns are named, they are those that hold numbers other than flags.
        A group that also holds text is categorical, with a level for each combination that occurs.
        """
        attributes, codes = [], []
        for name, columns in attribute_columns(list(frame.columns), groups or {}).items():
            own = frame[columns] if len(columns) > 1 else frame[columns[0]].to_frame()
            levels, positions = code_levels(own)
            measured = all(map(_is_number_like, levels.dtypes)) and any(
                _is_measurement(levels[column]) if numeric is None else column in numeric
                for column in columns
            )
            attributes.append(Attribute(name, levels, measured))
            codes.append(positions)
        return cls(tuple(attributes), np.stack(codes, axis=1).astype(np.int32))

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    @property
    def columns(self) -> list[str]:
        return [column for attribute in self.attributes for column in attribute.columns]

    @property
    def sizes(self) -> Indices:
        return np.array([len(attribute.levels) for attribute in self.attributes], dtype=np.int64)

    @property
    def states(self) -> int:
        """The number of possible rows."""
        return math.prod(len(attribute.levels) for attribute in self.attributes)

    @cached_property
    def owners(self) -> Indices:
        """For each column, the position of its attribute."""
        widths = [len(attribute.columns) for attribute in self.attributes]
        return np.repeat(np.arange(len(widths)), widths)

    def to_frame(self, rows: Codes | None = None, order: Indices | None = None) -> pd.DataFrame:
        """The values of any rows of codes; by default, of the table's own.

        `order` gives the positions of the columns to take.
        """
        rows = self.codes if rows is None else rows
        order = np.arange(len(self._columns)) if order is None else order
        owners, names = self.owners[order], [self._columns[n][0] for n in order]
        if self._in_one_array is not None:
            values, starts = self._in_one_array
            numbers = look_up(np.ascontiguousarray(rows), owners, values, starts[order])
            return pd.DataFrame(numbers, columns=names, copy=False)
        columns, by_attribute = {}, np.ascontiguousarray(rows.T)
        for position, owner in zip(order, owners, strict=True):
            name, levels = self._columns[position]
            taken = levels.take(by_attribute[owner])
            # pandas would infer a dtype for bare objects.
            columns[name] = pd.Series(taken, dtype=object) if levels.dtype == object else taken
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def _columns(self) -> list[tuple[str, Any]]:
        """Each column's name and levels, without a frame's overhead for each column."""
        return [
            (str(name), levels)
            for attribute in self.attributes
            for name, levels in zip(attribute.columns, attribute.arrays, strict=True)
        ]

    @cached_property
    def _in_one_array(self) -> tuple[NDArray[Any], Indices] | None:
        """All the columns' levels and where each starts, if it is a wide table of one dtype."""
        levels = [each for _, each in self._columns]
        dtypes = {each.dtype for each in levels}
        if len(levels) < _WIDE or len(dtypes) > 1 or dtypes.pop() not in _PLAIN_DTYPES:
            return None
        return np.concatenate(levels), np.cumsum([0, *map(len, levels)])

    def to_names(self, rows: Codes) -> NDArray[np.object_]:
        """Rows x attributes, as the names of their levels."""
        by_attribute = zip(self.attributes, rows.T, strict=True)
        return np.column_stack([attribute.names_of(codes) for attribute, codes in by_attribute])

    def fingerprint(self) -> str:
        levels = (
            each.numbers() if each.holds_numbers else repr((each.ordered, each.level_names()))
            for each in self.attributes
        )
        return digest(*self.names, *self.columns, *levels, self.codes)


@dataclass(frozen=True, eq=False)
class LabelledTable:
    """Rows whose classes are known."""

    table: Table
    labels: Indices
    """Positions in `classes`."""
    classes: tuple[str, ...]
    notices: tuple[str, ...] = field(default=(), kw_only=True)
    """What to know about how the rows were come by."""


def recode(rows: Codes, recoded: Sequence[Codes]) -> Codes:
    """Translate rows, given each attribute's new code for each old one."""
    return np.column_stack([new[old] for new, old in zip(recoded, rows.T, strict=True)])


def code_levels(columns: pd.DataFrame) -> tuple[pd.DataFrame, Indices]:
    """Return the distinct rows of an attribute's columns, in order, and each row's place there."""
    ranks = np.stack([_ranks(column) for _, column in columns.items()], axis=1)
    # Comparing whole rows is ten times slower, and only a group needs it.
    if columns.shape[1] > 1:
        ranks = np.unique(ranks, axis=0, return_inverse=True)[1]
    positions, kinds = pd.factorize(ranks.ravel(), sort=True)
    first = np.full(len(kinds), len(positions))
    np.minimum.at(first, positions, np.arange(len(positions)))
    levels = columns.take(first)
    levels.index = pd.RangeIndex(len(first))
    return levels, positions


def _ranks(column: "pd.Series[Any]") -> Indices:
    ranks, levels = pd.factorize(column, sort=True)
    ranks = np.where(ranks < 0, len(levels), ranks)
    if column.dtype != object:
        return ranks
    # pandas takes None for NaN, and True for 1, but a model may tell them apart.
    spellings, known = pd.factorize(np.array(list(map(str, column)), dtype=object), sort=True)
    return np.asarray(ranks * len(known) + spellings)


def _as_numbers(frame: pd.DataFrame) -> Floats:
    # Adding 0 folds -0.0 into 0.0.
    return np.asarray(frame.astype(np.float64).to_numpy() + 0.0)


def _is_number_like(dtype: Any) -> bool:
    return is_numeric_dtype(getattr(dtype, "categories", dtype))


def _is_measurement(levels: "pd.Series[Any]") -> bool:
    if not is_numeric_dtype(levels) or levels.isna().all():
        return False
    return bool(np.isnan(as_flags(_as_numbers(levels.dropna().to_frame()))).any())


def _value_name(value: Any) -> str:
    if pd.isna(value):
        return MISSING
    return f"{value + 0.0:.12g}" if isinstance(value, float) else str(value)


def _precise_name(value: Any) -> str:
    """Name a value so that None differs from NaN, and the number 1 from the text "1"."""
    if pd.isna(value):
        return f"(missing: {value})"
    if isinstance(value, str):
        return repr(str(value))
    return repr(float(value)) if isinstance(value, float) else f"{value} ({type(value).__name__})"


def _find_lookalikes(names: list[str]) -> list[int]:
    """Find the positions of the names that another shares, apart from outer spaces."""
    counts = Counter(map(str.strip, names))
    return [position for position, name in enumerate(names) if counts[name.strip()] > 1]


def sum_by_attribute(by_column: Floats, owners: Indices) -> Floats:
    """Add up the columns of each attribute. An attribute's columns are adjacent."""
    return np.add.reduceat(by_column, np.flatnonzero(np.diff(owners, prepend=-1)), axis=1)


def as_flags(values: Floats) -> Floats:
    """Columns of 0/1, or of any two values, as 0/1. Every other column is NaN."""
    low, high = values.min(axis=0), values.max(axis=0)
    zero_or_one = ((values == 0) | (values == 1)).all(axis=0)
    two_values = ((values == low) | (values == high)).all(axis=0) & (low < high)
    return np.where(zero_or_one, values, np.where(two_values, values == high, np.nan))


def attribute_columns(columns: list[str], groups: Groups) -> dict[str, list[str]]:
    """Each attribute's columns, in the order of the table. An ungrouped column stands alone."""
    group_of: dict[str, str] = {}
    for name, members in groups.items():
        if not members:
            raise InputError(f"group `{name}` has no columns.")
        if name in columns and name not in members:
            raise InputError(f"group `{name}` has the name of a column outside it. Rename it.")
        for column in members:
            if column not in columns:
                raise InputError(
                    f"group `{name}` names `{column}`, which is not a feature column. "
                    + suggestion(column, columns)
                )
            if column in group_of:
                raise InputError(
                    f"column `{column}` is listed in group `{group_of[column]}` and again in "
                    f"group `{name}`. List each column once."
                )
            group_of[column] = name
    attributes: dict[str, list[str]] = {}
    for column in columns:
        attributes.setdefault(group_of.get(column, column), []).append(column)
    return attributes
