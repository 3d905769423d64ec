"""The benchmark as a study, and its public function."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import pandas as pd

from whycheck._progress import Progress
from whycheck._settings import Ranking
from whycheck.report.comparison import Compared
from whycheck.rules.rule import Rule
from whycheck.rules.suites import DEFAULT_FEATURES
from whycheck.runs.task import Row
from whycheck.studies.bench import analysis, settings
from whycheck.studies.bench.metrics import MAIN_SCORES, METRICS, SHAPLEY_ERROR
from whycheck.studies.bench.plan import plan_bench
from whycheck.studies.bench.report import bench_document
from whycheck.studies.bench.settings import BenchSettings
from whycheck.studies.bench.verdict import bench_verdict
from whycheck.studies.contenders import marked
from whycheck.studies.result import Result, run_call
from whycheck.studies.study import Study


def _holds(row: Row, array: str) -> bool:
    """A whole run's explanations are too large. The first fold's attributions serve as examples."""
    if array == "attributions":
        return not (row.repeat or row.fold)
    return array not in ("pairs", "sets")


STUDY = Study(
    plan=plan_bench,
    metrics=METRICS,
    arrange=analysis.Benchmark,
    summary=analysis.summarise,
    verdict=lambda bench: bench_verdict(bench.table),
    document=bench_document,
    compared=Compared(
        {name: METRICS[name] for name in MAIN_SCORES},
        ["explainer"],
        decisive=("truth", "ranking", "groups", SHAPLEY_ERROR),
        further_keys=analysis.SETUP,
        label=marked,
    ),
    details={
        "failures": analysis.failures_by_pattern,
        "comparisons": lambda bench: analysis.compare_explainers(bench.table),
    },
    holds=_holds,
)


@BenchSettings.documents(
    features=DEFAULT_FEATURES,
    repeats=settings.REPEATS,
    paper=settings.PAPER_REPEATS,
    rows=settings.ROWS,
    few=settings.ROWS_OF_LARGE_DOMAIN,
)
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
    ranking: Ranking | None = None,
    max_rows: int | None = None,
    keep: Literal["all", "first"] | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    timeout: float | None = None,
    progress: Progress = True,
) -> Result:
    """Score explainers on models that have learnt a known rule, after Tritscher et al. (2020).

    Args:
        suite: Suites or single data sets, by name. `basic`, unless there is a rule or data.
        rule: One or more rules, each applied to `data`, or else to Boolean features.
        features: The number of those features. {features}, or more if a rule needs them.
        data: A file, DataFrame or embedded table. With no rule, the truth is its column
            `explanation`; failing that, rules are planted in it.
        target: A column of `data` to leave out, since rules give the labels.
        read: Options for reading `data`, as `read_table` takes them.
        groups: Columns of `data` that form one attribute, by that attribute's name.
        explainers: Names such as `"lime(samples=500)"`, `"module:function"`, or functions
            `f(model, rows)` that return rows x columns, values for pairs, or a set for each row.
            A list sweeps a setting, as in `"kernel_shap(samples=[32,128,512])"`. By default, the
            built-in ones but `exact_interactions`, `one_step` and `constant`.
        encodings: Names or scikit-learn transformers. `onehot` for a table, and `signed` for
            Boolean features and gold files.
        models: Names such as `"forest(max_depth=8)"`, or classifiers. `{models}` by default.
        metrics: Further functions `f(attributions, relevant)` that score each row, and the name
            `shapley_error`, which is otherwise measured only in a run with a sweep.
        players: What explainers perturb: `attribute`, the default, `column`, or both.
        repeats: Repeats of the cross-validation. {repeats} by default, and {paper} for `paper`.
        folds: Folds in each repeat. {folds} by default.
        truth: Which attributes count as relevant: by the `rule` as it is written, the default; or
            those in its minimal `flips`.
        ranking: `signed` toward the predicted class, the default; or `absolute`.
        max_rows: The most rows of a data set to explain in one repeat. {rows:,} by default, and
            {few} for a table with over a million possible rows.
        keep: The repeats whose explanations are stored in `out`: `all`, the default, or the
            `first`, as for the suite `paper`. Every repeat's scores are stored.
        seed, out: {shared}
        jobs: Worker processes; by default, one for each core. With 1, all runs in this process.
        scheduler, timeout: {shared}
        progress: {shared}

    Returns:
        A `Result`. Its `details` are `failures` and `comparisons`.

    Example:
        >>> result = wc.bench("and", explainers="exact_shapley", repeats=1, folds=2, max_rows=20)
        >>> result.summary().query("metric == 'exact_match'")["mean"].tolist()
        [1.0]
    """
    return run_call("bench", BenchSettings, locals())
