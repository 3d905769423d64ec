"""Checks that the outputs and classes that whycheck works with are the model's own."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Mask
from whycheck._errors import InputError, counted, listed
from whycheck.parsing.known import has_reader, role_of
from whycheck.parsing.levels import members_of
from whycheck.parsing.unwrapping import unwrap
from whycheck.parsing.user_model import UserModel
from whycheck.tables.schema import is_same_dtype

_OF_RANGE, _OF_SIZE = 1e-5, 2e-6
_ROWS_ALONE, _ROWS_COMPARED, _MOST_CLASSES = 8, 1_000, 20


def tolerance_of(outputs: Floats) -> float:
    """How far two outputs may lie apart: a sliver of their range, and single precision's noise."""
    # With a score, the first column is 1 minus it, which says nothing of its size.
    return float(_OF_RANGE * np.ptp(outputs, axis=0).max() + _OF_SIZE * abs(outputs[:, 1:]).max())


def require_steady(user: UserModel, rows: Codes, outputs: Floats) -> None:
    """Refuse a model whose output for a row depends on more than that row."""
    if _is_known_steady(user.source):
        return
    tolerance = tolerance_of(outputs)
    if _differ(user.predict(rows), outputs, tolerance).any():
        raise InputError(
            "the model gives different outputs for the same rows, so it has no attributions. "
            "Turn off what it draws at random, or pass a function that gives its mean output."
        )
    order = np.argsort(outputs[:, -1], kind="stable")
    for position in np.unique(order[np.linspace(0, len(rows) - 1, _ROWS_ALONE).astype(int)]):
        # Twice, since many a sound function squeezes the output for a single row.
        alone = None
        with suppress(Exception):
            alone = user.predict(rows[[position, position]])
        if alone is None or _differ(alone, outputs[[position, position]], tolerance).any():
            raise InputError(
                "the model's output for a row depends on the rows that come with it, as when a "
                "function calls `get_dummies` or scales by its batch. Fit such a step once, on "
                "the training rows, as a Pipeline does."
            )


def _is_known_steady(model: Any) -> bool:
    steps = unwrap(model)
    if not steps.keeps_rows_apart or has_reader(whole := steps.estimator):
        return steps.keeps_rows_apart
    members = (member for member, _ in members_of(whole))
    return role_of(whole) == "ensemble" and all(map(_is_known_steady, members))


def require_own_outputs(
    user: UserModel, frame: pd.DataFrame, ours: Floats, tolerance: float, what: str
) -> None:
    """Refuse if the user's untouched frame gets other outputs than `ours`, from its codes."""
    # In order, so that the outputs of a function that sorts its rows are lined up again.
    with suppress(TypeError):
        order = frame.index.argsort()
        frame, ours = frame.iloc[order], ours[order]
    try:
        own = user.call(frame[user.labels].copy())
    except Exception:
        # It has no output for them as they came, such as text in place of categories.
        return
    if not (wrong := _differ(ours, own, tolerance)).any():
        return
    dtypes = user.frame(user.table.codes[:1]).dtypes
    if retyped := [
        name for name, dtype in dtypes.items() if not is_same_dtype(frame[name].dtype, dtype)
    ]:
        cause = (
            f"The rows and the background differ in the dtype of {listed(retyped, 5)}, and that "
            "matters to the model. Give both the dtypes that it was fitted on."
        )
    else:
        cause = (
            "It seems to read more than the values of its columns, such as the frame's index. "
            "Move what it needs into a column."
        )
    first = int(wrong.argmax())
    column = int(np.abs(ours - own)[first, ::-1].round(12).argmax())
    raise InputError(
        f"the model's outputs cannot be reproduced for {counted(wrong.sum(), 'row')} of {what}: "
        f"row {frame.index[first]} gets {own[first, ::-1][column]:.4g} as it is, and "
        f"{ours[first, ::-1][column]:.4g} once rebuilt from its values. {cause}"
    )


def require_same_background(before: UserModel, after: UserModel, rows: tuple[Codes, Codes]) -> None:
    """Refuse rows that have widened a dtype, if that alters the outputs of the background.

    `rows` is the background in each model's codes. NumPy's `log` of int16 is in single precision,
    for one, and XGBoost's thresholds lie on the very numbers that it saw.
    """
    pairs = zip(before.table.attributes, after.table.attributes, strict=True)
    widened = [
        name
        for old, new in pairs
        for name, narrow, wide in zip(old.columns, old.arrays, new.arrays, strict=True)
        if narrow.dtype.kind in "biuf" and narrow.dtype != wide.dtype
    ]
    if not widened:
        return
    # Real rows, and mixes of them, which is what Shapley values ask about.
    picks = np.random.default_rng(0).integers(len(rows[0]), size=(_ROWS_COMPARED, rows[0].shape[1]))
    picks[::2] = picks[::2, :1]
    old_rows, new_rows = (np.take_along_axis(codes, picks, axis=0) for codes in rows)
    outputs = before.predict(old_rows)
    if _differ(after.predict(new_rows), outputs, tolerance_of(outputs)).any():
        raise InputError(
            f"the rows need a wider dtype for {listed(widened, 5)} than the background has, and in "
            "that the model gives the background other outputs. Give the rows values that its "
            "dtype holds, or give the background the wider one."
        )


def with_own_classes(user: UserModel, values: Floats) -> UserModel:
    """Settle whether a model without a `threshold` has classes, from its `values` for some rows."""
    if (call := user.call).kind != "score":
        return user
    levels = np.unique(values[:, 1])
    # No cut parts labels such as 0, 1 and 2.
    are_labels = 2 < len(levels) <= _MOST_CLASSES and not (levels % 1).any() and call.cut != 0
    may_be_probability = levels[0] >= 0 and levels[-1] <= 1
    is_cut = levels[0] <= call.cut < levels[-1] and not are_labels
    has_classes = call.is_classifier or (not call.is_regressor and (may_be_probability or is_cut))
    return replace(user, outputs=replace(user.outputs, has_classes=bool(has_classes)))


def _differ(found: Floats, expected: Floats, tolerance: float) -> Mask:
    return np.asarray((np.abs(found - expected) > tolerance).any(axis=1))
