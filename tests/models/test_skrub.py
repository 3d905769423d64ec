"""skrub's pipelines get exact values and proofs, which equal brute force through `predict`."""

import numpy as np
import pandas as pd
import pytest
from families import HIST, brute_force, labels_of, lgbm, log_odds, probabilities, value, xgb
from proof_helpers import assert_dependence_is_right, assert_reasons_are_right
from sklearn import ensemble
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder, StandardScaler

import whycheck as wc
from whycheck.parsing import known

skrub = pytest.importorskip("skrub")
pytestmark = pytest.mark.filterwarnings("ignore")
ANY, WHOLE, VALUES = "any value", "any whole number", "the background's values"


def table(seed, count=400):
    """Numbers with gaps, whole numbers, text in which `N/A` is a gap, and numbered categories."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": np.where(rng.random(count) < 0.1, np.nan, rng.integers(-3, 4, count) / 10),
            "plan": rng.choice(["basic", "gold", "silver", "N/A"], count),
            "age": rng.integers(20, 26, count),
            "zone": pd.Categorical(rng.choice([1, 2, 10], count)),
        }
    )
    sign = np.where(frame["plan"].isin(["gold", "N/A"]), -1, 1)
    score = 5 * frame["amount"].fillna(0.2) * sign + frame["age"] / 2 + (frame["zone"] == 2) + sign
    return frame, score.to_numpy()


def vectorized(last, **settings):
    return make_pipeline(skrub.TableVectorizer(**settings), last)


def histograms():
    return ensemble.HistGradientBoostingClassifier(**HIST, categorical_features="from_dtype")


def by_parts():
    return make_pipeline(
        skrub.Cleaner(),
        skrub.ApplyToCols(StandardScaler(), cols=["age", "amount"], keep_original=True),
        skrub.ApplyToCols(OrdinalEncoder(), cols=["zone"], rename_columns="{}_code"),
        skrub.ApplyToCols(skrub.ToCategorical(), cols=["plan"]),
        histograms(),
    )


# Each has its model, the output that is a sum, and what proofs range over for `age`.
MODELS = {
    "histograms": (lambda: skrub.tabular_pipeline(histograms()), log_odds, WHOLE),
    "lightgbm": (lambda: skrub.tabular_pipeline(lgbm()), log_odds, WHOLE),
    "xgboost": (lambda: vectorized(xgb(), low_cardinality=skrub.ToCategorical()), log_odds, WHOLE),
    "forest": (
        lambda: skrub.tabular_pipeline(ensemble.RandomForestClassifier(5, max_depth=5)),
        probabilities,
        WHOLE,
    ),
    "logistic": (lambda: skrub.tabular_pipeline(LogisticRegression()), log_odds, VALUES),
    "squashed trees": (
        lambda: skrub.tabular_pipeline(ensemble.GradientBoostingClassifier(n_estimators=8)),
        log_odds,
        VALUES,
    ),
    "strings": (lambda: vectorized(lgbm(), cardinality_threshold=2), log_odds, WHOLE),
    "by parts": (by_parts, log_odds, WHOLE),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(MODELS)))
def test_values_and_proofs_equal_brute_force(seed, name):
    make, function, extent = MODELS[name]
    train, score = table(seed)
    model, background, rows = make().fit(train, labels_of(score, 2)), train[:12], train[-3:]
    explainer = wc.Explainer(
        model, background=background, output="logit" if function is log_odds else "probability"
    )
    expected, _ = brute_force(lambda mixes: function(model, mixes), rows, background)
    found = explainer.explain(rows)
    assert found.exact
    np.testing.assert_allclose(found.values, expected[..., -1], atol=1e-5)
    why = explainer.reasons(rows)
    assert why.ranges_over["age"] == extent
    assert why.ranges_over["plan"].startswith(ANY) == (name not in ("strings", "logistic"))
    assert assert_reasons_are_right(why, model.predict, rows, background, training=train)


def test_dates_and_numbers_as_text_get_exact_values():
    train, score = table(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(train["age"] * 50, "D")
    train = train.assign(age=days.dt.strftime("%Y-%m-%d"), amount=train["amount"].astype(str))
    model = skrub.tabular_pipeline(Ridge()).fit(train, score)
    found = wc.explain(model, train[-2:], background=train[:9])
    expected, _ = brute_force(lambda mixes: value(model, mixes), train[-2:], train[:9])
    assert found.exact
    np.testing.assert_allclose(found.values, expected[..., 0], atol=1e-4)


def test_a_dropped_column_is_proven_unused():
    train, score = table(1)
    model = vectorized(lgbm(), specific_transformers=[("drop", ["age"])])
    model.fit(train, labels_of(score, 2))
    assert assert_dependence_is_right(model, model.predict, train[:20], "age", train)[0] == "no"
    assert assert_dependence_is_right(model, model.predict, train[:20], "plan", train)[0] == "yes"


def test_a_users_own_transformer_is_not_taken_to_keep_order():
    train, score = table(2)
    folded = FunctionTransformer(lambda column: column % 3)
    model = vectorized(lgbm(), specific_transformers=[(folded, ["age"])])
    model.fit(train, labels_of(score, 2))
    why = wc.reasons(model, train[:3], background=train[:30])
    assert why.ranges_over["age"] == VALUES
    assert why.ranges_over["amount"].startswith(ANY)
    assert_reasons_are_right(why, model.predict, train[:3], train[:30], training=train)


def test_a_step_that_joins_columns_is_not_taken_to_keep_them_apart():
    train, score = table(3)
    train = train.fillna({"amount": 0})
    joined = skrub.ApplyToCols(PCA(), cols=["age", "amount"])
    model = make_pipeline(joined, vectorized(lgbm("Regressor"))).fit(train, score)
    found = wc.explain(model, train[-2:], background=train[:9])
    expected, _ = brute_force(model.predict, train[-2:], train[:9])
    np.testing.assert_allclose(found.values, expected[..., 0], atol=1e-6)


def test_the_squashing_scaler_does_not_keep_numbers_in_order():
    scaler = skrub.SquashingScaler().fit(np.arange(5, dtype=np.float32)[:, None])
    squashed = scaler.transform(np.geomspace(1, 1e6, 999, dtype=np.float32)[:, None])
    assert (np.diff(squashed[:, 0]) < 0).any()


def test_every_setting_of_the_listed_classes_is_known():
    kinds, found = [BaseEstimator], {}
    while kinds:
        kinds += (kind := kinds.pop()).__subclasses__()
        found[f"{kind.__module__.partition('.')[0]}.{kind.__name__}"] = kind
    for name in known.known_classes():
        if name.startswith("skrub."):
            assert not known.unknown_settings(found[name]), name
