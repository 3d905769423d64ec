"""Exact Shapley values of a sum over leaves or terms, in time that grows as rows + background."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, batches, distinct_rows
from whycheck._parallel import ParallelConfig
from whycheck.models.additive import Additive
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.parts import Sum, TreesAndTerms
from whycheck.shapley.branches import Branches, cut_into_branches
from whycheck.shapley.leaves import (
    Counts,
    Room,
    add_values,
    count_patterns,
    fill_lines,
    order_shares,
)

MOST_KEPT_BYTES = 2**28
"""The cap on what `LeafTables.prepare` keeps. The rest is worked out again for each call."""

_PATTERNS_PER_CHUNK, _ROWS_PER_BLOCK, _FEW_ROWS = 2**22, 2**15, 100
_DEEPEST_KEPT = 12
"""A leaf with more players has too many lines to be worth working out beforehand."""


@dataclass(frozen=True, eq=False)
class TermMeans:
    """An additive model's values are its terms, less their means over the background."""

    terms: Additive
    rows: Codes
    weights: Floats
    teams: Indices | None = None

    @cached_property
    def _means(self) -> Floats:
        by_attribute = zip(self.terms.starts, self.rows.T, strict=True)
        return np.array(
            [self.weights @ self.terms.values[start + codes] for start, codes in by_attribute]
        ).T

    def against(self, rows: Codes, weights: Floats) -> Self:
        return replace(self, rows=rows, weights=weights)

    def steps(self, rows: int) -> float:
        return 0

    def prepare(self, share: float = 1) -> None:
        """Do nothing, as the means are all there is to keep."""

    def solve(
        self, rows: Codes, output: int, width: int, parallel: ParallelConfig
    ) -> tuple[Floats, float]:
        """Do as `LeafTables.solve`. No term holds two attributes, so none interact."""
        values = self.terms.values[self.terms.starts + rows, output] - self._means[output]
        if self.teams is not None:
            values, by_attribute = np.zeros(values.shape), values
            np.add.at(values.T, self.teams, by_attribute.T)
        no_pairs = (0, 0), (0, width - rows.shape[1])
        return np.pad(values, no_pairs), float(self._means[output].sum())


@dataclass(frozen=True, eq=False)
class BothTables:
    """The values of trees plus terms are those of the trees plus those of the terms."""

    leaves: "Tables"
    terms: "Tables"

    def against(self, rows: Codes, weights: Floats) -> "BothTables":
        return BothTables(self.leaves.against(rows, weights), self.terms.against(rows, weights))

    def steps(self, rows: int) -> float:
        return self.leaves.steps(rows)

    def prepare(self, share: float = 1) -> None:
        self.leaves.prepare(share)

    def solve(
        self, rows: Codes, output: int, width: int, parallel: ParallelConfig
    ) -> tuple[Floats, float]:
        values, mean = self.leaves.solve(rows, output, width, parallel)
        more, part = self.terms.solve(rows, output, width, parallel)
        return values + more, mean + part


