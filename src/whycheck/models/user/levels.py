"""Finds out which of a table's levels a model was fitted on, where the model records that."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from whycheck.models.known import role_of
from whycheck.models.unwrapping import branches, quietly, unwrap
from whycheck.models.user.booster_columns import booster_of, fitted_categories
from whycheck.models.user.boosters import booster_library
from whycheck.models.user.frames import model_columns

Recorded = dict[Hashable, list[tuple[Any, bool]]]
"""For each column that has a record: its levels in the table, each with whether that has it."""


def recorded_levels(model: Any, frame: pd.DataFrame) -> Recorded:
    """Look the frame's levels up in the records of the model's encoders, or of its booster."""
    recorded: Recorded = {}
    # A step that cannot be followed only ends the search.
    with suppress(Exception):
        steps = unwrap(model)
        if booster_library(booster := booster_of(model)) in ("lightgbm", "xgboost"):
            frame = frame[model_columns(booster, frame)]
            for position, levels in fitted_categories(booster, frame).items():
                column = frame.iloc[:, position].dropna()
                recorded[column.name] = _looked_up(column, levels)
        elif steps.transformers:
            _follow_in_turn(list(steps.transformers), frame, recorded)
        elif role_of(steps.estimator) == "histograms":
            _follow(steps.estimator._preprocessor, frame, recorded)
        elif members := getattr(steps.estimator, "calibrated_classifiers_", ()):
            return recorded_levels(members[0].estimator, frame)
    return recorded


def _looked_up(column: "pd.Series[Any]", known: Any) -> list[tuple[Any, bool]]:
    levels, has_missing = set(known.tolist()), bool(pd.isna(known).any())
    return [
        (level, has_missing if pd.isna(level) else level in levels) for level in column.unique()
    ]


def _follow(step: Any, frame: pd.DataFrame, recorded: Recorded) -> None:
    if hasattr(step, "categories_"):
        for (name, column), known in zip(frame.items(), step.categories_, strict=True):
            recorded[name] = _looked_up(column, known)
    elif role_of(step) == "pipeline":
        _follow_in_turn([inner for inner, _ in branches(step)], frame, recorded)
    else:
        for inner, columns in branches(step):
            if columns is None:
                _follow(inner, frame, recorded)
            elif np.size(columns):
                by_name = np.asarray(getattr(columns, "start", columns)).dtype.kind in "OUT"
                chosen = (frame.loc if by_name else frame.iloc)[:, columns]
                _follow(inner, pd.DataFrame(chosen), recorded)


def _follow_in_turn(steps: list[Any], frame: pd.DataFrame, recorded: Recorded) -> None:
    for step in steps:
        _follow(step, frame, recorded)
        if step is steps[-1] or hasattr(step, "categories_"):
            return
        is_named = hasattr(step, "feature_names_in_")
        passed = pd.DataFrame(quietly(step.transform, frame if is_named else frame.to_numpy()))
        is_array = isinstance(passed.columns, pd.RangeIndex) and passed.shape == frame.shape
        frame = passed.set_axis(frame.columns, axis=1) if is_array else passed
