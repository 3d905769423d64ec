"""Where a change may take each attribute of a row, and how far each of those moves is."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, Mask, distinct_rows
from whycheck.proofs.limits import Limit, Limits
from whycheck.proofs.offers import Offers, list_offers, span_of
from whycheck.proofs.oracle import Prover
from whycheck.tables.discretizer import Rows, with_numbers
from whycheck.tables.intervals import Intervals
from whycheck.tables.scales import Member, holds_plain_numbers, members_of

_ACROSS_A_GAP = 2
_MOST_KEPT = 2**14
"""The candidates of one attribute that are kept for later rows with the same value."""


class Line(NamedTuple):
    """Where a number's candidates lie. Together they cover every value that it may move to."""

    values: Floats
    starts: Floats
    """Where the stretch that each one stands for begins, as seen from the row's own value."""
    stops: Floats
    ends: Floats
    """A round number near that stop."""
    sides: Floats
    """1 above the row's own value, -1 below it, and 0 for that or a missing one."""
    endless: tuple[int, ...]
    """The sides on which the last candidate also stands for all that lies beyond it."""


class CandidateValues(NamedTuple):
    """The values that an attribute of a row may take, of which the first is its own."""

    bins: Indices
    levels: Codes
    numbers: Floats
    """As in `Rows`."""
    distances: Floats
    is_offered: Mask
    """False for one that a change may only pass on its way."""
    places: Indices
    """In the attribute's links."""
    facts: Floats
    """What the requirement reads of each."""
    line: Line | None

    def kinds(self) -> Indices:
        """Number the candidates, so that no link and no requirement parts two of one number."""
        return distinct_rows(np.column_stack([self.places, self.facts.view(np.int64)]))[1]


