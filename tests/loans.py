"""A small table with links, models of every kind, and what changes may be, by enumeration."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

lightgbm = pytest.importorskip("lightgbm")
YEARS = {"none": 8, "school": 10, "college": 12, "doctor": 16}
VALUES = {
    "income": np.arange(52),
    "debt": np.arange(12),
    "term": np.arange(1, 5),
    "degree": np.array(list(YEARS), object),
    "years": np.array(list(YEARS.values())),
    "job": np.array(["cook", "clerk", "judge"], object),
}
NAMES = list(VALUES)
GRID = pd.MultiIndex.from_product(VALUES.values(), names=NAMES).to_frame(index=False)
SHAPE = [len(values) for values in VALUES.values()]
KINDS = ["booster", "forest", "folds", "ratio", "linear", "vote", "function"]


@cache
def table(seed):
    """Every value occurs. A degree has its years, a judge has studied, and a cook has no term 4."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({name: rng.choice(values, 1_200) for name, values in VALUES.items()})
    rows["years"] = rows["degree"].map(YEARS)
    is_odd = (rows["job"] == "judge") & (rows["years"] < 12)
    return rows[~is_odd & ~((rows["job"] == "cook") & (rows["term"] == 4))]


@cache
def fitted(kind, classes, seed):
    """Return a model, and its class for each row of the grid. Its effects rise and fall."""
    rows, rng = table(seed), np.random.default_rng(seed)
    score = rows["income"] / 25 + rng.normal(size=14)[rows["income"] // 4] * 0.7
    for name in ("debt", "term", "degree", "job"):
        effects = dict(zip(VALUES[name], rng.normal(size=len(VALUES[name])), strict=False))
        score += 0.7 * rows[name].map(effects) - 0.1 * rows["debt"] * (name == "debt")
    labels = np.searchsorted(np.quantile(score, [0.6, 0.85][3 - classes :]), score)
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["degree", "job"]), remainder=StandardScaler()
    )
    booster = lightgbm.LGBMClassifier(
        n_estimators=12, learning_rate=0.4, num_leaves=8, verbose=-1, n_jobs=1
    )
    last = {
        "forest": RandomForestClassifier(5, max_depth=6, random_state=seed),
        "folds": CalibratedClassifierCV(booster, cv=2),
        "linear": LogisticRegression(),
        "vote": VotingClassifier([("a", booster), ("b", LogisticRegression())], voting="soft"),
    }.get(kind, booster)
    ratio = FunctionTransformer(lambda rows: rows.assign(load=rows["debt"] / rows["term"]))
    pipeline = make_pipeline(*[ratio] * (kind == "ratio"), encoder, last).fit(rows, labels)
    model = (lambda rows: pipeline.predict_proba(rows)) if kind == "function" else pipeline
    return model, pipeline.predict(GRID).reshape(SHAPE)


def along(name, values=None):
    """Lay an attribute's values along its axis of the grid."""
    values = VALUES[name] if values is None else values
    return np.reshape(values, [-1 if other == name else 1 for other in NAMES])


def place_of(row):
    return tuple(list(VALUES[name]).index(row[name]) for name in NAMES)


def allowed(row, fixed=(), only=None, by=None, require=None, plausible=True, **_):
    """Mark the grid's rows that the row may become. `require` is a function of the columns."""
    columns = {name: along(name) for name in NAMES}
    is_allowed = (
        np.ones(SHAPE, bool) if require is None else np.broadcast_to(require(**columns), SHAPE)
    )
    for name, values in columns.items():
        may = np.full(values.shape, name not in fixed)
        for limit in (only or {}).get(name, ()):
            if limit in ("up", "down"):
                may &= values > row[name] if limit == "up" else values < row[name]
            else:
                low, high = map(float, limit.split(".."))
                may &= (low <= values) & (values <= high)
        if name in (by or {}):
            low, high = (
                float(end[:-1]) * row[name] / 100 if isinstance(end, str) else end
                for end in by[name]
            )
            may &= (low <= values - row[name]) & (values - row[name] <= high)
        is_allowed = is_allowed & (may | (values == row[name]))
    unheard_of = {
        ("degree", "years"): along("degree", list(YEARS.values())) != columns["years"],
        ("job", "years"): (columns["job"] == "judge") & (columns["years"] < 12),
        ("job", "degree"): (columns["job"] == "judge") & (along("degree", VALUES["years"]) < 12),
        ("job", "term"): (columns["job"] == "cook") & (columns["term"] == 4),
    }
    for (one, other), is_unheard_of in unheard_of.items() if plausible else ():
        is_own = (columns[one] == row[one]) & (columns[other] == row[other])
        is_allowed = is_allowed & (~is_unheard_of | is_own)
    return is_allowed


def among(row, names):
    """Index the part of the grid in which only these attributes differ from the row's."""
    own = zip(NAMES, place_of(row), strict=True)
    return tuple(slice(None) if name in names else slice(n, n + 1) for name, n in own)


def minimal_sets(row, is_change, plausible):
    """List the minimal sets of attributes that hold a change. Each has the count of its changes."""
    units = [{name} for name in NAMES]
    if plausible and YEARS[row["degree"]] == row["years"]:
        units = [unit for unit in units if not unit & {"degree", "years"}] + [{"degree", "years"}]
    found = []
    for size in range(1, len(units) + 1):
        for names in (set().union(*some) for some in combinations(units, size)):
            if not any(known <= names for known, _ in found) and is_change[among(row, names)].any():
                found.append((names, size))
    return found
