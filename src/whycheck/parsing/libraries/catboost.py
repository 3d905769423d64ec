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

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, NotSupported, counted
from whycheck.models.columns import as_numbers
from whycheck.models.expressions import Expression, compose, equal, replaced
from whycheck.models.model import Kind
from whycheck.parsing.booster_columns import without_base_values
from whycheck.parsing.libraries import Function, Known, LinkName, ModelFile, NativeModel, Recorded
from whycheck.parsing.trees import ParsedTrees, Tree

_Json = dict[str, Any]
_Test = Callable[[_Json], tuple[int, float, bool]]
"""A split's column and threshold, and whether a missing value goes left."""
_KNOWN_FEATURES = {"float_features", "categorical_features", "ctrs", "cat_features_hash"}
_KNOWN_COUNTERS = {"Borders", "Buckets", "Counter"}
_KNOWN_SPLITS = ("FloatFeature", "OneHotFeature", "OnlineCtr")
_PREDICTION_TYPES = {"predict_proba": "Probability", "predict": "Class"}
_HASH_FACTOR = np.uint64(0x4906BA494954CB65)
_SPLIT = {"split_type": "OneHotFeature", "split_index": 0, "cat_feature_index": 0, "value": 0}
_ONE_SPLIT = {
    "features_info": {
        "categorical_features": [{"feature_index": 0, "flat_feature_index": 0, "values": [0]}]
    },
    "oblivious_trees": [{"splits": [_SPLIT], "leaf_values": [0, 0], "leaf_weights": [1, 1]}],
}


def parse_catboost(estimator: Any) -> ParsedTrees:
    if not all(np.isfinite(each).all() for each in estimator.get_borders().values()):
        raise NotSupported("it splits at an infinite value, which CatBoost cannot export")
    dump = _exported(estimator)
    features, scale = dump["features_info"], dump["scale_and_bias"][0]
    if unknown := features.keys() - _KNOWN_FEATURES:
        raise NotSupported(f"it has `{min(unknown)}`, which are not read")
    if unknown := {counter["ctr_type"] for counter in features.get("ctrs", ())} - _KNOWN_COUNTERS:
        raise NotSupported(f"it has counters of the kind `{min(unknown)}`")
    floats = features.get("float_features", [])
    categories = features.get("categorical_features", [])
    # A split's index counts the numbers' borders, the single levels, and the counters' borders.
    first = sum(len(own.get("borders") or own.get("values") or ()) for own in floats + categories)
    counters = (counter for counter in features.get("ctrs", ()) for _ in counter["borders"])
    by_index = dict(enumerate(counters, first))
    made: dict[Any, tuple[int, _Json]] = {}

    def test(split: _Json) -> tuple[int, float, bool]:
        if split["split_type"] not in _KNOWN_SPLITS:
            raise NotSupported(f"it has splits of the kind `{split['split_type']}`")
        if split["split_type"] == "FloatFeature":
            column = split["float_feature_index"]
            gaps_go_right = floats[column]["nan_value_treatment"] == "AsTrue"
            return column, float(np.float32(split["border"])), not gaps_go_right
        place = len(floats) + len(categories) + len(made)
        if split["split_type"] == "OneHotFeature":
            return made.setdefault(("level", split["split_index"]), (place, split))[0], 0.5, True
        counter = by_index[split["split_index"]]
        column, _ = made.setdefault(id(counter), (place, counter))
        return column, float(np.float32(split["border"])), True

    trees = [_symmetric(each, test, scale) for each in dump.get("oblivious_trees", ())]
    trees += [_nested(each, test, scale) for each in dump.get("trees", ())]
    positions = [each["flat_feature_index"] for each in floats + categories]

    def numbers(inputs: Any) -> Floats:
        table = pd.DataFrame(inputs.toarray() if hasattr(inputs, "toarray") else inputs)
        table, count = table.iloc[:, positions], len(floats)
        found = np.zeros((len(table), len(positions) + len(made)), order="F")
        found[:, :count] = as_numbers(table.iloc[:, :count], np.float32)
        found[:, count : len(positions)] = _hashes(table.iloc[:, count:]) if made else 0
        return found

    counted: dict[int, Floats] = {}
    for element in (each for _, own in made.values() for each in own.get("elements", [own])):
        column = _column_of(element, floats)
        border = np.array([element["border"]] if column < len(floats) else [], np.float32)
        counted[column] = np.union1d(counted.get(column, []), border)

    return ParsedTrees(
        trees,
        numbers,
        _Model(estimator).raw_score(),
        _link(estimator, len(dump["scale_and_bias"][1])),
        is_single=True,
        complete_columns=frozenset(n for n, each in enumerate(floats) if not each["has_nans"]),
        categories=lambda inputs: dict.fromkeys(estimator.get_cat_feature_indices()),
        positions=positions,
        counted=counted,
        counters=partial(_counters, dict(made.values()), floats, dump.get("ctr_data", {})),
    )


