"""Values and proofs for numbers that the background lacks: between its values, beyond them, and
on the model's thresholds. Expected values come from the model's own `predict`."""

import os

import numpy as np
import pandas as pd
import pytest
from families import (
    FAMILIES,
    brute_force,
    labels_of,
    lgbm,
    log_odds,
    raw,
    tables,
    without_gaps_in_town,
    xgb,
)
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.explaining.prepared import PreparedModel

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))
TREES = [name for name in FAMILIES if not name.startswith(("logistic", "ridge", "linear"))]
SCALED = ["extra trees", "boosting", "exponential loss", "boosted regression"]
"""Finding their thresholds takes so many cells that even larger calls must be several."""
VALUES = "the background's values"


def around(column, rng, count):
    """Draw numbers on training's values, on their midpoints, just beside those, and beyond."""
    known = np.unique(column.dropna())
    numbers = np.r_[known, (known[1:] + known[:-1]) / 2, known[0] - 7, known[-1] + 1e6]
    drawn = rng.choice(numbers, count)
    if column.dtype.kind == "f":
        drawn = drawn.astype(column.dtype)
        drawn += np.spacing(drawn) * rng.choice(
            [0, 0, 1, -1, 2**28, -(2**28), 2**29] if drawn.itemsize == 8 else [0, 1, -1], count
        ).astype(drawn.dtype)
    return drawn.astype(column.dtype)


@pytest.fixture
def _no_new_levels(monkeypatch):
    monkeypatch.delattr(PreparedModel, "with_levels_of")


@pytest.mark.parametrize("name", TREES)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("_no_new_levels")
def test_new_numbers_get_exact_values_with_no_new_preparation(name, seed, monkeypatch):
    make, counts, function = FAMILIES[name]
    (train, score, _), rng, classes = tables(seed), np.random.default_rng(seed), counts[-1]
    train = without_gaps_in_town(train) if name.startswith("catboost") else train
    np.random.seed(seed)  # noqa: NPY002
    model = make().fit(train, labels_of(score, classes) if classes else score)
    if seed % 2 == 0:
        # As a large model is worked through: a few trees and thresholds at a time.
        monkeypatch.setattr("whycheck.shapley.branches._NODES_AT_ONCE", 20)
        cells = 30_000 if name in SCALED else 2_000
        monkeypatch.setattr("whycheck.parsing.bisection.CELLS_PER_CALL", cells)
    # CatBoost keeps only hashes of its levels, so those must be the background's.
    background = train[:12]
    rows = (
        background.sample(40, replace=True, random_state=seed)
        if "catboost" in name
        else train[12:52]
    )
    rows = rows.assign(**{n: around(train[n], rng, len(rows)) for n in ("amount", "age")})
    output = "logit" if function in (raw, log_odds) else None
    explainer = wc.Explainer(
        model, background, output=output, target=classes - 1 if classes else None
    )
    expected = brute_force(lambda mixes: function(model, mixes), rows, background)[0][..., -1]
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(explainer.values(rows), expected, atol=1e-5)


class Folded(PowerTransformer):
    def transform(self, rows):
        return super().transform(rows) ** 2

    def fit_transform(self, rows, labels=None):
        return self.fit(rows).transform(rows)


