"""Checks that the outputs and classes that whycheck works with are the model's own."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from whycheck._arrays import Codes, Floats, Mask, independent_rows
from whycheck._errors import InputError, NotSupported, counted, listed
from whycheck.models.readers import own_method
from whycheck.models.user.booster_columns import category_notices
from whycheck.models.user.boosters import trees_past_the_best
from whycheck.models.user.frames import owner_of
from whycheck.models.user.model import UserModel
from whycheck.models.user.pipeline import is_plain_throughout, taken_apart, unknown_levels
from whycheck.models.user.predictor import last_step
from whycheck.models.user.torch_module import is_module
from whycheck.tables.encoders import unseen_levels

_OF_RANGE, _OF_SIZE = 1e-5, 2e-6
_OWN_RULE = "its `predict` follows a rule of its own"
_ROWS_ALONE, _MIXES, _MOST_CLASSES = 8, 1_000, 20


def tolerance_of(outputs: Floats) -> float:
    """How far two outputs may lie apart: a sliver of their range, and single precision's noise."""
    # With a score, the first column is 1 minus it, which says nothing of its size.
    return float(_OF_RANGE * np.ptp(outputs, axis=0).max() + _OF_SIZE * abs(outputs[:, 1:]).max())


def unsteadiness(user: UserModel, rows: Codes, outputs: Floats) -> str:
    """How the model's output for a row depends on more than that row, or nothing."""
    if is_plain_throughout(user.source):
        return ""
    tolerance = tolerance_of(outputs)
    if _differ(user.predict(rows), outputs, tolerance).any():
        return "The model gives different outputs for the same rows"
    order = np.argsort(outputs[:, -1], kind="stable")
    for position in np.unique(order[np.linspace(0, len(rows) - 1, _ROWS_ALONE).astype(int)]):
        # Twice, since many a sound function squeezes the output for a single row.
        alone = None
        with suppress(Exception):
            alone = user.predict(rows[[position, position]])
        if alone is None or _differ(alone, outputs[[position, position]], tolerance).any():
            return (
                "The model's output for a row depends on the rows that come with it, as when a "
                "function calls `get_dummies` or scales by its batch"
            )
    return ""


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
    if retyped := [name for name, dtype in dtypes.items() if not _same(frame[name].dtype, dtype)]:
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


def with_own_classes(user: UserModel, rows: Codes, values: Floats) -> UserModel:
    """Settles whether the model has classes, and whether its `values` for these rows tell them."""
    call, scores = user.call, values[:, 1]
    if call.kind == "score":
        may_be_probability = scores.min() >= 0 and scores.max() <= 1
        is_cut = scores.min() <= call.cut < scores.max()
        has_classes = call.is_classifier or (
            not call.is_regressor and bool(may_be_probability or is_cut)
        )
        return replace(user, outputs=replace(user.outputs, has_classes=has_classes))
    if call.labelling is None:
        return user
    differs = (user.own_classes(rows) != user.outputs.decide(values)).any() or has_threshold(user)
    may_have_cut = hasattr(last_step(user.source)[1], "get_probability_threshold")
    if is_plain_throughout(user.source) and not may_have_cut:
        return replace(user, by_predict=bool(differs))
    # A model may refuse mixes of rows. The explainers that need them will say so.
    with suppress(Exception):
        mixes = independent_rows(rows, _MIXES, np.random.default_rng(0))
        differs = differs or bool(overruled(user, mixes))
    return replace(user, by_predict=bool(differs))


def has_threshold(user: UserModel) -> bool:
    """Whether `predict` parts from the largest output by design."""
    wrappers = FixedThresholdClassifier | TunedThresholdClassifierCV
    return isinstance(last_step(owner_of(user.source))[1], wrappers)


def cut_of(user: UserModel) -> float | None:
    """The second class's output above which it is predicted; None if the largest output decides.

    Refused if `predict` follows a rule that is not known.
    """
    if user.outputs.cut is not None:
        return user.outputs.cut
    last = last_step(owner_of(user.source))[1]
    if has_own_rule(user):
        raise NotSupported(_OWN_RULE)
    if has_threshold(user) and user.outputs.kind == "probability":
        cut = getattr(last, "best_threshold_", None) or getattr(last, "threshold", None)
        if last.response_method in ("auto", "predict_proba") and isinstance(cut, Real):
            is_mirrored = getattr(last, "pos_label", None) == user.outputs.classes[0]
            return 1 - float(cut) if is_mirrored else float(cut)
    if hasattr(last, "get_probability_threshold") and len(user.outputs.classes) == 2:
        return float(last.get_probability_threshold())
    if user.by_predict:
        raise NotSupported(_OWN_RULE)
    return None


