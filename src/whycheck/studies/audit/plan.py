"""Turns an audit's settings into tasks, and describes the table and the model."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error, r2_score

from whycheck._arrays import Codes, Indices, digest, distinct_rows, independent_rows
from whycheck._errors import InputError
from whycheck._settings import MODEL_DETAILS
from whycheck.explainers.base import AttributionMethod
from whycheck.explainers.exact_interactions import ExactInteractions
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.occlusion import MinimalFlips
from whycheck.explainers.registry import CONTROLS, METHODS, resolve_explainers
from whycheck.explainers.shapley import affords_structure
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.metrics.metric import resolve_metrics
from whycheck.parsing.description import describe_model
from whycheck.runs.run import Plan
from whycheck.runs.task import DATA_PART, DataTask, Part, Row, Task, measured, rng_for, unmeasured
from whycheck.studies.audit.calls import Calls
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.audit.planted import PlantedTask, refit_obstacle
from whycheck.studies.audit.rows import ROWS_PER_TASK, RowsTask
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.model_loading import names_family
from whycheck.studies.planted.dataset import Dataset, from_planted_rules
from whycheck.studies.user_files import Loaded, load_model_and_rows
from whycheck.tables.redaction import Redactor
from whycheck.tables.stored import excerpt_arrays

_MOST_ROWS_TO_REFIT = 5_000
_ROWS_FOR_FIT = 5_000
_LEAST_SIZE = 1e-3
_ROWS_PER_BATCH, _LEAST_BATCHES = 10, 10


def plan_audit(settings: AuditSettings) -> Plan:
    if not settings.is_given("data") and not names_family(settings.model):
        raise InputError("a fitted model needs the table whose rows it is to be audited on.")
    metrics = resolve_metrics(settings.metrics, MEASURES)
    loaded = load_model_and_rows(
        settings.model, settings.data, settings.read, settings.seed, **settings.pick(*MODEL_DETAILS)
    )
    given, seed = loaded.given, settings.seed
    table = given.user.table
    distinct, _ = distinct_rows(given.training)
    if len(distinct) < 2 or len(table.attributes) < 2:
        raise InputError("an audit needs at least two attributes and two different rows.")
    positions = rng_for(seed, "rows").permutation(distinct)[: settings.max_rows]
    rows = given.training[positions]
    explainers = _explainers(settings, given, rows)
    blank = Row(
        dataset=loaded.data_name, truth="flips", model=loaded.model_name, players=settings.players
    )
    batches = _batches(len(positions))
    tasks: list[Task] = [
        RowsTask(
            given,
            positions[places],
            batches[places],
            explainers,
            metrics,
            settings.players,
            seed,
            replace(blank, repeat=0, fold=n),
        )
        for n, places in enumerate(_tasks(batches))
    ]
    planted, obstacle = _planted(given, settings)
    tasks += [
        PlantedTask(
            given,
            each,
            explainers,
            settings.players,
            min(settings.max_rows, ROWS_PER_TASK),
            seed,
            replace(blank, dataset=each.name, truth="rule", repeat=0, fold=0),
        )
        for each in planted
    ]
    description = DataTask(
        "table", partial(_described, loaded, settings, positions, explainers, blank, obstacle)
    )
    redact = Redactor(table, given.user.outputs.classes)
    return Plan.of(
        [description],
        tasks,
        redact=redact,
        study=settings.study,
        seed=seed,
        settings={
            "dataset": loaded.data_name,
            "model": loaded.model_name,
            "explainers": [explainer.label for explainer in explainers],
            "metrics": [metric.label for metric in metrics],
            **settings.pick(*MODEL_DETAILS, "players", "max_rows", "planted"),
        },
        fingerprints={
            "data set": {loaded.data_name: table.fingerprint()},
            "model": {loaded.model_name: _fingerprint(given)},
            "explainer": {e.label: e.fingerprint() for e in explainers if not e.traits.built_in},
            "metric": {metric.label: metric.fingerprint() for metric in metrics},
        },
        model=_model_record(given, redact),
        notices=[*loaded.notices, *given.notices(rows)],
    )


def _batches(rows: int) -> Indices:
    """Each row's batch. Tests need enough batches, and a call is seldom worth a single row."""
    count = max(1, min(rows // 2, max(_LEAST_BATCHES, -(-rows // _ROWS_PER_BATCH))))
    return np.arange(rows) * count // rows


def _tasks(batches: Indices) -> list[Indices]:
    """The places of each task's rows. A batch is never divided."""
    groups = np.array_split(np.unique(batches), -(-len(batches) // ROWS_PER_TASK))
    return [np.flatnonzero(np.isin(batches, each)) for each in groups]


def _model_record(given: ModelAndRows, redact: Redactor) -> dict[str, Any]:
    """Describe the model. A setting may list levels, as those of a nested encoder do."""
    record = describe_model(given.user.source)
    settings = {
        name: text if _is_number(text) else redact(text)
        for name, text in record["settings"].items()
    }
    return record | {"settings": settings}


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+.e\d]+", text))


def _fingerprint(given: ModelAndRows) -> str:
    """Digest the model's outputs and classes on the whole table, and on mixes of its rows."""
    predictions = [given.predict(given.training)]
    # One that refuses mixed rows will fail its cells, with its own message.
    with suppress(InputError):
        predictions.append(given.predict(independent_rows(given.training, 200, rng_for(0))))
    outputs = [output for output, _ in predictions]
    size = np.abs(outputs[0][:, 1:]).max()
    if given.user.outputs.kind == "score" and 0 < size < _LEAST_SIZE:
        # Rounded as they are, the outputs of any two such models could be the same.
        outputs += [each[:, 1:] / 10 ** np.floor(np.log10(size)) for each in outputs]
    classes = np.concatenate([predicted for _, predicted in predictions])
    rounded = [output.round(5) + 0.0 for output in outputs]
    return digest(str(given.user.outputs.classes), classes, *rounded)


def _explainers(
    settings: AuditSettings, given: ModelAndRows, rows: Codes
) -> list[AttributionMethod]:
    """The explainers to audit, always with the controls that the verdicts measure them against."""
    specs = settings.explainers
    if specs is None:
        case = given.case(rows, np.zeros(len(rows), dtype=np.int64), settings.seed)
        left_out = {MinimalFlips.name, ExactInteractions.name}
        if not case.affords_whole:
            left_out.add(ExactShapley.name)
        specs = [name for name in METHODS if name not in left_out]
    return resolve_explainers([*specs, *CONTROLS], own_model=True)


def _planted(given: ModelAndRows, settings: AuditSettings) -> tuple[list[Dataset], str]:
    if not settings.planted:
        return [], "they were turned off"
    if not given.user.outputs.has_classes:
        return [], "the model has no classes"
    if obstacle := refit_obstacle(given.user.source):
        return [], obstacle
    table = given.user.table
    sample = rng_for(settings.seed, "refit").permutation(table.codes)[:_MOST_ROWS_TO_REFIT]
    try:
        return from_planted_rules(replace(table, codes=sample), "rule", settings.seed, []), ""
    except InputError:
        return [], "no balanced rule was found for this table"


def _described(
    loaded: Loaded,
    settings: AuditSettings,
    positions: Indices,
    explainers: list[AttributionMethod],
    blank: Row,
    obstacle: str,
) -> Part:
    given = loaded.given
    classes = [str(name) for name in given.user.outputs.classes]
    facts: dict[str, float] = {"rows": len(given.training)}
    if loaded.labels is not None:
        if given.user.outputs.has_classes:
            facts |= _accuracy(given, loaded.labels)
        if given.user.call.is_regressor or not given.user.outputs.has_classes:
            facts |= _regression_fit(given, loaded.labels)
    rows = measured(blank, facts)
    if obstacle:
        rows += unmeasured(replace(blank, truth="rule"), ["passed_gate"], "skipped", obstacle)
    calls, exact_output = Calls(given, settings), _exact_output(given, settings)
    arrays: dict[str, Any] = {
        **excerpt_arrays(given.user.table, positions),
        "classes": np.array(classes),
        "has_classes": np.array(given.user.outputs.has_classes),
        "unit": np.array(given.user.outputs.kind),
        "score_is_probability": np.array(given.user.outputs.score_is_probability),
        "calls": np.array([calls.run_explainer(explainer) for explainer in explainers]),
        "exact_output": np.array(exact_output),
        "shapley_call": np.array(calls.run_shapley(exact_output)),
        "reasons_call": np.array(calls.run_reasons()),
    }
    if given.user.outputs.has_classes and not all(each.traits.built_in for each in explainers):
        # Somebody else's explainer may turn out to speak for one class in every row.
        arrays["calls_toward"] = np.array(
            [[calls.run_explainer(each, name) for name in classes] for each in explainers]
        )
    return Part(DATA_PART, rows, arrays)


def _accuracy(given: ModelAndRows, column: "pd.Series[Any]") -> dict[str, float]:
    classes = given.user.outputs.classes
    known = {key: n for n, name in enumerate(classes) for key in (name, str(name))}
    labels = np.array([known.get(each, known.get(str(each), -1)) for each in column.tolist()])
    # A function's classes are 0, 1, ..., which need not be what the labels call them.
    if (labels[column.notna()] < 0).any() or (labels < 0).all():
        return {}
    sample = rng_for(0).permutation(np.flatnonzero(labels >= 0))[:_ROWS_FOR_FIT]
    return {"accuracy": (given.predict(given.training[sample])[1] == labels[sample]).mean()}


def _regression_fit(given: ModelAndRows, column: "pd.Series[Any]") -> dict[str, float]:
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64)
    sample = rng_for(0).permutation(np.flatnonzero(np.isfinite(values)))[:_ROWS_FOR_FIT]
    if len(np.unique(truth := values[sample])) < 2:
        return {}
    predicted = given.predict(given.training[sample])[0][:, 1]
    return {
        "r2": r2_score(truth, predicted),
        "mean_absolute_error": mean_absolute_error(truth, predicted),
    }


def _exact_output(given: ModelAndRows, settings: AuditSettings) -> str:
    """The unit in which `explain` gives exact values by default, if there is one."""
    rows = given.training[: settings.max_rows]
    case = given.case(rows, np.zeros(len(rows), dtype=np.int64), settings.seed)
    if affords_structure(case, "probability") or case.affordable(rows).all():
        return "probability"
    return "logit" if affords_structure(case, "logit") else ""
