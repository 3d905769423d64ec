"""XGBoost: its trees, from the JSON of its model file, and its Booster's columns and files."""

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from whycheck._arrays import Floats
from whycheck._errors import InputError, NotSupported
from whycheck.models.columns import as_numbers
from whycheck.parsing.booster_columns import (
    as_codes,
    category_positions,
    recorded_categories,
    with_categories,
    without_base_values,
)
from whycheck.parsing.libraries import (
    SEVERAL_TARGETS,
    SINGLE_ROUNDING,
    Categories,
    Function,
    Known,
    LinkName,
    ModelFile,
    NativeModel,
    Purpose,
)
from whycheck.parsing.trees import ParsedTrees, Tree, as_members

_LINKS: dict[str, LinkName] = {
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
_OLD_FORMAT = rb"(?s)binf|[^\x80].{135,200}\0{7}(gbtree|gblinear|dart)"


def parse_xgboost(estimator: Any) -> ParsedTrees:
    booster = _booster_of(estimator)
    content = json.loads(booster.save_raw("json").decode(errors="replace"))
    dump = content["learner"]["gradient_booster"]
    if dump["name"] not in ("gbtree", "dart"):
        raise NotSupported(f"its booster is `{dump['name']}`")
    model = dump.get("gbtree", dump)["model"]
    if unknown := model["trees"][0].keys() - _FIELDS.split():
        raise NotSupported(f"its trees have the field `{min(unknown)}`, which is not known")
    # scikit-learn's interface stops at the best round. A Booster uses them all.
    rounds = booster.num_boosted_rounds() if booster is estimator else _best_rounds(booster)
    count = len(model["trees"]) // booster.num_boosted_rounds() * rounds
    # XGBoost 3.4 moved dart's weights into the model.
    weights = model.get("weight_drop") or dump.get("weight_drop") or [1] * count
    trees = [_tree(model["trees"][n], model["tree_info"][n], weights[n]) for n in range(count)]
    missing = np.float32(getattr(estimator, "missing", np.nan))

    # whycheck itself matches the levels for a Booster.
    garbles = booster is not estimator and tuple(content["version"]) < _SPELLS_ANY_LEVEL
    recorded: Categories | None = None

    def numbers(inputs: Any) -> Floats:
        nonlocal recorded
        if hasattr(inputs, "tocoo"):
            # What a sparse matrix leaves out is missing, not 0.
            stored, values = inputs.tocoo(), np.full(inputs.shape, np.nan)
            values[stored.row, stored.col] = stored.data.astype(np.float32)
        elif isinstance(inputs, pd.DataFrame):
            if recorded is None:
                found = _Booster(booster).categories(inputs)
                _require_plain_recoding(inputs, found, garbles, missing)
                recorded = found
            coded = {n: recorded[n] for n in category_positions(inputs) if n in recorded}
            values = as_codes(inputs, coded, np.float32)
        else:
            values = as_numbers(inputs, np.float32)
        return np.where(values == missing, np.nan, values)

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
        takes_numbers=True,
        missing_numbers=() if np.isnan(missing) else (float(missing),),
        categories=partial(recorded_categories, booster, trees),
    )


def _booster_of(estimator: Any) -> Any:
    return estimator.get_booster() if hasattr(estimator, "get_booster") else estimator


def _best_rounds(booster: Any) -> int:
    """Count the rounds that early stopping advised, or else all."""
    best = booster.attr("best_iteration")
    return int(booster.num_boosted_rounds() if best is None else int(best) + 1)


def _tree(dump: dict[str, Any], group: int, weight: float) -> Tree:
    left, right = np.array(dump["left_children"]), np.array(dump["right_children"])
    conditions = np.array(dump["split_conditions"], dtype=np.float32)
    values = conditions[:, None].astype(np.float64)
    if (width := int(dump["tree_param"]["size_leaf_vector"])) > 1:
        values = np.reshape(dump["base_weights"], (-1, width))
        if "leaf_weights" in dump:
            values[left < 0] = np.reshape(dump["leaf_weights"], (-1, width))[right[left < 0]]
    spans = zip(*(dump[f"categories_{n}"] for n in ("nodes", "segments", "sizes")), strict=True)
    sets = {node: dump["categories"][start : start + size] for node, start, size in spans}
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


