"""The audit as a study, and its public function."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd

from whycheck._errors import notify
from whycheck._progress import Progress
from whycheck._settings import Players
from whycheck.report.comparison import Compared
from whycheck.studies.audit import analysis
from whycheck.studies.audit.metrics import ANSWERS, MEASURES
from whycheck.studies.audit.plan import plan_audit
from whycheck.studies.audit.report import audit_document, cell_notes
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.audit.verdict import audit_verdict, verdicts
from whycheck.studies.contenders import marked
from whycheck.studies.result import Result, run_call
from whycheck.studies.study import Study


def _worst_rows(audit: analysis.Audit) -> pd.DataFrame:
    # In format version 1 this table always has the values, as the file of its name does.
    shown = analysis.Audit(audit.run.showing_rows()) if audit.is_version_1 else audit
    return analysis.worst_rows(shown)


STUDY = Study(
    plan=plan_audit,
    metrics=MEASURES,
    arrange=analysis.Audit,
    summary=analysis.summarise,
    verdict=audit_verdict,
    document=audit_document,
    compared=Compared(
        {name: MEASURES[name] for name in (*ANSWERS, "flip_concordance", "deletion_area")},
        ["explainer"],
        decisive=("groups", "numeric", "threshold", "model"),
        label=marked,
    ),
    details={
        "verdicts": verdicts,
        "places": analysis.places,
        "comparisons": analysis.compare_explainers,
        "costs": lambda audit: audit.costs.reset_index(),
        "agreement": analysis.agreement,
        "importance": analysis.importance,
        "worst_rows": _worst_rows,
    },
)


@AuditSettings.documents()
def audit(
    model: Any = None,
    data: Any = None,
    *,
    target: str | None = None,
    read: Mapping[str, Any] | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    threshold: float | None = None,
    explainers: Any = None,
    metrics: Any = None,
    players: Players | None = None,
    max_rows: int | None = None,
    planted: bool | None = None,
    show_rows: bool | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    timeout: float | None = None,
    progress: Progress = True,
) -> Result:
    """Find out which explainer is right about this model.

    There is a verdict for each question: what `contributed` to a prediction, what `changes` it,
    and what `suffices` for it. `result.details("verdicts")` has them as a table.

    Args:
        model: Any model that `explain` takes; a model file; or a family to fit, such as `"svm"`,
            the default, which is a regressor if the target is a quantity.
        data: The model's rows, as a pandas or polars DataFrame, an Arrow table, a file or an
            embedded table. `{data}` by default.
        target: The column of classes or true values, which the model is not given.
        read, groups, numeric, threshold: {shared}
        explainers: Names such as `"lime(samples=500)"`, `"module:function"`, or your own functions.
            A list of values sweeps a setting. The default is the built-in ones, without
            `minimal_flips` and `exact_interactions`, or `exact_shapley` if it cannot afford the
            whole background. The controls `constant` and `random` are always added.
        metrics: Further functions `f(attributions, flip_scores)` that score each row.
        players: {shared}
        max_rows: The most distinct rows to explain, drawn at random. {max_rows} by default.
        planted: Whether to fit clones of the model under known rules. {planted} by default.
        show_rows: Whether the report and `worst_rows` show the values of the rows that they name.
            {show_rows} by default.
        seed, out: {shared}
        jobs: Worker processes; by default, one for each core. With 1, all runs in this process.
        scheduler, timeout: {shared}
        progress: {shared}

    Returns:
        A `Result`. Its `details` are `verdicts`, `places`, `comparisons`, `costs`, `agreement`,
        `importance` and `worst_rows`.

    Example:
        >>> result = wc.audit(model, train, explainers="one_step", max_rows=10, planted=False)
        >>> result.details("verdicts")["question"].tolist()
        ['contributed', 'changes', 'suffices']
    """
    result = run_call("audit", AuditSettings, locals())
    for note in cell_notes(result._results, scored=True):
        notify(note)
    return result