def _exported(model: Any, **options: Any) -> _Json:
    """Return the content of a model's JSON file."""
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json", **options)
        return dict(json.loads(path.read_bytes()))


def _link(estimator: Any, outputs: int) -> LinkName | None:
    if len(estimator.classes_):
        is_apart = estimator.get_all_params().get("loss_function") == "MultiClassOneVsAll"
        return "logistic" if outputs == 1 or is_apart else "softmax"
    if type(estimator).__name__ != "CatBoostRegressor":
        return "identity"
    links: dict[str, LinkName] = {"RawFormulaVal": "identity", "Exponent": "exponential"}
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


def _column_of(element: _Json, floats: list[_Json]) -> int:
    """Return the column that a part of a counter reads. The levels' hashes follow the numbers."""
    return int(
        element.get("float_feature_index", len(floats) + element.get("cat_feature_index", 0))
    )


def _counters(
    made: Mapping[int, _Json], floats: list[_Json], tables: _Json, columns: Mapping[int, Expression]
) -> dict[int, Expression]:
    """Return the columns that CatBoost makes of its categories: counters, and levels' flags."""

    def read(element: _Json) -> Expression:
        column = columns[position := _column_of(element, floats)]
        if "value" in element:
            return equal(column, element["value"])
        if "border" not in element:
            return column
        gap = np.inf if floats[position]["nan_value_treatment"] == "AsTrue" else -np.inf
        return compose(np.greater, replaced(column, np.nan, gap), np.float32(element["border"]))

    found, looked_up = {}, {}
    for place, counter in made.items():
        if "elements" not in counter:
            found[place] = read(counter)
            continue
        table = tables[name := counter["identifier"]]
        if name not in looked_up:
            entries = np.array(table["hash_map"], object).reshape(-1, table["hash_stride"])
            keys = pd.Index(entries[:, 0].astype(np.uint64))
            rows = compose(partial(_find, keys), *map(read, counter["elements"]), is_monotone=False)
            # The last row is for a key that training lacked.
            counts = np.vstack([entries[:, 1:], 0 * entries[:1, 1:]]).astype(np.int64)
            looked_up[name] = rows, counts
        rows, counts = looked_up[name]
        values = _counter_values(counter, counts, table["counter_denominator"])
        found[place] = compose(values.take, rows, is_monotone=False)
    return found


def _find(keys: "pd.Index[Any]", *parts: Any) -> Any:
    return keys.get_indexer(_counter_key(*parts))


def _counter_values(counter: _Json, counts: Indices, denominator: int) -> Any:
    """Work out a counter from each key's count of each class, in CatBoost's single precision."""
    kind, target = counter["ctr_type"], counter["target_border_idx"]
    good = counts[:, target + 1 :].sum(axis=1) if kind == "Borders" else counts[:, target]
    total = denominator if kind == "Counter" else counts.sum(axis=1)
    names = "prior_numerator", "prior_denomerator", "shift", "scale"
    above, below, shift, scale = (np.float32(counter[name]) for name in names)
    return ((np.float32(good) + above) / (np.float32(total) + below) + shift) * scale


