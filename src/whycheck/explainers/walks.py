"""Walks from background rows to an explained row, which change one attribute at a time."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, compiled
from whycheck.models.additive import Additive
from whycheck.models.ensemble import SLOTS, TreeEnsemble, Words, add_leaves, slot_of
from whycheck.models.joint import JointSum
from whycheck.models.parts import Sum, TreesAndTerms


class Walks(NamedTuple):
    """Some walks to one row.

    Their *stops* are that row; then each other row, followed by the mixes that lie between the two
    in each of its orders.
    """

    row: Codes
    others: Codes
    turns: Indices
    """Others x orders x turns: the attributes in which the rows differ, and then anything."""
    lengths: Indices
    """For each other row, the number of those attributes."""
    stops: int

    @classmethod
    def draw(cls, row: Codes, others: Codes, orders: int | None, rng: np.random.Generator) -> Self:
        """Walk from each other row in so many random orders; with None, in one and its reverse.

        An attribute on which two rows agree takes no step.
        """
        lengths = np.count_nonzero(others != row, axis=1)
        turns = np.empty((len(others), orders or 2, lengths.max()), np.int64)
        _shuffle(row, others, rng.random((orders or 1, lengths.sum())), turns)
        stops = 1 + len(others) + turns.shape[1] * int(np.maximum(lengths - 1, 0).sum())
        return cls(row, others, turns, lengths, stops)

    def mixes(self) -> Codes:
        """Return stops x attributes."""
        return _mixes(*self)

    def sums(self, parts: Sum) -> Floats:
        """Return `parts.at(self.mixes())`, where possible without visiting a mix's attributes."""
        if isinstance(parts, TreesAndTerms):
            return self.sums(parts.trees) + self.sums(parts.terms)
        if isinstance(parts, Additive):
            ends = parts.at(np.vstack([self.row, self.others]))
            return _sums_of_terms(*self, ends, parts.starts, parts.values)
        if needs_mixes(parts):
            return parts.at(self.mixes())
        assert isinstance(parts, TreeEnsemble)
        sets = parts.leaf_sets
        return _sums_of_leaves(*self, *sets[:4], sets.values, sets.groups)

    def gains(self, outputs: Floats) -> Floats:
        """Return others x attributes x columns: the mean step in each column of stops' outputs."""
        return _gains(np.ascontiguousarray(outputs), self.turns, self.lengths, len(self.row))


def needs_mixes(parts: Sum) -> bool:
    """Tell whether `Walks.sums` has to write out every attribute of every stop."""
    trees = parts.trees if isinstance(parts, TreesAndTerms) else parts
    return (
        not trees.affords_leaf_sets
        if isinstance(trees, TreeEnsemble)
        else isinstance(trees, JointSum)
    )


@compiled
def _shuffle(row: Codes, others: Codes, draws: Floats, turns: Indices) -> None:
    """Fill in an order for each line of draws, by Fisher and Yates. One more is the reverse."""
    differing, used = np.empty(len(row), np.int64), 0
    for other in range(len(others)):
        length = 0
        for attribute in range(len(row)):
            differing[np.uint64(length)] = attribute
            length += others[other, attribute] != row[attribute]
        for order in range(len(draws)):
            for turn in range(length):
                place = np.uint64(draws[order, used + turn] * (turn + 1))
                turns[other, order, turn] = turns[other, order, place]
                turns[other, order, place] = differing[turn]
        for turn in range(length if turns.shape[1] > len(draws) else 0):
            turns[other, 1, turn] = turns[other, 0, length - 1 - turn]
        used += length


@compiled
def _mixes(row: Codes, others: Codes, turns: Indices, lengths: Indices, stops: int) -> Codes:
    mixes, stop = np.empty((stops, len(row)), dtype=np.int32), 1
    for cell in range(len(row)):
        mixes[0, cell] = row[cell]
    for other in range(len(others)):
        start, stop = stop, stop + 1
        for cell in range(len(row)):
            mixes[start, cell] = others[other, cell]
        for order in turns[other]:
            for turn in range(lengths[other] - 1):
                before = stop - 1 if turn else start
                for cell in range(len(row)):
                    mixes[stop, cell] = mixes[before, cell]
                mixes[stop, order[turn]] = row[order[turn]]
                stop += 1
    return mixes


