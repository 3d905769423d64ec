"""The uncertainty of a mean, and of a difference between means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from whycheck._arrays import Floats, Indices
from whycheck.stats._ranks import settled

CONFIDENCE = 0.95
_UNSEEN_GAP = 0.2
"""How far from the others a rare network may score. Those measured lie 10 to 25 points off."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    @property
    def reach(self) -> float:
        """The distance from the mean to the further end."""
        return max(self.mean - self.low, self.high - self.mean)


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    """The standard error: NaN where there is a single value to go by."""
    freedom: float

    @property
    def margin(self) -> float:
        """Half the width of the t interval."""
        return float(self.error * stats.t.ppf((1 + CONFIDENCE) / 2, self.freedom))

    def interval(self, span: tuple[float, float] = (-np.inf, np.inf)) -> Interval:
        """Return the t interval of a mean that must lie within `span`."""
        ends = self.mean + self.margin * np.array([-1, 1])
        return Interval(self.mean, *ends.clip(*span).tolist())

    def p_value(self) -> float:
        """The two-sided p-value against a true mean of 0."""
        if self.error == 0:
            return float(self.mean == 0)
        return float(2 * stats.t.sf(abs(self.mean) / self.error, self.freedom))


def estimate_mean(strata: Sequence[Floats]) -> Estimate:
    """The mean of the strata's means, with Welch and Satterthwaite's degrees of freedom.

    With one stratum this is the ordinary t interval.
    """
    mean = float(np.mean([values.mean() for values in strata]))
    counts = np.array([len(values) for values in strata])
    if counts.min() < 2:
        return Estimate(mean, np.nan, 1)
    variances = np.array([values.var(ddof=1) for values in strata]) / counts
    if variances.sum() == 0:
        return Estimate(mean, 0, 1)
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / (counts - 1)).sum()
    return Estimate(mean, float(np.sqrt(variances.sum()) / len(strata)), float(freedom))


def estimate_over_batches(values: Floats, batches: Indices) -> Estimate:
    """The mean of values that are independent only between batches, by a cluster-robust error.

    With one value in each batch this is the ordinary t interval.
    """
    mean, (_, batches) = float(values.mean()), np.unique(batches, return_inverse=True)
    totals = np.bincount(batches, values - mean)
    if (count := len(totals)) < 2:
        return Estimate(mean, np.nan, 1)
    error = np.sqrt((totals**2).sum() * count / (count - 1)) / len(values)
    # Batches' means can agree by chance, but batches never hold more than independent rows would.
    return Estimate(mean, float(max(error, stats.sem(values))), count - 1)


def network_interval(strata: Sequence[Floats], rows: float, least: float = 0) -> Interval:
    """Return the mean of the strata's mean scores, with an interval that holds near 0 and 1.

    Scores on few rows can agree by chance, so the t margin is at least that of so many `rows`.
    A difference of two scores has -1 as its `least`.
    """
    estimate, width = estimate_mean(strata), 1 - least
    share, means = (estimate.mean - least) / width, np.array([values.mean() for values in strata])
    of_rows = width * np.abs(np.array(share_interval(share, rows)) - share)
    rooms = np.array([means - least, 1 - means]).clip(0, _UNSEEN_GAP)
    return _widened(strata, np.maximum(estimate.margin, of_rows), rooms, (least, 1))


def skewed_interval(strata: Sequence[Floats], span: tuple[float, float]) -> Interval:
    """Return the mean of the strata's means, with an interval for scores of any size.

    A network that the sample missed is taken to lie as far off as the furthest that it holds.
    """
    rooms = np.array([[v.mean() - v.min(), v.max() - v.mean()] for v in strata]).T
    return _widened(strata, np.full(2, estimate_mean(strata).margin), rooms, span)


def _widened(
    strata: Sequence[Floats], margins: Floats, rooms: Floats, span: tuple[float, float]
) -> Interval:
    """Widen the margins below and above by the share that n networks could all have missed.

    Most networks may score alike and a few far off, and a t interval is blind to those that a
    sample lacks. `rooms` says how far below and above each stratum's mean they may lie.
    """
    mean = estimate_mean(strata).mean
    missed = 1 - ((1 - CONFIDENCE) / 2) ** (1 / np.array([len(values) for values in strata]))
    below, above = np.hypot(margins, np.linalg.norm(missed * rooms, axis=1) / len(strata))
    return Interval(mean, *np.clip([mean - below, mean + above], *span).tolist())


