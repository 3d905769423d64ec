"""Calls a classifier, a torch module or a function, and gives rows x classes whatever it is."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import InputError, shortened
from whycheck.models.own.torch_module import TorchModule, is_module

Kind = Literal["probability", "score", "margin"]
"""A score is one number a row, explained as it is. A margin is a classifier's decision function."""


@dataclass(frozen=True, eq=False)
class Caller:
    function: Callable[[Any], Any]
    kind: Kind
    classes: tuple[Any, ...]

    def __call__(self, rows: Any) -> Floats:
        values = _numbers(self.function, rows)
        if values.shape[1] == 1:
            # One number stands for the second of two classes.
            values = np.hstack([-values if self.kind == "margin" else 1 - values, values])
        if values.shape[1] != len(self.classes):
            raise ValueError(f"the model gave {values.shape[1]} columns, not {len(self.classes)}")
        return values


def caller_of(model: Any, rows: pd.DataFrame, as_array: bool) -> Caller:
    """Finds out what the model gives by trying it on these rows."""
    if is_module(model):
        module = TorchModule(model, rows)
        return Caller(module.probabilities, "probability", tuple(range(module.classes)))
    method, classes = _method_of(model), getattr(model, "classes_", None)
    function = (lambda frame: method(frame.to_numpy())) if as_array else method
    if classes is not None:
        call = classifier_caller(model, function)
        call(rows[:10])
        return call
    returned = quietly(function, rows)
    width = _numbers(lambda _: returned, rows).shape[1]
    if width == 1:
        return Caller(function, "score", (0, 1))
    names = returned.columns if isinstance(returned, pd.DataFrame) else range(width)
    values = np.asarray(returned, dtype=np.float64)
    are_probabilities = values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-3)
    return Caller(function, "probability" if are_probabilities else "margin", tuple(names))


def classifier_caller(model: Any, function: Callable[[Any], Any] | None = None) -> Caller:
    function = function or _method_of(model)
    if isinstance(model.classes_, list) and np.ndim(model.classes_[0]):
        raise InputError("the model predicts several targets. Pass a function for one of them.")
    classes = tuple(np.asarray(model.classes_).tolist())
    if hasattr(model, "predict_proba"):
        return Caller(function, "probability", classes)
    if hasattr(model, "decision_function"):
        shapes = {v for k, v in _settings(model).items() if k.endswith("decision_function_shape")}
        if "ovo" in shapes and len(classes) > 2:
            raise InputError(
                "the model scores pairs of classes. Set decision_function_shape='ovr'."
            )
        return Caller(function, "margin", classes)
    ask = function
    return Caller(lambda rows: np.reshape(ask(rows), (-1, 1)) == classes, "probability", classes)


def _settings(model: Any) -> dict[str, Any]:
    return dict(model.get_params()) if hasattr(model, "get_params") else {}


def _method_of(model: Any) -> Callable[[Any], Any]:
    if isinstance(model, type):
        raise InputError(f"`{model.__name__}` is a class. Pass a fitted model.")
    for name in ("predict_proba", "decision_function", "predict"):
        if hasattr(model, name):
            method: Callable[[Any], Any] = getattr(model, name)
            return method
    if not callable(model):
        raise InputError(
            f"a model must be a fitted classifier or Pipeline, a torch module, or a function of a "
            f"DataFrame, not {type(model).__name__}."
        )
    function: Callable[[Any], Any] = model
    return function


def quietly(function: Callable[[Any], Any], rows: Any) -> Any:
    with warnings.catch_warnings():
        # Said once for each of thousands of calls otherwise. Unseen levels get their own notice.
        warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
        warnings.filterwarnings("ignore", "Found unknown categories")
        return function(rows)


def _numbers(function: Callable[[Any], Any], rows: Any) -> Floats:
    returned = quietly(function, rows)
    if hasattr(returned, "detach"):
        returned = returned.detach().cpu()
    if isinstance(returned, pd.Series | pd.DataFrame) and isinstance(rows, pd.DataFrame):
        # A function that sorts or groups gives its rows back in another order.
        same_rows = returned.index.is_unique and returned.index.sort_values().equals(rows.index)
        returned = returned.sort_index() if same_rows else returned
    try:
        values = np.asarray(returned, dtype=np.float64)
    except (TypeError, ValueError):
        shown = shortened(repr(np.ravel(returned)[:1].tolist()))
        raise ValueError(f"the model gave {shown}, not probabilities or scores") from None
    if values.ndim not in (1, 2) or len(values) != rows.shape[0]:
        raise ValueError(f"the model gave shape {values.shape} for {rows.shape[0]:,} rows")
    if not np.isfinite(values).all():
        raise ValueError("the model gave NaN or infinity")
    return values.reshape(len(values), -1)
