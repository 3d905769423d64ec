"""Models that are read as sums, against brute force through each library's own outputs."""

import math
import os
import re
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from families import (
    FAMILIES,
    PLANS,
    TOWNS,
    brute_force,
    cat,
    filled,
    labels_of,
    lgbm,
    lightgbm,
    log_odds,
    onehot,
    ordinal,
    raw,
    tables,
    without_gaps_in_town,
    xgb,
)
from sklearn import ensemble, linear_model, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whycheck as wc
from whycheck._arrays import independent_rows
from whycheck.explainers import shapley
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.parsing.trees import ParsedTrees

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_equals_brute_force(model, function, others, output=None, weights=None):
    rows, background = others[:6], others[6:]
    found = wc.explain(model, rows, background=background, output=output, weights=weights)
    expected, bases = brute_force(function, rows, background, weights)
    # Small tables are exact by other means too, so the reading itself is asked for.
    given = ModelAndRows.of(model, others)
    assert given.model.as_sum(output or "probability"), given.model.unread
    assert found.exact
    each, targets = np.arange(len(rows)), [1 if n is None else n for n in found.target]
    if expected.shape[2] == 1:
        expected, bases = np.dstack([-expected, expected]), np.hstack([-bases, bases])
    tolerance = 1e-5 if "xgb" in repr(model).lower() else 1e-9
    assert np.abs(expected).max() > 0.01
    assert found.values.to_numpy() == pytest.approx(expected[each, :, targets], abs=tolerance)
    assert found.base.to_numpy() == pytest.approx(bases[each, targets], abs=tolerance)
    # The compiled evaluator, in the model's usual output.
    codes = given.user.table.codes
    assert given.model.predict(codes) == pytest.approx(given.user.predict(codes), abs=tolerance)


@pytest.mark.parametrize(
    ("name", "classes"), [(name, n) for name, (_, counts, _) in FAMILIES.items() for n in counts]
)
@pytest.mark.parametrize("seed", range(int(os.environ.get("WHYCHECK_SEEDS", "2"))))
def test_values_equal_brute_force(name, classes, seed):
    make, _, function = FAMILIES[name]
    train, score, others = tables(seed)
    if name.startswith("catboost"):
        train, others = without_gaps_in_town(train), without_gaps_in_town(others)
    np.random.seed(seed)  # noqa: NPY002
    model = make().fit(train, labels_of(score, classes) if classes else score)
    weights = np.random.default_rng(seed).random(len(others) - 6) + 0.1 if seed % 2 else None
    output = "logit" if function in (raw, log_odds) else None
    assert_equals_brute_force(model, lambda rows: function(model, rows), others, output, weights)


@pytest.mark.parametrize("make", [lgbm, xgb, cat])
def test_rankers_are_read(make):
    train, score, others = tables(3)
    train, others = without_gaps_in_town(train), without_gaps_in_town(others)
    queries = np.arange(len(train)) // 30
    groups = {lgbm: {"group": [30] * 30}, xgb: {"qid": queries}, cat: {"group_id": queries}}
    model = make("Ranker").fit(train, labels_of(score, 4), **groups[make])
    assert_equals_brute_force(model, model.predict, others)


def test_catboost_with_a_split_at_infinity_says_why_it_is_not_read():
    table = pd.DataFrame({"a": np.resize([-np.inf, 0, 1, np.inf], 200), "b": np.arange(200)})
    model = cat("Regressor", cat_features=None).fit(table, np.isinf(table["a"]) * 1.0)
    assert "splits at an infinite value" in ModelAndRows.of(model, table).model.unread


