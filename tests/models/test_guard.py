"""The outputs and classes that whycheck works with are the model's own, or it refuses."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC, OneClassSVM
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import whycheck as wc

GRID = pd.DataFrame(product(range(3), repeat=3), columns=list("abc"))
LABELS = 1 * (GRID["a"] == 0)
QUICK = {"explainers": "occlusion,kernel_shap", "jobs": 1}


def notices_of(call, *arguments, **given):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **given)
    return " ".join(str(each.message) for each in caught if each.category is wc.Notice)


@pytest.mark.parametrize("as_method", [False, True])
def test_a_booster_gets_its_columns_by_name(as_method):
    lightgbm = pytest.importorskip("lightgbm")
    settings = {"objective": "binary", "verbose": -1, "min_data_in_leaf": 1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(GRID, LABELS), 20)
    model = booster.predict if as_method else booster
    found = wc.explain(model, GRID[list("cba")], background=GRID[list("cba")])
    np.testing.assert_allclose(found.output, booster.predict(GRID))
    np.testing.assert_allclose(found.values["a"], found.output - found.base)
    assert found.predicted.tolist() == LABELS.tolist()
    np.testing.assert_allclose(
        wc.explain(model, GRID.to_numpy(), background=GRID.to_numpy()).output, found.output
    )


def test_none_and_nan_are_told_apart_as_the_encoder_does():
    frame = pd.DataFrame({"gap": pd.Series([None, np.nan, "x"] * 9, dtype=object), "c": GRID["a"]})
    labels = [each is np.nan for each in frame["gap"]]
    model = make_pipeline(OneHotEncoder(), LogisticRegression(C=100)).fit(frame, labels)
    found = wc.explain(model, frame, background=frame, target=True)
    np.testing.assert_allclose(found.output, model.predict_proba(frame)[:, 1])
    assert found.predicted.tolist() == labels
    assert found.additivity_error.max() < 1e-9


def test_values_that_pandas_calls_equal_reach_the_model_as_they_are():
    frame = pd.DataFrame({"x": pd.Series([1, True, 1.0, pd.NA, None], dtype=object)})
    found = wc.explain(
        lambda rows: [len(repr(each)) / 10 for each in rows["x"]], frame, background=frame
    )
    np.testing.assert_allclose(found.output, [0.1, 0.4, 0.3, 0.4, 0.4])


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize(
    ("background", "row", "cut"),
    [
        (np.float32([0, 1]), 0.5 + 1e-10, 0.5),
        (np.int8([0, 100]), 300, 200),
        (np.array([False, True]), 2, 1.5),
        (
            np.array(["2020-01-01", "2021-01-01"], "datetime64[s]"),
            pd.Timestamp("2021-01-01 00:00:00.5"),
            pd.Timestamp("2021-01-01"),
        ),
    ],
)
def test_a_row_is_never_rounded_to_the_backgrounds_dtype(background, row, cut):
    found = wc.explain(
        lambda rows: rows["x"] > cut,
        pd.DataFrame({"x": [row]}),
        background=pd.DataFrame({"x": background}),
    )
    assert found.output.item() == 1


@pytest.mark.parametrize(
    ("model", "rows", "dtype", "cause"),
    [
        (
            lambda rows: 1.0 * (rows.index > 100),
            GRID.set_axis(range(90, 117)),
            int,
            "frame's index",
        ),
        (
            lambda rows: rows["a"].cat.codes / 2,
            GRID.astype(pd.CategoricalDtype([2, 1, 0])),
            "category",
            "differ in the dtype of a",
        ),
    ],
)
def test_a_model_whose_outputs_cannot_be_reproduced_is_refused_with_the_cause(
    model, rows, dtype, cause
):
    with pytest.raises(wc.InputError, match=f"cannot be reproduced.*{cause}"):
        wc.explain(model, rows, background=GRID.astype(dtype))


def test_audit_has_the_same_guard():
    with pytest.raises(wc.InputError, match="frame's index"):
        wc.audit(lambda rows: 1.0 * (rows.index > 100), GRID.set_axis(range(90, 117)), **QUICK)


@pytest.mark.parametrize("finish", [lambda scores: scores.sort_values(), pd.Series.to_numpy])
def test_a_shuffled_index_is_no_cause_for_refusal(finish):
    rows = GRID.sample(frac=1, random_state=0)
    found = wc.explain(lambda each: finish(each["a"] / 2), rows, background=rows)
    np.testing.assert_allclose(found.output, rows["a"] / 2)


class Cautious(LogisticRegression):
    def predict(self, rows):
        return 1 * (self.predict_proba(rows)[:, 1] > 0.8)


HALVES = 1 * ((GRID["a"] == 0) | ((GRID["a"] == 1) & (GRID["b"] == 0)))
DECIDERS = {
    "at the threshold": lambda: FixedThresholdClassifier(
        DecisionTreeClassifier(max_depth=1), threshold=1 / 6
    ),
    "margin": lambda: FixedThresholdClassifier(LinearSVC(), threshold=0.8),
    "margin beside probabilities": lambda: FixedThresholdClassifier(
        LogisticRegression(), threshold=1.5, response_method="decision_function"
    ),
    "first class": lambda: FixedThresholdClassifier(
        LogisticRegression(), threshold=0.2, pos_label=0
    ),
    "in a pipeline": lambda: make_pipeline(
        StandardScaler(), FixedThresholdClassifier(LinearSVC(), threshold=0.8)
    ),
    "own predict": Cautious,
    "isolation forest": lambda: IsolationForest(n_estimators=5, random_state=0),
    "one class": lambda: make_pipeline(StandardScaler(), OneClassSVM()),
    "clusters": lambda: KMeans(3, random_state=0),
    "tuned clusters": lambda: GridSearchCV(KMeans(random_state=0), {"n_clusters": [3]}, cv=2),
}


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize("name", DECIDERS)
def test_the_class_is_that_of_predict_in_every_row_change_and_explainer(name):
    model, seen = DECIDERS[name]().fit(GRID, HALVES), []
    own = model.predict(GRID)
    found = wc.explain(model, GRID, background=GRID, method="minimal_flips")
    assert found.predicted.tolist() == own.tolist()
    for label, steps in found.changes.groupby(level=0):
        assert len(steps) == GRID[own != own[label]].ne(GRID.loc[label]).sum(axis=1).min()
    assert found.changes.index.nunique() == 27 * (len(set(own)) > 1)

    def spy(view, rows, target):
        seen.append(view.predict(rows) == target)
        return np.zeros(rows.shape)

    for players in ("attribute", "column"):
        wc.explain(model, GRID, background=GRID, method=spy, players=players, target="predicted")
    assert np.all(seen)


def test_predict_that_overrules_the_probabilities_gets_a_notice_and_a_threshold_overrules_it():
    model = Cautious().fit(GRID, HALVES)
    with pytest.warns(wc.Notice, match="`predict` gives another class"):
        wc.explain(model, GRID, background=GRID)
    found = wc.explain(model, GRID, background=GRID, threshold=0.3)
    assert found.predicted.tolist() == (model.predict_proba(GRID)[:, 1] > 0.3).tolist()


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), "predict_proba"),
        (LogisticRegression(C=0.2), "decision_function"),
    ],
)
def test_a_classifiers_method_has_that_classifiers_classes(model, method):
    model.fit(GRID, HALVES.map({0: "no", 1: "yes"}))
    found = wc.explain(getattr(model, method), GRID, background=GRID)
    assert found.predicted.tolist() == (model.predict(GRID) == "yes").tolist()


class Wrapper:
    def __init__(self, predict, classes=None):
        self.predict, self.classes_ = predict, classes

    def predict_proba(self, rows):
        return np.column_stack([0.9 - 0.3 * rows["a"], 0.1 + 0.3 * rows["a"]])


@pytest.mark.parametrize("classes", [None, [0, 1]])
@pytest.mark.parametrize(
    "predict",
    [
        lambda rows: np.where(rows["a"] > 1, "approve", "decline"),
        lambda rows: np.where(rows["a"] > 1, 1, -1),
        lambda rows: 0.1 + 0.3 * rows["a"],
        lambda rows: Wrapper(None).predict_proba(rows),
        lambda rows, threshold: 1 * (rows["a"] > threshold),
    ],
)
def test_a_predict_that_adds_nothing_to_the_probabilities_is_left_out(predict, classes):
    found = wc.explain(Wrapper(predict, classes), GRID, background=GRID)
    assert found.predicted.tolist() == (GRID["a"] == 2).tolist()


@pytest.mark.parametrize("classes", [None, [0, 1]])
def test_unknown_labels_with_a_cut_of_their_own_are_refused_without_a_threshold(classes):
    model = Wrapper(lambda rows: np.where(rows["a"] > 0, "yes", "no"), classes)
    with pytest.raises(wc.InputError, match=r"`predict` gives no.*`classes_`.*`threshold`"):
        wc.explain(model, GRID, background=GRID)
    assert (
        wc.explain(model, GRID, background=GRID, threshold=0.3).predicted.tolist()
        == (GRID["a"] > 0).tolist()
    )


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize("steps", [[], [OneHotEncoder(sparse_output=False)]])
def test_margins_from_predict_proba_are_not_called_probabilities(steps):
    xgboost = pytest.importorskip("xgboost")
    last = xgboost.XGBClassifier(n_estimators=10, objective="binary:logitraw", n_jobs=1)
    model = make_pipeline(*steps, last).fit(GRID, LABELS)
    given, margins = model.predict_proba(GRID)[:, 1], model.predict(GRID, output_margin=True)
    # From 3.5 on, XGBoost does give probabilities here.
    is_margin = np.allclose(given, margins)
    cases = {
        "shapley": ("margin" if is_margin else "probability", given),
        "shapley(output=logit)": ("margin" if is_margin else "logit", margins),
    }
    for method, (unit, expected) in cases.items():
        found = wc.explain(model, GRID, background=GRID, target=1, method=method)
        assert found.unit == unit
        np.testing.assert_allclose(found.base + found.values.sum(axis=1), expected, atol=1e-5)


def test_a_ranker_has_no_classes():
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMRanker(n_estimators=20, min_child_samples=1, n_jobs=1, verbose=-1)
    found = wc.explain(model.fit(GRID, GRID["a"], group=[27]), GRID, background=GRID)
    assert found.predicted.isna().all()


@pytest.mark.parametrize(
    "model",
    [
        OneVsRestClassifier(LogisticRegression()),
        MultiOutputClassifier(LogisticRegression()),
        RandomForestClassifier(2),
        RidgeClassifier(),
        LinearRegression(),
    ],
)
def test_a_model_of_several_targets_is_refused_by_name(model):
    with pytest.raises(wc.InputError, match="multi-label or multi-output"):
        wc.explain(model.fit(GRID, 1 * (GRID == 0).to_numpy()), GRID, background=GRID)


@pytest.mark.parametrize("loss", ["Logloss", "MultiClass", "RMSE"])
def test_plain_catboost_gives_its_own_output(loss):
    catboost = pytest.importorskip("catboost")
    settings = {"iterations": 20, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    labels = GRID["a"] == 0 if loss == "Logloss" else GRID["a"]
    model = catboost.CatBoost(settings | {"loss_function": loss}).fit(GRID, labels)
    with warnings.catch_warnings(action="ignore", category=wc.Notice):
        found = wc.explain(model, GRID, background=GRID)
    if loss == "RMSE":
        np.testing.assert_allclose(found.output, model.predict(GRID))
        assert found.predicted.isna().all()
    else:
        own = model.predict(GRID, prediction_type="Probability")
        np.testing.assert_allclose(
            found.output, own[:, 1] if loss == "Logloss" else own.max(axis=1)
        )
        assert found.predicted.tolist() == labels.tolist()


PRICES = 100_000 + 20_000.0 * GRID["a"] + 500 * GRID["b"] * GRID["c"]


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor().fit(GRID, PRICES),
        make_pipeline(StandardScaler(), LinearRegression()).fit(GRID, PRICES - PRICES.mean()),
        lambda rows: 100_000 + 20_000.0 * rows["a"],
    ],
)
def test_no_class_is_invented_for_a_quantity(model):
    found = wc.explain(model, GRID, background=GRID)
    assert ("not a class" in " ".join(found.notices)) == (not hasattr(model, "fit"))
    own = getattr(model, "predict", model)(GRID)
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), own, atol=1e-6)
    assert found.predicted.isna().all()
    assert found.target.isna().all()
    assert "predicted" not in repr(found)
    result = wc.audit(model, GRID, **QUICK)
    assert result.details("verdicts")["question"].tolist() == ["contributed"]
    assert "failed" not in set(result.table["status"])
    decided = wc.explain(model, GRID, background=GRID, threshold=own.mean())
    assert decided.predicted.tolist() == (own > own.mean()).tolist()


def by_dummies(rows):
    wide = pd.get_dummies(rows["a"], drop_first=True).reindex(columns=[1, 2], fill_value=0)
    return 0.1 + 0.8 * wide[2]


WIDE = pd.DataFrame({"noise": np.arange(400) % 200, "cause": np.arange(400) // 200}).astype(str)
ON_WIDE = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(WIDE, WIDE["cause"])
ON_NUMBERS = LogisticRegression().fit(GRID, LABELS)
UNSEEN = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
BY_BATCH = make_pipeline(FunctionTransformer(lambda r: r - r.mean()), LogisticRegression())
AT_RANDOM = make_pipeline(StandardScaler(), DummyClassifier(strategy="stratified"))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (AT_RANDOM.fit(GRID, LABELS), "different outputs"),
        (lambda r: np.random.default_rng().random(len(r)), "different outputs"),
        (BY_BATCH.fit(GRID, LABELS), "rows that come with it"),
        (by_dummies, "rows that come with it"),
        (lambda r: r["a"] / (1 + r["a"].max()), "rows that come with it"),
        (lambda r: 1e-9 * (r["a"] - r["a"].mean()), "rows that come with it"),
        (lambda r: 2e5 + r["a"] - r["a"].max(), "rows that come with it"),
    ],
)
def test_a_model_that_is_no_function_of_the_row_is_refused(model, cause):
    for call in (
        lambda: wc.explain(model, GRID[:9], background=GRID),
        lambda: wc.depends(model, GRID, on="a"),
        lambda: wc.verify(model, GRID, np.zeros(GRID.shape)),
        lambda: wc.audit(model, GRID, **QUICK),
    ):
        with pytest.raises(wc.InputError, match=cause):
            call()


@pytest.mark.parametrize(
    "model", [lambda r: r["a"], LogisticRegression().fit(GRID, GRID["a"]).predict]
)
def test_labels_of_three_classes_are_not_cut_in_two(model):
    with pytest.raises(wc.InputError, match="threshold"):
        wc.reasons(model, GRID[9:10], background=GRID)
    why = wc.reasons(model, GRID[9:10], background=GRID, threshold=1.5)
    assert why.changes["new"].tolist() == [2]


@pytest.mark.parametrize(
    ("model", "table", "method", "given", "words"),
    [
        (lambda r: 5.0 * r[["a", "b"]], GRID, "shapley", {}, "no class probabilities"),
        (lambda r: r["a"] / 10, GRID, "shapley", {}, "always on one side of the threshold 0.5"),
        (ON_NUMBERS, GRID, "shapley", {"threshold": 2}, "always on one side"),
        (UNSEEN.fit(GRID[:18], LABELS[:18]), GRID, "shapley", {}, "The model was not fitted on"),
        (ON_WIDE, WIDE, "saliency", {}, "favours wide attributes such as noise (200 columns)"),
        (ON_WIDE, WIDE, "smoothgrad", {}, "favours wide attributes"),
        (ON_WIDE, WIDE, "occlusion", {"players": "column"}, "impossible"),
        (ON_NUMBERS, GRID, "lrp", {}, "zero baseline can never credit"),
        (ON_NUMBERS, GRID, "kernel_shap(background=1, summary=kmeans)", {}, "centres all have"),
    ],
)
def test_audit_gives_the_warnings_that_explain_does(model, table, method, given, words):
    assert words in notices_of(
        wc.explain, model, table[:9], background=table, method=method, **given
    )
    given = given | {"explainers": method, "max_rows": 9, "planted": False, "jobs": 1}
    assert words in notices_of(wc.audit, model, table, **given)


def test_an_audit_prints_no_margin_of_zero_where_all_rows_score_alike():
    result = wc.audit(DecisionTreeClassifier().fit(GRID, LABELS), GRID, planted=False, **QUICK)
    scores = result.summary().query("metric == 'flip_concordance' and explainer == 'occlusion'")
    assert scores[["low", "high"]].to_numpy().tolist() == [[1, 1]]
    [line, *_] = [each for each in str(result).splitlines() if each.startswith("occlusion")]
    assert line.split()[1] == "1.000"
    assert "±0.000" not in str(result)
    assert "±0.00 " not in str(result)


def test_a_sound_model_gets_no_notice():
    assert notices_of(wc.explain, ON_NUMBERS, GRID, background=GRID) == ""
    assert notices_of(wc.explain, ON_NUMBERS, GRID, background=GRID, method="saliency") == ""
    assert notices_of(wc.audit, ON_NUMBERS, GRID, **QUICK) == ""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def small_module(torch, *ending, outputs=1):
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, outputs), *ending)
    module[2].weight.data *= 5
    return module


def outputs_of(torch, module):
    return module(torch.tensor(GRID.to_numpy(), dtype=torch.float32)).detach().double().numpy()


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("written", ["LogSigmoid", "log of sigmoid", "guarded log", "softplus"])
def test_a_module_that_gives_log_probabilities_is_explained_in_probability(torch, written, outputs):
    class Ending(torch.nn.Module):
        def forward(self, x):
            if written == "guarded log":
                return (x.sigmoid() + 1e-7).log()
            if written == "softplus":
                return -torch.nn.functional.softplus(-x)
            return torch.nn.LogSigmoid()(x) if written == "LogSigmoid" else x.sigmoid().log()

    module = small_module(torch, Ending(), outputs=outputs)
    found = wc.explain(module, GRID, background=GRID, target=1)
    np.testing.assert_allclose(found.output, np.exp(outputs_of(torch, module))[:, -1], atol=1e-6)
    assert found.additivity_error.max() < 1e-6


@pytest.mark.parametrize(
    ("ending", "outputs"), [*product(["Tanh", "Softsign", "prices"], [1, 2]), ("Softplus", 1)]
)
def test_a_module_whose_output_is_no_logit_or_probability_is_refused(torch, ending, outputs):
    last = [] if ending == "prices" else [getattr(torch.nn, ending)()]
    module = small_module(torch, *last, outputs=outputs)
    module[2].bias.data += 1e5 * (ending == "prices")
    with pytest.raises(wc.InputError, match="Pass a function that calls the module"):
        wc.explain(module, GRID, background=GRID)


def test_a_module_that_goes_through_numpy_is_explained_without_gradients(torch):
    class ThroughNumpy(torch.nn.Module):
        def forward(self, x):
            return torch.tensor(x.numpy()[:, :1] - 0.5)

    found = wc.explain(ThroughNumpy(), GRID, background=GRID, target=1)
    np.testing.assert_allclose(found.output, expit(GRID["a"] - 0.5))
    with pytest.raises(wc.NotSupported, match="no gradients"):
        wc.explain(ThroughNumpy(), GRID, background=GRID, method="saliency")


@pytest.mark.filterwarnings("ignore::whycheck.Notice", "ignore:.*torch.jit.*")
@pytest.mark.parametrize("form", ["script", "trace", "pruned", "weight norm"])
def test_scripted_and_pruned_modules_are_explained_and_audited(torch, form):
    from torch.nn.utils import prune

    module = small_module(torch)
    if form == "script":
        module = torch.jit.script(module)
    elif form == "trace":
        module = torch.jit.trace(module, torch.zeros(2, 3))
    elif form == "pruned":
        prune.l1_unstructured(module[0], "weight", 0.5)
    else:
        torch.nn.utils.parametrizations.weight_norm(module[0])
    found = wc.explain(module, GRID, background=GRID, target=1)
    np.testing.assert_allclose(found.output, expit(outputs_of(torch, module)[:, 0]), atol=1e-6)
    assert found.additivity_error.max() < 1e-6
    result = wc.audit(module, GRID, explainers="saliency", max_rows=5, jobs=1)
    assert set(result.table.query("metric == 'deletion_area'")["status"]) == {"ok"}


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
def test_a_module_keeps_its_own_precision_where_that_matters(torch):
    layer = torch.nn.Linear(1, 1)
    layer.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([-(2.0**25)])})
    rows = pd.DataFrame({"x": [2.0**25, 2.0**25 + 1]})
    found = wc.explain(layer, rows, background=rows, threshold=0.5)
    np.testing.assert_allclose(found.output, [0.5, 0.5])


@pytest.mark.parametrize("offset", [20, -20])
def test_a_module_that_may_give_a_quantity_is_not_taken_for_a_classifier_unasked(torch, offset):
    module = small_module(torch)
    module[2].bias.data += offset
    with pytest.raises(wc.InputError, match=r"threshold=0\.5"):
        wc.explain(module, GRID, background=GRID)
    found = wc.explain(module, GRID, background=GRID, threshold=0.5, output="logit")
    np.testing.assert_allclose(found.output, outputs_of(torch, module)[:, 0], atol=1e-5)


def test_a_notice_names_no_level_that_only_the_background_holds():
    table = pd.DataFrame({"ward": ["east", "west", "rows own", "private"]})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(table[:2], [0, 1])
    with pytest.warns(wc.Notice):
        [notice] = wc.explain(model, table[2:3], background=table).notices
    assert "ward=rows own, 1 level of ward in the background" in notice
