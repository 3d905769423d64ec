"""Models and explainers from other libraries."""

from io import StringIO
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from families import cat, lgbm
from helpers import by_definition, explain, make_case, mixed_frame, random_network
from scipy.special import expit
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import whycheck as wc
from whycheck import _errors
from whycheck.explainers.peers import CAPTUM_CLASSES
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.obstacles import why_no_sum

torch, captum, shap, lime, xgboost, lightgbm, catboost, skops = map(
    pytest.importorskip,
    ["torch", "captum.attr", "shap", "lime", "xgboost", "lightgbm", "catboost", "skops.io"],
)
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

RNG = np.random.default_rng(0)
ORDER = pd.CategoricalDtype(list("edcba"))
TABLE = pd.DataFrame(
    {"ward name": RNG.choice(list("abcde"), 400), "size": RNG.choice(list("abc"), 400)}
).astype(ORDER)
TABLE["age"] = RNG.normal(size=400).round(1)
LABELS = (TABLE["ward name"].isin(["a", "d"]) ^ (TABLE["age"] > 0)).astype(int)
NUMBERS = pd.DataFrame(RNG.normal(size=(60, 4)), columns=list("dcba"))
BOOSTERS = {
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
    "catboost": lambda: catboost.CatBoostClassifier(
        10, cat_features=["ward name", "size"], verbose=0, allow_writing_files=False, thread_count=1
    ),
}


@pytest.mark.parametrize("name", BOOSTERS)
def test_boosted_trees_with_native_categories_get_their_shapley_values(name):
    model, background = BOOSTERS[name]().fit(TABLE, LABELS), TABLE[10:22]
    found = wc.explain(
        model, TABLE[:1].astype({"size": str}).iloc[:, ::-1], background=background, target=1
    )
    expected = by_definition(lambda rows: model.predict_proba(rows)[:, 1], TABLE[:1], background)
    np.testing.assert_allclose(found.values[TABLE.columns].iloc[0], expected, atol=1e-6)
    audited = wc.audit(
        model,
        TABLE,
        explainers="shap.tree,occlusion",
        max_rows=25,
        jobs=1,
        planted=name == "lightgbm",
    )
    assert "failed" not in set(audited.table["status"])


def test_xgboost_fitted_on_sparse_columns_is_not_given_dense_ones():
    frame = TABLE[["ward name", "size"]]
    model = make_pipeline(OneHotEncoder(), BOOSTERS["xgboost"]()).fit(frame, LABELS)
    assert wc.explain(model, frame[:9], background=frame).additivity_error.max() < 1e-6


def test_shap_tree_is_checked_against_the_real_model():
    table = TABLE.apply(lambda c: c if c.name == "age" else c.cat.codes.astype("category"))
    model = HistGradientBoostingClassifier(max_iter=10).fit(table, LABELS)
    result = wc.audit(
        model, table, explainers="shap.tree,occlusion", max_rows=25, jobs=1, planted=False
    )
    cells = result.table.query("explainer == 'shap.tree'")
    assert set(cells["status"]) == {"failed"}
    assert "do not add up" in cells["note"].iloc[0]
    assert set(result.details("places")["explainer"]) == {"occlusion"}


@pytest.mark.parametrize("classes", [2, 3])
def test_shap_tree_on_a_pipeline_adds_up_and_on_plain_columns_equals_exact_shapley(classes):
    labels = NUMBERS.iloc[:, :classes].to_numpy().argmax(axis=1)
    forest = RandomForestClassifier(5, random_state=0).fit(NUMBERS, labels)
    ours, theirs = (
        wc.explain(forest, NUMBERS[:5], background=NUMBERS[40:], method=m)
        for m in (None, "shap.tree")
    )
    pd.testing.assert_frame_equal(theirs.values, ours.values, atol=1e-6)
    np.testing.assert_allclose(theirs.base, ours.base, atol=1e-6)
    frame = TABLE[["ward name", "size"]]
    model = make_pipeline(OneHotEncoder(), forest).fit(frame, np.arange(400) % classes)
    assert (
        wc.explain(model, frame[:5], background=frame, method="shap.tree").additivity_error.max()
        < 1e-6
    )


