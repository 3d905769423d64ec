"""The background is the rows that the user gave, and an estimate says that it is one."""

import re
from functools import cache
from io import StringIO
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import boolean_frame, explain, make_case, random_network, whole_background_values
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc
from whycheck.games.background import Sampler
from whycheck.studies.encodings import split as local
from whycheck.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

GRID = pd.DataFrame(product("xyz", repeat=3), columns=list("abc"))
SHAPLEY = [None, "exact_shapley", "kernel_shap", "shapley_sampling"]

RNG = np.random.default_rng(0)
CLAIMS = pd.DataFrame(
    {
        "agent": RNG.zipf(1.4, 12_000).clip(max=200) - 1,
        "region": RNG.integers(60, size=12_000),
        "flagged": 1 * (RNG.random(12_000) < 0.02),
        "amount": RNG.lognormal(0, 1.2, 12_000),
        "refund": (RNG.random(12_000) < 0.05) * RNG.lognormal(1, 1, 12_000),
        "age": RNG.normal(size=12_000),
    }
)
EFFECTS = RNG.normal(size=(2, 200))


def log_odds(rows):
    agent, region, flagged, amount, refund, age = (rows[name].to_numpy() for name in CLAIMS)
    levels = EFFECTS[0, agent] + EFFECTS[1, region]
    return levels + 3 * flagged + 0.3 * (amount + refund) + age * (agent < 3) - 3


MODELS = {
    "rare event": lambda rows: expit(log_odds(rows)),
    "long tail": lambda rows: np.exp(log_odds(rows).clip(max=12) / 3),
    "steps": lambda rows: (log_odds(rows) > -1) + 0.5 * (rows["age"].to_numpy() > 1),
}


@cache
def exact(name):
    return whole_background_values(MODELS[name], CLAIMS[:20], CLAIMS)


def assert_close_and_covered(runs, truth, most_error=0.05):
    gaps = np.abs([found.values - truth for found in runs])
    errors, size = np.array([found.errors for found in runs]), np.abs(truth).sum()
    assert not any(found.exact for found in runs)
    assert errors.all()
    assert gaps.sum(axis=(1, 2)).max() / size <= most_error
    assert np.mean(gaps <= 1.96 * errors) >= 0.92
    # Margins that are merely wide would cover too.
    assert errors.sum(axis=(1, 2)).max() < 2 * most_error * size


def same_top(found, truth):
    return np.mean(found.values.abs().to_numpy().argmax(axis=1) == np.abs(truth).argmax(axis=1))


@pytest.mark.parametrize("name", MODELS)
def test_the_default_is_within_5_percent_of_brute_force_over_the_whole_background(name):
    explainer = wc.Explainer(MODELS[name], CLAIMS, prepare=False)
    # One run has 120 values, of which a true 95% interval may well cover only 90%.
    found, *others = (explainer.explain(CLAIMS[:20], seed=seed) for seed in range(6))
    assert_close_and_covered([found, *others], exact(name))
    assert same_top(found, exact(name)) >= 0.93
    np.testing.assert_allclose(found.base, MODELS[name](CLAIMS).mean())
    assert found.additivity_error.max() < 1e-12


def test_the_default_on_adult_is_within_5_percent_of_shap_given_every_row(adult):
    lightgbm, shap = pytest.importorskip("lightgbm"), pytest.importorskip("shap")
    table = adult[:4000].apply(lambda c: c if c.dtype.kind == "i" else pd.factorize(c)[0])
    labels = table.pop("c14")
    model = lightgbm.LGBMClassifier(n_estimators=30, n_jobs=1, verbose=-1).fit(table, labels)
    masker = shap.maskers.Independent(table, max_samples=len(table))
    truth = shap.TreeExplainer(model, masker).shap_values(table[:30])
    found = wc.explain(lambda r: model.predict(r, raw_score=True), table[:30], background=table)
    assert_close_and_covered([found], truth)
    assert same_top(found, truth) >= 0.93


