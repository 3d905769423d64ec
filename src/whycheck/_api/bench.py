from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import pandas as pd

from whycheck._api.running import run_plan, written_call
from whycheck._result import Result
from whycheck.rules.rule import Rule
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.settings import BenchSettings


def bench(
    suite: str | Sequence[str] | None = None,
    *,
    rule: str | Rule | Sequence[str | Rule] | None = None,
    features: int | None = None,
    data: str | PathLike[str] | pd.DataFrame | None = None,
    target: str | None = None,
    read: Mapping[str, Any] | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    explainers: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None = None,
    encodings: Any = None,
    models: Any = None,
    metrics: Any = None,
    players: str | Sequence[str] | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    truth: Literal["rule", "flips"] | None = None,
    ranking: Literal["signed", "absolute"] | None = None,
    max_rows: int | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    timeout: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """Score explainers against known truth.

    Args:
        suite: Suites or single data sets, by name. `basic`, unless there is a rule or data.
        rule: One or more rules, each applied to `data`, or else to Boolean features.
        features: The number of those features. 12, or more if a rule needs them.
        data: A file, DataFrame or embedded table. With no rule, the truth is its column
            `explanation`; failing that, rules are planted in it.
        target: A column of `data` to leave out, since rules give the labels.
        read: Options for reading `data`, as `read_table` takes them.
        groups: Columns of `data` that form one attribute, by that attribute's name.
        explainers: Names such as `"lime(samples=500)"`, `"module:function"`, or functions
            `f(model, rows)` that return rows x columns. All the built-in ones by default.
        encodings: Names or scikit-learn transformers. `onehot` for a table, and `signed` for
            Boolean features and gold files.
        models: Names such as `"forest(max_depth=8)"`, or classifiers. `mlp` by default.
        metrics: Further functions `f(attributions, relevant)` that score each row.
        players: What explainers perturb: `attribute`, the default, `column`, or both.
        repeats: Repeats of the cross-validation. 2 by default, and 10 for the suite `paper`.
        folds: Folds in each repeat. 5 by default.
        truth: `rule` for Definition 1, the default; `flips` for the rule's minimal flips.
        ranking: `signed` toward the predicted class, the default; or `absolute`.
        max_rows: The most rows of a data set to explain in one repeat. 5,000 by default, and 500
            for a table with over a million possible rows.
        seed: 0 by default.
        out: A folder to store the run in, or to resume it from. Without one, nothing is kept.
        jobs: Worker processes. One for each core by default.
        scheduler: A Dask scheduler's address, or a `distributed.Client`, to run on instead.
        timeout: Seconds that one call of your own or a library's explainer may take.
        progress: Called with the number of folds done and their total.
    """
    given = {name: value for name, value in locals().items() if name != "progress"}
    settings = BenchSettings.of(given)
    plan = plan_bench(settings).started_by(written_call("bench", given))
    return run_plan(plan, settings.out, settings.resources(), progress)
