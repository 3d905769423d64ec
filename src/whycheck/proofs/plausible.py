"""Finds the links between attributes that a background shows, which a plausible change keeps.

A level *excludes* one of another attribute if independence predicts many rows with both, and the
background has almost none. An attribute *determines* another if nearly all the rows at each of its
levels share one level of the other, far beyond chance. Links count rows, whatever their weights. A
pair that the explained row already has stays allowed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck.tables.table import Attribute, Table

MOST_LEVELS = 50
RARE, LEAST_EXPECTED = 0.01, 10
"""Rows all but never occur if they are under that share of those expected, and those so many."""


class AttributeLink(NamedTuple):
    """The pairs of levels of two attributes that no change may make."""

    first: int
    second: int
    counts: Indices
    """The background's rows with each pair. Levels go by their *place* among those that it has."""
    is_allowed: Mask
    """For each pair. The last row and column are for a level that the background lacks."""
    determines: bool
    """Whether each level of the first goes with one level of the second."""
    is_mutual: bool
    """Whether the reverse holds too."""


@dataclass(frozen=True, eq=False)
class AttributeLinks:
    """All of a background's links, and what it takes to find a value's place in them."""

    links: Sequence[AttributeLink] = ()
    attributes: Sequence[Attribute] = ()
    """With the background's own values as levels."""
    seen: dict[int, Codes] = field(default_factory=dict)
    """For each linked attribute, the level at each place."""
    recoded: Sequence[Codes] = ()
    """For each attribute, the code that the search has for each level, if that is another."""

    @classmethod
    def of(cls, table: Table, training: Codes, recoded: Sequence[Codes] = ()) -> Self:
        """Count the pairs of levels in these rows."""
        seen = [np.flatnonzero(np.bincount(codes)).astype(np.int32) for codes in training.T]
        few = [n for n, levels in enumerate(seen) if 1 < len(levels) <= MOST_LEVELS]
        # Only an attribute with as many levels can determine another, so those come first.
        few.sort(key=lambda n: (-len(seen[n]), table.names[n]))
        places = np.array([np.searchsorted(seen[n], training[:, n]) for n in few], np.int32)
        links = list(_find_links(few, places))
        linked = {n: seen[n] for link in links for n in (link.first, link.second)}
        return cls(links, table.attributes, linked, recoded)

    def places(self, attribute: int, codes: Codes, numbers: Floats) -> Indices:
        """Return each value's place, or -1. Where a number is given, it is that of the nearest."""
        if (seen := self.seen.get(attribute)) is None:
            return np.full(len(codes), -1)
        is_same = codes[:, None] == (self.recoded[attribute][seen] if self.recoded else seen)
        places = np.where(is_same.any(axis=1), is_same.argmax(axis=1), -1)
        if (is_number := np.isfinite(numbers)).any():
            gaps = abs(numbers[is_number, None] - self.attributes[attribute].numbers()[seen, 0])
            places[is_number] = np.where(np.isnan(gaps), np.inf, gaps).argmin(axis=1)
        return places


def _find_links(attributes: list[int], places: Codes) -> Iterator[AttributeLink]:
    """Compare each attribute with all the later ones at once. `places` is attributes x rows."""
    if len(attributes) < 2:
        return
    starts, count = np.append(0, np.cumsum(places.max(axis=1) + 1)), places.shape[1]
    totals = np.concatenate(list(map(np.bincount, places)))
    for n in range(len(attributes) - 1):
        size, ends = starts[n + 1] - starts[n], starts[n + 1 :] - starts[n + 1]
        later = zip(places[n + 1 :], np.diff(ends), strict=True)
        pairs = (np.bincount(other * size + places[n], minlength=size * k) for other, k in later)
        counts = np.concatenate(list(pairs)).reshape(-1, size).T
        expected = np.outer(totals[starts[n] : starts[n + 1]], totals[starts[n + 1] :]) / count
        is_rare = (expected >= LEAST_EXPECTED) & (counts < RARE * expected)
        commonest = np.maximum.reduceat(counts, ends[:-1], axis=1).sum(axis=0)
        may_be_linked = np.logical_or.reduceat(is_rare.any(axis=0), ends[:-1])
        for other in np.flatnonzero(may_be_linked | (commonest > (1 - RARE) * count)).tolist():
            own = slice(ends[other], ends[other + 1])
            pair = attributes[n], attributes[n + 1 + other], counts[:, own]
            if _determines(counts[:, own]):
                is_allowed = np.ones(np.add(counts[:, own].shape, 1), bool)
                is_allowed[:-1] = counts[:, own].argmax(axis=1)[:, None] == range(len(is_allowed.T))
                yield AttributeLink(*pair, is_allowed, True, _determines(counts[:, own].T))
            elif may_be_linked[other]:
                yield AttributeLink(*pair, ~np.pad(is_rare[:, own], (0, 1)), False, False)


def _determines(counts: Indices) -> bool:
    """Tell whether each row of the table has all but a hundredth in one cell, and not by chance."""
    totals, strays = counts.sum(axis=1), counts.sum(axis=1) - counts.max(axis=1)
    # One row of each level says where the others belong.
    by_chance = (totals.sum() - len(totals)) * (1 - counts.sum(axis=0).max() / totals.sum())
    is_clear = by_chance >= LEAST_EXPECTED and strays.sum() < RARE * by_chance
    return bool(is_clear and (strays < RARE * totals).all())
