"""How many of a row's attributes must be held, so that nearly all fillings keep its class.

A filling takes the attributes that are not held from one background row. Holding more can lose
the class again, so only trying every smaller set proves that one is the smallest.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices, Mask, batches
from whycheck.games.background import Background
from whycheck.games.case import Case

KEPT_SHARE = 0.95
_MOST_SETS, _MOST_NEARBY = 2_048, 256
"""The sets to try for a row: all of the smallest sizes, and then of each size below the best."""
_SETS_IN_TURN = 4, 16, 64
_FIRST_FILLINGS, _CELLS_PER_CALL = 16, 2**21


class Fewest(NamedTuple):
    counts: Indices
    is_proven: Mask
    """For each row, whether every smaller set was tried."""


class Holding:
    """Tries sets of held attributes, for all of a case's rows at once."""

    def __init__(self, case: Case, backgrounds: list[Background]) -> None:
        """Each row has its own background, and all are of one length."""
        self._case, self._queries = case, case.queries.deciding
        others = np.array([each.rows for each in backgrounds])
        outputs = self._queries.at(others.reshape(-1, others.shape[2]))
        outputs = outputs.reshape(*others.shape[:2], -1)[np.arange(len(others)), :, case.targets]
        # Those furthest from the row's class go first, so most sets that fail do so early.
        order = outputs.argsort(axis=1, kind="stable")
        self._others = np.take_along_axis(others, order[..., None], axis=1)
        weights = np.array([each.weights for each in backgrounds])
        self._weights = np.take_along_axis(weights, order, axis=1)

    def needed(self, places: Indices) -> Indices:
        """For each row, how many must be held in this order. `places` is each one's rank."""
        counts, waiting = np.full(len(places), places.shape[1]), np.arange(len(places))
        for count in range(places.shape[1]):
            is_enough = self._suffice(waiting, places[waiting] < count)
            counts[waiting[is_enough]], waiting = count, waiting[~is_enough]
        return counts

    def fewest(self, places: Indices) -> Fewest:
        """The size of the smallest set that a bounded search finds, starting from this order."""
        counts, width = self.needed(places), places.shape[1]
        size = tried = 0
        while (counts > size).any() and (tried := tried + math.comb(width, size)) <= _MOST_SETS:
            for position in self._first_that_suffice(np.flatnonzero(counts > size), places, size):
                counts[position] = size
            size += 1
        places = places.copy()
        for smaller in range(counts.max() - 1, size - 1, -1):
            waiting = np.flatnonzero(counts == smaller + 1)
            for position, held in self._first_that_suffice(waiting, places, smaller).items():
                counts[position] = smaller
                places[position] = np.lexsort([places[position], ~held]).argsort()
        return Fewest(counts, counts <= size)

    def _first_that_suffice(self, rows: Indices, places: Indices, size: int) -> dict[int, Mask]:
        """A set of that size for each row that has one, among as many top attributes as it can."""
        width, found = places.shape[1], dict[int, Mask]()
        if not len(rows):
            return found
        # A set that suffices must be tried on every filling, so a row stops at its first.
        for by_place in np.split(_sets_among_first(size, width), _SETS_IN_TURN):
            rows = rows[~np.isin(rows, list(found))]
            for some in batches(len(rows), by_place.size, _CELLS_PER_CALL) if len(by_place) else ():
                held = by_place[:, places[rows[some]]].reshape(-1, width)
                owners = np.tile(rows[some], len(by_place))
                for each in np.flatnonzero(self._suffice(owners, held))[::-1]:
                    found[int(owners[each])] = held[each]
        return found

    def _suffice(self, owners: Indices, held: Mask) -> Mask:
        """For each set, whether it keeps the class of the row that owns it."""
        case, width = self._case, held.shape[1]
        lost: Floats = np.zeros(len(owners))
        alive, start = np.arange(len(owners)), 0
        while len(alive) and start < self._others.shape[1]:
            part = slice(start, start + max(start, _FIRST_FILLINGS))
            for some in batches(len(alive), (part.stop - start) * width, _CELLS_PER_CALL):
                sets, rows = alive[some], owners[alive[some]]
                mixes = np.where(held[sets, None], case.rows[rows, None], self._others[rows, part])
                classes = case.model.outputs.decide(self._queries.at(mixes.reshape(-1, width)))
                is_lost = classes.reshape(len(sets), -1) != case.targets[rows, None]
                lost[sets] += (is_lost * self._weights[rows, part]).sum(axis=1)
            alive, start = alive[lost[alive] <= 1 - KEPT_SHARE + 1e-9], part.stop
        return np.isin(np.arange(len(owners)), alive)


def _sets_among_first(size: int, width: int) -> Mask:
    """Every set of that size; or, where those are too many, every one among the first few."""
    among = width
    if sum(math.comb(width, each) for each in range(size + 1)) > _MOST_SETS:
        among = size + 1
        while among < width and math.comb(among + 1, size) <= _MOST_NEARBY:
            among += 1
    members = np.array(list(combinations(range(among), size)), dtype=np.int64)
    sets = np.zeros((len(members), width), dtype=bool)
    np.put_along_axis(sets, members, True, axis=1)
    return sets
