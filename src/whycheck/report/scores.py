"""Mean scores with their intervals: as the rows of a summary, and as the cells of a table."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import pandas as pd

from whycheck.report.document import Number
from whycheck.stats._means import Interval

Estimator = Callable[[pd.DataFrame], Interval]
"""Gives a mean and the ends of its interval, from results that all have a value."""


class Score(NamedTuple):
    """A mean with its 95% interval, and the outcomes of the cells behind it."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    scored: int = 0
    skipped: int = 0
    failed: int = 0

    @classmethod
    def of(cls, results: pd.DataFrame, estimate: Estimator) -> Self:
        statuses = results["status"].to_numpy()
        counts = [int((statuses == status).sum()) for status in ("ok", "skipped", "failed")]
        interval = estimate(results[statuses == "ok"]) if counts[0] else (math.nan,) * 3
        return cls._make([*interval, *counts])

    @property
    def interval(self) -> Interval:
        return Interval(self.mean, self.low, self.high)

    @property
    def absence(self) -> str:
        """What a table shows in place of the mean, if there is none."""
        if self.scored:
            return ""
        return "failed" if self.failed else "skipped" if self.skipped else "not run"

    def coverage(self, planned: int = 0) -> str:
        """Say how many of the cells were scored, as in `3 of 5`, unless all were."""
        planned = planned or self.scored + self.skipped + self.failed
        return f"{self.scored} of {planned}" if self.scored < planned else ""


def summarise_scores(
    results: pd.DataFrame, keys: list[str], estimate: Estimator, unit: str
) -> pd.DataFrame:
    """Return a `Score` in each row, for each group of results. The column `unit` counts them."""
    groups = results.groupby(keys, sort=False)
    records = [(*key, *Score.of(cells, estimate)) for key, cells in groups]
    return pd.DataFrame(records, columns=[*keys, *score_columns(unit)])


def score_columns(unit: str) -> list[str]:
    return [unit if field == "scored" else field for field in Score._fields]


def read_scores(summary: pd.DataFrame, keys: Sequence[str], unit: str) -> dict[Any, Score]:
    """Return a summary's scores by the values of `keys`. Any other key gives one not run."""
    rows = summary[[*keys, *score_columns(unit)]].itertuples(index=False, name=None)
    return defaultdict(Score, {row[: len(keys)]: Score(*row[len(keys) :]) for row in rows})


def percent_score(share: Interval, aside: str = "", span: tuple[float, float] = (0, 1)) -> Number:
    """Write the mean in percent, with the longer side of its interval."""
    return Number.percent(share.mean, share.reach, aside, span)
