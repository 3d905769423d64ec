"""The smallest changes that give a row another class, each moved no further than it must."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._settings import BUDGET
from whycheck.games.case import Case
from whycheck.proofs.ladders import CandidateValues, Ladders
from whycheck.proofs.oracle import CALL, Answer, Oracle, Prover
from whycheck.proofs.provers import proved
from whycheck.proofs.sets import flip_sets

_COMPARED = 20
"""The most sets of one size among which the nearest are chosen."""
_DIGITS = 9
"""Distances that agree this far are equal."""


class Changes(NamedTuple):
    rows: list[Codes]
    """The row after each change: those of fewest attributes first, and then the nearest."""
    numbers: list[Floats]
    """For each of those, as in `Rows`."""
    is_smallest: bool
    """Whether it is proven that the first is a smallest; or, with none, that there is none."""
    is_complete: bool
    """Whether no search ran out of budget, for the others and for the nearest values too."""


def smallest_changes(case: Case, scores: Floats) -> Codes:
    """Each row after a smallest change among the attributes with its highest flip score.

    A row whose scores are all 0 stays as it is.
    """

    def work(prover: Prover) -> Codes:
        changed, ladders = case.rows.copy(), Ladders(prover)
        for position in np.flatnonzero(scores.any(axis=1)):
            oracle = prover.oracle(case.rows[position], case.targets[position])
            others = np.flatnonzero(scores[position] < scores[position].max()).tolist()
            for row in find_changes(oracle, ladders, 1, others).rows:
                changed[position] = row
        return changed

    # Enough to try again whatever the scores were found on.
    return proved(case, work, budget=2 * BUDGET)[0]


def find_changes(
    oracle: Oracle,
    ladders: Ladders,
    count: int,
    fixed: Collection[int],
    numbers: Floats | None = None,
) -> Changes:
    """Find up to that many, each of a minimal flip set of its own. `numbers` is as in `Rows`."""
    oracle.renew()
    numbers = np.full(len(oracle.row), np.nan) if numbers is None else numbers
    candidates = cache(lambda n: ladders.of(n, int(oracle.row[n]), float(numbers[n])))
    is_open = oracle.is_open.copy()
    limited = [attribute for attribute in ladders.limited if attribute not in fixed]
    for attribute in limited:
        _leave_open(oracle, is_open, attribute, candidates(attribute).bins)
    # A user's range may give an attribute more to take than the background does.
    choices = np.add.reduceat(is_open, oracle.prover.starts[:-1], dtype=np.int64)
    free = [
        n for n in dict.fromkeys([*oracle.movable, *limited]) if choices[n] > 1 and n not in fixed
    ]
    sets, size, is_smallest = flip_sets(oracle, free, is_open), 0, True
    witnesses: list[Indices] = []
    while sets.has_larger and len(witnesses) < count and oracle.left > 0:
        size += 1
        witnesses += islice(sets.of_size(size, only_minimal=False), max(_COMPARED, count))
        is_smallest = is_smallest and (sets.is_proven or bool(witnesses))
    is_complete = sets.is_proven and (len(witnesses) >= count or not sets.has_larger)
    is_smallest = is_smallest if witnesses else is_complete
    oracle.renew()
    if not (witnesses or is_complete) and (witness := sets.of_all().witness) is not None:
        witnesses.append(sets.shrunk(witness, max(oracle.left // (2 * len(free)), CALL)))
    best, are_nearest = _nearest_of(oracle, candidates, ladders, witnesses, count)
    rows, moved = (
        [row for row, _ in best],
        [np.where(row == oracle.row, numbers, new) for row, new in best],
    )
    for row, new in zip(rows, moved, strict=True):
        oracle.claim(row, new)
    return Changes(rows, moved, is_smallest, is_complete and are_nearest)


def _nearest_of(
    oracle: Oracle,
    candidates: Callable[[int], CandidateValues],
    ladders: Ladders,
    witnesses: list[Indices],
    count: int,
) -> tuple[list[tuple[Codes, Floats]], bool]:
    """Return the best changes once each is shortened, and whether no search ran out of budget."""
    names, is_proven = [each.name for each in oracle.prover.case.attributes], True
    ranked: dict[tuple[int, float, tuple[str, ...]], tuple[Codes, Floats]] = {}
    for done, witness in enumerate(witnesses):
        members = sorted(np.flatnonzero(witness != oracle.at).tolist(), key=names.__getitem__)
        own = {each: candidates(each) for each in members}
        change = _Change(oracle, own, witness, oracle.left // min(len(witnesses) - done, count + 1))
        if len(ranked) >= count:
            size, distance, _ = sorted(ranked)[count - 1]
            if len(members) >= size and change.is_beyond(distance + 10**-_DIGITS):
                continue
        change.shorten([each for each in members if ladders.scales[each] is not None])
        row, numbers, distance = change.outcome()
        changed = tuple(names[each] for each in members if row[each] != oracle.row[each])
        ranked[len(changed), round(distance, _DIGITS), changed] = row, numbers
        is_proven = is_proven and change.is_proven
    return [ranked[key] for key in sorted(ranked)[:count]], is_proven


class _Change:
    """A witness, to be moved nearer to its row along the ladders of the attributes it changes."""

    def __init__(
        self, oracle: Oracle, ladders: Mapping[int, CandidateValues], witness: Indices, budget: int
    ) -> None:
        self._oracle, self._ladders, self._witness = oracle, ladders, witness
        self._floor, self._is_open = oracle.left - budget, oracle.is_open.copy()
        self._distances = {n: each.distances for n, each in ladders.items()}
        self.is_proven = True

    def is_beyond(self, distance: float) -> bool:
        """Whether one question shows that some attribute must move further than this."""
        self._allow(self._distances, distance)
        return self._ask().is_no

    def shorten(self, ordered: list[int]) -> None:
        """Makes the longest move as short as it can be, and then each in turn.

        So no move can be shortened without making another longer. Ladders settle the ties.
        """
        self._allow(self._distances, np.inf)
        if len(ordered) > 1:
            self._bisect({each: self._distances[each] for each in ordered}, 0)
        for each in ordered:
            self._bisect({each: self._distances[each]}, 0)
        for each, distances in self._distances.items():
            nearest = distances[self._rung(each)] if each in ordered else 0
            self._bisect({each: np.arange(len(distances))}, np.searchsorted(distances, nearest))

    def outcome(self) -> tuple[Codes, Floats, float]:
        """Return the changed row, its new numbers, and its distance."""
        row, distance = self._oracle.row.copy(), 0.0
        numbers = np.full(len(row), np.nan)
        for attribute, ladder in self._ladders.items():
            rung = self._rung(attribute)
            row[attribute], numbers[attribute] = ladder.levels[rung], ladder.numbers[rung]
            distance += ladder.distances[rung]
        return row, numbers, distance

    def _bisect(self, costs: Mapping[int, NDArray[Any]], start: Any) -> None:
        """Finds the least cost of a rung, from the `start`th up, within which it still flips."""
        steps, low = np.unique(np.concatenate(list(costs.values()))), start
        while low < (high := np.searchsorted(steps, max(costs[n][self._rung(n)] for n in costs))):
            self._allow(costs, steps[middle := (low + high) // 2])
            nearer, is_known = self._ask()
            self.is_proven = self.is_proven and is_known
            low, self._witness = (middle + 1, self._witness) if nearer is None else (low, nearer)
        self._allow(costs, steps[high])

    def _allow(self, costs: Mapping[int, NDArray[Any]], most: float) -> None:
        for each, cost in costs.items():
            _leave_open(self._oracle, self._is_open, each, self._ladders[each].bins[cost <= most])

    def _ask(self) -> Answer:
        most = max((self._oracle.left - self._floor) // 2, 1)
        return self._oracle.ask(list(self._ladders), self._is_open, most)

    def _rung(self, attribute: int) -> int:
        return int((self._ladders[attribute].bins == self._witness[attribute]).argmax())


def _leave_open(oracle: Oracle, is_open: Mask, attribute: int, bins: Indices) -> None:
    """Closes all the attribute's bins but these."""
    is_open[oracle.prover.starts[attribute] : oracle.prover.starts[attribute + 1]] = False
    is_open[bins] = True
