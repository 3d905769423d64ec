"""An audit's three questions: their scores, their verdicts, and the tests behind those."""

import re
import shlex
from io import StringIO
from itertools import combinations, compress, product

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import shapley_by_definition
from hypothesis import given
from hypothesis import strategies as st
from proof_helpers import Everything
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import whycheck as wc
from whycheck.stats._means import estimate_mean, estimate_over_batches
from whycheck.studies.audit import evidence
from whycheck.studies.audit.metrics import QUESTIONS
from whycheck.studies.audit.report import worst_row_sheets
from whycheck.studies.audit.standings import rank

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

QUICK = {"jobs": 1, "planted": False}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({f"c{n}": RNG.choice(list("wxyz"), 400) for n in range(6)})
EFFECTS = TABLE.apply(lambda column: column.map(dict(zip("wxyz", RNG.normal(size=4), strict=True))))
LABELS = RNG.random(400) < expit(2 * (EFFECTS - EFFECTS.mean()).sum(axis=1))
ADDITIVE = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(TABLE, LABELS)


def toward_true(model, rows, background):
    """The additive model's terms in log-odds, less their means."""
    encoder, weights = ADDITIVE[0], ADDITIVE[-1].coef_[0]
    columns = encoder.transform(rows).toarray() - encoder.transform(background).toarray().mean(0)
    return (columns * weights).reshape(len(rows), -1, 4).sum(axis=2)


def contributions(model, rows, background, target):
    return toward_true(model, rows, background) * (2 * target[:, None] - 1)


def backwards(model, rows, background, target):
    return -contributions(model, rows, background, target)


def same_for_all(model, rows, background):
    return np.tile(np.abs(toward_true(model, background, background)).mean(axis=0), (len(rows), 1))


def scores(result, metric):
    return result._results.by_row(metric).droplevel(0)


def chosen(result):
    return result.details("verdicts").set_index("question")["recommended"]


@pytest.fixture(scope="module")
def of_additive():
    explainers = ["lime(samples=300)", "occlusion", "one_step", "shapley"]
    explainers += [contributions, toward_true, backwards, same_for_all]
    return wc.audit(ADDITIVE, TABLE, explainers=explainers, max_rows=100, **QUICK)


def test_an_additive_models_own_terms_win_contributed_and_one_step_wins_changes(of_additive):
    np.testing.assert_allclose(scores(of_additive, "contributed")["contributions"], 1)
    assert (scores(of_additive, "changes")["one_step"] == 0).all()
    leaders = of_additive.details("verdicts").set_index("question")["leader"]
    assert leaders[["contributed", "changes"]].tolist() == ["contributions", "one_step"]
    assert chosen(of_additive)[["contributed", "changes"]].tolist() == ["contributions", "one_step"]


def test_controls_reversed_signs_and_one_answer_for_all_are_never_recommended(of_additive):
    places = of_additive.details("places").groupby("explainer")["place"].apply(set)
    assert places["backwards"] == places["same_for_all"] == {"ruled out"}
    assert not {"constant", "random"} & set(places.index)
    assert "The signs of backwards appear to be reversed" in of_additive.verdict


def test_values_toward_one_class_are_turned_toward_each_rows_own(of_additive):
    found = of_additive._results.attributions
    pd.testing.assert_frame_equal(found["toward_true"], found["contributions"])
    assert "toward_true: its values support the class `True` in every row" in repr(of_additive)


def test_in_rows_of_one_class_the_other_class_is_told_from_reversed_signs():
    is_true = ADDITIVE.predict(TABLE)
    table = pd.concat([TABLE[~is_true], TABLE[is_true][:1]], ignore_index=True)
    result = wc.audit(ADDITIVE, table, explainers=[toward_true, backwards], max_rows=8, **QUICK)
    assert not result._results.stacked("", "targets").to_numpy().any()
    cosines = scores(result, "contributed")[["toward_true", "backwards"]]
    np.testing.assert_allclose(cosines, [[1, -1]] * 8, atol=0.02)
    assert "audited rows are predicted to have: True (0)" in result.verdict


def test_values_toward_one_class_are_turned_even_if_they_do_not_add_up():
    def scaled(model, rows, background):
        return 100 * toward_true(model, rows, background)

    result = wc.audit(ADDITIVE, TABLE, explainers=scaled, max_rows=20, jobs=1)
    assert scores(result, "contributed")["scaled"].min() > 0.9
    assert chosen(result)["contributed"] == "scaled"
    assert "The values of scaled support the class `True` in every row" in result.verdict
    planted = result.table.query("truth == 'rule' and explainer == 'scaled'")
    assert set(planted["status"]) == {"skipped"}
    assert planted["note"].str.contains("never called the clone").any()


