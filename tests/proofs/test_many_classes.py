"""The shortcuts for many classes, tied votes and many levels, against the model's own `predict`."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc
from whycheck.games import queries
from whycheck.proofs.oracle import Prover
from whycheck.shapley import tables

WIDTH = 6
EVERY_ROW = pd.DataFrame(product("abc", repeat=WIDTH)).add_prefix("x")
# An even number of deep trees often ties, and repeated rows leave some leaves mixed.
MODELS = {
    "forest": (7, RandomForestClassifier(4, random_state=0)),
    "weighted": (4, RandomForestClassifier(6, class_weight="balanced", random_state=0)),
    "extra trees": (5, ExtraTreesClassifier(2, random_state=0)),
    "bagging": (3, BaggingClassifier(n_estimators=4, max_features=0.8, random_state=0)),
    "booster": (6, HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=3)),
    "two classes": (2, RandomForestClassifier(4, random_state=0)),
    "tie to the second": (
        2,
        FixedThresholdClassifier(RandomForestClassifier(4, random_state=0), threshold=0.5),
    ),
}


def fitted(name, seed):
    (classes, model), rng = MODELS[name], np.random.default_rng(seed)
    table = EVERY_ROW.sample(300, replace=True, random_state=seed).reset_index(drop=True)
    counts = (table.to_numpy()[:, :4] == "a").sum(axis=1) + 2 * (table["x4"] == "b")
    labels = np.where(rng.random(300) < 0.15, rng.integers(classes, size=300), counts % classes)
    return make_pipeline(OneHotEncoder(sparse_output=False), model).fit(table, labels), table


def flip_sizes(differs):
    """By definition, from the attributes in which each row of another class differs."""
    sets = {frozenset(np.flatnonzero(each)) for each in differs}
    minimal = [one for one in sets if not any(other < one for other in sets)]
    return [min((len(one) for one in minimal if n in one), default=0) for n in range(WIDTH)]


@pytest.mark.parametrize("name", MODELS)
def test_reasons_equal_brute_force_where_votes_tie(name, monkeypatch):
    monkeypatch.setattr(Prover, "is_small", False)
    model, table = fitted(name, seed=len(name))
    classes, top = model.predict(EVERY_ROW), np.sort(model.predict_proba(EVERY_ROW))[:, -2:]
    assert name == "booster" or (top[:, 0] == top[:, 1]).sum() > 10
    rows = EVERY_ROW.sample(12, random_state=0)
    why = wc.reasons(model, rows, background=table, plausible=False, alternatives=0)
    assert why.proven.all()
    assert why.unread == ""
    for label, row in rows.iterrows():
        differs = (row != EVERY_ROW[classes != classes[label]]).to_numpy()
        held = why.sufficient.loc[label].to_numpy()
        assert why.flip_size.loc[label].tolist() == flip_sizes(differs)
        assert differs[:, held].any(axis=1).all()
        assert all(
            (differs[:, held].sum(axis=1) == 1)[differs[:, n]].any() for n in held.nonzero()[0]
        )
        assert (why.changes["row"] == label).sum() == differs.sum(axis=1).min()


@pytest.mark.parametrize("name", MODELS)
def test_depends_equals_brute_force_where_votes_tie(name):
    model, _ = fitted(name, seed=1)
    classes = pd.Series(model.predict(EVERY_ROW))
    expected = classes.groupby([EVERY_ROW[n] for n in EVERY_ROW if n != "x5"]).transform("nunique")
    assert wc.depends(model, EVERY_ROW, on="x5").rows.tolist() == (expected > 1).tolist()


@pytest.mark.parametrize("name", ["forest", "booster", "two classes"])
def test_mixes_that_share_their_paths_give_exact_shapley_values(name, monkeypatch):
    monkeypatch.setattr(queries.Queries, "is_cached", False)
    monkeypatch.setattr(queries, "FILLED_AT_ONCE", 0)
    asked = []
    monkeypatch.setattr(queries, "pays_to_share_paths", lambda *_: not asked.append(1))
    (model, table), rows = fitted(name, seed=2), EVERY_ROW[100::250]
    found = wc.explain(model, rows, background=table[:30], method="kernel_shap", target=1)
    assert asked
    sets = [each for size in range(WIDTH + 1) for each in combinations(table, size)]
    for label, row in rows.iterrows():
        mixes = pd.concat([table[:30].assign(**row[list(each)]) for each in sets])
        means = model.predict_proba(mixes)[:, 1].reshape(len(sets), -1).mean(axis=1)
        worth, sizes = dict(zip(map(frozenset, sets), means, strict=True)), list(map(len, sets))
        expected = [
            np.sum(
                [
                    (worth[each] - worth[each - {n}]) / (len(each) * sizes.count(len(each)))
                    for each in worth
                    if n in each
                ]
            )
            for n in table
        ]
        assert found.values.loc[label].tolist() == pytest.approx(expected, abs=1e-12)


def test_depends_on_many_levels_finds_the_rows_that_only_a_rare_level_flips():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"zip": rng.integers(200, size=6_000), "x": rng.integers(40, size=6_000)})
    # No order of the levels puts first those that matter in every row.
    labels = rng.random((200, 4))[table["zip"], table["x"] // 10] < table["x"] / 400
    model = ExtraTreesClassifier(3, random_state=0).fit(table, labels)
    every = pd.DataFrame(product(range(200), range(40)), columns=["zip", "x"])
    counts = pd.Series(model.predict(every)).groupby(every["x"]).sum()
    assert {0, 3} <= set(counts)
    test = wc.depends(model, table, on="zip")
    assert test.rows.tolist() == (counts[table["x"]] > 0).tolist()


def test_rows_of_many_classes_get_the_values_of_all_mixes(monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_PER_BLOCK", 2)
    monkeypatch.setattr(tables, "_PATTERNS_PER_CHUNK", 500)
    (model, table), rows = fitted("forest", seed=3), EVERY_ROW[::25]
    together = wc.explain(model, rows, background=table, interactions=True)
    assert together.target.nunique() > 4
    # As a function, the model is asked about every mix.
    asked = wc.explain(lambda x: model.predict_proba(x), rows, background=table, interactions=True)
    assert together.values.to_numpy() == pytest.approx(asked.values.to_numpy(), abs=1e-12)
    assert together.base.tolist() == pytest.approx(asked.base.tolist(), abs=1e-12)
    assert together.interactions["value"].tolist() == pytest.approx(
        asked.interactions["value"].tolist(), abs=1e-12
    )


def test_a_vote_that_rounds_past_a_threshold_is_left_to_the_model(monkeypatch):
    monkeypatch.setattr(Prover, "is_small", False)
    labels = (EVERY_ROW == "a").sum(axis=1) + np.random.default_rng(0).normal(size=len(EVERY_ROW))
    # 0.1 * 3 / 3 is just above 0.1.
    forest = RandomForestClassifier(10, random_state=0)
    vote = VotingClassifier([("only", forest)], voting="soft", weights=[3])
    model = make_pipeline(OneHotEncoder(), vote).fit(EVERY_ROW, labels > 3)
    classes = pd.Series(model.predict_proba(EVERY_ROW)[:, 1] > 0.1)
    expected = classes.groupby([EVERY_ROW[n] for n in EVERY_ROW if n != "x5"]).transform("nunique")
    test = wc.depends(model, EVERY_ROW, on="x5", threshold=0.1)
    assert (test.rows.tolist(), test.unread) == ((expected > 1).tolist(), "")
