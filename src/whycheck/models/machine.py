"""A support vector machine whose probabilities never contradict its classes.

Platt's usual fit has a free slope and intercept. At a small C the machines of its folds differ
mostly in their intercepts, which lean against the held-out rows, and the slope comes out negative:
a tuned machine then predicts the opposite of the one that tuning scored.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold

from whycheck._arrays import Floats, Indices
from whycheck.models.network import softmax
from whycheck.models.rbf import margins

_FOLDS = 5
_LOGIT_SPREADS = (0.01, 100)


@dataclass(frozen=True, eq=False)
class Machine:
    fitted: Any
    slope: float = 1

    def logits(self, inputs: Floats) -> Floats:
        if len(self.fitted.classes_) > 2:
            return np.asarray(self.slope * self.fitted.decision_function(inputs))
        return self.slope * np.outer(margins(self.fitted, inputs), [-0.5, 0.5])

    def probabilities(self, inputs: Floats) -> Floats:
        return softmax(self.logits(inputs))


def fit_machine(unfitted: Any, inputs: Floats, labels: Indices) -> Machine:
    """Its classes are final, but its probabilities are not calibrated."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return Machine(unfitted.fit(inputs, labels))


def calibrated(machine: Machine, inputs: Floats, labels: Indices) -> Machine:
    """With the one positive slope that best fits held-out rows."""
    own = machine.logits(inputs)
    held_out = np.empty_like(own)
    folds = StratifiedKFold(min(_FOLDS, np.bincount(labels).min()))
    for others, rows in folds.split(inputs, labels):
        # C weighs a sum over rows, so fewer rows at the same C would give smaller margins.
        unfitted = clone(machine.fitted).set_params(C=machine.fitted.C * len(labels) / len(others))
        logits = fit_machine(unfitted, inputs[others], labels[others]).logits(inputs)
        held_out[rows] = logits[rows] - logits.mean(axis=0) + own.mean(axis=0)
    # Platt's softened labels, which keep the slope finite where the classes are separable.
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    is_own = labels[:, None] == np.arange(own.shape[1])
    wanted = np.where(is_own, 1 - doubt, doubt / (own.shape[1] - 1))

    def loss(log_slope: float) -> float:
        return float(-(wanted * log_softmax(np.exp(log_slope) * held_out, axis=1)).sum())

    low, high = np.log(np.divide(_LOGIT_SPREADS, own.std() or 1))
    return Machine(machine.fitted, float(np.exp(minimize_scalar(loss, bounds=(low, high)).x)))
