"""The encoding study as users run it: input, failures, storage and the command line."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import without_timings
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OutputCodeClassifier
from sklearn.preprocessing import FunctionTransformer
from test_encoding_study import QUICK, zigzag

import whycheck as wc
from whycheck.studies.encodings.settings import EncodingsSettings
from whycheck.studies.encodings.study import STUDY

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
TWO = QUICK | {"splits": 2, "encodings": "ordinal,onehot"}
FLAGS = ["--particles", 1, "--steps", 0, "--max-rows", 1, "--jobs", 1, "--quiet"]
HERE = Path(__file__).parents[1]


def test_the_default_budget_is_the_stated_one_and_a_preset_can_be_overridden():
    default = EncodingsSettings.of({})
    assert (default.splits, default.particles, default.steps, default.tuning_folds) == (10, 6, 5, 3)
    paper = EncodingsSettings.of({"preset": "paper", "splits": 3, "players": None})
    assert (paper.splits, paper.players, paper.balance) == (3, "column", "smote")


def test_cleaning_reports_each_step():
    table = zigzag(300)
    table.loc[:4, "a"], table.loc[5:7, "class"] = None, "odd"
    result = wc.compare_encodings(table, sample=100, missing="drop", **TWO)
    facts = result.table.query("model == ''").set_index("metric")["value"]
    assert facts[["rows_incomplete", "rows_in_small_classes", "rows"]].tolist() == [5, 3, 100]
    for step in ("5 rows with a missing value in a", "odd (3)", "100 of 292 rows"):
        assert any(step in notice for notice in result.notices)


@pytest.mark.parametrize(("given", "rows"), [({}, 120), ({"preset": "paper"}, 100)])
@pytest.mark.parametrize("column", ["a", "number"])
def test_rows_with_gaps_are_kept_except_under_the_papers_protocol(column, given, rows):
    table = zigzag(120).assign(number=np.random.default_rng(0).normal(size=120))
    table.loc[:19, column] = None
    result = wc.compare_encodings(table, **TWO | given | {"splits": 1})
    assert result.table.query("metric == 'rows'")["value"].item() == rows
    assert set(result.table["status"]) == {"ok"}


def test_a_study_in_which_nothing_can_run_is_refused_before_it_starts(cli):
    done = cli("encodings", "--models", "svm", "--encodings", "native", "--out", "run")
    assert (done.status, done.out) == (2, "")
    assert "svm with native" in done.err
    assert not Path("run").exists()


def test_users_are_told_when_there_is_nothing_to_encode_or_to_tune():
    table = zigzag(80)[["class"]]
    table["x"] = np.random.default_rng(0).normal(4 * table["class"].eq("sick"))
    result = wc.compare_encodings(table, **TWO | {"models": "logistic(C=2)", "particles": 1})
    assert any("no categories to encode" in notice for notice in result.notices)
    assert "Not tuned, for lack of a range to search: logistic(C=2)" in repr(result)
    assert result.verdict.count("no detectable difference") == 4


@pytest.mark.parametrize("positive", ["sick", "well"])
def test_stored_predictions_give_the_scores_of_the_chosen_class(positive, tmp_path):
    table = zigzag(80)
    table.loc[0, "a"] = None
    result = wc.compare_encodings(table, positive=positive, out=tmp_path, **TWO)
    data = np.load(next(tmp_path.rglob("data.npz")))
    part = np.load(next(tmp_path.glob("tasks/*-r1-onehot*/*.npz")))
    true = table["class"].iloc[data["source_rows"][part["test_rows"]]]
    said = data["classes"][part["probabilities"].argmax(axis=1)]
    stored = result.table.query("repeat == 1 and encoding == 'onehot' and metric == 'f1'")
    assert stored["value"].item() == pytest.approx(metrics.f1_score(true, said, pos_label=positive))
    assert f"the positive class is `{positive}`" in repr(result)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"target": "clas"}, "Did you mean `class`"),
        ({"positive": "sik"}, "Did you mean `sick`"),
        ({"target": "b", "positive": "x"}, "3 classes"),
        ({"target": ["a", "b"]}, "2 times for 1 table"),
        ({"min_class": 99}, "needs two classes of 99 rows"),
        ({"encodings": "one-hot"}, "Did you mean `onehot`"),
        ({"preset": "papre"}, "should be 'paper'"),
        ({"splits": 0}, "`splits`"),
        ({"read": {"seperator": ";"}}, "Did you mean `separator`"),
        ({"tables": []}, "no table"),
        ({"encodings": ["native", FunctionTransformer()]}, "no model can run"),
        ({"models": OutputCodeClassifier(LogisticRegression())}, "no model can run.*neither"),
        ({"tables": 3}, "a path or a DataFrame"),
        ({"tables": zigzag(80)[["class"]]}, "no column besides"),
        ({"tables": [zigzag(80), zigzag(80)]}, "the same rows"),
    ],
)
def test_bad_input_is_refused_with_its_cause(given, message):
    with pytest.raises(wc.InputError, match=message):
        wc.compare_encodings(**({"tables": zigzag(80)} | TWO | given))


class Brittle(LogisticRegression):
    def fit(self, inputs, labels):
        if inputs.shape[1] == 2:
            raise ValueError("too [red]narrow")
        return super().fit(inputs, labels)


def test_what_raises_or_declines_keeps_its_cells_and_the_rest_finishes():
    models, encodings = ["logistic", Brittle()], ["ordinal", "onehot", FunctionTransformer()]
    result = wc.compare_encodings(zigzag(80), **TWO | {"models": models, "encodings": encodings})
    cells = result.table.query("metric in ['auc', 'local_r2'] and encoding != ''")
    outcomes = cells.groupby(["model", "encoding"], sort=False)["status"].agg(set)
    assert outcomes["logistic"].tolist() == [{"ok"}, {"ok"}, {"skipped"}]
    assert outcomes["Brittle"].tolist() == [{"failed"}, {"ok"}, {"skipped"}]
    assert "too [red]narrow" in " ".join(repr(result).split())
    assert "Not ranked" in result.verdict


def test_a_model_that_always_fails_does_not_take_the_others_verdict_with_it():
    result = wc.compare_encodings(zigzag(80), **TWO | {"models": "logistic,svm(C=-1)"})
    assert "Balanced accuracy: onehot" in result.verdict
    assert "onehot, ordinal for svm(C=-1)" in result.verdict
    alone = wc.compare_encodings(zigzag(80), **TWO | {"models": "svm(C=-1)"})
    assert "no verdict" in alone.verdict
    assert "failed in some or all splits: svm(C=-1) (onehot, ordinal)" in alone.verdict


def test_a_constant_model_is_not_praised_for_fidelity():
    result = wc.compare_encodings(zigzag(80), **TWO | {"models": DummyClassifier()})
    assert set(result.table.query("metric == 'local_fidelity'")["status"]) == {"skipped"}
    assert set(result.table.query("metric == 'surrogate_fidelity'")["value"]) == {0}
    assert "these do no better" in " ".join(repr(result).split())


@pytest.mark.slow_process
def test_results_depend_neither_on_workers_nor_on_what_else_is_compared():
    tuned = TWO | {"models": "mlp", "particles": 2, "steps": 1}
    alone = wc.compare_encodings(zigzag(80), **tuned | {"encodings": "onehot"}).table
    among = wc.compare_encodings(zigzag(80), **tuned | {"jobs": 2, "models": "svm,mlp"}).table
    among = among.query("model != 'svm' and encoding != 'ordinal'")
    tables = (without_timings(each).reset_index(drop=True) for each in (alone, among))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_every_stage_of_a_partial_run_can_be_read_and_resumed(tmp_path):
    whole = wc.compare_encodings(zigzag(80), out=tmp_path, **TWO)
    for task in reversed(whole._run.manifest.tasks):
        shutil.rmtree(tmp_path / "tasks" / task)
        partial = wc.load(tmp_path)
        assert "partial" in repr(partial)
        assert "one split" in partial.verdict or "No split is finished" in partial.verdict
        for name in STUDY.details:
            assert list(partial.details(name)) == list(whole.details(name))
    assert wc.compare_encodings(zigzag(80), out=tmp_path, **TWO).verdict == whole.verdict
    other = {"sick", "well"} - set(whole._run.manifest.settings["positive"])
    with pytest.raises(wc.InputError, match="positive was"):
        wc.compare_encodings(zigzag(80), out=tmp_path, positive=other.pop(), **TWO)


def test_the_paper_preset_prints_seven_tables_for_files_with_different_targets(cli):
    zigzag(80).to_csv("[red].csv", index=False)
    zigzag(90, 1).rename(columns={"class": "state"}).to_csv("second.csv", index=False)
    files = ["[red].csv", "second.csv", "--targets", "class,state"]
    done = cli("encodings", *files, "--preset", "paper", "--encodings", "ordinal,dummy", *FLAGS)
    text = " ".join(done.out.split())
    assert done.status == 0
    assert all(f"Table {number})" in text for number in range(1, 8))
    for words in ("[red]:", "One split cannot support", "cannot exist", "on all tables"):
        assert words in text
    assert " beats " not in text.partition("Verdict")[2]


def test_a_settings_file_finds_tables_beside_it(cli):
    Path("study").mkdir()
    zigzag(80).to_csv("study/mine.csv", index=False)
    Path("study/s.toml").write_text('tables = ["mine.csv"]\ntarget = "b"\nmodels = "logistic"')
    done = cli("encodings", "--config", "study/s.toml", "--splits", 1, "--target", "class", *FLAGS)
    assert "mine: 80 of 80 rows, 2 attributes; the positive class" in done.out


@pytest.mark.parametrize(
    ("file", "words"), [("lymph", "142 of 148 rows"), ("car", "means over the classes")]
)
def test_published_tables_run(cli, reference_data, file, words):
    path = reference_data / "uci" / f"{file}.arff"
    done = cli("encodings", path, "--splits", 1, "--encodings", "dummy", "--sample", 300, *FLAGS)
    assert done.status == 0
    assert words in done.out


def test_a_run_in_format_version_1_still_opens():
    folder = HERE / "stored_runs" / "encodings_v1"
    result = wc.load(folder)
    assert result.complete
    assert "Verdict" in repr(result)
    for name, table in {"summary": result.summary(), "rules": result.details("rules")}.items():
        stored = pd.read_csv(folder / f"{name}.csv")
        numbers = stored.select_dtypes("number").dropna(axis=1, how="all")
        assert table[numbers.columns].to_numpy() == pytest.approx(numbers.to_numpy())
    assert result.details("rules")["rule"].tolist() == stored["rule"].tolist()
