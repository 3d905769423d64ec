"""The global surrogate: a decision tree that imitates the model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from whycheck.explainers.case import Case
from whycheck.metrics.classification import accuracy, matthews

Measured = tuple[dict[str, float], dict[str, NDArray[Any]]]
"""Scores, and the arrays to store beside them."""


def imitate(case: Case) -> Measured:
    """Grown in full on the model's classes for the real training rows, and tried on `case.rows`."""
    encoding = case.queries.encoding
    taught = case.queries.at(case.training).argmax(axis=1)
    fitted = DecisionTreeClassifier(random_state=case.seed)
    imitation = fitted.fit(encoding.transform(case.training), taught).predict(case.inputs)
    scores = {
        "surrogate_fidelity": matthews(case.targets, imitation),
        "surrogate_error": 1 - accuracy(case.targets, imitation),
        "surrogate_depth": fitted.get_depth(),
        "surrogate_leaves": fitted.get_n_leaves(),
    }
    tree = fitted.tree_
    asks = tree.children_left >= 0
    # The tree compares in single precision.
    columns = [column.astype(np.float32) for block in encoding.blocks for column in block.T]
    sides = [
        columns[column].astype(np.float64) <= threshold
        for column, threshold in zip(tree.feature[asks], tree.threshold[asks], strict=True)
    ]
    arrays = {
        "surrogate_classes": imitation,
        "tree_left": tree.children_left,
        "tree_right": tree.children_right,
        "tree_attribute": np.where(asks, encoding.owners[tree.feature.clip(0)], -1),
        "tree_class": fitted.classes_[tree.value[:, 0].argmax(axis=1)],
        "tree_rows": tree.n_node_samples,
    }
    goes_left = np.packbits(np.concatenate([np.zeros(0, dtype=bool), *sides]))
    narrow = {name: values.astype(np.int32) for name, values in arrays.items()}
    return scores, {**narrow, "tree_goes_left": goes_left}