def has_own_rule(user: UserModel) -> bool:
    """Whether the user's own code has a say in `predict`, so that no sample of rows clears it."""
    outer = owner_of(user.source)
    return any(map(own_method, (outer, last_step(outer)[1], taken_apart(outer)[1])))


def overruled(user: UserModel, rows: Codes) -> int:
    """The number of rows in which `predict` gives another class than the largest output."""
    return int((user.own_classes(rows) != user.outputs.decide(user.predict(rows))).sum())


def model_notices(
    user: UserModel, training: Codes, rows: Codes, of_both: Callable[[], Floats]
) -> Iterator[str]:
    """What to know about the model before trusting any explanation of these rows."""
    outputs = user.outputs
    frame = user.frame(np.vstack([rows, training]))
    yield from category_notices(user.source, frame)
    yield from filter(None, (trees_past_the_best(user.source), user.call.notice))
    if unknown := unknown_levels(user.source, frame):
        yield (
            f"The model was not fitted on {listed(unknown)}. Its encoder gives such a level no "
            "column, so under dummy coding it passes for the reference level."
        )
    elif unseen := unseen_levels(user.table, training, rows):
        yield (
            f"The background has no row with {unseen}. If training had none either, the model "
            "may take it for another level."
        )
    if user.unsteadiness:
        yield f"{user.unsteadiness}, so no attributions of it can be relied on."
    elif user.by_predict and not has_threshold(user) and (count := overruled(user, rows)):
        yield (
            f"In {counted(count, 'row')}, `predict` gives another class than the one with the "
            f"highest {outputs.kind}. The class of `predict` is the one used here."
        )
    is_declared = (
        user.call.labelling or user.call.is_classifier or hasattr(user.source, "decision_function")
    )
    if outputs.kind == "margin" and not is_declared:
        yield (
            f"The model gives {len(outputs.classes)} numbers a row that are no class "
            "probabilities, and the highest is taken for its class. If they are separate "
            "targets, pass a function that gives one of them."
        )
    if len(outputs.classes) == 2:
        yield from _about_scores(user, of_both()[:, 1])


def _about_scores(user: UserModel, scores: Floats) -> Iterator[str]:
    kind, span = user.outputs.kind, f"from {scores.min():,.6g} to {scores.max():,.6g}"
    cut = user.outputs.cut
    levels, above = np.unique(scores), scores > (0.5 if cut is None else cut)
    may_be_labels = kind == "score" and not user.call.is_regressor
    if may_be_labels and 2 < len(levels) <= _MOST_CLASSES and not (levels % 1).any():
        yield (
            f"The model gives one whole number a row ({listed(levels.astype(int), 5)}), "
            "which is taken as a score. If these are classes, return a column for each."
        )
    if not user.outputs.has_classes:
        # Of a regressor, that is only what its user expects.
        if not user.call.is_regressor:
            yield (
                f"The model gives a number ({span}), not a class, and is explained in those "
                "units. If a decision rests on it, give its `threshold`."
            )
    elif above.any() and not above.all():
        return
    elif cut is not None:
        yield (
            f"The model's {kind} runs {span}, always on one side of the threshold {cut:g}, "
            "so every row is in one class. If that is not your cut, change `threshold`."
        )
    elif is_module(user.source):
        yield (
            "The module puts every row in one class. If it predicts a quantity, pass a function "
            "that calls it, or its output is taken for a logit."
        )


def _differ(found: Floats, expected: Floats, tolerance: float) -> Mask:
    return np.asarray((np.abs(found - expected) > tolerance).any(axis=1))


def _same(first: object, second: object) -> bool:
    """Whether two dtypes are equal, down to the order of categories, which decides the codes."""
    if isinstance(first, pd.CategoricalDtype) and isinstance(second, pd.CategoricalDtype):
        return first.categories.equals(second.categories)
    return first == second
