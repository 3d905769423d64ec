"""`output="raw"` gives the Shapley values of the library's own score before any link."""

from functools import cache, partial
from io import StringIO

import joblib
import numpy as np
import pandas as pd
import pytest
from families import brute_force, cat, lgbm, margin, raw, xgb
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.neighbors import KNeighborsClassifier

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.integers(5, size=(300, 3)) / 2, columns=list("abc"))
COUNTS = RNG.poisson(np.exp(TABLE["a"] * (TABLE["b"] - 0.6) - TABLE["c"] / 2))
LABELS, ROWS, BACKGROUND = 1 * (COUNTS > 0), TABLE[-4:], TABLE[:25]
LOG, RAW = "log of the prediction", "raw score"


def logarithm(model, rows):
    return np.log(model.predict(rows))


def inside(model, rows):
    return raw(model.calibrated_classifiers_[0].estimator, rows)


def calibrated(booster, method):
    return CalibratedClassifierCV(booster, method=method, ensemble=False, cv=2)


def catboost(loss, kind="Regressor"):
    return cat(kind, loss_function=loss, cat_features=None)


# Each has its model, its target, the library's own raw score, and what that is called.
MODELS = {
    "lightgbm, poisson": (lambda: lgbm("Regressor", objective="poisson"), COUNTS, raw, LOG),
    "lightgbm, tweedie": (lambda: lgbm("Regressor", objective="tweedie"), COUNTS, raw, LOG),
    "xgboost, poisson": (lambda: xgb("Regressor", objective="count:poisson"), COUNTS, raw, LOG),
    "xgboost, tweedie": (lambda: xgb("Regressor", objective="reg:tweedie"), COUNTS, raw, LOG),
    "catboost, poisson": (lambda: catboost("Poisson"), COUNTS, raw, LOG),
    "catboost, tweedie": (lambda: catboost("Tweedie:variance_power=1.5"), COUNTS, raw, LOG),
    "histograms": (
        lambda: ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=8),
        COUNTS,
        logarithm,
        LOG,
    ),
    "linear, poisson": (linear_model.PoissonRegressor, COUNTS, logarithm, LOG),
    "linear, tweedie": (lambda: linear_model.TweedieRegressor(power=1.5), COUNTS, logarithm, LOG),
    "log target": (
        lambda: TransformedTargetRegressor(lgbm("Regressor"), func=np.log1p, inverse_func=np.expm1),
        COUNTS,
        lambda model, rows: model.regressor_.predict(rows),
        RAW,
    ),
    "no link": (lambda: lgbm("Regressor"), COUNTS, raw, "prediction"),
    "binary": (lgbm, LABELS, raw, "log-odds"),
    "logistic": (linear_model.LogisticRegression, LABELS, margin, "log-odds"),
    "lightgbm, sigmoid": (lambda: lgbm(sigmoid=0.5), LABELS, raw, RAW),
    "three classes": (xgb, COUNTS.clip(0, 2), raw, RAW),
    "softmax of two": (lambda: catboost("MultiClass", "Classifier"), LABELS, raw, RAW),
    "isotonic": (lambda: calibrated(xgb(), "isotonic"), LABELS, inside, RAW),
    "sigmoid": (lambda: calibrated(lgbm(), "sigmoid"), LABELS, inside, RAW),
}


@cache
def fitted(name):
    return MODELS[name][0]().fit(TABLE, MODELS[name][1])


@pytest.mark.parametrize("name", MODELS)
def test_raw_values_equal_brute_force_through_the_librarys_own_score(name):
    model, (_, target, score, measure) = fitted(name), MODELS[name]
    toward = None if target is COUNTS else target.max()
    explainer = wc.Explainer(model, BACKGROUND, output="raw", target=toward)
    found = explainer.explain(ROWS)
    expected, base = brute_force(lambda rows: score(model, rows), ROWS, BACKGROUND)
    assert (found.exact, found.unit) == (True, "raw")
    np.testing.assert_allclose(found.values, expected[..., -1], atol=1e-5)
    np.testing.assert_allclose(found.base, base[:, -1], atol=1e-5)
    np.testing.assert_allclose(found.output, score(model, ROWS).reshape(4, -1)[:, -1], atol=1e-5)
    np.testing.assert_allclose(explainer.values(ROWS), found.values, atol=1e-12)
    assert f"The {measure} go" in repr(found)


