"""Fits support vector machines whose probabilities never contradict their classes."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold

from whycheck._arrays import Floats, Indices
from whycheck.models.links import softmax
from whycheck.models.model import Model, Output, Outputs
from whycheck.parsing.libraries.sklearn_native import margins
from whycheck.tables.encoding import Encoding

_FOLDS = 5
_LOGIT_SPREADS = (0.01, 100)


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
