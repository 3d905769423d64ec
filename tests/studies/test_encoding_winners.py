"""Who may win an encoding study: no model that guesses, and nobody by being listed first."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from test_encoding_study import NOISE, QUICK, THREE, result_of

import whycheck as wc
from whycheck.stats._means import lucky_lead
from whycheck.studies.encodings.metrics import ERRORS

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
FIDELITIES = ("surrogate_fidelity", "local_fidelity")


def test_an_encoding_under_which_the_model_learns_nothing_wins_nothing():
    rng = np.random.default_rng(0)
    codes = rng.integers(6, size=(600, 7))
    signal = np.array([1, -1, 0, 0, -1, 1])[codes].sum(axis=1) + rng.logistic(size=600) / 2
    table = pd.DataFrame(np.array(list("pqrstu"))[codes]).add_prefix("c").assign(y=signal > 0)
    result = wc.compare_encodings(table, "y", splits=5, **QUICK)
    accuracy = result.summary().query("metric == 'balanced_accuracy'").set_index("encoding")["mean"]
    assert accuracy["ordinal"] < 0.55 < 0.8 < accuracy["onehot"]
    assert "ordinal" not in set(
        result.details("comparisons").query("question != 'accuracy'")["first"]
    )
    ordinal = result.details("tradeoff").set_index("encoding").loc["ordinal"]
    assert np.isnan(ordinal["place"])
    assert not ordinal["unbeaten"]
    assert not result.details("winners").query("encoding == 'ordinal'")["splits_won"].any()
    assert not result.details("places").query("encoding == 'ordinal' and place == 1")["count"].any()
    assert result.verdict.count("not shown to beat the baseline: ordinal for logistic") == 3


def easy_to_explain(accuracy):
    """Make scores in which ordinal has this accuracy, and the best of every other score."""
    lead = np.array([0.2, 0, 0])
    return {
        "balanced_accuracy": NOISE + np.array([accuracy - 0.7, 0.25, 0.2]),
        **dict.fromkeys(FIDELITIES, NOISE + lead),
        **dict.fromkeys(ERRORS, NOISE - lead),
    }


def test_a_winner_that_is_detectably_less_accurate_says_so_in_the_same_sentence():
    scores = easy_to_explain(0.75)
    ordinal, onehot, _ = scores["balanced_accuracy"].mean(axis=0)
    for finding in result_of({"mlp": scores})._verdict.findings[1:]:
        assert "ordinal wins" in finding.sentences[0]
        assert f"worse: {ordinal:.3f} against {onehot:.3f} with onehot" in finding.sentences[0]


def test_a_winner_over_all_models_names_the_one_under_which_it_is_less_accurate():
    result = result_of({"mlp": easy_to_explain(0.8), "svm": easy_to_explain(1.1)})
    assert "detectably worse for mlp" in result._verdict.findings[-1].sentences[0]


def test_a_model_that_guesses_neither_sways_the_mean_nor_beats_another_model():
    guessing = easy_to_explain(0.5) | {"balanced_accuracy": NOISE - 0.2}
    sound = dict.fromkeys(guessing, NOISE - 0.1) | {"balanced_accuracy": NOISE + 0.2}
    sizes = dict.fromkeys(["surrogate_depth", "surrogate_leaves"], NOISE)
    result = result_of({"mlp": sound | sizes, "svm": guessing | sizes})
    assert set(result.details("comparisons").query("question != 'accuracy'")["model"]) == {"mlp"}
    assert set(result.details("model_ranks").query("place == 1")["model"]) == {"mlp"}
    assert not result.details("model_tests")["metric"].isin(FIDELITIES).any()


def test_chance_does_not_win_accuracy_by_beating_worse_than_chance():
    result = result_of({"mlp": {"balanced_accuracy": NOISE - np.array([0.2, 0.4, 0.4])}})
    assert result.verdict.startswith("Accuracy: no encoding wins")
    assert result.details("winners").empty


def test_a_model_that_is_perfect_in_each_of_a_few_splits_is_ranked():
    scores = easy_to_explain(1) | {"balanced_accuracy": np.ones((10, 3))}
    result = result_of({"mlp": {name: values[:3] for name, values in scores.items()}})
    assert result.details("tradeoff")["place"].notna().all()


@pytest.mark.parametrize("metric", ["balanced_accuracy", "auc"])
def test_the_lucky_lead_is_that_of_a_model_which_tosses_coins(metric):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [60, 25])
    score = metrics.roc_auc_score if metric == "auc" else metrics.balanced_accuracy_score
    draws = rng.random((400, len(labels)))
    spread = np.std([score(labels, row if metric == "auc" else row > 0.5) for row in draws])
    expected = stats.norm.ppf(0.975) * spread
    assert lucky_lead(metric, np.array([60, 25]), 1, 0.25) == pytest.approx(expected, rel=0.1)


def test_encodings_with_equal_scores_tie_and_both_beat_the_third():
    scores = NOISE[:, [0, 1, 1]] + np.array([0, 0.2, 0.2])
    accuracy = result_of({"mlp": {"balanced_accuracy": scores}}).verdict.splitlines()[0]
    assert re.findall(r"(\w+) beats ordinal", accuracy) == ["dummy", "onehot"]
    assert "tie for the highest mean: dummy, onehot" in accuracy


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_encodings_and_models_changes_no_verdict(seed):
    rng = np.random.default_rng(seed)
    kinds = NOISE + np.array([-0.2, 0.1, 0.2])
    names = ["balanced_accuracy", *FIDELITIES, *ERRORS]
    values = {m: {name: kinds[:, rng.integers(3, size=3)] for name in names} for m in ("a", "b")}
    backwards = result_of(dict(reversed(values.items())), order=THREE[::-1])
    assert backwards.verdict == result_of(values).verdict
