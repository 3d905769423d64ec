"""Explanations that are values for pairs, or sets, in `bench` and `check_explainer`."""

import math
from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, boolean_frame, make_case, mixed_frame, random_network
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import whycheck as wc
from whycheck.explainers.registry import resolve_explainers
from whycheck.rules.truth_table import interacting_pairs, judge_sets, uniform_shapley


def means(result):
    return result.summary().set_index(["explainer", "metric"])["mean"]


def subsets(members):
    return [each for size in range(len(members) + 1) for each in combinations(members, size)]


def fillings(shape, row, held):
    return product(*([row[n]] if n in held else range(size) for n, size in enumerate(shape)))


def index_by_definition(classes, row, pair):
    """Grabisch and Roubens's, in exact fractions, of "has this row's class"."""

    def worth(held):
        found = [classes[each] == classes[row] for each in fillings(classes.shape, row, held)]
        return Fraction(int(sum(found)), len(found))

    count, (one, other) = classes.ndim, pair
    return sum(
        Fraction(1, (count - 1) * math.comb(count - 2, len(rest)))
        * (worth({*rest, *pair}) - worth({*rest, one}) - worth({*rest, other}) + worth(rest))
        for rest in subsets([n for n in range(count) if n not in pair])
    )


@st.composite
def truth_tables(draw):
    shape = draw(st.lists(st.integers(2, 3), min_size=2, max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    classes = (rng.random(shape) < draw(st.sampled_from([0.15, 0.5]))).astype(np.int64)
    return classes, rng.integers(shape, size=(4, len(shape)), dtype=np.int32), rng


@given(truth_tables())
@settings(max_examples=40, derandomize=True, deadline=None)
def test_the_true_pairs_are_those_whose_exact_index_is_not_zero(drawn):
    classes, rows, _ = drawn
    pairs = list(combinations(range(classes.ndim), 2))
    exact = np.array([[index_by_definition(classes, tuple(r), p) for p in pairs] for r in rows])
    np.testing.assert_allclose(
        uniform_shapley(classes, rows, order=2), exact.astype(float), atol=1e-13
    )
    shares = [np.full(size, 1 / size) for size in classes.shape]
    assert (interacting_pairs(classes, rows, shares) == (exact != 0)).all()


@given(truth_tables())
@settings(max_examples=40, derandomize=True, deadline=None)
def test_sets_are_judged_as_by_trying_every_filling_of_every_subset(drawn):
    classes, rows, rng = drawn
    sets = rng.random(rows.shape) < 0.7
    for row, mask, *judged in zip(rows, sets, *judge_sets(classes, rows, sets), strict=True):
        *fewer, whole = (
            len({classes[each] for each in fillings(classes.shape, row, held)}) == 1
            for held in subsets(np.flatnonzero(mask).tolist())
        )
        assert judged == [whole, whole and not any(fewer)]


def test_the_least_index_among_sixteen_inputs_is_told_from_rounding():
    classes, shares = np.zeros((2,) * 16, dtype=np.int64), [np.full(2, 0.5)] * 16
    classes[(1,) * 14] = 1
    found = interacting_pairs(classes, np.zeros((1, 16), dtype=np.int32), shares)
    assert found[0].tolist() == [second < 14 for _, second in combinations(range(16), 2)]


def test_on_xor_the_true_pair_comes_first_in_every_row(tmp_path):
    result = wc.bench(
        "xor", explainers="exact_interactions", repeats=1, max_rows=200, jobs=1, out=tmp_path
    )
    assert means(result)["exact_interactions", "pair_auc"] == 1
    stored = list(tmp_path.glob("tasks/*/exact_interactions*.npz"))
    assert len(stored) == 5
    for path in stored:
        assert not np.abs(np.load(path)["pairs"]).argmax(axis=1).any()
    assert "exact_interactions (100.0%)" in result.verdict


def test_pair_auc_is_scikit_learns_auc_against_the_rules_pairs():
    noise = np.random.default_rng(0).normal(size=(8, 8))

    def noisy(model, rows):
        return np.tile(np.triu(noise, 1), (len(rows), 1, 1))

    # Every pair of an `and` of three interacts in every row, and no other does.
    result = wc.bench(**SMALL | {"rule": "f2 and f4 and f7"}, explainers=noisy)
    pairs = list(combinations(range(8), 2))
    truth = [set(pair) <= {1, 3, 6} for pair in pairs]
    expected = roc_auc_score(truth, [abs(noise[pair]) for pair in pairs])
    assert means(result).to_dict() == {("noisy", "pair_auc"): pytest.approx(expected)}


def anchor(model, rows):
    return [
        {"f1", "f2"} if min(first, second) > 0 else {"f1" if first < 0 else "f2"}
        for first, second in rows[["f1", "f2"]].to_numpy()
    ]


def too_small(model, rows):
    return [sorted(each)[:-1] for each in anchor(model, rows)]


def with_noise(model, rows):
    return [each | {5} for each in anchor(model, rows)]


def both_inputs(model, rows):
    return np.tile(rows.columns.isin(["f1", "f2"]), (len(rows), 1))


@pytest.mark.parametrize("players", ["attribute", "column"])
def test_only_a_minimal_anchor_of_and_scores_full_marks(players, tmp_path):
    explainers = [anchor, too_small, with_noise, both_inputs]
    result = wc.bench(**SMALL, explainers=explainers, players=players, out=tmp_path)
    found = means(result).unstack().loc[[each.__name__ for each in explainers]]
    assert found["sufficient"].tolist() == [1, 0, 1, 1]
    assert found["minimal"].tolist() == [1, 0, 0, 0.25]
    # A mask is also an array of attributions, but a set ranks nothing.
    assert found["exact_match"].notna().tolist() == [False, False, False, True]
    assert "anchor is sufficient: 100.0%; and also minimal: 100.0%." in result.verdict
    assert "Pairs and sets" in (tmp_path / "report.html").read_text()


def test_a_run_of_sets_alone_has_a_verdict_and_a_report(tmp_path):
    result = wc.bench(**SMALL, explainers=anchor, out=tmp_path)
    assert result.verdict.startswith("Rows in which the set of anchor is sufficient")
    assert "Exact match" not in repr(wc.load(tmp_path))
    assert "Minimal" in (tmp_path / "report.html").read_text()


def test_sets_that_fail_in_some_folds_leave_the_ranking_of_the_others_alone(tmp_path):
    calls = iter(range(4))

    def flaky(model, rows):
        assert not next(calls)
        return anchor(model, rows)

    def broken(model, rows):
        raise ValueError

    options, others = SMALL | {"folds": 4}, ["saliency", "lime(samples=20)"]
    result = wc.bench(**options, explainers=[flaky, broken, *others], out=tmp_path)
    assert result.verdict.startswith(wc.bench(**options, explainers=others).verdict)
    assert "flaky is sufficient: 100.0% on 1 of 4 folds" in result.verdict
    counts = result.summary().query("explainer == 'flaky'")[["metric", "networks", "failed"]]
    assert counts.to_numpy().tolist() == [["sufficient", 1, 3], ["minimal", 1, 3]]
    assert "(1 of 4)" in (tmp_path / "report.html").read_text()


def test_a_gold_file_has_true_sets_only_if_it_shows_every_case():
    frame = boolean_frame(7).eval("y = f1 * f2").assign(explanation="f1 f2")
    options = {"explainers": anchor, "repeats": 1, "folds": 2, "jobs": 1}
    assert means(wc.bench(data=frame, **options))["anchor", "minimal"] == 1
    result = wc.bench(data=frame.query("f1 + f2 > 0"), **options)
    assert set(result.table.query("metric == 'minimal'")["status"]) == {"skipped"}
    assert "rows that show every case" in " ".join(repr(result).split())


def test_explain_declines_sets():
    frame = boolean_frame(3) * 2 - 1
    with pytest.raises(wc.NotSupported, match="sets of attributes and no attributions"):
        wc.explain(lambda rows: 1.0 * (rows["f1"] > 0), frame, background=frame, method=anchor)


def returning(returned, case):
    [explainer] = resolve_explainers([lambda model, rows: returned])
    return explainer.explain(case, np.random.default_rng(0))


@pytest.fixture(scope="module")
def grouped():
    """Nine columns in six attributes, of which the first has three columns and the second two."""
    frame, groups = mixed_frame()
    return make_case(random_network(9), frame, slice(0, 2), groups=groups)


def test_pairs_of_columns_add_up_to_pairs_of_attributes_in_every_form(grouped):
    owners, names = grouped.queries.encoding.owners, grouped.queries.encoding.columns
    upper = np.triu(np.random.default_rng(0).normal(size=(2, 9, 9)))
    halves = (upper + upper.transpose(0, 2, 1)) / 2
    expected = [
        [2 * each[np.ix_(owners == a, owners == b)].sum() for a, b in combinations(range(6), 2)]
        for each in halves
    ]
    table = pd.DataFrame(
        [(r, names[b], names[a], upper[r, a, b]) for r, a, b in np.argwhere(np.triu(upper, 1))],
        columns=["row", "first", "second", "value"],
    )
    labelled = [pd.DataFrame(each, names, names).iloc[::-1, ::-1] for each in upper]
    for form in (upper, halves, table, labelled):
        np.testing.assert_allclose(returning(form, grouped).pairs, expected)
    values = grouped.by_attribute(halves.sum(axis=2))
    np.testing.assert_allclose(returning(upper, grouped).values, values)
    in_any_order = [pd.Series(each, names).sort_values() for each in halves.sum(axis=2)]
    np.testing.assert_allclose(returning(in_any_order, grouped).values, values)
    assert not returning(table, grouped).has_values


@pytest.mark.parametrize("index", ["SII", "k-SII", "STII", "FSII"])
def test_a_result_of_shapiq_gives_its_pairs_and_the_shapley_values(grouped, index):
    shapiq = pytest.importorskip("shapiq")
    worth = np.random.default_rng(0).normal(size=(2, 64))
    games = [
        shapiq.ExactComputer(
            n_players=6, game=lambda masks, own=own: own[masks @ 2 ** np.arange(6)]
        )
        for own in worth
    ]
    results = [game(index, 2) for game in games]
    found = returning(results, grouped)
    pairs = [[each[pair] for pair in combinations(range(6), 2)] for each in results]
    np.testing.assert_allclose(found.pairs, pairs)
    values = [[game("SV", 1)[(n,)] for n in range(6)] for game in games]
    np.testing.assert_allclose(found.values, values, atol=1e-6)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ([{"colour"}], "a list of 1, not one for each of the 2 rows"),
        ([{"colour"}, {"colour = red"}], "`colour = red`, which is not an attribute"),
        ([[0], [0, 1]], "rows of different lengths.*a `set` of attributes"),
        ([{"on"}, None], "Return numbers for rows x columns"),
        (np.zeros((2, 10, 10)), "Leave out the last row and column"),
        (np.zeros((2, 9, 9, 2)), "Select each row's `target` class"),
        ([{0}, {9}], "`9`, which is not an attribute, a column or a column's position"),
        (pd.DataFrame({"row": [2], "first": "on", "second": "big", "value": 1}), "labels of the"),
    ],
)
def test_what_cannot_be_read_is_named(grouped, returned, message):
    with pytest.raises(ValueError, match=message):
        returning(returned, grouped)


