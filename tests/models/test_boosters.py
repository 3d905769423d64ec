"""Boosters, and the files that XGBoost, LightGBM and CatBoost write. Their own outputs judge."""

import json
from io import StringIO
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import by_definition
from scipy.special import logit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whycheck as wc
from whycheck import _errors
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.reading.options import ReadOptions
from whycheck.studies.model_loading import load_model
from whycheck.studies.user_files import load_model_and_rows

xgboost, lightgbm, catboost = map(pytest.importorskip, ["xgboost", "lightgbm", "catboost"])
pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice", "ignore:.*UBJSON")

RNG = np.random.default_rng(0)


def categories(levels, **more):
    return pd.Categorical(RNG.choice(levels, 300), levels, **more)


TABLE = pd.DataFrame(
    {
        "floor": RNG.integers(0, 3, 300),
        "ward name": categories(["south", "NA", "east", "north"]),
        "grade": categories([5, 1, 3], ordered=True),
        "age": RNG.normal(size=300).round(1),
        "zip": categories([30, 10, 20]),
    }
)
AMOUNT = 3 * TABLE["ward name"].isin(["NA", "north"]) + TABLE["age"] + TABLE["floor"]
AMOUNT += 2 * (TABLE["zip"] == 10) - 2 * (TABLE["grade"] == 1) + 6
LABELS, THREE = (AMOUNT > 8).astype(int), pd.qcut(AMOUNT, 3, labels=False)
TABLE.loc[::7, "age"] = np.nan
GAPPY = TABLE.copy()
GAPPY.loc[::9, "zip"] = np.nan
NUMBERS = TABLE.apply(lambda each: each.cat.codes if each.dtype == "category" else each)
CATBOOST = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def matrix(frame, labels=None, **more):
    return xgboost.DMatrix(frame, labels, enable_categorical=True, nthread=1, **more)


def xgb(frame=GAPPY, labels=LABELS, objective="binary:logistic", **more):
    return xgboost.train({"objective": objective, "nthread": 1, **more}, matrix(frame, labels), 5)


