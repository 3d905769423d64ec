"""Tree ensembles on adult, against all of its rows. Each time is that of the whole call."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost
from default_method import adult_table
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from timing import in_a_new_process, in_turns, timed

import whycheck as wc
from whycheck._arrays import Floats

LIBRARIES = ("LightGBM", "XGBoost", "CatBoost", "forest")
FEW, MANY, ESTIMATED = 1_000, 10_000, 100
BESIDE_WOODELF, BESIDE_ITS_OWN, MOST_ERROR = 8, 5, 0.05
MOST_MEGABYTES, MOST_GROWTH = 2_000, 15
_ROWS_CHECKED, _DRAWS_OF_REFERENCE = 30, 25_000


def fitted(library: str, *, as_codes: bool = False) -> tuple[Any, pd.DataFrame]:
    """A model with native categories, unless they come as codes. The forest needs codes."""
    table, labels = adult_table()
    categories = list(table.select_dtypes("category"))
    if as_codes or library == "forest":
        table = table.assign(**{name: table[name].cat.codes for name in categories})
        categories = []
    model = {
        "LightGBM": lambda: lightgbm.LGBMClassifier(n_estimators=200, n_jobs=1, verbose=-1),
        "XGBoost": lambda: xgboost.XGBClassifier(
            n_estimators=200, max_depth=6, learning_rate=0.1, enable_categorical=True, n_jobs=1
        ),
        "CatBoost": lambda: catboost.CatBoostClassifier(
            200,
            depth=6,
            cat_features=categories,
            max_ctr_complexity=1,
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        ),
        "forest": lambda: RandomForestClassifier(100, max_depth=8, random_state=0),
    }[library]()
    return model.fit(table, labels), table


def exact() -> bool:
    """Exact values beside woodelf's, and beside the path-dependent ones of each library."""
    met = True
    for library in LIBRARIES:
        for work, ours, theirs, target, remark in _comparisons(library):
            met &= theirs / ours >= target
            times = f"{ours:.2f} s, against {theirs:.2f}: {theirs / ours:.1f}x (target {target}x)"
            print(f"{library}, {work}: {times}{remark}", flush=True)
    return met


def _comparisons(library: str) -> Iterator[tuple[str, float, float, int, str]]:
    from woodelf import WoodelfExplainer

    def ours(count: int) -> Floats:
        output = "probability" if library == "forest" else "logit"
        found = _explain(model, table[:count], table, output=output, target=True)
        assert found.exact
        return found.values.to_numpy()

    def woodelf() -> Floats:
        found = WoodelfExplainer(model, table).shap_values(table[:FEW], verbose=False)
        return np.reshape(found, (FEW, table.shape[1], -1))[..., -1]

    # woodelf refuses native categories.
    model, table = fitted(library, as_codes=True)
    values, found = ours(FEW), woodelf()
    # For a forest, it explains the first class.
    gap = np.abs(values - (-found if library == "forest" else found)).max()
    times = in_turns(partial(ours, FEW), woodelf)
    yield f"{FEW:,} rows beside woodelf", *times, BESIDE_WOODELF, f"; {gap:.0e} apart"
    model, table = fitted(library)
    times = in_turns(partial(ours, MANY), partial(_own_values(library, model), table[:MANY]))
    yield f"{MANY:,} rows beside its own", *times, BESIDE_ITS_OWN, ""


def _own_values(library: str, model: Any) -> Callable[[pd.DataFrame], Any]:
    return {
        "LightGBM": lambda rows: model.predict(rows, pred_contrib=True),
        "XGBoost": lambda rows: model.get_booster().predict(
            xgboost.DMatrix(rows, enable_categorical=True), pred_contribs=True
        ),
        "CatBoost": lambda rows: model.get_feature_importance(
            catboost.Pool(rows, cat_features=model.get_cat_feature_indices()),
            type="ShapValues",
            thread_count=1,
        ),
        "forest": lambda rows: shap.TreeExplainer(model).shap_values(rows),
    }[library]


def default() -> bool:
    """The default, in probability: its time, and its distance from a much closer estimate."""
    met = True
    for library in LIBRARIES:
        model, table = fitted(library)
        rows, method = table[:_ROWS_CHECKED], f"shapley(background={_DRAWS_OF_REFERENCE})"
        found, close = (_explain(model, rows, table, method=each) for each in (None, method))
        error = (found.values - close.values).abs().sum().sum() / close.values.abs().sum().sum()
        (seconds,) = in_turns(partial(_explain, model, table[:ESTIMATED], table))
        times = f"{seconds:.2f} s for {ESTIMATED} rows"
        print(f"{library}: {times}; {'exact, ' * found.exact}{error:.1%} from the reference")
        met &= error <= MOST_ERROR
    return met


def growth() -> bool:
    """Time and memory for exact values of large tables, and for an unpruned forest."""
    runs = {count: in_a_new_process(_all_rows, count) for count in (30_000, 300_000)}
    for count, (seconds, peak) in runs.items():
        print(f"LightGBM, {count:,} rows against {count:,}: {seconds:.1f} s, {peak:,.0f} MB")
    peaks = [runs[300_000][1]]
    for count in (ESTIMATED, FEW, MANY):
        seconds, is_exact, peak = in_a_new_process(_unpruned, count)
        kind = "exact" if is_exact else "estimated"
        print(
            f"Unpruned forest, {count:,} rows: {kind}, {seconds:.1f} s, {peak:,.0f} MB", flush=True
        )
        peaks.append(peak)
    return max(peaks) < MOST_MEGABYTES and runs[300_000][0] / runs[30_000][0] < MOST_GROWTH


def _all_rows(count: int) -> tuple[float]:
    model, table = fitted("LightGBM")
    _explain(model, table[:2], table[:100], output="logit")
    # Columns are drawn apart, so that rows do not repeat.
    rng = np.random.default_rng(0)
    rows, background = (
        pd.DataFrame(
            {name: table[name].array[rng.integers(len(table), size=count)] for name in table}
        )
        for _ in range(2)
    )
    found, seconds = timed(lambda: _explain(model, rows, background, output="logit"))
    assert found.exact
    return (seconds,)


def _unpruned(count: int) -> tuple[float, bool]:
    table, labels = adult_table()
    categories = list(table.select_dtypes("category"))
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), categories), remainder="passthrough"
    )
    model = make_pipeline(columns, RandomForestClassifier(random_state=0)).fit(table, labels)
    found, seconds = timed(lambda: _explain(model, table[:count], table))
    return seconds, found.exact


def _explain(model: Any, rows: pd.DataFrame, background: pd.DataFrame, **settings: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=wc.Notice):
        return wc.explain(model, rows, background=background, jobs=1, progress=False, **settings)
