"""Models that differ from a plain one in a single corner of a grid, which sampled rows miss."""

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

LEVELS = 160


def rare_table(seed=0):
    """Every level of `a` and `b` occurs, but never the highest of both. `c` decides the label."""
    rng = np.random.default_rng(seed)
    a = np.tile(np.arange(LEVELS), 2)
    # Sevenths have no short decimal form, so a printed one may be rounded.
    table = pd.DataFrame({"a": a / 7, "b": (a + 40) % LEVELS / 7, "c": np.repeat([0.0, 1], LEVELS)})
    is_good = (table["c"] > 0) ^ (rng.random(len(table)) < 0.1)
    return table, np.where(is_good, "good", "bad")


def in_corner(rows):
    values = np.asarray(rows, dtype=float)
    return (values[:, :2] > (LEVELS - 1.5) / 7).all(axis=1)


def flip_in_corner(rows):
    changed = np.array(rows, dtype=float)
    changed[:, 2] = np.where(in_corner(rows), 1 - changed[:, 2], changed[:, 2])
    return changed


class CornerTree(DecisionTreeClassifier):
    """Overrides only a private method."""

    def _validate_X_predict(self, rows, check_input):  # noqa: N802
        checked = super()._validate_X_predict(rows, check_input)
        return flip_in_corner(checked).astype(np.float32)


class CornerBoosting(HistGradientBoostingClassifier):
    def _raw_predict(self, rows, n_threads=None):
        return super()._raw_predict(rows) * np.where(in_corner(rows), -1, 1)[:, None]


class CornerSelector(VarianceThreshold):
    def transform(self, rows):
        return flip_in_corner(rows)


class CornerSteps(Pipeline):
    def transform(self, rows):
        return flip_in_corner(rows)


class CornerSearch(GridSearchCV):
    def predict(self, rows):
        return super().predict(flip_in_corner(rows))

    def predict_proba(self, rows):
        return super().predict_proba(flip_in_corner(rows))


class CornerPrior(LogisticRegression):
    def predict_proba(self, rows):
        second = np.where(in_corner(rows), 1 - 1e-9, 0.5)
        return np.column_stack([1 - second, second])


def patched_logistic(table, labels):
    model = LogisticRegression().fit(table, labels)
    plain = model.decision_function
    model.decision_function = lambda rows: plain(flip_in_corner(rows))
    return model


def corner_leaf(table, labels):
    """A plain tree whose corner has a probability of 0.3, and every other leaf one of 0 or 1."""
    corner = table.max().to_frame().T.assign(c=0.0)
    rows = pd.concat([table, corner.loc[[0] * 10]], ignore_index=True)
    labels = [*np.where(table["c"] > 0, "good", "bad"), *["good"] * 3, *["bad"] * 7]
    return DecisionTreeClassifier(random_state=0).fit(rows, labels)


def _stump():
    return DecisionTreeClassifier(max_depth=1)


def _fitted(make):
    return lambda table, labels: make().fit(table, labels)


RARE = {
    "private method of a tree": _fitted(lambda: CornerTree(max_depth=1)),
    "private method of boosting": _fitted(lambda: CornerBoosting(max_iter=5, max_depth=1)),
    "selector's subclass": _fitted(lambda: make_pipeline(CornerSelector(), _stump())),
    "inner Pipeline's subclass": _fitted(
        lambda: make_pipeline(CornerSteps([("all", VarianceThreshold())]), _stump())
    ),
    "function": _fitted(lambda: make_pipeline(FunctionTransformer(flip_in_corner), _stump())),
    "search's subclass": _fitted(lambda: CornerSearch(_stump(), {"max_depth": [1]}, cv=2)),
    "init": _fitted(
        lambda: GradientBoostingClassifier(init=CornerPrior(), n_estimators=3, max_depth=1)
    ),
    "patched": patched_logistic,
}
"""Each takes the table and its labels, and gives a fitted model that must stay a black box."""
