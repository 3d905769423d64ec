"""Proofs about a linear model. Each attribute has a largest move toward each rival class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled
from whycheck.models.additive import Additive
from whycheck.proofs.oracle import CALL, NO, UNKNOWN, Answer, Oracle, Ranges, SumProver
from whycheck.proofs.sets import Asker, FlipSets, bits

_STEPS_PER_NODE = 2_048


@dataclass(eq=False, kw_only=True)
class LinearProver(SumProver):
    terms: Additive

    @property
    def method(self) -> str:
        return "the model's linear terms"

    @cached_property
    def scores(self) -> Floats:
        """Classes x bins."""
        return np.ascontiguousarray((self.terms.values @ self.rule.mix).T)

    def oracle(self, row: Codes, own: int) -> "LinearOracle":
        return LinearOracle(self, row, own)

    def ranges(self, own: int, rival: int, attribute: int, domains: Mask) -> Ranges:
        found = term_ranges(self.scores[rival] - self.scores[own], self.starts, attribute, domains)
        return found.shifted(self.rule.offsets[rival] - self.rule.offsets[own])


def term_ranges(leads: Floats, starts: Indices, attribute: int, domains: Mask) -> Ranges:
    """Do as `SumProver.ranges`, for a lead to which each bin adds so much."""
    lows = np.minimum.reduceat(np.where(domains, leads, np.inf), starts[:-1], axis=1)
    highs = np.maximum.reduceat(np.where(domains, leads, -np.inf), starts[:-1], axis=1)
    row, cut = divmod(int((highs - lows).argmax()), lows.shape[1])
    low, high = lows[row, cut], highs[row, cut]
    side = leads[starts[cut] : starts[cut + 1]] <= min((low + high) / 2, np.nextafter(high, low))
    can_rise = highs[1, attribute] > lows[0, attribute]
    nodes = 8 * len(leads) // _STEPS_PER_NODE
    return Ranges(lows[0].sum(), highs[1].sum(), can_rise, high - low, cut, side, nodes)


@dataclass(eq=False)
class LinearOracle(Oracle):
    prover: LinearProver

    @cached_property
    def needs(self) -> Floats:
        """How far each class is behind the row's own. One that is no rival is out of reach."""
        scores = self.prover.scores[:, self.at].sum(axis=1) + self.prover.rule.offsets
        return np.where(self.is_rival(np.arange(len(scores))), scores[self.own] - scores, np.inf)

    def gains(self, free: Sequence[int], is_open: Mask) -> tuple[Floats, Indices]:
        """Classes x these attributes: the largest move toward each class, and the bin for it."""
        scores = self.prover.scores
        starts = self.prover.starts
        attributes = np.array(free, np.int64)
        self.left -= 4 + len(scores) * int(np.diff(starts)[attributes].sum()) // _STEPS_PER_NODE
        return _gains(scores, starts, self.at, self.own, attributes, is_open)

    def flip(self, free: Sequence[int], is_open: Mask, most: int) -> Answer:
        (gains, bins), slack = self.gains(free, is_open), self.prover.rule.slack
        rows, leads = np.repeat(self.at[None], len(bins), axis=0), gains.sum(axis=1) - self.needs
        rows[:, free] = bins
        if leads.max() > slack:
            return Answer(rows[leads.argmax()])
        if leads.max() < -slack:
            return NO
        return Answer(next(self.judged(rows[leads >= -slack]), None)) if most >= CALL else UNKNOWN

    def pulls(self) -> Floats:
        gains, _ = self.gains(range(len(self.row)), self.is_open)
        return np.asarray((gains / (abs(self.needs[:, None]) + self.prover.rule.slack)).max(axis=0))


def flip_sets(oracle: Oracle) -> FlipSets:
    """Return the search among all movable attributes that suits the kind of oracle."""
    if not isinstance(oracle, LinearOracle):
        return FlipSets(oracle, oracle.movable, oracle.is_open)
    gains, _ = oracle.gains(oracle.movable, oracle.is_open)
    return SubsetSums(oracle, oracle.movable, oracle.is_open, oracle, gains, is_alone=True)


