"""Verification as a study, and its public function."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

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
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """Check stored attributions against their model. The result's `passed` says how that went.

    Args:
        model: Any fitted model that `explain` takes, or a model file.
        rows: The rows that were explained, as the model takes them, or in a file.
        attributions: Their values: a `shap.Explanation`, an array with or without a class axis or
            a last column of base values, a DataFrame, or a CSV, Parquet or `.npy` file.
        background: The explainer's background, or else the training rows. By default, `rows`.
        adds_up: False for a method whose values do not add up to the output, such as LIME.
        output: The unit that the values must be in. By default, any of the model's.
        toward: The class that they must speak for, or `"predicted"`. By default they may speak
            for the second class, for each row's predicted class, or for all.
        target: A column of the tables that the model is not given.
        read: Options for reading the rows and the background, as `read_table` takes them.
        groups: As in `explain`.
        numeric: As in `explain`.
        threshold: As in `explain`.
        max_rows: The most rows to compare where whycheck's own values are estimates.
            {max_rows} by default. Where they are exact, every row is compared.
        seed: {seed} by default.
        out: A folder to store the run in. Without one, nothing is kept.
        jobs: Threads for whycheck's own work. One for each core by default.
        scheduler: A Dask scheduler's address, or a `distributed.Client`, to run on instead.
        progress: Called with the number of tasks done and their total.
    """
    return run_call("verify", VerifySettings, locals())
