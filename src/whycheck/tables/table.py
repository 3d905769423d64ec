"""A table is a list of attributes, and rows of small integer codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, digest
from whycheck._errors import InputError, suggestion

MAX_COLUMNS = 1_000

Groups = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False)
class Attribute:
    """One thing known about a row. It may span columns, as an address or a one-hot block does."""

    name: str
    levels: pd.DataFrame
    """A row for each distinct value, in sorted order. A code is a position here."""
    numeric: bool = False

    @property
    def columns(self) -> list[str]:
        return list(self.levels.columns)

    def level_names(self) -> list[str]:
        """A one-hot level goes by the column that is set."""
        values = self.levels.to_numpy()
        flags = as_flags(values)
        if len(self.columns) > 1 and (flags.sum(axis=1) == 1).all():
            return [self.columns[position] for position in flags.argmax(axis=1)]
        return ["/".join(f"{value:g}" for value in level) for level in values]


@dataclass(frozen=True, eq=False)
class Table:
    attributes: tuple[Attribute, ...]
    codes: Codes

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, groups: Groups | None = None) -> Self:
        """Code a frame of numbers. Attributes whose columns are all flags are categorical."""
        attributes, codes = [], []
        for name, columns in attribute_columns(list(frame.columns), groups or {}).items():
            values = frame[columns].to_numpy(dtype=np.float64) + 0.0  # Folds -0.0 into 0.0.
            levels, positions = np.unique(values, axis=0, return_inverse=True)
            numeric = bool(np.isnan(as_flags(levels)).any())
            attributes.append(Attribute(name, pd.DataFrame(levels, columns=columns), numeric))
            codes.append(positions.ravel())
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
    def owners(self) -> Indices:
        """For each column, the position of its attribute."""
        widths = [len(attribute.columns) for attribute in self.attributes]
        return np.repeat(np.arange(len(widths)), widths)

    def to_frame(self) -> pd.DataFrame:
        by_attribute = zip(self.attributes, self.codes.T, strict=True)
        frames = [each.levels.take(codes).reset_index(drop=True) for each, codes in by_attribute]
        return pd.concat(frames, axis=1)

    def fingerprint(self) -> str:
        levels = (attribute.levels.to_numpy() for attribute in self.attributes)
        return digest(*self.names, *self.columns, *levels, self.codes)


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
