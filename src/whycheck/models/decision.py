"""A model's class as a rule on its sums, which is what proofs search."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import NotSupported
from whycheck.models.formula import Formula
from whycheck.models.links import STEP, Affine, Link, Median, Piecewise
from whycheck.models.parts import Sum

_FARTHEST, _POINTS, _ROUNDS = 80, 1_024, 5


class DecisionRule(NamedTuple):
    """A model's class, as that with the highest of `parts.at(rows) @ mix + offsets`."""

    parts: Sum
    mix: Floats
    """Sums x classes."""
    offsets: Floats
    slack: float
    """A lead no larger than this may be rounding, so only the model itself can judge it."""
    formula: Formula | None = None
    """What the sums go through before `mix`, where the boundary between classes is curved."""

    @classmethod
    def above(cls, parts: Sum, weights: Floats, least: float, slack: float) -> Self:
        """The second of two classes wins where the weighted sums exceed `least`."""
        mix = np.column_stack([np.zeros(len(weights)), weights])
        return cls(parts, mix, np.array([0, -least]), slack)

    @classmethod
    def of_largest(cls, parts: Sum, formula: Formula, offsets: Floats) -> Self:
        """Make the rule by which the formula's largest output wins, once these are added."""
        # Outputs that round to one number are a tie.
        slack = 2 * formula.width * formula.rounding * bool(formula.links)
        while formula.links and _keeps_largest(formula.links[-1]):
            formula = formula.before(-1)
        return cls(parts, np.eye(formula.width), offsets, slack, formula)._multiplied_out()

    @classmethod
    def of_cut(cls, parts: Sum, formula: Formula, cut: float) -> Self:
        """Make the rule by which the second class wins where its output is above the cut."""
        formula = formula.of_second_class()
        sign, low, high = _carry_back(formula, cut, parts.outputs)
        inner = formula.before(0)
        if formula.links and isinstance(median := formula.links[0], Median):
            # A median is above a number if more than half of the weight is.
            [leaf] = inner.walk()
            inner = inner.with_terms(lambda _: replace(leaf, slack=leaf.slack + (high - low) / 2))
            votes = inner.then(Affine(sign, -(low + high) / 2), Piecewise((STEP,) * inner.width))
            inner = Formula.mix([(votes, median.weights[:, None] / median.weights.sum())])
            sign, low, high = 1, 0.5 - 1e-12, 0.5 + 1e-12
        rule = cls.above(parts, np.array([sign]), (low + high) / 2, (high - low) / 2)
        return rule._replace(formula=inner)._multiplied_out()

    def _multiplied_out(self) -> Self:
        """Do without the formula, if it has no curve."""
        assert self.formula is not None
        if (matrix := self.formula.as_matrix(self.parts.outputs)) is None:
            return self
        zeros = np.zeros((1, self.parts.outputs))
        low, high = self.formula.bounds(zeros, zeros)
        offsets = self.formula(zeros)[0] @ self.mix + self.offsets
        slack = self.slack + 2 * float((high - low).max())
        return self._replace(mix=matrix @ self.mix, offsets=offsets, slack=slack, formula=None)

    def scores(self, rows: Codes) -> Floats:
        """Return rows x classes."""
        sums = self.parts.at(rows)
        return (self.formula(sums) if self.formula else sums) @ self.mix + self.offsets

    def decide(self, rows: Codes) -> tuple[Indices, Floats]:
        """Return each row's class, and its lead over the next, less what a formula may be off."""
        scores, doubt = self.parts.at(rows), 0
        if self.formula:
            low, high = self.formula.bounds(scores, scores)
            scores, doubt = self.formula(scores), 2 * (high - low).max(axis=1)
        scores = scores @ self.mix + self.offsets
        return scores.argmax(axis=1), np.diff(np.sort(scores, axis=1)[:, -2:], axis=1)[:, 0] - doubt


def _keeps_largest(link: Link) -> bool:
    if isinstance(link, Affine):
        return bool(np.ptp(link.scale) == np.ptp(link.shift) == 0 < np.min(link.scale))
    return link.keeps_largest


def _carry_back(formula: Formula, cut: float, count: int) -> tuple[float, float, float]:
    """Find where the formula's links reach the cut, by bisection.

    Their input, times the sign that is returned, gives less than the cut up to the first number,
    and more from the second on.
    """
    sign = formula.slope_sign()
    if not formula.links:
        return sign, cut, cut
    zeros = np.zeros((1, count))
    # The search reaches from the sums' rounding to far beyond them, whatever their size.
    unit = float(np.ptp(formula.before(0).bounds(zeros, zeros), axis=0).min()) or 1e-12
    ends = []
    for side in (0, 1):
        low, high = -_FARTHEST, _FARTHEST
        for _ in range(_ROUNDS):
            points = np.linspace(low, high, _POINTS)
            inputs = np.repeat(sign * unit * np.sinh(points)[:, None], len(formula.offsets), 1)
            least, most = formula.bounds_through_links(inputs, inputs)
            is_past = np.append(least > cut if side else most >= cut, True)
            first = int(is_past.argmax())
            low, high = points[max(first - 1, 0)], points[min(first, _POINTS - 1)]
        ends.append(high if side else low)
    if ends[0] != ends[1] and _FARTHEST in np.abs(ends):
        raise NotSupported("its output can equal the threshold, but not pass it")
    return sign, unit * np.sinh(ends[0]), unit * np.sinh(ends[1])
