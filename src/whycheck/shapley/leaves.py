"""The compiled loops of exact Shapley values: count the background, then look rows up.

A mix of an explained row and a background row reaches a leaf only if their patterns there share no
bit. It then does so when it takes from the explained row all that the other fails, and nothing
that this one fails. So a row's *line* at a leaf, its players' Shapley values for reaching it,
follows from its pattern and the weights of the background's patterns.
"""

from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numba.cpython.unsafe import numbers
from scipy.special import comb

from whycheck._arrays import Codes, Floats, Indices, compiled
from whycheck.models.ensemble import Keys, Nodes
from whycheck.shapley.branches import (
    MAX_PATH_ATTRIBUTES,
    MOST_SPLITS,
    Branches,
    Places,
    find_patterns,
    sign_row,
    sign_rows,
)
from whycheck.shapley.pairs import pair_place

DENSE_BITS = 16
"""A pattern of so many bits can be its own place in a table."""

_FEW_ROWS = 16
"""Up to this many, testing each row is quicker than testing each bin."""

_lowest_bit: Any = numbers.trailing_zeros
# With sums in a fixed order, a row's values do not depend on the rows that come with it.
_kernel = partial(compiled, reorders=False)
_inner = partial(_kernel, inner=True)


class Counts(NamedTuple):
    """The background's patterns at the leaves of some consecutive branches."""

    first: int
    end: int
    starts: Indices
    """Where each of those leaves' patterns start."""
    patterns: Indices
    weights: Floats
    line_starts: Indices
    """Where each leaf's lines start, with one for every pattern; or -1 if they are not kept."""
    lines: Floats
    has_all_lines: bool = False


@cache
def order_shares() -> Floats:
    """At a, b: the share of orders in which a given player follows a others and precedes b."""
    before, after = np.indices((MAX_PATH_ATTRIBUTES + 1,) * 2)
    return np.asarray(1 / ((before + after + 1) * comb(before + after, before)))


class Room(NamedTuple):
    """Where a kernel works on so many rows. Numba compiles slowly what it has to allocate."""

    words: Indices
    """Arrays of a number for each row."""
    slots: Indices
    """The hash table of `_number`, which is empty between calls."""
    dense: Floats
    """A weight for each pattern, which is 0 between leaves."""

    @classmethod
    def for_rows(cls, count: int, *, makes_lines: bool = False) -> Self:
        slots = np.zeros(1 << (2 * count).bit_length(), np.int64)
        return cls(np.empty((5, count), np.int64), slots, np.zeros(2**DENSE_BITS * makes_lines))


@_inner
def _number(words: Indices, count: int, kinds: Indices, filled: Indices, slots: Indices) -> int:
    """Move the distinct ones of so many words to the front, and count them.

    `kinds` gets each word's new place.
    """
    distinct, last = 0, np.uint64(len(slots) - 1)
    for row in range(count):
        word = words[row]
        slot = np.uint64((word ^ word >> 29) * 0x2545F4914F6CDD1D) >> np.uint64(36) & last
        while slots[slot] and words[np.uint64(slots[slot] - 1)] != word:
            slot = slot + np.uint64(1) & last
        if not slots[slot]:
            words[distinct], filled[distinct], slots[slot] = word, slot, distinct + 1
            distinct += 1
        kinds[row] = slots[slot] - 1
    for kind in range(distinct):
        slots[np.uint64(filled[kind])] = 0
    return distinct


@_inner
def _tally(totals: Floats, size: int, kinds: Indices, count: int, weights: Floats) -> None:
    """`totals[:size] = np.bincount(kinds[:count], weights[:count])`"""
    for kind in range(size):
        totals[kind] = 0
    for row in range(count):
        totals[np.uint64(kinds[row])] += weights[row]


@_kernel
def count_patterns(
    counts: Counts,
    branches: Branches,
    nodes: Nodes,
    keys: Keys,
    bins: Codes,
    bin_counts: Indices,
    weights: Floats,
    room: Room,
) -> None:
    """Fill in the patterns and weights of `counts`, from attributes x background rows of bins."""
    signatures, patterns, kinds, filled = room.words[0], room.words[1], room.words[2], room.words[3]
    merged, totals, done = np.empty(len(weights), np.float64), np.empty(len(weights), np.float64), 0
    for branch in range(counts.first, counts.end):
        sign_rows(signatures, branches, branch, nodes, keys, bins, bin_counts)
        count = _number(signatures, len(weights), kinds, filled, room.slots)
        _tally(merged, count, kinds, len(weights), weights)
        for leaf in range(branches.leaf_starts[branch], branches.leaf_starts[branch + 1]):
            masks = branches.masks[branches.player_starts[leaf] : branches.player_starts[leaf + 1]]
            find_patterns(patterns, signatures, count, branches.turns[leaf], masks)
            # Few enough patterns need no hashing, as each can be its own place.
            is_dense = 1 << len(masks) <= count
            size = (
                1 << len(masks) if is_dense else _number(patterns, count, kinds, filled, room.slots)
            )
            _tally(totals, size, patterns if is_dense else kinds, count, merged)
            end = counts.starts[done]
            for kind in range(size):
                if totals[kind]:
                    counts.patterns[end] = kind if is_dense else patterns[kind]
                    counts.weights[end], end = totals[kind], end + 1
            done += 1
            counts.starts[done] = end