def _hashes(table: pd.DataFrame) -> Indices:
    """Return the hash that stands for each cell. CatBoost tells them only when it saves a model."""
    coded = [pd.factorize(column, use_na_sentinel=False) for _, column in table.items()]
    texts = [[_as_text(level) for level in levels] for _, levels in coded]
    catboost = import_module("catboost")
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model.json")).write_text(json.dumps(_ONE_SPLIT), encoding="utf-8")
        model = catboost.CatBoost().load_model(str(path), format="json")
    pool = catboost.Pool(
        [[text] for own in texts for text in own], cat_features=[0], thread_count=1
    )
    listed = _exported(model, pool=pool)["features_info"]["cat_features_hash"]
    hashes = {entry["value"]: entry["hash"] for entry in listed}
    columns = [
        np.array([hashes[x] for x in own])[codes]
        for own, (codes, _) in zip(texts, coded, strict=True)
    ]
    # They are signed wherever it uses them.
    return np.column_stack(columns).astype(np.int32).astype(np.int64)


def _as_text(level: Any) -> str:
    level = int(level) if isinstance(level, bool | np.bool_) else level
    return level.decode() if isinstance(level, bytes) else str(level)


def _cut(estimator: Any, kind: Kind) -> float | None:
    cut = dict(estimator.get_metadata()).get("binclass_probability_threshold")
    # CatBoost heeds its threshold only where it has a single sum.
    is_heeded = np.size(estimator.get_scale_and_bias()[1]) == 1
    return float(cut) if is_heeded and cut is not None else None


class _Model(NativeModel):
    library = "CatBoost"
    avoiding_joint_columns = "CatBoost makes no such columns under `max_ctr_complexity=1`."
    crashes_on_arrow = shap_crosses_splits = True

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

        It keeps only their hashes.
        """
        if not (positions := self.model.get_cat_feature_indices()):
            return {}
        dump = _exported(self.model)
        features = dump["features_info"]
        single = {f["feature_index"]: f.get("values", []) for f in features["categorical_features"]}
        keys = {n: set(_counter_key(np.array(hashes)).tolist()) for n, hashes in single.items()}
        for counter in features.get("ctrs", ()):
            if len(counter["elements"]) == 1:
                table = dump["ctr_data"][counter["identifier"]]
                counted_keys = map(int, table["hash_map"][:: table["hash_stride"]])
                keys[counter["elements"][0]["cat_feature_index"]].update(counted_keys)
        recorded: Recorded = {}
        for number, (name, column) in enumerate(frame.iloc[:, positions].items()):
            if keys[number]:
                levels = column.drop_duplicates().astype(str)
                found = _counter_key(_hashes(levels.to_frame())[:, 0]).tolist()
                recorded[name] = [
                    (x, key in keys[number]) for x, key in zip(levels, found, strict=True)
                ]
        return recorded

    def raw_score(self) -> Function:
        # A ranker's own `predict` has no choice of output.
        predict = import_module("catboost").CatBoost.predict
        return partial(predict, self.model, prediction_type="RawFormulaVal")

    def contributions(self) -> Function:
        def contribute(inputs: Any) -> Floats:
            texts = self.model.get_cat_feature_indices()
            pool = import_module("catboost").Pool(inputs, cat_features=texts)
            values = self.model.get_feature_importance(pool, type="ShapValues")
            return without_base_values(values, inputs)

        return contribute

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


def _counter_key(*parts: Any) -> Any:
    """Return the keys under which a counter keeps these combinations of hashes and flags."""
    key: Any = np.uint64(0)
    for part in parts:
        key = _HASH_FACTOR * (key + _HASH_FACTOR * part.astype(np.int64).view(np.uint64))
    return key


_CLASSES = "CatBoost CatBoostClassifier CatBoostRanker CatBoostRegressor"
KNOWN = (Known("catboost", "catboost", _CLASSES, None, parse=parse_catboost, cut=_cut),)
NATIVE = {"catboost.CatBoost": _Model}
