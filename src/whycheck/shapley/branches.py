"""Cuts trees into branches that are small enough for one word to say how a row goes through.

That word is the row's *signature*. It has a bit for each of the branch's splits, set if the row
goes left there, and a bit for each attribute tested above the branch, set if the row fails a test.
A leaf's *players* are the attributes tested on the way to it; several may play as one. A row's
*pattern* at the leaf has a bit for each player, set if the row fails one of that player's tests.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Codes, Indices, compiled
from whycheck.models.ensemble import Keys, Nodes, TreeEnsemble, goes_left

MAX_PATH_ATTRIBUTES = 62
_SIGNATURE_BITS = 63
MOST_SPLITS = 31
"""A larger branch tells so many rows apart that little is gained by working on each kind once."""

_NODES_AT_ONCE = 2**16
_TEST = np.dtype([("node", "u4"), ("bit", "u1"), ("is_reversed", "u1")], align=True)
Tests = NDArray[Any]
Places = NDArray[np.uint32]
"""Unsigned, which spares compiled code a check for a negative index."""


class TooDeep(Exception):
    """A path tests more attributes than a signature has bits for."""


class Branches(NamedTuple):
    """An ensemble's branches, tree by tree. Each `_starts` array also has the last one's end."""

    column_starts: Places
    """Where each branch's columns start. A column is a player that the branch reads."""
    attributes: Places
    """For each column, the attribute that stands for its player."""
    test_starts: Places
    """Where each column's tests start."""
    tests: Tests
    leaf_starts: Places
    """Where each branch's leaves start. Those with fewer players come first."""
    leaves: Places
    """The node of each."""
    turns: Indices
    """For each leaf, the signature of a row that reaches it."""
    player_starts: Places
    masks: Indices
    """For each player, the bits of the signature that are its tests on the way to the leaf."""
    columns: Places
    """For each player, its place among the branch's columns."""

    @property
    def depths(self) -> Indices:
        """The number of each leaf's players."""
        return np.diff(self.player_starts).astype(np.int64)


class _Paths(NamedTuple):
    """What is known on arriving at some nodes."""

    nodes: Indices
    players: Codes
    """Nodes x attributes tested so far, padded with -1."""
    masks: Indices
    turns: Indices
    branches: Indices
    """The node at which each one's branch starts, or -1 above all branches."""
    bits: Indices

    def take(self, chosen: NDArray[Any]) -> "_Paths":
        return _Paths._make(field[chosen] for field in self)

    @staticmethod
    def join(parts: Iterable[tuple[Any, ...]]) -> "_Paths":
        return _Paths._make(np.concatenate(field) for field in zip(*parts, strict=True))


