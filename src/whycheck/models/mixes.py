"""Sums deep trees over many mixes of two rows at once.

A mix takes a mask's attributes from one row, and the rest from another. All the mixes go down a
tree together, as a set with a bit for each mask. The set divides only at the few splits where the
two rows part.
"""

from functools import partial
from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers
from numpy.typing import NDArray

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled, packed
from whycheck.models.ensemble import Keys, Nodes, TreeEnsemble, goes_left

_LEAST_STEPS, _LEAST_STEPS_IN_ALL = 5, 2_500
"""What one tree must cost for a mix, and for all the mixes of a pair, for sharing to pay."""
_lowest_bit: Any = numbers.trailing_zeros


def pays_to_share_paths(trees: TreeEnsemble, masks: int) -> bool:
    """Tell whether `sum_mixes` is quicker than asking about each mix."""
    steps = trees.steps_per_row / (len(trees.roots) - 1)
    return steps >= _LEAST_STEPS and steps * masks >= _LEAST_STEPS_IN_ALL


def sum_mixes(trees: TreeEnsemble, rows: Codes, others: Codes, masks: Mask) -> Floats:
    """Return `trees.at(np.where(masks, row, other))` for each pair in turn, stacked."""
    # The last line holds every mask.
    holding = packed(np.vstack([masks.T, np.ones(len(masks), bool)]))
    sums = np.zeros((len(rows), trees.outputs, len(masks)))
    deepest = int(trees.leaf_counts.max())
    room = np.empty(deepest, np.int64), np.empty((deepest, holding.shape[1]), np.uint64)
    pairs = trees.binned(rows), trees.binned(others)
    _add_leaves(*trees.arrays, trees.groups, *pairs, holding, *room, sums)
    return sums.transpose(0, 2, 1).reshape(-1, trees.outputs)


# In a fixed order, two mixes that reach the same leaves get the very same sum.
@partial(compiled, reorders=False)
def _add_leaves(
    nodes: Nodes,
    keys: Keys,
    values: Floats,
    roots: Indices,
    groups: Indices,
    rows: Codes,
    others: Codes,
    holding: NDArray[np.uint64],
    waiting: Indices,
    sets: NDArray[np.uint64],
    sums: Floats,
) -> None:
    """Fill in pairs x outputs x masks. `holding` is, for each attribute, the masks that have it."""
    width, words = values.shape[1], holding.shape[1]
    for pair in range(len(rows)):
        for group in range(len(groups) - 1):
            for tree in range(groups[group], groups[group + 1]):
                waiting[0], top = roots[tree], 0
                for word in range(words):
                    sets[0, word] = holding[-1, word]
                while top >= 0:
                    now = np.uint64(top)
                    at = np.uint64(waiting[now])
                    while nodes[at].left >= 0:
                        node = nodes[at]
                        attribute, both = np.uint64(node.attribute), node.left + node.right
                        is_left = goes_left(node, keys, rows[pair, attribute])
                        at = np.uint64(node.right + is_left * (node.left - node.right))
                        if is_left != goes_left(node, keys, others[pair, attribute]):
                            # The masks that lack the attribute wait at the other child.
                            waiting[now], after = both - np.int64(at), now + np.uint64(1)
                            some = np.uint64(0)
                            for word in range(words):
                                sets[after, word] = sets[now, word] & holding[attribute, word]
                                sets[now, word] ^= sets[after, word]
                                some |= sets[after, word]
                            if some:
                                now = after
                            else:
                                at = np.uint64(waiting[now])
                    top = int(np.int64(now)) - 1
                    for output in range(width):
                        value = values[at, output]
                        if value != 0:
                            own = sums[pair, group * width + output]
                            for word in range(words):
                                bits = sets[now, word]
                                while bits:
                                    # `packed` fills each byte from its highest bit.
                                    mask = np.uint64(64 * word) + _lowest_bit(bits) ^ np.uint64(7)
                                    own[mask] += value
                                    bits &= bits - np.uint64(1)
