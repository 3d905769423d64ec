"""Reads a benchmark's results: means over networks, costs, and failures by pattern."""

from functools import cached_property, reduce

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck.report.scores import summarise_scores
from whycheck.runs.run import Run
from whycheck.stats import _means
from whycheck.stats._means import Interval
from whycheck.stats._pairs import ALL, Gap, compare_pairs, measure_gaps
from whycheck.studies.bench.metrics import MAIN_SCORES, METRICS, SHARES
from whycheck.studies.contenders import add_curves, is_contender, looks_of
from whycheck.studies.tidy import parts_with, select

SETUP = ["model", "encoding", "players"]
_CELL = ["dataset", "truth", *SETUP, "explainer", "metric"]
FOLD = ["dataset", "repeat", "fold"]
_FOLD_CELL = ["dataset", *SETUP, "explainer", "repeat", "fold"]
_COSTS = ["queries", "impossible_share", "seconds"]
_REFERENCES = ["chance", "rule_shapley"]
_LONGEST_HEADER = 22


class Benchmark:
    """A run's results, arranged once for all the parts of its report."""

    def __init__(self, run: Run) -> None:
        self.run, self.settings = run, run.manifest.settings
        self.data = run.data()
        self.labels: list[str] = self.settings["explainers"]
        self.names = {
            name: name if len(name) <= _LONGEST_HEADER and name.isprintable() else f"data set {n}"
            for n, name in enumerate(self.settings["datasets"], start=1)
        }
        """Each data set's name in headers."""
        self.table = annotate(run.table)
        self.cells = self.table[self.table["explainer"] != ""]
        """The results that are about an explainer."""
        self.matches = select(self.table, metric="exact_match")
        others = set(self.cells["explainer"]) - set(self.matches["explainer"])
        self.attributing = [label for label in self.labels if label not in others]
        """The explainers, less those that gave only pairs or sets."""
        self.looks = looks_of(run)
        self.is_absolute = self.settings["ranking"] == "absolute"

    @cached_property
    def failures(self) -> pd.DataFrame:
        """How often each explainer misses the exact match, on each pattern and in each setup."""
        data = self.data
        tallies: dict[tuple[str, ...], Indices] = {}
        for part in parts_with(self.run, "correct"):
            row = part.rows[0]
            if row.dataset in data:
                count = len(data[row.dataset]["pattern_names"])
                explained = data[row.dataset]["patterns"][part.arrays["rows"]]
                wrong = explained[~part.arrays["correct"]]
                tally = np.column_stack(
                    [np.bincount(p, minlength=count) for p in (explained, wrong)]
                )
                key = row.dataset, row.explainer, row.model, row.encoding, row.players
                tallies[key] = tallies.get(key, 0) + tally
        records = [
            (dataset, explainer, str(pattern), explained, wrong, wrong / explained, *setup)
            for (dataset, explainer, *setup), tally in tallies.items()
            for pattern, (explained, wrong) in zip(
                data[dataset]["pattern_names"], tally, strict=True
            )
            if explained
        ]
        columns = ["dataset", "explainer", "pattern", "explained", "wrong", "failure_rate", *SETUP]
        return pd.DataFrame(records, columns=columns)

    def place(self, dataset: object, setup: object) -> str:
        return with_setup(self.names[str(dataset)], setup)


def with_setup(text: str, setup: object) -> str:
    """Add to a title or name the model, encoding and players that it is about, if they vary."""
    return f"{text} with {setup}" if setup else text


def annotate(table: pd.DataFrame) -> pd.DataFrame:
    """Add to each result its `setup`, and the number of `rows` that its fold explained."""
    table, fit = with_setups(_by_own_scores(table)), [*FOLD, "model", "encoding"]
    explained = table.loc[table["metric"] == "rows_explained", [*fit, "value"]]
    counted = table.merge(explained.rename(columns={"value": "rows"}), how="left", on=fit)
    return counted.fillna({"rows": 0})


def _by_own_scores(table: pd.DataFrame) -> pd.DataFrame:
    """List each skipped or failed cell under the scores that its explainer has elsewhere.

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


def summarise(bench: Benchmark) -> pd.DataFrame:
    """Return a row for each data set, explainer and score, with that explainer's cost."""
    table, cells = bench.table, bench.cells
    summary = summarise_scores(cells[~cells["metric"].isin(_COSTS)], _CELL, pooled, "networks")
    # The references are exact matches, and say nothing about the graded scores.
    for name in _REFERENCES:
        by_row = summary["dataset"].map(facts(table, name))
        summary[name] = by_row.where(summary["metric"] == "exact_match")
    costs = {
        "queries_per_row": queries_per_row(table).groupby(_CELL[:-1])["value"].mean(),
        # The median, since each process's first fold also loads the compiled code.
        "seconds": select(cells, metric="seconds").groupby(_CELL[:-1])["value"].median(),
    }
    for name, cost in costs.items():
        summary[name] = cost.reindex(pd.MultiIndex.from_frame(summary[_CELL[:-1]])).to_numpy()
    return add_curves(summary, bench.run)


