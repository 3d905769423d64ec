"""Numbers at the edge of a step's domain or of a dtype, where the model's arithmetic changes."""

import numpy as np
import pandas as pd
import pytest
from families import brute_force, lgbm, raw, xgb
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)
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


def test_a_column_that_refuses_a_number_does_not_take_it_from_another():
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"a": np.r_[1:90, -10:-1] * 1.0, "b": rng.random(98)})
    gaps = make_union(SimpleImputer(), MissingIndicator())
    model = make_pipeline(FunctionTransformer(np.log1p), gaps, DecisionTreeClassifier())
    model.fit(train, (train["a"] > 0) & (train["b"] > 0.5))
    assert wc.depends(model, train[:80], on="a").answer == "yes"


@pytest.mark.parametrize(("cut", "extent"), [(180, VALUES), (100, "any whole number of int8")])
def test_a_narrow_dtype_is_not_called_every_number(cut, extent):
    train = pd.DataFrame({"late": np.arange(400), "b": np.arange(400) % 2})
    model = DecisionTreeClassifier().fit(train, train["late"].between(61, cut) & (train["b"] > 0))
    background = train[:90].astype({"late": "int8"})
    explainer, row = wc.Explainer(model, background), background[1:2]
    assert explainer.depends(background, on="late").ranges_over["late"] == extent
    [line] = explainer.reasons(row, fixed=["b"]).changes.itertuples()
    assert (line.low, line.high) == (61, 89)
    assert "between 61 and 89" in " ".join(str(explainer.reasons(row)).split())
    for given in (model, lambda rows: model.predict_proba(rows)):
        with pytest.raises(wc.InputError, match="int8, cannot hold"):
            wc.reasons(given, row, background=background, only={"late": "60..400"})


def test_xgboosts_threshold_for_gaps_is_no_number_beyond_a_dtype():
    train = pd.DataFrame({"age": pd.array([*range(18, 90), *[None] * 30], "Int8"), "b": 1.0})
    model = xgb().fit(train, train["age"].isna())
    assert (
        wc.depends(model, train, on="age").ranges_over["age"] == "any whole number of int8 or none"
    )


def test_no_change_is_proven_in_a_range_of_which_only_some_numbers_are_tried():
    train = pd.DataFrame({"a": np.r_[0:1000:10, 15_010:15_050] * 1.0, "b": np.arange(140) % 2})
    tree = DecisionTreeClassifier()
    model = before([FunctionTransformer(lambda column: column.clip(lower=0))], tree)
    model.fit(train, train["a"].between(15_021, 15_029))

    def can_change(given, allowed, background=train[:100]):
        limits = {"fixed": ["b"], "only": {"a": allowed}, "background": background}
        return wc.reasons(given, background[:1], **limits).can_change.item()

    for given in (model, lambda rows: model.predict_proba(rows)):
        assert can_change(given, "0..20000") is pd.NA
        assert not can_change(given, [10, 20, 990])
        # Here the background has every number of the range.
        assert not can_change(given, "15031..15049", train.astype(int))


@pytest.mark.parametrize(
    ("allowed", "expected"), [("0..9000", True), ("100..9000", False), ("100..", pd.NA)]
)
def test_a_linear_model_is_searched_to_the_ends_that_it_takes(allowed, expected):
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"a": np.exp(rng.normal(6, 0.5, 400)), "b": rng.normal(size=400)})
    model = before(BRANCHES["log"](), LogisticRegression(C=1e3))
    model.fit(train, np.log(train["a"]) - 6 + 2 * train["b"] + rng.logistic(0, 0.3, 400) > 0)
    row = pd.DataFrame({"a": [500.0], "b": [3.0]})
    assert model.predict(pd.concat([row, row.assign(a=0.01)])).tolist() == [True, False]
    why = wc.reasons(model, row, background=train, fixed=["b"], only={"a": allowed})
    assert why.can_change.astype(object).item() is expected


def test_a_step_in_single_precision_ends_where_its_digits_say():
    train = pd.DataFrame({"f": np.float32(np.arange(200) % 19 - 6) / 10, "b": np.arange(200) % 2})
    model = xgb().fit(train, train["f"] > -0.05)
    for given in (model, lambda rows: model.predict_proba(rows)):
        why = wc.reasons(given, train[3:4], background=train, by={"f": (0, 0.3)})
        assert why.changes["new"].tolist() == [0]


def test_normal_quantiles_of_a_sparse_matrix_do_not_keep_order():
    train = pd.DataFrame({"a": np.r_[[0] * 100, 1:201] * 1.0, "c": np.arange(300) % 20})
    columns = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    quantiles = QuantileTransformer(n_quantiles=50, output_distribution="normal")
    model = make_pipeline(columns, quantiles, LogisticRegression()).fit(train, train["a"] > 90)
    zero, one, last = model[:-1].transform(train.iloc[[0, 100, 299]]).toarray()[:, -1]
    assert one < zero < last
    assert wc.reasons(model, train[:1], background=train).ranges_over["a"] == VALUES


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
    # Whether the scaler rounds otherwise in double precision depends on its release.
    is_altered = (raw(model, train[:99].astype(float)) != raw(model, train[:99])).any()
    for wider in (typed[:60], typed[:60].to_numpy()):
        if is_altered:
            with pytest.raises(wc.InputError, match="dtype"):
                explainer.values(wider)
        else:
            expected, _ = brute_force(lambda mixes: raw(model, mixes), typed[:60], train[:99])
            np.testing.assert_allclose(explainer.values(wider), expected[..., 0], atol=1e-5)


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
