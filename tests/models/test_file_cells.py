"""A saved model gets a file's cells as it was fitted on them, or whycheck asks."""

import joblib
import numpy as np
import pandas as pd
import pytest
from families import cat, lgbm, xgb
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc
from whycheck.models.user.loading import load_model
from whycheck.reading.options import ReadOptions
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


MODELS = {
    "catboost": lambda: cat("Regressor", cat_features=COLUMNS, one_hot_max_size=1),
    "catboost, one-hot": lambda: cat("Regressor", cat_features=COLUMNS, one_hot_max_size=9),
    "lightgbm": lambda: lgbm("Regressor"),
    "xgboost": lambda: xgb("Regressor"),
    "histograms": lambda: HistGradientBoostingRegressor(max_iter=5),
    "pipeline": lambda: one_hot(Ridge()),
    "opaque": lambda: VotingRegressor([("only", one_hot(Ridge()))]),
}


def table_of(levels):
    """`floor` holds whole numbers, so no one reading of the whole file need be right."""
    table = pd.DataFrame({"grade": np.take(levels, CODES), "floor": OTHERS, "amount": AMOUNTS})
    return table.astype(dict.fromkeys(COLUMNS, "category"))


def outputs_from(model, path, **options):
    given = load_model_and_rows(model, path, ReadOptions.of(options), 0, numeric=None).given
    return given.predict(given.training)[0][:, -1]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", MODELS)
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


@pytest.mark.parametrize("name", ["catboost", "pipeline", "histograms"])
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
