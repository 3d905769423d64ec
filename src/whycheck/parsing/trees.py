"""Trees as their library holds them, over columns, and how they are folded onto attributes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Floats, Indices, Mask, distinct_rows
from whycheck._errors import NotSupported
from whycheck.models.columns import Columns
from whycheck.models.ensemble import NODE, TreeEnsemble
from whycheck.models.expressions import Expression
from whycheck.parsing.libraries import DOUBLE_ROUNDING, LinkName

_MOST_KEYS = 2**26


@dataclass(frozen=True, eq=False)
class Tree:
    """Arrays with an entry for each node. The root is the first."""

    left: Indices
    """Negative in a leaf."""
    right: Indices
    column: Indices
    threshold: Floats
    """A value goes left if it is at most this. NaN marks a split on a set of categories."""
    missing_left: Mask
    values: Floats
    """Nodes x outputs. Only those of leaves count."""
    group: int = 0
    """The class that it adds to, where each has its own trees."""
    members: Indices = field(default_factory=lambda: np.zeros((0, 2), dtype=np.int64))
    """Pairs of a node and a category that goes left there."""
    cover: Floats | None = None
    """The weight of the training rows that reached each node, for path-dependent values."""

    @property
    def depths(self) -> Indices:
        """The number of splits above each node."""
        depths, level = np.zeros(len(self.left), dtype=np.int64), np.zeros(1, dtype=np.int64)
        while len(splits := level[self.left[level] >= 0]):
            level = np.concatenate([self.left[splits], self.right[splits]])
            depths[level] = depths[splits[0]] + 1
        return depths


@dataclass(frozen=True, eq=False)
class ParsedTrees:
    """The `ParsedSum` of an estimator that is made of trees."""

    trees: list[Tree]
    numbers: Callable[[Any], Floats]
    margins: Callable[[Any], Floats]
    link: LinkName | None
    scale: float = 1
    rounding: float = DOUBLE_ROUNDING
    is_single: bool = False
    """Whether `numbers` rounds every number to single precision."""
    takes_numbers: bool = False
    """Whether the estimator predicts for an array of `numbers` as it does for their inputs."""
    missing_numbers: tuple[float, ...] = ()
    """The ends of any ranges that `numbers` turns into NaN. It keeps all others in order."""
    complete_columns: frozenset[int] = frozenset()
    """The columns of `numbers` that are known to have had no missing value in training."""
    categories: Callable[[Any], Mapping[int, Sequence[Any] | None]] = lambda inputs: {}
    """The inputs' columns that it takes as categories, by position, with any levels it records."""
    positions: Sequence[int] | None = None
    """For each column of `numbers`, its position among the inputs, if that is another."""
    counted: Mapping[int, Floats] = field(default_factory=dict)
    """The columns of which the library makes others, each with the thresholds that it is cut at."""
    counters: Callable[[Mapping[int, Expression]], dict[int, Expression]] = lambda counted: {}
    """Makes those others from them. `numbers` only leaves room for these."""
    members_signs: Callable[[Any], Floats] | None = None
    """Gives the `signs`, if these are the trees of several members with steps of their own."""

    @property
    def outputs(self) -> int:
        return (max(tree.group for tree in self.trees) + 1) * int(self.trees[0].values.shape[1])

    def signs(self, inputs: Any) -> Floats:
        """Return the signs of sparse inputs, since a library may take their zeros for missing."""
        if self.members_signs:
            return self.members_signs(inputs)
        if not hasattr(inputs, "toarray"):
            return np.zeros((len(inputs), max(self.thresholds, default=0) + 1))
        return np.asarray(np.sign(np.nan_to_num(inputs.toarray())))

    @cached_property
    def thresholds(self) -> dict[int, Floats]:
        """For each column that the trees read, its thresholds in order."""
        columns = np.concatenate([tree.column[tree.left >= 0] for tree in self.trees])
        cuts = np.concatenate([tree.threshold[tree.left >= 0] for tree in self.trees])
        found = {n: np.unique(own[~np.isnan(own)]) for n, own in _grouped(cuts, columns).items()}
        for column, more in self.counted.items():
            found[column] = np.union1d(found.get(column, []), more)
        return dict(sorted(found.items()))

    @cached_property
    def reads(self) -> dict[int, Floats | None]:
        sets = [tree.column[np.isnan(tree.threshold) & (tree.left >= 0)] for tree in self.trees]
        on_sets = np.unique(np.concatenate(sets)).astype(np.int64).tolist()
        return {**self.thresholds, **dict.fromkeys(on_sets, np.full(1, np.nan))}

    def over(self, columns: Columns) -> TreeEnsemble:
        trees = sorted(self.trees, key=lambda tree: tree.group)
        roots = np.cumsum([0, *(len(tree.left) for tree in trees)])
        whole = _joined(trees, roots)
        nodes = np.zeros(roots[-1], dtype=NODE)
        nodes["left"], nodes["right"] = whole.left, whole.right
        splits = np.flatnonzero(whole.left >= 0)
        on_column = _grouped(splits, whole.column[splits])

        keys_of: defaultdict[int, list[NDArray[np.int32]]] = defaultdict(list)
        counts, cells = np.zeros(len(columns.sizes), dtype=np.int64), 0
        for column, owner, values in columns.traced(np.array([*on_column], np.int64)):
            own = on_column[column]
            is_set = np.isnan(whole.threshold[own])
            for some, keyed in ((own[~is_set], _by_threshold), (own[is_set], _by_category)):
                if not len(some):
                    continue
                cells += len(values) * (len(some) if keyed is _by_category else 1)
                if cells > _MOST_KEYS:
                    raise NotSupported("its trees tell too many levels apart")
                keys, places, nodes["high"][some] = keyed(whole, some, values)
                nodes["attribute"][some], nodes["keys"][some] = owner, counts[owner] + places
                keys_of[owner].append(keys)
                counts[owner] += len(keys)
        nodes["low"] = ~whole.missing_left

        bins, merged = [], []
        for attribute, size in enumerate(columns.sizes.tolist()):
            keys = np.vstack([np.zeros((0, size), dtype=np.int32), *keys_of.pop(attribute, ())])
            first, kinds = distinct_rows(_as_words(keys.T))
            bins.append(kinds.astype(np.int32))
            merged.append(keys[:, first])
        starts = np.cumsum([0, *(each.size for each in merged)])
        widths = np.array([each.shape[1] for each in merged])
        nodes["keys"] = starts[nodes["attribute"]] + nodes["keys"] * widths[nodes["attribute"]]
        groups = np.searchsorted([tree.group for tree in trees], range(trees[-1].group + 2))
        keys = np.concatenate([each.ravel() for each in merged])
        return TreeEnsemble(tuple(bins), keys, nodes, whole.values, roots, groups)


