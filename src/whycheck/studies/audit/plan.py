"""Turns an audit's settings into tasks, and describes the table and the model."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from whycheck._arrays import Codes, Indices, digest, distinct_rows
from whycheck._errors import InputError
from whycheck._settings import MODEL_DETAILS
from whycheck.explainers.base import AttributionMethod
from whycheck.explainers.exact_shapley import ExactInteractions, ExactShapley
from whycheck.explainers.occlusion import MinimalFlips
from whycheck.explainers.registry import CONTROLS, METHODS, OF_OWN_MODEL, Sweep, resolve_with_sweeps
from whycheck.explainers.shapley import Shapley, affords_structure, exact_output
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.user_rows import require_fit_background
from whycheck.metrics.metric import resolve_metrics
from whycheck.metrics.predictions import regression_scores
from whycheck.plugins.calls import describe_failure
from whycheck.runs.run import Plan
from whycheck.runs.task import DATA_PART, DataTask, Part, Row, Task, measured, rng_for, unmeasured
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.audit.tasks import ROWS_PER_TASK, PlantedTask, RowsTask
from whycheck.studies.contenders import find_racers
from whycheck.studies.model_loading import names_family, predict_mixed_rows, record_model
from whycheck.studies.planted import Dataset, from_planted_rules
from whycheck.studies.user_files import Loaded, load_model_and_rows
from whycheck.tables.redaction import Redactor
from whycheck.tables.stored import excerpt_arrays

_MOST_ROWS_TO_REFIT = 5_000
_LEAST_SIZE = 1e-3
_ROWS_PER_BATCH, _LEAST_BATCHES = 10, 10
_ROWS_FOR_FIT = 5_000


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
    describe = partial(_describe, loaded, settings, positions, explainers, blank, obstacle)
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


def _describe(
    loaded: Loaded,
    settings: AuditSettings,
    positions: Indices,
    explainers: list[AttributionMethod],
    blank: Row,
    obstacle: str,
) -> Part:
    """Return the part that describes the run. `obstacle` says why no rules are planted."""
    given, outputs = loaded.given, loaded.given.user.outputs
    rows = measured(blank, {"rows": len(given.training), **dict(_measure_fit(loaded))})
    if obstacle:
        rows += unmeasured(replace(blank, truth="rule"), ["passed_gate"], "skipped", obstacle)
    classes, exact = list(map(str, outputs.classes)), _exact_output(given, settings)
    write = partial(_write_call, settings, _file_words(given, settings))
    # With two classes, `explain` speaks for the second unless it is asked for each row's own.
    own_class = "predicted" if outputs.has_classes and len(classes) == 2 else None
    chosen = settings.pick("players", "seed").items()
    options = {name: value for name, value in chosen if value != getattr(AuditSettings, name)}
    unit = {"output": exact} if exact in ("logit", "raw") else {}
    facts: dict[str, Any] = {
        "classes": classes,
        "has_classes": outputs.has_classes,
        "unit": outputs.kind,
        "score_is_probability": outputs.score_is_probability,
        "calls": [write("explain", options, own_class, method) for method in explainers],
        "exact_output": exact,
        "ends_at_zero": ["changes", "suffices"],
        "shapley_call": write("explain", unit, own_class),
        "reasons_call": write("reasons", {}),
    }
    if outputs.has_classes and not all(method.traits.built_in for method in explainers):
        # Somebody else's explainer may turn out to speak for one class in every row.
        facts["calls_toward"] = [
            [write("explain", options, name or own_class, method) for name in classes]
            for method in explainers
        ]
    arrays = {name: np.array(fact) for name, fact in facts.items()}
    return Part(DATA_PART, rows, {**excerpt_arrays(given.user.table, positions), **arrays})


def _measure_fit(loaded: Loaded) -> Iterator[tuple[str, float]]:
    """Yield how well the model predicts the table's target, on a sample of the rows."""
    given, column, outputs = loaded.given, loaded.labels, loaded.given.user.outputs
    if column is None:
        return
    if outputs.has_classes:
        known = {key: n for n, name in enumerate(outputs.classes) for key in (name, str(name))}
        labels = np.array([known.get(cell, known.get(str(cell), -1)) for cell in column.tolist()])
        # A function's classes are 0, 1, ..., which need not be what the labels call them.
        if (labels[column.notna()] >= 0).all() and (labels >= 0).any():
            sample = rng_for(0).permutation(np.flatnonzero(labels >= 0))[:_ROWS_FOR_FIT]
            yield "accuracy", (given.predict(given.training[sample])[1] == labels[sample]).mean()
    if given.user.call.is_regressor or not outputs.has_classes:
        values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64)
        sample = rng_for(0).permutation(np.flatnonzero(np.isfinite(values)))[:_ROWS_FOR_FIT]
        if len(np.unique(values[sample])) > 1:
            predicted = given.predict(given.training[sample])[0][:, 1]
            yield from regression_scores(values[sample], predicted).items()


def _exact_output(given: ModelAndRows, settings: AuditSettings) -> str:
    """Name the unit in which `explain` gives exact values by default, if there is one."""
    rows = given.training[: settings.max_rows]
    case = given.case(rows, np.zeros(len(rows), dtype=np.int64), settings.seed)
    if affords_structure(case, "probability") or case.affordable(rows).all():
        return "probability"
    return exact_output(Shapley(), case) or ""


def _write_call(
    settings: AuditSettings,
    file_words: list[str],
    command: str,
    options: dict[str, Any],
    toward: str | None = None,
    method: AttributionMethod | None = None,
) -> str:
    """Write a command line if all that it needs has a name, and otherwise a call in Python."""
    about_model = settings.pick(*MODEL_DETAILS).items()
    details = {name: value for name, value in about_model if value not in (None, {})} | options
    is_object = method is not None and not method.traits.nameable
    if is_object or not file_words:
        arguments = ["model, rows, background=features"]
        if method is not None:
            arguments += [f"method={method.name}" if is_object else f'method="{method.label}"']
        arguments += [f"{name}={value!r}" for name, value in details.items()]
        arguments += [] if toward is None else [f"target={toward!r}"]
        return f"wc.{command}({', '.join(arguments)})"
    words = ["whycheck", command, *file_words]
    words += [] if method is None else ["--method", method.label]
    words += [] if toward is None else [f"--toward={toward}"]
    for name, columns in details.pop("groups", {}).items():
        words.append(f"--group={name}={','.join(columns)}")
    for name, value in details.items():
        words.append(f"--{name}={','.join(value) if isinstance(value, list) else value}")
    return shlex.join([*words, *settings.read.flags()])


def _file_words(given: ModelAndRows, settings: AuditSettings) -> list[str]:
    """List the words of a command that name the table, the model and the background, if any do."""
    if not (isinstance(settings.data, Path) and isinstance(settings.model, str | Path)):
        return []
    table, model, seed = str(settings.data), str(settings.model), settings.seed
    if names_family(settings.model):
        # The command fits it again, and would do so under seed 0.
        fitted = given.user.source.get_params().items()
        is_seeded = any(key.endswith("__random_state") and value == seed for key, value in fitted)
        if seed and is_seeded and "random_state" not in model:
            name, _, others = model.partition("(")
            model = f"{name}(random_state={seed}{', ' + others if others else ')'}"
        return [table, "--model", model]
    try:
        require_fit_background(given, remedy="")
    except InputError:
        return [table, "--model", model, "--background", table]
    return [table, "--model", model]
