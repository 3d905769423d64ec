"""How well predictions match labels: classes, which count from 0, or a quantity."""

from collections.abc import Iterable

import numpy as np
from scipy.stats import rankdata

from whycheck._arrays import Floats, Indices, Mask


def accuracy(labels: Indices, predicted: Indices) -> float:
    return float((labels == predicted).mean())


def balanced_accuracy(labels: Indices, predicted: Indices) -> float:
    return float(np.mean([(predicted[labels == each] == each).mean() for each in set(labels)]))


def matthews(labels: Indices, predicted: Indices) -> float:
    """Matthews' correlation, which is Spearman's for two classes, or 0 if a side is constant."""
    classes, rows = max(labels.max(), predicted.max()) + 1, len(labels)
    true, said = (np.bincount(each, minlength=classes) / rows for each in (labels, predicted))
    if true.max() == 1 or said.max() == 1:
        return 0.0
    spread = np.sqrt((1 - true @ true) * (1 - said @ said))
    return float(np.clip((accuracy(labels, predicted) - true @ said) / spread, -1, 1))


def classification_scores(
    labels: Indices, probabilities: Floats, positive: int | None
) -> dict[str, float]:
    """The scores of a classifier, on rows in which every class occurs.

    Without a positive class, F1 and AUC are averaged over them all.
    """
    predicted = probabilities.argmax(axis=1)
    classes = range(probabilities.shape[1]) if positive is None else [positive]
    return {
        "balanced_accuracy": balanced_accuracy(labels, predicted),
        "accuracy": accuracy(labels, predicted),
        "f1": float(np.mean([_f1(labels == each, predicted == each) for each in classes])),
        "auc": auc(labels, probabilities, classes),
        "spearman": matthews(labels, predicted),
    }


def auc(labels: Indices, probabilities: Floats, classes: Iterable[int]) -> float:
    """The mean area under the ROC curve of each of these classes against the rest."""
    return float(np.mean([_auc(labels == each, probabilities[:, each]) for each in classes]))


def _f1(true: Mask, said: Mask) -> float:
    return float(2 * (true & said).sum() / (true.sum() + said.sum()))


def _auc(true: Mask, scores: Floats) -> float:
    """Mann and Whitney's U, as a share of the pairs."""
    return float((rankdata(scores)[true].mean() - (true.sum() + 1) / 2) / (~true).sum())


def unexplained_share(values: Floats, predicted: Floats) -> float:
    """Return 1 - R²: the squared error over the variance of the values, which must vary."""
    return float(np.mean((values - predicted) ** 2) / values.var())


def regression_scores(values: Floats, predicted: Floats) -> dict[str, float]:
    return {
        "r2": 1 - unexplained_share(values, predicted),
        "mean_absolute_error": float(np.abs(values - predicted).mean()),
    }
