"""Small composed models of every kind that is read, some inside others, and their table."""

import numpy as np
import pandas as pd
from families import cat, labels_of, lgbm, xgb
from sklearn import calibration
from sklearn import ensemble as en
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

HAS_TEMPERATURE = hasattr(calibration, "_TemperatureScaling")


def table(seed, count=400):
    """Return rows of four whole numbers, and a score in which they interact."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.integers([5, 4, 6, 3], size=(count, 4)), columns=list("abcd"))
    a, b, c, d = rows.to_numpy().T
    score = 0.5 * a + rng.normal(size=4)[b] + (c - 2.5) * (d - 0.8) / 2 + rng.normal(size=count) / 2
    return rows, score


def booster(kind="Classifier", **more):
    return lgbm(kind, **{"num_leaves": 6, "learning_rate": 0.4} | more)


def xgboost(kind="Classifier", **more):
    return xgb(kind, max_depth=3, n_estimators=5, **more)


def forest():
    return en.RandomForestClassifier(4, max_depth=4)


def encoded(last):
    steps = [(OneHotEncoder(handle_unknown="ignore"), ["b"]), (StandardScaler(), ["a", "c", "d"])]
    return make_pipeline(make_column_transformer(*steps), last)


def once(model, method="sigmoid"):
    return CalibratedClassifierCV(model, method=method, cv=2, ensemble=False)


def folds(model, method="sigmoid"):
    return CalibratedClassifierCV(model, method=method, cv=3)


def named(models):
    return [(str(number), model) for number, model in enumerate(models)]


def soft(*models, **more):
    return en.VotingClassifier(named(models), voting="soft", **more)


def hard(*models, **more):
    return en.VotingClassifier(named(models), **more)


def mean(*models, **more):
    return en.VotingRegressor(named(models), **more)


def stack(*models, kind=en.StackingClassifier, **more):
    return kind(named(models), cv=2, **more)


def boosted(init, kind=en.GradientBoostingClassifier, **more):
    return kind(init=init, n_estimators=5, max_depth=2, **more)


def target(model, **more):
    return TransformedTargetRegressor(model, check_inverse=False, **more)


def stump(depth=2):
    return DecisionTreeClassifier(max_depth=depth)


def tree():
    return DecisionTreeRegressor(max_depth=4)


class Prefit:
    """Fits a model on half of the rows, and calibrates it on the others."""

    def fit(self, rows, labels):
        frozen = FrozenEstimator(encoded(xgboost()).fit(rows[::2], labels[::2]))
        return CalibratedClassifierCV(frozen, method="isotonic").fit(rows[1::2], labels[1::2])


P, LOGIT, RAW = "probability", "logit", "raw"
# Each has its model; its numbers of classes, or 0 for a quantity; and the outputs that are sums.
COMPOSED = {
    "sigmoid": (lambda: once(booster()), (2,), {LOGIT, RAW}),
    "sigmoid, three classes": (lambda: once(booster()), (3,), {RAW}),
    "sigmoid of a probability": (lambda: once(xgboost()), (2, 3), {RAW}),
    "sigmoid of a forest": (lambda: once(forest()), (2,), {LOGIT, RAW}),
    "sigmoid of a scaled sum": (lambda: once(booster(sigmoid=0.6)), (2,), {LOGIT, RAW}),
    "isotonic": (lambda: once(encoded(booster()), "isotonic"), (2, 3), {RAW}),
    "isotonic, prefit": (Prefit, (2,), {RAW}),
    "temperature": (lambda: once(booster(), "temperature"), (2, 3), {LOGIT, RAW}),
    "temperature of a probability": (lambda: once(xgboost(), "temperature"), (2, 3), {LOGIT, RAW}),
    "folds": (lambda: folds(booster()), (2, 3), set()),
    "folds, isotonic": (lambda: folds(encoded(xgboost()), "isotonic"), (2, 3), set()),
    "folds, temperature": (lambda: folds(forest(), "temperature"), (2, 3), set()),
    "folds, linear": (lambda: folds(encoded(LinearSVC())), (2, 3), set()),
    "folds of one tree": (lambda: folds(stump(4), "isotonic"), (2, 3), {P}),
    "folds, catboost": (lambda: folds(cat(cat_features=None)), (2,), set()),
    "folds, cut-off": (
        lambda: FixedThresholdClassifier(folds(booster()), threshold=0.2),
        (2,),
        set(),
    ),
    "soft": (lambda: soft(booster(), forest(), encoded(LogisticRegression())), (2, 3), set()),
    "soft, weighted": (lambda: soft(booster(), xgboost(), weights=[3, 1]), (2, 3), set()),
    "soft, forests": (lambda: soft(forest(), stump(5), weights=[2, 1]), (2, 3), {P, RAW}),
    "hard": (lambda: hard(booster(), forest(), LogisticRegression(), stump(4)), (2, 3), set()),
    "hard, weighted": (lambda: hard(xgboost(), LinearSVC(), weights=[0.6, 0.5]), (2,), set()),
    "mean": (lambda: mean(booster("Regressor"), tree(), weights=[1, 3]), (0,), {P, RAW}),
    "mean, linear": (
        lambda: mean(xgboost("Regressor"), make_pipeline(SplineTransformer(), Ridge())),
        (0,),
        {P, RAW},
    ),
    "mean of counts": (
        lambda: mean(booster("Regressor", objective="poisson"), PoissonRegressor()),
        (0,),
        set(),
    ),
    "bagging": (
        lambda: en.BaggingClassifier(n_estimators=4, max_features=3, bootstrap_features=True),
        (2, 3),
        {P, RAW},
    ),
    "bagging, regression": (
        lambda: en.BaggingRegressor(booster("Regressor"), 3, max_features=3),
        (0,),
        {P, RAW},
    ),
    "bagging, logistic": (
        lambda: en.BaggingClassifier(LogisticRegression(), 3, max_features=3),
        (2, 3),
        set(),
    ),
    "bagging, votes": (lambda: en.BaggingClassifier(LinearSVC(), 3, max_features=3), (2,), set()),
    "adaboost": (lambda: en.AdaBoostClassifier(stump(), n_estimators=12), (2, 3), {LOGIT, RAW}),
    "adaboost, logistic": (
        lambda: en.AdaBoostClassifier(LogisticRegression(), n_estimators=3),
        (2,),
        set(),
    ),
    "adaboost, regression": (lambda: en.AdaBoostRegressor(n_estimators=6), (0,), set()),
    "stack": (lambda: stack(booster(), forest(), LinearSVC()), (2, 3), set()),
    "stack of margins": (
        lambda: stack(booster(), LinearSVC(), stack_method="decision_function", passthrough=True),
        (2, 3),
        {LOGIT, RAW},
    ),
    "stack of labels": (lambda: stack(stump(3), booster(), stack_method="predict"), (2, 3), set()),
    "stack, regression": (
        lambda: stack(tree(), xgboost("Regressor"), kind=en.StackingRegressor, passthrough=True),
        (0,),
        {P, RAW},
    ),
    "init": (lambda: boosted(tree(), en.GradientBoostingRegressor), (0,), {P, RAW}),
    "init, logistic": (lambda: boosted(LogisticRegression(C=0.01)), (2, 3), {LOGIT, RAW}),
    "init, forest": (lambda: boosted(forest(), loss="exponential"), (2,), set()),
    "scaled target": (
        lambda: target(booster("Regressor"), transformer=StandardScaler()),
        (0,),
        {P, RAW},
    ),
    "log target": (
        lambda: target(encoded(Ridge()), func=np.log1p, inverse_func=np.expm1),
        (0,),
        {RAW},
    ),
    "power target": (lambda: target(tree(), transformer=PowerTransformer()), (0,), {RAW}),
    "quantile target": (
        lambda: target(tree(), transformer=QuantileTransformer(n_quantiles=30)),
        (0,),
        {RAW},
    ),
    "own target": (lambda: target(tree(), func=np.sqrt, inverse_func=lambda y: y**2), (0,), {RAW}),
    "nested folds": (
        lambda: encoded(folds(soft(booster(), once(LinearSVC())), "isotonic")),
        (2,),
        set(),
    ),
    "nested votes": (
        lambda: soft(stack(xgboost(), stump()), folds(forest()), once(booster())),
        (2, 3),
        set(),
    ),
    "nested stack": (
        lambda: once(
            stack(hard(stump(), forest(), booster()), boosted(stump()), final_estimator=LinearSVC())
        ),
        (2,),
        set(),
    ),
    "nested means": (
        lambda: mean(
            target(tree(), func=np.log, inverse_func=np.exp),
            boosted(Ridge(), en.GradientBoostingRegressor),
        ),
        (0,),
        set(),
    ),
}
# Before 4.7, LightGBM's classifier has no margin for scikit-learn to use.
LACKING = ["sigmoid", "sigmoid of a scaled sum", "stack of margins"]
LACKING *= not hasattr(lgbm(), "decision_function")
CASES = [
    (name, classes)
    for name, (_, counts, _) in COMPOSED.items()
    for classes in counts
    if (HAS_TEMPERATURE or "temperature" not in name) and name not in LACKING
]


def fitted(name, classes, seed):
    rows, score = table(seed)
    np.random.seed(seed)  # noqa: NPY002
    labels = labels_of(score, classes) if classes else np.exp(score / 3)
    return COMPOSED[name][0]().fit(rows, labels), rows
