"""The encoding study as a study, and its public function."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import pandas as pd

from whycheck._progress import Progress
from whycheck._settings import Balance, Players
from whycheck.report.comparison import Compared
from whycheck.studies.encodings import analysis
from whycheck.studies.encodings.metrics import METRICS
from whycheck.studies.encodings.plan import plan_encodings
from whycheck.studies.encodings.report import encodings_document
from whycheck.studies.encodings.settings import SAMPLE, EncodingsSettings
from whycheck.studies.encodings.verdict import encodings_verdict
from whycheck.studies.result import Result, run_call
from whycheck.studies.study import Study

_Table = str | PathLike[str] | pd.DataFrame
_COMPARED = ("balanced_accuracy", "surrogate_fidelity", "local_fidelity", "auc", "r2")

STUDY = Study(
    plan=plan_encodings,
    metrics=METRICS,
    arrange=analysis.Scores,
    summary=analysis.summarise,
    verdict=encodings_verdict,
    document=encodings_document,
    compared=Compared(
        {name: METRICS[name] for name in _COMPARED},
        ["model", "encoding"],
        decisive=("missing", "min_class"),
    ),
    details={
        "comparisons": analysis.compare_pairs,
        "groups": analysis.group_encodings,
        "places": analysis.count_places,
        "winners": analysis.winners,
        "tradeoff": analysis.trade_off,
        "model_tests": analysis.compare_models,
        "model_ranks": analysis.rank_models,
        "tuning": analysis.chosen_settings,
        "rules": analysis.surrogate_rules,
    },
)


@EncodingsSettings.documents(slow_sample=SAMPLE)
def compare_encodings(
    tables: _Table | Sequence[_Table] | None = None,
    target: str | Sequence[str] | None = None,
    *,
    positive: str | int | Sequence[str | int] | None = None,
    models: Any = None,
    encodings: Any = None,
    numbers: Any = None,
    splits: int | None = None,
    preset: Literal["paper"] | None = None,
    accuracy_metric: Literal["balanced_accuracy", "auc", "r2"] | None = None,
    balance: Balance | None = None,
    particles: int | None = None,
    steps: int | None = None,
    tuning_folds: int | None = None,
    tune_for: Literal["balanced_accuracy", "accuracy", "auc", "r2"] | None = None,
    players: Players | None = None,
    max_rows: int | None = None,
    missing: Literal["drop", "keep"] | None = None,
    min_class: int | None = None,
    sample: int | None = None,
    read: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Progress = True,
) -> Result:
    """Find out which encoding keeps a model accurate and explainable.

    Args:
        tables: A DataFrame, a path or an embedded name, or several. `{tables}` by default.
        target: The column of classes or amounts: one name, or one for each table. Found by name
            by default.
        positive: The class that F1 is about, given in the same way. By default the rarer of two.
        models: Names such as `"forest(max_depth=4)"`, or scikit-learn estimators.
            `{models}` by default. Your own are not tuned. Their class weights go by your
            classes, and each encoding sets their categorical columns. Constraints by position
            count attributes, so an encoding that gives one several columns is skipped.
        encodings: Names, or scikit-learn transformers. `{encodings}` by default.
        numbers: Encodings of numbers, each of which is crossed with each of `encodings`:
            `standard`, the default, `quantile`, `bins`, `tree_bins`, `spline`, or your own
            transformers as `{{"name": transformer}}`.
        splits: Stratified 80/20 splits, shared by all models and encodings. {splits} by default.
        preset: `paper` changes the defaults to the protocol of Hakkoum and Idri: 1 split, plain
            SMOTE, 10 folds, tuning for accuracy, column players and no incomplete rows.
        accuracy_metric: What the accuracy verdict rests on. `{accuracy_metric}` by default.
            `auc` also changes the defaults of `tune_for` to `auc`, and of `balance` to `none`.
            A quantity is judged and tuned by `r2`, and not balanced.
        balance: `smoten` before encoding, the default; plain `smote` after it; or `none`.
        particles: The size of the swarm that tunes each model. {particles} by default; 0 for no
            tuning.
        steps: How often the swarm moves. {steps} by default.
        tuning_folds: Cross-validation folds that score a particle. {tuning_folds} by default.
        tune_for: What the swarm maximises. `{tune_for}` by default.
        players: KernelSHAP hides each `attribute`, the default, or each encoded `column`.
        max_rows: The most test rows to explain in one split. {max_rows} by default.
        missing: `keep` a missing value as a level, the default; or `drop` its row.
        min_class: Classes with fewer rows are dropped. {min_class} by default, and at least 5.
        sample: A larger table is sampled down to about this many rows, for all models. By
            default, trees and linear models get every row, and other models {slow_sample:,}.
        read, seed, out: {shared}
        jobs: Worker processes; by default, one for each core. With 1, all runs in this process.
        scheduler: {shared}
        progress: {shared}

    Returns:
        A `Result`. Its `details` are `comparisons`, `groups`, `winners`, `tradeoff`, `places`,
        `model_tests`, `model_ranks`, `tuning` and `rules`.

    Example:
        >>> result = wc.compare_encodings(models="logistic", splits=2, particles=0, max_rows=2)
        >>> sorted(set(result.details("tradeoff")["encoding"]))
        ['dummy', 'onehot', 'ordinal']
    """
    return run_call("compare_encodings", EncodingsSettings, locals())