def lgb(frame=GAPPY, labels=LABELS, objective="binary", categorical="auto", **more):
    settings = {"objective": objective, "verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    data = lightgbm.Dataset(frame, labels, categorical_feature=categorical)
    return lightgbm.train(settings | more, data, 8)


def from_files(model, frame, folder, **options):
    """The last output for each row of a CSV file, and the notices."""
    frame.to_csv(folder / "rows.csv", index=False)
    loaded = load_model_and_rows(
        model, folder / "rows.csv", ReadOptions.of(options), 0, numeric=None
    )
    given = loaded.given
    notices = " ".join([*loaded.notices, *given.notices(given.training)])
    return given.predict(given.training)[0][:, -1], notices


def saved(model, path, **more):
    model.save_model(str(path), **more)
    return path


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_binary_booster_gets_the_shapley_values_of_class_1_by_column_name(library):
    booster = xgb() if library == "xgboost" else lgb()

    def predict(rows):
        return booster.predict(matrix(rows) if library == "xgboost" else rows)

    text = GAPPY.astype({"ward name": str}).iloc[:, ::-1]
    found = wc.explain(booster, text[:1], background=text[5:13])
    expected = by_definition(predict, GAPPY[:1], GAPPY[5:13])
    np.testing.assert_allclose(found.values[GAPPY.columns].iloc[0], expected, atol=1e-6)
    for threshold in (None, 0.3):
        given = ModelAndRows.of(booster, GAPPY, threshold=threshold)
        odds = logit(predict(GAPPY))
        np.testing.assert_allclose(
            given.user.predict(given.training, "logit"), np.c_[-odds, odds], atol=1e-5
        )


def test_only_a_score_that_can_be_a_probability_has_log_odds():
    def unit(model):
        return ModelAndRows.of(model, NUMBERS).user.outputs.unit("logit")

    assert unit(lambda rows: rows["floor"] / 4) == "logit"
    assert unit(lambda rows: rows["floor"] - 1) == "score"
    assert unit(lgb(NUMBERS, objective="regression")) == "score"
    assert unit(xgb(NUMBERS, objective="binary:logitraw")) == "score"


@pytest.mark.parametrize(
    ("objective", "labels", "more"),
    [
        ("multi:softprob", THREE, {"num_class": 3}),
        ("multi:softmax", THREE, {"num_class": 3}),
        ("binary:logitraw", LABELS, {}),
        ("binary:hinge", LABELS, {}),
        ("binary:logistic", LABELS, {"booster": "dart"}),
        ("count:poisson", AMOUNT, {}),
        ("rank:pairwise", THREE, {}),
    ],
)
def test_each_objective_of_xgboost_gives_its_outputs_and_classes(objective, labels, more):
    booster = xgb(GAPPY, labels, objective, **more)
    margins = booster.predict(matrix(GAPPY), output_margin=True)
    given = ModelAndRows.of(booster, GAPPY)
    outputs, classes = given.predict(given.training)
    assert given.user.outputs.has_classes == objective.startswith(("multi", "binary"))
    if objective.startswith("multi"):
        np.testing.assert_allclose(outputs, softmax(margins, axis=1), atol=1e-6)
        np.testing.assert_array_equal(classes, margins.argmax(axis=1))
        return
    expected = margins if objective == "binary:hinge" else booster.predict(matrix(GAPPY))
    np.testing.assert_allclose(outputs[:, 1], expected, atol=1e-6)
    if given.user.outputs.has_classes:
        np.testing.assert_array_equal(classes, margins > 0)


def test_a_booster_of_several_targets_is_refused():
    with pytest.raises(wc.InputError, match="several targets"):
        wc.explain(xgb(GAPPY, np.c_[LABELS, 1 - LABELS]), GAPPY)


def fitted_with_files(name):
    """A model, the frame that it was fitted on, and its last output as a function of a frame."""
    if name.startswith("xgboost"):
        model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
        return model.fit(GAPPY, LABELS), GAPPY, lambda rows: model.predict_proba(rows)[:, 1]
    if name.startswith("lightgbm"):
        # `floor` is categorical with no list of levels, and `grade` has a list but is not.
        model = lgb(GAPPY, THREE, "multiclass", ["floor", "ward name", "zip"], num_class=3)
        return model, GAPPY, lambda rows: model.predict(rows)[:, 2]
    columns = {"cat_features": ["ward name", "grade", "zip"], **CATBOOST}
    if name.startswith("poisson"):
        model = catboost.CatBoostRegressor(5, loss_function="Poisson", **columns)
        return model.fit(TABLE, AMOUNT), TABLE, model.predict
    model = catboost.CatBoostClassifier(5, **columns).fit(TABLE, LABELS)
    return model, TABLE, lambda rows: model.predict_proba(rows)[:, 1]


@pytest.mark.parametrize(
    "name",
    [
        "xgboost.json",
        "xgboost.ubj",
        "xgboost.model",
        "lightgbm.txt",
        "catboost.cbm",
        "catboost.json",
        "poisson.cbm",
    ],
)
def test_a_file_gives_the_models_outputs_on_a_csv_with_only_some_levels(
    name, tmp_path, monkeypatch
):
    model, frame, predict = fitted_with_files(name)
    path = saved(model, tmp_path / name, **({"format": "json"} if name == "catboost.json" else {}))
    path = path.rename(tmp_path / "model.bin")
    monkeypatch.delattr(joblib, "load")
    some = frame[(frame["ward name"] != "south") & (frame["zip"] != 30) & (frame["grade"] != 5)]
    table = some.iloc[:, ::-1].assign(id=range(len(some)), price=AMOUNT)
    np.testing.assert_allclose(from_files(path, table, tmp_path)[0], predict(some), atol=1e-6)
    content = path.read_bytes()
    for length in np.linspace(8, len(content) - 12, 12).astype(int):
        path.write_bytes(content[:length])
        with pytest.raises(wc.InputError, match="Save it again"):
            load_model(path)


@pytest.mark.parametrize("name", ["xgboost.json", "lightgbm.txt"])
def test_an_unseen_level_counts_as_missing_and_is_named(name, tmp_path):
    model, frame, predict = fitted_with_files(name)
    path, is_new = saved(model, tmp_path / name), frame["ward name"] == "east"
    found, notices = from_files(
        path, frame.astype({"ward name": str}).replace("east", "west"), tmp_path
    )
    gaps = frame.assign(**{"ward name": frame["ward name"].mask(is_new)})
    np.testing.assert_allclose(found, predict(gaps), atol=1e-6)
    assert "not fitted on ward name=west" in notices
    with pytest.raises(wc.InputError, match=r"`zip` holds .* but the model was fitted on 30, 10"):
        from_files(path, frame.assign(zip=frame["zip"].cat.codes), tmp_path)


def test_categories_that_a_file_does_not_record_are_asked_for(tmp_path):
    frame = TABLE[["ward name", "age"]]
    booster = xgb(frame)
    content = json.loads(booster.save_raw("json"))
    content["learner"]["gradient_booster"]["model"]["cats"] = {
        "enc": [],
        "feature_segments": [],
        "sorted_idx": [],
    }
    (path := tmp_path / "old.json").write_text(json.dumps(content, indent=1))
    some = frame[frame["ward name"] != "south"]
    with pytest.raises(wc.InputError, match="--ordered ward name="):
        from_files(path, some, tmp_path)
    found, _ = from_files(path, some, tmp_path, ordered={"ward name": "south,NA,east,north"})
    np.testing.assert_allclose(found, booster.predict(matrix(some)), atol=1e-6)
    # Neither the levels that some rows happen to hold, nor numbers in a file, tell the codes.
    old = load_model(path)
    with pytest.raises(wc.InputError, match="ordered `category`"):
        wc.explain(old, some, background=some.astype({"ward name": str}).astype("category"))
    codes = some.assign(**{"ward name": some["ward name"].cat.codes})
    with pytest.raises(wc.InputError, match="--ordered ward name="):
        from_files(path, codes, tmp_path)
    found, _ = from_files(path, codes, tmp_path, ordered={"ward name": "0,1,2,3"})
    np.testing.assert_allclose(found, booster.predict(matrix(some)), atol=1e-6)


def test_categories_that_xgboost_garbles_are_recovered_or_refused(tmp_path):
    towns = TABLE["ward name"].astype(str).replace({"NA": "Köln", "east": "Århus"})
    frame = pd.DataFrame({"town": towns.astype("category"), "age": TABLE["age"]})
    path = saved(booster := xgb(frame), tmp_path / "model.json")
    np.testing.assert_allclose(
        from_files(path, frame, tmp_path)[0], booster.predict(matrix(frame)), atol=1e-6
    )
    some = frame[towns != "north"]
    if tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4):
        found, _ = from_files(path, some, tmp_path)
        np.testing.assert_allclose(found, booster.predict(matrix(some)), atol=1e-6)
    else:
        with pytest.raises(wc.InputError, match="garbled the categories of `town`"):
            from_files(path, some, tmp_path)


