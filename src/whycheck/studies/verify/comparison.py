"""Stored values beside whycheck's own, and the measures of how they differ."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Floats, Indices, Mask
from whycheck.metrics.stored import centred, size
from whycheck.studies.verify.interpretation import Interpretation
from whycheck.studies.verify.units import TrueValues

_NEAR_TIE, _ERRORS = 0.95, 4
_LEAST_TELLING, _TELLING_ROUNDINGS = 0.01, 20
_LEAST_ROWS, _LEAST_SHARE = 5, 0.02
_LEAST_KEPT = 0.05
_LEAST_GAP = 0.1
_CANDIDATES = 8
_BETTER = 3
"""How many times smaller an error must become to count as a far better fit."""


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


class Exchange(NamedTuple):
    """Two columns that are swapped in only some rows, as when one shard has another order."""

    attributes: tuple[int, int]
    rows: Indices
    """The rows that clearly fit better. Where the two values are alike, a swap does not show."""


def partial_swap(compared: Comparison) -> Exchange | None:
    """Return the clearest exchange, if there is one."""
    # A swap leaves errors in both columns, so only the columns with the largest need a look.
    suspects = np.argsort(-size(compared.differences), kind="stable")[:_CANDIDATES]
    exchanges = []
    for pair in combinations(sorted(suspects.tolist()), 2):
        is_swapped = _swapped_in(compared, *pair)
        rows = np.unique(compared.rows[is_swapped])
        if is_swapped.mean() >= _LEAST_SHARE and len(rows) >= _LEAST_ROWS:
            exchanges.append(Exchange(pair, rows))
    return max(exchanges, key=lambda exchange: len(exchange.rows), default=None)


def swap_among(compared: Comparison, strays: Indices) -> Exchange | None:
    """Return the pair whose swap mends most of these explanations, however few they are."""
    if not len(strays) or compared.stored.shape[1] < 2:
        return None
    stored, exact = compared.stored[strays], compared.exact[strays]
    first, second = sorted(np.argsort(-size(compared.excess[strays]))[:2].tolist())
    mended = stored.copy()
    mended[:, [first, second]] = stored[:, [second, first]]
    before, after = (np.linalg.norm(values - exact, axis=1) for values in (stored, mended))
    is_mended = _BETTER * after < before
    # A swap in every row is named as that. It leaves no row that the same swap would spoil.
    apart = np.abs(compared.exact[:, first] - compared.exact[:, second])
    is_kept = apart > _LEAST_GAP * compared.total
    is_kept &= compared.excess[:, [first, second]].max(axis=1) < _LEAST_GAP / _BETTER**2
    if is_mended.mean() <= 0.5 or not is_kept.any():
        return None
    return Exchange((first, second), np.unique(compared.rows[strays[is_mended]]))


def _swapped_in(compared: Comparison, first: int, second: int) -> Mask:
    """Find where the two values keep their sum, but the gap between them has the wrong sign."""
    stored, exact = (x[:, first] - x[:, second] for x in (compared.stored, compared.exact))
    for target in np.unique(compared.targets):
        own = compared.targets == target
        exact[own] += _offset(stored[own], exact[own])
    as_stored, exchanged = np.abs(stored - exact), np.abs(stored + exact)
    noise = size(np.minimum(as_stored, exchanged))
    least = max(float(_BETTER * noise), _LEAST_GAP * compared.total)
    is_swapped = as_stored > np.maximum(_BETTER * exchanged, least)
    is_kept = exchanged > np.maximum(_BETTER * as_stored, least)
    # A swap in every row is left to the checks, and a move into a tiny attribute looks like one.
    if not is_swapped.any() or is_kept.mean() < _LEAST_KEPT:
        return np.zeros(len(stored), dtype=bool)
    errors = compared.differences[:, first], compared.differences[:, second]
    explains_most = _BETTER * noise < size(errors[0] - errors[1])
    keeps_the_sum = _BETTER * size(np.add(*errors)[is_swapped]) < size(as_stored[is_swapped])
    # Sound methods can share credit the other way round in a cluster of like rows. After a swap,
    # the columns also follow each other's attributes from row to row.
    targets = compared.targets[is_swapped]
    after, before = (
        size(centred(x[is_swapped], targets)) for x in (stored + exact, stored - exact)
    )
    follows = _BETTER * after + 1e-6 * compared.total < before
    return np.asarray(is_swapped & (explains_most and keeps_the_sum and follows))


def _offset(stored: Floats, exact: Floats) -> float:
    """Find what another background adds to the gap. A mean would be moved by the swap."""
    shares = np.linspace(0.05, 0.95, 19)
    tried = np.quantile([stored - exact, -stored - exact], shares, axis=1).ravel()
    misfits = np.abs(np.abs(stored) - np.abs(exact + tried[:, None])).sum(axis=1)
    return float(tried[misfits.argmin()])
