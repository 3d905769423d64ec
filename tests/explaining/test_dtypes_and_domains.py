"""Numbers at the edge of a step's domain or of a dtype, where the model's arithmetic changes."""

import numpy as np
import pandas as pd
import pytest
from families import brute_force, lgbm, raw, xgb
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PowerTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import whycheck as wc
from whycheck.explaining.prepared import PreparedModel

pytestmark = pytest.mark.filterwarnings("ignore")
VALUES = "the background's values"
LOWER = [-5_000, -1_000, -999, -998, -20, -2, -1.5, -1, -0.5, 0, 0.25]
BRANCHES = {
    "log": lambda: [FunctionTransformer(np.log)],
    "log1p": lambda: [FunctionTransformer(np.log1p)],
    "root": lambda: [FunctionTransformer(np.sqrt)],
    "both logs": lambda: [FunctionTransformer(np.log), FunctionTransformer(np.log1p)],
    "beside itself": lambda: [FunctionTransformer(np.log1p), "passthrough"],
    "filled after": lambda: [
        make_pipeline(FunctionTransformer(np.sqrt), SimpleImputer(add_indicator=True))
    ],
    "sentinel": lambda: [
        make_pipeline(
            SimpleImputer(missing_values=-999, add_indicator=True), FunctionTransformer(np.log1p)
        )
    ],
    "sentinel, box-cox": lambda: [
        make_pipeline(
            SimpleImputer(missing_values=-999, add_indicator=True).set_output(transform="default"),
            make_column_transformer((PowerTransformer("box-cox"), [0]), remainder="passthrough"),
        )
    ],
}
LAST = {
    "tree": lambda: DecisionTreeRegressor(random_state=0),
    "lightgbm": lambda: lgbm("Regressor", learning_rate=0.7),
    "no gaps": lambda: GradientBoostingRegressor(n_estimators=5, learning_rate=0.7, random_state=0),
}


def before(branches, last):
    steps = [(branch, ["a"]) for branch in branches]
    return make_pipeline(make_column_transformer(*steps, remainder="passthrough"), last)


def takes(function, *given):
    try:
        function(*given)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("name", BRANCHES)
@pytest.mark.parametrize("last", LAST)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_every_number_that_the_model_takes_is_covered_below_a_bound(name, last, dtype, monkeypatch):
    rng, lower = np.random.default_rng(0), np.unique(np.array(LOWER).astype(dtype))
    usual = pd.DataFrame({"a": rng.integers(1, 30, 90).astype(dtype), "b": rng.random(90).round(1)})
    model = before(BRANCHES[name](), LAST[last]()).fit(usual, usual["b"])
    taken = [x for x in lower if takes(model.predict, usual[:1].assign(a=x))]
    rows = pd.DataFrame({"a": np.array(taken * 6, dtype), "b": rng.random(6 * len(taken)).round(1)})
    train = pd.concat([usual, rows], ignore_index=True)
    # Only the low numbers matter, and the background has none.
    model.fit(train, (train["b"] > 0.5) * np.where(train["a"] > 0.5, 1, np.cos(train["a"]) - 1))
    explainer, rows = wc.Explainer(model, usual[:20], threshold=0.5), train[::3]
    monkeypatch.delattr(PreparedModel, "with_levels_of")
    expected = brute_force(model.predict, rows, usual[:20])[0][..., 0]
    np.testing.assert_allclose(explainer.values(rows), expected, atol=1e-9)

    why = explainer.reasons(usual[:6], find="sufficient")
    assert why.ranges_over["a"] != VALUES
    for position in np.flatnonzero(~why.sufficient["a"]):
        others = usual.iloc[[position] * len(train)].assign(a=train["a"].to_numpy())
        assert ((model.predict(others) > 0.5) == why.predicted[position]).all()
    assert why.sufficient["a"].any() == (train["a"] < 0.5).any()


