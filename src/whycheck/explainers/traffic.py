"""Counts the rows that an explainer sends to the model, and keeps a sample of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck.tables.encoding import Encoding

SAMPLE_SIZE = 4_096


class Traffic:
    """Every row is kept with one probability, which halves whenever the sample grows too large."""

    def __init__(self) -> None:
        self._is_paused = False
        self.clear()

    def clear(self) -> None:
        self.count = 0
        """Repeats included."""
        self.evaluated = 0
        """Those that the model itself had to work out."""
        self._rate, self._all_seen = 1.0, True
        self._kept: list[Floats] = []
        self._rng = np.random.default_rng(0)

    def record(self, count: int, inputs_at: Callable[[Indices], Floats]) -> None:
        """`inputs_at` builds the encoded rows at some of the positions from 0 to `count`."""
        if self._is_paused:
            return
        self.count += count
        while self.count * self._rate > SAMPLE_SIZE:
            self._rate /= 2
            if self._kept:
                kept = np.concatenate(self._kept)
                self._kept = [kept[self._rng.random(len(kept)) < 0.5]]
        if self._rate == 1:
            self._kept.append(inputs_at(np.arange(count)))
        elif drawn := self._rng.binomial(count, self._rate):
            self._kept.append(inputs_at(self._rng.integers(count, size=drawn)))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a shortcut to queries that have been recorded already."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def count_unseen(self, count: int) -> None:
        """Rows that reach the model in a form other than encoded columns."""
        self.count += count
        self.evaluated += count
        self._all_seen = False

    def impossible_share(self, encoding: Encoding) -> float | None:
        if not self._all_seen:
            return None
        return float(encoding.impossible(np.concatenate(self._kept)).mean()) if self.count else 0.0
