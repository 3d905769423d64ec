"""Finds out which of a table's levels a model was fitted on, where the model records that."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whycheck.parsing.booster_columns import (
    as_fitted,
    catboost_levels,
    fitted_categories,
    require_known_codes,
)
from whycheck.parsing.boosters import booster_library
from whycheck.parsing.frames import model_columns
from whycheck.parsing.known import role_of
from whycheck.parsing.unwrapping import Unwrapped, branches, quietly, unwrap

Recorded = dict[Hashable, list[tuple[Any, bool]]]
"""For each column that has a record: its levels in the table, each with whether that has it."""


def recorded_levels(model: Any, frame: pd.DataFrame, *, with_hashes: bool = False) -> Recorded:
    """Look the frame's levels up in the records of the model's encoders and of its booster.

    CatBoost records only hashes, which take long to get at.
    """
    recorded: Recorded = {}
    steps = _first_member(model)
    # A step that cannot be followed only ends the search.
    with suppress(Exception):
        _follow_in_turn(list(steps.transformers), frame, recorded)
    with suppress(Exception):
        inner: Recorded = {}
        booster = _booster(steps)
        library = booster_library(booster)
        if role_of(steps.estimator) == "histograms":
            passed = steps.transform(frame)
            _follow(steps.estimator._preprocessor, passed, inner)
        elif library and (library != "catboost" or with_hashes):
            passed = steps.transform(frame)
            inner = _booster_levels(booster, passed[model_columns(booster, passed)])
        if inner:
            sources = _passed_through(frame, passed)
            recorded |= {sources[label]: inner[label] for label in inner if label in sources}
    return recorded


def with_recorded_categories(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Give a file's columns the dtypes that the booster inside the model records for them."""
    steps = _first_member(model)
    if not booster_library(booster := _booster(steps)):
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


def _first_member(model: Any) -> Unwrapped:
    """Unwrap the model, and also those wrappers whose members all get the same columns."""
    steps = unwrap(model)
    folds = getattr(steps.estimator, "calibrated_classifiers_", None)
    member = folds[0].estimator if folds else getattr(steps.estimator, "regressor_", None)
    if member is None:
        return steps
    inner = _first_member(member)
    return replace(inner, transformers=steps.transformers + inner.transformers)


def _booster(steps: Unwrapped) -> Any:
    """Return the estimator's Booster if it has one, or else the estimator."""
    role, estimator = role_of(steps.estimator), steps.estimator
    if role == "xgboost" and hasattr(estimator, "get_booster"):
        return estimator.get_booster()
    return getattr(estimator, "booster_", estimator) if role == "lightgbm" else estimator


def _booster_levels(booster: Any, frame: pd.DataFrame) -> Recorded:
    if booster_library(booster) == "catboost":
        return catboost_levels(booster, frame)
    return {
        frame.columns[position]: _looked_up(frame.iloc[:, position].dropna(), levels)
        for position, levels in fitted_categories(booster, frame).items()
    }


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
    elif role_of(step) == "category encoder":
        for name, levels in _encoder_levels(step).items():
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


def _encoder_levels(encoder: Any) -> dict[Hashable, Any]:
    """Return the levels that one of category_encoders' was fitted on, by column."""
    mapping = (getattr(encoder, "ordinal_encoder", None) or encoder).mapping
    if not isinstance(mapping, dict):
        # A negative code stands for a gap or a level that training lacked.
        mapping = {entry["col"]: entry["mapping"][entry["mapping"] >= 0] for entry in mapping}
    return {name: levels.index for name, levels in mapping.items()}


def _follow_in_turn(steps: list[Any], frame: pd.DataFrame, recorded: Recorded) -> None:
    for step in steps:
        _follow(step, frame, recorded)
        if step is steps[-1] or hasattr(step, "categories_") or role_of(step) == "category encoder":
            return
        is_named = hasattr(step, "feature_names_in_")
        passed = pd.DataFrame(quietly(step.transform, frame if is_named else frame.to_numpy()))
        is_array = isinstance(passed.columns, pd.RangeIndex) and passed.shape == frame.shape
        frame = passed.set_axis(frame.columns, axis=1) if is_array else passed
