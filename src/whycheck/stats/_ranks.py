"""Statistics that go by order alone. In every array, higher is better."""

import numpy as np
import pandas as pd
from scipy import stats

from whycheck._arrays import Floats, Indices, Mask, all_subsets

_MOST_ENUMERATED, _DECIMALS = 13, 12


def settled(values: Floats) -> Floats:
    """Rounded, so that values which differ only by the order of a sum are tied."""
    return np.round(values, _DECIMALS)


def best_first(scores: "pd.Series[float]") -> "pd.Series[float]":
    """Sort the settled scores. Ties go by name, so the order in which they came has no effect."""
    return scores.round(_DECIMALS).sort_index().sort_values(ascending=False, kind="stable")


def leaders(scores: "pd.Series[float]") -> list[str]:
    """Name all that share the highest score."""
    ranked = best_first(scores)
    return [str(name) for name in ranked.index[ranked == ranked.max()]]


def borda_points(scores: Floats) -> Floats:
    """From voters x candidates: a point for each candidate beaten, and half for each one tied."""
    return np.asarray((stats.rankdata(settled(scores), axis=-1) - 1).sum(axis=-2))


def places(scores: Floats) -> Indices:
    """1 for the best along the last axis. Ties share a place, and none is skipped."""
    return np.asarray(stats.rankdata(-settled(scores), method="dense", axis=-1), dtype=np.int64)


def unbeaten(scores: Floats) -> Mask:
    """From voters x candidates: those that no other matches everywhere and passes somewhere."""
    leads = settled(scores)[:, :, None] - settled(scores)[:, None]
    return np.asarray(~((leads >= 0).all(axis=0) & (leads > 0).any(axis=0)).any(axis=0))


def win_shares(scores: Floats) -> Floats:
    """Contests x candidates: 1 for each contest's winner, shared among ties."""
    first = places(scores) == 1
    return np.asarray(first / first.sum(axis=1, keepdims=True))


def winner_changes(scores: Floats) -> float:
    """The chance that two of the contests name different winners, with ties drawn by lot."""
    shares, contests = win_shares(scores), len(scores)
    if contests < 2:
        return np.nan
    agreeing = (shares.sum(axis=0) ** 2).sum() - (shares**2).sum()
    return float(1 - agreeing / (contests * (contests - 1)))


def wilcoxon_p_value(differences: Floats) -> float:
    """The signed-rank test's two-sided p-value.

    Equal pairs are dropped, and if all are equal it is 1.
    """
    unequal = settled(differences)[settled(differences) != 0]
    if len(unequal) > _MOST_ENUMERATED:
        return float(stats.wilcoxon(unequal).pvalue)
    # SciPy does the same for a few tied pairs, but takes a second over it.
    ranks = stats.rankdata(np.abs(unequal))
    sums = all_subsets(len(ranks)) @ ranks - ranks.sum() / 2
    return float((np.abs(sums) >= abs(ranks[unequal > 0].sum() - ranks.sum() / 2)).mean())