def cut_into_branches(trees: TreeEnsemble, teams: Indices | None = None) -> Branches:
    """Lay the trees out as branches. Raise `TooDeep` if a path has too many attributes.

    `teams` has, for each attribute, one that stands for all those with which it plays as one.
    """
    attributes = trees.nodes["attribute"]
    attributes = attributes if teams is None else teams.astype(np.int32)[attributes]
    (sizes, depth), roots = _count_splits(trees), trees.roots[:-1]
    # A few trees at a time, since the paths take many times the memory of the branches.
    batches = np.split(roots, np.flatnonzero(np.diff(roots // _NODES_AT_ONCE)) + 1)
    parts = [_cut_trees(trees, attributes, some, sizes, depth) for some in batches]
    return Branches._make(
        _join_starts(arrays)
        if name.endswith("_starts")
        else np.concatenate(arrays, dtype=arrays[0].dtype)
        for name, *arrays in zip(Branches._fields, *parts, strict=True)
    )


def _join_starts(parts: list[Places]) -> Places:
    return np.append(0, np.cumsum(np.concatenate([np.diff(each) for each in parts]))).astype("u4")


def _cut_trees(
    trees: TreeEnsemble, attributes: Codes, roots: Indices, sizes: Indices, depth: int
) -> Branches:
    left, right = trees.nodes["left"], trees.nodes["right"]
    width, count = min(depth, len(trees.bins), MAX_PATH_ATTRIBUTES) + 1, len(roots)
    zeros, blank = np.zeros(count, np.int64), np.zeros((count, width), np.int64)
    paths = _Paths(roots, blank.astype(np.int32) - 1, blank, zeros, zeros - 1, zeros + 0)
    parents, places = np.full((2, len(left)), -1)
    leaves, tests = [], []
    # All the trees go down together, a level at a time.
    while len(paths.nodes):
        tested = (paths.players >= 0).sum(axis=1)
        if tested.max() > MAX_PATH_ATTRIBUTES:
            raise TooDeep
        is_new = (paths.branches < 0) & (
            sizes[paths.nodes] <= np.minimum(MOST_SPLITS, _SIGNATURE_BITS - tested)
        )
        paths.branches[is_new], paths.bits[is_new] = paths.nodes[is_new], tested[is_new]
        paths.masks[is_new] = (paths.players[is_new] >= 0) << np.arange(width)
        paths.turns[is_new] = 0
        leaves.append(paths.take(left[paths.nodes] < 0))

        splits, players, masks, turns, branches, bits = paths.take(left[paths.nodes] >= 0)
        places[splits] = ((players == attributes[splits, None]) | (players < 0)).argmax(axis=1)
        cells, is_inside = (np.arange(len(splits)), places[splits]), branches >= 0
        players[cells] = attributes[splits]
        masks[cells] |= is_inside << bits
        tests.append(np.array([branches, splits, bits, 0 * bits])[:, is_inside])
        parents[left[splits]] = parents[right[splits]] = splits
        sides = (
            (left[splits], players, masks, turns | is_inside << bits, branches, bits + 1),
            (right[splits], players, masks, turns, branches, bits + 1 + sizes[left[splits]]),
        )
        paths = _Paths.join(sides)

    ends = _Paths.join(leaves)
    tops = below = np.unique(ends.branches)
    while len(tops := tops[parents[below] >= 0]):
        below = below[parents[below] >= 0]
        above = parents[below]
        tests.append(np.array([tops, above, places[above], left[above] == below]))
        below = above
    by_attribute = np.hstack(tests)
    by_attribute = by_attribute[:, trees.nodes["attribute"][by_attribute[1]].argsort(kind="stable")]
    return _pack(ends, by_attribute, attributes, len(trees.bins))


def _count_splits(trees: TreeEnsemble) -> tuple[Indices, int]:
    """Count the splits from each node down, and the levels of the deepest tree."""
    left, right = trees.nodes["left"], trees.nodes["right"]
    levels, nodes = [], trees.roots[:-1]
    while len(splits := nodes[left[nodes] >= 0]):
        levels.append(splits)
        nodes = np.append(left[splits], right[splits])
    sizes = np.zeros(len(left), dtype=np.int64)
    for splits in reversed(levels):
        sizes[splits] = 1 + sizes[left[splits]] + sizes[right[splits]]
    return sizes, len(levels)


def _pack(leaves: _Paths, tests: Indices, attributes: Codes, width: int) -> Branches:
    """Sort the leaves, and the tests (branch, node, bit, is reversed), by branch."""
    tops, depths = np.unique(leaves.branches), (leaves.players >= 0).sum(axis=1)
    order = np.lexsort([depths, leaves.branches])
    leaves, depths = leaves.take(order), depths[order]
    keys = tests[0] * width + attributes[tests[1]]
    columns, counts = np.unique(keys, return_counts=True)
    packed = np.zeros(len(keys), dtype=_TEST)
    in_order = tests[1:, np.argsort(keys, kind="stable")]
    packed["node"], packed["bit"], packed["is_reversed"] = in_order

    is_player, firsts = leaves.players >= 0, np.repeat(leaves.branches * width, depths)
    places = np.searchsorted(columns, [firsts + leaves.players[is_player], firsts])
    return Branches(
        column_starts=np.append(np.searchsorted(columns, tops * width), len(columns)).astype("u4"),
        attributes=(columns % width).astype("u4"),
        test_starts=np.append(0, np.cumsum(counts)).astype("u4"),
        tests=packed,
        leaf_starts=np.append(np.searchsorted(leaves.branches, tops), len(depths)).astype("u4"),
        leaves=leaves.nodes.astype("u4"),
        turns=leaves.turns,
        player_starts=np.append(0, np.cumsum(depths)).astype("u4"),
        masks=leaves.masks[is_player],
        columns=(places[0] - places[1]).astype("u4"),
    )


@partial(compiled, inner=True)
def sign_row(
    tests: Tests, first: int, end: int, nodes: Nodes, keys: Keys, bins: Codes, row: int
) -> int:
    """Return one row's signature from these tests. `bins` is attributes x rows."""
    signature = 0
    for test in range(first, end):
        node = nodes[tests[test].node]
        is_left = goes_left(node, keys, bins[np.uint32(node.attribute), row])
        signature |= (int(is_left) ^ tests[test].is_reversed) << tests[test].bit
    return signature


@partial(compiled, inner=True)
def sign_rows(
    signatures: Indices,
    branches: Branches,
    branch: int,
    nodes: Nodes,
    keys: Keys,
    bins: Codes,
    counts: Indices,
) -> None:
    """Write `sign_row` for every row, testing each bin once. `counts` is each attribute's bins."""
    tests, first = branches.tests, np.int64(branches.test_starts[branches.column_starts[branch]])
    last = np.int64(branches.test_starts[branches.column_starts[branch + 1]])
    for row in range(bins.shape[1]):
        signatures[row] = 0
    while first < last:
        attribute = np.uint32(nodes[tests[first].node].attribute)
        by_bin = np.empty(counts[attribute], np.int64)
        for position in range(len(by_bin)):
            by_bin[position] = 0
        while first < last and nodes[tests[first].node].attribute == attribute:
            node = nodes[tests[first].node]
            bit, is_reversed = tests[first].bit, tests[first].is_reversed
            for position in range(len(by_bin)):
                by_bin[position] |= (int(goes_left(node, keys, position)) ^ is_reversed) << bit
            first += 1
        for row in range(bins.shape[1]):
            signatures[row] |= by_bin[np.uint32(bins[attribute, row])]


@partial(compiled, inner=True)
def find_patterns(
    patterns: Indices, signatures: Indices, count: int, turn: int, masks: Indices
) -> None:
    """Write the pattern of each of so many signatures at the leaf with this turn and masks."""
    for row in range(count):
        patterns[row] = 0
    for player in range(len(masks)):
        mask, bit = masks[player], 1 << player
        for row in range(count):
            patterns[row] |= bit if (signatures[row] ^ turn) & mask else 0
