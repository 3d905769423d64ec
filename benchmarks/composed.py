"""Composed models that are read, beside the same models passed as functions."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
import skrub
import xgboost
from default_method import adult_table, flows_table
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from timing import reference_file, timed

import whycheck as wc

ROWS, LEAST_RATIO, LEAST_PROVEN = 100, 8, 0.9
_ROWS_CHECKED, _DRAWS_OF_REFERENCE = 50, 30_000


def students() -> tuple[pd.DataFrame, "pd.Series[bool]"]:
    """Return 395 pupils' 32 attributes, and whether each passed."""
    table = pd.read_csv(reference_file("awkward/student-mat.csv"), sep=";")
    labels = table.pop("G3") >= 10
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category")), labels


TABLES = {
    "adult": (adult_table, "gain", "hours"),
    "students": (students, "absences", "studytime"),
    "flows": (flows_table, "Duration", "Packets"),
}


def models(table: pd.DataFrame, above: str, below: str) -> dict[str, Any]:
    categories = list(table.select_dtypes("category"))
    booster = lightgbm.LGBMClassifier(n_estimators=200, n_jobs=1, verbose=-1)
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categories), remainder=StandardScaler()
    )
    members = {
        "lightgbm": booster,
        "xgboost": xgboost.XGBClassifier(learning_rate=0.1, enable_categorical=True, n_jobs=1),
        "logistic": make_pipeline(columns, LogisticRegression(max_iter=1_000)),
    }
    ratio = FunctionTransformer(lambda rows: rows.assign(ratio=rows[above] / rows[below]))
    return {
        "five calibrated folds": CalibratedClassifierCV(booster),
        "soft voting": VotingClassifier(list(members.items()), voting="soft"),
        "a ratio column": make_pipeline(ratio, booster),
        "skrub": skrub.tabular_pipeline("classifier"),
        "default CatBoost": catboost.CatBoostClassifier(
            cat_features=categories, thread_count=1, verbose=0, allow_writing_files=False
        ),
    }


def fitted() -> Iterator[tuple[str, Any, pd.DataFrame]]:
    for name, (read, *ratio) in TABLES.items():
        table, labels = read()
        for kind, model in models(table, *ratio).items():
            yield f"{name}, {kind}", model.fit(table, labels), table


def values() -> bool:
    """Values for 100 rows of composed models, read and as a function. Times are of whole calls."""
    return all([compare_values(*work) for work in fitted()])  # noqa: C419


def compare_values(name: str, model: Any, table: pd.DataFrame) -> bool:
    def explain(given: Any, count: int = ROWS, **settings: Any) -> Callable[[], Any]:
        rows = table[:count]
        return lambda: wc.explain(given, rows, background=table, jobs=1, **settings).values

    warnings.simplefilter("ignore", wc.Notice)
    many = f"shapley_sampling(background={_DRAWS_OF_REFERENCE}, permutations=2)"
    reference = explain(model, _ROWS_CHECKED, method=many, seed=1)().to_numpy()
    explain(model, 2)()
    both = model, lambda rows: model.predict_proba(rows)
    (ours, our_time), (theirs, their_time) = (timed(explain(given)) for given in both)
    our_first, their_first = (timed(explain(given, 1))[1] for given in both)
    our_error, their_error = (
        np.abs(found[:_ROWS_CHECKED] - reference).sum(axis=None) / np.abs(reference).sum()
        for found in (ours.to_numpy(), theirs.to_numpy())
    )
    print(
        f"{name}: {our_time:.1f} s and {our_error:.1%} off, against {their_time:.1f} s and "
        f"{their_error:.1%}: {their_time / our_time:.1f}x (target {LEAST_RATIO}x), "
        f"and {(their_time - their_first) / (our_time - our_first):.1f}x after the first row",
        flush=True,
    )
    return bool(their_time >= LEAST_RATIO * our_time and our_error <= their_error)


def proofs() -> bool:
    """The share of 100 rows of composed models with a proven sufficient reason and change."""
    return all([count_proofs(*work) for work in fitted()])  # noqa: C419


def count_proofs(name: str, model: Any, table: pd.DataFrame, count: int = ROWS) -> bool:
    explainer, find = wc.Explainer(model, table, prepare=False), ["sufficient", "changes"]
    explainer.reasons(table[:1], find=find, alternatives=0)
    why, seconds = timed(lambda: explainer.reasons(table[:count], find=find, alternatives=0))
    print(f"{name}: {why.proven.mean():.0%} proven, at {seconds / count:.2f} s a row", flush=True)
    return bool(why.proven.mean() >= LEAST_PROVEN)
