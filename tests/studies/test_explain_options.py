"""The output, weights and pace of `explain`."""

from io import StringIO
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

import whycheck as wc
from whycheck.explainers.base import Attributions
from whycheck.explainers.shapley import Shapley

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

ROWS = pd.DataFrame(product([0.0, 1, 3], [0.0, 2], [1.0, 2, 5]), columns=list("abc"))
ROWS.index = ROWS.index[::-1] + 100
LABELS = ROWS["a"] + ROWS["b"] > ROWS["c"]
LINEAR = LogisticRegression().fit(ROWS, LABELS)
COUNTS = np.arange(len(ROWS)) * 7 % 4


def tangled(rows):
    return rows["a"] * rows["b"] + np.maximum(rows["a"], rows["c"]) ** 2 / 7


def flat(found):
    return " ".join(repr(found).split())


@pytest.mark.parametrize("method", [None, "kernel_shap", "occlusion", "shapley(output=logit)"])
def test_the_log_odds_of_a_linear_model_are_split_into_its_terms(method):
    found = wc.explain(LINEAR, ROWS, background=ROWS, output="logit", method=method, target=True)
    np.testing.assert_allclose(found.values, (ROWS - ROWS.mean()) * LINEAR.coef_[0], atol=1e-6)
    np.testing.assert_allclose(found.output, LINEAR.decision_function(ROWS), atol=1e-6)
    assert (found.unit, "output=logit" in found.method) == ("logit", True)
    assert "The log-odds go from a base" in flat(found)


def test_the_default_output_is_the_probability_or_the_methods_own():
    assert wc.explain(LINEAR, ROWS, background=ROWS).unit == "probability"
    assert wc.explain(LINEAR, ROWS, background=ROWS, method="integrated_gradients").unit == "logit"
    assert (
        wc.explain(
            LINEAR, ROWS, background=ROWS, method="integrated_gradients", output="logit"
        ).unit
        == "logit"
    )


def test_logits_of_several_classes_are_called_what_they_are():
    linear = LogisticRegression().fit(ROWS, ROWS["a"].astype(str))
    read = wc.explain(linear, ROWS, background=ROWS, output="logit", target="1.0")
    np.testing.assert_allclose(read.output, linear.decision_function(ROWS)[:, 1], atol=1e-6)
    assert "The raw score goes" in flat(read)
    boxed = wc.explain(
        lambda r: linear.predict_proba(r), ROWS, background=ROWS, output="logit", target=1
    )
    chance = linear.predict_proba(ROWS)[:, 1]
    np.testing.assert_allclose(boxed.output, np.log(chance / (1 - chance)))
    assert "The log-odds go" in flat(boxed)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (LINEAR, {"method": "shapley(output=probability)"}, "Give it once"),
        (LINEAR, {"method": "saliency"}, "`saliency` has no choice of output"),
        (LINEAR, {"method": lambda model, rows: rows}, "no choice of output"),
        (LINEAR, {"method": "deeplift", "output": "probability"}, "no choice of output"),
        (LINEAR, {"output": "odds"}, "`output` of explain cannot be 'odds'"),
        (LinearRegression().fit(ROWS, ROWS["a"]), {}, "a quantity.* no log-odds"),
        (SVC().fit(ROWS, LABELS), {}, "a margin.* no log-odds"),
    ],
)
def test_an_output_that_cannot_be_had_is_refused(model, given, message):
    with pytest.raises(wc.InputError, match=message):
        wc.explain(model, ROWS, background=ROWS, **{"output": "logit", **given})


@pytest.mark.parametrize(
    ("scale", "shown"),
    [
        (1e5, ["+166,667", "from a base of 133,333 to 300,000."]),
        (1e-5, ["+0.0000167", "from a base of 0.0000133 to 0.0000300."]),
        (1e-20, ["+1.667e-20", "from a base of 1.333e-20 to 3.000e-20."]),
    ],
)
def test_a_regressors_numbers_keep_their_digits_and_name_no_class(scale, shown):
    model = LinearRegression().fit(ROWS, scale * ROWS["a"])
    text = flat(wc.explain(model, ROWS[-1:], background=ROWS))
    assert [each for each in shown if each not in text] == []
    assert [each for each in ("class", "predicted", "lead to") if each in text] == []


@pytest.mark.parametrize("method", [None, "exact_shapley", "kernel_shap", "occlusion"])
@pytest.mark.parametrize(
    "model", [tangled, RandomForestClassifier(3, random_state=0).fit(ROWS, LABELS)]
)
def test_whole_weights_equal_repeating_the_rows(model, method):
    found = wc.explain(model, ROWS, background=ROWS, weights=COUNTS, method=method)
    expected = wc.explain(
        model, ROWS, background=ROWS.loc[ROWS.index.repeat(COUNTS)], method=method
    )
    pd.testing.assert_frame_equal(found.values, expected.values, atol=1e-9)
    pd.testing.assert_series_equal(found.base, expected.base, atol=1e-9)
    assert f"weighted background of {np.count_nonzero(COUNTS)} rows" in flat(found)
    assert "weighted" not in flat(expected)


