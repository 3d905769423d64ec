"""What the study measures, and which measures answer which question."""

from collections.abc import Callable
from math import inf

from whycheck._arrays import Floats, Indices
from whycheck.metrics.classification import accuracy, auc, balanced_accuracy
from whycheck.metrics.metric import Metric

_CORRELATION, _R2, _COUNT = (-1, 1), (-inf, 1), (0, inf)


ACCURACY = {
    "balanced_accuracy": Metric(
        True, "The share of test rows got right, averaged over classes.", title="balanced accuracy"
    ),
    "accuracy": Metric(True, "The share of test rows got right.", title="accuracy"),
    "f1": Metric(
        True, "F1 of the positive class; with more than two classes, their mean.", title="F1"
    ),
    "auc": Metric(
        True, "The area under the ROC curve, for each class against the rest.", title="AUC"
    ),
    "spearman": Metric(
        True,
        "The correlation of predicted and true classes (Matthews').",
        _CORRELATION,
        title="Spearman",
    ),
    "accuracy_error": Metric(False, "The share of test rows got wrong.", title="model error"),
}
TUNING = {
    "tuning_score": Metric(True, "The cross-validated score of the settings that were chosen."),
    "impossible_share": Metric(False, "The share of synthetic training rows that cannot exist."),
}
SURROGATE = {
    "surrogate_fidelity": Metric(
        True,
        "The correlation, on test rows, of the model's classes and a tree's that imitates it.",
        _CORRELATION,
        title="fidelity",
    ),
    "surrogate_error": Metric(
        False, "The share of test rows on which tree and model disagree.", title="tree error"
    ),
    "surrogate_depth": Metric(
        False, "The most questions that the tree asks about a row.", _COUNT, title="depth"
    ),
    "surrogate_leaves": Metric(False, "The number of the tree's rules.", _COUNT, title="leaves"),
}
LOCAL = {
    "local_fidelity": Metric(
        True,
        "The rank correlation of what SHAP values predict and what the model does, "
        "when random attributes are hidden.",
        _CORRELATION,
        title="fidelity",
    ),
    "local_fidelity_floor": Metric(
        True, "The local fidelity of the same values, shuffled.", _CORRELATION, title="floor"
    ),
    "local_fidelity_ceiling": Metric(
        True, "The local fidelity of the best additive fit.", _CORRELATION, title="ceiling"
    ),
    "local_r2": Metric(
        True,
        "The share of the model's variation under hiding that SHAP values account for.",
        _R2,
        title="R²",
    ),
    "local_r2_floor": Metric(
        True, "The local R² of the same values, shuffled.", _R2, title="floor"
    ),
    "local_r2_ceiling": Metric(
        True, "The local R² of the best additive fit.", _R2, title="ceiling"
    ),
    "local_mse": Metric(
        False,
        "The mean squared error of SHAP's probabilities under hiding.",
        _COUNT,
        title="SHAP MSE",
    ),
    "additivity_error": Metric(False, "How far the base and SHAP values sum from the prediction."),
}
METRICS = ACCURACY | TUNING | SURROGATE | LOCAL

BORDA = "borda_points"
"""Not stored: the other encodings that one beats in a split, summed over the three errors."""
ERRORS = ("accuracy_error", "surrogate_error", "local_mse")

DECIDES = {
    # Plain accuracy names false winners, since encodings shift how often a class is predicted.
    "accuracy": "balanced_accuracy",
    "global": "surrogate_fidelity",
    "local": "local_fidelity",
    "tradeoff": BORDA,
}
"""The one measure on which each question's verdict rests, unless `accuracy_metric` is set."""
VOTERS = {
    "accuracy": ("accuracy", "f1", "auc", "spearman"),
    "global": ("surrogate_fidelity", "surrogate_depth", "surrogate_leaves"),
    "local": ("local_fidelity",),
}
"""The measures in the paper's Borda counts and its counts of places."""
OBJECTIVES: dict[str, Callable[[Indices, Floats], float]] = {
    "balanced_accuracy": lambda labels, given: balanced_accuracy(labels, given.argmax(axis=1)),
    "accuracy": lambda labels, given: accuracy(labels, given.argmax(axis=1)),
    "auc": lambda labels, given: auc(labels, given, set(labels.tolist())),
}
"""What tuning may maximise, from labels and probabilities."""


def direction(metric: str) -> int:
    return 1 if metric == BORDA or METRICS[metric].higher_is_better else -1


def in_words(metric: str) -> str:
    return metric.replace("_", " ").replace("borda", "Borda").replace("auc", "AUC")


BASELINE = "majority"
"""The model that always names the commonest class."""
