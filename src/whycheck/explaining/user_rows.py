"""Takes a user's model, rows and background from Python, and refuses a background that is unfit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whycheck._errors import InputError, counted
from whycheck._settings import MODEL_DETAILS, Settings
from whycheck.explaining.coded_model import ModelAndRows, class_name
from whycheck.explaining.weights import checked_weights, weights_column
from whycheck.parsing.frames import as_frame, without_target

LEAST_OWN_BACKGROUND = 100


def explained_against(
    model: Any, rows: Any, background: Any, settings: Settings, weights: Any = None
) -> tuple[ModelAndRows, pd.DataFrame]:
    """Call `model_and_rows`, but refuse rows that are unfit to be their own background."""
    remedy = "Pass the training rows as `background`."
    if background is None:
        # Before the model is tried on them, since a few rows may not even show what it gives.
        _require_enough_rows(len(as_frame(rows, "the rows")), remedy)
    given, frame = model_and_rows(model, rows, background, settings, weights)
    if background is None:
        require_fit_background(given, remedy)
    return given, frame


def require_fit_background(given: ModelAndRows, remedy: str) -> None:
    """Refuse a background that nobody chose, if its rows are few or all get one class."""
    user, rows = given.user, given.training
    _require_enough_rows(len(rows), remedy)
    # The first rows nearly always settle it, which spares a call on the whole table.
    parts = (rows[:LEAST_OWN_BACKGROUND], rows)
    if user.outputs.has_classes and not any(np.ptp(given.predict(part)[1]) for part in parts):
        name = class_name(user, given.predict(rows[:2])[1][0])
        raise InputError(
            f"all {len(rows):,} rows are predicted as {name}, so they cannot be their own "
            f"background: it would not show what sets that class apart. {remedy}"
        )


def _require_enough_rows(count: int, remedy: str) -> None:
    if count < LEAST_OWN_BACKGROUND:
        raise InputError(
            f"there is no background, and with {counted(count, 'row')} the table is too small to "
            f"be its own, which takes {LEAST_OWN_BACKGROUND}. {remedy}"
        )


def model_and_rows(
    model: Any, rows: Any, background: Any, settings: Settings, weights: Any = None
) -> tuple[ModelAndRows, pd.DataFrame]:
    """The checked model with its background, and the rows as a frame."""
    frame = as_frame(rows, "the rows")
    reference = frame if background is None else as_frame(background, "the background")
    columns = reference.columns
    if (name := weights_column(weights, reference, model)) is not None:
        weights, reference = reference[name], reference.drop(columns=[name])
    # Few tables start with a hundred equal rows, and a large one is slow to compare in full.
    if background is None and all(
        each.duplicated()[1:].all() for each in (reference[:100], reference)
    ):
        raise InputError(
            "one row has nothing to be compared with. Pass `background=training_rows`."
        )
    for labels in (columns, reference.columns):
        if isinstance(rows, np.ndarray) and frame.shape[1] == len(labels):
            frame = frame.set_axis(labels, axis=1)
    if weights is not None:
        weights = checked_weights(weights, reference.index)
        reference, weights = reference[weights > 0], weights[weights > 0]
    given = ModelAndRows.of(
        model,
        without_target(model, reference),
        frame,
        as_array=isinstance(rows if background is None else background, np.ndarray),
        typed=isinstance(rows, pd.DataFrame),
        **settings.pick(*MODEL_DETAILS),
    )
    return replace(given, weights=weights), frame
