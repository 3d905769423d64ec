"""Reads a model as a sum, where one of the readers knows its estimator."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from whycheck._arrays import Codes
from whycheck._errors import NotSupported
from whycheck.models.linear import linear_guesses
from whycheck.models.model import Model
from whycheck.models.sums import Guess, SumModel
from whycheck.models.trees.from_catboost import catboost_guesses
from whycheck.models.trees.from_lightgbm import lightgbm_guesses
from whycheck.models.trees.from_sklearn import sklearn_guesses
from whycheck.models.trees.from_xgboost import xgboost_guesses
from whycheck.plugins.calls import describe_failure

_READERS: dict[str, Callable[[Any], Iterator[Guess]]] = {
    "sklearn.BaseDecisionTree": sklearn_guesses,
    "sklearn.BaseForest": sklearn_guesses,
    "sklearn.BaseGradientBoosting": sklearn_guesses,
    "sklearn.BaseHistGradientBoosting": sklearn_guesses,
    "sklearn.LinearModel": linear_guesses,
    "sklearn.LinearClassifierMixin": linear_guesses,
    "sklearn.BaseSGDRegressor": linear_guesses,
    "sklearn._GeneralizedLinearRegressor": linear_guesses,
    "lightgbm.Booster": lightgbm_guesses,
    "lightgbm.LGBMModel": lightgbm_guesses,
    "xgboost.Booster": xgboost_guesses,
    "xgboost.XGBModel": xgboost_guesses,
    "catboost.CatBoost": catboost_guesses,
}
"""By the name of a base class, so that no library is imported to find out."""
_LIBRARIES = {"imblearn", *(name.partition(".")[0] for name in _READERS)}
_OUTPUT_METHODS = ("predict", "predict_proba", "decision_function")


def read_sum(model: Model, estimator: Any, inputs: Callable[[Codes], Any], rows: Codes) -> Model:
    """The first guess at the estimator that proves right; or the model, with why none did.

    `inputs` gives rows as the estimator takes them, and each column must come from one attribute.
    """
    reader, reason = _reader(estimator), ""
    try:
        for guess in reader(estimator) if reader else ():
            try:
                return SumModel.checked(model, guess, inputs, rows)
            except NotSupported as refusal:
                reason = str(refusal)
    except NotSupported as refusal:
        reason = str(refusal)
    except Exception as error:
        # A library may change how it keeps its models. As a black box, they are still right.
        reason = f"reading it failed with {describe_failure(error)}"
    return with_reason(model, estimator, reason)


def with_reason(model: Model, estimator: Any, reason: str) -> Model:
    """The model with why it is not read, if it is of a kind that could be."""
    return replace(model, unread=reason) if _reader(estimator) else model


def _reader(estimator: Any) -> Callable[[Any], Iterator[Guess]] | None:
    return next((_READERS[name] for name in base_names(estimator) if name in _READERS), None)


def base_names(estimator: Any) -> list[str]:
    """Its class and their bases, each as `library.Class`."""
    return [f"{each.__module__.split('.')[0]}.{each.__name__}" for each in type(estimator).__mro__]


def is_plain(model: Any) -> bool:
    """Whether it is a library's own trees or linear model, which takes each row by itself."""
    is_theirs = type(model).__module__.partition(".")[0] in _LIBRARIES
    return is_theirs and bool(_reader(model)) and not own_method(model)


def own_method(estimator: Any) -> str:
    """The name of a method for outputs that comes from outside the libraries, as a subclass's.

    Trying rows cannot clear one: a floor or a business rule may touch one mix in a million.
    """
    for name in _OUTPUT_METHODS:
        owner = next((each for each in type(estimator).__mro__ if name in vars(each)), None)
        is_patched = name in getattr(estimator, "__dict__", ())
        if is_patched or (owner and owner.__module__.partition(".")[0] not in _LIBRARIES):
            return name
    return ""
