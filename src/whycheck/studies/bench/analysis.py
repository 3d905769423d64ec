"""Reads a benchmark's results: means over networks, failures by pattern, and the verdict."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck._errors import counted, listed, percent
from whycheck.explainers.registry import CONTROLS
from whycheck.plugins.specs import name_of
from whycheck.report.document import Finding, Verdict
from whycheck.runs.task import DATA_PART, Part
from whycheck.stats._means import (
    CONFIDENCE,
    Estimate,
    Interval,
    estimate_mean,
    holm,
    network_interval,
)
from whycheck.studies.bench.metrics import METRICS, SHARES
from whycheck.studies.planted.labels import is_the_truth

SETUP = ["model", "encoding", "players"]
_CELL = ["dataset", "truth", *SETUP, "explainer", "metric"]
_SUMMARY = [*_CELL, "mean", "low", "high", "networks", "skipped", "failed"]
_COSTS = ["queries", "impossible_share", "seconds"]
_REFERENCES = ["chance", "rule_shapley"]
_LARGE_GAP = 0.05
_NOTHING = "Nothing was scored, so there is no verdict."


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each data set, explainer and score, with that explainer's mean cost."""
    records = []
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
    for name, rows in {"queries_per_row": queries_per_row(table), "seconds": seconds}.items():
        means = rows.groupby(_CELL[:-1])["value"].mean()
        summary[name] = means.reindex(pd.MultiIndex.from_frame(summary[_CELL[:-1]])).to_numpy()
    return summary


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


def bench_verdict(table: pd.DataFrame) -> Verdict:
    """A finding for each combination of model, encoding and players, and kind of explanation."""
    table, chance = with_setups(table), facts(table, "chance")
    findings = []
    for setup, own in table[table["explainer"] != ""].groupby("setup", sort=False):
        further = list(_of_pairs_and_sets(own[own["status"] == "ok"]))
        cells = own[own["metric"] == "exact_match"]
        ranking = [] if further and not cells["value"].count() else [_sentences(cells, chance)]
        for first, *rest in [*ranking, *further]:
            findings.append(Finding([f"With {setup!s}: {first}" if setup else first, *rest]))
    return Verdict(findings or [Finding([_NOTHING])])


def _of_pairs_and_sets(scored: pd.DataFrame) -> Iterator[list[str]]:
    def means(metric: str) -> dict[str, str]:
        by_label = scored[scored["metric"] == metric].groupby("explainer", sort=False)
        found = {str(label): pooled(own).mean for label, own in by_label}
        return {label: f"{percent(found[label])}%" for label in found}

    if pairs := means("pair_auc"):
        shares = ", ".join(f"{label} ({share})" for label, share in pairs.items())
        yield [
            f"How often a pair that interacts in the rule outranks one that does not: {shares}.",
            "Guessing gives 50%.",
        ]
    if minimal := means("minimal"):
        yield [
            f"The sets of {label} are sufficient in {share} of rows, and also minimal in "
            f"{minimal[label]}."
            for label, share in means("sufficient").items()
        ]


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


def _sentences(cells: pd.DataFrame, chance: "pd.Series[float]") -> list[str]:
    if (scores := paired_scores(cells)).index.empty:
        return [_NOTHING]
    contenders = [label for label in cells["explainer"].unique() if is_contender(label)]
    complete = [label for label in contenders if label in scores]
    noun = "network" if (cells["model"] == "mlp").all() else "model"
    sentences = _ranking(scores[complete], chance, noun) if complete else []
    if incomplete := [label for label in contenders if label not in complete]:
        sentences.append(f"Not ranked, for lack of a score on some {noun}s: {listed(incomplete)}.")
    return sentences or ["No explainer in this run is ranked."]


def _ranking(scores: pd.DataFrame, chance: "pd.Series[float]", noun: str) -> list[str]:
    """The sentences that rank the explainers, from scores that are networks x explainers."""
    by_dataset = {str(name): rows for name, rows in scores.groupby(level="dataset", sort=False)}
    means = scores.groupby(level="dataset").mean()
    overall = means.mean().sort_values(ascending=False, kind="stable")
    best, *others = (str(label) for label in overall.index)

    def shown(labels: list[str]) -> str:
        return ", ".join(f"{label} ({percent(overall[label])}%)" for label in labels)

    opening = (
        f"{best} {'scores highest: it ' if others else ''}finds exactly the relevant attributes"
    )
    scope = f", averaged over {counted(len(means), 'data set')}" if len(means) > 1 else ""
    sentences = [f"{opening} in {percent(overall[best])}% of rows{scope}."]
    if len(means) > 1 and means[best].min() < means[best].max():
        sentences.append(
            f"Its weakest is `{means[best].idxmin()}` ({percent(means[best].min())}%)."
        )
    if min(len(rows) for rows in by_dataset.values()) < 2:
        return [*sentences, f"With one {noun} for a data set, no difference can be tested."]

    def gap(label: str) -> Estimate:
        return estimate_mean(
            [(rows[best] - rows[label]).to_numpy() for rows in by_dataset.values()]
        )

    # The leader was picked by its score, so every pair counts as a comparison that was made.
    p_values = np.ones(len(overall) * len(others) // 2)
    p_values[: len(others)] = [gap(label).p_value() for label in others]
    behind = dict(zip(others, holm(p_values) < 1 - CONFIDENCE, strict=False))
    if tied := [label for label in others if not behind[label]]:
        networks = counted(len(scores), noun)
        sentences.append(f"No detectable difference from it on {networks}: {shown(tied)}.")
        if overall[best] - overall[tied].min() > _LARGE_GAP:
            sentences.append("Gaps that large may well be real; more repeats would tell.")
    if worse := [label for label in others if behind[label]]:
        sentences.append(f"Detectably worse: {shown(worse)}.")
    for name, rows in by_dataset.items():
        lows = {label: network_interval([rows[label].to_numpy()]).low for label in overall.index}
        floor = chance.get(name, -np.inf)
        if weak := [label for label, low in lows.items() if low <= floor]:
            sentences.append(f"Not shown to beat chance on `{name}`: {listed(weak)}.")
    return sentences
