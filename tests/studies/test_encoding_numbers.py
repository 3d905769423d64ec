"""Encodings of numbers, and studies of a quantity."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn import preprocessing as steps
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import whycheck as wc
from whycheck.fitting.balancing import training_set
from whycheck.fitting.families import resolve_families
from whycheck.fitting.tuning import fit_model
from whycheck.stats._means import lucky_lead
from whycheck.tables.encoders import Encoder, resolve_numbers
from whycheck.tables.number_encoders import NUMBERS
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
QUICK = {"models": "linear", "particles": 0, "max_rows": 2, "jobs": 1}


def valley(rows=300, seed=0):
    """Make a table whose target is high at both ends of `dose`."""
    rng = np.random.default_rng(seed)
    dose, ward = rng.uniform(-2, 2, rows), rng.choice(list("abc"), rows)
    risk = dose**2 + (ward == "b") / 2 + rng.normal(0, 0.4, rows)
    return pd.DataFrame({"dose": dose, "ward": ward, "y": risk})


def encode(spec, numbers, labels):
    """Return every number's columns, and the inputs to learn from, fitted on the first 200."""
    table = Table.from_frame(pd.DataFrame({"x": numbers}))
    encoder = Encoder("onehot", numbers=resolve_numbers([spec])[0])
    encoding, inputs = encoder.fit(table, table.codes[:200], labels[:200], 0)
    return encoding.transform(table.codes), inputs


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("standard", steps.StandardScaler()),
        ("quantile", steps.QuantileTransformer()),
        ("bins(n_bins=4)", steps.KBinsDiscretizer(4, encode="onehot-dense")),
        ("spline", steps.SplineTransformer()),
    ],
)
def test_numbers_are_encoded_as_by_scikit_learn_on_the_training_rows(name, peer):
    dose, _, risk = valley().to_numpy().T
    dose = dose.astype(float)[:, None]
    columns, _ = encode(name, dose[:, 0], risk.astype(float))
    assert columns == pytest.approx(peer.fit(dose[:200]).transform(dose))


@pytest.mark.parametrize("offset", [0, 1e9])
def test_tree_bins_are_the_leaves_of_a_tree_even_for_large_numbers(offset):
    table = valley()
    tree = DecisionTreeRegressor(max_leaf_nodes=10, min_samples_leaf=0.05)
    leaves = tree.fit(table[["dose"]][:200], table["y"][:200]).apply(table[["dose"]])
    columns, _ = encode("tree_bins", table["dose"] + offset, table["y"].to_numpy())
    assert (columns.sum(axis=1) == 1).all()
    assert metrics.adjusted_rand_score(leaves, columns.argmax(axis=1)) == 1


@pytest.mark.parametrize("name", NUMBERS)
def test_test_rows_have_no_say_and_a_gap_is_marked(name):
    dose, labels = valley()["dose"].mask(np.arange(300) % 10 == 0), np.arange(300) % 2
    columns, inputs = encode(name, dose, labels)
    assert (columns[:, -1] == dose.isna()).all()
    assert inputs == pytest.approx(columns[:200])
    assert encode(name, np.r_[dose[:200], 50 * dose[200:]], labels)[1] == pytest.approx(inputs)


def test_a_transformer_that_reads_the_labels_is_cross_fitted():
    numbers, labels = np.random.default_rng(0).normal(size=(2, 200))
    columns, inputs = encode(steps.TargetEncoder(smooth=0), numbers, labels)
    assert columns[:, 0] == pytest.approx(labels)
    assert abs(np.corrcoef(inputs[:, 0], labels)[0, 1]) < 0.3


def test_a_transformer_whose_output_depends_on_the_batch_is_declined():
    with pytest.raises(wc.NotSupported):
        encode(steps.FunctionTransformer(stats.zscore), valley()["dose"], np.arange(300) % 2)


@pytest.mark.parametrize("is_quantity", [True, False])
def test_bins_and_splines_win_a_valley_for_a_linear_model_and_not_for_a_booster(is_quantity):
    table = valley().assign(y=lambda rows: rows["y"] if is_quantity else rows["y"] > 1.2)
    study = QUICK | {"models": "linear,boosting", "balance": "none"}
    result = wc.compare_encodings(
        table, "y", encodings="onehot", numbers="standard,bins,spline", **study
    )
    found = result.details("comparisons").query("question == 'accuracy' and holm_p_value < 0.05")
    beat_it = found.query("second == 'onehot+standard' and model != '(all)'")
    assert sorted(beat_it[["model", "first"]].to_numpy().tolist()) == [
        ["linear", "onehot+bins"],
        ["linear", "onehot+spline"],
    ]


def test_encodings_are_crossed_and_a_transformer_takes_the_name_that_it_is_given():
    def studied(table, **given):
        result = wc.compare_encodings(table, "y", splits=1, **given, **QUICK)
        return result.summary().query("metric == 'r2' and encoding != ''").set_index("encoding")

    numbers = [
        {"square": steps.FunctionTransformer(np.square)},
        "s=sklearn.preprocessing:Binarizer",
    ]
    found = studied(valley(), encodings="onehot,target,signed", numbers=numbers)
    assert set(found.index) == {"signed", "onehot+square", "onehot+s", "target+square", "target+s"}
    assert found.loc["onehot+s", "mean"] < 0.2 < 0.8 < found.loc["target+square", "mean"]
    assert list(studied(valley().drop(columns="ward"), numbers=numbers).index) == ["square", "s"]