@pytest.mark.parametrize(
    "method", [*SHAPLEY[1:], "shapley(background=100)", "kernel_shap(samples=20)"]
)
def test_a_named_method_is_unbiased_and_its_errors_cover_the_background(method):
    model, truth = MODELS["rare event"], exact("rare event")[:10]
    explainer = wc.Explainer(model, CLAIMS, prepare=False)
    runs = [explainer.explain(CLAIMS[:10], method=method, seed=seed) for seed in range(12)]
    gaps = np.array([each.values - truth for each in runs])
    errors = np.array([each.errors for each in runs])
    assert np.mean(np.abs(gaps) <= 1.96 * errors) >= 0.92
    assert np.abs(gaps.mean(axis=0)).sum() < 0.5 * np.abs(gaps).mean(axis=0).sum()
    assert (errors > 0).all()
    assert not any(each.exact for each in runs)
    np.testing.assert_allclose(runs[0].base, model(CLAIMS).mean())
    assert runs[0].additivity_error.max() < 1e-12


@pytest.mark.parametrize("columns", [["agent", "region", "flagged"], list(CLAIMS)])
def test_occlusion_is_the_fall_from_the_whole_background_or_has_errors_that_cover_it(columns):
    table, model = CLAIMS.assign(**dict.fromkeys(CLAIMS.columns.drop(columns), 1)), MODELS["steps"]
    found = wc.explain(model, table[:8], background=table, method="occlusion")
    truth = [
        [
            model(table[n : n + 1]).item()
            - model(table.loc[[n] * len(table)].assign(**{name: table[name].array})).mean()
            for name in table
        ]
        for n in range(8)
    ]
    if found.errors is None:
        assert len(columns) == 3
        np.testing.assert_allclose(found.values, truth, atol=1e-12)
    else:
        assert_close_and_covered([found], np.array(truth), most_error=0.15)


@pytest.mark.parametrize("method", SHAPLEY[:3])
@pytest.mark.parametrize("order", ["xyz", "zxy", "yzx", "dummies"])
def test_a_conjunction_gets_four_ninths_each_in_any_order_of_levels(order, method):
    if order == "dummies":
        table = pd.get_dummies(GRID)
        given = {"groups": {name: list(table.filter(like=f"{name}_")) for name in GRID}}
        found = wc.explain(
            lambda r: r["a_x"] & r["b_x"], table, background=table, method=method, **given
        )
    else:
        table = GRID.astype(pd.CategoricalDtype(list(order)))
        found = wc.explain(
            lambda r: (r["a"] == "x") & (r["b"] == "x"), table, background=table, method=method
        )
    np.testing.assert_allclose(found.values.iloc[0], [4 / 9, 4 / 9, 0], atol=1e-12)
    assert found.exact
    assert not found.errors.any(axis=None)
    assert "exact for the whole background of 27 rows" in repr(found)


@pytest.mark.parametrize("method", [*SHAPLEY, "occlusion"])
@pytest.mark.parametrize("others", [1, 12], ids=["small domain", "large domain"])
def test_a_rare_level_weighs_what_its_share_of_the_rows_is(others, method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(4, size=(4000, others))).add_prefix("c")
    table["level"] = np.where(np.arange(4000) % 91 == 90, 49, rng.integers(49, size=4000)).astype(
        str
    )
    share = (table["level"] == "49").mean()

    def model(rows):
        return 0.1 + 0.1 * rows["c0"] + 0.6 * (rows["level"] == "49")

    found = wc.explain(model, table[:4], background=table, method=method)
    np.testing.assert_allclose(found.values["level"], -0.6 * share, atol=0.003)
    np.testing.assert_allclose(found.base, model(table).mean())


@pytest.mark.parametrize("method", [*SHAPLEY, "lime", "occlusion"])
def test_the_base_is_the_mean_prediction_under_any_seed(method):
    table = wc.read_table("tic_tac_toe")
    labels = table.pop("class")
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table, labels)
    for seed in (0, 1):
        found = wc.explain(model, table[:2], background=table, method=method, seed=seed)
        means = dict(zip(model.classes_, model.predict_proba(table).mean(axis=0), strict=True))
        np.testing.assert_allclose(found.base, found.target.map(means))
        assert found.exact == (method in SHAPLEY[:3])


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from(SHAPLEY), st.sampled_from([None, 4, 500]))
def test_only_values_that_equal_brute_force_are_called_exact_or_get_no_error(seed, method, size):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers([1, 2, 3, 5], size=(40, 4)), columns=list("abcd"))
    outputs = rng.random((2, 3, 5)) * (rng.random((2, 3, 5)) < 0.3)

    def model(rows):
        return outputs[rows["b"], rows["c"], rows["d"]]

    spec = f"{method or 'shapley'}(background={size})"
    found = wc.explain(model, table[:3], background=table, method=spec)
    is_right = np.isclose(found.values, whole_background_values(model, table[:3], table))
    assert is_right[found.errors == 0].all()
    assert found.exact == (size != 4 and method != "shapley_sampling")
    assert found.exact == (not found.errors.any(axis=None))


