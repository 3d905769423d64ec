"""Finds out which of a table's levels a model was fitted on, where the model records that."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from whycheck.parsing.booster_columns import as_fitted, require_known_codes
from whycheck.parsing.frames import model_columns
from whycheck.parsing.known import as_native, look_up, role_of
from whycheck.parsing.libraries import Recorded
from whycheck.parsing.unwrapping import branches, quietly, unwrap


def recorded_levels(model: Any, frame: pd.DataFrame, *, with_hashes: bool = False) -> Recorded:
    """Look the frame's levels up in the records of the model's encoders and of its booster.

    CatBoost records only hashes, which take long to get at.
    """
    recorded: Recorded = {}
    steps = unwrap(model).first_member()
    # A step that cannot be followed only ends the search.
    with suppress(Exception):
        _follow_in_turn(list(steps.transformers), frame, recorded)
    with suppress(Exception):
        inner: Recorded = {}
        known = look_up(steps.estimator)
        booster = as_native(known.booster(steps.estimator))
        if known.encoder:
            passed = steps.transform(frame)
            _follow(known.encoder(steps.estimator), passed, inner)
        elif booster.library:
            passed = steps.transform(frame)
            labels = model_columns(booster.model, passed)
            inner = booster.hashed_levels(passed[labels]) if with_hashes else {}
            for position, levels in booster.categories(passed[labels]).items():
                inner[labels[position]] = _looked_up(passed[labels[position]].dropna(), levels)
        if inner:
            sources = _passed_through(frame, passed)
            recorded |= {sources[label]: inner[label] for label in inner if label in sources}
    return recorded


def with_recorded_categories(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Give a file's columns the dtypes that the booster inside the model records for them."""
    steps = unwrap(model).first_member()
    booster = look_up(steps.estimator).booster(steps.estimator)
    if not as_native(booster).library:
        return frame
    passed = frame
    if steps.transformers:
        with suppress(Exception):
            passed = steps.transform(frame)
        if passed is frame or not isinstance(passed, pd.DataFrame):
            return frame
    typed, frame_as_fitted = as_fitted(booster, passed), frame.copy(deep=False)
    require_known_codes(booster, typed[model_columns(booster, typed)])
    for label, source in _passed_through(frame, passed).items():
        frame_as_fitted[source] = typed[label]
    return frame_as_fitted


def encoder_levels(encoder: Any) -> dict[Hashable, Any]:
    """Return the levels that an encoder without `categories_` was fitted on, by column."""
    fitted_levels = look_up(encoder).levels
    return fitted_levels(encoder) if fitted_levels else {}


def _passed_through(frame: pd.DataFrame, passed: pd.DataFrame) -> dict[Hashable, Hashable]:
    """Map each transformed column that is one of the frame's, unchanged, to that one's label."""
    sources: dict[Hashable, Hashable] = {}
    for label, column in passed.items():
        # A ColumnTransformer puts its step's name in front.
        source = label if label in frame else str(label).partition("__")[2]
        if passed is frame or (source in frame and column.equals(frame[source])):
            sources[label] = source
    return sources


def _looked_up(column: "pd.Series[Any]", known: Any) -> list[tuple[Any, bool]]:
    levels, has_missing = set(known.tolist()), bool(pd.isna(known).any())
    return [
        (level, has_missing if pd.isna(level) else level in levels) for level in column.unique()
    ]


def _follow(step: Any, frame: pd.DataFrame, recorded: Recorded) -> None:
    if hasattr(step, "categories_"):
        for (name, column), known in zip(frame.items(), step.categories_, strict=True):
            recorded[name] = _looked_up(column, known)
    elif look_up(step).levels:
        for name, levels in encoder_levels(step).items():
            recorded[name] = _looked_up(frame[name], levels)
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
        if step is steps[-1] or hasattr(step, "categories_") or look_up(step).levels:
            return
        is_named = hasattr(step, "feature_names_in_")
        passed = pd.DataFrame(quietly(step.transform, frame if is_named else frame.to_numpy()))
        is_array = isinstance(passed.columns, pd.RangeIndex) and passed.shape == frame.shape
        frame = passed.set_axis(frame.columns, axis=1) if is_array else passed