@_kernel
def fill_lines(
    lines: Floats,
    failures: Indices,
    depth: int,
    patterns: Indices,
    weights: Floats,
    shares: Floats,
    dense: Floats,
) -> None:
    """Write a leaf's line for each pattern in `failures`. `dense` is room to work, all zeros."""
    # Where a row passes few players, it is quicker to look up every pattern that would do.
    has_dense = depth <= DENSE_BITS
    for other in range(len(patterns) if has_dense else 0):
        dense[patterns[other]] = weights[other]
    for kind in range(len(failures)):
        failed, line, loss = failures[kind], lines[kind * depth :], 0.0
        kept_out = _count_ones(failed)
        for bit in range(depth):
            line[bit] = 0
        looks_up = has_dense and 1 << (depth - kept_out) < len(patterns)
        passed, pattern = ~failed & ((1 << depth) - 1), 0
        for other in range(1 << (depth - kept_out) if looks_up else len(patterns)):
            pattern = (pattern - 1) & passed if looks_up else patterns[other]
            weight = dense[np.uint64(pattern)] if looks_up else weights[other]
            if weight == 0 or pattern & failed:
                continue
            needed, rest = _count_ones(pattern), pattern
            loss += weight * shares[needed, kept_out - 1]
            gain = weight * shares[needed - 1, kept_out]
            while rest:
                line[np.uint64(_lowest_bit(rest))] += gain
                rest &= rest - 1
        for bit in range(depth):
            if failed >> bit & 1:
                line[bit] = -loss
    for other in range(len(patterns) if has_dense else 0):
        dense[patterns[other]] = 0


@_inner
def _fill_pair_lines(
    lines: Floats, failures: Indices, depth: int, patterns: Indices, weights: Floats, shares: Floats
) -> None:
    """Write lines as `fill_lines` does, of each pair's Shapley interaction index.

    Two players that are both needed, or both kept out, gain together. One of each loses.
    """
    losses, both_needed, place = np.empty(depth), np.empty((depth, depth)), 0
    for failed in failures:
        kept_out, both_out = _count_ones(failed), 0.0
        losses[:], both_needed[:] = 0, 0
        for other in range(len(patterns)):
            rest, weight = patterns[other], weights[other]
            if rest & failed:
                continue
            # A share at a negative place is read only for pairs that do not exist.
            needed = _count_ones(rest)
            both_out += weight * shares[needed, kept_out - 2]
            gain = weight * shares[needed - 2, kept_out]
            loss = weight * shares[needed - 1, kept_out - 1]
            while rest:
                first = np.uint64(_lowest_bit(rest))
                later = rest = rest & (rest - 1)
                losses[first] += loss
                while later:
                    both_needed[first, np.uint64(_lowest_bit(later))] += gain
                    later &= later - 1
        for one in range(depth):
            for two in range(one + 1, depth):
                if failed >> one & 1:
                    lines[place] = both_out if failed >> two & 1 else -losses[two]
                else:
                    lines[place] = -losses[one] if failed >> two & 1 else both_needed[one, two]
                place += 1


@_inner
def _count_ones(word: int) -> int:
    count = 0
    while word:
        word, count = word & (word - 1), count + 1
    return count


