import sys
import tracemalloc
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from helpers import boolean_frame, without_timings
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.explainers.registry import CONTROLS, METHODS
from whycheck.metrics import behaviour
from whycheck.metrics.behaviour import flip_concordance, top_irrelevant

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

GRID = pd.DataFrame(product("xyz", "pq", "uvw", "mn", "st"), columns=list("abcde"))
RULE = wc.Rule('(a == "x" xor b == "p") and not c in ["u"]')
QUICK = {"jobs": 1, "planted": False}
FEW = ["lime(samples=300)", "exact_shapley", "occlusion"]
SMALL = arrays(np.float64, (3, 5), elements=st.sampled_from([-1, 0, 0.25, 0.5, 1]))


def reversed_occlusion(model, rows, target, background):
    each = np.arange(len(rows))
    return np.column_stack(
        [
            np.mean(
                [
                    model(rows.assign(**{name: level}))[each, target]
                    for level in background[name].unique()
                ],
                axis=0,
            )
            for name in rows
        ]
    )


def mean(result, metric, explainer, truth="flips"):
    return (
        result.summary()
        .set_index(["truth", "metric", "explainer"])
        .loc[(truth, metric, explainer), "mean"]
    )


@pytest.fixture(scope="module")
def of_rule():
    return wc.audit(
        RULE.evaluate, GRID, explainers=[*FEW, "minimal_flips", reversed_occlusion], **QUICK
    )


@given(SMALL, SMALL.map(np.abs))
def test_concordance_equals_its_definition(values, flips):
    for found, ours, truth in zip(flip_concordance(values, flips), values, flips, strict=True):
        pairs = [
            (np.sign(ours[a] - ours[b]) * np.sign(truth[a] - truth[b]) + 1) / 2
            for a, b in combinations(range(5), 2)
            if truth[a] != truth[b]
        ]
        assert found == pytest.approx(np.mean(pairs) if pairs else np.nan, nan_ok=True)


@given(SMALL, SMALL)
def test_rank_correlation_equals_scipys(first, second):
    for found, a, b in zip(behaviour.rank_correlation(first, second), first, second, strict=True):
        assert found == pytest.approx(spearmanr(a, b)[0] if np.ptp(a) and np.ptp(b) else 0)


def test_ties_at_the_top_share_the_blame_and_sparseness_is_ginis_index():
    values = np.array([[1.0, 1, 0, 0], [0, 0, 0, 0], [0, 3, 0, 0]])
    assert top_irrelevant(values, np.tile([1.0, 0, 0, 0], (3, 1))).tolist() == [0.5, 0.75, 1]
    assert behaviour.sparseness(values).tolist() == [0.5, 0, 0.75]


def test_the_truth_of_a_model_that_is_a_rule_equals_definition_1(of_rule):
    flips = of_rule._results.stacked("", "flips").sort_index()
    np.testing.assert_array_equal(flips > 0, RULE.relevance(GRID))


def test_a_reversed_explainer_is_not_recommended_and_a_truth_is_not_ranked_on_itself(of_rule):
    ranked = of_rule.details("places").groupby("question")["explainer"].apply(set)
    assert "minimal_flips" not in set.union(*ranked)
    assert "exact_shapley" in ranked["changes"] - ranked["contributed"]
    assert "reversed_occlusion" not in set(of_rule.details("verdicts")["recommended"])
    assert mean(of_rule, "flip_concordance", "minimal_flips") == 1
    assert mean(of_rule, "flip_concordance", "random") == pytest.approx(0.5, abs=0.1)
    assert np.isnan(mean(of_rule, "shapley_error", "exact_shapley"))
    alone = wc.audit(RULE.evaluate, GRID, explainers=reversed_occlusion, **QUICK)
    assert alone.verdict.count("No explainer is recommended") == 3


def test_behaviour_of_an_additive_model_follows_from_algebra():
    weights = np.array([0.4, 0.3, 0.2, 0.1])
    result = wc.audit(
        lambda rows: rows @ weights + 1e-3,
        boolean_frame(4),
        explainers="exact_shapley,occlusion",
        **QUICK,
    )
    expected = {
        "infidelity": 0,
        "faithfulness": 1,
        "local_fidelity": 1,
        "gap_important": 0.2,
        "gap_unimportant": 0.05,
        "seed_stability": 1,
        "shapley_error": 0,
    }
    assert {name: mean(result, name, "occlusion") for name in expected} == pytest.approx(
        expected, abs=1e-6
    )
    # In the row of ones, each removal takes half that attribute's weight off, largest first.
    curve = 1.001 - np.cumsum([0, *weights / 2])
    found = result._results.by_row("deletion_area").droplevel("batch").loc[15, "occlusion"]
    assert found == pytest.approx(np.trapezoid(curve, dx=0.25))
    assert result.details("agreement").iloc[0].tolist() == [
        "exact_shapley",
        "occlusion",
        pytest.approx(1),
    ]


