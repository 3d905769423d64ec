"""Proofs about an ensemble of trees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, distinct_rows
from whycheck._errors import NotSupported
from whycheck.games.case import Case
from whycheck.models.ensemble import TreeEnsemble
from whycheck.proofs.branch_and_bound import (
    DEEPEST,
    EXHAUSTED,
    FOUND,
    PAUSED,
    SPENT,
    STEPS_PER_NODE,
    Stack,
    search,
)
from whycheck.proofs.circuit import Circuit
from whycheck.proofs.climbing import climb
from whycheck.proofs.leaves import WORD, Leaves, Runs, Words, allowed_by, as_flags
from whycheck.proofs.oracle import CALL, NO, UNKNOWN, Answer, Oracle, Ranges, SumProver
from whycheck.proofs.rivals import largest_leads
from whycheck.proofs.ties import Ties
from whycheck.proofs.tree_pairs import tree_ranges

_MOST_WORDS, _MOST_COMPARISONS = 2**26, 2**34
_ROWS_FOR_EFFECTS, _MOST_SEEDS, _NODES_TO_SCREEN = 8, 200, 3
_BEFORE_CLIMBING, _LONGEST_STRETCH = 500, 50_000
"""The nodes that the search takes before it first lets `climb` try, and at most between tries."""


class Lead(NamedTuple):
    """One class's lead over another, laid out for the search."""

    runs: Runs
    leaves: Leaves
    offset: float
    circuit: Circuit | None = None
    """What the leaves go through, unless they are only added up."""