def share_interval(share: float, rows: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval for the mean of scores between 0 and 1.

    Scores of exactly 0 or 1 vary the most, so for any others it is wider than it need be.
    """
    hits, misses, tail = share * rows, (1 - share) * rows, (1 - CONFIDENCE) / 2
    low = special.betaincinv(hits, misses + 1, tail) if hits > 0 else 0
    high = special.betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
    return float(low), float(high)


def effective_rows(strata: Sequence[Floats]) -> float:
    """Count the rows whose plain mean is as precise as the mean of the strata's means.

    Each stratum holds the number of rows behind each of its scores.
    """
    return float(len(strata) ** 2 / sum((1 / rows).mean() / len(rows) for rows in strata))


def network_p_value(gaps: Sequence[Floats], rows: float) -> float:
    """Test strata of paired gaps against 0, by a t-test that is no surer than its `rows` allow."""
    estimate = estimate_mean([settled(values) for values in gaps])
    size = min(abs(estimate.mean), 1)
    # Scores on few rows are coarse, so gaps can agree by chance. The rows' own error remains.
    if (error := np.sqrt(size * (1 - size) / rows)) > estimate.error:
        estimate = Estimate(estimate.mean, error, sum(map(len, gaps)) - len(gaps))
    # At best, every row on which the two differ favours the same one: that is a sign test.
    return max(estimate.p_value(), min(1, 2.0 ** (1 - size * rows)))


def holm(p_values: Floats) -> Floats:
    """Adjusted so that the chance of any false finding stays under the level they are held to."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def inflation(splits: int, overlap: float) -> float:
    """Nadeau and Bengio's factor on a variance. `overlap` is test rows / training rows."""
    return 1 + splits * overlap


def lucky_lead(metric: str, class_rows: Floats, splits: int, overlap: float) -> float:
    """Return how far above the baseline's score a model that guesses may get, over these splits.

    `class_rows` counts each class's test rows in one split. They fix the spread of a guess, so
    unlike a t-test over splits, this works for one split and for scores that never vary.
    """
    if metric == "r2":
        # A guess gains at most its squared correlation with the target, whose error this is.
        error = 1 / np.sqrt(class_rows.sum())
    elif metric == "auc":
        # Mann and Whitney's variance, for each class against the rest.
        error = np.sqrt((1 / class_rows + 1 / (class_rows.sum() - class_rows)) / 12).mean()
    else:
        # A class's recall is a binomial share, whose variance is largest at one half.
        error = np.sqrt((0.25 / class_rows).sum()) / len(class_rows)
    shrinkage = min(1, inflation(splits, overlap) / splits)
    lead = float(stats.norm.ppf((1 + CONFIDENCE) / 2) * error * np.sqrt(shrinkage))
    return lead**2 if metric == "r2" else lead


def estimate_over_splits(tables: Sequence[Floats], overlap: float) -> Estimate:
    """The mean of the tables' means, each from its values on its own splits."""
    widened = [
        values.mean() + (values - values.mean()) * np.sqrt(inflation(len(values), overlap))
        for values in tables
    ]
    return estimate_mean(widened)


def power_over_splits(
    estimate: Estimate, splits: int, overlap: float, gap: float, level: float, planned: int
) -> float:
    """The chance that the corrected test at that level finds a true gap with `planned` splits.

    `estimate` is of a difference over `splits`. Its variance is in proportion to
    1 / splits + overlap, so more splits take it only down to a floor.
    """
    error = estimate.error * np.sqrt((1 / planned + overlap) / (1 / splits + overlap))
    freedom = estimate.freedom * (planned - 1) / (splits - 1)
    return float(stats.nct.sf(stats.t.isf(level / 2, freedom), freedom, gap / error))


def corrected_p_value(differences: Sequence[Floats], overlap: float) -> float:
    """The corrected resampled t-test's two-sided p-value, or NaN for a single split."""
    tables = [settled(values) for values in differences]
    estimate = estimate_over_splits(tables, overlap)
    if np.isnan(estimate.error) or any(np.ptp(values) for values in tables):
        return estimate.p_value()
    # Scores on few rows are coarse, so equal differences are no proof: fall back on their sign.
    return 2.0 ** (1 - min(map(len, tables))) if round(estimate.mean, 12) else 1.0
