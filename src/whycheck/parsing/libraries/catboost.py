"""CatBoost: its trees, from the JSON of its model file, and its models' columns and files."""

import json
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import InputError, NotSupported, counted
from whycheck.models.columns import as_numbers
from whycheck.models.model import Kind
from whycheck.models.sums import Link
from whycheck.parsing.libraries import Known, ModelFile, NativeModel, Recorded
from whycheck.parsing.trees import ParsedTrees, Tree

_Json = dict[str, Any]
_Test = Callable[[_Json], tuple[int, float, bool]]
"""A split's column and threshold, and whether a missing value goes left."""
_KNOWN_FEATURES = {"float_features", "categorical_features", "ctrs", "cat_features_hash"}
_KNOWN_COUNTERS = {"Borders", "Buckets", "Counter"}
_KNOWN_SPLITS = ("FloatFeature", "OneHotFeature", "OnlineCtr")
_PREDICTION_TYPES = {"predict_proba": "Probability", "predict": "Class"}
_HASH_FACTOR = 0x4906BA494954CB65


def parse_catboost(estimator: Any) -> ParsedTrees:
    if not all(np.isfinite(each).all() for each in estimator.get_borders().values()):
        raise NotSupported("it splits at an infinite value, which CatBoost cannot export")
    dump = _exported(estimator)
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


def _exported(model: Any, **options: Any) -> _Json:
    """Return the content of a model's JSON file."""
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json", **options)
        return dict(json.loads(path.read_bytes()))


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


def _cut(estimator: Any, kind: Kind) -> float | None:
    cut = dict(estimator.get_metadata()).get("binclass_probability_threshold")
    # CatBoost heeds its threshold only where it has a single sum.
    is_heeded = np.size(estimator.get_scale_and_bias()[1]) == 1
    return float(cut) if is_heeded and cut is not None else None


class _Model(NativeModel):
    library = "CatBoost"
    crashes_on_arrow = True

    def method(self, name: str) -> Any:
        # The plain class has only `predict`, which gives log-odds unless told otherwise.
        is_plain = type(self.model).__name__ == "CatBoost" and self.model.is_fitted()
        if is_plain and len(self.model.classes_) and name in _PREDICTION_TYPES:
            return partial(self.model.predict, prediction_type=_PREDICTION_TYPES[name])
        return super().method(name)

    def typed(self, frame: pd.DataFrame) -> Mapping[Hashable, "pd.Series[Any]"]:
        """Make its categorical columns `category`, so that whole numbers pass for no quantity."""
        floats, columns = [], {}
        for name, column in frame.iloc[:, self.model.get_cat_feature_indices()].items():
            if column.hasnans:
                raise InputError(
                    f"`{name}` is missing in {counted(int(column.isna().sum()), 'row')}, but "
                    "CatBoost takes no gaps in a categorical column. Fill them as in training."
                )
            if column.dtype.kind == "f" and not (column % 1).any():
                floats.append(name)
                column = column.astype(np.int64)
            columns[name] = column.astype("category")
        # It takes no floats, so training made them whole numbers, or texts such as "1.0".
        for name, levels in self.hashed_levels(frame).items() if floats else ():
            if name in floats and (known := [level for level, is_known in levels if is_known]):
                raise InputError(
                    f"`{name}` holds numbers, but the model was fitted on texts such as "
                    f"{known[0]!r}. Give it those, as with `astype(str)`."
                )
        return columns

    def hashed_levels(self, frame: pd.DataFrame) -> Recorded:
        """Look up the levels of the columns that it splits on alone.

        It keeps only their hashes, but exports those of any rows that it is given.
        """
        if not (positions := self.model.get_cat_feature_indices()):
            return {}
        is_first = np.any([~frame.iloc[:, position].duplicated() for position in positions], axis=0)
        rows = frame[is_first].astype({frame.columns[position]: str for position in positions})
        pool = import_module("catboost").Pool(rows, cat_features=positions)
        dump = _exported(self.model, pool=pool)
        features = dump["features_info"]
        # They are signed wherever it uses them.
        hashes = {
            entry["value"]: (entry["hash"] + 2**31) % 2**32 - 2**31
            for entry in features["cat_features_hash"]
        }
        keys: dict[int, set[int]] = {
            feature["feature_index"]: set(map(_counter_key, feature.get("values", ())))
            for feature in features["categorical_features"]
        }
        for counter in features.get("ctrs", ()):
            if len(counter["elements"]) == 1:
                table = dump["ctr_data"][counter["identifier"]]
                counted_keys = map(int, table["hash_map"][:: table["hash_stride"]])
                keys[counter["elements"][0]["cat_feature_index"]].update(counted_keys)
        return {
            rows.columns[position]: [
                (level, _counter_key(hashes[level]) in keys[number])
                for level in rows.iloc[:, position].unique()
            ]
            for number, position in enumerate(positions)
            if keys[number]
        }

    @staticmethod
    def wrote(file: ModelFile) -> bool:
        return file.start.startswith(b"CBM1") or "features_info" in file.json

    @staticmethod
    def load(package: Any, file: ModelFile) -> Any:
        path, form = str(file.path), "json" if file.json else "cbm"
        plain = package.CatBoost().load_model(path, format=form)
        if len(plain.classes_):
            # A file's settings lack the categorical columns, which a clone needs.
            categorical = plain.get_cat_feature_indices() or None
            return package.CatBoostClassifier(cat_features=categorical).load_model(path, form)
        # Only the regressor takes the exponent under a Poisson or Tweedie loss.
        if str(plain.get_params().get("loss_function")).startswith(("Poisson", "Tweedie")):
            return package.CatBoostRegressor().load_model(path, form)
        return plain


def _counter_key(level_hash: int) -> int:
    """Return the key under which a counter of one column keeps a level."""
    return _HASH_FACTOR**2 * level_hash % 2**64


_CLASSES = "CatBoost CatBoostClassifier CatBoostRanker CatBoostRegressor"
KNOWN = (
    Known("catboost", "catboost", _CLASSES, None, parse=parse_catboost, cut=_cut, native=_Model),
)
