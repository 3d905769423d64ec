"""What every study provides, so that running, storing and reporting need know none of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Generic, TypeVar, cast

import pandas as pd

from whycheck.metrics.metric import Metric
from whycheck.report.comparison import Compared
from whycheck.report.document import Document, Verdict
from whycheck.runs.run import Plan, Run
from whycheck.runs.task import Row
from whycheck.studies import study_module

_Results = TypeVar("_Results")


@dataclass(frozen=True, kw_only=True)
class Study(Generic[_Results]):
    """A study, as the functions that plan it and that read its run."""

    plan: Callable[[Any], Plan]
    """From its settings to its tasks."""
    metrics: Mapping[str, Metric]
    arrange: Callable[[Run], _Results] = lambda run: cast(_Results, run)
    """Arranges a run's results once, for the functions below. By default they get the run."""
    summary: Callable[[_Results], pd.DataFrame]
    """Each score's `mean`, `low` and `high`, and the counts `skipped` and `failed`."""
    verdict: Callable[[_Results], Verdict]
    document: Callable[[_Results, Verdict], Document]
    compared: Compared
    details: Mapping[str, Callable[[_Results], pd.DataFrame]] = field(default_factory=dict)
    """Further tables by name. Each is stored as `<name>.csv`."""
    holds: Callable[[Row, str], bool] | None = None
    """Whether to keep a part's array of that name in memory, where not all of them fit."""
    passed: Callable[[_Results], bool] | None = None
    """For a study that passes or fails what it is given. Its command then exits with 3 if not."""


def study_named(name: str) -> Study[Any]:
    study: Study[Any] = import_module(study_module(name)).STUDY
    return study