def test_the_calls_of_a_verdict_give_the_audited_values_and_the_exact_ones(of_additive):
    calls = of_additive.details("verdicts").set_index("question")
    names = {"wc": wc, "model": ADDITIVE, "rows": TABLE[:50], "features": TABLE}
    audited = of_additive._results.attributions["one_step"].loc[lambda each: each.index < 50]
    found = eval(calls.loc["changes", "call"], names)
    np.testing.assert_allclose(found.values.loc[audited.index], audited, atol=1e-12)
    assert eval(calls.loc["contributed", "exact_call"], names).exact
    assert eval(calls.loc["changes", "exact_call"], names | {"rows": TABLE[:2]}).proven.all()


def test_an_explainer_of_one_class_in_log_odds_gets_its_own_call_and_reference():
    def rough(model, rows, background):
        values = toward_true(model, rows, background)
        return values + np.outer(values[:, 0], [-0.3, 0.3, 0, 0, 0, 0])

    result = wc.audit(ADDITIVE, TABLE, explainers=rough, max_rows=60, **QUICK)
    call = result.details("verdicts").set_index("question")["call"]["contributed"]
    names = {"wc": wc, "model": ADDITIVE, "rows": TABLE[:9], "features": TABLE, "rough": rough}
    assert "target='True'" in call
    assert eval(call, names).values.to_numpy() == pytest.approx(rough(None, TABLE[:9], TABLE))
    true = np.abs(toward_true(None, TABLE, TABLE))
    for row, _, _, shapleys, _ in next(worst_row_sheets(result._results)).rows:
        top = TABLE.columns[np.argsort(-true[int(row)])[:3]]
        assert re.findall(r"c\d", shapleys) == top.tolist()


def test_a_folder_that_lost_the_description_of_its_table_has_no_verdict(tmp_path):
    wc.audit(ADDITIVE, TABLE, explainers=toward_true, max_rows=12, out=tmp_path, **QUICK)
    next(tmp_path.rglob("data.npz")).unlink()
    damaged = wc.load(tmp_path)
    assert "no verdict" in damaged.verdict
    assert damaged.details("verdicts").empty
    assert damaged.summary()["rows"].max() == 12


def test_the_terminal_shows_one_table_and_the_report_the_rest(of_additive):
    text, page = repr(of_additive), of_additive._repr_html_()
    assert sum(line.startswith("explainer ") for line in text.splitlines()) == 1
    assert all(question.asks in text for question in QUESTIONS.values())
    assert "concordance" in page
    assert "concordance" not in text


def test_the_worst_rows_are_those_with_the_lowest_scores():
    result = wc.audit(ADDITIVE, TABLE, explainers="occlusion", max_rows=100, **QUICK)
    assert chosen(result)[["contributed", "changes"]].tolist() == ["occlusion"] * 2
    worst, all_rows = result.details("worst_rows"), scores(result, "flip_concordance")["occlusion"]
    assert worst["flip_concordance"].tolist() == sorted(all_rows.dropna())[:5]
    assert worst["flip_concordance"].tolist() == all_rows[worst["row"]].tolist()
    contributed, changes = (each.rows[0] for each in worst_row_sheets(result._results))
    assert contributed[0] == str(scores(result, "contributed")["occlusion"].idxmin())
    assert changes[0] == str(scores(result, "changes")["occlusion"].idxmax())


@pytest.mark.parametrize("threshold", [None, 3.0])
def test_values_of_a_log_links_raw_score_are_compared_in_that_unit(threshold):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 4))).add_prefix("x")
    counts = np.random.default_rng(2).poisson(np.exp(1 + table @ [0.9, -0.7, 0.5, 0.3]))
    fitted = PoissonRegressor(alpha=0).fit(table, counts)

    def terms(model, rows, background):
        return ((rows - background.mean()) * fitted.coef_).to_numpy()

    result = wc.audit(fitted, table, explainers=terms, threshold=threshold, max_rows=60, **QUICK)
    assert scores(result, "contributed")["terms"].to_numpy() == pytest.approx(1)
    assert "exact Shapley values of the raw score" in result.verdict