@dataclass(eq=False, kw_only=True)
class TreeProver(SumProver):
    ensemble: TreeEnsemble
    classes: Sequence[Mapping[int, Indices]] = ()
    """As in `JointSum`, if the search is to cut the parents of derived attributes itself."""

    @property
    def method(self) -> str:
        return "a search of the model's trees"

    def __post_init__(self) -> None:
        self.leads, self._stacks = self._make_leads(), dict[tuple[int, ...], Stack]()

    def _make_leads(self) -> Callable[[int, int], Lead]:
        """Return what gives the lead over a class of a rival, or raise `NotSupported`."""
        rivals = len(self.rule.offsets) - 1
        runs = runs_of(self.ensemble, self.starts, self.order, rivals)
        kept = max(rivals, _MOST_WORDS // int(runs.places[-1] + 64 * runs.words[-1]))
        # Not methods, whose caches would keep the prover and its tables alive.
        values, offsets = partial(_values, self.ensemble, self.rule.mix), self.rule.offsets
        self._values: Callable[[int, int], Floats] = lru_cache(rivals)(values)
        return lru_cache(kept)(
            lambda own, rival: Lead(
                runs, runs.leaves(values(own, rival)), float(offsets[rival] - offsets[own])
            )
        )

    def for_case(self, case: Case, budget: int) -> Self:
        prover = super().for_case(case, budget)
        prover._stacks = {}
        return prover

    def stack_for(self, runs: Runs) -> Stack:
        """Return room to search these in, which belongs to this prover alone."""
        shape = int(runs.words[-1]), len(runs.words), len(runs.firsts)
        if shape not in self._stacks:
            self._stacks = {shape: Stack.of(runs)}
        return self._stacks[shape]

    @cached_property
    def _kinds(self) -> Sequence[Codes]:
        """For each attribute, a number for each level. Levels that share one are treated alike."""
        kinds = list(self.ensemble.bins)
        for n, bins in enumerate(kinds):
            if marks := self._marks(n):
                kinds[n] = distinct_rows(np.column_stack([bins, *marks]))[1].astype(np.int32)
        return kinds

    def _marks(self, attribute: int) -> list[Indices]:
        """List what else tells an attribute's levels apart, beside the trees' own splits."""
        return [own[attribute] for own in self.classes if attribute in own]

    @cached_property
    def order(self) -> Codes:
        """The ensemble's own number for each bin."""
        return np.concatenate(list(map(np.take, self.ensemble.bins, self._levels_in_order)))

    @cached_property
    def bins(self) -> Sequence[Codes]:
        pairs = zip(self._levels_in_order, self._kinds, strict=True)
        return [np.argsort(kinds[levels]).astype(np.int32)[kinds] for levels, kinds in pairs]

    @cached_property
    def _levels_in_order(self) -> list[Indices]:
        """For each attribute, a level of each bin.

        Categories go by their mean effect, so that a cut parts those that favour a class.
        """
        training, orders = self.case.training, []
        rows = training[np.linspace(0, len(training) - 1, _ROWS_FOR_EFFECTS).astype(int)]
        for position, (attribute, kinds) in enumerate(
            zip(self.case.attributes, self._kinds, strict=True)
        ):
            levels = np.unique(kinds, return_index=True)[1]
            effects = np.zeros(len(levels))
            if not attribute.ordered and len(levels) > 2:
                tried = np.tile(rows, (len(levels), 1))
                tried[:, position] = np.repeat(levels, len(rows))
                effects = self.rule.parts.at(tried)[:, -1].reshape(len(levels), -1).sum(axis=1)
            orders.append(levels[np.lexsort([levels, effects])])
        return orders

    @cached_property
    def screens_rivals(self) -> bool:
        """Whether there are several rivals, each of whose scores is one output of the trees."""
        rule = self.rule
        is_plain = rule.parts is self.ensemble and rule.formula is None
        return is_plain and len(rule.mix) > 2 and np.array_equal(rule.mix, np.eye(len(rule.mix)))

    def oracle(self, row: Codes, own: int) -> "TreeOracle":
        return TreeOracle(self, row, own, searched=self)

    def ranges(self, own: int, rival: int, attribute: int, domains: Mask) -> Ranges:
        trees, (_, _, offsets, slack, _) = self.ensemble, self.rule
        values = self._values(own, rival)
        found = self._tree_ranges(trees, trees.roots, values, attribute, domains, slack)
        return found.shifted(offsets[rival] - offsets[own])

    def _tree_ranges(
        self,
        trees: TreeEnsemble,
        roots: Indices,
        values: Floats,
        attribute: int,
        domains: Mask,
        slack: float,
    ) -> Ranges:
        least, most, rise, can_rise, spread, cut, side, steps = tree_ranges(
            trees.nodes, trees.keys, roots, values, self.starts, self.order, attribute, domains
        )
        can_rise = can_rise and rise >= -slack
        return Ranges(least, most, can_rise, spread, cut, side, steps // STEPS_PER_NODE)


def runs_of(trees: TreeEnsemble, starts: Indices, order: Codes, rivals: int) -> Runs:
    """Do as `Runs.of`, or raise `NotSupported` if that would take too much time or memory."""
    comparisons = np.diff(starts)[trees.nodes["attribute"][trees.nodes["left"] >= 0]].sum()
    runs = comparisons <= _MOST_COMPARISONS and Runs.of(trees, starts, order, _MOST_WORDS // rivals)
    if not runs:
        raise NotSupported("its trees are too large to search")
    return runs


def _values(ensemble: TreeEnsemble, mix: Floats, own: int, rival: int) -> Floats:
    """Return what each node adds to the rival's lead."""
    weights = (mix[:, rival] - mix[:, own]).reshape(len(ensemble.groups) - 1, -1)
    by_node = np.repeat(weights, np.diff(ensemble.roots[ensemble.groups]), axis=0)
    return np.asarray((ensemble.values * by_node).sum(axis=1))


@dataclass(eq=False, kw_only=True)
class TreeOracle(Oracle):
    prover: SumProver = field(kw_only=False)
    searched: TreeProver
    """The prover itself; or, with `ties`, the one whose trees read the derived attributes too."""
    ties: Ties | None = None
    climbs: bool = True
    """Whether a long search also looks for a witness among the prover's rows."""
    _laid_out: dict[int, tuple[Lead, Words]] = field(default_factory=dict)

    @cached_property
    def _rivals(self) -> list[int]:
        """The other classes, nearest first."""
        classes = np.argsort(-self.prover.rule.scores(self.row[None])[0], kind="stable")
        return [int(rival) for rival in classes[self.is_rival(classes) & (classes != self.own)]]

    def _against(self, rival: int) -> tuple[Lead, Words]:
        """Return the rival's lead, and the leaves that allow the row."""
        if rival not in self._laid_out:
            lead = self.searched.leads(self.own, rival)
            if lead.circuit:
                lead = lead._replace(circuit=lead.circuit.with_room(len(self.row), DEEPEST))
            self._laid_out[rival] = lead, allowed_by(lead.leaves, self.at)
        return self._laid_out[rival]

    def _within_reach(self, free: Indices) -> list[int]:
        """List the rivals that no quick bound rules out."""
        rivals = self._rivals
        if len(rivals) < 2 or self.ties or not self.searched.screens_rivals:
            return rivals
        trees, (bins, room, least) = self.searched.ensemble, self._for_screening
        given = trees.nodes, trees.keys, trees.values, trees.roots, trees.groups
        leads, steps = largest_leads(*given, bins, free, int(self.own), room)
        self.left -= _NODES_TO_SCREEN + steps // STEPS_PER_NODE
        is_near = (leads >= least).tolist()
        return [rival for rival in rivals if is_near[rival]]

    @cached_property
    def _for_screening(self) -> tuple[Codes, Indices, Floats]:
        """The row in the trees' bins; room to walk them; and the lead that each class needs."""
        prover, (_, _, offsets, slack, _) = self.searched, self.prover.rule
        room = np.empty(prover.ensemble.leaf_counts.max(), np.int64)
        return prover.order[self.at], room, offsets[self.own] - offsets - slack

    def seeds(self, attribute: int) -> list[set[int]]:
        """To count, the attribute must lead some tree to a better leaf than its own value would.

        Reaching that leaf takes other changes too, which for a rarely used attribute are few.
        """
        needs = []
        for (_, leaves, _, circuit), of_row in map(self._against, self._rivals):
            bins = slice(*leaves.starts[attribute:][:2])
            if self.ties or (circuit and circuit.terms[:, bins].any()):
                return [{attribute}]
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
        rivals = self._within_reach(attributes := np.array(free))
        floor, answer = self.left - most, NO
        climbing, stretch = climb(self, free, is_open), _BEFORE_CLIMBING
        for (runs, leaves, offset, circuit), of_row in map(self._against, rivals):
            if self.left <= floor:
                return UNKNOWN
            stack, end, top = self.searched.stack_for(runs), PAUSED, 0
            rows = stack.found[:, : len(self.row)]
            question = leaves, stack, self.at, of_row, offset, self.prover.rule.slack, attributes
            while end == PAUSED:
                budget = min(stretch, self.left - floor)
                end, count, spent, top = search(*question, is_open, budget, top, circuit, self.ties)
                # The call itself costs about as much as a node.
                self.left -= spent + 1
                if end == FOUND:
                    return Answer(rows[0].copy())
                if count and most < CALL:
                    return UNKNOWN
                for witness in self.judged(rows[:count]) if count else ():
                    return Answer(witness.copy())
                if end == SPENT and spent >= budget and self.left > floor:
                    # The longer the search goes on in vain, the likelier it is that there is none.
                    until = max(self.left - int(np.sqrt(stretch * _BEFORE_CLIMBING)), floor)
                    while self.climbs and self.left > until:
                        if (found := next(climbing)) is not None:
                            return Answer(found)
                    end, stretch = PAUSED, min(2 * stretch, _LONGEST_STRETCH)
            answer = answer if end == EXHAUSTED else UNKNOWN
        return answer
