"""Explaining users' own models. The first tests follow the ways in which today's tools go wrong."""

import tracemalloc
from io import StringIO
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import by_definition
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.explainers.base import Attributions
from whycheck.explainers.shapley_sampling import KernelShap

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GRID = pd.DataFrame(product("xyz", "pqr", "uvw"), columns=list("abc"))
LABELS = np.where((GRID["a"] == "x") & (GRID["b"] != "p"), "yes", "no")
COMMAND = ["explain", "rows.csv", "--background", "rows.csv"]
SAMPLED = ["lime(samples=300)", "kernel_shap", "exact_shapley", "shapley_sampling", "occlusion"]


def pipeline(last=None, frame=GRID, labels=LABELS, **settings):
    encoder = OneHotEncoder(handle_unknown="ignore", **settings)
    return make_pipeline(encoder, last if last is not None else LogisticRegression()).fit(
        frame, labels
    )


class Logging(ClassifierMixin, BaseEstimator):
    def fit(self, inputs, labels):
        self.inner_, self.classes_, self.log_ = (
            LogisticRegression().fit(inputs, labels),
            np.unique(labels),
            [],
        )
        return self

    def predict_proba(self, inputs):
        self.log_.append(np.array(inputs))
        return self.inner_.predict_proba(inputs)


@pytest.mark.parametrize("method", [*SAMPLED, "minimal_flips"])
def test_a_model_that_encodes_inside_sees_no_impossible_row(method):
    model = pipeline(Logging(), sparse_output=False)
    found = wc.explain(model, GRID[:4], background=GRID, method=method)
    assert (np.concatenate(model[-1].log_).reshape(-1, 3, 3).sum(axis=2) == 1).all()
    assert found.impossible_share == 0


def test_column_players_report_their_share_of_impossible_rows():
    with pytest.warns(wc.Notice, match="impossible"):
        found = wc.explain(pipeline(), GRID[:4], background=GRID, method="lime", players="column")
    # Each column is set on its own with probability 1/3, so a block is valid with 3 (1/3) (2/3)².
    assert found.impossible_share == pytest.approx(1 - (4 / 9) ** 3, abs=0.02)
    with pytest.warns(wc.Notice, match="impossible"):
        found = wc.explain(pipeline(), GRID[:4], background=GRID, players="column")
    # An attribute agrees in 1 pair of rows in 3. In the others, 2 of its 4 mixes are valid.
    assert found.impossible_share == pytest.approx(1 - (5 / 9) ** 3, abs=0.02)
    assert found.additivity_error.max() < 1e-9


@pytest.mark.parametrize(
    "encoder", [None, OneHotEncoder(), OneHotEncoder(drop="first"), OrdinalEncoder()]
)
def test_an_interaction_is_split_evenly_however_the_model_encodes(encoder):
    frame = pd.DataFrame(product("wxy", [0, 1]), columns=["a", "d"])

    def model(rows):
        return (rows["a"] == "x") * rows["d"]

    if encoder is not None:
        model = make_pipeline(encoder, DecisionTreeClassifier()).fit(frame, model(frame))
    with pytest.warns(wc.Notice, match="background has no row"):
        found = wc.explain(
            model, {"a": "x", "d": 1}, background=pd.DataFrame({"a": ["y"], "d": [0]})
        )
    np.testing.assert_allclose(found.values, [[0.5, 0.5]])


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize("method", [None, "kernel_shap", "shapley_sampling"])
def test_twelve_terms_are_not_cut_to_ten(method):
    ones = pd.DataFrame(np.ones((1, 12))).add_prefix("x")
    found = wc.explain(
        lambda rows: rows @ np.arange(1, 13), ones, background=0 * ones, method=method
    )
    np.testing.assert_allclose(found.values, [np.arange(1, 13)])
    assert (found.unit, found.base.item(), found.output.item()) == ("score", 0, 78)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_the_model_sees_its_own_names_and_dtypes(dtype):
    frame = GRID.astype(dtype).assign(n=np.arange(27, dtype=np.int16), flag=np.arange(27) > 9)
    frame = frame.assign(gap=pd.array([1, None, 3] * 9, dtype="Int64"), f=np.float32(0.1))
    seen = []

    def model(rows):
        seen.append(rows.dtypes)
        return (rows["a"] == "x").astype(float) + rows["n"] / 100

    for method in ("lime(samples=50)", None, "minimal_flips"):
        wc.explain(model, frame[:3], background=frame, method=method)
    assert all(dtypes.equals(frame.dtypes) for dtypes in seen)


