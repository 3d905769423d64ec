"""Gives a table's columns the dtypes and categories that a boosted model records for them."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from whycheck._arrays import Floats
from whycheck._errors import InputError, counted, listed
from whycheck.parsing.boosters import booster_library, catboost_json, xgboost_categories
from whycheck.parsing.frames import model_columns

_LEVELS_COMPARED = 200
_CATBOOST_FACTOR = 0x4906BA494954CB65
"""CatBoost keys a counter of one column by its level's hash times the square of this."""


def as_fitted(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame as a Booster or CatBoost model was fitted on it. Any other model's is unchanged."""
    if not (library := booster_library(model)):
        return frame
    labels = model_columns(model, frame)
    if (width := _width(model)) and len(labels) != width:
        raise InputError(
            f"the model takes {counted(width, 'column')} by position, but the table has "
            f"{len(labels):,}: {listed(labels)}. Leave out the target and any others."
        )
    own, typed = frame[labels], frame.copy(deep=False)
    if library == "catboost":
        return _as_catboost_takes(model, labels, typed)
    categories, declared = fitted_categories(model, own), _xgboost_categoricals(model)
    for position, label in enumerate(labels):
        if position in categories:
            typed[label] = _with_levels(own.iloc[:, position], categories[position])
        else:
            typed[label] = _without_levels(own.iloc[:, position], position in declared)
    return typed


def fitted_categories(model: Any, frame: pd.DataFrame) -> dict[int, "pd.Index[Any]"]:
    """The levels that a Booster records, in the order of their codes, by their column's position.

    The frame has the model's columns, in its order.
    """
    if booster_library(model) == "lightgbm":
        return _lightgbm_categories(model, frame)
    if not _xgboost_categoricals(model):
        return {}
    records = xgboost_categories(model).get("enc", [])
    return {
        position: pd.Index(_xgboost_levels(record, frame.iloc[:, position]))
        for position, record in enumerate(records)
        if record["values"]
    }


def recorded_categories(booster: Any, inputs: Any) -> dict[int, list[Any]]:
    """List the levels that a Booster matches these inputs' columns with, by position."""
    fitted = fitted_categories(booster, inputs) if isinstance(inputs, pd.DataFrame) else {}
    return {position: levels.tolist() for position, levels in fitted.items()}


def require_known_codes(model: Any, frame: pd.DataFrame) -> None:
    """Refuse a file's numbers where they may be a `category`'s levels, and not its codes."""
    # Fitted on an array, which has no names, it can only have been given codes.
    if booster_library(model) != "xgboost" or model.feature_names is None:
        return
    for position in _xgboost_categoricals(model) - fitted_categories(model, frame).keys():
        if is_numeric_dtype(column := frame.iloc[:, position]):
            raise _unknown_codes(column)


def catboost_levels(model: Any, frame: pd.DataFrame) -> dict[Hashable, list[tuple[Any, bool]]]:
    """List the levels of the columns that CatBoost splits on alone, each with whether it knows it.

    It keeps only their hashes, but exports those of any rows that it is given.
    """
    if not (positions := model.get_cat_feature_indices()):
        return {}
    is_first = np.any([~frame.iloc[:, position].duplicated() for position in positions], axis=0)
    rows = frame[is_first].astype({frame.columns[position]: str for position in positions})
    dump = catboost_json(model, pool=import_module("catboost").Pool(rows, cat_features=positions))
    features = dump["features_info"]
    # They are signed wherever it uses them.
    hashes = {
        entry["value"]: (entry["hash"] + 2**31) % 2**32 - 2**31
        for entry in features["cat_features_hash"]
    }
    keys: dict[int, set[int]] = {
        feature["feature_index"]: set(map(_counter_key, feature.get("values", ())))
        for feature in features["categorical_features"]
    }
    for counter in features.get("ctrs", ()):
        if len(counter["elements"]) == 1:
            table = dump["ctr_data"][counter["identifier"]]
            counted_keys = map(int, table["hash_map"][:: table["hash_stride"]])
            keys[counter["elements"][0]["cat_feature_index"]].update(counted_keys)
    return {
        rows.columns[position]: [
            (level, _counter_key(hashes[level]) in keys[number])
            for level in rows.iloc[:, position].unique()
        ]
        for number, position in enumerate(positions)
        if keys[number]
    }


def _counter_key(level_hash: int) -> int:
    return _CATBOOST_FACTOR**2 * level_hash % 2**64


def _width(model: Any) -> int:
    if (library := booster_library(model)) == "catboost":
        return len(model.feature_names_ or ())
    return int(model.num_features() if library == "xgboost" else model.num_feature())


def _xgboost_categoricals(model: Any) -> set[int]:
    kinds = model.feature_types if booster_library(model) == "xgboost" else None
    return {position for position, kind in enumerate(kinds or ()) if kind == "c"}


def _spelling(level: Any) -> Any:
    """What a level keeps when it goes through a CSV file, where 7, 7.0 and "07" may be the same."""
    with suppress(ValueError):
        if np.isfinite(number := float(str(level))):
            return number
    return str(level).strip()


def _matched(values: Sequence[Any], levels: "pd.Index[Any]") -> list[int]:
    """The position of each value among the levels, or -1. Another spelling must fit only one."""
    exact = {level: position for position, level in enumerate(levels)}
    near: dict[Any, int] = {}
    for position, level in enumerate(levels):
        near[_spelling(level)] = -1 if _spelling(level) in near else position
    return [exact.get(value, near.get(_spelling(value), -1)) for value in values]


def _with_levels(column: "pd.Series[Any]", levels: "pd.Index[Any]") -> "pd.Series[Any]":
    """The column with the model's categories first, so that its codes are the model's."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.equals(levels):
        return column
    codes, values = pd.factorize(column)
    places = np.array(_matched(values.tolist(), levels), dtype=np.int64)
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
    """A column for which the model records no levels, as numbers unless it has codes of its own."""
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


def _as_catboost_takes(model: Any, labels: list[Hashable], frame: pd.DataFrame) -> pd.DataFrame:
    """Make its categorical columns `category`, so that many whole numbers pass for no quantity."""
    floats, texts = [], frame.copy(deep=False)
    for name in (labels[position] for position in model.get_cat_feature_indices()):
        column = frame[name]
        if column.hasnans:
            raise InputError(
                f"`{name}` is missing in {counted(int(column.isna().sum()), 'row')}, but "
                "CatBoost takes no gaps in a categorical column. Fill them as in training."
            )
        if column.dtype.kind == "f" and not (column % 1).any():
            floats.append(name)
            column = column.astype(np.int64)
        frame[name] = column.astype("category")
    # It takes no floats, so training made them whole numbers, or texts such as "1.0".
    for name, levels in catboost_levels(model, texts[labels]).items() if floats else ():
        if name in floats and (known := [level for level, is_known in levels if is_known]):
            raise InputError(
                f"`{name}` holds numbers, but the model was fitted on texts such as "
                f"{known[0]!r}. Give it those, as with `astype(str)`."
            )
    return frame


def _xgboost_levels(record: dict[str, Any], column: "pd.Series[Any]") -> list[Any]:
    if "offsets" not in record:
        return list(record["values"])
    stored, offsets = bytes(each % 256 for each in record["values"]), record["offsets"]
    if stored.isascii():
        return [stored[start:end].decode() for start, end in pairwise(offsets)]
    # Before 3.4, XGBoost counts characters but stores bytes, and so loses the end of the text.
    # An order is accepted if it would have left this very record.
    own = column.astype("category").cat.categories.map(str).tolist()
    # Unseen levels come last.
    for levels in (own[: len(offsets) - 1], sorted(own)):
        lengths = [0, *accumulate(map(len, levels))]
        if lengths == offsets and "".join(levels).encode().startswith(stored):
            return list(levels)
    with suppress(UnicodeDecodeError):
        levels = [stored[start:end].decode() for start, end in pairwise(offsets)]
        # A garbled record cuts and shifts the levels, from the first that is not ASCII on.
        is_intact = any(level in own and not level.isascii() for level in levels)
        if is_intact or set(column.dropna()) <= set(levels):
            return levels
    raise InputError(
        f"XGBoost has garbled the categories of `{column.name}`, as it may those that are not "
        f"ASCII. List all {len(offsets) - 1:,} in the order of training: with "
        f"`--ordered {column.name}=A,B,...`, or as a `category`."
    )


def _lightgbm_categories(model: Any, frame: pd.DataFrame) -> dict[int, "pd.Index[Any]"]:
    """LightGBM lists the levels of each `category` column in turn, but not which columns those are.

    Its `categorical_feature` lacks the ordered ones, and may add columns of integers.
    """
    lists = [pd.Index(each) for each in model.pandas_categorical or ()]
    places = np.flatnonzero([isinstance(each, pd.CategoricalDtype) for each in frame.dtypes])
    is_as_fitted = len(places) == len(lists) and all(
        frame[frame.columns[place]].cat.categories.isin(levels).any()
        for place, levels in zip(places.tolist(), lists, strict=True)
    )
    if lists and not is_as_fitted:
        fits = _fits(model, frame, lists)
        places, others = _in_order(fits), fits.shape[1] - 1 - _in_order(fits[::-1, ::-1])[::-1]
        for levels, place, other in zip(lists, places, others, strict=True):
            # Levels 0, 1, 2, ... are their own codes, whichever column they belong to.
            if place != other and levels.tolist() != list(range(len(levels))):
                raise InputError(
                    f"the model has the categories {listed(levels, 5)}, but does not say whether "
                    f"they are those of `{frame.columns[place]}` or `{frame.columns[other]}`. "
                    "In Python, pass a DataFrame with the dtypes that it was fitted on."
                )
    return dict(zip(places.tolist(), lists, strict=False))


def _fits(model: Any, frame: pd.DataFrame, lists: list["pd.Index[Any]"]) -> Floats:
    """Lists x columns: how much speaks for that list being that column's levels."""
    ranges = model.dump_model(num_iteration=1)["feature_infos"]
    fits = np.zeros((len(lists), frame.shape[1]))
    for position, name in enumerate(model.feature_name()):
        # A column that was constant in training has no range.
        seen = ranges.get(name, {"min_value": 0, "max_value": 0, "values": []})
        if seen["min_value"] < -1 or seen["max_value"] % 1:
            fits[:, position] = -np.inf
            continue
        values = frame.iloc[:, position].dropna().unique().tolist()[:_LEVELS_COMPARED]
        is_text = any(isinstance(_spelling(each), str) for each in values)
        for row, levels in enumerate(lists):
            if seen["max_value"] >= max(len(levels), 1):
                fits[row, position] = -np.inf
                continue
            share = np.mean(np.array(_matched(values, levels)) >= 0) if values else 0
            # Values that the model never saw as numbers must have reached it as codes.
            needs_codes = is_text or any(_spelling(each) > seen["max_value"] for each in values)
            fits[row, position] = share * (1 + needs_codes) + bool(seen["values"]) / 2
    return fits


def _in_order(fits: Floats) -> Any:
    """A column for each row, rising from row to row, with the best total; the first, on a tie."""
    totals = np.zeros((len(fits) + 1, fits.shape[1] + 1))
    totals[1:, 0] = -np.inf
    for row, fit in enumerate(fits):
        totals[row + 1, 1:] = np.maximum.accumulate((totals[row, :-1] + fit).round(9))
    places = [fits.shape[1]]
    for total in totals[:0:-1]:
        places.append(int(total[: places[-1] + 1].argmax()) - 1)
    return np.array(places[:0:-1])