def _require_plain_recoding(
    frame: pd.DataFrame, recorded: Categories, garbles: bool, missing: np.float32
) -> None:
    """Refuse a column whose levels XGBoost must match by name, and would not simply match."""
    for position, levels in recorded.items():
        if levels.equals(getattr(frame.dtypes.iloc[position], "categories", levels)):
            continue
        if garbles and not all(str(level).isascii() for level in levels):
            raise NotSupported("this XGBoost mixes up reordered levels that are not ASCII")
        if not np.isnan(missing):
            raise NotSupported("it looks for `missing` among codes that are not those of training")


class _Model(NativeModel):
    takes_base_margin = True

    def flags_classes(self) -> bool:
        return getattr(self.model, "objective", None) == "multi:softprob"

    def raw_score(self) -> Function:
        return partial(self._ask, output_margin=True)

    def contributions(self) -> Function:
        """For `gblinear` they are each weight times its input."""
        return lambda inputs: without_base_values(self._ask(inputs, pred_contribs=True), inputs)

    def _ask(self, inputs: Any, **output: bool) -> Any:
        booster, missing = _booster_of(self.model), getattr(self.model, "missing", np.nan)
        uses_all = booster is self.model or self.model.booster == "gblinear"
        rounds = (0, 0 if uses_all or not booster.attr("best_iteration") else _best_rounds(booster))
        matrix = import_module("xgboost").DMatrix(inputs, missing=missing, enable_categorical=True)
        return booster.predict(matrix, iteration_range=rounds, validate_features=False, **output)


class _Booster(_Model):
    library = "XGBoost"
    unseen_levels = "Such a level counts as missing, though XGBoost would refuse it."

    def purpose(self) -> Purpose:
        if self._objective in ("binary:logitraw", "binary:hinge"):
            return "margin"
        if self._objective.startswith(("binary:", "multi:")):
            return "probability"
        # A custom objective is stored as squared error.
        has_classes = int(self._learner["learner_model_param"]["num_class"]) > 1
        return "margin" if has_classes else "quantity"

    def function(self, rows: pd.DataFrame) -> Function:
        if int(self._learner["learner_model_param"].get("num_target", 1)) > 1:
            raise InputError(SEVERAL_TARGETS)
        return partial(self._predict, self.categories(rows))

    def _predict(self, categories: Categories, rows: Any) -> Floats:
        """Predict with all its trees, as its own `predict` does."""
        # XGBoost's own recoding of a frame is slow, and mixes up levels that are not ASCII.
        inputs = as_codes(pd.DataFrame(rows), categories, np.float32)
        # Two objectives give only the class, which hides how near the row is to another.
        is_raw = self._objective in ("multi:softmax", "binary:hinge")
        if self._is_linear:
            matrix = import_module("xgboost").DMatrix(inputs)
            values = self.model.predict(matrix, output_margin=is_raw, validate_features=False)
        else:
            kind = "margin" if is_raw else "value"
            values = self.model.inplace_predict(inputs, predict_type=kind, validate_features=False)
        values = np.asarray(values, dtype=np.float64)
        return softmax(values, axis=1) if self._objective == "multi:softmax" else values

    def fitted_names(self) -> list[str] | None:
        return None if self.model.feature_names is None else list(self.model.feature_names)

    def width(self) -> int:
        return int(self.model.num_features())

    def categories(self, frame: pd.DataFrame) -> Categories:
        records = _category_record(self.model).get("enc", []) if self._declared else []
        return {
            position: pd.Index(_decoded_levels(record, frame.iloc[:, position]))
            for position, record in enumerate(records)
            if _stored_levels(record)
        }

    def typed(self, frame: pd.DataFrame) -> Mapping[Hashable, "pd.Series[Any]"]:
        return with_categories(frame, self.categories(frame), self._declared)

    def unrecorded_categories(self, frame: pd.DataFrame) -> set[int]:
        # Fitted on an array, which has no names, it can only have been given codes.
        return self._declared - self.categories(frame).keys() if self.fitted_names() else set()

    def settings(self) -> Mapping[str, Any]:
        # Once a Booster is saved, its other settings read as the defaults, whatever they were.
        return {"objective": self._objective, "rounds": self.model.num_boosted_rounds()}

    def notices(self) -> list[str]:
        best, rounds = _best_rounds(self.model), self.model.num_boosted_rounds()
        if best >= rounds or self._is_linear:
            return []
        return [
            f"Early stopping found {best:,} rounds best, but all {rounds:,} are used, as in the "
            f"Booster's `predict`. For the best alone, use `booster[:{best}]`."
        ]

    @staticmethod
    def wrote(file: ModelFile) -> bool:
        if file.is_ubjson:
            return True
        if re.match(_OLD_FORMAT, file.start):
            raise InputError(
                f"{file.path.name} is in XGBoost's old binary format. Load it with a release "
                "before 3.1, and save it as .json or .ubj."
            )
        # Its `save_config` writes a learner too, but no features.
        learner = file.json.get("learner")
        return isinstance(learner, dict) and "generic_param" not in learner

    @staticmethod
    def load(package: Any, file: ModelFile) -> Any:
        content = file.path.read_bytes()
        if file.json:
            # XGBoost tells JSON by its first two characters.
            content = b"{" + content.removeprefix(BOM_UTF8).lstrip()[1:].lstrip()
        elif not re.search(rb"(?s)version\[.{6,40}\}\Z", content[-64:]):
            # XGBoost reads past the end of a short file. A whole one ends with its version.
            raise ValueError("it is cut short")
        booster = package.Booster(model_file=bytearray(content))
        # The scikit-learn wrappers predict with the best round, and a Booster with all.
        stops_early = booster.attr("scikit_learn") and booster.attr("best_iteration")
        if stops_early and not _Booster(booster)._is_linear:
            return _first_rounds(booster, _best_rounds(booster))
        return booster

    @property
    def _objective(self) -> str:
        return str(self._learner["objective"]["name"])

    @property
    def _is_linear(self) -> bool:
        return bool(self._learner["gradient_booster"]["name"] == "gblinear")

    @property
    def _declared(self) -> set[int]:
        """The positions of the columns that it takes as categories."""
        return {n for n, kind in enumerate(self.model.feature_types or ()) if kind == "c"}

    @cached_property
    def _learner(self) -> Any:
        return json.loads(self.model.save_config())["learner"]


