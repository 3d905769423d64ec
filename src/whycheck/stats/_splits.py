"""Means and tests over repeated splits of one table, which overlap and so are not independent."""

from collections.abc import Sequence

import numpy as np

from whycheck._arrays import Floats
from whycheck.stats._means import Estimate, estimate_mean
from whycheck.stats._ranks import settled


def inflation(splits: int, overlap: float) -> float:
    """Nadeau and Bengio's factor on a variance. `overlap` is test rows / training rows."""
    return 1 + splits * overlap


def estimate_over_splits(tables: Sequence[Floats], overlap: float) -> Estimate:
    """The mean of the tables' means, each from its values on its own splits."""
    widened = [
        values.mean() + (values - values.mean()) * np.sqrt(inflation(len(values), overlap))
        for values in tables
    ]
    return estimate_mean(widened)


def corrected_p_value(differences: Sequence[Floats], overlap: float) -> float:
    """Of the corrected resampled t-test, two-sided. NaN where a table has a single split."""
    tables = [settled(values) for values in differences]
    estimate = estimate_over_splits(tables, overlap)
    if np.isnan(estimate.error) or any(np.ptp(values) for values in tables):
        return estimate.p_value()
    # Scores on few rows are coarse, so equal differences are no proof: fall back on their sign.
    return 2.0 ** (1 - min(map(len, tables))) if round(estimate.mean, 12) else 1.0
