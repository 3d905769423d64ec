from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import pandas as pd

from whycheck._api.running import run_plan, written_call
from whycheck._result import Result
from whycheck.studies.encodings.plan import plan_encodings
from whycheck.studies.encodings.settings import EncodingsSettings

_Table = str | PathLike[str] | pd.DataFrame


def compare_encodings(
    tables: _Table | Sequence[_Table] | None = None,
    target: str | Sequence[str] | None = None,
    *,
    positive: str | int | Sequence[str | int] | None = None,
    models: Any = None,
    encodings: Any = None,
    splits: int | None = None,
    preset: Literal["paper"] | None = None,
    balance: Literal["smoten", "smote", "none"] | None = None,
    particles: int | None = None,
    steps: int | None = None,
    tuning_folds: int | None = None,
    tune_for: Literal["balanced_accuracy", "accuracy"] | None = None,
    players: Literal["attribute", "column"] | None = None,
    max_rows: int | None = None,
    missing: Literal["drop", "keep"] | None = None,
    min_class: int | None = None,
    sample: int | None = None,
    read: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """Find out which encoding keeps a model accurate and explainable.

    Args:
        tables: A DataFrame, a path or an embedded name, or several. `breast-cancer` by default.
        target: The column of classes: one name, or one for each table. Found by name by default.
        positive: The class that F1 is about, given in the same way. By default the rarer of two.
        models: Names such as `"forest(max_depth=4)"`, or scikit-learn classifiers.
            `mlp` and `svm` by default.
        encodings: Names, or scikit-learn transformers. `ordinal`, `onehot` and `dummy` by default.
        splits: Stratified 80/20 splits, shared by all models and encodings. 10 by default.
        preset: `paper` changes the defaults to the protocol of Hakkoum and Idri.
        balance: `smoten` before encoding, the default; plain `smote` after it; or `none`.
        particles: The size of the swarm that tunes each model. 6 by default; 0 for no tuning.
        steps: How often the swarm moves. 5 by default.
        tuning_folds: Folds of the cross-validation that scores a particle. 3 by default.
        tune_for: What the swarm maximises. `balanced_accuracy` by default.
        players: KernelSHAP hides each `attribute`, the default, or each encoded `column`.
        max_rows: The most test rows to explain in one split. 100 by default.
        missing: `drop` rows with a missing value, the default; or `keep` it as a level.
        min_class: Classes with fewer rows are dropped. 10 by default.
        sample: A larger table is sampled down to about this many rows. 2,000 by default.
        read: Options of `read_table`, for every table.
        seed: 0 by default.
        out: A folder to store the run in, or to resume it from. Without one, nothing is kept.
        jobs: Worker processes. One for each core by default.
        scheduler: A Dask scheduler's address, or a `distributed.Client`, to run on instead.
        progress: Called with the number of tasks done and their total.
    """
    given = {name: value for name, value in locals().items() if name != "progress"}
    settings = EncodingsSettings.of(given)
    plan = plan_encodings(settings).started_by(written_call("compare_encodings", given))
    return run_plan(plan, settings.out, settings.resources(), progress)
