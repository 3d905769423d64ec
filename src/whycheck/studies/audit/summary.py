"""Pools an audit's stored parts over rows."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck.metrics.behaviour import rank_correlation
from whycheck.runs.run import Run
from whycheck.runs.tasks import Part
from whycheck.stats._means import estimate_mean
from whycheck.studies.audit.metrics import MEASURES
from whycheck.studies.audit.rows import TRUTH_PART
from whycheck.studies.bench.references import DATA_PART
from whycheck.tables.stored import Arrays

COSTS = ("model_calls", "seconds")


def described(run: Run) -> Arrays:
    return next((part.arrays for part in run.parts if part.name == DATA_PART), {})


def _batches(run: Run, truth: str) -> Iterator[list[Part]]:
    """The explainers' parts, for each task that has them all: a half-done one would favour some."""
    by_task: dict[tuple[str, int | None], list[Part]] = {}
    for part in run.parts:
        row = part.rows[0]
        if row.explainer and row.truth == truth:
            by_task.setdefault((row.dataset, row.fold), []).append(part)
    everyone = len(run.manifest.settings["explainers"])
    return (parts for parts in by_task.values() if len(parts) == everyone)


def by_row(run: Run, metric: str, truth: str = "flips") -> pd.DataFrame:
    """Rows x explainers, NaN where there is no score. The index is the data set and the row."""
    pieces = []
    for parts in _batches(run, truth):
        columns = {}
        for part in (each for each in parts if "scores" in each.arrays):
            index = pd.MultiIndex.from_product([[part.rows[0].dataset], part.arrays["rows"]])
            position = [row.metric for row in part.rows].index(metric)
            columns[part.rows[0].explainer] = pd.Series(part.arrays["scores"][position], index)
        pieces += [pd.DataFrame(columns)] if columns else []
    scores = pd.concat(pieces) if pieces else pd.DataFrame()
    return (
        scores.reindex(columns=run.manifest.settings["explainers"]).astype(float).dropna(how="all")
    )


def stacked(run: Run, explainer: str, name: str) -> pd.DataFrame:
    """One of an explainer's arrays over all batches, by row of the table. For "", the truth's."""
    pieces = [
        pd.DataFrame(part.arrays[name], index=part.arrays["rows"])
        for part in run.parts
        if (part.rows[0].explainer, part.rows[0].truth) == (explainer, "flips")
        and (explainer or part.name == TRUTH_PART)
        and name in part.arrays
    ]
    return pd.concat(pieces) if pieces else pd.DataFrame()


def costs(run: Run) -> pd.DataFrame:
    """Explainers x the model calls and seconds for each explained row, and the impossible share."""
    records = [
        {"explainer": part.rows[0].explainer, "rows": len(part.arrays["rows"])}
        | {row.metric: row.value for row in part.rows}
        for parts in _batches(run, "flips")
        for part in parts
        if "scores" in part.arrays
    ]
    table = pd.DataFrame(records).reindex(columns=["explainer", "rows", *COSTS, "impossible_share"])
    grouped = table.groupby("explainer", sort=False)
    per_row = grouped[list(COSTS)].sum().div(grouped["rows"].sum(), axis=0)
    return per_row.assign(impossible_share=grouped["impossible_share"].mean())


def summarise(run: Run) -> pd.DataFrame:
    """One row for each explainer and score, with its interval over rows."""
    own = run.table[run.table["explainer"] != ""]
    own = own[~own["metric"].isin([*COSTS, "queries", "impossible_share"])]
    records = []
    for (truth, metric), cells in own.groupby(["truth", "metric"], sort=False):
        scores = by_row(run, str(metric), str(truth))
        bounds = (
            MEASURES[metric].span
            if metric in MEASURES
            else (0, 1)
            if truth == "rule"
            else (-np.inf, np.inf)
        )
        for explainer, statuses in cells.groupby("explainer", sort=False)["status"]:
            values = scores[explainer].dropna().to_numpy()
            counts = [(statuses == status).sum() for status in ("skipped", "failed")]
            records.append(
                (truth, explainer, metric, *_interval(values, bounds), len(values), *counts)
            )
    columns = ["truth", "explainer", "metric", "mean", "low", "high", "rows", "skipped", "failed"]
    return pd.DataFrame(records, columns=columns)


def _interval(values: Floats, bounds: tuple[float, float]) -> tuple[float, float, float]:
    if not len(values):
        return np.nan, np.nan, np.nan
    estimate = estimate_mean([values])
    low, high = np.clip([estimate.mean - estimate.margin, estimate.mean + estimate.margin], *bounds)
    return estimate.mean, low, high


def attributions(run: Run) -> dict[str, pd.DataFrame]:
    """Rows x attributes, for each explainer that gave any."""
    found = {
        label: stacked(run, label, "attributions") for label in run.manifest.settings["explainers"]
    }
    names = described(run).get("attributes")
    return {
        label: values if names is None else values.set_axis(names.tolist(), axis=1)
        for label, values in found.items()
        if len(values)
    }


def agreement(run: Run) -> pd.DataFrame:
    """The mean rank correlation between the attributions of each pair of explainers."""
    records = []
    for (first, ours), (second, theirs) in combinations(attributions(run).items(), 2):
        if len(rows := ours.index.intersection(theirs.index)):
            scores = rank_correlation(ours.loc[rows].to_numpy(), theirs.loc[rows].to_numpy())
            records.append((first, second, scores.mean()))
    return pd.DataFrame(records, columns=["explainer", "other", "agreement"])


def importance(run: Run) -> pd.DataFrame:
    """Each attribute's mean absolute attribution, by each explainer."""
    records = [
        (label, attribute, size)
        for label, values in attributions(run).items()
        for attribute, size in values.abs().mean().items()
    ]
    return pd.DataFrame(records, columns=["explainer", "attribute", "importance"])
