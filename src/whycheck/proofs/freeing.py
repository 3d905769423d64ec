"""How many attributes must be freed, in a given order, before a row's class can change."""

from collections.abc import Sequence

import numpy as np

from whycheck._arrays import Floats, Indices, Mask
from whycheck.proofs.flips import Flips
from whycheck.proofs.oracle import Answer, Prover
from whycheck.proofs.provers import unread


class Freeing:
    """Answers that for many orders of the prover's rows, and asks about each set once."""

    def __init__(self, prover: Prover, flips: Flips) -> None:
        best = flips.scores.max(axis=1)
        self._least = np.rint(1 / np.where(best > 0, best, np.inf)).astype(np.int64)
        """The size of each row's smallest flip set, or 0 where none is known."""
        self._is_unknown = (best == 0) & ~flips.is_exact
        self._use(prover)

    def extra(self, places: Indices) -> tuple[Floats, Mask]:
        """Count those beyond each row's smallest known flip set, and tell if that is proven.

        `places` is each attribute's rank, from 0. A row whose class never changed gets NaN.
        """
        found = self._extra(places)
        if not self._prover.confirms_claims():
            self._use(unread(self._prover))
            found = self._extra(places)
        self._prover.claims.clear()
        return found

    def _use(self, prover: Prover) -> None:
        self._prover = prover
        self._oracles = list(map(prover.oracle, prover.case.rows, prover.case.targets))
        self._answers: dict[tuple[int, frozenset[int]], Answer] = {}

    def _extra(self, places: Indices) -> tuple[Floats, Mask]:
        extra, is_proven = np.full(len(places), np.nan), ~self._is_unknown
        for position, order in enumerate(places.argsort(axis=1).tolist()):
            if fewest := self._least[position] or self._small_set(position):
                count, is_known = self._needed(position, order)
                extra[position] = count - fewest
                is_proven[position] &= is_known
        return extra, is_proven

    def _small_set(self, position: int) -> int:
        """Find the size of some flip set, or 0, for a row whose smallest is too hard to prove.

        Leaving such rows out would judge explainers on the easy ones alone.
        """
        if not self._is_unknown[position]:
            return 0
        oracle = self._oracles[position]
        count, _ = self._needed(position, oracle.movable)
        witness = self._ask(position, oracle.movable[:count]).witness
        return 0 if witness is None else int((witness != oracle.at).sum())

    def _needed(self, position: int, order: Sequence[int]) -> tuple[int, bool]:
        """Count the first that were seen to flip, or else all; and tell whether no fewer do.

        Freeing more never hurts, so it takes growing strides, and then halves the last.
        """
        low, high, stride, is_known = max(1, int(self._least[position])), len(order), 1, True
        while low < high:
            count = min(low + stride - 1, (low + high) // 2)
            answer = self._ask(position, order[:count])
            if answer.witness is None:
                low, stride, is_known = count + 1, 2 * stride, answer.is_known
            else:
                high = count
        return high, is_known

    def _ask(self, position: int, attributes: Sequence[int]) -> Answer:
        if (position, free := frozenset(attributes)) not in self._answers:
            oracle = self._oracles[position]
            oracle.renew()
            answer = oracle.ask([each for each in oracle.movable if each in free], oracle.is_open)
            if answer.witness is not None:
                oracle.claim(oracle.codes(answer.witness))
            self._answers[position, free] = answer
        return self._answers[position, free]