def test_shap_and_lime_set_up_for_attributes_agree_with_ours_and_differ_at_their_defaults():
    frame, groups = mixed_frame()
    case = make_case(random_network(9), frame, slice(0, 4), groups=groups)
    np.testing.assert_allclose(
        explain("shap.kernel", case), explain("exact_shapley", case), atol=1e-8
    )
    assert (
        np.corrcoef(explain("lime.tabular", case).ravel(), explain("lime", case).ravel())[0, 1]
        > 0.95
    )
    assert case.queries.log.impossible_share(case.queries.encoding) == 0
    for name in ("shap.kernel", "lime.tabular"):
        case.queries.log.clear()
        explain(f"{name}(defaults=True)", case)
        assert case.queries.log.impossible_share(case.queries.encoding) > 0.1


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("Saliency", "saliency"),
        ("DeepLift", "deeplift"),
        ("FeatureAblation", "occlusion"),
        ("IntegratedGradients(n_steps=100, method=riemann_right)", "integrated_gradients"),
    ],
)
def test_captum_as_an_explainer_agrees_with_ours(theirs, ours):
    frame, groups = mixed_frame()
    case = make_case(random_network(9), frame, slice(0, 6), groups=groups)
    np.testing.assert_allclose(explain(f"captum.{theirs}", case), explain(ours, case), atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "shap.kernel",
        "lime.tabular(num_samples=300)",
        *(f"captum.{each}" for each in CAPTUM_CLASSES),
    ],
)
def test_every_adapter_runs_and_repeats(name):
    statuses = wc.check_explainer(name, strict=False).set_index("check")["status"]
    assert statuses[
        ["gives a finite value for each attribute", "repeats under the same seed"]
    ].tolist() == ["ok", "ok"]


def test_a_missing_library_names_its_install_command(monkeypatch):
    monkeypatch.setattr(_errors, "find_spec", lambda name: None)
    with pytest.raises(wc.InputError, match="pip install shap"):
        wc.bench(explainers="shap.kernel")


class Custom(nn.Module):
    def __init__(self, activation, outputs=2):
        super().__init__()
        torch.manual_seed(0)
        self.last, self.first, self.middle = nn.Linear(6, outputs), nn.Linear(4, 6), nn.Linear(6, 6)
        self.activation, self.drop = activation, nn.Dropout()

    def forward(self, x):
        return self.last(
            self.drop(self.activation(self.middle(self.activation(self.first(x.float())))))
        )


def by_captum(method, module, found, **settings):
    inputs = torch.tensor(NUMBERS[:5].to_numpy(), dtype=torch.float32, requires_grad=True)
    return (
        method(module).attribute(inputs, target=found.target.tolist(), **settings).detach().numpy()
    )


@pytest.mark.parametrize("activation", [nn.ReLU(), torch.relu], ids=["reused", "functional"])
def test_deeplift_is_right_for_a_reused_or_functional_relu(activation):
    module = Custom(activation)
    plain = nn.Sequential(module.first, nn.ReLU(), module.middle, nn.ReLU(), module.last)
    for method in ("deeplift", "captum.DeepLift"):
        found = wc.explain(module, NUMBERS[:5], background=NUMBERS, method=method)
        with pytest.warns(UserWarning, match="hooks"):
            np.testing.assert_allclose(
                found.values, by_captum(captum.DeepLift, plain, found), atol=1e-5
            )
    assert module.training


@pytest.mark.parametrize("method", ["gradient_x_input", "captum.InputXGradient"])
def test_a_sigmoid_network_has_true_gradients_and_is_refused_the_relu_rules(method):
    module = Custom(nn.Sigmoid())
    found = wc.explain(module, NUMBERS[:5], background=NUMBERS, method=method)
    np.testing.assert_allclose(
        found.values, by_captum(captum.InputXGradient, module.eval(), found), atol=1e-6
    )
    for refused in ("lrp", "deeplift", "captum.DeepLift"):
        with pytest.raises(wc.NotSupported, match="not a plain stack"):
            wc.explain(module, NUMBERS, background=NUMBERS, method=refused)


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()])
def test_a_single_output_is_the_second_class(ending):
    inner = Custom(torch.relu, outputs=1).eval()
    inner.last.weight.data *= 30
    found = wc.explain(
        nn.Sequential(inner, ending), NUMBERS, background=NUMBERS, threshold=0.5, method="deeplift"
    )
    np.testing.assert_allclose(
        found.output, inner(torch.tensor(NUMBERS.to_numpy())).detach()[:, 0], atol=1e-4
    )
    assert found.additivity_error.max() < 1e-6
    assert found.predicted.tolist() == (found.output > 0).tolist()


