"""Finds out which of a table's levels a model was fitted on, where the model records that."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from whycheck.parsing.booster_columns import as_fitted, require_known_codes
from whycheck.parsing.frames import model_columns
from whycheck.parsing.known import as_native, has_reader, look_up, role_of
from whycheck.parsing.libraries import NativeModel, Recorded
from whycheck.parsing.unwrapping import branches, quietly, unwrap


def recorded_levels(model: Any, frame: pd.DataFrame, *, with_hashes: bool = False) -> Recorded:
    """Look the frame's levels up in the records of the model's encoders, estimator and members.

    CatBoost records only hashes, which take long to get at.
    """
    recorded: Recorded = {}
    steps = unwrap(model)
    # A step that cannot be followed only ends the search.
    with suppress(Exception):
        _follow_in_turn(list(steps.transformers), frame, recorded)
    with suppress(Exception):
        known, members = look_up(steps.estimator), members_of(steps.estimator)
        native = as_native(known.booster(steps.estimator))
        if known.encoder or members or native.records_levels:
            passed = steps.transform(frame)
            inner = _in_members(members, passed, with_hashes)
            if known.encoder:
                _follow(known.encoder(steps.estimator), passed, inner)
            elif not members:
                inner = _in_native(native, passed, with_hashes)
            sources = _passed_through(frame, passed, _has_levels_of) if inner else {}
            recorded |= {sources[label]: inner[label] for label in inner if label in sources}
    return recorded


def with_recorded_categories(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Give a file's columns the dtypes that the boosters inside the model record for them."""
    steps = unwrap(model)
    booster = look_up(steps.estimator).booster(steps.estimator)
    # A member that has its own choice of columns gets an array, and so no dtypes.
    members = [member for member, columns in members_of(steps.estimator) if columns is None]
    if not (members or as_native(booster).library):
        return frame
    passed = frame
    if steps.transformers:
        with suppress(Exception):
            passed = steps.transform(frame)
        if passed is frame or not isinstance(passed, pd.DataFrame):
            return frame
    typed, frame_as_fitted = as_fitted(booster, passed), frame.copy(deep=False)
    if not members:
        require_known_codes(booster, typed[model_columns(booster, typed)])
    for member in members:
        typed = with_recorded_categories(member, typed)
    for label, source in _passed_through(frame, passed, pd.Series.equals).items():
        frame_as_fitted[source] = typed[label]
    return frame_as_fitted


def members_of(estimator: Any) -> list[tuple[Any, Any]]:
    """List the models inside another, each with the positions of its columns, or None for all."""
    if calibrated := as_native(estimator).uncalibrated():
        return [(member, None) for member in calibrated]
    if hasattr(estimator, "regressor_"):
        return [(estimator.regressor_, None)]
    members = None if has_reader(estimator) else getattr(estimator, "estimators_", None)
    if not isinstance(members, list):
        return []
    return list(zip_longest(members, getattr(estimator, "estimators_features_", ())))


def _in_members(members: list[tuple[Any, Any]], frame: pd.DataFrame, with_hashes: bool) -> Recorded:
    """Join the members' records. A level is known if any of them was fitted on it."""
    joined: dict[Hashable, dict[str, tuple[Any, bool]]] = {}
    for member, columns in members:
        own = frame if columns is None else frame.iloc[:, columns]
        for label, levels in recorded_levels(member, own, with_hashes=with_hashes).items():
            by_text = joined.setdefault(label, {})
            for level, is_known in levels:
                if is_known or str(level) not in by_text:
                    by_text[str(level)] = level, is_known
    return {label: list(by_text.values()) for label, by_text in joined.items()}


def _in_native(native: NativeModel, frame: pd.DataFrame, with_hashes: bool) -> Recorded:
    labels = model_columns(native.model, frame)
    recorded = native.hashed_levels(frame[labels]) if with_hashes else {}
    for position, levels in native.categories(frame[labels]).items():
        recorded[labels[position]] = _looked_up(frame[labels[position]].dropna(), levels)
    return recorded


def _passed_through(
    frame: pd.DataFrame, passed: pd.DataFrame, is_same: Callable[[Any, Any], bool]
) -> dict[Hashable, Hashable]:
    """Map each transformed column that is the same as one of the frame's to that one's label."""
    sources: dict[Hashable, Hashable] = {}
    for label, column in passed.items():
        # A ColumnTransformer puts its step's name in front.
        source = label if label in frame else str(label).partition("__")[2]
        if passed is frame or (source in frame and is_same(column, frame[source])):
            sources[label] = source
    return sources


def _has_levels_of(column: "pd.Series[Any]", source: "pd.Series[Any]") -> bool:
    """Tell whether a step has at most changed the column's dtype, or made gaps of some levels."""
    return bool((column.isna() | (column.astype(str) == source.astype(str))).all())


def _looked_up(column: "pd.Series[Any]", known: Any) -> list[tuple[Any, bool]]:
    levels, has_missing = set(known.tolist()), bool(pd.isna(known).any())
    return [
        (level, has_missing if pd.isna(level) else level in levels) for level in column.unique()
    ]


def _follow(step: Any, frame: pd.DataFrame, recorded: Recorded) -> None:
    if hasattr(step, "categories_"):
        for (name, column), known in zip(frame.items(), step.categories_, strict=True):
            recorded[name] = _looked_up(column, known)
    elif fitted_levels := look_up(step).levels:
        for name, levels in fitted_levels(step).items():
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
