"""Reads scikit-learn's models of weights: as a term for each attribute, or as a network."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whycheck._arrays import Floats
from whycheck.models.additive import Additive
from whycheck.models.columns import Columns, as_numbers
from whycheck.models.network import Network
from whycheck.parsing.libraries import SINGLE_ROUNDING, Known, LinkName


@dataclass(frozen=True, eq=False)
class _Linear:
    intercepts: Floats
    weights: Floats
    """Outputs x columns."""
    link: LinkName | None
    scale: float = 1
    # It computes in single precision if its inputs are that.
    rounding: float = 100 * SINGLE_ROUNDING

    @property
    def outputs(self) -> int:
        return len(self.weights)

    @property
    def reads(self) -> dict[int, Floats | None]:
        return dict.fromkeys(np.flatnonzero(self.weights.any(axis=0)).tolist())

    def numbers(self, inputs: Any) -> Floats:
        return as_numbers(inputs)

    def margins(self, inputs: Any) -> Floats:
        return np.asarray(self.numbers(inputs) @ self.weights.T + self.intercepts)

    def over(self, columns: Columns) -> Additive:
        terms = [np.zeros((size, len(self.weights))) for size in columns.sizes]
        for column, owner, values in columns.traced(np.array([*self.reads], np.int64)):
            terms[owner] += values[:, None] * self.weights[:, column]
        return Additive.of(terms)


def parse_linear(estimator: Any) -> _Linear:
    weights = np.atleast_2d(as_numbers(estimator.coef_))
    return _Linear(as_numbers(estimator.intercept_), weights, _link(estimator))


def _link(estimator: Any) -> LinkName | None:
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


def _logistic_network(estimator: Any) -> Network | None:
    if type(estimator).__name__ != "LogisticRegression" or not _link(estimator):
        return None
    return Network.of([as_numbers(estimator.coef_).T], [estimator.intercept_])


def _relu_network(estimator: Any) -> Network | None:
    is_relu = estimator.activation == "relu"
    return Network.of(estimator.coefs_, estimator.intercepts_) if is_relu else None


KNOWN = (
    Known(
        "linear",
        "sklearn",
        """ARDRegression BayesianRidge ElasticNet ElasticNetCV GammaRegressor HuberRegressor Lars
        LarsCV Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearDiscriminantAnalysis
        LinearRegression LinearSVC LinearSVR LogisticRegression LogisticRegressionCV
        OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV PassiveAggressiveClassifier
        PassiveAggressiveRegressor Perceptron PoissonRegressor QuantileRegressor Ridge RidgeCV
        RidgeClassifier RidgeClassifierCV SGDClassifier SGDRegressor TheilSenRegressor
        TweedieRegressor""",
        """C Cs alpha alpha_1 alpha_2 alpha_init alpha_per_target alphas average class_weight
        compute_score copy copy_X covariance_estimator criterion cv dual early_stopping eps epsilon
        eta0 fit_intercept fit_path gcv_mode intercept_scaling jitter l1_ratio l1_ratios lambda_1
        lambda_2 lambda_init learning_rate link loss max_iter max_n_alphas max_subpopulation
        multi_class n_alphas n_components n_iter_no_change n_jobs n_nonzero_coefs n_subsamples
        noise_variance penalty positive power power_t precompute priors quantile random_state refit
        scoring selection shrinkage shuffle solver solver_options store_covariance store_cv_results
        store_cv_values threshold_lambda tol use_legacy_attributes validation_fraction verbose
        warm_start""",
        parse=parse_linear,
        network=_logistic_network,
    ),
    Known(
        "perceptron",
        "sklearn",
        "MLPClassifier",
        """activation alpha batch_size beta_1 beta_2 early_stopping epsilon hidden_layer_sizes
        learning_rate learning_rate_init max_fun max_iter momentum n_iter_no_change
        nesterovs_momentum power_t random_state shuffle solver tol validation_fraction verbose
        warm_start""",
        network=_relu_network,
    ),
)
