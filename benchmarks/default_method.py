"""The default of `explain`: its error against the whole background, its time and its calls.

`python benchmarks/default_method.py peers` runs that one alone, in an environment without torch.
"""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from inspect import isabstract, signature
from typing import Any
from unittest.mock import patch

import lightgbm
import numpy as np
import pandas as pd
import references
import shap
import shapiq
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from timing import in_turns, reference_file, timed

import whycheck as wc
from whycheck._arrays import Floats
from whycheck.explainers import shapley

ROWS, CLAIMS_ROWS, SEEDS = 100, 30, 5
MOST_ERROR, LEAST_TOP, COVER = 0.05, 0.93, (0.94, 0.99)
BOOSTER_ERROR, BOOSTER_SPEED = 0.03, 2
BUDGETS, PEERS_ROWS, COALITIONS = (3_000, 10_000, 30_000), 20, (48, 192)
WIDTHS = (100, 300, 1_000)
ADULT = (
    "age,workclass,fnlwgt,education,years,marital,occupation,relationship,race,sex,gain,loss,"
    "hours,country,income"
)

Work = tuple[str, Callable[[pd.DataFrame], Floats], pd.DataFrame, Floats]
"""A name, a model's output, the table, and exact values for its first rows."""


def adult_table() -> tuple[pd.DataFrame, "pd.Series[bool]"]:
    path = reference_file("uci/adult-train.csv")
    table = pd.read_csv(path, names=ADULT.split(","), skipinitialspace=True)
    labels = table.pop("income") == ">50K"
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category")), labels


def flows_table() -> tuple[pd.DataFrame, "pd.Series[bool]"]:
    """10,000 network flows, and whether each has more bytes than the median."""
    flows = pd.read_csv(reference_file("flows/cidds_wk2_normal_10k.csv"))
    names = ["Proto", "Src IP Addr", "Dst IP Addr", "Flags", "Tos"]
    table = flows[names].astype("category").join(flows[["Duration", "Src Pt", "Dst Pt", "Packets"]])
    table["Hour"] = pd.to_datetime(flows["Date first seen"]).dt.hour
    sizes = pd.to_numeric(flows["Bytes"], errors="coerce").fillna(np.inf)
    return table.rename(columns=lambda name: name.replace(" ", "")), sizes > sizes.median()


TABLES = {"adult": adult_table, "flows": flows_table}


def boosted(name: str, *, as_numbers: bool = False) -> tuple[Any, pd.DataFrame]:
    table, labels = TABLES[name]()
    table = numbered(table) if as_numbers else table
    model = lightgbm.LGBMClassifier(n_estimators=200, num_leaves=31, n_jobs=1, verbose=-1)
    return model.fit(table, labels), table


def adult() -> tuple[Any, pd.DataFrame]:
    return boosted("adult")


def numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.apply(lambda each: each.cat.codes if each.dtype == "category" else each)


@cache
def solved(name: str, *, as_numbers: bool = False) -> tuple[Any, pd.DataFrame, Floats]:
    """A booster, its table, and the exact values of its probability for the first rows."""
    model, table = boosted(name, as_numbers=as_numbers)
    return model, table, references.of_lightgbm(model, np.arange(ROWS), table)


