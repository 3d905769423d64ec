"""Targets that are quantities, and what an audit records of its model."""

import json
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame(RNG.integers(0, 3, (300, 4)), columns=list("abcd"))
PRICES = 200_000 + FEATURES @ [30_000, -20_000, 5_000, 0] + RNG.normal(0, 2_000, 300).round()
HOUSES = FEATURES.assign(price=PRICES)
QUICK = {"target": "price", "explainers": "occlusion", "max_rows": 20, "jobs": 1}


@pytest.mark.parametrize(
    "family", ["linear", "logistic(alpha=0.1)", "forest(n_estimators=9)", "boosting", "mlp", "svm"]
)
def test_each_family_predicts_a_quantity_in_its_units(family, cli):
    HOUSES.to_csv("houses.csv", index=False)
    outcome = cli(
        "explain", "houses.csv", "--target=price", "--model", family, "--rows=0-9", "--csv"
    )
    assert "so the model is a regressor" in outcome.err
    sums = pd.read_csv(StringIO(outcome.out))[list("abcd")].sum(axis=1)
    np.testing.assert_allclose(sums, PRICES[:10] - PRICES.mean(), atol=PRICES.std() / 3)


def test_the_kind_of_the_target_can_be_overruled_and_its_gaps_are_refused():
    def fitted(prices, **read):
        result = wc.audit("linear", HOUSES.assign(price=prices), read=read, planted=False, **QUICK)
        return result._run.manifest.model.name

    few, many = FEATURES["a"], FEATURES["a"] + 3 * FEATURES["b"] + 9 * FEATURES["c"]
    assert fitted(few) == fitted(many, nominal=["price"]) == "LogisticRegression"
    assert fitted(many) == fitted(few, numeric=["price"]) == "Ridge"
    with pytest.raises(wc.InputError, match="`price` is missing or infinite in 1 row"):
        fitted(PRICES.mask(PRICES.index == 7))


def test_a_quantity_in_the_last_column_is_suggested_as_the_target():
    with pytest.raises(wc.InputError, match="Likely: price"):
        wc.audit("linear", HOUSES)


def test_a_model_that_draws_at_random_is_refused_however_small_the_quantity():
    rng = np.random.default_rng(0)

    class Noisy(LinearRegression):
        def predict(self, rows):
            return 1e-6 * rng.random(len(rows))

    with pytest.raises(wc.InputError, match="different outputs for the same rows"):
        wc.explain(Noisy(), FEATURES[:5], background=FEATURES)


def test_a_regressors_audit_gives_its_fit_and_finds_a_wrong_explainer_in_any_units():
    def unsigned(model, rows):
        return np.tile([3.0, 2, 0.5, 0], (len(rows), 1))

    verdicts = set()
    for scale in (1e-9, 1):
        model = LinearRegression().fit(FEATURES, prices := scale * PRICES)
        table = FEATURES.assign(price=prices)
        result = wc.audit(model, table, **QUICK | {"explainers": ["occlusion", unsigned]})
        facts = result.table.query("explainer == ''").set_index("metric")["value"]
        errors = prices - model.predict(FEATURES)
        assert facts["r2"] == pytest.approx(1 - errors.var() / prices.var())
        assert facts["mean_absolute_error"] == pytest.approx(errors.abs().mean())
        page, spec = result._repr_html_(), ",.0f" if scale == 1 else ".7f"
        assert f"mean absolute error {errors.abs().mean():{spec}}" in page
        verdicts.add(result.verdict)
    [verdict] = verdicts
    assert "Over 20 rows, occlusion has a cosine of 1.000 with the exact" in verdict
    assert "the same numbers: unsigned" in verdict
    assert result.details("verdicts")["question"].tolist() == ["contributed"]
    assert "mean prediction" in page
    assert not any(words in page for words in ("predicted class", "same class", "flip", "accuracy"))


def test_a_threshold_has_a_regressor_audited_as_a_decision():
    model = LinearRegression().fit(FEATURES, PRICES)
    result = wc.audit(model, HOUSES, threshold=PRICES.median(), planted=False, **QUICK)
    assert result.details("verdicts")["rows"].tolist() == [20] * 3
    assert "R²" in result._repr_html_()


def test_a_run_tells_apart_two_models_of_tiny_numbers(tmp_path):
    def audited(prices):
        wc.audit(LinearRegression().fit(FEATURES, 1e-12 * prices), HOUSES, out=tmp_path, **QUICK)

    audited(PRICES)
    audited(PRICES)
    with pytest.raises(wc.InputError, match="model"):
        audited(PRICES + 1_000 * FEATURES["d"])


class Odd(LinearRegression):
    def __init__(self, hook=None, table=None, note=None, api_key=None):
        super().__init__()
        self.hook, self.table, self.note, self.api_key = hook, table, note, api_key


def test_a_run_records_its_model_and_resumes_whatever_the_settings_hold(tmp_path):
    for note in ("<b>" * 10**5, "another"):
        odd = Odd([object(), np.log], np.zeros((900, 900)), note, "hunter2")
        model = make_pipeline(StandardScaler(), odd).fit(FEATURES, PRICES)
        wc.audit(model, HOUSES, out=tmp_path, **QUICK)
    assert json.loads((tmp_path / "run.json").read_text())["model"] == {
        "name": "Odd",
        "library": "scikit-learn",
        "version": sklearn.__version__,
        "preprocessing": ["StandardScaler"],
        "settings": {
            "api_key": "(hidden)",
            "hook": "[<object object>, <ufunc 'log'>]",
            "note": ("<b>" * 99)[:197] + "...",
            "table": "ndarray of shape (900, 900)",
        },
    }
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "table=ndarray of shape (900, 900)" in page
    assert "<b><b>" not in page
