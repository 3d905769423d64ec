"""Reads CatBoost's trees from the JSON of its model file."""

import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import NotSupported
from whycheck.models.columns import as_numbers
from whycheck.models.sums import Link
from whycheck.parsing.boosters import catboost_json
from whycheck.parsing.trees import ParsedTrees, Tree

_Json = dict[str, Any]
_Test = Callable[[_Json], tuple[int, float, bool]]
"""A split's column and threshold, and whether a missing value goes left."""
_KNOWN_FEATURES = {"float_features", "categorical_features", "ctrs", "cat_features_hash"}
_KNOWN_COUNTERS = {"Borders", "Buckets", "Counter"}
_KNOWN_SPLITS = ("FloatFeature", "OneHotFeature", "OnlineCtr")


def parse_catboost(estimator: Any) -> ParsedTrees:
    if not all(np.isfinite(each).all() for each in estimator.get_borders().values()):
        raise NotSupported("it splits at an infinite value, which CatBoost cannot export")
    dump = catboost_json(estimator)
    features, scale = dump["features_info"], dump["scale_and_bias"][0]
    if unknown := features.keys() - _KNOWN_FEATURES:
        raise NotSupported(f"it has `{min(unknown)}`, which are not read")
    if unknown := {counter["ctr_type"] for counter in features.get("ctrs", ())} - _KNOWN_COUNTERS:
        raise NotSupported(f"it has counters of the kind `{min(unknown)}`")
    if any(len(counter["elements"]) > 1 for counter in features.get("ctrs", ())):
        raise NotSupported(
            "it counts over combinations of columns, which `max_ctr_complexity=1` turns off"
        )
    floats = features.get("float_features", [])
    on_categories: dict[int, tuple[int, _Json]] = {}

    def test(split: _Json) -> tuple[int, float, bool]:
        if split["split_type"] not in _KNOWN_SPLITS:
            raise NotSupported(f"it has splits of the kind `{split['split_type']}`")
        if split["split_type"] == "FloatFeature":
            column = split["float_feature_index"]
            gaps_go_right = floats[column]["nan_value_treatment"] == "AsTrue"
            return column, float(np.float32(split["border"])), not gaps_go_right
        # Each split on a category becomes a column of its outcomes.
        place = len(floats) + len(on_categories)
        return on_categories.setdefault(split["split_index"], (place, split))[0], 0.5, True

    trees = [_symmetric(each, test, scale) for each in dump.get("oblivious_trees", ())]
    trees += [_nested(each, test, scale) for each in dump.get("trees", ())]
    splits = [split for _, split in on_categories.values()]
    stumps = _stumps(dump, splits) if splits else None
    positions = [each["flat_feature_index"] for each in floats]

    def numbers(inputs: Any) -> Floats:
        own = (
            inputs.iloc[:, positions] if isinstance(inputs, pd.DataFrame) else inputs[:, positions]
        )
        outcomes = [stumps.calc_leaf_indexes(inputs)] if splits and stumps is not None else []
        return np.hstack([as_numbers(own, np.float32), *outcomes])

    # A ranker's own `predict` has no choice of output.
    predict = import_module("catboost").CatBoost.predict
    margins = partial(predict, estimator, prediction_type="RawFormulaVal")
    return ParsedTrees(
        trees,
        numbers,
        margins,
        _link(estimator, len(dump["scale_and_bias"][1])),
        is_single=True,
        complete_columns=frozenset(n for n, each in enumerate(floats) if not each["has_nans"]),
        categories=lambda inputs: dict.fromkeys(estimator.get_cat_feature_indices()),
    )


def _link(estimator: Any, outputs: int) -> Link | None:
    if len(estimator.classes_):
        is_apart = estimator.get_all_params().get("loss_function") == "MultiClassOneVsAll"
        return "logistic" if outputs == 1 or is_apart else "softmax"
    if type(estimator).__name__ != "CatBoostRegressor":
        return "identity"
    links: dict[str, Link] = {"RawFormulaVal": "identity", "Exponent": "exponential"}
    return links.get(estimator._get_default_prediction_type())


def _symmetric(dump: _Json, test: _Test, scale: float) -> Tree:
    """The last split is the root's, since it gives the highest bit of a leaf's number."""
    tests = np.array([*map(test, reversed(dump["splits"] or [])), (0, 0, 0)])
    widths = 2 ** np.arange(len(tests))
    columns, thresholds, missing_left = np.repeat(tests, widths, axis=0).T
    nodes, leaves = np.arange(len(columns)), np.reshape(dump["leaf_values"], (widths[-1], -1))
    left = np.where(nodes < len(leaves) - 1, 2 * nodes + 1, -1)
    values = np.vstack([np.zeros_like(leaves[1:]), scale * leaves])
    return Tree(left, left + 1, columns.astype(np.int64), thresholds, missing_left > 0, values)


def _nested(root: _Json, test: _Test, scale: float) -> Tree:
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        nodes += [node["left"], node["right"]] if "split" in node else []
    tests = [test(node["split"]) if "split" in node else (0, 0, 0) for node in nodes]
    columns, thresholds, missing_left = np.array(tests, dtype=np.float64).T
    leaves = np.array([np.ravel(node["value"]) for node in nodes if "split" not in node])
    values, first = np.zeros((len(nodes), leaves.shape[1])), np.array(left)
    values[first < 0] = scale * leaves
    return Tree(first, first + 1, columns.astype(np.int64), thresholds, missing_left > 0, values)


def _stumps(dump: _Json, splits: list[_Json]) -> Any:
    """A model with a tree for each split, so that CatBoost itself hashes and counts categories."""
    zeros = [0] * 2 * len(dump["scale_and_bias"][1])
    trees = [{"splits": [each], "leaf_values": zeros, "leaf_weights": [1, 1]} for each in splits]
    content = {**{k: v for k, v in dump.items() if k != "trees"}, "oblivious_trees": trees}
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model.json")).write_text(json.dumps(content), encoding="utf-8")
        return import_module("catboost").CatBoost().load_model(str(path), format="json")
