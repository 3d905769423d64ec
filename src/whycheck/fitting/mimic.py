"""Fits boosted trees to another model's outputs, as a sum whose Shapley values are exact."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from whycheck._arrays import Codes, Floats, looking_up
from whycheck.models.columns import Columns
from whycheck.models.ensemble import TreeEnsemble
from whycheck.parsing.libraries.sklearn_trees import parse_histograms


def fit_trees(
    rows: Codes, outputs: Floats, sizes: Sequence[int], is_numeric: Sequence[bool]
) -> TreeEnsemble:
    """Fit trees to each column of outputs, over attributes with so many levels."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    # Categories are put in the order of their mean outputs, so that one split can part many.
    centred, places, trees = outputs[:, 0] - outputs[:, 0].mean(), [], []
    for codes, size, is_ordered in zip(rows.T, sizes, is_numeric, strict=True):
        means = np.bincount(codes, centred, size) / (np.bincount(codes, None, size) + 1)
        places.append(np.arange(size, dtype=np.float64) if is_ordered else means)
    numbers = looking_up(places)
    boosting = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_leaf_nodes=63,
        min_samples_leaf=10,
        early_stopping=False,
        random_state=0,
    )
    # On one thread, the trees are the same on any number of cores, and a fork stays safe.
    with threadpool_limits(1, "openmp"):
        for group, column in enumerate(outputs.T):
            parsed = parse_histograms(boosting.fit(numbers(rows), column))
            trees += [replace(tree, group=group) for tree in parsed.trees]
    return replace(parsed, trees=trees).over(Columns(numbers, np.array(sizes)))
