"""The encoding study on large tables."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from test_encoding_study import QUICK, zigzag

import whycheck as wc
from whycheck.fitting import balancing
from whycheck.studies.encodings.plan import plan_encodings
from whycheck.studies.encodings.settings import EncodingsSettings
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
ONE = QUICK | {"splits": 1, "encodings": "onehot", "balance": "none"}


def plan_of(rows, **given):
    return plan_encodings(EncodingsSettings.of(ONE | {"tables": zigzag(rows)} | given))


def test_only_the_slow_model_learns_from_a_sample_and_both_meet_the_same_test_rows():
    result = wc.compare_encodings(zigzag(3000), **ONE | {"models": "logistic,svm"})
    logistic, svm = (part.arrays for part in result._run.parts if "tree_rows" in part.arrays)
    assert (logistic["tree_rows"][0], svm["tree_rows"][0]) == (2400, 2000)
    assert len(svm["test_rows"]) == 600
    assert (logistic["test_rows"] == svm["test_rows"]).all()
    assert result.details("model_tests").empty
    assert result.details("model_ranks").empty


@pytest.mark.parametrize(
    ("given", "rows"),
    [
        ({"models": "forest"}, 3000),
        ({"models": "forest", "sample": 2000}, 2000),
        ({"models": "mlp,svm"}, 2000),
        ({"models": KNeighborsClassifier()}, 2000),
        ({"models": "svm", "sample": 5000}, 3000),
    ],
)
def test_the_table_is_cut_if_that_is_asked_or_every_model_needs_it(given, rows):
    assert len(plan_of(3000, **given).tasks[0].dataset.labels) == rows


@pytest.mark.parametrize(("rows", "folds"), [(12_000, 3), (13_000, 2), (20_000, 1)])
def test_tuning_on_many_rows_scores_fewer_folds_but_5000_rows(rows, folds):
    task = plan_of(rows).tasks[0]
    training, _ = task.dataset.split(0, 0)
    scored = task.tuning_rows(training)
    assert len(scored) == folds
    assert sum(len(held_out) for _, held_out in scored) >= 5000
    assert all(np.array_equal(np.sort(np.concatenate(each)), training) for each in scored)


def test_balancing_in_blocks_keeps_the_real_rows_and_makes_each_class_from_its_own(monkeypatch):
    monkeypatch.setattr(balancing, "MANY_ROWS", 100)
    monkeypatch.setattr(balancing, "_BLOCK_ROWS", 100)
    labels = np.repeat([0, 1, 2], [300, 94, 6])
    table = Table.from_frame(zigzag(400)[["a", "b"]].assign(tag=np.array(list("fgh"))[labels]))
    codes, balanced = balancing.balance_codes(table, table.codes, labels, 0)
    assert (codes[:400] == table.codes).all()
    assert (codes[:, 2] == balanced).all()
    assert np.bincount(balanced) == pytest.approx([300] * 3, abs=20)
