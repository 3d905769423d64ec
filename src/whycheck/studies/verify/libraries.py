"""All that `verify` knows of other libraries: their raw scores, contributions and calibrators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from whycheck._arrays import Floats
from whycheck.models.columns import as_numbers
from whycheck.parsing.known import base_names, role_of
from whycheck.parsing.unwrapping import Unwrapped, unwrap
from whycheck.studies.verify.path_dependent import (
    covered_trees,
    is_isolation_forest,
    mean_depth,
    path_dependent_values,
)

Function = Callable[[pd.DataFrame], Any]
_BOOSTERS = ("lightgbm", "xgboost", "catboost")
_LIBRARIES = ("sklearn", "imblearn", *_BOOSTERS)
_OUTPUT_METHODS = {"predict", "predict_proba", "decision_function"}


@dataclass(frozen=True, eq=False)
class LibraryModel:
    """A user's model, as the estimator that a library made and the transformers before it."""

    steps: Unwrapped

    @property
    def estimator(self) -> Any:
        return self.steps.estimator

    @cached_property
    def library(self) -> str:
        """The name of the library that the estimator's class comes from, or empty."""
        packages = [name.partition(".")[0] for name in base_names(self.estimator)]
        return next((name for name in packages if name in _LIBRARIES), "")

    @property
    def takes_base_margin(self) -> bool:
        """Whether its contributions' base value may hold an offset that came with each row."""
        return self.library == "xgboost"

    @property
    def shap_base_error(self) -> float:
        """What shap wrongly adds to the base value of the second class.

        Under the exponential loss it starts from the prior's log-odds, and scikit-learn from half.
        """
        estimator = self.estimator
        is_halved = role_of(estimator) == "boosting" and estimator.loss == "exponential"
        if not is_halved or estimator.init is not None:
            return 0
        return float(logit(estimator.init_.class_prior_[1]) / 2)

    @property
    def may_cross_splits(self) -> bool:
        """Whether shap, which rounds thresholds to single precision, can send a row astray.

        XGBoost's thresholds have that precision already.
        """
        return self.library not in ("", "xgboost")

    @property
    def raw_score(self) -> Function | None:
        """The library's own way to the number that its contributions, or shap's, add up to.

        That need not be the log-odds: LightGBM divides them by `sigmoid`, and the exponential
        loss halves them. There is none for a subclass, whose outputs may come from elsewhere.
        """
        estimator = self.estimator
        # This admits more than the parser does, since an SVM or AdaBoost has a raw score too.
        is_patched = _OUTPUT_METHODS.intersection(getattr(estimator, "__dict__", ()))
        is_plain = type(estimator).__module__.partition(".")[0] in _LIBRARIES and not is_patched
        has_one = self.library in _BOOSTERS or hasattr(estimator, "decision_function")
        return self._raw_score if is_plain and has_one else None

    @property
    def probabilities(self) -> Function | None:
        if not hasattr(self.estimator, "predict_proba"):
            return None
        return lambda frame: self.estimator.predict_proba(self.steps.transform(frame))

    @property
    def uncalibrated(self) -> list["LibraryModel"]:
        """The models inside it, if it is a calibrator."""
        if "sklearn.CalibratedClassifierCV" not in base_names(self.estimator):
            return []
        pairs = self.estimator.calibrated_classifiers_
        return [LibraryModel(unwrap(pair.estimator)) for pair in pairs]

    @property
    def has_contributions(self) -> bool:
        has_trees = self.library in _BOOSTERS or bool(covered_trees(self.estimator))
        return has_trees and not self.steps.mixing

    def contributions(self, frame: pd.DataFrame) -> Floats:
        """Return the path-dependent values as rows x outputs x the estimator's columns.

        For `gblinear` they are each weight times its input. For scikit-learn they lack a factor,
        such as the learning rate.
        """
        estimator, inputs = self.estimator, self.steps.transform(frame)
        if self.library == "lightgbm":
            values = estimator.predict(inputs, pred_contrib=True)
            # Sparse inputs get a sparse matrix for each class.
            values = np.hstack([*map(as_numbers, values if isinstance(values, list) else [values])])
        elif self.library == "xgboost":
            values = _ask_xgboost(estimator, inputs, pred_contribs=True)
        elif self.library == "catboost":
            texts = estimator.get_cat_feature_indices()
            pool = import_module("catboost").Pool(inputs, cat_features=texts)
            values = estimator.get_feature_importance(pool, type="ShapValues")
        else:
            return path_dependent_values(estimator, inputs)
        return as_numbers(values).reshape(len(frame), -1, inputs.shape[1] + 1)[:, :, :-1]

    def _raw_score(self, frame: pd.DataFrame) -> Any:
        estimator, inputs = self.estimator, self.steps.transform(frame)
        if self.library == "lightgbm":
            return estimator.predict(inputs, raw_score=True)
        if self.library == "xgboost":
            return _ask_xgboost(estimator, inputs, output_margin=True)
        if self.library == "catboost":
            # A ranker's own `predict` has no choice of output.
            return import_module("catboost").CatBoost.predict(estimator, inputs, "RawFormulaVal")
        if is_isolation_forest(estimator):
            return mean_depth(estimator, inputs)
        return estimator.decision_function(inputs)


def _ask_xgboost(estimator: Any, inputs: Any, **output: bool) -> Any:
    booster = estimator.get_booster() if hasattr(estimator, "get_booster") else estimator
    # scikit-learn's interface stops at the best round. A Booster uses them all.
    is_linear = getattr(estimator, "booster", None) == "gblinear"
    best = None if booster is estimator or is_linear else booster.attr("best_iteration")
    matrix = import_module("xgboost").DMatrix(
        inputs, missing=getattr(estimator, "missing", np.nan), enable_categorical=True
    )
    rounds = (0, 0 if best is None else int(best) + 1)
    return booster.predict(matrix, iteration_range=rounds, validate_features=False, **output)
