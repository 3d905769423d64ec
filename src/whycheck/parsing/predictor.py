"""Calls a user's estimator or function, and gives rows x classes whatever it returns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from traceback import walk_tb
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Mask
from whycheck._errors import InputError, listed, shortened
from whycheck.models.model import Kind, by_class
from whycheck.parsing.containers import container_of, loaded_container
from whycheck.parsing.known import as_native, native_classes, package_of
from whycheck.parsing.libraries import SEVERAL_TARGETS, Function
from whycheck.parsing.unwrapping import owner_of, quietly, unwrap
from whycheck.reading.sources import as_pandas

_ROWS_TRIED = 500
_Convert = Callable[[pd.DataFrame], Any] | None
"""Makes what the model takes, if that is not a pandas DataFrame."""


class _UnknownLabels(InputError):
    """`predict` gives something other than the model's classes."""


@dataclass(frozen=True, eq=False)
class Predictor:
    function: Function
    kind: Kind = "score"
    classes: tuple[Any, ...] = (0, 1)
    labelling: "Predictor | None" = None
    """Gives 1 for the class that the model's own `predict` names, and 0 for the others."""
    is_regressor: bool = False
    cut: float = 0.5
    """The score above which the second class is predicted."""
    is_classifier: bool = False
    """Whether its numbers are known to speak of classes, wherever they lie."""
    score_is_probability: bool = False
    takes_array: bool = False

    def __call__(self, rows: Any) -> Floats:
        values = by_class(_numbers(self.function, rows), self.kind)
        if values.shape[1] != len(self.classes):
            raise ValueError(f"the model gave {values.shape[1]} columns, not {len(self.classes)}")
        return values


def predictor_of(model: Any, rows: pd.DataFrame, as_array: bool) -> Predictor:
    """Finds out what the model takes and gives by trying it on these rows.

    It gets pandas frames, unless it fails on those or answers otherwise than on the user's own.
    """
    if call := _booster_predictor(model, rows):
        # A Booster may round an array of whole numbers, and not a frame of them.
        if as_array and all(dtype.kind in "iu" for dtype in rows.dtypes):
            function = _taking(call.function, pd.DataFrame.to_numpy)
            return replace(call, function=function, takes_array=True)
        return call
    if as_array:
        return replace(_predictor(model, rows, pd.DataFrame.to_numpy), takes_array=True)
    container = container_of(rows)
    try:
        call = _predictor(model, rows, None)
    except InputError:
        raise
    except Exception as error:
        if _is_from_fragile_library(error):
            raise
        if container:
            container.require_one_kind_of_gap(rows.columns)
            return _predictor(model, rows, container)
        if plain := loaded_container():
            with suppress(Exception):
                return _predictor(model, rows, plain)
        raise
    if container and not as_native(unwrap(model).estimator).crashes_on_arrow:
        own = call
        with suppress(Exception):
            own = _predictor(model, rows, container)
            own = call if np.allclose(call(rows), own(rows), rtol=1e-9, atol=0) else own
        if own is not call:
            container.require_one_kind_of_gap(rows.columns)
        return own
    return call


