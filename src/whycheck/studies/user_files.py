"""Loads a user's model, and reads their table as that model was fitted on it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import InputError, counted, listed, suggestion
from whycheck.models.user.booster_columns import as_fitted, known_and_unknown
from whycheck.models.user.boosters import booster_library
from whycheck.models.user.frames import (
    as_frame,
    fitted_names,
    model_columns,
    numeric_columns,
)
from whycheck.models.user.loading import fit_pipeline, load_model, names_family
from whycheck.models.user.pipeline import unknown_levels
from whycheck.reading.columns import MOST_CODES
from whycheck.reading.levels import MAY_MEAN_MISSING
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import SCHEMA
from whycheck.reading.table import Reading, class_column, read, target_column
from whycheck.studies.user_model import ModelAndRows, model_label
from whycheck.tables.table import MAX_CLASSES

_PANDAS, _OURS = "as `pandas.read_csv` reads them", "as `whycheck inspect` shows them"
_OURS_WITH_BOOLEANS = f"{_OURS}, with true and false as `bool`"
_ROWS_COMPARED = 5_000
_TRUTHS = {"false": False, "true": True}


class Loaded(NamedTuple):
    """A model and its table, with their names and what loading them had to say."""

    given: ModelAndRows
    model_name: str
    data_name: str
    labels: "pd.Series[Any] | None"
    notices: tuple[str, ...]


def load_model_and_rows(
    model: Any, data: Any, options: ReadOptions, seed: int, **details: Any
) -> Loaded:
    """Reads the table, and loads the model or fits the family that `model` names.

    `details` go to `user_model`.
    """
    if names_family(model):
        return _fitted_here(model, data, options, seed, details)
    fitted = load_model(model) if isinstance(model, str | Path) else model
    label = Path(model).name if isinstance(model, str | Path) else model_label(fitted)
    needed = fitted_names(fitted) or []
    if not isinstance(data, str | Path):
        frame = as_frame(data, "the table")
        if name := next(iter(options.changed(but={"target"})), ""):
            raise InputError(f"a DataFrame goes to the model as it is, so `{name}` does not apply.")
        target = options.target or frame.attrs.get(SCHEMA, {}).get("target")
        if options.target and target in needed:
            raise InputError(f"the model was fitted on `{target}`, so that cannot be the target.")
        features, labels = _apart(frame, None if target in needed else target, bool(options.target))
        given = ModelAndRows.of(fitted, features, as_array=isinstance(data, np.ndarray), **details)
        return Loaded(given, label, "data", labels, ())
    # The model knows levels as they were written.
    keep_case = True if options.keep_case is None else options.keep_case
    reading = read(data, options.replace(keep_case=keep_case))
    if ids := [each.name for each in reading.columns if each.kind == "id" and each.name in needed]:
        raise InputError(
            f"the model was fitted on {listed(ids)}, left out here as an id. "
            "Keep it with --nominal or --numeric."
        )
    features, labels = _apart(
        reading.frame, None if reading.target in needed else reading.target, True
    )
    try:
        given, notices = _from_file(fitted, Path(data), features, options, details)
    except InputError as error:
        if labels is not None or needed:
            raise
        raise InputError(f"{error} If a column is the target, name it with --target.") from error
    return Loaded(given, label, reading.name, labels, (*reading.notices, *notices))


def _fitted_here(
    family: str, data: Any, options: ReadOptions, seed: int, details: dict[str, Any]
) -> Loaded:
    reading = read(data, options)
    is_regression = reading.frame[target_column(reading, may_be_quantity=True)].dtype.kind in "iuf"
    target = _quantity_column(reading) if is_regression else class_column(reading)
    features, labels = reading.frame.drop(columns=target), reading.frame[target]
    numeric = numeric_columns(features, details.get("numeric"))
    model = fit_pipeline(family, features, labels, numeric, seed, is_regression=is_regression)
    notices = [f"`{family}` was fitted on all the rows, one-hot encoded, with no tuning."]
    count = labels.nunique()
    if is_regression:
        estimator = getattr(model[-1], "regressor", model[-1])
        remedy = f" If each is a class, add --nominal {target}." if count <= MAX_CLASSES else ""
        notices.append(
            f"The target `{target}` is a quantity with {count:,} values, so the model is a "
            f"regressor ({type(estimator).__name__}).{remedy}"
        )
    elif (
        count > MOST_CODES
        and target not in options.nominal
        and np.asarray(labels.tolist()).dtype.kind in "iuf"
    ):
        notices.append(
            f"Each of the {count} numbers in `{target}` is taken for a class. For a regressor, "
            f"add --numeric {target}."
        )
    given = ModelAndRows.of(model, features, **details)
    return Loaded(given, family, reading.name, labels, (*reading.notices, *notices))


def _quantity_column(reading: Reading) -> str:
    """The name of a numeric target, which is refused unless it varies and every row has a value."""
    name = str(reading.target)
    column = reading.frame[name]
    if (gaps := ~np.isfinite(column.to_numpy(np.float64, na_value=np.nan))).any():
        raise InputError(
            f"the target `{name}` is missing or infinite in {counted(int(gaps.sum()), 'row')}, "
            f"first in {reading.place(int(gaps.argmax()))}. Remove or fill those rows."
        )
    if column.nunique() < 2:
        raise InputError(f"the target `{name}` has only one value. Name another with --target.")
    return name


def _apart(
    frame: pd.DataFrame, target: str | None, required: bool
) -> tuple[pd.DataFrame, "pd.Series[Any] | None"]:
    columns = {str(name): name for name in frame.columns}
    if target not in columns:
        if target and required:
            raise InputError(
                f"the target `{target}` is not a column. {suggestion(target, columns)}"
            )
        return frame, None
    return frame.drop(columns=columns[target]), frame[columns[target]]


def _from_file(
    model: Any, path: Path, features: pd.DataFrame, options: ReadOptions, details: dict[str, Any]
) -> tuple[ModelAndRows, list[str]]:
    """Gives a file's rows to a model that was fitted elsewhere, on an unknown reading of it.

    Of pandas' reading and ours, `features`, it takes that with the fewest levels that the model
    does not know. Reading flags choose ours.
    """
    readings, flagged = {_OURS: features}, options.changed(but={"target", "drop", "id"})
    if booleans := _booleans(features):
        readings[_OURS_WITH_BOOLEANS] = features.assign(**booleans)
    if not flagged and (theirs := _by_pandas(path, features)) is not None:
        readings = {_PANDAS: theirs, **readings}
    candidates, failures, quantities = {}, dict[str, InputError](), numeric_columns(features, None)
    for name, frame in readings.items():
        for typed in _likely_dtypes(model, frame, features, options):
            try:
                typed = as_fitted(model, typed[model_columns(model, typed)])
                numeric = [
                    each for each in quantities if each in typed and typed[each].dtype.kind in "iuf"
                ]
                candidates[name] = ModelAndRows.of(
                    model, typed, **{**details, "numeric": details["numeric"] or numeric}
                )
                break
            except InputError as error:
                failures.setdefault(name, error)
    if not candidates:
        # The last reading has the most in the model's own terms.
        raise failures[list(readings)[-1]]

    @cache
    def misfit(name: str) -> tuple[int, int]:
        frame = candidates[name].user.frame(candidates[name].training)
        known, unknown = known_and_unknown(model, frame)
        return len(unknown) + len(unknown_levels(model, frame)), -len(known)

    chosen, *others = sorted(candidates, key=misfit)
    notices: list[str] = []
    if chosen == _PANDAS:
        notices += _about_lost_levels(readings[_PANDAS], features, is_only=not others)
    for other in (each for each in others if misfit(each) == misfit(chosen)):
        first, second = (
            candidates[n].predict(candidates[n].training[:_ROWS_COMPARED])[0]
            for n in (chosen, other)
        )
        if differing := int((abs(first - second) > 1e-6).any(axis=1).sum()):
            remedy = "To choose, give it a DataFrame in Python."
            if (chosen, other) == (_PANDAS, _OURS):
                remedy = "Any reading flag, such as --na, chooses the latter."
            notices.append(
                f"The model is given the rows {chosen}. Given them {other}, it predicts "
                f"otherwise in {counted(differing, 'row')}. {remedy}"
            )
    return candidates[chosen], notices


def _booleans(features: pd.DataFrame) -> dict[str, "pd.Series[Any]"]:
    """The columns of the words true and false, as pandas would read them."""
    found = {}
    for name, column in features.select_dtypes("category").items():
        truths = {each: _TRUTHS.get(str(each).casefold()) for each in column.cat.categories}
        if None not in truths.values() and any(isinstance(each, str) for each in truths):
            found[str(name)] = column.astype(object).map(truths)
    return found


def _about_lost_levels(theirs: pd.DataFrame, ours: pd.DataFrame, *, is_only: bool) -> Iterator[str]:
    """The levels that pandas reads as missing, where nothing else would show that it did."""
    lost = [
        f"{name}={level}"
        for name, column in ours.select_dtypes("category").items()
        for level in column[theirs[name].isna().to_numpy()].dropna().unique()
        if is_only or level in MAY_MEAN_MISSING
    ]
    if lost:
        yield (
            f"The model is given the rows {_PANDAS}, so these count as missing after all: "
            f"{listed(lost)}. If it knows them as levels, give it a DataFrame in Python."
        )


def _by_pandas(path: Path, features: pd.DataFrame) -> pd.DataFrame | None:
    """The file as pandas reads it, or None unless that finds the same rows and columns."""
    for separator in ",;\t" if path.is_file() else ():
        with suppress(Exception):
            frame = pd.read_csv(path, sep=separator, low_memory=False)[features.columns]
            return frame if len(frame) == len(features) else None
    return None


def _likely_dtypes(
    model: Any, frame: pd.DataFrame, typed: pd.DataFrame, options: ReadOptions
) -> Iterator[pd.DataFrame]:
    """The frame in plain dtypes; then with `category` for text; then for whole codes too."""
    plain = pd.DataFrame({name: pd.Series(column.tolist()) for name, column in frame.items()})
    if booster_library(model):
        # It says which columns are categories. Only the user can supply an order that it lacks.
        orders = {
            name: typed[name].array
            for name, order in options.ordered.items()
            if order and name in typed
        }
        yield plain.assign(**orders)
        return
    yield plain
    text = plain.select_dtypes(exclude=["number", "bool"]).columns
    for names in (text, typed.select_dtypes("category").columns):
        yield plain.astype(dict.fromkeys(names, "category"))
