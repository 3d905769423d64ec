"""Interactions from `explain`, against brute force through the model's own outputs, and shapiq."""

import io
import re
from itertools import combinations, product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from families import FAMILIES, labels_of, raw, tables, without_gaps_in_town
from helpers import boolean_frame, interactions_by_definition
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor

import whycheck as wc
from whycheck.explaining.coded_model import ModelAndRows

pytestmark = pytest.mark.filterwarnings("ignore")
FLAGS = boolean_frame(5)


def xor(rows):
    return (rows["f2"] ^ rows["f4"]) + 0.1 * rows["f1"] * rows["f5"]


def worths(predict, row, background, weights=None):
    """For each coalition, as a tuple of flags: the mean outputs when its columns are the row's."""
    masks = np.array(list(product([False, True], repeat=row.shape[1])))
    both = pd.concat([row, background])
    picks = np.where(masks[:, None], 0, 1 + np.arange(len(background))[:, None])
    mixes = {name: both[name].array[picks[..., n].ravel()] for n, name in enumerate(both)}
    outputs = np.reshape(predict(pd.DataFrame(mixes)), (len(masks), len(background), -1))
    means = np.average(outputs.astype(float), axis=1, weights=weights)
    return dict(zip(map(tuple, masks), means, strict=True))


def assert_equals_the_definition_and_shapiq(found, label, worth, tolerance=1e-9):
    shapiq, names = pytest.importorskip("shapiq"), list(found.values)
    width, own = len(names), found.interactions[found.interactions["row"] == label]
    assert list(zip(own["first"], own["second"], strict=True)) == list(combinations(names, 2))
    expected = interactions_by_definition(
        lambda present: worth[tuple(n in present for n in range(width))], width
    )
    assert own["value"].to_numpy() == pytest.approx(expected, abs=tolerance)
    theirs = shapiq.ExactComputer(
        game=lambda masks: np.array([worth[tuple(mask)] for mask in masks]), n_players=width
    )(index="SII", order=2)
    scores = [*found.values.loc[label], *own["value"]]
    keys = [*combinations(range(width), 1), *combinations(range(width), 2)]
    assert scores == pytest.approx([theirs[key] for key in keys], abs=tolerance)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("forest", 3),
        ("extra trees", 0),
        ("histograms", 2),
        ("lightgbm", 4),
        ("lightgbm, large", 0),
        ("xgboost, sparse", 2),
        ("xgboost, vectors", 3),
        ("catboost", 2),
        ("logistic", 3),
    ],
)
def test_interactions_from_a_models_structure_equal_the_definition(name, classes):
    (make, _, function), (train, score, others) = FAMILIES[name], tables(0)
    if name == "catboost":
        train, others = without_gaps_in_town(train), without_gaps_in_town(others)
    np.random.seed(0)  # noqa: NPY002
    model = make().fit(train, labels_of(score, classes) if classes else score)
    rows, background = others[:4], others[4:]
    weights, output = np.linspace(1, 3, len(background)), "logit" if function is raw else None
    assert ModelAndRows.of(model, background).model.as_sum(output or "probability")
    found = wc.explain(
        model, rows, background=background, output=output, weights=weights, interactions=True
    )
    assert found.exact
    assert not found.interaction_errors.any()
    assert found.interactions["value"].any() == (name != "logistic")
    for label, target in found.target.items():
        worth = {
            mask: each[target] if len(each) > 1 else -each[0] if target == 0 else each[0]
            for mask, each in worths(
                lambda mixes: function(model, mixes), rows.loc[[label]], background, weights
            ).items()
        }
        tolerance = 1e-5 if "xgboost" in name else 1e-9
        assert_equals_the_definition_and_shapiq(found, label, worth, tolerance)


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 6))
def test_interactions_of_a_black_box_equal_the_definition_in_the_users_order(seed, width):
    rng = np.random.default_rng(seed)
    outputs = rng.normal(size=(3,) * width)
    table = pd.DataFrame(rng.integers(3, size=(40, width))).add_prefix("a")

    def model(rows):
        return outputs[tuple(rows[table.columns].to_numpy().T)]

    rows = table.loc[[7, 3], rng.permutation(table.columns)].set_axis(["x", "y"])
    found = wc.explain(model, rows, background=table, interactions=True)
    assert found.exact
    assert list(found.interactions) == ["row", "first", "second", "value"]
    worth = {mask: each[0] for mask, each in worths(model, rows[1:], table).items()}
    assert_equals_the_definition_and_shapiq(found, "y", worth)


