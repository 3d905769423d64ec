"""Reads a verification's model, rows and values, and plans its one task."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from whycheck._arrays import digest, independent_rows
from whycheck._errors import InputError, counted, listed
from whycheck.models.user.description import describe_model
from whycheck.models.user.frames import as_frame
from whycheck.models.user.loading import load_model, names_family
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import open_source
from whycheck.reading.stored_values import StoredValues, read_stored
from whycheck.runs.run import Plan
from whycheck.runs.task import Part, Row, measured, rng_for, unmeasured
from whycheck.studies.settings import MODEL_DETAILS
from whycheck.studies.user_files import load_model_and_rows
from whycheck.studies.user_model import ModelAndRows, class_name, model_label
from whycheck.studies.user_rows import model_and_rows
from whycheck.studies.verify.causes import Cause, likely_cause
from whycheck.studies.verify.checks import Checks
from whycheck.studies.verify.interpretation import (
    Comparison,
    allowed_classes,
    allowed_units,
    interpreted,
)
from whycheck.studies.verify.layouts import ColumnOwners, Layout, absent_attributes, layouts_of
from whycheck.studies.verify.settings import VerifySettings
from whycheck.studies.verify.units import Reference
from whycheck.studies.verify.variants import with_best_variant

_MIXES = 200


class _Rows(NamedTuple):
    given: ModelAndRows
    labels: list[str]
    name: str = "data"
    notices: tuple[str, ...] = ()


def plan_verify(settings: VerifySettings) -> Plan:
    if names_family(settings.model):
        raise InputError(
            f"`{settings.model}` is a family to fit, but stored values belong to one fitted model. "
            "Give that model."
        )
    is_named = isinstance(settings.model, str | Path)
    model = load_model(settings.model) if is_named else settings.model
    model_name = Path(settings.model).name if is_named else model_label(model)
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
    return Plan.of(
        [],
        [ChecksTask(reference, layouts, rows.labels, VerifySettings(**choices), blank)],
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
        model=describe_model(model),
        corrections=["checks"],
        notices=[
            *rows.notices,
            *stored.notices,
            *about_columns,
            *rows.given.notices(rows.given.rows, reference.real),
        ],
    )


def _background_name(settings: VerifySettings) -> str | None:
    if isinstance(settings.background, Path):
        return settings.background.name
    return None if settings.background is None else "given"


def _rows(model: Any, settings: VerifySettings) -> _Rows:
    """The model with its rows and its background, each from a file or from Python."""
    target, tables = settings.read.target, (settings.rows, settings.background)
    unused = [] if any(isinstance(each, Path) for each in tables) else settings.read.changed()
    if option := next((name for name in unused if name != "target"), ""):
        raise InputError(f"a DataFrame goes to the model as it is, so `{option}` does not apply.")
    has_target = [target is not None and _has_column(each, settings.read) for each in tables]
    if target is not None and not any(has_target):
        raise InputError(f"the target `{target}` is not a column of the rows or the background.")
    frames: list[Any] = []
    notices: list[str] = []
    name, given = "data", None
    for table, has_it in zip(tables, has_target, strict=True):
        if isinstance(table, Path):
            # The rows that a model has scored often lack the labels that it was trained on.
            options = settings.read if has_it else settings.read.replace(target=None)
            details = settings.pick(*MODEL_DETAILS)
            loaded = load_model_and_rows(model, table, options, settings.seed, **details)
            given, table = loaded.given, loaded.given.user.frame(loaded.given.training)
            name = name if frames else loaded.data_name
            notices += loaded.notices
        elif has_it:
            table = as_frame(table, "the table").drop(columns=target)
        frames.append(table)
    if given is not None and settings.background is None:
        given, index = replace(given, rows=given.training), frames[0].index
    else:
        given, frame = model_and_rows(model, frames[0], frames[1], settings)
        index = frame.index
    return _Rows(given, list(map(str, index)), name, tuple(dict.fromkeys(notices)))


def _has_column(table: Any, options: ReadOptions) -> bool:
    if isinstance(table, Path):
        return open_source(table, options).has_column(str(options.target))
    return table is not None and options.target in as_frame(table, "the table")


def _lined_up(rows: _Rows, stored: StoredValues, settings: VerifySettings) -> _Rows:
    """The rows in the order of the values' labels, where those are labels of the rows."""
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
    if left := count - len(set(labels)):
        notice += f" It has no values for {counted(left, 'other row')}."
    return rows._replace(
        given=replace(rows.given, rows=rows.given.rows[positions]),
        labels=[rows.labels[n] for n in positions],
        notices=(*rows.notices, notice),
    )


def _column_notices(stored: StoredValues, columns: ColumnOwners) -> Iterator[str]:
    if absent := absent_attributes(stored, columns):
        yield f"There is no column for {listed(absent)} in {stored.source}, so each counts as 0."
    if stored.unused:
        yield f"Columns of {stored.source} that are not checked: {listed(stored.unused)}."


