"""Directions and effects, against the model's own outputs for every possible row."""

import os
from functools import partial

import numpy as np
import pandas as pd
import pytest
from composed import CASES, fitted, folds, soft
from families import (
    FAMILIES,
    labels_of,
    lgbm,
    raw,
    tables,
    with_thresholds,
    without_gaps_in_town,
    xgb,
)
from proof_helpers import assert_influence_is_right, explainer_of_influence, only_by_search
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import whycheck as wc
from whycheck.proofs import differences

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))


@pytest.mark.parametrize(
    ("name", "classes"), [(name, n) for name, (_, counts, _) in FAMILIES.items() for n in counts]
)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_family_is_settled_by_the_search(name, classes, seed, monkeypatch):
    train, score, others = tables(seed)
    if name.startswith("catboost"):
        train, others = without_gaps_in_town(train), without_gaps_in_town(others)
    np.random.seed(seed)  # noqa: NPY002
    make, _, of_sum = FAMILIES[name]
    model = make().fit(train, labels_of(score, classes) if classes else score)
    if name == "extra trees":
        model[-1].set_params(max_depth=3).fit(model[:-1].transform(train), score)
        train = with_thresholds(train, model)
    only_by_search(monkeypatch)
    on, sums = ["amount", "age", "plan"][(seed + len(name) + classes) % 3], partial(of_sum, model)
    is_raw = of_sum is raw and classes > 2
    is_settled = assert_influence_is_right(
        model, others[2:4], others[4:24], on, train, sums if is_raw else None
    )
    # The two halves of one deep tree have too many pairs of leaves to be crossed.
    assert is_settled or classes > 2 or name == "regression tree"


@pytest.mark.parametrize(("name", "classes"), CASES)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_small_composite_is_settled_and_its_search_claims_nothing_false(
    name, classes, seed, monkeypatch
):
    (model, table), on = fitted(name, classes, seed), "abcd"[(seed + len(name)) % 4]
    explainer = explainer_of_influence(model, table)
    assert assert_influence_is_right(model, table[:9], table, on, explainer=explainer)
    only_by_search(monkeypatch)
    assert_influence_is_right(model, table[:1], table, on, explainer=explainer)


