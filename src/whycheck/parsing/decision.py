"""Where a model's `predict` passes from one class to another, and the check that it does."""

from typing import Any

import numpy as np

from whycheck._arrays import Codes, independent_rows
from whycheck._errors import NotSupported
from whycheck.models.model import DecisionRule
from whycheck.parsing.known import role_of
from whycheck.parsing.user_model import UserModel

_MIXES, _ROWS_ASKED = 4_000, 100


def decision_cut(user: UserModel) -> float | None:
    """Return the second class's output above which it is predicted, or None if the largest wins.

    This holds for a model that is read, since only known classes are.
    """
    if user.deciding is user:
        return user.outputs.cut
    if user.steps.threshold is not None:
        return _classifier_cut(user.steps.threshold, user)
    estimator = user.steps.estimator
    # CatBoost heeds its threshold only where it has a single sum.
    if role_of(estimator) == "catboost" and np.size(estimator.get_scale_and_bias()[1]) == 1:
        cut = dict(estimator.get_metadata()).get("binclass_probability_threshold")
        return None if cut is None else float(cut)
    return None


def follows_largest_output(user: UserModel) -> bool:
    """Tell whether a read model's class follows from `Outputs.decide`, but for ties."""
    try:
        return decision_cut(user) == user.outputs.cut
    except NotSupported:
        return False


def _classifier_cut(wrapper: Any, user: UserModel) -> float:
    """Return the cut of one of scikit-learn's two threshold classifiers."""
    is_margin = wrapper.response_method == "decision_function" or not hasattr(
        wrapper, "predict_proba"
    )
    if is_margin != (user.outputs.kind == "margin"):
        raise NotSupported("its threshold is on another output than the one that is explained")
    if type(wrapper).__name__ == "FixedThresholdClassifier":
        threshold, positive = wrapper.threshold, wrapper.pos_label
    else:
        # A tuned threshold is for the positive label of its scorer, which has no public name.
        threshold, positive = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    if isinstance(threshold, str):
        threshold = 0 if is_margin else 0.5
    if positive is None or positive == wrapper.classes_[1]:
        return float(threshold)
    return -float(threshold) if is_margin else 1 - float(threshold)


def require_own_classes(user: UserModel, rule: DecisionRule) -> None:
    """Refuse a contest unless `predict` agrees with it on both sides of its boundary.

    Of many rows, the model is asked about those of each class that lie nearest to another.
    """
    rng, codes = np.random.default_rng(0), user.table.codes
    mixes = independent_rows(codes, _MIXES, rng)
    rows: Codes = np.vstack([mixes, rule.parts.probes(mixes[:_ROWS_ASKED], rng)])
    scores = rule.parts.at(rows) @ rule.mix + rule.offsets
    classes, leads = scores.argmax(axis=1), np.diff(np.sort(scores, axis=1)[:, -2:], axis=1)[:, 0]
    clear = np.flatnonzero(leads > rule.slack)
    by_lead = clear[np.argsort(leads[clear], kind="stable")]
    sides = [by_lead[classes[by_lead] == side][:_ROWS_ASKED] for side in np.unique(classes)]
    asked = np.concatenate(sides)
    if len(asked) and (user.own_classes(rows[asked]) != classes[asked]).any():
        raise NotSupported("its `predict` does not follow the boundary that was read from it")
