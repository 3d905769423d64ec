"""What `explain` and `reasons` do when no background or target is named."""

from io import StringIO

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "z"])
LABELS = np.where(TABLE["x"] + TABLE["z"] / 2 > 0, "yes", "no")
MODEL = LogisticRegression().fit(TABLE, LABELS)
THREE = LogisticRegression().fit(TABLE, pd.qcut(TABLE["x"], 3, ["ant", "bee", "cat"]))
DECLINED = TABLE[MODEL.predict(TABLE) == "no"]
TERMS = (TABLE - TABLE.mean()) * MODEL.coef_[0]


@pytest.mark.parametrize("call", [wc.explain, wc.reasons])
@pytest.mark.parametrize("rows", [TABLE[:1], TABLE[:3], TABLE[:99], DECLINED], ids=len)
def test_few_rows_or_one_class_are_a_background_only_by_choice(call, rows):
    with pytest.raises(wc.InputError, match="training rows as `background`"):
        call(MODEL, rows)
    assert call(MODEL, rows[:1], background=rows).predicted.tolist() == [MODEL.predict(rows)[0]]


def test_a_hundred_rows_are_their_own_background_however_late_the_other_class_comes():
    rows = pd.concat([DECLINED, TABLE[LABELS == "yes"][:1]])
    for some in (TABLE[:100], rows):
        found = wc.explain(MODEL, some, output="logit")
        np.testing.assert_allclose(found.values, (some - some.mean()) * MODEL.coef_[0], atol=1e-6)


def test_a_regressor_needs_as_many_rows_and_those_without_weight_do_not_count():
    model = LinearRegression().fit(TABLE, TABLE["x"])
    assert wc.explain(model, DECLINED).exact
    for rows, weights in ((TABLE[:99], None), (TABLE, TABLE.index < 3)):
        with pytest.raises(wc.InputError, match="training rows"):
            wc.explain(model, rows, weights=weights)


@pytest.mark.parametrize("towns", [["Ayr", "Bath", "Cork"], ["north", "007", "12"], [1, 2, np.nan]])
def test_the_commands_ask_for_the_training_rows_and_take_them_from_a_second_file(cli, towns):
    table = TABLE.assign(town=np.resize(towns, 300))
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(table, LABELS)
    joblib.dump(model, "model.joblib")
    table.assign(label=LABELS).to_csv("train.csv", index=False)
    for rows in (table[7:8], table[:3], table[model.predict(table) == "no"]):
        rows.to_csv("rows.csv", index=False)
        given = ["rows.csv", "--model", "model.joblib", "--csv", "--rows", 0]
        for command in ("explain", "reasons"):
            refused = cli(command, *given)
            assert (refused.status, "--background" in refused.err) == (2, True)
        given += ["--background", "train.csv", "--target", "label"]
        values = pd.read_csv(StringIO(cli("explain", *given, "--output", "logit").out))
        expected = wc.explain(model, rows[:1], background=table, output="logit").values
        np.testing.assert_allclose(values[list(table)], expected, atol=1e-9)
        assert pd.read_csv(StringIO(cli("reasons", *given).out))["can_change"].all()


def test_two_classes_are_explained_toward_the_second_unless_each_rows_own_is_asked_for():
    found = wc.explain(MODEL, TABLE, output="logit")
    assert set(found.target) == {"yes"}
    np.testing.assert_allclose(found.values, TERMS, atol=1e-6)
    own = wc.explain(MODEL, TABLE, output="logit", target="predicted")
    assert own.target.tolist() == MODEL.predict(TABLE).tolist()
    signs = np.where(own.target == "yes", 1, -1)[:, None]
    np.testing.assert_allclose(own.values, signs * TERMS, atol=1e-6)


def test_the_difference_of_two_models_values_is_that_of_their_outputs():
    other = LogisticRegression(class_weight={"yes": 3}).fit(TABLE, LABELS)
    first, second = (wc.explain(model, TABLE, output="logit") for model in (MODEL, other))
    assert (first.predicted != second.predicted).any()
    gaps = MODEL.decision_function(TABLE) - other.decision_function(TABLE)
    differences = (first.values - second.values).sum(axis=1)
    np.testing.assert_allclose(differences, gaps - gaps.mean(), atol=1e-6)


def test_a_class_that_is_named_predicted_is_that_class():
    model = LogisticRegression().fit(TABLE, np.where(LABELS == "yes", "true", "predicted"))
    found = wc.explain(model, TABLE, output="logit", target="predicted")
    np.testing.assert_allclose(found.values, -TERMS, atol=1e-6)


def test_the_command_takes_the_same_targets(cli):
    TABLE.to_csv("rows.csv", index=False)
    joblib.dump(MODEL, "model.joblib")
    for flags, expected in (([], "yes"), (["--toward", "predicted"], MODEL.predict(TABLE))):
        printed = cli("explain", "rows.csv", "--model", "model.joblib", "--csv", *flags).out
        assert (pd.read_csv(StringIO(printed))["target"] == expected).all()


def test_shap_gets_values_toward_different_classes_only_on_request():
    pytest.importorskip("shap")
    exported = wc.explain(MODEL, TABLE, output="logit").to_shap()
    np.testing.assert_allclose(exported.values, TERMS, atol=1e-6)
    with pytest.raises(wc.InputError, match="`target`"):
        wc.explain(THREE, TABLE).to_shap()
    for target in ("bee", "predicted"):
        found = wc.explain(THREE, TABLE, target=target)
        np.testing.assert_array_equal(found.to_shap().values, found.values)


def test_an_estimated_or_undecided_result_says_once_why_the_model_is_a_black_box():
    class Own(LogisticRegression):
        def predict_proba(self, rows):
            return super().predict_proba(rows)

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 12))).add_prefix("c")
    model = Own().fit(table, table["c0"] > 0)
    given = {"background": table, "budget": 1}
    for result in (
        wc.explain(model, table[:1], background=table),
        wc.reasons(model, table[:1], **given),
        wc.depends(model, table[:50], on="c1", **given),
    ):
        assert result.unread
        assert result.notices == ()
        assert " ".join(repr(result).split()).count(result.unread) == 1
    assert wc.reasons(MODEL, TABLE[:1], background=TABLE).unread == ""


def test_values_are_refused_if_large_calls_get_other_outputs_than_the_checks_did():
    with pytest.raises(wc.InputError, match="do not add up"):
        wc.explain(lambda rows: rows["x"] * (1 + (len(rows) > 5_000)), TABLE)


def test_a_change_from_an_incomplete_search_is_not_called_a_smallest():
    table = pd.DataFrame({"a": range(101), "b": range(101), "c": range(101)})

    def model(rows):
        return (rows["a"] == 37) | ((rows["b"] > 90) & (rows["c"] > 90))

    given = {"background": table, "method": "minimal_flips(max_states=1)"}
    with pytest.warns(wc.Notice):
        found = wc.explain(model, table[:1], **given)
    assert found.changes["attribute"].tolist() == ["b", "c"]
    assert "perhaps not a smallest" in repr(found)
