"""Gets a model from a family's name, `module:object` or a file, and says which model it is."""

import re
from collections.abc import Callable
from importlib import import_module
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
from whycheck._errors import InputError, NotSupported, joined, listed, require_package, suggestion
from whycheck.explaining.coded_model import ModelAndRows, model_label
from whycheck.fitting.families import BOOSTERS, FAMILIES, resolve_families
from whycheck.parsing.description import describe_model
from whycheck.parsing.model_files import file_writers, from_own_format
from whycheck.plugins.calls import fitted_quietly
from whycheck.plugins.host import look_in_current_folder
from whycheck.plugins.specs import entry_points_of, imported, name_of
from whycheck.runs.task import rng_for

_PICKLES = (".joblib", ".pkl", ".pickle")
"""Loading a pickle runs its code, so only a name that says what it is allows that."""
_MIXED_ROWS = 200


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
    if (model := from_own_format(path)) is not None:
        return model
    suffix = path.suffix.lower()
    if suffix not in (*_PICKLES, ".skops"):
        raise InputError(
            f"{path.name} is not a model file of {joined([*file_writers(), 'skops'], 'or')}. Write "
            "one with their `save_model`, or load the model in a module of your own and name that "
            "as module:object. If it is a pickle that you trust, rename it to .joblib."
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
    record = describe_model(model)
    for name, text in record["settings"].items():
        record["settings"][name] = text if re.fullmatch(r"[-+.e\d]+", text) else redact(text)
    return record


def predict_mixed_rows(given: ModelAndRows) -> list[tuple[Floats, Indices]]:
    """Predict mixes of the table's rows, which tell apart models that agree on the table."""
    try:
        return [given.predict(independent_rows(given.training, _MIXED_ROWS, rng_for(0)))]
    except InputError:
        # A model that refuses them will fail in a task, with its own message.
        return []
