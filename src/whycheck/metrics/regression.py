"""How well predictions match a quantity."""

import numpy as np

from whycheck._arrays import Floats


def unexplained_share(values: Floats, predicted: Floats) -> float:
    """Return 1 - R²: the squared error over the variance of the values, which must vary."""
    return float(np.mean((values - predicted) ** 2) / values.var())


def regression_scores(values: Floats, predicted: Floats) -> dict[str, float]:
    return {
        "r2": 1 - unexplained_share(values, predicted),
        "mean_absolute_error": float(np.abs(values - predicted).mean()),
    }
