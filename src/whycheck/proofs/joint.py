"""Proofs about a sum with joint columns, by a prover that takes those for attributes of their own.

That prover lets a derived attribute take any outcome that its parents allow, whatever they take
themselves. So its no is a proof. A witness counts only as a real row; otherwise a parent's levels
are cut in two, which leaves fewer outcomes in each half. Under trees, the compiled search makes
those cuts itself for the derived attributes that have tables.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, Mask, distinct_rows
from whycheck._errors import NotSupported
from whycheck.games.case import Case
from whycheck.models.decision import DecisionRule
from whycheck.models.ensemble import TreeEnsemble
from whycheck.models.expressions import Memo
from whycheck.models.joint import JointSum, combinations
from whycheck.proofs.branch_and_bound import DEEPEST, STEPS_PER_NODE
from whycheck.proofs.climbing import climb
from whycheck.proofs.oracle import CALL, NO, QUERY, UNKNOWN, Answer, Oracle, Ranges, SumProver
from whycheck.proofs.ties import Ties, mark_outcomes
from whycheck.proofs.trees import TreeOracle, TreeProver
from whycheck.tables.table import Attribute

_TRIED, _SAMPLE, _LISTED, _ROWS_FOR_INNER = 8, 500, 2**10, 64
_NODES_PER_BOX, _NODES_TO_COMPUTE, _BEFORE_CLIMBING = 30, 20, 8
_FIRST_STRETCH = 4 * CALL
_MANY_LOOSE, _NODES_IF_LOOSE = 8, 50
"""With more derived attributes left open, a witness is seldom real, and is worth only so much."""


@dataclass(eq=False)
class _Box:
    """The rows in which each attribute takes one of a run of some bins."""

    bins: Indices
    ends: Indices
    """Attributes x 2: where its run starts and stops."""
    outcomes: Mask
    """The derived attributes' levels that those rows may have, once it is not stale."""
    is_stale: Mask
    """The attributes whose runs have changed since `outcomes` was worked out."""
    listed: dict[int, Indices] = field(default_factory=dict)
    """Some computed attributes' codes, with an axis for each parent's run."""

    def draw(self, starts: Indices, stops: Indices, count: int) -> Indices:
        """Return random rows of bins from these parts of the runs."""
        return self.bins[np.random.default_rng(0).integers(starts, stops, (count, len(starts)))]

    def halves(self, cut: int, parents: Mask) -> list["_Box"]:
        is_cut, middle = np.arange(len(self.ends)) == cut, self.ends[cut].sum() // 2
        halves = [_Box(self.bins, self.ends.copy(), self.outcomes.copy(), is_cut) for _ in range(2)]
        halves[0].ends[cut, 1] = halves[1].ends[cut, 0] = middle
        for place, codes in self.listed.items():
            pieces = [codes] * 2
            if parents[place, cut]:
                pieces = np.split(codes, [middle - self.ends[cut, 0]], parents[place, :cut].sum())
            halves[0].listed[place], halves[1].listed[place] = pieces
        return halves


