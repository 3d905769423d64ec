"""Whether a change's numbers have room to go further, and how far the new class then holds.

Trees have spikes, so the nearest value that changes the class may be one that nobody could rely on.
Room asks the opposite of the usual question: can any allowed row, a little further along each move,
lack the new class? The same question widens each interval.
"""

from typing import NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices, Mask
from whycheck.proofs.constraints import Box, Point
from whycheck.proofs.ladders import Line
from whycheck.proofs.limited import LimitedOracle
from whycheck.rules.requirement import Conflict
from whycheck.tables.intervals import LARGEST_WHOLE

ROOM = 0.25
"""The share of its length for which a move must hold further, unless a limit comes first."""


class Stretch(NamedTuple):
    """How far past its new value a number may go, whatever the others do within their own."""

    end: float
    has_room: bool
    is_last: bool
    """Whether `end` is that of the range within which the number may move."""
    is_endless: bool
    """Whether the class also holds for every number beyond that."""


class Room:
    """Proves that all the rows in some box have one class."""

    def __init__(self, oracle: LimitedOracle, becomes: int, free: list[int], most: int) -> None:
        """`free` is the attributes that the change may move. A question takes `most` nodes."""
        self._oracle, self._goal, self._free, self._most = oracle, (becomes, -1), free, most
        self.becomes = becomes
        self._conflicts: dict[bytes, Conflict | None] = {}
        self.is_proven = True

    def conflict(self, point: Point) -> Conflict | None:
        """Return None if the point has room. Otherwise, all that lack it for the same reason."""
        if (key := point.tobytes()) not in self._conflicts:
            self._conflicts[key] = self._find_conflict(point)
        return self._conflicts[key]

    def _find_conflict(self, point: Point) -> Conflict | None:
        oracle, lines = self._oracle, self._lines(point)
        if not lines:
            return None
        box = self._box(point) | {
            n: _ahead(line, point[n], _reach(line)[point[n]]) for n, line in lines.items()
        }
        failing, is_known = oracle.find(box, self._nodes(), self._goal)
        if failing is None and is_known:
            return None
        self.is_proven &= is_known
        failing = point if failing is None else failing
        conflict = {n: oracle.constraints.alike(n, point[n]) for n in self._free if n not in lines}
        for n, line in lines.items():
            side, start = line.sides[failing[n]], line.starts[failing[n]]
            is_before = (line.sides == side) & (side * line.starts <= side * start)
            conflict[n] = is_before & (side * start <= side * _reach(line))
        return conflict

    def _nodes(self) -> int:
        return max(min(self._most, self._oracle.left // 2), 1)

    def stretches(self, point: Point, *, has_room: bool) -> dict[int, Stretch]:
        """Widen the point to a box: each number by its room, and then as far as it will go."""
        oracle, box, lines = self._oracle, self._box(point), self._lines(point)
        is_narrow = dict.fromkeys(lines, False)
        for is_first in (True, False):
            for n, line in lines.items():
                side = line.sides[point[n]]
                reach = _reach(line)[point[n]] if is_first else side * np.inf
                more = np.flatnonzero(_ahead(line, point[n], reach) & ~box[n])
                more = self._allowed(box, n, more[np.argsort(side * line.starts[more])])
                count = len(more) if is_first and has_room else self._holding(box, n, more)
                box[n][more[:count]] = True
                is_narrow[n] |= is_first and count < len(more)
        ladders = oracle.constraints.ladders
        stretches = {}
        for n, line in lines.items():
            side, reach = line.sides[point[n]], _reach(line)[point[n]]
            last = np.where(box[n], side * line.starts, -np.inf).argmax()
            is_last = not (_ahead(line, last, side * np.inf) & ~box[n]).any()
            least = line.values[point[n]] if side * reach > side * line.stops[last] else reach
            end = line.stops[last] if is_last else line.ends[last]
            if side * end < side * least:
                end = ladders.intervals_of(n).round_from(line.stops[last], least)
            is_endless = is_last and side in line.endless
            end = side * np.inf if is_endless and abs(end) >= LARGEST_WHOLE else end
            stretches[n] = Stretch(float(end), not is_narrow[n], is_last, is_endless)
        return stretches

    def rounded(self, attribute: int, candidate: int, stretch: Stretch) -> float | None:
        """Return a rounder number a little further into the stretch, if one keeps its room."""
        ladders, line = self._oracle.constraints.ladders, self._oracle.candidates(attribute).line
        assert line is not None
        intervals = ladders.intervals_of(attribute)
        side = line.sides[candidate]
        own, value = line.values[[0, candidate]]
        start = line.starts[candidate] if attribute in ladders.intervals else value
        is_spare = stretch.is_last or not stretch.has_room
        stop = stretch.end if is_spare else own + (stretch.end - own) / (1 + ROOM)
        is_kept = intervals.are_codes or attribute in ladders.limits.kept_to_values
        if is_kept or side * stop <= side * value:
            return None
        number = intervals.round_from(start, stop)
        return number if side * number > side * value else None

    def _allowed(self, box: Box, attribute: int, more: Indices) -> Indices:
        """Keep the first of these candidates, up to one with which the box breaks a constraint."""
        constraints = self._oracle.constraints
        if attribute in constraints.ladders.limits.constrained:
            firsts = np.unique(constraints.kinds(attribute)[more], return_index=True)[1]
            for place in np.sort(firsts):
                tried = box | {attribute: _only(box[attribute], more[place])}
                if not constraints.allows_all(tried):
                    return more[:place]
        return more

    def _holding(self, box: Box, attribute: int, more: Indices) -> int:
        """Count the first of these candidates with which the whole box is proven to hold."""
        oracle, count = self._oracle, len(more)
        bins = oracle.candidates(attribute).bins[more]
        while count:
            tried = box | {attribute: _only(box[attribute], more[:count])}
            failing, is_known = oracle.search(tried, self._nodes(), self._goal)
            if failing is None and is_known:
                break
            count = count // 2 if failing is None else int((bins == failing[attribute]).argmax())
        return count

    def _lines(self, point: Point) -> dict[int, Line]:
        """Return the lines of the numbers that the point moves."""
        lines = {n: self._oracle.candidates(n).line for n in point.nonzero()[0].tolist()}
        return {n: line for n, line in lines.items() if line and line.sides[point[n]]}

    def _box(self, point: Point) -> Box:
        candidates = self._oracle.candidates
        return {n: _only(candidates(n).is_offered, point[n]) for n in point.nonzero()[0].tolist()}


def _reach(line: Line) -> Floats:
    """Return how far each candidate must hold."""
    return np.asarray(line.values + ROOM * (line.values - line.values[0]))


def _ahead(line: Line, first: int | np.integer, reach: float) -> Mask:
    """Mark a candidate, and those beyond it that stand for a value within the reach."""
    side = line.sides[first]
    starts = side * line.starts
    return np.asarray((line.sides == side) & (starts[first] <= starts) & (starts <= side * reach))


def _only(like: Mask, chosen: Indices | np.integer) -> Mask:
    mask = np.zeros(len(like), bool)
    mask[chosen] = True
    return mask
