"""Turns an audit's settings into tasks, and describes the table and the model."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np
from sklearn.base import clone

from whycheck._arrays import Codes, Indices, digest, distinct_rows
from whycheck._errors import InputError
from whycheck._settings import MODEL_DETAILS
from whycheck.explainers.base import AttributionMethod
from whycheck.explainers.exact_shapley import ExactInteractions, ExactShapley
from whycheck.explainers.occlusion import MinimalFlips
from whycheck.explainers.registry import CONTROLS, METHODS, OF_OWN_MODEL, Sweep, resolve_with_sweeps
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.metrics.metric import resolve_metrics
from whycheck.plugins.calls import describe_failure
from whycheck.runs.run import Plan
from whycheck.runs.task import DataTask, Row, Task, rng_for
from whycheck.studies.audit.description import describe_audited
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.audit.tasks import ROWS_PER_TASK, PlantedTask, RowsTask
from whycheck.studies.model_loading import names_family, predict_mixed_rows, record_model
from whycheck.studies.planted.dataset import Dataset, from_planted_rules
from whycheck.studies.sweeps import find_racers
from whycheck.studies.user_files import load_model_and_rows
from whycheck.tables.redaction import Redactor

_MOST_ROWS_TO_REFIT = 5_000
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
    explainers, sweeps = _explainers(settings, given, rows)
    blank = Row(
        dataset=loaded.data_name, truth="flips", model=loaded.model_name, players=settings.players
    )
    shared = given, explainers, settings.players, seed
    racing = find_racers(explainers, sweeps)
    tasks: list[Task] = [
        RowsTask(*shared, replace(blank, repeat=0, fold=n), positions[at], batches, metrics, racing)
        for n, (at, batches) in enumerate(_divide(len(positions)))
    ]
    planted, obstacle = _planted(given, settings)
    for dataset in planted:
        cell = replace(blank, dataset=dataset.name, truth="rule", repeat=0, fold=0)
        tasks.append(PlantedTask(*shared, cell, dataset, settings.max_rows))
    describe = partial(describe_audited, loaded, settings, positions, explainers, blank, obstacle)
    redact = Redactor(table, given.user.outputs.classes)
    return Plan.of(
        [DataTask("table", describe)],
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
            **({"sweeps": list(map(asdict, sweeps)), "racing": racing} if sweeps else {}),
        },
        fingerprints={
            "data set": {loaded.data_name: table.fingerprint()},
            "model": {loaded.model_name: _fingerprint(given)},
            "explainer": {e.label: e.fingerprint() for e in explainers if not e.traits.built_in},
            "metric": {metric.label: metric.fingerprint() for metric in metrics},
        },
        model=record_model(given.user.source, redact),
        notices=[*loaded.notices, *given.notices(rows)],
    )


def _divide(rows: int) -> Iterator[tuple[Indices, Indices]]:
    """Yield the places of each task's rows, and the batch of each. A batch is never divided."""
    # Tests need enough batches, and a call is seldom worth a single row.
    count = max(1, min(rows // 2, max(_LEAST_BATCHES, -(-rows // _ROWS_PER_BATCH))))
    batches = np.arange(rows) * count // rows
    for group in np.array_split(np.arange(count), -(-rows // ROWS_PER_TASK)):
        places = np.flatnonzero(np.isin(batches, group))
        yield places, batches[places]


def _fingerprint(given: ModelAndRows) -> str:
    """Digest the model's outputs and classes on the whole table, and on mixes of its rows."""
    predictions = [given.predict(given.training), *predict_mixed_rows(given)]
    outputs = [output for output, _ in predictions]
    size = np.abs(outputs[0][:, 1:]).max()
    if given.user.outputs.kind == "score" and 0 < size < _LEAST_SIZE:
        # Rounded as they are, the outputs of any two such models could be the same.
        outputs += [output[:, 1:] / 10 ** np.floor(np.log10(size)) for output in outputs]
    classes = np.concatenate([predicted for _, predicted in predictions])
    rounded = [output.round(5) + 0.0 for output in outputs]
    return digest(str(given.user.outputs.classes), classes, *rounded)


def _explainers(
    settings: AuditSettings, given: ModelAndRows, rows: Codes
) -> tuple[list[AttributionMethod], list[Sweep]]:
    """List the explainers to audit, with the controls that the verdicts measure them against."""
    specs = settings.explainers
    if specs is None:
        case = given.case(rows, np.zeros(len(rows), dtype=np.int64), settings.seed)
        left_out = {MinimalFlips.name, ExactInteractions.name}
        if not case.affords_whole:
            left_out.add(ExactShapley.name)
        specs = [name for name in METHODS if name not in left_out]
    return resolve_with_sweeps([*specs, *CONTROLS], OF_OWN_MODEL)


def _planted(given: ModelAndRows, settings: AuditSettings) -> tuple[list[Dataset], str]:
    """Plant rules in the table, or else say why there are none."""
    if not settings.planted:
        return [], "they were turned off"
    if not given.user.outputs.has_classes:
        return [], "the model has no classes"
    if not hasattr(given.user.source, "fit"):
        return [], "only a scikit-learn-style estimator can be fitted again, and this has no `fit`"
    try:
        clone(given.user.source)
    except Exception as error:
        return [], f"the model cannot be cloned ({describe_failure(error)})"
    table = given.user.table
    sample = rng_for(settings.seed, "refit").permutation(table.codes)[:_MOST_ROWS_TO_REFIT]
    try:
        return from_planted_rules(replace(table, codes=sample), "rule", settings.seed, []), ""
    except InputError:
        return [], "no balanced rule was found for this table"