@dataclass(frozen=True, eq=False)
class LeafTables:
    """Holds what a background says about each leaf, for chunks of branches at a time."""

    trees: TreeEnsemble
    rows: Codes
    weights: Floats
    branches: Branches
    kept: dict[int, tuple[Counts, Floats]] = field(default_factory=dict)
    """By a chunk's first branch: its counts, and its part in the mean of each output."""

    def against(self, rows: Codes, weights: Floats) -> Self:
        """Return the tables of the same branches for another background."""
        return replace(self, rows=rows, weights=weights, kept={})

    def steps(self, rows: int) -> float:
        """Estimate what so many rows' values cost, in the steps of `steps_per_row`."""
        patterns, leaves, passes = self._costs
        # Deep leaves see far fewer patterns than they could.
        lines = np.minimum(rows, patterns) * np.minimum(len(self.rows), patterns**0.6)
        return float(passes * (rows + len(self.rows)) + lines @ leaves)

    def prepare(self, share: float = 1) -> None:
        """Count the background, and work out the leaves' lines that fit this share of the cap."""
        kept, room = {}, share * MOST_KEPT_BYTES
        for first, end in (chunk for group in self._chunks for chunk in group):
            counts, means = self._count((first, end))
            size = counts.patterns.nbytes + counts.weights.nbytes
            if size > room:
                break
            kept[first], room = (counts, means), room - size
        depths = np.concatenate([[0], *(self._depths(counts) for counts, _ in kept.values())])
        sizes = [
            8 * depth * 2**depth * (depths == depth).sum() for depth in range(_DEEPEST_KEPT + 1)
        ]
        deepest = int(np.searchsorted(np.cumsum(sizes), room, side="right")) - 1
        self.kept.update(
            {n: (self._with_lines(counts, deepest), means) for n, (counts, means) in kept.items()}
        )

    def solve(
        self, rows: Codes, output: int, width: int, parallel: ParallelConfig
    ) -> tuple[Floats, float]:
        """Return the rows' values for one output, and that output's mean over the background.

        `width` is the number of attributes, or that of attributes and pairs.
        """
        group, column = divmod(output, self.trees.values.shape[1])
        blocks = [(column, block) for block in batches(len(rows), 1, _ROWS_PER_BLOCK)]
        values, means = self._solve(rows, group, blocks, width, parallel)
        return values, means[column]

    def solve_together(
        self, rows: Codes, outputs: Indices, width: int, parallel: ParallelConfig
    ) -> tuple[Floats, Floats]:
        """Do as `solve_toward`, where the leaves hold all outputs and one count serves them all."""
        order = np.argsort(outputs, kind="stable")
        starts = np.searchsorted(outputs[order], range(self.trees.outputs + 1)).tolist()
        blocks = [
            (column, slice(start + block.start, start + block.stop))
            for column, (start, end) in enumerate(pairwise(starts))
            for block in batches(end - start, 1, _ROWS_PER_BLOCK)
        ]
        values, means = self._solve(rows[order], 0, blocks, width, parallel)
        return values[order.argsort()], means[outputs]

    def _solve(
        self,
        rows: Codes,
        group: int,
        blocks: list[tuple[int, slice]],
        width: int,
        parallel: ParallelConfig,
    ) -> tuple[Floats, Floats]:
        """Solve each block of rows for its column of the group's leaves. Also give their means."""
        bins, chunks = self.trees.binned(rows), self._chunks[group]
        # Threads and progress go to the longer loop, unless there is next to nothing to do.
        is_slow = len(rows) > _FEW_ROWS or chunks[-1][0] not in self.kept
        by_chunk = is_slow and len(chunks) >= len(blocks)

        def solve_chunk(chunk: tuple[int, int]) -> tuple[Floats, Floats]:
            (counts, means), values = self._count(chunk), np.zeros((len(rows), width))
            add = partial(self._add, values, bins, counts)
            list(map(add, blocks) if by_chunk or not is_slow else parallel.map(add, blocks))
            return values, means

        parts = parallel.map(solve_chunk, chunks) if by_chunk else map(solve_chunk, chunks)
        values, mean = next(parts)
        for more, part in parts:
            values, mean = np.add(values, more, out=values), mean + part
        return values, mean

    def _add(self, values: Floats, bins: Codes, counts: Counts, task: tuple[int, slice]) -> None:
        column, block = task
        trees, sums, with_pairs = self.trees, values[block], values.shape[1] > bins.shape[1] or None
        model = self.branches, trees.nodes, trees.keys, bins[block].T.copy(), trees.bin_counts
        room = Room.for_rows(len(sums), makes_lines=not counts.has_all_lines)
        leaf_values = self._leaf_values[column]
        add_values(sums, counts, *model, leaf_values, order_shares(), room, with_pairs)

    @cached_property
    def _costs(self) -> tuple[Any, Any, float]:
        """The patterns at each depth, the leaves at that depth, and the steps that a row takes."""
        leaves, trees = np.bincount(self.branches.depths), self.trees.leaf_counts
        # The rows in a small tree are of few kinds.
        return 2.0 ** np.arange(len(leaves)), leaves, float(np.where(trees <= 64, 0.7, 1.5) @ trees)

    @cached_property
    def _leaf_values(self) -> Floats:
        return self.trees.values[self.branches.leaves].T.copy()

    @cached_property
    def _background(self) -> tuple[Codes, Floats]:
        """Attributes x distinct rows of bins, and their weights."""
        bins = self.trees.binned(self.rows)
        first, kinds = distinct_rows(bins)
        return bins[first].T.copy(), np.bincount(kinds, self.weights).astype(np.float64)

    @cached_property
    def _most_patterns(self) -> Indices:
        """The most patterns that the branches before each one can have."""
        by_leaf = np.minimum(1 << self.branches.depths, len(self.rows))
        return np.append(0, np.cumsum(by_leaf))[self.branches.leaf_starts]

    @cached_property
    def _chunks(self) -> list[list[tuple[int, int]]]:
        """For each group of trees, its runs of branches."""
        nodes = self.branches.leaves[self.branches.leaf_starts[:-1]]
        groups = np.searchsorted(self.trees.roots[self.trees.groups], nodes, side="right") - 1
        cuts = np.flatnonzero(np.diff(self._most_patterns // _PATTERNS_PER_CHUNK)) + 1
        starts = np.searchsorted(groups, range(len(self.trees.groups))).tolist()
        return [
            list(pairwise([first, *cuts[(first < cuts) & (cuts < end)].tolist(), end]))
            for first, end in pairwise(starts)
        ]

    def _count(self, chunk: tuple[int, int]) -> tuple[Counts, Floats]:
        """Count the background's patterns in a chunk, unless they are kept."""
        first, end = chunk
        if first in self.kept:
            return self.kept[first]
        trees, (bins, weights) = self.trees, self._background
        leaves = self.branches.leaves[slice(*self.branches.leaf_starts[[first, end]])]
        most = self._most_patterns[end] - self._most_patterns[first]
        starts = np.zeros(len(leaves) + 1, np.int64)
        room = np.empty(most, np.int64), np.empty(most)
        counts = Counts(first, end, starts, *room, np.full(len(leaves), -1), np.empty(0))
        model = self.branches, trees.nodes, trees.keys, bins, trees.bin_counts
        count_patterns(counts, *model, weights, Room.for_rows(len(weights)))
        patterns, totals = (array[: starts[-1]].copy() for array in room)
        means = np.add.reduceat(totals * (patterns == 0), starts[:-1]) @ trees.values[leaves]
        return counts._replace(patterns=patterns, weights=totals), means

    def _depths(self, counts: Counts) -> Indices:
        first, end = self.branches.leaf_starts[[counts.first, counts.end]]
        return np.diff(self.branches.player_starts[first : end + 1]).astype(np.int64)

    def _with_lines(self, counts: Counts, deepest: int) -> Counts:
        """Add a line for every pattern of each leaf that has at most `deepest` players."""
        depths = self._depths(counts)
        sizes = np.where(depths <= deepest, depths << np.minimum(depths, deepest), 0)
        starts = np.where(depths <= deepest, np.cumsum(sizes) - sizes, -1)
        lines, dense = np.empty(sizes.sum()), np.zeros(2**_DEEPEST_KEPT)
        for leaf in np.flatnonzero(sizes).tolist():
            counted, depth = slice(*counts.starts[leaf : leaf + 2]), int(depths[leaf])
            background = counts.patterns[counted], counts.weights[counted]
            own, every = lines[starts[leaf] :], np.arange(2**depth)
            fill_lines(own, every, depth, *background, order_shares(), dense)
        has_all = bool(starts.min() >= 0)
        return counts._replace(line_starts=starts, lines=lines, has_all_lines=has_all)


Tables = LeafTables | TermMeans | BothTables


def solve_toward(
    tables: Tables, rows: Codes, outputs: Indices, width: int, parallel: ParallelConfig
) -> tuple[Floats, Floats]:
    """Return each row's values for its own output, and that output's mean over the background."""
    if isinstance(tables, LeafTables) and len(tables.trees.groups) == 2:
        return tables.solve_together(rows, outputs, width, parallel)
    values, means = np.empty((len(rows), width)), np.empty(len(rows))
    for output in set(outputs.tolist()):
        chosen = outputs == output
        values[chosen], means[chosen] = tables.solve(rows[chosen], output, width, parallel)
    return values, means


def summarise(parts: Sum, rows: Codes, weights: Floats, teams: Indices | None = None) -> Tables:
    """Return what gives a sum's exact values against this background.

    With `teams`, as in `cut_into_branches`, the attribute that stands for each gets its value.
    """
    if isinstance(parts, Additive):
        return TermMeans(parts, rows, weights, teams)
    if isinstance(parts, TreeEnsemble):
        return LeafTables(parts, rows, weights, cut_into_branches(parts, teams))
    assert isinstance(parts, TreesAndTerms)
    return BothTables(
        *(summarise(each, rows, weights, teams) for each in (parts.trees, parts.terms))
    )
