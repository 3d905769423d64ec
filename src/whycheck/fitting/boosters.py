"""The gradient boosting libraries that whycheck can fit. Each is imported only when it is named."""

from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any, NamedTuple

from whycheck._errors import InputError


class Booster(NamedTuple):
    description: str
    classifier: str
    """The name of its class."""
    defaults: dict[str, Any]
    """Where they differ from the library's: one thread, since tasks fill the cores, and no log."""


BOOSTERS = {
    "lightgbm": Booster("LightGBM with 100 trees.", "LGBMClassifier", {"n_jobs": 1, "verbose": -1}),
    "xgboost": Booster("XGBoost with 100 trees.", "XGBClassifier", {"n_jobs": 1}),
    "catboost": Booster(
        "CatBoost with 100 trees.",
        "CatBoostClassifier",
        {
            "thread_count": 1,
            "verbose": False,
            "allow_writing_files": False,
            # As many as the others grow. Its own 1,000 are too slow to tune.
            "iterations": 100,
            # Trees that count over combinations of columns cannot be read.
            "max_ctr_complexity": 1,
        },
    ),
}
"""By the name of the package, which is also that of whycheck's extra."""

# LightGBM's class takes these without listing them, and ignores a misspelt one in silence.
_UNLISTED_IN_LIGHTGBM = (
    "cat_l2",
    "cat_smooth",
    "max_bin",
    "max_cat_threshold",
    "max_cat_to_onehot",
    "min_data_per_group",
)
# CatBoost refuses a setting that is given under two names, as by the user and by tuning.
_CATBOOST_SYNONYMS = {
    "n_estimators": "iterations",
    "num_boost_round": "iterations",
    "num_trees": "iterations",
    "eta": "learning_rate",
    "max_depth": "depth",
    "reg_lambda": "l2_leaf_reg",
    "random_state": "random_seed",
}


def unfitted_booster(name: str) -> Any:
    """The library's classifier, or an error that names the extra to install."""
    if find_spec(name) is None:
        raise InputError(
            f"the model `{name}` needs the package {name}, which whycheck's extra `{name}` holds. "
            f"Install it with: pip install {name}"
        )
    try:
        library = import_module(name)
    except (ImportError, OSError) as error:
        # Such as a missing OpenMP runtime.
        raise InputError(f"{name} is installed, but cannot be loaded: {error}") from error
    return getattr(library, BOOSTERS[name].classifier)(**BOOSTERS[name].defaults)


def setting_names(name: str, estimator: Any) -> list[str]:
    """The settings that the estimator of that built-in family takes."""
    if name == "catboost":
        return list(signature(type(estimator)).parameters)
    return [*estimator.get_params(), *(_UNLISTED_IN_LIGHTGBM if name == "lightgbm" else ())]


def without_synonyms(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, each under the name that whycheck's defaults and ranges use."""
    synonyms = _CATBOOST_SYNONYMS if name == "catboost" else {}
    return {synonyms.get(setting, setting): value for setting, value in settings.items()}
