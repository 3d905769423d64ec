"""Lines a user's rows and background up with each other, and with the columns of their model."""

from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from whycheck._arrays import Codes
from whycheck._errors import InputError, listed, suggestion
from whycheck.parsing.containers import converted
from whycheck.parsing.known import as_native
from whycheck.parsing.unwrapping import owner_of
from whycheck.reading.numbers import MOST_CODES
from whycheck.reading.sources import SCHEMA, frame_library
from whycheck.tables.schema import require_columns
from whycheck.tables.table import MAX_COLUMNS, Table, code_levels


def as_frame(rows: Any, what: str) -> pd.DataFrame:
    """Any table as a pandas DataFrame; a Series, a dict or a flat array is one row."""
    if isinstance(rows, pd.Series):
        frame = pd.DataFrame([rows.to_dict()], index=[0 if rows.name is None else rows.name])
    elif isinstance(rows, Mapping):
        if several := [key for key, cell in rows.items() if pd.api.types.is_list_like(cell)]:
            raise InputError(
                f"a dict is one row, but `{several[0]}` does not hold one value. "
                "For several rows, give a DataFrame or a list of dicts."
            )
        frame = pd.DataFrame([dict(rows)])
    elif isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        frame = pd.DataFrame([dict(row) for row in rows])
        # pandas would take a key that one row lacks for a missing value.
        for position, row in enumerate(rows):
            if absent := [label for label in frame.columns if label not in row]:
                raise InputError(
                    f"row {position:,} of {what} lacks {listed(absent, 5)}, which others have."
                )
    elif isinstance(rows, np.ndarray) and rows.ndim in (1, 2):
        frame = pd.DataFrame(np.atleast_2d(rows))
    elif isinstance(rows, pd.DataFrame):
        frame = rows
    elif frame_library(rows):
        frame = converted(rows)
    else:
        kind = "a list of other things" if isinstance(rows, list) else type(rows).__name__
        raise InputError(
            f"{what} must be a pandas DataFrame, a polars one, an Arrow table, an array or a "
            f"list of dicts, not {kind}."
        )
    if frame.empty:
        place = "the table that was given" if what == "the rows" else what
        raise InputError(f"there are no {'columns' if len(frame) else 'rows'} in {place}.")
    if frame.shape[1] > MAX_COLUMNS:
        raise InputError(f"{what} has {frame.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    if twins := [
        name for name, count in Counter(map(str, frame.columns.tolist())).items() if count > 1
    ]:
        raise InputError(f"there is more than one column named `{twins[0]}` in {what}.")
    return frame


def fitted_names(model: Any) -> list[str] | None:
    """The columns that a model, or the owner of a method such as `predict`, was fitted on."""
    return as_native(owner_of(model)).fitted_names()


def model_columns(model: Any, frame: pd.DataFrame) -> list[Hashable]:
    """The columns that the model was fitted on, in its order; or all, if it does not say."""
    names = fitted_names(model)
    columns: list[Hashable] = list(frame.columns)
    # LightGBM writes spaces as underscores.
    by_name = {str(each).replace(" ", "_"): each for each in columns}
    by_name |= {str(each): each for each in columns}
    numbered = names is not None and all(
        name.removeprefix("Column_") == str(number) for number, name in enumerate(names)
    )
    is_array = names is not None and columns == list(range(len(names)))
    if names is None or ((numbered or is_array) and not set(names) <= set(by_name)):
        return columns
    if absent := [name for name in names if name not in by_name]:
        spare = [str(each) for each in columns if str(each) not in names]
        hint = suggestion(absent[0], spare, f"It has: {listed(columns)}.")
        if source := next((each for each in spare if absent[0].startswith(f"{each}_")), ""):
            hint = (
                f"It seems to take one-hot columns in place of `{source}`. Give it the table as it "
                "was encoded, and name each attribute's columns with --group (`groups=`)."
            )
        raise InputError(
            f"the model was fitted on {listed(absent, 5)}, which the table lacks. {hint}"
        )
    return [by_name[name] for name in names]


