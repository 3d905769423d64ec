"""Control variates make the default's estimates closer, and leave them unbiased and honest."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from helpers import whole_background_values
from scipy.special import expit
from scipy.stats import chisquare
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression

import whycheck as wc
from whycheck._parallel import ParallelConfig
from whycheck.explainers import shapley
from whycheck.explainers.variates import subtract_controls
from whycheck.explainers.walks import Walks
from whycheck.explaining.coded_model import ModelAndRows

pytestmark = pytest.mark.filterwarnings("ignore::whycheck.Notice")

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(1_500, 6)), columns=list("abcdef"))
TABLE["f"] = RNG.integers(4, size=len(TABLE))
ROWS = TABLE[:6]


def risk(rows):
    a, b, c, d, e, f = (rows[name].to_numpy() for name in "abcdef")
    return expit(a + 0.7 * b * (f == 1) - 0.6 * c + 0.4 * d + 0.2 * e - 1)


class Counting:
    def __init__(self, predict):
        self.function, self.calls = predict, 0

    def __call__(self, rows):
        self.calls += len(rows)
        return self.function(rows)


@cache
def fitted(kind):
    trees = HistGradientBoostingClassifier(max_iter=8, max_leaf_nodes=40, learning_rate=0.4)
    model = {
        "booster": trees,
        "three classes": trees,
        "linear": LogisticRegression(),
        "vote": VotingClassifier([("a", trees), ("b", LogisticRegression())], voting="soft"),
    }[kind]
    noisy = risk(TABLE) + np.random.default_rng(1).normal(scale=0.1, size=len(TABLE))
    return model.fit(TABLE, np.digitize(noisy, [0.2, 0.5] if kind == "three classes" else [0.4]))


READ = ["booster", "three classes", "linear", "vote"]


@pytest.mark.parametrize("kind", READ)
def test_sums_along_walks_are_those_of_their_mixes_and_gains_add_up(kind):
    given, rng = ModelAndRows.of(fitted(kind), TABLE), np.random.default_rng(0)
    row, parts = given.training[0], given.model.parts
    # From rows that differ in no attribute up to those that differ in all.
    others = np.where(rng.random((60, 6)) < rng.random((60, 1)), row, given.training[:60])
    walks = Walks.draw(row, others, 3, rng)
    assert set(walks.lengths) == set(range(7))
    np.testing.assert_allclose(walks.sums(parts), parts.walk(walks.mixes()), atol=1e-12)
    gains = walks.gains(walks.sums(parts))
    np.testing.assert_allclose(
        gains.sum(axis=1), parts.at(row[None]) - parts.at(others), atol=1e-12
    )
    assert not gains[others == row].any()


@pytest.mark.parametrize("orders", [None, 2])
def test_every_order_of_the_differing_attributes_is_as_likely(orders):
    row, others = np.zeros(6, np.int32), np.tile(np.int32([1, 0, 1, 1, 0, 1]), (12_000, 1))
    turns = Walks.draw(row, others, orders, np.random.default_rng(0)).turns
    for own in turns.transpose(1, 0, 2):
        drawn, counts = np.unique(own, axis=0, return_counts=True)
        assert drawn.tolist() == [list(each) for each in permutations([0, 2, 3, 5])]
        assert chisquare(counts).pvalue > 0.01
    is_reverse = (turns[:, 0] == turns[:, 1, ::-1]).all(axis=1)
    assert is_reverse.mean() == pytest.approx(1 / 24 if orders else 1, abs=0.01)


@pytest.mark.parametrize("kind", [*READ, "black box"])
def test_controlled_estimates_are_unbiased_covered_and_closer(kind, monkeypatch):
    model = risk if kind == "black box" else fitted(kind)
    predict = risk if kind == "black box" else lambda rows: model.predict_proba(rows)[:, 1]
    truth = whole_background_values(predict, ROWS, TABLE)
    explainer = wc.Explainer(model, TABLE, target=1, prepare=False)

    def runs(count):
        return [
            explainer.explain(ROWS, method="shapley(background=128)", seed=n) for n in range(count)
        ]

    controlled = runs(25)
    gaps = np.array([each.values - truth for each in controlled])
    assert max(each.additivity_error.max() for each in controlled) < 1e-9
    # Without bias, the mean of 25 runs is a fifth as far off as one.
    assert np.abs(gaps.mean(axis=0)).sum() < 0.28 * np.abs(gaps).mean(axis=0).sum()
    errors = np.array([each.errors for each in controlled])
    assert np.mean(np.abs(gaps) <= 1.96 * errors) >= 0.93
    assert errors.mean() < 2.5 * np.abs(gaps).mean()
    monkeypatch.setattr(shapley, "_LEAST_CONTROLLED", np.inf)
    assert np.abs(gaps).mean() < 0.9 * np.abs([each.values - truth for each in runs(8)]).mean()


def test_slopes_are_not_fitted_on_the_draws_that_they_correct():
    # With a skewed control and a curved output, such slopes would be off by -0.5 on average.
    rng, weights, found = np.random.default_rng(0), np.full(16, 1 / 16), []
    for _ in range(3_000):
        control = rng.exponential(size=(16, 1))
        gains = np.stack([control**2, control], axis=2)
        left, known = subtract_controls(gains, weights, np.zeros(16, int), np.ones((1, 1, 1)))
        found.append((known + weights @ left).item())
    assert np.mean(found) == pytest.approx(2, abs=0.06)


@pytest.mark.parametrize("kind", ["vote", "black box"])
def test_a_rows_estimate_is_the_same_in_any_company_on_any_threads(kind):
    model, background = risk if kind == "black box" else fitted(kind), TABLE
    # Every number is new, so that each company gives the table other levels.
    rows = ROWS + np.array([0.01] * 5 + [0])
    rows = rows.astype(TABLE.dtypes)
    explainer, method = wc.Explainer(model, background), "shapley(background=1000)"
    together = wc.explain(model, rows, background=background, method=method, jobs=2)
    with ThreadPoolExecutor(2) as pool:
        alone = list(
            pool.map(lambda n: explainer.explain(rows[n : n + 1], method=method), range(4))
        )
    assert not together.exact
    for name in ("values", "errors"):
        apart = pd.concat([getattr(each, name) for each in alone])
        np.testing.assert_allclose(apart, getattr(together, name)[:4], rtol=0, atol=1e-12)


WIDER = TABLE.assign(g=RNG.normal(size=len(TABLE)), h=RNG.normal(size=len(TABLE)))


def calls_a_row(model):
    """Those of a prepared explainer, for a row with values that it has not seen."""
    explainer = wc.Explainer(model := Counting(model), WIDER)
    model.calls = 0
    assert not explainer.explain(WIDER[:1].assign(a=0.123)).exact
    return model.calls


def test_a_surrogate_is_fitted_once_and_halves_the_calls_unless_it_predicts_nothing():
    def noise(rows):
        return (1 + np.sin(1e3 * rows.to_numpy().sum(axis=1))) / 2

    assert calls_a_row(risk) < 0.5 * calls_a_row(noise)


def test_a_model_that_leaps_from_0_to_1_does_not_rely_on_its_sums(monkeypatch):
    model = LogisticRegression(C=1e4).fit(WIDER, WIDER.iloc[:, :4].sum(axis=1) > 2.5)
    rows = WIDER[:20]
    truth = whole_background_values(lambda mixes: model.predict_proba(mixes)[:, 1], rows, WIDER)

    def error():
        explainer = wc.Explainer(model, WIDER, prepare=False)
        return np.abs([explainer.explain(rows, seed=n).values - truth for n in range(6)]).sum()

    chosen = error()
    monkeypatch.setattr(shapley, "_MOST_TRIAL_ERROR", np.inf)
    assert chosen < 0.8 * error()


@pytest.mark.parametrize("used", [3, 12])
def test_ignored_attributes_get_exactly_zero_and_change_no_other(used):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 40))).add_prefix("c")
    small = LogisticRegression().fit(table.iloc[:, :used], table.iloc[:, :used].sum(axis=1) > 0)
    model = LogisticRegression().fit(table, table["c0"] > 0)
    model.coef_, model.intercept_ = np.pad(small.coef_, ((0, 0), (0, 40 - used))), small.intercept_
    found = wc.explain(model, table[:3], background=table)
    assert found.exact == (used == 3)
    assert not found.values.iloc[:, used:].any(axis=None)
    assert not found.errors.iloc[:, used:].any(axis=None)
    if used == 3:
        assert wc.explain(model, table[:1], background=table, interactions=True).exact
    alone = wc.explain(small, table.iloc[:3, :used], background=table.iloc[:, :used])
    margins = 4 * np.hypot(alone.errors, found.errors.iloc[:, :used]) + 1e-12
    assert (abs(found.values.iloc[:, :used] - alone.values) <= margins).all(axis=None)


def test_a_small_budget_does_not_predict_a_huge_background():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(150_000, 3)), columns=list("abc")).assign(rare=0)
    table.loc[70_000, "rare"] = 1
    slopes = np.array([1, -2, 0.5, 1])
    model = Counting(lambda rows: rows.to_numpy() @ slopes)
    found = wc.explain(model, table[:10], background=table, method="shapley(background=32)")
    assert model.calls < 40_000
    assert "the base value is the mean output of 16,384 random rows" in " ".join(found.notices)
    assert found.additivity_error.max() < 1e-9
    assert (abs(found.values - (table[:10] - table.mean()) * slopes) < 4 * found.errors).all(
        axis=None
    )


def test_threads_give_up_their_rows_when_the_caller_is_interrupted():
    given = ModelAndRows.of(fitted("booster"), TABLE)
    case = given.case(given.training[:12], np.ones(12, int), 0)

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    def work(queries, positions):
        end = time.monotonic() + 20 * (0 not in positions)
        while time.monotonic() < end:
            queries.at(case.rows)
        finished.append(0 in positions)

    case.parallel, finished = ParallelConfig(2, interrupt), []
    with pytest.raises(KeyboardInterrupt):
        case.for_each_row(work)
    assert finished == [True]


def test_intervals_cover_where_a_class_is_rare():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(4_000, 7)), columns=list("abcdefg"))
    score = table.eval("2 * a + b * c + d + 0.3 * e")
    model = HistGradientBoostingClassifier(max_iter=30, max_depth=4, learning_rate=0.3)
    model.fit(table, score > score.quantile(0.98))
    rows, background = table[:12], table[2_000:]
    truth = whole_background_values(
        lambda mixes: model.predict_proba(mixes)[:, 1], rows, background
    )
    explainer = wc.Explainer(model, background)
    runs = [explainer.explain(rows, seed=seed) for seed in range(12)]
    assert not runs[0].exact
    assert np.mean([abs(run.values - truth) <= 1.96 * run.errors + 1e-12 for run in runs]) >= 0.94