def test_a_regressors_scores_are_those_of_scikit_learn_and_its_rules_give_the_trees_values(
    tmp_path,
):
    table = valley().assign(y=lambda rows: 1e4 * (rows["y"] + rows["dose"]))
    wc.compare_encodings(table, "y", encodings="onehot", splits=1, out=tmp_path, **QUICK)
    result = wc.load(tmp_path)
    [arrays] = [part.arrays for part in result._run.parts if "predictions" in part.arrays]
    test, training = table.iloc[arrays["test_rows"]], table.drop(index=arrays["test_rows"])
    inputs = pd.get_dummies(table.drop(columns="y"))
    inputs["dose"] /= training["dose"].std(ddof=0)
    predicted = (
        Ridge().fit(inputs.loc[training.index], training["y"]).predict(inputs.loc[test.index])
    )
    scores = result.table.set_index(["model", "metric"])["value"]
    for model, said in {"linear": predicted, "mean": [training["y"].mean()] * len(test)}.items():
        assert scores[model, "r2"] == pytest.approx(metrics.r2_score(test["y"], said))
        error = metrics.mean_absolute_error(test["y"], said)
        assert scores[model, "mean_absolute_error"] == pytest.approx(error)
    rules = result.details("rules")
    met = np.array([wc.Rule(rule).evaluate(training) for rule in rules["rule"]])
    assert met.sum(axis=1).tolist() == rules["training_rows"].tolist()
    met = np.array([wc.Rule(rule).evaluate(test) for rule in rules["rule"]])
    imitation = rules["predicts"].to_numpy()[met.argmax(axis=0)]
    assert scores["linear", "surrogate_fidelity"] == pytest.approx(
        stats.spearmanr(predicted, imitation).statistic
    )
    error = 1 - metrics.r2_score(predicted, imitation)
    assert scores["linear", "surrogate_error"] == pytest.approx(error)
    assert scores["linear", "local_r2"] == pytest.approx(1)


def test_no_score_but_the_mean_error_depends_on_the_targets_unit(monkeypatch):
    monkeypatch.setattr("whycheck.studies.encodings.sample.Sample.fingerprint", "same splits")
    study = QUICK | {"models": "svm", "encodings": "target", "numbers": "tree_bins", "splits": 1}
    small, large = (
        wc.compare_encodings(valley().eval(f"y = y * {unit}"), "y", **study)
        .summary()
        .query("metric not in ['mean_absolute_error', 'additivity_error']")["mean"]
        for unit in (2.0**-30, 2.0**30)
    )
    assert small.to_numpy() == pytest.approx(large.to_numpy())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "peer"),
    [("mlp", MLPRegressor(hidden_layer_sizes=8, random_state=3)), ("svm", SVR(C=3))],
)
def test_the_fast_regressors_predict_as_scikit_learns(name, peer):
    table, risk = Table.from_frame(valley()[["dose", "ward"]]), 50 * valley()["y"].to_numpy()
    training = training_set(table, table.codes, risk, Encoder("onehot"), "none", 0)
    [family] = resolve_families([name], is_regression=True)
    model = fit_model(family, training, 3, {"C": 3} if name == "svm" else {"hidden_layer_sizes": 8})
    standard = peer.fit(training.inputs, stats.zscore(risk)).predict(training.inputs)
    assert model.predict(table.codes)[:, 1] == pytest.approx(risk.mean() + risk.std() * standard)


def test_a_guess_at_its_best_scale_passes_the_lucky_lead_once_in_forty():
    values, guesses = stats.zscore(np.random.default_rng(0).normal(size=(2, 8_000, 80)), axis=2)
    gains = (values * guesses).mean(axis=1).clip(min=0) ** 2
    assert (gains > lucky_lead("r2", np.array([80]), 1, 0.25)).mean() == pytest.approx(0.025, 0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_quantity_gives_no_winner(seed):
    table = valley(120, seed).assign(y=np.random.default_rng(seed + 9).lognormal(0, 2, 120))
    # The SVM predicts about the median, which is often nearer than the mean.
    study = QUICK | {
        "models": "svm",
        "encodings": "onehot",
        "numbers": "standard,bins",
        "splits": 4,
    }
    assert wc.compare_encodings(table, "y", **study).details("winners").empty


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"numbers": "onehot"}, "encoding of categories. Those of numbers are standard, quantile"),
        ({"numbers": "bin"}, "Did you mean `bins`"),
        ({"numbers": "bins(n_bin=3)"}, "Did you mean `n_bins`"),
        ({"numbers": "bins(n_bins=1)"}, "cannot be fitted.*n_bins"),
        ({"numbers": "tree_bins(max_leaf_nodes=1)"}, "cannot be fitted.*max_leaf_nodes"),
        ({"numbers": {"bins": make_pipeline(steps.StandardScaler())}}, "already names"),
        ({"numbers": "bins", "encodings": "signed"}, "encodes numbers itself"),
        ({"numbers": "bins", "read": {"drop": ["dose"]}}, "no attribute is numeric"),
        ({"accuracy_metric": "auc"}, "`accuracy_metric` is for classes"),
        ({"preset": "paper"}, "`preset` is for classes"),
        ({"models": LogisticRegression()}, "no regressor"),
        ({"tables": valley(40)}, "needs 50 rows"),
        ({"tables": valley().assign(y=np.r_[0.5, np.zeros(299)])}, "has no R²"),
        ({"tables": valley().eval("y = y > 1"), "tune_for": "r2"}, "holds classes"),
        ({"tables": [valley(), valley().eval("y = y > 1")]}, "Study them apart"),
    ],
)
def test_a_study_that_makes_no_sense_is_refused_with_the_cause(given, cause):
    with pytest.raises(wc.InputError, match=cause):
        wc.compare_encodings(**QUICK | {"tables": valley(), "target": "y"} | given)
