"""Stored values beside whycheck's own, and the measures of how they differ."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck.metrics.stored import centred, gain_over_constant, size
from whycheck.studies.verify.interpretation import Interpretation
from whycheck.studies.verify.units import TrueValues

_NEAR_TIE, _ERRORS = 0.95, 4
_LEAST_TELLING, _TELLING_ROUNDINGS = 0.01, 20


@dataclass(frozen=True, eq=False)
class Comparison:
    """Some explanations, as they are stored and as whycheck works them out."""

    chosen: Indices
    """Their positions among the interpretation's."""
    rows: Indices
    targets: Indices
    stored: Floats
    """Explanations x attributes. Values that do not add up are brought to the scale of ours."""
    roundings: Floats
    """The largest error that rounding leaves in each of those."""
    ours: TrueValues

    @classmethod
    def of(cls, guess: Interpretation, chosen: Indices, ours: TrueValues, adds_up: bool) -> Self:
        targets, stored, scale = guess.targets[chosen], guess.values[chosen], 1.0
        roundings = guess.layout.rounding.reshape(guess.values.shape)[chosen]
        if not adds_up:
            theirs, true = (np.linalg.norm(centred(x, targets)) for x in (stored, ours.values))
            scale = float(true / theirs) if theirs > 1e-9 * np.linalg.norm(stored) else 1.0
        return cls(chosen, guess.rows[chosen], targets, scale * stored, scale * roundings, ours)

    @property
    def exact(self) -> Floats:
        return self.ours.values

    @cached_property
    def rounding(self) -> Floats:
        """For each attribute, the size of the largest errors that rounding leaves in `stored`."""
        return size(self.roundings)

    @cached_property
    def errors(self) -> Floats:
        """For each attribute, the size of the errors of `exact`."""
        return size(self.ours.errors)

    @property
    def own_error(self) -> float:
        """The sum of the errors of `exact` over its own sum, both without their signs."""
        return float(np.abs(self.ours.errors).sum() / (np.abs(self.exact).sum() or 1))

    @cached_property
    def stored_centred(self) -> Floats:
        return centred(self.stored, self.targets)

    @cached_property
    def exact_centred(self) -> Floats:
        return centred(self.exact, self.targets)

    @cached_property
    def differences(self) -> Floats:
        return self.stored_centred - self.exact_centred

    @cached_property
    def gaps(self) -> Floats:
        """For each attribute, the size of the differences that nothing excuses."""
        return self.beyond_doubt(size(self.differences))

    @cached_property
    def shifts(self) -> Floats:
        """For each attribute, the size of the constant by which its stored values differ."""
        return size(self.stored - self.exact - self.differences)

    @cached_property
    def difference(self) -> float:
        """The sum of |stored - true| over that of |true|, with the means kept."""
        return float(np.abs(self.stored - self.exact).sum() / (np.abs(self.exact).sum() or 1))

    @cached_property
    def top_differs(self) -> float:
        """The share of explanations with another top attribute. A near tie is no difference."""
        stored, exact, errors = map(np.abs, (self.stored, self.exact, self.ours.errors))
        is_stored_top = stored == stored.max(axis=1, keepdims=True)
        may_be_top = exact + errors >= _NEAR_TIE * (exact - errors).max(axis=1, keepdims=True)
        return float(1 - (is_stored_top & may_be_top).any(axis=1).mean())

    @cached_property
    def typical_error(self) -> float:
        """The median of |stored - true| / |true|, over the values large enough to show it.

        It stays near 0 if the values are ours but for damage to some rows or some attributes.
        """
        sizes = np.abs(self.exact)
        tells = sizes > np.maximum(_LEAST_TELLING * self.total, _TELLING_ROUNDINGS * self.roundings)
        if not tells.any():
            return np.inf
        return float(np.median(np.abs(self.stored - self.exact)[tells] / sizes[tells]))

    @cached_property
    def excess(self) -> Floats:
        return self.excess_of(self.stored - self.exact)

    def excess_of(self, errors: Floats) -> Floats:
        """Return each error beyond rounding and our own, as a share of its row's explanation.

        A row whose explanation is smaller than the usual one is measured by that.
        """
        gaps = np.maximum(np.abs(errors) - self.roundings - _ERRORS * abs(self.ours.errors), 0)
        lengths = np.linalg.norm(self.exact_centred, axis=1, keepdims=True)
        return np.asarray(gaps / np.maximum(lengths, self.total or 1))

    @cached_property
    def gain(self) -> float:
        return gain_over_constant(self.stored_centred, self.exact_centred)

    @cached_property
    def distances(self) -> Floats:
        """The squared distance from each stored column to each true one."""
        stored, exact = self.stored_centred, self.exact_centred
        lengths = (stored**2).sum(axis=0)[:, None] + (exact**2).sum(axis=0)
        return np.asarray(lengths - 2 * stored.T @ exact)

    @cached_property
    def total(self) -> float:
        """The size of a whole explanation, by which attributes count as large or small."""
        return float(np.linalg.norm(size(self.exact_centred)))

    def beyond_doubt(self, sizes: Floats) -> Floats:
        """Take rounding and our own errors out of each attribute's size."""
        return np.sqrt(np.maximum(sizes**2 - self.rounding**2 - (1.5 * self.errors) ** 2, 0))
