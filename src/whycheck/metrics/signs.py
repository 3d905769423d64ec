"""With two classes, most tools explain one of them in every row, which looks like failure."""

import numpy as np
from scipy.stats import binom

from whycheck._arrays import Floats, Indices, Mask
from whycheck.metrics.ranking import exact_match, rank

_FALSE_ALARMS = 1e-3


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
