"""The values that an attribute may change to, whatever the row."""

from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Mask
from whycheck.proofs.limits import Limits
from whycheck.proofs.oracle import Prover
from whycheck.tables.intervals import Intervals


class Offers(NamedTuple):
    """Some levels; or pieces of intervals, in each of which no limit or link changes.

    The numbers are NaN for a level that stands for itself.
    """

    levels: Codes
    lows: Floats
    highs: Floats
    from_below: Floats
    from_above: Floats
    """The round number that a change takes in each piece, when it comes from that side."""
    is_offered: Mask
    """False for a piece that a change may only pass on its way."""

    @classmethod
    def of_levels(cls, levels: Codes) -> Self:
        blank = np.full(len(levels), np.nan)
        return cls(levels, blank, blank, blank, blank, np.ones(len(levels), bool))

    def within(self, intervals: Intervals, ends: Floats) -> Self:
        """Cut the pieces to a range. One that lies outside it gets NaN."""
        low, high = intervals.inward(*ends)
        lows, highs = np.maximum(self.lows, low), np.minimum(self.highs, high)
        numbers = np.where(lows <= highs, [lows, highs, self.from_below, self.from_above], np.nan)
        if (is_cut := (lows <= highs) & ((self.lows < lows) | (highs < self.highs))).any():
            numbers[2:, is_cut] = intervals.entries(lows[is_cut], highs[is_cut])
        return self._replace(**dict(zip(self._fields[1:5], numbers, strict=True)))


def list_offers(
    prover: Prover, attribute: int, intervals: Intervals | None, limits: Limits
) -> Offers:
    limit, levels = limits.of(attribute), prover.seen[attribute]
    levels = levels if limit.levels is None else limit.levels
    if intervals is None:
        levels = np.union1d(levels, limits.step_ends.get(attribute, levels))
        size = len(prover.bins[attribute])
        counts = np.bincount(prover.case.training[:, attribute], minlength=size)
        # Among equally near levels, the commonest wins.
        return Offers.of_levels(levels[np.argsort(-counts[levels], kind="stable")])
    lows, highs, is_offered = _pieces(attribute, intervals, limits)
    (from_below, from_above), codes = intervals.entries(lows, highs), intervals.locate(lows)
    pieces = Offers(codes.astype(np.int32), lows, highs, from_below, from_above, is_offered)
    gaps = Offers.of_levels(levels[levels == len(intervals.lows)])
    return Offers._make(np.r_[own, gaps[n]] for n, own in enumerate(pieces))


def span_of(attribute: int, intervals: Intervals, limits: Limits) -> tuple[float, float]:
    """Return the range within which a number may move, which is empty if it has only gaps."""
    seen = intervals.seen
    return limits.of(attribute).span or ((seen[0], seen[-1]) if len(seen) else (1, 0))


def _pieces(attribute: int, intervals: Intervals, limits: Limits) -> tuple[Floats, Floats, Mask]:
    points, (low, high) = limits.of(attribute).numbers, span_of(attribute, intervals, limits)
    if points is None and attribute in limits.kept_to_values:
        points = np.append(intervals.seen, intervals.inward(low, high))
        # An end that the user left out is no value to take.
        is_given = np.isfinite(points) | np.isin(points, intervals.seen)
        points = points[is_given & (intervals.locate(points) >= 0)]
        low, high = intervals.inward(low, high)
        points = points[(low <= points) & (points <= high)]
    if points is not None and attribute in limits.pointwise:
        return (points := np.unique(points)), points, np.ones(len(points), bool)
    requirement = limits.requirement
    starts, stops = requirement.cuts(attribute, intervals.dtype) if requirement else ([], [])
    if points is not None:
        # Halfway between two values, a link starts to take a number for the other.
        starts = [*starts, *points]
        stops = [*stops, *points, *intervals.seen[1:] / 2 + intervals.seen[:-1] / 2]
    lows, highs = intervals.pieces(low, high, starts, stops)
    return lows, highs, np.ones(len(lows), bool) if points is None else np.isin(lows, points)
