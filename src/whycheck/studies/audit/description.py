"""Describes what is audited: the table, the model's fit, and the calls that repeat the scores."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Indices
from whycheck._errors import InputError
from whycheck._settings import MODEL_DETAILS
from whycheck.explainers.base import AttributionMethod
from whycheck.explainers.shapley import Shapley, affords_structure, exact_output
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.user_rows import require_fit_background
from whycheck.metrics.regression import regression_scores
from whycheck.runs.task import DATA_PART, Part, Row, measured, rng_for, unmeasured
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.model_loading import names_family
from whycheck.studies.user_files import Loaded
from whycheck.tables.stored import excerpt_arrays

_ROWS_FOR_FIT = 5_000


def describe_audited(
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