@pytest.mark.parametrize("method", ["exact_shapley", "kernel_shap", "shapley_sampling"])
def test_a_methods_own_setting_measures_in_the_raw_score(method):
    model = fitted("lightgbm, poisson")
    found = wc.explain(model, ROWS, background=BACKGROUND, method=f"{method}(output=raw)")
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), raw(model, ROWS), atol=1e-9)


def test_interactions_are_those_of_the_raw_score():
    model = fitted("xgboost, poisson")
    explain = partial(wc.explain, rows=ROWS, background=BACKGROUND, interactions=True)
    read, asked = explain(model, output="raw"), explain(partial(raw, model))
    pd.testing.assert_frame_equal(read.interactions, asked.interactions, atol=1e-5)


def test_plots_and_shap_get_the_raw_score():
    pytest.importorskip("shap")
    model = fitted("lightgbm, poisson")
    found = wc.explain(model, ROWS, background=BACKGROUND, output="raw")
    for kind in ("bar", "beeswarm"):
        assert LOG in " ".join(found.plot(kind=kind).axes[0].get_xlabel().split())
    theirs = found.to_shap()
    np.testing.assert_allclose(theirs.base_values + theirs.values.sum(axis=1), raw(model, ROWS))
    by_shap = wc.explain(model, ROWS, background=BACKGROUND, method="shap.tree")
    assert by_shap.unit == "raw"
    np.testing.assert_allclose(by_shap.output, raw(model, ROWS), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (KNeighborsClassifier(), "`KNeighborsClassifier`"),
        (CalibratedClassifierCV(lgbm(), cv=2), "members"),
    ],
)
def test_a_model_without_one_known_sum_has_no_raw_score(model, cause):
    model.fit(TABLE, LABELS)
    for asked in ({"output": "raw"}, {"method": "lime(output=raw)"}):
        with pytest.raises(wc.InputError, match=f"no raw score.*{cause}"):
            wc.explain(model, ROWS, background=BACKGROUND, **asked)


@pytest.mark.parametrize("name", ["lightgbm, poisson", "isotonic", "binary"])
def test_verify_holds_values_to_the_raw_score_if_asked(name):
    model, rows = fitted(name), TABLE[:120]
    right, _ = brute_force(lambda mixes: MODELS[name][2](model, mixes), rows, rows[:30])
    wrong = wc.explain(model, rows, background=rows[:30]).values
    for values, passes in ((right[..., 0], True), (wrong, False)):
        result = wc.verify(model, rows, values, background=rows[:30], output="raw")
        assert result.passed == passes


def test_audit_offers_the_raw_score_and_compares_in_it():
    # Too many mixes for exact values of the probability.
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 12))).add_prefix("x")
    model = calibrated(linear_model.LogisticRegression(), "isotonic")
    model.fit(table, table.sum(axis=1) + table["x0"] ** 2 > 1)
    weights = model.calibrated_classifiers_[0].estimator.coef_[0]

    def terms(model, rows, background):
        return ((rows - background.mean()) * weights).to_numpy()

    result = wc.audit(model, table, explainers=terms, max_rows=12, planted=False, jobs=1)
    np.testing.assert_allclose(result._results.by_row("contributed")["terms"], 1)
    assert "gives the exact values of the raw score" in result.verdict


def test_the_command_prints_raw_values_as_csv(cli):
    joblib.dump(model := fitted("lightgbm, poisson"), "model.joblib")
    TABLE.to_csv("rows.csv", index=False)
    outcome = cli("explain", "rows.csv", "--model", "model.joblib", "--output", "raw", "--csv")
    printed = pd.read_csv(StringIO(outcome.out))
    np.testing.assert_allclose(printed["output"], raw(model, TABLE), atol=1e-9)
    np.testing.assert_allclose(printed[["base", *"abc"]].sum(axis=1), printed["output"], atol=1e-9)
