"""What a benchmark concludes: ties, failures, and how sure few rows can make it."""

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL
from scipy import stats

import whycheck as wc
from whycheck.stats._means import network_interval, network_p_value, skewed_interval
from whycheck.studies.bench.analysis import annotate, compare_explainers
from whycheck.studies.bench.verdict import bench_verdict


def verdict_of(table):
    return str(bench_verdict(annotate(table)))


def results(scores, rows=1_000, dataset="d", metric="exact_match"):
    """Make the results of one data set from each explainer's scores, with NaN for a failure."""
    folds = max(map(len, scores.values()))
    records = [
        (fold, name, metric, value, "failed" if np.isnan(value) else "ok")
        for name, by_fold in scores.items()
        for fold, value in enumerate(by_fold)
    ]
    records += [(fold, "", "rows_explained", rows, "ok") for fold in range(folds)]
    records.append((None, "", "chance", 0.1, "ok"))
    table = pd.DataFrame(records, columns=["fold", "explainer", "metric", "value", "status"])
    return table.assign(dataset=dataset, repeat=0, model="mlp", encoding="e", players="p")


def verdict_on(rows=1_000, **scores):
    return verdict_of(results(scores, rows))


def test_the_verdict_ranks_only_contenders_with_every_score():
    verdict = verdict_on(
        minimal_flips=[1, 1, 1, 1],
        random=[1, 1, 1, 1],
        picky=[1, 1, 1, np.nan],
        good=[0.9, 0.8, 0.9, 0.8],
        close=[0.8, 0.9, 0.8, 0.8],
        poor=[0.1, 0.1, 0.12, 0.1],
    )
    assert verdict.startswith("good scores highest")
    assert "No detectable difference from it on 4 networks: close (82.5%)." in verdict
    assert "Detectably worse: poor (10.5%). Not shown to beat chance on `d`: poor." in verdict
    assert verdict.endswith("Failed in 1 of 4 folds: picky.")


def test_every_pair_has_the_paired_t_test_and_a_lower_error_is_the_better():
    scores = dict(zip("abc", np.random.default_rng(0).normal(0.6, 0.1, (3, 8)), strict=True))
    table = pd.concat([results(scores, 10**6), results(scores, 10**6, metric="shapley_error")])
    table = table.drop_duplicates(ignore_index=True)
    pairs = compare_explainers(annotate(table)).groupby("metric")
    assert pairs.size().to_dict() == {"exact_match": 3, "shapley_error": 3}
    for metric, rows in pairs:
        tests = [stats.ttest_rel(scores[r.first], scores[r.second]) for r in rows.itertuples()]
        assert rows["p_value"].tolist() == pytest.approx([test.pvalue for test in tests])
        assert {test.statistic > 0 for test in tests} == {metric == "exact_match"}
        assert rows["holm_p_value"].min() == pytest.approx(min(1, 3 * rows["p_value"].min()))
    lowest = [-test.confidence_interval().high for test in tests]
    assert rows["low"].tolist() == pytest.approx(lowest)


@pytest.mark.parametrize(("calls", "is_told"), [(99, True), (101, False)])
def test_an_explainer_that_is_worse_on_a_tenth_of_the_calls_is_said_to_have_had_fewer(
    calls, is_told
):
    scores = results({"a": [0.9, 0.91, 0.9], "b": [0.5, 0.52, 0.5]})
    costs = results({"a": [1_000] * 3, "b": [calls] * 3}, metric="queries").query("explainer != ''")
    verdict = verdict_of(pd.concat([scores, costs], ignore_index=True))
    assert "Detectably worse: b" in verdict
    assert ("b did worse with under a tenth" in verdict) == is_told


def test_a_half_finished_fold_does_not_decide_the_verdict():
    assert verdict_on(early=[0.5, 0.6, 0.5], late=[0.9, 0.9]).startswith("late scores highest")


def test_three_explainers_at_100_percent_tie():
    result = wc.bench(**SMALL, explainers="shapley,kernel_shap,exact_shapley")
    assert set(result.table.query("metric == 'exact_match'")["value"]) == {1}
    assert result.verdict.startswith("exact_shapley, kernel_shap and shapley tie")


def test_means_that_differ_only_by_the_order_of_a_sum_tie():
    assert 0.1 + 0.7 != 0.8
    assert verdict_on(b=[0.8, 0.8], a=[0.1 + 0.7] * 2).startswith("a and b tie")


def test_an_explainer_is_worse_only_if_it_is_behind_all_that_tie():
    steady, erratic, behind = [0.8] * 4, [1, 0.6, 1, 0.6], [0.7, 0.71, 0.7, 0.71]
    assert "Detectably worse: c" in verdict_on(a=steady, c=behind)
    assert "them on 4 networks: c" in verdict_on(a=steady, b=erratic, c=behind)


@pytest.mark.parametrize("scores", [[0, 0, 0], [0.1, 0.12, 0.11], [0.05]])
def test_the_best_of_explainers_at_chance_is_not_crowned(scores):
    verdict = verdict_on(a=scores, b=np.zeros(len(scores)))
    assert verdict.startswith("No explainer is shown to beat chance")


