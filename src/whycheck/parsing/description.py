"""Says what a user's model is, in plain text that can be stored with a run."""

import re
import reprlib
import sys
from contextlib import suppress
from itertools import islice
from typing import Any

from whycheck._errors import shortened
from whycheck.parsing.known import as_native
from whycheck.parsing.unwrapping import unwrap

_MOST_SETTINGS, _LONGEST = 200, 200
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}
_SECRET = re.compile(r"(^|_)(key|token|secret|password|credentials?)$", re.IGNORECASE)


def describe_model(model: Any) -> dict[str, Any]:
    """The name, library, version, preprocessing and settings of a model, or of its last step."""
    steps = unwrap(model)
    estimator = steps.estimator
    library, version = _library_of(estimator)
    settings = {}
    # It is only a record, so no fault in a user's `get_params` may stop an audit.
    with suppress(Exception):
        for name, value in islice(as_native(estimator).settings().items(), _MOST_SETTINGS):
            if value is not None:
                # Reports get passed around.
                settings[str(name)] = "(hidden)" if _SECRET.search(str(name)) else _text(value)
    return {
        "name": str(getattr(estimator, "__name__", type(estimator).__name__)),
        "library": library,
        "version": version,
        "preprocessing": [type(step).__name__ for step in steps.transformers],
        "settings": settings,
    }


def _library_of(estimator: Any) -> tuple[str, str]:
    """The first package with a version among those of its class and that class's ancestors."""
    for kind in type(estimator).__mro__:
        package = kind.__module__.partition(".")[0]
        if version := getattr(sys.modules.get(package), "__version__", None):
            return _DISTRIBUTIONS.get(package, package), str(version)
    return "", ""


def _text(value: Any) -> str:
    """A setting in a few words, which are the same in every process."""
    if getattr(value, "shape", ()):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    brief = reprlib.Repr()
    brief.maxother = brief.maxstring = 10 * _LONGEST
    text = str(value) if isinstance(value, str) or hasattr(value, "dtype") else brief.repr(value)
    return shortened(" ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", text).split()), _LONGEST)