def test_attributions_for_as_many_classes_as_columns_are_not_taken_for_pairs():
    case = make_case(random_network(3, classes=3), boolean_frame(3), slice(0, 4))
    with pytest.raises(ValueError, match="Select each row's `target` class"):
        returning(np.random.default_rng(0).normal(size=(4, 3, 3)), case)


def greedy_anchor(model, rows, background, groups):
    sets = []
    for _, row in rows.iterrows():
        held = set(groups)
        for name in groups:
            columns = [column for each in held - {name} for column in groups[each]]
            if (model.predict(background.assign(**row[columns])) == model.predict(row)).all():
                held.remove(name)
        sets.append(held)
    return sets


def everything(model, rows, groups):
    return [set(groups)] * len(rows)


def nothing(model, rows):
    return [set()] * len(rows)


def products(model, rows):
    return np.einsum("ri,rj->rij", rows, rows) * (1 - np.eye(rows.shape[1]))


@pytest.mark.parametrize(
    ("explainer", "outcomes", "note"),
    [
        (greedy_anchor, {"ok"}, ""),
        ("exact_interactions", {"ok"}, ""),
        (everything, {"ok", "warning"}, "not minimal in 10 of 10 rows"),
        (nothing, {"ok", "failed"}, "`cause` and `last`, so the set is not sufficient"),
        (products, {"ok", "failed"}, "that pair is not the largest"),
    ],
)
def test_check_explainer_judges_pairs_and_sets(explainer, outcomes, note):
    checks = wc.check_explainer(explainer, strict=False)
    assert set(checks["status"]) == outcomes
    assert note in " ".join(checks["note"])
    assert checks["check"].str.contains("pair|set").any()
