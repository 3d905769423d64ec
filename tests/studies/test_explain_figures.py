"""Figures of explanations. What is drawn is read back, and compared with a model's own terms."""

import io
import re
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import by_definition
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

RNG = np.random.default_rng(0)
GRADES, TOWNS = {"poor": 0, "fair": 9e3, "good": 4e3}, {"Ayr": 1e3, "Bath": 3e3, "Cork": 2e3}
HOUSES = pd.DataFrame(
    {
        "town": RNG.choice(list(TOWNS), 40),
        "area": np.where(np.arange(40) % 8, RNG.uniform(30, 200, 40), np.nan),
        "grade": pd.Categorical(RNG.choice(list(GRADES), 40), list(GRADES), ordered=True),
    }
)
NUMBERS = pd.DataFrame(RNG.normal(size=(30, 2)), columns=["x", "z"])
LINEAR = LogisticRegression().fit(NUMBERS, np.where(NUMBERS["x"] > 0, "yes", "no"))
THREE = LogisticRegression().fit(NUMBERS, pd.qcut(NUMBERS["x"], 3, ["ant", "bee", "cat"]))


def terms(rows):
    grades = rows["grade"].astype(object).map(GRADES)
    return pd.concat([rows["town"].map(TOWNS), 2e3 * rows["area"].fillna(10), grades], axis=1)


def price(rows):
    return terms(rows).sum(axis=1)


SHARES = terms(HOUSES) - terms(HOUSES).mean()


@pytest.fixture(scope="module")
def houses():
    return wc.explain(price, HOUSES, background=HOUSES)


def names(axes):
    return [each.get_text() for each in axes.get_yticklabels()]


def dots(axes):
    return [each for each in axes.collections if isinstance(each, PathCollection)]


def on_line(axes, line):
    points = np.vstack([each.get_offsets() for each in dots(axes)])
    return np.sort(points[np.round(points[:, 1]) == line, 0])


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_xdata()


def words(figure):
    texts = figure.findobj(lambda each: hasattr(each, "get_text"))
    return " ".join(" ".join(each.get_text() for each in texts).split())


def test_a_waterfall_steps_from_the_mean_price_to_the_rows_own(houses):
    figure, steps = houses.plot(8), SHARES.loc[8].sort_values(key=abs, ascending=False)
    axes, base, output = figure.axes[0], price(HOUSES).mean(), price(HOUSES)[8]
    assert names(axes)[1] == "area = (missing)"
    assert [name.partition(" =")[0] for name in names(axes)[1:-1]] == list(steps.index)
    np.testing.assert_allclose([bar.get_width() for bar in axes.patches], steps)
    np.testing.assert_allclose([bar.get_x() for bar in axes.patches], base + steps.cumsum() - steps)
    np.testing.assert_allclose(line(axes, "ends"), [base, output])
    expected = [f"{base:,.0f}", *(f"{each:+,.0f}" for each in steps), f"{output:,.0f}"]
    assert names(axes.child_axes[0]) == expected
    assert axes.get_xlim()[0] < output < base < axes.get_xlim()[1]
    assert "class" not in words(figure)


def test_values_that_do_not_add_up_get_bars_or_a_step_for_the_rest():
    grid = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    found = wc.explain(
        lambda rows: rows["a"] * rows["b"], grid, background=grid, method="occlusion"
    )
    assert [bar.get_x() for bar in found.plot(3).axes[0].patches] == [0, 0]
    axes = found.plot(3, kind="waterfall").axes[0]
    assert names(axes)[-2] == "Not attributed"
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([0.5, 0.5, -0.25])


def test_a_beeswarm_has_every_value_and_colours_only_numbers(houses):
    axes = houses.plot(kind="beeswarm").axes[0]
    assert names(axes) == ["area", "grade", "town"]
    for position, name in enumerate(names(axes)):
        np.testing.assert_allclose(on_line(axes, position), np.sort(SHARES[name]), atol=1e-6)
    known, missing, *categories = dots(axes)
    assert (len(known.get_offsets()), len(missing.get_offsets())) == (35, 5)
    # The price rises with the area.
    by_value = known.get_array()[np.argsort(known.get_offsets()[:, 0])]
    np.testing.assert_allclose(by_value, np.linspace(0, 1, 35))
    assert [each.get_array() for each in (missing, *categories)] == [None] * 3
    assert names(axes.child_axes[0])[1] == "leftmost: poor\nrightmost: fair"


