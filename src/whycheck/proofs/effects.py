"""Which way one attribute moves a model's output, and how far it can move the raw score.

Witnesses come from trying its levels in rows. Proofs come from trying every row of a small model,
or from bounding each of its sums. A black box gets none.

Where links stand between a model's members, each member is proven by itself. So members that make
up for each other leave the direction unknown.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, batches, independent_rows
from whycheck._errors import NotSupported
from whycheck._settings import BUDGET
from whycheck.models.decision import DecisionRule
from whycheck.models.formula import Formula
from whycheck.models.model import CELLS_PER_CALL, Output
from whycheck.models.network import NetworkModel
from whycheck.models.sums import SumModel
from whycheck.proofs.circuit import Circuit, complete, largest_rise
from whycheck.proofs.dependence import every_row
from whycheck.proofs.differences import Difference
from whycheck.proofs.linear import LinearProver
from whycheck.proofs.oracle import Prover, SumProver
from whycheck.tables.intervals import LARGEST
from whycheck.tables.scales import scale_of

Way = Literal["changes", "rises", "falls"]
Score = Callable[[Codes], Floats]
_SIGNS: dict[Way, int] = {"rises": 1, "falls": -1}
_ROUNDING = 1e-11
"""A move under this share of the score's usual size is rounding."""
_MOST_STEPS, _MOST_ASKED = 4e9, 2**17
"""What trying levels may cost at the default budget: nanoseconds, or rows put to the model."""
_MOST_LEVELS, _LEVELS_ASKED = 256, 32
_MIXES, _CLIMBERS, _PASSES = 1_000, 8, 6
_SHARE_FOR_EFFECT = 4


class Move(NamedTuple):
    """Whether the output can move one way, when the attribute changes or rises."""

    pair: Codes | None
    """Two rows that show it."""
    is_settled: bool
    """False if there is no pair, but none is ruled out."""
    sizes: Floats
    """For each row of the table, the largest such move from its own value; NaN if not tried."""

    @property
    def is_ruled_out(self) -> bool:
        return self.pair is None and self.is_settled

    @property
    def row(self) -> int | None:
        """The position in the table of the pair's first row, if it is there."""
        return int(np.nanargmax(self.sizes)) if (self.sizes > 0).any() else None


class Effect(NamedTuple):
    """Bounds on the most that the attribute can move a score."""

    low: float
    high: float
    pair: Codes | None
    """Two rows whose scores are `low` apart."""
    output: Output


