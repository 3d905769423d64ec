"""Gets a model from a family's name, `module:object` or a file, and says which model it is."""

import json
import re
import reprlib
import sys
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from whycheck._arrays import Floats, Indices, independent_rows
from whycheck._errors import (
    InputError,
    NotSupported,
    joined,
    listed,
    require_package,
    shortened,
    suggestion,
)
from whycheck.explaining.coded_model import ModelAndRows, model_label
from whycheck.fitting.families import BOOSTERS, FAMILIES, resolve_families
from whycheck.parsing.known import as_native, native_classes, package_of
from whycheck.parsing.libraries import ModelFile, NativeModel
from whycheck.parsing.unwrapping import unwrap
from whycheck.plugins.calls import fitted_quietly
from whycheck.plugins.host import look_in_current_folder
from whycheck.plugins.specs import entry_points_of, imported, name_of
from whycheck.runs.task import rng_for

_PICKLES = (".joblib", ".pkl", ".pickle")
"""Loading a pickle runs its code, so only a name that says what it is allows that."""
_MIXED_ROWS, _FIRST_BYTES = 200, 512
_MOST_SETTINGS, _LONGEST = 200, 200
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "imblearn": "imbalanced-learn"}
_SECRET = re.compile(r"(^|_)(key|token|secret|password|credentials?)$", re.IGNORECASE)


def names_family(spec: object) -> bool:
    alias = [] if Path("linear").is_file() else ["linear"]
    names = {*FAMILIES, *alias, *entry_points_of("models")}
    return isinstance(spec, str) and (name_of(spec) in names or _names_booster(spec))


def _names_booster(spec: str) -> bool:
    """Whether it names a boosting library, and no file or plug-in."""
    name = name_of(spec)
    return name in BOOSTERS and name not in entry_points_of("models") and not Path(spec).is_file()


def fit_pipeline(
    spec: str,
    features: pd.DataFrame,
    labels: "pd.Series[Any]",
    numeric: list[str],
    seed: int,
    *,
    is_regression: bool,
) -> Pipeline:
    """Fit that family on one-hot columns and standardised numbers."""
    if _names_booster(spec):
        raise InputError(
            f"whycheck fits `{name_of(spec)}` only in `encodings` and `bench`. Give the file of a "
            "model that you fitted, or name `boosting` for scikit-learn's boosted trees."
        )
    families = resolve_families([spec], is_regression=is_regression)
    if len(families) > 1:
        raise InputError(f"name one model, not {len(families)}.")
    categorical = [name for name in features.columns if name not in numeric]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    scaling = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoders = [("categories", one_hot, categorical), ("numbers", scaling, numeric)]
    columns = ColumnTransformer(encoders, verbose_feature_names_out=False)
    family, values = families[0], np.asarray(labels.tolist())
    try:
        targets = values.astype(np.float64) if is_regression else pd.factorize(values)[0]
        estimator = family.build(targets, seed)
        return fitted_quietly(make_pipeline(columns, estimator), features, values, seed)
    except (NotSupported, ValueError) as error:
        raise InputError(f"cannot fit `{spec}`: {error}") from error


def load_model(spec: str | Path) -> Any:
    path = Path(spec).expanduser()
    if not path.is_file():
        if isinstance(spec, str) and ":" in spec and not path.drive:
            return imported(spec)
        hint = "Check the path." if path.suffix else suggestion(str(spec), [*FAMILIES, "linear"])
        raise InputError(f"there is no model or file `{spec}`. {hint}")
    if (model := _from_own_format(path)) is not None:
        return model
    suffix = path.suffix.lower()
    if suffix not in (*_PICKLES, ".skops"):
        raise InputError(
            f"{path.name} is not a model file of {joined([*_file_writers(), 'skops'], 'or')}. "
            "Write one with their `save_model`, or load the model in a module of your own and name "
            "that as module:object. If it is a pickle that you trust, rename it to .joblib."
        )
    # A saved model may refer to the user's own classes.
    look_in_current_folder()
    try:
        return _from_skops(path) if suffix == ".skops" else joblib.load(path)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"cannot load {path.name} as a joblib or skops file: {error} ({type(error).__name__}). "
            "Name any other model as module:object."
        ) from error


