"""What the study measures, and which measures answer which question."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from whycheck._arrays import Floats, Labels, is_quantity
from whycheck.metrics.metric import Metric
from whycheck.metrics.predictions import (
    accuracy,
    auc,
    balanced_accuracy,
    classification_scores,
    regression_scores,
    unexplained_share,
)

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
REGRESSION = {
    "r2": Metric(True, "The share of the test rows' variance that is explained.", _R2, title="R²"),
    "mean_absolute_error": Metric(
        False, "The mean distance from the target, in its units.", _COUNT, title="MAE"
    ),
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
METRICS = ACCURACY | REGRESSION | TUNING | SURROGATE | LOCAL
_FOR_A_QUANTITY = {
    name: METRICS[name]._replace(text=text, span=span)
    for name, text, span in [
        ("accuracy_error", "1 - R², on test rows.", _COUNT),
        ("tuning_score", TUNING["tuning_score"].text, _R2),
        ("surrogate_fidelity", "The rank correlation of model and tree, on test rows.", (-1, 1)),
        ("surrogate_error", "The share of the model's variance that the tree misses.", _COUNT),
        ("local_mse", "SHAP's squared error under hiding, over the target's variance.", _COUNT),
    ]
}

BORDA = "borda_points"
"""Not stored: the other encodings that one beats in a split, summed over the three errors."""
ERRORS = ("accuracy_error", "surrogate_error", "local_mse")

VOTERS: dict[str, tuple[str, ...]] = {
    "accuracy": ("accuracy", "f1", "auc", "spearman"),
    "global": ("surrogate_fidelity", "surrogate_depth", "surrogate_leaves"),
    "local": ("local_fidelity",),
}
"""The measures in the paper's Borda counts and its counts of places."""
OBJECTIVES: dict[str, Callable[[Labels, Floats], float]] = {
    "balanced_accuracy": lambda labels, given: balanced_accuracy(labels, given.argmax(axis=1)),
    "accuracy": lambda labels, given: accuracy(labels, given.argmax(axis=1)),
    "auc": lambda labels, given: auc(labels, given, set(labels.tolist())),
    "r2": lambda labels, given: 1 - unexplained_share(labels, given[:, 1]),
}
"""What tuning may maximise, from labels and a model's outputs."""


class TargetKind(NamedTuple):
    """What the study measures where the target holds classes, or where it is a quantity."""

    accuracy: dict[str, Metric]
    metrics: dict[str, Metric]
    voters: dict[str, tuple[str, ...]]
    plain: str
    """The simplest score of accuracy."""
    baseline: str
    """The name of the model that learns nothing."""
    guess: str
    """What that model does."""


CLASSES = TargetKind(ACCURACY, METRICS, VOTERS, "accuracy", "majority", "naming the majority class")
QUANTITY = TargetKind(
    REGRESSION | {"accuracy_error": _FOR_A_QUANTITY["accuracy_error"]},
    METRICS | _FOR_A_QUANTITY,
    VOTERS | {"accuracy": tuple(REGRESSION)},
    "r2",
    "mean",
    "predicting the mean",
)


def accuracy_scores(labels: Labels, outputs: Floats, positive: int | None) -> dict[str, float]:
    """Score a model's outputs: a probability for each class, or a quantity in the last column."""
    if is_quantity(labels):
        scores = regression_scores(labels, outputs[:, -1])
        return scores | {"accuracy_error": 1 - scores["r2"]}
    scores = classification_scores(labels, outputs, positive)
    return scores | {"accuracy_error": 1 - scores["accuracy"]}


def in_words(metric: str) -> str:
    return {"auc": "AUC", "r2": "R²", BORDA: "Borda points"}.get(metric, metric.replace("_", " "))