STEPS = {
    "none": (lambda: "passthrough", True),
    "scaler": (StandardScaler, True),
    "quantiles": (lambda: QuantileTransformer(n_quantiles=20), True),
    "power": (PowerTransformer, True),
    "subclass": (lambda: Folded("box-cox"), False),
    "bins": (lambda: KBinsDiscretizer(4, encode="ordinal"), True),
    "log": (lambda: make_pipeline(FunctionTransformer(np.log1p), StandardScaler()), True),
    "sentinel": (lambda: make_pipeline(SimpleImputer(missing_values=9), StandardScaler()), True),
    "one-hot bins": (lambda: KBinsDiscretizer(5, encode="onehot-dense"), False),
    "splines": (SplineTransformer, False),
    "sine": (lambda: FunctionTransformer(np.sin), False),
    "own function": (lambda: FunctionTransformer(lambda column: column % 7), False),
    "scaled log": (
        lambda: make_pipeline(StandardScaler(with_mean=False), FunctionTransformer(np.log1p)),
        False,
    ),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_threshold_is_carried_back_through_monotone_steps_alone(name, dtype, seed):
    rng, (step, is_monotone) = np.random.default_rng(seed), STEPS[name]
    train = pd.DataFrame(
        rng.integers(7, 60, (300, 2)) / (1 if dtype == "int32" else 4), columns=["a", "b"]
    )
    train = train.astype(dtype)
    last = [
        lambda: RandomForestRegressor(3, random_state=0),
        lambda: xgb("Regressor"),
        lambda: lgbm("Regressor"),
    ]
    steps = make_column_transformer((step(), ["a"]), remainder="passthrough")
    model = make_pipeline(steps, last[(seed + len(name)) % 3]())
    model.fit(train, np.sin(train["a"]) + train["a"] / 9 * (train["b"] > 9))
    rows = pd.DataFrame({n: abs(around(train[n], rng, 60)) for n in train})
    explainer, cut = wc.Explainer(model, train[:9]), np.median(model.predict(train))
    expected = brute_force(model.predict, rows, train[:9])[0][..., 0]
    np.testing.assert_allclose(explainer.values(rows), expected, atol=1e-5)

    why = wc.reasons(model, rows[:10], background=train[:9], threshold=cut, find="sufficient")
    # In single precision a power may overflow on the largest numbers, which ends the search.
    is_monotone &= (name, dtype) != ("power", "float32") or why.ranges_over["a"] != VALUES
    assert (why.ranges_over["a"] != VALUES, why.ranges_over["b"] != VALUES) == (is_monotone, True)
    others = rows if is_monotone else rows.assign(a=np.resize(train["a"][:9], len(rows)))
    for position, held in enumerate(why.sufficient.to_numpy()):
        mixes = others.copy()
        mixes.loc[:, held] = rows.loc[position, held].to_numpy()
        assert ((model.predict(mixes) > cut) == why.predicted[position]).all()


def test_reasons_from_a_small_background_hold_on_all_real_rows(adult):
    table, labels = adult.drop(columns="c14"), adult["c14"]
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    model = lgbm(n_estimators=40, min_child_samples=20).fit(table, labels)
    few = table[:100].apply(
        lambda c: c.cat.remove_unused_categories() if c.dtype == "category" else c
    )
    explainer = wc.Explainer(model, few)
    why = explainer.reasons(table[100:130], find="sufficient")
    assert VALUES not in why.ranges_over.tolist()
    for label, held in why.sufficient.iterrows():
        mixes = table.assign(
            **{n: table[n].take([label] * len(table)).array for n in held[held].index}
        )
        assert (model.predict(mixes) == why.predicted[label]).all()
    assert explainer.depends(table[:5], on="c9").answer == "yes"


LOANS = pd.DataFrame(
    [(t, i) for t in (12, 36, 60) for i in range(0, 101, 5)], columns=["term", "income"]
)


def test_a_range_that_the_user_gives_is_searched_whole():
    tree = DecisionTreeClassifier().fit(LOANS, LOANS["term"] == 12)
    row, limits = LOANS[-1:], {"fixed": ["income"], "only": {"term": "18..48"}}
    for model in (tree, lambda rows: tree.predict_proba(rows)):
        why = wc.reasons(model, row, background=LOANS, **limits)
        assert 18 <= why.changes["new"].item() <= 24

    richer = LOANS.assign(income=3 * LOANS["income"])
    for kind in (DecisionTreeClassifier(), LogisticRegression(C=1e4)):
        model = kind.fit(richer, richer["income"] > 140)
        why = wc.reasons(model, row, background=LOANS, fixed=["term"], only={"income": "60..300"})
        assert 135 < why.changes["new"].item() <= 150
        assert model.predict(row.assign(income=why.changes["new"].item()))
        assert not wc.reasons(model, row, background=LOANS).can_change.item()


@pytest.mark.parametrize("scaler", [RobustScaler, MinMaxScaler])
def test_a_number_that_a_sparse_matrix_leaves_out_is_an_interval_of_its_own(scaler):
    rng = np.random.default_rng(0)
    train = pd.DataFrame(
        {"age": rng.integers(18, 70, 901) * 1.0, "city": rng.integers(20, size=901).astype(str)}
    )
    train.loc[rng.random(901) < 0.1, "age"] = np.nan
    steps = make_column_transformer(
        (scaler(), ["age"]), (OneHotEncoder(), ["city"]), sparse_threshold=1
    )
    model = make_pipeline(steps, xgb()).fit(train, ~(train["age"] <= 55))
    rows, background = pd.DataFrame({"age": np.arange(17.0, 71), "city": "3"}), train[:5]
    expected = brute_force(lambda mixes: raw(model, mixes), rows, background)[0][..., 0]
    explainer = wc.Explainer(model, background, output="logit")
    np.testing.assert_allclose(explainer.values(rows), expected, atol=1e-5)
    why = explainer.reasons(rows[13:14], fixed=["city"], only={"age": "18..50"})
    assert model.predict(rows[13:14].assign(age=why.changes["new"].item()))


def test_a_fraction_in_a_column_of_whole_numbers_is_the_number_that_it_is():
    train = pd.DataFrame(
        {"a": np.tile([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3], 40), "b": np.arange(320) % 3}
    )
    labels, whole = (train["a"] == 0) | (train["a"] > 0.6), train[train["a"] % 1 == 0].astype(int)
    for model in (make_pipeline(SimpleImputer(missing_values=0), xgb()), xgb(missing=0), xgb()):
        explainer = wc.Explainer(model.fit(train, labels), whole[:20], output="logit")
        expected = brute_force(lambda mixes, m=model: raw(m, mixes), train[:8], whole[:20])[0][
            ..., 0
        ]
        found = [explainer.values(row)[0] for row in train[:8].to_dict("records")]
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert explainer.reasons({"a": 1, "b": 0}).ranges_over["a"] == "any whole number"
        assert explainer.reasons({"a": 1.5, "b": 0}).can_change.item()


def test_no_answer_speaks_of_numbers_that_were_not_searched():
    train = pd.DataFrame({"a": np.arange(100), "b": np.arange(100) % 2 * 1.0})
    bins = make_column_transformer(
        (KBinsDiscretizer(encode="onehot-dense"), ["a"]), remainder="passthrough"
    )
    model = make_pipeline(bins, DecisionTreeClassifier()).fit(train, train["a"].between(40, 59))
    why = wc.reasons(model, train[:1], background=train.iloc[[5, 20, 81, 95]])
    assert "No change within the background's range (for a, only its values)" in " ".join(
        str(why).split()
    )

    tree = DecisionTreeClassifier().fit(train, train["a"] > 90)
    few = train[:5].astype({"a": "category"})
    test = wc.depends(tree, few, on="a", background=few)
    assert (test.answer, test.ranges_over["a"]) == ("no", VALUES)


def test_an_end_that_the_model_refuses_hides_no_other_value_of_a_range():
    richer = LOANS.assign(income=3 * LOANS["income"] + 1)
    model = make_pipeline(FunctionTransformer(np.log), LogisticRegression(C=1e4))
    model.fit(richer, richer["income"] > 140)
    limits = {"fixed": ["term"], "only": {"income": "-50..300"}}
    for given in (model, lambda rows: model.predict_proba(rows)):
        why = wc.reasons(given, richer[:1], background=richer[:6], **limits)
        assert 130 < why.changes["new"].item() <= 300


def test_a_new_number_is_round_and_near():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"income": rng.uniform(0, 1e5, 2_000), "age": rng.integers(18, 70, 2_000) * 1.0}
    )
    for column, cut, step in (("income", 52_345, 100), ("age", 37, 1)):
        model = DecisionTreeClassifier().fit(table, table[column] > cut)
        why = wc.reasons(model, {"income": 100.25, "age": 20.0}, background=table, alternatives=0)
        [[attribute, old, new]] = why.changes[["attribute", "old", "new"]].to_numpy()
        assert (attribute, new % step, old in (100.25, 20)) == (column, 0, True)
        assert cut < new <= cut + 0.02 * np.ptp(table[column])


def test_each_answer_says_what_it_ranges_over():
    train, score, _ = tables(0)
    train, labels = train.assign(years=(3 * train["age"]).astype(int)), labels_of(score, 2)
    linear = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["town", "plan"]), remainder=SimpleImputer()),
        LogisticRegression(),
    )
    whole, gaps, within = "any whole number", "any value or none", "the background's range"
    trees = lgbm().fit(train, labels)
    cases = [
        # LightGBM records that `age` had no gaps. XGBoost does not.
        (trees, [gaps, gaps, "any value", whole]),
        (xgb().fit(train, labels), [gaps, gaps, gaps, whole]),
        (linear.fit(train, labels), [within, VALUES, within, within]),
        (lambda rows: trees.predict_proba(rows), [VALUES] * 4),
    ]
    for model, extents in cases:
        why = wc.reasons(model, train[:3], background=train, find="sufficient")
        assert why.ranges_over.drop("plan").tolist() == extents
        assert why.to_frame()["ranges_over"].tolist() == why.ranges_over.tolist() * 3
        assert ("whatever the other" in " ".join(str(why).split())) == (VALUES not in extents)