@dataclass(eq=False, kw_only=True)
class JointProver(SumProver):
    joint: JointSum
    inner: SumProver

    @classmethod
    def around(
        cls, make: Callable[..., SumProver], rule: DecisionRule, case: Case, **limits: Any
    ) -> Self:
        """Wrap the prover that `make` gives for a rule and a case with derived attributes."""
        joint, queries = rule.parts, copy(case.queries)
        assert isinstance(joint, JointSum)
        if rule.formula and len(rule.offsets) > 2 and any(x.is_linear for x in joint.computed):
            # Between two knots, a class's probability could rise and fall.
            raise NotSupported("a linear member of several classes reads a ratio or a product")
        queries.sizes, domain = joint.sizes, [np.arange(n, dtype=np.int32) for n in joint.sizes]
        derived = [Attribute("", pd.DataFrame(own), True) for own in domain[len(case.attributes) :]]
        rows = joint.extend(case.training[:: -(-len(case.training) // _ROWS_FOR_INNER)]).copy()
        extended = Case(queries, (*case.attributes, *derived), rows[:0], case.targets[:0], rows, 0)
        tied = {"classes": joint.classes[:tabled]} if (tabled := _count_tied(joint)) else {}
        inner = make(rule._replace(parts=joint.inner), extended, domain=domain, **tied)
        return cls(case=case, rule=rule, joint=joint, inner=inner, **limits)

    @property
    def method(self) -> str:
        return self.inner.method

    def for_case(self, case: Case, budget: int) -> Self:
        _, ties = self.inner_bins, self._ties.with_room(DEEPEST)
        prover = super().for_case(case, budget)
        vars(prover).update(_ties=ties)
        prover.inner = self.inner.for_case(self.inner.case, budget)
        return prover

    @cached_property
    def bins(self) -> Sequence[Codes]:
        """The inner prover's bins, in its order, cut wherever a derived attribute may differ."""
        bins = []
        for n, inner in enumerate(self.inner.bins[: len(self.case.attributes)]):
            classes = [own[n] for own in self.joint.classes if n in own]
            first, kinds = distinct_rows(np.column_stack([inner, *classes]))
            bins.append(inner[first].argsort(kind="stable").argsort().astype(np.int32)[kinds])
        return bins

    @cached_property
    def inner_bins(self) -> Indices:
        """For each bin, the inner prover's."""
        examples = np.split(self.examples, self.starts[1:-1])
        by_attribute = zip(self.inner.starts, self.inner.bins, examples, strict=False)
        return np.concatenate([start + bins[own] for start, bins, own in by_attribute])

    @cached_property
    def _ties(self) -> Ties:
        width, pairs = len(self.bins), zip(self.inner.starts, self.inner.bins, strict=False)
        bins = [start + own for start, own in pairs][width:]
        starts = np.cumsum([0] * (width + 1) + [len(own) for own in bins])
        ties = Ties(self.joint.tables, self.starts, self.examples, starts, np.concatenate(bins))
        return ties.with_room(DEEPEST)

    def oracle(self, row: Codes, own: int) -> Oracle:
        if _count_tied(self.joint) == len(self.joint.classes):
            return self._tied_oracle(self, row, own)
        return JointOracle(self, row, own)

    def inner_oracle(self, row: Codes, own: int) -> Oracle:
        """Return the oracle for a row that has codes for the derived attributes too."""
        is_tied = _count_tied(self.joint)
        return self._tied_oracle(self.inner, row, own) if is_tied else self.inner.oracle(row, own)

    def _tied_oracle(self, asked: SumProver, row: Codes, own: int) -> TreeOracle:
        inner = self.inner
        assert isinstance(inner, TreeProver)
        ties = self._ties._replace(starts=inner.starts[: len(self.starts)], examples=inner.examples)
        # The inner prover's own rows know nothing of the ties.
        return TreeOracle(asked, row, own, searched=inner, ties=ties, climbs=asked is self)

    def box(self, is_taken: Mask) -> _Box:
        ends = np.searchsorted(bins := np.flatnonzero(is_taken), self.starts)
        outcomes, is_stale = np.ones(len(self._ties.bins), bool), np.ones(len(ends) - 1, bool)
        return _Box(bins, np.column_stack([ends[:-1], ends[1:]]), outcomes, is_stale)

    def relax(self, box: _Box, most: int) -> tuple[Mask, int]:
        """Return the inner prover's bins that the box's rows may take, and the nodes spent."""
        joint, starts, derived_bins = self.joint, self._ties.level_starts, self._ties.bins
        is_open, runs = np.zeros(self.inner.starts[-1], bool), [box.bins[a:b] for a, b in box.ends]
        is_taken = np.zeros(self.starts[-1], bool)
        is_taken[np.concatenate(runs)] = True
        _, steps = mark_outcomes(self._ties, is_taken, box.is_stale, box.outcomes)
        nodes = _NODES_PER_BOX + steps // STEPS_PER_NODE
        choices = [self.examples[run] for run in runs]
        known: dict[frozenset[int], tuple[Codes, Memo]] = {}
        for place, computed in enumerate(joint.computed, len(joint.parents) - len(joint.computed)):
            column, own = computed.column, {n: choices[n] for n in sorted(computed.column.parents)}
            if not box.is_stale[[*own]].any():
                continue
            outcomes = box.outcomes[slice(*starts[len(runs) + place :][:2])]
            shape, is_asked = [*map(len, own.values())], place in joint.asking
            count, nodes = math.prod(shape), nodes + _NODES_TO_COMPUTE
            cost = max(CALL, QUERY // 2 * count) if is_asked else count // _LISTED
            is_wanted = place not in box.listed and column.parents not in known
            # What can be bounded is listed only where that costs next to nothing.
            if is_wanted and cost <= (most - nodes) // 2 * is_asked:
                known[column.parents], nodes = (combinations(own, len(runs)), {}), nodes + cost
            if column.parents in known:
                box.listed[place] = computed.code(column.at(*known[column.parents])).reshape(shape)
            if place in box.listed:
                outcomes[:] = np.bincount(box.listed[place].ravel(), minlength=len(outcomes))
            elif (hull := column.hull(choices)) is not None:
                codes, every = computed.code(hull), np.arange(len(outcomes))
                outcomes &= (every == codes[-1]) | ((codes[0] <= every) & (every <= codes[:2][-1]))
            if computed.is_linear:
                # Its value lies between its own knot and the one before.
                outcomes[:-1] |= outcomes[1:].copy()
        is_open[self.inner_bins[is_taken]] = is_open[derived_bins[box.outcomes]] = True
        return is_open, nodes + sum(map(len, runs)) // 1_024

    def ranges(self, own: int, rival: int, attribute: int, domains: Mask) -> Ranges:
        boxes, width = list(map(self.box, domains)), len(self.bins)
        opens, costs = zip(*(self.relax(box, 4 * CALL) for box in boxes), strict=True)
        derived = self.inner.starts[width]
        # Where the two rows' derived attributes may differ, each row is bounded by itself.
        is_shared = not self.joint.parents[:, attribute].any() or (
            np.array_equal(opens[0][derived:], opens[1][derived:])
            and opens[0][derived:].sum() == len(self.joint.parents)
        )
        pairs = [opens] if is_shared else [(side, side) for side in opens]
        found = [self.inner.ranges(own, rival, attribute, np.stack(pair)) for pair in pairs]
        _, _, can_rise, spread, cut, side, _ = max(found, key=lambda ranges: ranges.spread)
        if spread and cut < width:
            side = side[
                self.inner_bins[self.starts[cut] : self.starts[cut + 1]] - self.inner.starts[cut]
            ]
        elif spread:
            sizes = np.array([box.ends[:, 1] - box.ends[:, 0] for box in boxes])
            scores = _worth_cutting(sizes, np.diff(self.starts), self.joint.parents[[cut - width]])
            (row, cut), spread = divmod(int(scores.argmax()), width), spread * scores.any()
            middle = boxes[row].bins[boxes[row].ends[cut].sum() // 2]
            side = np.arange(self.starts[cut], self.starts[cut + 1]) < middle
        nodes = sum(costs) + sum(ranges.nodes for ranges in found)
        bounds = found[0].least_first, found[-1].most_second
        return Ranges(*bounds, can_rise or not is_shared, spread, cut, side, nodes)


@dataclass(eq=False)
class JointOracle(Oracle):
    prover: JointProver

    @cached_property
    def _inner_row(self) -> Indices:
        """The inner prover's bins for the row."""
        return self.prover.inner.oracle(self.prover.joint.extend(self.row[None])[0], self.own).at

    def flip(self, free: Sequence[int], is_open: Mask, most: int) -> Answer:
        prover, floor, width = self.prover, self.left - most, len(self.row)
        is_taken = is_open & np.repeat(np.isin(range(width), free), np.diff(prover.starts))
        is_taken[np.delete(self.at, free)] = True
        joint, waiting = prover.joint, [whole := prover.box(is_taken)]
        climbing, boxes, passes = climb(self, free, is_open), 0, 0
        # A tied search cannot climb by itself, so it is stopped for that, each time later.
        stretch = _FIRST_STRETCH if _count_tied(joint) else most
        while waiting:
            if self.left <= floor:
                return UNKNOWN
            # Ever more seldom, look among real rows, where the relaxed search finds few witnesses.
            if (boxes := boxes + 1) >= _BEFORE_CLIMBING and boxes.bit_count() == 1:
                passes = boxes.bit_length()
            for found in islice(climbing, 0 if joint.asking else passes):
                if found is not None:
                    return Answer(found)
            box, passes, until = waiting.pop(), 0, max(floor, self.left - stretch)
            (witness, is_known), is_loose = self._search(box, until)
            if witness is None and not is_known and floor < self.left <= until:
                waiting.append(box)
                stretch, passes = 4 * stretch, stretch.bit_length() // 2
                continue
            if witness is None and is_known:
                continue
            rows = None if witness is None else self._rows_like(box, witness, _TRIED)
            if not is_loose.any():
                return UNKNOWN if rows is None else Answer(rows[0])
            if any(is_loose[place] and place not in box.listed for place in joint.asking):
                # Nothing bounds what only the model's steps can compute, so cuts would not help.
                count = min(_SAMPLE, (self.left - floor) // QUERY) if most >= CALL else 0
                if count <= 0:
                    return UNKNOWN
                drawn = box.draw(box.ends[:, 0], box.ends[:, 1], count)
                if rows is not None:
                    drawn = np.where(joint.parents[joint.asking].any(axis=0), drawn, rows[0])
                self.left -= max(CALL, QUERY * count)
                return Answer(found := self._flipping(drawn), found is not None)
            if rows is not None and not joint.asking:
                self.left -= _NODES_PER_BOX
                if (found := self._flipping(rows)) is not None:
                    return Answer(found)
            sizes, at_first = np.diff([box.ends, whole.ends])[..., 0]
            if (scores := _worth_cutting(sizes, at_first, joint.parents[is_loose])).max() == 0:
                # A single row, between two knots on either side of the boundary.
                if most < CALL:
                    return UNKNOWN
                if (found := next(self.judged(box.bins[box.ends.T[:1]]), None)) is not None:
                    return Answer(found)
                continue
            cut = int(scores.argmax())
            lower, upper = box.halves(cut, joint.parents)
            is_lower = rows is None or rows[0, cut] < box.bins[upper.ends[cut, 0]]
            waiting += [upper, lower] if is_lower else [lower, upper]
        return NO

    def _search(self, box: _Box, floor: int) -> tuple[Answer, Mask]:
        """Return the inner prover's answer, and the derived attributes that are not settled."""
        inner, (is_open, cost) = self.prover.inner, self.prover.relax(box, self.left - floor)
        # A new oracle goes through the whole sum a few times for each attribute.
        self.left -= (
            cost + int(4 * len(inner.bins) * inner.rule.parts.steps_per_row) // STEPS_PER_NODE
        )
        counts = np.add.reduceat(is_open, inner.starts[:-1], dtype=np.int64)
        # An oracle takes its row's own bins to be open, so it gets one of the box's.
        lasts = np.flatnonzero(is_open)[counts.cumsum() - 1]
        counts[len(self.row) :][: _count_tied(self.prover.joint)] = 1
        is_loose, most = counts[len(self.row) :] > 1, max(self.left - floor, 2)
        at = np.where(is_open[self._inner_row], self._inner_row, lasts)
        oracle = self.prover.inner_oracle(inner.examples[at], self.own)
        oracle.rival = self.rival
        # Only a real row can be put to the real model. Any other in doubt counts as a witness.
        vars(oracle).update(at=at, judged=iter if is_loose.any() else partial(self._judge, box))
        most = min(most, _NODES_IF_LOOSE) if is_loose.sum() > _MANY_LOOSE else most
        answer = oracle.flip(np.flatnonzero(counts > 1).tolist() or [0], is_open, most)
        self.left += oracle.left
        return answer, is_loose

    def _rows_like(self, box: _Box, witness: Indices, count: int = 1) -> Indices:
        """Draw some of the box's rows of bins whose attributes have the witness's inner bins."""
        ends = self.prover.inner_bins.searchsorted(np.add.outer([0, 1], witness[: len(self.row)]))
        low, high = box.bins.searchsorted(ends).clip(*box.ends.T)
        return box.draw(low, high, count)

    def _flipping(self, rows: Indices) -> Indices | None:
        """Return one of these rows of bins that clearly has another class."""
        classes, leads = self.prover.rule.decide(self.codes(rows))
        return next(iter(rows[(classes != self.own) & (leads > self.prover.rule.slack)]), None)

    def _judge(self, box: _Box, doubts: Indices) -> Iterator[Indices]:
        rows = np.array([self._rows_like(box, doubt)[0] for doubt in doubts])
        return (doubts[(rows == row).all(axis=1).argmax()] for row in self.judged(rows))


def _worth_cutting(sizes: Indices, at_first: Indices, parents: Mask) -> Floats:
    """Score runs so that parents take turns, one with many children more, and the others last."""
    return np.asarray((sizes > 1) * sizes / at_first * (parents.sum(axis=0) + 1e-9))


def _count_tied(joint: JointSum) -> int:
    """Count the derived attributes, from the first, that the compiled search ties to parents."""
    return (len(joint.classes) - len(joint.computed)) * isinstance(joint.inner, TreeEnsemble)
