"""`review`, on models whose terms are known."""

import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from families import cat, lgbm, xgb
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
SLOPES = {"income": 2, "debt": -1, "age": 0.5, "sex": 0, "months": 0}


def applicants(seed, count=1_000):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 3)).round(2), columns=["income", "debt", "age"])
    return table.assign(
        sex=1 * (table["debt"] + rng.normal(size=count) > 0), months=12 * table["age"]
    )


def linear(kind=LogisticRegression, **slopes):
    table = applicants(0)
    model = kind().fit(table, table["income"] > 0)
    model.coef_[...], model.intercept_ = list((SLOPES | slopes).values()), 0 * model.intercept_
    return model


def statuses(result):
    return dict(result.details("requirements")[["attribute", "status"]].to_numpy())


def words(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("kind", [LogisticRegression, LinearRegression])
def test_requirements_follow_the_coefficients(kind):
    table, asked = applicants(1), {"unused": ["sex"], "monotone": {"income": "up", "debt": "down"}}
    assert wc.review(linear(kind), table, **asked).passed
    result = wc.review(linear(kind, sex=1e-4, debt=0.5), table, **asked)
    assert statuses(result) == {"sex": "refuted", "income": "proven", "debt": "refuted"}
    assert result.passed is False
    assert result.details("requirements")["share"].tolist() == [1, 0, 1]
    assert "of 3 requirements, 2 are broken" in words(result)


def test_a_calibration_that_is_level_in_the_table_hides_no_term():
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"male": rng.random(900) < 0.5, "z": rng.integers(0, 12, 900) * 1.0})
    model = CalibratedClassifierCV(LogisticRegression(), method="isotonic", ensemble=False)
    model.fit(train, train["z"] + train["male"] + rng.normal(0, 0.2, 900) > 9.5)
    woman, man = model.predict_proba(pd.DataFrame({"male": [False, True], "z": 9.0}))[:, 1]
    table = train[~train["z"].between(7, 10)]
    assert man > woman + 0.5
    assert not wc.review(model, table, unused=["male"]).passed
    assert not wc.review(model, table, monotone={"male": "down"}).passed
    assert wc.review(model, table, monotone={"male": "up"}).passed


