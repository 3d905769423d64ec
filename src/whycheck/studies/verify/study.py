"""Verification as a study, and its public function."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from whycheck._progress import Progress
from whycheck.report.comparison import Compared
from whycheck.studies.result import Result, run_call
from whycheck.studies.study import Study
from whycheck.studies.verify import record
from whycheck.studies.verify.plan import plan_verify
from whycheck.studies.verify.report import verify_document, verify_verdict
from whycheck.studies.verify.settings import VerifySettings

STUDY = Study(
    plan=plan_verify,
    metrics=record.MEASURES,
    summary=record.summarise,
    verdict=verify_verdict,
    document=verify_document,
    compared=Compared(record.MEASURES, ["metric"], decisive=("adds_up", "groups", "background")),
    details={
        "conclusion": record.conclusion_table,
        "checks": record.checks_table,
        "attributes": record.attributes_table,
        "worst_rows": record.worst_rows,
    },
    passed=record.has_passed,
)


@VerifySettings.documents()
def verify(
    model: Any,
    rows: Any,
    attributions: Any,
    *,
    background: Any = None,
    adds_up: bool | None = None,
    output: Literal["probability", "logit", "raw"] | None = None,
    toward: Any = None,
    target: str | None = None,
    read: Mapping[str, Any] | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    threshold: float | None = None,
    max_rows: int | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Progress = True,
) -> Result:
    """Check stored attributions against the model that they are said to explain.

    Args:
        model: Any fitted model that `explain` takes, or a model file.
        rows: The rows that were explained, as the model takes them, or in a file. With under 20
            different rows, the values can fail but cannot pass.
        attributions: Their values: a `shap.Explanation` or `Explanation`, a DataFrame, an array or
            sparse matrix, or a CSV, Parquet or `.npy` file. An array may have a class axis in any
            place, and base values in its first or last column.
        background: The explainer's background, or else the training rows. By default, `rows`.
        adds_up: Whether the values should add up to the output, as by default. Give False for a
            method such as LIME, whose values are then scaled to the size of the true ones.
        output: The unit that the values must be in: `probability`, `logit` for the log-odds or the
            raw score, or `raw` for the latter alone. By default, any of the model's.
        toward: The class that they must speak for, or `"predicted"`. By default they may speak
            for the second class, for each row's predicted class, or for all.
        target: A column of either table that the model is not given.
        read, groups, numeric, threshold: {shared}
        max_rows: The most rows to compare where whycheck's own values are estimates.
            {max_rows} by default. Where they are exact, every row is compared.
        seed, out, jobs, scheduler: {shared}
        progress: {shared}

    Returns:
        A `Result`, whose `passed` says how that went. Its `details` are `conclusion`, `checks`,
        `attributes` and `worst_rows`.

    Example:
        >>> values = wc.explain(model, train, output="logit").values
        >>> wc.verify(model, train, values).passed, wc.verify(model, train, 2 * values).passed
        (True, False)
    """
    return run_call("verify", VerifySettings, locals())
