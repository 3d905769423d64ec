import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, boolean_frame, without_timings
from scipy import stats

import whycheck as wc
from whycheck.stats._means import network_interval
from whycheck.studies.bench import fold as learners
from whycheck.studies.bench.datasets import build_datasets
from whycheck.studies.bench.settings import BenchSettings


def dataset(**settings):
    [built] = build_datasets(BenchSettings.of(settings))
    return built


def values(result, metric):
    return result.table.loc[result.table["metric"] == metric, "value"]


def test_the_summary_widens_the_t_interval_by_the_networks_that_it_may_have_missed():
    result = wc.bench(**SMALL | {"repeats": 3}, explainers="saliency")
    by_network = values(result, "relevance_mass")
    row = result.summary().set_index("metric").loc["relevance_mass"]
    assert (row["networks"], row["mean"]) == (6, pytest.approx(by_network.mean()))
    t_margin = stats.ttest_1samp(by_network, 0).confidence_interval().high - by_network.mean()
    missed = stats.binomtest(0, 6).proportion_ci().high
    hits, misses = 768 * row["mean"], 768 * (1 - row["mean"])
    of_rows = stats.beta.ppf([0.025, 0.975], [hits, hits + 1], [misses + 1, misses]) - row["mean"]
    below, above = np.hypot(np.maximum(t_margin, abs(of_rows)), 0.2 * missed)
    assert (row["low"], row["high"]) == pytest.approx((row["mean"] - below, row["mean"] + above))


def test_intervals_cover_the_mean_of_measured_networks_even_near_100_percent():
    explainers = "kernel_shap,integrated_gradients"
    result = wc.bench("and,xor_and_xor", explainers=explainers, repeats=6, max_rows=1000, jobs=1)
    cells, rng = result.table.query("metric == 'exact_match'"), np.random.default_rng(0)
    by_t = []
    for _, scores in cells.groupby(["dataset", "explainer"])["value"]:
        samples, mean = rng.choice(scores, (300, 10)), scores.mean()
        _, lows, highs = np.transpose([network_interval([each], 2_000) for each in samples])
        assert np.mean((lows <= mean) & (mean <= highs)) >= 0.92
        margins = stats.t.ppf(0.975, 9) * stats.sem(samples, axis=1)
        by_t.append(np.mean(abs(samples.mean(axis=1) - mean) <= margins))
    # Or these networks would be no test of it.
    assert min(by_t) < 0.9
    assert "±0.0" not in str(result)


@pytest.mark.parametrize("score", [0.0, 1.0])
def test_networks_that_all_agree_still_leave_a_margin_which_shrinks_with_their_number(score):
    few, many = (network_interval([np.full(count, score)], 1e5) for count in (10, 100))
    assert few.reach > 5 * many.reach > 0
    assert 0 <= few.low <= score <= few.high <= 1


def test_failures_are_counted_by_the_pattern_of_the_rules_inputs():
    def only_ever_f1(model, rows):
        return np.tile(np.eye(8)[0], (len(rows), 1))

    failures = wc.bench(**SMALL, explainers=only_ever_f1).failures().set_index("pattern")
    assert failures["explained"].tolist() == [64] * 4
    rates = {"f1=0 f2=0": 1, "f1=0 f2=1": 0, "f1=1 f2=0": 1, "f1=1 f2=1": 1}
    assert failures["failure_rate"].to_dict() == rates


def test_rows_that_cannot_be_got_wrong_are_left_out_and_counted():
    rule = "(f1 or f2 or f3 or f4) xor (f5 or f6 or f7 or f8)"
    result = wc.bench(rule=rule, features=8, explainers="random", repeats=1, folds=2, jobs=1)
    assert values(result, "rows_left_out").item() == 4
    assert "4 of 256 rows are left out" in " ".join(str(result).split())
    frame = boolean_frame(8)
    counts = wc.Rule(rule).relevance(frame).sum(axis=1)
    sizes = stats.binom.pmf(counts[counts < 8], 8, 0.5) * 256
    assert values(result, "chance").item() == pytest.approx(np.mean(1 / sizes))


def test_a_fold_that_never_passes_the_gate_is_skipped_and_shown(monkeypatch):
    monkeypatch.setitem(learners.ATTEMPTS, "only", 2)
    noise = np.random.default_rng(0).integers(2, size=64)
    data = boolean_frame(6).assign(y=noise, explanation="['f1']")
    result = wc.bench(data=data, explainers="lime", repeats=1, folds=2, jobs=1)
    cells = result.table.query("explainer == 'lime'")
    assert set(cells["status"]) == {"skipped"}
    assert cells["note"].str.contains("no network reached 100%").all()
    assert values(result, "attempts").tolist() == [2, 2]
    assert "skipped" in str(result)
    assert result.verdict.startswith("Nothing was scored, so there is no verdict.")
    assert "2 of 2 folds" in result.verdict