@_kernel
def add_values(
    values: Floats,
    counts: Counts,
    branches: Branches,
    nodes: Nodes,
    keys: Keys,
    bins: Codes,
    bin_counts: Indices,
    leaf_values: Floats,
    shares: Floats,
    room: Room,
    with_pairs: bool | None,
) -> None:
    """Add these branches' part to rows x attributes of values, which any pairs follow.

    Rows with one signature are worked on once. With `with_pairs=None`, pairs are not compiled.
    This is one function because Numba optimises a helper twice, which costs a first call a second.
    """
    column_starts, attributes, test_starts, tests, leaf_starts = branches[:5]
    turns, player_starts, masks, columns = branches[6:]
    signatures, kinds, filled = room.words[0], room.words[1], room.words[2]
    failures, alike, slots = room.words[3], room.words[4], room.slots
    skipped, line_starts, kept = leaf_starts[counts.first], counts.line_starts, counts.lines
    rows, gains = len(values), np.empty(0, np.float64)
    found, one = np.empty(MOST_SPLITS + 1, np.int64), np.uint64(1)
    for branch in range(counts.first, counts.end):
        left, right, count = column_starts[branch], column_starts[branch + 1], rows
        if rows <= _FEW_ROWS:
            for row in range(rows):
                signature = sign_row(
                    tests, test_starts[left], test_starts[right], nodes, keys, bins, row
                )
                signatures[row], kinds[row] = signature, row
        else:
            sign_rows(signatures, branches, branch, nodes, keys, bins, bin_counts)
            count = _number(signatures, rows, kinds, filled, slots)
        width = np.int64(right) - np.int64(left)
        size = width if with_pairs is None else width * (width + 1) // 2
        if len(gains) < count * size:
            gains = np.empty(2 * count * size, np.float64)
        for cell in range(count * size):
            gains[cell] = 0

        # The leaves with kept lines come first, and take each row in turn.
        first_leaf, end_leaf = np.uint64(leaf_starts[branch]), np.uint64(leaf_starts[branch + 1])
        end_kept = end_leaf
        while end_kept > first_leaf and line_starts[end_kept - one - skipped] < 0:
            end_kept -= np.uint64(1)
        for kind in range(count if end_kept > first_leaf else 0):
            for leaf in range(first_leaf, end_kept):
                first, end = np.uint64(player_starts[leaf]), np.uint64(player_starts[leaf + one])
                missed, pattern, player = signatures[kind] ^ turns[leaf], np.uint64(0), end
                while player > first:
                    player -= one
                    pattern += pattern + np.uint64(missed & masks[player] != 0)
                found[leaf - first_leaf] = (
                    np.uint64(line_starts[leaf - skipped]) + pattern * (end - first) - first
                )
            start = np.uint64(kind * size)
            for leaf in range(first_leaf, end_kept):
                line, value = np.uint64(found[leaf - first_leaf]), leaf_values[leaf]
                for entry in range(player_starts[leaf], player_starts[leaf + one]):
                    gains[start + columns[entry]] += value * kept[line + entry]

        for leaf in range(end_kept if with_pairs is None else first_leaf, end_leaf):
            value = leaf_values[leaf]
            if value == 0:
                continue
            players = slice(player_starts[leaf], player_starts[leaf + one])
            find_patterns(failures, signatures, count, turns[leaf], masks[players])
            distinct = failures[: _number(failures, count, alike, filled, slots)]
            counted = slice(counts.starts[leaf - skipped], counts.starts[leaf - skipped + one])
            patterns, weights = counts.patterns[counted], counts.weights[counted]
            places = columns[players]
            depth = len(places)
            if leaf >= end_kept:
                lines = np.empty(len(distinct) * depth, np.float64)
                fill_lines(lines, distinct, depth, patterns, weights, shares, room.dense)
                _add_lines(gains, size, places, value, lines, depth, alike, count)
            if with_pairs is not None:
                pairs = _pair_columns(places, width)
                pair_lines = np.empty(len(distinct) * len(pairs))
                _fill_pair_lines(pair_lines, distinct, depth, patterns, weights, shares)
                _add_lines(gains, size, pairs, value, pair_lines, len(pairs), alike, count)

        for row in range(rows):
            start = np.uint64(kinds[row] * size) - left
            for column in range(np.uint64(left), np.uint64(right)):
                values[row, attributes[column]] += gains[start + column]
        if with_pairs is not None:
            pairs = _pair_columns(attributes[left:right], len(bins))
            _add_lines(
                values.ravel(), values.shape[1], pairs, 1.0, gains[width:], size, kinds, rows
            )


@_inner
def _add_lines(
    sums: Floats,
    width: int,
    columns: Places,
    factor: float,
    lines: Floats,
    size: int,
    kinds: Indices,
    count: int,
) -> None:
    """Add `factor` times each row's kind of line to these columns of its sums. Both are flat."""
    for row in range(count):
        start, line = np.uint64(row * width), np.uint64(kinds[row] * size)
        for column in range(np.uint64(len(columns))):
            sums[start + columns[column]] += factor * lines[line + column]


@_inner
def _pair_columns(players: Places, width: int) -> Places:
    """List the columns of these players' pairs, where pairs follow `width` attributes."""
    columns, count = np.empty(len(players) * (len(players) - 1) // 2, np.uint32), 0
    for one in range(len(players)):
        for other in range(one + 1, len(players)):
            columns[count] = width + pair_place(int(players[one]), int(players[other]), width)
            count += 1
    return columns
