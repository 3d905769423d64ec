"""Scott and Knott's (1974) grouping of means. This is not the effect-size variant."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, suggestion
from whycheck.stats._means import CONFIDENCE

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Anova:
    treatments: list[Any]
    """Highest mean first."""
    means: Floats
    replicates: Indices
    mse: float
    freedom: int


class Cut(NamedTuple):
    """The best cut of the treatments from `start` to `stop - 1`: just before `at`."""

    start: int
    at: int
    stop: int
    statistic: float
    p_value: float

    @property
    def splits(self) -> bool:
        return self.p_value < 1 - CONFIDENCE


def scott_knott(
    frame: pd.DataFrame,
    value: Hashable = "value",
    treatment: Hashable = "treatment",
    block: Hashable | None = None,
) -> list[list[Any]]:
    """Split treatments into groups whose means differ at the 5% level, highest means first.

    Observations must be independent, which scores on overlapping splits of one table are not.

    Args:
        frame: One observation a row.
        value: The column of measurements; `value` by default.
        treatment: The column that names what is compared; `treatment` by default.
        block: The column that pairs observations, if they are paired. Every block must hold
            every treatment equally often.

    Returns:
        The groups, each a list of treatments.

    Example:
        >>> import pandas as pd
        >>> values = [9.0, 9.2, 9.1, 8.9, 5.0, 5.2]
        >>> wc.stats.scott_knott(pd.DataFrame({"treatment": list("aabbcc"), "value": values}))
        [['a', 'b'], ['c']]
    """
    if not isinstance(frame, pd.DataFrame):
        raise InputError("`frame` must be a DataFrame with one observation a row.")
    names = [value, treatment] if block is None else [value, treatment, block]
    for name in names:
        if name not in frame.columns:
            raise InputError(f"there is no column `{name}`. {suggestion(str(name), frame.columns)}")
        if frame[name].isna().any():
            raise InputError(f"column `{name}` has missing values. Drop those rows.")
    if not pd.api.types.is_numeric_dtype(frame[value]) or not np.isfinite(frame[value]).all():
        raise InputError(f"column `{value}` must hold finite numbers.")
    return groups_of(fit_anova(*(frame[name] for name in names)))


def fit_anova(
    values: "pd.Series[float]", treatments: "pd.Series[Any]", blocks: "pd.Series[Any] | None" = None
) -> Anova:
    measured = values.to_numpy(dtype=np.float64)
    which, names = pd.factorize(treatments)
    replicates = np.bincount(which)
    means = np.bincount(which, measured) / replicates
    residuals, freedom = measured - means[which], len(measured) - len(names)
    if blocks is not None and len(measured):
        where, _ = pd.factorize(blocks)
        if np.ptp(pd.crosstab(which, where).to_numpy()):
            raise InputError(
                "every block must hold every treatment equally often. Drop the incomplete blocks."
            )
        residuals = residuals - (np.bincount(where, residuals) / np.bincount(where))[where]
        freedom -= where.max()
    if freedom < 1:
        raise InputError("Scott-Knott needs replicates: give each treatment two values or more.")
    order = np.argsort(-means, kind="stable")
    mse = float(residuals @ residuals / freedom)
    return Anova(names[order].tolist(), means[order], replicates[order], mse, int(freedom))


def groups_of(anova: Anova) -> list[list[Any]]:
    ends = sorted(cut.at for cut in cuts(anova, 0, len(anova.means)) if cut.splits)
    return [anova.treatments[a:b] for a, b in zip([0, *ends], [*ends, None], strict=True)]


def cuts(anova: Anova, start: int, stop: int) -> Iterator[Cut]:
    """Every cut that is tested, from the root down."""
    means, count = anova.means[start:stop], stop - start
    if count < 2 or np.ptp(means) <= _ROUNDING * np.abs(means).max():
        return
    deviations, sizes = means - means.mean(), np.arange(1, count)
    between = deviations.cumsum()[:-1] ** 2 * count / (sizes * (count - sizes))
    of_a_mean = np.mean(anova.mse / anova.replicates[start:stop])
    variance = (deviations @ deviations + anova.freedom * of_a_mean) / (count + anova.freedom)
    statistic = float(np.pi / (2 * (np.pi - 2)) * between.max() / variance)
    p_value = float(stats.chi2.sf(statistic, count / (np.pi - 2)))
    cut = Cut(start, start + 1 + int(between.argmax()), stop, statistic, p_value)
    yield cut
    if cut.splits:
        yield from cuts(anova, start, cut.at)
        yield from cuts(anova, cut.at, stop)
