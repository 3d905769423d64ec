"""A saved model gets a file's cells as it was fitted on them, or whycheck asks."""

from io import StringIO

import joblib
import numpy as np
import pandas as pd
import pytest
from families import cat, lgbm, xgb
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import whycheck as wc
from whycheck.reading.options import ReadOptions
from whycheck.studies.model_loading import load_model
from whycheck.studies.user_files import load_model_and_rows

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
CODES, OTHERS, AMOUNTS = RNG.integers(4, size=200), RNG.integers(3, size=200), RNG.random(200)
TARGET = CODES + OTHERS / 2 + AMOUNTS
SPELLINGS = {
    "floats": ["0.0", "1.0", "2.0", "3.0"],
    "zeros": ["001", "010", "100", "011"],
    "truths": ["True", "False", "True", "False"],
    "capitals": ["TRUE", "FALSE", "FALSE", "FALSE"],
    "digits": ["1", "2", "3", "4"],
    "whole numbers": [1, 2, 3, 4],
    "gaps to pandas": ["None", "NA", "x", "y"],
}
COLUMNS = ["grade", "floor"]


def one_hot(last):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((encoder, COLUMNS), remainder="passthrough"), last)


def behind_a_scaler(last):
    steps = make_column_transformer((StandardScaler(), ["amount"]), remainder="passthrough")
    steps.set_params(verbose_feature_names_out=False).set_output(transform="pandas")
    return make_pipeline(steps, last)


def target_encoded():
    encoder = pytest.importorskip("category_encoders").TargetEncoder(cols=COLUMNS)
    return make_pipeline(encoder, Ridge())


