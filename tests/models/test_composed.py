"""Values of composed models. Expected values come from the model's own `predict`."""

import os
from functools import partial

import numpy as np
import pytest
from composed import (
    CASES,
    COMPOSED,
    HAS_TEMPERATURE,
    boosted,
    booster,
    fitted,
    folds,
    forest,
    hard,
    once,
    soft,
    stack,
    table,
    xgboost,
)
from families import brute_force, log_odds
from scipy.special import logit
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.explaining.coded_model import ModelAndRows

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))


def outputs_of(model, classes):
    if not classes:
        return model.predict
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(rows)[:, -1]
    return lambda rows: 1.0 * (model.predict(rows) == classes - 1)


@pytest.mark.parametrize(("name", "classes"), CASES)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_composed_model_is_read_and_gets_the_values_of_brute_force(name, classes, seed):
    model, frame = fitted(name, classes, seed)
    parsed = ModelAndRows.of(model, frame).model
    assert parsed.unread == ""
    sums = {output for output in ("probability", "logit", "raw") if parsed.as_sum(output)}
    assert sums - (set() if classes else {"logit"}) >= COMPOSED[name][2]

    rows, background = frame[:6], frame[6:40]
    found = wc.explain(model, rows, background=background, target=classes - 1 if classes else None)
    expected = brute_force(outputs_of(model, classes), rows, background)[0][..., 0]
    assert found.exact
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(found.values, expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", [name for name, classes in CASES if classes == 2 and "logit" in COMPOSED[name][2]]
)
def test_log_odds_that_are_a_sum_equal_those_of_the_models_probability(name):
    model, frame = fitted(name, 2, seed=1)
    found = wc.explain(model, frame[:6], background=frame[6:40], output="logit")
    expected = brute_force(partial(log_odds, model), frame[:6], frame[6:40])[0][..., 0]
    np.testing.assert_allclose(found.values, expected, atol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: boosted(xgboost(learning_rate=4, min_child_weight=0)),
        lambda: once(xgboost(learning_rate=4, min_child_weight=0), "temperature"),
    ][: 1 + HAS_TEMPERATURE],
)
def test_log_odds_follow_the_model_where_a_members_probability_saturates(make):
    rows, score = table(0)
    model = make().fit(rows, score > 1)
    member = getattr(model, "init_", None) or model.calibrated_classifiers_[0].estimator
    assert member.predict_proba(rows)[:, 1].max() == 1

    def capped(mixes):
        return logit(model.predict_proba(mixes)[:, 1].clip(1e-6, 1 - 1e-6))

    found = wc.explain(model, rows[:9], background=rows[9:50], output="logit")
    assert found.exact
    np.testing.assert_allclose(
        found.values, brute_force(capped, rows[:9], rows[9:50])[0][..., 0], atol=2e-4
    )


def test_a_member_that_draws_at_random_is_refused():
    rows, score = table(0)
    model = folds(soft(booster(), DummyClassifier(strategy="stratified"))).fit(rows, score > 1)
    with pytest.raises(wc.InputError, match="different outputs"):
        wc.explain(model, rows[:1], background=rows)


class OwnTree(DecisionTreeClassifier):
    pass


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (soft(booster(), KNeighborsClassifier()), "KNeighborsClassifier"),
        (folds(soft(booster(), OwnTree(max_depth=3))), "OwnTree"),
        (BaggingClassifier(OwnTree(max_depth=3)), "OwnTree"),
        (stack(booster(), final_estimator=forest()), "RandomForestClassifier"),
        (hard(booster(), FixedThresholdClassifier(forest(), threshold=0.2)), "threshold"),
    ],
)
def test_one_unknown_member_leaves_a_black_box_that_names_it(model, named):
    rows, score = table(0)
    assert named in ModelAndRows.of(model.fit(rows, score > 1), rows).model.unread
