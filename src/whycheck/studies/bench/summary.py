"""Means and intervals over networks, and the failures by input pattern."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import pandas as pd

from whycheck._arrays import Indices
from whycheck.metrics.ranking import METRICS
from whycheck.runs.tasks import Part
from whycheck.stats._means import estimate_mean, network_interval
from whycheck.studies.bench.references import DATA_PART

SETUP = ["model", "encoding", "players"]
_CELL = ["dataset", "truth", *SETUP, "explainer", "metric"]
_SUMMARY = [*_CELL, "mean", "low", "high", "networks", "skipped", "failed"]
_COSTS = ["queries", "impossible_share", "seconds"]
_REFERENCES = ["chance", "rule_shapley"]


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each data set, explainer and score."""
    records = []
    scores = table[(table["explainer"] != "") & ~table["metric"].isin(_COSTS)]
    for cell, rows in scores.groupby(_CELL, sort=False):
        status = rows["status"].to_numpy()
        values = rows["value"].to_numpy()[status == "ok"]
        mean = low = high = np.nan
        if len(values) and cell[-1] in METRICS:
            mean, low, high = network_interval([values])
        elif len(values):
            # A user's metric need not be a share.
            estimate = estimate_mean([values])
            mean = estimate.mean
            low, high = mean - estimate.margin, mean + estimate.margin
        counts = (len(values), (status == "skipped").sum(), (status == "failed").sum())
        records.append((*cell, mean, low, high, *counts))
    summary = pd.DataFrame(records, columns=_SUMMARY)
    # The references are exact matches, and say nothing about the graded scores.
    for name in _REFERENCES:
        by_row = summary["dataset"].map(facts(table, name))
        summary[name] = by_row.where(summary["metric"] == "exact_match")
    return summary


def with_setups(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `setup`: those of the model, encoding and players that vary within a data set."""
    folds = table[table["model"] != ""]
    varying = [name for name in SETUP if folds.groupby("dataset")[name].nunique().max() > 1]
    words = [table[name] + "s" * (name == "players") for name in varying]
    return table.assign(
        setup=reduce(lambda left, right: left + " " + right, words) if words else ""
    )


def facts(table: pd.DataFrame, metric: str) -> "pd.Series[float]":
    """For each data set, the total of a fact that is not about an explainer."""
    rows = table[(table["explainer"] == "") & (table["metric"] == metric)]
    return rows.groupby("dataset", sort=False)["value"].sum()


def failures_by_pattern(parts: Iterable[Part]) -> pd.DataFrame:
    """How often each explainer misses the exact match on each pattern of the rule's inputs."""
    data = {}
    tallies: dict[tuple[str, ...], Indices] = {}
    for part in parts:
        row = part.rows[0]
        dataset, cell = (
            row.dataset,
            (row.dataset, row.explainer, row.model, row.encoding, row.players),
        )
        if part.name == DATA_PART:
            data[dataset] = part.arrays
        elif "correct" in part.arrays and dataset in data:
            count = len(data[dataset]["pattern_names"])
            patterns = data[dataset]["patterns"][part.arrays["rows"]]
            tally = tallies.setdefault(cell, np.zeros((2, count), dtype=np.int64))
            tally[0] += np.bincount(patterns, minlength=count)
            tally[1] += np.bincount(patterns[~part.arrays["correct"]], minlength=count)
    columns = ["dataset", "explainer", "pattern", "explained", "wrong", *SETUP]
    records = [
        (dataset, explainer, pattern, explained, wrong, *setup)
        for (dataset, explainer, *setup), tally in tallies.items()
        for pattern, explained, wrong in zip(
            data[dataset]["pattern_names"].tolist(), *tally.tolist(), strict=True
        )
        if explained
    ]
    failures = pd.DataFrame(records, columns=columns)
    failures.insert(5, "failure_rate", failures["wrong"] / failures["explained"])
    crossed = (with_setups(failures)["setup"] != "").any()
    return failures if crossed else failures.drop(columns=SETUP)
