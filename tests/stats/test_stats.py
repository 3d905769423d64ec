import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

import whycheck as wc
from whycheck.stats._means import corrected_p_value, estimate_over_splits
from whycheck.stats._pairs import Gap, compare_pairs, find_beaten, find_standings
from whycheck.stats._ranks import borda_points, places, unbeaten, wilcoxon_p_value, winner_changes
from whycheck.stats._scott_knott import cuts, fit_anova

BALLOTS = arrays(
    float, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.sampled_from([0.0, 1, 2])
)


@pytest.mark.parametrize("name", ["crd1", "rcbd", "encodings_blocked", "encodings_oneway"])
def test_scott_knott_gives_the_groups_and_statistics_of_the_r_package(reference_data, name):
    published = json.loads((reference_data / "scott-knott" / f"{name}.json").read_text())
    frame = pd.DataFrame(published["observations"])
    block = "block" if published["observations"]["block"] else None
    assert wc.stats.scott_knott(frame, block=block) == published["expected"]["groups"]
    anova = fit_anova(frame["value"], frame["treatment"], frame[block] if block else None)
    assert anova.mse == pytest.approx(published["summary"]["mse"])
    assert anova.freedom == published["summary"]["error_df"]
    nodes = published["expected"]["nodes"]
    for cut, node in zip(cuts(anova, 0, len(anova.means)), nodes, strict=True):
        assert anova.treatments[cut.start : cut.at] == node["left"]
        assert anova.treatments[cut.at : cut.stop] == node["right"]
        assert (cut.statistic, cut.p_value) == pytest.approx((node["lambda"], node["p"]))
        assert cut.splits == (node["lambda"] > node["critical"])


def test_scott_knott_without_error_splits_unequal_means_only():
    frame = pd.DataFrame({"treatment": list("abc") * 3, "value": [0.1 + 0.2, 0.3, 0.3] * 3})
    assert wc.stats.scott_knott(frame) == [["a", "b", "c"]]
    assert wc.stats.scott_knott(frame.assign(value=[1, 2, 1] * 3)) == [["b"], ["a", "c"]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"treatment": list("abc"), "value": [1, 2, 3]}, "needs replicates"),
        ({"treatment": list("aab"), "valeu": [1, 2, 3]}, "Did you mean `valeu`"),
        ({"treatment": list("aab"), "value": [1, None, 3]}, "missing values"),
        ({"treatment": list("aab"), "value": list("xyz")}, "finite numbers"),
        ({"treatment": list("aab"), "value": [1, 2, 3], "block": [1, 2, 1]}, "every block"),
    ],
)
def test_scott_knott_refuses_what_it_cannot_group(columns, message):
    with pytest.raises(wc.InputError, match=message):
        wc.stats.scott_knott(pd.DataFrame(columns), block="block" if "block" in columns else None)


def test_the_corrected_test_is_nadeau_and_bengios():
    gaps = np.random.default_rng(0).normal(0.02, 0.05, 10)
    error = np.sqrt((1 / 10 + 56 / 221) * gaps.var(ddof=1))
    assert estimate_over_splits([gaps], 56 / 221).error == pytest.approx(error)
    expected = 2 * stats.t.sf(abs(gaps.mean()) / error, 9)
    assert corrected_p_value([gaps], 56 / 221) == pytest.approx(expected)
    assert corrected_p_value([gaps], 0) == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue)


def test_equal_gaps_count_for_no_more_than_their_signs():
    assert corrected_p_value([np.array([0.3, 0.1 + 0.2])], 0.25) == stats.binomtest(2, 2).pvalue
    assert corrected_p_value([np.full(10, 1e-17)], 0.25) == 1
    assert np.isnan(corrected_p_value([np.array([0.3])], 0.25))


def test_wilcoxon_equals_scipys_and_takes_equal_pairs():
    gaps = np.array([0.5, -0.1, 0.3, 0.2, 0.9, 0.7])
    for each in (gaps, -gaps, np.append(gaps, [0.1, -0.5]), np.tile(gaps, 4)):
        assert wilcoxon_p_value(np.append(each, 0)) == pytest.approx(stats.wilcoxon(each).pvalue)
    assert wilcoxon_p_value(np.zeros(6)) == 1


@given(BALLOTS)
def test_borda_and_the_front_equal_pairwise_counts(scores):
    for one, own in enumerate(scores.T):
        others = np.delete(scores.T, one, axis=0)
        assert borda_points(scores)[one] == (own > others).sum() + (own == others).sum() / 2
        beaten = any((other >= own).all() and (other > own).any() for other in others)
        assert unbeaten(scores)[one] != beaten


@given(BALLOTS)
def test_the_winner_changes_as_often_as_in_all_pairs_of_contests(scores):
    best = [np.flatnonzero(row == row.max()) for row in scores]
    differ = [np.mean([a != b for a, b in product(*pair)]) for pair in combinations(best, 2)]
    assert winner_changes(scores) == pytest.approx(np.mean(differ))


def test_places_of_the_papers_table_3_give_its_table_4():
    fidelity = [
        [0.285, 0.524, 0.671],
        [0.348, 0.344, 0.375],
        [0.368, 0.716, 0.629],
        [0.454, 0.715, 0.607],
    ]
    depth = [[15, 12, 18], [14, 15, 16], [6, 6, 7], [8, 6, 7]]
    leaves = [[67, 77, 72], [83, 75, 65], [16, 17, 19], [25, 17, 17]]
    found = places(np.vstack([fidelity, -np.array(depth), -np.array(leaves)]))
    assert [np.bincount(each)[1:].tolist() for each in found.T] == [[4, 3, 5], [6, 4, 2], [4, 5, 3]]


def test_pairs_are_corrected_within_their_family_and_an_untested_pair_still_counts():
    p_values = {("x", "a", "b"): 0.01, ("x", "a", "c"): 0.04, ("x", "b", "c"): np.nan}
    p_values["y", "a", "b"] = 0.04
    pairs = compare_pairs({key: Gap(1, 0, 2, p) for key, p in p_values.items()}, ["question"])
    assert pairs["holm_p_value"].tolist() == pytest.approx([0.03, 0.08, np.nan, 0.04], nan_ok=True)
    assert find_beaten(pairs, ["a"]) == {"b"}
    assert find_beaten(pairs, ["b", "c"]) == set()


def test_those_not_shown_to_be_behind_every_leader_are_tied_with_the_best():
    gaps = {("a", "b"): Gap(0, -1, 1, 1), ("c", "d"): Gap(1, 0, 2, 0.001)}
    gaps |= {(best, other): Gap(1, 0, 2, 0.001) for best in "ab" for other in "cd"}
    gaps["b", "c"] = Gap(1, -1, 3, 0.4)
    assert find_standings(compare_pairs(gaps)) == {"a": "best", "b": "best", "c": "tied"}
    assert find_standings(compare_pairs({})) == {}
