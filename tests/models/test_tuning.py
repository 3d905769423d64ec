import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import rosen
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from whycheck.fitting.balancing import TrainingSet, balance_codes, deal_folds, training_set
from whycheck.fitting.families import resolve_families
from whycheck.fitting.tuning import fit_model, maximise, space_of
from whycheck.tables.encoders import Encoder
from whycheck.tables.table import Table


def rastrigin(x):
    return (x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum()


def ackley(x):
    waves = np.exp(np.cos(2 * np.pi * x).mean())
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((x**2).mean())) - waves


@pytest.mark.parametrize(
    ("function", "optimum"), [(lambda x: x @ x, 0), (rosen, 1), (rastrigin, 0), (ackley, 0)]
)
def test_the_swarm_finds_the_optimum_of_standard_functions(function, optimum):
    # Off centre, so that a pull toward the middle of the cube would not pass.
    point, best = maximise(lambda at: -function(8 * at - 3), 2, 30, 200, np.random.default_rng(0))
    assert 8 * point - 3 == pytest.approx(optimum, abs=1e-2)
    assert best == pytest.approx(0, abs=1e-4)


def test_the_swarm_spends_its_budget_inside_the_cube():
    asked = []
    _, best = maximise(lambda at: asked.append(at) or at.sum(), 3, 6, 5, np.random.default_rng(0))
    assert np.shape(asked) == (36, 3)
    assert np.min(asked) >= 0
    assert np.max(asked) <= 1
    assert best == np.sum(asked, axis=1).max()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("classes", "rows", "alpha"), [(2, 90, 0.01), (2, 430, 5), (4, 250, 0.1)])
def test_the_compiled_perceptron_equals_scikit_learns(classes, rows, alpha):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, 5))
    labels = (inputs[:, :classes] + rng.normal(size=(rows, classes))).argmax(axis=1)
    settings = {"hidden_layer_sizes": 7, "alpha": alpha, "learning_rate_init": 0.02}
    theirs = MLPClassifier(random_state=3, **settings).fit(inputs, labels)
    ours = fit_model(resolve_families(["mlp"])[0], TrainingSet(None, inputs, labels), 3, settings)
    assert ours.network.weights[0] == pytest.approx(theirs.coefs_[0], abs=1e-7)
    assert ours.at_inputs(inputs) == pytest.approx(theirs.predict_proba(inputs), abs=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("settings", [{"C": 0.01, "gamma": 0.001}, {"C": 30, "gamma": 0.2}, {}])
def test_a_machines_probabilities_rise_with_scikit_learns_margins(classes, settings):
    labels = np.arange(53 * classes) % classes
    inputs = np.random.default_rng(0).normal(size=(len(labels), 4)) + 0.7 * labels[:, None]
    ours = fit_model(resolve_families(["svm"])[0], TrainingSet(None, inputs, labels), 0, settings)
    theirs = SVC(break_ties=True, **settings).fit(inputs, labels)
    assert (ours.at_inputs(inputs).argmax(axis=1) == theirs.predict(inputs)).all()
    if classes == 2:
        expected = expit(ours.slope * theirs.decision_function(inputs))
        assert ours.at_inputs(inputs)[:, 1] == pytest.approx(expected)


@pytest.mark.parametrize("cost", [0.01, 1])
def test_a_machines_log_odds_need_no_rescaling(cost):
    labels = np.arange(602) % 2
    inputs = np.random.default_rng(0).normal(labels - 0.5)[:, None]
    settings = {"C": cost, "gamma": 0.001}
    ours = fit_model(resolve_families(["svm"])[0], TrainingSet(None, inputs, labels), 0, settings)
    # So wide a kernel cannot overfit, and the best factor on calibrated log odds is 1.
    refitted = LogisticRegression(fit_intercept=False).fit(
        np.diff(ours.at_inputs(inputs, "logit")), labels
    )
    assert refitted.coef_.item() == pytest.approx(1, abs=0.05)


def test_a_setting_that_the_user_fixes_is_not_tuned():
    assert list(space_of(resolve_families(["svm(C=2)"])[0])) == ["gamma"]


def test_folds_share_out_each_class_evenly():
    labels = np.repeat([0, 1, 2], [50, 4, 17])
    counts = pd.crosstab(labels, deal_folds(labels, 10, np.random.default_rng(0))).to_numpy()
    assert np.ptp(counts, axis=1).max() == np.ptp(counts.sum(axis=0)) == 1


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(list("pqrs"), 80) for name in "abc"}
    return pd.DataFrame(columns | {"x": np.append(np.nan, rng.normal(size=79))})


LABELS = np.repeat([0, 1, 2], [45, 12, 3])


@pytest.mark.parametrize("columns", ["abc", "abx", "x"])
def test_balancing_keeps_the_real_rows_and_uses_only_their_values(frame, columns):
    table = Table.from_frame(frame[list(columns)])
    codes, labels = balance_codes(table, table.codes[:60], LABELS, 0)
    assert np.bincount(labels).tolist() == [45] * 3
    assert (codes[:60] == table.codes[:60]).all()
    assert all(set(column[60:]) <= set(column[:60]) for column in codes.T)


def test_only_plain_smote_makes_impossible_rows(frame):
    table = Table.from_frame(frame[list("abc")])
    for balance in ("smoten", "smote"):
        encoding, inputs, _ = training_set(
            table, table.codes[:60], LABELS, Encoder("onehot"), balance, 0
        )
        fractional = (inputs.astype(np.float32) % 1 != 0).any(axis=1)
        assert (encoding.impossible(inputs) == fractional).all()
        assert fractional.any() == (balance == "smote")


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from(["none", "smoten", "smote"]))
def test_frequencies_are_shares_of_the_real_training_rows(seed, balance):
    towns = pd.Series(np.random.default_rng(seed).zipf(1.5, 80).clip(max=20)).astype("category")
    table, labels = Table.from_frame(towns.to_frame("town")), (np.arange(60) < 12).astype(int)
    training = training_set(table, table.codes[:60], labels, Encoder("frequency"), balance, seed)
    expected = towns[:60].value_counts(normalize=True)[towns].to_numpy()
    assert training.encoding.transform(table.codes)[:, 0] == pytest.approx(expected)
    assert training.inputs[:60, 0] == pytest.approx(expected[:60])