def test_a_fold_without_a_model_leaves_the_others_in_the_chart_of_costs(monkeypatch):
    train = learners.FoldTask._pass_gate
    monkeypatch.setattr(
        learners.FoldTask,
        "_pass_gate",
        lambda task, rows: train(task, rows) if task.fold else 1 / 0,
    )
    result = wc.bench("and", explainers="saliency,lrp", repeats=1, folds=3, max_rows=60, jobs=1)
    [chart] = next(s for s in result._document.sections if "cost" in s.title).charts
    means = result.table.query("metric == 'exact_match'").groupby("explainer")["value"].mean()
    drawn = {mark.name: mark.mean for mark in chart.draw.args[0]}
    assert drawn == pytest.approx((100 * means).to_dict())


def test_three_classes_with_text_labels():
    frame = boolean_frame(8)
    labels = np.where(frame["f1"], "cat", np.where(frame["f2"], "dog", "eel"))
    data = frame.assign(y=labels, explanation=np.where(frame["f1"], "[f1]", "[f1, f2]"))
    result = wc.bench(data=data, explainers="exact_shapley", repeats=1, folds=4, jobs=1)
    assert values(result, "exact_match").tolist() == [1] * 4


def test_rows_are_enumerated_up_to_14_features_and_sampled_past_that():
    for features in (14, 15, 70):
        gold = dataset(rule="f1 and f14", features=features).gold
        assert len(np.unique(gold.table.codes, axis=0)) == len(gold.labels) == 2**14
        np.testing.assert_array_equal(gold.labels, gold.table.codes[:, [0, 13]].all(axis=1))
        assert bool(gold.notices) == (features > 14)


def test_max_rows_limits_what_is_explained_and_the_summary_says_so():
    result = wc.bench(**SMALL, explainers="saliency", max_rows=50)
    assert values(result, "rows_explained").tolist() == [25, 25]
    assert "sample of about 50 of the 256 rows" in " ".join(str(result).split())


def test_a_rule_may_use_its_own_names():
    names = dataset(rule="rain and not `an umbrella`", features=4).gold.table.names
    assert names == ["rain", "an umbrella", "noise1", "noise2"]


def test_flips_give_the_same_truth_however_a_rule_is_written():
    padded = "(f1 and f2) or (f1 and not f2 and f3) or (f4 and not f4)"
    assert "more than once" in dataset(rule=padded, truth="rule").gold.notices[0]
    plain = dataset(rule="f1 and (f2 or f3)").gold.relevant
    assert (dataset(rule=padded, truth="rule").gold.relevant != plain).any()
    np.testing.assert_array_equal(dataset(rule=padded, truth="flips").gold.relevant, plain)


@pytest.mark.parametrize("rule", ["f1 or (f2 and not f2)", "(f1 and f2) or (f1 and not f2)"])
def test_a_rule_that_names_an_idle_feature_needs_its_truth_to_be_chosen(rule, cli):
    with pytest.raises(wc.InputError, match="--truth flips"):
        dataset(rule=rule)
    assert cli("generate", "--rule", rule, "--out", "gold.csv").status == 2
    assert cli("generate", "--rule", rule, "--truth", "rule", "--out", "gold.csv").status == 0


def test_rows_that_contradict_each_other_are_refused():
    data = boolean_frame(4).assign(y=[0, 1] * 8, explanation="['f4']")
    with pytest.raises(wc.InputError, match="row 16 has the same features as row 0"):
        wc.bench(data=pd.concat([data, data[:1].assign(y=1)]))


def test_a_relevant_code_that_becomes_zero_gets_a_notice():
    data = boolean_frame(4).assign(
        f1=[1, 2, 3, 4] * 4, f4=range(16), y=[0, 1] * 8, explanation="f1"
    )
    [notice] = dataset(data=data).gold.notices
    assert notice.startswith("f1: relevant in rows where it enters the network as 0")


@pytest.mark.slow_process
def test_a_seed_gives_the_same_scores_under_another_blas_kernel(tmp_path):
    # The first has ties in its k-means, and the second trains long enough for last bits to grow.
    given = ["--suite", "xor_and_xor,nonlinear_10", "--explainers", "kernel_shap,saliency"]
    given += ["--repeats", "1", "--max-rows", "500", "--jobs", "1", "--quiet"]
    tables = []
    for kernel in ({}, {"OPENBLAS_CORETYPE": "Nehalem"}):
        out = tmp_path / str(len(kernel))
        command = [sys.executable, "-m", "whycheck", "bench", *given, "--out", out]
        subprocess.run(command, env=os.environ | kernel, check=True, capture_output=True)
        tables.append(without_timings(wc.load(out).table))
    pd.testing.assert_frame_equal(*tables, rtol=0, atol=1e-9)
