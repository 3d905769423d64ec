"""Every form in which `verify` takes values, from the libraries that make them."""

import gzip
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whycheck as wc

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "plan": RNG.choice(["basic", "plus", "pro"], 240),
        "age": RNG.normal(size=240),
        "plan_cost": RNG.normal(size=240),
        "home town": RNG.choice(["Aa", "Bb"], 240),
    }
)
SCORE = (
    TABLE["age"] - TABLE["plan_cost"] / 2 + (TABLE["plan"] == "pro") - TABLE["home town"].eq("Aa")
)
CODED = TABLE.astype({"plan": "category", "home town": "category"})
NUMBERS = TABLE.assign(**{n: CODED[n].cat.codes.astype(float) for n in ("plan", "home town")})
LINEAR = LinearRegression().fit(NUMBERS, SCORE)
ROWS = NUMBERS[:40]
VALUES = (ROWS - NUMBERS.mean()) * LINEAR.coef_
BASE = LINEAR.predict(NUMBERS).mean()


def found(model, rows, values, background, **options):
    result = wc.verify(model, rows, values, background=background, jobs=1, max_rows=40, **options)
    return result.details("conclusion").iloc[0]


def of_linear(values, rows=ROWS, **options):
    return found(LINEAR, rows, values, NUMBERS, **options)


def labels(classes):
    return SCORE if classes == 1 else pd.qcut(SCORE, classes, labels=False)


def lightgbm_values(classes):
    lightgbm = pytest.importorskip("lightgbm")
    kind = lightgbm.LGBMRegressor if classes == 1 else lightgbm.LGBMClassifier
    model = kind(n_estimators=15, n_jobs=1, verbose=-1).fit(CODED, labels(classes))
    return model, model.predict(CODED[:40], pred_contrib=True)


def xgboost_values(classes):
    xgboost = pytest.importorskip("xgboost")
    kind = xgboost.XGBRegressor if classes == 1 else xgboost.XGBClassifier
    model = kind(n_estimators=10, max_depth=3, n_jobs=1, enable_categorical=True)
    booster = model.fit(CODED, labels(classes)).get_booster()
    rows = xgboost.DMatrix(CODED[:40], enable_categorical=True)
    return booster, booster.predict(rows, pred_contribs=True)


def catboost_values(classes):
    catboost = pytest.importorskip("catboost")
    kind = catboost.CatBoostRegressor if classes == 1 else catboost.CatBoostClassifier
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    texts = ["plan", "home town"]
    model = kind(iterations=20, depth=3, **options).fit(CODED, labels(classes), texts)
    rows = catboost.Pool(CODED[:40], cat_features=texts)
    return model, model.get_feature_importance(rows, type="ShapValues", thread_count=1)


# With 5 classes, the class axis is as long as that of the 4 attributes and their base value.
@pytest.mark.parametrize(
    ("classes", "unit"), [(1, "prediction"), (2, "log-odds"), (5, "raw score")]
)
@pytest.mark.parametrize("library", [lightgbm_values, xgboost_values, catboost_values])
def test_a_boosters_own_values_pass_as_it_gives_them(library, classes, unit):
    model, values = library(classes)
    assert found(model, CODED[:40], values, CODED)[["passed", "unit"]].tolist() == [True, unit]


def test_a_count_models_values_are_in_its_raw_score():
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMRegressor(objective="poisson", n_estimators=10, n_jobs=1, verbose=-1)
    values = model.fit(NUMBERS, np.exp(SCORE)).predict(ROWS, pred_contrib=True)
    assert found(model, ROWS, values, NUMBERS)[["passed", "unit"]].tolist() == [True, "raw score"]


def test_shaps_explanations_pass_in_either_unit_and_for_all_classes():
    shap, lightgbm = pytest.importorskip("shap"), pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(NUMBERS, labels(2))
    for output, unit in (("raw", "log-odds"), ("probability", "probability")):
        values = shap.TreeExplainer(model, NUMBERS[-20:], model_output=output)(ROWS)
        conclusion = found(model, ROWS, values, NUMBERS[-20:])
        assert conclusion[["passed", "unit"]].tolist() == [True, unit]
    values = shap.TreeExplainer(model.fit(NUMBERS, labels(3)))(ROWS)
    assert found(model, ROWS, values, NUMBERS)["toward"] == "each class in turn"
    assert found(model, ROWS, values[:, :, 1], NUMBERS).tolist()[:4] == [
        True,
        "",
        "raw score",
        "class 1",
    ]


