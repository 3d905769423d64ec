"""Exact Shapley values of a sum over leaves or terms, in time that grows as rows + background."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb

from whycheck._arrays import Codes, Floats, Indices, compiled, distinct_rows
from whycheck._parallel import ParallelConfig
from whycheck.explainers.base import Attributions
from whycheck.explainers.pairs import pair_count, pair_place, pair_places
from whycheck.games.background import Background
from whycheck.games.case import Case
from whycheck.models.additive import Additive
from whycheck.models.ensemble import Keys, Nodes, TreeEnsemble, goes_left
from whycheck.models.model import Output, Sum

MAX_PATH_ATTRIBUTES = 62
_SIGNATURE_BITS, _DENSE_BITS = 63, 16


def from_structure(case: Case, output: Output, *, with_pairs: bool = False) -> Attributions:
    """Values against the whole background, for an output that the model gives as a sum."""
    parts, background = case.model.as_sum(output), case.whole
    assert parts is not None
    width = case.rows.shape[1]
    # With a single sum, the first class mirrors the second.
    is_mirrored = parts.outputs == 1
    outputs = np.zeros_like(case.targets) if is_mirrored else case.targets
    if isinstance(parts, Additive):
        means = [
            background.weights @ parts.values[start + codes]
            for start, codes in zip(parts.starts, background.rows.T, strict=True)
        ]
        own = parts.values[parts.starts + case.rows, outputs[:, None]]
        values = own - np.array(means).T[outputs]
        if with_pairs:
            # No term holds two attributes, so none interact.
            values = np.pad(values, ((0, 0), (0, pair_count(width))))
    else:
        values = _of_trees(parts, case.rows, outputs, background, case.parallel, with_pairs)
    if is_mirrored:
        values = np.where(case.targets[:, None], values, 0 - values)
    values, pairs = np.hsplit(values, [width])
    found = Attributions(values, errors=np.zeros_like(values), background=background, exact=True)
    return replace(found, pairs=pairs, pair_errors=np.zeros(pairs.shape)) if with_pairs else found


def steps_of_sum(parts: Sum, rows: int, others: int) -> float:
    """About what `from_structure` costs, in the steps of `TreeEnsemble.steps_per_row`."""
    if isinstance(parts, Additive):
        return 0
    tested = _attributes_on_paths(parts.nodes, parts.roots, len(parts.bins))
    if tested.max() > MAX_PATH_ATTRIBUTES:
        return np.inf
    trees = np.repeat(np.arange(len(parts.leaf_counts)), np.diff(parts.roots))[tested > 0]
    patterns = 2.0 ** tested[tested > 0]
    # Few splits leave few kinds of row. Deep leaves see far fewer patterns than they could.
    is_merged = parts.leaf_counts[trees] <= _SIGNATURE_BITS + 1
    passes = np.where(is_merged, 0.7, 1.5).sum() * (rows + others)
    own, theirs = np.minimum(rows, patterns), np.minimum(others, patterns)
    return float(passes + (own * np.minimum(theirs, patterns**0.6)).sum())


def _of_trees(
    trees: TreeEnsemble,
    rows: Codes,
    outputs: Indices,
    background: Background,
    parallel: ParallelConfig,
    with_pairs: bool,
) -> Floats:
    """Rows x attributes, followed by any pairs. Rows with the same bins are worked on once."""
    width = rows.shape[1]
    binned = trees.binned(background.rows)
    first, kinds = distinct_rows(binned)
    others = np.ascontiguousarray(binned[first].T)
    weights = np.bincount(kinds, background.weights).astype(np.float64)

    groups, outputs = np.divmod(outputs, trees.values.shape[1])
    binned = trees.binned(rows)
    first, row_kinds = distinct_rows(np.column_stack([binned, groups, outputs]))
    groups, outputs = groups[first], outputs[first]

    def steps() -> Iterator[tuple[int, Indices, Codes]]:
        for group in np.unique(groups).tolist():
            places = np.flatnonzero(groups == group)
            own = np.ascontiguousarray(binned[first[places]].T)
            yield from ((tree, places, own) for tree in range(*trees.groups[group : group + 2]))

    def of_tree(step: tuple[int, Indices, Codes]) -> tuple[Indices, Indices, Indices, Floats]:
        number, places, own = step
        tree = _Tree.of(trees, number)
        own, some = own[tree.used], np.arange(len(places))
        kinds, splits = some, _branch(tree.nodes, tree.root, _SIGNATURE_BITS)
        if len(splits):
            signatures = _signed(tree, splits, own, np.zeros_like(some), 0)
            some, kinds = distinct_rows(np.column_stack([signatures, outputs[places]]))
        own = own.take(some, axis=1)
        of_others = others if len(tree.used) == len(others) else others[tree.used]
        walk = tree, own, outputs[places[some]], of_others, weights, _shares()
        if not with_pairs:
            return places, tree.used, kinds, _through_leaves(*walk, None)
        columns = np.concatenate([tree.used, width + pair_places(tree.used, width)])
        return places, columns, kinds, _through_leaves(*walk, pair_count(len(tree.used)))

    values = np.zeros((len(first), width + pair_count(width) if with_pairs else width))
    for found in parallel.map(of_tree, list(steps())):
        _add(values, *found)
    return values[row_kinds]


class _Tree(NamedTuple):
    """One tree of an ensemble, as compiled code takes it."""

    nodes: Nodes
    keys: Keys
    values: Floats
    bin_counts: Indices
    root: int
    used: Indices
    """The attributes that it may test. Rows come to it as these x rows."""

    @classmethod
    def of(cls, trees: TreeEnsemble, number: int) -> Self:
        root, end = trees.roots[number : number + 2].tolist()
        own = trees.nodes[root:end]
        used = np.unique(own["attribute"][own["left"] >= 0]).astype(np.int64)
        if 2 * len(used) > len(trees.bins):
            # A few idle attributes cost less than a copy of the background without them.
            used = np.arange(len(trees.bins))
        return cls(trees.nodes, trees.keys, trees.values, trees.bin_counts, root, used)


@cache
def _shares() -> Floats:
    """At a, b: the share of orders in which a given player follows a others and precedes b."""
    before, after = np.indices((MAX_PATH_ATTRIBUTES + 1,) * 2)
    return np.asarray(1 / ((before + after + 1) * comb(before + after, before)))


@compiled
def _add(values: Floats, places: Indices, used: Indices, kinds: Indices, gains: Floats) -> None:
    """`values[np.ix_(places, used)] += gains[kinds]`"""
    for row in range(len(places)):
        place, kind = np.uint64(places[row]), np.uint64(kinds[row])
        for column in range(len(used)):
            values[place, np.uint64(used[column])] += gains[kind, column]


@compiled
def _attributes_on_paths(nodes: Nodes, roots: Indices, attributes: int) -> Indices:
    """For each leaf, the number of attributes that are tested on the way to it. Else 0."""
    counts, parents = np.zeros(len(nodes), dtype=np.int64), np.full(len(nodes), -1)
    for at in range(len(nodes)):
        if nodes[at].left >= 0:
            parents[nodes[at].left] = parents[nodes[at].right] = at
    seen_for = np.full(attributes, -1)
    for leaf in range(len(nodes)):
        at = parents[leaf] if nodes[leaf].left < 0 else -1
        while at >= 0:
            counts[leaf] += seen_for[nodes[at].attribute] != leaf
            seen_for[nodes[at].attribute], at = leaf, parents[at]
    return counts


@compiled
def _through_leaves(
    tree: _Tree,
    rows: Codes,
    outputs: Indices,
    others: Codes,
    weights: Floats,
    shares: Floats,
    pairs: int | None,
) -> Floats:
    """Rows x used attributes: one tree's values; followed by that many pairs, unless None.

    On the way down, each row carries a pattern: a bit for each attribute tested so far, which
    is set if the row has failed one of its tests.
    """
    # With None, Numba does not even compile the code for pairs.
    gains = np.zeros((len(outputs), len(rows) + (0 if pairs is None else pairs)))
    players = np.empty(MAX_PATH_ATTRIBUTES, dtype=np.int64)
    (own_slots, own_filled), (slots, filled) = _tally(len(outputs)), _tally(len(weights))
    own, theirs = np.zeros(len(outputs), dtype=np.int64), np.zeros(len(weights), dtype=np.int64)
    waiting = [(tree.root, 0, own, theirs, others, weights, _SIGNATURE_BITS)]
    while waiting:
        at, tested, own, theirs, others, weights, most = waiting.pop()
        node = tree.nodes[at]
        if node.left < 0:
            kinds, patterns = _numbered(own, own_slots, own_filled)
            alike, met = _numbered(theirs, slots, filled)
            totals = _totals(alike, weights, len(met))
            table = _leaf_table(patterns, met, totals, slots, tested, shares)
            _add_leaf(gains, players[:tested], tree.values[at], outputs, kinds, table)
            if pairs is not None:
                table = _leaf_pair_table(patterns, met, totals, slots, tested, shares)
                columns = _pair_columns(players[:tested], len(rows))
                _add_leaf(gains, columns, tree.values[at], outputs, kinds, table)
            continue
        splits = _branch(tree.nodes, at, min(most, _SIGNATURE_BITS - tested))
        if len(splits) > 2:
            # Background rows that have come the same way, and go the same way through this
            # branch, count as one. That pays again once the branch has shrunk to a third.
            alike, met = _numbered(_signed(tree, splits, others, theirs, tested), slots, filled)
            some = np.empty(len(met), dtype=np.int64)
            for row in range(len(alike)):
                some[alike[row]] = row
            theirs, weights = theirs[some], _totals(alike, weights, len(met))
            others, most = _some_rows(others, some), len(splits) // 3
        column, bit = np.searchsorted(tree.used, node.attribute), 0
        while bit < tested and players[bit] != column:
            bit += 1
        players[bit], tested = column, max(tested, bit + 1)
        own_left, own_right = _parted(own, node, tree.keys, rows[column], bit)
        left, right = _parted(theirs, node, tree.keys, others[column], bit)
        waiting.append((int(node.right), tested, own_right, right, others, weights, most))
        waiting.append((int(node.left), tested, own_left, left, others, weights, most))
    return gains


@compiled
def _add_leaf(
    gains: Floats,
    columns: Indices,
    values: Floats,
    outputs: Indices,
    kinds: NDArray[np.uint32],
    table: Floats,
) -> None:
    """`gains[:, columns] += values[outputs, None] * table[kinds]`"""
    for row in range(len(outputs)):
        value = values[outputs[row]]
        if value:
            for each in range(len(columns)):
                gains[row, np.uint64(columns[each])] += value * table[kinds[row], each]


@compiled
def _pair_columns(players: Indices, width: int) -> Indices:
    """The columns of these players' pairs, where pairs follow `width` attributes."""
    columns = np.empty(len(players) * (len(players) - 1) // 2, dtype=np.int64)
    for one in range(len(players)):
        for other in range(one + 1, len(players)):
            place = pair_place(players[one], players[other], width)
            columns[pair_place(one, other, len(players))] = width + place
    return columns


@compiled
def _some_rows(rows: Codes, some: Indices) -> Codes:
    """`rows.take(some, axis=1)`"""
    taken = np.empty((len(rows), len(some)), dtype=rows.dtype)
    for attribute in range(len(rows)):
        for each in range(len(some)):
            taken[attribute, each] = rows[attribute, np.uint64(some[each])]
    return taken


@compiled
def _branch(nodes: Nodes, at: int, most: int) -> Indices:
    """The splits from this node down; or none, if there are more than `most`."""
    splits, count, done = np.full(most + 3, at), int(nodes[at].left >= 0), 0
    while done < count <= most:
        for child in (nodes[splits[done]].left, nodes[splits[done]].right):
            splits[count], count = child, count + (nodes[child].left >= 0)
        done += 1
    return splits[: count if count <= most else 0]


@compiled
def _signed(tree: _Tree, splits: Indices, rows: Codes, patterns: Indices, tested: int) -> Indices:
    """The patterns, with one more bit for each split, which is set if the row goes left there."""
    signatures = patterns.copy()
    for column, attribute in enumerate(tree.used):
        by_bin = np.zeros(0, dtype=np.int64)
        for bit in range(tested, tested + len(splits)):
            node = tree.nodes[splits[bit - tested]]
            if node.attribute == attribute:
                by_bin = by_bin if len(by_bin) else np.zeros(tree.bin_counts[attribute], np.int64)
                for each in range(len(by_bin)):
                    by_bin[each] |= np.int64(goes_left(node, tree.keys, each)) << bit
        for row in range(len(patterns) if len(by_bin) else 0):
            signatures[row] |= by_bin[np.uint32(rows[column, row])]
    return signatures


@compiled
def _parted(
    patterns: Indices, node: Any, keys: Keys, bins: Codes, bit: int
) -> tuple[Indices, Indices]:
    """The patterns in the split's left branch, which are written over these, and in its right."""
    right = np.empty_like(patterns)
    for row in range(len(patterns)):
        is_left = np.int64(goes_left(node, keys, bins[row]))
        right[row] = patterns[row] | is_left << bit
        patterns[row] |= (1 - is_left) << bit
    return patterns, right


@compiled
def _tally(count: int) -> tuple[Codes, Indices]:
    """What `_numbered` needs for that many rows: a hash table, and a list of its filled slots."""
    size = 1 << _DENSE_BITS
    while size < 2 * count:
        size *= 2
    return np.full(size, -1, dtype=np.int32), np.full(count + 1, -1)


@compiled
def _numbered(
    patterns: Indices, slots: Codes, filled: Indices
) -> tuple[NDArray[np.uint32], Indices]:
    """Each row's kind, and the distinct patterns. Until the next call, `slots` holds the kinds.

    A pattern of few bits is its own slot, and a longer one is hashed.
    """
    for place in filled:
        if place < 0:
            break
        slots[place] = -1
    kinds, distinct = np.empty(len(patterns), dtype=np.uint32), np.empty_like(patterns)
    count, last = 0, len(slots) - 1
    for row in range(len(patterns)):
        pattern = patterns[row]
        place = (pattern ^ ((pattern >> _DENSE_BITS) * 0x2545F4914F6CDD1D) >> 32) & last
        kind = slots[np.uint64(place)]
        while kind >= 0 and distinct[np.uint32(kind)] != pattern:
            place = (place + 1) & last
            kind = slots[np.uint64(place)]
        if kind < 0:
            kind, slots[place], distinct[count], filled[count] = count, count, pattern, place
            count += 1
        kinds[row] = kind
    filled[count] = -1
    return kinds, distinct[:count]


@compiled
def _totals(kinds: NDArray[np.uint32], weights: Floats, count: int) -> Floats:
    """`np.bincount(kinds, weights)`"""
    totals = np.zeros(count)
    for row in range(len(kinds)):
        totals[kinds[row]] += weights[row]
    return totals


@compiled
def _leaf_table(
    own: Indices, theirs: Indices, weights: Floats, slots: Codes, tested: int, shares: Floats
) -> Floats:
    """Own patterns x bits: the Shapley values of reaching a leaf, against the background's.

    A mix of two rows can reach the leaf only if they fail no attribute in common. It then does
    so when it takes from the explained row all that the other fails, and none that this one fails.
    """
    table, met = np.zeros((len(own), tested)), np.empty(len(theirs) + 1, dtype=np.int64)
    sizes = np.array([_ones(pattern) for pattern in theirs])
    for kind, failed in enumerate(own):
        kept_out, loss = _ones(failed), 0.0
        count = _disjoint(failed, kept_out, theirs, slots, tested, met)
        for other in met[:count]:
            pattern, needed = theirs[other], sizes[other]
            loss += weights[other] * shares[needed, kept_out - 1]
            gain = weights[other] * shares[needed - 1, kept_out]
            for bit in range(tested):
                table[kind, bit] += gain * (pattern >> bit & 1)
        for bit in range(tested):
            if failed >> bit & 1:
                table[kind, bit] = -loss
    return table


@compiled
def _leaf_pair_table(
    own: Indices, theirs: Indices, weights: Floats, slots: Codes, tested: int, shares: Floats
) -> Floats:
    """Own patterns x pairs of bits: as `_leaf_table`, for the Shapley interaction index.

    Two attributes that are both needed, or both kept out, gain together. One of each loses.
    """
    table = np.zeros((len(own), tested * (tested - 1) // 2))
    met, losses = np.empty(len(theirs) + 1, dtype=np.int64), np.empty(tested)
    bits, sizes = np.empty((len(theirs), tested), dtype=np.uint8), np.zeros(len(theirs), np.int64)
    for other, pattern in enumerate(theirs):
        for bit in range(tested):
            if pattern >> bit & 1:
                bits[other, sizes[other]] = bit
                sizes[other] += 1
    both_needed = np.empty((tested, tested))
    for kind, failed in enumerate(own):
        kept_out, both_out = _ones(failed), 0.0
        losses[:], both_needed[:] = 0, 0
        # A share at a negative place is read only for pairs that do not exist.
        for other in met[: _disjoint(failed, kept_out, theirs, slots, tested, met)]:
            needed, weight = sizes[other], weights[other]
            both_out += weight * shares[needed, kept_out - 2]
            gain = weight * shares[needed - 2, kept_out]
            loss = weight * shares[needed - 1, kept_out - 1]
            for first in range(needed):
                losses[bits[other, first]] += loss
                for second in range(first + 1, needed):
                    both_needed[bits[other, first], bits[other, second]] += gain
        place = 0
        for first in range(tested):
            for second in range(first + 1, tested):
                if failed >> first & 1:
                    value = both_out if failed >> second & 1 else -losses[second]
                else:
                    value = -losses[first] if failed >> second & 1 else both_needed[first, second]
                table[kind, place], place = value, place + 1
    return table


@partial(compiled, inline=True)
def _disjoint(
    failed: int, ones: int, theirs: Indices, slots: Codes, tested: int, met: Indices
) -> int:
    """Lists in `met` those of their patterns that share no bit with `failed`, and counts them."""
    count = 0
    if tested <= _DENSE_BITS and 1 << (tested - ones) < len(theirs):
        # It is quicker to look up every pattern that would do.
        free = subset = ~failed & ((1 << tested) - 1)
        for _ in range(1 << (tested - ones)):
            met[count] = slots[np.uint64(subset)]
            count, subset = count + (met[count] >= 0), (subset - 1) & free
    else:
        for other in range(len(theirs)):
            met[count], count = other, count + (theirs[other] & failed == 0)
    return count


@compiled
def _ones(pattern: int) -> int:
    count = 0
    while pattern:
        pattern, count = pattern & (pattern - 1), count + 1
    return count