def test_an_embedding_gets_shapley_values_and_no_gradients():
    codes = pd.DataFrame(product(range(3), repeat=2))
    module = nn.Sequential(nn.Embedding(3, 2), nn.Flatten(), nn.Linear(4, 3))
    found = wc.explain(module, codes[4:5], background=codes, target=2)
    expected = by_definition(
        lambda r: module(torch.tensor(r.to_numpy())).softmax(1)[:, 2].detach().numpy(),
        codes[4:5],
        codes,
    )
    np.testing.assert_allclose(found.values.iloc[0], expected, atol=1e-6)
    with pytest.raises(wc.NotSupported, match="no gradients"):
        wc.explain(module, codes, background=codes, method="saliency")


def test_a_torch_network_is_audited_with_every_explainer():
    result = wc.audit(Custom(torch.relu), NUMBERS, max_rows=10, jobs=1)
    assert set(result.table.query("metric == 'deletion_area'")["status"]) == {"ok"}


def test_an_explanation_converts_to_shaps():
    model = BOOSTERS["lightgbm"]().fit(TABLE, LABELS)
    found = wc.explain(model, TABLE[:4], background=TABLE)
    theirs = found.to_shap()
    np.testing.assert_allclose(
        theirs[2].base_values + theirs[2].values.sum(), model.predict_proba(TABLE[2:3]).max()
    )
    assert theirs[2].display_data[0] == TABLE.iloc[2, 0]
    assert theirs.feature_names == list(TABLE)


def test_the_command_line_loads_skops_and_refuses_what_it_does_not_trust(cli):
    frame = TABLE[["ward name", "size"]].astype(str)
    frame.to_csv("rows.csv", index=False)
    skops.dump(
        make_pipeline(OneHotEncoder(), RandomForestClassifier(3)).fit(frame, LABELS), "model.skops"
    )
    assert "Method: shapley" in cli("explain", "rows.csv", "--model", "model.skops").out
    skops.dump(mixed_frame, "other.skops")
    assert (
        "helpers.mixed_frame, which skops does not trust"
        in cli("explain", "rows.csv", "--model", "other.skops").err
    )


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_the_command_line_finds_that_a_model_wants_categories(cli, name):
    TABLE.to_csv("rows.csv", index=False)
    frame = pd.read_csv("rows.csv").astype({"ward name": "category", "size": "category"})
    model = BOOSTERS[name]().fit(frame, LABELS)
    joblib.dump(model, "model.joblib")
    found = pd.read_csv(
        StringIO(
            cli("explain", "rows.csv", "--model", "model.joblib", "--rows", "0-9", "--csv").out
        )
    )
    np.testing.assert_allclose(found["output"], model.predict_proba(frame[:10])[:, 1], atol=1e-6)


def test_shap_tree_keeps_the_columns_of_levels_that_the_background_lacks():
    frame = TABLE[["ward name", "size"]].astype(str)
    model = make_pipeline(OneHotEncoder(), BOOSTERS["xgboost"]()).fit(frame, frame["size"] == "c")
    some = frame[frame["size"] != "c"]
    found = wc.explain(model, some[:3], background=some, method="shap.tree")
    np.testing.assert_allclose(
        expit(found.base + found.values.sum(axis=1)), model.predict_proba(some[:3])[:, 1], atol=1e-5
    )


def linear(weights, bias):
    layer = nn.Linear(*np.shape(weights)[::-1])
    layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(bias)})
    return layer


def test_a_logit_that_happens_to_lie_between_0_and_1_is_still_a_logit():
    rows = pd.DataFrame([[1.0, 0], [0, 0]])
    found = wc.explain(linear([[0.3, 1.2]], [0.1]), rows, background=rows, threshold=0.5)
    np.testing.assert_allclose(found.output, expit([0.4, 0.1]), atol=1e-6)
    each = nn.Sequential(linear([[0.0, 0], [4, 0]], [1.0, 0]), nn.Sigmoid())
    np.testing.assert_allclose(
        wc.explain(each, rows, background=rows, target="predicted").output, expit([4, 1]), atol=1e-6
    )


