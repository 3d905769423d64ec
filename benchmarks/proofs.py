"""Proven reasons: how often they are complete, and where they must give up."""

import time
import warnings
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from default_method import adult_table
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from timing import in_a_new_process, reference_file, timed

import whycheck as wc

ROWS, HARD_ROWS, MOST_MEGABYTES = 100, 10, 2_000
LEAST_COMPLETE = {"LightGBM": 0.95, "XGBoost": 0.9, "mushroom forest": 0.9}
HARD = ("100 numbers", "unpruned forest")


def fitted(name: str) -> tuple[Any, pd.DataFrame]:
    if name == "mushroom forest":
        table = wc.read_table(reference_file("uci/mushroom.arff"))
        labels = table.pop(table.columns[-1])
    elif name == "100 numbers":
        numbers, labels = make_classification(10_000, 100, n_informative=50, random_state=0)
        table = pd.DataFrame(numbers).add_prefix("x")
    else:
        table, labels = adult_table()
    if name == "XGBoost":
        model = xgboost.XGBClassifier(
            n_estimators=300, max_depth=6, enable_categorical=True, n_jobs=1
        )
    elif name.endswith("forest"):
        encoder = (OneHotEncoder(sparse_output=False), list(table.select_dtypes("category")))
        columns = make_column_transformer(encoder, remainder="passthrough")
        model = make_pipeline(columns, RandomForestClassifier(100, random_state=0))
    else:
        model = lightgbm.LGBMClassifier(n_estimators=100, num_leaves=31, n_jobs=1, verbose=-1)
    return model.fit(table, labels), table


def flip_sizes() -> bool:
    """The rows whose flip sizes are all proven, and the time that a row takes."""
    met = True
    for name, least in LEAST_COMPLETE.items():
        why, seconds = _by_row(*fitted(name), ROWS, find="flip_size")
        complete = why.flip_size.notna().all(axis=1).mean()
        times = f"median {1e3 * np.median(seconds):,.0f}, mean {1e3 * seconds.mean():,.0f}"
        print(
            f"{name}: {complete:.0%} complete (target {least:.0%}); ms a row: {times}", flush=True
        )
        met &= complete >= least
    return met


def _by_row(model: Any, table: pd.DataFrame, count: int, **settings: Any) -> tuple[Any, Any]:
    """The reasons, and each row's CPU time with its share of the work that they have in common."""
    rows, marks = table.sample(count, random_state=0), []

    def mark(done: int, total: int) -> None:
        marks.append(time.process_time())

    _reasons(model, rows[:1], table, **settings | {"budget": 1_000})
    why, whole = timed(lambda: _reasons(model, rows, table, progress=mark, **settings))
    return why, np.diff(marks) + (whole - marks[-1] + marks[0]) / count


def dice_for(model: Any, table: pd.DataFrame) -> tuple[Any, dict[str, type]]:
    """Return DiCE with its default method, and the dtypes in which it takes the categories."""
    import dice_ml

    numbers = list(table.select_dtypes("number"))
    as_text: dict[str, type] = {name: object for name in table if name not in numbers}

    class OnText:
        """DiCE hands over categories as text."""

        def predict_proba(self, frame: pd.DataFrame) -> Any:
            return model.predict_proba(frame.astype(table.dtypes))

    labelled = table.astype(as_text).assign(label=model.predict(table).astype(int))
    data = dice_ml.Data(dataframe=labelled, continuous_features=numbers, outcome_name="label")
    return dice_ml.Dice(data, dice_ml.Model(model=OnText(), backend="sklearn")), as_text


def hard() -> bool:
    """Time and memory for all the answers, on models where the budget runs out."""
    peaks = []
    for position, name in enumerate(HARD):
        longest, undecided, smallest, peak = in_a_new_process(_hard, position)
        print(
            f"{name}: at most {longest:.1f} s a row, {peak:,.0f} MB; {undecided:.0%} of flip sizes "
            f"undecided; a change for {smallest:.0%} of rows",
            flush=True,
        )
        peaks.append(peak)
    return max(peaks) < MOST_MEGABYTES


def _hard(position: int) -> tuple[float, float, float]:
    why, seconds = _by_row(*fitted(HARD[position]), HARD_ROWS)
    return seconds.max(), why.flip_size.isna().mean(axis=None), why.can_change.fillna(False).mean()


def _reasons(model: Any, rows: pd.DataFrame, background: pd.DataFrame, **settings: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=wc.Notice):
        return wc.reasons(model, rows, background=background, **{"progress": False} | settings)
