"""A prepared `Explainer` on adult, against all of its rows, in log-odds."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd
import shap
import xgboost
from proofs import dice_for
from timing import timed
from trees import fitted

import whycheck as wc
from whycheck._arrays import Floats

BESIDE_OWN_BATCH = {"LightGBM": 15, "XGBoost": 5, "CatBoost": 2}
BESIDE_OWN_ROW, BESIDE_SHAP, BESIDE_DICE = 4, 2, 25
MOST_SECONDS, MOST_MEGABYTES = 2, 100
_ROWS, _BATCH, _DICE_ROWS, _TURNS = 1_000, 10_000, 100, 5

_Call = tuple[Callable[[Any], object], Sequence[Any]]
"""A function, and what each of its calls gets."""

_FIRST_CALL = """
import pickle, time
model, table = pickle.loads(open("model.pkl", "rb").read())
started = time.process_time()
import whycheck as wc
wc.explain(model, table[:1], background=table, output="logit")
print(time.process_time() - started)
"""


def main() -> bool:
    """One row and 10,000, beside each library's own contributions and beside shap."""
    met = True
    for library in BESIDE_OWN_BATCH:
        for as_codes in (False, True):
            model, table = fitted(library, as_codes=as_codes)
            prepare = partial(wc.Explainer, model, table, output="logit")
            explainer, seconds = timed(prepare, repeats=2)
            tracemalloc.start()
            prepare()
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            assert explainer.explain(table[:1]).exact
            kind = "codes" if as_codes else "native categories"
            print(f"{library}, {kind}: prepared in {seconds:.2f} s and at most {megabytes:.0f} MB")
            met &= seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES
            for comparison in _comparisons(library, model, table, explainer):
                met &= _compare(*comparison)
    return met


def changes() -> bool:
    """A smallest change for one row, beside DiCE's counterfactual."""
    model, table = fitted("LightGBM")
    explainer, (dice, as_text) = wc.Explainer(model, table), dice_for(model, table)
    rows = _single_rows(table, _DICE_ROWS)
    ours = lambda row: explainer.reasons(row, find="changes", alternatives=0).changes  # noqa: E731
    theirs = partial(dice.generate_counterfactuals, total_CFs=1, random_seed=0)
    texts = [row.astype(as_text) for row in rows]
    return _compare("a smallest change", (ours, rows), (theirs, texts), BESIDE_DICE)


def first_call() -> bool:
    """The first explanation of a new process, with an empty cache of kernels and a full one."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.pkl").write_bytes(pickle.dumps(fitted("LightGBM")))
        environment = os.environ | {"NUMBA_CACHE_DIR": folder, "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-c", _FIRST_CALL]
        for cache in ("empty", "full"):
            seconds = float(subprocess.check_output(command, cwd=folder, env=environment))
            print(f"{seconds:.1f} s with the cache {cache}")
    return True


def _comparisons(
    library: str, model: Any, table: pd.DataFrame, explainer: wc.Explainer
) -> Iterator[tuple[str, _Call, _Call, int]]:
    rows, own = _single_rows(table, _ROWS), _own_contributions(library, model)
    categories = list(table.select_dtypes("category"))
    # Each library gets the form that it is quickest with, made before the clock starts.
    if library == "CatBoost":
        cells = table.astype(object)
    else:
        cells = table.assign(**{name: table[name].cat.codes for name in categories}).astype(float)
    arrays = [cells.loc[row.index].to_numpy() for row in rows]
    records = [row.to_dict("records")[0] for row in rows]
    yield "values of a dict", (explainer.values, records), (own, arrays), BESIDE_OWN_ROW
    if not categories:
        flat = [array.astype(float) for array in arrays]
        yield "values of an array", (explainer.values, flat), (own, arrays), BESIDE_OWN_ROW
        # With a background, shap takes no native categories.
        peer = shap.TreeExplainer(model, table.sample(100, random_state=0).astype(float))
        explain = lambda row: explainer.explain(row).values  # noqa: E731
        yield "explain, beside shap", (explain, rows), (peer.shap_values, rows), BESIDE_SHAP
    ours, theirs = [table[:_BATCH]] * _TURNS, [cells[:_BATCH].to_numpy()] * _TURNS
    yield f"{_BATCH:,} rows", (explainer.values, ours), (own, theirs), BESIDE_OWN_BATCH[library]


def _own_contributions(library: str, model: Any) -> Callable[[Any], object]:
    if library == "LightGBM":
        return partial(model.booster_.predict, pred_contrib=True, num_threads=1)
    if library == "CatBoost":
        pool = partial(catboost.Pool, cat_features=model.get_cat_feature_indices())
        return lambda rows: model.get_feature_importance(
            pool(rows), type="ShapValues", thread_count=1
        )
    booster = model.get_booster()
    matrix = partial(
        xgboost.DMatrix, feature_types=booster.feature_types, enable_categorical=True, nthread=1
    )
    return lambda rows: booster.predict(matrix(rows), pred_contribs=True, validate_features=False)


def _single_rows(table: pd.DataFrame, count: int) -> list[pd.DataFrame]:
    return [table.iloc[[n]] for n in np.random.default_rng(0).permutation(len(table))[:count]]


def _compare(work: str, ours: _Call, theirs: _Call, target: int) -> bool:
    """Print both sides' median and 99th percentile. They take turns."""
    times: tuple[list[Floats], list[Floats]] = [], []
    for turn in range(_TURNS):
        for side, (function, inputs) in zip(times, (ours, theirs), strict=True):
            if turn == 0:
                function(inputs[0])
            side.append(
                np.array([_milliseconds(function, given) for given in inputs[turn::_TURNS]])
            )
    (median, slow), (their_median, their_slow) = (
        np.percentile(np.hstack(side), [50, 99]) for side in times
    )
    print(
        f"  {work}: {median:.3g} ms ({slow:.3g} at the 99th centile), against {their_median:.3g} "
        f"({their_slow:.3g}): {their_median / median:.1f}x (target {target}x)",
        flush=True,
    )
    return bool(their_median / median >= target)


def _milliseconds(function: Callable[[Any], object], given: Any) -> float:
    started = time.process_time()
    function(given)
    return 1e3 * (time.process_time() - started)
