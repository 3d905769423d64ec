"""Reads a model as a sum, where its estimator is one of the known kinds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from whycheck._arrays import Codes
from whycheck._errors import NotSupported
from whycheck.models.model import Model
from whycheck.models.sums import SumModel
from whycheck.parsing.known import look_up, why_unknown
from whycheck.plugins.calls import describe_failure


def has_reader(estimator: Any) -> bool:
    """Tell whether it is a library's own trees or linear model, which takes each row by itself."""
    return look_up(estimator).parse is not None


def read_sum(
    model: Model,
    estimator: Any,
    inputs: Callable[[Codes], Any],
    rows: Codes,
    *,
    is_raw: bool = False,
) -> Model:
    """Return the model as a checked sum; or as it is, with the reason why it is not one.

    `inputs` gives rows as the estimator takes them, and each column must come from one attribute.
    `is_raw` says that the model's outputs are the estimator's `decision_function`.
    """
    if (parse := look_up(estimator).parse) is None:
        reason = f"`{type(estimator).__name__}` is no sum over trees or terms"
        return replace(model, unread=why_unknown(estimator) or reason)
    try:
        parsed = parse(estimator)
        link = ("identity" if parsed.scale == 1 else None) if is_raw else parsed.link
        if link is None:
            raise NotSupported("its outputs are no known function of its sums")
        return SumModel.checked(model, parsed, link, inputs, rows)
    except NotSupported as refusal:
        return replace(model, unread=str(refusal))
    except Exception as error:
        # A library may change how it keeps its models. As a black box, they are still right.
        return replace(model, unread=f"reading it failed with {describe_failure(error)}")