def test_rows_that_shap_sends_across_a_split_pass_and_are_named():
    shap = pytest.importorskip("shap")
    # Training has every other tenth, so the splits fall on the tenths between.
    table = pd.DataFrame(np.random.default_rng(0).integers(15, size=(200, 2)) * 0.2)
    model = RandomForestRegressor(5, random_state=0).fit(table, table.sum(axis=1))
    rows = pd.concat([table[:30], table[30:45] + 0.1])
    explainer = shap.TreeExplainer(model, table[:20])
    explanation = explainer(rows, check_additivity=False)
    values = explanation.values
    gaps = values.sum(axis=1) - model.predict(rows)
    misses = np.abs(gaps - np.median(gaps)) > 1e-3
    options = {"numeric": ["0", "1"], "jobs": 1}
    result = wc.verify(model, rows, explanation, background=table[:20], **options)
    assert misses.sum() > 1
    assert result.passed
    assert f"In {misses.sum()} rows" in result.verdict
    values[35] += 1
    assert not wc.verify(model, rows, values, background=table[:20], **options).passed


@cache
def multinomial():
    model = LogisticRegression().fit(NUMBERS, labels(4))
    return model, (ROWS - NUMBERS.mean()).to_numpy()[:, :, None] * model.coef_.T


@pytest.mark.parametrize(
    "arranged",
    [
        lambda cube: cube,
        lambda cube: cube.transpose(0, 2, 1),
        lambda cube: list(cube.transpose(2, 0, 1)),
        lambda cube: cube.reshape(40, -1),
        lambda cube: cube.transpose(0, 2, 1).reshape(40, -1),
        lambda cube: cube[range(40), :, multinomial()[0].predict(ROWS)],
    ],
)
def test_the_class_axis_is_found_where_classes_and_attributes_are_as_many(arranged):
    model, cube = multinomial()
    assert found(model, ROWS, arranged(cube), NUMBERS)["passed"]
    assert found(model, ROWS, arranged(cube[:, [1, 0, 2, 3]]), NUMBERS)["cause"] == "swapped"


def by_class(cube, form="{}_{}", names=NUMBERS.columns):
    labels = [form.format(name, n) for name in names for n in range(cube.shape[2])]
    return pd.DataFrame(cube.reshape(len(cube), -1), columns=labels).iloc[:, ::-1]


def test_columns_named_by_attribute_and_class_are_read(tmp_path):
    model, cube = multinomial()
    by_class(cube, "shap_{}_{}").to_csv(tmp_path / "values.csv", index=False)
    for values in (by_class(cube), tmp_path / "values.csv"):
        conclusion = found(model, ROWS, values, NUMBERS)
        assert conclusion[["passed", "toward"]].tolist() == [True, "each class in turn"]
    assert found(model, ROWS, by_class(cube[:, :, [1, 0, 2, 3]]), NUMBERS)["cause"] == "classes"
    for values in (by_class(cube).drop(columns="age_2"), by_class(cube, "class {1}: {0}")):
        with pytest.raises(wc.InputError, match="named as ATTRIBUTE_CLASS"):
            found(model, ROWS, values, NUMBERS)


def test_the_values_decide_whether_a_name_ends_in_a_class_or_a_level():
    table = pd.DataFrame(RNG.choice(["0", "1"], (200, 6)), columns=[*"abcdef"])
    encoder = OneHotEncoder(sparse_output=False)
    model = make_pipeline(encoder, LogisticRegression()).fit(table, table.eq("1").sum(axis=1) > 3)
    model[-1].classes_ = np.array([0, 1])
    inputs = encoder.transform(table)
    by_level = ((inputs - inputs.mean(axis=0)) * model[-1].coef_)[:40].reshape(40, 6, 2)
    both_classes = by_level.sum(axis=2, keepdims=True) * [-1, 1]
    for cube, options, toward in (
        (by_level, {}, "class 1"),
        (by_level, {"toward": 1}, "class 1"),
        (both_classes, {}, "each class in turn"),
    ):
        conclusion = found(model, table[:40], by_class(cube, names=table), table, **options)
        assert conclusion[["passed", "toward"]].tolist() == [True, toward]


def test_classes_in_another_order_are_named():
    model, cube = multinomial()
    assert found(model, ROWS, cube[:, :, [1, 0, 2, 3]], NUMBERS)["cause"] == "classes"


def test_a_pipelines_encoded_columns_are_added_up_by_name_or_position():
    encoder = make_column_transformer(
        (StandardScaler(), ["plan_cost", "age"]), (OneHotEncoder(), ["home town", "plan"])
    )
    model = make_pipeline(encoder, LinearRegression()).fit(TABLE, SCORE)
    inputs = pd.DataFrame(encoder.transform(TABLE), columns=encoder.get_feature_names_out())
    # No row here has the level `plus`, whose column has a value all the same.
    table = TABLE[TABLE["plan"] != "plus"]
    values = ((inputs - inputs.loc[table.index].mean()) * model[-1].coef_).loc[table.index[:40]]
    values["onehotencoder__plan_plus"] += 0.05
    for stored in (values.to_numpy(), values.iloc[:, ::-1]):
        assert found(model, table[:40], stored, table)["passed"]
    assert found(model, table[:40], values.to_numpy()[:, [1, 0, *range(2, 7)]], table)["cause"]