@pytest.mark.parametrize(
    "last",
    [
        LogisticRegression(),
        SVC(),
        RandomForestClassifier(5),
        make_pipeline(PCA(4), LogisticRegression()),
    ],
)
def test_a_pipelines_values_equal_the_definition(last):
    model, background = pipeline(last, sparse_output=False), GRID[1::2]
    found = wc.explain(model, GRID[4:5], background=background, target="yes")
    predict = getattr(model, "predict_proba", None)
    output = (lambda rows: predict(rows)[:, 1]) if predict else model.decision_function
    np.testing.assert_allclose(
        found.values.iloc[0], by_definition(output, GRID[4:5], background), atol=1e-9
    )
    assert found.unit == ("probability" if predict else "margin")


@pytest.mark.parametrize("method", SAMPLED)
@pytest.mark.parametrize(
    "model",
    [pipeline(), lambda rows: (rows["a"] < rows["c"].str.upper()) + 0.3 * (rows["b"] == "q")],
)
def test_columns_are_matched_by_name(model, method):
    usual = wc.explain(model, GRID[:5], background=GRID, method=method).values
    mixed = wc.explain(model, GRID[:5][list("cab")], background=GRID[list("bca")], method=method)
    pd.testing.assert_frame_equal(mixed.values, usual[list("cab")])


@pytest.mark.parametrize("start", [1_000_000, 2**60])
@pytest.mark.parametrize("method", SAMPLED)
def test_large_category_codes_give_the_same_answer_as_small_ones(method, start):
    small = pd.DataFrame(product([1, 2, 3], repeat=3), columns=list("abc"))

    def values(offset):
        frame = small + offset
        return wc.explain(
            lambda r: (r["a"] == offset + 2) * (r["b"] != offset + 1),
            frame,
            background=frame,
            method=method,
        ).values

    pd.testing.assert_frame_equal(values(start), expected := values(0))
    assert expected["a"].abs().min() > 0 or method not in ("exact_shapley", "kernel_shap")


@pytest.mark.parametrize("method", SAMPLED)
def test_two_valued_columns_keep_their_two_values(method):
    rng, seen = np.random.default_rng(0), set()
    frame = pd.DataFrame(
        {"mostly": 1.0 * (rng.random(300) < 0.8), "sign": rng.choice([-1, 1], 300)}
    )

    def model(rows):
        seen.update(map(tuple, rows[["mostly", "sign"]].to_numpy()))
        return rows["mostly"] * rows["sign"]

    wc.explain(model, frame[:5], background=frame.assign(), method=method)
    assert seen == {(0, -1), (0, 1), (1, -1), (1, 1)}


def with_noise(levels, rows=4000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "noise": rng.integers(levels, size=rows).astype(str),
            "cause": rng.choice(["n", "y"], rows),
        }
    )
    return frame, pipeline(frame=frame, labels=frame["cause"])


@pytest.mark.parametrize("method", SAMPLED[:3])
def test_a_cause_outranks_noise_with_200_levels(method):
    frame, model = with_noise(200)
    found = wc.explain(model, frame[:30], background=frame, method=method, target="predicted")
    values = found.values
    assert (values["cause"] > values["noise"].abs()).all()