@pytest.mark.parametrize("name", ["xgboost", "gblinear", "lightgbm", "catboost"])
def test_a_model_fitted_on_an_array_takes_columns_by_position(name, tmp_path):
    array = NUMBERS.to_numpy()
    if name == "catboost":
        model = catboost.CatBoostRanker(5, **CATBOOST).fit(
            array, THREE, group_id=np.arange(300) // 10
        )
    elif name == "lightgbm":
        model = lgb(array, AMOUNT, "regression")
    else:
        model = xgb(array, booster="gbtree" if name == "xgboost" else name)
    expected = model.predict(matrix(array) if name in ("xgboost", "gblinear") else array)
    path = saved(model, tmp_path / "model.bin")
    np.testing.assert_allclose(from_files(path, NUMBERS, tmp_path)[0], expected, atol=1e-6)
    np.testing.assert_allclose(
        wc.explain(model, array[:2], background=array[:9]).output, expected[:2], atol=1e-6
    )
    with pytest.raises(wc.InputError, match="takes 5 columns by position"):
        from_files(path, NUMBERS.assign(price=AMOUNT), tmp_path)


def test_after_early_stopping_a_model_predicts_as_the_object_that_was_saved(tmp_path):
    noise = RNG.permutation(LABELS)
    wrapper = xgboost.XGBClassifier(early_stopping_rounds=3, enable_categorical=True, n_jobs=1)
    wrapper.fit(GAPPY, LABELS, eval_set=[(GAPPY, noise)], verbose=False)
    best, whole = wrapper.predict_proba(GAPPY)[:, 1], wrapper.get_booster().predict(matrix(GAPPY))
    assert abs(best - whole).max() > 0.1
    found, notices = from_files(saved(wrapper, tmp_path / "a.json"), GAPPY, tmp_path)
    np.testing.assert_allclose(found, best, atol=1e-6)
    assert "Early stopping" not in notices
    found, notices = from_files(saved(wrapper.get_booster(), tmp_path / "b.json"), GAPPY, tmp_path)
    np.testing.assert_allclose(found, whole, atol=1e-6)
    assert "`booster[:1]`" in notices


def test_a_lightgbm_file_survives_windows_line_ends(tmp_path):
    path = saved(booster := lgb(), tmp_path / "model.txt")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_allclose(from_files(path, GAPPY, tmp_path)[0], booster.predict(GAPPY))


