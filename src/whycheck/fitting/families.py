"""The kinds of model that whycheck can fit, by name, and users' own estimators.

A gradient boosting library is imported only when it is named.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from whycheck._arrays import Floats, Labels, is_quantity
from whycheck._errors import InputError, NotSupported, listed, suggestion
from whycheck.fitting.balancing import TrainingSet
from whycheck.models.model import Model
from whycheck.parsing.estimator import as_model
from whycheck.parsing.known import base_names, has_reader
from whycheck.plugins.calls import fitted_quietly
from whycheck.plugins.fingerprint import fingerprint_code
from whycheck.plugins.specs import (
    each_spec,
    entry_points_of,
    labelled,
    name_of,
    seeded,
    settings_of,
    unfitted,
    unused_label,
)
from whycheck.tables.encoding import Encoding


class Booster(NamedTuple):
    description: str
    prefix: str
    """What comes before `Classifier` and `Regressor` in the names of its classes."""
    defaults: dict[str, Any]
    """Where they differ from the library's: one thread, since tasks fill the cores, and no log."""


BOOSTERS = {
    "lightgbm": Booster("LightGBM with 100 trees.", "LGBM", {"n_jobs": 1, "verbose": -1}),
    "xgboost": Booster("XGBoost with 100 trees.", "XGB", {"n_jobs": 1}),
    "catboost": Booster(
        "CatBoost with 100 trees.",
        "CatBoost",
        {
            "thread_count": 1,
            "verbose": False,
            "allow_writing_files": False,
            # As many as the others grow. Its own 1,000 are too slow to tune.
            "iterations": 100,
            # Trees that count over combinations of columns have no exact values.
            "max_ctr_complexity": 1,
        },
    ),
}
"""By the name of the package, which is also that of whycheck's extra."""
FAMILIES: dict[str, tuple[Any, str]] = {
    "mlp": (MLPClassifier(), "A fully connected ReLU network."),
    "svm": (SVC(), "A support vector machine with an RBF kernel and Platt's probabilities."),
    "logistic": (LogisticRegression(max_iter=1_000), "Logistic regression."),
    "forest": (RandomForestClassifier(), "A random forest of 100 trees."),
    "boosting": (HistGradientBoostingClassifier(), "Histogram-based gradient boosted trees."),
}
REGRESSORS: dict[str, Any] = {
    "mlp": MLPRegressor(),
    "svm": SVR(),
    "logistic": Ridge(),
    "forest": RandomForestRegressor(),
    "boosting": HistGradientBoostingRegressor(),
}
"""What each family fits to a quantity."""
_CALIBRATION_FOLDS = 5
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

_XGBOOST, _CATBOOST = "xgboost.XGBModel", "catboost.CatBoost"
_HISTOGRAMS = "sklearn.BaseHistGradientBoosting"
_WITH_CATEGORIES = {"lightgbm.LGBMModel", _XGBOOST, _CATBOOST, _HISTOGRAMS}
_NUMBERS_ONLY_IN_XGBOOST = {"booster": "gblinear", "tree_method": "exact"}


