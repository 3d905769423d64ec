"""Finds two columns that are swapped in only some rows, as when one shard has another order."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices, Mask
from whycheck.metrics.stored import centred, size
from whycheck.studies.verify.comparison import Comparison

_LEAST_ROWS, _LEAST_SHARE = 5, 0.02
_LEAST_KEPT = 0.05
_LEAST_GAP = 0.1
_CANDIDATES = 8
_BETTER = 3
"""How many times smaller an error must become to count as a far better fit."""


class Exchange(NamedTuple):
    attributes: tuple[int, int]
    rows: Indices
    """The rows that clearly fit better. Where the two values are alike, a swap does not show."""


def partial_swap(compared: Comparison) -> Exchange | None:
    """Return the clearest such pair, if there is one."""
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
    """A swap keeps the sum of the two values, and reverses the sign of the gap between them."""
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
    after, before = (
        size(centred(each[is_swapped], compared.targets[is_swapped]))
        for each in (stored + exact, stored - exact)
    )
    follows = _BETTER * after + 1e-6 * compared.total < before
    return np.asarray(is_swapped & (explains_most and keeps_the_sum and follows))


def _offset(stored: Floats, exact: Floats) -> float:
    """The constant that another background adds to the gap. A mean would be moved by the swap."""
    shares = np.linspace(0.05, 0.95, 19)
    tried = np.quantile([stored - exact, -stored - exact], shares, axis=1).ravel()
    misfits = np.abs(np.abs(stored) - np.abs(exact + tried[:, None])).sum(axis=1)
    return float(tried[misfits.argmin()])
