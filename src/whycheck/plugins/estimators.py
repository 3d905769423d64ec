"""Scikit-learn-style objects that users hand over to be fitted: transformers and classifiers."""

import inspect
from collections.abc import Collection
from typing import Any

from sklearn.base import clone

from whycheck._errors import InputError
from whycheck.plugins.specs import labelled, name_of, plugged, settings_of


def unfitted(spec: Any, kind: str, method: str, built_in: Collection[str]) -> tuple[str, Any]:
    """The label and a fresh copy of an estimator, its class, or `module:object` for either.

    `kind` is what the user is naming, and `method` what it must have besides `fit`.
    """
    found, name, settings = spec, "", {}
    if isinstance(spec, str):
        name, settings = name_of(spec), settings_of(spec)
        found = plugged(name, kind, built_in)
    shown = name or getattr(found, "__name__", type(found).__name__)
    if not all(hasattr(found, each) for each in ("fit", method, "get_params")):
        raise InputError(
            f"{kind} `{shown}` is not a scikit-learn-style estimator: "
            f"it needs `fit`, `{method}` and `get_params`."
        )
    try:
        if isinstance(found, type):
            estimator = found(**settings)
        else:
            estimator = clone(found).set_params(**settings)
    except Exception as error:
        raise InputError(f"cannot make the {kind} `{shown}`: {error}") from error
    return labelled(shown, settings if name else _changed_settings(estimator)), estimator


def _changed_settings(estimator: Any) -> dict[str, Any]:
    defaults = inspect.signature(type(estimator)).parameters
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if value is not None
        and (name not in defaults or repr(value) != repr(defaults[name].default))
        and repr(value) != "nan"
    }


def seeded(estimator: Any, seed: int) -> Any:
    """A fresh copy in which every `random_state` that the user left open is set."""
    open_states = {
        name: seed
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return clone(estimator).set_params(**open_states)
