"""scikit-learn's linear models, read as a term for each attribute."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whycheck._arrays import Floats
from whycheck.models.additive import Additive
from whycheck.models.columns import Columns, as_numbers
from whycheck.models.sums import SINGLE_ROUNDING, Link


@dataclass(frozen=True, eq=False)
class _Linear:
    intercepts: Floats
    weights: Floats
    """Outputs x columns."""
    link: Link | None
    scale: float = 1
    # It computes in single precision if its inputs are that.
    rounding: float = 100 * SINGLE_ROUNDING

    def numbers(self, inputs: Any) -> Floats:
        return as_numbers(inputs)

    def margins(self, inputs: Any) -> Floats:
        return np.asarray(self.numbers(inputs) @ self.weights.T + self.intercepts)

    def over(self, columns: Columns) -> Additive:
        terms = [np.zeros((size, len(self.weights))) for size in columns.sizes]
        for column, owner, values in columns.traced(np.flatnonzero(self.weights.any(axis=0))):
            terms[owner] += values[:, None] * self.weights[:, column]
        return Additive.of(terms)


def parse_linear(estimator: Any) -> _Linear:
    weights = np.atleast_2d(as_numbers(estimator.coef_))
    return _Linear(as_numbers(estimator.intercept_), weights, linear_link(estimator))


def linear_link(estimator: Any) -> Link | None:
    """Return what turns its sums into its probabilities, or else its prediction, if known."""
    name = type(estimator).__name__
    if name == "TweedieRegressor":
        is_log = estimator.link == "log" or (estimator.link == "auto" and estimator.power > 0)
        return "exponential" if is_log else "identity"
    if not hasattr(estimator, "predict_proba"):
        return "exponential" if name in ("PoissonRegressor", "GammaRegressor") else "identity"
    is_binary = len(estimator.classes_) == 2
    if name == "SGDClassifier":
        # Its other loss clips the sums, and several classes get sigmoids that are then normalised.
        return "logistic" if is_binary and estimator.loss == "log_loss" else None
    # So do several classes in older scikit-learn, under liblinear or `multi_class="ovr"`.
    scheme = getattr(estimator, "multi_class", "auto")
    if is_binary:
        return None if scheme == "multinomial" else "logistic"
    return None if scheme == "ovr" or estimator.solver == "liblinear" else "softmax"