def queries_per_row(table: pd.DataFrame) -> pd.DataFrame:
    """Divide each of the annotated results' `queries` by the rows that its fold explained."""
    asked = select(table, metric="queries")
    return asked.assign(value=asked["value"] / asked["rows"])


def calls_per_row(results: pd.DataFrame) -> "pd.Series[float]":
    """Return each explainer's queries for a row, averaged over data sets."""
    calls = queries_per_row(results).groupby(["explainer", "dataset"])["value"].mean()
    return calls.groupby("explainer").mean()


def pooled(scored: pd.DataFrame) -> Interval:
    """Average the data sets' means, from one explainer's annotated results for one metric."""
    metric, scores = scored["metric"].iloc[0], scored.set_index(["dataset", "rows"])["value"]
    if metric in SHARES:
        return mean_of(scores)
    # Nothing is known about the range of a user's metric.
    span = METRICS[metric].span if metric in METRICS else (-np.inf, np.inf)
    return _means.skewed_interval(stratify(scores)[0], span)


def mean_of(shares: "pd.Series[float]") -> Interval:
    """Average the data sets' means, from a column of `paired_scores`."""
    return _means.network_interval(*stratify(shares))


def stratify(scores: "pd.Series[float]") -> tuple[list[Floats], float]:
    """Split a column of `paired_scores` by data set, and count the rows behind its mean."""
    datasets = scores.index.get_level_values("dataset").to_numpy()
    # In a partial run, a fold's count may not be stored.
    rows = scores.index.get_level_values("rows").to_numpy(np.float64).clip(1)
    strata = [datasets == name for name in sorted(set(datasets))]
    values = scores.to_numpy(np.float64)
    return [values[mask] for mask in strata], _means.effective_rows([rows[mask] for mask in strata])


def compare_explainers(table: pd.DataFrame) -> pd.DataFrame:
    """Test every pair of contenders on each score, from annotated results. The better is first.

    All data sets are taken together, and for the main scores each by itself as well.
    """
    cells = table[table["explainer"].ne("") & ~table["metric"].isin(_COSTS)]
    gaps: dict[tuple[str, ...], Gap] = {}
    for (setup, metric), rows in cells.groupby(["setup", "metric"], sort=False):
        scopes = {str(name): own for name, own in rows.groupby("dataset", sort=False)}
        if len(scopes) > 1:
            scopes = {ALL: rows} | (scopes if metric in MAIN_SCORES else {})
        for name, own in scopes.items():
            gaps |= measure_leads(own, str(setup), str(metric), name)
    return compare_pairs(gaps, ["setup", "metric", "dataset"])


def measure_leads(results: pd.DataFrame, *key: str) -> dict[tuple[str, ...], Gap]:
    """Measure the gap in each pair of contenders, from the results of one score in one setup."""
    if results.empty:
        return {}
    metric, scores = results["metric"].iloc[0], paired_scores(results)
    scores = scores[[label for label in scores if is_contender(str(label))]]
    if metric in METRICS and not METRICS[metric].higher_is_better:
        scores = -scores

    def lead(first: str, second: str) -> Gap:
        strata, rows = stratify(scores[first] - scores[second])
        if metric in SHARES:
            interval = _means.network_interval(strata, rows, least=-1)
            return Gap(*interval, _means.network_p_value(strata, rows))
        interval = _means.estimate_mean(strata).interval()
        return Gap(*interval, _means.corrected_p_value(strata, overlap=0))

    return measure_gaps(scores.groupby(level="dataset").mean().mean().dropna(), lead, *key)


def with_setups(table: pd.DataFrame) -> pd.DataFrame:
    """Add `setup`: those of the model, encoding and players that vary within a data set."""
    folds = table[table["model"] != ""]
    varying = [name for name in SETUP if folds.groupby("dataset")[name].nunique().max() > 1]
    words = [table[name] + "s" if name == "players" else table[name] for name in varying]
    return table.assign(setup=reduce(lambda a, b: a + " " + b, words) if words else "")


def facts(table: pd.DataFrame, metric: str) -> "pd.Series[float]":
    """Return each data set's total of a fact that is not about an explainer."""
    return select(table, explainer="", metric=metric).groupby("dataset", sort=False)["value"].sum()


def failures_by_pattern(bench: Benchmark) -> pd.DataFrame:
    """Return the failures, with the columns of their setups only if those vary."""
    failures = bench.failures
    return failures if with_setups(failures)["setup"].ne("").any() else failures.drop(columns=SETUP)


def paired_scores(cells: pd.DataFrame) -> pd.DataFrame:
    """Return finished folds, with their `rows`, x the explainers that have a score on every one.

    In a partial run, a fold that is half done would leave its later explainers unranked. And
    dropping the folds on which an explainer has no score could only flatter it.
    """
    outcomes = cells.groupby(FOLD)["explainer"].transform("size")
    scores = cells[outcomes == outcomes.max()].pivot(
        index=[*FOLD, "rows"], columns="explainer", values="value"
    )
    return pd.DataFrame(scores.dropna(how="all").dropna(axis=1))