@pytest.mark.parametrize(
    ("attribute", "levels"), [("grade", list(GRADES)), ("town", ["Bath", "Cork", "Ayr"])]
)
def test_levels_keep_their_order_or_go_by_effect(houses, attribute, levels):
    axes, by_level = houses.plot(attribute=attribute).axes[0], SHARES.groupby(HOUSES[attribute])
    assert names(axes) == levels
    np.testing.assert_allclose(line(axes, "means"), by_level[attribute].mean()[levels])
    for position, level in enumerate(levels):
        np.testing.assert_allclose(on_line(axes, position), by_level.get_group(level)[attribute])


def test_a_number_is_drawn_against_its_value_with_the_missing_apart(houses):
    axes, gaps = houses.plot(kind="effect").axes[0], HOUSES["area"].isna()
    areas, values = dots(axes)[0].get_offsets().T
    np.testing.assert_allclose(np.sort(areas), np.sort(HOUSES["area"][~gaps]))
    np.testing.assert_allclose(values, 2e3 * areas - terms(HOUSES)["area"].mean())
    [strip] = axes.child_axes
    np.testing.assert_allclose(dots(strip)[0].get_offsets()[:, 1], SHARES["area"][gaps])
    assert strip.get_xticklabels()[0].get_text() == "(missing)"
    assert strip.get_ylim() == axes.get_ylim()
    assert axes.get_ylim()[0] < SHARES["area"].min()


@pytest.mark.parametrize("ordered", [False, True])
def test_hundreds_of_levels_share_lines_and_lose_no_row(ordered):
    numbers = np.array([*range(200), *range(100, 124), -1])
    levels = pd.Categorical.from_codes(numbers, [f"n{n}" for n in range(200)], ordered)
    found = wc.explain(lambda rows: rows["id"].cat.codes, pd.DataFrame({"id": levels}))
    axes = found.plot(attribute="id").axes[0]
    in_order = [f"n{n} to n{n + 7}" for n in range(0, 200, 8)]
    commonest = [*(f"n{n}" for n in range(123, 99, -1)), "176 rarer levels"]
    assert names(axes) == [*(in_order if ordered else commonest), "(missing)"]
    assert sum(len(each.get_offsets()) for each in dots(axes)) == len(numbers)
    first = 3.5 if ordered else 123
    assert line(axes, "means")[[0, -1]] + numbers.mean() == pytest.approx([first, -1])


def test_rows_of_two_classes_are_turned_toward_the_second():
    found = wc.explain(LINEAR, NUMBERS, background=NUMBERS, output="logit", target="predicted")
    before, expected = found.values.copy(), (NUMBERS - NUMBERS.mean()) * LINEAR.coef_[0]
    swarm, effect = found.plot(kind="beeswarm").axes[0], found.plot(attribute="x").axes[0]
    assert set(found.target) == {"no", "yes"}
    np.testing.assert_allclose(on_line(swarm, 0), np.sort(expected["x"]), atol=1e-6)
    x, values = dots(effect)[0].get_offsets().T
    np.testing.assert_allclose(values, (x - x.mean()) * LINEAR.coef_[0, 0], atol=1e-6)
    assert swarm.get_xlabel() == "Contribution to the log-odds of class yes"
    pd.testing.assert_frame_equal(found.values, before)


@pytest.mark.parametrize("model", [THREE, lambda rows: np.column_stack([rows["x"], rows["z"]])])
def test_classes_that_do_not_mirror_each_other_must_be_chosen(model):
    for options in ({"kind": "beeswarm"}, {"attribute": "x"}):
        with pytest.raises(wc.InputError, match="would mix their signs"):
            wc.explain(model, NUMBERS, background=NUMBERS, target="predicted").plot(**options)
    target = "bee" if model is THREE else 1
    figure = wc.explain(model, NUMBERS, background=NUMBERS, target=target).plot(kind="beeswarm")
    assert f"of class {target}" in words(figure)