@dataclass(frozen=True, eq=False)
class Family:
    label: str
    prototype: Any
    name: str = ""
    """That of a built-in family. Empty for a user's own estimator."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What overrides the prototype's, such as those that the user fixed in a built-in family."""

    @property
    def needs_sample(self) -> bool:
        """Whether it may be too slow to fit on a large table, unlike trees and linear models."""
        return not has_reader(self.prototype)

    def fingerprint(self) -> str:
        return fingerprint_code(self.prototype)

    def build(self, labels: Labels, seed: int, **settings: Any) -> Any:
        """Make an unfitted estimator for such labels. The user's settings override these.

        It gives probabilities, or a quantity in the target's units.
        """
        if self.name == "catboost":
            # It lists only the settings that were given, so `seeded` finds no seed to set.
            settings["random_seed"] = seed
        estimator = seeded(self.prototype, seed).set_params(**{**settings, **self.settings})
        if is_quantity(labels):
            if not is_regressor(estimator):
                raise NotSupported("the target is a quantity, and the estimator is no regressor")
            # Their default step sizes and margins suit a target with a spread of about 1.
            if self.name in ("mlp", "svm"):
                return TransformedTargetRegressor(estimator, transformer=StandardScaler())
            return estimator
        if hasattr(estimator, "predict_proba"):
            return estimator
        if not hasattr(estimator, "decision_function"):
            raise NotSupported("the estimator has neither `predict_proba` nor `decision_function`")
        folds = min(_CALIBRATION_FOLDS, int(np.unique(labels, return_counts=True)[1].min()))
        if folds < 2:
            raise NotSupported("a class has one training row, too few to calibrate probabilities")
        return CalibratedClassifierCV(estimator, cv=folds, ensemble=False)

    def build_for(self, encoding: Encoding, labels: Labels, seed: int, **settings: Any) -> Any:
        """Build the estimator, set to split on the encoding's categories if that has any."""
        estimator = self.build(labels, seed, **settings)
        if encoding.categories:
            estimator.set_params(**_category_settings(estimator, encoding.categories))
        return estimator

    def fit(self, training: TrainingSet, seed: int, *, read: bool = True, **settings: Any) -> Model:
        """Fit a model. Every class from 0 to the last must occur in the labels.

        `read` is as in `as_model`.
        """
        encoding, inputs, labels = training
        estimator = self.build_for(encoding, labels, seed, **settings)
        container: Callable[[Floats], Any] = np.asarray
        if encoding.categories:
            container = partial(_category_frame, encoding.categories)
        elif self.name == "lightgbm":
            # With arrays, LightGBM 4.6 warns about feature names at every prediction.
            container = partial(pd.DataFrame, copy=False)
        fitted_quietly(estimator, container(inputs), labels, seed)
        if (order := list(getattr(estimator, "classes_", ()))) != sorted(order):
            raise NotSupported(
                f"the estimator puts its classes out of order ({listed(order)}), as CatBoost does "
                "when `class_names` or `class_weights` lists them so"
            )
        classes = 0 if is_quantity(labels) else int(labels.max()) + 1
        return as_model(estimator, encoding, classes, container, read=read)


def resolve_families(specs: Iterable[Any], *, is_regression: bool = False) -> list[Family]:
    """Return the families that these names, estimators or `module:object` texts stand for."""
    families: dict[str, Family] = {}
    names = [*FAMILIES, *BOOSTERS, *{"linear"} - set(entry_points_of("models"))]
    for spec in each_spec(specs):
        if isinstance(spec, str) and name_of(spec) in names:
            family = _built_in(name_of(spec), settings_of(spec), is_regression)
        else:
            label, estimator = unfitted(spec, "model", "predict", names)
            family = Family(unused_label(label, {*families, *names}), estimator)
        families[family.label] = family
    if not families:
        raise InputError(f"no model is named. {suggestion('', names)}")
    return list(families.values())


def _built_in(given: str, settings: dict[str, Any], is_regression: bool) -> Family:
    name = "logistic" if given == "linear" else given
    if name in BOOSTERS:
        prototype = _unfitted_booster(name, is_regression)
    else:
        prototype = REGRESSORS[name] if is_regression else FAMILIES[name][0]
    known = [*prototype.get_params(), *(_UNLISTED_IN_LIGHTGBM if name == "lightgbm" else ())]
    synonyms = {}
    if name == "catboost":
        known, synonyms = list(signature(type(prototype)).parameters), _CATBOOST_SYNONYMS
    if unknown := [setting for setting in settings if setting not in known]:
        hint = suggestion(unknown[0], known)
        raise InputError(f"the model `{given}` has no setting `{unknown[0]}`. {hint}")
    label = labelled(given, {key: str(value) for key, value in settings.items()})
    return Family(label, prototype, name, {synonyms.get(k, k): v for k, v in settings.items()})


def _unfitted_booster(name: str, is_regression: bool) -> Any:
    """Return the library's estimator, or raise an error that names the extra to install."""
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
    kind = BOOSTERS[name].prefix + ("Regressor" if is_regression else "Classifier")
    return getattr(library, kind)(**BOOSTERS[name].defaults)


def without_categories(estimator: Any, settings: Mapping[str, Any]) -> str:
    """Say why the estimator cannot split on categories under those settings, if it cannot."""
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


def _category_settings(estimator: Any, categories: Mapping[int, int]) -> dict[str, Any]:
    """Return the settings under which it splits on the categories of `_category_frame`."""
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


def _category_frame(categories: Mapping[int, int], inputs: Floats) -> pd.DataFrame:
    """Make a frame of encoded rows, with a categorical dtype where a column holds codes.

    `categories` is as in `Encoding`.
    """
    columns: dict[str, Any] = {f"x{position}": values for position, values in enumerate(inputs.T)}
    for position, count in categories.items():
        codes, levels = inputs[:, position].astype(np.int32), pd.Index(np.arange(count + 1))
        columns[f"x{position}"] = pd.Categorical.from_codes(codes, levels)
    return pd.DataFrame(columns)