def _rows_fingerprint(rows: _Rows) -> str:
    return digest(rows.given.user.table.fingerprint(), rows.given.rows, "\n".join(rows.labels))


def _model_fingerprint(reference: Reference) -> str:
    """A digest of the outputs for all the rows, so that no verdict outlives its model."""
    given, outputs = reference.given, [reference.real]
    # One that refuses mixed rows fails in the task, with its own message.
    with suppress(InputError):
        outputs.append(given.predict(independent_rows(given.training, _MIXES, rng_for(0)))[0])
    return digest(*(each.astype(np.float32) for each in outputs))


def _values_fingerprint(layouts: list[Layout]) -> str:
    arrays = (array for each in layouts for array in (each.values, each.sums, each.base))
    return digest(*(each for each in arrays if each is not None))


def examined(reference: Reference, layouts: list[Layout], settings: VerifySettings) -> Checks:
    jobs = settings.jobs or joblib.cpu_count()
    found = interpreted(reference, layouts, settings, jobs)
    pins = settings.output is not None, settings.toward is not None
    checks = Checks(found, Comparison.of(found, settings, jobs), settings.adds_up, *pins)
    return with_best_variant(checks, settings, jobs)


@dataclass(frozen=True, eq=False)
class ChecksTask:
    """Makes the checks. Their outcomes are stored, so a later change of limits leaves them be."""

    reference: Reference
    layouts: list[Layout]
    labels: list[str]
    settings: VerifySettings
    blank: Row
    name: str = "values"
    parts: list[str] = field(default_factory=lambda: ["checks"])

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        checks = examined(self.reference, self.layouts, self.settings)
        yield Part("checks", list(self._measured(checks)), self._arrays(checks))

    def _measured(self, checks: Checks) -> Iterator[Row]:
        for name, outcome in checks.outcomes.items():
            if outcome.status in ("passed", "failed"):
                facts = {name: outcome.value, f"passed_{name}": outcome.status == "passed"}
                yield from measured(self.blank, facts)
            else:
                yield from unmeasured(self.blank, [name], "skipped", outcome.finding)
        stored, exact = checks.compared.stored, checks.compared.exact
        if np.abs(exact).sum():
            tops = np.abs(stored).argmax(axis=1)
            # A tie for the top is no difference.
            is_top = np.abs(exact)[np.arange(len(tops)), tops] >= np.abs(exact).max(axis=1) * 0.999
            shares = {"difference": checks.compared.difference, "top_differs": 1 - is_top.mean()}
            yield from measured(self.blank, shares)
        facts = {
            "own_error": checks.compared.own_error,
            "rows": len(self.labels),
            "rows_compared": len(np.unique(checks.found.rows[checks.compared.chosen])),
            "background_rows": len(self.reference.given.training),
        }
        yield from measured(self.blank, facts)

    def _cause(self, checks: Checks) -> Cause:
        if not (checks.pinned_unit or checks.pinned_class):
            return likely_cause(checks)
        free = VerifySettings(**self.settings.pick("adds_up", "max_rows", "seed", "jobs"))
        return likely_cause(checks, examined(self.reference, self.layouts, free))

    def _arrays(self, checks: Checks) -> dict[str, Any]:
        found, compared, user = checks.found, checks.compared, self.reference.given.user
        statuses, findings, values, limits = zip(*checks.outcomes.values(), strict=True)
        cause = self._cause(checks) if "failed" in statuses else Cause("", "")
        is_judged = checks.outcomes["reasons"].status != "not made"
        classes = range(len(user.outputs.classes)) if user.outputs.has_classes else ()
        by_base = found.base_misses.any() and not found.is_off.any()
        pair, exchanged = checks.exchange or ((), ())
        arrays = {
            "checks": list(checks.outcomes),
            "statuses": statuses,
            "findings": findings,
            "values": values,
            "limits": limits,
            "cause": cause.kind,
            "cause_text": cause.text,
            "layout": found.layout.text,
            "unit": found.unit.name,
            "toward": found.toward_text,
            "classes": [class_name(user, n) for n in classes],
            "labels": self.labels,
            "rows": found.rows,
            "targets": found.targets,
            "outputs": found.outputs,
            "misses": found.base_misses if by_base else found.misses,
            "is_off": found.base_misses != 0 if by_base else found.is_off,
            "on_splits": found.on_splits,
            "attributes": checks.names,
            "is_faulty": checks.is_faulty & is_judged,
            "is_doubtful": checks.is_doubtful & is_judged,
            "is_fixed": checks.is_fixed,
            "swapped_pair": np.array(pair, dtype=np.int64),
            "swapped_rows": np.array(exchanged, dtype=np.int64),
            "compared": compared.chosen,
            "stored": compared.stored,
            "exact": compared.exact,
            "is_exact": compared.is_exact,
            "variant": checks.variant,
            "plain_difference": checks.plain.difference if checks.plain else np.nan,
        }
        return {name: np.asarray(each) for name, each in arrays.items()}
