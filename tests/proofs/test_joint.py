"""Columns that are made of several attributes, against brute force through `predict`."""

import os
import re

import numpy as np
import pandas as pd
import pytest
from families import cat, labels_of, lgbm, xgb
from helpers import shapley_by_definition, whole_background_values
from proof_helpers import (
    assert_dependence_is_right,
    assert_influence_is_right,
    assert_reasons_are_right,
    explainer_of_influence,
    only_by_search,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck._errors import NotSupported
from whycheck.models import joint
from whycheck.models.expressions import Expression, compose
from whycheck.parsing.lineage import joint_columns
from whycheck.proofs import dependence
from whycheck.proofs import joint as joint_proofs
from whycheck.proofs.oracle import Prover

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))
PROOFS = (
    "a search of the model's trees",
    "the model's linear terms",
    "a search of the model's members",
)
MONEY, KINDS = ["debt", "income"], ["shop", "plan"]


@pytest.fixture(autouse=True)
def _no_shortcuts(monkeypatch):
    """These tables are so small that they would be enumerated, or a pair found by chance."""
    monkeypatch.setattr(Prover, "is_small", False)
    monkeypatch.setattr(dependence, "_MIXES", 1)


def loans(seed, classes=2, count=500):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "debt": np.where(rng.random(count) < 0.1, np.nan, rng.integers(-3, 9, count) / 3),
            "shop": pd.Categorical(rng.choice(list("abcde"), count)),
            "income": rng.integers(-2, 8, count),
            "age": rng.integers(4, size=count) / 2,
            "plan": pd.Categorical(rng.choice(list("xyz"), count)),
        }
    )
    pairs = rng.normal(size=(5, 3))[table["shop"].cat.codes, table["plan"].cat.codes]
    score = np.tanh(table["debt"] / table["income"]).fillna(0) * 2 + pairs + table["age"] / 2
    return table, labels_of(score + rng.normal(size=count) / 4, classes)


def with_ratio(rows):
    return rows.assign(ratio=(rows.debt / rows.income).replace([np.inf, -np.inf], np.nan))


def with_finite_ratio(rows):
    return rows.assign(ratio=rows.debt / (rows.income + 2.5))


def in_secret(rows):
    """A function that cannot be followed, so that only its branch says what it reads."""
    values = np.nan_to_num(np.asarray(rows, float))
    return np.c_[np.arctan2(*values.T), values[:, 0]]


def encoded(*numbers, sparse=0.0):
    return make_column_transformer(
        (OneHotEncoder(), KINDS),
        remainder=make_pipeline(*numbers or [None]),
        sparse_threshold=sparse,
    )


def branch(*steps):
    return make_column_transformer(
        (make_pipeline(*steps), MONEY), (OneHotEncoder(), KINDS), remainder="passthrough"
    )


def ratio(*steps):
    return make_pipeline(FunctionTransformer(with_ratio), *steps)


def counting(**more):
    usual = {"cat_features": tuple(KINDS), "max_ctr_complexity": 4, "one_hot_max_size": 1}
    return cat(**usual | {"iterations": 25} | more)


TREES = {
    "whole frame": lambda: ratio(lgbm()),
    "categories first": lambda: ratio(HistGradientBoostingClassifier(max_iter=6)),
    "sparse": lambda: ratio(encoded(sparse=1.0), xgb()),
    "scaled": lambda: ratio(
        encoded(SimpleImputer(add_indicator=True), StandardScaler()),
        RandomForestClassifier(4, max_depth=5, random_state=0),
    ),
    "secret": lambda: make_pipeline(branch(FunctionTransformer(in_secret)), lgbm()),
    "union": lambda: make_pipeline(
        branch(SimpleImputer(), make_union(PCA(1), StandardScaler())), xgb()
    ),
    "polynomial": lambda: make_pipeline(encoded(SimpleImputer(), PolynomialFeatures(3)), lgbm()),
    "counters": counting,
    "counters of a ratio": lambda: ratio(counting(one_hot_max_size=3)),
    "calibrated": lambda: CalibratedClassifierCV(ratio(lgbm()), cv=2, ensemble=False),
    "calibrated folds": lambda: CalibratedClassifierCV(ratio(counting(iterations=12)), cv=2),
    "vote": lambda: VotingClassifier([("a", ratio(lgbm())), ("b", counting())], voting="soft"),
}
LINEAR = {
    "linear": lambda: make_pipeline(
        FunctionTransformer(with_finite_ratio),
        encoded(SimpleImputer(), StandardScaler()),
        LogisticRegression(),
    ),
    "divisor of both signs": lambda: make_pipeline(
        FunctionTransformer(lambda rows: rows.assign(ratio=rows.age / (rows.income + 0.5))),
        encoded(SimpleImputer(), StandardScaler()),
        LogisticRegression(),
    ),
    "products": lambda: make_pipeline(
        branch(SimpleImputer(), PolynomialFeatures()), LogisticRegression()
    ),
    "trees and terms": lambda: VotingClassifier(
        [("a", LINEAR["linear"]()), ("b", ratio(lgbm()))], voting="soft"
    ),
    "calibrated linear": lambda: CalibratedClassifierCV(LINEAR["linear"](), cv=2, ensemble=False),
}


