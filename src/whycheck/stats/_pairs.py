"""Compares methods pair by pair, with one correction for all the tests that a verdict rests on.

Each study measures a gap in the way that its samples call for: networks, splits or batches.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck.stats._means import CONFIDENCE, holm
from whycheck.stats._ranks import best_first, settled

ALL = "(all)"
"""Stands for a table or a model, in the rows that pool several."""


class Gap(NamedTuple):
    """The lead of one method over another, with its 95% interval and its test."""

    difference: float
    low: float
    high: float
    p_value: float


def measure_gaps(
    means: "pd.Series[float]", lead: Callable[[str, str], Gap], *key: str
) -> dict[tuple[str, ...], Gap]:
    """Measure the lead in every pair, by `key` and the pair. The higher mean comes first."""
    return {(*key, *pair): lead(*pair) for pair in combinations(best_first(means).index, 2)}


def compare_pairs(
    gaps: Mapping[Any, Gap], family: Sequence[str] = (), within: Sequence[str] = ()
) -> pd.DataFrame:
    """Return a row for each pair, with its gap and its p-value after Holm's (1979) correction.

    A key of `gaps` holds a value for each column in `family` and `within`, and then the pair. The
    correction spans the rows of one family.
    """

    def correct(p_values: "pd.Series[float]") -> Floats:
        return np.where(p_values.isna(), np.nan, holm(np.asarray(p_values.fillna(1))))

    records = [(*key, *gap) for key, gap in gaps.items()]
    table = pd.DataFrame(records, columns=[*family, *within, "first", "second", *Gap._fields])
    families = table.groupby(list(family) if family else np.zeros(len(table)))
    return table.assign(holm_p_value=families["p_value"].transform(correct))


def detected(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Return the comparisons whose gap is unlikely to be chance."""
    return comparisons[comparisons["holm_p_value"] < 1 - CONFIDENCE]


def find_beaten(comparisons: pd.DataFrame, leaders: Collection[str]) -> set[str]:
    """Name the methods that are detectably behind every one of the leaders.

    Leaders are picked by their scores, so the correction must have counted every pair.
    """
    leads = detected(comparisons)
    losses = leads[leads["first"].isin(leaders)].groupby("second")["first"].nunique()
    return set(losses.index[losses == len(leaders)])


def find_standings(comparisons: pd.DataFrame) -> dict[str, str]:
    """From all pairs of some methods, say which are `best`, and which are `tied` with those."""
    names = {*comparisons["first"], *comparisons["second"]}
    trails = settled(comparisons["difference"].to_numpy(np.float64)) > 0
    best = names - set(comparisons.loc[trails, "second"])
    standing = names - find_beaten(comparisons, best)
    return {name: "best" if name in best else "tied" for name in standing}
