"""The checks and their causes, on a model whose Shapley values follow from algebra."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc
from whycheck.metrics.stored import common_offset, rounding_errors

NAMES = ["age", "debt", "income", "tenure", "noise"]
WEIGHTS = np.array([1.0, -0.8, 0.6, 0.3, 0.0])
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=NAMES)
ROWS = TABLE[:60]
COMPARISONS = ("adds_up", "follows", "reasons", "beats_constant")
STORED = Path(__file__).parents[1] / "stored_runs"


def logistic(weights=WEIGHTS, intercept=0.2):
    model = LogisticRegression().fit(TABLE, np.where(TABLE["age"] > 0, "yes", "no"))
    model.coef_, model.intercept_ = np.array([weights]), np.array([intercept])
    return model


def terms(weights=WEIGHTS, rows=ROWS, background=TABLE):
    """A linear model's Shapley values: each weight times the distance from the mean."""
    return ((rows - background.mean()) * weights).to_numpy(copy=True)


MODEL, VALUES = logistic(), terms()


def verify(values, model=MODEL, rows=ROWS, background=TABLE, **options):
    return wc.verify(model, rows, values, background=background, jobs=1, **options)


def conclusion(result):
    return result.details("conclusion").iloc[0]


def statuses(result):
    return result.details("checks").set_index("check")["status"].to_dict()


def outcome(result):
    """Whether it passed, the cause, and whether a check failed rather than left a doubt."""
    return result.passed, conclusion(result)["cause"], bool(failed(result))


def failed(result):
    return {name for name, status in statuses(result).items() if status == "failed"}


def measure(result, name):
    return result.table.set_index("metric")["value"][name]


def test_exact_values_pass_with_no_difference():
    result = verify(VALUES)
    assert result.passed is True
    assert set(statuses(result).values()) == {"passed"}
    assert conclusion(result)[["unit", "toward"]].tolist() == ["log-odds", "class yes"]
    assert measure(result, "difference") == pytest.approx(0, abs=1e-9)
    assert measure(result, "beats_constant") == pytest.approx(1)


def test_a_sample_of_the_background_passes_and_the_difference_is_shown():
    theirs = terms(background=TABLE[150:250])
    result, difference = verify(theirs), np.abs(theirs - VALUES).sum() / np.abs(VALUES).sum()
    assert result.passed
    assert measure(result, "difference") == pytest.approx(difference)
    assert difference > 0.03


@pytest.mark.parametrize(
    "population",
    [TABLE["age"] < -0.7, TABLE["tenure"] > 0, TABLE @ WEIGHTS < 0],
    ids=["young", "a lesser attribute", "declined"],
)
def test_another_populations_background_is_verified_only_against_that_background(population):
    theirs = terms(background=TABLE[population])
    assert outcome(verify(theirs)) == (False, "background", False)
    assert verify(theirs, background=TABLE[population]).passed


@pytest.mark.parametrize("shift", [3, 0.3])
def test_a_constant_moved_from_one_attribute_to_another_does_not_pass(shift):
    values = VALUES + shift * np.array([1, -1, 0, 0, 0])
    for background in (TABLE, TABLE[:200]):
        result = verify(values, background=background)
        assert outcome(result) == (False, "background", False)


@pytest.mark.parametrize("adds_up", [True, False])
def test_reversed_signs_pass_only_if_the_first_class_is_asked_for(adds_up):
    result = verify(-VALUES, adds_up=adds_up)
    assert outcome(result) == (False, "toward", False)
    assert result.verdict.startswith("Not verified")
    assert verify(-VALUES, adds_up=adds_up, toward="no").passed


@pytest.mark.parametrize("approved", [0, 1])
def test_reversed_signs_do_not_pass_as_the_predicted_class_of_declined_rows(approved):
    is_yes = MODEL.predict(TABLE) == "yes"
    rows = pd.concat([TABLE[~is_yes][:60], TABLE[is_yes][:approved]])
    assert outcome(verify(-terms(rows=rows), rows=rows)) == (False, "toward", False)
    assert verify(-terms(rows=rows), rows=rows, toward="predicted").passed == (not approved)


