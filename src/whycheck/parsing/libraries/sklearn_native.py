"""Talks to any estimator of scikit-learn, parsed or not, and speeds up its RBF machines."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import SVC

from whycheck._arrays import Floats, batches
from whycheck.models.columns import as_numbers
from whycheck.parsing.libraries import Function, NativeModel

_KERNEL_VALUES_PER_BATCH = 2**17


class Estimator(NativeModel):
    shap_crosses_splits = True

    def raw_score(self) -> Function | None:
        return getattr(self.model, "decision_function", None)

    def accelerated(self) -> Any:
        if type(self.model) is not SVC:
            return self.model
        fast = copy(self.model)
        fast.__class__ = _FastSVC
        return fast


class _Calibrator(Estimator):
    def uncalibrated(self) -> list[Any]:
        return [fold.estimator for fold in getattr(self.model, "calibrated_classifiers_", ())]

    def accelerated(self) -> Any:
        if type(self.model) is not CalibratedClassifierCV or type(self.model.estimator) is not SVC:
            return self.model
        fast = copy(self.model)
        fast.calibrated_classifiers_ = list(map(copy, fast.calibrated_classifiers_))
        for fold in fast.calibrated_classifiers_:
            fold.estimator = Estimator(fold.estimator).accelerated()
        return fast


class _FastSVC(SVC):  # type: ignore[misc]
    def decision_function(self, inputs: Any) -> Floats:
        return margins(self, inputs)


def margins(fitted: Any, inputs: Any) -> Floats:
    """`SVC.decision_function(fitted, inputs)`, or the `predict` of an `SVR`."""
    # scikit-learn keeps what `gamma="scale"` came to only in this private attribute.
    gamma = getattr(fitted, "_gamma", None)
    if fitted.kernel != "rbf" or fitted.dual_coef_.shape[0] != 1 or gamma is None:
        method = SVC.decision_function if isinstance(fitted, SVC) else type(fitted).predict
        return np.asarray(method(fitted, inputs))
    vectors, weights, rows = map(as_numbers, (fitted.support_vectors_, fitted.dual_coef_, inputs))
    # Far from 0, the squares below would swallow the differences between rows.
    vectors, rows = vectors - vectors[0], rows - vectors[0]
    # Two more columns on each side make one product give -gamma times the squared distance.
    right = gamma * np.vstack([2 * vectors.T, -(vectors**2).sum(axis=1), -np.ones(len(vectors))])
    left = np.column_stack([rows, np.ones(len(rows)), (rows**2).sum(axis=1)])
    found = np.empty(len(rows))
    for batch in batches(len(rows), len(vectors), _KERNEL_VALUES_PER_BATCH):
        kernel = left[batch] @ right
        found[batch] = np.exp(kernel, out=kernel) @ weights[0]
    return np.asarray(found + fitted.intercept_)


NATIVE = {"sklearn.BaseEstimator": Estimator, "sklearn.CalibratedClassifierCV": _Calibrator}
