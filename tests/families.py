"""Small models of every family that is read, and tables with gaps and values on thresholds."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

lightgbm, xgboost, catboost = map(pytest.importorskip, ["lightgbm", "xgboost", "catboost"])
TOWNS, PLANS = [f"t{n:02}" for n in range(80)], ["silver", "basic", "gold"]
CATEGORIES, NUMBERS = ["town", "plan"], ["amount", "age"]


def tables(seed):
    """Training rows and their score; and other rows, whose numbers lie on and beside thresholds."""
    rng = np.random.default_rng(seed)

    def some(count, step):
        frame = pd.DataFrame(
            {
                "amount": rng.integers(-4 * step, 4 * step, count) / (5 * step),
                "town": pd.Categorical(rng.choice(TOWNS, count), TOWNS),
                "age": rng.integers(-3 * step, 3 * step, count) / step,
                "plan": pd.Categorical(rng.choice(PLANS, count), PLANS),
            }
        )
        return frame.assign(amount=frame["amount"].mask(rng.random(count) < 0.15))

    train, others = some(900, 1), some(120, 2)
    train.loc[rng.random(len(train)) < 0.05, "town"] = np.nan
    # The model has seen no gap in `age`.
    others.loc[[0, 20], "town"], others.loc[[1, 21], "age"] = np.nan, np.nan
    others["amount"] += rng.choice([0, 0, 1e-16, -1e-16, 1e-8, -1e-8], len(others))
    score = (
        rng.normal(size=81)[train["town"].cat.codes]
        + 3 * train["amount"].fillna(0.5) * np.where(train["plan"] == "gold", -1, 1)
        + train["age"] / 2
    )
    return train, score.to_numpy(), others


def labels_of(score, classes):
    return np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)


def encoded(encoder, last, numbers="passthrough", sparse=0.0):
    steps = [(encoder, CATEGORIES), (numbers, NUMBERS)]
    return make_pipeline(make_column_transformer(*steps, sparse_threshold=sparse), last)


def onehot(last, **more):
    return encoded(OneHotEncoder(handle_unknown="ignore"), last, **more)


def filled(last):
    return onehot(last, numbers=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()))


def ordinal(last):
    return encoded(OrdinalEncoder(), last)


def lgbm(kind="Classifier", **more):
    usual = {"n_estimators": 8, "min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1}
    return getattr(lightgbm, f"LGBM{kind}")(n_jobs=1, verbose=-1, **usual | more)


def xgb(kind="Classifier", **more):
    usual = {"n_estimators": 8, "enable_categorical": True}
    return getattr(xgboost, f"XGB{kind}")(n_jobs=1, **usual | more)


def cat(kind="Classifier", **more):
    usual = {"iterations": 10, "depth": 4, "cat_features": CATEGORIES, "max_ctr_complexity": 1}
    quiet = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return getattr(catboost, f"CatBoost{kind}")(**quiet, **usual | more)


def raw(model, rows):
    """The library's own sums."""
    last = model[-1] if hasattr(model, "steps") else model
    library = type(last).__module__.partition(".")[0]
    if library == "sklearn":
        return (2 if getattr(last, "loss", "") == "exponential" else 1) * model.decision_function(
            rows
        )
    return model.predict(
        rows,
        **{
            "lightgbm": {"raw_score": True},
            "xgboost": {"output_margin": True},
            "catboost": {"prediction_type": "RawFormulaVal"},
        }[library],
    )


def log_odds(model, rows):
    first, second = model.predict_proba(rows).T
    return np.log(second / first)


def probabilities(model, rows):
    return model.predict_proba(rows)


def value(model, rows):
    return model.predict(rows)


def margin(model, rows):
    return model.decision_function(rows)


