"""What an audit's verdict leads with, and what it may never do."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.studies.audit.metrics import QUESTIONS
from whycheck.studies.audit.standings import rank
from whycheck.studies.audit.verdict import failed_explainers

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

QUICK = {"jobs": 1, "planted": False, "max_rows": 60}
TABLE = pd.DataFrame(np.random.default_rng(0).integers(3, size=(300, 5))).add_prefix("c")
LINEAR = LogisticRegression().fit(TABLE, TABLE @ [1, -1.1, 0.9, 0.8, -1.2] > 0.4)


def terms(model, rows, background, target):
    return (rows - background.mean()) * LINEAR.coef_[0] * (2 * target[:, None] - 1)


def twin(model, rows, background, target):
    return terms(model, rows, background, target)


def noise(model, rows, rng):
    return rng.normal(size=rows.shape)


def crashes(model, rows):
    raise RuntimeError("out of order")


def test_the_verdict_leads_with_the_exact_answer_and_then_names_the_best_in_three_sentences():
    model = HistGradientBoostingClassifier(max_iter=20).fit(TABLE, LINEAR.predict(TABLE))
    explainers = "shapley_sampling,kernel_shap,lime(samples=100)"
    result = wc.audit(model, TABLE, explainers=explainers, **QUICK)
    assert result.details("verdicts")["leader"][0] == "kernel_shap"
    names = {"wc": wc, "model": model, "rows": TABLE[:3], "features": TABLE}
    verdicts = result.details("verdicts").itertuples()
    for finding, verdict in zip(result._verdict.findings, verdicts, strict=True):
        first_call = finding.code.splitlines()[0]
        answer = eval(first_call, names)
        assert answer.exact if verdict.question == "contributed" else answer.proven.all()
        lead, ranking, *rest = finding.sentences
        assert len(rest) == pd.notna(verdict.leader)
        assert re.search(r"`(\w+)`", lead)[1] == re.match(r"wc\.(\w+)", first_call)[1]
        assert pd.isna(verdict.leader) or verdict.leader in ranking.partition(";")[0]


def test_every_pair_is_compared_on_the_same_rows_and_equal_explainers_do_not_differ():
    result = wc.audit(LINEAR, TABLE, explainers=[terms, twin, noise, crashes], **QUICK)
    means = result.summary().set_index(["metric", "explainer"])["mean"]
    pairs = result.details("comparisons").set_index(["metric", "first", "second"])
    assert pairs.loc["contributed", "terms", "twin"].tolist() == [0, 0, 0, 1, 1]
    for metric, sign in {"contributed": 1, "suffices": -1}.items():
        assert len(pairs.loc[metric]) == 3
        gap, low, high, p_value, corrected = pairs.loc[metric, "terms", "noise"]
        assert gap == pytest.approx(sign * (means[metric, "terms"] - means[metric, "noise"]))
        # Sixty rows make ten batches.
        error = (high - low) / 2 / stats.t.ppf(0.975, 9)
        assert p_value == pytest.approx(2 * stats.t.sf(gap / error, 9))
        assert corrected == pytest.approx(3 * p_value)


def test_where_nothing_is_proven_the_verdict_offers_no_proof():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 12))).add_prefix("x")

    def model(rows):
        return rows["x0"] + rows["x1"] + rows["x2"] > 0

    result = wc.audit(model, table, explainers="one_step", **QUICK | {"max_rows": 4})
    assert result.details("verdicts")["exact_call"].notna().tolist() == [True, False, False]
    assert "reasons" not in result.verdict


def test_the_order_of_the_explainers_changes_no_verdict_and_equals_share_the_lead():
    rng, explainers = (
        np.random.default_rng(0),
        [terms, twin, "occlusion", noise, crashes, "one_step"],
    )
    orders = [explainers, explainers[::-1], [explainers[n] for n in rng.permutation(6)]]
    first, *others = (wc.audit(LINEAR, TABLE, explainers=order, **QUICK) for order in orders)
    for other in others:
        assert other.verdict == first.verdict
        pd.testing.assert_frame_equal(other.details("verdicts"), first.details("verdicts"))
    places = first.details("places").set_index(["question", "explainer"])["place"]
    assert places["contributed"][["terms", "twin"]].tolist() == ["leader"] * 2
    assert first._results.standings["contributed"].best == ["terms", "twin"]
    assert "terms and twin" in first._verdict.findings[0].sentences[1]
    # The tables of an older folder stay as they were written, and its verdict names the tie.
    first._run.manifest = first._run.manifest.model_copy(update={"format_version": 1})
    first = wc.Result(first._run, None)
    places = first.details("places").set_index(["question", "explainer"])["place"]
    assert places["contributed"][["terms", "twin"]].tolist() == ["leader", "close"]
    assert first._results.standings["contributed"].best == ["terms", "twin"]


@settings(max_examples=25)
@given(st.integers(0, 2**16))
def test_places_do_not_depend_on_order_though_scores_and_costs_tie(seed):
    rng = np.random.default_rng(seed)
    extra = rng.random(60) < rng.random()
    # The same scores in other rows give the same mean, and other paired differences.
    scores = {"a": extra, "b": rng.permutation(extra), "c": extra | (rng.random(60) < 0.2)}
    table = pd.DataFrame(scores | {"constant": 2, "random": 3}).astype(float)
    table.index = pd.Index(np.arange(60) // 6, name="batch")
    calls = pd.Series(rng.integers(1, 3, 3), list(scores))
    first, *others = (
        rank(QUESTIONS["changes"], table[[*order, "constant", "random"]], set(), calls)
        for order in permutations(scores)
    )
    assert others == [first] * 5
    assert calls["a"] != calls["b"] or (first["a"] == "leader") == (first["b"] == "leader")


def test_an_explainer_that_is_no_better_than_a_control_is_never_named_in_a_verdict():
    result = wc.audit(LINEAR, TABLE, explainers=noise, **QUICK)
    assert result.details("verdicts")["recommended"].isna().all()
    assert "noise" not in result.verdict


def test_an_explainer_that_crashed_anywhere_is_named_in_the_verdict():
    calls, tree = [], DecisionTreeClassifier().fit(TABLE, LINEAR.predict(TABLE))

    def crashes_once(model, rows, background, target):
        calls.append(len(rows))
        return terms(model, rows, background, target) if calls[1:] else 1 / 0

    def crashes_on_clones(model, rows, background, target):
        if not np.allclose(model(rows), tree.predict_proba(rows)):
            raise KeyError("another model")
        return terms(model, rows, background, target)

    explainers = [crashes, crashes_once, crashes_on_clones]
    result = wc.audit(tree, TABLE, explainers=explainers, **QUICK | {"planted": True})
    assert failed_explainers(result._results) == {"crashes", "crashes_once"}
    assert set(result.details("places")["explainer"]) == {"crashes_on_clones"}
    for label, where, error in (
        ("crashes", "all rows", "RuntimeError"),
        ("crashes_once", "some rows", "ZeroDivisionError"),
        ("crashes_on_clones", "planted rules", "KeyError"),
    ):
        assert re.search(f"^{label} failed .*{where}.*{error}", result.verdict, re.M)
    assert "crashes failed" in wc.audit(LINEAR, TABLE, explainers=crashes, **QUICK).verdict
