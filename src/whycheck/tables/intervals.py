"""The stretches of a number that a model does not tell apart, and round numbers inside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices
from whycheck.tables.table import Attribute

LARGEST_WHOLE = 2**53 - 1
"""Past this, a float cannot tell whole numbers apart."""
LARGEST = float(np.finfo(np.float32).max)
"""Most libraries refuse a larger number."""

_DIGITS, _FINEST_GRAIN = 17, 6
# A new number goes no further into its interval than these shares of it, of its own size, and of
# the background's range.
_OF_INTERVAL, _OF_SIZE, _OF_RANGE = 0.25, 0.05, 0.02


def number_dtype(dtype: Any) -> np.dtype[Any] | None:
    """Return the NumPy dtype in which a column holds numbers, or None if it holds anything else."""
    plain = getattr(dtype, "numpy_dtype", dtype)
    return (
        plain
        if isinstance(plain, np.dtype) and (plain.kind in "iu" or plain.char in "fd")
        else None
    )


def shortest_decimal(number: float) -> float:
    """Return a float32 as it is written: 0.1, although it widens to 0.10000000149."""
    return float(str(np.float32(number)))


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Tell whether everyday whole numbers lie beyond a dtype."""
    return dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4)


def number_limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the least and the largest number of a dtype that proofs range over."""
    if dtype.kind == "f":
        return -LARGEST, LARGEST
    return max(np.iinfo(dtype).min, -LARGEST_WHOLE), min(np.iinfo(dtype).max, LARGEST_WHOLE)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Sorted, closed intervals whose ends are numbers of the column's dtype."""

    lows: Floats
    highs: Floats
    dtype: np.dtype[Any]
    seen: Floats
    """The background's distinct numbers, in order."""
    are_codes: bool
    """Whether the background has so few numbers that a change should keep to them if it can."""

    @classmethod
    def around(cls, attribute: Attribute, seen: Codes) -> Self:
        """Make one interval of all the numbers of an attribute, of which these levels occur."""
        dtype, numbers = number_dtype(attribute.arrays[0].dtype), attribute.numbers()[seen, 0]
        assert dtype is not None
        lows, highs = np.reshape(number_limits(dtype), (2, 1))
        return cls(lows, highs, dtype, numbers[~np.isnan(numbers)], not attribute.numeric)

    def locate(self, numbers: Floats) -> Indices:
        """Return each number's interval, or -1."""
        places = np.searchsorted(self.lows, numbers, side="right") - 1
        return np.where(numbers <= self.highs[places], places, -1)

    @cached_property
    def span(self) -> tuple[float, float]:
        """The background's least and largest finite number."""
        finite = self.seen[np.isfinite(self.seen)]
        return (finite[0], finite[-1]) if len(finite) else (0, 0)

    def examples(self) -> Floats:
        """Return a number from each interval: one of the background's, if it has any there."""
        first = np.searchsorted(self.seen, self.lows)
        end = np.searchsorted(self.seen, self.highs, side="right")
        middles = np.append(self.seen, 0)[(first + end) // 2]
        from_below, from_above = self.round_ends(self.lows, self.highs)
        unseen = np.where(self.highs < self.span[0], from_above, from_below)
        return np.where(first < end, middles, np.where(self.lows < self.highs, unseen, self.lows))

    def pieces(
        self, low: float, high: float, starts: Sequence[float] = (), stops: Sequence[float] = ()
    ) -> tuple[Floats, Floats]:
        """Return the ends of the intervals within a range, cut to start and stop at these too."""
        low, high = self.inward(low, high)
        after = self._next(0 - self._at_least(-np.array([*stops, high])), 1)
        lows = np.unique(np.r_[self.lows, self._at_least(np.array([*starts, low])), after])
        lows = lows[(self.locate(lows) >= 0) & (low <= lows) & (lows <= high)]
        before_next = np.append(self._next(lows[1:], -1), high)[: len(lows)]
        return lows + 0.0, np.minimum(self.highs[self.locate(lows)], before_next) + 0.0

    def inward(self, low: float, high: float) -> Floats:
        """Return the first and the last number of the dtype in a range."""
        return np.asarray(self._at_least(np.array([low, -high], np.float64)) * [1, -1] + 0.0)

    def are_adjacent(self, lows: Floats, highs: Floats) -> bool:
        return np.array_equal(self._next(highs[:-1], 1), lows[1:])

    def open_sides(self, low: float, high: float, *, is_given: bool) -> tuple[int, ...]:
        """List the sides on which nothing changes past a range. A given one must have no end."""
        least, most = number_limits(self.dtype)
        is_open = (
            self.lows[0] <= least and (low == -np.inf if is_given else low <= self.highs[0]),
            self.highs[-1] >= most and (high == np.inf if is_given else high >= self.lows[-1]),
        )
        return () if is_narrow(self.dtype) else tuple(compress((-1, 1), is_open))

    def entries(self, lows: Floats, highs: Floats) -> Floats:
        """Return the number that a change takes in each piece from below, and that from above."""
        entries, is_wide = np.array([lows, highs]), lows < highs
        entries[:, is_wide] = self.round_ends(lows[is_wide], highs[is_wide])
        if self.are_codes:
            first, end = self.seen.searchsorted(lows), self.seen.searchsorted(highs, "right")
            entries[:, first < end] = self.seen[np.array([first, end - 1])[:, first < end]]
        return entries

    def round_from(self, start: float, stop: float) -> float:
        """Return a round number that lies between two, and near the first."""
        side = 1 if start <= stop else -1
        ends = np.clip([[start], [stop]], *number_limits(self.dtype))
        with np.errstate(all="ignore"):
            return float(side * self._round_above(*(side * ends))[0] + 0.0)

    def round_ends(self, lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
        """Return a round number near the low end of each interval, and one near its high end."""
        with np.errstate(all="ignore"):
            return self._round_above(lows, highs), 0 - self._round_above(-highs, -lows)

    def _round_above(self, lows: Floats, highs: Floats) -> Floats:
        width = self.span[1] - self.span[0]
        reach = np.maximum(_OF_SIZE * abs(lows), 1e-4 * (width or 1))
        reach = np.minimum(reach, _OF_RANGE * width or np.inf)
        ends = lows + np.minimum(reach, _OF_INTERVAL * (highs - lows))
        if self._grain is not None:
            # Where the background has only whole numbers, say, so has the change, if one fits.
            grained = np.ceil(lows * self._grain - 1e-6) / self._grain
            grained += (self._cast(grained) < lows) / self._grain
            ends = np.where(self._cast(grained) <= highs, np.maximum(ends, grained), ends)
        size = np.maximum(np.maximum(abs(lows), abs(ends)), 1e-300)
        powers = np.floor(np.log10(size))[:, None] + 1 - np.arange(_DIGITS)
        # Dividing by a power of ten gives the number that its digits say. Multiplying may not.
        up, down = 10 ** np.maximum(powers, 0), 10 ** np.maximum(-powers, 0)
        counts = np.floor(lows[:, None] * down / up)
        counts += self._cast(counts * up / down) < lows[:, None]
        rounded = counts * up / down
        numbers, single = self._cast(rounded), rounded.astype(np.float32)
        fits = (rounded <= ends[:, None]) & (lows[:, None] <= numbers) & (numbers <= highs[:, None])
        # A number that is safely inside stays there when it is stored in single precision.
        is_safe = (lows[:, None] <= single) & (single <= highs[:, None])
        ranks = fits * (2 if self.dtype.kind != "f" else 1 + is_safe)
        best = numbers[np.arange(len(lows)), ranks.argmax(axis=1)]
        return np.asarray(np.where(ranks.any(axis=1), best, lows) + 0.0)

    @cached_property
    def _grain(self) -> float | None:
        """The least power of ten that makes the background's numbers whole, if a small one does."""
        for factor in 10.0 ** np.arange(_FINEST_GRAIN):
            if np.array_equal(self._cast(np.round(self.seen * factor) / factor), self.seen):
                return float(factor)
        return None

    def _cast(self, numbers: Floats) -> Floats:
        return (
            numbers.astype(self.dtype).astype(np.float64)
            if self.dtype.kind == "f"
            else np.ceil(numbers)
        )

    def _at_least(self, bounds: Floats) -> Floats:
        """Return the first number of the dtype from each bound up. A float32 0.1 counts as 0.1."""
        return np.where(abs(bounds) <= LARGEST, self._cast(bounds.clip(-LARGEST, LARGEST)), bounds)

    def _next(self, numbers: Floats, side: int) -> Floats:
        if self.dtype.kind != "f":
            return numbers + side
        with np.errstate(over="ignore"):
            return np.asarray(np.nextafter(numbers.astype(self.dtype), side * np.inf), np.float64)