def stopped_early(library, train, labels):
    held, late = (train[600:], labels[600:]), {"learning_rate": 0.9}
    train, labels = train[:600], labels[:600]
    if library == "lightgbm":
        stop = lightgbm.early_stopping(3, verbose=False)
        model = lgbm(n_estimators=60, **late).fit(train, labels, eval_set=[held], callbacks=[stop])
        return model, model.best_iteration_
    if library == "xgboost":
        model = xgb(n_estimators=60, early_stopping_rounds=3, **late)
        return model.fit(train, labels, eval_set=[held], verbose=False), model.best_iteration
    if library == "catboost":
        model = cat(iterations=60, early_stopping_rounds=3, **late)
        return model.fit(train, labels, eval_set=held), model.best_iteration_
    model = ensemble.HistGradientBoostingClassifier(
        max_iter=60, early_stopping=True, n_iter_no_change=3, random_state=0, **late
    )
    return model.fit(train, labels), model.n_iter_


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost", "sklearn"])
def test_early_stopping_is_read_as_predict_applies_it(library):
    train, score, others = tables(5)
    model, rounds = stopped_early(library, without_gaps_in_town(train), labels_of(score, 2))
    assert 0 < rounds < 50
    assert_equals_brute_force(model, partial(raw, model), without_gaps_in_town(others), "logit")


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_boosters_are_read_without_their_wrappers(classes):
    train, score, others = tables(6)
    kind, output = ("Classifier", "logit") if classes else ("Regressor", None)
    target = labels_of(score, classes) if classes else score
    first, second = lgbm(kind).fit(train, target), xgb(kind).fit(train, target)
    assert_equals_brute_force(first.booster_, partial(raw, first), others, output)
    assert_equals_brute_force(second.get_booster(), partial(raw, second), others, output)


@pytest.mark.parametrize("make", [lgbm, xgb, cat])
def test_levels_may_be_any_text_and_come_in_another_order(make):
    names = dict(zip(PLANS, ["Zürich", "東京 'x'", 'a,b"c'], strict=True))
    train, score, others = tables(7)
    train, others = (
        without_gaps_in_town(each).assign(plan=each["plan"].cat.rename_categories(names))
        for each in (train, others)
    )
    others["town"] = others["town"].cat.reorder_categories(TOWNS[::-1])
    model = make().fit(train, labels_of(score, 2))
    assert_equals_brute_force(model, partial(raw, model), others, "logit")


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda model: GridSearchCV(onehot(model), {"lgbmclassifier__max_depth": [3]}, cv=2),
        lambda model: onehot(GridSearchCV(model, {"max_depth": [3]}, cv=2)),
        lambda model: FixedThresholdClassifier(onehot(model), threshold=0.2),
    ],
)
def test_searches_and_thresholds_are_looked_through(wrapped):
    train, score, others = tables(8)
    model = wrapped(lgbm()).fit(train, labels_of(score, 2))
    assert_equals_brute_force(model, partial(log_odds, model), others, "logit")


def test_a_tree_too_deep_for_leaf_tables_still_gets_the_values_of_its_disjunction():
    table = pd.DataFrame(np.vstack([np.eye(70), np.zeros((70, 70))])).add_prefix("f")
    model = tree.DecisionTreeClassifier(random_state=0).fit(table, table.any(axis=1))
    assert model.get_depth() == 70
    # The row's flag gains 1 against zeros. Against another flag it gains a half, which that loses.
    expected = [1 / 2 + 69 / 280, *[-1 / 280] * 69]
    found = wc.explain(model, table[:1], background=table)
    assert found.values.to_numpy()[0] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_paths_over_many_attributes_equal_the_formula_for_a_conjunction(seed):
    # The tree of a conjunction of 20 flags tests them all on one path.
    rng, width = np.random.default_rng(seed), 20
    train = pd.DataFrame(np.vstack([np.ones((1, width)), 1 - np.eye(width)])).add_prefix("f")
    model = tree.DecisionTreeRegressor(random_state=seed).fit(train, train.all(axis=1) * 1.0)
    table = pd.DataFrame(1.0 * (rng.random((300, width)) < 0.9), columns=train.columns)
    found = wc.explain(model, table[:30], background=table)
    expected = np.zeros((30, width))
    for (position, row), other in product(enumerate(table[:30].to_numpy()), table.to_numpy()):
        needed, spoilt = row > other, row < other
        a, b = needed.sum(), spoilt.sum()
        if np.maximum(row, other).all():
            share = 1 / math.comb(a + b, a) / len(table)
            expected[position] += share * (needed / max(a, 1) - spoilt / max(b, 1))
    assert found.exact
    assert found.values.to_numpy() == pytest.approx(expected, abs=1e-12)


