"""Only known classes and settings are parsed, and their classes are those of `predict`."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from families import cat, catboost, lgbm, lightgbm, xgb, xgboost
from helpers import whole_background_values
from proof_helpers import assert_dependence_is_right, assert_reasons_are_right
from rare_rules import LEVELS, RARE, corner_leaf, rare_table
from scipy.special import logit
from sklearn import ensemble, linear_model
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import all_estimators

import whycheck as wc
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.parsing import decision, known

pytestmark = pytest.mark.filterwarnings("ignore")
GRID = pd.DataFrame(product(range(4), repeat=4), columns=list("abcd"))
NOISY = GRID @ [1, 0.7, 0.4, 0.2] + np.random.default_rng(0).normal(size=len(GRID))
LABELS = np.where(NOISY > 2.5, "good", "bad")
CLASSES = known.known_classes()
READ = ("a search of the model's trees", "the model's linear terms")


def parsed(model, table):
    return ModelAndRows.of(model, table).model


@pytest.mark.parametrize("inner", [linear_model.LogisticRegression, LinearSVC, lgbm])
@pytest.mark.parametrize("label", ["bad", "good"])
def test_a_tuned_threshold_is_for_the_positive_label_of_its_scorer(inner, label):
    scorer = make_scorer(f1_score, pos_label=label)
    model = TunedThresholdClassifierCV(inner(), scoring=scorer, cv=0.5, random_state=0).fit(
        GRID, LABELS
    )
    why = wc.reasons(model, GRID[::37], background=GRID)
    assert why.method in READ
    assert why.can_change.all()
    assert_reasons_are_right(why, model.predict, GRID[::37], GRID)


def test_a_cut_that_predict_does_not_follow_is_caught_on_either_side(monkeypatch):
    model = FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.4)
    model.fit(GRID, LABELS)
    for wrong in (0.3, 0.6, 0.9999):
        monkeypatch.setattr(decision, "decision_cut", lambda user, wrong=wrong: wrong)
        why = wc.reasons(model, GRID[:1], background=GRID, find="changes", fixed=list("bcd"))
        assert why.method not in READ


@pytest.mark.parametrize(
    "wrap",
    [
        FrozenEstimator,
        lambda inner: make_pipeline("passthrough", FrozenEstimator(FrozenEstimator(inner))),
        lambda inner: FrozenEstimator(inner).predict_proba,
    ],
)
def test_an_inner_threshold_holds_at_any_depth(wrap):
    table, labels = rare_table()
    inner = FixedThresholdClassifier(FrozenEstimator(corner_leaf(table, labels)), threshold=0.2)
    model, row = wrap(inner.fit(table, labels)), table[LEVELS - 1 : LEVELS]
    why = wc.reasons(model, row, background=table, fixed=["c"])
    assert why.method in READ
    [[attribute, new]] = why.changes[["attribute", "new"]].to_numpy()
    assert attribute == "b"
    assert np.mean(np.unique(table["b"])[-2:]) < new <= table["b"].max()
    assert wc.depends(model, table, on="b").answer == "yes"


def test_the_outermost_threshold_decides():
    inner = FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.1)
    model = FixedThresholdClassifier(inner, threshold=0.2, pos_label="bad").fit(GRID, LABELS)
    why = wc.reasons(model, GRID[::37], background=GRID)
    assert why.method in READ
    assert_reasons_are_right(why, model.predict, GRID[::37], GRID)


def test_a_plain_catboost_keeps_the_threshold_in_its_file(tmp_path):
    fitted = cat(cat_features=None).fit(GRID, LABELS)
    fitted.set_probability_threshold(0.8)
    fitted.save_model(str(tmp_path / "model.cbm"))
    model = catboost.CatBoost().load_model(str(tmp_path / "model.cbm"))
    why = wc.reasons(model, GRID[::37], background=GRID)
    assert why.method in READ
    assert_reasons_are_right(why, fitted.predict, GRID[::37], GRID)


def test_boosting_from_an_old_model_keeps_that_models_rare_rule():
    grid = pd.DataFrame(product(range(100), repeat=2), columns=["a", "b"])
    old = DecisionTreeRegressor().fit(grid.to_numpy(), 100.0 * (grid == 99).all(axis=1))
    model = ensemble.GradientBoostingRegressor(init=FrozenEstimator(old), n_estimators=2)
    model.fit(grid, old.predict(grid.to_numpy()))
    row = pd.DataFrame({"a": [99], "b": [5]})
    why = wc.reasons(model, row, background=grid, threshold=50)
    assert why.changes[["attribute", "new"]].to_numpy().tolist() == [["b", 99]]
    values = wc.explain(model, row, background=grid, method="exact_shapley").values
    # The worths are 0.01 for neither attribute, 1 for `a`, and 0 for any coalition with `b`.
    np.testing.assert_allclose(values.iloc[0], [(1 - 0.01) / 2, (-0.01 - 1) / 2], atol=1e-9)


@pytest.mark.parametrize("name", RARE)
def test_a_rule_too_rare_for_probes_makes_a_black_box_that_says_why(name):
    table, labels = rare_table()
    model, row = RARE[name](table, labels), table[LEVELS - 1 : LEVELS]
    black_box = parsed(model, table)
    assert black_box.unread
    assert not any([black_box.as_sum("logit"), black_box.as_sum("probability"), black_box.network])
    why = wc.reasons(model, row, background=table, fixed=["c"])
    assert why.changes[["attribute", "new"]].to_numpy().tolist() == [["b", table["b"].max()]]


@pytest.mark.parametrize("name", ["TargetEncoder", "MEstimateEncoder"])
def test_an_encoder_of_a_pair_of_columns_is_not_taken_apart(name):
    encoder = getattr(pytest.importorskip("category_encoders"), name)
    table = pd.DataFrame(product(range(150), repeat=2), columns=["shop", "item"]).astype(str)
    sales = 1.0 * ((table["shop"] == "7") & (table["item"] == "9"))
    model = make_pipeline(encoder(composite_cols=[("shop", "item")]), DecisionTreeRegressor())
    train = pd.concat([table, table[sales > 0].sample(40, replace=True)], ignore_index=True)
    model.fit(train, np.append(sales, np.ones(40)))
    row = pd.DataFrame({"shop": ["7"], "item": ["0"]})
    why = wc.reasons(model, row, background=table[::151], threshold=0.5)
    assert why.changes[["attribute", "new"]].to_numpy().tolist() == [["item", "9"]]
    apart = make_pipeline(encoder(), DecisionTreeRegressor()).fit(table, sales)
    assert parsed(apart, table[::151]).as_sum("probability")


def test_a_classifiers_labels_are_not_read_as_its_probabilities():
    table, labels = rare_table()
    model = corner_leaf(table, labels)
    model.classes_ = np.array([0, 1])
    row = table[LEVELS - 1 : LEVELS]
    assert parsed(model.predict, table).unread
    values = wc.explain(model.predict, row, background=table).values
    np.testing.assert_allclose(
        values, whole_background_values(model.predict, row, table), atol=1e-12
    )


@pytest.mark.parametrize(
    ("make", "target"),
    [
        (lambda: lgbm(pred_early_stop=True, pred_early_stop_margin=50), LABELS),
        (lambda: lgbm("Regressor", objective="cross_entropy_lambda"), NOISY > 2.5),
        (lambda: lgbm("Regressor", reg_sqrt=True), NOISY),
        (lambda: xgb(objective="binary:hinge"), NOISY > 2.5),
        (lambda: linear_model.SGDClassifier(loss="modified_huber"), LABELS),
        (lambda: linear_model.SGDClassifier(loss="log_loss"), GRID["a"]),
    ],
)
def test_a_setting_that_changes_how_the_sum_is_used_makes_a_black_box(make, target):
    model = parsed(make().fit(GRID, target), GRID)
    assert model.unread
    assert model.decision_rule(None) is None


def test_a_setting_that_a_later_release_adds_is_harmless_only_at_its_default():
    class StandardScaler(globals()["StandardScaler"]):
        __module__ = "sklearn.preprocessing"

        def __init__(self, *, whiten=False):
            super().__init__()
            self.whiten = whiten

    for whiten in (False, True):
        model = make_pipeline(StandardScaler(whiten=whiten), linear_model.Ridge()).fit(GRID, NOISY)
        assert ("`whiten`" in parsed(model, GRID).unread) == whiten
        assert (parsed(model, GRID).as_sum("probability") is None) == whiten


def test_every_setting_of_the_installed_scikit_learn_has_been_looked_at():
    listed = [kind for name, kind in all_estimators() if f"sklearn.{name}" in CLASSES]
    assert len(listed) > 70
    assert {kind.__name__: [*known.unknown_settings(kind)] for kind in listed} == {
        kind.__name__: [] for kind in listed
    }


LINEAR = [
    kind
    for name, kind in all_estimators()
    if getattr(CLASSES.get(f"sklearn.{name}"), "role", "") == "linear"
]


@pytest.mark.parametrize("kind", LINEAR)
def test_every_listed_linear_model_is_read(kind):
    is_classifier = hasattr(kind, "decision_function")
    for target in (LABELS, GRID["a"]) if is_classifier else (NOISY + 4,):
        given = ModelAndRows.of(kind().fit(GRID, target), GRID)
        assert not given.model.unread
        np.testing.assert_allclose(
            given.model.predict(given.training), given.user.predict(given.training), atol=1e-9
        )


def test_a_tie_goes_to_the_class_that_predict_gives():
    table = pd.DataFrame(product(range(2), range(3)), columns=["a", "b"])
    table = pd.concat([table, table], ignore_index=True)
    # Where `a` is 0 the labels are even, so the sum is exactly 0. Boosting then names class 1.
    labels = np.where(table["a"] == 0, table.index // 6, 0)
    model = ensemble.GradientBoostingClassifier(init="zero", n_estimators=2, max_depth=1)
    model.fit(table, labels)
    assert model.decision_function(table[:1]) == 0
    flips = wc.explain(model, table, background=table, method="minimal_flips").values
    assert flips.to_numpy().tolist() == [[1, 0]] * len(table)
    assert assert_dependence_is_right(model, model.predict, table, "a") == ("yes", True)


def test_lightgbm_rounds_an_array_of_large_whole_numbers():
    values = 2**25 + np.arange(4_000)
    model = lgbm("Regressor", num_leaves=40).fit(values[:, None] * 1.0, np.arange(4_000.0))
    given = ModelAndRows.of(model, pd.DataFrame(values), as_array=True)
    assert given.model.as_sum("probability")
    np.testing.assert_allclose(
        given.model.predict(given.training)[:, 1], model.predict(values[:, None])
    )


def test_xgboost_is_not_read_where_its_missing_value_meets_other_codes():
    table = GRID.assign(a=pd.Categorical.from_codes(GRID["a"], list("wxyz")))
    model = xgb("Regressor", missing=0).fit(table, NOISY)
    some = table[table["a"] != "w"]
    assert not parsed(model, some).unread
    fewer = some.assign(a=some["a"].cat.remove_unused_categories())
    assert "`missing`" in parsed(model, fewer).unread


def test_lightgbm_is_not_read_where_only_some_trees_take_zero_for_missing():
    old = lgbm("Regressor", zero_as_missing=True).fit(GRID, NOISY)
    model = lgbm("Regressor").fit(GRID, NOISY, init_model=old.booster_)
    assert "0 for missing" in parsed(model, GRID).unread


@pytest.mark.parametrize("container", ["default", "pandas"])
def test_an_unknown_last_step_gets_the_dtype_that_its_pipeline_gives_it(container):
    class Policy(linear_model.Ridge):
        def predict(self, rows):
            values = np.asarray(rows)
            return super().predict(rows) + 100 * ((values[:, 0] == 0.7) & (values[:, 1] == 1.5))

    steps = np.arange(LEVELS)
    table = pd.DataFrame({"a": steps / 100, "b": steps / 100}).astype("float32")
    model = make_pipeline(SimpleImputer().set_output(transform=container), Policy())
    model, row = model.fit(table, steps), table[70:71]
    assert parsed(model, table).encoding
    values = wc.explain(model, row, background=table).values
    expected = whole_background_values(
        lambda frame: model.predict(frame.astype("float32")), row, table
    )
    np.testing.assert_allclose(values, expected, atol=1e-3)


def test_a_pipeline_that_passes_polars_frames_is_read():
    pytest.importorskip("polars")
    if lightgbm.__version__.startswith("4.6."):
        pytest.skip("LightGBM takes polars frames from 4.7 on")
    model = make_pipeline(StandardScaler().set_output(transform="polars"), lgbm("Regressor"))
    assert parsed(model.fit(GRID, NOISY), GRID).as_sum("probability")


TWO_SCORES = {
    "catboost": lambda: cat(cat_features=None, loss_function="MultiClass"),
    "lightgbm": lambda: lgbm(objective="multiclass", num_class=2),
    "xgboost": lambda: xgb(objective="multi:softprob", num_class=2),
    "xgboost in a Pipeline": lambda: make_pipeline(
        StandardScaler(), xgb(objective="multi:softprob", num_class=2)
    ),
    "xgboost, vectors": lambda: xgb(
        objective="multi:softprob", num_class=2, multi_strategy="multi_output_tree"
    ),
    "xgboost, softmax": lambda: xgb(objective="multi:softmax", num_class=2),
}


@pytest.mark.parametrize("name", TWO_SCORES)
def test_two_classes_under_a_softmax_get_their_log_odds(name):
    model, rows = TWO_SCORES[name]().fit(GRID, 1 * (NOISY > 2.5)), GRID[::100]
    assert not parsed(model, GRID).unread

    def log_odds(frame):
        return logit(model.predict_proba(frame)[:, 1].astype(float))

    expected = whole_background_values(log_odds, rows, GRID)
    for settings in ({"output": "logit"}, {"method": "exact_shapley(output=logit)"}):
        explanation = wc.explain(model, rows, background=GRID, **settings)
        np.testing.assert_allclose(explanation.values, expected, atol=1e-5)
        np.testing.assert_allclose(explanation.output, log_odds(rows), atol=1e-5)
    assert explanation.predicted.tolist() == (log_odds(rows) > 0).tolist()


@pytest.mark.parametrize("activation", ["ReLU", "Tanh"])
def test_a_module_with_two_logits_gets_its_log_odds(activation):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, rows = torch.nn, GRID[::100]
    module = nn.Sequential(nn.Linear(4, 5), getattr(nn, activation)(), nn.Linear(5, 2)).double()

    def log_odds(frame):
        return np.diff(module(torch.tensor(frame.to_numpy(float))).detach().numpy())[:, 0]

    values = wc.explain(module, rows, background=GRID, output="logit").values
    np.testing.assert_allclose(values, whole_background_values(log_odds, rows, GRID), atol=1e-9)


@pytest.mark.parametrize("way", ["plain", "branch", "in place", "hook", "clamp"])
def test_a_module_is_a_plain_stack_only_if_its_code_is(way):
    torch = pytest.importorskip("torch")

    def overrule(rows, logits):
        logits.data[(rows[:, :2] > (LEVELS - 1.5) / 7).all(axis=1)] = 9
        return logits

    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)
            self.layer.weight.data, self.layer.bias.data = torch.eye(3)[2:] * 2, -torch.ones(1)

        def forward(self, rows):
            logits = self.layer(rows.view(rows.size(0), -1))
            if way == "clamp":
                return logits.clamp(max=1e6)
            if way == "in place" or (way == "branch" and rows[:, :2].min(axis=1)[0].max() > 22):
                return overrule(rows, logits)
            return logits

    module, table = Scorer(), rare_table()[0]
    if way == "hook":
        module.layer.register_forward_hook(lambda _, inputs, logits: overrule(inputs[0], logits))
    assert (parsed(module, table).network is not None) == (way == "plain")
    answer = wc.depends(module, table, on="b").answer
    assert answer == ("no" if way in ("plain", "clamp") else "yes")


def test_a_threshold_around_a_network_decides_for_it():
    inner = make_pipeline(StandardScaler(), MLPClassifier((4,), random_state=0))
    model = FixedThresholdClassifier(inner, threshold=0.7).fit(GRID, LABELS)
    given = ModelAndRows.of(model, GRID)
    assert given.model.network
    assert (model.classes_[given.model.decide(given.training)] == model.predict(GRID)).all()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int16"])
def test_categories_keep_their_dtype_on_the_way_to_xgboost(dtype):
    table = GRID.assign(a=GRID["a"].astype(dtype).astype("category"))
    model, rows = xgb("Regressor").fit(table, NOISY), table[::100]
    values = wc.explain(model, rows, background=table).values
    expected = whole_background_values(
        lambda frame: model.predict(frame.astype(table.dtypes)), rows, table
    )
    np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize("towns", [["Köln", "Bonn", "Århus", "Ulm"], ["a", "b", "東京", "z"]])
def test_an_unseen_level_beside_levels_that_are_not_ascii_counts_as_missing(towns):
    table = GRID.assign(a=pd.Categorical.from_codes(GRID["a"], towns))
    booster = xgb("Regressor").fit(table, NOISY).get_booster()
    row = table[:1].assign(a="Gießen")
    gap = xgboost.DMatrix(table[:1].assign(a=table["a"][:1].mask([True])), enable_categorical=True)
    output = wc.explain(booster, row, background=table).output
    np.testing.assert_allclose(output, booster.predict(gap), atol=1e-6)
    if tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4):
        both = pd.concat([row, table.astype({"a": str})], ignore_index=True)
        output = wc.explain(booster, both[:1], background=both).output
        np.testing.assert_allclose(output, booster.predict(gap), atol=1e-6)


@pytest.mark.parametrize("slope", [1, 10])
def test_log_odds_that_reach_their_cap_are_called_capped(slope):
    explanation = wc.explain(
        lambda rows: 1 / (1 + np.exp(slope * rows["a"])), GRID[:1], background=GRID, output="logit"
    )
    expected = -np.minimum(slope * GRID["a"], logit(1 - 1e-6)).mean()
    assert explanation.base.item() == pytest.approx(expected)
    assert ("capped" in str(explanation)) == (slope == 10)
