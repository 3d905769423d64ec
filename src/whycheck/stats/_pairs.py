"""Compares methods pair by pair, with one correction for all the tests that a verdict rests on.

Each study measures a gap in the way that its samples call for: networks, splits or batches.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck.stats._means import CONFIDENCE, holm


class Gap(NamedTuple):
    """The lead of one method over another, with its 95% interval and its test."""

    difference: float
    low: float
    high: float
    p_value: float


def compare_pairs(
    gaps: Mapping[Any, Gap], within: Sequence[str] = (), tests: int = 0
) -> pd.DataFrame:
    """Return a row for each pair, with its gap and its p-value after Holm's (1979) correction.

    A key of `gaps` holds a value for each column in `within`, and then the pair. The correction
    spans the rows that agree in the first of those columns, and counts at least `tests` of them.
    """

    def correct(p_values: "pd.Series[float]") -> Floats:
        untested = np.ones(max(0, tests - len(p_values)))
        corrected = holm(np.append(p_values.fillna(1), untested))[: len(p_values)]
        return np.where(p_values.isna(), np.nan, corrected)

    records = [(*key, *gap) for key, gap in gaps.items()]
    table = pd.DataFrame(records, columns=[*within, "first", "second", *Gap._fields])
    families = table.groupby(within[0] if within else np.zeros(len(table)))
    return table.assign(holm_p_value=families["p_value"].transform(correct))


def detected(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Return the comparisons whose gap is unlikely to be chance."""
    return comparisons[comparisons["holm_p_value"] < 1 - CONFIDENCE]


def find_beaten(comparisons: pd.DataFrame, leaders: Collection[str]) -> set[str]:
    """Name the methods that are detectably behind one of the leaders.

    Leaders are picked by their scores, so the correction must have counted every pair.
    """
    leads = detected(comparisons)
    return set(leads.loc[leads["first"].isin(leaders), "second"])
