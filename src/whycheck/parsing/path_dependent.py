"""Path-dependent Shapley values of trees whose library has no method for them.

These are the values of Lundberg et al.'s TreeSHAP (2020): an absent attribute sends a row down
both branches, in the shares that the training rows took. As in Yu et al.'s Linear TreeShap (2022),
each leaf's part is the integral of a polynomial, so two passes over a tree give them all.
"""

import numpy as np

from whycheck._arrays import Floats, Indices, Mask, compiled
from whycheck.parsing.trees import Tree


def path_dependent_values(trees: list[Tree], numbers: Floats) -> Floats:
    """Return rows x outputs x columns. Each tree needs a `cover`, and parents before children."""
    numbers = np.ascontiguousarray(numbers)
    by_group: dict[int, Floats] = {}
    for tree in trees:
        # Gauss-Legendre quadrature is exact up to this degree, which is the columns on a path.
        degree = min(tree.depths.max(), numbers.shape[1])
        points, weights = np.polynomial.legendre.leggauss(degree // 2 + 1)
        # In one set of types, so that the kernel is compiled once.
        links = np.array([tree.left, tree.right, tree.column], dtype=np.int64)
        threshold, cover = np.array([tree.threshold, tree.cover], dtype=np.float64)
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
