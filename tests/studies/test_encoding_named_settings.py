"""A model's settings that name classes or columns keep their meaning in the encoding study."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
ONE = {"target": "y", "splits": 1, "particles": 0, "max_rows": 1, "balance": "none", "jobs": 1}


def noise(classes, shares=None):
    """A table whose classes cannot be learnt, so that only a weight decides the prediction."""
    rng = np.random.default_rng(0)
    town, age = rng.choice(list("abcd"), 300), rng.normal(size=300)
    return pd.DataFrame({"town": town, "age": age, "y": rng.choice(classes, 300, p=shares)})


def predicted(table, model, **given):
    result = wc.compare_encodings(table, models=model, encodings="ordinal", **ONE | given)
    return set(result.details("rules")["predicts"]), result


@pytest.mark.parametrize(
    ("classes", "heavy"),
    [([1, 2, 3], 1), ([1, 2, 3], 3), ([-1.0, 1.0], 1.0), (["no", "yes"], "no"), ([0, 1], 0)],
)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_class_weights_go_to_the_classes_that_they_name(classes, heavy, in_pipeline):
    model = LogisticRegression(class_weight={heavy: 1000})
    model = make_pipeline(StandardScaler(), model) if in_pipeline else model
    found, result = predicted(noise(classes), model)
    name = str(heavy).removesuffix(".0")
    assert found == {name}
    assert f"is 1000 for `{name}`" in " ".join(result.notices)


def test_a_weight_finds_its_class_after_another_is_dropped():
    table = noise([0, 1, 2], [0.01, 0.29, 0.7])
    assert predicted(table, "logistic(class_weight={0: 1, 1: 1000, 2: 1})")[0] == {"1"}


def test_a_list_follows_the_sorted_classes_whatever_order_the_table_declares():
    table = noise(["high", "low", "mid"])
    table["y"] = pd.Categorical(table["y"], ["low", "mid", "high"], ordered=True)
    assert predicted(table, GaussianNB(priors=[0.998, 0.001, 0.001]))[0] == {"high"}


def test_keys_that_count_from_0_still_work_and_other_keys_are_refused():
    table = noise(["no", "yes"])
    assert predicted(table, LogisticRegression(class_weight={0: 1, 1: 1000}))[0] == {"yes"}
    with pytest.raises(wc.InputError, match="names `ja`, but the classes of data are no, yes"):
        predicted(table, LogisticRegression(class_weight={"ja": 1000}))
    table["y"] = pd.Categorical(table["y"], ["yes", "no"], ordered=True)
    with pytest.raises(wc.InputError, match="names `0`"):
        predicted(table, LogisticRegression(class_weight={0: 1, 1: 1000}))


@pytest.mark.parametrize(
    ("rare", "common", "positive", "meant"),
    [
        ("fraud", "ok", None, "fraud"),
        ("yes", "no", None, "yes"),
        ("yes", "no", "no", "no"),
        (0, 1, None, "1"),
    ],
)
def test_scale_pos_weight_weights_the_class_that_is_meant(rare, common, positive, meant):
    pytest.importorskip("xgboost")
    model = "xgboost(scale_pos_weight=1000, n_estimators=5, max_depth=1)"
    found, result = predicted(noise([rare, common], [0.3, 0.7]), model, positive=positive)
    assert found == {meant}
    assert f"weights the class `{meant}`" in " ".join(result.notices)


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_catboosts_class_weights_does_not_swap_the_classes(order):
    catboost = pytest.importorskip("catboost")
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    for no, yes in (("no", "yes"), (0, 1)):
        weights = dict([(no, 1), (yes, 1000)][::order])
        model = catboost.CatBoostClassifier(5, class_weights=weights, **quiet)
        assert predicted(noise([no, yes]), model)[0] == {str(yes)}
    swapped = catboost.CatBoostClassifier(5, class_names=[1, 0], **quiet)
    assert "puts its classes out of order" in scores(swapped, "ordinal")["note"].item()


def scores(model, encodings):
    result = wc.compare_encodings(noise(["no", "yes"]), models=model, encodings=encodings, **ONE)
    return result.table.query("metric == 'auc' and encoding != ''").set_index("encoding")


@pytest.mark.filterwarnings("ignore:categorical_feature")
@pytest.mark.parametrize("library", ["sklearn", "catboost", "lightgbm"])
def test_the_encoding_alone_decides_which_columns_are_categories(library):
    module = pytest.importorskip(library)

    def model(towns):
        if library == "sklearn":
            return HistGradientBoostingClassifier(max_iter=5, categorical_features=towns)
        if library == "lightgbm":
            declared = {"categorical_feature": towns} if towns else {}
            return module.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1, **declared)
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        return module.CatBoostClassifier(5, cat_features=towns, **quiet)

    declared, plain = (scores(model(towns), "native,onehot") for towns in (["town"], None))
    assert set(declared["status"]) == {"ok"}
    assert declared["value"].tolist() == plain["value"].tolist()


def test_a_constraint_by_position_is_never_moved_to_another_column():
    pytest.importorskip("xgboost")
    model = "xgboost(monotone_constraints='(0,1)', n_estimators=5)"
    found = scores(model, "native,frequency,onehot")
    assert found["status"].tolist() == ["ok", "ok", "skipped"]
    assert "`monotone_constraints` goes by the positions of columns" in found["note"]["onehot"]


def test_a_constraint_may_be_written_for_the_only_encoding():
    model = HistGradientBoostingClassifier(max_iter=5, monotonic_cst=[0, 0, 0, 0, 1])
    assert scores(model, "onehot")["status"].tolist() == ["ok"]
