"""Reads a benchmark's results: means over networks, costs, and failures by pattern."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck.explainers.registry import CONTROLS
from whycheck.explainers.sweeps import Sweep
from whycheck.plugins.specs import name_of
from whycheck.runs.run import Run
from whycheck.runs.task import DATA_PART, Part
from whycheck.stats._means import (
    Interval,
    estimate_mean,
    network_interval,
)
from whycheck.studies.bench.metrics import METRICS, SHARES
from whycheck.studies.planted.labels import is_the_truth

SETUP = ["model", "encoding", "players"]
_CELL = ["dataset", "truth", *SETUP, "explainer", "metric"]
_FOLD_CELL = ["dataset", *SETUP, "explainer", "repeat", "fold"]
_SUMMARY = [*_CELL, "mean", "low", "high", "networks", "skipped", "failed"]
_COSTS = ["queries", "impossible_share", "seconds"]
_REFERENCES = ["chance", "rule_shapley"]


def by_own_scores(table: pd.DataFrame) -> pd.DataFrame:
    """The results, with a skipped or failed cell under the scores that its explainer has elsewhere.

    Such a cell gave nothing to show its kind, so it is stored as if it were of attributions.
    """
    cells = table[table["explainer"] != ""]
    has_cost = cells["metric"].eq("queries").groupby([cells[name] for name in _FOLD_CELL])
    is_scored = has_cost.transform("any").astype(bool)
    scores = cells.loc[is_scored & ~cells["metric"].isin(_COSTS), ["explainer", "metric"]]
    stopped = cells[~is_scored & cells["explainer"].isin(scores["explainer"])]
    if stopped.empty:
        return table
    once = stopped[stopped["metric"] == "exact_match"].drop(columns="metric").reset_index()
    renamed = once.merge(scores.drop_duplicates()).set_index("index")[table.columns]
    whole = pd.concat([table.drop(stopped.index), renamed])
    return whole.sort_index(kind="stable").reset_index(drop=True)


def summarise(table: pd.DataFrame, sweeps: Iterable[Sweep] = ()) -> pd.DataFrame:
    """One row for each data set, explainer and score, with that explainer's cost."""
    records, table = [], by_own_scores(table)
    scores = table[(table["explainer"] != "") & ~table["metric"].isin(_COSTS)]
    for cell, rows in scores.groupby(_CELL, sort=False):
        status = rows["status"].to_numpy()
        values = rows["value"].to_numpy()[status == "ok"]
        interval = _interval(str(cell[-1]), [values]) if len(values) else (np.nan,) * 3
        counts = (len(values), (status == "skipped").sum(), (status == "failed").sum())
        records.append((*cell, *interval, *counts))
    summary = pd.DataFrame(records, columns=_SUMMARY)
    # The references are exact matches, and say nothing about the graded scores.
    for name in _REFERENCES:
        by_row = summary["dataset"].map(facts(table, name))
        summary[name] = by_row.where(summary["metric"] == "exact_match")
    seconds = table[(table["explainer"] != "") & (table["metric"] == "seconds")]
    costs = {
        "queries_per_row": queries_per_row(table).groupby(_CELL[:-1])["value"].mean(),
        # The median, since each process's first fold also loads the compiled code.
        "seconds": seconds.groupby(_CELL[:-1])["value"].median(),
    }
    for name, cost in costs.items():
        summary[name] = cost.reindex(pd.MultiIndex.from_frame(summary[_CELL[:-1]])).to_numpy()
    if places := {label: (each.name, v) for each in sweeps for label, v in each.values.items()}:
        points = pd.DataFrame(places.values(), list(places), ["curve", "swept_value"])
        summary = summary.join(points, on="explainer")
    return summary


def sweeps_of(run: Run) -> list[Sweep]:
    return [Sweep(**each) for each in run.manifest.settings.get("sweeps", [])]


def queries_per_row(table: pd.DataFrame) -> pd.DataFrame:
    """The results' `queries`, each divided by the rows that its fold explained."""
    fit = ["dataset", "repeat", "fold", "model", "encoding"]
    explained = table.loc[table["metric"] == "rows_explained", [*fit, "value"]]
    asked = table[table["metric"] == "queries"].merge(explained, on=fit, suffixes=("", "_rows"))
    return asked.assign(value=asked["value"] / asked["value_rows"]).drop(columns="value_rows")


def pooled(scored: pd.DataFrame) -> Interval:
    """The mean of the data sets' means, from one explainer's results for one metric."""
    by_dataset = scored.groupby("dataset")["value"]
    return _interval(scored["metric"].iloc[0], [each.to_numpy() for _, each in by_dataset])


def _interval(metric: str, strata: Sequence[Floats]) -> Interval:
    if metric in SHARES:
        return network_interval(strata)
    estimate = estimate_mean(strata)
    # Nothing is known about the range of a user's metric.
    span = METRICS[metric].span if metric in METRICS else (-np.inf, np.inf)
    return Interval(estimate.mean, *estimate.interval(*span))


def with_setups(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `setup`: those of the model, encoding and players that vary within a data set."""
    folds = table[table["model"] != ""]
    varying = [name for name in SETUP if folds.groupby("dataset")[name].nunique().max() > 1]
    words = [table[name] + "s" if name == "players" else table[name] for name in varying]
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


def is_contender(label: str) -> bool:
    """Whether an explainer is ranked: it neither computes the truth itself nor is a control."""
    return not is_the_truth(label) and name_of(label) not in CONTROLS


def paired_scores(cells: pd.DataFrame) -> pd.DataFrame:
    """Finished folds x the explainers that have a score on every one.

    In a partial run, a fold that is half done would leave its later explainers unranked. And
    dropping the folds on which an explainer has no score could only flatter it.
    """
    fold = ["dataset", "repeat", "fold"]
    outcomes = cells.groupby(fold)["explainer"].transform("size")
    scores = cells[outcomes == outcomes.max()].pivot(
        index=fold, columns="explainer", values="value"
    )
    return pd.DataFrame(scores.dropna(how="all").dropna(axis=1))