def test_every_command_that_the_terminal_prints_runs_however_long_it_is(cli):
    name = f"my {'long ' * 15}rows.csv"
    TABLE.assign(outcome=LABELS).to_csv(name, index=False)
    flags = ["--target", "outcome", "--model", "logistic", "--explainers", "occlusion"]
    outcome = cli("audit", name, *flags, "--no-planted", "--max-rows", 40, "--jobs", 1, "--seed", 3)
    commands = {
        each for each in outcome.out.splitlines() if each.startswith(("whycheck e", "whycheck r"))
    }
    assert len(commands) == 3
    for command in (shlex.split(each, comments=True) for each in commands):
        done = cli(*command[1:], "--rows", 0)
        assert done.status == 0, done.err
        assert ("Method: occlusion" in done.out) == ("--seed=3" in command)


@pytest.mark.parametrize(("model", "rows"), [("forest(n_estimators=5)", 120), ("model.joblib", 60)])
def test_the_printed_commands_are_about_the_audited_model_and_classes(cli, model, rows):
    TABLE[:rows].iloc[:, :4].assign(outcome=LABELS[:rows]).to_csv("rows.csv", index=False)
    fitted = make_pipeline(OneHotEncoder(), DecisionTreeClassifier(max_depth=4))
    joblib.dump(fitted.fit(TABLE.iloc[:, :4], LABELS), "model.joblib")
    result = wc.audit(model, "rows.csv", explainers="random", max_rows=8, seed=3, **QUICK)
    calls, exact = result.details("verdicts")["exact_call"], result._results.stacked("", "shapley")
    chosen = ["--csv", "--rows", ",".join(map(str, exact.index))]
    values, reasons = (cli(*shlex.split(call)[1:], *chosen) for call in calls[:2])
    assert (values.status, reasons.status) == (0, 0)
    printed = pd.read_csv(StringIO(values.out))
    np.testing.assert_allclose(printed[TABLE.columns[:4]], exact, atol=1e-5)
    assert calls[0].split(" --toward")[0].replace("explain", "reasons") == calls[1]


def random_table(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.choice(3, (60, 5), p=[0.5, 0.3, 0.2])).add_prefix("c")
    return table, (table @ rng.normal(size=5) + table["c0"] * table["c1"]).rank(method="first")


def noise(model, rows, rng):
    return rng.normal(size=rows.shape)


@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 3)])
@pytest.mark.parametrize("kind", ["trees", "linear", "box"])
def test_each_questions_score_equals_its_definition(seed, classes, kind):
    table, ranks = random_table(seed)
    fitted = HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=3)
    fitted = LogisticRegression() if kind == "linear" else fitted
    fitted.fit(table, pd.qcut(ranks, classes, labels=False))
    model = (lambda rows: fitted.predict_proba(rows)) if kind == "box" else fitted
    with pytest.MonkeyPatch.context() as patch:
        if kind != "box":
            # Or so small a table would be enumerated, and the model's structure never searched.
            patch.setattr(
                evidence, "_SEARCH", evidence._SEARCH.model_copy(update={"max_states": 1})
            )
        result = wc.audit(model, table, explainers=noise, max_rows=8, seed=seed, **QUICK)
    world, found = (
        Everything(fitted.predict, table, table),
        {n: scores(result, n) for n in QUESTIONS},
    )
    subsets = [frozenset(each) for size in range(6) for each in combinations(range(5), size)]
    for label, values in result._results.attributions["noise"][list(table)].iterrows():
        row, order = table.loc[label], np.argsort(-values.to_numpy()).tolist()
        mixes = pd.concat([table.assign(**row.iloc[list(each)]) for each in subsets])
        outputs = fitted.predict_proba(mixes).reshape(len(subsets), len(table), -1)
        place, own = world.place(row), outputs[-1, 0].argmax()
        worth = dict(zip(subsets, outputs[:, :, own].mean(axis=1), strict=True))
        exact = shapley_by_definition(lambda each, worth=worth: worth[frozenset(each)], 5)
        cosine = values @ exact / np.linalg.norm(values) / np.linalg.norm(exact)
        assert found["contributed"].loc[label, "noise"] == pytest.approx(cosine, abs=1e-6)
        top = np.abs(exact).argmax()
        is_same = values.abs().argmax() == top and values.iloc[top] * exact[top] > 0
        assert scores(result, "same_top").loc[label, "noise"] == is_same
        keeps = (outputs.argmax(axis=2) == own).mean(axis=1) >= 0.95
        enough = {
            "changes": [each for each in subsets if world.flips(place, each, world.allowed(place))],
            "suffices": list(compress(subsets, keeps)),
        }
        for name, sets in enough.items():
            needed = next(count for count in range(6) if set(order[:count]) in sets)
            assert found[name].loc[label, "noise"] == needed - len(sets[0])