@pytest.mark.parametrize("shape", ["bushy", "one long path"])
def test_deep_trees_give_what_their_predictions_give(shape):
    rng = np.random.default_rng(0)
    cells = rng.integers(2, size=(300, 9)) if shape == "bushy" else np.eye(20, dtype=int)
    table = pd.DataFrame(cells).add_prefix("a")
    tree = DecisionTreeRegressor(random_state=0).fit(table, rng.normal(size=len(table)))
    read, asked = (
        wc.explain(each, table[:20], background=table, interactions=True)
        for each in (tree, lambda rows: tree.predict(rows))
    )
    assert tree.get_depth() >= min(table.shape[1], 17)
    assert (read.exact, asked.exact) == (True, True)
    pd.testing.assert_frame_equal(read.interactions, asked.interactions, atol=1e-12, rtol=0)


def test_the_pair_of_an_xor_comes_first_in_every_row():
    found = wc.explain(xor, FLAGS, background=FLAGS, interactions=True)
    pairs = found.interactions
    first = pairs.loc[pairs["value"].abs().groupby(pairs["row"]).idxmax()]
    assert set(first["first"] + first["second"]) == {"f2f4"}
    assert first["value"].to_numpy() == pytest.approx((FLAGS["f2"] ^ FLAGS["f4"]) - 0.5)
    assert re.search(r"─\nf2 = 0 and f4 = 0 +-0.500\nf1 = 0 and f5 = 0 +\+0.025\n\n", repr(found))
    assert wc.explain(xor, FLAGS, background=FLAGS).interactions is None


@pytest.fixture(scope="module")
def booster():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2_000, 7))).add_prefix("x")
    labels = table["x0"] * table["x1"] + table[["x2", "x3", "x4", "x5"]].max(axis=1) > 1
    model = GradientBoostingClassifier(n_estimators=8, max_depth=5, learning_rate=0.5)
    return model.set_params(random_state=0).fit(table, labels), table


def test_estimates_are_within_their_margins_and_leave_the_values_as_they_were(booster):
    model, table = booster
    rows, options = table[:8], {"background": table, "weights": np.exp(table["x0"] / 2)}
    found = wc.explain(model, rows, interactions=True, **options)
    exact = wc.explain(
        model, rows, method="exact_shapley(background=2000)", interactions=True, **options
    )
    assert (found.exact, exact.exact) == (False, True)
    truth, errors = exact.interactions["value"], found.interaction_errors
    gaps = (found.interactions["value"] - truth).abs()
    assert (gaps <= 1.96 * errors).mean() >= 0.95
    assert (gaps > 0.5 * errors).mean() > 0.1
    assert gaps.sum() < 0.1 * truth.abs().sum()
    pd.testing.assert_frame_equal(found.values, wc.explain(model, rows, **options).values)
    alone = wc.explain(model, table.loc[[7]], interactions=True, jobs=1, **options)
    np.testing.assert_allclose(
        alone.interactions["value"], found.interactions["value"][-21:], 1e-12
    )
    assert re.search(r"x\d = \S+ and x\d = \S+ +[+-]0\.\d+ +±0\.\d+", repr(found))