def test_values_without_a_sign_are_not_turned():
    found = wc.explain(LINEAR, NUMBERS, background=NUMBERS, method="saliency")
    assert on_line(found.plot(kind="beeswarm").axes[0], 0).min() > 0
    with pytest.raises(wc.InputError, match="no base value"):
        found.plot(0, kind="waterfall")


def test_estimates_say_so_in_every_figure_and_show_their_margins(houses):
    found = wc.explain(price, HOUSES, background=HOUSES, method="shapley(background=8)")
    margins = 1.96 * found.errors
    for options in ({"row": 0}, {}, {"kind": "beeswarm"}, {"attribute": "town"}):
        assert "values are estimates" in words(found.plot(**options))
        assert "estimates" not in words(houses.plot(**options))
    assert f"up to ±{margins.mean().max():,.0f}" in words(found.plot(kind="beeswarm"))
    bars = found.plot(attribute="area").axes[0].collections[1].get_segments()
    halves = sorted(np.ptp(each[:, 1]) / 2 for each in bars)
    np.testing.assert_allclose(halves, np.sort(margins["area"][HOUSES["area"].notna()]))


@pytest.mark.parametrize("scale", [1e5, 1e-5, 1e-12])
def test_an_axis_gives_its_numbers_in_full(scale):
    model = LinearRegression().fit(NUMBERS, scale * (1000 + NUMBERS["x"]))
    figure = wc.explain(model, NUMBERS, background=NUMBERS).plot(0)
    figure.draw_without_rendering()
    axis = figure.axes[0].xaxis
    texts = [each.get_text().replace("\N{MINUS SIGN}", "-") for each in axis.get_ticklabels()]
    shown = [float(each.replace(",", "")) for each in texts]
    np.testing.assert_allclose(shown, axis.get_ticklocs(), rtol=1e-9)


def test_many_rows_give_a_small_file_that_keeps_the_extremes():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"n": rng.integers(12, size=40_000), "c": rng.integers(2, size=40_000)})
    table.loc[123, "n"] = 99
    found = wc.explain(lambda rows: rows["n"] + rows["c"] / 2, table, background=table[:20])
    for options in ({"kind": "beeswarm"}, {"attribute": "c"}):
        figure, file = found.plot(**options), io.BytesIO()
        figure.savefig(file, format="svg")
        assert file.tell() < 150_000
        assert "at random" in words(figure)
    top = on_line(found.plot(kind="beeswarm").axes[0], 0).max()
    assert top == pytest.approx(99 - table["n"][:20].mean())


def test_odd_names_stay_text_in_every_figure():
    odd, number = "$\\bad{$ 地区", "$x^$"
    table = pd.DataFrame({odd: ["$\\no{$", "\x1b[1m", "東京"] * 4, number: np.arange(12.0)})
    found = wc.explain(lambda rows: rows[number] + (rows[odd] == "東京"), table, background=table)
    for options in ({"row": 0}, {"kind": "beeswarm"}, {"attribute": odd}, {"attribute": number}):
        figure = found.plot(**options)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure.draw_without_rendering()
        assert not re.search(r"(?<!\\)\$|\x1b", words(figure))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "beswarm"}, "Did you mean `beeswarm`"),
        ({"kind": "waterfall"}, "shows one row"),
        ({"kind": "beeswarm", "row": 1}, "compares many rows"),
        ({"attribute": "town", "row": 1}, "compares many rows"),
        ({"attribute": "Town"}, "Did you mean `town`"),
        ({"attribute": "town", "kind": "bar"}, "only the kind `effect`"),
        ({"row": 40}, "no row 40"),
    ],
)
def test_a_plot_that_cannot_be_drawn_is_refused(houses, options, message):
    with pytest.raises(wc.InputError, match=message):
        houses.plot(**options)