@dataclass(frozen=True, eq=False)
class Ladders:
    """Lists the `CandidateValues` of some rows.

    Distances are Gower's: for each column, a share of the background's range, or 1 for a category.
    """

    prover: Prover
    rows: Rows
    intervals: Mapping[int, Intervals] = field(default_factory=dict)
    ranged: Collection[int] = ()
    """Other numbers, of which what holds at two values holds between them."""
    limits: Limits = field(default_factory=Limits)
    _usual: dict[object, "_Known"] = field(default_factory=dict)
    """What is known of attributes that no limit has a say in. All that `within` makes share it."""

    def within(self, limits: Limits, rows: Rows, ranged: Collection[int]) -> Self:
        """Return the same for these rows and limits, with all that does not depend on them."""
        limited = replace(self, rows=rows, ranged=ranged, limits=limits)
        vars(limited).update(members=self.members, _spans=self._spans)
        return limited

    @cached_property
    def members(self) -> list[list[Member]]:
        return list(map(members_of, self.prover.case.attributes))

    def of(self, attribute: int, position: int) -> CandidateValues:
        """List the candidates for the row at this position."""
        number, intervals = self.rows.numbers[position, attribute], self.intervals.get(attribute)
        own = (self.rows.codes[position, attribute], number.tobytes())
        known = self._known[attribute].lists
        if (found := known.get(own)) is None:
            found = self._list(attribute, position)
            if len(known) * len(found.bins) > _MOST_KEPT:
                known.clear()
            # A number that the background lacks is unlikely to come again.
            if np.isnan(number) or (intervals and number in intervals.seen):
                known[own] = found
        return found

    def intervals_of(self, attribute: int) -> Intervals:
        """Return the intervals of a number, or a single one for all of it, which can round it."""
        if attribute not in self._intervals:
            levels, seen = self.prover.case.attributes[attribute], self.prover.seen[attribute]
            self._intervals[attribute] = Intervals.around(levels, seen)
        return self._intervals[attribute]

    @cached_property
    def _intervals(self) -> dict[int, Intervals]:
        return dict(self.intervals)

    def _list(self, attribute: int, position: int) -> CandidateValues:
        offers = self._known[attribute].offers
        limit = self.limits.of(attribute)
        intervals, members = self.intervals.get(attribute), self.members[attribute]
        own, number = self.rows.codes[position, attribute], self._own_numbers[position, attribute]
        if intervals:
            # No other number of the row's own piece would change anything.
            is_own = (offers.lows <= number) & (number <= offers.highs)
            is_own |= np.isnan(number) & (offers.levels == own)
            if limit.step:
                offers = offers.within(intervals, limit.step.ends(members[0].as_written(number)))
            numbers = np.where(offers.highs < number, offers.from_above, offers.from_below)
            moves = [_Moves(number, numbers, offers.levels - own, is_own)]
        else:
            is_own, numbers = offers.levels == own, offers.lows
            moves = [_Moves.between(member, own, offers.levels) for member in members]
        is_kept, distances = ~is_own, np.zeros(len(is_own))
        step_ends = self.limits.step_ends.get(attribute, ())
        for n, (member, span) in enumerate(zip(members, self._spans[attribute], strict=True)):
            own_limit = self.limits.by_member.get((attribute, n)) or limit._replace(levels=None)
            distances += moves[n].distances(member, span, offers.levels)
            is_kept &= moves[n].allowed(member, own_limit, offers.levels, step_ends)
        places, own_place = self._places(attribute), len(is_own) + position
        if attribute in self.limits.determined:
            is_kept &= ~np.isin(places[: len(is_own)], [-1, places[own_place]])

        kept, facts = is_kept.nonzero()[0], self._facts.get(attribute)
        codes, with_own = np.append(own, offers.levels[kept]), np.append(own_place, kept)
        return CandidateValues(
            self.prover.starts[attribute] + self.prover.bins[attribute][codes],
            codes,
            np.append(self.rows.numbers[position, attribute], numbers[kept]),
            np.append(0, distances[kept]),
            np.append(True, offers.is_offered[kept]),
            places[with_own],
            np.zeros((len(codes), 0)) if facts is None else facts[with_own],
            self._line(attribute, number, offers, kept),
        )

    def _line(self, attribute: int, own: float, offers: Offers, kept: Indices) -> Line | None:
        if not self._known[attribute].is_gapless or not np.isfinite(own):
            return None
        endless: tuple[int, ...] = ()
        if intervals := self.intervals.get(attribute):
            upward = np.hstack([np.full((4, 1), own), np.take(offers[1:5], kept, axis=1)])
            starts, stops, values, ends = np.where(upward[1] < own, upward[[1, 0, 3, 2]], upward)
            endless = self._open_sides(attribute, intervals)
        else:
            # Each value stands for those between it and the one before.
            others = self.members[attribute][0].scale[offers.levels[kept]]
            stops = ends = values = np.append(own, others)
            known = np.unique(values)
            before = np.searchsorted(known, values) - np.nan_to_num(np.sign(values - own))
            starts = known[before.astype(np.int64)]
        return Line(values, starts, stops, ends, np.nan_to_num(np.sign(values - own)), endless)

    def _open_sides(self, attribute: int, intervals: Intervals) -> tuple[int, ...]:
        """List the sides on which neither the model nor a limit tells further numbers apart."""
        limit, requirement = self.limits.of(attribute), self.limits.requirement
        low, high = span_of(attribute, intervals, self.limits)
        starts, stops = requirement.cuts(attribute, intervals.dtype) if requirement else ([], [])
        return tuple(
            side
            for side in intervals.open_sides(low, high, is_given=bool(limit.span))
            if not limit.step
            and all(cut < high if side > 0 else cut > low for cut in starts + stops)
        )

    @cached_property
    def _own_numbers(self) -> Floats:
        """Each row's place on the scale of each attribute's first column."""
        codes, numbers = self.rows.codes.T, self.rows.numbers
        usual = [members[0].scale[own] for members, own in zip(self.members, codes, strict=True)]
        return np.where(np.isnan(numbers), np.transpose(usual), numbers)

    @cached_property
    def _spans(self) -> list[list[float]]:
        """The width of each column's range in the background, or else 1."""

        def span(attribute: int, member: Member) -> float:
            intervals = self.intervals.get(attribute)
            places = intervals.seen if intervals else member.scale[self.prover.seen[attribute]]
            finite = places[np.isfinite(places)]
            return float(np.ptp(finite) or 1) if len(finite) else 1

        return [[span(n, member) for member in own] for n, own in enumerate(self.members)]

    @cached_property
    def _known(self) -> list["_Known"]:
        limits, found = self.limits, []
        for n, members in enumerate(self.members):
            is_limited = n in limits.by_attribute or n in limits.required or members[1:]
            known = {} if is_limited else self._usual
            if (key := (n, n in limits.fixed, n in limits.links.seen)) not in known:
                known[key] = self._learn(n)
            found.append(known[key])
        return found

    def _learn(self, attribute: int) -> "_Known":
        limits, intervals = self.limits, self.intervals.get(attribute)
        if attribute in limits.fixed:
            return _Known(Offers.of_levels(np.zeros(0, np.int32)), False, {})
        offers = list_offers(self.prover, attribute, intervals, limits)
        is_gapless = attribute in self.ranged and attribute not in limits.constrained
        if intervals:
            is_piece = ~np.isnan(offers.lows)
            is_gapless = intervals.are_adjacent(offers.lows[is_piece], offers.highs[is_piece])
        return _Known(offers, is_gapless and attribute not in limits.pointwise, {})

    def _with_own(self, attribute: int) -> tuple[Codes, Floats]:
        """Return the codes and the numbers of an attribute's offers, followed by the rows' own."""
        offers = self._known[attribute].offers
        codes = np.append(offers.levels, self.rows.codes[:, attribute])
        return codes, np.append(offers.from_below, self._own_numbers[:, attribute])

    def _places(self, attribute: int) -> Indices:
        """Return the place of each of those in the attribute's links, or -1."""
        if attribute not in self._known_places:
            (codes, numbers), links = self._with_own(attribute), self.limits.links
            if attribute not in self.intervals:
                is_number = holds_plain_numbers(self.prover.case.attributes[attribute])
                is_new = is_number and ~np.isin(codes, self.prover.seen[attribute])
                numbers = np.where(is_new, self.members[attribute][0].scale[codes], np.nan)
            self._known_places[attribute] = links.places(attribute, codes, numbers)
        return self._known_places[attribute]

    @cached_property
    def _known_places(self) -> dict[int, Indices]:
        return {}

    @cached_property
    def _facts(self) -> dict[int, Floats]:
        """What the requirement reads of each of those."""
        values: dict[int, pd.DataFrame] = {}
        for n in self.limits.required:
            (codes, numbers), attribute = self._with_own(n), self.prover.case.attributes[n]
            if n in self.intervals:
                values[n] = with_numbers(attribute, numbers).levels
                continue
            # Text as categories, so that a level which the rule misspells is refused.
            texts = [name for name, dtype in attribute.ranked.dtypes.items() if dtype.kind == "O"]
            values[n] = attribute.ranked.astype(dict.fromkeys(texts, "category")).iloc[codes]
        return self.limits.requirement.facts(values) if self.limits.requirement else {}