def without_target(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without the target that `read_table` noted, unless the model takes it."""
    target = frame.attrs.get(SCHEMA, {}).get("target")
    is_spare = target in frame.columns and target not in (fitted_names(model) or ())
    return frame.drop(columns=target) if is_spare else frame


def with_levels_of(
    table: Table, rows: pd.DataFrame, known: Mapping[int, Codes]
) -> tuple[Table, list[Codes]]:
    """Code more rows, whose columns are named as the table's are.

    Return them as a table that has the levels of both, and each attribute's old codes' new ones.
    `known` has the rows' codes for any attributes that need no new level.
    """
    attributes, codes, recoded = [], [], []
    for position, attribute in enumerate(table.attributes):
        if position in known:
            places = np.append(np.arange(len(attribute.levels)), known[position])
            attributes.append(attribute)
        else:
            levels, places = code_levels(stacked(attribute.levels, rows[attribute.columns]))
            attributes.append(replace(attribute, levels=levels))
        codes.append(places[len(attribute.levels) :])
        recoded.append(places[: len(attribute.levels)].astype(np.int32))
    return Table(tuple(attributes), np.column_stack(codes).astype(np.int32)), recoded


def orders_of(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """List the levels of each ordered `category`, by the column's name."""
    return {
        str(name): dtype.categories.tolist()
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    }


def stacked(background: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The background and then the rows, matched by name. No value is altered."""
    require_columns(background.columns, rows.columns)
    # Most tables need no column looked at, and a wide one would pay for each.
    rows = rows[background.columns]
    if background.dtypes.equals(rows.dtypes) and all(map(is_numeric_dtype, rows.dtypes)):
        return pd.concat([background, rows], ignore_index=True)
    columns = {}
    for name in background.columns:
        known, new = background[name], rows[name]
        if isinstance(known.dtype, pd.CategoricalDtype):
            # At the end, so that the codes which boosted trees go by do not move.
            unseen = [each for each in new.dropna().unique() if each not in known.cat.categories]
            known = _with_categories(known, unseen) if unseen else known
        if new.dtype != known.dtype:
            new = _like(new, known, name)
            if known.dtype == bool and is_numeric_dtype(new) and not is_bool_dtype(new):
                # pandas would make objects of flags and a gap, which few models take.
                known = known.astype(new.dtype)
        columns[name] = pd.concat([known, new], ignore_index=True)
    return pd.DataFrame(columns, columns=background.columns)


def _with_categories(column: "pd.Series[Any]", unseen: list[Any]) -> "pd.Series[Any]":
    """The column with more categories, which keep their dtype if it can hold the new ones."""
    old, new = column.cat.categories, pd.Series(unseen)
    with suppress(InputError):
        new = _like(new, old.to_series(), column.name)
    return column.cat.set_categories(old.append(pd.Index(new)))


def _like(new: "pd.Series[Any]", known: "pd.Series[Any]", name: Hashable) -> "pd.Series[Any]":
    """The rows' column in the background's dtype, if that holds every one of its values."""
    values = new.astype(object)
    if is_numeric_dtype(known.dtype):
        try:
            # pandas would take an empty text for a gap.
            new = pd.to_numeric(values.mask(values.isin([""]), "?"))
        except (TypeError, ValueError):
            raise InputError(
                f"`{name}` holds numbers in the background, but text in the rows."
            ) from None
        except OverflowError:
            raise InputError(
                f"`{name}` holds a number that is too large to compute with."
            ) from None
        values = new.astype(object)
    with suppress(TypeError, ValueError, OverflowError), np.errstate(over="ignore"):
        cast, present = values.astype(known.dtype), values.notna()
        if cast.notna().equals(present) and (cast.astype(object)[present] == values[present]).all():
            return cast
    return new


def numeric_columns(background: pd.DataFrame, given: list[str] | None) -> list[str]:
    """The columns that hold quantities. Only the background decides, not the rows explained."""
    numbers = [
        name
        for name, dtype in background.dtypes.items()
        if is_numeric_dtype(dtype) and not is_bool_dtype(dtype)
    ]
    if given is not None:
        if others := [each for each in given if each not in map(str, numbers)]:
            name = others[0]
            hint = suggestion(name, numbers)
            raise InputError(f"`numeric` names `{name}`, which is not a column of numbers. {hint}")
        return given
    kinds = background.attrs.get(SCHEMA, {}).get("kinds", {})
    return [
        str(name)
        for name in numbers
        if (kinds[name] == "numeric" if name in kinds else background[name].nunique() > MOST_CODES)
    ]