def test_weighted_estimates_are_within_their_margins_of_the_values_for_repeated_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
    counts, rows = np.where(table["a"] > 0.5, 6, 1), table[:30]
    exact = wc.explain(tangled, rows, background=table.loc[table.index.repeat(counts)])
    found, unweighted = (
        wc.explain(tangled, rows, background=table, method="shapley(background=100)", weights=each)
        for each in (counts, None)
    )

    def covered(estimate):
        return ((estimate.values - exact.values).abs() <= 1.96 * estimate.errors).mean(axis=None)

    assert (exact.exact, found.exact) == (True, False)
    assert covered(found) > 0.9 > 0.6 > covered(unweighted)
    np.testing.assert_allclose(found.base, np.average(tangled(table), weights=counts))


def test_weights_may_be_a_list_a_series_in_any_order_or_a_column():
    expected = (ROWS - np.average(ROWS, axis=0, weights=COUNTS)) * [1, 2, 3]
    with_column, series = ROWS.assign(n=COUNTS), pd.Series(COUNTS, ROWS.index)
    for rows, background, weights in (
        (ROWS, ROWS, list(COUNTS)),
        (ROWS, ROWS, COUNTS * 5e307),
        (ROWS, ROWS, pd.concat([series, pd.Series({7: -1})]).sort_index().astype("Int64")),
        (pd.concat([with_column] * 8), None, "n"),
        (ROWS, with_column, "n"),
        (ROWS.to_numpy(), with_column, "n"),
    ):
        found = wc.explain(lambda r: r @ [1, 2, 3], rows, background=background, weights=weights)
        assert list(found.values) == list("abc")
        np.testing.assert_allclose(found.values[: len(ROWS)], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, -2] + [1] * 15, "negative in 2 rows of the background, first in row 116"),
        ([1] * 17 + [np.nan], "missing in 1 row"),
        (pd.array([1] * 17 + [None]), "missing in 1 row"),
        ([1] * 17 + [np.inf], "infinite"),
        ([1] * 17 + ["many"], "not a number in 1 row"),
        (np.zeros(18), "every weight is 0"),
        ([1, 2], "18 rows.* it has 2 values"),
        (np.ones((18, 2)), r"shape \(18, 2\)"),
        (pd.Series(COUNTS), "lacks the background's rows 117"),
        (pd.Series(COUNTS, [100] * 18), "repeats labels"),
        ("A", "not a column of the background. Did you mean `a`"),
        ("a", "was fitted on `a`"),
    ],
)
def test_bad_weights_are_refused_with_the_cause(weights, message):
    with pytest.raises(wc.InputError, match=message):
        wc.explain(LINEAR, ROWS, background=ROWS, weights=weights)


def test_the_command_takes_an_output_and_a_column_of_weights(cli):
    ROWS.assign(n=COUNTS, owed=-COUNTS).to_csv("rows.csv", index=False)
    joblib.dump(LINEAR, "model.joblib")
    command = [
        "explain",
        "rows.csv",
        "--background=rows.csv",
        "--model",
        "model.joblib",
        "--weights",
    ]
    printed = cli(*command, "n", "--output", "logit", "--toward", "True", "--csv", "--jobs", 1).out
    found = pd.read_csv(StringIO(printed))
    assert list(found) == ["row", "target", "base", "output", *"abc"]
    terms = (ROWS - np.average(ROWS, axis=0, weights=COUNTS)) * LINEAR.coef_[0]
    np.testing.assert_allclose(found[list("abc")], terms, atol=1e-6)
    for column, message in (("owed", "negative"), ("N", "Did you mean `n`"), ("a", "withholds")):
        outcome = cli(*command, column)
        assert (outcome.status, message in outcome.err) == (2, True)


def test_explaining_asks_the_model_about_the_rows_once_beyond_its_checks(monkeypatch):
    def model(rows):
        sizes.append(len(rows))
        return rows["a"] / 4

    sizes = []
    explainer = wc.Explainer(model, ROWS)
    sizes.clear()
    nothing = Attributions(np.zeros((5, 3)), base=ROWS["a"][:5].to_numpy() / 4)
    monkeypatch.setattr(Shapley, "explain", lambda *_: nothing)
    explainer.explain(ROWS[:5].to_dict("records"))
    assert sizes == [5]


def test_the_explainer_gets_the_threads_and_reports_to_a_users_function(monkeypatch):
    def explain(self, case, rng):
        threads.append(case.parallel.jobs)
        list(case.parallel.tracked("ab", 2))
        return Attributions(np.zeros(case.rows.shape), base=LINEAR.predict_proba(ROWS)[:, 1])

    threads, heard = [], []
    monkeypatch.setattr(Shapley, "explain", explain)
    monkeypatch.setattr("whycheck.explaining.attributions.values.core_count", lambda: 7)
    for jobs in (None, -1, 3):
        wc.explain(
            LINEAR, ROWS, background=ROWS, jobs=jobs, progress=lambda *steps: heard.append(steps)
        )
    assert (threads, heard) == ([7, 7, 3], [(0, 2), (1, 2), (2, 2)] * 3)
    with pytest.raises(wc.InputError, match="`jobs` of explain cannot be 0"):
        wc.explain(LINEAR, ROWS, jobs=0)
