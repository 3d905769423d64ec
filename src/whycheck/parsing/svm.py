"""Support vector machines: fast margins, and probabilities that never contradict their classes."""

import warnings
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from whycheck._arrays import Floats, Indices, batches
from whycheck.models.links import softmax
from whycheck.models.model import Model, Output, Outputs
from whycheck.tables.encoding import Encoding

_FOLDS = 5
_LOGIT_SPREADS = (0.01, 100)
_KERNEL_VALUES_PER_BATCH = 2**17


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibratedSvm(Model):
    """An SVM whose logits are its margins times one positive slope.

    Platt's usual fit has a free slope and intercept. At a small C the SVMs of its folds differ
    mostly in their intercepts, which lean against the held-out rows. The slope then comes out
    negative, and a tuned SVM predicts the opposite of the one that tuning scored.
    """

    fitted: Any
    slope: float = 1

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        if len(self.fitted.classes_) > 2:
            logits = np.asarray(self.slope * self.fitted.decision_function(inputs))
        else:
            logits = self.slope * np.outer(margins(self.fitted, inputs), [-0.5, 0.5])
        return softmax(logits) if output == "probability" else logits


def fit_svm(
    unfitted: Any, encoding: Encoding | None, inputs: Floats, labels: Indices
) -> CalibratedSvm:
    """Fits an SVM with a slope of 1. Its classes are final, but not its probabilities."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = unfitted.fit(inputs, labels)
    outputs = Outputs.of_classes(len(fitted.classes_))
    return CalibratedSvm(fitted=fitted, encoding=encoding, outputs=outputs)


def calibrated(svm: CalibratedSvm, inputs: Floats, labels: Indices) -> CalibratedSvm:
    """The SVM with the slope that best fits held-out rows."""
    own = svm.at_inputs(inputs, "logit")
    held_out = np.empty_like(own)
    folds = StratifiedKFold(min(_FOLDS, np.bincount(labels).min()))
    for others, rows in folds.split(inputs, labels):
        # C weighs a sum over rows, so fewer rows at the same C would give smaller margins.
        unfitted = clone(svm.fitted).set_params(C=svm.fitted.C * len(labels) / len(others))
        of_fold = fit_svm(unfitted, svm.encoding, inputs[others], labels[others])
        logits = of_fold.at_inputs(inputs, "logit")
        held_out[rows] = logits[rows] - logits.mean(axis=0) + own.mean(axis=0)
    # Platt's softened labels, which keep the slope finite where the classes are separable.
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    is_own = labels[:, None] == np.arange(own.shape[1])
    wanted = np.where(is_own, 1 - doubt, doubt / (own.shape[1] - 1))

    def loss(log_slope: float) -> float:
        return float(-(wanted * log_softmax(np.exp(log_slope) * held_out, axis=1)).sum())

    low, high = np.log(np.divide(_LOGIT_SPREADS, own.std() or 1))
    return replace(svm, slope=float(np.exp(minimize_scalar(loss, bounds=(low, high)).x)))


def margins(fitted: Any, inputs: Any) -> Floats:
    """`SVC.decision_function(fitted, inputs)`, or the `predict` of an `SVR`."""
    # scikit-learn keeps what `gamma="scale"` came to only in this private attribute.
    gamma = getattr(fitted, "_gamma", None)
    if fitted.kernel != "rbf" or fitted.dual_coef_.shape[0] != 1 or gamma is None:
        method = SVC.decision_function if isinstance(fitted, SVC) else type(fitted).predict
        return np.asarray(method(fitted, inputs))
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
    """Copy a fitted machine, calibrated or not, to use those margins. Return any other as it is."""
    if type(estimator) is SVC:
        estimator = copy(estimator)
        estimator.__class__ = _FastSVC
    elif type(estimator) is CalibratedClassifierCV and type(estimator.estimator) is SVC:
        estimator = copy(estimator)
        estimator.calibrated_classifiers_ = list(map(copy, estimator.calibrated_classifiers_))
        for fold in estimator.calibrated_classifiers_:
            fold.estimator = accelerated(fold.estimator)
    return estimator
