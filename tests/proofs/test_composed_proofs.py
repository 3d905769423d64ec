"""Proofs about composed models, against the class that `predict` gives every possible row."""

import os

import numpy as np
import pandas as pd
import pytest
from composed import CASES, booster, fitted, folds, forest, hard, soft, stack, target, tree, xgboost
from families import labels_of, onehot, tables
from proof_helpers import Everything, assert_dependence_is_right, assert_reasons_are_right
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import whycheck as wc
from whycheck.proofs import dependence, trees
from whycheck.proofs.oracle import Prover

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))


@pytest.fixture
def _large(monkeypatch):
    """Small tables are searched as if no row could be found by trying."""
    monkeypatch.setattr(Prover, "is_small", False)
    monkeypatch.setattr(dependence, "_MIXES", 1)


def decision(model, table, classes):
    """Return what gives a row's class, and the settings that tell whycheck so."""
    if classes:
        return model.predict, {}
    cut = float(np.quantile(model.predict(table), 0.7)) - 1e-3
    return lambda rows: 1 * (model.predict(rows) > cut), {"threshold": cut}


@pytest.mark.parametrize(("name", "classes"), [case for case in CASES if case[0] != "own target"])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("_large")
def test_reasons_and_dependence_are_those_of_brute_force(name, classes, seed):
    model, table = fitted(name, classes, seed)
    (predict, settings), rows = decision(model, table, classes), table[:5]
    explainer = wc.Explainer(model, table, prepare=False, **settings)
    why = explainer.reasons(rows)
    assert why.unread == ""
    assert assert_reasons_are_right(why, predict, rows, table) > 0
    assert_dependence_is_right(explainer, predict, table, "abcd"[seed % 4])


LARGER = {
    "folds": lambda: folds(booster(n_estimators=25)),
    "isotonic": lambda: folds(xgboost(), "isotonic"),
    "soft": lambda: soft(
        booster(), forest(), make_pipeline(SplineTransformer(), LogisticRegression())
    ),
    "stack": lambda: stack(booster(), xgboost(), booster(learning_rate=2), forest()),
    "hard": lambda: hard(booster(), xgboost(), LogisticRegression()),
}


@pytest.mark.parametrize("name", LARGER)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("before_climbing", [2, 10**9])
@pytest.mark.usefixtures("_large")
def test_members_that_disagree_are_searched_to_the_end(name, seed, before_climbing, monkeypatch):
    monkeypatch.setattr(trees, "_BEFORE_CLIMBING", before_climbing)
    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # noqa: NPY002
    table = pd.DataFrame(rng.integers(5, size=(300, 5))).add_prefix("x")
    # So much noise that each member learns some of its own.
    score = table @ rng.normal(size=5) + 3 * rng.normal(size=300)
    model = LARGER[name]().fit(table, labels_of(score, 2 + seed % 2))
    why = wc.reasons(model, table[:8], background=table)
    assert why.unread == ""
    assert assert_reasons_are_right(why, model.predict, table[:8], table) > 1


@pytest.mark.parametrize(
    "make", [lambda: folds(booster()), lambda: soft(booster(), onehot(xgboost(), sparse=1))]
)
@pytest.mark.usefixtures("_large")
def test_proofs_hold_for_values_and_levels_that_the_background_lacks(make):
    train, score, _ = tables(0)
    train = train.assign(town=train["town"].cat.set_categories(["t01", "t02", "t03"]))
    model, background = make().fit(train, labels_of(score, 2)), train[:10]
    why = wc.reasons(model, train[10:15], background=background, find=["sufficient"])
    assert why.ranges_over.str.startswith("any value").all()
    world = Everything(model.predict, background, train[10:15], why.ranges_over, train)
    for (_, row), held in zip(
        train[10:15].astype(object).iterrows(), why.sufficient.to_numpy(), strict=True
    ):
        place, free = world.place(row), set(np.flatnonzero(~held))
        allowed = world.allowed(place)
        assert not world.flips(place, free, allowed)
        assert all(world.flips(place, free | {n}, allowed) for n in np.flatnonzero(held))


@pytest.mark.usefixtures("_large")
def test_a_function_of_the_users_is_not_taken_to_rise():
    table = pd.DataFrame(
        np.random.default_rng(0).integers(40, size=(4_000, 3)), columns=list("abc")
    )

    def dipping(values):
        return np.where((values > 38.5) & (values < 39.5), 0, values)

    model = target(tree().set_params(max_depth=8), func=np.positive, inverse_func=dipping)
    model.fit(table, table["a"] + 0.0)
    rows, background = table[table["a"] == 30][:2], table[table["a"] > 20]
    why = wc.reasons(model, rows, background=background, threshold=10)
    assert "dipping" in why.unread
    assert why.changes["new"].tolist() == [39, 39]
    # What reaches no member cannot matter, whatever the function does.
    assert wc.depends(model, background, on="b", threshold=10).answer == "no"


def test_a_calibrated_pipeline_with_a_cut_off_needs_no_unwrapping(adult):
    table, labels = adult.drop(columns="c14")[:4_000], adult["c14"][:4_000]
    levels = [name for name in table.select_dtypes(exclude="number") if name != "c9"]
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), levels),
        (StandardScaler(), list(table.select_dtypes("number"))),
    )
    model = CalibratedClassifierCV(make_pipeline(columns, booster()), cv=3).fit(table, labels)
    explainer = wc.Explainer(model, table, threshold=0.2)
    rows = table[model.predict_proba(table)[:, 1] < 0.2][:3]

    found = explainer.explain(rows)
    np.testing.assert_allclose(
        found.values.sum(axis=1) + found.base, model.predict_proba(rows)[:, 1]
    )
    why = explainer.reasons(rows, find=["changes"], alternatives=0)
    assert why.proven.all()
    for label, change in why.changes.groupby("row"):
        changed = rows.loc[[label]].assign(
            **dict(zip(change["attribute"], change["new"], strict=True))
        )
        assert model.predict_proba(changed)[0, 1] > 0.2
    assert explainer.depends(table[:50], on="c9").answer == "no"


@pytest.mark.usefixtures("_large")
def test_a_target_that_is_scaled_back_in_single_precision_is_left_to_the_model():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.integers([6, 6, 2], size=(400, 3)), columns=["a", "b", "sex"])
        model = target(xgboost("Regressor"), transformer=StandardScaler())
        model.fit(table, 1e5 + table @ [0.1, 0.1, 0.3])
        # Just under the largest output, but within its rounding.
        cut = float(model.predict(table).max()) - 4e-4
        rows = table[table["a"] == 0][:2]
        why = wc.reasons(model, rows, background=table, threshold=cut, find=["changes"])
        assert why.can_change.all()
