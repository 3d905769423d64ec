"""An ensemble's leaves as bitsets: for each attribute's bins, the leaves that allow them."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled
from whycheck.models.ensemble import Keys, Nodes, TreeEnsemble, goes_left

Words = NDArray[np.uint64]
Places = NDArray[np.uint32]
"""Unsigned, which spares the compiled code a check for a negative index."""
WORD = 64


class Leaves(NamedTuple):
    """Each tree's leaves are bits, from the highest value down. So its best is its lowest bit.

    A run is some adjacent bins that go the same way at every split of one tree. Runs take memory
    in step with the splits, where a table by bin would take bins x leaves.
    """

    starts: Places
    """Where each attribute's bins start. Bins are counted through all the attributes."""
    words: Places
    """Where each tree's words start."""
    spans: Places
    """Attributes x (trees + 1): where the runs start. A tree that never tests one has none."""
    firsts: Places
    """The first bin of each run."""
    places: Places
    """Where each run's words start in `allowed`."""
    trees: Places
    """The tree of each run."""
    values: Floats
    """One for each bit."""
    every: Words
    """The bits that are leaves, and that some row can reach."""
    allowed: Words
    tested: Words
    """Attributes x words: the leaves that some bin of the attribute rules out."""


@dataclass(frozen=True, eq=False)
class Runs:
    """The part of `Leaves` that does not depend on the leaves' values."""

    ensemble: TreeEnsemble
    turns: Indices
    """Rows of (run, split, whether it goes left there), for each run at which a split turns."""
    starts: Places
    words: Places
    spans: Places
    firsts: Places
    places: Places
    trees: Places

    @classmethod
    def of(cls, ensemble: TreeEnsemble, starts: Indices, order: Codes, most: int) -> Self | None:
        """None if `Leaves` would have over `most` words. `order` is the ensemble's bin for each."""
        trees, attributes = len(ensemble.roots) - 1, len(starts) - 1
        nodes, bins, lefts = _turns(ensemble.nodes, ensemble.keys, starts, order, most // 8).T
        tree_of = np.searchsorted(ensemble.roots, nodes, side="right") - 1
        pairs = ensemble.nodes["attribute"][nodes].astype(np.int64) * trees + tree_of
        by_run = np.argsort(keys := pairs * starts[-1] + bins, kind="stable")
        is_new = np.diff(keys := keys[by_run], prepend=-1) > 0
        pairs, firsts = np.divmod(keys[is_new], starts[-1])
        widths = -(-ensemble.leaf_counts // WORD)
        places = np.append(0, np.cumsum(widths[pairs % trees]))
        if len(nodes) >= most // 8 or places[-1] + attributes * widths.sum() > most:
            return None
        spans = np.searchsorted(
            pairs, np.add.outer(np.arange(attributes) * trees, range(trees + 1))
        )
        turns = np.column_stack([is_new.cumsum() - 1, nodes[by_run], lefts[by_run]])
        indices = (starts, np.append(0, np.cumsum(widths)), spans, firsts, places, pairs % trees)
        return cls(ensemble, turns, *(each.astype(np.uint32) for each in indices))

    def leaves(self, values: Floats) -> Leaves:
        """The bitsets for these values of the nodes."""
        nodes = self.ensemble.nodes
        by_bit, every, bits, below = _ranked(nodes, self.ensemble.roots, values, self.words)
        sets = _allowed(nodes, self.words, self.spans, self.places, self.turns, every, bits, below)
        layout = (self.starts, self.words, self.spans, self.firsts, self.places, self.trees)
        return Leaves(*layout, by_bit, *sets)


def as_flags(words: Words) -> Mask:
    """A flag for each bit."""
    return np.unpackbits(words.astype("<u8").view(np.uint8), bitorder="little").astype(bool)


@compiled
def _turns(nodes: Nodes, keys: Keys, starts: Indices, order: Codes, most: int) -> Indices:
    """(split, bin, whether it goes left) for a split's first bin, and each at which that changes.

    It gives up once it has the most that are wanted.
    """
    turns, count = np.empty((4 * len(nodes), 3), dtype=np.int64), 0
    for at in range(len(nodes)):
        node, before = nodes[at], -1
        if node.left < 0 or count >= most:
            continue
        first, end = starts[node.attribute], starts[node.attribute + 1]
        while count + end - first > len(turns):
            turns = np.vstack((turns, turns))
        for each in range(first, end):
            is_left = int(goes_left(node, keys, order[np.uint32(each)]))
            if is_left != before:
                turns[count, 0], turns[count, 1], turns[count, 2] = at, each, is_left
                count, before = count + 1, is_left
    return turns[:count]


@compiled
def _toggle(words: Words, bit: int) -> None:
    words[bit // WORD] ^= np.uint64(1) << np.uint64(bit % WORD)


@compiled
def _ranked(
    nodes: Nodes, roots: Indices, values: Floats, words: Places
) -> tuple[Floats, Words, Indices, Indices]:
    """Each bit's value; the bits in use; the leaves' bits; and each node's range among those."""
    by_bit, every = np.zeros(WORD * words[-1]), np.zeros(words[-1], dtype=np.uint64)
    below, walked = np.zeros((len(nodes), 2), dtype=np.int64), np.empty(len(nodes), dtype=np.int64)
    bits, waiting, count = np.empty_like(walked), np.empty(2 * len(nodes), dtype=np.int64), 0
    for tree in range(len(roots) - 1):
        waiting[0], top, first = roots[tree], 1, count
        while top:
            top -= 1
            at = waiting[top]
            if at < 0:
                below[~at, 1] = count
            elif nodes[at].left < 0:
                below[at, 0], below[at, 1], walked[count], count = count, count + 1, at, count + 1
            else:
                below[at, 0], waiting[top] = count, ~at
                waiting[top + 1], waiting[top + 2], top = nodes[at].right, nodes[at].left, top + 3
        for rank, leaf in enumerate(np.argsort(-values[walked[first:count]], kind="mergesort")):
            bit = bits[first + leaf] = WORD * words[tree] + rank
            by_bit[bit] = values[walked[first + leaf]]
            _toggle(every, bit)
    return by_bit, every, bits, below


@compiled
def _allowed(
    nodes: Nodes,
    words: Places,
    spans: Places,
    places: Places,
    turns: Indices,
    every: Words,
    bits: Indices,
    below: Indices,
) -> tuple[Words, Words, Words]:
    """`every`, `allowed` and `tested`, less the leaves that no level can reach.

    It sweeps each attribute's runs, counting for each leaf the splits that turn away from it.
    """
    allowed, turn = np.empty(places[-1], dtype=np.uint64), 0
    tested = np.zeros((len(spans), len(every)), dtype=np.uint64)
    reachable = every.copy()
    for attribute in range(len(spans)):
        ever = np.zeros_like(every)
        barriers, now = np.zeros(len(bits), dtype=np.int32), every.copy()
        for tree in range(len(words) - 1):
            for run in range(spans[attribute, tree], spans[attribute, tree + 1]):
                while turn < len(turns) and turns[turn, 0] == run:
                    node, is_left = nodes[turns[turn, 1]], turns[turn, 2]
                    taken, other = (node.left, node.right) if is_left else (node.right, node.left)
                    for child, change in ((other, 1), (taken, -int(run > spans[attribute, tree]))):
                        for leaf in range(below[child, 0], below[child, 1]):
                            if (barriers[leaf] == 0) != (barriers[leaf] + change == 0):
                                _toggle(now, bits[leaf])
                            barriers[leaf] += change
                    turn += 1
                for word in range(words[tree], words[tree + 1]):
                    allowed[places[run] + np.uint32(word - words[tree])] = now[word]
                    tested[attribute, word] |= ~now[word]
                    ever[word] |= now[word]
        reachable &= ever | ~tested[attribute]
    return reachable, allowed, tested


@partial(compiled, inline=True)
def run_of(firsts: Places, first: int, end: int, own_bin: int) -> int:
    """The run, among these, that holds a bin."""
    low, high = np.int64(first), np.int64(end)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if firsts[np.uint64(middle)] <= own_bin else (low, middle)
    return int(low)


@compiled
def count_open(leaves: Leaves, domain: Mask, attribute: int, opened: Places) -> None:
    """Give each of the attribute's bins the number of open ones before it."""
    opened[leaves.starts[attribute]] = count = 0
    for each in range(leaves.starts[attribute], leaves.starts[attribute + 1]):
        opened[each + 1] = count = count + domain[each]


@compiled
def narrow(leaves: Leaves, live: Words, domain: Mask, attribute: int, opened: Places) -> int:
    """Drop the leaves that allow no bin that is left to the attribute. Return the steps."""
    starts, words, spans, firsts, places, trees, _, _, allowed, tested = leaves
    count_open(leaves, domain, attribute, opened)
    steps, end = 0, spans[attribute, 0]
    while end < spans[attribute, -1]:
        tree, first = trees[end], end
        end = spans[attribute, tree + np.uint32(1)]
        for word in range(words[tree], words[tree + np.uint32(1)]):
            unproven, after = live[word] & tested[attribute, word], opened[starts[attribute + 1]]
            run, steps = np.uint64(end), steps + 1
            while unproven and run > first:
                run, steps = run - np.uint64(1), steps + 2
                if opened[firsts[run]] < after:
                    unproven &= ~allowed[places[run] + np.uint32(word - words[tree])]
                after = opened[firsts[run]]
            live[word] &= ~unproven
    return steps


@compiled
def allowed_by(leaves: Leaves, row: Indices) -> Words:
    """Attributes x words: the leaves that allow each of a row's bins."""
    _, words, spans, firsts, places, _, _, every, allowed, _ = leaves
    found = ~np.zeros((len(row), len(every)), dtype=np.uint64)
    for attribute in range(len(row)):
        for tree in range(len(words) - 1):
            if spans[attribute, tree] < spans[attribute, tree + 1]:
                run = run_of(
                    firsts, spans[attribute, tree], spans[attribute, tree + 1], row[attribute]
                )
                for word in range(words[tree], words[tree + 1]):
                    found[attribute, word] = allowed[places[run] + np.uint32(word - words[tree])]
    return found