HIST = {"max_iter": 8, "min_samples_leaf": 3}
# Each has its model, the numbers of classes (0 for a quantity), and the output that is a sum.
FAMILIES = {
    "tree": (lambda: onehot(tree.DecisionTreeClassifier()), (2, 4), probabilities),
    "regression tree": (lambda: ordinal(tree.DecisionTreeRegressor()), (0,), value),
    "forest": (lambda: onehot(ensemble.RandomForestClassifier(5)), (2, 3), probabilities),
    "shallow forest": (
        lambda: ordinal(ensemble.RandomForestClassifier(5, max_depth=5)),
        (3,),
        probabilities,
    ),
    "extra trees": (lambda: filled(ensemble.ExtraTreesRegressor(4)), (0,), value),
    "boosting": (lambda: filled(ensemble.GradientBoostingClassifier(n_estimators=8)), (2, 3), raw),
    "exponential loss": (
        lambda: filled(ensemble.GradientBoostingClassifier(n_estimators=8, loss="exponential")),
        (2,),
        log_odds,
    ),
    "boosted regression": (
        lambda: filled(ensemble.GradientBoostingRegressor(n_estimators=8, loss="huber")),
        (0,),
        value,
    ),
    "histograms": (lambda: ensemble.HistGradientBoostingClassifier(**HIST), (2, 3), raw),
    "target encoding": (
        lambda: encoded(TargetEncoder(), ensemble.HistGradientBoostingRegressor(**HIST)),
        (0,),
        value,
    ),
    "lightgbm": (lgbm, (2, 4), raw),
    "lightgbm, large": (lambda: lgbm("Regressor", num_leaves=150), (0,), value),
    "lightgbm, zeros": (lambda: lgbm(zero_as_missing=True), (2,), raw),
    "lightgbm, sigmoid": (lambda: lgbm(sigmoid=0.7), (2,), log_odds),
    "lightgbm, dart": (lambda: onehot(lgbm(boosting_type="dart"), sparse=1), (2,), raw),
    "lightgbm, forest": (
        lambda: lgbm(boosting_type="rf", subsample=0.6, subsample_freq=1),
        (2,),
        log_odds,
    ),
    "xgboost": (xgb, (2, 3), raw),
    "xgboost, regression": (lambda: xgb("Regressor", gamma=3), (0,), value),
    "xgboost, sparse": (lambda: onehot(xgb(), sparse=1), (2,), raw),
    "xgboost, pruned": (
        lambda: ordinal(xgb(tree_method="exact", gamma=3, enable_categorical=False)),
        (2,),
        raw,
    ),
    "xgboost, dart": (lambda: xgb(booster="dart", rate_drop=0.4), (2,), raw),
    "xgboost, forest": (lambda: xgb(num_parallel_tree=3, subsample=0.7), (3,), raw),
    "xgboost, own gap": (lambda: ordinal(xgb(missing=0)), (2,), raw),
    "xgboost, vectors": (lambda: ordinal(xgb(multi_strategy="multi_output_tree")), (3,), raw),
    "catboost": (cat, (2, 3), raw),
    "catboost, one-hot": (
        lambda: cat("Regressor", one_hot_max_size=99, nan_mode="Max"),
        (0,),
        value,
    ),
    "catboost, lossguide": (lambda: cat(grow_policy="Lossguide"), (2, 3), raw),
    "catboost, encoded": (lambda: onehot(cat(cat_features=None), sparse=1), (2,), raw),
    "logistic": (lambda: filled(linear_model.LogisticRegression()), (2, 3), raw),
    "ridge": (lambda: filled(linear_model.Ridge()), (0,), value),
    "ridge, union": (
        lambda: onehot(
            linear_model.Ridge(),
            numbers=make_union(SimpleImputer(), MissingIndicator(features="all")),
        ),
        (0,),
        value,
    ),
    "linear svm": (lambda: filled(svm.LinearSVC()), (2, 3), margin),
}


def brute_force(function, rows, background, weights=None):
    """Rows x attributes x outputs, by Shapley's definition over every background row."""
    width, masks = rows.shape[1], np.array(list(product([0, 1], repeat=rows.shape[1])))
    both = pd.concat([rows, background], ignore_index=True)
    own, other = np.indices((len(rows), len(background))).reshape(2, -1)
    picks = np.where(masks[:, None], own[:, None], len(rows) + other[:, None]).reshape(-1, width)
    mixes = pd.DataFrame({name: both[name].array[picks[:, n]] for n, name in enumerate(both)})
    outputs = np.reshape(function(mixes), (len(masks), len(rows), len(background), -1))
    worth = np.average(outputs.astype(float), axis=2, weights=weights)
    values = np.zeros((len(rows), width, worth.shape[2]))
    for position, mask in enumerate(masks):
        for player in np.flatnonzero(mask == 0):
            joined = worth[position + 2 ** (width - 1 - player)] - worth[position]
            values[:, player] += joined / (width * math.comb(width - 1, mask.sum()))
    return values, worth[0]


def with_thresholds(train, model):
    """Add the thresholds of extra trees, which lie anywhere between the numbers of training."""
    scaler, trees = model[0].named_transformers_["pipeline"][-1], model[-1].estimators_
    added = []
    for n, name in enumerate(NUMBERS):
        column = list(model[0].get_feature_names_out()).index(f"pipeline__{name}")
        cuts = np.concatenate([t.tree_.threshold[t.tree_.feature == column] for t in trees])
        added.append(pd.DataFrame({name: cuts * scaler.scale_[n] + scaler.mean_[n]}))
    return pd.concat([train, *added])


def without_gaps_in_town(frame):
    return frame.assign(town=frame["town"].fillna(TOWNS[0]))
