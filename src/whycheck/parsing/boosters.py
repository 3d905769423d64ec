"""The Boosters of XGBoost and LightGBM: what their numbers are, and how to ask for them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import softmax

from whycheck._arrays import Floats
from whycheck.parsing.known import base_names

Library = Literal["xgboost", "lightgbm", "catboost"]
Purpose = Literal["probability", "margin", "quantity", "unknown"]
"""What a Booster's numbers are. Under a custom objective, it does not say."""
_CLASSES: dict[Library, str] = {"xgboost": "Booster", "lightgbm": "Booster", "catboost": "CatBoost"}
_XGBOOST_MARGINS = ("binary:logitraw", "binary:hinge")
_LIGHTGBM_PROBABILITIES = ("binary", "multiclass", "multiclassova", "cross_entropy")


def booster_library(model: Any) -> Library | None:
    """The library of a Booster or a CatBoost model, found without importing any."""
    bases = base_names(model)
    return next((name for name, kind in _CLASSES.items() if f"{name}.{kind}" in bases), None)


def catboost_json(model: Any, **options: Any) -> dict[str, Any]:
    """Return the content of a CatBoost model's JSON file."""
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json", **options)
        return dict(json.loads(path.read_bytes()))


def lightgbm_purpose(booster: Any) -> Purpose:
    objective = booster.dump_model(num_iteration=1).get("objective", "custom").split()[0]
    if objective in _LIGHTGBM_PROBABILITIES:
        return "probability"
    return "unknown" if objective in ("custom", "cross_entropy_lambda") else "quantity"


@dataclass(frozen=True, eq=False)
class XGBoostFunction:
    """An `xgboost.Booster` as a function of a frame, with all its trees, as in its `predict`."""

    booster: Any
    categories: Mapping[int, "pd.Index[Any]"] = field(default_factory=dict)
    """The levels that it was fitted on, by the position of their column."""

    def __call__(self, frame: pd.DataFrame) -> Floats:
        # XGBoost's own recoding of a frame is slow, and mixes up levels that are not ASCII.
        inputs = np.column_stack(
            [_as_input(each, self.categories.get(n)) for n, (_, each) in enumerate(frame.items())]
        )
        # Two objectives give only the class, which hides how near the row is to another.
        raw = self.objective in ("multi:softmax", "binary:hinge")
        if self.is_linear:
            matrix = import_module("xgboost").DMatrix(inputs)
            found = self.booster.predict(matrix, output_margin=raw, validate_features=False)
        else:
            found = self.booster.inplace_predict(
                inputs, predict_type="margin" if raw else "value", validate_features=False
            )
        found = np.asarray(found, dtype=np.float64)
        return softmax(found, axis=1) if self.objective == "multi:softmax" else found

    @property
    def objective(self) -> str:
        return str(self._learner["objective"]["name"])

    @property
    def is_linear(self) -> bool:
        return bool(self._learner["gradient_booster"]["name"] == "gblinear")

    @property
    def targets(self) -> int:
        return int(self._learner["learner_model_param"].get("num_target", 1))

    @property
    def purpose(self) -> Purpose:
        if self.objective.startswith(("binary:", "multi:")):
            return "margin" if self.objective in _XGBOOST_MARGINS else "probability"
        # A custom objective is stored as squared error.
        has_classes = int(self._learner["learner_model_param"]["num_class"]) > 1
        return "margin" if has_classes else "quantity"

    @cached_property
    def _learner(self) -> Any:
        return json.loads(self.booster.save_config())["learner"]


def _as_input(column: "pd.Series[Any]", levels: "pd.Index[Any] | None") -> Any:
    """A column's numbers or codes. An unknown level counts as missing."""
    if levels is None and not isinstance(column.dtype, pd.CategoricalDtype):
        return column.to_numpy(np.float32, na_value=np.nan)
    codes = column.cat.codes if levels is None else levels.get_indexer(pd.Index(column))
    return np.where(codes < 0, np.nan, codes).astype(np.float32)


def xgboost_categories(booster: Any) -> dict[str, Any]:
    """Its record of categories, kept since XGBoost 3.1. `get_categories` would need pyarrow."""
    # Parsing only this part spares the trees, which are most of the text.
    _, found, rest = booster.save_raw("json").decode(errors="replace").partition('"cats":')
    return dict(json.JSONDecoder().raw_decode(rest)[0]) if found else {}


def first_rounds(booster: Any, count: int) -> Any:
    """An XGBoost Booster of its first rounds, with the categories that a plain slice loses."""
    content = json.loads(booster[:count].save_raw("json"))
    trees = content["learner"]["gradient_booster"]
    if categories := xgboost_categories(booster):
        trees.get("gbtree", trees)["model"]["cats"] = categories
    return type(booster)(model_file=bytearray(json.dumps(content, ensure_ascii=False).encode()))


def trees_past_the_best(model: Any) -> str:
    """A notice if an XGBoost Booster predicts with rounds that early stopping advised against."""
    if booster_library(model) != "xgboost" or (best := model.attr("best_iteration")) is None:
        return ""
    if (kept := int(best) + 1) >= model.num_boosted_rounds() or XGBoostFunction(model).is_linear:
        return ""
    return (
        f"Early stopping found {kept:,} rounds best, but all {model.num_boosted_rounds():,} are "
        f"used, as in the Booster's `predict`. For the best alone, use `booster[:{kept}]`."
    )