def test_a_term_that_is_level_far_around_the_table_is_tried_further():
    train = pd.DataFrame({"gain": np.arange(200) % 2 * 9e6, "b": np.arange(200) % 7 * 1.0})
    steps = make_column_transformer((Binarizer(threshold=5e6), ["gain"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(train, train["b"] > 2 + train["gain"])
    result = wc.review(model, train[::2], unused=["gain"], monotone={"gain": "up"})
    assert result.details("requirements")["status"].tolist() == ["refuted"] * 2


def test_a_gap_is_tried_in_a_column_of_flags():
    train = pd.DataFrame({"married": np.tile([0, 1, np.nan], 99), "z": np.arange(297.0)})
    model = DecisionTreeRegressor().fit(train, train["married"].isna())
    result = wc.review(model, train.dropna().astype({"married": bool}), unused=["married"])
    assert statuses(result) == {"married": "refuted"}


def test_a_gap_that_only_the_review_tries_refuses_no_table_of_small_dtypes():
    table = applicants(0)[["income", "age"]].round(1).astype("float32")
    table["age"] = (10 * table["age"]).astype("int16")
    model = make_pipeline(SimpleImputer(), StandardScaler(), xgb(monotone_constraints=(1, 1)))
    model.fit(table, table["income"] + table["age"] / 9 > applicants(1)["debt"])
    assert wc.review(model, table, monotone={"age": "up"}).passed


def test_a_black_box_is_refuted_or_undecided_and_never_passes():
    def model(rows):
        return expit(rows["income"] + np.sin(3 * rows["debt"]))

    result = wc.review(model, applicants(1, 200), unused="sex", monotone={"income": "up"})
    assert (set(statuses(result).values()), result.passed) == ({"undecided"}, False)
    assert statuses(wc.review(model, applicants(1, 200), monotone={"debt": "up"})) == {
        "debt": "refuted"
    }


def test_a_use_that_no_row_shows_is_found_and_its_row_is_shown_only_on_request():
    table = applicants(1)
    is_corner = (table["income"] > 1) & (table["debt"] > 0.5)
    model = DecisionTreeRegressor(random_state=0).fit(table, is_corner * (1 + table["sex"]))
    result = wc.review(model, table[~is_corner], unused=["sex"])
    [line] = result.details("requirements", show_rows=True).to_dict("records")
    assert (line["status"], line["share"]) == ("refuted", 0)
    cells = (fact.split(" = ") for fact in line["row"].replace(" and ", ", ").split(", "))
    pair = pd.DataFrame({name: float(value) for name, value in cells} | {"sex": [0, 1]})
    assert np.ptp(model.predict(pair[table.columns])) == 1
    assert "row" not in result.details("requirements")
    assert line["row"] not in result._repr_html_()


def test_a_proof_does_not_rest_on_what_the_table_happens_to_lack():
    table = applicants(1).drop(columns="months")
    table["town"] = np.array(["Ayr", "Bath", "Cork"])[np.arange(len(table)) % 3]

    def status(estimator, steps, score, rows, **asked):
        columns = make_column_transformer(*steps, ("drop", ["town"]), remainder="passthrough")
        model = make_pipeline(columns, estimator).fit(table, score)
        return wc.review(model, rows, **asked).details("requirements")["status"].item()

    bent, young = -((table["age"] - 1) ** 2), table[table["age"] < 0.5]
    splines, up = [(SplineTransformer(), ["age"])], {"monotone": {"age": "up"}}
    assert status(LinearRegression(), splines, bent, young, **up) == "refuted"
    assert status(LinearRegression(), splines, bent, young, unused="town") == "proven"
    one_hot, elsewhere = [(OneHotEncoder(), ["town"])], table[table["town"] != "Cork"]
    assert (
        status(Lasso(0.01), one_hot, 1.0 * (table["town"] == "Cork"), elsewhere, unused="town")
        == "refuted"
    )
    assert status(Lasso(0.01), one_hot, table["debt"], elsewhere, unused="town") == "proven"
    product = [(PolynomialFeatures(interaction_only=True), ["sex", "debt"])]
    tree, without_debt = DecisionTreeRegressor(max_depth=2), table.assign(debt=0.0)
    assert (
        status(tree, product, table["sex"] * table["debt"] > 1, without_debt, unused="sex")
        != "proven"
    )
    towns, settings = table[["debt", "town"]], {"cat_features": ["town"], "one_hot_max_size": 5}
    counter = cat("Regressor", depth=1, **settings).fit(towns, 1.0 * (table["town"] == "Cork"))
    assert statuses(wc.review(counter, towns[towns["town"] != "Cork"], unused="town")) == {
        "town": "undecided"
    }
    table["debt"] = table["debt"].round().where(table["age"] < 1)
    complete = table.dropna().astype({"debt": int})
    assert (
        status(tree, [], table["sex"] * table["debt"].isna(), complete, unused="sex") == "refuted"
    )


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_levels_rise_in_the_users_order_and_not_by_a_boosters_codes(library, cli):
    order = ["low", "mid", "high"]
    table = pd.DataFrame({"grade": pd.Categorical(order * 100), "x": 0.0})
    ranked = table.astype({"grade": pd.CategoricalDtype(order, ordered=True)})
    table.to_csv("rows.csv", index=False)
    for scores, direction in (([1, 2, 3], "up"), ([2, 3, 1], "both")):
        if library == "lightgbm":
            booster = lgbm("Regressor").fit(table, scores * 100).booster_
        else:
            booster = (
                xgb("Regressor", enable_categorical=True).fit(table, scores * 100).get_booster()
            )
        assert wc.depends(booster, ranked, on="grade").direction == direction
        booster.save_model(file := "model.txt" if library == "lightgbm" else "model.json")
        given = ["rows.csv", "--model", file, "--ordered", "grade=low,mid,high"]
        assert cli("review", *given, "--monotone", "grade=up").status == 3 * (direction != "up")
    # The last model scores `high` lowest, so no change that goes up can raise its score.
    limits = {"background": ranked, "threshold": 2, "find": "changes"}
    for limit in ({"only": {"grade": "up"}}, {"require": "grade > 'mid'"}):
        assert not wc.reasons(booster, ranked[2:3], **limits, **limit).can_change.item()
    lacking = ranked[ranked["grade"] != "high"].astype(
        {"grade": pd.CategoricalDtype(order[:2], True)}
    )
    result = wc.review(booster, lacking, monotone={"grade": "up"})
    assert statuses(result) == {"grade": "undecided"}
    assert "also knows high" in words(result)


def test_earlier_rows_are_matched_by_name_and_a_rare_level_raises_no_alarm():
    table = applicants(1, 2_000)
    model = LinearRegression().fit(table.to_numpy(), table.sum(axis=1))
    assert (
        wc.review(model, table, since=table[table.columns[::-1]])
        .details("drift")["shift"]
        .abs()
        .max()
        < 1e-9
    )
    table["sex"] = 1 * (table.index % 50 == 49)
    drift = wc.review(model, table[table["sex"] == 0][:100], since=table).details("drift")
    assert not drift["detected"].any()


def test_a_segments_words_select_its_rows_and_a_date_has_its_proxy():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lat": 51.5 + rng.random(2_000) / 1e3, "age": rng.random(2_000)})
    table.loc[::5, "lat"] = np.nan
    old, new = (DecisionTreeRegressor().fit(table, n * ~(table["lat"] <= 51.5007)) for n in (0, 1))
    table["born"] = pd.Timestamp("2000") - pd.to_timedelta(table["age"] * 1e4, "D")
    result = wc.review(new, table, against=old, unused="born")
    text, rows = result.details("segments").iloc[0, :2]
    [cut] = re.findall(r"^lat is over ([\d.]+) or missing$", text)
    assert rows == (~(table["lat"] <= float(cut))).sum()
    assert result.details("proxies")["explained"].min() > 0.99


def test_importance_and_proxies_equal_their_algebra_also_for_a_column_that_is_left_out():
    table = applicants(1, 4_000)
    inputs = table.drop(columns="sex")
    model = LinearRegression().fit(inputs, table @ pd.Series(SLOPES))
    result = wc.review(model, table, unused=["sex"])
    assert result.passed
    sizes = ((inputs - inputs.mean()) * model.coef_).abs()
    importance = result.details("importance").set_index("attribute")
    np.testing.assert_allclose(importance["mean"], sizes.mean().sort_values(ascending=False))
    margins = (importance["high"] - importance["mean"])[inputs.columns]
    np.testing.assert_allclose(margins, 1.96 * sizes.sem(), rtol=0.001)
    assert result.details("interactions").empty
    proxies = result.details("proxies").set_index(["attribute", "predictor"])["explained"]
    assert set(proxies.index) == {
        *[("age", "months"), ("months", "age")],
        *[("sex", "the others"), ("sex", "debt")],
    }
    # Given the debt, the chance of a 1 is uniform, and its variance is a third of the flag's.
    assert proxies["sex"].tolist() == pytest.approx([1 / 3] * 2, abs=0.03)


def test_drift_is_each_slope_times_the_shift_of_the_mean_with_a_two_sample_interval():
    now, before = applicants(1, 600), applicants(2, 300)
    now["debt"] += 0.5
    result = wc.review(linear(), now, since=before)
    drift, slopes = result.details("drift").set_index("attribute"), pd.Series(SLOPES)
    np.testing.assert_allclose(drift["shift"][slopes.index], slopes * (now.mean() - before.mean()))
    pooled = np.sqrt((2 * now.var() + before.var()) / 3 * (1 / 600 + 1 / 300))
    errors = slopes.abs() * np.maximum(np.hypot(now.sem(), before.sem()), pooled)
    np.testing.assert_allclose((drift["high"] - drift["shift"])[slopes.index], 1.968 * errors, 1e-3)
    assert drift.index[drift["detected"]].tolist() == ["debt"] == drift.index[:1].tolist()
    assert "`debt` has pushed the score down" in words(result)


def test_a_black_boxs_drift_is_named_and_samples_of_one_population_seldom_show_any():
    def model(rows):
        return expit(2 * rows["income"] - rows["debt"] * rows["sex"])

    shifted = applicants(2, 300).assign(income=lambda rows: rows["income"] - 0.6)
    drift = wc.review(model, applicants(1, 300), since=shifted, max_rows=100).details("drift")
    assert drift["attribute"][drift["detected"]].tolist() == ["income"]
    results = (
        wc.review(linear(), applicants(n, 150), since=applicants(n + 50, 100)) for n in range(20)
    )
    assert sum(result.details("drift")["detected"].any() for result in results) <= 1


def test_a_planted_difference_is_placed_and_accounted_for():
    table = applicants(1, 3_000).drop(columns="months").round(1)
    is_in = (table["age"] > 0.5) & (table["sex"] == 1)
    old, new = (
        DecisionTreeRegressor(random_state=0).fit(table, (table["income"] > 0) + n * is_in)
        for n in (0, 3)
    )
    result = wc.review(new, table, against=old)
    first = result.details("segments").iloc[0]
    assert sorted(each.split()[0] for each in first["segment"].split(" and ")) == ["age", "sex"]
    assert first["model"] - first["other"] > 2.7
    parts = result.details("differences").set_index("attribute")["mean"]
    # The two players of the product, at a row in which both are 1.
    old_share, sex_share = (table["age"] > 0.5).mean(), table["sex"].mean()
    both = is_in.mean()
    expected = 1.5 * (1 - both) + 1.5 * np.array([1, -1]) * (sex_share - old_share)
    assert parts.index[:2].tolist() == ["age", "sex"]
    np.testing.assert_allclose(parts, [*expected, 0, 0], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_models_that_differ_only_by_noise_have_no_segment(seed):
    table, rng = applicants(seed, 3_000), np.random.default_rng(seed)
    old, new = (
        LogisticRegression().fit(table, table @ pd.Series(SLOPES) > rng.logistic(size=len(table)))
        for _ in "ab"
    )
    result = wc.review(new, table, against=old)
    [share] = result.table.query("metric == 'disagreement'")["value"]
    assert share == (new.predict(table) != old.predict(table)).mean() > 0
    assert result.details("segments").empty


def test_several_classes_need_one_to_be_named():
    table = applicants(1)
    model = LogisticRegression().fit(table, pd.qcut(table["income"], 3, ["low", "mid", "top"]))
    with pytest.raises(wc.InputError, match="Name one with `toward`"):
        wc.review(model, table)
    for toward, status in {"low": "refuted", "mid": "refuted", "top": "proven"}.items():
        result = wc.review(model, table, monotone={"income": "up"}, toward=toward)
        assert statuses(result) == {"income": status}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unused": ["sx"]}, "`unused` names `sx`, which is not a column. Did you mean `sex`"),
        ({"monotone": {"incom": "up"}}, "Did you mean `income`"),
        ({"monotone": {"income": "rising"}}, "`monotone` of review"),
        ({"monotone": {"both": "up"}, "groups": {"both": ["age", "sex"]}}, "have no order"),
        ({"unused": ["sex"], "groups": {"both": ["age", "sex"]}}, "Name its group"),
        ({"against": linear(LinearRegression)}, "must have the same classes"),
        ({"since": applicants(2, 30)}, "100"),
        ({"since": applicants(2).drop(columns="debt")}, "debt"),
    ],
)
def test_a_mistake_gets_one_clear_message(settings, message):
    with pytest.raises(wc.InputError, match=message):
        wc.review(linear(), applicants(1), **settings)


def test_one_command_guards_a_release_and_its_folder_tells_the_same_later(cli):
    table = applicants(1).rename(columns={"age": "<b>$age$"})
    table["town"] = pd.Categorical(np.where(table["debt"] > 0, "=Ayr", "Bath"))
    labels = np.where(table["income"] + table["<b>$age$"] - table["sex"] > 0, "yes", "no")
    for name, ways in {"new": {"income": 1}, "old": None}.items():
        model = HistGradientBoostingClassifier(max_iter=20, monotonic_cst=ways)
        joblib.dump(model.fit(table.drop(columns="months"), labels), f"{name}.joblib")
    table.assign(label=labels).to_csv("now.csv", index=False)
    table.assign(income=table["income"] - 1).to_csv("before.csv", index=False)
    given = ["review", "now.csv", "--model", "new.joblib", "--target", "label"]
    given += ["--monotone", "income=up", "--against", "old.joblib", "--since", "before.csv"]

    as_text = table.astype({"town": str}).drop(columns="months")
    assert abs(wc.review(model, table, since=as_text).details("drift")["shift"]).max() < 1e-9
    assert cli(*given, "--unused", "months", "--out", "passed").status == 0
    done = cli(*given, "--unused", "months,sex", "--out", "failed")
    assert done.status == 3
    stored = wc.load("failed")
    assert words(stored) == words(done.out)
    assert statuses(stored) == {"months": "proven", "sex": "refuted", "income": "proven"}
    assert pd.read_csv("failed/drift.csv")["attribute"][0] == "income"
    page = Path("failed/report.html").read_text("utf-8")
    assert page.count("<svg") >= 7
    assert "<b>$age" not in page
    assert stored.report("again.html").read_text("utf-8") == page
    # Another model or other requirements must not inherit a verdict.
    assert cli(*given, "--unused", "months,sex", "--out", "passed").status == 2
    Path("new.joblib").write_bytes(Path("old.joblib").read_bytes())
    assert cli(*given, "--unused", "months", "--out", "passed").status == 2
