"""Loads a user's model, and reads their tables as that model was fitted on them."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import InputError, listed, suggestion
from whycheck._settings import MODEL_DETAILS, Settings
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.prepared import PreparedModel
from whycheck.explaining.user_rows import require_fit_background
from whycheck.explaining.weights import require_column, weights_in_file
from whycheck.parsing.frames import (
    as_frame,
    fitted_names,
    numeric_columns,
    orders_of,
    stacked,
)
from whycheck.reading.numbers import MOST_CODES
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import SCHEMA, open_source
from whycheck.reading.table import learnable_column, read, read_grid
from whycheck.studies.file_cells import Spellings, cells_as_fitted, cells_like
from whycheck.studies.model_loading import fit_pipeline, load_and_name, names_family
from whycheck.tables.table import MAX_CLASSES


class Loaded(NamedTuple):
    """A model and its table, with their names and what loading them had to say."""

    given: ModelAndRows
    model_name: str
    data_name: str
    features: pd.DataFrame
    """The rows as they were read, with any column that the model is not given."""
    labels: "pd.Series[Any] | None"
    notices: tuple[str, ...]


def load_model_and_rows(
    model: Any,
    data: Any,
    options: ReadOptions,
    seed: int,
    *,
    like: pd.DataFrame | None = None,
    **details: Any,
) -> Loaded:
    """Read the table, and load the model or fit the family that `model` names.

    A table is read `like` the model's background, if that is given. `details` go to `user_model`.
    """
    if names_family(model):
        return _fitted_here(model, data, options, seed, details)
    fitted, label = load_and_name(model)
    needed = fitted_names(fitted) or []
    if not isinstance(data, str | Path):
        frame = as_frame(data, "the table")
        if name := next(iter(options.changed(but={"target"})), ""):
            raise InputError(f"a DataFrame goes to the model as it is, so `{name}` does not apply.")
        target = options.target or frame.attrs.get(SCHEMA, {}).get("target")
        if options.target and target in needed:
            raise InputError(f"the model was fitted on `{target}`, so that cannot be the target.")
        if options.target and target not in map(str, frame.columns):
            hint = suggestion(target, frame.columns)
            raise InputError(f"the target `{target}` is not a column. {hint}")
        features, labels = _apart(frame, target, needed)
        if like is not None and not isinstance(data, np.ndarray):
            # A model may go by the positions of columns, or by the codes of categories.
            features = stacked(like[:1], features)[1:].set_axis(features.index)
            features.attrs = frame.attrs
        given = ModelAndRows.of(fitted, features, as_array=isinstance(data, np.ndarray), **details)
        return Loaded(given, label, "data", features, labels, ())
    # The model knows levels as they were written.
    as_written = options.replace(keep_case=options.keep_case is not False)
    source = open_source(data, as_written)
    grid = source.grid()
    # The model settles an ambiguous column. Where commas separate, no decimal mark is in doubt.
    has_commas = ("separator", "comma") in [(made.aspect, made.choice) for made in grid.decisions]
    reading = read_grid(source.name, grid, as_written, may_be_text=has_commas)
    if ids := [each.name for each in reading.columns if each.kind == "id" and each.name in needed]:
        raise InputError(
            f"the model was fitted on {listed(ids)}, left out here as an id. "
            "Keep it with --nominal or --numeric."
        )
    features, labels = _apart(reading.frame, reading.target, needed)
    try:
        file = Spellings(Path(data), grid, features, options)
        frame = cells_as_fitted(fitted, file) if like is None else cells_like(like, file)
        numeric = details["numeric"] or [
            name
            for name in numeric_columns(features, None)
            if name in frame and frame[name].dtype.kind in "iuf"
        ]
        orders = orders_of(features[[name for name in options.ordered if name in features]])
        details = details | {"numeric": numeric, "orders": orders}
        given = ModelAndRows.of(fitted, frame, **details)
    except InputError as error:
        if labels is not None or needed:
            raise
        hint = "If a column is the target, name it with --target."
        raise InputError(f"{error}{'.' * (str(error)[-1] not in '.?')} {hint}") from error
    return Loaded(given, label, reading.name, features, labels, reading.notices)


def _fitted_here(
    family: str, data: Any, options: ReadOptions, seed: int, details: dict[str, Any]
) -> Loaded:
    reading = read(data, options)
    target, is_regression = learnable_column(reading)
    features, labels = reading.frame.drop(columns=target), reading.frame[target]
    numeric = numeric_columns(features, details.get("numeric"))
    model = fit_pipeline(family, features, labels, numeric, seed, is_regression=is_regression)
    notices = [f"`{family}` was fitted on all the rows, one-hot encoded, with no tuning."]
    count, has_numbers = labels.nunique(), np.asarray(labels.tolist()).dtype.kind in "iuf"
    if is_regression:
        estimator = getattr(model[-1], "regressor", model[-1])
        remedy = f" If each is a class, add --nominal {target}." if count <= MAX_CLASSES else ""
        notices.append(
            f"The target `{target}` is a quantity with {count:,} values, so the model is a "
            f"regressor ({type(estimator).__name__}).{remedy}"
        )
    elif count > MOST_CODES and has_numbers and target not in options.nominal:
        notices.append(
            f"Each of the {count} numbers in `{target}` is taken for a class. For a regressor, "
            f"add --numeric {target}."
        )
    given = ModelAndRows.of(model, features, **details)
    return Loaded(given, family, reading.name, features, labels, (*reading.notices, *notices))


def _apart(
    frame: pd.DataFrame, target: str | None, needed: list[str]
) -> tuple[pd.DataFrame, "pd.Series[Any] | None"]:
    """Take the target's column out of the table, unless the model needs it."""
    columns = {str(name): name for name in frame.columns}
    if target not in columns or target in needed:
        return frame, None
    return frame.drop(columns=columns[target]), frame[columns[target]]