def test_a_tie_in_a_forest_goes_to_the_class_that_the_forest_gives():
    train, score, others = tables(9)
    forest = ensemble.RandomForestClassifier(6, random_state=0)
    model = ordinal(forest).fit(train, labels_of(score, 3))
    given = ModelAndRows.of(model, others)
    rows = independent_rows(given.training, 3_000, np.random.default_rng(0))
    ranked = np.sort(model.predict_proba(frame := given.user.frame(rows)), axis=1)
    assert (ranked[:, -1] == ranked[:, -2]).sum() > 50
    np.testing.assert_array_equal(given.model.decide(rows), model.predict(frame))


def with_noise(frame, count=9):
    """More attributes than every mix can be visited for."""
    noise = np.random.default_rng(0).normal(size=(len(frame), count))
    return without_gaps_in_town(frame).join(pd.DataFrame(noise).add_prefix("noise"))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: lgbm(linear_tree=True), "leaves hold linear models"),
        (
            lambda: make_pipeline(
                filled("passthrough").set_params(columntransformer__remainder="passthrough"),
                PCA(3),
                lgbm(),
            ),
            "may combine columns",
        ),
    ],
)
def test_what_cannot_be_read_stays_a_black_box_and_says_why(make, reason):
    train, score, _ = tables(10)
    train = with_noise(train)
    model = make().fit(train, labels_of(score, 2))
    found = wc.explain(model, train[:1], background=train, output="logit", target=1)
    assert not found.exact
    assert re.search(reason, found.unread)
    assert found.base[0] + found.values.sum(axis=1)[0] == pytest.approx(log_odds(model, train)[0])


def on_one_tree(**changes):
    def spoil(trees):
        changed = {name: change(getattr(trees[3], name)) for name, change in changes.items()}
        return [*trees[:3], replace(trees[3], **changed), *trees[4:]]

    return spoil


WRONG_READINGS = {
    "a tree is left out": lambda trees: trees[:-1],
    "leaves are a little off": on_one_tree(values=lambda values: values * 1.001),
    "gaps go the other way": on_one_tree(missing_left=np.logical_not),
    "a category is lost": on_one_tree(members=lambda members: members[1:]),
    "a value on a threshold goes right": lambda trees: [
        replace(each, threshold=each.threshold - 1e-9) for each in trees
    ],
}


@pytest.mark.parametrize("fault", WRONG_READINGS)
@pytest.mark.parametrize("make", [lgbm, xgb])
def test_a_wrong_reading_is_caught(make, fault, monkeypatch):
    train, score, others = tables(11)
    model, over = make().fit(train, labels_of(score, 2)), ParsedTrees.over
    if make is xgb and "threshold" in fault:
        # XGBoost's own rule is `<`, so the likely mistake is the opposite one.
        spoil = on_one_tree(threshold=lambda each: each + 1e-9)
    else:
        spoil = WRONG_READINGS[fault]
    monkeypatch.setattr(
        ParsedTrees,
        "over",
        lambda self, columns: over(replace(self, trees=spoil(self.trees)), columns),
    )
    assert "does not give its own outputs" in ModelAndRows.of(model, others).model.unread
    found = wc.explain(model, others[:3], background=others, output="logit", target=1)
    expected, _ = brute_force(partial(raw, model), others[:3], others)
    assert found.values.to_numpy() == pytest.approx(expected[..., 0], abs=1e-4)


