"""The four queries on every family that is read, against brute force through `predict`."""

import os
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from families import (
    FAMILIES,
    PLANS,
    cat,
    labels_of,
    lgbm,
    tables,
    with_thresholds,
    without_gaps_in_town,
    xgb,
)
from proof_helpers import assert_dependence_is_right, assert_reasons_are_right
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.proofs import dependence, sets
from whycheck.proofs.oracle import Prover

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))
PROOFS = ("a search of the model's trees", "the model's linear terms")


@pytest.fixture(autouse=True)
def _no_shortcuts(monkeypatch):
    """These tables are so small that they would be enumerated, or a pair found by chance."""
    monkeypatch.setattr(Prover, "is_small", False)
    monkeypatch.setattr(dependence, "_MIXES", 1)
    monkeypatch.setattr(sets, "_SEEDED", 2)


def limits_for(seed, background):
    return [
        {"fixed": ["town"], "only": {"amount": "up"}},
        {"only": {"age": "down", "town": list(background["town"][:4]), "plan": PLANS[:2]}},
        {},
    ][seed % 3]


@pytest.mark.parametrize(
    ("name", "classes"),
    [(name, 4 * (n > 2) or n) for name, (_, counts, _) in FAMILIES.items() for n in counts],
)
@pytest.mark.parametrize("seed", SEEDS)
def test_numbers_gaps_and_limits(name, classes, seed):
    train, score, others = tables(seed)
    if name.startswith("catboost"):
        train, others = without_gaps_in_town(train), without_gaps_in_town(others)
    np.random.seed(seed)  # noqa: NPY002
    model = FAMILIES[name][0]()
    if name == "extra trees":
        # Each threshold is a new one, and the grid of all rows grows with their square.
        model[-1].set_params(max_leaf_nodes=20)
    model.fit(train, labels_of(score, classes) if classes else score)
    rows, background = others[:6], others[6:24]
    # One row's output is the threshold itself, unless its rounding depends on the other rows.
    nudge = 1e-13 * name.startswith("ridge")
    cut = {} if classes else {"threshold": float(np.sort(model.predict(rows))[3]) + nudge}

    def predict(frame):
        return model.predict(frame) if classes else 1 * (model.predict(frame) > cut["threshold"])

    known = with_thresholds(train, model) if name == "extra trees" else train
    limits = limits_for(seed + len(name), background)
    explainer = wc.Explainer(model, background, prepare=False, **cut)
    why = explainer.reasons(rows, room=False, **limits)
    assert why.method in PROOFS, why.notices
    assert assert_reasons_are_right(why, predict, rows, background, **limits, training=known) > 0
    why = explainer.reasons(rows[:2], **limits)
    assert_reasons_are_right(
        why, predict, rows[:2], background, **limits, training=known, room=True
    )
    varying = rows.columns[rows.nunique() > 1]
    on = varying[(seed + len(name)) % len(varying)]
    assert_dependence_is_right(model, predict, rows, on, known, **cut)