def test_1000_levels_cost_about_what_few_do():
    def cost(levels):
        frame, calls = with_noise(levels)[0], []
        tracemalloc.start()
        wc.explain(
            lambda r: calls.append(len(r)) or r["cause"] == "y", frame[:30], background=frame
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return sum(calls), peak

    (few_calls, _), (calls, peak) = cost(20), cost(1000)
    assert calls < 2 * few_calls
    assert peak < 50e6


@pytest.mark.parametrize(
    "column",
    [pd.Series(["a", None, "b"]), pd.Series([1.5, np.nan, 2]), pd.Categorical(["a", None, "b"])],
)
def test_a_missing_value_is_a_level(column):
    frame = pd.DataFrame({"gap": column, "other": list("uvw")})
    found = wc.explain(lambda rows: rows["gap"].isna(), frame, background=frame)
    np.testing.assert_allclose(found.values, [[-1 / 3, 0], [2 / 3, 0], [-1 / 3, 0]], atol=1e-12)


def test_a_level_that_training_never_saw_is_named_even_if_the_background_has_it():
    rows = pd.concat([GRID[:1].assign(b="new"), GRID])
    with pytest.warns(wc.Notice, match="not fitted on b=new"):
        wc.explain(pipeline(drop="first"), rows[:1], background=rows)


def test_three_classes_with_text_labels_explain_and_name_the_predicted_one():
    labels = GRID["a"].map({"x": "cat", "y": "ant", "z": "bee"})
    model = pipeline(labels=labels)
    found = wc.explain(model, GRID[::4], background=GRID)
    assert found.target.tolist() == labels[::4].tolist()
    np.testing.assert_allclose(
        found.base + found.values.sum(axis=1), model.predict_proba(GRID[::4]).max(axis=1)
    )
    assert "predicted cat" in repr(found)


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize(
    ("method", "is_sent"),
    [
        *((method, False) for method in (None, *SAMPLED, "minimal_flips", "random", "smoothgrad")),
        pytest.param(None, True, marks=pytest.mark.slow_process),
    ],
)
def test_a_row_gets_the_same_values_alone_in_a_shuffled_batch_and_in_another_process(
    method, is_sent
):
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.choice(list("mno"), (90, 13)))
        .add_prefix("c")
        .assign(x=rng.normal(size=90))
    )
    encoder = make_column_transformer(
        (StandardScaler(), ["x"]), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    model = make_pipeline(encoder, MLPClassifier((8,), max_iter=20, random_state=0)).fit(
        frame, frame["c0"] == "m"
    )
    background, rows = frame[:80], frame[80:].copy()
    rows.loc[85, "c3"] = "a"

    def values(some):
        return wc.explain(model, some, background=background, method=method).values

    together = values(rows.sample(frac=1, random_state=0))
    for label in (81, 85):
        pd.testing.assert_frame_equal(
            values(rows.loc[[label]]), together.loc[[label]], atol=1e-12, rtol=0
        )
    if is_sent:
        halves = joblib.Parallel(2)(joblib.delayed(values)(half) for half in (rows[:5], rows[5:]))
        pd.testing.assert_frame_equal(pd.concat(halves), together.sort_index(), atol=1e-12, rtol=0)


@pytest.mark.parametrize("method", ["gradient_x_input", "occlusion(baseline=zero)"])
def test_a_zero_baseline_on_ordinal_codes_gets_a_notice(method):
    model = make_pipeline(OrdinalEncoder(), LogisticRegression()).fit(GRID, LABELS)
    with pytest.warns(wc.Notice, match="zero baseline can never credit"):
        found = wc.explain(model, GRID[:1], background=GRID, method=method)
    assert not found.values.any(axis=None)


def test_gradients_of_a_perceptron_at_the_end_of_a_pipeline_equal_finite_differences():
    frame = GRID.assign(age=np.arange(27.0))
    encoder = make_column_transformer(
        (StandardScaler(), ["age"]), (OneHotEncoder(), ["c", "a"]), sparse_threshold=0
    )
    model = make_pipeline(encoder, MLPClassifier((6, 5), max_iter=30, random_state=0)).fit(
        frame, LABELS
    )
    found = wc.explain(model, frame[5:6], background=frame, method="gradient_x_input", target="yes")
    inputs = model[0].transform(frame[5:6])

    def log_odds(scale):
        no, yes = model[1].predict_proba(inputs * scale)[0]
        return np.log(yes / no)

    owners = np.array(["age", *"cccaaa"])
    expected = [(log_odds(1 + 1e-6 * (owners == name)) - log_odds(1)) / 1e-6 for name in frame]
    np.testing.assert_allclose(found.values.iloc[0], expected, atol=1e-5)


def test_a_frame_that_is_already_one_hot_takes_a_group_map():
    wide = pd.get_dummies(GRID)
    groups = {name: list(wide.filter(like=f"{name}_")) for name in GRID}
    model = DecisionTreeClassifier().fit(wide, LABELS)
    found = wc.explain(model, wide[:9], background=wide[::2], groups=groups)
    expected = wc.explain(
        lambda r: model.predict_proba(
            pd.get_dummies(r).reindex(columns=wide.columns, fill_value=False)
        ),
        GRID[:9],
        background=GRID[::2],
    )
    pd.testing.assert_frame_equal(found.values, expected.values, check_column_type=False)


def test_arrays_go_to_the_model_as_arrays():
    inputs = np.array(list(product([0.0, 1], repeat=3)))
    found = wc.explain(lambda rows: rows[:, 0] - 2 * rows[:, 2], inputs[7], background=inputs)
    np.testing.assert_allclose(found.values, [[0.5, 0, -1]], atol=1e-12)


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0.5, 0.8]))
def test_the_change_shown_alters_the_prediction_and_none_is_smaller(seed, threshold):
    scores = pd.Series(np.random.default_rng(seed).random(27), pd.MultiIndex.from_frame(GRID))

    def model(rows):
        return scores[pd.MultiIndex.from_frame(rows)].to_numpy()

    found, classes = (
        wc.explain(model, GRID, background=GRID, method="minimal_flips", threshold=threshold),
        model(GRID) > threshold,
    )
    assert found.predicted.tolist() == classes.tolist()
    for label, steps in found.changes.groupby(level=0):
        changed = GRID.loc[[label]].assign(
            **dict(zip(steps["attribute"], steps["new"], strict=True))
        )
        assert (model(changed) > threshold).item() == steps["becomes"].iloc[0] != classes[label]
        assert len(steps) == GRID[classes != classes[label]].ne(GRID.loc[label]).sum(axis=1).min()
    assert found.changes.index.nunique() == 27 * (classes.any() and not classes.all())


