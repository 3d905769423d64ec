"""The exceptions and warnings that users see, and the wording they share."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from itertools import takewhile
from traceback import walk_stack
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """A rule, name, file or setting cannot be used. This is a `ValueError` that names the cause.

    Example:
        >>> try:
        ...     wc.depends(model, train, on="ages")
        ... except wc.InputError as error:
        ...     print("Did you mean" in str(error), "age" in str(error))
        True True
    """


class RunError(RuntimeError):
    """A run stopped early, as on a full disk. If it had `out`, the same call resumes it.

    Example:
        >>> try:
        ...     result = wc.bench("and", explainers="saliency", repeats=1, folds=2, out="first")
        ... except wc.RunError:
        ...     result = wc.load("first")  # The work that was finished.
    """


class NotSupported(Exception):
    """Raise this in your explainer to decline a case. Its cell is skipped, with your reason.

    Example:
        >>> def mine(model, rows):
        ...     raise wc.NotSupported("it needs images")
        >>> result = wc.bench("and", explainers=["random", mine], repeats=1, folds=2)
        >>> set(result.table.query("explainer == 'mine'")["status"])
        {'skipped'}
    """


class Notice(UserWarning):
    """The category of whycheck's warnings, which say what to know before trusting a result.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=wc.Notice):
        ...     found = wc.explain(model, train[:1], background=train, output="logit")
    """


def notify(message: str) -> None:
    """Warn, from the line of the caller's code that led here."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    inside = takewhile(lambda name: name.partition(".")[0] in ("whycheck", "contextlib"), frames)
    warnings.warn(message, Notice, stacklevel=len(list(inside)) + 1)


def require_package(package: str, user: str) -> None:
    if find_spec(package) is None:
        raise InputError(
            f"{user} needs the package {package}. Install it with: pip install {package}"
        )


def listed(names: Iterable[object], most: int = 15) -> str:
    """Names for a message, cut short when there are many."""
    texts = [shortened(str(name)) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def joined(texts: Sequence[str], word: str = "and") -> str:
    """Write the texts as `a, b and c`."""
    return f" {word} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    return f"{in_percent(share):.1f}"


def in_percent(share: float) -> float:
    """Short of 1, a share stays under what would be rounded to 100.0."""
    return 100 * (min(share, 0.999) if share < 1 else share)


def suggestion(name: str, choices: Iterable[object], otherwise: str = "") -> str:
    """The nearest valid choice. When none is near, `otherwise`, or else a list of them all."""
    texts = [str(choice) for choice in choices]
    by_folded = {text.casefold(): text for text in texts}
    nearest = get_close_matches(name.casefold()[:200], by_folded, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean `{by_folded[nearest[0]]}`?"
    if otherwise:
        return otherwise
    return f"Choose from: {listed(texts, 30)}." if texts else "There are none to choose from."


def invalid_settings(error: "ValidationError", owner: str, names: Iterable[str]) -> InputError:
    """The first of pydantic's complaints as one sentence."""
    problem = error.errors()[0]
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return InputError(f"{owner} has no setting `{name}`. {suggestion(name, names)}")
    reason = problem["msg"].replace("Input should", "it should")
    given = shortened(repr(problem["input"]))
    return InputError(f"`{name}` of {owner} cannot be {given}: {reason}.")
