"""A prepared `Explainer` has a booster confirm its changes on an array, as it would on a frame."""

import numpy as np
import pytest
from families import labels_of, lgbm, onehot, tables, xgb
from proof_helpers import misread_the_boundary
from sklearn.model_selection import FixedThresholdClassifier

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
TRAIN, SCORE, OTHERS = tables(4)
BOOSTERS = {
    "lightgbm": (lgbm, 2),
    "zeros are missing": (lambda: lgbm(zero_as_missing=True), 2),
    "four classes": (lgbm, 4),
    "threshold": (lambda: FixedThresholdClassifier(lgbm(), threshold=0.3), 2),
    "xgboost": (xgb, 3),
}


def reordered(frame):
    """The same rows with other codes than the model was fitted on, and in single precision."""
    towns = frame["town"].cat.reorder_categories(frame["town"].cat.categories[::-1])
    return frame.assign(town=towns, age=frame["age"].astype(np.float32))


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.parametrize("groups", [None, {"place": ["plan", "town"]}])
def test_an_array_gets_the_classes_that_predict_gives_the_frame(name, groups):
    make, classes = BOOSTERS[name]
    model = make().fit(TRAIN, labels_of(SCORE, classes))
    # New numbers, on thresholds and beside them, with pairs of levels that the background has.
    rows = reordered(OTHERS.assign(town=TRAIN["town"], plan=TRAIN["plan"]))
    prepared = wc.Explainer(model, reordered(TRAIN), groups=groups)._prepared
    coded = prepared.by_threshold.discretizer.encode(prepared.schema.columns_of(rows.dropna()))
    expected = model.predict(rows.dropna())
    assert len(set(expected)) == classes
    np.testing.assert_array_equal(prepared.predict_by_array(coded), expected)


def test_a_pipeline_and_a_single_call_are_asked_about_frames():
    labels = labels_of(SCORE, 2)
    pipeline, booster = onehot(lgbm()).fit(TRAIN, labels), lgbm().fit(TRAIN, labels)
    assert wc.Explainer(pipeline, TRAIN)._prepared.predict_by_array is None
    assert wc.Explainer(booster, TRAIN, prepare=False)._prepared.predict_by_array is None


@pytest.mark.parametrize("make", [lgbm, xgb])
def test_a_change_that_the_booster_denies_is_not_given(make, monkeypatch):
    model = make().fit(TRAIN, labels_of(SCORE, 2))
    misread_the_boundary(monkeypatch, 0.6)
    explainer = wc.Explainer(model, TRAIN)
    rows = TRAIN[model.predict_proba(TRAIN)[:, 1] < 0.3][:30]
    why = explainer.reasons(rows, find="changes", alternatives=0)
    assert explainer._prepared.predict_by_array
    assert "did not confirm" in why.unread
    changed = rows.copy()
    for line in why.changes.itertuples():
        changed.loc[line.row, line.attribute] = line.new
    assert model.predict(changed).all()