class _Known(NamedTuple):
    offers: Offers
    is_gapless: bool
    """Whether they stand for every value in their range."""
    lists: dict[object, CandidateValues]
    """The candidates of some rows, by their own value."""


class _Moves(NamedTuple):
    """What each offer does to one column of a row."""

    start: float
    ends: Floats
    """These two are on the column's scale."""
    steps: Indices
    """How many codes further each is."""
    stays: Mask

    @classmethod
    def between(cls, member: Member, own: int, levels: Codes) -> Self:
        steps = member.codes[levels] - member.codes[own]
        return cls(member.scale[own], member.scale[levels], steps, steps == 0)

    def distances(self, member: Member, span: float, levels: Codes) -> Floats:
        with np.errstate(invalid="ignore"):
            sizes = abs(self.ends - self.start) / span
        sizes = np.where(np.isnan(sizes), _ACROSS_A_GAP if member.is_ordered else 1, sizes)
        # A row may lie far outside the background, and a gap must still come last.
        sizes[member.is_missing[levels]] = _ACROSS_A_GAP + sizes.max(initial=0)
        return np.where(self.stays, 0, sizes)

    def allowed(
        self, member: Member, limit: Limit, levels: Codes, step_ends: Codes | tuple[()]
    ) -> Mask:
        is_allowed = np.ones(len(levels), bool)
        if limit.direction:
            # Levels are sorted, so their codes part those that round to one place on the scale.
            is_ahead = self.ends > self.start if limit.direction > 0 else self.ends < self.start
            is_next = (self.ends == self.start) & (limit.direction * self.steps > 0)
            is_allowed &= is_ahead | is_next
        if limit.step:
            low, high = ends = member.inward(limit.step.ends(member.as_written(self.start)))
            is_allowed &= (low <= self.ends) & (self.ends <= high)
            is_allowed &= ~np.isin(levels, step_ends) | np.isin(self.ends, ends)
        if limit.levels is not None:
            is_allowed &= np.isin(member.codes[levels], limit.levels)
        return is_allowed | self.stays
