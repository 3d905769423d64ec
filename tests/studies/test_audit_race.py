"""Sweeps in an audit: errors in each explainer's unit, and calls that are counted alike."""

import numpy as np
import pandas as pd
import pytest
from helpers import whole_background_values
from sklearn.ensemble import HistGradientBoostingClassifier

import whycheck as wc
from whycheck.explainers.base import apply_explainer
from whycheck.explainers.registry import resolve_explainers
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.games.black_box import as_black_box

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")
pytest.importorskip("shap", reason="install the `peers` extra")
pytest.importorskip("shapiq", reason="install the `peers` extra")

QUICK = {"jobs": 1, "planted": False, "max_rows": 6}
RNG = np.random.default_rng(0)
WIDE = pd.DataFrame(RNG.normal(size=(400, 10))).add_prefix("c")
TABLE = WIDE.iloc[:60, :5]
MODEL = HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=3).fit(
    TABLE, TABLE.eval("c0 * c1 + c2 - c3 * c4 > 0")
)


def by_definition(output, rows):
    """Return the Shapley values of `MODEL` toward each row's class."""
    ask = MODEL.decision_function if output == "logit" else lambda x: MODEL.predict_proba(x)[:, 1]
    signs = np.where(MODEL.predict(rows), 1, -1)[:, None]
    return signs * whole_background_values(ask, rows, TABLE)


@pytest.fixture(scope="module")
def race():
    explainers = "shapley(background=[4,16], output=[logit,probability]),shap.tree"
    return wc.audit(MODEL, TABLE, explainers=explainers, **QUICK)


@pytest.mark.parametrize("output", ["logit", "probability"])
def test_the_error_is_the_distance_from_brute_force_in_the_explainers_own_unit(race, output):
    label = "shapley(background=4" + (", output=logit)" if output == "logit" else ")")
    values = race._results.attributions[label]
    exact = by_definition(output, TABLE.loc[values.index])
    means = race.summary().query("explainer == @label").set_index("metric")["mean"]
    gaps = np.abs(values.to_numpy() - exact)
    assert means["shapley_error"] == pytest.approx(gaps.mean())
    assert means["relative_shapley_error"] == pytest.approx(gaps.sum() / np.abs(exact).sum())


def test_no_interval_goes_below_the_fewest_attributes_that_are_possible(race):
    summary = race.summary().query("metric in ['changes', 'suffices'] and rows > 0")
    # A plain t interval is symmetric, and some would pass 0.
    assert (2 * summary["mean"] - summary["high"]).min() < 0
    assert (
        summary["low"].min()
        == race.details("places").query("question != 'contributed'")["low"].min()
        == 0
    )


def test_the_curves_are_the_summarys_errors_at_its_calls_without_those_that_read_the_trees(race):
    [chart] = race._document.sections[0].charts
    rows = race.summary().query("metric == 'relative_shapley_error'").dropna(subset="curve")
    points = np.vstack([line.get_xydata() for line in chart.draw().axes[0].lines])
    expected = rows.sort_values(["curve", "swept_value"])[["queries_per_row", "mean"]] * [1, 100]
    np.testing.assert_allclose(points, expected)


def test_an_estimator_in_a_race_cannot_read_the_trees():
    model = HistGradientBoostingClassifier(max_iter=10).fit(WIDE, WIDE.sum(axis=1) > 0)

    def errors(model):
        explainers = "shapley(background=[8,400], output=logit)"
        summary = wc.audit(model, WIDE, explainers=explainers, **QUICK).summary()
        return summary.query("metric == 'sparseness'")[["mean", "queries_per_row"]][:2].to_numpy()

    as_function = errors(lambda rows: model.predict_proba(rows))
    assert errors(model) == pytest.approx(as_function, rel=1e-4)


