"""The columns that a model takes, and how they are found in the forms in which rows come."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from whycheck._errors import InputError, listed
from whycheck.tables.intervals import LARGEST, number_dtype

ByColumn = Mapping[str, Any]
"""Rows as their columns, by the text of each label."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The labels and dtypes of a model's columns. It holds no rows."""

    labels: list[Hashable]
    names: list[str]
    """The labels as text."""
    dtypes: list[Any]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        return cls(
            list(frame.columns),
            list(map(str, frame.columns)),
            [column.array.dtype for _, column in frame.items()],
        )

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Take these columns from a frame, with their labels as text."""
        require_columns(self.labels, frame.columns)
        return frame[self.labels].set_axis(self.names, axis=1)

    def columns_of(self, frame: pd.DataFrame) -> ByColumn:
        """Take these columns from a frame."""
        by_label: dict[Hashable, Any] = dict(
            zip(frame.columns.tolist(), (column.array for _, column in frame.items()), strict=True)
        )
        require_columns(self.labels, by_label)
        return {name: by_label[label] for name, label in zip(self.names, self.labels, strict=True)}

    @cached_property
    def singles(self) -> list[Hashable]:
        """The labels of the columns in single precision."""
        dtypes = map(number_dtype, self.dtypes)
        return [label for label, own in zip(self.labels, dtypes, strict=True) if own == np.float32]

    def rounded(self, record: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Give a dict's numbers the precision of their columns, since it has no dtypes itself."""
        cells = ((label, record.get(label)) for label in self.singles)
        numbers = {n: x for n, x in cells if isinstance(x, int | float) and abs(x) <= LARGEST}
        return {**record, **{label: float(np.float32(x)) for label, x in numbers.items()}}

    def columns_of_records(self, records: Sequence[Mapping[Any, Any]]) -> ByColumn:
        """Take these columns from a dict for each row."""
        try:
            return {
                name: [record[label] for record in records]
                for name, label in zip(self.names, self.labels, strict=True)
            }
        except KeyError:
            for record in records:
                require_columns(self.labels, record)
            raise

    def has_dtypes_of(self, columns: ByColumn) -> bool:
        """Tell whether what `columns_of` gave has these very dtypes."""
        return all(map(is_same_dtype, self.dtypes, (column.dtype for column in columns.values())))


def require_columns(labels: Iterable[Hashable], given: Collection[Hashable]) -> None:
    """Refuse rows that lack one of the background's columns."""
    if absent := [label for label in labels if label not in given]:
        raise InputError(
            f"the rows lack {listed(absent, 5)}, which the background has. "
            f"They have: {listed(given) or 'nothing'}."
        )


def is_same_dtype(first: object, second: object) -> bool:
    """Tell whether two dtypes are equal, down to the order of categories, which gives the codes."""
    if isinstance(first, pd.CategoricalDtype) and isinstance(second, pd.CategoricalDtype):
        return first is second or first.categories.equals(second.categories)
    return first == second