@pytest.mark.parametrize("drop_first", [False, True])
def test_get_dummies_columns_are_added_up_by_name_or_position(drop_first):
    dummies = pd.get_dummies(CODED, drop_first=drop_first, dtype=float)
    linear = LinearRegression().fit(dummies, SCORE)
    values = ((dummies - dummies.mean()) * linear.coef_)[:40]

    def model(frame):
        return linear.predict(pd.get_dummies(frame, drop_first=drop_first, dtype=float))

    for stored in (values.to_numpy(), values.iloc[:, ::-1]):
        assert found(model, CODED[:40], stored, CODED)["passed"]
    groups = {"plan": [name for name in dummies if name[5:] in ("basic", "plus", "pro")]}
    grouped = values.drop(columns=groups["plan"]).assign(plan=values[groups["plan"]].sum(axis=1))
    for stored in (values, values.to_numpy(), grouped):
        assert found(linear, dummies[:40], stored, dummies, groups=groups)["passed"]
    for stored in (grouped, grouped.add_prefix("shap_"), grouped.to_numpy()):
        with pytest.raises(wc.InputError, match="`groups=` or --group"):
            found(linear, dummies[:40], stored, dummies)


WRITERS = {
    "index.csv": lambda path: VALUES.iloc[:, ::-1].to_csv(path),
    "based.csv": lambda path: VALUES.assign(BIAS=BASE).to_csv(path, index=False),
    "numbered.csv": lambda path: pd.DataFrame(np.c_[VALUES, [BASE] * 40]).to_csv(path),
    "german.csv": lambda path: VALUES.round(4).to_csv(path, sep=";", decimal=",", index=False),
    "prefixed.csv": lambda path: VALUES.add_prefix("shap_").to_csv(path, index=False),
    "bare.txt": lambda path: np.savetxt(path, VALUES, "%.4g"),
    "values.parquet": lambda path: VALUES.astype(np.float32).to_parquet(path),
    "values.npy": lambda path: np.save(path, VALUES.to_numpy(np.float16)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_passes_as_people_save_it(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert of_linear(tmp_path / name)["passed"]


def test_other_columns_are_named_and_an_absent_one_is_missed():
    beside_data = ROWS.join(VALUES.add_suffix("_shap")).assign(customer="someone")
    with pytest.warns(wc.Notice, match="not checked: plan, age, plan_cost, home town, customer"):
        assert of_linear(beside_data)["passed"]
    with pytest.warns(wc.Notice, match="no column for age"):
        assert of_linear(VALUES.drop(columns="age"))["cause"] == "zeroed"


@pytest.mark.filterwarnings("ignore:There is no column")
def test_only_an_attribute_that_the_model_ignores_may_have_no_column():
    model = LinearRegression().fit(NUMBERS, SCORE)
    model.coef_ = np.array([1e-5, 1, 1, 0])
    values = (ROWS - NUMBERS.mean()) * model.coef_
    assert found(model, ROWS, values.drop(columns="home town"), NUMBERS)["passed"]
    for options in ({}, {"adds_up": False}):
        conclusion = found(model, ROWS, values.drop(columns="plan"), NUMBERS, **options)
        assert conclusion[["passed", "cause"]].tolist() == [False, "incomplete"]


@pytest.mark.filterwarnings("ignore:The rows of")
def test_values_for_only_some_of_the_rows_are_not_verified():
    repeated = VALUES.iloc[[1, *range(1, 40)]]
    for values in (VALUES[::2], VALUES[1:], VALUES[:30].reset_index(names="row"), repeated):
        assert of_linear(values)[["passed", "cause"]].tolist() == [False, "incomplete"]


def test_a_base_value_is_recognised_in_the_first_column(tmp_path):
    first = np.c_[[BASE] * 40, VALUES]
    np.savetxt(tmp_path / "values.txt", first)
    for values in (first, tmp_path / "values.txt"):
        assert of_linear(values)["passed"]
    assert of_linear(np.c_[[BASE + 1] * 40, VALUES])["cause"] == "base"
    model, values = xgboost_values(5)
    assert found(model, CODED[:40], np.roll(values, 1, axis=2), CODED)["passed"]


def test_rows_are_matched_by_their_labels_where_the_values_have_them():
    shuffled = VALUES.sample(frac=1, random_state=0)
    for values in (shuffled, shuffled.rename_axis("row").reset_index()):
        with pytest.warns(wc.Notice, match="not by their position"):
            assert of_linear(values)["passed"]
    assert of_linear(shuffled.reset_index(drop=True))["cause"] == "rows"
    assert of_linear(shuffled.reset_index(drop=True), ROWS.loc[shuffled.index])["passed"]


def with_gap(values):
    return values.mask((values.index == 3)[:, None] & (values.columns == "age"))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (VALUES.to_numpy()[:30], {}, "has 30 rows, but 40 rows were given"),
        (VALUES[:30], {}, "has 30 rows, but 40 rows were given"),
        (VALUES.to_numpy()[:, :3], {}, r"shape \(40, 3\), which does not fit.* 4 \(the model's"),
        (np.zeros((40, 4, 2, 2)), {}, "may have an axis for classes"),
        ([np.zeros((40, 4)), np.zeros((40, 3))], {}, "differ in shape"),
        ({"age": 1}, {}, "must be numbers.*not dict"),
        (with_gap(VALUES), {}, "row 3, column `age`: `nan` is not a finite number"),
        (with_gap(VALUES).to_numpy(), {}, r"holds nan at \[3, 1\]"),
        (VALUES.rename(columns={"age": "agee"}), {}, "no column for `age`. Did you mean `agee`"),
        (VALUES.set_axis([*"wxyz"], axis=1), {}, "no column .* is named after an attribute"),
        (VALUES[:0], {}, "is empty"),
        (
            SimpleNamespace(values=VALUES, base_values=[1, 2], feature_names=None, data=None),
            {},
            "has 2 base values",
        ),
        (VALUES, {"toward": 1}, "there is no class"),
        (VALUES, {"output": "logit"}, "no log-odds, only its prediction"),
        (VALUES, {"target": "y"}, "`y` is not a column"),
        (VALUES, {"read": {"skip": 1}}, "`skip` does not apply"),
    ],
)
def test_bad_input_gets_one_clear_error(values, options, message):
    with pytest.raises(wc.InputError, match=message):
        of_linear(values, **options)


def test_a_pickle_is_never_loaded(tmp_path):
    class Touching:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.save(tmp_path / "objects.npy", np.array([Touching()]), allow_pickle=True)
    joblib.dump(Touching(), tmp_path / "values.pkl")
    (tmp_path / "cut.npy.gz").write_bytes(gzip.compress(b"\x93NUMPY\x01\x00\x10\x00{'descr"))
    for name in ("objects.npy", "values.pkl", "cut.npy.gz"):
        with pytest.raises(wc.InputError, match="pickle"):
            of_linear(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def files(cli):
    joblib.dump(LINEAR, "model.joblib")
    NUMBERS.assign(y=SCORE).to_csv("train.csv", index=False)
    ROWS.to_csv("rows.csv", index=False)
    VALUES.to_csv("sound.csv", index=False)
    VALUES.assign(age=0).to_csv("zeroed.csv", index=False)
    return ["--model", "model.joblib", "--jobs", 1]


def test_the_exit_status_guards_a_release(cli, files):
    background = ["--background", "train.csv", "--target", "y"]
    sound = cli("verify", "rows.csv", "sound.csv", *files, *background, "--out", "sound")
    assert (sound.status, len(sound.out.splitlines()) < 18) == (0, True)
    assert "They differ by 0.0% from exact" in " ".join(sound.out.split())
    zeroed = cli("verify", "rows.csv", "zeroed.csv", *files, "--out", "zeroed")
    assert zeroed.status == 3
    assert "`age` were zeroed" in zeroed.out
    (VALUES + [3, -3, 0, 0] + 0.01).to_csv("shifted.csv", index=False)
    shifted = cli("verify", "rows.csv", "shifted.csv", *files, *background)
    assert (shifted.status, "Not verified" in shifted.out) == (3, True)
    assert cli("report", "sound", "zeroed").status == 0
    for arguments, message in [
        (["rows.csv", *files], "needs their attributions"),
        (["rows.csv", "sound.csv"], "needs the model"),
        (["rows.csv", "sound.csv", "--model", "forest"], "is a family to fit"),
        (["rows.csv", "sond.csv", *files], "Did you mean `sound.csv`"),
    ]:
        refused = cli("verify", *arguments)
        assert (refused.status, message in refused.err) == (2, True)


def test_what_explain_prints_passes_only_if_it_covers_the_rows(cli, files):
    for rows, status in (([], 0), (["--rows", "50-79,3"], 3)):
        printed = cli("explain", "train.csv", "--target", "y", *files, "--csv", *rows)
        Path("own.csv").write_text(printed.out)
        assert cli("verify", "train.csv", "own.csv", *files).status == status