def test_one_of_three_classes_must_be_asked_for_unless_it_is_the_second():
    model = LogisticRegression().fit(TABLE, TABLE[NAMES[:3]].idxmax(axis=1))
    assert [verify(terms(weights), model).passed for weights in model.coef_] == [False, True, False]
    assert verify(terms(model.coef_[2]), model, toward="income").passed


def test_the_predicted_class_is_worked_out_and_a_class_can_be_required():
    signs = np.where(MODEL.predict(ROWS) == "yes", 1, -1)[:, None]
    expected = [True, "each row's predicted class"]
    assert conclusion(verify(signs * VALUES))[["passed", "toward"]].tolist() == expected
    assert verify(signs * VALUES, toward="predicted").passed
    assert "the signs are reversed" in verify(-VALUES, toward="yes").verdict
    assert not verify(VALUES, output="probability").passed


def test_values_in_another_unit_or_class_than_the_required_one_fail_with_that_cause():
    predicted = np.where(MODEL.predict(ROWS) == "yes", 1, -1)[:, None] * VALUES
    unit = "add up in log-odds, not probability"
    for values, options, cause, words in (
        (VALUES, {"output": "probability"}, "unit", f"{unit}."),
        (-VALUES, {"output": "probability", "toward": "yes"}, "unit", f"{unit}, and toward class"),
        (-VALUES, {"toward": "yes"}, "toward", "the signs are reversed"),
        (-VALUES, {"toward": "yes", "adds_up": False}, "toward", "the signs are reversed"),
        (predicted, {"toward": "yes"}, "toward", "each row's predicted class, not class yes"),
        (terms(WEIGHTS + 0.02), {"toward": "yes", "output": "logit"}, "model", "another model"),
    ):
        result = verify(values, **options)
        assert conclusion(result)[["passed", "cause"]].tolist() == [False, cause]
        assert words in result.verdict
        assert "The values were compared" in result.verdict
        assert "fits them best" not in result.verdict


def test_values_toward_another_of_three_classes_fail_with_that_cause():
    model = LogisticRegression().fit(TABLE, TABLE[NAMES[:3]].idxmax(axis=1))
    for toward in ("debt", "income"):
        result = verify(terms(model.coef_[0]), model, toward=toward, output="logit", max_rows=20)
        assert conclusion(result)["cause"] == "toward"
        assert f"the values add up toward class age, not class {toward}." in result.verdict


def test_values_in_probability_are_told_from_those_in_log_odds():
    values = wc.explain(MODEL, ROWS[:25], background=TABLE[:20], target="yes", jobs=1).values
    found = conclusion(verify(values, rows=ROWS[:25], background=TABLE[:20]))
    assert found[["passed", "unit"]].tolist() == [True, "probability"]


def test_a_black_box_gives_its_log_odds_even_where_its_probability_is_nearly_1():
    def model(frame):
        return expit(frame[NAMES].to_numpy() @ (6 * WEIGHTS)).astype(np.float32)

    result = verify(6 * VALUES, model, max_rows=30)
    assert conclusion(result)[["passed", "unit"]].tolist() == [True, "log-odds"]
    assert "from estimated Shapley values" in result.verdict
    assert not verify(6.1 * VALUES, model, max_rows=30).passed
    emptied = 6 * VALUES * (np.arange(60) != VALUES.sum(axis=1).argmax())[:, None]
    assert "adds_up" in failed(verify(emptied, model, max_rows=30))


def changed(**columns):
    return pd.DataFrame(VALUES, columns=NAMES).assign(**columns)


