"""Reads a verification's model, rows and values, and plans its one task."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import digest
from whycheck._errors import InputError, listed
from whycheck._settings import MODEL_DETAILS
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.user_rows import model_and_rows
from whycheck.parsing.frames import as_frame
from whycheck.reading.sources import open_source
from whycheck.reading.stored_values import StoredValues, read_stored
from whycheck.runs.run import Plan
from whycheck.runs.task import Row
from whycheck.studies.model_loading import (
    load_and_name,
    names_family,
    predict_mixed_rows,
    record_model,
)
from whycheck.studies.user_files import has_column, load_model_and_rows
from whycheck.studies.verify.examination import Examiner
from whycheck.studies.verify.interpretation import allowed_classes, allowed_units
from whycheck.studies.verify.layouts import ColumnOwners, Layout, absent_attributes, layouts_of
from whycheck.studies.verify.record import ChecksTask
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import Reference
from whycheck.tables.redaction import Redactor


class _Rows(NamedTuple):
    given: ModelAndRows
    labels: list[str]
    name: str = "data"
    notices: tuple[str, ...] = ()
    without_values: int = 0
    """How many more rows were given, which the values leave out."""


def plan_verify(settings: VerifySettings) -> Plan:
    if names_family(settings.model):
        raise InputError(
            f"`{settings.model}` is a family to fit, but stored values belong to one fitted model. "
            "Give that model."
        )
    model, model_name = load_and_name(settings.model)
    rows = _rows(model, settings)
    columns = ColumnOwners(rows.given.user)
    stored = read_stored(settings.attributions, columns.by_name)
    about_columns = list(_column_notices(stored, columns))
    rows = _lined_up(rows, stored, settings)
    reference = Reference(rows.given)
    layouts = layouts_of(stored, columns, len(rows.labels))
    if settings.toward is not None:
        # Where the names or the shape leave it open, this says that they are for one class.
        layouts = [each for each in layouts if each.sums.shape[1] == 1] or layouts
    # Refused now, before a folder is made.
    allowed_units(reference, settings)
    for layout in layouts:
        allowed_classes(reference, layout, settings.toward)
    blank = Row(dataset=rows.name, truth="shapley", model=model_name, explainer="stored")
    stored_name = stored.source if isinstance(settings.attributions, Path) else "values"
    choices = settings.pick("adds_up", "output", "max_rows", "seed", "jobs", "toward")
    examiner = Examiner(reference, columns, rows.without_values)
    redact = Redactor(rows.given.user.table, rows.given.user.outputs.classes)
    notices = [*rows.notices, *stored.notices, *about_columns]
    return Plan.of(
        [],
        [ChecksTask(examiner, layouts, rows.labels, VerifySettings(**choices), blank)],
        redact=redact,
        study=settings.study,
        seed=settings.seed,
        settings={
            "dataset": rows.name,
            "model": model_name,
            "attributions": stored_name,
            "background": _background_name(settings),
            "toward": None if settings.toward is None else str(settings.toward),
            **settings.pick("adds_up", "output", "max_rows", *MODEL_DETAILS),
        },
        fingerprints={
            "data set": {rows.name: _rows_fingerprint(rows)},
            "model": {model_name: _model_fingerprint(reference)},
            "set of attributions": {stored_name: _values_fingerprint(layouts)},
        },
        model=record_model(model, redact),
        notices=[*notices, *rows.given.notices(rows.given.rows)],
    )


def _background_name(settings: VerifySettings) -> str | None:
    if isinstance(settings.background, Path):
        return settings.background.name
    return None if settings.background is None else "given"


def _rows(model: Any, settings: VerifySettings) -> _Rows:
    """Read the model's rows and background, each from a file or from Python."""
    target, tables = settings.read.target, (settings.rows, settings.background)
    unused = [] if any(isinstance(each, Path) for each in tables) else settings.read.changed()
    if option := next((name for name in unused if name != "target"), ""):
        raise InputError(f"a DataFrame goes to the model as it is, so `{option}` does not apply.")
    has_target = [target is not None and has_column(each, target, settings.read) for each in tables]
    if target is not None and not any(has_target):
        raise InputError(f"the target `{target}` is not a column of the rows or the background.")
    frames: list[Any] = []
    notices: list[str] = []
    name, given = "data", None
    # The background first, since a few rows may not show how their columns are spelt.
    for table, has_it in zip(tables[::-1], has_target[::-1], strict=True):
        if isinstance(table, Path):
            # The rows that a model has scored often lack the labels that it was trained on.
            options = settings.read if has_it else settings.read.replace(target=None)
            details = settings.pick(*MODEL_DETAILS)
            like = None if given is None else frames[0]
            loaded = load_model_and_rows(model, table, options, settings.seed, like=like, **details)
            given, table = loaded.given, loaded.given.user.frame(loaded.given.training)
            name = loaded.data_name if frames else name
            notices += loaded.notices
        elif has_it:
            table = as_frame(table, "the table").drop(columns=target)
        frames.insert(0, table)
    if given is not None and settings.background is None:
        given, index = replace(given, rows=given.training), frames[0].index
    else:
        given, frame = model_and_rows(model, frames[0], frames[1], settings)
        index = frame.index
    return _Rows(given, list(map(str, index)), name, tuple(dict.fromkeys(notices)))


def _lined_up(rows: _Rows, stored: StoredValues, settings: VerifySettings) -> _Rows:
    """Put the rows in the order of the values' labels, where those are labels of the rows."""
    labels, own, count = stored.labels, rows.labels, len(rows.labels)
    # Labels that only count, as pandas' and R's do by default, say nothing about the rows.
    counting = [[str(start + n) for n in range(count)] for start in (0, 1)]
    if labels is None or (labels in counting and not stored.has_row_column):
        return rows
    if isinstance(settings.rows, Path) and not stored.has_row_column:
        own = open_source(settings.rows, settings.read).grid().saved_index or own
    is_counting = labels == counting[0][: len(labels)] and not stored.has_row_column
    if labels == own or is_counting or len(set(own)) < count or not set(labels) <= set(own):
        return rows
    positions = pd.Index(own).get_indexer(pd.Index(labels))
    by = "its column `row`" if stored.has_row_column else "its index"
    notice = f"The rows of {stored.source} are matched by {by}, not by their position."
    return rows._replace(
        given=replace(rows.given, rows=rows.given.rows[positions]),
        labels=[rows.labels[n] for n in positions],
        notices=(*rows.notices, notice),
        without_values=count - len(set(labels)),
    )


def _column_notices(stored: StoredValues, columns: ColumnOwners) -> Iterator[str]:
    if absent := absent_attributes(stored, columns):
        yield (
            f"There is no column for {listed(absent)} in {stored.source}. That passes only for an "
            "attribute whose true values are all 0."
        )
    if stored.unused:
        yield f"Columns of {stored.source} that are not checked: {listed(stored.unused)}."


def _rows_fingerprint(rows: _Rows) -> str:
    return digest(rows.given.user.table.fingerprint(), rows.given.rows, "\n".join(rows.labels))


def _model_fingerprint(reference: Reference) -> str:
    """Digest the outputs for all the rows, so that no verdict outlives its model."""
    mixed = [outputs for outputs, _ in predict_mixed_rows(reference.given)]
    return digest(*(outputs.astype(np.float32) for outputs in (reference.real, *mixed)))


def _values_fingerprint(layouts: list[Layout]) -> str:
    arrays = (array for each in layouts for array in (each.values, each.sums, each.base))
    return digest(*(each for each in arrays if each is not None))