@pytest.mark.parametrize("parent", [linear_model.Ridge, Pipeline])
def test_a_subclass_that_changes_a_rare_mix_is_not_read(parent):
    class Overruled(parent):
        def predict(self, rows):
            return super().predict(rows) + 1e4 * ((rows["a"] == 7) & (rows["b"] == 9))

    table = pd.DataFrame({"a": np.arange(2_000), "b": np.arange(2_000)})
    steps = [("scale", StandardScaler()), ("last", linear_model.Ridge())]
    model = (Overruled(steps) if parent is Pipeline else Overruled()).fit(table, table["a"] / 1e3)
    found = wc.explain(model, table[7:8], background=table, method="exact_shapley")
    expected, _ = brute_force(model.predict, table[7:8], table)
    assert found.values.to_numpy() == pytest.approx(expected[..., 0])


def test_a_reading_that_is_wrong_for_one_explained_row_is_dropped(monkeypatch):
    table = pd.DataFrame({"a": np.arange(20_000), "b": np.arange(20_000)})
    model = linear_model.Ridge().fit(table, table["a"] / 1e4)
    plain = linear_model.Ridge.predict

    def predict(self, rows):
        return plain(self, rows) + 50 * (rows["a"] + rows["b"] == 39_998)

    # On the library's own class, where nothing but its outputs can give it away.
    monkeypatch.setattr(linear_model.Ridge, "predict", predict)
    assert ModelAndRows.of(model, table).model.as_sum("probability")
    found = wc.explain(model, table[-1:], background=table)
    assert found.values.sum(axis=1).item() > 50


def test_exact_values_that_would_be_slow_are_estimated_unless_asked_for(monkeypatch):
    monkeypatch.setattr(shapley, "_FEW_SECONDS", 0)
    monkeypatch.setattr(shapley, "DRAWS", 64)
    train, score, _ = tables(12)
    train = with_noise(train)[["amount", "age", *(f"noise{n}" for n in range(9))]]
    model = ensemble.RandomForestRegressor(3, random_state=0).fit(train, score)
    found = wc.explain(model, train[:4], background=train)
    exact = wc.explain(model, train[:4], background=train, method="exact_shapley")
    assert (exact.exact, found.exact) == (True, False)
    assert "exact values would be slow" in " ".join(found.notices)
    assert ((found.values - exact.values).abs() < 4 * found.errors).all(axis=None)


@pytest.mark.parametrize("output", ["logit", "probability"])
def test_threads_change_no_value(output, monkeypatch):
    monkeypatch.setattr("whycheck.shapley.tables._PATTERNS_PER_CHUNK", 500)
    train, score, _ = tables(13)
    train = with_noise(train)
    model, steps = lgbm().fit(train, labels_of(score, 3)), []
    one = wc.explain(model, train[:14], background=train, output=output, jobs=1)
    three = wc.explain(
        model,
        train[:14],
        background=train,
        output=output,
        jobs=3,
        progress=lambda *step: steps.append(step),
    )
    assert one.exact == (output == "logit")
    pd.testing.assert_frame_equal(one.values, three.values, check_exact=True)
    assert steps[-1][0] == steps[-1][1] > 1


@pytest.mark.parametrize(
    ("make", "output"),
    [
        (lambda: lgbm(n_estimators=20), "logit"),
        (lambda: xgb(n_estimators=20, enable_categorical=False), "logit"),
        (lambda: cat(cat_features=None, iterations=20), "logit"),
        (lambda: ensemble.HistGradientBoostingClassifier(max_iter=20), "logit"),
        (lambda: ensemble.GradientBoostingClassifier(n_estimators=20), "logit"),
        (lambda: ensemble.RandomForestClassifier(3, max_depth=14), "probability"),
        (lambda: ensemble.ExtraTreesRegressor(3, max_depth=10), None),
        (lambda: linear_model.LogisticRegression(max_iter=20), "logit"),
    ],
)
def test_values_on_adult_equal_those_of_shap_given_every_row(adult, make, output):
    shap = pytest.importorskip("shap")
    table = adult.apply(lambda each: each if each.dtype.kind == "i" else pd.factorize(each)[0])
    labels, rows = table.pop("c14"), table[:8]
    model, masker = make().fit(table, labels), shap.maskers.Independent(table, len(table))
    kind = shap.LinearExplainer if hasattr(model, "coef_") else shap.TreeExplainer
    expected = np.reshape(kind(model, masker).shap_values(rows), (*rows.shape, -1))[..., -1]
    found = wc.explain(model, rows, background=table, output=output, target=1)
    assert found.exact
    # shap keeps leaves in single precision.
    assert found.values.to_numpy() == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_a_regressors_pipeline_has_column_players(size):
    train, score, _ = tables(13)
    train = train[["age", "plan"]]
    encoder = make_column_transformer((OneHotEncoder(), ["plan"]), (StandardScaler(), ["age"]))
    model = make_pipeline(encoder, linear_model.Ridge()).fit(train, size * score)
    found = wc.explain(model, train[:3], background=train, players="column")
    columns = encoder.transform(train)
    terms = (columns[:3] - columns.mean(axis=0)) * model[-1].coef_
    expected = np.column_stack([terms[:, 3], terms[:, :3].sum(axis=1)])
    assert found.values.to_numpy() == pytest.approx(expected, abs=1e-6 * size)