def numbers(seed, width=4, levels=6, count=1_500):
    """Return whole numbers, and a score that rises with the first, but not steadily."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(levels, size=(count, width))).add_prefix("x")
    return table, table["x0"] * (1 + table["x1"] % 2) + np.sin(
        table["x2"] * table["x3"]
    ) + rng.normal(size=count)


CONSTRAINED = {
    "lightgbm": lambda way: lgbm(monotone_constraints=way, n_estimators=20),
    "advanced": lambda way: lgbm(monotone_constraints=way, monotone_constraints_method="advanced"),
    "xgboost": lambda way: xgb(monotone_constraints=tuple(way)),
    "folds": lambda way: folds(lgbm(monotone_constraints=way), "isotonic"),
    "vote": lambda way: soft(lgbm(monotone_constraints=way), xgb(monotone_constraints=tuple(way))),
    "forest": lambda way: RandomForestRegressor(5, monotonic_cst=way, random_state=0),
    "log target": lambda way: TransformedTargetRegressor(
        HistGradientBoostingRegressor(max_iter=9, monotonic_cst=way),
        func=np.log1p,
        inverse_func=np.expm1,
    ),
}


@pytest.mark.parametrize("name", CONSTRAINED)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_constrained_model_of_too_many_rows_to_try_is_proven(name, sign):
    table, score = numbers(0, width=12, levels=20)
    table["x0"] *= sign
    model = CONSTRAINED[name]([sign] + [0] * 11).fit(table, 1 * (score > score.median()))
    test = wc.depends(model, table[:200], background=table, on="x0", budget=20_000)
    assert test.direction == ("up" if sign > 0 else "down")
    assert 0 < test.effect[0] <= test.effect[1] < np.inf


@pytest.mark.parametrize("limits", [{}, {"_PRODUCTS": (1,)}, {"_MOST_NODES": 4}])
@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_bounds_hold_where_the_trees_of_the_difference_are_cut_short(limits, seed, monkeypatch):
    table, score = numbers(seed)
    model = lgbm("Regressor", n_estimators=15, learning_rate=0.3).fit(table, score)
    only_by_search(monkeypatch)
    for name, limit in limits.items():
        monkeypatch.setattr(differences, name, limit)
    assert assert_influence_is_right(model, table[:1], table, "x0") or limits


@pytest.mark.parametrize("seed", range(3))
def test_a_fall_is_found_in_a_corner_that_no_row_reaches_and_only_if_no_tree_makes_up_for_it(seed):
    table, score = numbers(seed, width=12, levels=20)
    model = HistGradientBoostingRegressor(max_iter=30, monotonic_cst=[1] + [0] * 11)
    model.fit(table, score)
    corner = np.random.default_rng(seed).permutation(11)[:5] + 1
    table = table[(table.iloc[:, corner] < 18).any(axis=1)]

    def with_leaf(value):
        """Add a tree that gives so much where x0 passes 9 in the corner, and 0 elsewhere."""
        last = model._predictors[-1][0]
        nodes, tests = np.zeros(13, last.nodes.dtype), [*((n, 17.5) for n in corner), (0, 9.5)]
        nodes["is_leaf"], nodes["value"][12] = 1, value
        for at, (column, threshold) in zip(range(0, 12, 2), tests, strict=True):
            fields = ["is_leaf", "feature_idx", "num_threshold", "left", "right"]
            nodes[fields][at] = 0, column, threshold, at + 1, at + 2
        model._predictors.append(
            [type(last)(nodes, last.binned_left_cat_bitsets, last.raw_left_cat_bitsets)]
        )
        return wc.depends(model, table, on="x0", budget=100_000)

    test = with_leaf(-30)
    assert (test.direction, test.moves["share"]["falls"]) == ("both", 0)
    pair = test.pairs["falls"]
    assert np.diff(pair["x0"]) * np.diff(model.predict(pair)) < 0
    assert with_leaf(30).direction == "up"


def test_a_linear_models_effect_is_its_slope_times_the_range_and_its_direction_the_sign():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2_000, 3)), columns=list("abc"))
    model = LinearRegression().fit(table, table["a"])
    model.coef_[:] = 2, -3, 0
    for on, slope, direction in zip("abc", model.coef_, ("up", "down", "none"), strict=True):
        test = wc.depends(model, table, on=on)
        assert test.effect == pytest.approx([abs(slope) * np.ptp(table[on])] * 2)
        assert (test.direction, test.answer) == (direction, "yes" if slope else "no")
        assert test.rows.tolist() == [bool(slope)] * len(table)


@pytest.mark.parametrize("seed", range(3))
def test_a_logistic_regression_of_too_many_rows_to_try_is_proven_by_its_coefficients(seed):
    table, score = numbers(seed, width=12, levels=20)
    model = LogisticRegression().fit(table, score > score.median())
    model.coef_[0, 5] = 0
    for n in range(6):
        test, slope = wc.depends(model, table, on=f"x{n}"), model.coef_[0, n]
        assert test.direction == ["none", "up", "down"][int(np.sign(slope))]
        assert test.effect == pytest.approx([19 * abs(slope)] * 2)
        assert test.effect_unit == "log-odds"


def test_a_black_box_gets_witnesses_and_no_proof():
    table, _ = numbers(0)
    tests = {
        on: wc.depends(
            lambda rows: 9 * rows["x0"] + (rows["x1"] - 3) ** 2, table, on=on, threshold=20
        )
        for on in ("x0", "x1", "x2")
    }
    assert [test.direction for test in tests.values()] == ["unknown", "both", "unknown"]
    assert [test.effect for test in tests.values()] == [(45, np.inf), (9, np.inf), (0, np.inf)]


def test_the_direction_is_the_targets_and_an_attribute_without_order_has_none():
    table, score = numbers(0)
    table["x3"] = table["x3"].astype("category")
    model = lgbm(monotone_constraints=[1, 0, 0, 0]).fit(table, np.where(score > 4, "good", "bad"))
    assert wc.depends(model, table, on="x0").direction == "up"
    assert wc.depends(model, table, on="x0", target="bad").direction == "down"
    assert wc.depends(model, table, on="x3").direction is None
    assert wc.depends(lgbm().fit(table, labels_of(score, 3)), table, on="x0").direction is None
