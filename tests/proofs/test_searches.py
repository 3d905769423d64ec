"""What is proven stays true under any budget, for any kind of model, and of known rules."""

import numpy as np
import pandas as pd
import pytest
from helpers import boolean_frame
from proof_helpers import (
    Everything,
    assert_dependence_is_right,
    assert_reasons_are_right,
    misread_the_boundary,
)
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.proofs import dependence, trees
from whycheck.proofs.oracle import Prover

pytestmark = pytest.mark.filterwarnings("ignore")
MODELS = {
    "forest": lambda: RandomForestClassifier(6, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=20, random_state=0),
    "logistic": LogisticRegression,
    "network": lambda: MLPClassifier((8,), learning_rate_init=0.05, random_state=0),
    "neighbours": lambda: KNeighborsClassifier(1, p=1.5),
}


@pytest.fixture
def large(monkeypatch):
    """Small tables are searched as if they were too large to enumerate."""
    monkeypatch.setattr(Prover, "is_small", False)


def fitted(name, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers([2, 2, 3, 3, 4, 14], size=(200, 6))).add_prefix("x")
    score = table @ [1, -0.3, 0.7, 0.1, -0.5, 0.12] + (table["x0"] == table["x1"])
    labels = np.searchsorted(np.quantile(score, [0.7, 0.85, 0.95][: classes - 1]), score)
    # Unequal steps, so that no two neighbours are equally near.
    table = table + table**2 * rng.random(6) / 50
    return MODELS[name]().fit(table, labels), table


@pytest.mark.parametrize(
    "rule",
    [
        "f1 and f2 and f3",
        "f1 or not f4",
        "f1 xor f2 xor f5",
        "(f1 xor f2) and (f3 or f4)",
        "(f1 and f2) or (f3 and f4 and f5)",
    ],
)
def test_a_tree_that_is_a_rule_reproduces_the_definition_of_relevance(rule, large):
    rule, table = wc.Rule(rule), boolean_frame(6)
    tree = DecisionTreeClassifier(random_state=0).fit(table, rule.evaluate(table))
    why = wc.reasons(tree, table, background=table)
    assert why.method == "a search of the model's trees"
    np.testing.assert_array_equal((why.flip_size > 0).astype(bool), rule.relevance(table))
    answers = {name: wc.depends(tree, table, on=name).answer for name in table}
    assert answers == {name: "yes" if name in rule.columns else "no" for name in table}


