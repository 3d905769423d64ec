"""Gives a table's columns the dtypes and categories that a boosted model records for them.

A model without a record goes by codes, so the user must give the levels' order.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from whycheck._arrays import Floats
from whycheck._errors import InputError, counted, listed
from whycheck.models.columns import as_numbers
from whycheck.parsing.frames import model_columns
from whycheck.parsing.known import as_native
from whycheck.parsing.libraries import Categories
from whycheck.parsing.trees import Tree, member_codes


def as_fitted(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame as a Booster was fitted on it. Any other model's is unchanged."""
    booster = as_native(model)
    if not booster.library:
        return frame
    labels, width = model_columns(model, frame), booster.width()
    if width and len(labels) != width:
        raise InputError(
            f"the model takes {counted(width, 'column')} by position, but the table has "
            f"{len(labels):,}: {listed(labels)}. Leave out the target and any others."
        )
    typed = frame.copy(deep=False)
    for label, column in booster.typed(frame[labels]).items():
        typed[label] = column
    return typed


def require_known_codes(model: Any, frame: pd.DataFrame) -> None:
    """Refuse a file's numbers where they may be a `category`'s levels, and not its codes."""
    for position in as_native(model).unrecorded_categories(frame):
        if is_numeric_dtype(column := frame.iloc[:, position]):
            raise _unknown_codes(column)


def recorded_categories(booster: Any, trees: list[Tree], inputs: Any) -> dict[int, list[Any]]:
    """List the levels of the columns that a Booster takes as categories, by position."""
    levels: dict[int, list[Any]] = {}
    if isinstance(inputs, pd.DataFrame):
        typed = {
            n: dtype.categories
            for n, dtype in enumerate(inputs.dtypes)
            if isinstance(dtype, pd.CategoricalDtype)
        }
        levels = {
            n: known.tolist()
            for n, known in (typed | dict(as_native(booster).categories(inputs))).items()
        }
    return member_codes(trees, skipped=levels) | levels


def with_categories(
    frame: pd.DataFrame, categories: Categories, declared: Collection[int] = ()
) -> dict[Hashable, "pd.Series[Any]"]:
    """Return the columns as a model that goes by codes takes them.

    `declared` has the positions of those that it takes as categories, with or without a record.
    """
    return {
        label: _with_levels(column, categories[position])
        if position in categories
        else _without_levels(column, position in declared)
        for position, (label, column) in enumerate(frame.items())
    }


def category_positions(frame: pd.DataFrame) -> list[int]:
    return [n for n, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def as_codes(frame: pd.DataFrame, categories: Mapping[int, Any], dtype: type) -> Floats:
    """Return the frame as numbers, with codes for categories. An unknown level is missing."""
    columns = []
    for position, (_, column) in enumerate(frame.items()):
        if position in categories or isinstance(column.dtype, pd.CategoricalDtype):
            coded: Any = column.array if column.dtype == "category" else pd.Categorical(column)
            codes, levels = coded.codes, categories.get(position)
            # Recoding takes far longer than finding that it would change nothing.
            if levels is not None and list(levels) != coded.categories.tolist():
                codes = coded.set_categories(levels).codes
            columns.append(np.where(codes < 0, np.nan, codes))
        else:
            columns.append(as_numbers(column, dtype))
    return np.column_stack(columns)


def without_base_values(contributions: Any, inputs: Any) -> Floats:
    """Return rows x outputs x columns, of contributions that end each output with a base value."""
    rows, columns = inputs.shape
    return as_numbers(contributions).reshape(rows, -1, columns + 1)[:, :, :-1]


def spelling_of(level: Any) -> Any:
    """Return what a level keeps in a CSV file, where 7, 7.0 and "07" may be the same."""
    with suppress(ValueError):
        if np.isfinite(number := float(str(level))):
            return number
    return str(level).strip()


def find_levels(values: Sequence[Any], levels: "pd.Index[Any]") -> list[int]:
    """Find each value among the levels, or else -1. Another spelling must fit only one."""
    exact = {level: position for position, level in enumerate(levels)}
    near: dict[Any, int] = {}
    for position, level in enumerate(levels):
        near[spelling_of(level)] = -1 if spelling_of(level) in near else position
    return [exact.get(value, near.get(spelling_of(value), -1)) for value in values]


def _with_levels(column: "pd.Series[Any]", levels: "pd.Index[Any]") -> "pd.Series[Any]":
    """Return the column with the model's categories first, so that its codes are the model's."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.equals(levels):
        return column
    codes, values = pd.factorize(column)
    places = np.array(find_levels(values.tolist(), levels), dtype=np.int64)
    # Another spelling is for files. A frame's own categories reach the model as they are.
    if isinstance(column.dtype, pd.CategoricalDtype) and values.isin(levels).any():
        places = levels.get_indexer(pd.Index(values.tolist()))
    if len(values) > 1 and (places < 0).all():
        raise InputError(
            f"`{column.name}` holds {listed(values, 5)}, but the model was fitted on "
            f"{listed(levels, 5)}. Give it the values that it was fitted on."
        )
    unseen = values[places < 0].tolist()
    places[places < 0] = len(levels) + np.arange(len(unseen))
    is_ordered = bool(getattr(column.dtype, "ordered", False)) and not unseen
    dtype = pd.CategoricalDtype([*levels, *unseen], is_ordered)
    coded = pd.Categorical.from_codes(np.append(places, -1)[codes], dtype=dtype)
    return pd.Series(coded, column.index)


def _without_levels(column: "pd.Series[Any]", is_categorical: bool) -> "pd.Series[Any]":
    """Return a column whose levels are not recorded: as numbers, unless it has its own codes."""
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    if is_numeric_dtype(column.dtype):
        return column
    if not (is_coded and is_categorical):
        with suppress(TypeError, ValueError):
            return pd.to_numeric(column.astype(object))
    # Any other `category` has the levels that these rows happen to hold, in sorted order.
    if is_coded and column.cat.ordered:
        return column
    raise _unknown_codes(column)


def _unknown_codes(column: "pd.Series[Any]") -> InputError:
    return InputError(
        f"`{column.name}` holds {listed(column.dropna().unique(), 3)}, but the model knows it only "
        "by codes, and does not record what they stand for. List all its levels in the order of "
        f"their codes: with `--ordered {column.name}=A,B,...`, or as an ordered `category`."
    )