def test_flat_attributions_gain_nothing_and_broken_ones_fail_only_their_cell():
    broken = {
        "nan": lambda m, r: np.full(r.shape, np.nan),
        "shape": lambda m, r: np.zeros(3),
        "raises": lambda m, r: 1 / 0,
    }
    flat = {"zeros": lambda m, r: np.zeros(r.shape), "negative": lambda m, r: -np.ones(r.shape)}
    for name, function in (broken | flat).items():
        function.__name__ = name
    result = wc.audit(
        RULE.evaluate, GRID, explainers=["occlusion", *(broken | flat).values()], **QUICK
    )
    failed = result.table.query("status == 'failed'").groupby("explainer")["note"].first()
    assert [
        word in note for word, note in zip(["NaN", "ZeroDivision", "shape"], failed, strict=True)
    ] == [True] * 3
    for name in flat:
        assert mean(result, "flip_concordance", name) == 0.5
        assert mean(result, "deletion_area", name) == pytest.approx(
            mean(result, "deletion_area", "random"), abs=0.05
        )
        assert np.isfinite(
            result.table.query("explainer == @name and status == 'ok'")["value"]
        ).all()
    assert "Ruled out, for giving every row the same numbers: negative, zeros." in result.verdict


def test_a_model_that_raises_on_some_rows_fails_those_cells_with_its_message():
    def picky(rows):
        if ((rows["a"] == "x") & (rows["b"] == "p")).any():
            raise RuntimeError("no such patient")
        return rows["a"] == "y"

    rows = GRID[(GRID["a"] != "x") | (GRID["b"] != "p")]
    result = wc.audit(picky, rows, explainers="occlusion", **QUICK)
    assert result.table.query("status == 'failed'")["note"].str.contains("no such patient").all()
    assert "no such patient" in " ".join(repr(result).split())


def test_where_every_attribute_decides_alone_no_explainer_is_needed_and_the_verdict_says_so():
    frame = boolean_frame(6)
    result = wc.audit(lambda rows: rows.sum(axis=1) % 2, frame, explainers="occlusion", jobs=1)
    assert result.details("verdicts")["recommended"].isna().all()
    assert result.verdict.count("the same explanation for every row is as good as any") == 3
    assert "Planted rules were skipped: only a scikit-learn-style" in result._repr_html_()


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow_process)])
def test_a_pipeline_is_refitted_left_untouched_and_audited_alike_on_any_workers(jobs, tmp_path):
    table = GRID.assign(label=np.where(RULE.evaluate(GRID), "yes", "no"))
    model = make_pipeline(OneHotEncoder(), DecisionTreeClassifier()).fit(GRID, table["label"])
    given = {"target": "label", "explainers": "exact_shapley,saliency", "max_rows": 60}
    one, two = (
        wc.audit(model, table, jobs=1, **given),
        wc.audit(model, table, jobs=jobs, out=tmp_path, **given),
    )
    pd.testing.assert_frame_equal(without_timings(one.table), without_timings(two.table))
    assert model.classes_.tolist() == ["no", "yes"]
    assert one.table.query("metric == 'passed_gate'")["value"].tolist() == [1] * 4
    assert mean(one, "roc_auc", "exact_shapley", "rule") > 0.95
    assert wc.load(tmp_path).verdict == one.verdict
    with pytest.raises(
        wc.InputError, match="the model `DecisionTreeClassifier pipeline` has changed"
    ):
        wc.audit(
            model.fit(GRID, GRID["e"].map({"s": "no", "t": "yes"})), table, out=tmp_path, **given
        )


def test_numbers_make_the_truth_partial_and_approximate(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 12))).add_prefix("x")
    result = wc.audit(
        lambda rows: rows["x0"] + rows["x1"] > 0,
        frame,
        explainers="occlusion",
        max_rows=25,
        **QUICK,
    )
    assert "The truth about changes is partial" in result.verdict
    assert "approximate: numeric attributes" in result.report(tmp_path).read_text()
    assert np.isnan(mean(result, "top_irrelevant", "occlusion"))


