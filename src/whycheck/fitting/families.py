"""The kinds of model that whycheck can fit, by name, and users' own estimators."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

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

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, NotSupported, listed, suggestion
from whycheck.fitting.balancing import TrainingSet
from whycheck.fitting.boosters import (
    BOOSTERS,
    setting_names,
    unfitted_booster,
    without_synonyms,
)
from whycheck.fitting.categories import category_frame, category_settings
from whycheck.models.model import Model
from whycheck.parsing.estimator import as_model
from whycheck.parsing.known import has_reader
from whycheck.plugins.calls import fitted_quietly
from whycheck.plugins.fingerprint import fingerprint_code
from whycheck.plugins.specs import (
    built_in_names,
    each_spec,
    labelled,
    name_of,
    seeded,
    settings_of,
    unfitted,
    unused_label,
)
from whycheck.tables.encoding import Encoding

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

    def build(self, labels: Indices, seed: int, **settings: Any) -> Any:
        """An unfitted estimator with probabilities. The user's settings override those given."""
        if self.name == "catboost":
            # It lists only the settings that were given, so `seeded` finds no seed to set.
            settings["random_seed"] = seed
        estimator = seeded(self.prototype, seed).set_params(**{**settings, **self.settings})
        if hasattr(estimator, "predict_proba"):
            return estimator
        if not hasattr(estimator, "decision_function"):
            raise NotSupported("the estimator has neither `predict_proba` nor `decision_function`")
        folds = min(_CALIBRATION_FOLDS, int(np.unique(labels, return_counts=True)[1].min()))
        if folds < 2:
            raise NotSupported("a class has one training row, too few to calibrate probabilities")
        return CalibratedClassifierCV(estimator, cv=folds, ensemble=False)

    def build_for(self, encoding: Encoding, labels: Indices, seed: int, **settings: Any) -> Any:
        """Build the estimator, set to split on the encoding's categories if that has any."""
        estimator = self.build(labels, seed, **settings)
        if encoding.categories:
            estimator.set_params(**category_settings(estimator, encoding.categories))
        return estimator

    def build_regressor(self, seed: int) -> Any:
        """An unfitted estimator that predicts in the target's units."""
        estimator = seeded(self.prototype, seed).set_params(**self.settings)
        if not is_regressor(estimator):
            raise NotSupported("the target is a quantity, and the estimator is no regressor")
        # Their default step sizes and margins suit a target with a spread of about 1.
        if self.name in ("mlp", "svm"):
            return TransformedTargetRegressor(estimator, transformer=StandardScaler())
        return estimator

    def fit(self, training: TrainingSet, seed: int, *, read: bool = True, **settings: Any) -> Model:
        """Fits a model. Every class from 0 to the last must occur in the labels.

        `read` is as in `as_model`.
        """
        encoding, inputs, labels = training
        estimator = self.build_for(encoding, labels, seed, **settings)
        container: Callable[[Floats], Any] = np.asarray
        if encoding.categories:
            container = partial(category_frame, encoding.categories)
        elif self.name == "lightgbm":
            # With arrays, LightGBM 4.6 warns about feature names at every prediction.
            container = partial(pd.DataFrame, copy=False)
        fitted_quietly(estimator, container(inputs), labels, seed)
        if (order := list(getattr(estimator, "classes_", ()))) != sorted(order):
            raise NotSupported(
                f"the estimator puts its classes out of order ({listed(order)}), as CatBoost does "
                "when `class_names` or `class_weights` lists them so"
            )
        return as_model(estimator, encoding, int(labels.max()) + 1, container, read=read)


def resolve_families(specs: Iterable[Any], *, is_regression: bool = False) -> list[Family]:
    """The families that these names, classifiers or `module:object` texts stand for."""
    families: dict[str, Family] = {}
    names = built_in_names("models", [*FAMILIES, *BOOSTERS], added_later=BOOSTERS)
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


def _built_in(name: str, settings: dict[str, Any], is_regression: bool) -> Family:
    if name in BOOSTERS:
        prototype = unfitted_booster(name)
    else:
        prototype = REGRESSORS[name] if is_regression else FAMILIES[name][0]
    known = setting_names(name, prototype)
    if unknown := [setting for setting in settings if setting not in known]:
        hint = suggestion(unknown[0], known)
        raise InputError(f"the model `{name}` has no setting `{unknown[0]}`. {hint}")
    shown = {key: str(value) for key, value in settings.items()}
    return Family(labelled(name, shown), prototype, name, without_synonyms(name, settings))
