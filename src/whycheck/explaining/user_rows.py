"""Checks a user's model against its background, and refuses a background that is unfit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import InputError, counted
from whycheck._settings import MODEL_DETAILS, Settings
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.prepared import PreparedModel, Request
from whycheck.explaining.units import class_name
from whycheck.explaining.weights import checked_weights, weights_column
from whycheck.parsing.containers import with_container_for
from whycheck.parsing.frames import as_frame, without_target

LEAST_OWN_BACKGROUND = 100


def checked_background(
    model: Any, background: pd.DataFrame, settings: Settings, weights: Any, *, as_array: bool
) -> tuple[ModelAndRows, list[list[Any]]]:
    """Return the model as a checked black box, and the columns that an array of rows may have."""
    layouts = [list(background.columns)]
    if (name := weights_column(weights, background, model)) is not None:
        weights, background = background[name], background.drop(columns=[name])
        layouts.append(list(background.columns))
    if weights is not None:
        weights = checked_weights(weights, background.index)
        background, weights = background[weights > 0], weights[weights > 0]
    details = settings.pick(*MODEL_DETAILS)
    checked = ModelAndRows.of(
        model, without_target(model, background), parses=False, as_array=as_array, **details
    )
    layouts.append([label for label in background.columns if label in checked.user.labels])
    return replace(checked, weights=weights), layouts


def model_and_rows(
    model: Any, rows: Any, background: Any, settings: Settings
) -> tuple[ModelAndRows, pd.DataFrame]:
    """Return the parsed model over the background and the rows, and the rows as a frame."""
    frame = as_frame(rows, "the rows")
    reference = frame if background is None else as_frame(background, "the background")
    if background is None:
        require_varied_rows(frame)
    if isinstance(rows, np.ndarray) and frame.shape[1] == reference.shape[1]:
        frame = frame.set_axis(reference.columns, axis=1)
    as_array = isinstance(rows if background is None else background, np.ndarray)
    checked, _ = checked_background(
        model, with_container_for(frame, reference), settings, None, as_array=as_array
    )
    request = Request(PreparedModel.of(checked), frame, isinstance(rows, pd.DataFrame))
    coding, coded, _, _ = request.code(by_threshold=False)
    return replace(coding.given, rows=coded.codes), frame


def require_fit_background(given: ModelAndRows, remedy: str) -> None:
    """Refuse a background that nobody chose, if its rows are few or all get one class."""
    user, rows = given.user, given.training
    require_enough_rows(len(rows), remedy)
    # The first rows nearly always settle it, which spares a call on the whole table.
    parts = (rows[:LEAST_OWN_BACKGROUND], rows)
    if user.outputs.has_classes and not any(np.ptp(given.predict(part)[1]) for part in parts):
        name = class_name(user, given.predict(rows[:2])[1][0])
        raise InputError(
            f"all {len(rows):,} rows are predicted as {name}, so they cannot be their own "
            f"background: it would not show what sets that class apart. {remedy}"
        )


def require_enough_rows(count: int, remedy: str) -> None:
    if count < LEAST_OWN_BACKGROUND:
        raise InputError(
            f"there is no background, and with {counted(count, 'row')} the table is too small to "
            f"be its own, which takes {LEAST_OWN_BACKGROUND}. {remedy}"
        )


def require_varied_rows(rows: pd.DataFrame) -> None:
    """Refuse rows that are to be their own background, if they are all the same."""
    # Few tables start with a hundred equal rows, and a large one is slow to compare in full.
    if all(part.duplicated()[1:].all() for part in (rows[:100], rows)):
        raise InputError(
            "one row has nothing to be compared with. Pass `background=training_rows`."
        )