def test_only_the_rows_that_are_exact_have_no_errors():
    table = pd.DataFrame(np.eye(22, dtype=int)).add_prefix("a")
    rows = pd.concat([table[:1], 1 + 0 * table[:1]], ignore_index=True)

    def model(rows):
        return 1.0 * rows["a0"] * rows["a1"]

    found = wc.explain(model, rows, background=table, interactions=True)
    errors = found.interaction_errors.groupby(found.interactions["row"])
    assert (found.exact, errors.max()[0], errors.min()[1] > 0) == (False, 0, True)
    pair = found.interactions.query("first == 'a0' and second == 'a1'")
    assert pair["value"].tolist() == pytest.approx([-1 / 22, 20 / 22])


@pytest.mark.parametrize(
    ("shape", "method", "message"),
    [
        ((9, 3), "lime", "`lime` gives no interactions"),
        ((9, 3), lambda model, rows: np.ones(rows.shape), "no values for pairs"),
        ((9, 65), None, "limited to 64 attributes, and there are 65"),
        ((6_000, 60), None, "use at most 5,649 rows"),
    ],
)
def test_interactions_that_cannot_be_had_are_refused(shape, method, message):
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=shape)).add_prefix("a")
    with pytest.raises(wc.InputError, match=message):
        wc.explain(
            lambda rows: rows["a0"] / 2, table, background=table, method=method, interactions=True
        )


def test_figures_show_each_pairs_own_number_and_keep_odd_names_as_text():
    names = {"f2": "$\\no{$", "f4": "\x1b[1m<b>"}
    back = {new: old for old, new in names.items()}
    found = wc.explain(
        lambda rows: xor(rows.rename(columns=back)),
        FLAGS.rename(columns=names),
        background=FLAGS.rename(columns=names),
        interactions=True,
    )
    matrix, bars = (found.plot(row, kind="interactions") for row in (None, 0))
    axes, odd = matrix.axes[0], {r"\$\no{\$", r"\x1b[1m<b>"}
    across, down = (
        [each.get_text() for each in axis.get_ticklabels()] for axis in (axes.xaxis, axes.yaxis)
    )
    cells = {
        (across[each.get_position()[0]], down[each.get_position()[1]]): float(each.get_text())
        for each in axes.texts
    }
    assert len(cells) == 10
    assert {size: set(pair) for pair, size in cells.items() if size} == {
        0.5: odd,
        0.025: {"f1", "f5"},
    }
    assert set(bars.axes[0].get_yticklabels()[0].get_text().split()) == {*odd, "=", "0"}
    assert [each.get_width() for each in bars.axes[0].patches[:2]] == pytest.approx([-0.5, 0.025])
    assert re.search(r"<td>[^<]*&lt;b&gt;[^<]*</td>\s*<td>-0.500", found._repr_html_())
    with pytest.raises(wc.InputError, match="Pass `interactions=True`"):
        wc.explain(xor, FLAGS, background=FLAGS).plot(kind="interactions")


def test_the_command_prints_and_plots_the_librarys_interactions(cli, booster):
    # Enough thresholds that no two rows share their bins, which would make exact values cheap.
    table = booster[1]
    model = GradientBoostingClassifier(n_estimators=60).fit(table, table.sum(axis=1) > 0)
    table.to_csv("rows.csv", index=False)
    joblib.dump(model, "model.joblib")
    command = ["explain", "rows.csv", "--model", "model.joblib", "--interactions", "--rows", "4,2"]
    printed = cli(*command, "--csv", "--errors", "--plot", "pairs.svg").out
    table = pd.read_csv("rows.csv")
    found = wc.explain(model, table.loc[[4, 2]], background=table, interactions=True)
    expected = found.interactions.assign(
        target=found.target.repeat(21).to_numpy(), error=found.interaction_errors
    )
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected)
    drawn = Path("pairs.svg").read_text()
    assert (">Mean size of the interactions in 2 rows<" in drawn, "±" in drawn) == (True, True)
