"""Proofs about composed models, against the class that `predict` gives every possible row."""

import os

import numpy as np
import pytest
from composed import CASES, fitted
from proof_helpers import assert_dependence_is_right, assert_reasons_are_right

import whycheck as wc
from whycheck.proofs import dependence
from whycheck.proofs.oracle import Prover

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))


@pytest.fixture
def _large(monkeypatch):
    """Small tables are searched as if no row could be found by trying."""
    monkeypatch.setattr(Prover, "is_small", False)
    monkeypatch.setattr(dependence, "_MIXES", 1)


def decision(model, table, classes):
    """Return what gives a row's class, and the settings that tell whycheck so."""
    if classes:
        return model.predict, {}
    cut = float(np.quantile(model.predict(table), 0.7)) - 1e-3
    return lambda rows: 1 * (model.predict(rows) > cut), {"threshold": cut}


@pytest.mark.parametrize(("name", "classes"), [case for case in CASES if case[0] != "own target"])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("_large")
def test_reasons_and_dependence_are_those_of_brute_force(name, classes, seed):
    model, table = fitted(name, classes, seed)
    (predict, settings), rows = decision(model, table, classes), table[:8]
    why = wc.reasons(model, rows, background=table, **settings)
    assert why.unread == ""
    assert assert_reasons_are_right(why, predict, rows, table) > 0
    assert_dependence_is_right(model, predict, table, "abcd"[seed % 4], **settings)
