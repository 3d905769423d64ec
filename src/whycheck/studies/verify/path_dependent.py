"""Path-dependent Shapley values of scikit-learn's trees, which have no method for them.

These are the values of Lundberg et al.'s TreeSHAP (2020): an absent attribute sends a row down
both branches, in the shares that the training rows took. As in Yu et al.'s Linear TreeShap (2022),
each leaf's part is the integral of a polynomial, so two passes over a tree give them all.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices, Mask, compiled
from whycheck.models.columns import as_numbers
from whycheck.parsing.known import base_names
from whycheck.parsing.libraries.sklearn_trees import parse_histograms, parse_tree
from whycheck.parsing.trees import Tree


class CoveredTree(NamedTuple):
    tree: Tree
    """Each of its nodes comes before its children."""
    cover: Floats
    """The weight of the training rows that reached each node."""


def covered_trees(estimator: Any) -> list[CoveredTree]:
    """List an estimator's trees. There are none for native categories, which shap cannot read."""
    bases = base_names(estimator)
    if is_isolation_forest(estimator):
        return list(_isolating_trees(estimator))
    if _is_binned(estimator) and estimator.is_categorical_ is None:
        counts = (member.nodes["count"] for stage in estimator._predictors for member in stage)
        return list(map(CoveredTree, parse_histograms(estimator).trees, counts))
    if "sklearn.BaseGradientBoosting" in bases:
        members = np.ndenumerate(estimator.estimators_)
        return [_covered(member, group) for (_, group), member in members]
    if "sklearn.BaseForest" in bases or "sklearn.BaseDecisionTree" in bases:
        return list(map(_covered, getattr(estimator, "estimators_", [estimator])))
    return []


def is_isolation_forest(estimator: Any) -> bool:
    return "sklearn.IsolationForest" in base_names(estimator)


def mean_depth(forest: Any, inputs: Any) -> Any:
    """Return what shap explains of an isolation forest. Its score is a power of 2 of that."""
    usual = _depth_to_isolate(np.array(forest.max_samples_))
    return -usual * np.log2(-forest.score_samples(inputs))


def _is_binned(estimator: Any) -> bool:
    return "sklearn.BaseHistGradientBoosting" in base_names(estimator)


def _covered(member: Any, group: int = 0) -> CoveredTree:
    nodes = member.tree_
    return CoveredTree(parse_tree(nodes, nodes.value[:, 0], group), nodes.weighted_n_node_samples)


def _isolating_trees(forest: Any) -> Iterator[CoveredTree]:
    for member, columns in zip(forest.estimators_, forest.estimators_features_, strict=True):
        tree, cover = _covered(member)
        depths = _depths(tree) + _depth_to_isolate(member.tree_.n_node_samples)
        if len(columns) < forest.n_features_in_:
            tree = replace(tree, column=columns[tree.column.clip(0)])
        yield CoveredTree(replace(tree, values=depths[:, None]), cover)


def _depth_to_isolate(rows: Floats) -> Floats:
    """Return the mean depth at which a tree would isolate one of so many (Liu et al., 2008)."""
    others = np.maximum(rows - 1, 1)
    return np.where(rows > 2, 2 * (np.log(others) + np.euler_gamma - others / rows), rows - 1)


def _depths(tree: Tree) -> Indices:
    """Return the number of splits above each node."""
    depths, level = np.zeros(len(tree.left), dtype=np.int64), np.zeros(1, dtype=np.int64)
    while len(splits := level[tree.left[level] >= 0]):
        level = np.concatenate([tree.left[splits], tree.right[splits]])
        depths[level] = depths[splits[0]] + 1
    return depths


def path_dependent_values(estimator: Any, inputs: Any) -> Floats:
    """Return rows x outputs x columns, summed over the estimator's trees."""
    numbers = as_numbers(inputs, np.float64 if _is_binned(estimator) else np.float32)
    numbers = np.ascontiguousarray(numbers)
    by_group: dict[int, Floats] = {}
    for tree, cover in covered_trees(estimator):
        # Gauss-Legendre quadrature is exact up to this degree, which is the columns on a path.
        degree = min(_depths(tree).max(), numbers.shape[1])
        points, weights = np.polynomial.legendre.leggauss(degree // 2 + 1)
        # In one set of types, so that the kernel is compiled once.
        links = np.array([tree.left, tree.right, tree.column], dtype=np.int64)
        threshold, cover = np.array([tree.threshold, cover], dtype=np.float64)
        splits = threshold, tree.missing_left.astype(bool), cover
        leaves = np.array(tree.values, dtype=np.float64, order="C")
        values = _integrate(links, splits, leaves, numbers, (points + 1) / 2, weights / 2)
        by_group[tree.group] = by_group.get(tree.group, 0) + values
    return np.concatenate([*by_group.values()], axis=1)


@compiled
def _integrate(
    links: Indices,
    splits: tuple[Floats, Mask, Floats],
    leaves: Floats,
    inputs: Floats,
    points: Floats,
    weights: Floats,
) -> Floats:
    lefts, rights, column = links[0], links[1], links[2]
    threshold, missing_left, cover = splits
    nodes, outputs = leaves.shape
    parents = np.zeros(nodes, dtype=np.int64)
    # The nearest node above whose branch tests the same column, or else the root.
    earlier = np.zeros(nodes, dtype=np.int64)
    # The share of training rows that pass all the tests of that column on the way to a node.
    shares = np.ones(nodes)
    for node in range(nodes):
        if lefts[node] >= 0:
            above = node
            while above and column[parents[above]] != column[node]:
                above = parents[above]
            for child in (lefts[node], rights[node]):
                parents[child], earlier[child] = node, above
                shares[child] = shares[above] * cover[child] / cover[node]

    values = np.zeros((len(inputs), outputs, inputs.shape[1]))
    # Whether the row passes those same tests.
    passes = np.ones(nodes)
    reach, slopes, below = np.ones(nodes), np.zeros(nodes), np.zeros((nodes, outputs))
    factors = np.ones(nodes)
    for row in range(len(inputs)):
        for node in range(1, nodes):
            parent = parents[node]
            value = inputs[row, column[parent]]
            is_left = missing_left[parent] if np.isnan(value) else value <= threshold[parent]
            passes[node] = passes[earlier[node]] * (is_left == (lefts[parent] == node))
        for n in range(len(points)):
            for node in range(1, nodes):
                rise = passes[node] - shares[node]
                factors[node] = shares[node] + rise * points[n]
                slopes[node] = rise / factors[node]
                reach[node] = reach[parents[node]] * factors[node] / factors[earlier[node]]
            for node in range(nodes - 1, 0, -1):
                left, right = lefts[node], rights[node]
                # Along a path these differences add up to the slope at a column's last test.
                step = weights[n] * (slopes[node] - slopes[earlier[node]])
                for output in range(outputs):
                    if left < 0:
                        below[node, output] = reach[node] * leaves[node, output]
                    else:
                        below[node, output] = below[left, output] + below[right, output]
                    values[row, output, column[parents[node]]] += step * below[node, output]
    return values