def test_a_level_with_a_negative_code_is_one_that_the_model_knows():
    encoders = pytest.importorskip("category_encoders")
    codes = pd.Series({"bankrupt": -3, "fair": 0, "good": 1})
    train = pd.DataFrame({"history": ["fair", "good", "bankrupt"] * 20, "b": np.arange(60) // 30})
    encoder = encoders.OrdinalEncoder(mapping=[{"col": "history", "mapping": codes}])
    model = make_pipeline(encoder, DecisionTreeClassifier())
    model.fit(train, (train["b"] > 0) & (train["history"] != "bankrupt"))
    assert wc.depends(model, train[train["history"] != "bankrupt"], on="history").answer == "yes"


@pytest.mark.parametrize(("cut", "extent"), [(180, VALUES), (100, "any whole number")])
def test_a_dtype_that_ends_before_the_thresholds_is_not_called_every_number(cut, extent):
    train = pd.DataFrame({"late": np.arange(400), "b": np.arange(400) % 2})
    model = DecisionTreeClassifier().fit(train, (train["b"] > 0) & (train["late"] < cut))
    background = train[:90].astype({"late": "int8"})
    assert wc.depends(model, background, on="late").ranges_over["late"] == extent
    limits = {"fixed": ["b"], "only": {"late": "60..400"}, "background": background}
    for given in (model, lambda rows: model.predict_proba(rows)):
        if given is model and extent != VALUES:
            assert wc.reasons(given, background[1:2], **limits).changes["new"].item() == cut
            continue
        with pytest.raises(wc.InputError, match="int8, cannot hold"):
            wc.reasons(given, background[1:2], **limits)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_a_fraction_in_one_column_leaves_the_arithmetic_of_another_alone(dtype):
    rng = np.random.default_rng(0)
    train = pd.DataFrame(
        {"a": rng.integers(0, 12, 400).astype(dtype), "b": rng.integers(0, 30, 400)}
    )
    model = before(BRANCHES["log1p"](), xgb()).fit(train, train["a"] + rng.random(400) * 9 > 10)
    explainer, rows = wc.Explainer(model, train[:30], output="logit"), train[:12].assign(b=7.5)
    expected = brute_force(lambda mixes: raw(model, mixes), rows, train[:30])[0][..., 0]
    np.testing.assert_allclose(explainer.values(rows.to_dict("records")), expected, atol=1e-5)

    gap = {"a": None, "b": 7}
    if dtype == "int32":
        assert explainer.explain(gap).base[0] == pytest.approx(
            raw(model, train[:30]).mean(), abs=1e-5
        )
    else:
        with pytest.raises(wc.InputError, match="wider dtype for a "):
            explainer.values(gap)


def test_a_dict_is_read_in_the_backgrounds_precision_and_wider_rows_are_refused():
    rng = np.random.default_rng(0)
    typed = pd.DataFrame(rng.integers(1, 60, (500, 2)) / 10, columns=["a", "b"])
    train = typed.astype("float32")
    model = make_pipeline(StandardScaler(), xgb()).fit(
        train, typed.sum(axis=1) > rng.normal(6, 1, 500)
    )
    assert abs(raw(model, typed) - raw(model, train)).max() > 0.01
    explainer = wc.Explainer(model, train[:99], output="logit")
    expected = brute_force(lambda mixes: raw(model, mixes), train[:60], train[:99])[0][..., 0]
    records = typed[:60].to_dict("records")
    np.testing.assert_allclose(explainer.values(records), expected, atol=1e-5)
    np.testing.assert_allclose(explainer.explain(records).values, expected, atol=1e-5)
    for wider in (typed, typed.to_numpy()):
        with pytest.raises(wc.InputError, match="dtype"):
            explainer.values(wider)


def test_a_booster_rounds_an_array_of_large_whole_numbers_as_it_would_for_the_user():
    rng = np.random.default_rng(0)
    train = np.column_stack([2**24 + rng.integers(0, 200, 500), rng.integers(0, 5, 500)])
    labels = (train[:, 0] - 2**24) / 100 + train[:, 1] / 4 + rng.normal(0, 0.2, 500) > 1.5
    for booster, options in (
        (lgbm().fit(train, labels).booster_, {"raw_score": True}),
        (xgb().fit(train, labels).get_booster(), {"predict_type": "margin"}),
    ):
        found = wc.explain(booster, train, output="logit")
        expected = getattr(booster, "inplace_predict", booster.predict)(train, **options)
        np.testing.assert_allclose(found.base + found.values.sum(axis=1), expected, atol=1e-5)


@pytest.mark.parametrize("make", [lgbm, xgb])
def test_a_gap_among_flags_gets_the_models_own_treatment(make):
    train = pd.DataFrame({"a": np.arange(200) % 20, "owns": np.arange(200) % 3 == 0})
    model = make().fit(train, train["a"] + 9 * train["owns"] > 14)
    found = wc.Explainer(model, train, output="logit").explain({"a": 9, "owns": None})
    expected = raw(model, pd.DataFrame({"a": [9], "owns": [np.nan]}))[0]
    assert found.base[0] + found.values.sum(axis=1)[0] == pytest.approx(expected, abs=1e-5)


def test_xgboost_stays_a_black_box_however_often_its_recoding_is_refused():
    train = pd.DataFrame({"job": pd.Categorical([*"abcd"] * 50), "x": np.arange(200) + 0.5})
    model = xgb(missing=0).fit(train, train["x"] > 90)
    others = train.assign(job=train["job"].cat.reorder_categories([*"dcba"]))
    assert "looks for `missing`" in wc.reasons(model, others[:1], background=others).unread
