"""Each library's own sound values pass `verify`, and damage to them does not."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import whycheck as wc
from whycheck.parsing.known import as_native

shap, lightgbm, xgboost, catboost = map(
    pytest.importorskip, ("shap", "lightgbm", "xgboost", "catboost")
)
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(2, 1, size=(400, 5)), columns=[*"abcde"])
TABLE["c"] += TABLE["a"]
SCORE = TABLE["a"] * TABLE["b"] - TABLE["c"] + TABLE["d"] + RNG.normal(size=400)
TWO, THREE = (pd.qcut(SCORE, classes, labels=False) for classes in (2, 3))
ROWS = TABLE[:60]
LIGHT = {"n_estimators": 10, "num_leaves": 8, "n_jobs": 1, "verbose": -1}
SMALL = {"n_estimators": 10, "max_depth": 3, "random_state": 0}


def verify(model, values, rows=ROWS, background=TABLE, **options):
    return wc.verify(model, rows, values, background=background, jobs=1, **options)


def conclusion(result, *names):
    return result.details("conclusion").iloc[0][["passed", *names]].tolist()


def difference(result):
    return result.table.set_index("metric")["value"]["difference"]


def by_shap(model, rows=ROWS):
    return shap.TreeExplainer(model).shap_values(rows)


def by_lightgbm(model):
    return model.predict(ROWS, pred_contrib=True)


def by_xgboost(model, **options):
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    return booster.predict(xgboost.DMatrix(ROWS, **options), pred_contribs=True)


def by_catboost(model):
    return model.get_feature_importance(catboost.Pool(ROWS), type="ShapValues", thread_count=1)


def linear_booster(labels, **options):
    options |= {"booster": "gblinear", "nthread": 1}
    return xgboost.train(options, xgboost.DMatrix(TABLE, labels), 10)


OWN_VALUES = {
    "sigmoid": (lambda: lightgbm.LGBMClassifier(sigmoid=0.5, **LIGHT).fit(TABLE, TWO), by_lightgbm),
    "lightgbm forest": (
        lambda: lightgbm.LGBMRegressor(boosting_type="rf", colsample_bytree=0.6, **LIGHT).fit(
            TABLE, SCORE
        ),
        by_lightgbm,
    ),
    "exponential": (
        lambda: ensemble.GradientBoostingClassifier(loss="exponential", **SMALL).fit(TABLE, TWO),
        by_shap,
    ),
    "gblinear": (
        lambda: linear_booster(THREE, objective="multi:softprob", num_class=3),
        by_xgboost,
    ),
    "gblinear counts": (lambda: linear_booster(THREE, objective="count:poisson"), by_xgboost),
    "isolation": (
        lambda: ensemble.IsolationForest(n_estimators=5, random_state=0).fit(TABLE),
        by_shap,
    ),
    "isolation on some columns": (
        lambda: ensemble.IsolationForest(n_estimators=5, max_features=3, random_state=0).fit(TABLE),
        by_shap,
    ),
    "histograms": (
        lambda: ensemble.HistGradientBoostingClassifier(max_iter=5).fit(TABLE, THREE),
        by_shap,
    ),
    "two classes under a softmax": (
        lambda: catboost.CatBoostClassifier(
            loss_function="MultiClass",
            verbose=0,
            thread_count=1,
            allow_writing_files=False,
            **SMALL,
        ).fit(TABLE, TWO),
        by_catboost,
    ),
}


@pytest.mark.parametrize("name", OWN_VALUES)
def test_a_librarys_own_values_pass_in_its_raw_score_and_not_in_a_multiple_of_it(name):
    fit, explain = OWN_VALUES[name]
    values = explain(model := fit())
    result = verify(model, values, max_rows=20)
    assert conclusion(result, "unit") == [True, "raw score"]
    assert difference(result) < 1e-4
    assert not verify(model, 1.3 * values, max_rows=20).passed


@pytest.mark.parametrize("objective", ["count:poisson", "binary:logistic"])
def test_a_base_margin_in_the_bias_column_passes_and_is_named(objective):
    margins = np.log(np.random.default_rng(1).uniform(0.1, 3, len(TABLE)))
    matrix = xgboost.DMatrix(TABLE, TWO, base_margin=margins)
    model = xgboost.train({"objective": objective, "max_depth": 3, "nthread": 1}, matrix, 8)
    values, plain = by_xgboost(model, base_margin=margins[:60]), by_xgboost(model)
    offsets, result = (values - plain)[:, -1], verify(model, values)
    assert result.passed
    assert f"offset of {offsets.min():.3g} to {offsets.max():.3g}" in result.verdict
    for wrong in (np.ones(60), np.arange(60) == 7):
        stored = plain + np.outer(wrong, [0, 0, 0, 0, 0, 1])
        assert conclusion(verify(model, stored), "cause") == [False, "base"]


def test_a_base_value_that_varies_fails_where_the_library_has_no_base_margin():
    model = lightgbm.LGBMRegressor(**LIGHT).fit(TABLE, SCORE)
    values = by_lightgbm(model) + np.outer(ROWS["a"], [0, 0, 0, 0, 0, 1])
    assert conclusion(verify(model, values), "cause") == [False, "base"]


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_values_of_the_model_inside_a_calibrator_are_named_as_that(method):
    booster = lightgbm.LGBMClassifier(**LIGHT).fit(TABLE, TWO)
    forest = ensemble.RandomForestClassifier(**SMALL).fit(TABLE, TWO)
    for inner in (booster, forest):
        model = CalibratedClassifierCV(FrozenEstimator(inner), method=method).fit(TABLE, TWO)
        result = verify(model, by_shap(inner), max_rows=20)
        assert conclusion(result, "cause") == [False, "calibrator"]
        assert result.verdict.startswith("Not verified")


def test_a_calibrator_that_refitted_its_model_is_named_too():
    booster = lightgbm.LGBMClassifier(**LIGHT).fit(TABLE, TWO)
    model = CalibratedClassifierCV(booster, cv=2).fit(TABLE, TWO)
    result = verify(model, by_lightgbm(booster), max_rows=20)
    assert conclusion(result, "cause") == [False, "calibrator"]


def test_a_subclass_with_a_rule_of_its_own_does_not_pass_in_its_parents_raw_score():
    class Capped(lightgbm.LGBMClassifier):
        def predict_proba(self, *rows, **options):
            outputs = super().predict_proba(*rows, **options)
            return outputs if options.get("pred_contrib") else outputs.clip(0.4, 0.6)

    model = Capped(**LIGHT).fit(TABLE, TWO)
    assert not verify(model, by_lightgbm(model), max_rows=20).passed


@pytest.fixture(scope="module")
def booster():
    return lightgbm.LGBMClassifier(**LIGHT).fit(TABLE, TWO)


@pytest.mark.parametrize("output", ["raw", "probability"])
def test_shap_passes_with_the_background_that_it_was_given_and_no_other(booster, output):
    young = TABLE[TABLE["a"] < 1.3]
    for background in (TABLE, young):
        values = shap.TreeExplainer(booster, background, model_output=output).shap_values(ROWS)
        result = verify(booster, values, background=background)
        assert (result.passed, difference(result) < 1e-4) == (True, True)
    assert not verify(booster, values).passed


@pytest.mark.parametrize("method", ["path", "interventional", "probability"])
def test_a_swap_in_the_last_twentieth_of_the_rows_fails(booster, method):
    rows = pd.concat([TABLE + shift for shift in np.linspace(0, 0.7, 3)], ignore_index=True)
    options = {"model_output": "probability"} if method == "probability" else {}
    background = None if method == "path" else TABLE[:20]
    values = shap.TreeExplainer(booster, background, **options).shap_values(rows)
    assert verify(booster, values, rows, TABLE[:20], max_rows=20).passed
    values[-60:, :2] = values[-60:, [1, 0]]
    result = verify(booster, values, rows, TABLE[:20], max_rows=20)
    assert conclusion(result, "cause") == [False, "swapped"]


def test_a_row_that_shap_sends_across_a_split_to_another_output_is_not_verified():
    table = TABLE.assign(a=np.resize([0.2, 0.4], len(TABLE)))
    model = DecisionTreeRegressor(max_depth=3).fit(table, 10 * (table["a"] > 0.3) + table["b"])
    rows = table[:60].copy()
    rows.loc[0, "a"] = 0.3
    explanation = shap.TreeExplainer(model, table[:50])(rows, check_additivity=False)
    assert (
        abs(explanation.values[0].sum() + explanation.base_values[0] - model.predict(rows)[0]) > 9
    )
    result = verify(model, explanation, rows, table[:50], numeric=list(table))
    assert conclusion(result, "cause") == [False, "split"]


def test_contributions_of_a_booster_that_stopped_early_pass():
    model = xgboost.XGBRegressor(
        n_estimators=40, learning_rate=1, early_stopping_rounds=5, n_jobs=1
    )
    model.fit(TABLE[:200], SCORE[:200], eval_set=[(TABLE[200:], SCORE[200:])], verbose=False)
    assert difference(verify(model, by_shap(model))) < 1e-4
    assert not verify(model, by_xgboost(model)).passed


def test_values_of_rows_that_all_get_one_output_pass_unless_damaged():
    labels = SCORE.gt(SCORE.quantile(0.95))
    model = ensemble.RandomForestClassifier(10, class_weight="balanced", random_state=0)
    rows = TABLE[model.fit(TABLE, labels).predict_proba(TABLE)[:, 1] == 0][:60]
    values = by_shap(model, rows)[:, :, 1]
    assert verify(model, values, rows).passed
    for damaged in (-values, 2 * values, np.roll(values, 1, axis=0)):
        assert not verify(model, damaged, rows).passed


def test_contributions_pass_through_a_pipeline():
    model = make_pipeline(StandardScaler(), xgboost.XGBRegressor(n_jobs=1, **SMALL))
    values = by_shap(model.fit(TABLE, SCORE)[-1], model[0].transform(ROWS))
    assert difference(verify(model, values)) < 1e-4


def expected_output(tree, row, known, node=0):
    """The definition: an unknown column sends the row both ways, as it did the training rows."""
    children = tree.children_left[node], tree.children_right[node]
    if children[0] < 0:
        return tree.value[node, 0, 0]
    shares = tree.weighted_n_node_samples[[*children]] / tree.weighted_n_node_samples[node]
    if (column := tree.feature[node]) in known:
        is_gap = np.isnan(row[column])
        is_left = tree.missing_go_to_left[node] if is_gap else row[column] <= tree.threshold[node]
        shares = [is_left, 1 - is_left]
    return np.dot(shares, [expected_output(tree, row, known, child) for child in children])


@pytest.mark.parametrize("seed", range(4))
def test_path_dependent_values_equal_their_definition(seed):
    rng = np.random.default_rng(seed)
    table = rng.choice([0, 1, 2, 3, 4, np.nan], (80, 4))
    model = DecisionTreeRegressor(max_leaf_nodes=2 + 8 * seed, random_state=0)
    tree = model.fit(table, rng.normal(size=80), sample_weight=rng.uniform(1, 9, 80)).tree_
    expected = np.zeros((3, 4))
    for row, column in np.ndindex(3, 4):
        for count in range(4):
            for known in combinations(set(range(4)) - {column}, count):
                gain = expected_output(tree, table[row], {*known, column})
                gain -= expected_output(tree, table[row], known)
                expected[row, column] += gain / (4 * comb(3, count))
    values = as_native(model).contributions()(pd.DataFrame(table[:3]))
    np.testing.assert_allclose(values[:, 0], expected, atol=1e-12)


def test_shaps_base_value_under_the_exponential_loss_passes_and_no_other():
    is_high = SCORE.quantile(0.8) < SCORE
    model = ensemble.GradientBoostingClassifier(loss="exponential", **SMALL).fit(TABLE, is_high)
    explanation = shap.TreeExplainer(model)(ROWS)
    assert verify(model, explanation).passed
    explanation.base_values = explanation.base_values + 1
    assert conclusion(verify(model, explanation), "cause") == [False, "base"]


def test_scrambled_rows_fail_though_the_others_have_a_background_of_their_own():
    model, rows = lightgbm.LGBMRegressor(**LIGHT).fit(TABLE, SCORE), TABLE[:200]
    values = wc.explain(model, rows, background=TABLE[-150:]).values.to_numpy()
    assert verify(model, values, rows).passed
    scrambled = values.copy()
    scrambled[:8] = np.random.default_rng(0).permuted(values[:8], axis=1)
    assert not verify(model, scrambled, rows).passed


@pytest.mark.parametrize("row", [11, 12, 13])
def test_an_absurd_value_is_among_the_rows_that_are_compared_with_estimates(row):
    model = lightgbm.LGBMClassifier(**LIGHT).fit(TABLE, TWO)
    explanation = wc.explain(model, TABLE, background=TABLE)
    assert verify(model, explanation, TABLE, max_rows=30).passed
    values = explanation.values.to_numpy().copy()
    values[row, :2] += [40, -40]
    assert not verify(model.predict_proba, values, TABLE, max_rows=30).passed