class SubsetSums(FlipSets):
    """Finds its candidates by adding up gains, since a linear model has too many sets to learn."""

    def __init__(
        self,
        oracle: Asker,
        attributes: Sequence[int],
        is_open: Mask,
        linear: LinearOracle,
        gains: Floats,
        *,
        is_alone: bool,
    ) -> None:
        """Unless the gains alone say whether a set flips, they only rule some sets out."""
        helps, rivals = gains.any(axis=0) | (not is_alone), np.isfinite(linear.needs)
        self._gains, self._needs = gains[rivals][:, helps], linear.needs[rivals]
        self._slack = linear.prover.rule.slack
        self._enough = self._needs + (self._slack if is_alone else np.inf)
        super().__init__(oracle, np.array(attributes, np.int64)[helps].tolist(), is_open)

    def _candidates(self, size: int) -> Iterator[int]:
        oracle = self._oracle
        best = np.sort(self._gains, axis=1)[:, -size:].sum(axis=1)
        for member in bits(self._wanted if (best >= self._needs - self._slack).any() else 0):
            if not self._wanted >> member & 1:
                continue
            # All the sets of those before it that are still wanted have been given.
            rest = self._all ^ (self._wanted & ((2 << member) - 1))
            others, picked = np.array(list(bits(rest)), dtype=np.int64), np.full(size - 1, -1)
            gains, own = np.ascontiguousarray(self._gains[:, others]), self._gains[:, member].copy()
            while self._wanted >> member & 1:
                most = oracle.left * _STEPS_PER_NODE
                is_found, steps = _next_subset(
                    gains, own, self._needs - self._slack, self._enough, picked, most
                )
                oracle.left -= 4 + steps // _STEPS_PER_NODE
                if oracle.left <= 0:
                    self.is_proven = False
                    return
                if not is_found:
                    break
                members = sum(1 << each for each in [member, *others[picked].tolist()])
                if not self._holds_a_flip_set(members):
                    yield members
                if size == 1:
                    break
        self.has_larger = size < len(self._attributes)


@compiled
def _gains(
    scores: Floats, starts: Indices, row: Indices, own: int, free: Indices, is_open: Mask
) -> tuple[Floats, Indices]:
    gains = np.zeros((len(scores), len(free)))
    bins = np.empty(gains.shape, dtype=np.int64)
    for rival in range(len(scores)):
        for place, attribute in enumerate(free):
            best = row[attribute]
            before = scores[rival, best] - scores[own, best]
            most = before if is_open[best] or rival == own else -np.inf
            for each in range(starts[attribute], starts[attribute + 1] if rival != own else 0):
                if is_open[each] and scores[rival, each] - scores[own, each] > most:
                    best, most = each, scores[rival, each] - scores[own, each]
            gains[rival, place], bins[rival, place] = most - before, best
    return gains, bins


@compiled
def _next_subset(
    gains: Floats, own: Floats, least: Floats, enough: Floats, picked: Indices, most: int
) -> tuple[bool, int]:
    """Moves `picked` on to the next columns whose gains, with `own`, may be a minimal flip set.

    Gains under `least` flip nothing, and those over `enough` do. It starts from -1s.
    Gives whether there are any, and the steps that it took.
    """
    rivals, count, size = len(gains), gains.shape[1], len(picked)
    # The most and the least that so many of the columns from each one on can add.
    highs = np.full((count + 1, size + 1, rivals), -np.inf)
    lows = np.full(highs.shape, np.inf)
    highs[:, 0], lows[:, 0] = 0, 0
    for column in range(count - 1, -1, -1):
        for taken in range(1, min(size, count - column) + 1):
            for rival in range(rivals):
                gain = gains[rival, column]
                after = (column + 1, taken - 1, rival)
                here = (column, taken, rival)
                highs[here], lows[here] = highs[after] + gain, lows[after] + gain
                if taken < count - column:
                    highs[here] = max(highs[here], highs[column + 1, taken, rival])
                    lows[here] = min(lows[here], lows[column + 1, taken, rival])
    if size == 0:
        return bool((own >= least).any()), 1
    sums, steps = np.zeros((size + 1, rivals)), 3 * highs.size
    depth = size - 1 if picked[0] >= 0 else 0
    for each in range(depth):
        sums[each + 1] = sums[each] + gains[:, picked[each]]
    while depth >= 0 and steps < most:
        column, room, steps = picked[depth] + 1, size - depth - 1, steps + 8 * rivals
        if column + room >= count:
            depth -= 1
            continue
        picked[depth], may_flip, flips_without = column, False, False
        for rival in range(rivals):
            total = sums[depth + 1, rival] = sums[depth, rival] + gains[rival, column]
            may_flip |= total + own[rival] + highs[column + 1, room, rival] >= least[rival]
            flips_without |= total + lows[column + 1, room, rival] > enough[rival]
        if not may_flip or flips_without:
            continue
        if room:
            picked[depth + 1], depth = column, depth + 1
            continue
        for each in picked:
            for rival in range(rivals):
                flips_without |= sums[size, rival] + own[rival] - gains[rival, each] > enough[rival]
        if not flips_without:
            return True, steps
    return False, steps