def test_a_classifiers_own_threshold_decides_its_class():
    model = FixedThresholdClassifier(pipeline(), threshold=0.2).fit(GRID, LABELS)
    assert (
        wc.explain(model, GRID, background=GRID).predicted.tolist() == model.predict(GRID).tolist()
    )
    assert (model.predict(GRID) != pipeline().predict(GRID)).any()


@pytest.mark.parametrize("samples", [200, None])
def test_about_95_percent_of_intervals_hold_the_exact_value(samples):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(4, size=(200, 14))).add_prefix("c")
    model = pipeline(
        MLPClassifier((30,), max_iter=60, random_state=0), frame, rng.integers(2, size=200)
    )
    rows, background, held = frame[:8], frame[100:108], []
    with pytest.warns(wc.Notice):
        exact = wc.explain(model, rows, background=background, method="exact_shapley").values
    for seed in range(12):
        with pytest.warns(wc.Notice):
            found = wc.explain(
                model,
                rows,
                background=background,
                method=f"kernel_shap(samples={samples})",
                seed=seed,
            )
        held.append((found.values - exact).abs() <= 1.96 * found.errors)
    assert 0.92 < np.mean(held) < 0.98


def test_the_default_is_exact_where_that_is_cheap():
    wide = pd.DataFrame(np.random.default_rng(0).integers(5, size=(60, 25)))
    few, many = (
        wc.explain(lambda r: r.max(axis=1) * r[0], wide.iloc[:2, :n], background=wide.iloc[:, :n])
        for n in (6, 25)
    )
    assert (few.method, few.exact, few.errors.to_numpy().max()) == ("shapley", True, 0)
    assert (many.method, many.exact) == ("shapley", False)
    assert many.errors.to_numpy().min() > 0


def test_a_model_that_draws_at_random_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(wc.InputError, match="different outputs"):
        wc.explain(lambda rows: rng.random(len(rows)), GRID, background=GRID)


def test_another_methods_values_that_do_not_add_up_are_flagged_at_the_users_line(monkeypatch):
    monkeypatch.setattr(KernelShap, "explain", lambda *_: Attributions(np.zeros(GRID.shape)))
    with pytest.warns(wc.Notice, match="miss the model's output") as caught:
        wc.explain(pipeline(), GRID, background=GRID, method="kernel_shap")
    assert caught[-1].filename == __file__


def test_a_function_that_reorders_its_rows_is_lined_up_again():
    found = wc.explain(lambda rows: (rows["a"] == "x").sort_values(), GRID, background=GRID)
    np.testing.assert_allclose(found.output, GRID["a"] == "x")


