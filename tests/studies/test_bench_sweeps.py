"""Sweeps, the Shapley error, and the curves that they draw."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, SMALL_FLAGS, shapley_by_definition, without_timings

import whycheck as wc
from whycheck.explainers.registry import Sweep, resolve_with_sweeps
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings


def resolved(*specs):
    explainers, sweeps = resolve_with_sweeps(specs)
    return [each.label for each in explainers], sweeps


def test_a_sweep_gives_what_its_explainers_give_when_named_one_by_one():
    swept = wc.bench(**SMALL, explainers="kernel_shap(samples=[32,128])")
    named = "kernel_shap(samples=32),kernel_shap(samples=128)"
    apart = wc.bench(**SMALL, explainers=named, metrics="shapley_error")
    pd.testing.assert_frame_equal(without_timings(swept.table), without_timings(apart.table))
    assert "shapley_error" in set(swept.table["metric"])


def test_several_lists_cross_and_the_first_numeric_one_runs_along_the_curves():
    labels, sweeps = resolved("lime(output=[logit,probability], samples=[50,5000,50], alpha=2)")
    assert len(labels) == 4
    assert sweeps[1] == Sweep(
        "lime(alpha=2, output=probability)",
        "samples",
        {"lime(samples=50, alpha=2.0)": 50, "lime(alpha=2.0)": 5000},
    )


def by_default(model, rows, calls=1, output="probability"):
    return np.mean([rows * model(rows)[:, :1] for _ in range(calls)], axis=0)


def by_annotation(model, rows, calls: "int | None" = None): ...


def wants_a_list(model, rows, calls: list[int] = 0): ...


def undeclared(model, rows, calls): ...


@pytest.mark.parametrize("function", [by_default, by_annotation])
def test_a_functions_parameter_of_one_value_is_swept(function):
    for spec in (
        partial(function, calls=list(np.arange(2, 4))),
        partial(function, calls=range(2, 4)),
        f"{__name__}:{function.__name__}(calls=[2,3])",
    ):
        explainers, [sweep] = resolve_with_sweeps([spec])
        assert [each.function.keywords for each in explainers] == [{"calls": 2}, {"calls": 3}]
        assert list(sweep.values) == [each.label for each in explainers]


def test_any_other_parameter_still_gets_its_list():
    with pytest.warns(wc.Notice, match="gets `calls` as one list") as caught:
        explainers, sweeps = resolve_with_sweeps(
            [partial(each, calls=[2, 3]) for each in (wants_a_list, undeclared)]
        )
    assert [each.function.keywords for each in explainers] == [{"calls": [2, 3]}] * 2
    assert (len(caught), sweeps) == (1, [])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("lime(samples=[])", "list numbers or words"),
        ("lime(samples=[[8],[9]])", "list numbers or words"),
        ("lime(samples=[8,1])", "`samples` of `lime` cannot be 1"),
        (f"lime(samples={list(range(2, 13))}, alpha={list(range(1, 11))})", "110 explainers"),
    ],
)
def test_a_bad_sweep_is_refused(spec, message):
    with pytest.raises(wc.InputError, match=message):
        resolved(spec)


@pytest.mark.parametrize("output", ["probability", "logit"])
def test_the_shapley_error_is_the_distance_from_brute_force_over_all_training_rows(output):
    def brute_force(model, rows, background, target, output=output):
        ask = model.logits if output == "logit" else model

        def of(row, own):
            def worth(held):
                return ask(np.where(np.isin(range(5), list(held)), row, background))[:, own].mean()

            return shapley_by_definition(worth, 5)

        return np.array([of(*each) for each in zip(rows.to_numpy(), target, strict=True)])

    def too_large(model, rows, background, target, output=output):
        return 4 * brute_force(model, rows, background, target)

    options = SMALL | {"features": 5, "max_rows": 8, "metrics": "shapley_error"}
    explainers = [
        brute_force,
        too_large,
        f"exact_shapley(output={output}, background=3, summary=kmeans)",
    ]
    errors = wc.bench(**options, explainers=explainers).table.query("metric == 'shapley_error'")
    by_label = errors.groupby("explainer", sort=False)
    assert by_label["value"].mean().tolist()[:2] == pytest.approx([0, 3], abs=1e-9)
    assert by_label["note"].first().str.contains("do not add up").tolist() == [False, True, False]
    # Exact for three centres is not exact, and the note says why.
    assert by_label["value"].min().iloc[2] > 0.02
    assert "3 cluster centres" in by_label["note"].first().iloc[2]


def test_with_a_shapley_error_the_estimators_use_real_rows_and_otherwise_the_papers_protocol():
    def run(explainers, **more):
        table = wc.bench(**SMALL, max_rows=10, explainers=explainers, **more).table
        return table.groupby(["metric", "explainer"], sort=False)["value"].mean()

    fair = run("kernel_shap,shapley_sampling(permutations=50)", metrics="shapley_error")
    assert fair["shapley_error"].iloc[0] < 1e-9
    assert fair["shapley_error"].iloc[1] < 0.05
    named = "kernel_shap(summary=kmeans),shapley_sampling(baseline=zero, output=logit)"
    plain = run("kernel_shap,shapley_sampling")
    papers = run(named, metrics="shapley_error")
    assert papers["shapley_error"].min() > 0.05
    assert papers["relevance_mass"].tolist() == plain["relevance_mass"].tolist()


def test_values_in_an_unknown_unit_get_no_shapley_error():
    def of_logit(model, rows, target):
        return rows * model.gradient(rows, target)

    table = wc.bench(**SMALL, explainers=of_logit, metrics="shapley_error", max_rows=20).table
    errors = table.query("metric == 'shapley_error'")
    assert set(errors["status"]) == {"skipped"}
    assert errors["note"].str.contains('output="logit"').all()


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("shap.kernel", "nsamples", 64),
        ("lime.tabular", "num_samples", 50),
        ("captum.IntegratedGradients", "n_steps", 4),
        ("captum.DeepLift", "baselines", 0.5),
    ],
)
def test_a_list_of_one_value_for_a_library_is_a_sweep_of_one(name, setting, value):
    pytest.importorskip(name.partition(".")[0])
    [explainer], sweeps = resolve_with_sweeps([f"{name}({setting}=[{value}])"])
    assert (explainer.settings, sweeps) == ({setting: value}, [])
    for values in ("[]", f"({value}, {value})"):
        with pytest.raises(wc.InputError, match=f"`{setting}` of `{name}`"):
            resolve_with_sweeps([f"{name}({setting}={values})"])


def test_the_shapley_error_is_skipped_where_exact_values_are_out_of_reach():
    options = SMALL | {"features": 24, "max_rows": 4}
    with pytest.warns(wc.Notice, match="too many to enumerate"):
        result = wc.bench(**options, explainers="lime(samples=[20,40])")
    assert set(result.table.query("metric == 'shapley_error'")["status"]) == {"skipped"}
    assert "exact Shapley values cost too much" in " ".join(repr(result).split())


def test_a_budget_that_can_determine_the_values_is_never_skipped_by_chance():
    case = plan_bench(BenchSettings.of({"suite": "and", "max_rows": 10})).tasks[0].train().case
    [explainer], _ = resolve_with_sweeps(["kernel_shap(samples=26)"])
    rises = [explainer.explain(case, np.random.default_rng(n)).values.sum(1) for n in range(30)]
    np.testing.assert_allclose(rises, [rises[0]] * 30, atol=1e-9)


def test_the_curves_are_the_summarys_scores_and_intervals_at_its_costs():
    explainers = [partial(by_default, calls=[1, 7]), "lime(samples=[20,200])", "exact_shapley"]
    result = wc.bench(**SMALL | {"folds": 4}, explainers=explainers)
    summary = result.summary()
    assert set(summary.query("explainer == 'by_default(calls=7)'")["queries_per_row"]) == {7}
    assert (summary["seconds"] > 0).all()
    assert set(summary.query("curve == 'lime'")["swept_value"]) == {20, 200}
    charts = result._document.sections[0].charts
    for chart, metric in zip(charts, ["shapley_error", "exact_match"], strict=True):
        axes, rows = chart.draw().axes[0], summary[summary["metric"] == metric]
        assert [len(line.get_xdata()) for line in axes.lines] == [2, 2, 1]
        points = np.vstack([line.get_xydata() for line in axes.lines])
        np.testing.assert_allclose(points, rows[["queries_per_row", "mean"]] * [1, 100])
        bars = np.vstack([each.get_segments() for each in axes.collections])[:, :, 1]
        np.testing.assert_allclose(bars, 100 * rows[["low", "high"]])


def test_a_setting_that_leaves_the_cost_alone_is_drawn_against_its_values():
    result = wc.bench(**SMALL, explainers="lime(alpha=[1,100], samples=50)")
    chart = result._document.sections[0].charts[0]
    assert chart.title == "Shapley error against alpha of lime(samples=50)"
    assert chart.draw().axes[0].lines[0].get_xdata().tolist() == [1, 100]


def test_one_command_writes_the_figure_and_a_wrong_format_stops_it_first(cli, tmp_path):
    flags = ["bench", *SMALL_FLAGS, "--explainers", "shapley(background=[4,999])", "--out"]
    assert cli(*flags, tmp_path / "no", "--export", "pfd").status == 2
    assert not (tmp_path / "no").exists()
    assert cli(*flags, tmp_path / "run", "--export", "pdf").status == 0
    figure = tmp_path / "run/figures/shapley-error-against-model-calls.pdf"
    assert figure.read_bytes().startswith(b"%PDF")


def test_keeping_the_first_repeats_explanations_changes_no_result(tmp_path):
    options = SMALL | {"repeats": 2, "explainers": "saliency"}
    whole, first = (wc.bench(**options, keep=k, out=tmp_path / k) for k in ("all", "first"))
    for keep, repeat in product(("all", "first"), (0, 1)):
        [part] = (tmp_path / keep).glob(f"tasks/*-r{repeat}-f0/saliency*")
        assert ("attributions" in np.load(part)) == (keep == "all" or not repeat)
    first = wc.load(first.folder)
    pd.testing.assert_frame_equal(without_timings(first.table), without_timings(whole.table))
    pd.testing.assert_frame_equal(first.failures(), whole.failures())