@pytest.mark.parametrize("name", ["network", "neighbours"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_black_box_is_proven_by_trying_every_combination(name, classes, is_large, request):
    if is_large:
        request.getfixturevalue("large")
    (model, table), limits = fitted(name, classes), {"fixed": ["x0"], "only": {"x4": "down"}}
    why = wc.reasons(model, table[:3], background=table, budget=10**8, **limits)
    assert ("every possible row" in why.method) != is_large
    assert assert_reasons_are_right(why, model.predict, table[:3], table, **limits) > 1
    if not is_large:
        for start, on in enumerate(table):
            few = pd.concat([table[start : start + 3], table.drop_duplicates(on)[:2]])
            assert_dependence_is_right(model, model.predict, few, on)


@pytest.mark.parametrize("name", MODELS)
def test_what_is_stated_under_a_small_budget_is_still_true(name, large):
    model, table = fitted(name)
    rows, every, unproven = table[:4], set(range(6)), 0
    world = Everything(model.predict, table, rows)
    for budget in (1, 20, 100, 400, 3_000, 20_000):
        why = wc.reasons(model, rows, background=table, budget=budget)
        unproven += (~why.proven).sum()
        assert ("undecided" in repr(why)) == (not why.proven.all())
        for label, row in rows.iterrows():
            allowed = world.allowed(place := world.place(row))
            sets, held = (
                world.minimal_sets(place, allowed),
                np.flatnonzero(why.sufficient.loc[label]),
            )
            assert not world.flips(place, every - set(held), allowed)
            sizes = pd.Series(
                [min((len(s) for s in sets if n in s), default=0) for n in range(6)], table.columns
            )
            assert (why.flip_size.loc[label] == sizes).all(skipna=True)
            assert why.can_change[label] is not np.False_
            for option, change in why.changes[why.changes["row"] == label].groupby("option"):
                changed = rows.loc[[label]].assign(**dict(change[["attribute", "new"]].to_numpy()))
                assert model.predict(changed)[0] != why.predicted[label]
                if option == 0 and len(change) > len(sets[0]):
                    assert "perhaps not a smallest" in repr(
                        wc.reasons(model, rows.loc[[label]], background=table, budget=budget)
                    )
    assert 0 < unproven < 24


def test_a_small_table_has_its_flip_sizes_whatever_the_budget():
    model, table = fitted("forest")
    few, many = (wc.reasons(model, table[:5], background=table, budget=n) for n in (1, 10**6))
    pd.testing.assert_frame_equal(few.flip_size, many.flip_size)
    assert (few.proven.any(), many.proven.all()) == (False, True)


def test_a_wide_linear_model_needs_no_search_through_its_sets():
    # Each flag adds 1 or 3 to the sum, which must pass 40.5.
    weights, table = np.resize([1.0, 3.0], 60), pd.DataFrame(np.eye(61, 60, -1)).add_prefix("x")
    model = LogisticRegression().fit(table, np.arange(61) % 2)
    model.coef_, model.intercept_ = weights[None], np.array([-40.5])
    why = wc.reasons(model, table[:1], background=table)
    assert why.proven.all()
    assert why.changes.groupby("option").size().tolist() == [14] * 3
    # With a 1 in it, a minimal set sums to 41 exactly: thirteen 3s and two 1s.
    assert why.flip_size.iloc[0].tolist() == [15, 14] * 30
    # All the 1s and three 3s may be freed.
    assert why.sufficient.iloc[0].sum() == 27


def test_a_rare_pair_is_found_and_a_near_miss_is_ruled_out(large):
    table = pd.DataFrame(np.eye(31, 30, -1)).add_prefix("x")
    model = LogisticRegression().fit(table, np.arange(31) % 2)
    model.coef_ = np.array([[0.25, *[1.0] * 29]])
    for intercept, answer in ((-28.1, "yes"), (-28.5, "no")):
        model.intercept_ = np.array([intercept])
        test = wc.depends(model, table, background=table, on="x0")
        assert (test.answer, test.rows.any()) == (answer, False)
    assert wc.depends(model, table, on="x0", budget=20).answer == "unknown"
    assert wc.depends(lambda rows: model.predict_proba(rows), table, on="x0").answer == "unknown"


@pytest.mark.parametrize("name", ["forest", "logistic"])
def test_rows_are_searched_one_by_one_where_the_levels_are_too_many(name, monkeypatch):
    monkeypatch.setattr(dependence, "_STEPS_PER_ORACLE", 0)
    model, table = fitted(name, 4)
    assert assert_dependence_is_right(model, model.predict, table[:40], "x5") == ("yes", True)


def test_a_black_box_leaves_rows_undecided_that_it_cannot_afford(large):
    model, table = fitted("network")
    whole, part = (wc.depends(model, table, on="x5", budget=n) for n in (500_000, 60))
    assert whole.rows.dtype == bool
    assert part.rows.isna().sum() == part.by_level["undecided"].sum() > 0
    assert part.rows.all(skipna=True)
    assert whole.rows[part.rows.notna()].all()


def test_a_witness_that_the_model_denies_sends_the_search_to_the_model_itself(large, monkeypatch):
    model, table = fitted("boosting")
    misread_the_boundary(monkeypatch, 0.3)
    rows = table[model.predict_proba(table)[:, 1] < 0.3][:4]
    why = wc.reasons(model, rows, background=table, budget=10**8)
    assert "did not confirm" in why.unread
    assert_reasons_are_right(why, model.predict, rows, table)


def _with_a_rare_rule(way, table, labels):
    """A tree that ignores `x0`, but for a rule in `predict` that no row of the table meets."""

    def ruled(classes, rows):
        return np.where((np.asarray(rows) > 0).all(axis=1), 0, classes)

    class Tree(DecisionTreeClassifier):
        def predict(self, rows):
            return ruled(super().predict(rows), rows)

    class Steps(Pipeline):
        def predict(self, rows):
            return ruled(super().predict(rows), rows)

    plain = DecisionTreeClassifier().fit(table, labels)
    if way == "patched":
        plain.predict = lambda rows: ruled(DecisionTreeClassifier.predict(plain, rows), rows)
        return plain
    return {
        "subclass": Tree(),
        "pipeline": Steps([("tree", plain)]),
        "last step": Pipeline([("scale", MaxAbsScaler()), ("tree", Tree())]),
        "search": GridSearchCV(Tree(), {"max_depth": [2]}, cv=2),
    }[way].fit(table, labels)


@pytest.mark.parametrize("way", ["subclass", "patched", "pipeline", "last step", "search"])
def test_a_rare_rule_in_predict_is_part_of_every_proof(way):
    table = pd.DataFrame(np.tile(np.eye(9, 8, -1), (2, 1))).add_prefix("x")
    model = _with_a_rare_rule(way, table, 1 * (table["x7"] > 0))
    assert assert_dependence_is_right(model, model.predict, table, "x0") == ("yes", False)
    rows = table[8:9]
    why = wc.reasons(model, rows, background=table)
    assert assert_reasons_are_right(why, model.predict, rows, table) == 7
    found = wc.explain(model, rows, background=table, method="minimal_flips")
    assert found.values.iloc[0].tolist() == [1 / 7] * 7 + [1]


def test_trees_that_are_too_large_are_a_black_box_with_the_reason(large, monkeypatch):
    monkeypatch.setattr(trees, "_MOST_WORDS", 50)
    model, table = fitted("forest")
    why = wc.reasons(model, table[:1], background=table, find="sufficient")
    assert "too large to search" in why.unread


@pytest.mark.parametrize("name", ["boosting", "logistic"])
def test_minimal_flips_and_the_audit_get_the_proven_sizes(name, large, tmp_path):
    model, table = fitted(name)
    rows, world = table[:20], Everything(model.predict, table, table[:0])
    expected = np.zeros(table.shape)
    for label, row in table.iterrows():
        place = world.place(row)
        for members in reversed(world.minimal_sets(place, world.allowed(place))):
            expected[label, list(members)] = 1 / len(members)
    found = wc.explain(model, rows, background=table, method="minimal_flips")
    assert found.notices == ()
    np.testing.assert_allclose(found.values, expected[:20])
    why = wc.reasons(model, rows, background=table, alternatives=0)
    assert found.changes["attribute"].size == why.changes["attribute"].size
    for label, change in found.changes.groupby(level=0):
        moved = rows.loc[[label]].assign(**dict(change[["attribute", "new"]].to_numpy()))
        assert model.predict(moved) != model.predict(rows.loc[[label]])

    result = wc.audit(
        model,
        table,
        explainers=["occlusion"],
        max_rows=20,
        planted=False,
        jobs=1,
        out=tmp_path / "run",
    )
    assert "top_irrelevant" in set(result.table.query("status == 'ok'")["metric"])
    [truth] = map(np.load, result.folder.glob("tasks/rows-0/truth.npz"))
    np.testing.assert_allclose(truth["flips"], expected[truth["rows"]])


def test_an_explainer_that_runs_out_ranks_only_the_sizes_that_it_finished(large):
    model, table = fitted("boosting")
    whole, part = (
        wc.explain(model, table[:30], background=table, method=f"minimal_flips(budget={n})")
        for n in (10_000, 3)
    )
    assert "ran out of budget" in part.notices[0]
    for exact, found in zip(whole.values.to_numpy(), part.values.to_numpy(), strict=True):
        assert (found == np.where(exact >= found[found > 0].min(initial=2), exact, 0)).all()
    assert 0 < (part.values > 0).sum(axis=None) < (whole.values > 0).sum(axis=None)