def test_suffices_from_a_sample_of_the_background_is_within_its_margin_of_the_whole():
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.normal(size=(2_000, 6))).add_prefix("c")
    weights = np.geomspace(2, 0.2, 6)
    model = LogisticRegression().fit(table, table @ weights + rng.logistic(size=2_000) > 1)
    result = wc.audit(model, table, explainers=[noise, "occlusion"], max_rows=100, **QUICK)
    terms = table.to_numpy() * model.coef_[0]
    masks = np.arange(64)[:, None] >> np.arange(6) & 1
    filled = (1 - masks) @ terms.T + model.intercept_
    for name in ("noise", "occlusion"):
        values, expected = result._results.attributions[name], []
        for label, row in values.iterrows():
            classes = (masks @ terms[label])[:, None] + filled > 0
            keeps = (classes == classes[-1]).mean(axis=1) >= 0.95
            held = np.cumsum([0, *(1 << np.argsort(-row.to_numpy()))])
            expected.append(keeps[held].argmax() - masks.sum(axis=1)[keeps].min())
        gaps = scores(result, "suffices")[name][values.index] - expected
        assert abs(gaps.mean()) < QUESTIONS["suffices"].margin
        assert (gaps == 0).mean() >= 0.8


def test_the_search_for_what_suffices_finds_a_large_set_and_does_not_call_it_proven():
    table = pd.DataFrame(np.random.default_rng(0).random((300, 20)) < 0.5).add_prefix("f")
    table.iloc[:150, :6] = True

    def model(rows):
        return 1.0 * rows[[f"f{n}" for n in range(6)]].all(axis=1)

    result = wc.audit(model, table, explainers="random", max_rows=8, **QUICK)
    truth = {name: result._results.stacked("", name)[0] for name in ("targets", "fewest_held")}
    is_true, proven = truth["targets"] == 1, result._results.stacked("", "is_fewest_proven")[0]
    # Of 300 rows, about 38 lack each set of five, so all six are needed. One false input is enough.
    assert truth["fewest_held"].groupby(is_true).apply(set).to_dict() == {False: {1}, True: {6}}
    assert proven.equals(~is_true)


def test_one_step_and_constant_follow_from_algebra():
    table = pd.DataFrame(product(range(200), [0, 1], [0, 1]), columns=["wide", "flag", "unused"])

    def model(rows):
        return expit(rows["wide"] / 50 + rows["flag"] - 2)

    rows = table[37::101]
    found = wc.explain(model, rows, background=table, method="one_step(output=logit)")
    np.testing.assert_allclose(found.values[list(table)], rows * [1 / 50, 1, 0], atol=1e-9)
    found = wc.explain(lambda r: r["flag"] / 2, rows, background=table, method="constant")
    # Another row has another flag half of the time.
    np.testing.assert_allclose(found.values[list(table)], [[0, 0.25, 0]] * len(rows), atol=0.04)


def test_two_encodings_of_one_function_get_the_same_verdicts():
    whole = pd.DataFrame(product("wxyz", repeat=4), columns=TABLE.columns[:4])
    labels = (whole["c0"] < "y") & (whole["c1"] > "w") | (whole["c2"] == "z")
    explainers = "lime(samples=300),kernel_shap,shapley_sampling,occlusion,one_step"
    first, second = (
        wc.audit(
            make_pipeline(encoder, DecisionTreeClassifier()).fit(whole, labels),
            whole,
            explainers=explainers,
            max_rows=60,
            **QUICK,
        )
        for encoder in (OneHotEncoder(), OrdinalEncoder())
    )
    assert first.verdict == second.verdict
    assert chosen(first).notna().any()


