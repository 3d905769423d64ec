"""Rules out most of many classes in one pass over the trees, before any is searched."""

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, compiled
from whycheck.models.ensemble import Keys, Nodes, goes_left


@compiled
def largest_leads(
    nodes: Nodes,
    keys: Keys,
    values: Floats,
    roots: Indices,
    groups: Indices,
    bins: Codes,
    free: Indices,
    own: int,
    waiting: Indices,
) -> tuple[Floats, int]:
    """Bound each output's lead over the `own` one, if the free attributes may take any bin.

    Each tree takes, for each output, the best leaf that the other attributes' `bins` allow.
    `waiting` is room for a tree's nodes. It also returns the steps that this took.
    """
    width, steps = values.shape[1], 0
    leads, best, is_free = np.zeros((len(groups) - 1) * width), np.empty(width), np.zeros_like(bins)
    for attribute in free:
        is_free[attribute] = 1
    # What the trees of the own output's group give to every output of the other groups.
    shared = 0.0
    for group in range(len(groups) - 1):
        first, column = group * width, own - group * width
        has_own = 0 <= column < width
        for tree in range(groups[group], groups[group + 1]):
            waiting[0], top, lowest = roots[tree], 1, np.inf
            for output in range(width):
                best[output] = -np.inf
            while top:
                top -= 1
                at = np.uint32(waiting[top])
                while nodes[at].left >= 0:
                    node, steps = nodes[at], steps + 6
                    attribute = np.uint32(node.attribute)
                    is_left = goes_left(node, keys, bins[attribute])
                    at = np.uint32(node.right + is_left * (node.left - node.right))
                    waiting[top], top = node.left + node.right - at, top + is_free[attribute]
                base = values[at, column] if has_own else 0.0
                lowest, steps = min(lowest, base), steps + width
                for output in range(width):
                    best[output] = max(best[output], values[at, output] - base)
            shared -= lowest
            for output in range(width):
                leads[first + output] += best[output] + lowest
    for output in range(len(leads)):
        leads[output] += shared
    return leads, steps
