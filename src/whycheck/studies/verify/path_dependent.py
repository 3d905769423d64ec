"""Path-dependent Shapley values of scikit-learn's trees, which have no method for them.

These are the values of Lundberg et al.'s TreeSHAP (2020): an absent attribute sends a row down
both branches, in the shares that the training rows took. As in Yu et al.'s Linear TreeShap (2022),
each leaf's part is the integral of a polynomial, so two passes over a tree give them all.
"""

from typing import NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices, Mask, compiled


class CoveredTree(NamedTuple):
    """Arrays with an entry for each node. A node comes before its children."""

    left: Indices
    """Negative in a leaf."""
    right: Indices
    column: Indices
    threshold: Floats
    """A value goes left if it is at most this."""
    missing_left: Mask
    cover: Floats
    """The weight of the training rows that reached the node."""
    values: Floats
    """Nodes x outputs. Only those of leaves count."""

    def depths(self) -> Indices:
        """Return the number of splits above each node."""
        depths, level = np.zeros(len(self.left), dtype=np.int64), np.zeros(1, dtype=np.int64)
        while len(splits := level[self.left[level] >= 0]):
            level = np.concatenate([self.left[splits], self.right[splits]])
            depths[level] = depths[splits[0]] + 1
        return depths


def path_dependent_values(tree: CoveredTree, inputs: Floats) -> Floats:
    """Return rows x outputs x columns."""
    # Gauss-Legendre quadrature is exact up to this degree, which is the columns on a path.
    degree = min(tree.depths().max(), inputs.shape[1])
    points, weights = np.polynomial.legendre.leggauss(degree // 2 + 1)
    return _integrate(tree, np.ascontiguousarray(inputs), (points + 1) / 2, weights / 2)


@compiled
def _integrate(tree: CoveredTree, inputs: Floats, points: Floats, weights: Floats) -> Floats:
    nodes, outputs = tree.values.shape
    parents = np.zeros(nodes, dtype=np.int64)
    # The nearest node above whose branch tests the same column, or else the root.
    earlier = np.zeros(nodes, dtype=np.int64)
    # The share of training rows that pass all the tests of that column on the way to a node.
    shares = np.ones(nodes)
    for node in range(nodes):
        if tree.left[node] >= 0:
            above = node
            while above and tree.column[parents[above]] != tree.column[node]:
                above = parents[above]
            for child in (tree.left[node], tree.right[node]):
                parents[child], earlier[child] = node, above
                shares[child] = shares[above] * tree.cover[child] / tree.cover[node]

    values = np.zeros((len(inputs), outputs, inputs.shape[1]))
    # Whether the row passes those same tests.
    passes = np.ones(nodes)
    reach, slopes, below = np.ones(nodes), np.zeros(nodes), np.zeros((nodes, outputs))
    factors = np.ones(nodes)
    for row in range(len(inputs)):
        for node in range(1, nodes):
            parent = parents[node]
            value = inputs[row, tree.column[parent]]
            is_left = (
                tree.missing_left[parent] if np.isnan(value) else value <= tree.threshold[parent]
            )
            passes[node] = passes[earlier[node]] * (is_left == (tree.left[parent] == node))
        for n in range(len(points)):
            for node in range(1, nodes):
                rise = passes[node] - shares[node]
                factors[node] = shares[node] + rise * points[n]
                slopes[node] = rise / factors[node]
                reach[node] = reach[parents[node]] * factors[node] / factors[earlier[node]]
            for node in range(nodes - 1, 0, -1):
                left, right = tree.left[node], tree.right[node]
                # Along a path these differences add up to the slope at a column's last test.
                step = weights[n] * (slopes[node] - slopes[earlier[node]])
                for output in range(outputs):
                    if left < 0:
                        below[node, output] = reach[node] * tree.values[node, output]
                    else:
                        below[node, output] = below[left, output] + below[right, output]
                    values[row, output, tree.column[parents[node]]] += step * below[node, output]
    return values
