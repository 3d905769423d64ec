"""Reads XGBoost's trees from the JSON of its model file."""

import json
import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import NotSupported
from whycheck.models.columns import as_numbers
from whycheck.models.sums import SINGLE_ROUNDING, Link
from whycheck.parsing.booster_columns import fitted_categories, recorded_categories
from whycheck.parsing.trees import ParsedTrees, Tree, as_members

_LINKS: dict[str, Link] = {
    **dict.fromkeys(("reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror"), "identity"),
    **dict.fromkeys(("reg:pseudohubererror", "reg:quantileerror", "binary:logitraw"), "identity"),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map"), "identity"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "exponential"),
    **dict.fromkeys(("survival:cox", "survival:aft"), "exponential"),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), "logistic"),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), "softmax"),
}
_FIELDS = """base_weights categories categories_nodes categories_segments categories_sizes
    default_left id leaf_weights left_children loss_changes parents right_children split_conditions
    split_indices split_type sum_hessian tree_param"""
_SPELLS_ANY_LEVEL = (3, 4)


def parse_xgboost(estimator: Any) -> ParsedTrees:
    booster = estimator.get_booster() if hasattr(estimator, "get_booster") else estimator
    content = json.loads(booster.save_raw("json").decode(errors="replace"))
    dump = content["learner"]["gradient_booster"]
    if dump["name"] not in ("gbtree", "dart"):
        raise NotSupported(f"its booster is `{dump['name']}`")
    model = dump.get("gbtree", dump)["model"]
    if unknown := model["trees"][0].keys() - _FIELDS.split():
        raise NotSupported(f"its trees have the field `{min(unknown)}`, which is not known")
    # scikit-learn's interface stops at the best round. A Booster uses them all.
    best = None if booster is estimator else booster.attr("best_iteration")
    rounds = booster.num_boosted_rounds() if best is None else int(best) + 1
    count = len(model["trees"]) // booster.num_boosted_rounds() * rounds
    # XGBoost 3.4 moved dart's weights into the model.
    weights = model.get("weight_drop") or dump.get("weight_drop") or [1] * count
    trees = [_tree(model["trees"][n], model["tree_info"][n], weights[n]) for n in range(count)]
    missing = np.float32(getattr(estimator, "missing", np.nan))

    # whycheck itself matches the levels for a Booster.
    garbles = booster is not estimator and tuple(content["version"]) < _SPELLS_ANY_LEVEL
    numbers = partial(_as_xgboost_sees, booster, missing, garbles, {})

    def margins(inputs: Any) -> Floats:
        found = booster.inplace_predict(
            numbers(inputs),
            iteration_range=(0, rounds),
            predict_type="margin",
            validate_features=False,
        )
        return np.asarray(found, dtype=np.float64)

    objective = content["learner"]["objective"]["name"]
    # Under the hinge loss a Booster is asked for its margin, but an estimator gives only 0 or 1.
    is_margin = objective == "binary:hinge" and booster is estimator
    link = "identity" if is_margin else _LINKS.get(objective)
    rounding = SINGLE_ROUNDING * (4 + 2 * math.sqrt(count))
    return ParsedTrees(
        trees,
        numbers,
        margins,
        link,
        rounding=rounding,
        is_single=True,
        missing_numbers=() if np.isnan(missing) else (float(missing),),
        categories=partial(recorded_categories, booster),
    )


def _tree(dump: dict[str, Any], group: int, weight: float) -> Tree:
    left, right = np.array(dump["left_children"]), np.array(dump["right_children"])
    conditions = np.array(dump["split_conditions"], dtype=np.float32)
    values = conditions[:, None].astype(np.float64)
    if (width := int(dump["tree_param"]["size_leaf_vector"])) > 1:
        values = np.reshape(dump["base_weights"], (-1, width))
        if "leaf_weights" in dump:
            values[left < 0] = np.reshape(dump["leaf_weights"], (-1, width))[right[left < 0]]
    sets = {
        node: dump["categories"][start : start + size]
        for node, start, size in zip(
            *(dump[f"categories_{each}"] for each in ("nodes", "segments", "sizes")), strict=True
        )
    }
    # Its listed categories go right, and a number goes left only if it is below the condition.
    on_sets = np.array(dump["split_type"], dtype=bool) & (left >= 0)
    below = np.nextafter(conditions.astype(np.float64), -np.inf)
    return Tree(
        np.where(on_sets, right, left),
        np.where(on_sets, left, right),
        np.array(dump["split_indices"]),
        np.where(on_sets, np.nan, below),
        np.array(dump["default_left"], dtype=bool) != on_sets,
        weight * values,
        group,
        as_members(sets),
    )


def _as_xgboost_sees(
    booster: Any, missing: np.float32, garbles: bool, recorded: dict[int, Any], inputs: Any
) -> Floats:
    """Its columns in single precision. `recorded` keeps the booster's categories between calls."""
    if hasattr(inputs, "tocoo"):
        # What a sparse matrix leaves out is missing, not 0.
        stored, found = inputs.tocoo(), np.full(inputs.shape, np.nan)
        found[stored.row, stored.col] = stored.data.astype(np.float32)
    elif isinstance(inputs, pd.DataFrame):
        if not recorded:
            recorded |= {-1: None, **fitted_categories(booster, inputs)}
            for position, levels in recorded.items():
                _require_plain_recoding(inputs, position, levels, garbles, missing)
        by_column = (_column(each, recorded.get(n)) for n, (_, each) in enumerate(inputs.items()))
        found = np.column_stack(list(by_column))
    else:
        found = as_numbers(inputs, np.float32)
    return np.where(found == missing, np.nan, found)


def _require_plain_recoding(
    frame: pd.DataFrame,
    position: int,
    levels: "pd.Index[Any] | None",
    garbles: bool,
    missing: np.float32,
) -> None:
    """Refuse a column whose levels XGBoost must match by name, and would not simply match."""
    if levels is None or levels.equals(getattr(frame.dtypes.iloc[position], "categories", levels)):
        return
    if garbles and not all(str(level).isascii() for level in levels):
        raise NotSupported("this XGBoost mixes up reordered levels that are not ASCII")
    if not np.isnan(missing):
        raise NotSupported("it looks for `missing` among codes that are not those of training")


def _column(column: "pd.Series[Any]", levels: "pd.Index[Any] | None") -> Floats:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return as_numbers(column, np.float32)
    codes = (column if levels is None else column.cat.set_categories(levels)).cat.codes
    return np.where(codes < 0, np.nan, codes)
