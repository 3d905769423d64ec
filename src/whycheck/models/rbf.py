"""A two-class RBF machine's margins by matrix products, where libsvm takes one pair at a time."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import SVC

from whycheck._arrays import Floats, batches

_KERNEL_VALUES_PER_BATCH = 2**17


def margins(fitted: Any, inputs: Any) -> Floats:
    """`SVC.decision_function(fitted, inputs)`"""
    # scikit-learn keeps what `gamma="scale"` came to only in this private attribute.
    gamma = getattr(fitted, "_gamma", None)
    if fitted.kernel != "rbf" or len(fitted.classes_) != 2 or gamma is None:
        return np.asarray(SVC.decision_function(fitted, inputs))
    vectors, weights, rows = map(_dense, (fitted.support_vectors_, fitted.dual_coef_, inputs))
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


def _dense(values: Any) -> Floats:
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values, dtype=np.float64)


class _FastSVC(SVC):  # type: ignore[misc]
    def decision_function(self, inputs: Any) -> Floats:
        return margins(self, inputs)


def accelerated(estimator: Any) -> Any:
    """A copy of a fitted machine, calibrated or not, that uses them. Any other model as it is."""
    if type(estimator) is SVC:
        estimator = copy(estimator)
        estimator.__class__ = _FastSVC
    elif type(estimator) is CalibratedClassifierCV:
        estimator = copy(estimator)
        estimator.calibrated_classifiers_ = list(map(copy, estimator.calibrated_classifiers_))
        for each in estimator.calibrated_classifiers_:
            each.estimator = accelerated(each.estimator)
    return estimator