class Opaque(RegressorMixin, BaseEstimator):
    """A wrapper that does not show what the model inside it records."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, rows, target):
        self.feature_names_in_ = np.array(rows.columns)
        self.inner.fit(rows, target)
        return self

    def predict(self, rows):
        return self.inner.predict(rows)


def by_position(last):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((encoder, [0, 1]), remainder="passthrough"), last)


def boosters():
    histograms = HistGradientBoostingRegressor(max_iter=5)
    members = [cat("Regressor", cat_features=tuple(COLUMNS)), histograms, lgbm("Regressor")]
    return [(str(n), member) for n, member in enumerate([*members, xgb("Regressor")])]


MODELS = {
    "lightgbm in a Pipeline": lambda: behind_a_scaler(lgbm("Regressor")),
    "catboost in a Pipeline": lambda: behind_a_scaler(cat("Regressor", cat_features=COLUMNS)),
    "xgboost in a wrapper": lambda: TransformedTargetRegressor(xgb("Regressor")),
    "category_encoders": target_encoded,
    "catboost": lambda: cat("Regressor", cat_features=COLUMNS, one_hot_max_size=1),
    "catboost, one-hot": lambda: cat("Regressor", cat_features=COLUMNS, one_hot_max_size=9),
    "lightgbm": lambda: lgbm("Regressor"),
    "xgboost": lambda: xgb("Regressor"),
    "histograms": lambda: HistGradientBoostingRegressor(max_iter=5),
    "pipeline": lambda: one_hot(Ridge()),
    "vote": lambda: VotingRegressor(boosters()),
    "stack": lambda: behind_a_scaler(StackingRegressor(boosters()[2:], cv=2)),
    "bagging": lambda: BaggingRegressor(by_position(Ridge()), 2, random_state=0),
    "ebm": lambda: pytest.importorskip("interpret.glassbox").ExplainableBoostingRegressor(
        outer_bags=1, max_rounds=9, interactions=0, n_jobs=1
    ),
    "opaque": lambda: Opaque(one_hot(Ridge())),
}


def table_of(levels):
    """`floor` holds whole numbers, so no one reading of the whole file need be right."""
    table = pd.DataFrame({"grade": np.take(levels, CODES), "floor": OTHERS, "amount": AMOUNTS})
    return table.astype(dict.fromkeys(COLUMNS, "category"))


def outputs_from(model, path, **options):
    given = load_model_and_rows(model, path, ReadOptions.of(options), 0, numeric=None).given
    return given.predict(given.training)[0][:, -1]


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        (name, spelling)
        for name in MODELS
        for spelling in (["zeros", "whole numbers"] if name in ("vote", "stack") else SPELLINGS)
    ],
)
def test_a_model_gets_its_own_predictions_from_the_file_of_its_rows(name, spelling, tmp_path):
    table = table_of(SPELLINGS[spelling])
    model = MODELS[name]().fit(table, TARGET)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    # Nothing tells whether an opaque model knows pandas' gaps, or the texts.
    options = {"cells": "inspect"} if (name, spelling) == ("opaque", "gaps to pandas") else {}
    np.testing.assert_allclose(outputs_from(model, path, **options), model.predict(table), 1e-6)


def test_catboost_takes_floats_for_whole_numbers_but_not_for_texts():
    whole, texts = table_of([0, 1, 2, 3]), table_of(SPELLINGS["floats"])
    model, floats = MODELS["catboost"]().fit(whole, TARGET), whole.astype({"grade": float})
    output = wc.explain(model, floats[:9], background=floats).output
    np.testing.assert_allclose(output, model.predict(whole[:9]))
    with pytest.raises(wc.InputError, match="`grade`"):
        wc.explain(MODELS["catboost"]().fit(texts, TARGET), floats[:9], background=floats)


@pytest.mark.parametrize("name", ["catboost", "pipeline", "histograms", "bagging", "ebm"])
def test_a_column_of_nothing_but_unseen_levels_is_refused_by_name(name, tmp_path):
    model, others = MODELS[name]().fit(table_of(list("abcd")), TARGET), table_of(list("wxyz"))
    others.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(wc.InputError, match=r"`grade`.*--cells inspect"):
        outputs_from(model, path)
    np.testing.assert_allclose(outputs_from(model, path, cells="inspect"), model.predict(others))


def test_a_calibrated_pipeline_shows_that_it_knows_levels_with_their_spaces(tmp_path):
    table = table_of([" a", " b", " c", " ?"])
    model = CalibratedClassifierCV(one_hot(LogisticRegression()), cv=2).fit(table, TARGET > 2.5)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(outputs_from(model, path), model.predict_proba(table)[:, 1])


@pytest.mark.parametrize("level", ["None", "NA", " x"])
def test_two_readings_that_predict_differently_are_refused_until_one_is_chosen(level, tmp_path):
    table_of([level, "long", "y", "zz"]).to_csv(path := tmp_path / "rows.csv", index=False)

    def length(rows):
        return rows["grade"].astype(object).str.len().fillna(0).to_numpy(float)

    with pytest.raises(wc.InputError, match=r"`grade`.*--cells pandas or --cells inspect"):
        outputs_from(length, path)
    for cells, first in (("pandas", 2 * (level == " x")), ("inspect", len(level.strip()))):
        assert outputs_from(length, path, cells=cells).tolist() == [
            [first, 4, 1, 2][code] for code in CODES
        ]


STORES = pd.DataFrame({"store": RNG.integers(101, 121, 200), "kids": OTHERS, "amount": AMOUNTS})
SALES = np.sin(STORES["store"]) + OTHERS + AMOUNTS


def in_a_vote(last):
    return VotingRegressor([("first", Ridge()), ("second", last)])


@pytest.mark.parametrize("wrap", [behind_a_scaler, TransformedTargetRegressor, in_a_vote])
@pytest.mark.parametrize("make", [lgbm, xgb])
def test_a_wrapped_booster_gets_the_right_whole_numbers_as_its_category(make, wrap, tmp_path):
    table = STORES.astype({"store": "category"})
    model = wrap(make("Regressor")).fit(table, SALES)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(outputs_from(model, path), model.predict(table), 1e-6)


def test_an_opaque_model_is_not_given_a_guess_at_its_categories(tmp_path):
    table = STORES.astype({"store": "category"})
    model = Opaque(lgbm("Regressor")).fit(table, SALES)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(wc.InputError, match="--nominal"):
        outputs_from(model, path)
    outputs = outputs_from(model, path, nominal="store", numeric="kids")
    np.testing.assert_allclose(outputs, model.predict(table))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["category_encoders", "pipeline", "opaque"])
def test_many_codes_that_were_text_stay_text(name, suffix, tmp_path):
    table = STORES.astype({"store": str}).set_axis([*COLUMNS, "amount"], axis=1)
    model = MODELS[name]().fit(table, SALES)
    getattr(table, f"to_{suffix}")(path := tmp_path / f"rows.{suffix}", index=False)
    loaded = load_model_and_rows(model, path, ReadOptions(), 0, numeric=None)
    pd.testing.assert_frame_equal(loaded.given.user.frame(loaded.given.training), table, rtol=1e-12)


def test_single_precision_is_kept_from_parquet_and_asked_about_for_text(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.random((601, 2), dtype=np.float32), columns=["amount", "rate"])
    model = HistGradientBoostingRegressor(max_iter=20).fit(table, rng.random(601))
    table.to_parquet(path := tmp_path / "rows.parquet")
    np.testing.assert_allclose(outputs_from(model, path), model.predict(table))
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(wc.InputError, match="--cells pandas or --cells float32"):
        outputs_from(model, path)
    np.testing.assert_allclose(outputs_from(model, path, cells="float32"), model.predict(table))
    linear = Ridge().fit(table, table["amount"] - 0.5)
    np.testing.assert_allclose(outputs_from(linear, path), linear.predict(table), atol=1e-6)


@pytest.mark.parametrize("level", ["", "?"])
@pytest.mark.parametrize("name", ["pipeline", "category_encoders"])
def test_a_level_that_reads_as_a_gap_stays_a_level_if_the_model_records_it(name, level, tmp_path):
    table = table_of([level, "a", "b", "c"])
    model = MODELS[name]().fit(table, TARGET)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(outputs_from(model, path), model.predict(table))


def test_a_flag_about_one_column_changes_no_other(tmp_path):
    table_of(["None", "a", "b", "c"]).to_csv(path := tmp_path / "rows.csv", index=False)
    table = pd.read_csv(path)
    model = MODELS["opaque"]().fit(table, TARGET)
    with pytest.raises(wc.InputError, match="--cells"):
        outputs_from(model, path, numeric="floor")
    outputs = outputs_from(model, path, numeric="floor", cells="pandas")
    np.testing.assert_allclose(outputs, model.predict(table))


def test_a_model_that_goes_by_codes_is_not_given_a_guess_at_their_order(tmp_path):
    order = ["low", "mid", "high", "top"]
    table = pd.DataFrame({"grade": pd.Categorical.from_codes(CODES, order), "amount": AMOUNTS})
    coding = FunctionTransformer(lambda rows: rows.assign(grade=rows["grade"].cat.codes))
    model = make_pipeline(coding, Ridge()).fit(table, TARGET)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(wc.InputError, match="--ordered grade="):
        outputs_from(model, path)
    outputs = outputs_from(model, path, ordered={"grade": order})
    np.testing.assert_allclose(outputs, model.predict(table))


@pytest.mark.parametrize("levels", [["250", "401", "251", "V10"], ["250.1", "250.10", "3", "4"]])
def test_the_model_settles_a_column_that_is_ambiguous_by_itself(levels, tmp_path):
    table = table_of(levels)
    table = pd.concat([table[CODES < 3], table[CODES == 3][:1]], ignore_index=True)
    model = MODELS["catboost"]().fit(table, table["grade"].cat.codes + table["amount"])
    table.assign(unused=table["grade"]).to_csv(path := tmp_path / "rows.csv", index=False)
    np.testing.assert_allclose(outputs_from(model, path), model.predict(table))


@pytest.mark.parametrize("name", ["pipeline", "category_encoders", "lightgbm", "opaque"])
def test_a_few_rows_are_spelt_as_their_background_is(name, cli):
    table = table_of(["1", "2", "3", "3+"])
    model, rows = MODELS[name]().fit(table, TARGET), table[CODES == 0][:8]
    joblib.dump(model, "model.joblib")
    table.to_csv("train.csv", index=False)
    rows.to_csv("rows.csv", index=False)
    outcome = cli("explain", "rows.csv", "--model=model.joblib", "--background=train.csv", "--csv")
    assert outcome.status == 0, outcome.err
    np.testing.assert_allclose(pd.read_csv(StringIO(outcome.out))["output"], model.predict(rows))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["model.onnx", "model.pmml", "model", "model.pkl.bak", "a.json"])
def test_only_a_file_named_as_a_pickle_is_unpickled(name, tmp_path):
    joblib.dump(Trap(mark := tmp_path / "ran"), path := tmp_path / name)
    with pytest.raises(wc.InputError, match=name):
        load_model(path)
    assert not mark.exists()
    for suffix in (".joblib", ".PKL", ".pickle"):
        load_model(path := path.rename(tmp_path / f"trusted{suffix}"))
        mark.unlink()


@pytest.mark.parametrize("name", ["folds", "skrub", "ebm"])
def test_only_a_level_that_no_member_knows_is_called_unseen(name):
    table = table_of(["a", "b", "c", "N/A"]).astype({"grade": object})
    table.loc[0, "grade"] = "rare"
    model = {
        "folds": lambda: CalibratedClassifierCV(one_hot(LogisticRegression()), cv=2),
        "skrub": lambda: pytest.importorskip("skrub").tabular_pipeline("regressor"),
        "ebm": MODELS["ebm"],
    }[name]().fit(table, 1 * (TARGET > 2.5))
    rows = table[:3].assign(grade=["rare", "N/A", "new"])
    [notice] = [n for n in wc.explain(model, rows, background=table).notices if "fitted" in n]
    assert "fitted on grade=new." in notice
