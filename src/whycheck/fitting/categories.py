"""Hands categories to the models that split on them, for the encoding `native`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import NotSupported
from whycheck.parsing.known import base_names

_XGBOOST, _CATBOOST = "xgboost.XGBModel", "catboost.CatBoost"
_HISTOGRAMS = "sklearn.BaseHistGradientBoosting"
_WITH_CATEGORIES = {"lightgbm.LGBMModel", _XGBOOST, _CATBOOST, _HISTOGRAMS}
_NUMBERS_ONLY_IN_XGBOOST = {"booster": "gblinear", "tree_method": "exact"}


def without_categories(estimator: Any, settings: Mapping[str, Any]) -> str:
    """Why the estimator cannot split on categories under those settings, or empty if it can."""
    bases = base_names(estimator)
    if _WITH_CATEGORIES.isdisjoint(bases):
        return (
            "`native` needs a model with categories of its own: lightgbm, xgboost, catboost or "
            "boosting"
        )
    if _XGBOOST in bases:
        given = {**estimator.get_params(), **settings}
        for setting, value in _NUMBERS_ONLY_IN_XGBOOST.items():
            if given.get(setting) == value:
                return f"XGBoost takes no categories with {setting}={value}"
    return ""


def category_settings(estimator: Any, categories: Mapping[int, int]) -> dict[str, Any]:
    """The settings under which the estimator splits on the categories of `category_frame`."""
    if reason := without_categories(estimator, {}):
        raise NotSupported(reason)
    bases = base_names(estimator)
    if _XGBOOST in bases:
        return {"enable_categorical": True}
    if _CATBOOST in bases:
        return {"cat_features": list(categories)}
    if _HISTOGRAMS in bases:
        if (most := max(categories.values())) > estimator.max_bins:
            raise NotSupported(
                f"scikit-learn's boosting takes at most {estimator.max_bins} categories in a "
                f"column, and one has {most:,}; try lightgbm, xgboost or catboost"
            )
        return {"categorical_features": "from_dtype"}
    return {}


def category_frame(categories: Mapping[int, int], inputs: Floats) -> pd.DataFrame:
    """Encoded rows as a frame, with a categorical dtype where a column holds codes.

    `categories` is as in `Encoding`.
    """
    columns: dict[str, Any] = {}
    for position, values in enumerate(inputs.T):
        if position in categories:
            levels = pd.Index(np.arange(categories[position] + 1))
            columns[f"x{position}"] = pd.Categorical.from_codes(values.astype(np.int32), levels)
        else:
            columns[f"x{position}"] = values
    return pd.DataFrame(columns)
