"""Asks a model's oracle about changes, and takes only those that keep to the constraints.

The model's oracle knows nothing of links or rules, so its no is a proof. Its witness is checked
against them. One that fails is cut out of the box, with all that fail for the same reason, and the
pieces are searched in turn.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from whycheck._arrays import Indices, Mask
from whycheck.proofs.constraints import Box, Constraints, Point, without
from whycheck.proofs.enumeration import Enumeration
from whycheck.proofs.linear import LinearOracle, SubsetSums
from whycheck.proofs.oracle import NO, UNKNOWN, Answer, Oracle
from whycheck.proofs.sets import FlipSets
from whycheck.rules.requirement import Conflict

_NODES_PER_BOX, _MOST_REMEMBERED = 10, 100
Check = Callable[[Point], Conflict | None]


def _as_bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class LimitedOracle:
    """Answers for one row within the limits. A witness is a `Point`."""

    def __init__(self, oracle: Oracle, constraints: Constraints) -> None:
        self.model, self.constraints, self.candidates = oracle, constraints, constraints.candidates
        self.at, self.left = constraints.own_point(), 0
        self.enumeration: Enumeration | None = None
        """One that answers instead of a search, for the boxes that it covers."""
        self._oracles = {(oracle.own, -1): oracle}
        self._answers: dict[tuple[int, int], list[tuple[int, Answer]]] = {}
        """For each goal: the bins of a witness, or those among which there is none."""
        self._classes = len(oracle.prover.case.model.outputs.classes)

    def renew(self) -> None:
        self.left = self.model.prover.budget

    def flip_sets(self, free: Collection[int]) -> FlipSets:
        """Return the search for the sets of free attributes that can change the class."""
        leaders = self.constraints.leaders(free)
        ordered = self.model.by_strength([n for n in leaders if self._can_move(n)])
        if not isinstance(linear := self._oracle(*self.goal), LinearOracle):
            return FlipSets(self, ordered, linear.is_open)
        is_open = self._bins(self.whole(self.with_followers(ordered)))
        is_open[linear.at] = True
        each, _ = linear.gains(range(len(self.at)), is_open)
        together = [each[:, self.with_followers([n])].sum(axis=1) for n in ordered]
        gains = np.reshape(together, (len(ordered), len(each))).T
        constrained = self.constraints.ladders.limits.constrained
        is_alone = self.goal[1] < 0 and constrained.isdisjoint(ordered)
        return SubsetSums(self, ordered, linear.is_open, linear, gains, is_alone=is_alone)

    def with_followers(self, attributes: Sequence[int]) -> list[int]:
        found, followers = list(attributes), self.constraints.followers
        for attribute in found:
            found += [n for n in followers.get(attribute, ()) if n not in found]
        return found

    def seeds(self, attribute: int) -> list[set[int]]:
        return [{attribute}]

    def ask(self, free: Sequence[int], is_open: Mask, most: int | None = None) -> Answer:
        """Do as `Oracle.ask` for these and their followers. The ladders say what is open."""
        if not free or self.left <= 1:
            return UNKNOWN if free else NO
        box = self.whole(self.with_followers(free))
        return self.find(box, min(most or self.left // 2, self.left), self.goal)

    @cached_property
    def goal(self) -> tuple[int, int]:
        """The class to leave, and the one to reach or -1 for any."""
        return self.toward(self.constraints.ladders.limits.toward)

    def toward(self, wanted: int | None) -> tuple[int, int]:
        return self.model.own, -1 if wanted is None or self._classes == 2 else wanted

    def whole(self, attributes: Sequence[int]) -> Box:
        return {n: self.candidates(n).is_offered for n in attributes}

    def find(
        self, box: Box, most: int, goal: tuple[int, int] | None, check: Check | None = None
    ) -> Answer:
        """Find a point of the box that reaches the goal, if there is one, and has no conflict."""
        floor, answer = self.left - most, NO
        waiting: list[tuple[Box, Indices | None]] = [(box, None)]
        while waiting:
            if self.left <= floor:
                return UNKNOWN
            box, bins = waiting.pop()
            if (narrowed := self.constraints.narrow(box)) is None:
                continue
            # The last witness may well have other values in its bins, which spares a search.
            point = None if bins is None and goal else self._nearest(narrowed, bins)
            if point is None:
                assert goal is not None
                bins, is_known = self.search(narrowed, self.left - floor, goal)
                if bins is None:
                    answer = answer if is_known else UNKNOWN
                    continue
                point = self._nearest(narrowed, bins)
                assert point is not None
            conflict = self.constraints.conflict(point)
            if conflict is None and (check is None or (conflict := check(point)) is None):
                return Answer(point)
            self.left -= _NODES_PER_BOX
            waiting += [(piece, bins) for piece in without(narrowed, conflict)]
        return answer

    def search(self, box: Box, most: int, goal: tuple[int, int]) -> Answer:
        """Ask the model alone. The witness is a row of bins."""
        if self.enumeration and box.keys() <= self.enumeration.candidates.keys():
            self.model.left = self.left - 1
            answer, self.left = self.enumeration.search(box, goal), self.model.left
            return answer
        is_open = self._bins(box)
        if goal[1] < 0:
            return self._flip(goal, box, is_open, most)
        floor, answer, waiting = self.left - most, NO, [is_open]
        while waiting:
            # The wanted class must lead the row's own, and then whichever other beats it.
            is_open, behind = waiting.pop(), goal[0]
            for _ in range(2):
                if self.left <= floor:
                    return UNKNOWN
                bins, is_known = self._flip((behind, goal[1]), box, is_open, self.left - floor)
                if bins is None:
                    answer = answer if is_known else UNKNOWN
                    break
                self.left -= _NODES_PER_BOX
                if (behind := int(self.model.classes(bins[None])[0])) == goal[1]:
                    return Answer(bins)
            else:
                waiting += self._halves(box, is_open)
        return answer

    def enumerate(self, attributes: Sequence[int]) -> Enumeration | None:
        self.model.left = self.left
        found = Enumeration.of(self.model, {n: self.candidates(n) for n in attributes})
        self.left = self.model.left
        return found

    def class_of(self, point: Point) -> int:
        """Return the class of a witness."""
        if self._classes == 2:
            return 1 - self.model.own
        bins = self.model.at.copy()
        for n in point.nonzero()[0].tolist():
            bins[n] = self.candidates(n).bins[point[n]]
        return int(self.model.classes(bins[None])[0])

    def _can_move(self, attribute: int) -> bool:
        bins, is_offered = self.candidates(attribute).bins, self.candidates(attribute).is_offered
        if attribute in self.constraints.ladders.limits.constrained:
            return bool(is_offered[1:].any())
        return bool(np.count_nonzero(bins[is_offered] != bins[0]))

    def _bins(self, box: Box) -> Mask:
        is_open = np.zeros(self.model.prover.starts[-1], bool)
        for attribute, is_taken in box.items():
            is_open[self.candidates(attribute).bins[is_taken]] = True
        return is_open

    def _nearest(self, box: Box, bins: Indices | None) -> Point | None:
        """Return the box's nearest point with these bins, if it has any."""
        point = self.at.copy()
        for attribute, is_taken in box.items():
            found = self.candidates(attribute)
            is_taken = is_taken if bins is None else is_taken & (found.bins == bins[attribute])
            if not len(taken := is_taken.nonzero()[0]):
                return None
            point[attribute] = taken[found.distances[taken].argmin()]
        return point

    def _oracle(self, behind: int, wanted: int) -> Oracle:
        if (behind, wanted) not in self._oracles:
            oracle = self.model.prover.oracle(self.model.row, behind)
            oracle.rival = None if wanted < 0 else wanted
            self._oracles[behind, wanted] = oracle
        return self._oracles[behind, wanted]

    def _flip(self, goal: tuple[int, int], box: Box, is_open: Mask, most: int) -> Answer:
        """Ask the model's oracle, unless an earlier answer settles it, as in a bisection it may."""
        oracle, taken = self._oracle(*goal), is_open.copy()
        taken[[own for n, own in enumerate(oracle.at.tolist()) if n not in box]] = True
        asked, known = _as_bits(taken), self._answers.setdefault(goal, [])
        for bins, answer in known:
            if not (asked & ~bins if answer is NO else bins & ~asked):
                self.left -= 1
                return answer
        # Setting up a large box takes as long as a few nodes do.
        oracle.left = self.left - len(box) // 4
        answer = oracle.flip(list(box), is_open, most)
        self.left = oracle.left
        if answer.witness is not None:
            known.append((sum(1 << each for each in answer.witness.tolist()), answer))
        elif answer.is_no:
            known.append((asked, NO))
        del known[:-_MOST_REMEMBERED]
        return answer

    def _halves(self, box: Box, is_open: Mask) -> list[Mask]:
        """Cut the attribute with the most open bins in two, unless each has only one."""
        starts = self.model.prover.starts
        by_attribute = (starts[n] + is_open[starts[n] : starts[n + 1]].nonzero()[0] for n in box)
        bins, halves = max(by_attribute, key=len), [is_open.copy(), is_open.copy()]
        halves[0][bins[: len(bins) // 2]] = halves[1][bins[len(bins) // 2 :]] = False
        return halves if len(bins) > 1 else []
