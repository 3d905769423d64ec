"""Where a model's `predict` passes from one class to another, and the check that it does."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, independent_rows
from whycheck._errors import NotSupported
from whycheck.models.decision import DecisionRule
from whycheck.models.model import CELLS_PER_CALL, Model
from whycheck.parsing.known import look_up
from whycheck.parsing.trees import ParsedTrees
from whycheck.parsing.user_model import UserModel
from whycheck.tables.discretizer import Rows

STRAYS = "its `predict` does not follow the boundary that was read from it"
_MIXES, _ROWS_ASKED = 4_000, 100


def decision_cut(user: UserModel) -> float | None:
    """Return the second class's output above which it is predicted, or None if the largest wins.

    This holds for a model that is read, since only known classes are.
    """
    if user.deciding is user:
        return user.outputs.cut
    decider = user.steps.estimator if user.steps.threshold is None else user.steps.threshold
    find_cut = look_up(decider).cut
    return find_cut(decider, user.outputs.kind) if find_cut else None


def follows_largest_output(user: UserModel) -> bool:
    """Tell whether a read model's class follows from `Outputs.decide`, but for ties."""
    try:
        return decision_cut(user) == user.outputs.cut
    except NotSupported:
        return False


def checked_rule(model: Model, user: UserModel | None) -> DecisionRule | None:
    """Return the rule by which a parsed model's sums name a class, or None if it has no sums.

    It raises `NotSupported` unless the user's `predict` agrees with it on both sides of its
    boundary. Of many rows, that is asked about those of each class that lie nearest to another.
    """
    rule = model.decision_rule(model.outputs.cut)
    if rule is None or user is None or (rule := model.decision_rule(decision_cut(user))) is None:
        return rule
    rng, codes = np.random.default_rng(0), user.table.codes
    mixes = independent_rows(codes, _MIXES, rng)
    rows: Codes = np.vstack([mixes, rule.parts.probes(mixes[:_ROWS_ASKED], rng)])
    classes, leads = rule.decide(rows)
    clear = np.flatnonzero(leads > rule.slack)
    by_lead = clear[np.argsort(leads[clear], kind="stable")]
    sides = [by_lead[classes[by_lead] == side][:_ROWS_ASKED] for side in np.unique(classes)]
    asked = np.concatenate([np.zeros(0, np.int64), *sides])
    if len(asked) and (user.own_classes(rows[asked]) != classes[asked]).any():
        raise NotSupported(STRAYS)
    return rule


def predict_by_array(user: UserModel, trees: ParsedTrees) -> Callable[[Rows], Indices] | None:
    """Return what asks the model's own `predict` about rows without making a frame, if any can.

    A booster takes far longer to turn a small frame into numbers than to predict. So it gets those
    numbers, provided that every level gives the very same outputs in both forms.
    """
    sizes, owners = user.table.sizes, user.owners
    is_plain = trees.takes_numbers and not user.steps.transformers
    if not is_plain or sizes.max() * len(owners) > CELLS_PER_CALL:
        return None
    frame = user.frame_every_level()
    by_level, columns = trees.numbers(frame), np.arange(len(owners))

    def predict(rows: Rows) -> Indices:
        given: Floats = rows.numbers[:, owners]
        numbers = np.where(np.isnan(given), by_level[rows.codes[:, owners], columns], given)
        return user.outputs.decide(user.deciding.call(numbers))

    # A wrapper may insist on a frame.
    with suppress(Exception):
        calls = user.call, user.deciding.call
        if all(np.array_equal(call(by_level), call(frame)) for call in calls):
            return predict
    return None
