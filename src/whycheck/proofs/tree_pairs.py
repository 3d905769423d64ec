"""Bounds on an ensemble's sum in two rows that differ in one attribute."""

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled
from whycheck.models.ensemble import Keys, Nodes, goes_left

_LEFT, _RIGHT, _BOTH = 1, 2, 3
_PREFERENCE = 16
"""For cuts in the trees where the two rows may part, since only those can prove a no."""


@compiled
def tree_ranges(
    nodes: Nodes,
    keys: Keys,
    roots: Indices,
    values: Floats,
    starts: Indices,
    order: Codes,
    attribute: int,
    domains: Mask,
) -> tuple[float, float, float, bool, float, int, Mask, int]:
    """Gives the least sum in the first row, the most in the second, and the most that it can rise.

    Then whether any one tree can rise; the spread, attribute and left bins of the best split to
    cut at; and the steps taken. The rise is bounded tree by tree, so shared leaves cancel.
    """
    largest = np.diff(roots).max()
    walked, sides = np.empty(largest, dtype=np.int64), np.empty((largest, 2), dtype=np.int64)
    low, high, rises, bottom, top = np.empty((5, largest))
    least = most = rise = spread = 0.0
    can_rise, split, steps = False, roots[0], 0
    for root in roots[:-1]:
        walked[0], count, done = root, 1, 0
        while done < count:
            at, done = walked[done], done + 1
            node, own = nodes[at], at - root
            if node.left < 0:
                continue
            for row in range(2 if node.attribute == attribute else 1):
                ways = 0
                for each in range(starts[node.attribute], starts[node.attribute + 1]):
                    steps += 1
                    if domains[row, each]:
                        ways |= _LEFT if goes_left(node, keys, order[each]) else _RIGHT
                        if ways == _BOTH:
                            break
                sides[own, row] = sides[own, 1] = ways
            for way, child in ((_LEFT, node.left), (_RIGHT, node.right)):
                if (sides[own, 0] | sides[own, 1]) & way:
                    walked[count], count = child, count + 1
        widest, cut, steps = 0.0, -1, steps + 30 * count
        for at in walked[count - 1 :: -1]:
            node, own = nodes[at], at - root
            if node.left < 0:
                low[own] = high[own] = bottom[own] = top[own] = values[at]
                rises[own] = 0
                continue
            low[own] = bottom[own] = np.inf
            high[own] = top[own] = rises[own] = -np.inf
            children = (node.left - root, node.right - root)
            for side in range(2):
                child, other = children[side], children[1 - side]
                has_first, has_second = sides[own, 0] >> side & 1, sides[own, 1] >> side & 1
                if has_first or has_second:
                    bottom[own], top[own] = (
                        min(bottom[own], bottom[child]),
                        max(top[own], top[child]),
                    )
                if has_first:
                    low[own] = min(low[own], low[child])
                if has_second:
                    high[own] = max(high[own], high[child])
                if has_first and has_second:
                    rises[own] = max(rises[own], rises[child])
                if node.attribute == attribute and has_first and sides[own, 1] >> 1 - side & 1:
                    rises[own] = max(rises[own], high[other] - low[child])
            if max(sides[own, 0], sides[own, 1]) == _BOTH and top[own] - bottom[own] >= widest:
                widest, cut = top[own] - bottom[own], at
        least, most, rise = least + low[0], most + high[0], rise + rises[0]
        can_rise, widest = can_rise or rises[0] > 0, widest * (_PREFERENCE if rises[0] > 0 else 1)
        if widest > spread:
            spread, split = widest, cut
    node = nodes[split]
    own_bins = order[starts[node.attribute] : starts[node.attribute + 1] if spread else 0]
    side_bins = np.array([goes_left(node, keys, each) for each in own_bins], dtype=np.bool_)
    return least, most, rise, can_rise, spread, node.attribute, side_bins, steps
