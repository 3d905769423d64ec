"""Calls other people's code so that it repeats, and says where it went wrong."""

import traceback
import warnings
from pathlib import Path
from typing import Any, TypeVar, cast

from sklearn.exceptions import ConvergenceWarning

from whycheck.plugins.fingerprint import is_users_file
from whycheck.plugins.host import seeded_globals

Estimator = TypeVar("Estimator")


def describe_failure(error: BaseException) -> str:
    """The error, and the line of the user's file at which it arose."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if is_users_file(frame.filename)]
    place = ""
    if frames:
        file = frames[0].filename
        line = [frame.lineno for frame in frames if frame.filename == file][-1]
        place = f" at {Path(file).name}, line {line}"
    message = str(error).partition("\nStack trace:")[0]
    return f"{type(error).__name__}{place}: {message}".removesuffix(": ")


def fitted_quietly(estimator: Estimator, inputs: Any, labels: Any, seed: int) -> Estimator:
    with seeded_globals(seed), warnings.catch_warnings():
        # Studies measure the model that results, so this would add nothing but noise.
        warnings.simplefilter("ignore", ConvergenceWarning)
        cast("Any", estimator).fit(inputs, labels)
    return estimator