def test_a_module_that_looks_a_column_up_by_hand_is_refused_gradients():
    class LookUp(nn.Module):
        def forward(self, x):
            return nn.functional.one_hot(x[:, 0].long(), 3) + x[:, 1:]

    with pytest.raises(wc.NotSupported, match="no gradients"):
        wc.explain(
            LookUp(),
            pd.DataFrame({"code": [0, 1, 2], "x": [0.5, 0.1, 0.7]}),
            background=pd.DataFrame({"code": [0, 1, 2], "x": [0.5, 0.1, 0.7]}),
            method="saliency",
        )


def test_deep_shap_weighs_the_background_by_its_frequencies():
    rows = pd.DataFrame({"rare": [1.0] + [0] * 49, "even": [0.0, 1] * 25})
    module = linear([[0.0, 0], [10, 0]], [0.0, 0])
    found = wc.explain(module, rows[:2], background=rows, method="captum.DeepLiftShap", target=1)
    np.testing.assert_allclose(found.values["rare"], [9.8, -0.2], atol=1e-5)
    assert found.additivity_error.max() < 1e-5


THREE = NUMBERS.iloc[:, :3].to_numpy().argmax(axis=1)
CATBOOST = {"iterations": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
WITHOUT_BACKGROUND = {
    "catboost, three classes": lambda: (catboost.CatBoostClassifier(**CATBOOST), NUMBERS, THREE),
    "xgboost, three classes": lambda: (BOOSTERS["xgboost"](), NUMBERS, THREE),
    "lightgbm, three classes": lambda: (BOOSTERS["lightgbm"](), NUMBERS, THREE),
    "catboost, text": lambda: (
        BOOSTERS["catboost"](),
        TABLE.astype({"ward name": str, "size": str}),
        LABELS,
    ),
    "xgboost, missing=0": lambda: (
        BOOSTERS["xgboost"]().set_params(missing=0),
        NUMBERS.round(),
        THREE == 0,
    ),
}


@pytest.mark.parametrize("name", WITHOUT_BACKGROUND)
def test_shap_tree_follows_the_trees_own_paths_where_it_can_use_no_background(name):
    model, frame, labels = WITHOUT_BACKGROUND[name]()
    model.fit(frame, labels)
    found, own = (
        wc.explain(model, frame[:5], background=frame, method=method)
        for method in ("shap.tree", "shap.tree(defaults=True)")
    )
    pd.testing.assert_frame_equal(found.values, own.values)
    assert found.values.any(axis=None)
    assert "the trees' own paths" in " ".join(found.notices)
    with pytest.raises(wc.NotSupported, match="cannot use `feature_perturbation"):
        wc.explain(
            model, frame, background=frame, method="shap.tree(feature_perturbation=interventional)"
        )


@pytest.mark.parametrize("make", [xgboost.XGBRegressor, RandomForestRegressor])
def test_shap_tree_on_large_outputs_is_held_to_a_relative_tolerance(make):
    model = make(n_estimators=20, n_jobs=1).fit(NUMBERS, 1e5 + 3e4 * NUMBERS["a"] * NUMBERS["b"])
    ours, theirs = (
        wc.explain(model, NUMBERS[:5], background=NUMBERS, method=m) for m in (None, "shap.tree")
    )
    pd.testing.assert_frame_equal(theirs.values, ours.values, atol=0.5, rtol=0)


FOREST = RandomForestClassifier(5, max_depth=3, random_state=0).fit(NUMBERS, THREE == 0)


def test_shap_kernel_with_the_logit_link_explains_log_odds():
    model = LogisticRegression().fit(NUMBERS, THREE == 0)
    found = wc.explain(
        model, NUMBERS, background=NUMBERS, method="shap.kernel(link='logit')", target=True
    )
    assert found.unit == "logit"
    np.testing.assert_allclose(
        found.base + found.values.sum(axis=1), model.decision_function(NUMBERS)
    )
    np.testing.assert_allclose(expit(found.base), model.predict_proba(NUMBERS)[:, 1].mean())


def test_shap_tree_approximate_gives_shaps_approximation():
    found = wc.explain(
        FOREST, NUMBERS, background=NUMBERS, method="shap.tree(approximate=True)", target=True
    )
    expected = shap.TreeExplainer(FOREST).shap_values(NUMBERS, approximate=True)[:, :, 1]
    np.testing.assert_allclose(found.values, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("lime.tabular", "kernel_width=0.3"),
        ("lime.tabular", "discretizer=decile"),
        ("lime.tabular", "num_features=2"),
        ("shap.kernel", "l1_reg='num_features(2)'"),
        ("captum.IntegratedGradients", "multiply_by_inputs=False"),
        ("captum.GradientShap", "baselines=1"),
    ],
)
def test_a_librarys_setting_takes_effect(name, setting):
    usual, changed = (
        wc.explain(Custom(torch.relu), NUMBERS[:2], background=NUMBERS, method=method).values
        for method in (name, f"{name}({setting})")
    )
    assert not np.allclose(usual, changed, rtol=0.01, atol=0)