def test_one_command_plots_a_sample_of_the_whole_file_and_prints_the_first_rows(cli):
    table = pd.DataFrame({"x": np.repeat(np.arange(12.0), 50), "z": np.arange(600) % 2})
    table.to_csv("rows.csv", index=False)
    joblib.dump(LinearRegression().fit(table, 1e5 * table["x"]), "model.joblib")
    command = ["explain", "rows.csv", "--model", "model.joblib", "--plot", "plot.svg"]
    assert re.findall(r"Row (\d+)", cli(*command).out) == list("01234")
    drawn = Path("plot.svg").read_text()
    assert (">Attributions in 500 rows<" in drawn, "class" in drawn) == (True, False)
    cli(*command, "--attribute", "x", "--nominal", "x")
    # The file is sorted, and its first 500 rows end at 9.
    assert ">11<" in Path("plot.svg").read_text()
    cli(*command, "--rows", 599)
    assert ">1,100,000<" in Path("plot.svg").read_text()


def test_the_command_asks_for_one_of_several_classes_only_where_the_plot_needs_it(cli):
    NUMBERS.to_csv("rows.csv", index=False)
    joblib.dump(THREE, "model.joblib")
    command = ["explain", "rows.csv", "--background=rows.csv", "--model", "model.joblib"]
    for flags, text in (([], "Mean size"), (["--toward", "cat"], "probability of class cat")):
        assert cli(*command, "--plot", "plot.svg", *flags).status == 0
        assert text in Path("plot.svg").read_text()
    for flags, message in (
        (["--plot", "a.png", "--kind", "beeswarm"], "--toward: ant, bee, cat"),
        (["--plot", "a.png", "--kind", "waterfall"], "shows one row"),
        (["--plot", "absent/a.png"], "no folder absent"),
        (["--plot", "a.gif"], ".png, .svg or .pdf"),
        (["--attribute", "x"], "with --plot"),
    ):
        outcome = cli(*command, *flags)
        assert (outcome.status, outcome.out, message in outcome.err) == (2, "", True)


@pytest.mark.parametrize(
    ("task", "flags", "axis"),
    [
        ("regressor", [], "the prediction"),
        ("classifier", [], "the probability of class 1"),
        ("classifier", ["--output", "logit"], "the log-odds of class 1"),
    ],
)
def test_a_saved_xgboost_file_and_a_csv_give_correct_plots_from_one_command(cli, task, flags, axis):
    xgboost = pytest.importorskip("xgboost")
    table, prices = HOUSES.astype({"town": "category"}), price(HOUSES)
    target = (
        prices if task == "regressor" else (prices > prices.median()) ^ (table["town"] == "Ayr")
    )
    settings = {"objective": "reg:squarederror" if task == "regressor" else "binary:logistic"}
    matrix = partial(xgboost.DMatrix, enable_categorical=True, nthread=1)
    model = xgboost.train(settings | {"min_child_weight": 0, "nthread": 1}, matrix(table, target))
    model.save_model("model.json")
    table.assign(target=target).to_csv("houses.csv", index=False)

    def predict(rows):
        return model.predict(matrix(rows), output_margin=bool(flags)).astype(float)

    def plotted(*more):
        outcome = cli(
            "explain",
            "houses.csv",
            "--background=houses.csv",
            "--model",
            "model.json",
            "--plot",
            "a.svg",
            *more,
        )
        assert outcome.status == 0
        return re.findall(r">([^<]+)</text>", Path("a.svg").read_text())

    def numbers(texts):
        return [float(each.split()[0].replace(",", "")) for each in texts]

    shares = pd.DataFrame([by_definition(predict, table[n : n + 1], table) for n in range(6)])
    shares = shares.set_axis(table.columns, axis=1)
    # Figures give three digits.
    close = partial(pytest.approx, abs=5e-3 * shares.abs().max(axis=None))
    assert f"Contribution to {axis}" in plotted(*flags)

    texts, steps = plotted(*flags, "--rows", 0), shares.loc[0].sort_values(key=abs, ascending=False)
    first = texts.index("Base value") + 1
    assert [each.partition(" =")[0] for each in texts[first : first + 3]] == list(steps.index)
    assert "area = (missing)" in texts
    assert numbers(texts[:5]) == close([predict(table).mean(), *steps, predict(table)[0]])

    texts = plotted(*flags, "--rows", "0-5", "--attribute", "town")
    means = shares["town"].groupby(HOUSES["town"]).mean().sort_values(ascending=False)
    assert [each for each in texts if each in TOWNS] == list(means.index)
    assert numbers(filter(re.compile(r".* rows?\)$").match, texts)) == close(list(means))


