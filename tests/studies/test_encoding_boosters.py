"""The encoding study under boosted trees and their own categories."""

import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from test_encoding_study import QUICK, zigzag

import whycheck as wc
from whycheck.fitting.balancing import training_set
from whycheck.fitting.families import resolve_families
from whycheck.fitting.tuning import SPACES
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.plugins import specs
from whycheck.studies.encodings.surrogate import imitate
from whycheck.tables.encoders import Encoder, resolve_encoders
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
BOOSTERS = ["lightgbm", "xgboost", "catboost"]
ONE = QUICK | {"splits": 1, "encodings": "native"}
FEW_TREES = {
    "lightgbm": "lightgbm(n_estimators=5, min_data_per_group=5)",
    "xgboost": "xgboost(n_estimators=5)",
    "catboost": "catboost(n_estimators=5)",
    "boosting": "boosting(max_iter=5)",
    "forest": "forest(n_estimators=5)",
}


def require(name):
    return pytest.importorskip(name) if name in BOOSTERS else None


def by_hand(name):
    """The same model as in `FEW_TREES`, as its library's user would make it."""
    library = require(name)
    if name == "lightgbm":
        return library.LGBMClassifier(n_estimators=5, min_data_per_group=5, verbose=-1, n_jobs=1)
    if name == "xgboost":
        return library.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
    if name == "catboost":
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        return library.CatBoostClassifier(5, cat_features=[0, 1], random_seed=0, **quiet)
    return HistGradientBoostingClassifier(max_iter=5)


def native_model(spec, frame, labels, rows):
    table = Table.from_frame(frame)
    training = training_set(table, table.codes[:rows], labels[:rows], Encoder("native"), "none", 0)
    return table, resolve_families([spec])[0].fit(training, 0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", [*BOOSTERS, "boosting"])
def test_native_is_the_library_fitted_on_pandas_categories(name, classes):
    rng = np.random.default_rng(0)
    town, age = rng.integers(12, size=400), rng.integers(9, size=400)
    labels = (town + (age > 5)) % classes
    town[-5:] = 12  # Unseen in training.
    frame = pd.DataFrame({"town": town, "ward": rng.integers(3, size=400)}).astype("category")
    frame["age"] = age
    theirs = by_hand(name).fit(frame[:350], labels[:350])
    table, model = native_model(FEW_TREES[name], frame, labels, 350)
    assert model.predict(table.codes) == pytest.approx(theirs.predict_proba(frame), abs=1e-5)
    assert not model.unread


def test_the_surrogate_splits_native_categories_into_sets():
    frame = pd.DataFrame({"town": pd.Categorical(np.arange(400) % 10)})
    labels = np.arange(400) % 2
    table, model = native_model("boosting(max_iter=5)", frame, labels, 400)
    scores, _ = imitate(Case(Queries(model), table.attributes, table.codes, labels, table.codes, 0))
    assert (scores["surrogate_fidelity"], scores["surrogate_leaves"]) == (1, 2)


@pytest.mark.filterwarnings("error:X does not have valid feature names")
@pytest.mark.parametrize("name", FEW_TREES)
def test_the_swarm_tunes_trees(name):
    require(name)
    given = {"models": FEW_TREES[name], "encodings": "frequency", "particles": 2, "steps": 0}
    result = wc.compare_encodings(zigzag(), **ONE | given, accuracy_metric="auc", tuning_folds=2)
    assert set(result.table["status"]) == {"ok"}
    assert result.details("tuning")["setting"].tolist() == list(SPACES[name])


def test_native_is_skipped_for_other_models_and_still_ranked_for_trees():
    given = {"models": "boosting(max_iter=5),logistic", "encodings": "native,ordinal,onehot"}
    result = wc.compare_encodings(zigzag(), **ONE | given | {"splits": 2})
    cells = result.table.query("metric == 'auc' and encoding == 'native'")
    assert cells.groupby("model")["status"].agg(set).tolist() == [{"ok"}, {"skipped"}]
    assert "Skipping native for logistic: `native` needs a model with" in result.notices[0]
    assert "native 0." in result.verdict.splitlines()[0].partition("For boosting")[2]
    assert "That mean leaves out native" in result.verdict
    assert result.verdict.count("native for logistic") == 1


def test_models_that_share_one_encoding_are_each_ranked_alone():
    given = {"models": "boosting(max_iter=5),logistic", "encodings": "native,onehot", "splits": 2}
    accuracy = wc.compare_encodings(zigzag(), **ONE | given).verdict.splitlines()[0]
    assert "there is no overall ranking. For boosting(max_iter=5), " in accuracy


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"models": "boosting", "balance": "smote"}, "codes between two categories"),
        ({"models": "xgboost(booster=gblinear)"}, "no categories with booster=gblinear"),
        ({"models": "boosting(max_bins=5)"}, "at most 5 categories in a column, and one has 6"),
    ],
)
def test_native_says_why_it_does_not_apply(given, reason):
    require(specs.name_of(given["models"]))
    with pytest.raises(wc.InputError, match=reason):
        wc.compare_encodings(zigzag(), **ONE | given)


def test_a_users_own_booster_gets_native_categories_and_column_players():
    result = wc.compare_encodings(
        zigzag(), **ONE | {"models": by_hand("xgboost")}, players="column"
    )
    assert set(result.table["status"]) == {"ok"}


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_missing_library_names_its_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(wc.InputError, match=f"extra `{name}`"):
        wc.compare_encodings(zigzag(), **ONE | {"models": name})


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_misspelt_setting_of_a_library_is_refused(name):
    require(name)
    with pytest.raises(wc.InputError, match="Did you mean `learning_rate`"):
        resolve_families([f"{name}(lerning_rate=1)"])


def test_other_commands_refuse_what_they_cannot_fit():
    with pytest.raises(wc.InputError, match="only in `whycheck encodings`"):
        wc.bench("and", encodings="native")
    with pytest.raises(wc.InputError, match="only in `encodings` and `bench`"):
        wc.audit("lightgbm", zigzag(), jobs=1)


def test_a_built_in_name_goes_before_a_plug_in_of_that_name(monkeypatch):
    pytest.importorskip("xgboost")
    offered = {
        "models": {"xgboost": "sklearn.linear_model:LogisticRegression"},
        "encodings": {"frequency": "sklearn.preprocessing:OrdinalEncoder"},
    }
    monkeypatch.setattr(specs, "entry_points_of", offered.get)
    [family], [encoder] = resolve_families(["xgboost"]), resolve_encoders(["frequency"])
    assert type(family.prototype).__name__ == "XGBClassifier"
    assert (encoder.label, encoder.transformer) == ("frequency", None)