def claims(count: int = 8_000) -> tuple[pd.DataFrame, Floats]:
    """A made-up table with skewed, many-levelled and numeric attributes; and its log-odds."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "agent": rng.zipf(1.4, count).clip(max=200) - 1,
            "region": rng.integers(60, size=count),
            "plan": rng.choice(5, count, p=[0.8, 0.1, 0.05, 0.03, 0.02]),
            "flagged": 1 * (rng.random(count) < 0.02),
            "amount": rng.lognormal(0, 1.2, count),
            "refund": (rng.random(count) < 0.05) * rng.lognormal(1, 1, count),
            "age": rng.normal(size=count),
        }
    )
    effects = sum(rng.normal(size=200)[table[name]] for name in ("agent", "region", "plan"))
    numbers = table.eval("3 * flagged + 0.3 * amount + 0.3 * refund + age * (plan == 0)")
    return table, (effects + numbers - 3).to_numpy()


def second_class(model: Any, rows: pd.DataFrame) -> Floats:
    return model.predict_proba(rows)[:, 1]


def works() -> Iterator[Work]:
    for name in TABLES:
        model, table, exact = solved(name)
        yield f"{name}, LightGBM", partial(second_class, model), table, exact
    table, log_odds = claims()
    noise = np.random.default_rng(1).logistic(size=len(table))
    for name, encoder, last in [
        ("logistic regression", OneHotEncoder(), LogisticRegression(max_iter=500)),
        ("perceptron", OneHotEncoder(), MLPClassifier((32,), max_iter=40, random_state=0)),
        (
            "forest, amounts",
            OrdinalEncoder(),
            RandomForestRegressor(20, max_depth=10, random_state=0),
        ),
    ]:
        columns = make_column_transformer((encoder, list(table)[:3]), remainder=StandardScaler())
        fitted = make_pipeline(columns, last)
        if hasattr(last, "predict_proba"):
            fitted.fit(table, log_odds + noise > 0)
            predict = partial(second_class, fitted)
        else:
            predict = fitted.fit(table, np.exp(log_odds.clip(max=12) / 3)).predict
        yield (
            f"claims, {name}",
            predict,
            table,
            references.by_definition(predict, table[:CLAIMS_ROWS], table),
        )


@dataclass
class BlackBox:
    """Hides a model, so that it is not read, and counts the rows that it is asked about."""

    predict_rows: Callable[[pd.DataFrame], Floats]
    calls: int = 0

    def __call__(self, rows: pd.DataFrame) -> Floats:
        self.calls += len(rows)
        return self.predict_rows(rows)


def error_of(values: Any, exact: Floats) -> float:
    return float(np.abs(np.asarray(values) - exact).sum() / np.abs(exact).sum())


def score(explainer: wc.Explainer, rows: pd.DataFrame, exact: Floats, seeds: range) -> Floats:
    """The mean error, share of rows with the same top attribute, and coverage of the intervals."""
    scores = []
    for seed in seeds:
        found = explainer.explain(rows, seed=seed, jobs=1)
        values, margins = found.values.to_numpy(), 1.96 * found.errors.to_numpy()
        is_same = np.abs(values).argmax(axis=1) == np.abs(exact).argmax(axis=1)
        # A value that is known to be 0 has no interval to test.
        is_covered = (np.abs(values - exact) <= margins)[margins > 0]
        scores.append((error_of(values, exact), is_same.mean(), is_covered.mean()))
    return np.mean(scores, axis=0)


def score_black_box(work: Work) -> tuple[Floats, float]:
    """Its scores, and the calls a row of one whole call, with checks, background and surrogate."""
    _, predict, table, exact = work
    explainer = wc.Explainer(model := BlackBox(predict), table, prepare=False)
    rows = table[: len(exact)]
    first = score(explainer, rows, exact, range(1))
    calls, later = model.calls / len(rows), score(explainer, rows, exact, range(1, SEEDS))
    return (first + (SEEDS - 1) * later) / SEEDS, calls


def accuracy() -> bool:
    """Black boxes against exact values for the whole background, with a surrogate and without."""
    warnings.simplefilter("ignore", wc.Notice)
    print(f"The mean over {SEEDS} seeds. In brackets: with no surrogate.")
    print(f"{'':30}{'calls a row':>18}{'error':>16}{'same top':>16}{'covered':>16}")
    met = True
    for work in works():
        scores, calls = score_black_box(work)
        with patch.object(shapley, "surrogate_variates", return_value=None):
            plain, plain_calls = score_black_box(work)
        cells = [f"{ours:.2%} ({other:.2%})" for ours, other in zip(scores, plain, strict=True)]
        counts = f"{calls:,.0f} ({plain_calls:,.0f})"
        print(f"{work[0]:30}{counts:>18}{''.join(f'{each:>18}' for each in cells)}", flush=True)
        error, top, cover = scores
        met &= error <= MOST_ERROR and top >= LEAST_TOP and cover >= COVER[0]
        if work[0].endswith("LightGBM"):
            met &= error <= plain[0] and calls <= plain_calls / 2 and cover <= COVER[1]
    return met


def booster() -> bool:
    """A booster's probability against the whole background, beside shap's against 100 rows."""
    print(f"{'':8}{'ms a row':>10}{'shap':>8}{'ratio':>7}{'error':>8}{'shap':>8}{'covered':>9}")
    met = True
    for name in TABLES:
        # shap refuses LightGBM's own categories.
        model, table, exact = solved(name, as_numbers=True)
        ours, rows = wc.Explainer(model, table), table[:ROWS]
        sample = table.sample(100, random_state=0)
        theirs = partial(shap.TreeExplainer(model, sample, "probability").shap_values, rows)
        error, _, cover = score(ours, rows, exact, range(SEEDS))
        own, peer = 1e3 / ROWS * in_turns(partial(ours.explain, rows, jobs=1), theirs)
        errors = f"{error:>8.2%}{error_of(theirs(), exact):>8.1%}{cover:>9.1%}"
        print(f"{name:8}{own:>10.2f}{peer:>8.2f}{peer / own:>7.2f}{errors}", flush=True)
        met &= peer / own >= BOOSTER_SPEED and error <= BOOSTER_ERROR
        met &= COVER[0] <= cover <= COVER[1]
    return met


def peers() -> bool:
    """A black box's error at equal calls, beside every estimator of shap and shapiq."""
    warnings.simplefilter("ignore")
    logging.getLogger("shap").setLevel(logging.ERROR)
    print(f"shap {shap.__version__}, shapiq {shapiq.__version__}; the first {PEERS_ROWS} rows")
    met = True
    for name in TABLES:
        model, table, exact = solved(name)
        print(f"{name:24}{''.join(f'{each:>10,}' for each in BUDGETS)}")
        ours = [error_of(within(each, model, table), exact[:PEERS_ROWS]) for each in BUDGETS]
        print(f"{'whycheck':24}{''.join(f'{each:>10.1%}' for each in ours)}", flush=True)
        numbers = numbered(table).to_numpy(np.float64)
        for label, estimate in estimators():
            solve = partial(peer_error, estimate, model.booster_.predict, numbers, exact)
            try:
                splits = COALITIONS[:1] if label == "shap Sampling" else COALITIONS
                theirs = [min(solve(budget, each) for each in splits) for budget in BUDGETS]
            except (ImportError, ValueError) as error:
                print(f"{label:24}does not run: {str(error)[:70]}")
                continue
            print(f"{label:24}{''.join(f'{each:>10.1%}' for each in theirs)}", flush=True)
            met &= all(np.less(ours, theirs))
    return met