@pytest.mark.parametrize("name", TREES | LINEAR)
@pytest.mark.parametrize("seed", SEEDS)
def test_proofs_equal_brute_force(name, seed, monkeypatch):
    turn = seed + list(TREES | LINEAR).index(name)
    if turn % 2 == 0:
        # As if the parents had too many combinations for a table.
        monkeypatch.setattr(joint, "_MOST_CELLS", 0)
        monkeypatch.setattr(joint, "_KNOTS", 12)
        monkeypatch.setattr(joint_proofs, "_LISTED", 3)
    is_curved = "calibrated" in name or name == "trees and terms"
    table, labels = loans(seed, 3 if turn % 4 > 1 and not is_curved else 2)
    model = (TREES | LINEAR)[name]().fit(table, labels)

    def predict(rows):
        return np.ravel(model.predict(rows))

    explainer = wc.Explainer(model, background=table[3:])
    assert isinstance(explainer._prepared.by_value.given.model.parts, joint.JointSum)
    why = explainer.reasons(table[:3], fixed=["plan"])
    assert why.method in PROOFS
    assert_reasons_are_right(why, predict, table[:3], table[3:], ["plan"], training=table)
    # The rows of one class seldom show a pair, and so leave it to the search.
    alike = table[predict(table) == 0][:4]
    among_alike = wc.Explainer(model, alike, prepare=False)
    for on in ("income", "age"):
        if alike[on].nunique() > 1:
            assert_dependence_is_right(among_alike, predict, alike, on, table)
    on = ["income", "age", "shop"][turn % 3]
    explainer = explainer_of_influence(model, table)
    assert assert_influence_is_right(model, table[:3], table, on, explainer=explainer)
    only_by_search(monkeypatch)
    assert_influence_is_right(model, table[:2], table, on, explainer=explainer)


@pytest.mark.parametrize("kind", ["two classes", "three classes", "calibrated"])
@pytest.mark.parametrize("most_cells", [2**19, 20])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_search_among_counters_finds_a_row_just_where_one_exists(
    kind, most_cells, seed, monkeypatch
):
    # With few cells, only some of the counters have tables.
    monkeypatch.setattr(joint, "_MOST_CELLS", most_cells)
    monkeypatch.setattr(joint_proofs, "_FIRST_STRETCH", 40)
    rng, sizes = np.random.default_rng(seed), [7, 5, 4, 3, 6, 4]
    table = pd.DataFrame(rng.integers(sizes, size=(1_500, 6)), columns=list("abcdef"))
    pairs = (
        rng.normal(size=(7, 7))[table[one], table[two]] for one, two in ("ab", "bc", "ce", "ad")
    )
    labels = labels_of(sum(pairs) + table["f"] / 2, 3 if kind == "three classes" else 2)
    model = counting(cat_features=tuple("abcd"), iterations=40, depth=5)
    model = CalibratedClassifierCV(model, cv=2) if kind == "calibrated" else model
    model.fit(table, labels)
    every = np.indices(sizes).reshape(6, -1).T
    classes = np.ravel(model.predict(pd.DataFrame(every, columns=table.columns)))
    classes = np.searchsorted(model.classes_, classes)
    prover = wc.Explainer(model, table, prepare=False)._prepared.by_value.prover
    assert len(prover.joint.tables.codes)
    assert bool(prover.joint.computed) == (most_cells == 20)
    bins = prover.starts[:-1] + np.transpose(list(map(np.take, prover.bins, every.T)))
    answers = set()
    for position in rng.integers(len(every), size=60):
        oracle = prover.oracle(every[position].astype(np.int32), classes[position])
        free = rng.permutation(6)[: rng.integers(1, 6)].tolist()
        is_open = rng.random(prover.starts[-1]) < 0.6
        is_open[oracle.at] = True
        is_inside = np.where(np.isin(range(6), free), is_open[bins], bins == oracle.at).all(axis=1)
        flipping = bins[is_inside & (classes != classes[position])]
        oracle.renew()
        answer = oracle.ask(free, is_open)
        assert answer.is_no == (not len(flipping))
        assert answer.is_no or (flipping == answer.witness).all(axis=1).any()
        answers.add(answer.is_no)
    assert answers == {True, False}