def test_importance_is_the_table_behind_the_bars(houses):
    table, sizes = houses.importance(), SHARES.abs()
    np.testing.assert_allclose(table["mean"], sizes.mean().sort_values(ascending=False))
    ends = stats.t.interval(0.95, len(sizes) - 1, sizes.mean(), sizes.sem())
    np.testing.assert_allclose(table.loc[sizes.columns, ["low", "high"]].T, ends)
    axes = houses.plot().axes[0]
    assert names(axes) == list(table.index)
    lines = np.array(axes.collections[-1].get_segments())[..., 0]
    np.testing.assert_allclose(lines, table[["low", "high"]])


@pytest.mark.parametrize(
    "options",
    [{}, {"row": 3}, {"kind": "beeswarm"}, {"attribute": "town"}, {"kind": "interactions"}],
)
def test_a_plot_goes_on_the_users_axes_and_leaves_the_others_alone(options):
    found, figure = wc.explain(price, HOUSES, background=HOUSES, interactions=True), Figure()
    other, axes = figure.subplots(1, 2)
    assert found.plot(**options, ax=axes) is figure
    assert names(axes) == names(found.plot(**options).axes[0])
    assert (other.has_data(), figure.get_suptitle()) == (False, "")


def test_dots_take_their_colours_from_a_second_attribute(houses):
    axes = houses.plot(attribute="area", color="town").axes[0]
    key = axes.get_legend()
    colours = zip(key.get_texts(), key.legend_handles, strict=True)
    towns = {tuple(mark.get_color()[:3]): text.get_text() for text, mark in colours}
    [marks] = dots(axes)
    shown = [towns[tuple(each[:3])] for each in marks.get_facecolors()]
    assert shown == HOUSES.dropna().set_index("area")["town"][marks.get_offsets()[:, 0]].tolist()
    [marks] = dots(houses.plot(attribute="area", color="area").axes[0])
    assert (np.diff(marks.get_facecolors()[np.argsort(marks.get_offsets()[:, 0]), 1]) > 0).all()


def test_only_a_skewed_number_gets_a_logarithmic_axis():
    table = pd.DataFrame({"x": np.r_[[0] * 900, np.geomspace(10, 1e5, 100)], "z": range(1_000)})
    found = wc.explain(LinearRegression().fit(table, table.sum(axis=1)), table)
    assert [found.plot(attribute=n).axes[0].get_xscale() for n in table] == ["symlog", "linear"]


@pytest.mark.parametrize("target", ["no", "yes"])
@pytest.mark.parametrize("output", ["probability", "logit"])
@pytest.mark.parametrize(("given", "cut"), [("none", 0.5), ("threshold", 0.3), ("wrapped", 0.2)])
def test_a_waterfall_shows_where_the_models_own_decision_changes(target, output, given, cut):
    model = LINEAR
    if given == "wrapped":
        model = FixedThresholdClassifier(LINEAR, threshold=cut).fit(
            NUMBERS, LINEAR.predict(NUMBERS)
        )
    options = {
        "target": target,
        "output": output,
        "threshold": cut if given == "threshold" else None,
    }
    figure = wc.explain(model, NUMBERS, background=NUMBERS, **options).plot(
        0, classes={target: "Ok"}
    )
    cut = cut if target == "yes" else 1 - cut
    expected = np.log(cut / (1 - cut)) if output == "logit" else cut
    assert line(figure.axes[0], "cut-off")[0] == pytest.approx(expected)
    assert figure.axes[0].get_xlabel().endswith("of class Ok")
