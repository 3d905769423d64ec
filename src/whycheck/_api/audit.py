from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from whycheck._api.running import run_plan, written_call
from whycheck._errors import notify
from whycheck._result import Result
from whycheck.report.audit_notes import explainer_notes
from whycheck.studies.audit.plan import plan_audit
from whycheck.studies.audit.settings import AuditSettings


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
    players: Literal["attribute", "column"] | None = None,
    max_rows: int | None = None,
    planted: bool | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    timeout: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """Find out which explainer is right about this model.

    Args:
        model: Any model that `explain` takes; or a family such as `"svm"`, the default, to fit.
        data: The model's rows, as a DataFrame, file or embedded table. `breast-cancer` by default.
        target: The column of classes, which the model is not given.
        read: Options for reading a file, as `read_table` takes them.
        groups: As in `explain`.
        numeric: As in `explain`.
        threshold: As in `explain`.
        explainers: As in `bench`. The control `random` is always added.
        metrics: Further functions `f(attributions, flip_scores)` that score each row.
        players: As in `explain`.
        max_rows: The most rows to explain. 200 by default.
        planted: Whether to fit clones of the model under known rules. True by default.
        seed: 0 by default.
        out: A folder to store the run in, or to resume it from. Without one, nothing is kept.
        jobs: Worker processes. One for each core by default.
        scheduler: A Dask scheduler's address, or a `distributed.Client`, to run on instead.
        timeout: Seconds that one call of your own or a library's explainer may take.
        progress: Called with the number of tasks done and their total.
    """
    given = {name: value for name, value in locals().items() if name != "progress"}
    settings = AuditSettings.of(given)
    plan = plan_audit(settings).started_by(written_call("audit", given))
    result = run_plan(plan, settings.out, settings.resources(), progress)
    for note in explainer_notes(result._run):
        notify(note)
    return result
