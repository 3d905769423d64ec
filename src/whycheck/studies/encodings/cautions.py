"""What to know before acting on the verdict."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from whycheck._errors import listed
from whycheck.runs.run import Run
from whycheck.stats._means import CONFIDENCE
from whycheck.stats._splits import corrected_p_value
from whycheck.studies.encodings.references import BASELINE
from whycheck.studies.encodings.scores import Scores

LARGE_TUNING_GAP = 0.1


def cautions(run: Run, scores: Scores) -> Iterator[str]:
    if len(scores.splits) and scores.splits.min() == 1:
        yield (
            "One split cannot support a ranking, an interval or a test: another split often names "
            "another winner. Its places and groups describe this split only. Use --splits 10."
        )
    baselines = run.table[run.table["model"] == BASELINE]
    for dataset, rows in baselines.groupby("dataset", sort=False):
        baseline = rows.pivot(index="repeat", columns="metric", values="value")
        where = f"on {dataset}, " if len(scores.datasets) > 1 else ""
        for text in _about_models(scores, str(dataset), baseline):
            yield f"Warning: {where}{text}"


def _about_models(scores: Scores, dataset: str, baseline: pd.DataFrame) -> Iterator[str]:
    def those(metric: str, at_fault: Callable[[str, "pd.Series[float]"], bool]) -> str:
        found = {
            model: [str(name) for name, values in frame.items() if at_fault(model, values)]
            for model in scores.models
            for frame in [scores.cell(dataset, model, metric)]
        }
        return ", ".join(f"{model} ({listed(names)})" for model, names in found.items() if names)

    def lead(values: "pd.Series[float]", metric: str) -> "pd.Series[float]":
        return (values - baseline[metric]).dropna()

    def no_more_accurate(model: str, values: "pd.Series[float]") -> bool:
        return bool(np.round(lead(values, "accuracy").mean(), 12) <= 0)

    def guesses(model: str, values: "pd.Series[float]") -> bool:
        gaps = np.asarray(lead(values, "balanced_accuracy"), dtype=np.float64)
        return gaps.mean() <= 0 or corrected_p_value([gaps], scores.overlap) >= 1 - CONFIDENCE

    def overtuned(model: str, values: "pd.Series[float]") -> bool:
        tested = scores.cell(dataset, model, scores.settings["tune_for"])[values.name]
        return bool(values.mean() - tested.mean() > LARGE_TUNING_GAP)

    if weak := those("accuracy", no_more_accurate):
        yield (
            f"always naming the majority class is right in {baseline['accuracy'].mean():.1%} of "
            f"test rows, and these do no better: {weak}."
        )
    if weak := those("balanced_accuracy", guesses):
        yield (
            f"these are not shown to beat the majority baseline in balanced accuracy: {weak}. "
            "A faithful explanation of such a model may explain only noise."
        )
    if hopeful := those("tuning_score", overtuned):
        yield (
            f"the tuning score is over {LARGE_TUNING_GAP} above the test score for {hopeful}. "
            "Trust the test score."
        )
