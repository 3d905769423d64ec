"""The one form of a tree ensemble: splits that test attributes, whatever their encoding was."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, compiled
from whycheck.models.symmetric import SymmetricTrees, sum_leaves

NODE = np.dtype(
    [(name, np.int32) for name in ("left", "right", "attribute", "keys", "low", "high")]
)
"""A row goes left if `low <= ensemble.keys[keys + its bin of the attribute] < high`.

`left` is -1 in a leaf. Keys let a number's thresholds share one table, however many there are.
"""
Nodes = NDArray[Any]
Keys = NDArray[np.int32]
Words = NDArray[np.uint32]
_WORD = 32
SLOTS = _WORD + 1
# A de Bruijn sequence: its products with the 32 powers of two all differ in their top five bits.
_DE_BRUIJN = 0x077CB531
_MOST_WORDS = 2**24
_CELLS_PER_WALK = 2**15
_REMEMBERED, _FEW_ROWS = 512, 128


class LeafSets(NamedTuple):
    """For each bin, the leaves that allow it. A row's leaves are those that all its bins allow."""

    allowed: Words
    """Bins x words, where no two trees share a word. The first row is what every row allows."""
    varying: Indices
    """The attributes that have more than one bin."""
    starts: Indices
    """Where the levels of each of those start."""
    rows: Words
    """All the attributes' levels: the row of `allowed` for each."""
    values: Floats
    """Outputs of a leaf x (words x slots)."""
    groups: Indices
    """Where each group's words start."""
    factors: NDArray[np.uint64]
    """For each varying attribute, what its bin is multiplied by in a row's hash."""


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    bins: tuple[Codes, ...]
    """For each attribute, each level's bin. The levels in a bin go the same way at every split."""
    keys: Keys
    nodes: Nodes
    values: Floats
    """Nodes x the outputs of a leaf."""
    roots: Indices
    """Where each tree's nodes start, and where the last ends."""
    groups: Indices
    """Where each group's trees start, and where the last ends. Each group has its own outputs."""

    @property
    def outputs(self) -> int:
        return (len(self.groups) - 1) * int(self.values.shape[1])

    @property
    def arrays(self) -> tuple[Nodes, Keys, Floats, Indices]:
        """The first arguments of a kernel that walks the trees."""
        return self.nodes, self.keys, self.values, self.roots

    @cached_property
    def bin_counts(self) -> Indices:
        return np.array([each.max() + 1 for each in self.bins], dtype=np.int64)

    @cached_property
    def leaf_counts(self) -> Indices:
        return np.add.reduceat(self.nodes["left"] < 0, self.roots[:-1], dtype=np.int64)

    def binned(self, rows: Codes) -> Codes:
        starts, bins = self._flat_bins
        return bins.take(starts + rows)

    def at(self, rows: Codes) -> Floats:
        """Rows x outputs: the sums of the leaves that each row reaches."""
        if len(rows) > _FEW_ROWS and self._symmetric:
            return sum_leaves(np.ascontiguousarray(rows.T), *self._symmetric).T.copy()
        if (len(rows) > _FEW_ROWS or "leaf_sets" in vars(self)) and self._has_leaf_sets:
            return _by_leaf_sets(np.ascontiguousarray(rows), *self.leaf_sets)
        return self.walk(rows)

    def walk(self, rows: Codes) -> Floats:
        """Compute `at` node by node, which for a few rows spares building and compiling more."""
        sums = np.zeros((len(rows), self.outputs))
        for batch in batches(len(rows), rows.shape[1], _CELLS_PER_WALK):
            bins = self.binned(rows[batch])
            at, walking = np.empty((2, len(bins)), np.uint32)
            _by_walking(*self.arrays, self.groups, bins, sums[batch], at, walking)
        return sums

    @property
    def used(self) -> Mask:
        """The attributes that can move an output."""
        return self.bin_counts > 1

    def times(self, matrix: Floats) -> "TreeEnsemble":
        """Return the sum whose outputs are this one's times the matrix. Each has its own trees."""
        nodes, values, roots, groups = [], [], [0], [0]
        for weights in matrix.T.reshape(matrix.shape[1], -1, self.values.shape[1]):
            # An output without weights keeps one tree, of zeros.
            ends = [self.groups[n : n + 2] for n in np.flatnonzero(weights.any(axis=1))]
            for first, end in ends or [np.arange(2)]:
                own, shift = slice(*self.roots[[first, end]]), roots[-1] - self.roots[first]
                nodes.append(moved := self.nodes[own].copy())
                for side in ("left", "right"):
                    moved[side][moved["left"] >= 0] += shift
                values.append(self.values[own] @ weights[np.searchsorted(self.groups, first)])
                roots += (self.roots[first + 1 : end + 1] + shift).tolist()
            groups.append(len(roots) - 1)
        return replace(
            self,
            nodes=np.concatenate(nodes, dtype=NODE),
            values=np.concatenate(values)[:, None],
            roots=np.array(roots),
            groups=np.array(groups),
        )

    @classmethod
    def of_nothing(cls, sizes: Indices, outputs: int) -> "TreeEnsemble":
        """Make a single leaf of zeros, over attributes with so many levels."""
        bins, ends = tuple(np.zeros(size, np.int32) for size in sizes), np.arange(2)
        leaf = np.array([(-1, -1, 0, 0, 0, 0)], NODE)
        return cls(bins, np.zeros(1, np.int32), leaf, np.zeros((1, outputs)), ends, ends)

    def ranges(self) -> Floats:
        """Return a lower bound on each output, and then an upper one."""
        leaves = np.where(self.nodes["left"][:, None] < 0, self.values, np.nan)
        by_tree = [end.reduceat(leaves, self.roots[:-1]) for end in (np.fmin, np.fmax)]
        return np.add.reduceat(by_tree, self.groups[:-1], axis=1).reshape(2, -1)

    @cached_property
    def steps_per_row(self) -> float:
        """About what `at` costs, in steps of a nanosecond or so."""
        if self._symmetric:
            leaves = (len(self.roots) - 1) * self.values.shape[1]
            return float(leaves + len(self._symmetric.readings))
        return self._costs[0 if self._has_leaf_sets else 1]

    def probes(self, rows: Codes, rng: np.random.Generator) -> Codes:
        """Rows that would show a wrong reading.

        Each given row is moved to either side of a split on its way through one tree, and to
        the last level, which is the missing one if any is. Other rows go through the bins,
        and then through all the levels.
        """
        trees = rng.integers(len(self.roots) - 1, size=len(rows))
        met = self._splits_met(rows, self.roots[trees], rng)
        changes = [np.flatnonzero(np.diff(each)) for each in self.bins]
        moved = np.repeat(rows[:, None], 3, axis=1)
        for position in np.flatnonzero(met >= 0):
            _, _, attribute, start, low, high = self.nodes[met[position]].item()
            bins, before = self.bins[attribute], changes[attribute]
            keys = self.keys[start + bins[[before, before + 1]]]
            is_left = (low <= keys) & (keys < high)
            edges = before[is_left[0] != is_left[1]]
            edge = edges[rng.integers(len(edges))] if len(edges) else -1
            moved[position, :, attribute] = max(edge, 0), edge + 1, len(bins) - 1
        levels = [
            np.append(rng.permutation(np.append(0, each + 1)), rng.permutation(len(bins)))
            for each, bins in zip(changes, self.bins, strict=True)
        ]
        spread = np.column_stack([np.resize(each, len(rows)) for each in levels])
        return np.vstack([*moved, spread]).astype(np.int32)

    def _splits_met(self, rows: Codes, at: Indices, rng: np.random.Generator) -> Indices:
        """Draw for each row one of the splits on its way down from that node, or -1."""
        bins, met, walking = self.binned(rows), np.full(len(rows), -1), np.arange(len(rows))
        for depth in count(1):
            if not len(walking := walking[self.nodes["left"][at[walking]] >= 0]):
                break
            # Reservoir sampling: the last of n splits replaces the one drawn with chance 1 / n.
            met[walking] = np.where(rng.random(len(walking)) * depth < 1, at[walking], met[walking])
            nodes = self.nodes[at[walking]]
            keys = self.keys[nodes["keys"] + bins[walking, nodes["attribute"]]]
            at[walking] = np.where(
                (nodes["low"] <= keys) & (keys < nodes["high"]), nodes["left"], nodes["right"]
            )
        return met

    @cached_property
    def _symmetric(self) -> SymmetricTrees | None:
        return SymmetricTrees.of(self)

    @cached_property
    def _flat_bins(self) -> tuple[Indices, Codes]:
        return np.cumsum([0, *map(len, self.bins[:-1])]), np.concatenate(self.bins)

    @cached_property
    def _word_starts(self) -> Indices:
        return np.append(0, np.cumsum(-(-self.leaf_counts // _WORD)))

    @cached_property
    def _costs(self) -> tuple[float, float]:
        """Of a row by leaf sets, and by walking each tree."""
        per_word = 0.04 * (self.bin_counts > 1).sum() + 0.8 * self.values.shape[1]
        return float(per_word * self._word_starts[-1]), float(6 * np.log2(self.leaf_counts).sum())

    @cached_property
    def _has_leaf_sets(self) -> bool:
        return self._costs[0] <= self._costs[1] and self.affords_leaf_sets

    @cached_property
    def affords_leaf_sets(self) -> bool:
        """Whether they fit in memory, and beat walking the trees where one attribute changes."""
        words, bins = self._word_starts[-1], self.bin_counts[self.bin_counts > 1].sum()
        is_quick = 0.8 * self.values.shape[1] * words <= self._costs[1]
        return bool(is_quick and bins * words <= _MOST_WORDS)

    @cached_property
    def leaf_sets(self) -> LeafSets:
        counts = np.where(self.bin_counts > 1, self.bin_counts, 0)
        starts = np.where(counts, 1 + np.cumsum(counts) - counts, 0)
        words = self._word_starts[-1]
        allowed = np.full((words, (starts + self.bin_counts).max()), 2**_WORD - 1, dtype=np.uint32)
        allowed[:, 0], values = 0, np.zeros((self.values.shape[1], words * SLOTS))
        _fill_leaf_sets(*self.arrays, self._word_starts, starts, self.bin_counts, allowed, values)
        allowed = np.ascontiguousarray((allowed & allowed[:, :1]).T)
        varying, groups = np.flatnonzero(counts), self._word_starts[self.groups]
        rows = np.concatenate([start + each for start, each in zip(starts, self.bins, strict=True)])
        level_starts = self._flat_bins[0][varying]
        factors = np.random.default_rng(0).integers(2**64, size=len(varying), dtype=np.uint64)
        by_level = rows.astype(np.uint32)
        return LeafSets(allowed, varying, level_starts, by_level, values, groups, factors)


@partial(compiled, inner=True)
def goes_left(node: Any, keys: Keys, own_bin: int) -> bool:
    # Unsigned, which spares the check for a negative index, and makes two comparisons one.
    key = keys[np.uint32(node.keys + own_bin)]
    return bool(np.uint32(key - node.low) < np.uint32(node.high - node.low))


@compiled
def _by_walking(
    nodes: Nodes,
    keys: Keys,
    values: Floats,
    roots: Indices,
    groups: Indices,
    bins: Codes,
    sums: Floats,
    at: Words,
    walking: Words,
) -> None:
    """Add each row's leaves to `sums`. `at` and `walking` are room for a number a row."""
    width = values.shape[1]
    for group in range(len(groups) - 1):
        for tree in range(groups[group], groups[group + 1]):
            count = len(bins) if nodes[roots[tree]].left >= 0 else 0
            for row in range(len(bins)):
                at[row], walking[row] = roots[tree], row
            # All rows take a step in turn, so that the processor need not wait for any one's node.
            while count:
                left = 0
                for each in range(count):
                    row = walking[each]
                    node = nodes[at[row]]
                    is_left = goes_left(node, keys, bins[row, np.uint32(node.attribute)])
                    at[row] = node.right + is_left * (node.left - node.right)
                    walking[np.uint32(left)], left = row, left + (nodes[at[row]].left >= 0)
                count = left
            for each in range(len(bins)):
                for output in range(width):
                    sums[each, group * width + output] += values[at[each], output]


@partial(compiled, inline=True)
def slot_of(word: int) -> np.uint32:
    """A different number below `SLOTS` for zero, and for each word with one bit set."""
    top = np.uint32(np.uint32(word) * np.uint32(_DE_BRUIJN)) >> np.uint32(27)
    return np.uint32(top + min(np.uint32(word), np.uint32(1)))


@compiled
def _fill_leaf_sets(
    nodes: Nodes,
    keys: Keys,
    values: Floats,
    roots: Indices,
    word_starts: Indices,
    starts: Indices,
    counts: Indices,
    allowed: Words,
    by_slot: Floats,
) -> None:
    """Fill in words x bins of `allowed`, and the leaves' values by their slots."""
    parents, waiting = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    for tree in range(len(roots) - 1):
        parents[roots[tree]] = -1
        waiting[0], top, leaf = roots[tree], 1, word_starts[tree] * _WORD
        while top:
            top -= 1
            at = waiting[top]
            if nodes[at].left >= 0:
                for child in (nodes[at].left, nodes[at].right):
                    parents[child], waiting[top], top = at, child, top + 1
                continue
            word, bit, leaf = leaf // _WORD, 1 << leaf % _WORD, leaf + 1
            allowed[word, 0] |= bit
            for output in range(values.shape[1]):
                by_slot[output, word * SLOTS + slot_of(bit)] = values[at, output]
            while parents[at] >= 0:
                node = nodes[parents[at]]
                for each in range(counts[node.attribute]):
                    if goes_left(node, keys, each) != (node.left == at):
                        allowed[word, starts[node.attribute] + each] &= ~bit
                at = parents[at]


# Free to reorder, the compiler gathers leaves' values with vector instructions, which is slower.
@partial(compiled, reorders=False)
def _by_leaf_sets(
    rows: Codes,
    allowed: Words,
    varying: Indices,
    starts: Indices,
    by_level: Words,
    values: Floats,
    groups: Indices,
    factors: NDArray[np.uint64],
) -> Floats:
    width, words = len(values), allowed.shape[1]
    sums, slots = np.empty((len(rows), (len(groups) - 1) * width)), np.empty(words, dtype=np.uint32)
    # One pass over the words serves eight attributes. Explainers' rows mostly differ from the last
    # in one, so what each eight allow is kept. Those left over join the pass that finds the slots.
    eights = max(1, len(varying) // 8)
    kept, places = np.empty((eights, words), dtype=np.uint32), np.zeros(8 * eights + 8, np.uint32)
    # Copied cell by cell, since Numba takes seconds to compile the assignment of an array.
    before = np.zeros(len(places), np.uint32)
    by_all = kept[0] if eights == 1 else np.empty(words, np.uint32)
    for word in range(words):
        for eight in range(eights):
            kept[eight, word] = by_all[word] = allowed[0, word]
    # Mixes of two rows repeat where their levels share a bin, so recent rows are remembered.
    hashes, seen_in = np.empty(_REMEMBERED, np.uint64), np.empty(_REMEMBERED, np.int64)
    for slot in range(_REMEMBERED):
        seen_in[slot] = -1
    for row in range(len(rows)):
        hashed = np.uint64(0)
        for each in range(len(varying)):
            places[each] = by_level[np.uint64(starts[each] + rows[row, np.uint64(varying[each])])]
            hashed += places[each] * factors[each]
        entry = (hashed >> np.uint64(32)) % np.uint64(_REMEMBERED)
        earlier = seen_in[entry]
        is_repeat = earlier >= 0 and hashes[entry] == hashed
        for each in range(len(varying) if is_repeat else 0):
            level = np.uint64(starts[each] + rows[earlier, np.uint64(varying[each])])
            is_repeat &= by_level[level] == places[each]
        if is_repeat:
            for output in range(sums.shape[1]):
                sums[row, output] = sums[earlier, output]
            continue
        hashes[entry], seen_in[entry] = hashed, row
        for eight in range(eights):
            changed = 0
            for each in range(8):
                at = np.uint64(8 * eight + each)
                changed, before[at] = changed | places[at] ^ before[at], places[at]
            if changed:
                p0, p1, p2, p3, p4, p5, p6, p7 = _eight(places, eight)
                for word in range(words):
                    found = allowed[p0, word] & allowed[p1, word] & allowed[p2, word]
                    found &= allowed[p3, word] & allowed[p4, word] & allowed[p5, word]
                    kept[eight, word] = found & allowed[p6, word] & allowed[p7, word]
        for eight in range(1, eights):
            for word in range(words):
                by_all[word] = (kept[0, word] if eight == 1 else by_all[word]) & kept[eight, word]
        p0, p1, p2, p3, p4, p5, p6, _ = _eight(places, eights)
        for word in range(words):
            found = by_all[word] & allowed[p0, word] & allowed[p1, word] & allowed[p2, word]
            found &= allowed[p3, word] & allowed[p4, word] & allowed[p5, word] & allowed[p6, word]
            slots[word] = np.uint32(word * SLOTS) + slot_of(found)
        add_leaves(sums, row, slots, values, groups)
    return sums


@partial(compiled, inline=True)
def add_leaves(sums: Floats, row: int, slots: Words, values: Floats, groups: Indices) -> None:
    """Fill in a row of sums, from the slot that each word has."""
    width = len(values)
    for group in range(len(groups) - 1):
        for output in range(width):
            # Four sums need not wait for each other.
            a = b = c = d = 0.0
            first, end = groups[group], groups[group + 1]
            for step in range((end - first) // 4):
                a += values[output, slots[np.uint64(first + 4 * step)]]
                b += values[output, slots[np.uint64(first + 4 * step + 1)]]
                c += values[output, slots[np.uint64(first + 4 * step + 2)]]
                d += values[output, slots[np.uint64(first + 4 * step + 3)]]
            for word in range(end - (end - first) % 4, end):
                a += values[output, slots[word]]
            sums[row, group * width + output] = a + b + c + d


@partial(compiled, inline=True)
def _eight(places: Words, number: int) -> tuple[int, ...]:
    """`places[8 * number :][:8]` as scalars, which a loop can hold in registers."""
    at = 8 * number
    low = places[at], places[at + 1], places[at + 2], places[at + 3]
    return (*low, places[at + 4], places[at + 5], places[at + 6], places[at + 7])
