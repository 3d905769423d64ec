import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn import metrics

from whycheck.metrics.behaviour import additivity_error, fresh_masks, local_scores
from whycheck.metrics.predictions import classification_scores


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(2, 4))
def test_classification_scores_equal_scikit_learns_and_scipys(seed, classes):
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(classes), rng.integers(classes, size=20))
    votes = rng.integers(1, 4, (len(labels), classes))
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    predicted, positive = probabilities.argmax(axis=1), seed % 2 if classes == 2 else None
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
    }
    if classes == 2:
        expected["f1"] = metrics.f1_score(labels, predicted, pos_label=positive)
        expected["auc"] = metrics.roc_auc_score(labels == positive, probabilities[:, positive])
        expected["spearman"] = spearmanr(labels, predicted).statistic
    else:
        expected["f1"] = metrics.f1_score(labels, predicted, average="macro")
        expected["auc"] = metrics.roc_auc_score(labels, probabilities, multi_class="ovr")
        expected["spearman"] = metrics.matthews_corrcoef(labels, predicted)
    assert classification_scores(labels, probabilities, positive) == pytest.approx(expected)


def test_a_constant_prediction_scores_chance():
    scores = classification_scores(np.array([0, 0, 0, 1]), np.tile([0.75, 0.25], (4, 1)), 1)
    assert scores == {
        "accuracy": 0.75,
        "balanced_accuracy": 0.5,
        "f1": 0,
        "auc": 0.5,
        "spearman": 0,
    }


@pytest.fixture
def game():
    rng = np.random.default_rng(0)
    return rng.normal(size=(20, 6)), rng.normal(size=20), fresh_masks(6, rng), rng


def test_the_terms_of_an_additive_game_score_1_and_fall_when_shuffled(game):
    terms, base, masks, rng = game
    terms[:, 0] = 0
    worth = base[:, None] + (terms[:, None] * masks).sum(axis=2)
    scores = local_scores(terms, base, masks, worth, rng)
    for name in ("local_r2", "local_fidelity"):
        assert scores[name] == pytest.approx(1)
        assert scores[f"{name}_ceiling"] == pytest.approx(1)
        assert scores[f"{name}_floor"].mean() < 0.4
    shuffled = terms[:, ::-1]
    assert local_scores(shuffled, base, masks, worth, rng)["local_r2"].mean() < 0.2
    assert additivity_error(shuffled, base, base + terms.sum(axis=1)) == pytest.approx(0)


def test_local_scores_equal_scikit_learns_and_scipys_and_stay_under_the_ceiling(game):
    terms, base, masks, rng = game
    claimed = base[:, None] + (terms[:, None] * masks).sum(axis=2)
    worth = np.tanh(claimed) + masks[:, 0] * masks[:, 1]
    scores = local_scores(terms, base, masks, worth, rng)
    for row, pair in enumerate(zip(worth, claimed, strict=True)):
        assert scores["local_r2"][row] == pytest.approx(metrics.r2_score(*pair))
        assert scores["local_mse"][row] == pytest.approx(metrics.mean_squared_error(*pair))
        assert scores["local_fidelity"][row] == pytest.approx(spearmanr(*pair).statistic)
    assert (scores["local_r2"] < scores["local_r2_ceiling"]).all()


def test_a_model_that_never_moves_earns_no_fidelity(game):
    terms, base, masks, rng = game
    scores = local_scores(0 * terms, base, masks, np.tile(base[:, None], len(masks)), rng)
    assert np.isnan([scores["local_r2"], scores["local_fidelity"]]).all()
