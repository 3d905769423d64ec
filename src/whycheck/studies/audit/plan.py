"""Turns an audit's settings into tasks."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from whycheck._arrays import Codes, digest, distinct_rows, independent_rows
from whycheck._errors import InputError
from whycheck.explainers.case import Explainer, Method
from whycheck.explainers.exact_shapley import ExactShapley
from whycheck.explainers.minimal_flips import MinimalFlips
from whycheck.explainers.random import Random
from whycheck.explainers.registry import METHODS, resolve_explainers
from whycheck.explainers.subject import Subject
from whycheck.metrics.extra import resolve_metrics
from whycheck.runs.manifest import Manifest, installed_versions
from whycheck.runs.plan import Plan
from whycheck.runs.seeds import rng_for
from whycheck.runs.tasks import Row, Task
from whycheck.studies.audit.description import Description, describe
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.audit.planted import PlantedTask, refit_obstacle
from whycheck.studies.audit.rows import ROWS_PER_TASK, RowsTask
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.bench.dataset import Dataset
from whycheck.studies.bench.ruled import planted_in
from whycheck.studies.explain import seeded_case
from whycheck.studies.own_model import prepare

_MOST_ROWS_TO_REFIT = 5_000


def plan_audit(settings: AuditSettings) -> Plan:
    metrics = resolve_metrics(settings.metrics, MEASURES)
    prepared = prepare(
        settings.model, settings.data, settings.read, settings.seed, **settings.details()
    )
    subject, seed = prepared.subject, settings.seed
    table = subject.native.table
    distinct, _ = distinct_rows(subject.training)
    if len(distinct) < 2 or len(table.attributes) < 2:
        raise InputError("an audit needs at least two attributes and two different rows.")
    positions = rng_for(seed, "rows").permutation(distinct)[: settings.max_rows]
    rows = subject.training[positions]
    explainers = _explainers(settings, subject, rows)
    blank = Row(
        dataset=prepared.data, truth="flips", model=prepared.model, players=settings.players
    )
    batches = np.array_split(positions, -(-len(positions) // ROWS_PER_TASK))
    tasks: list[Task] = [
        RowsTask(
            subject,
            batch,
            explainers,
            metrics,
            settings.players,
            seed,
            replace(blank, repeat=0, fold=n),
        )
        for n, batch in enumerate(batches)
    ]
    planted, obstacle = _planted(subject, settings)
    tasks += [
        PlantedTask(
            subject,
            each,
            explainers,
            settings.players,
            seed,
            replace(blank, dataset=each.name, truth="rule", repeat=0, fold=0),
        )
        for each in planted
    ]
    description = Description(describe(prepared, settings, explainers, blank, obstacle))
    manifest = Manifest(
        study="audit",
        seed=seed,
        settings={
            "dataset": prepared.data,
            "model": prepared.model,
            "explainers": [explainer.label for explainer in explainers],
            "metrics": [metric.label for metric in metrics],
            **settings.model_dump(
                include={"groups", "numeric", "threshold", "players", "max_rows", "planted"}
            ),
        },
        fingerprints={
            "data set": {prepared.data: table.fingerprint()},
            "model": {prepared.model: _fingerprint(subject, rows)},
            "explainer": {
                e.label: e.fingerprint() for e in explainers if not isinstance(e, Method)
            },
            "metric": {metric.label: metric.fingerprint() for metric in metrics},
        },
        corrections=["background"],
        versions=installed_versions(),
        notices=[*prepared.notices, *subject.notices(rows)],
        tasks={task.name: task.parts for task in (description, *tasks)},
    )
    return Plan(manifest, [description], tasks, "task")


def _fingerprint(subject: Subject, rows: Codes) -> str:
    """A model is told by its predictions: on the rows, and between them, where it will be asked."""
    outputs = [subject.predict(rows)[0]]
    # One that refuses mixed rows will fail its cells, with its own message.
    with suppress(InputError):
        outputs.append(subject.predict(independent_rows(subject.training, 200, rng_for(0)))[0])
    return digest(*(each.round(5) + 0.0 for each in outputs))


def _explainers(settings: AuditSettings, subject: Subject, rows: Codes) -> list[Explainer]:
    """The control is always among them, since the verdict measures the others against it."""
    specs = settings.explainers
    if specs is None:
        case = seeded_case(subject, rows, np.zeros(len(rows), dtype=np.int64), settings.seed)
        left_out = {MinimalFlips.name}
        if not case.affords_whole:
            left_out.add(ExactShapley.name)
        specs = [name for name in METHODS if name not in left_out]
    return resolve_explainers([*specs, Random.name], own_model=True)


def _planted(subject: Subject, settings: AuditSettings) -> tuple[list[Dataset], str]:
    if not settings.planted:
        return [], "they were turned off"
    if not subject.native.has_classes:
        return [], "the model has no classes"
    if obstacle := refit_obstacle(subject.native.model):
        return [], obstacle
    table = subject.native.table
    sample = rng_for(settings.seed, "refit").permutation(table.codes)[:_MOST_ROWS_TO_REFIT]
    try:
        return planted_in(replace(table, codes=sample), "rule", settings.seed, []), ""
    except InputError:
        return [], "no balanced rule was found for this table"
