from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import (
    FunctionModel,
    flip_scores_by_definition,
    model_of,
    shapley_by_definition,
    without_timings,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_matrix
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.explainers.base import apply_explainer
from whycheck.explainers.registry import resolve_explainers
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.parsing.estimator import as_network
from whycheck.parsing.known import as_native
from whycheck.rules.planted import SHAPES, plant_rule
from whycheck.rules.truth_table import rule_inputs, uniform_shapley
from whycheck.studies.bench.datasets import build_datasets
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings
from whycheck.tables.encoders import Encoder
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

QUICK = {"repeats": 1, "folds": 2, "jobs": 1, "max_rows": 60}
RULE = 'ward in ["a", "b"] and size != "s"'
MUSHROOM = (
    'odor not in ["a", "l", "n"] or `spore-print-color` == "r" or (odor == "n" and '
    '`stalk-surface-below-ring` == "y" and `stalk-color-above-ring` != "n") or '
    '(habitat == "l" and `cap-color` == "w")'
)


def patients(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    levels = {"ward": "abc", "size": "sml", "shift": "dn", "blood": "ABO"}
    return pd.DataFrame({name: rng.choice(list(each), rows) for name, each in levels.items()})


def datasets(**given):
    return build_datasets(BenchSettings.of(given))


def fact(result, metric, **where):
    rows = result.table.query("metric == @metric")
    return rows.loc[(rows[list(where)] == pd.Series(where)).all(axis=1), "value"]


@pytest.mark.parametrize(
    ("file", "rule", "positive"),
    [
        ("mushroom.arff", MUSHROOM, "p"),
        ("monks-1.test", "c2 == c3 or c6 == 1", 1),
        ("monks-3.test", "(c6 == 3 and c5 == 1) or (c6 != 4 and c3 != 3)", 1),
    ],
)
def test_a_known_rule_gives_the_files_labels_and_the_class_is_no_feature(
    reference_data, file, rule, positive
):
    path = reference_data / "uci" / file
    frame, [dataset] = wc.read_table(path), datasets(data=path, rule=rule)
    target = "class" if "class" in frame else "c1"
    np.testing.assert_array_equal(dataset.gold.labels, frame[target] == positive)
    assert dataset.gold.table.names == [name for name in frame if name != target]


def test_the_classic_rules_give_their_tables_labels():
    for dataset in datasets(suite="classic,flows"):
        classes = wc.read_table(dataset.name)["class"]
        np.testing.assert_array_equal(dataset.gold.labels, classes.cat.codes)


def test_monk2_takes_its_truth_from_flips_and_has_167_rows_that_cannot_be_wrong():
    [dataset] = datasets(suite="monk2")
    assert (dataset.truth, dataset.gold.relevant.all(axis=1).sum()) == ("flips", 167)


def test_the_paper_suite_has_22_data_sets_and_10_repeats():
    settings = plan_bench(BenchSettings.of({"suite": "paper"})).manifest.settings
    assert (len(settings["datasets"]), settings["repeats"]) == (22, 10)


@pytest.mark.parametrize(
    "text", [RULE, 'ward == "a" or (ward == "b" xor age > 2)', "ward == other and age <= 1"]
)
def test_flips_and_shapley_over_kinds_of_level_equal_those_over_every_level(text):
    levels = {"ward": list("abcd"), "size": list("sml"), "age": [0.5, 1, 2, 3], "other": list("ab")}
    frame = pd.DataFrame(product(*levels.values()), columns=list(levels))
    [dataset], rule = datasets(data=frame, rule=text, truth="flips"), wc.Rule(text)
    table = dataset.gold.table
    classes = np.zeros(table.sizes, dtype=int)
    classes[tuple(table.codes.T)] = rule.evaluate(frame)
    inputs = rule_inputs(rule, table)
    shapley = uniform_shapley(inputs.truth_table, inputs.states(table.codes), inputs.shares())
    for position, row in list(enumerate(table.codes))[::5]:
        expected = np.array(flip_scores_by_definition(classes, row)) > 0
        np.testing.assert_array_equal(dataset.gold.relevant[position], expected)

        def worth(present, row=row):
            fixed = tuple(row[n] if n in present else slice(None) for n in range(4))
            return np.mean(classes[fixed] == classes[tuple(row)])

        by_definition = shapley_by_definition(worth, 4)[inputs.positions]
        np.testing.assert_allclose(shapley[position], by_definition, atol=1e-12)


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(list(SHAPES)), st.text(min_size=1, max_size=6))
def test_a_planted_rule_is_balanced_and_needs_each_attribute_whatever_the_names(seed, shape, odd):
    frame = patients(seed=seed).replace({"a": odd + "!", "s": odd + "?"}).add_prefix(odd)
    frame = frame.astype("category")
    rule = plant_rule(shape, Table.from_frame(frame), np.random.default_rng(seed))
    assert 0.3 <= rule.evaluate(frame).mean() <= 0.7
    assert rule.relevance(frame).any().sum() == len(SHAPES[shape][1])


def test_rules_are_planted_by_the_seed_and_printed(cli):
    patients().to_csv("patients.csv", index=False)
    rules = [[str(d.rule) for d in datasets(data="patients.csv", seed=n)] for n in (0, 0, 1)]
    assert rules[0] == rules[1] != rules[2]
    flags = ["--explainers", "lime(samples=50)", "--repeats", 1, "--folds", 2, "--jobs", 1]
    shown = " ".join(cli("bench", "--data", "patients.csv", *flags).out.split())
    assert [rule for rule in rules[0] if rule not in shown] == []


def test_a_proxy_is_named_and_trained_away():
    frame = patients().assign(wing=lambda rows: rows["ward"].map({"a": "e", "b": "f", "c": "g"}))
    result = wc.bench(data=frame, rule=RULE, explainers="exact_shapley", **QUICK)
    assert (fact(result, "own_rows_agreement") < 0.99).all()
    assert (fact(result, "rule_agreement") >= 0.99).all()
    assert "taught the model a proxy (wing" in " ".join(repr(result).split())


def test_independent_attributes_need_no_added_rows():
    result = wc.bench(data=patients(), rule=RULE, explainers="saliency", **QUICK)
    assert fact(result, "rows_added").tolist() == [0, 0]
    assert "proxy" not in repr(result)


def test_the_classic_suite_scores_its_folds():
    result = wc.bench("classic", explainers="saliency", repeats=1, folds=3, jobs=1)
    assert fact(result, "passed_gate").tolist() == [1] * 12


def test_models_encodings_and_players_cross_and_open_again(tmp_path):
    result = wc.bench(
        data=patients(),
        rule=RULE,
        explainers="lime(samples=300),saliency",
        models=["logistic", DecisionTreeClassifier()],
        encodings=["dummy", OneHotEncoder()],
        players="attribute,column",
        out=tmp_path,
        **QUICK,
    )
    cells = result.summary().query("metric == 'exact_match'").set_index(["model", "explainer"])
    assert len(cells) == 16
    assert (cells["skipped"] == 2).groupby(cells.index).all().to_dict() == {
        ("DecisionTreeClassifier", "lime(samples=300)"): False,
        ("DecisionTreeClassifier", "saliency"): True,
        ("logistic", "lime(samples=300)"): False,
        ("logistic", "saliency"): False,
    }
    assert "the model has no gradients" in set(result.table["note"])
    assert result.verdict.count("With ") == 8
    assert "With logistic dummy columns:" in result.verdict
    assert repr(wc.load(tmp_path)) == repr(result)
    assert result.failures().groupby(["model", "encoding", "players"]).ngroups == 8


@pytest.mark.parametrize("model", ["svm", "forest(n_estimators=10)", "boosting(max_iter=30)"])
def test_each_family_passes_the_gate_and_exact_shapley_credits_only_the_rule(model):
    result = wc.bench(data=patients(), rule=RULE, models=model, explainers="exact_shapley", **QUICK)
    assert (fact(result, "exact_match") == 1).all()


@pytest.mark.slow_process
def test_results_on_a_table_do_not_depend_on_the_number_of_workers():
    given = {"data": patients(), "rule": RULE, "explainers": "lime(samples=200)", **QUICK}
    given |= {"models": "forest(n_estimators=5)", "encodings": "target"}
    one, two = (without_timings(wc.bench(**given | {"jobs": jobs}).table) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two)


class Broken(DecisionTreeClassifier):
    def fit(self, inputs, labels):
        raise RuntimeError("out of ink")


def test_a_model_that_cannot_learn_is_skipped_and_one_that_raises_fails():
    rule = 'ward == "a" xor shift == "d"'
    models = ["logistic", Broken(), DecisionTreeClassifier()]
    result = wc.bench(data=patients(), rule=rule, models=models, explainers="occlusion", **QUICK)
    cells = result.table.query("metric == 'exact_match'").groupby("model", sort=False).first()
    assert cells["status"].tolist() == ["skipped", "failed", "ok"]
    assert "out of ink" in cells.loc["Broken", "note"]
    assert "out of ink" in " ".join(repr(result).split())


@pytest.mark.parametrize("players", ["attribute", "column"])
@pytest.mark.parametrize("name", ["lime", "kernel_shap", "exact_shapley", "occlusion"])
def test_the_share_of_impossible_rows_equals_its_definition(name, players, monkeypatch):
    table = Table.from_frame(patients()[["ward", "size", "blood"]].astype("category"))
    encoding, _ = Encoder("onehot").fit(table, table.codes, np.zeros(300, dtype=int), 0)
    model = FunctionModel(lambda x: x[:, 0] * x[:, 4])
    rows, targets = table.codes[:4], np.ones(4, dtype=int)
    [explainer] = resolve_explainers([name])

    def measure():
        queries = Queries(model_of(model, encoding))
        case = Case(queries, table.attributes, rows, targets, table.codes, 0)
        return apply_explainer(explainer, case, players, np.random.default_rng(0))[1]

    cost = measure()
    # Without a cache the model is asked about every query, so its log is the whole traffic.
    monkeypatch.setattr(Queries, "_cache", lambda self, output: None)
    monkeypatch.setattr(Queries, "tabulated", False)
    monkeypatch.setattr(Queries, "_mixed_by_pair", mixed_one_by_one)
    model.log.clear()
    measure()
    asked = np.concatenate(model.log)
    share = (asked.reshape(-1, 3, 3).sum(axis=2) != 1).any(axis=1).mean()
    assert cost["queries"] == len(asked)
    assert cost["impossible_share"] == pytest.approx(share, abs=0.03 * (share > 0))
    assert (share == 0) == (players == "attribute" and name != "occlusion")


def mixed_one_by_one(queries, rows, targets, masks, background, output):
    mixed = np.where(masks[:, None], rows[:, None, None], background)
    outputs = queries.model.predict(mixed.reshape(-1, rows.shape[1]), output)
    outputs = outputs.reshape(*mixed.shape[:3], -1)[np.arange(len(rows)), :, :, targets]
    return outputs.transpose(0, 2, 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", [LogisticRegression(), MLPClassifier((5, 4), max_iter=9)])
def test_an_estimator_as_a_network_gives_its_probabilities(estimator, classes):
    inputs = np.random.default_rng(0).normal(size=(60, 4))
    estimator.fit(inputs, np.arange(60) % classes)
    found = as_network(estimator).probabilities(inputs)
    np.testing.assert_allclose(found, estimator.predict_proba(inputs), atol=1e-12)


def test_a_generated_table_with_text_and_gaps_reads_back_with_the_same_truth(cli):
    frame = patients().assign(age=np.arange(300) % 41 + 0.5)
    frame.loc[::7, ["blood", "age"]] = None
    frame.to_csv("patients.csv", index=False)
    assert cli("generate", "--data", "patients.csv", "--rule", RULE, "--out", "g.csv").status == 0
    [read_back], [direct] = datasets(data="g.csv"), datasets(data="patients.csv", rule=RULE)
    assert (read_back.truth, read_back.fingerprint()) == ("file", direct.fingerprint())
    wc.Rule(RULE).relevance(frame).astype(float).to_csv("perfect.csv", index=False)
    assert "exact_match,1.0," in cli("score", "g.csv", "perfect.csv", "--csv").out


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rule": 'wart == "a"'}, "Did you mean `ward`"),
        ({"rule": 'ward == "z"'}, "`z` is not a level of `ward`"),
        ({"rule": 'ward in ["a", "b", "c"] and shift == "d"'}, "same in every row"),
        ({"models": "forrest"}, "Did you mean `forest`"),
        ({"models": "forest(depth=3)"}, "no setting `depth`"),
        ({"players": "row"}, "'attribute' or 'column'"),
        ({"target": "wart"}, "Did you mean `ward`"),
        ({"suite": "basic"}, "cannot be combined"),
        ({"data": None, "target": "ward"}, "needs --data"),
        ({"data": patients()[["ward", "size"]].assign(size="s")}, "no rule was found"),
        (
            {"data": patients().assign(why=["['ward']", "[]"] * 150)},
            "name the column `explanation`",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(given, message):
    with pytest.raises(wc.InputError, match=message):
        wc.bench(**{"data": patients(), **given})


@pytest.mark.parametrize("container", [np.asarray, csr_matrix])
@pytest.mark.parametrize("classes", [2, 3])
def test_an_accelerated_machine_gives_the_same_probabilities_and_is_a_copy(classes, container):
    inputs = 1e5 * (container is np.asarray) + np.random.default_rng(0).normal(size=(60, 4))
    fitted = CalibratedClassifierCV(SVC()).fit(container(inputs), np.arange(60) % classes)
    found = as_native(fitted).accelerated().predict_proba(inputs)
    assert type(fitted.calibrated_classifiers_[0].estimator) is SVC
    np.testing.assert_allclose(found, fitted.predict_proba(inputs), atol=1e-9)


def test_a_rare_level_that_the_background_lacks_is_named_by_bench_and_by_explain():
    frame = patients(600).assign(rare=np.where(np.arange(600) % 20, "no", "yes"))
    rule, given = wc.Rule('shift == "d" xor rare'), {"models": "forest(n_estimators=5)", **QUICK}
    method = "exact_shapley(background=3, summary=kmeans)"
    result = wc.bench(data=frame, rule=rule, explainers=method, **given)
    assert (fact(result, "exact_match") < 0.2).all()
    assert "miss the rare levels of rare" in " ".join(repr(result).split())
    with pytest.warns(wc.Notice, match="all have rare=no"):
        found = wc.explain(rule.evaluate, frame[1:2], background=frame, method=method)
    assert found.values["rare"].item() == 0
