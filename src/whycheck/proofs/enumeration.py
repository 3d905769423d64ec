"""The class of every mix of a few attributes' candidates, which is quicker than many searches."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, Self

import numpy as np

from whycheck._arrays import Indices
from whycheck.proofs.constraints import Box
from whycheck.proofs.ladders import CandidateValues
from whycheck.proofs.oracle import NO, TOO_CLOSE, Answer, Oracle, SumProver

_MOST_MIXES = 2**15


class Enumeration:
    """Answers as `LimitedOracle.search` does, for any box of its attributes."""

    def __init__(self, oracle: Oracle, candidates: Mapping[int, CandidateValues]) -> None:
        self._oracle, self.candidates = oracle, candidates
        axes = [np.unique(found.bins, return_inverse=True) for found in candidates.values()]
        self._bins, self._places = zip(*axes, strict=True)
        shape = [*map(len, self._bins)]
        mixes = self._rows(np.indices(shape).reshape(len(shape), -1))
        self._classes = oracle.classes(mixes, settles=False).reshape(shape)

    @classmethod
    def of(cls, oracle: Oracle, candidates: Mapping[int, CandidateValues]) -> Self | None:
        """Return None if the mixes are too many, or only the model itself can say their classes."""
        is_small = math.prod(len(found.bins) for found in candidates.values()) <= _MOST_MIXES
        is_read = isinstance(oracle.prover, SumProver)
        return cls(oracle, candidates) if is_small and is_read else None

    def search(self, box: Box, goal: tuple[int, int]) -> Answer:
        """Return the nearest witness."""
        stays = np.zeros(1, np.int64)
        taken = [box[n].nonzero()[0] if n in box else stays for n in self.candidates]
        axes = [places[own] for places, own in zip(self._places, taken, strict=True)]
        classes = self._classes
        for axis, places in enumerate(axes):
            classes = classes.take(places, axis)
        is_close = classes == TOO_CLOSE
        is_reached = (classes != goal[0]) & ~is_close if goal[1] < 0 else classes == goal[1]
        if np.count_nonzero(is_reached):
            by_axis = zip(self.candidates.values(), taken, strict=True)
            distances = reduce(np.add.outer, (found.distances[own] for found, own in by_axis))
            reached = is_reached.nonzero()
            best = distances[reached].argmin()
            cell = [places[own[[best]]] for places, own in zip(axes, reached, strict=True)]
            return Answer(self._rows(cell)[0])
        if not np.count_nonzero(is_close):
            return NO
        cells = tuple(places[own] for places, own in zip(axes, is_close.nonzero(), strict=True))
        self._classes[cells] = self._oracle.classes(self._rows(cells))
        return self.search(box, goal)

    def _rows(self, places: Any) -> Indices:
        rows = np.repeat(self._oracle.at[None], len(places[0]), axis=0)
        for attribute, bins, own in zip(self.candidates, self._bins, places, strict=True):
            rows[:, attribute] = bins[own]
        return rows
