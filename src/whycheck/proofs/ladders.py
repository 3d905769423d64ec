"""Where a change may take each attribute, from the nearest value to the furthest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_integer_dtype, is_numeric_dtype

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck.proofs.oracle import Prover
from whycheck.tables.intervals import Intervals
from whycheck.tables.table import Attribute

_ACROSS_A_GAP = 2


@dataclass(frozen=True)
class Limits:
    """What a change may do. Attributes are given by position."""

    directions: Mapping[int, int] = field(default_factory=dict)
    """1 for only up, and -1 for only down."""
    levels: Mapping[int, Codes] = field(default_factory=dict)
    """The only codes to change to."""
    numbers: Mapping[int, Floats] = field(default_factory=dict)
    """The only numbers to change to, of an attribute whose codes stand for intervals."""


class CandidateValues(NamedTuple):
    """The bins that an attribute may take, from its own outward, each with its nearest level."""

    bins: Indices
    levels: Codes
    distances: Floats
    numbers: Floats
    """As in `Rows`."""


def scale_of(attribute: Attribute) -> Floats | None:
    """Place each level on a line, with NaN for a missing one. Give None if they have no order."""
    if len(attribute.columns) > 1:
        return None
    levels = attribute.levels.iloc[:, 0]
    if is_integer_dtype(levels) and np.nanmax(np.abs(attribute.numbers()), initial=0) >= 2**53:
        # From the least, since as floats such neighbours would be one number.
        least = int(levels.min())
        return np.array([np.nan if pd.isna(n) else int(n) - least for n in levels], np.float64)
    if attribute.numeric or is_numeric_dtype(levels):
        return attribute.numbers()[:, 0]
    held = infer_dtype(levels)
    if held in ("decimal", "integer", "floating", "mixed-integer-float"):
        return pd.to_numeric(levels).to_numpy(np.float64, na_value=np.nan)
    if held in ("date", "datetime", "datetime64", "timedelta64"):
        times = levels if held == "timedelta64" else pd.to_datetime(levels, utc=True)
        return np.asarray((times - times.min()).dt.total_seconds())
    if attribute.ordered:
        return np.where(levels.isna(), np.nan, levels.cat.codes)
    return None


@dataclass(frozen=True, eq=False)
class Ladders:
    """Lists each attribute's `CandidateValues` from any value of its own.

    Distances are Gower's: a share of the background's range, or 1 between categories.
    """

    prover: Prover
    intervals: Mapping[int, Intervals] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)

    def within(self, limits: Limits) -> Self:
        """Return the same under these limits, with all that does not depend on them."""
        limited = replace(self, limits=limits)
        vars(limited).update(
            {name: getattr(self, name) for name in ("scales", "_spans", "is_missing", "_usual")}
        )
        return limited

    @property
    def limited(self) -> list[int]:
        """The attributes that a change may take to other bins than proofs range over."""
        every = range(len(self.scales)) if self.prover.domain else ()
        return sorted({*every, *self.limits.directions, *self.limits.levels})

    def of(self, attribute: int, own: int, number: float = np.nan) -> CandidateValues:
        """List the candidates from that level, or from that number if the level is an interval."""
        levels, numbers = self._offers[attribute]
        distances = np.ones(len(levels))
        if (scale := self.scales[attribute]) is not None:
            places = np.where(np.isnan(numbers), scale[levels], numbers)
            with np.errstate(invalid="ignore"):
                moves = (places - (scale[own] if np.isnan(number) else number)) / self._spans[
                    attribute
                ]
            distances = np.where(np.isnan(moves), _ACROSS_A_GAP, np.abs(moves))
            if direction := self.limits.directions.get(attribute):
                # Levels are sorted, so their codes part those that round to one place on the scale.
                is_ahead = direction * np.where(moves == 0, levels - own, moves) > 0
                levels, numbers, distances = (
                    levels[is_ahead],
                    numbers[is_ahead],
                    distances[is_ahead],
                )
        # A row may lie far outside the background, and a gap must still come last.
        distances[self.is_missing[attribute][levels]] = _ACROSS_A_GAP + distances.max(initial=0)
        levels, numbers = np.concatenate([[own], levels]), np.concatenate([[number], numbers])
        distances = np.concatenate([[0], distances])
        nearest = np.argsort(distances, kind="stable")
        bins = self.prover.starts[attribute] + self.prover.bins[attribute][levels[nearest]]
        first = np.sort(np.unique(bins, return_index=True)[1])
        chosen = nearest[first]
        return CandidateValues(bins[first], levels[chosen], distances[chosen], numbers[chosen])

    @cached_property
    def scales(self) -> list[Floats | None]:
        return list(map(scale_of, self.prover.case.attributes))

    @cached_property
    def _spans(self) -> list[float]:
        """The width of each attribute's range in the background, or else 1."""
        spans = []
        for attribute, (scale, seen) in enumerate(zip(self.scales, self.prover.seen, strict=True)):
            places = np.zeros(0) if scale is None else scale[seen]
            places = self.intervals[attribute].seen if attribute in self.intervals else places
            finite = places[np.isfinite(places)]
            spans.append(float(np.ptp(finite) or 1) if len(finite) else 1)
        return spans

    @cached_property
    def is_missing(self) -> list[Mask]:
        return [each.levels.isna().any(axis=1).to_numpy() for each in self.prover.case.attributes]

    @cached_property
    def _usual(self) -> list[tuple[Codes, Floats]]:
        """What each attribute may change to without limits: all that is within the background."""
        offers = []
        for attribute, levels in enumerate(self.prover.seen):
            numbers = np.zeros(0)
            if intervals := self.intervals.get(attribute):
                levels = levels[self.is_missing[attribute][levels]]
                numbers = (
                    intervals.destinations(*intervals.seen[[0, -1]])
                    if len(intervals.seen)
                    else numbers
                )
            offers.append(self._offer(attribute, levels, numbers))
        return offers

    @cached_property
    def _offers(self) -> list[tuple[Codes, Floats]]:
        offers = list(self._usual)
        for attribute, levels in self.limits.levels.items():
            offers[attribute] = self._offer(
                attribute, np.unique(levels), self.limits.numbers.get(attribute, np.zeros(0))
            )
        return offers

    def _offer(self, attribute: int, levels: Codes, numbers: Floats) -> tuple[Codes, Floats]:
        """Join levels and numbers as in `Rows`. Among equally near levels, the commonest wins."""
        bins = self.prover.bins[attribute]
        if (scale := self.scales[attribute]) is not None:
            levels = _ends_of_runs(levels, 2 * bins + np.isnan(scale), scale)
        counts = np.bincount(self.prover.case.training[:, attribute], minlength=len(bins))
        levels = levels[np.argsort(-counts[levels], kind="stable")]
        located = self.intervals[attribute].locate(numbers) if len(numbers) else levels[:0]
        return np.append(located, levels), np.append(numbers, np.full(len(levels), np.nan))


def _ends_of_runs(levels: Codes, kinds: Codes, scale: Floats) -> Codes:
    """Of some levels, the lowest and highest in each run of one kind. No other can be nearest."""
    order = np.argsort(scale, kind="stable")
    runs = np.cumsum(np.diff(kinds[order], prepend=-1) != 0)[is_given := np.isin(order, levels)]
    is_end = (np.diff(runs, prepend=-1) != 0) | (np.diff(runs, append=-1) != 0)
    return np.asarray(order[is_given][is_end], dtype=np.int32)