def within(budget: int, model: Any, table: pd.DataFrame) -> Floats:
    """The first rows' values, from a call on `ROWS` rows whose every cost is in the budget."""
    draws = budget // table.shape[1]
    while True:
        box, method = BlackBox(partial(second_class, model)), f"shapley(background={draws})"
        found = wc.explain(box, table[:ROWS], background=table, method=method)
        if box.calls <= budget * ROWS:
            return found.values.to_numpy()[:PEERS_ROWS]
        draws = int(0.97 * draws * budget * ROWS / box.calls)


Estimator = Callable[[Callable[[Floats], Floats], Floats, Floats, Floats, int], Floats]
"""Gives values from a model, a row, the whole background, a sample, and the coalitions allowed."""


def peer_error(
    estimate: Estimator, predict: Any, table: Floats, exact: Floats, budget: int, coalitions: int
) -> float:
    """Each row gets its own sample of the background, as large as the coalitions leave room for."""
    rng = np.random.default_rng(0)
    np.random.seed(0)  # noqa: NPY002
    samples = [rng.permutation(table)[: budget // coalitions] for _ in range(PEERS_ROWS)]
    values = [estimate(predict, table[n], table, own, coalitions) for n, own in enumerate(samples)]
    return error_of(values, exact[:PEERS_ROWS])


def estimators() -> Iterator[tuple[str, Estimator]]:
    for kind in (shap.SamplingExplainer, shap.KernelExplainer):
        yield f"shap {kind.__name__.removesuffix('Explainer')}", partial(by_samples, kind)
    for kind in (shap.PermutationExplainer, shap.PartitionExplainer):
        yield f"shap {kind.__name__.removesuffix('Explainer')}", partial(by_masker, kind)
    for kind in shapiq.approximator.SV_APPROXIMATORS:
        # shapiq leaves a placeholder for an estimator whose extra is not installed.
        if not isabstract(kind):
            yield kind.__name__, partial(by_shapiq, kind)


def by_samples(
    kind: Any, predict: Any, row: Floats, whole: Floats, sample: Floats, coalitions: int
) -> Floats:
    if kind is shap.SamplingExplainer:
        # It draws from the whole background itself, and counts single calls.
        sample, coalitions = whole, coalitions * len(sample)
    return kind(predict, sample).shap_values(row, nsamples=coalitions, l1_reg=False, silent=True)


def by_masker(
    kind: Any, predict: Any, row: Floats, whole: Floats, sample: Floats, coalitions: int
) -> Floats:
    masker = shap.maskers.Partition if kind is shap.PartitionExplainer else shap.maskers.Independent
    explainer = kind(predict, masker(sample, max_samples=len(sample)))
    return explainer(row[None], max_evals=coalitions, silent=True).values[0]


def by_shapiq(
    kind: Any, predict: Any, row: Floats, whole: Floats, sample: Floats, coalitions: int
) -> Floats:
    def worth(masks: Any) -> Floats:
        mixes = np.where(np.atleast_2d(masks)[:, None], row, sample)
        return predict(mixes.reshape(-1, len(row))).reshape(len(mixes), -1).mean(axis=1)

    wanted = {"index": "SV", "max_order": 2 if kind.__name__ in ("kADDSHAP", "PolySHAP") else 1}
    # shapiq 1.8's usual proxy is far off with XGBoost 3.5, even for an additive game.
    wanted["proxy_model"] = lightgbm.LGBMRegressor(min_child_samples=2, n_jobs=1, verbose=-1)
    options = {name: each for name, each in wanted.items() if name in signature(kind).parameters}
    found = kind(n=len(row), random_state=np.random.randint(2**31), **options)  # noqa: NPY002
    values = found.approximate(coalitions, worth)
    return np.array([values[(player,)] for player in range(len(row))])


def width() -> bool:
    """One row's time in probability, as the attributes grow, for models that use them all."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng, met = np.random.default_rng(0), True
    for model in (
        lightgbm.LGBMClassifier(n_estimators=200, max_bin=31, n_jobs=1, verbose=-1),
        LogisticRegression(),
        MLPClassifier((64,), max_iter=5, random_state=0),
    ):
        seconds = []
        for count in WIDTHS:
            table = pd.DataFrame(rng.normal(size=(2_000, count))).add_prefix("c")
            model.fit(table, table.sum(axis=1) / count**0.5 + rng.normal(size=len(table)) > 0)
            explain = partial(wc.explain, model, table[:1], background=table, jobs=1)
            seconds.append(timed(explain, repeats=2)[1])
        times = ", ".join(f"{s:.2f} s for {n:,}" for s, n in zip(seconds, WIDTHS, strict=True))
        print(f"{type(model).__name__}: {times}", flush=True)
        met &= seconds[-1] / seconds[0] <= 1.2 * WIDTHS[-1] / WIDTHS[0]
    return met


def speed() -> bool:
    """The default's CPU time for a black box."""
    warnings.simplefilter("ignore", wc.Notice)
    fitted, table = adult()

    def explain(count: int) -> None:
        wc.explain(lambda rows: fitted.predict_proba(rows), table[:count], background=table, jobs=1)

    explain(2)
    for count in (1, ROWS):
        seconds = timed(partial(explain, count), repeats=2)[1]
        print(f"{count} at once: {seconds / count:.3f} s a row")
    return True


if __name__ == "__main__":
    sys.exit(not globals()[sys.argv[1]]())
