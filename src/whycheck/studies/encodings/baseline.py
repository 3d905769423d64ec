"""Tells a model that has learnt something from one that may only be guessing."""

import numpy as np
from scipy import stats

from whycheck._arrays import Floats
from whycheck.stats._means import CONFIDENCE, inflation


def lucky_lead(metric: str, class_rows: Floats, splits: int, overlap: float) -> float:
    """Return how far above the baseline's score a model that guesses may get, over these splits.

    `class_rows` counts each class's test rows in one split. They fix the spread of a guess, so
    unlike a t-test over splits, this works for one split and for scores that never vary.
    """
    if metric == "auc":
        # Mann and Whitney's variance, for each class against the rest.
        error = np.sqrt((1 / class_rows + 1 / (class_rows.sum() - class_rows)) / 12).mean()
    else:
        # A class's recall is a binomial share, whose variance is largest at one half.
        error = np.sqrt((0.25 / class_rows).sum()) / len(class_rows)
    shrinkage = min(1, inflation(splits, overlap) / splits)
    return float(stats.norm.ppf((1 + CONFIDENCE) / 2) * error * np.sqrt(shrinkage))