def test_a_foreign_file_or_a_missing_library_is_named(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    joblib.dump(lgb(), path)
    with pytest.raises(wc.InputError, match="rename it"):
        load_model(path)
    for content in (json.dumps(lgb().dump_model()), xgb().save_config()):
        path.write_text(content)
        with pytest.raises(wc.InputError, match="no model that can be loaded"):
            load_model(path)
    monkeypatch.setattr(_errors, "find_spec", lambda name: None)
    with pytest.raises(wc.InputError, match="pip install xgboost"):
        load_model(saved(xgb(), path))


def test_a_file_is_explained_on_the_command_line_and_audited(cli):
    booster = xgb(labels=AMOUNT, objective="reg:squarederror")
    GAPPY.assign(price=AMOUNT).to_csv("rows.csv", index=False)
    outcome = cli(
        "explain", "rows.csv", "--model", saved(booster, Path("m.ubj")), "--csv", "--rows=0-1"
    )
    assert outcome.status == 0, outcome.err
    table = pd.read_csv(StringIO(outcome.out))
    expected = booster.predict(matrix(GAPPY))
    np.testing.assert_allclose(
        table[GAPPY.columns].sum(axis=1), expected[:2] - expected.mean(), atol=1e-4
    )
    path = saved(lgb(), Path("m.txt"))
    result = wc.audit(
        path, GAPPY.astype({"ward name": str}), explainers="occlusion", max_rows=25, jobs=1
    )
    assert result.details("verdicts")["recommended"][0] == "occlusion"


OWNERS = pd.DataFrame(
    {
        "income": np.random.default_rng(5).normal(size=200).round(2),
        "own": np.random.default_rng(6).random(200) < 0.5,
        "region": pd.Categorical(np.random.default_rng(7).choice(["None", "EU", "NA"], 200)),
    }
)
ON_OWNERS = {
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
    "catboost": lambda: catboost.CatBoostClassifier(
        5, cat_features=["region"], verbose=0, thread_count=1, allow_writing_files=False
    ),
    "pipeline": lambda: make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["region"]), remainder=StandardScaler()
        ),
        LogisticRegression(),
    ),
}
SAVED = {
    "rows.csv": lambda path: OWNERS.to_csv(path, index=False),
    "rows.xlsx": lambda path: OWNERS.to_excel(path, index=False),
    "german.csv": lambda path: OWNERS.to_csv(path, sep=";", decimal=",", index=False),
    "capitals.txt": lambda path: OWNERS.replace({"own": {True: "TRUE", False: "FALSE"}}).to_csv(
        path, sep="\t", encoding="utf-16", index=False
    ),
}


@pytest.mark.parametrize("library", ON_OWNERS)
@pytest.mark.parametrize("name", SAVED)
def test_true_and_false_reach_the_model_as_in_training_and_cost_no_level(library, name, tmp_path):
    labels = (OWNERS["region"] == "None") | (OWNERS["own"] & (OWNERS["income"] > 0))
    model = ON_OWNERS[library]().fit(OWNERS, labels)
    expected = model.predict_proba(OWNERS)[:, 1]
    if library in ("xgboost", "lightgbm"):
        model = model.get_booster() if library == "xgboost" else model.booster_
    SAVED[name](tmp_path / name)
    given = load_model_and_rows(
        model, tmp_path / name, ReadOptions(), 0, groups={}, numeric=None, threshold=None
    ).given
    assert given.predict(given.training)[0][:, 1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("level", ["None", "NA"])
def test_a_level_that_the_model_takes_only_as_a_gap_is_given_as_one(level, tmp_path):
    def needs_gaps(rows):
        return rows["region"].replace("EU", "1").astype(float).fillna(0).to_numpy()

    OWNERS.assign(region=["EU", level] * 100).to_csv(tmp_path / "rows.csv", index=False)
    loaded = load_model_and_rows(
        needs_gaps, tmp_path / "rows.csv", ReadOptions(), 0, groups={}, numeric=None, threshold=None
    )
    assert loaded.given.predict(loaded.given.training)[0][:, 1].tolist() == [1, 0] * 100


def test_a_model_of_one_hot_columns_says_that_it_wants_them():
    model = ON_OWNERS["xgboost"]().fit(pd.get_dummies(OWNERS), OWNERS["own"])
    with pytest.raises(wc.InputError, match="one-hot columns in place of `region`"):
        wc.explain(model.get_booster(), OWNERS[:1], background=OWNERS)