def test_rows_that_can_afford_it_are_exact_beside_others_and_alone():
    background = pd.DataFrame(np.eye(30, dtype=int)).add_prefix("c")
    rows = pd.concat([background[:1], 1 - background[:1]], ignore_index=True)

    def model(rows):
        return expit(rows @ np.linspace(-1, 2, 30))

    both = wc.explain(model, rows, background=background)
    near, far = (wc.explain(model, rows[n : n + 1], background=background) for n in (0, 1))
    assert (both.exact, near.exact, far.exact) == (False, True, False)
    for name in ("values", "errors"):
        apart = pd.concat([getattr(near, name), getattr(far, name)])
        pd.testing.assert_frame_equal(getattr(both, name), apart, rtol=0, atol=1e-12)


def test_many_rows_of_a_small_domain_get_the_values_that_each_gets_alone():
    frame = boolean_frame(8).sample(400, replace=True, random_state=0)
    together, alone = (
        explain("shapley", make_case(random_network(8, classes=3), frame, slice(count)))
        for count in (400, 3)
    )
    np.testing.assert_allclose(together[:3], alone, atol=1e-12)


def test_a_sample_gives_each_row_its_share_on_average():
    rng = np.random.default_rng(0)
    table = Table.from_frame(pd.DataFrame(rng.geometric(0.5, (60, 3))).add_prefix("c"))
    scores = np.exp(table.codes.sum(axis=1) / 2.0)
    sampler = Sampler(
        table.attributes, table.codes, lambda _: np.column_stack([1 - scores, scores])
    )
    totals = [np.bincount(*sampler.draw(16, rng), minlength=60) for _ in range(4000)]
    positions, shares = sampler.whole
    np.testing.assert_allclose(np.mean(totals, axis=0)[positions], shares, rtol=0.12)


def test_a_background_of_n_is_n_real_rows_and_kmeans_is_a_setting_that_is_never_exact():
    asked = []

    def model(rows):
        asked.append(rows)
        return rows["amount"] * rows["age"]

    table = CLAIMS[["amount", "age"]]
    wc.explain(model, table[:1], background=table, method="exact_shapley(background=7)")
    mixes = next(each for each in reversed(asked) if len(each) > 2)
    assert len(mixes.merge(table[1:])) == 7
    found = wc.explain(model, table[:1], background=table, method="kernel_shap(summary=kmeans)")
    assert (found.exact, found.errors) == (False, None)
    assert "20 cluster centres in place of the whole background" in " ".join(repr(found).split())


def test_an_estimate_shows_its_margins_in_text_figures_and_csv(cli, tmp_path):
    found = wc.explain(MODELS["rare event"], CLAIMS[:2], background=CLAIMS)
    top = found.values.iloc[0].abs().idxmax()
    margin = 1.96 * found.errors.loc[0, top]
    printed = re.search(rf"^{top} = .*±(\S+)$", repr(found), re.MULTILINE)
    assert float(printed[1]) == pytest.approx(margin, abs=5e-4)
    assert "estimates for the whole background of 12,000 rows" in found._repr_html_()
    (start, _), (end, _) = found.plot(0).axes[0].collections[0].get_segments()[0]
    assert (end - start) / 2 == pytest.approx(margin)
    # For many rows, the estimates' margin comes on top of that of a mean of two.
    sizes = found.values[first := found.values.abs().mean().idxmax()].abs()
    _, (end, _) = found.plot().axes[0].collections[0].get_segments()[0]
    of_estimates = end - sizes.mean() - 12.706205 * sizes.sem()
    assert of_estimates == pytest.approx(1.96 * found.errors[first].mean(), rel=1e-3)
    CLAIMS.to_csv("claims.csv", index=False)
    (tmp_path / "claimed.py").write_text("def model(rows): return rows['age'] * rows['amount']")
    command = ["explain", "claims.csv", "--model", "claimed:model", "--rows", "0", "--csv"]
    assert "values are estimates" in cli(*command).err
    assert pd.read_csv(StringIO(cli(*command, "--errors").out))["age error"].item() > 0