def _is_from_fragile_library(error: Exception) -> bool:
    """Tell whether it was raised under a library that can crash Python on Arrow's categories."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__))
    fragile = (name for name, native in native_classes().items() if native.crashes_on_arrow)
    return bool({*map(package_of, modules)} & {*map(package_of, fragile)})


def _predictor(model: Any, rows: pd.DataFrame, convert: _Convert) -> Predictor:
    if _classes_of(model) is not None:
        rows = rows.iloc[:: len(rows) // _ROWS_TRIED + 1]
        # Its labels first, since they show several targets most plainly.
        call = _with_checked_labels(classifier_predictor(model, convert), model, rows, convert)
        # Under a raw or custom objective, the boosters' `predict_proba` gives margins.
        is_raw = call.kind == "probability" and not _within_0_and_1(call(rows))
        return replace(call, kind="margin") if is_raw else call
    method = _method_of(model)
    function = _taking(method, convert)
    returned = as_pandas(quietly(function, rows))
    values, is_regressor = _numbers(lambda _: returned, rows), _is_regressor(model)
    if values.shape[1] == 1 and not hasattr(model, "decision_function"):
        cut = 0 if getattr(model, "__name__", "") == "decision_function" else 0.5
        is_probability = bool(cut and not is_regressor and 0 <= values.min() <= values.max() <= 1)
        return Predictor(
            function, is_regressor=is_regressor, cut=cut, score_is_probability=is_probability
        )
    if is_regressor:
        raise InputError(SEVERAL_TARGETS)
    is_named = isinstance(returned, pd.DataFrame) and values.shape[1] > 1
    names = tuple(returned.columns if is_named else range(max(2, values.shape[1])))
    are_probabilities = values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-3)
    call = Predictor(function, "probability" if are_probabilities else "margin", names)
    # A classifier's method, such as its `predict_proba`, has that classifier's classes in order.
    owner = owner_of(model)
    is_beside_predict = hasattr(owner, "predict") and method in (
        getattr(owner, name, None) for name in ("predict_proba", "decision_function")
    )
    if not is_beside_predict or len(classes := _classes_of(owner) or names) != len(names):
        return call
    call = replace(call, labelling=_labelling(owner, classes, convert))
    return _with_checked_labels(call, owner, rows, convert)


def _booster_predictor(model: Any, rows: pd.DataFrame) -> Predictor | None:
    """Return the predictor of a Booster whose objective says what its numbers are."""
    booster = as_native(model)
    if (purpose := booster.purpose()) == "unknown":
        return None
    function = booster.function(rows)
    if (columns := _numbers(function, rows[:2]).shape[1]) > 1:
        if purpose == "quantity":
            raise InputError(SEVERAL_TARGETS)
        return Predictor(function, purpose, tuple(range(columns)), is_classifier=True)
    return Predictor(
        function,
        is_regressor=purpose == "quantity",
        is_classifier=purpose != "quantity",
        cut=0 if purpose == "margin" else 0.5,
        score_is_probability=purpose == "probability",
    )


def _within_0_and_1(values: Floats) -> bool:
    return bool(values.min() > -1e-3 and values.max() < 1 + 1e-3)


def _with_checked_labels(
    call: Predictor, model: Any, rows: pd.DataFrame, convert: _Convert
) -> Predictor:
    """Leaves `predict` out where it gives no classes, or only renames the highest output.

    Labels that decide otherwise are kept, to be refused unless a threshold overrules them.
    """
    if call.labelling is None:
        return call
    try:
        call.labelling(rows)
    except TypeError:
        # It takes more than the rows, such as a threshold.
        return replace(call, labelling=None)
    except _UnknownLabels:
        labels = np.ravel(quietly(_taking(model.predict, convert), rows))
        if _are_fractions(labels):
            return replace(call, labelling=None)
        pairs = pd.crosstab(labels, call(rows).argmax(axis=1)).to_numpy()
        if np.count_nonzero(pairs) == len(pairs) == pairs.shape[1]:
            return replace(call, labelling=None)
    return call


def _are_fractions(labels: Any) -> bool:
    return bool(labels.dtype.kind == "f" and (labels % 1).any())


def classifier_predictor(model: Any, convert: _Convert = None) -> Predictor:
    classes, function = _classes_of(model), _taking(_method_of(model), convert)
    assert classes is not None
    labelling = _labelling(model, classes, convert) if hasattr(model, "predict") else None
    if as_native(model).method("predict_proba") is not None:
        return Predictor(function, "probability", classes, labelling)
    if hasattr(model, "decision_function"):
        settings = model.get_params() if hasattr(model, "get_params") else {}
        shapes = {v for k, v in settings.items() if k.endswith("decision_function_shape")}
        if "ovo" in shapes and len(classes) > 2:
            raise InputError(
                "the model scores pairs of classes. Set decision_function_shape='ovr'."
            )
        return Predictor(function, "margin", classes, labelling)
    return labelling or Predictor(partial(_votes, function, classes), "probability", classes)


def _classes_of(model: Any) -> tuple[Any, ...] | None:
    classes = getattr(model, "classes_", None)
    if classes is None and (kind := _estimator_type(model)) == "outlier_detector":
        return -1, 1
    if classes is None and kind == "clusterer":
        # Any search or Pipeline will do, known or not, since this only names the classes.
        model = getattr(model, "best_estimator_", model)
        classes = getattr(model[-1] if hasattr(model, "steps") else model, "labels_", None)
        classes = None if classes is None else np.unique(classes)
    # CatBoost's regressors have an empty list.
    if classes is None or not len(classes):
        return None
    if np.ndim(classes[0]):
        raise InputError(SEVERAL_TARGETS)
    return tuple(np.asarray(classes).tolist())


def _estimator_type(model: Any) -> str | None:
    with suppress(AttributeError, TypeError):
        kind: str | None = model.__sklearn_tags__().estimator_type
        return kind
    return getattr(model, "_estimator_type", None)


def _is_regressor(model: Any) -> bool:
    model = owner_of(model)
    is_declared = _estimator_type(model) == "regressor" or type(model).__name__.endswith("Ranker")
    if is_declared or as_native(model).purpose() == "quantity":
        return True
    # CatBoost's regressors have an empty list of classes.
    classes = getattr(model, "classes_", None)
    return classes is not None and not len(classes)


def _taking(method: Function, convert: _Convert) -> Function:
    return (lambda frame: method(convert(frame))) if convert else method


def _labelling(model: Any, classes: tuple[Any, ...], convert: _Convert) -> Predictor:
    predict, steps = as_native(model).method("predict"), unwrap(model)
    if len(classes) == 2 and steps.threshold is None and as_native(steps.estimator).flags_classes():
        predict = partial(_flagged_class, predict)
    return Predictor(partial(_votes, _taking(predict, convert), classes), "probability", classes)


def _flagged_class(predict: Function, rows: Any) -> Any:
    labels = np.asarray(predict(rows))
    return labels.argmax(axis=1) if labels.ndim == 2 else labels


def _votes(predict: Function, classes: tuple[Any, ...], rows: Any) -> Mask:
    """Rows x classes: whether `predict` gives that class."""
    returned = np.asarray(predict(rows))
    if returned.ndim == 2 and returned.shape[1] > 1 and not _are_fractions(returned):
        raise InputError(SEVERAL_TARGETS)
    kinds, labels = pd.factorize(np.ravel(returned), use_na_sentinel=False)
    # By their text too, since CatBoost gives back "True" for True.
    known = {key: place for place, name in enumerate(classes) for key in (str(name), name)}
    places = np.array([known.get(each, known.get(str(each), -1)) for each in labels.tolist()])
    if (places < 0).any():
        raise _UnknownLabels(
            f"the model's `predict` gives {listed(labels[places < 0], 3)}, but its classes seem "
            f"to be {listed(classes, 5)}. Make `classes_` list its labels in the order of its "
            "outputs, or give a `threshold`."
        )
    return np.asarray(places[kinds, None] == np.arange(len(classes)))


def _method_of(model: Any) -> Function:
    if isinstance(model, type):
        raise InputError(f"`{model.__name__}` is a class. Pass a fitted model.")
    for name in ("predict_proba", "decision_function", "predict"):
        method: Function | None = as_native(model).method(name)
        if method is not None:
            return method
    if not callable(model):
        raise InputError(
            f"a model must be a fitted classifier or Pipeline, a torch module, or a function of a "
            f"DataFrame, not {type(model).__name__}."
        )
    function: Function = model
    return function


def _numbers(function: Function, rows: Any) -> Floats:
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
