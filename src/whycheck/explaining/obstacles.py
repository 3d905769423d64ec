"""Says which part of a model stands in the way of exact values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whycheck._errors import joined, listed
from whycheck.models import links
from whycheck.models.formula import Formula
from whycheck.models.joint import JointSum
from whycheck.models.model import Model, Output
from whycheck.models.sums import SumModel
from whycheck.parsing.known import as_native
from whycheck.parsing.levels import members_of
from whycheck.parsing.unwrapping import unwrap
from whycheck.parsing.user_model import UserModel

_CURVES: dict[type, str] = {
    links.Logistic: "the logistic function",
    links.Softmax: "a softmax",
    links.Exponential: "the exponential function",
    links.Piecewise: "an isotonic calibration",
    links.Logits: "the inverse of the logistic function",
    links.Shares: "a division by their total",
    links.Vote: "a vote",
    links.Median: "a median",
}


def why_unread(reason: str) -> str:
    """Say that a model is a black box, and why, after another sentence."""
    return f" The model is a black box, since {reason}." if reason else ""


def why_no_sum(model: Model, output: Output, user: UserModel) -> str:
    """Say why an output is no sum over leaves or terms, after another sentence."""
    if model.unread or model.by_column or model.as_sum(output):
        return why_unread(model.unread)
    if not isinstance(model, SumModel):
        return " The model is a network, and no sum over leaves or terms." * bool(model.network)
    formula, joint = model.formula, model.parts if isinstance(model.parts, JointSum) else None
    inner = [part for term, _ in formula.terms if isinstance(term, Formula) for part in term.walk()]
    if curves := _name_curves(inner):
        advice = "" if joint else " A member by itself would get exact values of its raw score."
        return f" The model combines its members only after they go through {curves}.{advice}"
    if joint:
        return _why_joint(joint, user)
    if curves := _name_curves(formula.links):
        return f" The model puts its sum through {curves}."
    return " The model's sum is its probability, and not its log-odds."


def _why_joint(joint: JointSum, user: UserModel) -> str:
    names = [user.table.names[n] for n in np.flatnonzero(joint.parents.any(axis=0))]
    advice = "".join(f" {sentence}" for sentence in sorted(_libraries_advice(user.source)))
    return (
        f" The model reads columns that are made of several attributes ({listed(names, 6)}). Its "
        "raw score would get exact values if `groups` (--group) made those one attribute."
    ) + advice


def _libraries_advice(model: Any) -> set[str]:
    """Gather what the libraries inside a model say about avoiding such columns."""
    estimator = unwrap(model).estimator
    inner = (_libraries_advice(member) for member, _ in members_of(estimator))
    return {as_native(estimator).avoiding_joint_columns}.union(*inner) - {""}


def _name_curves(parts: Sequence[object]) -> str:
    names = (
        f"`{part.name}`" if isinstance(part, links.Foreign) else _CURVES.get(type(part))
        for part in parts
    )
    return joined(list(dict.fromkeys(filter(None, names))))