def test_a_captum_setting_at_its_default_is_let_through():
    module, name = Custom(torch.relu), "captum.IntegratedGradients"
    plain, spelled_out = (
        wc.explain(module, NUMBERS[:2], background=NUMBERS[:2], method=each).values
        for each in (name, f"{name}(return_convergence_delta=False)")
    )
    pd.testing.assert_frame_equal(plain, spelled_out)


@pytest.mark.parametrize(
    ("method", "named"),
    [
        ("shap.kernel(nsample=100)", "`nsample` here. Did you mean `nsamples`"),
        ("shap.tree(link='logit')", "`link`"),
        ("lime.tabular(mode='regression')", "`mode`"),
        ("captum.FeatureAblation(n_steps=3)", "`n_steps`"),
        ("captum.Saliency(target=0)", "`target`"),
        ("captum.DeepLift(baselines=[1, 2, 3, 4])", "one number"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused_by_name(method, named):
    with pytest.raises(wc.InputError, match=named):
        wc.explain(FOREST, NUMBERS, background=NUMBERS, method=method)


@pytest.mark.parametrize("name", ["IntegratedGradients", "DeepLift", "DeepLiftShap"])
def test_the_base_of_captums_values_is_the_output_at_its_baseline(name):
    module = Custom(torch.relu).eval()
    found = wc.explain(
        module,
        NUMBERS[:5],
        background=NUMBERS[:5],
        method=f"captum.{name}(baselines=1.0)",
        target=1,
    )
    np.testing.assert_allclose(found.base, module(torch.ones(1, 4))[0, 1].item(), atol=1e-6)
    assert found.additivity_error.max() < 1e-2


@pytest.mark.parametrize(
    "method",
    [
        "lime.tabular(num_samples=300)",
        "lime.tabular(num_samples=300, defaults=True)",
        "shap.kernel(nsamples=8)",
        "captum.GradientShap",
        "captum.KernelShap",
        "captum.Lime",
        "captum.ShapleyValueSampling",
    ],
)
def test_a_row_gets_the_same_values_from_a_library_twice_and_alone(method):
    module, background = Custom(torch.relu), NUMBERS[10:]
    module.last.weight.data *= 30
    first, _, again, alone = np.vstack(
        [
            wc.explain(module, rows, background=background, method=method).values
            for rows in (NUMBERS.iloc[[0, 1, 0]], NUMBERS[:1])
        ]
    )
    assert first.any()
    np.testing.assert_allclose([again, alone], [first, first], atol=1e-9)


@pytest.mark.parametrize("has_catboost", [False, True])
@pytest.mark.filterwarnings("ignore::whycheck.Notice")
def test_catboosts_advice_on_joint_columns_is_given_only_if_it_is_a_member(has_catboost):
    table = pd.DataFrame(np.random.default_rng(0).integers(1, 5, (80, 2)), columns=["a", "b"])
    last = cat("Regressor", cat_features=None) if has_catboost else lgbm("Regressor")
    model = VotingRegressor([("only", make_pipeline(PolynomialFeatures(), last))])
    given = ModelAndRows.of(model.fit(table, table["a"] * table["b"]), table)
    obstacle = why_no_sum(given.model, "raw", given.user)
    assert "made of several attributes" in obstacle
    assert ("`max_ctr_complexity=1`" in obstacle) == has_catboost
