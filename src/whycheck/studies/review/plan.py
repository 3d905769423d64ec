"""Reads a review's models and tables, refuses requirements that make no sense, and plans."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import digest
from whycheck._errors import InputError, listed, shortened, suggestion
from whycheck._settings import MODEL_DETAILS
from whycheck.explaining.prepared import PreparedModel
from whycheck.explaining.reasons.limits import position_of
from whycheck.explaining.units import class_name, find_class
from whycheck.explaining.user_rows import require_enough_rows
from whycheck.parsing.frames import numeric_columns
from whycheck.runs.run import Plan
from whycheck.runs.task import Row
from whycheck.studies.model_loading import predict_mixed_rows, record_model
from whycheck.studies.review.findings import ReviewTask
from whycheck.studies.review.settings import ReviewSettings
from whycheck.studies.review.subject import Subject
from whycheck.studies.user_files import Loaded, load_model_and_rows, options_for
from whycheck.tables.redaction import Redactor
from whycheck.tables.scales import scale_of
from whycheck.tables.table import Table


def plan_review(settings: ReviewSettings) -> Plan:
    loaded = _load(settings.model, settings.table, settings)
    user, notices = loaded.given.user, list(loaded.notices)
    with_unused = _with_unused(loaded, settings)
    _require_orders(user.table, settings)
    subject = _subject(loaded, loaded.model_name, _target(loaded, settings), settings)
    other = earlier = None
    if settings.against is not None:
        with _about("against"):
            loaded_other = _load(settings.against, settings.table, settings)
        _require_same_classes(loaded, loaded_other)
        other = _subject(loaded_other, loaded_other.model_name, subject.target, settings)
    if settings.since is not None:
        with _about("since"):
            before = _load(user.source, settings.since, settings, like=subject.frame)
        name = settings.since.name if isinstance(settings.since, Path) else ""
        earlier = _subject(before, name, subject.target, settings)
        notices += [*before.notices, *before.given.notices(before.given.training)]
    subjects = {"model": subject, "other model": other, "earlier table": earlier}
    redact = Redactor(with_unused, user.outputs.classes)
    ordered = (each for each in user.table.attributes if each.name in settings.monotone)
    orders = {name: order for each in ordered for name, order in each.orders.items()}
    blank = Row(dataset=loaded.data_name, truth="model", model=subject.name)
    return Plan.of(
        [],
        [ReviewTask(subject, other, earlier, with_unused, blank)],
        redact=redact,
        study=settings.study,
        seed=settings.seed,
        settings={
            "dataset": loaded.data_name,
            "model": subject.name,
            "against": other and other.name,
            "since": earlier and earlier.name,
            "toward": class_name(user, subject.target) if user.outputs.has_classes else None,
            "orders": {name: list(map(str, order)) for name, order in orders.items()},
            **settings.pick("unused", "monotone", "budget", "max_rows", *MODEL_DETAILS),
        },
        fingerprints={"data set": {loaded.data_name: with_unused.fingerprint()}}
        | {
            kind: {each.name or kind: _fingerprint(each)} for kind, each in subjects.items() if each
        },
        model=record_model(user.source, redact),
        notices=[*dict.fromkeys([*notices, *loaded.given.notices(loaded.given.training)])],
    )


@contextmanager
def _about(setting: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"in `{setting}`, {error}") from error


def _load(model: Any, data: Any, settings: ReviewSettings, like: Any = None) -> Loaded:
    # Only one of the tables may have some of the columns, such as the labels.
    options = settings.read if like is None else options_for(data, settings.read)
    details: dict[str, Any] = settings.pick(*MODEL_DETAILS) | {"parses": False}
    loaded = load_model_and_rows(model, data, options, settings.seed, like=like, **details)
    require_enough_rows(len(loaded.given.training), "A review needs more rows.")
    return loaded


def _subject(loaded: Loaded, name: str, target: int, settings: ReviewSettings) -> Subject:
    given = loaded.given
    frame = given.user.frame(given.training).set_axis(loaded.features.index)
    # The task holds no more than it needs, since it may be sent to a cluster.
    own = settings.replace(model=None, table=None, against=None, since=None, scheduler=None)
    return Subject(name, PreparedModel.of(given), frame, target, own)


def _with_unused(loaded: Loaded, settings: ReviewSettings) -> Table:
    """Return the model's table, with the columns that must be unused and that it is not given."""
    table, features = loaded.given.user.table, loaded.features.rename(columns=str)
    outside = []
    for name in dict.fromkeys(settings.unused):
        if name in table.names or name in table.columns:
            position_of(table, name, "unused")
        elif name in features:
            outside.append(name)
        else:
            hint = suggestion(name, dict.fromkeys([*table.names, *features.columns]))
            raise InputError(f"`unused` names `{shortened(name)}`, which is not a column. {hint}")
    if not outside:
        return table
    more = Table.from_frame(features[outside], None, numeric_columns(features[outside], None))
    attributes, codes = table.attributes + more.attributes, np.hstack([table.codes, more.codes])
    return replace(table, attributes=attributes, codes=codes)


def _require_orders(table: Table, settings: ReviewSettings) -> None:
    for name in settings.monotone:
        if scale_of(table.attributes[position_of(table, name, "monotone")]) is None:
            raise InputError(
                f"`monotone` names `{shortened(name)}`, whose levels have no order. It takes a "
                "number, a date or an ordered category."
            )


def _target(loaded: Loaded, settings: ReviewSettings) -> int:
    outputs = loaded.given.user.outputs
    if settings.toward is not None:
        return find_class(outputs, settings.toward, "`toward`")
    if len(outputs.classes) > 2:
        raise InputError(
            f"a review follows the score of one class, and the model has {len(outputs.classes)}. "
            f"Name one with `toward` (--toward): {listed(outputs.classes)}."
        )
    return 1


def _require_same_classes(*both: Loaded) -> None:
    outputs = [each.given.user.outputs for each in both]
    ours, theirs = (listed(each.classes) if each.has_classes else "a quantity" for each in outputs)
    if len({(each.classes, each.has_classes) for each in outputs}) > 1:
        raise InputError(
            f"the model predicts {ours}, and the one to compare it `against` {theirs}. "
            "They must have the same classes, in the same order."
        )


def _fingerprint(subject: Subject) -> str:
    """Digest the rows and the outputs, so that no verdict outlives its model."""
    mixed = [outputs for outputs, _ in predict_mixed_rows(subject.prepared.checked)]
    outputs = (each.astype(np.float32) for each in (*subject.predicted, *mixed))
    labels = pd.util.hash_pandas_object(subject.frame.index).to_numpy()
    return digest(subject.user.table.fingerprint(), labels, *outputs)