@pytest.mark.parametrize(
    "more",
    [
        {"combinations_ctr": ["Buckets:Prior=0.3", "Counter"], "loss_function": "MultiClass"},
        {"combinations_ctr": ["Borders:TargetBorderCount=2"], "nan_mode": "Max"},
        {"one_hot_max_size": 3, "grow_policy": "SymmetricTree", "depth": 6},
    ],
)
def test_counters_are_catboosts_own_even_for_levels_that_it_never_saw(more):
    table, labels = loans(1, 3, 1_000)
    table = table.assign(plan=table["plan"].cat.codes - 1, rich=table["income"] > 3)
    table["shop"] = table["shop"].astype(str).replace("a", "é")
    kind = "Regressor" if "nan_mode" in more else "Classifier"
    model = counting(kind=kind, cat_features=[*KINDS, "rich"], **more)
    model.fit(table[table["shop"] != "b"], labels[table["shop"] != "b"])
    coding = wc.Explainer(model, background=table)._prepared.by_threshold.given
    rows = np.random.default_rng(0).integers(coding.user.sizes, size=(5_000, 6), dtype=np.int32)
    assert isinstance(coding.model.parts, joint.JointSum)
    np.testing.assert_allclose(coding.model.predict(rows), coding.user.predict(rows), atol=1e-9)


@pytest.mark.parametrize("name", ["whole frame", "secret", "linear"])
def test_values_are_exact_if_the_parents_are_one_group_and_estimates_otherwise(name):
    table, labels = loans(0)
    model, background = (TREES | LINEAR)[name]().fit(table, labels), table[:30]
    explainer = wc.Explainer(model, background=background, groups={"money": MONEY}, output="logit")
    assert explainer._prepared.by_value.given.model.as_sum("logit")

    def log_odds(rows):
        return np.diff(np.log(model.predict_proba(rows.astype(table.dtypes))), axis=1)[:, 0]

    players = {"money": MONEY, "shop": ["shop"], "age": ["age"], "plan": ["plan"]}

    def worth(coalition):
        taken = [column for n in coalition for column in list(players.values())[n]]
        mixes = background.copy()
        mixes.loc[:, taken] = table.loc[[40] * 30, taken].set_axis(background.index)
        return log_odds(mixes).mean()

    found = explainer.explain(table[40:41])
    assert found.exact
    np.testing.assert_allclose(
        found.values.loc[40, list(players)], shapley_by_definition(worth, 4), atol=1e-6
    )
    apart = wc.explain(model, table[40:41], background=background, output="logit")
    np.testing.assert_allclose(
        apart.values, whole_background_values(log_odds, table[40:41], background), atol=1e-6
    )