def test_a_wide_pipeline_is_traced_without_a_pass_for_each_attribute(monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2_000, 60))).add_prefix("v")
    model = make_pipeline(StandardScaler(), linear_model.LogisticRegression())
    model.fit(table, table.sum(axis=1) > 0)
    counts, plain = [], StandardScaler.transform
    monkeypatch.setattr(
        StandardScaler, "transform", lambda self, x: counts.append(len(x)) or plain(self, x)
    )
    found = wc.explain(model, table[:2], background=table, output="logit", target=True)
    assert sum(counts) < 20 * len(table)
    expected = model[0].transform(table[:2]) * model[-1].coef_
    assert found.values.to_numpy() == pytest.approx(expected)


def of_all_columns(last):
    return filled(last).set_params(columntransformer__remainder="passthrough")


def forest_of_all_columns():
    return of_all_columns(ensemble.RandomForestClassifier(40, max_depth=6))


@pytest.mark.parametrize(
    ("make", "output", "advised"),
    [
        (lgbm, None, "logit"),
        (lambda: of_all_columns(linear_model.LogisticRegression()), None, "logit"),
        (forest_of_all_columns, "logit", "probability"),
        (lambda: lgbm(linear_tree=True), None, None),
        (lambda: lgbm("Regressor", objective="poisson"), None, "raw"),
    ],
)
def test_estimates_name_the_output_that_would_be_exact(make, output, advised):
    train, score, _ = tables(14)
    train = with_noise(train)
    model = make().fit(train, labels_of(score, 2))
    found = wc.explain(model, train[:1], background=train, output=output)
    assert not found.exact
    assert re.findall(r'output="(\w+)"', str(found)) == ([advised] if advised else [])
    if advised:
        better = wc.explain(model, train[:1], background=train, output=advised)
        assert better.exact
        assert 'output="' not in str(better)


@pytest.mark.parametrize("width", [1, 7, 8, 9, 15, 16, 17, 24, 41])
@pytest.mark.parametrize("leaves", [4, 32, 50])
def test_walks_between_rows_get_the_models_own_sums_at_every_width(width, leaves):
    rng = np.random.default_rng(width)
    table = pd.DataFrame(rng.integers(90, size=(1_500, width))).add_prefix("x")
    settings = {"num_leaves": leaves, "min_child_samples": 2, "n_jobs": 1, "verbose": -1}
    model = lightgbm.LGBMRegressor(n_estimators=43, **settings)
    given = ModelAndRows.of(model.fit(table, np.sin(table / 20).sum(axis=1)), table)
    # One attribute changes at a time, often within its bin, and whole rows come round again.
    rows = np.repeat(given.training[:1], 2_000, axis=0)
    for step, attribute in enumerate(rng.integers(width, size=len(rows))):
        rows[step:, attribute] = given.training[rng.integers(3), attribute]
    rows = np.vstack([rows, given.training, rows[::-1]])
    assert given.model.as_sum("probability").steps_per_row < 43 * 6 * np.log2(leaves)
    assert given.model.predict(rows) == pytest.approx(given.user.predict(rows), abs=1e-9)
