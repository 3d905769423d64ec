"""Puts answers in the user's own terms, and keeps the model and the background out of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from whycheck._arrays import Codes, Indices
from whycheck.models.model import Outputs
from whycheck.tables.scales import Member, members_of
from whycheck.tables.table import MISSING, Attribute, Table


class Labels:
    """Gives answers the rows' own index, and the attributes in the order of their columns."""

    def __init__(self, table: Table, outputs: Outputs, index: pd.Index, columns: pd.Index) -> None:
        self.table, self.index = table, _without_unused_labels(index)
        self.has_classes = outputs.has_classes
        self._classes = outputs.classes if outputs.has_classes else (None, None)
        self._members: dict[int, list[Member]] = {}
        labels = columns.tolist()
        self.columns = columns.to_flat_index()
        self.places = {str(label): position for position, label in enumerate(labels)}
        """The place of each of the rows' columns, by the text of its label."""
        first = [self.places[attribute.columns[0]] for attribute in table.attributes]
        self.order = np.argsort(first)
        # A lone column keeps its label, which need not be text.
        names = [
            labels[first[n]] if attribute.columns == [attribute.name] else attribute.name
            for n, attribute in ((n, table.attributes[n]) for n in self.order.tolist())
        ]
        self.names = (
            columns.view().rename(None)
            if names == labels and columns.nlevels == 1
            else pd.Index(names)
        )

    def members(self, attribute: int) -> list[Member]:
        if attribute not in self._members:
            self._members[attribute] = members_of(self.table.attributes[attribute])
        return self._members[attribute]

    def frame(self, by_attribute: NDArray[Any]) -> pd.DataFrame:
        return pd.DataFrame(by_attribute[:, self.order], self.index, self.names, copy=False)

    def by_attribute(self, values: Sequence[Any], name: str) -> "pd.Series[Any]":
        return pd.Series([values[position] for position in self.order], self.names, name=name)

    def classes(self, positions: Indices) -> Any:
        """Give an array of the classes at these positions; of None, if the model has none."""
        return pd.Index(list(self._classes), tupleize_cols=False).array.take(positions)

    def by_row(self, values: Any, name: str) -> "pd.Series[Any]":
        return pd.Series(values, self.index, name=name)

    def values(self, rows: Codes) -> NDArray[np.object_]:
        """Give rows x attributes, in order, as `level_values`."""
        values = np.empty(rows.shape, dtype=object)
        for place, position in enumerate(self.order):
            values[:, place] = level_values(self.table.attributes[position], rows[:, position])
        return values


class ExactFrame(pd.DataFrame):
    """A DataFrame that shows every digit, since a change that is rounded may not flip the class."""

    @property
    def _constructor(self) -> type["ExactFrame"]:
        return ExactFrame

    def __repr__(self) -> str:
        return repr(self._with_numbers_as_text())

    def _repr_html_(self) -> Any:
        return self._with_numbers_as_text()._repr_html_()  # type: ignore[operator]

    def _with_numbers_as_text(self) -> pd.DataFrame:
        shown = pd.DataFrame(self, copy=True)
        for position in np.flatnonzero(self.dtypes == np.dtype(object)).tolist():
            cells = self.iloc[:, position]
            texts = [exact_text(cell) if _is_float(cell) else cell for cell in cells]
            shown.isetitem(position, pd.Series(texts, dtype=object).to_numpy())
        return shown


def level_values(attribute: Attribute, codes: Codes) -> NDArray[np.object_]:
    """Give each level as the frame held it, or a group's by its name."""
    return exact_names(attribute, codes) if attribute.columns[1:] else attribute.objects[codes]


def exact_names(attribute: Attribute, codes: Codes) -> NDArray[np.object_]:
    """Name these levels so that a number, typed back in, is the very same number."""
    used, places = np.unique(codes, return_inverse=True)
    names = attribute.names_of(used)
    levels = attribute.levels.iloc[used].astype(object).itertuples(index=False, name=None)
    for position, level in enumerate(levels):
        is_one_hot = len(level) > 1 and names[position] in attribute.columns
        if any(map(_is_float, level)) and not is_one_hot:
            names[position] = "/".join(map(exact_text, level))
    return np.asarray(names[places])


def table_of(table: Table, rows: Codes) -> Table:
    """Make a table of these rows that knows no other level. A group becomes one column of names."""
    attributes, recoded = [], np.empty_like(rows)
    for position, attribute in enumerate(table.attributes):
        is_used = np.bincount(rows[:, position], minlength=len(attribute.levels)) > 0
        if attribute.levels.dtypes.iloc[0] == np.dtype(object):
            # Where gaps are of several kinds, the name of each says which.
            is_gap = attribute.levels.isna().all(axis=1).to_numpy()
            is_used |= is_gap & (is_gap & is_used).any()
        recoded[:, position] = (np.cumsum(is_used) - 1)[rows[:, position]]
        used, is_lone = np.flatnonzero(is_used).astype(np.int32), len(attribute.columns) == 1
        if is_lone:
            levels = _without_unused_levels(attribute.levels.iloc[used, 0])
        else:
            levels = pd.Series(exact_names(attribute, used), dtype=object)
        frame = pd.DataFrame({attribute.columns[0]: levels.reset_index(drop=True)})
        orders = {
            name: attribute.ranked[name].iloc[used].dropna().sort_values().tolist()
            for name in (attribute.orders if is_lone else ())
        }
        attributes.append(Attribute(attribute.name, frame, attribute.numeric and is_lone, orders))
    return Table(tuple(attributes), recoded)


def has_dictionary(dtype: Any) -> bool:
    """Tell whether a column of this dtype carries levels that none of its rows need have."""
    is_of_arrow = hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type")
    return is_of_arrow or isinstance(dtype, pd.CategoricalDtype)


def _without_unused_levels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    return column.astype(object) if has_dictionary(column.dtype) else column


def _without_unused_labels(index: pd.Index) -> pd.Index:
    """Drop the other labels of the table that these rows were cut from."""
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        levels: list[Any] = [_without_unused_labels(level) for level in index.levels]
        return index.set_levels(levels)
    if has_dictionary(index.dtype):
        index = pd.Index(_without_unused_levels(pd.Series(index)))
    return index


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating) and not np.isnan(value)


def exact_text(value: Any) -> str:
    if not _is_float(value):
        return MISSING if pd.isna(value) else str(value)
    # In double precision, since the short form of a float32 is another number in a float64 column.
    return repr(float(value) + 0.0).removesuffix(".0")