@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_explainers_and_data_sets_changes_no_verdict(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice([0.5, 0.75, 1, np.nan], (2, 3, 4), p=[0.1, 0.2, 0.65, 0.05])
    chosen = dict(zip("abcde", rng.integers(3, size=5), strict=True))
    table = pd.concat(
        results({name: kinds[number, kind] for name, kind in chosen.items()}, dataset=dataset)
        for number, dataset in enumerate("xy")
    )
    pairs = table[table["explainer"] != ""].assign(metric="pair_auc")
    table = pd.concat([table, pairs], ignore_index=True)
    shuffled = table.sample(frac=1, random_state=seed, ignore_index=True)
    assert verdict_of(shuffled) == verdict_of(table)


def broken(model, rows):
    raise ValueError("no")


def sets(model, rows):
    return [{"f1", "f2"}] * len(rows)


@pytest.mark.parametrize("others", [[], [sets], ["exact_interactions"], ["lime"], ["random"]])
def test_an_explainer_that_always_fails_is_named_whatever_the_others_return(others):
    result = wc.bench(**SMALL, max_rows=8, explainers=[*others, broken])
    assert "Failed in 2 of 2 folds: broken." in result.verdict


def test_failures_of_the_only_explainer_and_of_a_control_are_named():
    assert "Failed in 2 of 4 folds: a." in verdict_on(a=[1, np.nan, 1, np.nan])
    assert "Failed in 1 of 2 folds: random." in verdict_on(a=[1, 1], random=[0.1, np.nan])


def test_a_data_set_with_no_model_is_named_and_blames_no_explainer():
    table = pd.concat([results({"a": [1, 1]}), results({"a": [np.nan] * 2}, 0, dataset="e")])
    verdict = verdict_of(table.reset_index(drop=True))
    assert verdict.endswith("fitting failed: 2 of 4 folds, on `e`.")


@pytest.mark.parametrize(
    ("models", "explainers"), [("forest", "saliency,lrp"), ("svm,boosting", "deeplift")]
)
def test_a_benchmark_in_which_nothing_can_run_is_refused(models, explainers, tmp_path):
    with pytest.raises(wc.InputError, match="needs gradients"):
        wc.bench(**SMALL, models=models, explainers=explainers, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_equal_explainers_are_rarely_told_apart():
    draws = np.random.default_rng(0).normal(0.7, 0.05, size=(150, 6, 10))
    verdicts = [verdict_on(**dict(zip("abcdef", scores, strict=True))) for scores in draws]
    false_findings = sum("Detectably worse" in verdict for verdict in verdicts)
    assert false_findings <= stats.binom.ppf(0.99, len(draws), 0.05)


@pytest.mark.parametrize(
    ("other", "rows", "is_detected"),
    [(0.95, 20, False), (0.95, 5_000, True), (0, 1, False), (0, 20, True)],
)
def test_a_gap_that_is_the_same_on_every_network_is_only_as_sure_as_its_rows(
    other, rows, is_detected
):
    verdict = verdict_on(rows, a=[1] * 3, b=[other] * 3)
    assert ("Detectably worse: b" in verdict) == is_detected


def test_a_gap_on_every_row_has_the_p_value_of_a_sign_test():
    assert network_p_value([np.ones(2)], 4) == stats.binomtest(4, 4).pvalue


def test_four_of_four_rows_leave_at_least_the_exact_binomial_margin():
    result = wc.bench(**SMALL, explainers="exact_shapley", max_rows=4)
    row = result.summary().set_index("metric").loc["exact_match"]
    of_rows = 1 - stats.binomtest(4, 4).proportion_ci().low
    of_networks = 0.2 * stats.binomtest(0, 2).proportion_ci().high
    assert (row["low"], row["high"]) == pytest.approx((1 - np.hypot(of_rows, of_networks), 1))
    assert f"100.0 -{100 * (1 - row['low']):.1f}" in repr(result)


@pytest.mark.parametrize(("networks", "rows"), [(2, 2), (4, 1), (5, 1), (10, 2)])
@pytest.mark.parametrize("truth", [0.2, 0.56, 0.75])
def test_intervals_on_few_rows_cover_the_true_score(networks, rows, truth):
    rng = np.random.default_rng(0)
    skills = rng.beta(20 * truth, 20 * (1 - truth), (300, networks))
    scores = rng.binomial(rows, skills) / rows
    _, lows, highs = np.transpose([network_interval([row], networks * rows) for row in scores])
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.95


def test_intervals_of_skewed_errors_cover_their_mean():
    errors, truth = np.random.default_rng(0).lognormal(0, 0.5, (1_000, 10)), np.exp(0.5**2 / 2)
    _, lows, highs = np.transpose([skewed_interval([row], (0, np.inf)) for row in errors])
    least = stats.binom.ppf(0.01, len(errors), 0.95)
    assert np.sum((lows <= truth) & (truth <= highs)) >= least
