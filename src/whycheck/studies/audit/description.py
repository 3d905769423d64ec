"""The task that stores what is known beforehand: the table, and how to call each explainer."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from whycheck.explainers.case import Explainer
from whycheck.explainers.function import FunctionExplainer
from whycheck.plugins.specs import entry_points_of
from whycheck.runs.seeds import rng_for
from whycheck.runs.tasks import Part, Row, measured, unmeasured
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.bench.references import DATA_PART
from whycheck.studies.own_model import Prepared
from whycheck.tables.stored import table_arrays

_ROWS_FOR_ACCURACY = 5_000


@dataclass(frozen=True, eq=False)
class Description:
    """The task that stores what is already known."""

    part: Part
    name = "table"

    @property
    def parts(self) -> list[str]:
        return [DATA_PART]

    def run(self, wanted: Collection[str]) -> Iterator[Part]:
        yield self.part


def describe(
    prepared: Prepared,
    settings: AuditSettings,
    explainers: list[Explainer],
    blank: Row,
    obstacle: str,
) -> Part:
    subject = prepared.subject
    classes = [str(name) for name in subject.native.call.classes]
    facts: dict[str, float] = {"rows": len(subject.training)}
    if prepared.labels is not None and subject.native.has_classes:
        known = {
            key: n
            for n, name in enumerate(subject.native.call.classes)
            for key in (name, str(name))
        }
        labels = np.array(
            [known.get(each, known.get(str(each), -1)) for each in prepared.labels.tolist()]
        )
        # A function's classes are 0, 1, ..., which need not be what the labels call them.
        if (labels[prepared.labels.notna()] >= 0).all() and (labels >= 0).any():
            sample = rng_for(0).permutation(np.flatnonzero(labels >= 0))[:_ROWS_FOR_ACCURACY]
            facts["accuracy"] = (
                subject.predict(subject.training[sample])[1] == labels[sample]
            ).mean()
    rows = measured(blank, facts)
    if obstacle:
        rows += unmeasured(replace(blank, truth="rule"), ["passed_gate"], "skipped", obstacle)
    arrays: dict[str, Any] = {
        **table_arrays(subject.native.table),
        "classes": np.array(classes),
        "has_classes": np.array(subject.native.has_classes),
        "unit": np.array(subject.native.call.kind),
        "calls": np.array([_call(each, settings) for each in explainers]),
    }
    return Part(DATA_PART, rows, arrays)


def _call(explainer: Explainer, settings: AuditSettings) -> str:
    """How to run this explainer as it was audited, in the form that the audit was asked in."""
    details = {name: value for name, value in settings.details().items() if value not in (None, {})}
    details |= settings.model_dump(include={"players", "seed"}, exclude_defaults=True)
    is_named = ":" in explainer.name or explainer.name in entry_points_of("explainers")
    is_object = isinstance(explainer, FunctionExplainer) and not is_named
    if is_object or not (
        isinstance(settings.data, Path) and isinstance(settings.model, str | Path)
    ):
        method = explainer.name if is_object else f'"{explainer.label}"'
        more = "".join(f", {name}={value!r}" for name, value in details.items())
        return f"wc.explain(model, rows, background=features, method={method}{more})"
    groups = [
        f"--group={name}={','.join(columns)}" for name, columns in details.pop("groups", {}).items()
    ]
    flags = [f"--{name}={','.join(v) if isinstance(v, list) else v}" for name, v in details.items()]
    words = ["whycheck", "explain", str(settings.data), "--model", str(settings.model)]
    return shlex.join(
        [*words, "--method", explainer.label, *groups, *flags, *settings.read.flags()]
    )