@pytest.mark.parametrize("whole_frame", [True, False])
def test_a_rule_on_one_pair_of_nine_million_is_found_and_its_absence_proven(whole_frame):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 2, (3_000, 3)), columns=[*MONEY, "age"])
    corner = table[:1].assign(debt=table["debt"].max(), income=table["income"].min())
    second = max(
        np.sort(table["debt"])[-2] / table["income"].min(),
        table["debt"].max() / np.sort(table["income"])[1],
    )
    steps = FunctionTransformer(
        with_ratio if whole_frame else lambda r: r.values[:, [0]] / r.values[:, [1]]
    )
    if not whole_frame:
        steps = make_column_transformer((steps, MONEY), remainder="passthrough")
    planted = pd.concat([corner, corner.assign(debt=second, income=1.0), table[:1]])
    planted = pd.concat(
        [planted, planted.assign(debt=2 * planted["debt"], income=2 * planted["income"])]
    )
    model = make_pipeline(steps, DecisionTreeClassifier()).fit(planted, [1, 0, 0] * 2)
    assert not model.predict(table).any()

    why = wc.reasons(model, table[:1], background=table)
    assert why.proven.all()
    assert dict(why.changes[["attribute", "new"]].to_numpy()) == corner[MONEY].iloc[0].to_dict()
    explainer = wc.Explainer(model, background=table)
    assert [explainer.depends(table[:3], on=on).answer for on in ("debt", "age")] == ["yes", "no"]
    without = table[table["debt"] < table["debt"].max()]
    why = wc.reasons(model, without[:1], background=without)
    assert why.proven.all()
    assert not why.can_change.any()
    assert why.ranges_over.tolist()[:2] == ["the background's values"] * 2
    assert why.ranges_over["age"].startswith("any value")
    assert wc.Explainer(model, background=without).depends(without[:3], on="debt").answer == "no"


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (FunctionTransformer(lambda rows: np.asarray(rows)[:, :2]), "`array.*ColumnTransformer"),
        (PCA(2), "`PCA`.*ColumnTransformer"),
    ],
)
def test_a_step_that_cannot_be_followed_and_gets_every_column_leaves_a_black_box(steps, reason):
    table, labels = loans(0)
    table = table[[*MONEY, "age"]].fillna(0)
    why = wc.reasons(make_pipeline(steps, lgbm()).fit(table, labels), table[:1], background=table)
    assert why.method not in PROOFS
    assert re.search(reason, why.unread)


@pytest.mark.parametrize("lowest", [-5.0, 0.0])
def test_a_linear_model_of_a_ratio_is_searched_unless_a_mix_may_divide_by_zero(lowest):
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (900, 2)), columns=MONEY)
    step = FunctionTransformer(lambda rows: rows.assign(ratio=rows.debt / rows.income))
    model = make_pipeline(step, LogisticRegression()).fit(table, table["debt"] > table["income"])
    table.loc[0, "income"] = lowest
    sizes = np.full(2, len(table))
    debt, income = (
        Expression(frozenset([n]), np.sort(table[name])) for n, name in enumerate(MONEY)
    )
    ratio = compose(np.divide, debt, income)
    if not lowest:
        with pytest.raises(NotSupported, match="divisor of 0"):
            joint.Computed.of_linear(ratio, sizes)
        return
    every = np.divide.outer(debt.levels, income.levels)
    knots = joint.Computed.of_linear(ratio, sizes).thresholds
    assert (knots[0], knots[-1]) == (every.min(), every.max())
    why = wc.reasons(model, table[1:3], background=table)
    assert why.method in PROOFS
    assert why.proven.all()


def test_an_estimate_names_the_parents_and_grouping_them_makes_it_exact():
    table, labels = loans(0)
    noise = np.random.default_rng(0).normal(size=(len(table), 12))
    table = table.join(pd.DataFrame(noise).add_prefix("noise"))
    model = ratio(lgbm(n_estimators=30)).fit(table, labels)
    found = wc.explain(model, table[:1], background=table, output="raw")
    assert not found.exact
    assert "several attributes (debt, income)" in " ".join(repr(found).split())
    total = found.base[0] + found.values.sum(axis=1)[0]
    assert total == pytest.approx(model.predict(table[:1], raw_score=True)[0])
    assert wc.explain(model, table[:1], background=table, output="raw", groups={"m": MONEY}).exact


def test_what_one_branch_does_to_the_table_reaches_the_next():
    def overwrite(rows):
        rows["debt"] = rows["debt"] * rows["age"]
        return rows[["income"]]

    table, labels = loans(0)
    table = table[[*MONEY, "age"]]
    union = make_union(FunctionTransformer(overwrite), FunctionTransformer(lambda r: r[["debt"]]))
    model = make_pipeline(union, lgbm()).fit(table.copy(), labels)
    prepared = wc.Explainer(model, background=table)._prepared
    [column] = joint_columns(prepared.structure.parsed, prepared.checked.user).values()
    assert column.parents == {0, 2}


def test_columns_of_an_array_that_a_function_hands_on_keep_every_value():
    table = np.random.default_rng(0).integers(1, 9, size=(200, 3)) + 0.0
    step = FunctionTransformer(lambda x: x[:, [2, 0]])
    model = make_pipeline(step, DecisionTreeClassifier(max_depth=3, random_state=0))
    model.fit(table, table[:, 0] + table[:, 2] > 9)
    why = wc.reasons(model, table[:1], background=table, find=["sufficient"])
    assert why.ranges_over.str.startswith("any value").all()
