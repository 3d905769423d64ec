"""Means and intervals over splits, and the settings and trees that were stored."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from whycheck.runs.run import Run
from whycheck.runs.tasks import Part
from whycheck.stats._splits import estimate_over_splits
from whycheck.studies.encodings.metrics import METRICS
from whycheck.studies.encodings.references import DATA_PART
from whycheck.studies.encodings.rules import leaves, read_schema
from whycheck.studies.encodings.scores import Scores

_CELL = ["dataset", "model", "encoding", "players", "explainer", "metric"]
_FIT = ["dataset", "model", "encoding", "repeat"]


def summarise(run: Run) -> pd.DataFrame:
    """One row for each table, model, encoding and score, with the corrected interval."""
    table, overlap, records = run.table, Scores(run).overlap, []
    for cell, rows in table[table["metric"].isin(METRICS)].groupby(_CELL, sort=False):
        outcomes = [int((rows["status"] == each).sum()) for each in ("ok", "skipped", "failed")]
        mean, interval = np.nan, np.full(2, np.nan)
        if outcomes[0]:
            estimate = estimate_over_splits([rows["value"].dropna().to_numpy()], overlap)
            mean = estimate.mean
            interval = (mean + estimate.margin * np.array([-1, 1])).clip(
                *METRICS[str(cell[-1])].span
            )
        records.append((*cell, mean, *interval, *outcomes))
    columns = [*_CELL, "mean", "low", "high", "splits", "skipped", "failed"]
    return pd.DataFrame(records, columns=columns)


def chosen_settings(run: Run) -> pd.DataFrame:
    records = [
        (*fit, *setting)
        for fit, part in _fits(run, "setting_names")
        for setting in zip(
            part.arrays["setting_names"].tolist(), part.arrays["setting_values"], strict=True
        )
    ]
    return pd.DataFrame(records, columns=[*_FIT, "setting", "value"])


def surrogate_rules(run: Run) -> pd.DataFrame:
    """Every leaf of every tree, each tree's largest first."""
    data = {part.rows[0].dataset: part.arrays for part in run.parts if part.name == DATA_PART}
    schemas = {name: read_schema(arrays) for name, arrays in data.items()}
    records = [
        (*fit, leaf.rule, str(data[name]["classes"][leaf.predicts]), leaf.training_rows)
        for fit, part in _fits(run, "tree_left")
        if (name := part.rows[0].dataset) in data
        for leaf in sorted(leaves(schemas[name], part.arrays), key=lambda each: -each.training_rows)
    ]
    return pd.DataFrame(records, columns=[*_FIT, "rule", "predicts", "training_rows"])


def _fits(run: Run, holding: str) -> Iterator[tuple[list[object], Part]]:
    for part in run.parts:
        if holding in part.arrays:
            yield [getattr(part.rows[0], column) for column in _FIT], part
