"""Proofs about an ensemble of trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import NotSupported
from whycheck.games.case import Case
from whycheck.models.ensemble import TreeEnsemble
from whycheck.proofs.branch_and_bound import EXHAUSTED, FOUND, PAUSED, STEPS_PER_NODE, Stack, search
from whycheck.proofs.leaves import WORD, Leaves, Runs, Words, allowed_by, as_flags
from whycheck.proofs.oracle import CALL, NO, UNKNOWN, Answer, Oracle, Ranges, SumProver
from whycheck.proofs.tree_pairs import tree_ranges

_MOST_WORDS, _MOST_COMPARISONS = 2**26, 2**34
_ROWS_FOR_EFFECTS, _MOST_SEEDS = 8, 200


@dataclass(eq=False, kw_only=True)
class TreeProver(SumProver):
    ensemble: TreeEnsemble

    @property
    def method(self) -> str:
        return "a search of the model's trees"

    def __post_init__(self) -> None:
        nodes, rivals = self.ensemble.nodes, len(self.rule.offsets) - 1
        comparisons = self.ensemble.bin_counts[nodes["attribute"][nodes["left"] >= 0]].sum()
        runs = comparisons <= _MOST_COMPARISONS and Runs.of(
            self.ensemble, self.starts, self.order, _MOST_WORDS // rivals
        )
        if not runs:
            raise NotSupported("its trees are too large to search")
        kept = max(rivals, _MOST_WORDS // int(runs.places[-1] + 64 * runs.words[-1]))
        # Not methods, whose caches would keep the prover and its tables alive.
        leads = partial(_leads, self.ensemble, self.rule.mix)
        self.leads: Callable[[int, int], Floats] = lru_cache(rivals)(leads)
        self.leaves: Callable[[int, int], Leaves] = lru_cache(kept)(
            lambda own, rival: runs.leaves(leads(own, rival))
        )
        self._runs, self.stack = runs, Stack.of(runs)

    def for_case(self, case: Case, budget: int) -> Self:
        prover = super().for_case(case, budget)
        prover.stack = Stack.of(self._runs)
        return prover

    @cached_property
    def order(self) -> Codes:
        """The ensemble's own number for each bin."""
        return np.concatenate(self._orders).astype(np.int32)

    @cached_property
    def bins(self) -> Sequence[Codes]:
        pairs = zip(self._orders, self.ensemble.bins, strict=True)
        return [np.argsort(order).astype(np.int32)[bins] for order, bins in pairs]

    @cached_property
    def _orders(self) -> list[Indices]:
        """Categories go by their mean effect, so that a cut parts those that favour a class."""
        training, orders = self.case.training, []
        rows = training[np.linspace(0, len(training) - 1, _ROWS_FOR_EFFECTS).astype(int)]
        for position, (attribute, bins) in enumerate(
            zip(self.case.attributes, self.ensemble.bins, strict=True)
        ):
            levels = np.unique(bins, return_index=True)[1]
            effects = np.zeros(len(levels))
            if not attribute.ordered and len(levels) > 2:
                tried = np.tile(rows, (len(levels), 1))
                tried[:, position] = np.repeat(levels, len(rows))
                effects = self.ensemble.at(tried)[:, -1].reshape(len(levels), -1).sum(axis=1)
            orders.append(np.lexsort([levels, effects]))
        return orders

    def oracle(self, row: Codes, own: int) -> "TreeOracle":
        return TreeOracle(self, row, own)

    def ranges(self, own: int, rival: int, attribute: int, domains: Mask) -> Ranges:
        nodes, keys, roots = self.ensemble.nodes, self.ensemble.keys, self.ensemble.roots
        least, most, rise, can_rise, spread, cut, side, steps = tree_ranges(
            nodes, keys, roots, self.leads(own, rival), self.starts, self.order, attribute, domains
        )
        offset = self.rule.offsets[rival] - self.rule.offsets[own]
        can_rise = can_rise and rise >= -self.rule.slack
        spent = steps // STEPS_PER_NODE
        return Ranges(least + offset, most + offset, can_rise, spread, cut, side, spent)


def _leads(ensemble: TreeEnsemble, mix: Floats, own: int, rival: int) -> Floats:
    """What each node adds to the rival's lead."""
    weights = (mix[:, rival] - mix[:, own]).reshape(len(ensemble.groups) - 1, -1)
    by_node = np.repeat(weights, np.diff(ensemble.roots[ensemble.groups]), axis=0)
    return np.asarray((ensemble.values * by_node).sum(axis=1))


@dataclass(eq=False)
class TreeOracle(Oracle):
    prover: TreeProver

    @cached_property
    def _rivals(self) -> list[tuple[Leaves, Words, float]]:
        """For each other class, nearest first: its leaves, those of the row, and its head start."""
        offsets = self.prover.rule.offsets
        scores, rivals = self.prover.rule.scores(self.row[None])[0], []
        for rival in np.argsort(-scores, kind="stable").tolist():
            if rival != self.own:
                leaves = self.prover.leaves(self.own, rival)
                rivals.append(
                    (leaves, allowed_by(leaves, self.at), offsets[rival] - offsets[self.own])
                )
        return rivals

    def seeds(self, attribute: int) -> list[set[int]]:
        """To count, the attribute must lead some tree to a better leaf than its own value would.

        Reaching that leaf takes other changes too, which for a rarely used attribute are few.
        """
        needs = []
        for leaves, of_row, _ in self._rivals:
            starts, is_leaf = WORD * leaves.words.astype(int), as_flags(leaves.every)
            allows = as_flags(of_row[attribute])
            instead = is_leaf & allows & as_flags(leaves.tested[attribute])
            worst = np.minimum.reduceat(np.where(instead, leaves.values, np.inf), starts[:-1])
            better = np.flatnonzero(
                is_leaf & ~allows & (leaves.values > np.repeat(worst, np.diff(starts)))
            )
            if len(better) > _MOST_SEEDS:
                return [{attribute}]
            bits = of_row[:, better // WORD] >> (better % WORD).astype(np.uint64) & np.uint64(1)
            needs += [set(np.flatnonzero(each == 0).tolist()) for each in bits.T]
        seeds: list[set[int]] = []
        for each in sorted(needs, key=len):
            seeds += [] if any(seed <= each for seed in seeds) else [each]
        # Each member halves the sets that hold a seed. Many seeds would only repeat each other.
        return seeds if sum(0.5 ** (len(each) - 1) for each in seeds) <= 1 else [{attribute}]

    def flip(self, free: Sequence[int], is_open: Mask, most: int) -> Answer:
        stack, slack = self.prover.stack, self.prover.rule.slack
        floor, attributes, answer = self.left - most, np.array(free), NO
        for leaves, of_row, offset in self._rivals:
            end, top = PAUSED, 0
            while end == PAUSED:
                end, count, spent, top = search(
                    leaves,
                    stack,
                    self.at,
                    of_row,
                    offset,
                    slack,
                    attributes,
                    is_open,
                    self.left - floor,
                    top,
                )
                # The call itself costs about as much as a node.
                self.left -= spent + 1
                if end == FOUND:
                    return Answer(stack.found[0].copy())
                if count and most < CALL:
                    return UNKNOWN
                for witness in self.judged(stack.found[:count]) if count else ():
                    return Answer(witness.copy())
            answer = answer if end == EXHAUSTED else UNKNOWN
        return answer
