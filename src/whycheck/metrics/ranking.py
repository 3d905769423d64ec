"""How well attributions rank the relevant attributes. Each gives a score from 0 to 1 a row.

Every row must have both relevant and irrelevant attributes: see `scorable`.

Attributions are ranked by signed value unless the user asks otherwise. Magnitudes would not fit
Tritscher et al., who score saliency and gradient x input differently although their magnitudes are
equal on inputs of -1 and 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb
from scipy.stats import binom

from whycheck._arrays import Floats, Indices, Mask
from whycheck._settings import Ranking
from whycheck.metrics.metric import Metric

TIE_TOLERANCE = 1e-9
"""Attributions this close, as a share of the row's largest magnitude, differ only by rounding."""

_FALSE_ALARMS = 1e-3


@dataclass(frozen=True, eq=False)
class Ranked:
    """Each row's attributes, best first. A tie spans the positions `start` to `stop - 1`."""

    values: Floats
    relevant: Mask
    start: Indices
    stop: Indices

    @cached_property
    def count(self) -> Indices:
        return np.asarray(self.relevant.sum(axis=1, keepdims=True))

    @cached_property
    def _hits(self) -> Indices:
        return np.pad(self.relevant.cumsum(axis=1), ((0, 0), (1, 0)))

    def hits_before(self, positions: Indices) -> Indices:
        return _along_rows(self._hits, positions)

    def mean_over_relevant(self, by_position: Floats) -> Floats:
        return np.asarray(np.einsum("ra,ra->r", by_position, self.relevant) / self.count[:, 0])


def _along_rows(table: NDArray[Any], positions: Indices) -> NDArray[Any]:
    """Do as `np.take_along_axis(table, positions, axis=1)`, in a third of the time."""
    return np.asarray(table.take(positions + table.shape[1] * np.arange(len(table))[:, None]))


def rank(attributions: Floats, relevant: Mask) -> Ranked:
    largest = np.abs(attributions).max(axis=1, keepdims=True)
    order = np.argsort(-attributions, axis=1)
    values = _along_rows(attributions / np.where(largest > 0, largest, 1), order)
    width = values.shape[1]
    gaps = values[:, :-1] - values[:, 1:] > TIE_TOLERANCE
    cuts = np.arange(1, width)
    start = np.maximum.accumulate(np.pad(np.where(gaps, cuts, 0), ((0, 0), (1, 0))), axis=1)
    ends = np.pad(np.where(gaps, cuts, width), ((0, 0), (0, 1)), constant_values=width)
    stop = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    return Ranked(values, _along_rows(relevant, order), start, stop)


def exact_match(ranked: Ranked) -> Floats:
    """The share of rows in which every relevant attribute scores strictly above every other."""
    # A tie that reaches past the first k is wrong, or an explainer of zeros would be perfect.
    in_top = np.all(ranked.stop <= ranked.count, axis=1, where=ranked.relevant)
    return np.asarray(in_top, dtype=np.float64)


def precision_at_k(ranked: Ranked) -> Floats:
    """The share of the top k that is relevant, where k attributes are."""
    places_in_top = (ranked.count - ranked.start) / (ranked.stop - ranked.start)
    return ranked.mean_over_relevant(places_in_top.clip(0, 1))


def average_precision(ranked: Ranked) -> Floats:
    """The mean share of relevant attributes among those ranked as high as each relevant one."""
    return ranked.mean_over_relevant(ranked.hits_before(ranked.stop) / ranked.stop)


def roc_auc(ranked: Ranked) -> Floats:
    """How often a relevant attribute outranks an irrelevant one. A tie or a guess gives half."""
    above = ranked.start - ranked.hits_before(ranked.start)
    above_or_tied = ranked.stop - ranked.hits_before(ranked.stop)
    others = ranked.values.shape[1] - ranked.count
    return ranked.mean_over_relevant(1 - (above + above_or_tied) / (2 * others))


def relevance_mass(ranked: Ranked) -> Floats:
    """The share of all positive attribution that falls on relevant attributes."""
    positive = np.where(ranked.values > TIE_TOLERANCE, ranked.values, 0)
    total = positive.sum(axis=1)
    return np.asarray(positive.sum(axis=1, where=ranked.relevant) / np.where(total > 0, total, 1))


_SCORES = {
    exact_match: "exact match",
    precision_at_k: "precision@k",
    average_precision: "avg precision",
    roc_auc: "ROC AUC",
    relevance_mass: "mass",
}
"""Each score's header. Its docstring is its definition, in the manual and in reports."""
METRICS = {
    score.__name__: Metric(True, score.__doc__ or "", title=title, as_percent=True)
    for score, title in _SCORES.items()
}


def require_finite(attributions: Floats) -> Floats:
    broken = int((~np.isfinite(attributions)).any(axis=1).sum())
    if broken:
        raise ValueError(f"the attributions hold NaN or infinity in {broken:,} of the rows")
    return attributions


def score_rows(attributions: Floats, relevant: Mask, ranking: Ranking) -> dict[str, Floats]:
    require_finite(attributions)
    ranked = rank(np.abs(attributions) if ranking == "absolute" else attributions, relevant)
    return {score.__name__: score(ranked) for score in _SCORES}


def pair_auc(pairs: Floats, interacting: Mask) -> Floats:
    """`roc_auc` of pairs by magnitude, since either sign shows an interaction."""
    return roc_auc(rank(np.abs(require_finite(pairs)), interacting))


def shapley_error(attributions: Floats, exact: Floats) -> float:
    """The distance from exact values over all rows, as a share of their size."""
    return float(np.abs(attributions - exact).sum() / np.abs(exact).sum())


def scorable(relevant: Mask) -> Mask:
    """Rows in which every attribute, or none, is relevant cannot be got wrong."""
    return np.asarray(relevant.any(axis=1) & ~relevant.all(axis=1))


def chance(relevant: Mask) -> float:
    """The exact match of a random ranking."""
    return float(np.mean(1 / comb(relevant.shape[1], relevant.sum(axis=1))))


def toward_own_class(values: Floats, labels: Indices, supported: int) -> Floats:
    """Turn attributions that support one of two classes toward each row's own."""
    return np.where(labels[:, None] == supported, values, -values)


def apparent_class(values: Floats, relevant: Mask, labels: Indices) -> int | None:
    """The class that every row seems to support: negating the other's rows clearly helps."""
    gain = exact_match(rank(-values, relevant)) - exact_match(rank(values, relevant))

    def is_reversed(label: int) -> bool:
        gains = gain[labels == label]
        p_value = binom.sf((gains > 0).sum() - 1, np.count_nonzero(gains), 0.5)
        return bool(p_value < _FALSE_ALARMS)

    first, second = is_reversed(0), is_reversed(1)
    return None if first == second else int(first)