def _from_own_format(path: Path) -> Any:
    """Load a file in a library's own format, which its content tells. Return None for any other."""
    try:
        with path.open("rb") as stream:
            start = stream.read(_FIRST_BYTES).removeprefix(BOM_UTF8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    is_ubjson = bool(re.match(rb"\{[LlIiU]", start))
    is_json = not is_ubjson and re.match(rb"\s*[{\[]", start)
    file = ModelFile(path, start, is_ubjson, _read_json(path) if is_json else {})
    for name, native in native_classes().items():
        if native.wrote(file):
            return _load_own(native, package_of(name), file)
    if is_json:
        raise InputError(
            f"{path.name} is JSON, but no model that can be loaded; `dump_model` writes such "
            f"files. Write it with the `save_model` of {joined(_file_writers(), 'or')}."
        )
    return None


def _file_writers() -> list[str]:
    """Name the libraries whose own files can be loaded."""
    return sorted({native.library for native in native_classes().values()} - {""})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        # XGBoost writes some names as raw bytes.
        content = json.loads(path.read_bytes().decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        raise InputError(
            f"{path.name} is JSON that is damaged or cut short. Save it again."
        ) from None
    return content if isinstance(content, dict) else {}


def _load_own(native: type[NativeModel], package_name: str, file: ModelFile) -> Any:
    name = native.library
    require_package(package_name, f"{file.path.name}, a model of {name},")
    package = import_module(package_name)
    try:
        return native.load(package, file)
    except Exception as error:
        reason = shortened(str(error).partition("\n")[0].rstrip(". "), 200)
        raise InputError(
            f"{name} {package.__version__} cannot load {file.path.name}: {reason}. "
            "It may be damaged, or from a newer release. Save it again."
        ) from error


def _from_skops(path: Path) -> Any:
    require_package("skops", path.name)
    skops = import_module("skops.io")
    # skops leaves some of the classes that ordinary Pipelines hold off its list, but a private
    # function of the same package could do anything, so only classes are let through.
    unlisted = skops.get_untrusted_types(file=path)
    if foreign := [name for name in unlisted if not _is_library_class(name)]:
        raise InputError(
            f"{path.name} holds {listed(foreign)}, which skops does not trust. If you do, load it "
            "in a module of your own, and name that as module:object."
        )
    return skops.load(path, trusted=unlisted)


def _is_library_class(name: str) -> bool:
    module, _, member = name.rpartition(".")
    if name == "numpy.dtype":
        return True
    if not module.startswith("sklearn."):
        return False
    found = getattr(import_module(module), member, None)
    return isinstance(found, type) and found.__module__.startswith("sklearn.")


def load_and_name(model: Any) -> tuple[Any, str]:
    """Return a fitted model, which is loaded if it is named, and what reports call it."""
    if isinstance(model, str | Path):
        return load_model(model), Path(model).name
    return model, model_label(model)


def record_model(model: Any, redact: Callable[[str], str]) -> dict[str, Any]:
    """Describe the model for a run folder. A setting may list levels, as a nested encoder's do."""
    steps = unwrap(model)
    estimator = steps.estimator
    library, version = _library_of(estimator)
    settings = {}
    # It is only a record, so no fault in a user's `get_params` may stop an audit.
    with suppress(Exception):
        for name, value in islice(as_native(estimator).settings().items(), _MOST_SETTINGS):
            if value is not None:
                # Reports get passed around.
                text = "(hidden)" if _SECRET.search(str(name)) else _text(value)
                settings[str(name)] = text if re.fullmatch(r"[-+.e\d]+", text) else redact(text)
    return {
        "name": str(getattr(estimator, "__name__", type(estimator).__name__)),
        "library": library,
        "version": version,
        "preprocessing": [type(step).__name__ for step in steps.transformers],
        "settings": settings,
    }


def _library_of(estimator: Any) -> tuple[str, str]:
    """Return the first package with a version among those of its class and its bases."""
    for kind in type(estimator).__mro__:
        package = package_of(kind.__module__)
        if version := getattr(sys.modules.get(package), "__version__", None):
            return _DISTRIBUTIONS.get(package, package), str(version)
    return "", ""


def _text(value: Any) -> str:
    """Put a setting in a few words, which are the same in every process."""
    if getattr(value, "shape", ()):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    brief = reprlib.Repr()
    brief.maxother = brief.maxstring = 10 * _LONGEST
    text = str(value) if isinstance(value, str) or hasattr(value, "dtype") else brief.repr(value)
    return shortened(" ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", text).split()), _LONGEST)


def predict_mixed_rows(given: ModelAndRows) -> list[tuple[Floats, Indices]]:
    """Predict mixes of the table's rows, which tell apart models that agree on the table."""
    try:
        return [given.predict(independent_rows(given.training, _MIXED_ROWS, rng_for(0)))]
    except InputError:
        # A model that refuses them will fail in a task, with its own message.
        return []