def _grouped(values: NDArray[Any], columns: Indices) -> dict[int, NDArray[Any]]:
    """Sort the values by their columns, and keep their order within each."""
    order = np.argsort(columns, kind="stable")
    used, firsts = np.unique(columns[order].astype(np.int64), return_index=True)
    return dict(zip(used.tolist(), np.split(values[order], firsts)[1:], strict=True))


def _joined(trees: list[Tree], roots: Indices) -> Tree:
    """All the nodes in one set of arrays."""

    def joined(name: str) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees])

    shifts, left = np.repeat(roots[:-1], np.diff(roots)), joined("left")
    members = [tree.members + np.array([roots[n], 0]) for n, tree in enumerate(trees)]
    return Tree(
        np.where(left < 0, -1, left + shifts),
        joined("right").astype(np.int64) + shifts,
        joined("column"),
        joined("threshold"),
        joined("missing_left").astype(bool),
        np.ascontiguousarray(joined("values"), dtype=np.float64),
        members=np.concatenate(members),
    )


def _as_words(keys: NDArray[np.int32]) -> Indices:
    """Pack each row of keys into as few whole numbers as will hold it, which is quicker to hash."""
    small = keys.astype(np.min_scalar_type(keys.max(initial=0)), order="C")
    return np.pad(small, [(0, 0), (0, -keys.shape[1] % 8)]).view(np.int64)


# Each of these gives rows of keys, with a key for each level and 0 for a missing value; the row
# that each split reads; and the least key that goes right there.
_Keyed = tuple[NDArray[np.int32], Indices | int, Indices | int]


def _by_threshold(tree: Tree, splits: Indices, values: Floats) -> _Keyed:
    thresholds, ranks = np.unique(tree.threshold[splits], return_inverse=True)
    keys = np.where(np.isnan(values), 0, 1 + np.searchsorted(thresholds, values))
    return keys[None].astype(np.int32), 0, ranks + 2


def _by_category(tree: Tree, splits: Indices, values: Floats) -> _Keyed:
    categories, levels = np.unique(np.trunc(values), return_inverse=True)
    nodes, codes = tree.members[np.isin(tree.members[:, 0], splits)].T
    occurs = np.isin(codes, categories)
    keys = np.tile(np.where(np.isnan(categories), 0, 2).astype(np.int32), (len(splits), 1))
    keys[np.searchsorted(splits, nodes[occurs]), np.searchsorted(categories, codes[occurs])] = 1
    return keys[:, levels], np.arange(len(splits)), 2


def member_codes(trees: list[Tree], skipped: Collection[int]) -> dict[int, list[int]]:
    """List, by column, the codes that some split singles out, and one to stand for all others."""
    pairs = np.vstack(
        [np.column_stack([tree.column[tree.members[:, 0]], tree.members[:, 1]]) for tree in trees]
    )
    codes: defaultdict[int, set[int]] = defaultdict(set)
    for column, code in pairs[~np.isin(pairs[:, 0], list(skipped))].tolist():
        codes[column].add(code)
    return {
        column: [*members, min(set(range(len(members) + 1)) - members)]
        for column, members in codes.items()
    }


def set_bits(words: Any) -> Indices:
    """The positions of the ones in a bitset of 32-bit words."""
    octets = np.asarray(words, dtype="<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little"))


def as_members(sets: dict[Any, Any]) -> Indices:
    """`Tree.members`, from the categories that go left at each node."""
    nodes: Any = np.repeat(list(sets), list(map(len, sets.values()))) if sets else []
    return np.column_stack([nodes, np.concatenate([[], *sets.values()])]).astype(np.int64)
