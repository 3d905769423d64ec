"""Loads the files that XGBoost, LightGBM and CatBoost write themselves, which hold no code."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from whycheck._errors import InputError, require_package, shortened
from whycheck.parsing.boosters import XGBoostFunction, first_rounds

_START = 512
_OLD_XGBOOST = rb"(?s)binf|[^\x80].{135,200}\0{7}(gbtree|gblinear|dart)"
_SAVE_AGAIN = "Write it with the `save_model` of XGBoost, LightGBM or CatBoost."


def from_own_format(path: Path) -> Any:
    """The model in a file of one of these libraries, told by its content; or else None."""
    try:
        with path.open("rb") as file:
            start = file.read(_START).removeprefix(BOM_UTF8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if start.startswith(b"CBM1"):
        return _loaded("CatBoost", path, lambda library: _catboost(library, path, "cbm"))
    if re.match(rb"tree\r?\n", start):
        return _loaded("LightGBM", path, lambda library: _lightgbm(library, path))
    if re.match(rb"\{[LlIiU]", start):
        return _loaded("XGBoost", path, lambda library: _xgboost(library, _whole_ubjson(path)))
    if re.match(rb"\s*[{\[]", start):
        return _from_json(path)
    if re.match(_OLD_XGBOOST, start):
        raise InputError(
            f"{path.name} is in XGBoost's old binary format. Load it with a release before 3.1, "
            "and save it as .json or .ubj."
        )
    return None


def _loaded(name: str, path: Path, load: Callable[[Any], Any]) -> Any:
    require_package(name.lower(), f"{path.name}, a model of {name},")
    library = import_module(name.lower())
    try:
        return load(library)
    except Exception as error:
        reason = shortened(str(error).partition("\n")[0].rstrip(". "), 200)
        raise InputError(
            f"{name} {library.__version__} cannot load {path.name}: {reason}. "
            "It may be damaged, or from a newer release. Save it again."
        ) from error


def _from_json(path: Path) -> Any:
    content = path.read_bytes().removeprefix(BOM_UTF8)
    try:
        # XGBoost writes some names as raw bytes.
        parts = json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise InputError(
            f"{path.name} is JSON that is damaged or cut short. Save it again."
        ) from None
    parts = parts if isinstance(parts, dict) else {}
    if "features_info" in parts:
        return _loaded("CatBoost", path, lambda library: _catboost(library, path, "json"))
    # Its `save_config` writes a learner too, but no features.
    if isinstance(parts.get("learner"), dict) and "generic_param" not in parts["learner"]:
        # XGBoost tells JSON by its first two characters.
        content = b"{" + content.lstrip()[1:].lstrip()
        return _loaded("XGBoost", path, lambda library: _xgboost(library, content))
    raise InputError(
        f"{path.name} is JSON, but no model that can be loaded; `dump_model` writes such files. "
        + _SAVE_AGAIN
    )


def _whole_ubjson(path: Path) -> bytes:
    content = path.read_bytes()
    # XGBoost reads past the end of a short file. A whole one ends with its version.
    if not re.search(rb"(?s)version\[.{6,40}\}\Z", content[-64:]):
        raise ValueError("it is cut short")
    return content


def _xgboost(xgboost: Any, content: bytes) -> Any:
    booster = xgboost.Booster(model_file=bytearray(content))
    # The scikit-learn wrappers predict with the best round, and a Booster with all.
    best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
    if best is None or XGBoostFunction(booster).is_linear:
        return booster
    return first_rounds(booster, int(best) + 1)


def _lightgbm(lightgbm: Any, path: Path) -> Any:
    text = path.read_text(encoding="utf-8-sig")
    if "\nend of parameters" not in text and ("\nparameters:" in text or not _ends_whole(text)):
        raise ValueError("it is cut short")
    # With these sizes it parses in threads, where any error, even a changed line end, is fatal.
    return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))


def _ends_whole(text: str) -> bool:
    """Whether a file without parameters, as a reloaded model may write, has its last line."""
    return "\nend of trees" in text and "\npandas_categorical:" in text


def _catboost(catboost: Any, path: Path, form: str) -> Any:
    plain = catboost.CatBoost().load_model(str(path), format=form)
    if len(plain.classes_):
        # A file's settings lack the categorical columns, which a clone needs.
        categorical = plain.get_cat_feature_indices() or None
        return catboost.CatBoostClassifier(cat_features=categorical).load_model(str(path), form)
    # Only the regressor takes the exponent under a Poisson or Tweedie loss.
    if str(plain.get_params().get("loss_function")).startswith(("Poisson", "Tweedie")):
        return catboost.CatBoostRegressor().load_model(str(path), form)
    return plain
