"""Sums symmetric trees, such as CatBoost's, in which all the splits at one depth are the same."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Codes, Floats, Indices, compiled

if TYPE_CHECKING:
    from whycheck.models.ensemble import TreeEnsemble

Octets = NDArray[np.uint8]
_DEEPEST, _BLOCK = 8, 256


class SymmetricTrees(NamedTuple):
    """The arguments of `sum_leaves`. A leaf's number has a bit for each depth, set for right."""

    readings: Indices
    """Rows of (an attribute, where its levels start in `keys`)."""
    keys: Octets
    tests: Indices
    """Trees x depths x (a reading, the least key that goes left, how many do)."""
    values: Floats
    """Trees x the outputs of a leaf x leaves."""
    groups: Indices

    @classmethod
    def of(cls, trees: "TreeEnsemble") -> "SymmetricTrees | None":
        """Return None unless each tree is symmetric, and stored depth by depth."""
        nodes, firsts, counts = trees.nodes, trees.roots[:-1], trees.leaf_counts
        depths, roots = np.log2(counts).astype(int), np.repeat(firsts, np.diff(trees.roots))
        fits_in_bytes = 0 < depths.max() <= _DEEPEST and trees.keys.max() < 255
        if (counts != 2**depths).any() or not fits_in_bytes:
            return None
        splits = np.flatnonzero(nodes["left"] >= 0)
        own, roots = splits - roots[splits], roots[splits]
        levels = np.log2(own + 1).astype(int)
        model = nodes[roots + 2**levels - 1]
        model["left"], model["right"] = roots + 2 * own + 1, roots + 2 * own + 2
        is_outside = 2 * own + 2 >= np.repeat(2 * counts - 1, counts - 1)
        if (model != nodes[splits]).any() or is_outside.any():
            return None
        # A shallower tree gets splits at which every row goes left.
        tests = np.tile([0, 0, 255], (len(firsts), depths.max(), 1))
        is_real = np.arange(depths.max()) < depths[:, None]
        real = nodes[(firsts[:, None] + 2 ** np.arange(depths.max()) - 1)[is_real]]
        read, first, kinds = np.unique(real["keys"], return_index=True, return_inverse=True)
        tests[is_real] = np.column_stack([kinds, real["low"], real["high"] - real["low"]])
        attributes = real["attribute"][first]
        keys = [
            trees.keys[start + trees.bins[n]] for start, n in zip(read, attributes, strict=True)
        ]
        readings = np.column_stack([attributes, np.cumsum([0, *map(len, keys[:-1])])])
        leaves = np.arange(counts.max()) >> (depths.max() - depths)[:, None]
        values = trees.values[(firsts + counts - 1)[:, None] + leaves].transpose(0, 2, 1).copy()
        return cls(readings, np.concatenate(keys).astype(np.uint8), tests, values, trees.groups)


# Free to reorder, the compiler gathers leaves' values with vector instructions, which is slower.
@partial(compiled, reorders=False)
def sum_leaves(
    codes: Codes, readings: Indices, keys: Octets, tests: Indices, values: Floats, groups: Indices
) -> Floats:
    """Turn attributes x rows into outputs x rows. A block of rows takes each split at once."""
    width, depth = values.shape[1], tests.shape[1]
    sums = np.zeros(((len(groups) - 1) * width, codes.shape[1]))
    read, leaves = np.zeros((len(readings), _BLOCK), np.uint8), np.zeros(_BLOCK, np.uint8)
    for first in range(0, codes.shape[1], _BLOCK):
        for reading in range(len(readings)):
            block = codes[readings[reading, 0], first : first + _BLOCK]
            own, by_level = read[reading], keys[readings[reading, 1] :]
            for row in range(len(block)):
                own[row] = by_level[np.uint32(block[row])]
        for group in range(len(groups) - 1):
            for tree in range(groups[group], groups[group + 1]):
                for row in range(_BLOCK):
                    leaves[row] = 0
                for level in range(depth):
                    own = read[tests[tree, level, 0]]
                    low, count = np.uint8(tests[tree, level, 1]), np.uint8(tests[tree, level, 2])
                    for row in range(len(own)):
                        leaves[row] += leaves[row] + (np.uint8(own[row] - low) >= count)
                for output in range(width):
                    total, by_leaf = sums[group * width + output, first:], values[tree, output]
                    for row in range(min(len(total), _BLOCK)):
                        total[row] += by_leaf[leaves[row]]
    return sums
