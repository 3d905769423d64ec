"""The default of `explain`: its error against the whole background, and its time."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import references
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from timing import reference_file, timed

import whycheck as wc
from whycheck._arrays import Floats

ROWS, SEEDS = 100, 5
MOST_ERROR, LEAST_TOP, LEAST_COVER = 0.05, 0.93, 0.92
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


def adult() -> tuple[Any, pd.DataFrame]:
    table, labels = adult_table()
    model = lightgbm.LGBMClassifier(n_estimators=200, num_leaves=31, n_jobs=1, verbose=-1)
    return model.fit(table, labels), table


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


def works() -> Iterator[Work]:
    model, table = adult()
    exact = references.of_lightgbm(model, np.arange(ROWS), table)
    yield "adult, LightGBM", lambda rows: model.predict_proba(rows)[:, 1], table, exact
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

            def predict(rows: pd.DataFrame, fitted: Any = fitted) -> Floats:
                return fitted.predict_proba(rows)[:, 1]
        else:
            predict = fitted.fit(table, np.exp(log_odds.clip(max=12) / 3)).predict
        yield (
            f"claims, {name}",
            predict,
            table,
            references.by_definition(predict, table[:ROWS], table),
        )


def accuracy() -> bool:
    """The default against exact values for the whole background."""
    print(f"{ROWS} rows; the mean over {SEEDS} seeds, and the worst seed in brackets.")
    print(f"{'':30}{'error':>16}{'same top':>16}{'covered':>16}{'base off by':>13}")
    met = True
    for name, predict, table, exact in works():
        scores = []
        for seed in range(SEEDS):
            with warnings.catch_warnings(action="ignore", category=wc.Notice):
                # As a function, so that no model is read and every value is an estimate.
                found = wc.explain(
                    lambda rows, own=predict: own(rows), table[:ROWS], background=table, seed=seed
                )
            gaps, sizes = np.abs(found.values.to_numpy() - exact), np.abs(found.values.to_numpy())
            scores.append(
                (
                    gaps.sum() / np.abs(exact).sum(),
                    np.mean(sizes.argmax(axis=1) == np.abs(exact).argmax(axis=1)),
                    np.mean(gaps <= 1.96 * found.errors.to_numpy()),
                )
            )
        error, top, cover = np.transpose(scores)
        worst = (error.max(), top.min(), cover.min())
        cells = [f"{m:.1%} ({w:.1%})" for m, w in zip(np.mean(scores, axis=0), worst, strict=True)]
        off = np.abs(found.base - predict(table).mean()).max()
        print(f"{name:30}{''.join(f'{each:>16}' for each in cells)}{off:>13.0e}", flush=True)
        met &= worst[0] <= MOST_ERROR and worst[1] >= LEAST_TOP and worst[2] >= LEAST_COVER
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