def test_odd_text_stays_text_in_notebooks_and_figures(tmp_path):
    frame = pd.DataFrame({"<b>$x^$": ["<script>", "$\\bad{$"], "[red]": ["=1+1", "b"]})
    found = wc.explain(lambda rows: rows.iloc[:, 0] == "<script>", frame, background=frame)
    assert "<script>" not in found._repr_html_()
    assert "&lt;script&gt;" in found._repr_html_()
    assert "[red] = =1+1" in repr(found)
    for row, bars in ((None, [0.5, 0]), (1, [-0.5, 0])):
        figure = found.plot(row)
        figure.savefig(tmp_path / "figure.png")
        assert [bar.get_width() for bar in figure.axes[0].patches] == pytest.approx(bars)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (LogisticRegression(), {}, "not fitted"),
        (LogisticRegression, {}, "is a class"),
        (3, {}, "must be a fitted classifier"),
        (lambda rows: rows["a"], {}, "not probabilities or scores"),
        (lambda rows: [0.5], {}, "shape"),
        (lambda rows: np.full(len(rows), np.nan), {}, "NaN"),
        (pipeline(), {"background": GRID.rename(columns={"a": "A"})}, "Did you mean `A`"),
        (pipeline(), {"rows": GRID[["a"]], "background": GRID}, "the rows lack b, c"),
        (pipeline(), {"target": "yess"}, "Did you mean `yes`"),
        (pipeline(), {"method": "lime,random"}, "one method"),
        (pipeline(), {"method": lambda model, rows: 1 / 0}, "ZeroDivisionError"),
        (pipeline(), {"numeric": ["a"]}, "not a column of numbers"),
        (pipeline(SVC()), {"threshold": 0.3}, "needs a score"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, given, message):
    with pytest.raises(wc.InputError, match=message):
        wc.explain(model, **{"rows": GRID, "background": GRID, **given})


def test_a_method_that_does_not_apply_says_why():
    with pytest.raises(wc.NotSupported, match="no gradients"):
        wc.explain(pipeline(SVC()), GRID, background=GRID, method="saliency")


def test_the_command_line_gives_the_librarys_values_from_a_file_or_a_module(cli, tmp_path):
    frame = GRID.assign(n=[1, 2, 3] * 9)
    frame.assign(label=LABELS).to_csv("rows.csv", index=False)
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), list("abc")), remainder="passthrough"), SVC()
    )
    joblib.dump(model.fit(frame, LABELS), "model.joblib")
    (tmp_path / "served.py").write_text("import joblib\nmodel = joblib.load('model.joblib')")
    expected = wc.explain(model, frame.iloc[[2, 4, 5]], background=frame).values
    for name in ("model.joblib", "served:model"):
        (tmp_path / "out.csv").write_text(
            cli(*COMMAND, "--model", name, "--rows", "2,4-5", "--csv").out
        )
        np.testing.assert_allclose(pd.read_csv("out.csv")[list(frame)], expected, atol=1e-12)
    assert "runs its code" in " ".join(cli("explain", "--help").out.split())
    for flags, message in (
        (["--rows", "27"], "no row 27"),
        (["--method", "lrp"], "no gradients"),
        (["--model", "rows.csv"], "is not a model file"),
    ):
        outcome = cli(*COMMAND, "--model", "model.joblib", *flags)
        assert (outcome.status, message in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "levels",
    [
        ["None", "b", "c"],
        ["01", "02", "03"],
        [" a", " b", " c"],
        ["TRUE", "FALSE", "TRUE"],
        ["?", "b", "c"],
    ],
)
@pytest.mark.parametrize("reader", [pd.read_csv, wc.read_table])
def test_a_saved_model_gets_the_file_as_it_was_read_for_training(cli, levels, reader):
    GRID.assign(a=GRID["a"].map(dict(zip("xyz", levels, strict=True)))).to_csv(
        "rows.csv", index=False
    )
    frame = reader("rows.csv").astype(object)
    frame = frame if frame["a"].hasnans else frame.infer_objects()
    steps = [SimpleImputer(strategy="constant")] if frame["a"].hasnans else []
    model = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    joblib.dump(model.fit(frame, LABELS), "model.joblib")
    found = pd.read_csv(StringIO(cli(*COMMAND, "--model", "model.joblib", "--csv").out))
    np.testing.assert_allclose(found["output"], model.predict_proba(frame)[:, 1])


