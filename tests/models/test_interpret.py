"""interpret's EBMs get exact values and proofs, which equal brute force through `predict`."""

import numpy as np
import pandas as pd
import pytest
from families import brute_force, labels_of
from proof_helpers import assert_dependence_is_right, assert_reasons_are_right
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whycheck as wc
from whycheck.parsing import known

glassbox = pytest.importorskip("interpret.glassbox")
pytestmark = pytest.mark.filterwarnings("ignore")
CLASSIFIER, REGRESSOR = (
    glassbox.ExplainableBoostingClassifier,
    glassbox.ExplainableBoostingRegressor,
)
QUICK = {"outer_bags": 1, "max_rounds": 30, "learning_rate": 0.2, "n_jobs": 1}
TERMS = {"max_interaction_bins": 5, "interactions": [(0, 1), (1, 2), (2, 3), (0, 2, 3)]}


def table(seed, count=400):
    """Numbers and text with gaps, whole numbers, and a flag that an EBM takes for a category."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(count) < 0.1, np.nan, rng.integers(-3, 4, count) / 2),
            "plan": rng.choice(["basic", "gold", "silver", None], count),
            "age": rng.integers(20, 27, count),
            "owns": rng.integers(2, size=count),
        }
    )
    sign = np.where(frame["plan"] == "gold", -1, 1)
    score = frame["amount"].fillna(1) * sign + (frame["age"] - 23) * (frame["owns"] - 0.3)
    return frame, score.to_numpy()


def fitted(train, score, classes, **settings):
    if classes:
        return CLASSIFIER(**QUICK | TERMS | settings).fit(train, labels_of(score, classes))
    return REGRESSOR(**QUICK | TERMS | settings).fit(train, np.exp(score / 3))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_values_equal_brute_force_on_cuts_gaps_and_unseen_levels(classes):
    train, score = table(classes)
    model = fitted(train, score, classes)
    # Training leaves these at 0, where a mix-up of places would not show.
    for scores in model.term_scores_:
        scores[-1] += 0.3
        scores[0] -= 0.2
    cut = model.bins_[0][0][2]
    rows = train[:4].assign(
        amount=[cut, np.nextafter(cut, -9), np.nan, -1e300],
        plan=["gold", "unseen", None, "basic"],
        owns=[0, 1, 1, 5],
    )
    output, function = ("logit", model.decision_function) if classes else (None, model.predict)
    settings = {"output": output, "target": classes - 1} if classes else {}
    found = wc.explain(model, rows, background=train[:20], **settings)
    assert found.exact
    expected, _ = brute_force(function, rows, train[:20])
    np.testing.assert_allclose(found.values, expected[..., -1], atol=1e-9)


@pytest.mark.parametrize(
    ("classes", "dtypes"), [(2, {}), (3, {"owns": bool}), (2, {"owns": "category", "age": float})]
)
def test_proofs_equal_brute_force(classes, dtypes):
    train, score = table(len(dtypes))
    model = fitted(train := train.astype(dtypes), score, classes)
    why = wc.reasons(model, train[-6:], background=train[:8])
    assert why.method == "a search of the model's trees"
    assert why.ranges_over.str.startswith("any").all()
    assert why.ranges_over["amount"].endswith("or none")
    assert not why.ranges_over["age"].endswith("or none")
    assert assert_reasons_are_right(why, model.predict, train[-6:], train[:8], training=train)


def test_a_cut_off_under_a_log_link_is_proven():
    train, score = table(3)
    model = fitted(train, score, 0, objective="poisson_deviance")
    why = wc.reasons(model, train[-6:], background=train[:30], threshold=1.2)
    assert why.method == "a search of the model's trees"
    assert assert_reasons_are_right(
        why, lambda rows: 1 * (model.predict(rows) > 1.2), train[-6:], train[:30], training=train
    )


def test_an_attribute_without_terms_is_proven_unused():
    train, score = table(4)
    model = fitted(train, score, 2, interactions=[(2, 3)])
    model.remove_terms(["plan"])
    model.sweep()
    assert assert_dependence_is_right(model, model.predict, train[:20], "plan", train)[0] == "no"
    assert assert_dependence_is_right(model, model.predict, train[:20], "owns", train)[0] == "yes"


def test_interactions_equal_those_of_the_same_model_as_a_function():
    train, score = table(5)
    model = fitted(train, score, 0, interactions=[(0, 1)])
    read, asked = (
        wc.explain(form, train[:3], background=train[:20], interactions=True)
        for form in (model, lambda rows: model.predict(rows))
    )
    pd.testing.assert_frame_equal(read.interactions, asked.interactions, atol=1e-9)


def test_text_among_numbers_is_unknown_as_in_the_library():
    train, score = table(6)
    model = fitted(train, score, 0)
    model.term_scores_[2][-1] = 0.7
    texts = train[:12].assign(age=[*map(str, train["age"][:11]), "old"])
    found = wc.explain(model, texts[-2:], background=texts)
    assert found.exact
    expected, _ = brute_force(model.predict, texts[-2:], texts)
    np.testing.assert_allclose(found.values, expected[..., 0], atol=1e-9)


def test_an_ebm_of_an_array_is_read_alone_and_after_a_step():
    train, score = table(7)
    train, labels = train.drop(columns="plan").fillna(0), labels_of(score, 2)
    alone = CLASSIFIER(**QUICK).fit(train.to_numpy(), labels)
    for model in (alone, make_pipeline(StandardScaler(), CLASSIFIER(**QUICK)).fit(train, labels)):
        why = wc.reasons(model, train[:3], background=train[:30])
        assert why.method == "a search of the model's trees"
        assert_reasons_are_right(why, model.predict, train[:3], train[:30], training=train)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_ebm_is_searched_inside_a_calibrator_and_after_a_sparse_encoding(is_sparse):
    train, score = table(9)
    train = train.fillna({"plan": "none"})
    model = CalibratedClassifierCV(ebm := CLASSIFIER(**QUICK, interactions=2), cv=2)
    if is_sparse:
        steps = make_column_transformer(
            (OneHotEncoder(), ["plan"]), remainder="passthrough", sparse_threshold=1
        )
        model = make_pipeline(steps, ebm)
    model.fit(train, labels_of(score, 2))
    why = wc.reasons(model, train[-3:], background=train[:12])
    assert why.ranges_over.str.startswith("any").all()
    assert assert_reasons_are_right(why, model.predict, train[-3:], train[:12], training=train)


def test_a_private_ebm_is_read():
    from interpret.privacy import DPExplainableBoostingRegressor

    train, score = table(8)
    train = train.dropna()
    model = DPExplainableBoostingRegressor(max_rounds=5, n_jobs=1, random_state=0)
    model.fit(train, score[train.index])
    assert known.has_reader(model)
    expected, _ = brute_force(model.predict, train[:2], train[:9])
    found = wc.explain(model, train[:2], background=train[:9])
    np.testing.assert_allclose(found.values, expected[..., 0], atol=1e-9)
    assert not any(map(known.unknown_settings, [CLASSIFIER, REGRESSOR, type(model)]))