def test_an_audit_measures_against_the_whole_background():
    table = CLAIMS[["region", "flagged", "agent"]][:600]

    def model(rows):
        return expit(3 * rows["flagged"] + (rows["agent"] == 5) * rows["region"] / 10 - 1)

    given = {"explainers": "kernel_shap(summary=kmeans)", "max_rows": 6, "jobs": 1}
    audit = wc.audit(model, table, **given)._results
    values = audit.attributions[given["explainers"]]
    rows = table.loc[values.index]
    sides = np.where(model(rows) > 0.5, 1, -1)[:, None]
    truth = sides * whole_background_values(model, rows, table)
    np.testing.assert_allclose(
        audit.by_row("shapley_error").iloc[:, 0], np.abs(values[list(table)] - truth).mean(axis=1)
    )
    # With every attribute removed, the deletion curve ends at the mean prediction.
    ends = next(part for part in audit.run.parts if "deletion" in part.arrays).arrays["deletion"][
        :, -1
    ]
    np.testing.assert_allclose(ends, 0.5 + sides[:, 0] * (model(table).mean() - 0.5))


def test_kernel_shap_finds_an_xor_with_a_rare_level_on_adult(adult):
    rule = 'c8 == "Black" xor c9 == "Male"'
    given = {"models": "boosting(max_iter=20)", "encodings": "ordinal", "repeats": 1, "folds": 2}
    explainers = "kernel_shap,kernel_shap(background=4, summary=kmeans)"
    table = adult[:3000].drop(columns="c14")
    result = wc.bench(data=table, rule=rule, explainers=explainers, max_rows=40, jobs=1, **given)
    real_rows, centres = result.summary().query("metric == 'exact_match'")["mean"]
    assert real_rows > 0.95 > 0.5 > centres


@pytest.mark.parametrize("players", ["attribute", "column"])
def test_every_encoding_is_explained_against_the_same_real_rows(players, monkeypatch):
    rng, used, worth_of = np.random.default_rng(0), [], local.worth_of
    table = pd.DataFrame(rng.choice(list("xyz"), (300, 12))).add_prefix("c")

    def spy(case, masks, background):
        if len(case.attributes) == 12:
            assert {*map(tuple, background.rows)} <= {*map(tuple, case.training)}
            used.append(background.rows)
        return worth_of(case, masks, background)

    monkeypatch.setattr(local, "worth_of", spy)
    given = {"models": "logistic", "splits": 1, "particles": 0, "max_rows": 2, "jobs": 1}
    data = table.assign(label=table["c0"] == "x")
    result = wc.compare_encodings(data, target="label", players=players, **given)
    assert set(result.table["status"]) == {"ok"}
    assert len(used) >= 3
    assert all(np.array_equal(used[0], each) for each in used)


@pytest.mark.parametrize("method", ["shapley(background=128)", "kernel_shap", "shapley_sampling"])
@pytest.mark.parametrize("scale", [1, 100])
def test_margins_allow_for_a_rare_interaction_that_the_draws_miss(method, scale):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((8_000, 7)), columns=list("abcdefg"))

    def fraud(rows):
        return scale * (0.05 + 0.9 * ((rows["a"] > 0.995) & (rows["b"] < 0.1)))

    rows = table.query("a < 0.995 and b < 0.1")[:20]
    # The row's b raises the output only beside a background row's a, and then for half the orders.
    exact = scale * 0.45 * ((table["a"] > 0.995) & (table["b"] >= 0.1)).mean()
    found = wc.explain(fraud, rows, background=table, method=method)
    assert not found.exact
    assert (abs(found.values["b"] - exact) <= 1.96 * found.errors["b"]).mean() >= 0.92
