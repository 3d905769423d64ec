"""Brings a user's model and their table together, from Python or from the command line."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from whycheck._errors import InputError, listed, suggestion
from whycheck.explainers.subject import Subject, make_subject
from whycheck.models.own.frames import as_frame, fitted_names, numeric_columns
from whycheck.models.own.loading import fit_pipeline, load_model, names_family
from whycheck.models.own.pipelines import last_step
from whycheck.studies.model_files import subject_from_file
from whycheck.tables.reading.frames import SCHEMA
from whycheck.tables.reading.options import ReadOptions
from whycheck.tables.reading.table import read
from whycheck.tables.reading.target import class_column


@dataclass(frozen=True, eq=False)
class Prepared:
    subject: Subject
    model: str
    data: str
    labels: "pd.Series[Any] | None"
    notices: tuple[str, ...]


def prepare(model: Any, data: Any, options: ReadOptions, seed: int, **details: Any) -> Prepared:
    """`model` may name a family, which is then fitted. `details` go to `make_subject`."""
    if names_family(model):
        return _fitted_here(model, data, options, seed, details)
    fitted = load_model(model) if isinstance(model, str | Path) else model
    label = Path(model).name if isinstance(model, str | Path) else model_label(fitted)
    needed = fitted_names(fitted) or []
    if not isinstance(data, str | Path):
        frame = as_frame(data, "the table")
        for name in options.model_dump(exclude_defaults=True, exclude={"target"}):
            raise InputError(f"a DataFrame goes to the model as it is, so `{name}` does not apply.")
        target = options.target or frame.attrs.get(SCHEMA, {}).get("target")
        if options.target and target in needed:
            raise InputError(f"the model was fitted on `{target}`, so that cannot be the target.")
        features, labels = _apart(frame, None if target in needed else target, bool(options.target))
        subject = make_subject(
            fitted, features, as_array=not isinstance(data, pd.DataFrame), **details
        )
        return Prepared(subject, label, "data", labels, ())
    # The model knows levels as they were written.
    keep_case = True if options.keep_case is None else options.keep_case
    reading = read(data, options.model_copy(update={"keep_case": keep_case}))
    if ids := [each.name for each in reading.columns if each.kind == "id" and each.name in needed]:
        raise InputError(
            f"the model was fitted on {listed(ids)}, left out here as an id. "
            "Keep it with --nominal or --numeric."
        )
    features, labels = _apart(
        reading.frame, None if reading.target in needed else reading.target, True
    )
    flagged = bool(options.model_dump(exclude_defaults=True, exclude={"target", "drop", "id"}))
    try:
        subject, notices = subject_from_file(fitted, Path(data), features, flagged, details)
    except InputError as error:
        hint = " If a column is the class, name it with --target." * (labels is None and not needed)
        raise InputError(f"{error}{hint}") from error
    return Prepared(subject, label, reading.name, labels, (*reading.notices, *notices))


def _fitted_here(
    family: str, data: Any, options: ReadOptions, seed: int, details: dict[str, Any]
) -> Prepared:
    reading = read(data, options)
    target = class_column(reading)
    features, labels = reading.frame.drop(columns=target), reading.frame[target]
    numeric = numeric_columns(features, details.get("numeric"))
    model = fit_pipeline(family, features, labels, numeric, seed)
    notice = f"`{family}` was fitted on all the rows, one-hot encoded, with no tuning."
    subject = make_subject(model, features, **details)
    return Prepared(subject, family, reading.name, labels, (*reading.notices, notice))


def _apart(
    frame: pd.DataFrame, target: str | None, required: bool
) -> tuple[pd.DataFrame, "pd.Series[Any] | None"]:
    columns = {str(name): name for name in frame.columns}
    if target not in columns:
        if target and required:
            raise InputError(
                f"the target `{target}` is not a column. {suggestion(target, columns)}"
            )
        return frame, None
    return frame.drop(columns=columns[target]), frame[columns[target]]


def model_label(model: Any) -> str:
    transformers, estimator = last_step(model)
    name = str(getattr(estimator, "__name__", type(estimator).__name__))
    return name if transformers is None else f"{name} pipeline"


def at_rows(prepared: Prepared, positions: list[int]) -> Subject:
    return replace(prepared.subject, rows=prepared.subject.training[positions])
