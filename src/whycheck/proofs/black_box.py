"""Searches a model that can only be asked about rows. A no is proven by trying them all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whycheck._arrays import Codes, Indices, Mask
from whycheck.proofs.oracle import CALL, NO, QUERY, UNKNOWN, Answer, Oracle, Prover

_SAMPLE, _FIRST_CALL, _CELLS_PER_CALL = 500, 512, 2**21
_SHARE_FOR_SEVERAL = 8
"""There are many sets of several attributes, so none may take over one part in this many."""


@dataclass(eq=False, kw_only=True)
class BlackBoxProver(Prover):
    obstacle: str = ""
    """Why its structure is not searched, where models of its kind usually are."""
    used: Mask | None = None
    """The attributes that may matter, where some are known not to."""

    @property
    def method(self) -> str:
        if self.is_small:
            return "trying every possible row"
        return "a bounded search of the model's outputs"

    @cached_property
    def bins(self) -> Sequence[Codes]:
        sizes = self.case.queries.sizes
        used = np.ones(len(sizes), dtype=bool) if self.used is None else self.used
        return [np.arange(size, dtype=np.int32) * n for size, n in zip(sizes, used, strict=True)]

    @cached_property
    def on_grid(self) -> Mask:
        return self.mark_bins(self.grid)

    def oracle(self, row: Codes, own: int) -> "BlackBoxOracle":
        return BlackBoxOracle(self, row, own)


@dataclass(eq=False)
class BlackBoxOracle(Oracle):
    prover: BlackBoxProver

    def flip(self, free: Sequence[int], is_open: Mask, most: int) -> Answer:
        prover, starts = self.prover, self.prover.starts
        if most < CALL and not prover.is_small:
            return UNKNOWN
        whole = [starts[n] + np.flatnonzero(is_open[starts[n] : starts[n + 1]]) for n in free]
        if prover.is_small:
            return self._tried(free, _combinations(whole, len(self.row)))
        grid = [np.union1d(each[prover.on_grid[each]], each[[0, -1]]) for each in whole]
        on_grid, in_all = (math.prod(map(len, each)) for each in (grid, whole))
        has_grid = on_grid * QUERY <= most
        first = _combinations(grid, len(self.row)) if has_grid else _sample(grid, most // QUERY)
        answer = self._tried(free, first)
        if answer.witness is not None or (has_grid and on_grid == in_all):
            return answer
        if in_all * QUERY * (_SHARE_FOR_SEVERAL if len(free) > 1 else 1) > most:
            return UNKNOWN
        return self._tried(free, _combinations(whole, len(self.row)))

    def _tried(self, free: Sequence[int], batches: Iterator[Indices]) -> Answer:
        for values in batches:
            rows = np.repeat(self.at[None], len(values), axis=0)
            rows[:, free] = values
            self.left -= 0 if self.prover.is_small else max(CALL, QUERY * len(rows))
            if (flipping := rows[self.is_rival(self.prover.decide(self.codes(rows)))]).size:
                return Answer(flipping[(flipping != self.at).sum(axis=1).argmin()])
        return NO


def _combinations(choices: list[Indices], width: int) -> Iterator[Indices]:
    """Yield every combination, in batches that grow, since a flip is often among the first."""
    start, count, total = 0, _FIRST_CALL, math.prod(map(len, choices))
    while start < total:
        rest, columns = np.arange(start, min(start + count, total)), []
        for each in choices:
            rest, places = np.divmod(rest, len(each))
            columns.append(each[places])
        yield np.column_stack(columns)
        start, count = start + count, min(8 * count, _CELLS_PER_CALL // width)


def _sample(choices: list[Indices], most: int) -> Iterator[Indices]:
    rng = np.random.default_rng(0)
    yield np.column_stack([rng.choice(each, min(_SAMPLE, most)) for each in choices])