@compiled
def _gains(outputs: Floats, turns: Indices, lengths: Indices, width: int) -> Floats:
    gains, stop, share = np.zeros((len(turns), width, outputs.shape[1])), 1, 1 / turns.shape[1]
    for other in range(len(turns)):
        start, stop = stop, stop + 1
        for order in range(turns.shape[1]):
            before = np.uint64(start)
            for turn in range(lengths[other]):
                is_inner, attribute = turn < lengths[other] - 1, turns[other, order, turn]
                after = np.uint64(stop if is_inner else 0)
                for column in range(outputs.shape[1]):
                    step = outputs[after, column] - outputs[before, column]
                    gains[other, np.uint64(attribute), column] += share * step
                before, stop = after, stop + is_inner
    return gains


@compiled
def _sums_of_terms(
    row: Codes,
    others: Codes,
    turns: Indices,
    lengths: Indices,
    stops: int,
    ends: Floats,
    starts: Indices,
    terms: Floats,
) -> Floats:
    """Swap one term at each step. `ends` has the sums of the row and of the others."""
    sums, total, stop = np.empty((stops, terms.shape[1])), np.empty(terms.shape[1]), 1
    for output in range(len(total)):
        sums[0, output] = ends[0, output]
    for other in range(len(others)):
        for output in range(len(total)):
            sums[stop, output] = ends[1 + other, output]
        stop += 1
        for order in range(turns.shape[1]):
            for output in range(len(total)):
                total[output] = ends[1 + other, output]
            for turn in range(lengths[other] - 1):
                attribute = np.uint64(turns[other, order, turn])
                own = np.uint64(starts[attribute] + row[attribute])
                theirs = np.uint64(starts[attribute] + others[other, attribute])
                for output in range(len(total)):
                    total[output] += terms[own, output] - terms[theirs, output]
                    sums[np.uint64(stop), output] = total[output]
                stop += 1
    return sums


# In a fixed order, a step that changes no leaf gains exactly 0.
@partial(compiled, reorders=False)
def _sums_of_leaves(
    row: Codes,
    others: Codes,
    turns: Indices,
    lengths: Indices,
    stops: int,
    allowed: Words,
    varying: Indices,
    starts: Indices,
    by_level: Words,
    values: Floats,
    groups: Indices,
) -> Floats:
    """Intersect the leaves that the attributes already changed allow with those that the rest do.

    Both sets grow by one attribute at a time, so a step costs the same however many there are.
    """
    words, width = allowed.shape[1], len(values)
    sums, slots = np.empty((stops, (len(groups) - 1) * width)), np.empty(words, np.uint32)
    own, theirs = np.zeros(len(row), np.uint32), np.zeros(len(row), np.uint32)
    rest, done = np.empty((turns.shape[2] + 1, words), np.uint32), np.empty(words, np.uint32)
    for each in range(len(varying)):
        own[varying[each]] = by_level[starts[each] + row[varying[each]]]
    stop = 0
    # The row itself comes first, as a walk of no steps.
    for other in range(-1, len(others)):
        length = lengths[other] if other >= 0 else 0
        agreed = np.uint64(length)
        for word in range(words):
            rest[agreed, word] = allowed[0, word]
        for each in range(len(varying)):
            attribute = varying[each]
            level = others[other, attribute] if other >= 0 else row[attribute]
            place = theirs[attribute] = by_level[starts[each] + level]
            for word in range(words if level == row[attribute] else 0):
                rest[agreed, word] &= allowed[place, word]
        for order in range(turns.shape[1]):
            for turn in range(length - 1, -1, -1):
                place, at = theirs[turns[other, order, turn]], np.uint64(turn)
                later, now = rest[turn + 1], rest[at]
                for word in range(words):
                    now[word] = later[word] & allowed[place, word]
            for word in range(words):
                done[word] = allowed[0, word]
            for turn in range(1 if order else 0, max(length, 1)):
                place, at = own[turns[other, order, turn - 1]] if turn else 0, np.uint64(turn)
                for word in range(words):
                    done[word] &= allowed[np.uint32(place), word]
                    slots[word] = np.uint32(word * SLOTS) + slot_of(done[word] & rest[at, word])
                add_leaves(sums, stop, slots, values, groups)
                stop += 1
    return sums