def test_each_batch_of_rows_has_its_own_seed_and_background():
    seeds = []

    def counting(model, rows, seed):
        seeds.append(seed)
        return np.zeros(rows.shape)

    explainers = [counting, "occlusion(background=1)"]
    result = wc.audit(
        lambda rows: (rows == "w").mean(axis=1), TABLE, explainers=explainers, max_rows=20, **QUICK
    )
    assert len(set(seeds[:10])) == 10
    values = result._results.attributions[explainers[1]]
    # A value is the row's term less that of the one background row, which this recovers.
    sides = 2 * result._results.stacked("", "targets").to_numpy() - 1
    donors = ((TABLE.loc[values.index] == "w") - 6 * sides * values).round()
    batches = result._results.stacked(explainers[1], "batches")[0]
    assert (donors.groupby(batches).nunique() == 1).all(axis=None)
    assert len(donors.drop_duplicates()) > 5


@given(st.lists(st.lists(st.floats(-9, 9), min_size=3, max_size=3), min_size=2, max_size=9))
def test_the_error_over_equal_batches_is_that_of_their_means_or_at_least_of_rows(values):
    found = estimate_over_batches(np.ravel(values), np.repeat(np.arange(len(values)), 3))
    expected = estimate_mean([np.mean(values, axis=1)])
    error = max(expected.error, estimate_mean([np.ravel(values)]).error)
    assert (found.mean, found.error) == pytest.approx((expected.mean, error), abs=1e-9)
    assert found.freedom == len(values) - 1


def ranked(rng, gap, of_batch, of_row, rows=200):
    """The places of two explainers whose true scores on `changes` differ by `gap`."""
    batches = np.arange(rows) // 10
    means = {"first": 1, "second": 1 + gap, "constant": 9, "random": 9}
    table = pd.DataFrame(
        {
            name: mean + rng.normal(0, of_batch, rows)[batches] + rng.normal(0, of_row, rows)
            for name, mean in means.items()
        }
    )
    return rank(
        QUESTIONS["changes"],
        table.set_axis(pd.Index(batches, name="batch")),
        set(),
        pd.Series(range(4), list(means)),
    )


def test_equals_are_seldom_told_apart_though_each_batch_shares_its_luck():
    rng = np.random.default_rng(0)
    apart = [("behind" in ranked(rng, 0, 1, 0.1).values()) for _ in range(200)]
    assert np.mean(apart) <= 0.05


def test_close_must_be_shown_and_is_not_the_same_as_not_shown_to_differ():
    rng = np.random.default_rng(0)
    assert set(ranked(rng, 0.02, 0, 0.1).values()) == {"leader", "close"}
    assert set(ranked(rng, 0.02, 0, 3).values()) == {"leader", "undecided"}
    assert set(ranked(rng, 0, 0, 0, rows=20).values()) == {"leader", "undecided"}
    assert ranked(rng, 0.5, 0.1, 0.1) == {"first": "leader", "second": "behind"}
    assert ranked(rng, 8, 0.1, 0.1)["second"] == "like a control"


def test_a_cheaper_explainer_replaces_the_leader_only_if_it_is_close():
    def rough(model, rows, background, target, rng, spread):
        return contributions(model, rows, background, target) + rng.normal(0, spread, rows.shape)

    def near(model, rows, background, target, rng):
        values = rough(model, rows, background, target, rng, 0.02)
        return values + (rough(model, rows, background, target, rng, 0) - values).mean(1)[:, None]

    def far(model, rows, background, target, rng):
        return rough(model, rows, background, target, rng, 0.5)

    for cheap, expected in ((near, "near"), (far, "kernel_shap")):
        result = wc.audit(ADDITIVE, TABLE, explainers=["kernel_shap", cheap], max_rows=50, **QUICK)
        verdict = result.details("verdicts").iloc[0]
        assert (verdict["leader"], verdict["recommended"]) == ("kernel_shap", expected)


def test_rows_whose_smallest_change_is_too_large_to_search_for_are_still_scored():
    table = pd.DataFrame(np.random.default_rng(0).random((200, 24)) < 0.3).add_prefix("f")
    table.iloc[:100, :6], table.iloc[100:, :6] = False, True

    def model(rows):
        return 0.9 * rows.iloc[:, :6].all(axis=1) + rows.iloc[:, :6].mean(axis=1) / 100

    def late(model, rows):
        return np.tile(np.roll(np.arange(24.0, 0, -1), -2), (len(rows), 1))

    result = wc.audit(model, table, explainers=late, max_rows=8, **QUICK)
    is_true = result._results.stacked("", "targets")[0] == 1
    assert not result._results.stacked("", "flips")[~is_true].to_numpy().any()
    # It puts two idle attributes first. A false row needs all six inputs, and a true one any.
    assert scores(result, "changes")["late"].tolist() == [2] * 8
    assert 0 < is_true.sum() < 8
