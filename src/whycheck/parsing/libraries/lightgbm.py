"""Reads LightGBM's trees from the text of its model file."""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import NotSupported
from whycheck.models.columns import as_numbers
from whycheck.models.sums import Link
from whycheck.parsing.booster_columns import recorded_categories
from whycheck.parsing.trees import ParsedTrees, Tree, as_members, set_bits

# The parts of a split's `decision_type`.
_ON_A_SET, _MISSING_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_ZERO = float(np.float32(1e-35))
_LINKS: dict[str, Link] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile"), "identity"),
    **dict.fromkeys(("mape", "lambdarank", "rank_xendcg", "custom"), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exponential"),
    **dict.fromkeys(("binary", "cross_entropy", "multiclassova"), "logistic"),
    "multiclass": "softmax",
}
_FIELDS = """num_leaves num_cat split_feature split_gain threshold decision_type left_child
    right_child leaf_value leaf_weight leaf_count internal_value internal_weight internal_count
    cat_boundaries cat_threshold is_linear shrinkage"""


def parse_lightgbm(estimator: Any) -> ParsedTrees:
    booster = getattr(estimator, "booster_", estimator)
    # scikit-learn's interface hands its settings to every prediction. A Booster does not.
    settings = {} if booster is estimator else estimator.get_params()
    if str(settings.get("pred_early_stop")).lower() not in ("none", "false"):
        raise NotSupported("`pred_early_stop` leaves out some trees for some rows")
    # This stops at the best iteration, as `predict` does.
    head, *texts = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    dumps = [dict(line.split("=", 1) for line in text.split("\n")[1:] if line) for text in texts]
    if any(each.get("is_linear") == "1" for each in dumps):
        raise NotSupported("its leaves hold linear models")
    if unknown := {name for each in dumps for name in each} - set(_FIELDS.split()):
        raise NotSupported(f"its trees have the field `{min(unknown)}`, which is not known")
    groups = booster.num_model_per_iteration()
    line = re.search(r"^objective=(.+)", head, re.MULTILINE)
    objective, *words = line[1].split() if line else ["custom"]
    options = dict(word.partition(":")[::2] for word in words)
    # Another option is `sqrt`, under which the sum is squared.
    link = _LINKS.get(objective) if options.keys() <= {"sigmoid", "num_class"} else None
    scale = float(options.get("sigmoid", 1))
    if "\naverage_output\n" in head:
        scale /= len(dumps) / groups
    trees = [_tree(each, n % groups, scale) for n, each in enumerate(dumps)]
    columns, kinds = (
        np.concatenate([_whole(each, name) for each in dumps])
        for name in ("split_feature", "decision_type")
    )
    takes_zero = kinds & (_ON_A_SET | _ZERO_IS_MISSING) == _ZERO_IS_MISSING
    zero_is_missing = np.isin(np.arange(booster.num_feature()), columns[takes_zero])
    if zero_is_missing[columns[~takes_zero]].any():
        raise NotSupported("only some of its trees take 0 for missing")

    def numbers(inputs: Any) -> Floats:
        found = _as_lightgbm_sees(inputs, booster.pandas_categorical)
        return np.where(abs(found) <= _ZERO, np.where(zero_is_missing, np.nan, 0), found)

    def margins(inputs: Any) -> Floats:
        return np.asarray(scale * booster.predict(inputs, raw_score=True))

    had_gaps = columns[kinds & (_ON_A_SET | _ZERO_IS_MISSING | _NAN_IS_MISSING) > 0]
    return ParsedTrees(
        trees,
        numbers,
        margins,
        link,
        scale,
        missing_numbers=(-_ZERO, _ZERO) if zero_is_missing.any() else (),
        complete_columns=frozenset(np.setdiff1d(columns, had_gaps).tolist()),
        categories=partial(recorded_categories, booster),
    )


def _whole(dump: dict[str, str], name: str) -> Any:
    return np.array(dump.get(name, "").split(), dtype=np.int64)


def _tree(dump: dict[str, str], group: int, scale: float) -> Tree:
    """The splits come first, and then the leaves, which LightGBM numbers from -1 down."""
    leaves, thresholds = (np.array(dump[n].split(), float) for n in ("leaf_value", "threshold"))
    kinds, bounds = _whole(dump, "decision_type"), _whole(dump, "cat_boundaries")
    on_sets, words = kinds & _ON_A_SET > 0, _whole(dump, "cat_threshold")
    sets = {
        int(node): set_bits(
            words[bounds[int(thresholds[node])] : bounds[int(thresholds[node]) + 1]]
        )
        for node in np.flatnonzero(on_sets)
    }
    # Where training had no gaps, a gap is read as 0.
    had_gaps = kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    missing_left = np.where(had_gaps, kinds & _MISSING_LEFT > 0, thresholds >= 0) & ~on_sets
    left, right = (
        np.where(each < 0, len(kinds) + ~each, each)
        for each in (_whole(dump, "left_child"), _whole(dump, "right_child"))
    )
    blank = np.full(len(leaves), -1)
    return Tree(
        np.append(left, blank),
        np.append(right, blank),
        np.append(_whole(dump, "split_feature"), blank),
        np.append(np.where(on_sets, np.nan, thresholds), blank),
        np.append(missing_left, blank < 0),
        np.append(np.zeros(len(kinds)), scale * leaves)[:, None],
        group,
        as_members(sets),
    )


def _as_lightgbm_sees(inputs: Any, categories: list[list[Any]] | None) -> Floats:
    if not isinstance(inputs, pd.DataFrame):
        # It rounds an array of whole numbers to single precision.
        is_whole = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "iu"
        return as_numbers(inputs, np.float32 if is_whole else np.float64)
    columns, fitted = [], iter(categories or ())
    for _, column in inputs.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = column.cat.set_categories(next(fitted, column.cat.categories)).cat.codes
            columns.append(np.where(codes < 0, np.nan, codes))
        else:
            columns.append(as_numbers(column))
    return np.column_stack(columns)