class Effects:
    """Studies one attribute of a prover's model. The case's rows are the table."""

    def __init__(self, prover: Prover, attribute: int) -> None:
        self._prover, self._attribute, self._rng = prover, attribute, np.random.default_rng(0)
        self._model = prover.case.model.with_log_odds()
        # A network's log-odds have other sums than those that the prover has.
        read = self._model if isinstance(self._model, SumModel) else prover.case.model
        self._formulas = read.formulas if isinstance(read, SumModel | NetworkModel) else {}
        self._scale = scale_of(prover.case.attributes[attribute])
        steps, width = self._model.steps_per_row, len(prover.choices)
        most = _MOST_ASKED if steps is None else _MOST_STEPS / (steps + 100 + 4 * width)
        self._most = max(int(most * prover.budget / BUDGET), 2**12)
        self._levels = levels = np.sort(prover.choices[attribute])
        if self._scale is not None:
            levels = prover.levels[attribute]
            levels = levels[np.argsort(self._scale[levels], kind="stable")]
            is_new = np.diff(prover.bins[attribute][levels], prepend=-1) != 0
            self._levels = levels[is_new | np.isnan(self._scale[levels])]
        self._tried = _thinned(self._levels, _LEVELS_ASKED if steps is None else _MOST_LEVELS)
        is_gap = prover.case.attributes[attribute].levels.isna().any(axis=1).to_numpy()
        known = prover.levels[attribute][~is_gap[prover.levels[attribute]]]
        self.unranked = known[:0] if self._scale is None else known[np.isnan(self._scale[known])]
        """The levels that the model knows, and that have no place in the user's order."""
        self.tries_every_level = len(self._tried) == len(self._levels)

    def moves(self, ways: Sequence[Way], target: int | None) -> dict[Way, Move]:
        """Find whether any output changes; and, given an order, if the target's rises or falls."""
        rows, is_ordered = self._prover.case.rows, self._scale is not None and target is not None
        if not (ways := [way for way in ways if is_ordered or way == "changes"]):
            return {}
        sizes = np.full((len(ways), len(rows)), np.nan)
        others = np.zeros(sizes.shape, np.int32)
        count = max(self._most // len(self._tried), 1)
        chosen = np.sort(self._rng.permutation(len(rows))[:count])
        for piece, curves in self._curves(self._model.predict, rows[chosen], self._tried):
            gaps = curves[:, 1:] - curves[:, :1]
            by_way = [self._sizes(way, gaps, rows[chosen[piece]], target) for way in ways]
            sizes[:, chosen[piece]] = np.max(by_way, axis=2)
            others[:, chosen[piece]] = self._tried[np.argmax(by_way, axis=2)]
        # A library that computes in single precision cannot show a smaller move.
        formula = self._formulas.get("probability")
        sizes[sizes <= self._least("probability", formula.rounding / 10 if formula else 0)] = 0
        moves = {}
        for way, own, levels in zip(ways, sizes, others, strict=True):
            if (row := Move(None, False, own).row) is not None:
                moves[way] = Move(self._with_levels(rows[row], None, levels[row]), True, own)
            elif way == "changes":
                moves[way] = Move(*self._any_change(), own)
            else:
                assert target is not None
                pair, is_settled = self._any_move(target, _SIGNS[way])
                moves[way] = Move(pair, is_settled and not len(self.unranked), own)
        return moves

    def _sizes(self, way: Way, gaps: Floats, rows: Codes, target: int | None) -> Floats:
        """Return rows x levels: how far each level moves a row's output that way."""
        if self._scale is None or way == "changes":
            # Of two columns, the first only mirrors the second.
            return np.asarray(abs(gaps[..., int(gaps.shape[2] == 2) :]).max(axis=2))
        # CatBoost takes the very least number for a missing one, and no real row goes there.
        places = np.where(abs(self._scale) < LARGEST / 2, self._scale, np.nan)
        sides = np.sign(places[self._tried] - places[rows[:, self._attribute, None]])
        return np.asarray(_SIGNS[way] * np.nan_to_num(sides) * gaps[..., target])

    @cached_property
    def effect(self) -> Effect:
        """The bounds for the raw score, of any class; or for the output, if there is none."""
        output: Output = "raw" if self._formulas.get("raw") else "probability"
        formula = self._formulas.get(output)
        if len(self._prover.choices[self._attribute]) < 2:
            return Effect(0, 0, None, output)
        is_single = len(self._model.outputs.classes) == 2 and not (formula and formula.width > 1)
        columns = [1] if is_single else range(len(self._model.outputs.classes))
        low, high, best = 0.0, 0.0, None
        for column in columns:
            score = self._score(output, column)
            rise, pair = self._climb(score, self._widest_pairs(score))
            bound = rise if self._is_small else np.inf
            if formula and not self._is_small:
                budget = self._prover.budget // (_SHARE_FOR_EFFECT * len(columns))
                with suppress(NotSupported):
                    bound, pairs = self._bound(formula, column, pair, budget)
                    rise, pair = self._climb(score, np.array([*pairs[-_CLIMBERS:], pair]))
            low, best = (rise, pair) if rise > low else (low, best)
            high = max(high, bound)
        least = self._least(output)
        low, best = (low, best) if low > least else (0, None)
        return Effect(low, low if high <= low + least else high, best, output)

    def _any_change(self) -> tuple[Codes | None, bool]:
        pairs = [] if self.effect.pair is None else [self.effect.pair]
        for column in range(len(self._model.outputs.classes)) if self.effect.high else ():
            score = self._score("probability", column)
            rise, pair = self._climb(score, np.array([*pairs, *self._widest_pairs(score)]))
            if rise > self._least("probability"):
                return pair, True
        return None, self._is_small or not self.effect.high

    def _any_move(self, target: int, sign: int) -> tuple[Codes | None, bool]:
        """Look among all rows for one whose output moves that way as the attribute rises."""
        assert self._scale is not None
        levels = self._levels[~np.isnan(self._scale[self._levels])][::sign]
        if len(levels) < 2:
            return None, True
        score, least = self._score("probability", target), self._least("probability")
        tried = levels if self._is_small else levels[np.isin(levels, self._tried)]
        for piece, curves in self._curves(score, self._others, tried) if len(tried) > 1 else ():
            if (steps := np.diff(curves[:, 1:])).max() > least:
                row, step = np.unravel_index(steps.argmax(), steps.shape)
                return self._with_levels(self._others[piece][row], *tried[step:][:2])[::sign], True
        formula = self._formulas.get("probability")
        # A linear model has rows between those that were tried, where its link may not be level.
        may_hide = formula and formula.may_be_level and isinstance(self._prover, LinearProver)
        if not formula or (self._is_small and not may_hide):
            return None, self._is_small
        is_proven = False
        with suppress(NotSupported):
            way = 1.0
            if len(formula.offsets) == 1:
                formula, way = formula.before(0), formula.slope_sign()
            _, gates = self._gates(formula, target, way, self._prover.budget)
            doubts = (pair for gate in gates for pair in gate.rising_steps(levels[:-1], levels[1:]))
            pairs = list(islice(doubts, 1))
            is_proven = not pairs
            for pair in (*pairs, *islice(doubts, 4 * _CLIMBERS)):
                if pair is not None:
                    rise, pair = self._climb(score, pair[None], keeps_levels=True)
                    if rise > least:
                        return pair[::sign], True
        return None, is_proven

    def _bound(
        self, formula: Formula, column: int, pair: Codes, budget: int
    ) -> tuple[float, list[Codes]]:
        """Bound the rise of a formula's output, and give pairs that may come near that."""
        circuit, gates = self._gates(formula, column, 1, budget)
        found = [gate.largest(pair) for gate in gates]
        lows, highs = np.hstack([gate.sum.ranges() for gate in gates])
        complete(circuit, lows, -1.0)
        complete(circuit, highs, 1.0)
        rises = np.array([rise for rise, _ in found])
        pairs = [pair for _, own in found for pair in own[-2:]]
        return largest_rise(circuit, lows, highs, rises), pairs

    def _gates(
        self, formula: Formula, column: int, sign: float, budget: int
    ) -> tuple[Circuit, list[Difference]]:
        """Lay out a class's output as gates, with which it rises; and give each's own sum."""
        if not isinstance(prover := self._prover, SumProver):
            raise NotSupported("its structure is not searched")
        is_single = formula.width == 1
        weights = np.array([2.0 * column - 1]) if is_single else np.eye(formula.width)[column]
        rule = DecisionRule.above(prover.rule.parts, sign * weights, 0, 0)
        circuit, matrix = Circuit.wire(rule._replace(formula=formula), 0, 1)
        share = budget // max(matrix.any(axis=0).sum(), 1)
        return circuit, [Difference(prover, self._attribute, own, share + 1) for own in matrix.T]

    @cached_property
    def _is_small(self) -> bool:
        """Whether every row of a model that is read can be tried."""
        states = math.prod(map(len, self._prover.choices))
        most = min(self._prover.max_states, self._most // 8)
        return isinstance(self._prover, SumProver) and states <= most

    @cached_property
    def _others(self) -> Codes:
        """Rows to try the levels in: all there are, or else some real ones and some mixes."""
        prover = self._prover
        if self._is_small:
            return every_row(prover.choices, self._attribute)
        count, rows = min(self._most // (8 * len(self._tried)) + 1, _MIXES), prover.case.training
        return np.vstack([self._rng.choice(rows, count), independent_rows(rows, count, self._rng)])

    def _score(self, output: Output, column: int) -> Score:
        return lambda rows: self._model.predict(rows, output)[:, column]

    def _least(self, output: Output, share: float = 0) -> float:
        """Return the largest move that may be rounding, or else this share of the usual size."""
        case = self._prover.case
        rows = case.training[:: len(case.training) // _MIXES + 1]
        size = float(abs(self._model.predict(rows, output)[:, 1:]).mean())
        noise = case.user.tolerance if case.user and not self._formulas else 0
        return max(max(_ROUNDING, share) * size, noise)

    def _with_levels(self, row: Codes, first: int | None, second: int) -> Codes:
        pair = np.array([row, row])
        pair[:, self._attribute] = row[self._attribute] if first is None else first, second
        return pair

    def _curves(self, score: Score, rows: Codes, levels: Codes) -> Iterator[tuple[slice, Floats]]:
        """Yield some of the rows x their own score, and then that at each of these levels."""
        pieces = list(batches(len(rows), (1 + len(levels)) * rows.shape[1], CELLS_PER_CALL))
        for piece in self._prover.case.parallel.tracked(pieces, len(pieces)):
            tried = np.repeat(rows[piece, None], 1 + len(levels), axis=1)
            tried[:, 1:, self._attribute] = levels
            scores = score(tried.reshape(-1, rows.shape[1]))
            yield piece, scores.reshape(*tried.shape[:2], *scores.shape[1:])

    def _widest_pairs(self, score: Score) -> Codes:
        """Return the few pairs, among the rows that are tried, whose scores lie furthest apart."""
        levels = self._levels if self._is_small else self._tried
        rises, pairs = np.empty(len(self._others)), np.repeat(self._others[:, None], 2, axis=1)
        for piece, curves in self._curves(score, self._others, levels):
            ends = np.column_stack([curves[:, 1:].argmin(axis=1), curves[:, 1:].argmax(axis=1)])
            rises[piece] = np.ptp(curves[:, 1:], axis=1)
            pairs[piece, :, self._attribute] = levels[ends]
        return np.asarray(pairs[np.argsort(-rises, kind="stable")[:_CLIMBERS]])

    def _climb(
        self, score: Score, pairs: Codes, *, keeps_levels: bool = False
    ) -> tuple[float, Codes]:
        """Move the pairs, an attribute at a time, to where they rise most. Return the best."""
        choices, each, left = self._prover.choices, np.arange(len(pairs)), self._most // 8
        turns: list[tuple[int, slice | int]] = [
            (n, side)
            for n, own in enumerate(choices)
            if len(own) > 1
            for side in ([slice(None)] if n != self._attribute else [] if keeps_levels else [0, 1])
        ]
        rises = np.diff(score(pairs.reshape(-1, len(choices))).reshape(-1, 2))[:, 0]
        for _ in range(0 if self._is_small else _PASSES):
            before = rises
            for attribute, side in turns:
                if left <= 0:
                    break
                most = max(len(self._tried), _LEVELS_ASKED)
                levels = self._rng.permutation(choices[attribute])[:most]
                tried = np.repeat(pairs[:, None], 1 + len(levels), axis=1)
                tried[:, 1:, side, attribute] = levels[:, None] if side == slice(None) else levels
                scores = score(tried.reshape(-1, len(choices))).reshape(tried.shape[:3])
                best: Indices = np.diff(scores)[..., 0].argmax(axis=1)
                pairs = tried[each, best]
                rises = np.diff(scores[each, best])[:, 0]
                left -= scores.size
            if (rises <= before).all():
                break
        return float(rises.max()), pairs[rises.argmax()]


def _thinned(levels: Codes, most: int) -> Codes:
    """Keep evenly spaced levels, and the last two, of which one may be the missing one."""
    places = np.linspace(0, len(levels) - 2, most - 1).round().astype(np.int64)
    return levels if len(levels) <= most else levels[np.append(places, -1)]
