"""What the encoding study measures and concludes."""

import re
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import model_of
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import whycheck as wc
from whycheck.fitting import tuning
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.runs.run import Run
from whycheck.runs.task import Row
from whycheck.studies.encodings.plan import plan_encodings
from whycheck.studies.encodings.settings import EncodingsSettings
from whycheck.studies.encodings.split import explain_locally
from whycheck.studies.encodings.surrogate import imitate, leaves, read_schema, schema_arrays
from whycheck.tables.encoders import Encoder
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
THREE = ["ordinal", "onehot", "dummy"]
QUICK = {"models": "logistic", "particles": 0, "max_rows": 2, "jobs": 1}


def zigzag(rows=200, seed=0):
    """The class alternates along the levels of `a`, which no line in their codes can follow."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(6, size=rows)
    labels = (codes % 2 == 0) ^ (rng.random(rows) < 0.1)
    columns = {"a": np.array(list("pqrstu"))[codes], "b": rng.choice(list("xyz"), rows)}
    return pd.DataFrame(columns | {"class": np.where(labels, "sick", "well")})


def test_the_verdict_finds_that_ordinal_codes_hurt():
    result = wc.compare_encodings(zigzag(), **QUICK)
    accuracy = result.verdict.splitlines()[0]
    assert "onehot beats ordinal" in accuracy
    assert "dummy beats ordinal" in accuracy
    assert " wins" not in accuracy
    groups = result.details("groups").query("grouped == 'balanced_accuracy'")
    assert groups.set_index("encoding")["group"].to_dict() == {
        "onehot": 1,
        "dummy": 1,
        "ordinal": 2,
    }


def test_shuffled_labels_give_chance_and_no_winner():
    aucs = []
    for seed in range(6):
        table = zigzag(150, seed)
        table["class"] = np.random.default_rng(seed).choice(["sick", "well"], 150, p=[0.3, 0.7])
        settings = QUICK | {"models": "svm", "particles": 2, "steps": 0, "tuning_folds": 2}
        result = wc.compare_encodings(table, encodings="ordinal,onehot", splits=4, **settings)
        assert result.verdict.startswith("Accuracy: no detectable difference")
        assert "not shown to beat the majority baseline" in result.verdict
        aucs.append(result.table.query("metric == 'auc' and model == 'svm'")["value"].mean())
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("balance", ["smoten", "smote"])
def test_tuning_scores_each_real_training_row_once_and_never_learns_from_it(balance, monkeypatch):
    table = zigzag(90).assign(tag=np.random.default_rng(1).normal(size=90))
    table["class"] = np.where(np.arange(90) < 25, "sick", "well")
    given = QUICK | {"tables": table, "encodings": "onehot", "particles": 1, "steps": 0}
    task = plan_encodings(EncodingsSettings.of(given | {"balance": balance})).tasks[0]
    seen, predict = [], tuning._predict
    monkeypatch.setattr(tuning, "_predict", lambda *args: seen.append(args[1]) or predict(*args))
    list(task.run(task.parts))
    training, test = task.dataset.split(0, 0)
    scored = []
    for fold in seen:
        real = fold.training.encoding.transform(task.dataset.table.codes)
        rows = [int(np.flatnonzero((real == row).all(axis=1)).item()) for row in fold.inputs]
        assert (task.dataset.labels[rows] == fold.labels).all()
        assert np.ptp(np.bincount(fold.training.labels)) == 0
        assert not np.isin(real[[*rows, *test], -1], fold.training.inputs[:, -1]).any()
        scored += rows
    assert sorted(scored) == training.tolist()


class Linear:
    def __init__(self, columns, squash):
        self.weights, self.squash = np.random.default_rng(0).normal(0, 0.02, columns), squash

    def probabilities(self, inputs):
        second = 0.5 + self.squash(inputs @ self.weights)
        return np.column_stack([1 - second, second])


def case_of(frame, encoding, squash=lambda x: x):
    table = Table.from_frame(frame)
    fitted = Encoder(encoding).fit(table, table.codes[:100], np.arange(100) % 2, 0).encoding
    queries = Queries(model_of(Linear(len(fitted.columns), squash), fitted))
    targets = queries.at(table.codes).argmax(axis=1)
    return table, Case(queries, table.attributes, table.codes, targets, table.codes[:100], 0)


@pytest.mark.parametrize("encoding", ["ordinal", "onehot"])
def test_shapley_values_of_an_additive_model_have_a_local_r2_of_1(encoding):
    scores, _ = explain_locally(case_of(zigzag(120), encoding)[1], "attribute", 0)
    assert (scores["local_r2"], scores["local_fidelity"]) == pytest.approx((1, 1))
    assert (scores["local_mse"], scores["additivity_error"]) == pytest.approx((0, 0))
    assert scores["local_r2_floor"] < 0.5


@pytest.mark.parametrize("encoding", ["ordinal", "onehot", "dummy", "binary", "target", "native"])
def test_each_row_meets_one_rule_which_gives_the_trees_class(encoding):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a`b c": rng.choice(['say "hi"', "back\\slash", "[red]", "é", None], 150),
            "not": pd.Categorical(rng.integers(5, size=150), ordered=True),
            "size": np.where(rng.random(150) < 0.2, np.nan, rng.normal(size=150)),
            "flag": rng.random(150) < 0.5,
        }
    )
    table, case = case_of(frame, encoding, lambda x: np.sin(300 * x) / 2)
    scores, arrays = imitate(case)
    found = list(leaves(read_schema(schema_arrays(table)), arrays))
    met = np.array([wc.Rule(leaf.rule).evaluate(frame) for leaf in found])
    assert (met.sum(axis=0) == 1).all()
    assert met[:, :100].sum(axis=1).tolist() == [leaf.training_rows for leaf in found]
    classes = np.array([leaf.predicts for leaf in found])[met.argmax(axis=0)]
    assert (classes == arrays["surrogate_classes"]).all()
    assert scores["surrogate_fidelity"] == pytest.approx(
        metrics.matthews_corrcoef(case.targets, classes)
    )
    assert scores["surrogate_leaves"] == len(found) > 5


@cache
def any_run():
    return wc.compare_encodings(zigzag(100), splits=1, encodings="ordinal", **QUICK)._run


def result_of(values, order=THREE, **given):
    """A run whose scores are given, as splits x encodings for each model and metric."""
    real = any_run()
    rows = [
        vars(
            Row(
                dataset="data",
                truth="",
                model=model,
                encoding=encoding,
                repeat=split,
                metric=metric,
                value=value,
            )
        )
        for model, by_metric in values.items()
        for metric, scores in ({"accuracy": 0 * next(iter(by_metric.values()))} | by_metric).items()
        for split, each in enumerate(scores)
        for encoding, value in zip(THREE, each, strict=True)
    ]
    table = pd.concat([real.table.query("encoding == ''"), pd.DataFrame(rows)])
    settings = real.manifest.settings | {"models": list(values), "encodings": order} | given
    run = Run(real.manifest.model_copy(update={"settings": settings, "tasks": {}}))
    run.table, run.data = table, real.data
    return wc.Result(run, None)


NOISE = np.random.default_rng(0).normal(0.7, 0.01, (10, 3))


def test_a_winner_is_named_with_its_corrected_margin():
    scores = NOISE + np.array([0, 0.2, 0.1])
    result = result_of({"mlp": {"balanced_accuracy": scores}})
    gaps = scores[:, 1] - scores[:, 2]
    low, high = stats.t.interval(0.95, 9, gaps.mean(), np.sqrt((0.1 + 0.25) * gaps.var(ddof=1)))
    assert (
        f"onehot wins: onehot beats dummy by {gaps.mean():.3f} "
        f"(95% interval {low:.3f} to {high:.3f})"
    ) in result.verdict
    tests = result.details("comparisons").sort_values("p_value")
    holm = np.maximum.accumulate(tests["p_value"] * [3, 2, 1])
    assert tests["holm_p_value"].tolist() == pytest.approx(holm.tolist())


def test_opposite_effects_on_two_models_do_not_cancel_in_silence():
    effect = np.array([0.2, 0, 0])
    both = {"mlp": NOISE + effect, "svm": NOISE[::-1] - effect}
    verdict = result_of({name: {"balanced_accuracy": each} for name, each in both.items()}).verdict
    assert "For mlp, ordinal beats" in verdict
    assert "beats ordinal" in verdict.partition("For svm")[2]


def test_a_lead_over_all_models_says_which_model_it_comes_from():
    both = {"mlp": NOISE + np.array([0.01, 0, 0]), "svm": NOISE + np.array([0.29, 0, 0])}
    verdict = result_of({name: {"balanced_accuracy": each} for name, each in both.items()}).verdict
    rival, least, most = re.search(
        r"ordinal over (\w+) runs from (\S+) for mlp to (\S+) for svm", verdict
    ).groups()
    noise = (NOISE[:, 0] - NOISE[:, THREE.index(rival)]).mean()
    assert (float(least), float(most)) == pytest.approx((0.01 + noise, 0.29 + noise), abs=6e-4)


def test_a_mean_gap_that_is_ruled_out_does_not_hide_a_larger_one_of_one_model():
    rng = np.random.default_rng(0)
    values = {f"m{n}": {"balanced_accuracy": rng.normal(0.7, 0.01, (3, 3))} for n in range(4)}
    values["m3"]["balanced_accuracy"][:, 2] -= [0.2, 0.3, 0.4]
    accuracy = result_of(values).verdict.splitlines()[0]
    assert "no detectable difference" in accuracy
    assert re.search(
        r"For m3 alone, a larger gap is not ruled out: \w+ leads dummy by 0.(29|30)", accuracy
    )


def test_a_gap_that_is_the_same_in_every_split_gets_no_interval():
    verdict = result_of({"mlp": {"balanced_accuracy": np.tile([0.7, 0.6, 0.5], (10, 1))}}).verdict
    assert "ordinal beats onehot by 0.100 in every split." in verdict


@pytest.mark.parametrize(("model", "is_cut"), [("svm", True), ("lightgbm", False)])
def test_advice_on_rows_names_the_sample_that_would_cut_them(model, is_cut):
    verdict = result_of({model: {"balanced_accuracy": NOISE}}, sample=150).verdict
    assert ("with --sample raised to match" in verdict) == is_cut


def test_the_local_verdict_says_when_the_order_is_right_and_the_size_is_not():
    scores = {"local_fidelity": NOISE, "local_fidelity_ceiling": NOISE, "local_r2": NOISE}
    verdict = result_of(
        {"mlp": scores | {"local_r2_ceiling": NOISE + np.array([0, 0.25, 0])}}
    ).verdict
    assert "mlp with onehot falls 0.25 short of that fit" in verdict


def test_an_encoding_that_lacks_one_split_is_not_ranked():
    scores = NOISE + np.array([0.2, 0, 0])
    scores[3, 0] = np.nan
    accuracy = result_of({"mlp": {"balanced_accuracy": scores}}).verdict.splitlines()[0]
    assert "no detectable difference" in accuracy
    assert "Not ranked, for lack of a score on some splits: ordinal for mlp" in accuracy


def test_a_tuning_score_far_above_the_test_score_is_warned_of():
    tuned = NOISE + np.array([0.05, 0.2, 0])
    verdict = result_of({"mlp": {"balanced_accuracy": NOISE, "tuning_score": tuned}}).verdict
    assert "above the test score for mlp (onehot)." in verdict


def test_the_errors_of_the_papers_table_7_give_its_borda_ranks():
    errors = {
        "mlp": [[0.4, 0.382, 0.382], [0.128, 0.164, 0.164], [0.041, 0.090, 0.076]],
        "svm": [[0.4, 0.346, 0.346], [0.237, 0.237, 0.219], [0.030, 0.063, 0.060]],
    }
    names = ("accuracy_error", "surrogate_error", "local_mse")
    given = {
        m: dict(zip(names, np.array(each)[:, None], strict=True)) for m, each in errors.items()
    }
    found = result_of(given).details("tradeoff").query("model != '(all)'")
    assert found["place"].tolist() == [1, 3, 2, 2, 3, 1]
    assert found["unbeaten"].tolist() == [True, False, True, True, False, True]


def test_the_accuracy_verdict_can_rest_on_auc():
    scores = {
        "balanced_accuracy": NOISE + np.array([0.2, 0, 0]),
        "auc": NOISE + np.array([0, 0, 0.2]),
    }
    assert result_of({"mlp": scores}).verdict.startswith("Accuracy: ordinal wins")
    result = result_of({"mlp": scores}, accuracy_metric="auc")
    assert result.verdict.startswith("Accuracy: dummy wins")
    assert set(result.details("comparisons")["metric"]) == {"auc"}


def test_tuning_for_auc_maximises_that_of_scikit_learn():
    given = QUICK | {"tables": zigzag(), "encodings": "ordinal", "particles": 1, "steps": 0}
    task = plan_encodings(EncodingsSettings.of(given | {"accuracy_metric": "auc"})).tasks[0]
    [part] = task.run(task.parts)
    training, _ = task.dataset.split(0, 0)
    folds = [[np.searchsorted(training, rows) for rows in f] for f in task.tuning_rows(training)]
    predicted = cross_val_predict(
        LogisticRegression(C=part.arrays["setting_values"][0]),
        task.dataset.table.codes[training],
        task.dataset.labels[training],
        cv=folds,
        method="predict_proba",
    )
    expected = metrics.roc_auc_score(task.dataset.labels[training], predicted[:, 1])
    stored = {row.metric: row.value for row in part.rows}
    assert stored["tuning_score"] == pytest.approx(expected, abs=1e-3)


def found_share(gap, spread, splits):
    """How often the first of Holm's three tests finds a gap, in Nadeau and Bengio's model."""
    rng = np.random.default_rng(0)
    shared = rng.normal(0, spread * np.sqrt(0.25), (20_000, 1))
    gaps = gap + shared + rng.normal(0, spread, (20_000, splits))
    t = gaps.mean(axis=1) / np.sqrt((1 / splits + 0.25) * gaps.var(axis=1, ddof=1))
    return (t > stats.t.isf(0.05 / 3 / 2, splits - 1)).mean()


@pytest.mark.parametrize("splits", [2, 10, 40])
def test_no_difference_gives_the_gap_ruled_out_and_a_size_that_would_find_half_of_it(splits):
    scores = np.random.default_rng(1).normal(0.7, 0.02, (splits, 3))
    verdict = result_of({"mlp": {"balanced_accuracy": scores}}).verdict.splitlines()[0]
    bounds = {
        stats.t.ppf(0.975, splits - 1, gaps.mean(), np.sqrt(1 / splits + 0.25) * spread): spread
        for first, second in permutations(scores.T, 2)
        for gaps in [first - second]
        for spread in [gaps.std(ddof=1)]
    }
    reach, spread = max(bounds.items())
    assert 0 <= float(re.search(r"A gap above (\S+) is ruled out", verdict)[1]) - reach < 0.001
    if splits == 2:
        enough = int(re.search(r"take about (\d+) splits", verdict)[1])
        assert found_share(reach / 2, spread, enough) > 0.8 > found_share(reach / 2, spread, 3)
    else:
        rows = int(re.search(r"take about (\d+) rows; more splits alone cannot", verdict)[1])
        smaller = spread * np.sqrt(100 / rows)
        assert found_share(reach / 2, smaller, splits) == pytest.approx(0.8, abs=0.02)
        assert found_share(reach / 2, spread, 300) < 0.8


def test_a_gap_that_never_varies_rules_nothing_out():
    verdict = result_of({"mlp": {"balanced_accuracy": np.tile([0.7, 0.7, 0.75], (3, 1))}}).verdict
    assert "ruled out" not in verdict
    assert "could miss a gap of any size" in verdict


@pytest.mark.parametrize(
    ("shortfall", "words"),
    [
        (0.0125, "within 0.013 of that of the best additive fit, so this score mostly tells"),
        (0.05, "mlp with onehot lies 0.050 from that of the best additive fit"),
    ],
)
def test_the_local_verdict_tells_additivity_only_near_the_ceiling(shortfall, words):
    ceiling = NOISE + np.array([0, shortfall, 0.001])
    scores = {"local_fidelity": NOISE, "local_fidelity_ceiling": ceiling}
    assert words in result_of({"mlp": scores}).verdict
