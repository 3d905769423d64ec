"""The review as a study, and its public function."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Literal

import numpy as np

from whycheck._progress import Progress
from whycheck.metrics.metric import Metric
from whycheck.report.comparison import Compared
from whycheck.studies.result import Result, run_call
from whycheck.studies.review.plan import plan_review
from whycheck.studies.review.report import COLUMNS, Review
from whycheck.studies.review.settings import ReviewSettings
from whycheck.studies.study import Study

_METRICS = {
    "proven": Metric(True, "The requirements that are proven.", (0, np.inf)),
    "refuted": Metric(False, "The requirements that an example breaks.", (0, np.inf)),
    "undecided": Metric(False, "The requirements that are neither.", (0, np.inf)),
}
STUDY = Study(
    plan=plan_review,
    metrics=_METRICS,
    arrange=Review,
    summary=Review.summary,
    verdict=Review.verdict,
    document=Review.document,
    compared=Compared(_METRICS, ["metric"], decisive=("unused", "monotone", "toward")),
    details={name: partial(Review.table, name=name) for name in COLUMNS},
    passed=Review.has_passed,
)


@ReviewSettings.documents()
def review(
    model: Any,
    table: Any,
    *,
    unused: Sequence[Any] | None = None,
    monotone: Mapping[Any, Literal["up", "down"]] | None = None,
    against: Any = None,
    since: Any = None,
    toward: Any = None,
    target: str | None = None,
    read: Mapping[str, Any] | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    threshold: float | None = None,
    budget: int | None = None,
    max_rows: int | None = None,
    show_rows: bool | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Progress = True,
) -> Result:
    """Review a model for sign-off: prove its requirements, and show what drives it and has changed.

    Args:
        model: Any fitted model that `explain` takes, or a model file.
        table: At least 100 rows that it is used on, as the model takes them, or in a file. They are
            also the background.
        unused: Attributes that must have no effect on the score. A column that the model is not
            given passes, and is still checked for proxies.
        monotone: For an attribute, the only way that the score may go as it rises: `up` or `down`.
        against: Another model of the same classes, such as the one in use. It may take other
            columns. `groups`, `numeric` and `threshold` apply to both.
        since: At least 100 earlier rows, from which to measure drift.
        toward: The class whose score is reviewed. Of two, by default the second.
        target: A column of the tables that the model is not given.
        read, groups, numeric, threshold, budget: {shared}
        max_rows: The most rows to explain where values are estimates; {max_rows} by default.
        show_rows: Whether an example that breaks a requirement shows its row's other values.
            {show_rows} by default.
        seed, out, jobs, scheduler: {shared}
        progress: {shared}

    Returns:
        A `Result` that has `passed` if every requirement is proven. Its `details` are
        `requirements`, `importance`, `interactions`, `proxies`, `segments`, `differences` and
        `drift`.

    Example:
        >>> result = wc.review(model, train, unused=["deg-malig"])
        >>> result.passed, result.details("requirements")["status"].tolist()
        (False, ['refuted'])
    """
    return run_call("review", ReviewSettings, locals())