@pytest.mark.parametrize(
    "spec",
    [
        "shapley(background=64)",
        "shapley(background=16)",
        "kernel_shap(background=5, samples=40)",
        "shapley_sampling(permutations=1, background=8)",
        "shap.kernel(background=5, nsamples=40)",
        "shap.permutation(background=5, max_evals=50)",
        "shap.sampling(nsamples=100)",
        "shapiq.PermutationSamplingSV(background=5, budget=40)",
    ],
)
def test_no_row_reaches_the_model_uncounted(spec):
    asked = []

    def model(rows):
        asked.append(len(rows))
        return np.tanh(rows.sum(axis=1)) + rows["c0"] * rows["c1"]

    given = ModelAndRows.of(model, WIDE)
    case = as_black_box(given.case(given.training[:3], np.ones(3, dtype=int), 0))
    [explainer] = resolve_explainers([spec], own_model=True)
    asked.clear()
    _, cost = apply_explainer(explainer, case, "attribute", np.random.default_rng(0))
    # A repeat counts, though it need not reach the model.
    assert sum(asked) <= cost["queries"] <= 1.2 * sum(asked)


def test_the_floor_is_the_error_of_a_reference_that_is_an_estimate():
    def model(rows):
        return rows["c0"] * rows["c1"] * rows["c2"] + rows.sum(axis=1) / 10

    result = wc.audit(
        model, WIDE, explainers="kernel_shap(samples=[30,60])", **QUICK | {"max_rows": 20}
    )
    reference = result._results.stacked("", "shapley")
    rows, three = WIDE.loc[reference.index], ["c0", "c1", "c2"]
    exact = (rows - WIDE.mean()).to_numpy() / 10
    exact[:, :3] += whole_background_values(lambda x: x.prod(axis=1), rows[three], WIDE[three])
    exact *= 2 * result._results.stacked("", "targets").to_numpy() - 1
    error = np.abs(reference.to_numpy() - exact).sum() / np.abs(exact).sum()
    floor = result._document.sections[0].charts[0].draw().axes[0].lines[-1].get_ydata()[0]
    assert floor == pytest.approx(100 * error, rel=0.5)


@pytest.mark.parametrize("output", ["logit", "probability"])
@pytest.mark.parametrize(
    ("spec", "tolerance"),
    [
        ("shap.kernel(background=60", 1e-6),
        ("shap.permutation(max_evals=1100", 0.05),
        ("shap.sampling(nsamples=10000", 0.1),
        ("shapiq.KernelSHAP(pairing_trick=True", 1e-4),
        ("shapiq.SVARM(budget=32", 1e-6),
        ("shapiq.UnbiasedKernelSHAP(budget=32", 1e-6),
        ("shapiq.kADDSHAP(max_order=2", 1e-4),
    ],
)
def test_with_enough_calls_a_librarys_estimator_gives_the_shapley_values(spec, tolerance, output):
    method, rows = f"{spec}, output={output})", TABLE[:3]
    found = wc.explain(MODEL, rows, background=TABLE, method=method, target="predicted")
    exact = by_definition(output, rows)
    assert np.abs(found.values.to_numpy() - exact).sum() < tolerance * np.abs(exact).sum()


@pytest.mark.parametrize(
    "method",
    ["shap.permutation(max_evals=11)", "shap.sampling(nsamples=40)", "shapiq.SVARM(budget=20)"],
)
def test_a_row_gets_the_same_estimate_in_any_batch(method):
    both, one = (wc.explain(MODEL, TABLE[n:2], background=TABLE, method=method) for n in (0, 1))
    assert both.values.iloc[1].tolist() == one.values.iloc[0].tolist()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("shapiq.KernelShap", "Did you mean `shapiq.KernelSHAP`"),
        ("shapiq.KernelSHAP(index=SII)", "no setting `index`"),
        ("shapiq.SVARM(budget=0)", "whole number"),
        ("shap.permutation(background=0.5)", "whole number"),
        ("shap.sampling(output=odds)", "must be one of"),
        ("shap.sampling(defaults=True)", "no setting `defaults`"),
        ("shap.kernel(output=logit, link=logit)", "not both"),
    ],
)
def test_a_setting_that_would_mislead_is_refused(spec, cause):
    with pytest.raises(wc.InputError, match=cause):
        resolve_explainers([spec])


def test_an_approximator_that_lacks_its_extra_is_not_called_unknown(monkeypatch):
    from shapiq import approximator

    placeholder = type("SPEX", (approximator.base.Approximator,), {})
    monkeypatch.setattr(approximator, "SV_APPROXIMATORS", [placeholder])
    with pytest.raises(wc.InputError, match="shapiq's own extras"):
        resolve_explainers(["shapiq.SPEX"])
