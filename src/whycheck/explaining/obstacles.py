"""Says which part of a model stands in the way of exact values."""

from collections.abc import Sequence

from whycheck._errors import joined, listed
from whycheck.models import links
from whycheck.models.formula import Formula
from whycheck.models.joint import JointSum
from whycheck.models.model import Model, Output
from whycheck.models.sums import SumModel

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


def why_no_sum(model: Model, output: Output, names: Sequence[str] = ()) -> str:
    """Say why an output is no sum over leaves or terms, after another sentence."""
    if model.unread or model.by_column or model.as_sum(output):
        return why_unread(model.unread)
    if not isinstance(model, SumModel):
        return " The model is a network, and no sum over leaves or terms." * bool(model.network)
    formula = model.formula
    inner = [part for term, _ in formula.terms if isinstance(term, Formula) for part in term.walk()]
    if curves := _name_curves(inner):
        return (
            f" The model combines its members only after they go through {curves}. A member by "
            "itself would get exact values of its raw score."
        )
    if isinstance(model.parts, JointSum) and names:
        parents = listed([names[n] for n in sorted(set().union(*model.parts.classes))], 6)
        return (
            f" The model reads columns that are made of several attributes ({parents}). Its raw "
            "score would get exact values if `groups` (--group) made those one attribute; "
            "CatBoost makes no such columns under `max_ctr_complexity=1`."
        )
    return f" The model puts its sum through {_name_curves(list(formula.links))}."


def _name_curves(parts: list[object]) -> str:
    names = (
        f"`{part.name}`" if isinstance(part, links.Foreign) else _CURVES.get(type(part))
        for part in parts
    )
    return joined(list(dict.fromkeys(filter(None, names))))
