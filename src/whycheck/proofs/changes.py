"""The smallest changes that give a row another class, each moved no further than it must."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Codes, Floats
from whycheck._settings import BUDGET
from whycheck.games.case import Case
from whycheck.proofs.constraints import Constraints, Point
from whycheck.proofs.enumeration import Enumeration
from whycheck.proofs.ladders import Ladders
from whycheck.proofs.limited import Check, LimitedOracle
from whycheck.proofs.oracle import CALL, Answer, Claim, Oracle, Prover
from whycheck.proofs.provers import proved
from whycheck.proofs.room import Room, Stretch
from whycheck.tables.discretizer import Rows

_COMPARED = 20
"""The most sets of one size among which the nearest are chosen."""
_DIGITS = 9
"""Distances that agree this far are equal."""


class Change(NamedTuple):
    row: Codes
    numbers: Floats
    """As in `Rows`."""
    stretches: dict[int, Stretch]
    """For each number whose move is proven to hold for a stretch."""


class Changes(NamedTuple):
    options: list[Change]
    """Those of fewest attributes first, then those with room, and then the nearest."""
    is_smallest: bool
    """Whether it is proven that the first is a smallest; or, with none, that there is none."""
    is_complete: bool
    """Whether no search ran out of budget, for the others and for the nearest values too."""

    @property
    def can_change(self) -> bool | None:
        return bool(self.options) if self.options or self.is_smallest else None


def smallest_changes(case: Case, scores: Floats) -> Codes:
    """Give each row a smallest change among the attributes with its highest flip score.

    A row whose scores are all 0 stays as it is.
    """

    def work(prover: Prover) -> Codes:
        changed = case.rows.copy()
        ladders = Ladders(prover, Rows(case.attributes, case.rows, np.full(changed.shape, np.nan)))
        for position in np.flatnonzero(scores.any(axis=1)).tolist():
            oracle = prover.oracle(case.rows[position], case.targets[position])
            free = np.flatnonzero(scores[position] == scores[position].max()).tolist()
            for change in find_changes(oracle, Constraints(ladders, position), 1, free).options:
                changed[position] = change.row
        return changed

    # Enough to try again whatever the scores were found on.
    return proved(case, work, budget=2 * BUDGET)[0]


def find_changes(
    model: Oracle, constraints: Constraints, count: int, free: Collection[int]
) -> Changes:
    """Find up to that many among the free attributes, each of a minimal flip set of its own."""
    if model.own == constraints.ladders.limits.toward:
        return Changes([], is_smallest=True, is_complete=True)
    oracle = LimitedOracle(model, constraints)
    oracle.renew()
    sets, size, is_smallest = oracle.flip_sets(free), 0, True
    witnesses: list[Point] = []
    while sets.has_larger and len(witnesses) < count and oracle.left > 0:
        size += 1
        witnesses += islice(sets.of_size(size, only_minimal=False), max(_COMPARED, count))
        is_smallest = is_smallest and (sets.is_proven or bool(witnesses))
    is_complete = sets.is_proven and (len(witnesses) >= count or not sets.has_larger)
    is_smallest = is_smallest if witnesses else is_complete
    oracle.renew()
    if not (witnesses or is_complete) and (witness := sets.of_all().witness) is not None:
        witnesses.append(sets.shrunk(witness, max(oracle.left // (2 * len(free)), CALL)))
    best, are_nearest = _nearest_of(oracle, witnesses, count)
    # A number that was not tried may do with fewer attributes, unless one is enough.
    is_single = best and best[0].rank()[0] <= 1
    if not (is_single or constraints.ladders.limits.sampled.isdisjoint(free)):
        is_smallest = is_complete = False
    oracle.renew()
    return Changes([move.finish() for move in best], is_smallest, is_complete and are_nearest)


def can_meet(model: Oracle, constraints: Constraints) -> bool:
    """Tell whether the row or some change to it may keep to the constraints, whatever its class."""
    oracle = LimitedOracle(model, constraints)
    oracle.renew()
    box = oracle.whole(sorted(constraints.ladders.limits.constrained))
    return not oracle.find(box, oracle.left, None).is_no


def _nearest_of(
    oracle: LimitedOracle, witnesses: list[Point], count: int
) -> tuple[list["_Move"], bool]:
    """Return the best changes once each is shortened, and whether no search ran out of budget."""
    ranked: dict[tuple[int, bool, float, tuple[str, ...]], _Move] = {}
    is_proven = True
    for done, witness in enumerate(witnesses):
        move = _Move(oracle, witness, oracle.left // min(len(witnesses) - done, count + 1))
        if len(ranked) >= count:
            size, is_narrow, distance, _ = sorted(ranked)[count - 1]
            is_as_large = (move.rank()[0], False) >= (size, is_narrow)
            if is_as_large and move.is_beyond(distance + 10**-_DIGITS):
                continue
        move.settle()
        ranked[move.rank()], is_proven = move, is_proven and move.is_proven
    return [ranked[key] for key in sorted(ranked)[:count]], is_proven


class _Move:
    """A witness, to be brought nearer to its row in the attributes that it changes."""

    _enumeration: Enumeration | None
    _room: Room
    """Both are made by `settle`, which most moves never reach."""

    def __init__(self, oracle: LimitedOracle, witness: Point, budget: int) -> None:
        self._oracle, self._point, self._floor = oracle, witness, oracle.left - budget
        self._ladders, self._budget = oracle.constraints.ladders, budget
        self._names = [attribute.name for attribute in oracle.model.prover.case.attributes]
        moved = oracle.with_followers(witness.nonzero()[0].tolist())
        # By name, so that no answer depends on the order of the columns.
        moved.sort(key=self._names.__getitem__)
        self._distances = {n: oracle.candidates(n).distances for n in moved}
        self._box, self._goal = oracle.whole(moved), oracle.goal
        self._check: Check | None = None
        self._is_narrow, self.is_proven = False, True

    def rank(self) -> tuple[int, bool, float, tuple[str, ...]]:
        """Return the count of changes, whether any is narrow, the distance, and their names."""
        moved = [n for n in self._distances if self._point[n]]
        size = len(set(moved) - self._oracle.constraints.following)
        distance = sum(self._distances[n][self._point[n]] for n in moved)
        return size, self._is_narrow, round(distance, _DIGITS), tuple(self._names[n] for n in moved)

    def is_beyond(self, distance: float) -> bool:
        """Tell whether one question shows that some attribute must move further than this."""
        self._allow(self._distances, distance)
        return self._ask().is_no

    def settle(self) -> None:
        """Find the nearest move that has room, or else the nearest of all."""
        self._oracle.enumeration = self._enumeration = self._oracle.enumerate(list(self._box))
        self._shorten()
        becomes, nearest = self._oracle.class_of(self._point), self._point
        self._room = Room(self._oracle, becomes, list(self._distances), self._budget // 8)
        if not self._ladders.limits.wants_room or self._room.conflict(nearest) is None:
            return
        self._goal, self._check = self._oracle.toward(becomes), self._room.conflict
        self._box = self._oracle.whole(list(self._box))
        witness, is_known = self._ask()
        if witness is None:
            self._is_narrow = True
        else:
            self._point = witness
            self._shorten()
        self.is_proven &= is_known and self._room.is_proven

    def finish(self) -> Change:
        """Widen the move, and note what the real model is to confirm."""
        oracle, point, ladders = self._oracle, self._point, self._ladders
        oracle.enumeration = self._enumeration
        has_room = ladders.limits.wants_room and not self._is_narrow
        stretches = self._room.stretches(point, has_room=has_room)
        row = oracle.model.row.copy()
        numbers = ladders.rows.numbers[oracle.constraints.position].copy()
        for n in point.nonzero()[0].tolist():
            found = oracle.candidates(n)
            row[n], numbers[n] = found.levels[point[n]], found.numbers[point[n]]
            rounded = self._room.rounded(n, point[n], stretches[n]) if n in stretches else None
            if rounded is not None:
                intervals, numbers[n] = ladders.intervals.get(n), rounded
                row[n] = intervals.locate(numbers[[n]])[0] if intervals else row[n]
        furthest = numbers.copy()
        for n, stretch in stretches.items():
            furthest[n] = numbers[n] if abs(stretch.end) == np.inf else stretch.end
        for ends in (numbers, furthest):
            oracle.model.prover.claims.append(
                Claim(row, oracle.model.own, ends, self._room.becomes)
            )
        return Change(row, numbers, stretches)

    def _shorten(self) -> None:
        """Make the longest move as short as it can be, and then each in turn.

        So no move can be shortened without making another longer. The ladders settle the ties.
        """
        self._box, members = self._oracle.whole(list(self._box)), self._ladders.members
        ordered = [n for n in self._box if len(members[n]) > 1 or members[n][0].is_ordered]
        if len(ordered) > 1:
            self._bisect({n: self._distances[n] for n in ordered})
        for n in ordered:
            self._bisect({n: self._distances[n]})
        for n, distances in self._distances.items():
            if n in ordered:
                self._box[n] = self._box[n] & (distances == distances[self._point[n]])
            self._bisect({n: distances.argsort(kind="stable").argsort()})

    def _bisect(self, costs: Mapping[int, NDArray[Any]]) -> None:
        """Find the least cost within which it still flips, and keep the box to that."""
        whole, low, tries = dict(self._box), 0, 0
        steps = np.unique(np.concatenate([cost[whole[n]] for n, cost in costs.items()]))
        while low < (high := steps.searchsorted(max(costs[n][self._point[n]] for n in costs))):
            # An enumeration gives the nearest witness, which one more question mostly confirms.
            tries += 1
            middle = high - 1 if self._enumeration and tries < 3 else (low + high) // 2
            self._box = dict(whole)
            self._allow(costs, steps[middle])
            nearer, is_known = self._ask()
            self.is_proven = self.is_proven and is_known
            low, self._point = (middle + 1, self._point) if nearer is None else (low, nearer)
        self._box = whole
        self._allow(costs, steps[high])

    def _allow(self, costs: Mapping[int, NDArray[Any]], most: float) -> None:
        self._box = self._box | {n: self._box[n] & (cost <= most) for n, cost in costs.items()}

    def _ask(self) -> Answer:
        most = max((self._oracle.left - self._floor) // 2, 1)
        return self._oracle.find(self._box, most, self._goal, self._check)