def _category_record(booster: Any) -> dict[str, Any]:
    """Return its categories, kept since XGBoost 3.1. `get_categories` would need pyarrow."""
    # Parsing only this part spares the trees, which are most of the text.
    _, found, rest = booster.save_raw("json").decode(errors="replace").partition('"cats":')
    return dict(json.JSONDecoder().raw_decode(rest)[0]) if found else {}


def _first_rounds(booster: Any, count: int) -> Any:
    """Return a Booster of its first rounds, with the categories that a plain slice loses."""
    content = json.loads(booster[:count].save_raw("json"))
    trees = content["learner"]["gradient_booster"]
    if categories := _category_record(booster):
        trees.get("gbtree", trees)["model"]["cats"] = categories
    return type(booster)(model_file=bytearray(json.dumps(content, ensure_ascii=False).encode()))


def _stored_levels(record: dict[str, Any]) -> list[int]:
    """Return a column's numbers, or the bytes of its texts, which XGBoost 3.5 renamed."""
    return list(record["utf8_bytes" if "utf8_bytes" in record else "values"])


def _decoded_levels(record: dict[str, Any], column: "pd.Series[Any]") -> list[Any]:
    if "offsets" not in record:
        return _stored_levels(record)
    stored, offsets = bytes(byte % 256 for byte in _stored_levels(record)), record["offsets"]
    if stored.isascii():
        return [stored[start:end].decode() for start, end in pairwise(offsets)]
    # Before 3.4, XGBoost counts characters but stores bytes, and so loses the end of the text.
    # An order is accepted if it would have left this very record.
    own = column.astype("category").cat.categories.map(str).tolist()
    # Unseen levels come last.
    for levels in (own[: len(offsets) - 1], sorted(own)):
        lengths = [0, *accumulate(map(len, levels))]
        if lengths == offsets and "".join(levels).encode().startswith(stored):
            return list(levels)
    with suppress(UnicodeDecodeError):
        levels = [stored[start:end].decode() for start, end in pairwise(offsets)]
        # A garbled record cuts and shifts the levels, from the first that is not ASCII on.
        is_intact = any(level in own and not level.isascii() for level in levels)
        if is_intact or set(column.dropna()) <= set(levels):
            return levels
    raise InputError(
        f"XGBoost has garbled the categories of `{column.name}`, as it may those that are not "
        f"ASCII. List all {len(offsets) - 1:,} in the order of training: with "
        f"`--ordered {column.name}=A,B,...`, or as a `category`."
    )


KNOWN = (
    Known(
        "xgboost",
        "xgboost",
        "Booster XGBClassifier XGBModel XGBRanker XGBRegressor XGBRFClassifier XGBRFRegressor",
        None,
        parse=parse_xgboost,
        booster=_booster_of,
        takes_dense=False,
    ),
)
NATIVE = {"xgboost.Booster": _Booster, "xgboost.XGBModel": _Model}
