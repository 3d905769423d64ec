"""Directions, effects and whole reviews of boosters on adult."""

import warnings
from itertools import product
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from default_method import adult_table
from timing import in_a_new_process, timed

import whycheck as wc

RISING = ["age", "years", "gain", "hours"]
MOST_GAP, MOST_MEGABYTES, SEEDS, MOST_FALSE = 2, 2_000, 60, 0.05


def booster(library: str, table: pd.DataFrame, *, constrained: bool, **settings: Any) -> Any:
    ways = tuple(int(constrained and name in RISING) for name in table)
    settings = {"n_estimators": 200, "n_jobs": 1, "monotone_constraints": ways} | settings
    if library == "XGBoost":
        return xgboost.XGBClassifier(enable_categorical=True, **settings)
    return lightgbm.LGBMClassifier(verbose=-1, **settings)


def directions() -> bool:
    """Each number's direction, and the bounds on the effect of `sex`, for 200 trees."""
    (table, labels), met = adult_table(), True
    for library, constrained in product(("LightGBM", "XGBoost"), (False, True)):
        model = booster(library, table, constrained=constrained).fit(table, labels)
        explainer = wc.Explainer(model, table, prepare=False)
        print(f"{library}, {'with' if constrained else 'without'} constraints")
        for on in [*table.select_dtypes("number"), "sex"]:
            test, seconds = timed(lambda: explainer.depends(table, on=on))  # noqa: B023
            low, high = test.effect
            print(
                f"  {on:8}{test.direction!s:8}{low:6.2f} to {high:5.2f}{seconds:6.1f} s", flush=True
            )
            met &= test.direction == "up" if constrained and on in RISING else True
            met &= test.direction != "unknown" and (on != "sex" or high <= MOST_GAP * low)
    return met


def whole(times: int) -> tuple[float, float]:
    """Time a review with every part and its report, and LightGBM's own contributions."""
    table, labels = adult_table()
    old, new = (booster("LightGBM", table, constrained=n).fit(table, labels) for n in (False, True))
    rng = np.random.default_rng(0)
    rows = pd.concat([table] * times, ignore_index=True)
    rows["fnlwgt"] += rng.integers(1_000, size=len(rows))
    since = rows.assign(hours=rows["hours"] - 2)
    asked = {"unused": ["sex", "race"], "monotone": dict.fromkeys([*RISING, "loss"], "up")}

    def review(rows: pd.DataFrame, since: pd.DataFrame) -> str:
        return wc.review(new, rows, against=old, since=since, jobs=1, **asked)._repr_html_()

    review(rows[:500], since[:500])
    _, ours = timed(lambda: review(rows, since))
    return ours, timed(lambda: new.predict(table, pred_contrib=True))[1] * times


def cost() -> bool:
    """A whole review of adult and of ten times its rows, beside LightGBM's own contributions."""
    met = True
    for times in (1, 10):
        ours, theirs, megabytes = in_a_new_process(whole, times)
        print(
            f"{times:2} x adult: {ours:.1f} s against {theirs:.1f}; {megabytes:,.0f} MB", flush=True
        )
        met &= ours <= theirs and megabytes < MOST_MEGABYTES
    return met


def planted() -> bool:
    """How often a planted drift and difference are named first, and found where there is none."""
    warnings.simplefilter("ignore", wc.Notice)
    found = pd.DataFrame([one_seed(seed) for seed in range(SEEDS)]).mean()
    print(f"Shares of {SEEDS} seeds:\n{found.round(3).to_string()}")
    return bool(
        found.filter(like="named").min() >= 0.95 and found.filter(like="false").max() <= MOST_FALSE
    )


def one_seed(seed: int) -> dict[str, bool]:
    """Without a plant, the earlier rows are another sample, and the old model has another seed."""
    table, labels = adult_table()
    rows = np.array_split(np.random.default_rng(seed).permutation(len(table)), [16_000, 24_000])
    (train, now, since), labels = (table.iloc[each] for each in rows), labels.iloc[rows[0]]

    def fit(labels: Any, seed: int) -> Any:
        random = {"subsample": 0.8, "subsample_freq": 1, "random_state": seed, "n_estimators": 60}
        return booster("LightGBM", table, constrained=False, **random).fit(train, labels)

    name, is_in = [
        ("age", train["age"] > 55),
        ("occupation", train["occupation"] == "Sales"),
        ("workclass", train["workclass"] == "Self-emp-not-inc"),
        ("hours", train["hours"] > 50),
    ][seed % 4]
    drifted = ["hours", "age", "years"][seed % 3]
    shifted = since.assign(**{drifted: since[drifted] - round(0.3 * since[drifted].std())})
    model = fit(labels, seed)
    plain = wc.review(model, now, against=fit(labels, seed + 1), since=since, jobs=1)
    other = wc.review(model, now, against=fit(labels & ~is_in, seed + 1), since=shifted, jobs=1)
    drift, segments = other.details("drift"), other.details("segments")["segment"]
    return {
        "drift named first": drift["detected"][0] and drift["attribute"][0] == drifted,
        "difference named first": other.details("differences")["attribute"][0] == name
        and any(name in text for text in segments[:1]),
        "false drift": plain.details("drift")["detected"].any(),
        "false difference": not plain.details("segments").empty,
    }