def wide_table(seed, classes):
    """Eight attributes of few levels and of very different weight."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers([2, 2, 2, 3, 3, 3, 4, 4], size=(300, 8))).add_prefix("x")
    weights = rng.normal(size=(8, classes)) * rng.permutation(np.geomspace(0.02, 1, 8))[:, None]
    scores = (table - table.mean()).to_numpy() @ weights + 0.1 * rng.normal(size=(300, classes))
    scores[:, 0] += 0.5 * (table["x0"] == table["x1"]) + 0.4 * (classes == 2)
    labels = scores.argmax(axis=1)
    labels[:classes] = range(classes)
    # With no row twice, an unpruned tree's leaves each have one class.
    return table[~table.duplicated()].reset_index(drop=True), labels[~table.duplicated()]


WIDE = {
    "tree": lambda: DecisionTreeClassifier(min_samples_leaf=4),
    # An even number of votes ties often.
    "forest": lambda: RandomForestClassifier(4),
    "forest of fractions": lambda: RandomForestClassifier(6, min_samples_leaf=2, max_depth=4),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=10, learning_rate=0.4),
    "lightgbm": lambda: lgbm(num_leaves=6, learning_rate=0.4),
    "xgboost": lambda: xgb(max_depth=3),
    "catboost": lambda: cat(cat_features=None, depth=3),
    "logistic": LogisticRegression,
}


@pytest.mark.parametrize("name", WIDE)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", SEEDS)
def test_large_flip_sets_and_ties(name, classes, seed):
    table, labels = wide_table(seed, classes)
    np.random.seed(seed)  # noqa: NPY002
    model, rows = WIDE[name]().fit(table, labels), table[:12]
    limits = {"fixed": ["x6"], "only": {"x7": "up", "x3": [0, 2]}} if classes == 2 else {}
    why = wc.reasons(model, rows, background=table, alternatives=4, **limits)
    assert why.method in PROOFS, why.notices
    assert assert_reasons_are_right(why, model.predict, rows, table, count=5, **limits) > 0


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", SEEDS)
def test_attributes_that_the_trees_rarely_use(classes, seed):
    table, labels = wide_table(seed + 50, classes)
    model = RandomForestClassifier(3, max_leaf_nodes=12, max_features=None, random_state=seed)
    model, rows = model.fit(table, labels), table[:40]
    why = wc.reasons(model, rows, background=table, alternatives=0)
    assert assert_reasons_are_right(why, model.predict, rows, table, count=1) > 1


def test_dependence_beyond_the_table():
    answers = Counter()
    for name, seed in product(WIDE, range(2 * len(SEEDS))):
        table, labels = wide_table(seed, 2 + seed % 2 * 2)
        np.random.seed(seed)  # noqa: NPY002
        model = WIDE[name]().fit(table, labels)
        for n, on in enumerate(table):
            few = table[10 * n : 10 * n + 2 + n % 3]
            if few[on].nunique() > 1:
                answers[assert_dependence_is_right(model, model.predict, few, on, table)] += 1
    assert min(answers["yes", True], answers["yes", False], answers["no", False]) > 5


def test_the_forest_does_tie():
    table, labels = wide_table(0, 2)
    model = RandomForestClassifier(4, random_state=0).fit(table, labels)
    assert (model.predict_proba(table)[:, 1] == 0.5).mean() > 0.01


@pytest.mark.parametrize("name", ["forest", "xgboost", "logistic"])
@pytest.mark.parametrize("way", ["argument", "fixed", "first class", "tuned"])
def test_a_threshold_moves_the_boundary(name, way):
    table, labels = wide_table(1, 2)
    np.random.seed(0)  # noqa: NPY002
    inner, rows = WIDE[name](), table[:8]
    model = {
        "argument": inner,
        "fixed": FixedThresholdClassifier(inner, threshold=0.25),
        "first class": FixedThresholdClassifier(inner, threshold=0.25, pos_label=0),
        "tuned": TunedThresholdClassifierCV(inner, cv=2),
    }[way].fit(table, labels)
    cut = {"threshold": 0.25} if way == "argument" else {}

    def predict(frame):
        return 1 * (model.predict_proba(frame)[:, 1] > 0.25) if cut else model.predict(frame)

    why = wc.reasons(model, rows, background=table, **cut)
    assert why.method in PROOFS, why.notices
    assert assert_reasons_are_right(why, predict, rows, table) > 0


def test_catboost_keeps_a_threshold_of_its_own():
    table, labels = wide_table(1, 2)
    model = cat(cat_features=None).fit(table, labels)
    model.set_probability_threshold(0.3)
    why = wc.reasons(model, table[:8], background=table)
    assert why.method in PROOFS, why.notices
    assert_reasons_are_right(why, model.predict, table[:8], table)


@pytest.mark.parametrize("make", [lgbm, xgb])
def test_boosters_and_counts(make):
    train, score, others = tables(2)
    rows, background = others[:4], others[6:22]
    model = make().fit(train, labels_of(score, 2))
    booster = model.booster_ if make is lgbm else model.get_booster()
    why = wc.reasons(booster, rows, background=background)
    assert why.method in PROOFS, why.notices
    assert_reasons_are_right(why, model.predict, rows, background, training=train)
    objective = "poisson" if make is lgbm else "count:poisson"
    counts = make("Regressor", objective=objective).fit(train, np.exp(score / 3))
    why = wc.reasons(counts, rows, background=background, threshold=1.5)
    assert why.method in PROOFS, why.notices
    assert_reasons_are_right(
        why, lambda each: 1 * (counts.predict(each) > 1.5), rows, background, training=train
    )