def test_a_function_that_tells_the_readings_apart_is_refused_until_one_is_chosen(cli, tmp_path):
    GRID.replace("x", "?").to_csv("rows.csv", index=False)
    (tmp_path / "gaps.py").write_text("def model(rows): return rows['a'].isin(['?', 'y'])")
    command = [*COMMAND, "--model", "gaps:model", "--csv"]
    refused = cli(*command)
    assert (refused.status, "--cells" in refused.err) == (2, True)
    for flags, count in ((["--cells", "pandas"], 18), (["--na", "?"], 9)):
        assert pd.read_csv(StringIO(cli(*command, *flags).out))["output"].sum() == count


def test_an_unknown_level_is_found_behind_an_imputer():
    inner = make_pipeline(
        SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    )
    model = make_pipeline(make_column_transformer((inner, ["c", "b"])), LogisticRegression())
    with pytest.warns(wc.Notice, match="not fitted on b=new"):
        wc.explain(
            model.fit(GRID, LABELS), GRID.replace("q", "new"), background=GRID.replace("q", "new")
        )


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
@pytest.mark.parametrize("method", ["saliency", "integrated_gradients"])
def test_gradients_do_not_depend_on_which_levels_the_background_holds(method):
    model, narrow = pipeline(), GRID.query("a == 'x' and b != 'r'")
    whole, part = (
        wc.explain(model, GRID[:1], background=each, method=method) for each in (GRID, narrow)
    )
    pd.testing.assert_frame_equal(whole.values, part.values)


def test_a_transformer_that_joins_two_columns_in_a_rare_row_is_not_taken_apart():
    frame = pd.DataFrame(product(range(70), repeat=2), columns=["a", "b"]).astype(str)
    flag = FunctionTransformer(lambda rows: rows.eq("69").all(axis=1).to_frame())
    model = make_pipeline(flag, DecisionTreeClassifier()).fit(frame, frame.index == 4899)
    found = wc.explain(model, frame[-1:], background=frame, method="minimal_flips")
    assert found.values.to_numpy().tolist() == [[1, 1]]


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
def test_a_users_explainer_sees_their_frame_or_with_column_players_its_encoding():
    seen = []

    def spy(model, rows):
        seen.append(rows)
        return pd.DataFrame(np.eye(rows.shape[1])[[2]], columns=rows.columns).iloc[:, ::-1]

    for frame in (
        pd.DataFrame(np.eye(12, dtype=int)),
        pd.DataFrame(np.eye(12, dtype=int)).astype(str),
    ):
        found = wc.explain(
            lambda rows: rows[2].astype(int), frame[:1], background=frame, method=spy
        )
        pd.testing.assert_frame_equal(seen[-1], frame[:1], check_column_type=False)
        assert found.values.idxmax(axis=1).item() == 2
    backwards = OrdinalEncoder(categories=[list("zyx"), list("rqp"), list("wvu")])
    model = make_pipeline(backwards, LogisticRegression()).fit(GRID, LABELS)
    wc.explain(model, GRID[:1], background=GRID, method=spy, players="column")
    assert seen[-1].to_numpy().tolist() == [[2, 2, 2]]


def test_a_missing_number_does_not_hide_the_largest():
    frame = pd.DataFrame({"age": [*range(100), None], "ward": list("ab") * 50 + ["a"]})
    with pytest.warns(wc.Notice, match="approximate"):
        found = wc.explain(
            lambda r: r["age"] > 90,
            frame[:1],
            background=frame,
            method="minimal_flips(max_states=1)",
        )
    assert found.changes["new"].tolist() == [91]


def test_labels_in_place_of_a_score_get_a_notice_and_column_labels_may_be_tuples():
    frame = GRID.set_axis(pd.MultiIndex.from_product([["top"], list("abc")]), axis=1)
    with pytest.warns(wc.Notice, match="return a column for each class"):
        found = wc.explain(lambda rows: rows["top", "a"].map("xyz".index), frame, background=frame)
    np.testing.assert_allclose(found.values["top", "b"], 0, atol=1e-12)


def test_a_wide_table_costs_no_more_frames_than_a_narrow_one(monkeypatch):
    def frames_joined(width):
        table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(40, width))).add_prefix("c")
        concat, joined = pd.concat, []
        with monkeypatch.context() as patch:
            patch.setattr(pd, "concat", lambda each, **k: joined.extend(each) or concat(each, **k))
            wc.explain(lambda rows: rows["c0"] / 2, table[:1], background=table, method="occlusion")
        return len(joined)

    assert frames_joined(500) == frames_joined(5)