def install(folder, monkeypatch):
    (folder / "acme.py").write_text(
        "from sklearn.preprocessing import OneHotEncoder as Wide\n"
        "from sklearn.tree import DecisionTreeClassifier as Tree\n"
        "def ones(model, rows): return rows * 0 + 1\n"
        "def count(attributions, truth): return (truth > 0).sum(axis=1)\n"
    )
    (folder / "acme-1.dist-info").mkdir()
    (folder / "acme-1.dist-info" / "METADATA").write_text("Name: acme\nVersion: 1\n")
    groups = {"explainers": "ones", "encodings": "Wide", "models": "Tree", "metrics": "count"}
    entries = "".join(
        f"[whycheck.{kind}]\nacme_{kind} = acme:{name}\n" for kind, name in groups.items()
    )
    (folder / "acme-1.dist-info" / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "acme", raising=False)
    return {kind: f"acme_{kind}" for kind in groups}


def test_entry_points_join_by_name(cli, tmp_path, monkeypatch):
    names = install(tmp_path, monkeypatch)
    result = wc.bench("xor", features=5, repeats=1, folds=2, jobs=1, **names)
    row = result.summary().set_index("metric").loc["acme_metrics"]
    assert row[["model", "encoding", "explainer", "mean"]].tolist() == [
        "acme_models",
        "acme_encodings",
        "acme_explainers",
        2,
    ]
    audited = wc.audit(
        lambda rows: rows["a"] == "x", GRID, explainers="occlusion", metrics="acme_metrics", **QUICK
    )
    assert mean(audited, "acme_metrics", "occlusion") == 1
    assert "acme_metrics" in repr(result)
    assert "acme_metrics" in repr(audited)
    assert "acme:ones" in cli("list").out


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {*CONTROLS}))
def test_the_built_in_explainers_conform(name):
    assert set(wc.check_explainer(name)["status"]) == {"ok"}


def test_conformance_names_what_an_explainer_gets_wrong():
    rng = np.random.default_rng(0)

    def for_class_one(model, rows):
        return rows * model.gradient(rows, 1)

    def stateful(model, rows, target):
        return rows * model.gradient(rows, target) + 0.01 * rng.random(rows.shape)

    with pytest.raises(AssertionError, match="more support for the row's `target`"):
        wc.check_explainer(for_class_one)
    statuses = wc.check_explainer(stateful, strict=False).set_index("check")["status"]
    assert statuses[statuses != "ok"].to_dict() == {
        "repeats under the same seed": "failed",
        "does not depend on the other rows": "warning",
    }


def test_an_explainer_that_declines_everything_does_not_conform():
    def never(model, rows):
        raise wc.NotSupported("not today")

    with pytest.raises(AssertionError, match="declined every case: not today"):
        wc.check_explainer(never)


def test_accuracy_is_given_only_where_the_labels_are_the_classes_and_a_threshold_is_repeated():
    def audit(shift):
        table = GRID.assign(label=1.0 * (GRID["a"] == "x") + shift)
        given = {"target": "label", "explainers": "occlusion", "threshold": 0, **QUICK}
        return wc.audit(lambda rows: (rows["a"] == "x") - 0.5, table, **given)

    assert audit(0).table.query("metric == 'accuracy'")["value"].tolist() == [1]
    assert audit(1).table.query("metric == 'accuracy'").empty
    assert "threshold=0" in audit(0).verdict


def test_a_row_whose_output_never_moves_has_no_local_fidelity_as_in_the_encoding_study():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(64, 4)), columns=list("abcd"))
    given = {"explainers": "shapley", "planted": False, "jobs": 1}
    flat = wc.audit(lambda rows: np.tile([0.3, 0.7], (len(rows), 1)), table, **given)
    assert set(flat.table.query("metric == 'local_fidelity'")["status"]) == {"skipped"}
    additive = wc.audit(lambda rows: rows[list("abcd")] @ [0.1, 0.23, 0.31, 0.36], table, **given)
    found = additive.summary().query("metric == 'local_fidelity' and explainer == 'shapley'")
    assert found["mean"].item() == pytest.approx(1)


def test_planted_rules_cost_no_more_rows_than_asked_and_no_memory_for_levels_squared():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abcd"), (9_000, 5))).add_prefix("c")
    table["zip"] = [f"z{code}" for code in rng.integers(8_000, size=len(table))]
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(table, table["c0"] == "a")
    tracemalloc.start()
    try:
        found = wc.audit(model, table, explainers="random", max_rows=3, jobs=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    rules = found.table.query("metric == 'passed_gate'")["value"].sum()
    [scored] = set(found.summary().query("truth == 'rule' and metric == 'roc_auc'")["rows"])
    assert scored == 3 * rules > 0
    # The cache takes 100 MB, and each dense table of levels x columns would take 150 more.
    assert peak < 250e6
