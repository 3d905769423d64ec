"""Plausible changes and reason codes for declined rows, under a calibrated LightGBM Pipeline."""

import warnings
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from default_method import adult_table, flows_table
from proofs import dice_for
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from timing import in_turns, timed

import whycheck as wc

ROWS, DICE_ROWS, CODED_ROWS = 1_000, 200, 100_000
LEAST_SHARE, BESIDE_DICE, BESIDE_VALUES = 0.95, 50, 2
TABLES = {
    "adult": (adult_table, ["age", "sex", "race", "country", "fnlwgt"], {"hours": (20, 60)}),
    "flows": (flows_table, ["SrcIPAddr", "DstIPAddr", "Hour"], {"Packets": (1, 50)}),
}
CODES = {
    "Capital": ["gain", "loss"],
    "Schooling": ["education", "years"],
    "Work": ["workclass", "occupation", "hours"],
}


def calibrated(table: pd.DataFrame, labels: Any, *, ensemble: bool) -> Any:
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (encoder, list(table.select_dtypes("category"))), remainder="passthrough"
    )
    booster = lightgbm.LGBMClassifier(n_estimators=200, n_jobs=1, verbose=-1)
    return CalibratedClassifierCV(make_pipeline(columns, booster), ensemble=ensemble).fit(
        table, labels
    )


def forbidden_pairs(table: pd.DataFrame) -> Iterator[tuple[str, str, "pd.Series[bool]"]]:
    """Yield, for two attributes, which pairs of levels are all but absent or break a dependence."""
    for one, other in combinations(table.columns[table.nunique() <= 50], 2):
        counts = pd.crosstab(table[one], table[other])
        expected = np.outer(counts.sum(axis=1), counts.sum()) / len(table)
        is_forbidden = (expected >= 10) & (counts < expected / 100)
        if min(counts.shape) > 1 and any((counts > 0).sum(axis=axis).max() == 1 for axis in (0, 1)):
            is_forbidden = counts == 0
        yield one, other, is_forbidden.stack()


def measure(
    model: Any, table: pd.DataFrame, rows: pd.DataFrame, changed: pd.DataFrame
) -> "pd.Series[float]":
    """Return the share of rows with a valid change, and the means over those changes."""
    changed = changed[model.predict(changed) != model.predict(rows.loc[changed.index])]
    before, numbers = rows.loc[changed.index], list(table.select_dtypes("number"))
    is_moved = changed != before
    distances = is_moved.astype(float)
    distances[numbers] = (changed[numbers] - before[numbers]).abs() / np.ptp(table[numbers], axis=0)
    is_odd = np.zeros(len(changed), bool)
    for one, other, is_forbidden in forbidden_pairs(table):
        pairs = pd.MultiIndex.from_frame(changed[[one, other]].astype(object))
        is_odd |= pairs.isin(is_forbidden.index[is_forbidden]) & (is_moved[one] | is_moved[other])
    means = {
        "attributes": is_moved.sum(axis=1),
        "distance": distances.sum(axis=1),
        "forbidden": is_odd,
    }
    return pd.Series(
        {"valid": len(changed) / len(rows)} | {name: each.mean() for name, each in means.items()}
    )


def changes() -> bool:
    """A smallest plausible change for 1,000 declined rows, beside DiCE under the same limits."""
    return all([compare(name, ensemble) for name in TABLES for ensemble in (True, False)])  # noqa: C419


def compare(name: str, ensemble: bool) -> bool:
    read, fixed, ranges = TABLES[name]
    table, labels = read()
    model = calibrated(table, labels, ensemble=ensemble)
    rows = table[~model.predict(table)].sample(ROWS, random_state=0)
    limits = {
        "fixed": fixed,
        "only": {name: f"{low}..{high}" for name, (low, high) in ranges.items()},
    }
    settings = {"background": table, "find": "changes", "alternatives": 0, **limits}
    wc.reasons(model, rows[:20], **settings)
    why, ours = timed(lambda: wc.reasons(model, rows, **settings))
    changed = rows.loc[why.changes["row"].unique()].astype(object)
    for row, attribute, new in why.changes[["row", "attribute", "new"]].to_numpy():
        changed.loc[row, attribute] = new
    changed = changed.astype(table.dtypes)
    whole = measure(model, table, rows.loc[changed.index], changed)
    proven, roomy = why.proven.mean(), why.changes["has_room"].mean()
    print(
        f"{name}, {'five folds' if ensemble else 'one calibrator'}: {len(changed):,} changes, "
        f"{whole['valid']:.1%} valid, {whole['forbidden']:.1%} forbidden; {proven:.1%} of rows "
        f"proven; {roomy:.1%} of numbers with room",
        flush=True,
    )

    some = rows[:DICE_ROWS]
    found, theirs = timed(lambda: dice_changes(model, table, some, fixed, ranges))
    sides = {"whycheck": changed.loc[changed.index.intersection(some.index)], "DiCE": found}
    both = pd.DataFrame({side: measure(model, table, some, own) for side, own in sides.items()})
    both.loc["ms a row"] = 1e3 * ours / ROWS, 1e3 * theirs / DICE_ROWS
    ratio = both.loc["ms a row", "DiCE"] / both.loc["ms a row", "whycheck"]
    print(f"{both.round(3).T}\n{ratio:.0f}x (target {BESIDE_DICE}x)", flush=True)
    is_as_good = (both.mul([-1, 1, 1, 1, 1], axis=0).diff(axis=1)["DiCE"] >= 0).all()
    is_right = whole["valid"] == 1 and whole["forbidden"] == 0 and min(proven, roomy) >= LEAST_SHARE
    return bool(is_right and is_as_good and ratio >= BESIDE_DICE)


def dice_changes(
    model: Any, table: pd.DataFrame, rows: pd.DataFrame, fixed: list[str], ranges: dict[str, Any]
) -> pd.DataFrame:
    dice, as_text = dice_for(model, table)
    found = dice.generate_counterfactuals(
        rows.astype(as_text),
        1,
        features_to_vary=list(table.columns.drop(fixed)),
        permitted_range={name: list(ends) for name, ends in ranges.items()},
        random_seed=0,
    )
    changed = [
        each.final_cfs_df_sparse[table.columns].set_axis([label])
        for label, each in zip(rows.index, found.cf_examples_list, strict=True)
        if each.final_cfs_df_sparse is not None
    ]
    return pd.concat(changed).astype(table.dtypes)


def codes() -> bool:
    """Reason codes for 100,000 rows without `can_change`, beside their exact values."""
    table, labels = adult_table()
    model, rng = calibrated(table, labels, ensemble=False), np.random.default_rng(0)
    rows = table.sample(CODED_ROWS, replace=True, random_state=0).reset_index(drop=True)
    rows["fnlwgt"] += rng.integers(1_000, size=len(rows))
    warnings.simplefilter("ignore", wc.Notice)
    explainer, met = wc.Explainer(model, table, output="raw"), True
    given = {"codes": CODES, "can_change": False}
    assert not explainer.reason_codes(rows[:1], **given)["error"].any()
    pairs = {
        "an Explainer": (
            lambda: explainer.reason_codes(rows, **given),
            lambda: explainer.values(rows),
        ),
        "one call": (
            lambda: wc.reason_codes(model, rows, background=table, **given),
            lambda: wc.explain(model, rows, background=table, output="raw").values,
        ),
    }
    for work, pair in pairs.items():
        ours, values = in_turns(*pair)
        print(f"{work}: {ours:.1f} s, against {values:.1f} (at most {BESIDE_VALUES} times)")
        met &= ours <= BESIDE_VALUES * values
    return met
