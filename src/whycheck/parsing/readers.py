"""Reads a model as a sum, where its estimator is one of the known kinds."""

from typing import Any

from whycheck._errors import NotSupported
from whycheck.models.sums import Link, ParsedSum
from whycheck.parsing.known import look_up, why_unknown
from whycheck.plugins.calls import describe_failure


def has_reader(estimator: Any) -> bool:
    """Tell whether it is a library's own trees or linear model, which takes each row by itself."""
    return look_up(estimator).parse is not None


def parse_sum(estimator: Any, *, is_raw: bool = False) -> tuple[ParsedSum, Link]:
    """Parse an estimator, with what turns its sums into its outputs; or raise `NotSupported`.

    `is_raw` says that those outputs are the estimator's `decision_function`.
    """
    if (parse := look_up(estimator).parse) is None:
        reason = f"`{type(estimator).__name__}` is no sum over trees or terms"
        raise NotSupported(why_unknown(estimator) or reason)
    parsed = parse(estimator)
    link: Link | None = ("identity" if parsed.scale == 1 else None) if is_raw else parsed.link
    if link is None:
        raise NotSupported("its outputs are no known function of its sums")
    return parsed, link


def why_failed(error: Exception) -> str:
    """Say why a model stays a black box, as which it is still right.

    Any error will do, since a library may change how it keeps its models.
    """
    return (
        str(error)
        if isinstance(error, NotSupported)
        else f"reading it failed with {describe_failure(error)}"
    )