AGE, DEBT, INCOME, TENURE, _ = VALUES.T
BASE = TABLE.mean() @ WEIGHTS + 0.2
RANKS = np.argsort(np.argsort(-np.abs(VALUES)))
DAMAGE = {
    "older": (terms(WEIGHTS + 0.02), "model", "another model"),
    "shifted": (np.roll(VALUES, 1, axis=0), "rows", "1 row earlier"),
    "late": (np.vstack([VALUES[:20], VALUES[22:], VALUES[:2]]), "rows", "2 rows later"),
    "sorted": (VALUES[np.argsort(DEBT)], "rows", "another order"),
    "exchanged": (VALUES[[1, 0, *range(2, 60)]], "rows", "another order"),
    "other rows": (terms(rows=TABLE[60:120]), "rows", "other rows"),
    "swapped": (changed(debt=TENURE, tenure=DEBT), "swapped", "`debt` and `tenure` are swapped"),
    "rotated": (np.roll(VALUES, 1, axis=1), "swapped", "`debt` has those of `age`"),
    "zeroed": (changed(tenure=0.0), "zeroed", "`tenure` were zeroed"),
    "one empty row": (VALUES * (np.arange(60) != 7)[:, None], "zeroed", "of 1 row are all 0"),
    "empty rows": (VALUES * (np.arange(60) < 20)[:, None], "zeroed", "of 40 rows are all 0"),
    "top 3": (VALUES * (RANKS < 3), "truncated", "only its top 3 values"),
    "top 1": (VALUES * (RANKS < 1), "truncated", "only its top 1 value,"),
    "large only": (VALUES * (np.abs(VALUES) > 0.2), "truncated", "some values were set to 0"),
    "moved": (
        changed(income=0.0, age=AGE + INCOME),
        "moved",
        "`income` was moved, probably into `age`",
    ),
    "moved down": (
        changed(age=0.0, tenure=AGE + TENURE),
        "moved",
        "`age` was moved, probably into `tenure`",
    ),
    "spread": (VALUES + np.outer(AGE, [-3, 1, 1, 1, 0]) / 3, "moved", "`age`"),
    "invented": (changed(noise=0.5), "invented", "`noise` got credit"),
    "flipped": (changed(income=-INCOME), "altered", "`income` were changed"),
    "constant": (np.tile(np.abs(VALUES).mean(axis=0), (60, 1)), "constant", "the same values"),
    "zeros": (0 * VALUES, "constant", "the same values"),
    "percent": (100 * VALUES, "scale", "100 times"),
    "base": (changed(bias=BASE + 0.5), "base", "base value"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_fails_with_its_cause(name):
    values, cause, words = DAMAGE[name]
    result = verify(values)
    assert result.passed is False
    assert conclusion(result)["cause"] == cause
    assert words in result.verdict


def test_each_check_catches_what_the_others_cannot():
    assert failed(verify(DAMAGE["older"][0])) == {"adds_up"}
    assert failed(verify(changed(income=TENURE, tenure=INCOME))) == {"follows"}
    sampled = terms(background=TABLE[150:250])
    assert failed(verify(sampled + np.array([0, 0, 0, 0, 0.1]))) == {"reasons"}
    # Each attribute lies just within its own limit.
    noise = np.random.default_rng(1).normal(size=60)
    noisy = sampled + np.outer(noise, [1, -1, 0, 0, 0])
    assert failed(verify(noisy)) == {"beats_constant"}
    assert conclusion(verify(noisy))["cause"] == "method"
    assert verify(changed(bias=BASE)).passed


def test_a_swap_of_two_correlated_attributes_is_seen():
    table = TABLE.assign(income=TABLE["age"] + TABLE["income"] / 4)
    values = terms(rows=table[:60], background=table)
    result = verify(values[:, [2, 1, 0, 3, 4]], rows=table[:60], background=table)
    assert measure(result, "follows") < 0.5
    assert "`age` and `income` are swapped" in result.verdict


def swapped_in(count, values):
    values = values.copy()
    values[:count, [0, 1]] = values[:count, [1, 0]]
    return values


@pytest.mark.parametrize("shift", [0, [0.8, -0.3, 0, 0, 0]])
def test_a_swap_in_some_rows_fails_and_the_rows_that_show_it_are_counted(shift):
    values = terms(rows=TABLE) + shift
    for count in (15, 45, 150, 240):
        result = verify(swapped_in(count, values), rows=TABLE)
        assert conclusion(result)[["passed", "cause"]].tolist() == [False, "swapped"]
        assert "follows" in failed(result)
        # A swap changes each of the two values by the gap between them, so a small gap hides it.
        gaps = 2 * np.abs(values[:count, 0] - values[:count, 1])
        shown = (gaps > 0.1 * np.linalg.norm(values.std(axis=0))).sum()
        assert f"`age` and `debt` are swapped in some rows: at least {shown} of" in result.verdict
        at_fault = result.details("attributes").query("at_fault")["attribute"]
        assert set(at_fault) == {"age", "debt"}
        assert result.details("worst_rows")["row"].astype(int).max() < count


def test_exact_or_noisy_values_are_not_taken_for_a_swap_in_some_rows():
    values, rng = terms(rows=TABLE), np.random.default_rng(2)
    for scale in (0, 0.1, 0.3, 0.6):
        noise = scale * rng.standard_t(3, values.shape) * values.std(axis=0)
        noise[:, :4] -= noise[:, :4].mean(axis=1, keepdims=True)
        assert "in some rows" not in verify(values + noise, rows=TABLE).verdict


@pytest.mark.parametrize("damaged", [slice(2_850, None), slice(1_234, 1_235)], ids=["5%", "one"])
def test_every_row_is_compared_where_the_true_values_are_exact(damaged):
    rows = pd.DataFrame(np.random.default_rng(3).normal(size=(3_000, 5)), columns=NAMES)
    rows.loc[1_234, ["age", "debt"]] = 1.0
    values = terms(rows=rows)
    assert measure(verify(values, rows=rows, max_rows=20), "rows_compared") == 3_000
    swapped, moved = values.copy(), values.copy()
    swapped[damaged, :2] = values[damaged, 1::-1]
    moved[damaged, :2] += [0.5, -0.5]
    for stored, cause in ((swapped, "swapped"), (moved, "altered")):
        result = verify(stored, rows=rows, max_rows=20)
        assert outcome(result) == (False, cause, True)
        assert int(result.details("worst_rows")["row"][0]) in range(3_000)[damaged]


@pytest.fixture(scope="module")
def weighted():
    """A forest with class weights, its rows and background, and its path-dependent values."""
    shap = pytest.importorskip("shap")
    table, labels = make_classification(
        3_000, 6, n_informative=4, weights=[0.985], flip_y=0, random_state=0
    )
    table = pd.DataFrame(table).add_prefix("x")
    model = RandomForestClassifier(30, class_weight="balanced", random_state=0)
    model.fit(table[100:], labels[100:])
    values = shap.TreeExplainer(model).shap_values(table[:100])[:, :, 1]
    return values, model, table[:100], table[100:]


def test_path_dependent_values_of_a_model_with_class_weights_pass_and_say_how(weighted, tmp_path):
    result = verify(*weighted, out=tmp_path)
    assert result.passed
    assert measure(result, "difference") == pytest.approx(0, abs=1e-9)
    values, model, rows, background = weighted
    plain = wc.explain(model, rows, background=background, target=1, jobs=1).values.to_numpy()
    off = np.abs(values - plain).sum() / np.abs(plain).sum()
    assert f"are {off:.0%} off" in wc.load(tmp_path).verdict
    assert "path-dependent" not in verify(plain, model, rows, background).verdict


def test_damage_to_the_values_of_a_model_with_class_weights_still_fails(weighted):
    values, *others = weighted
    largest = values[:, np.argsort(-values.std(axis=0))]
    back = np.argsort(np.argsort(-values.std(axis=0)))
    moved = largest + np.outer(largest[:, 0], [-1, 1, 0, 0, 0, 0])
    for damaged, cause in (
        (swapped_in(100, largest), "swapped"),
        (swapped_in(50, largest), "swapped"),
        (moved, "moved"),
        (largest * [0, 1, 1, 1, 1, 1], "zeroed"),
    ):
        assert conclusion(verify(damaged[:, back], *others))["cause"] == cause
    checks = verify(*weighted).details("checks").set_index("check")
    assert checks["limit"]["beats_constant"] == 0.5


def test_values_that_were_rescaled_from_log_odds_pass_and_say_so_unless_damaged():
    # A rare class, and rows far from it.
    weights, rows = 6 * np.array([1.0, -0.8, 0.6, 0.3, 0.0]), TABLE[:100]
    model = logistic(weights, intercept=-17)
    rows = rows[model.decision_function(rows) < -12]
    steps = (rows.to_numpy()[:, None] - TABLE.to_numpy()) * weights
    rises = model.predict_proba(rows)[:, 1:] - model.predict_proba(TABLE)[:, 1]
    slopes = np.divide(rises, steps.sum(axis=2), out=np.zeros_like(rises), where=steps.any(axis=2))
    values = (steps * slopes[..., None]).mean(axis=1)
    result = verify(values, model, rows)
    assert result.passed
    assert "rescaled" in result.verdict
    values_of_few = (steps * slopes[..., None])[:, :50].mean(axis=1)
    exact = verify(values_of_few, model, rows, TABLE[:50])
    assert (exact.passed, measure(exact, "difference")) == (True, pytest.approx(0, abs=1e-6))
    assert "follows" in failed(verify(values[:, [1, 0, 2, 3, 4]], model, rows))


def test_sums_that_only_just_miss_are_not_said_to_have_reversed_signs():
    values = VALUES + np.outer(np.arange(60) % 2, [3e-4 * np.ptp(VALUES.sum(axis=1)), 0, 0, 0, 0])
    assert conclusion(verify(values))[["cause", "toward"]].tolist() == ["model", "class yes"]


@pytest.mark.parametrize("background", [TABLE, None], ids=["background", "none"])
def test_a_lesser_attribute_that_does_not_follow_keeps_the_values_from_passing(background):
    noise = np.random.default_rng(1).normal(size=60) / 4
    values = changed(tenure=noise, age=AGE + TENURE - noise).add([0.05, -0.05, 0.05, 0, 0])
    result = verify(values, background=background)
    assert (result.passed, statuses(result)["follows"]) == (False, "doubtful")
    assert "`tenure`" in result.verdict


def test_values_with_other_top_attributes_in_many_rows_are_not_verified():
    # Two attributes that are always close, so that a small error changes which one leads.
    table = TABLE.assign(debt=-TABLE["age"] + TABLE["debt"] / 50)
    model = logistic(np.array([1.0, -0.8, 0.1, 0.1, 0]))
    true = terms(model.coef_[0], table[:60], table)
    values = true * [0.85, 1.2, 1.2, 0.85, 1]
    result = verify(values, model, table[:60], table, adds_up=False)
    assert measure(result, "top_differs") > 0.5 > measure(result, "difference")
    assert outcome(result) == (False, "method", False)


def test_a_narrow_choice_of_rows_is_not_verified_without_its_background():
    declined = TABLE.loc[(TABLE @ WEIGHTS).nsmallest(40).index]
    result = verify(terms(rows=declined), rows=declined, background=None)
    assert outcome(result) == (False, "background", False)
    assert verify(terms(rows=declined), rows=declined).passed


def test_the_worst_rows_are_the_damaged_ones_by_their_labels():
    values, rows = VALUES.copy(), ROWS.set_axis([f"id{n}" for n in range(60)])
    values[[7, 30], 0] += [0.1, -0.4]
    worst = verify(values, rows=rows).details("worst_rows")
    assert worst["row"].tolist() == ["id30", "id7"]
    np.testing.assert_allclose(worst["sum"] - worst["output"], [-0.4, 0.1])
    assert set(worst["attribute"]) == {"age"}


def test_the_sums_of_rows_beyond_those_compared_are_checked_too():
    values = terms(rows=TABLE)
    values[-1, 0] += 0.01
    assert failed(verify(values, rows=TABLE, max_rows=20)) == {"adds_up"}


def test_a_method_that_does_not_add_up_passes_only_when_that_is_said():
    values = 0.1 * VALUES * [1, 1.5, 0.7, 1, 1]
    assert "--no-adds-up" in verify(values).verdict
    result = verify(values, adds_up=False)
    assert (result.passed, statuses(result)["adds_up"]) == (True, "left out")
    assert "The sums were not checked" in result.verdict
    for name in ("sorted", "swapped", "constant"):
        assert conclusion(verify(DAMAGE[name][0], adds_up=False))["cause"] == DAMAGE[name][1]


def test_too_few_different_rows_never_pass_but_can_fail():
    for some in ([0], range(19), [0, 1, 2] * 10):
        result = verify(VALUES[list(some)], rows=ROWS.iloc[list(some)])
        assert result.passed is False
        assert {statuses(result)[name] for name in COMPARISONS} == {"not made"}
        assert result.verdict.startswith("Not verified")
    assert failed(verify(terms(WEIGHTS + 0.1)[:4], rows=ROWS[:4])) == {"adds_up"}


def test_rounding_that_hides_the_output_does_not_pass():
    assert verify(VALUES.round(1)).passed
    assert statuses(verify(VALUES.round(0)))["adds_up"] == "not made"


def test_whole_numbers_that_add_up_exactly_are_not_taken_for_coarse_ones():
    flags = pd.DataFrame((np.arange(32)[:, None] >> np.arange(5)) & 1, columns=NAMES)
    model = LinearRegression().fit(flags, 2.0 * flags.sum(axis=1))
    assert verify(2.0 * flags - 1, model, flags, flags).passed
    assert "the signs are reversed" in verify(1 - 2.0 * flags, model, flags, flags).verdict


def test_a_model_that_never_varies_is_not_verified():
    result = verify(0 * VALUES, logistic(0 * WEIGHTS))
    assert result.passed is False
    assert {statuses(result)[name] for name in COMPARISONS} == {"not made"}


def test_credit_for_an_attribute_that_never_varies_is_not_verified():
    rows = ROWS.assign(age=1.0)
    assert verify(terms(rows=rows, background=rows), rows=rows, background=None).passed
    values = terms(rows=rows, background=rows.assign(age=0.0))
    assert verify(values, rows=rows, background=None).passed is False


@settings(max_examples=6)
@given(
    weights=arrays(float, 5, elements=st.floats(0.5, 3)),
    signs=arrays(int, 5, elements=st.sampled_from([-1, 1])),
    shift=arrays(float, 5, elements=st.sampled_from([-0.05, 0.05])),
    decimals=st.integers(2, 8),
    order=st.permutations(range(5)),
)
def test_any_slightly_shifted_and_rounded_terms_pass_in_their_own_columns_only(
    weights, signs, shift, decimals, order
):
    model, values = (
        logistic(weights * signs),
        (terms(weights * signs) + shift * weights).round(decimals),
    )
    assert verify(values, model).passed
    cause = conclusion(verify(values[:, order], model))["cause"]
    assert cause == ("" if order == sorted(order) else "swapped")


@settings(max_examples=40)
@given(
    values=arrays(float, 30, elements=st.floats(-1e4, 1e4).filter(lambda x: abs(x) > 1e-4)),
    form=st.sampled_from([".0f", ".2f", ".5f", ".2g", ".4g", "float16"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_rounding_errors_cover_what_was_lost(values, form, dtype):
    texts = values.astype(form) if form == "float16" else [format(x, form) for x in values]
    stored = np.array(texts, dtype=float).astype(dtype).astype(float)
    if stored.any():
        assert (np.abs(stored - values) <= rounding_errors(stored) + 2e-7 * np.abs(values)).all()


def test_rounding_errors_are_no_wider_than_the_digits_show():
    assert set(rounding_errors(VALUES.round(3)).ravel()) == {0.0005}
    assert rounding_errors(VALUES).max() < 1e-5


@given(st.lists(st.tuples(st.integers(-20, 20), st.integers(0, 4)), min_size=1, max_size=12))
def test_the_common_offset_fits_as_many_gaps_as_any_number(pairs):
    gaps, tolerances = np.array(pairs, dtype=float).T
    most = max((np.abs(gaps - offset) <= tolerances).sum() for offset in range(-25, 26))
    assert (np.abs(gaps - common_offset(gaps, tolerances)) <= tolerances).sum() == most


def test_a_stored_run_keeps_its_verdict_and_refuses_other_values_or_another_model(tmp_path):
    result = verify(DAMAGE["swapped"][0], out=tmp_path)
    loaded = wc.load(tmp_path)
    assert (loaded.passed, loaded.verdict) == (False, result.verdict)
    stored = pd.read_csv(tmp_path / "checks.csv")
    assert stored["status"].tolist() == list(statuses(result).values())
    with pytest.raises(wc.InputError, match="attributions `values` has changed"):
        verify(VALUES, out=tmp_path)
    with pytest.raises(wc.InputError, match="model `LogisticRegression` has changed"):
        verify(DAMAGE["swapped"][0], logistic(WEIGHTS * 1.001), out=tmp_path)
    shutil.rmtree(tmp_path / "tasks" / "values")
    partial = wc.load(tmp_path)
    assert partial.passed is False
    assert "Not verified" in partial.report(tmp_path).read_text("utf-8")
    assert partial.details("checks").empty


def test_a_run_of_the_first_format_opens_with_its_outcome_tables_and_report(tmp_path):
    # Its values were 306% off, which then earned only a caution.
    folder = STORED / "verify_v1"
    result = wc.load(folder)
    assert result.passed
    assert "no longer computed" in result.verdict
    assert "Do not rely" in result.verdict
    for name in ("checks", "attributes", "worst_rows"):
        stored = pd.read_csv(folder / f"{name}.csv").select_dtypes(float)
        np.testing.assert_allclose(result.details(name)[stored.columns], stored)
    assert result.report(tmp_path).read_text("utf-8").count("<svg") == 2


@pytest.mark.filterwarnings("ignore::whycheck.Notice")
def test_a_folder_keeps_a_sample_of_explanations_and_no_value_of_a_row(tmp_path):
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"pay": rng.integers(10**7, 10**8, 2_000), "town": ["Aix", "Ulm"] * 1_000})
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["town"]))
    model = make_pipeline(encoder.set_params(remainder="passthrough"), LinearRegression())
    model.fit(table, table["pay"] / 1e8 + (table["town"] == "Aix"))
    rows = table.assign(town=["Secretville", *table["town"][1:]]).rename(index="id{}".format)
    values = wc.explain(model, rows, background=table, jobs=1).values
    assert verify(values, model, rows, table, max_rows=50, out=tmp_path).passed
    with np.load(tmp_path / "tasks" / "values" / "checks.npz") as part:
        arrays = [part[name] for name in part]
    assert max(len(np.atleast_1d(array)) for array in arrays) <= 50 + 2 * 10
    texts = [path.read_text("utf-8") for path in tmp_path.glob("*.*")]
    kept = " ".join([*texts, *(str(array.tolist()) for array in arrays)])
    assert "Secretville" not in kept
    assert not set(re.findall(r"(?<![\w.])\d{8}\b", kept)) & set(map(str, table["pay"]))


def test_only_a_report_that_does_not_pass_has_the_look_of_a_failure(tmp_path):
    for name, values in (("sound", VALUES), ("swapped", DAMAGE["swapped"][0])):
        page = verify(values, out=tmp_path / name).report(tmp_path / name).read_text("utf-8")
        assert ('class="verdict failure"' in page) == (name == "swapped")


def test_other_studies_neither_pass_nor_fail():
    assert wc.load(STORED / "audit_v1").passed is None


def test_users_text_stays_text(tmp_path):
    names = ["<script>a</script>", r"$\frac$", "=1+1", "\x1b[31m[red]", "noise"]
    table = TABLE.set_axis(names, axis=1).rename(index="<i>{}".format)
    model = LinearRegression().fit(table, table @ WEIGHTS)
    result = verify(VALUES[:, [2, 3, 0, 1, 4]], model, table[:60], table, out=tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<svg") == 2
    assert not re.search("<script|<i>|\x1b", page)
    assert "\x1b" not in repr(result)
    assert "\n'=1+1," in (tmp_path / "attributes.csv").read_text("utf-8")