def has_column(table: Any, name: str, options: ReadOptions) -> bool:
    if isinstance(table, Path):
        return open_source(table, options).has_column(name)
    return table is not None and name in map(str, as_frame(table, "the table").columns)


def options_for(table: Any, options: ReadOptions) -> ReadOptions:
    """Adapt the options to a second table, which may lack some columns, such as the labels."""
    has_target = options.target is not None and has_column(table, options.target, options)
    dropped = tuple(name for name in options.drop if has_column(table, name, options))
    return options.replace(target=options.target if has_target else None, drop=dropped)


def column_in_file(path: Path, name: str, options: ReadOptions, flag: str) -> "pd.Series[Any]":
    """Return a column's cells as they are written."""
    require_column(grid := open_source(path, options).grid(), name, flag)
    return grid.cells[name]


class Files(NamedTuple):
    """A prepared model, the rows to ask about, and what loading them had to say."""

    prepared: PreparedModel
    rows: pd.DataFrame
    notices: tuple[str, ...]


def load_rows_and_background(
    model: str,
    file: Path,
    background: Path | None,
    options: ReadOptions,
    settings: Settings,
    *,
    seed: int = 0,
    weights_column: str | None = None,
) -> Files:
    """Load the model with all the file's rows. Without a `background`, they are their own."""
    training, weights = background or file, None
    details: dict[str, Any] = settings.pick(*MODEL_DETAILS) | {"parses": False}
    if weights_column is not None:
        weights = weights_in_file(training, weights_column, options)
        options = options.replace(drop=(*options.drop, weights_column))
    try:
        loaded = load_model_and_rows(model, training, options, seed, **details)
    except InputError as error:
        if weights_column is None:
            raise
        aside = f"--weights withholds `{weights_column}` from the model."
        raise InputError(f"{error} ({aside})") from error
    given, notices = loaded.given, loaded.notices
    rows = given.user.frame(given.training)
    if training != file:
        options = options_for(file, options)
        scored = load_model_and_rows(given.user.source, file, options, seed, like=rows, **details)
        rows = scored.given.user.frame(scored.given.training)
        notices = tuple(dict.fromkeys(notices + scored.notices))
    if weights is not None:
        given = replace(given, training=given.training[weights > 0], weights=weights[weights > 0])
    # A model that is fitted here has the file as its training rows.
    if background is None and not names_family(model):
        remedy = "Name the training rows with --background, even if they are this file."
        require_fit_background(given, remedy)
    return Files(PreparedModel.of(given), rows.rename_axis("row"), notices)
